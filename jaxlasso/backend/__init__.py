"""What NumPy and JAX spell differently, so that the mathematics is written once."""
