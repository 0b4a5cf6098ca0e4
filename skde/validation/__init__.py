"""Check parameters and sizes, and word the errors."""
