"""Questions about the samples themselves, and not about any one gene's change."""
