"""Check parameters and sizes, and word the errors."""


class NothingToTest(ValueError):
    """No contrast can be tested in any cell type."""
