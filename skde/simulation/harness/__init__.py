"""Run methods on studies of known truth, and score them."""
