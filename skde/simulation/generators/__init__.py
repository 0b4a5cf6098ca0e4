"""Draw whole studies from a model."""
