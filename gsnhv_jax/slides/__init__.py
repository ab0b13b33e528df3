"""Pixels in: finding, opening and rescaling images and slides, and the colours of their stains."""
