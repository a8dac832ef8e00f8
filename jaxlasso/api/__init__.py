"""The public functions, their options, and their rules for batching and derivatives."""
