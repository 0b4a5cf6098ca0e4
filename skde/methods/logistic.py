"""The logistic regression likelihood ratio test."""

from dataclasses import dataclass, replace

import numpy as np

from skde.base import DifferentialExpression
from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.sides import compared_rows, compares_levels, covariates
from skde.data.support import MILD_DEPTH_RATIO, Support
from skde.matrix.columns import Columns, map_columns
from skde.parallel import kernel, thread_map
from skde.results import Statistics
from skde.stats.gram import Patterns
from skde.stats.logistic import check_size, fit_logistic, genes_per_task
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
            null, (full, slope, varies) = _fit(
                data, rows, classes, covariates(design, contrast, rows)
            )
            chi2 = np.maximum(null - full, 0)
            change = _fold_change(data, contrast)
            untested = {
                "the covariates alone separate the groups": np.full(
                    len(full), null < _NOTHING_LEFT
                ),
                "constant given the covariates": varies == 0,
                "did not converge": np.isnan(chi2),
            }
            z = z_from_chi2(chi2, df, slope if df == 1 else change)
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
) -> tuple[float, np.ndarray]:
    """Return the null deviance, and each gene's deviance, slope and whether it has a slope."""
    patterns, p, n_classes = Patterns.of(matrix), matrix.shape[1], classes.max()
    check_size(n_classes * (p + 1))
    counts = np.zeros((n_classes + 1, len(patterns.sizes)))
    np.add.at(counts, (classes, patterns.codes), 1)
    start = np.zeros((n_classes, p))
    null = fit_logistic(patterns.design, counts[1:], patterns.sizes, np.zeros((p, p)), start)[0]
    found = np.empty((len(data.genes), 3))

    def task(genes: slice, columns: Columns) -> None:
        if data.scale != "log":
            columns.take_logs()
        _fit_genes(*columns, *patterns, classes, counts[1:], start, found[genes])

    most_genes = genes_per_task(len(rows), n_classes * (p + 1))
    map_columns(data.sparse.take(rows), task, np.argsort(patterns.codes, kind="stable"), most_genes)
    return null, found.T


def _fold_change(data: Profiles, contrast: Contrast) -> np.ndarray:
    """Return the ratio of the means; in a joint test, that of the level that differs most."""
    if len(contrast.weights) == 1:
        return data.log_fold_change(contrast)
    levels = contrast.test[:, None]
    changes = np.array([data.log_fold_change(replace(contrast, test=level)) for level in levels])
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
        out[gene, 0], out[gene, 2] = fit_logistic(design, counts, trials, flat_prior, coefficients)
        out[gene, 1] = coefficients[0, p]
