"""Read gene networks and gene sets."""
