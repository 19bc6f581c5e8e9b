"""Training: one loop, and the recipes, samples and losses that it runs."""
