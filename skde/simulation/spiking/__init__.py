"""Make studies of known truth out of real donors."""
