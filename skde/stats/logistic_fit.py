"""Logistic regression by Newton's method, for two or more classes, under a normal prior."""

import numpy as np

from skde.parallel import kernel
from skde.stats.gram import add_gram, find_extents, predict, project, solve_in_place
from skde.validation.limits import refuse_above

_MOST_COEFFICIENTS = 500
_MOST_STEPS = 200
_TOLERANCE = 1e-8  # the fall in deviance that the last step may promise
_SAFE_STEP = 1.5  # a step that moves no two log odds further apart always improves the fit
_SAFE_EXPONENT = 300.0


def check_size(n_coefficients: int) -> None:
    """Refuse a model that would take minutes for each gene."""
    fix = "Fit some levels at a time, or use Wilcoxon, TTest or Bimod, which take any number."
    refuse_above(_MOST_COEFFICIENTS, n_coefficients, "coefficients in a logistic model", fix)


def genes_per_task(n_rows: int, n_coefficients: int) -> int:
    """Return how many genes to fit in one task, for it to last a fraction of a second."""
    return int(np.clip(2e7 / (n_rows * (10 + n_coefficients) + n_coefficients**3 / 3), 1, 512))


@kernel
def fit_logistic(
    design: np.ndarray,
    counts: np.ndarray,
    trials: np.ndarray,
    precision: np.ndarray,
    coefficients: np.ndarray,
) -> tuple[float, bool]:
    """Maximise the posterior; return the deviance without the prior, and a flag.

    The flag tells whether the last coefficient is estimable: the other columns do not span its.

    Where classes are separated and the prior is flat, the coefficients grow until the deviance
    has reached its limit, which is finite. The deviance is NaN if the fit does not converge.

    Parameters
    ----------
    design : ndarray
        Coefficients by rows.
    counts : ndarray
        Classes by rows, without the baseline class: how many of each row's ``trials`` are in it.
    precision : ndarray
        The inverse covariance of the prior on each class's coefficients.
    coefficients : ndarray
        Classes by coefficients: where to start, replaced by the fit.
    """
    n_classes, p = coefficients.shape
    extents = find_extents(design)
    logits, change = np.empty(counts.shape), np.empty(counts.shape)
    chances, work = np.empty(counts.shape), np.empty(len(trials))
    hessian = np.empty((n_classes * p, n_classes * p))
    gradient, step = np.empty((n_classes, p)), np.empty((n_classes, p))
    for c in range(n_classes):
        predict(design, extents, coefficients[c], logits[c])
    estimable = False
    for _ in range(_MOST_STEPS):
        _chances(logits, work, chances)
        hessian[:] = 0
        for c in range(n_classes):
            for i in range(len(trials)):
                work[i] = counts[c, i] - trials[i] * chances[c, i]
            project(design, extents, work, gradient[c])
            for j in range(p):
                for k in range(p):
                    gradient[c, j] -= precision[j, k] * coefficients[c, k]
                    hessian[c * p + j, c * p + k] = precision[j, k]
                step[c, j] = gradient[c, j]
            for other in range(c + 1):
                for i in range(len(trials)):
                    work[i] = trials[i] * chances[c, i] * ((c == other) - chances[other, i])
                add_gram(design, extents, work, hessian, c * p, other * p)
        solve_in_place(hessian, step.reshape(-1))
        estimable |= p > 0 and hessian[-1, -1] > 0

        promised, large = 0.0, False
        for c in range(n_classes):
            predict(design, extents, step[c], change[c])
            for j in range(p):
                promised += gradient[c, j] * step[c, j]
            for i in range(len(trials)):
                large |= abs(change[c, i]) * min(n_classes, 2) > _SAFE_STEP
        converged = promised < _TOLERANCE
        if large and converged:
            return _deviance(logits, counts, trials), estimable
        before = (
            _deviance(logits, counts, trials) + _penalty(coefficients, precision) if large else 0.0
        )
        length = 1.0
        _advance(logits, change, length)
        _advance(coefficients, step, length)
        while large and (
            _deviance(logits, counts, trials) + _penalty(coefficients, precision) > before
        ):
            length /= 2
            _advance(logits, change, -length)
            _advance(coefficients, step, -length)
            if length * promised < _TOLERANCE:  # only rounding is left to gain
                converged = True
                break
        if converged:
            return _deviance(logits, counts, trials), estimable
    return np.nan, estimable


@kernel
def _advance(values: np.ndarray, direction: np.ndarray, length: float) -> None:
    for c in range(len(values)):
        for i in range(values.shape[1]):
            values[c, i] += length * direction[c, i]


@kernel
def _chances(logits: np.ndarray, totals: np.ndarray, out: np.ndarray) -> None:
    for i in range(logits.shape[1]):
        shift = _shift(logits, i)
        total = np.exp(-shift) if shift else 1.0
        for c in range(len(logits)):
            out[c, i] = np.exp(max(logits[c, i] - shift, -_SAFE_EXPONENT))
            total += out[c, i]
        totals[i] = total
    for c in range(len(logits)):
        for i in range(logits.shape[1]):
            out[c, i] /= totals[i]


@kernel
def _deviance(logits: np.ndarray, counts: np.ndarray, trials: np.ndarray) -> float:
    """Return -2 log likelihood of the single trials, so that pooling rows does not change it."""
    deviance = 0.0
    for i in range(logits.shape[1]):
        shift = _shift(logits, i)
        total, fitted = np.exp(-shift) if shift else 1.0, 0.0
        for c in range(len(logits)):
            total += np.exp(logits[c, i] - shift)
            fitted += counts[c, i] * logits[c, i]
        deviance += 2 * (trials[i] * (shift + np.log(total)) - fitted)
    return deviance


@kernel(inline="always")
def _shift(logits: np.ndarray, i: int) -> float:
    """Return what to take off a row's log odds so that their exponentials do not overflow."""
    top = 0.0
    for c in range(len(logits)):
        top = max(top, logits[c, i])
    return top if top > _SAFE_EXPONENT else 0.0


@kernel
def _penalty(coefficients: np.ndarray, precision: np.ndarray) -> float:
    penalty = 0.0
    for own in coefficients:
        for j in range(len(own)):
            for k in range(len(own)):
                penalty += own[j] * precision[j, k] * own[k]
    return penalty
