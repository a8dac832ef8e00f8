"""Least-squares inference on the selected features."""
