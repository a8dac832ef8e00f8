"""Choosing alpha: cross-validation and information criteria."""
