"""Standard errors, tests and intervals for the selected features."""
