"""Turn test statistics into p-values and z-scores that stay finite and ordered in the far tails."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

_UNDERFLOW = 1e-290
_LARGEST = 1e300


def z_from_log_p(log_p: ArrayLike, sign: ArrayLike = 1.0) -> np.ndarray:
    """Return the normal score with this two-sided log p-value; a sign of zero counts as up."""
    return np.where(np.less(sign, 0), -1, 1) * abs(special.ndtri_exp(np.subtract(log_p, np.log(2))))


def p_from_z(z: ArrayLike) -> np.ndarray:
    """Return the two-sided p-value."""
    return special.erfc(np.abs(z) * np.sqrt(0.5))


def z_from_t(t: np.ndarray, df: ArrayLike) -> np.ndarray:
    """Return the normal score with the same tail area as Student's ``t``."""
    t, df = np.broadcast_arrays(np.clip(t, -1e150, 1e150), np.minimum(df, 1e9))
    square = t * t
    # Hill's expansion is ten times faster, and where it is kept, within 1e-10 of p.
    z = hill_z(t, np.maximum(df, 30))
    if (exact := ~((df >= 30) & (square <= np.minimum(0.3 * df, 1000)))).any():
        z[exact] = z_from_f(square[exact], 1, df[exact], t[exact])
    return z


def hill_z(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Approximate `z_from_t` by Hill's (1970) expansion, for finite ``df``."""
    a = df - 0.5
    b, y = 48 * a * a, a * np.log1p(t * t / df)
    series = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b)
    return np.asarray(np.copysign(((series + y + 3) / b + 1) * np.sqrt(y), t))


def z_from_f(f: np.ndarray, df1: ArrayLike, df2: ArrayLike, sign: ArrayLike) -> np.ndarray:
    """Return the normal score whose two tails hold the upper tail area of ``f``."""
    f, a, b = np.broadcast_arrays(
        np.clip(f, 0, _LARGEST), np.minimum(df2, 1e9) / 2, np.divide(df1, 2)
    )
    p = special.fdtrc(2 * b, 2 * a, f)
    log_p = np.log(np.maximum(p, _UNDERFLOW))
    if (far := p < _UNDERFLOW).any():  # the incomplete beta function's leading term
        a, b, odds = a[far], b[far], (f * (b / a))[far]
        log_x, log_rest = -np.log1p(odds), -np.log1p(1 / odds)
        series = -np.log1p(-(a + b) / (a + 1) / (1 + odds))
        log_p[far] = a * log_x + b * log_rest - np.log(a) - special.betaln(a, b) + series
    return z_from_log_p(log_p, sign)


def z_from_chi2(statistic: np.ndarray, df: ArrayLike, sign: ArrayLike) -> np.ndarray:
    """Return the normal score whose two tails hold the upper tail area of a chi-square."""
    x, a = np.broadcast_arrays(np.clip(statistic, 0, _LARGEST) / 2, np.divide(df, 2))
    if np.all(a == 0.5):
        return np.where(np.less(sign, 0), -1, 1) * np.sqrt(2 * x)
    p = special.gammaincc(a, x)
    log_p = np.log(np.maximum(p, _UNDERFLOW))
    if (far := p < _UNDERFLOW).any():  # the incomplete gamma function's leading term
        a, x = a[far], x[far]
        log_p[far] = a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a)
    return z_from_log_p(log_p, sign)
