"""Races against other Lasso libraries. See docs/benchmarks.md."""
