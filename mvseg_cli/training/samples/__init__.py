"""Training samples: reading, augmenting and batching them."""
