"""Genes in strata of similar expression, and the centring of each profile within them."""

import numpy as np
from scipy.stats import rankdata

_GENES_PER_STRATUM = 150
_MOST_STRATA = 25


class Strata:
    """Overlapping strata: each gene is shared between the two nearest, so no estimate jumps.

    ``shares`` is genes by strata, and ``quantile`` each gene's place among the levels.
    """

    def __init__(self, level: np.ndarray) -> None:
        n = int(np.clip(len(level) // _GENES_PER_STRATUM, 1, _MOST_STRATA))
        self.level = level
        self.quantile = (rankdata(level.round(9)) - 0.5) / len(level)
        self.shares = np.maximum(1 - abs(self.quantile[:, None] * (n - 1) - np.arange(n)), 0)

    def smooth(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Replace each gene's value, on the last axis, by a weighted mean over similar genes."""
        shares = self.shares * weights[:, None]
        return values @ (shares / np.maximum(shares.sum(axis=0), 1e-300)) @ self.shares.T

    def centre(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return each gene's deviations from its mean, less those of similar reference genes."""
        deviations = values - values.mean(axis=0)
        deviations -= self.smooth(deviations, reference + 1e-3)  # a stratum may have none
        return deviations


def common_shift(effects: np.ndarray, errors: np.ndarray) -> float:
    """Return the effect that unchanged genes share: the mode, which one-sided changes spare."""
    ordered, half = np.sort(effects), len(effects) // 2
    start = np.argmin(ordered[half:] - ordered[: len(ordered) - half])
    shift = ordered[start : start + half + 1].mean()
    for _ in range(10):
        weights = np.exp(-0.25 * np.minimum(((effects - shift) / errors) ** 2, 200)) / errors**2
        shift = weights @ effects / weights.sum()
    return shift
