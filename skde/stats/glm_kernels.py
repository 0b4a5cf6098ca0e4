"""The compiled steps of a negative binomial regression, on a block of genes.

Every array has genes on its last axis and every inner loop runs over them, so one gene takes one
SIMD lane. The design and its Cholesky factor are sparse: a column for each donor or condition costs
little.
"""

from typing import NamedTuple

import numpy as np

from skde.parallel import kernel
from skde.stats.elementary import exp, log, log_gamma

MAX_STEPS = 200
_DAMP_AFTER = 50
# The loss's third derivative is bounded by its second, so a Newton step that moves no log mean by
# more than 1.79 must lower it (Bach 2010). That spares a line search and its logarithms.
_LONGEST_STEP = 1.5
_SMALLEST_PIVOT = 1e-10

_fused = kernel(fastmath={"contract"})


class CSR(NamedTuple):
    """A sparse matrix by rows, with the columns of each in order."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Sparsity(NamedTuple):
    """The entries of the upper Cholesky factor by rows, and the place of each (row, column)."""

    starts: np.ndarray
    columns: np.ndarray
    places: np.ndarray


@_fused
def multiply(design: CSR, coefficients: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to the design times the coefficients."""
    starts, columns, values = design
    width = out.shape[1]
    for i in range(len(out)):
        for g in range(width):
            out[i, g] = 0.0
        for entry in range(starts[i], starts[i + 1]):
            a, x = columns[entry], values[entry]
            for g in range(width):
                out[i, g] += x * coefficients[a, g]


@_fused
def factorize(design: CSR, pattern: Sparsity, weights: np.ndarray, factor: np.ndarray) -> None:
    """Set ``factor`` to the Cholesky factor of X'WX, with its diagonal inverted."""
    starts, columns, values = design
    first, later, places = pattern
    width = factor.shape[1]
    for at in range(len(factor)):
        for g in range(width):
            factor[at, g] = 0.0
    for i in range(len(weights)):
        for left in range(starts[i], starts[i + 1]):
            for right in range(left, starts[i + 1]):
                at, x = places[columns[left], columns[right]], values[left] * values[right]
                for g in range(width):
                    factor[at, g] += x * weights[i, g]
    for a in range(len(places)):
        pivot, stop = first[a], first[a + 1]
        for g in range(width):
            factor[pivot, g] = 1 / np.sqrt(max(factor[pivot, g], _SMALLEST_PIVOT))
        for right in range(pivot + 1, stop):
            for g in range(width):
                factor[right, g] *= factor[pivot, g]
            for left in range(pivot + 1, right + 1):
                at = places[later[left], later[right]]
                for g in range(width):
                    factor[at, g] -= factor[left, g] * factor[right, g]


@_fused
def _eliminate(pattern: Sparsity, factor: np.ndarray, vector: np.ndarray, a: int) -> None:
    """Take forward substitution through entry ``a``."""
    first, later, _ = pattern
    pivot, width = first[a], factor.shape[1]
    for g in range(width):
        vector[a, g] *= factor[pivot, g]
    for at in range(pivot + 1, first[a + 1]):
        b = later[at]
        for g in range(width):
            vector[b, g] -= factor[at, g] * vector[a, g]


@_fused
def _solve(
    design: CSR, pattern: Sparsity, factor: np.ndarray, scores: np.ndarray, step: np.ndarray
) -> None:
    """Set ``step`` to the inverse of X'WX times X' ``scores``."""
    starts, columns, values = design
    first, later, _ = pattern
    width = factor.shape[1]
    for a in range(len(step)):
        for g in range(width):
            step[a, g] = 0.0
    for i in range(len(scores)):
        for entry in range(starts[i], starts[i + 1]):
            a, x = columns[entry], values[entry]
            for g in range(width):
                step[a, g] += x * scores[i, g]
    for a in range(len(step)):
        _eliminate(pattern, factor, step, a)
    for a in range(len(step) - 1, -1, -1):
        pivot = first[a]
        for at in range(pivot + 1, first[a + 1]):
            b = later[at]
            for g in range(width):
                step[a, g] -= factor[at, g] * step[b, g]
        for g in range(width):
            step[a, g] *= factor[pivot, g]


@_fused
def inverse_forms(vectors: CSR, pattern: Sparsity, factor: np.ndarray) -> np.ndarray:
    """Return v' inverse(X'WX) v for each row v of ``vectors``."""
    starts, columns, values = vectors
    first, later, places = pattern
    width = factor.shape[1]
    out = np.zeros((len(starts) - 1, width))
    vector, reached = np.zeros((len(places), width)), np.zeros(len(places))
    for i in range(len(out)):
        for entry in range(starts[i], starts[i + 1]):
            a, x = columns[entry], values[entry]
            reached[a] = 1
            for g in range(width):
                vector[a, g] = x
        for a in range(len(places)):
            if reached[a]:
                _eliminate(pattern, factor, vector, a)
                for at in range(first[a], first[a + 1]):
                    reached[later[at]] = 1
                reached[a] = 0
                for g in range(width):
                    out[i, g] += vector[a, g] ** 2
                    vector[a, g] = 0.0
    return out


@_fused
def _derivatives(
    counts: np.ndarray,
    offsets: np.ndarray,
    dispersions: np.ndarray,
    floor: float,
    scores: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Turn the linear predictors in ``scores`` into the log likelihood's slopes and curvatures.

    Below a mean of ``floor`` it goes on as a parabola, which gives zeros a finite optimum.
    """
    log_floor = log(floor)
    for i in range(len(counts)):
        offset = offsets[i]
        for g in range(len(dispersions)):
            count, log_mean = counts[i, g], scores[i, g] + offset
            below = max(log_floor - log_mean, 0.0)
            mean = exp(log_mean + below)
            damping = 1 / (1 + dispersions[g] * mean)
            scores[i, g] = (count - mean + mean * below) * damping
            observed = 1.0 if below > 0 else (1 + dispersions[g] * count) * damping
            weights[i, g] = mean * damping * observed


@_fused
def newton(
    design: CSR,
    pattern: Sparsity,
    counts: np.ndarray,
    offsets: np.ndarray,
    dispersions: np.ndarray,
    floor: float,
    tolerance: float,
    coefficients: np.ndarray,
    moves: np.ndarray,
    steps: int,
) -> int:
    """Step each gene's ``coefficients`` until its move, in log means, is within ``tolerance``.

    ``steps`` counts those taken so far. It is returned as soon as three quarters of the genes have
    settled, so that the caller can go on with the rest alone.
    """
    width = counts.shape[1]
    scores, weights = np.empty(counts.shape), np.empty(counts.shape)
    step, factor = np.empty(coefficients.shape), np.empty((len(pattern.columns), width))
    shares, longest = np.zeros(width), np.zeros(width)
    moving = width
    while 4 * moving > width and steps < MAX_STEPS:
        multiply(design, coefficients, scores)
        _derivatives(counts, offsets, dispersions, floor, scores, weights)
        factorize(design, pattern, weights, factor)
        _solve(design, pattern, factor, scores, step)
        multiply(design, step, scores)
        for i in range(len(scores)):
            for g in range(width):
                longest[g] = max(longest[g], abs(scores[i, g]))
        steps += 1
        moving = 0
        # The curvature jumps at the floor, and full steps can hop across it for ever.
        share = 1.0 if steps < _DAMP_AFTER else 0.5
        for g in range(width):
            shares[g] = 0.0
            if moves[g] > tolerance:
                moves[g], shares[g] = longest[g], share * min(1.0, _LONGEST_STEP / longest[g])
            moving += moves[g] > tolerance
            longest[g] = 0.0
        for a in range(len(step)):
            for g in range(width):
                coefficients[a, g] += shares[g] * step[a, g]
    return steps


@_fused
def to_means(predictors: np.ndarray, offsets: np.ndarray) -> None:
    """Turn linear predictors into means."""
    for i in range(len(predictors)):
        offset = offsets[i]
        for g in range(predictors.shape[1]):
            predictors[i, g] = exp(predictors[i, g] + offset)


@_fused
def fisher_weights(means: np.ndarray, dispersions: np.ndarray, floor: float) -> np.ndarray:
    """Return each observation's expected information about its log mean."""
    out = np.empty(means.shape)
    for i in range(len(means)):
        for g in range(means.shape[1]):
            mean = max(means[i, g], floor)
            out[i, g] = mean / (1 + dispersions[g] * mean)
    return out


@_fused
def log_likelihood(
    counts: np.ndarray, means: np.ndarray, dispersion: float, out: np.ndarray
) -> None:
    """Add each gene's log likelihood to ``out``, but for the log factorials of the counts."""
    size = 1 / dispersion
    constant = log_gamma(size)
    for i in range(len(counts)):
        for g in range(len(out)):
            count, odds = counts[i, g], dispersion * means[i, g]
            ways = log_gamma(count + size) - constant
            out[g] += ways + count * log(odds) - (count + size) * log(1 + odds)


@_fused
def deviance(counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Return each gene's deviance."""
    out = np.zeros(len(dispersions))
    for i in range(len(counts)):
        for g in range(len(out)):
            count, mean, size = counts[i, g], means[i, g], 1 / dispersions[g]
            own = count * log(max(count, 1e-10) / mean)
            out[g] += 2 * (own - (count + size) * log((count + size) / (mean + size)))
    return out
