"""The hurdle model of MAST."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from skde.base import DifferentialExpression
from skde.data.cells import Cells
from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.sides import compared_rows, compares_levels, covariates, is_against_rest, side_sizes
from skde.data.support import Support
from skde.matrix.moments import Moments
from skde.methods.mast.hurdle import HurdleFit, HurdleFits, fit_hurdles, variance_prior
from skde.results import Statistics
from skde.stats.logistic_fit import check_size
from skde.stats.tails import z_from_chi2
from skde.validation.parameters import FLAG


@dataclass(kw_only=True, repr=False, eq=False)
class MAST(DifferentialExpression):
    """The hurdle likelihood ratio test of MAST (Finak et al. 2015), on single cells.

    A logistic regression models whether a gene is detected, and a linear one its log expression
    where it is. The two tests add up. The table gains ``chi2`` and ``df``, each part's statistic
    (``detection_chi2``, ``expression_chi2``) and each part's effect (``detection_effect``, in
    log odds, and ``expression_effect``). For the parameters that every method takes, see
    :class:`~skde.DifferentialExpression`.

    Parameters
    ----------
    detection_rate : bool
        Whether to adjust for the number of genes detected in each cell, as the paper does.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import MAST
    >>> counts = np.random.default_rng(0).poisson(np.geomspace(0.5, 5, 50), (200, 50))
    >>> counts[100:, 0] += 1
    >>> de = MAST(detection_rate=True).fit(counts, ["a"] * 100 + ["b"] * 100)
    >>> de.results_.query("significant")["gene"].tolist()
    ['x0']
    """

    detection_rate: bool = False

    _support = Support(covariates=True, cells_only=True)
    _rules: ClassVar[dict[str, Any]] = DifferentialExpression._rules | {"detection_rate": FLAG}

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        assert isinstance(data, Cells)
        detected = data.log_moments().total
        prior_df, prior_variance = variance_prior(detected)
        found = {}
        for matrix, contrasts in _models(design):
            if self.detection_rate:
                matrix, contrasts = _with_detection_rate(data, matrix, contrasts)
            check_size(matrix.shape[1])
            bases = [contrast.null_basis() for contrast in contrasts]
            fits = fit_hurdles(data.sparse, data.scale != "log", matrix, bases)
            for contrast, null in zip(contrasts, fits.nulls, strict=True):
                detection, detection_df = null.deviance - fits.full.deviance, len(contrast.weights)
                expression, expression_df = _expression_test(
                    fits.full, null, detected.n, prior_df * prior_variance
                )
                chi2, df = np.maximum(detection + expression, 0), detection_df + expression_df
                change, odds, level = _effects(
                    data, matrix, contrast, fits, detected, expression_df == detection_df
                )
                columns = {
                    "chi2": chi2,
                    "df": df,
                    "detection_chi2": detection,
                    "expression_chi2": expression,
                    "detection_effect": odds,
                    "expression_effect": level,
                }
                found[contrast.name] = Statistics(
                    change,
                    z_from_chi2(chi2, df, change),
                    columns=columns,
                    untested={"did not converge": np.isnan(detection)},
                )
        return [found[contrast.name] for contrast in design.contrasts]


def _models(design: Design) -> Iterator[tuple[np.ndarray, list[Contrast]]]:
    """Yield each design matrix to fit, with its contrasts.

    The rest is pooled into one level. As an average of log odds it would mean little, since most
    genes are absent from some of its levels.
    """
    if shared := [c for c in design.contrasts if not is_against_rest(design, c)]:
        yield design.matrix, shared
    for contrast in design.contrasts:
        if is_against_rest(design, contrast):
            others = covariates(design, contrast, np.arange(len(design.groups)))
            matrix = np.column_stack([others, np.isin(design.groups, contrast.test)])
            yield matrix, [replace(contrast, weights=np.eye(matrix.shape[1])[-1:])]


def _with_detection_rate(
    data: Cells, matrix: np.ndarray, contrasts: list[Contrast]
) -> tuple[np.ndarray, list[Contrast]]:
    genes = data.genes_detected
    if np.ptp(genes) == 0:
        return matrix, contrasts
    matrix = np.column_stack([matrix, (genes - genes.mean()) / genes.std(ddof=1)])
    return matrix, [replace(c, weights=np.pad(c.weights, [(0, 0), (0, 1)])) for c in contrasts]


def _expression_test(
    full: HurdleFit, null: HurdleFit, n: np.ndarray, prior_squares: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the statistic and df of the ``n`` detected cells; both are 0 if they are too few."""
    testable = (n - full.rank > 1) & (null.rank < full.rank) & (full.rss + prior_squares > 0)
    gain = np.maximum(null.rss - full.rss, 0) / np.where(testable, full.rss + prior_squares, np.inf)
    return n * np.log1p(gain), np.where(testable, full.rank - null.rank, 0)


def _effects(
    data: Cells,
    matrix: np.ndarray,
    contrast: Contrast,
    fits: HurdleFits,
    detected: Moments,
    has_level: np.ndarray,
) -> np.ndarray:
    """Return the fold change and each part's effect; in a joint test, those of the largest."""
    design, weights = data.design, contrast.weights
    odds, level = weights @ fits.detection.T, weights @ fits.expression.T * has_level
    is_pair = compares_levels(contrast) and len(weights) == 1
    n_levels = 2 if is_against_rest(design, contrast) else len(design.group_sizes)
    if is_pair and matrix.shape[1] == n_levels and len(contrast.test) == 1:  # no covariates
        return np.array([data.log_fold_change(contrast), odds[0], level[0]])

    # Move the average cell of the two sides to each of them.
    n_low, n_high = side_sizes(design, contrast)
    steps = np.array([-n_high, n_low])[:, None, None] / (n_low + n_high)
    rows = compared_rows(design, contrast)
    low, high = special.log_expit(fits.detection @ matrix[rows].mean(axis=0) + steps * odds)
    if data.scale == "log":
        low_level, high_level = detected.mean + steps * level
        change = np.exp(high) * high_level - np.exp(low) * low_level
    else:
        change = (high - low + level) / np.log(2)
    return np.array([change, odds, level])[
        :, abs(change).argmax(axis=0), np.arange(len(detected.n))
    ]
