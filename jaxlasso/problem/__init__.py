"""The objective, its certificate, and the design matrix."""
