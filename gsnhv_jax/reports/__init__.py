"""Static pages, and the contact sheet."""
