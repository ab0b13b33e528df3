"""A model, or predicted files, against the truth."""
