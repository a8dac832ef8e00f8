"""The public solves and paths, with their batching and derivative rules."""
