"""Storage alone: dense, sparse, on disk or in Dask; its tiles and sums. It knows no labels."""
