"""A log-normal prior for dispersions, centred on a trend in the mean (Love et al. 2014)."""

from functools import cache

import numpy as np
from scipy import special

from skde.stats.linear import weighted_least_squares
from skde.stats.smoothing import local_regression

SMALLEST_VARIANCE = 0.25
_FEW_DF = 3
_BINS = np.linspace(-10, 10, 41)
_VARIANCES = np.linspace(0.01, 8, 200)


def dispersion_trend(means: np.ndarray, estimates: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Return ``a + b / mean`` fitted to the usable estimates, or failing that a local curve."""
    if usable.sum() < 3:
        return np.full(len(means), estimates.mean())
    x, y = means[usable], estimates[usable]
    if (coefficients := _reciprocal_trend(x, y)) is not None:
        return coefficients[0] + coefficients[1] / means
    curve = local_regression(np.log(x), np.log(y)[:, None], np.log(means), 0.7, 2, weights=x)
    return np.exp(np.clip(curve[:, 0], -50, 50))


def _reciprocal_trend(means: np.ndarray, estimates: np.ndarray) -> np.ndarray | None:
    """Fit by gamma regression, setting outliers aside in turn; None unless both terms are > 0."""
    terms, coefficients = np.array([np.ones(len(means)), 1 / means]), np.array([0.1, 1])
    for _ in range(11):
        ratios = estimates / (coefficients @ terms)
        kept = (ratios > 1e-4) & (ratios < 15)
        previous = coefficients
        coefficients = _gamma_regression(terms[:, kept], estimates[kept], previous)
        if not (coefficients > 0).all():
            return None
        if (np.log(coefficients / previous) ** 2).sum() < 1e-6:
            return coefficients
    return None


def _gamma_regression(terms: np.ndarray, values: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the coefficients of a gamma model with the identity link, by Fisher scoring."""
    coefficients = start
    for _ in range(25):
        step = weighted_least_squares(terms.T, values, (coefficients @ terms) ** -2) - coefficients
        while ((coefficients + step) @ terms <= 0).any():
            step /= 2
        coefficients = coefficients + step
        if (abs(step) <= 1e-6 * abs(coefficients)).all():
            break
    return coefficients


def robust_variance(residuals: np.ndarray) -> float:
    """Return the squared median absolute deviation, scaled to estimate a normal variance."""
    if not residuals.size:
        return 0.0
    return float(np.median(abs(residuals - np.median(residuals))) / special.ndtri(0.75)) ** 2


def prior_variance(residuals: np.ndarray, df: int) -> float:
    """Return the variance of log dispersions about their trend, beyond that of sampling."""
    if df > _FEW_DF or not residuals.size:
        excess = robust_variance(residuals) - special.polygamma(1, df / 2)
    else:
        excess = _closest_variance(residuals, df)
    return max(float(excess), SMALLEST_VARIANCE)


def _closest_variance(residuals: np.ndarray, df: int) -> float:
    """Match the histogram to that of a log chi-square plus a normal, by relative entropy.

    With few df the sampling error is too skewed for variances to subtract. The paper simulates
    that sum; integrating it gives an answer that depends on no seed.
    """
    cross_entropies = -_log_histograms(df) @ np.histogram(residuals, _BINS)[0]
    fine = np.linspace(0, _VARIANCES[-1], 1000)
    # The original smooths the curve of its simulations, which moves the minimum a little.
    return fine[local_regression(_VARIANCES, cross_entropies[:, None], fine, 0.2, 2).argmin()]


@cache
def _log_histograms(df: int) -> np.ndarray:
    """Return the log chance of each bin, for each candidate variance."""
    errors = np.linspace(-25, 4, 146)
    density = np.exp(df / 2 * (errors - np.exp(errors)))
    below = special.ndtr((_BINS[:, None] - errors) / np.sqrt(_VARIANCES)[:, None, None]) @ density
    return np.log(np.diff(below) / (below[:, -1:] - below[:, :1]) + 1e-4)
