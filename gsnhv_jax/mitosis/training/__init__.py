"""The stages of training a mitosis detector."""
