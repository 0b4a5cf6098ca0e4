"""Precision weights from the mean-variance trend of log counts (Law et al. 2014)."""

import numpy as np

from skde.parallel import kernel, spans, thread_map
from skde.stats.linear import LinearModel
from skde.stats.smoothing import lowess

_BUCKETS = 4096


def voom(
    counts: np.ndarray, depths: np.ndarray, model: LinearModel
) -> tuple[np.ndarray, np.ndarray]:
    """Return log2 counts per million and their precision weights, both rows by genes."""
    response = voom_response(counts, depths)
    fit = model.fit(response)
    return response, trend_weights(response, fit.fitted, fit.variance, depths)


def voom_response(counts: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return log2 counts per million, with half a count added."""
    values = np.add(counts, 0.5, dtype=float)
    values *= 1e6 / (depths[:, None] + 1)
    return np.log2(values, out=values)


def trend_weights(
    response: np.ndarray, fitted: np.ndarray, variance: np.ndarray, depths: np.ndarray
) -> np.ndarray:
    """Read each observation's precision off the trend, at its fitted log count."""
    if response.shape[1] < 2:
        return np.ones(response.shape)
    log_depths = np.log2((depths + 1) / 1e6)
    knots, root_sd = lowess(response.mean(axis=0) + log_depths.mean(), variance**0.25, span=0.5)
    root_sd = np.maximum(root_sd, 1e-3 * (root_sd.max() or 1))  # a local line can dip below zero
    if len(knots) < 2:
        return np.full(response.shape, root_sd[0] ** -4)
    fitted, weights = np.ascontiguousarray(fitted, float), np.empty(response.shape)
    trend = knots, root_sd, np.diff(root_sd) / np.diff(knots)
    # Start a bucket early, so that rounding cannot put a value before its bucket's interval.
    edges = knots[0] + (knots[-1] - knots[0]) / _BUCKETS * np.arange(-1, _BUCKETS)
    intervals = knots[1:-1].searchsorted(edges)
    thread_map(
        lambda rows: _precisions(fitted[rows], log_depths[rows], trend, intervals, weights[rows]),
        spans(len(fitted), 500_000 // fitted.shape[1]),
    )
    return weights


@kernel
def _precisions(
    fitted: np.ndarray, log_depths: np.ndarray, trend: tuple, intervals: np.ndarray, out: np.ndarray
) -> None:
    """Interpolate the trend, to the power -4. A table of buckets spares a search of the knots."""
    knots, heights, slopes = trend
    low, high = knots[0], knots[-1]
    per_bucket = _BUCKETS / (high - low)
    for i in range(len(fitted)):
        for g in range(fitted.shape[1]):
            x = fitted[i, g] + log_depths[i]
            x = min(x, high) if x > low else low
            k = intervals[int((x - low) * per_bucket)]
            while x > knots[k + 1]:
                k += 1
            out[i, g] = 1 / (heights[k] + slopes[k] * (x - knots[k])) ** 4
