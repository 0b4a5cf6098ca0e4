"""The sizes past which work is refused, before any memory is allocated for it."""

DENSE_VALUES = 500_000_000  # 4 GB of float64 in one matrix
LOADED_VALUES = 1_000_000_000  # from disk or Dask, for a cell-level test: 8 GB as float32 CSR
DESIGN_COLUMNS = 5_000
MIXED_MODEL_COLUMNS = 200  # each gene's search inverts a matrix of this size many times
RESULT_ROWS = 200_000_000
GENE_PAIR_COMPARISONS = 200_000_000_000_000


def refuse_above(limit: int, size: float, what: str, fix: str) -> None:
    """Raise if ``size`` of ``what`` is past ``limit``."""
    if size > limit:
        raise ValueError(f"This needs {size:,.0f} {what}; the limit is {limit:,}. {fix}")
