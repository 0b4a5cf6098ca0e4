"""Counts that dominate a negative binomial fit, by Cook's distance (Love et al. 2014)."""

import numpy as np
from scipy import special

from skde.parallel import spans, thread_map

FEWEST_REPLICATES = 3  # of two counts that disagree, neither is the outlier
_SMALLEST_DISPERSION = 0.04


def cooks_distances(
    counts: np.ndarray,
    means: np.ndarray,
    leverages: np.ndarray,
    dispersions: np.ndarray,
    n_coefficients: int,
) -> np.ndarray:
    """Return how far the fit would move without each count, rows by genes."""
    pearson = (counts - means) ** 2 / (means + dispersions * means**2)
    return pearson / n_coefficients * leverages / np.maximum(1 - leverages, 1e-12) ** 2


def cooks_cutoff(n_coefficients: int, df: int) -> float:
    """Return the 99th percentile of F, beyond which a distance marks an outlier."""
    return special.fdtri(n_coefficients, df, 0.99)


def robust_dispersions(normalized: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return moment estimates that an outlier cannot inflate to hide itself.

    The variance is the largest trimmed one among the ``groups``, the sets of replicate rows.
    """
    sizes = np.bincount(groups)
    variances = np.zeros(normalized.shape[1])
    for size in np.unique(sizes[sizes >= FEWEST_REPLICATES]):
        rows = np.flatnonzero(sizes[groups] == size)
        by_group = rows[np.argsort(groups[rows], kind="stable")].reshape(-1, size)
        variances = np.maximum(variances, _largest_variance(normalized, by_group))
    means = normalized.mean(axis=0)
    return np.maximum((variances - means) / means**2, _SMALLEST_DISPERSION)


def _largest_variance(normalized: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # Each scale undoes the bias that its trimming gives to a mean of squared normal errors.
    size = rows.shape[1]
    trim, scale = (1 / 3, 2.04) if size == 3 else (1 / 4, 1.86) if size < 24 else (1 / 8, 1.51)

    def block(genes: slice) -> np.ndarray:
        values = normalized[:, genes].T.take(rows, axis=1)
        errors = values - trimmed_mean(values, trim)[..., None]
        return scale * trimmed_mean(errors**2, trim).max(axis=1)

    return np.concatenate(thread_map(block, spans(normalized.shape[1], 100_000 // rows.size)))


def trimmed_mean(values: np.ndarray, trim: float) -> np.ndarray:
    """Return the mean along the last axis without the lowest and highest ``trim`` share.

    SciPy's ``trim_mean`` partitions, which is several times slower than this sort.
    """
    n = values.shape[-1]
    cut = int(n * trim)
    return np.sort(values)[..., cut : n - cut].mean(axis=-1)
