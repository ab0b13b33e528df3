"""Boxes, run lengths, outlines and their WKB."""
