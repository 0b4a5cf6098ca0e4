"""Read counts, and the labels of their samples or cells."""
