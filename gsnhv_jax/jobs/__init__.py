"""A model over files: output folders, resuming, cohorts and clusters."""
