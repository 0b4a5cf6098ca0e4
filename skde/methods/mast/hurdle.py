"""The two regressions of a hurdle model: whether a gene is detected, and its level where it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from skde.matrix.columns import Columns, map_columns
from skde.matrix.moments import Moments
from skde.matrix.rows import SparseRows
from skde.parallel import kernel
from skde.stats.gram import Patterns, add_gram, find_extents, predict, project, solve_in_place
from skde.stats.logistic_fit import fit_logistic, genes_per_task

_SLOPE_SD, _CENTRE_SD = 2.5, 10.0


class HurdleFit(NamedTuple):
    """For each gene: the deviance of detection, and the least squares fit of the detected cells."""

    deviance: np.ndarray
    rss: np.ndarray
    rank: np.ndarray


class HurdleFits(NamedTuple):
    """A full model with its two sets of coefficients, genes by columns, and its null models."""

    full: HurdleFit
    detection: np.ndarray
    expression: np.ndarray
    nulls: list[HurdleFit]


def fit_hurdles(
    source: SparseRows, take_logs: bool, matrix: np.ndarray, null_bases: Sequence[np.ndarray]
) -> HurdleFits:
    """Fit the design ``matrix``, and ``matrix @ basis`` for each of ``null_bases``."""
    n_genes, p = len(source.genes), matrix.shape[1]
    patterns, precision = Patterns.of(matrix), detection_prior(matrix)
    models = []
    for basis in (np.eye(p), *null_bases):
        design = basis.T @ patterns.design
        constant = np.linalg.lstsq(design.T, np.ones(design.shape[1]))[0]
        models.append((design, basis.T @ precision @ basis, constant))
    fits, coefficients = np.empty((len(models), n_genes, 3)), np.empty((n_genes, 2, p))

    def task(genes: slice, columns: Columns) -> None:
        if take_logs:
            columns.take_logs()
        tallies = _tally(columns, patterns.codes, len(patterns.sizes))
        for i, model in enumerate(models):
            out = np.empty((len(tallies[0]), 2, len(model[0]))) if i else coefficients[genes]
            _fit(model, patterns.sizes, tallies, fits[i, genes], out)

    most_genes = max(1, genes_per_task(len(patterns.sizes), p) // len(null_bases))
    map_columns(source, task, most_genes=most_genes)
    full, *nulls = (HurdleFit(*fit.T) for fit in fits)
    return HurdleFits(full, coefficients[:, 0], coefficients[:, 1], nulls)


def detection_prior(matrix: np.ndarray) -> np.ndarray:
    """Return the precision of the weak prior that keeps separated fits finite.

    Its scales are those of Gelman et al. (2008): 2.5 for a slope over a binary column's range or
    over two standard deviations, and 10 for the log odds at the column means.
    """
    low, high = matrix.min(axis=0), matrix.max(axis=0)
    is_binary = ((matrix == low) | (matrix == high)).all(axis=0)
    spread = np.where(is_binary, high - low, 2 * matrix.std(axis=0, ddof=1))
    centre = matrix.mean(axis=0)
    return np.diag((spread / _SLOPE_SD) ** 2) + np.outer(centre, centre) / _CENTRE_SD**2


def variance_prior(detected: Moments) -> tuple[float, float]:
    """Return the df and variance of the inverse gamma prior under which the genes are likeliest.

    The likelihood is that of each gene's sum of squares about its own mean.
    """
    usable = detected.n > 1
    if not detected.scatter[usable].any():
        return 0.0, 0.0
    half = (detected.n[usable] - 1) / 2
    unit = detected.scatter[usable].sum() / (2 * half.sum())
    squares = detected.scatter[usable] / (2 * unit)

    def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
        shape, rate = np.exp(logs[0]), np.exp(logs.sum())
        growth = np.log1p(squares / rate)
        value = special.betaln(shape, half) + half * np.log(rate) + (shape + half) * growth
        by_shape = shape * (special.digamma(shape) - special.digamma(shape + half) + growth)
        by_rate = (half * rate - shape * squares) / (rate + squares)
        return value.mean(), np.array([(by_shape + by_rate).mean(), by_rate.mean()])

    bounds, options = [(-7, 12), (-20, 20)], {"ftol": 1e-15, "gtol": 1e-9}
    logs = optimize.minimize(cost, [0.0, 0.0], jac=True, bounds=bounds, options=options).x
    return 2 * np.exp(logs[0]), unit * np.exp(logs[1])


@kernel
def _tally(columns: Columns, codes: np.ndarray, n_patterns: int) -> tuple[np.ndarray, ...]:
    """Return each gene's detected cells and their sum by pattern, and the scatter in patterns."""
    starts, cells, values = columns
    n_genes = len(starts) - 1
    counts, sums = np.zeros((n_genes, n_patterns)), np.zeros((n_genes, n_patterns))
    scatter = np.zeros(n_genes)
    for gene in range(n_genes):
        for k in range(starts[gene], starts[gene + 1]):
            counts[gene, codes[cells[k]]] += 1
            sums[gene, codes[cells[k]]] += values[k]
        for k in range(starts[gene], starts[gene + 1]):
            pattern = codes[cells[k]]
            scatter[gene] += (values[k] - sums[gene, pattern] / counts[gene, pattern]) ** 2
    return counts, sums, scatter


@kernel
def _fit(
    model: tuple, sizes: np.ndarray, tallies: tuple, fits: np.ndarray, coefficients: np.ndarray
) -> None:
    """Fit both parts for each gene. ``constant`` holds the coefficients that predict all ones."""
    (design, precision, constant), (counts, sums, scatter) = model, tallies
    p, n_cells, extents = len(design), sizes.sum(), find_extents(design)
    gram, fitted = np.empty((p, p)), np.empty(len(sizes))
    for gene in range(len(counts)):
        detection, expression = coefficients[gene, :1], coefficients[gene, 1]
        n = counts[gene].sum()
        for j in range(p):
            detection[0, j] = constant[j] * np.log((n + 0.5) / (n_cells - n + 0.5))
        detected = counts[gene : gene + 1]
        fits[gene, 0] = fit_logistic(design, detected, sizes, precision, detection)[0]

        gram[:] = 0
        add_gram(design, extents, counts[gene], gram, 0, 0)
        project(design, extents, sums[gene], expression)
        fits[gene, 2] = solve_in_place(gram, expression)
        predict(design, extents, expression, fitted)
        rss = scatter[gene]
        for i in range(len(sizes)):
            rss += (sums[gene, i] - counts[gene, i] * fitted[i]) ** 2 / max(counts[gene, i], 1)
        fits[gene, 1] = rss
