"""How `X` is held: dense, sparse, or as a Gram matrix."""
