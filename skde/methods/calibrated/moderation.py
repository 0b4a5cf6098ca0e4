"""Variance priors that draw on every cell type, and z-scores whose far tails can be trusted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from skde.methods.calibrated.replicates import ReplicateFit
from skde.parallel import thread_map
from skde.stats.shrinkage import shrink_variances
from skde.stats.smoothing import natural_spline_basis
from skde.stats.tails import z_from_log_p, z_from_t

# A few genes vary between donors far more than a fitted prior allows, so it never counts for more
# than this many df; and for fewer where a call would rest on one gene's extreme p-value.
# Both limits fall further below three donors a side, whose residuals cannot expose such genes.
PRIOR_DF = 12.0
FAR_TAIL_PRIOR_DF = 4.0
FAR_TAIL_CALLS = 0.5  # the far tail is where fewer null genes than this are expected
_BORROWED_DF = 8.0  # pulls a gene's variance in the other cell types towards the typical one
_FEWEST_TO_BORROW = 50
_MOST_RATIO = 10  # of a variance to the typical one, in an average that no one gene should sway


@dataclass(frozen=True)
class Borrowed:
    """Each gene's sum of squares in the other cell types, and their df.

    Each cell type's squares are in its own ``unit``, the variance typical of the gene's level.
    """

    unit: np.ndarray
    squares: np.ndarray
    df: np.ndarray

    def log_variance(self, less_squares: Any = 0, less_df: Any = 0) -> np.ndarray:
        squares = np.maximum(self.squares - less_squares, 0)
        return np.log((squares + _BORROWED_DF) / (self.df - less_df + _BORROWED_DF))


@dataclass(frozen=True)
class Moderated:
    """A fit with its variance prior, whose log rises by ``slope`` with the borrowed one's."""

    fit: ReplicateFit
    prior: np.ndarray
    prior_df: float
    borrowed: Borrowed
    slope: np.ndarray

    def test(
        self, contrast: int, n_tests: int, grain: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the z-scores, the same before the far tail is tempered, and the standard errors.

        ``n_tests`` is the number of genes that will be reported. ``grain`` is an error in the
        effects that no number of replicates reduces.
        """
        fit = self.fit
        effect, sandwich = fit.effects[contrast], fit.sandwich[contrast]
        # Where the replicates that sway the contrast are noisier than the rest, so is the prior.
        share = np.minimum(fit.variance / self.prior, _MOST_RATIO)
        excess = np.maximum(fit.strata.smooth(sandwich / fit.variance, share), 1)

        def tail(variance: np.ndarray, df: Any, prior_df: float) -> tuple[np.ndarray, np.ndarray]:
            total = fit.df * variance + prior_df * excess * self.prior
            error = np.hypot(fit.errors[contrast] * np.sqrt(total / (fit.df + prior_df)), grain)
            return np.log(2) + log_ndtr(-abs(z_from_t(effect / error, df + prior_df))), error

        usual, error = tail(excess * fit.variance, fit.df, self.prior_df)
        cautious, _ = tail(
            np.maximum(excess * fit.variance, sandwich),
            np.minimum(fit.sandwich_df[contrast], fit.df),
            min(self.prior_df, FAR_TAIL_PRIOR_DF, fit.df + 1),
        )
        floored = np.logaddexp(2 * usual, 2 * np.log(FAR_TAIL_CALLS / n_tests)) / 2
        tempered = np.clip(cautious, usual, np.minimum(floored, 0))
        return z_from_log_p(tempered, effect), z_from_log_p(usual, effect), error

    def null_z(
        self, effects: np.ndarray, less_squares: np.ndarray, less_df: np.ndarray
    ) -> np.ndarray:
        """Test null effects taken from the residuals, on what remains of those.

        The other cell types' null effects leave the prior too. They share this one's donors, so a
        large effect would otherwise raise its own variance, which a real one cannot.
        """
        total, weight, per_step, table = self._null_test
        elsewhere = self.borrowed.log_variance(less_squares, less_df)
        rest = np.maximum(total - effects**2, 1e-6 * total) + weight * np.exp(
            self.slope * elsewhere
        )
        at = np.minimum(abs(effects) / np.sqrt(rest) * per_step + 0.5, len(table) - 1)
        return np.copysign(table[at.astype(np.intp)], effects)

    @cached_property
    def _null_test(self) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """The sums of squares of the genes and of their priors, and a table from t to z."""
        df, step = max(self.fit.df - 1 + self.prior_df, 1.0), 0.01
        total = self.fit.df * self.fit.variance
        weight = self.prior_df * self.prior / np.exp(self.slope * self.borrowed.log_variance())
        table = z_from_t(np.arange(0, 20, step), df)
        return (
            total.astype("f4"),
            weight.astype("f4"),
            float(np.sqrt(df) / step),
            table.astype("f4"),
        )


def moderate(fits: list[ReplicateFit], genes: list[np.ndarray]) -> list[Moderated]:
    """Give each cell type a prior that follows a gene's level, and its variance in the others.

    ``genes`` holds the study-wide position of each fit's genes.
    """
    trends = [fit.shrunk.prior_variance for fit in fits]
    units = [
        t * np.minimum(f.variance / t, _MOST_RATIO).mean()
        for f, t in zip(fits, trends, strict=True)
    ]
    squares = [fit.df * fit.variance / unit for fit, unit in zip(fits, units, strict=True)]
    everywhere = np.concatenate(genes)
    all_squares = np.bincount(everywhere, np.concatenate(squares))
    all_df = np.bincount(everywhere, np.repeat([fit.df for fit in fits], list(map(len, genes))))

    def prior(i: int) -> Moderated:
        fit, at = fits[i], genes[i]
        _, trend, prior_df = fit.shrunk
        parts = units[i], all_squares[at] - squares[i], all_df[at] - fit.df
        borrowed, slope = Borrowed(*(part.astype("f4") for part in parts)), np.zeros(len(at))
        if np.count_nonzero(borrowed.df) >= _FEWEST_TO_BORROW:
            elsewhere, quantile = borrowed.log_variance(), fit.strata.quantile
            basis = natural_spline_basis(fit.strata.level, 4)
            basis = np.column_stack([basis, elsewhere, elsewhere * quantile])
            fitted = np.linalg.lstsq(basis, np.log(np.maximum(fit.variance, 1e-3 * trend)))[0]
            shape, slope = np.exp(basis @ fitted), fitted[-2] + fitted[-1] * quantile
            _, scale, prior_df = shrink_variances(fit.variance / shape, fit.df)
            trend = scale * shape
        return Moderated(
            fit, trend, min(prior_df, PRIOR_DF, 4 * fit.df), borrowed, slope.astype("f4")
        )

    return thread_map(prior, range(len(fits)))
