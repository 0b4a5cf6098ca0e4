"""The logistic regression likelihood ratio test."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from skde.base import DifferentialExpression
from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.sides import compared_rows, compares_levels, covariates
from skde.data.support import MILD_DEPTH_RATIO, Support
from skde.matrix.columns import Columns, map_columns
from skde.parallel import kernel, thread_map
from skde.results import Statistics
from skde.stats.gram import Patterns
from skde.stats.logistic_fit import check_size, fit_logistic, genes_per_task
from skde.stats.tails import z_from_chi2

_NOTHING_LEFT = 1e-3  # a deviance so small that the groups are separated


@dataclass(kw_only=True, repr=False, eq=False)
class LogisticLRT(DifferentialExpression):
    """The test of Ntranos et al. (2019), on single cells, as Seurat's "LR".

    It asks whether a gene's log expression helps to predict a cell's group, beyond the other
    terms of the design. The omnibus test is a multinomial regression. The table gains ``chi2``
    and ``df``. For the parameters, see :class:`~skde.DifferentialExpression`.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import LogisticLRT
    >>> counts = np.random.default_rng(0).poisson(np.geomspace(0.5, 5, 50), (200, 50))
    >>> counts[100:, 0] += 1
    >>> de = LogisticLRT().fit(counts, ["a"] * 100 + ["b"] * 100)
    >>> de.results_.query("significant")["gene"].tolist()
    ['x0']
    """

    _support = Support(covariates=True, cells_only=True, depth_tolerance=MILD_DEPTH_RATIO)

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        def test(contrast: Contrast) -> Statistics:
            df = len(contrast.weights)
            rows, classes = _response(design, contrast)
            null, (full, varies), change = _fit(
                data, rows, classes, covariates(design, contrast, rows)
            )
            chi2 = np.maximum(null - full, 0)
            untested = {
                "the covariates alone separate the groups": np.full(
                    len(full), null < _NOTHING_LEFT
                ),
                "constant given the covariates": varies == 0,
                "did not converge": np.isnan(chi2),
            }
            z = z_from_chi2(chi2, df, change)
            columns = {"chi2": chi2, "df": np.full(len(z), df)}
            return Statistics(change, z, columns=columns, untested=untested)

        return thread_map(test, design.contrasts)


def _response(design: Design, contrast: Contrast) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that the contrast compares, and their classes, with the reference as 0."""
    if not compares_levels(contrast):
        raise ValueError(
            f"LogisticLRT predicts a cell's group, so it compares levels and cannot test "
            f"{contrast.name!r}. For a slope, an interaction or coefficient weights, use MAST."
        )
    rows = compared_rows(design, contrast)
    if len(contrast.weights) == 1:
        return rows, np.isin(design.groups[rows], contrast.test).astype(np.int64)
    if len(design.group_sizes) > len(contrast.weights) + 1:
        raise ValueError(
            f"LogisticLRT cannot test {contrast.name!r} beside contrasts of another column. Fit "
            "it on its own, or use MAST."
        )
    return rows, design.groups


def _fit(
    data: Profiles, rows: np.ndarray, classes: np.ndarray, matrix: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the null deviance, each gene's deviance and whether it has a slope, and its change."""
    patterns, p, n_classes = Patterns.of(matrix), matrix.shape[1], classes.max()
    check_size(n_classes * (p + 1))
    counts = np.zeros((n_classes + 1, len(patterns.sizes)))
    np.add.at(counts, (classes, patterns.codes), 1)
    start = np.zeros((n_classes, p))
    null = fit_logistic(patterns.design, counts[1:], patterns.sizes, np.zeros((p, p)), start)[0]
    found = np.empty((len(data.genes), 2))
    weights = _overlap_weights((start @ patterns.design).T[patterns.codes], classes)
    means = np.empty((2, len(data.genes), n_classes + 1))

    def task(genes: slice, columns: Columns) -> None:
        def weighted_means() -> np.ndarray:
            own = slice(columns.starts[0], columns.starts[-1])
            parts = columns.values[own], columns.cells[own], columns.starts - own.start
            return sp.csr_array(parts, (len(columns.starts) - 1, len(rows))) @ weights

        means[0, genes] = weighted_means()
        if data.scale != "log":
            columns.take_logs()
        means[1, genes] = weighted_means()
        _fit_genes(*columns, *patterns, classes, counts[1:], start, found[genes])

    most_genes = genes_per_task(len(rows), n_classes * (p + 1))
    map_columns(data.sparse.take(rows), task, np.argsort(patterns.codes, kind="stable"), most_genes)
    return null, found.T, _fold_change(data, *means.mT)


def _overlap_weights(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return weights, cells by classes, under which all classes have the same covariates.

    These are the overlap weights of Li et al. (2018), from the null model's log odds. The test's
    score is the difference between two classes' log expression under them.
    """
    inverse = 1 / np.maximum(softmax(np.pad(logits, [(0, 0), (1, 0)]), axis=1), 1e-100)
    weights = softmax(np.log(inverse), axis=1) * (classes[:, None] == np.arange(inverse.shape[1]))
    return weights / weights.sum(axis=0)


def _fold_change(data: Profiles, means: np.ndarray, log_means: np.ndarray) -> np.ndarray:
    """Return the ratio of the means; in a joint test, that of the class that differs most."""
    changes = data.facing(data.log_ratio(means[0], means[1:]), log_means[1:] - log_means[0])
    return changes[abs(changes).argmax(axis=0), np.arange(changes.shape[1])]


@kernel
def _fit_genes(
    starts: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    patterns: np.ndarray,
    codes: np.ndarray,
    sizes: np.ndarray,
    classes: np.ndarray,
    pattern_counts: np.ndarray,
    start: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each gene to the null model. The cells of a pattern where it is zero share one row."""
    n_classes, p = start.shape
    flat_prior = np.zeros((p + 1, p + 1))
    for gene in range(len(starts) - 1):
        k, stop = starts[gene], starts[gene + 1]
        n_rows = len(sizes) + stop - k
        design, trials = np.zeros((p + 1, n_rows)), np.ones(n_rows)
        counts, coefficients = np.zeros((n_classes, n_rows)), np.zeros((n_classes, p + 1))
        origin = values[k] if stop - k == len(codes) else 0.0  # an offset would cost precision
        row = 0
        for pattern in range(len(sizes)):
            zeros, row = row, row + 1
            trials[zeros] = sizes[pattern]
            for c in range(n_classes):
                counts[c, zeros] = pattern_counts[c, pattern]
            while k < stop and codes[cells[k]] == pattern:
                design[p, row] = values[k] - origin
                trials[zeros] -= 1
                for c in range(n_classes):
                    counts[c, row] = classes[cells[k]] == c + 1
                    counts[c, zeros] -= counts[c, row]
                k, row = k + 1, row + 1
            for j in range(p):
                design[j, zeros:row] = patterns[j, pattern]
        for c in range(n_classes):
            for j in range(p):
                coefficients[c, j] = start[c, j]
        out[gene, 0], out[gene, 1] = fit_logistic(design, counts, trials, flat_prior, coefficients)
