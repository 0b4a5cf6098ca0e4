"""False discovery rates from p-values and from posterior probabilities."""

import numpy as np


def benjamini_hochberg(pvalues: np.ndarray) -> np.ndarray:
    """Adjust a vector of p-values over those that are not NaN."""
    order = np.argsort(pvalues)[: np.count_nonzero(~np.isnan(pvalues))]
    adjusted = np.full(len(pvalues), np.nan)
    adjusted[order] = _from_counts(pvalues[order] * len(order))
    return adjusted


def posterior_fdr(null_probabilities: np.ndarray) -> np.ndarray:
    """Return the mean of the null probabilities up to each one (Newton et al. 2004)."""
    order = np.argsort(null_probabilities)[: np.count_nonzero(~np.isnan(null_probabilities))]
    ordered = null_probabilities[order]
    last_tied = ordered.searchsorted(ordered, "right") - 1  # tied sites stand or fall together
    adjusted = np.full(len(null_probabilities), np.nan)
    adjusted[order] = _from_counts(np.cumsum(ordered))[last_tied]
    return adjusted


def _from_counts(expected_false: np.ndarray) -> np.ndarray:
    """Given the false calls expected among the top 1, 2, ... sites, return each site's q-value."""
    rates = expected_false / np.arange(1, len(expected_false) + 1)
    return np.minimum(np.minimum.accumulate(rates[::-1])[::-1], 1)
