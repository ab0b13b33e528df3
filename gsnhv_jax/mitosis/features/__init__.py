"""Quadra Sense's features of a candidate, and their selection."""
