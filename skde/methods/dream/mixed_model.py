"""A linear model with one random intercept, for every gene at once, each with its own weights.

The response has covariance ``variance * (1 / weights + ratio * ZZ')``, where ``Z`` marks blocks.
A block of total weight ``s`` then enters every cross-product as its scatter about its own mean,
which does not depend on ``ratio``, plus that mean with precision ``s / (1 + ratio * s)``. So the
rows are read once, and the search for ``ratio`` works on block means.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from skde.methods.dream.kenward_roger import KenwardRoger
from skde.parallel import spans, thread_map
from skde.stats.linear import Estimate, summarise_contrast

_CHUNK_VALUES = 200_000
# Where the search starts, as ratio times the mean block's weight. The last is also its limit.
_GRID = np.array([0, 0.1, 0.4, 1.5, 5, 20, 100, 1e3, 1e5, 1e7, 1e9])
_MAX_STEPS = 60


@dataclass(frozen=True)
class MixedFit:
    """Arrays over genes.

    ``fitted`` includes the predicted block effects, and ``df`` is the effective residual df,
    trace((I - H)'(I - H)). Each of ``estimates`` has its df in ``contrast_df``,
    and in ``block_share`` the part of its variance that is the blocks'.
    ``converged`` is false where the blocks leave no residual variance.
    """

    fitted: np.ndarray
    variance: np.ndarray
    block_variance: np.ndarray
    df: np.ndarray
    converged: np.ndarray
    estimates: list[Estimate]
    contrast_df: np.ndarray
    block_share: np.ndarray


class MixedModel:
    """A design matrix of full rank, each row's block numbered from 0, and the contrasts."""

    def __init__(
        self, design: np.ndarray, blocks: np.ndarray, contrasts: Sequence[np.ndarray] = ()
    ) -> None:
        self._blocks = blocks
        self._by_block = sp.csr_array((np.ones(len(blocks)), (blocks, np.arange(len(blocks)))))
        # An orthonormal basis keeps badly scaled covariates from costing precision.
        self._basis, scale = np.linalg.qr(design)
        self._contrasts = [np.linalg.solve(scale.T, weights.T).T for weights in contrasts]

    @cached_property
    def between_df(self) -> int:
        """The df that the design leaves between blocks."""
        sizes = np.bincount(self._blocks)
        within = self._basis - (self._by_block @ self._basis / sizes[:, None])[self._blocks]
        return int(len(sizes) + np.linalg.matrix_rank(within, tol=1e-7) - within.shape[1])

    @property
    def is_identified(self) -> bool:
        """Whether the design leaves df both within and between blocks, for the two variances."""
        return 0 < self.between_df < self._basis.shape[0] - self._basis.shape[1]

    def fit(
        self,
        response: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        reml: bool = True,
        kenward_roger: bool = False,
    ) -> MixedFit:
        """Fit rows by genes, by restricted or plain maximum likelihood."""
        n_rows, n_genes = response.shape
        fitted, converged = np.empty(response.shape), np.empty(n_genes, bool)
        variance, ratio, df = np.empty((3, n_genes))
        tests = np.empty((len(self._contrasts), 5, n_genes))

        def fit_chunk(genes: slice) -> None:
            y = response[:, genes]
            w = np.ones(y.shape) if weights is None else weights[:, genes]
            start = self._basis.T @ y  # fitting what this leaves avoids cancellation
            data = self._summarise(y - self._basis @ start, w)
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                ratio[genes], converged[genes] = _best_ratio(data, reml)
                best = _Profile(data, ratio[genes], reml)
                variance[genes], df[genes] = best.rss / best.df, best.effective_df
                coefficients = start.T + best.coefficients
                for out, contrast in zip(tests, self._contrasts, strict=True):
                    covariance = contrast @ best.inverse @ contrast.T
                    out[:3, genes] = summarise_contrast(coefficients @ contrast.T, covariance)
                    growth = best.growth(contrast, covariance)
                    out[3, genes] = best.satterthwaite_df(growth)
                    out[4, genes] = ratio[genes] * growth.max(axis=1)
            if kenward_roger:
                small = KenwardRoger(self._basis, self._blocks, ratio[genes], best.inverse)
                for out, contrast in zip(tests, self._contrasts, strict=True):
                    own = small.test(coefficients, contrast)
                    out[:4, genes] = np.where(np.isfinite(own[3]), own, out[:4, genes])
            block_effects = ratio[genes] * best.scores.T
            fitted[:, genes] = self._basis @ coefficients.T + block_effects[self._blocks]
            converged[genes] &= best.rss > 1e-24 * (w * y * y).sum(axis=0)

        width = self._basis.size + n_rows + kenward_roger * n_rows**2
        thread_map(fit_chunk, spans(n_genes, _CHUNK_VALUES // width))
        estimates = [
            Estimate(effect, error, square, len(contrast))
            for (effect, error, square, *_), contrast in zip(tests, self._contrasts, strict=True)
        ]
        own_df, share = tests[:, 3], tests[:, 4]
        return MixedFit(fitted, variance, ratio * variance, df, converged, estimates, own_df, share)

    def _summarise(self, y: np.ndarray, w: np.ndarray) -> "_Summary":
        (n_rows, n_genes), totals = y.shape, self._by_block @ w
        columns = np.empty((n_rows, self._basis.shape[1] + 1, n_genes))
        columns[:, :-1], columns[:, -1] = self._basis[:, :, None], y
        sums = self._by_block @ (columns * w[:, None]).reshape(n_rows, -1)
        means = sums.reshape(len(totals), -1, n_genes) / totals[:, None]
        centred = ((columns - means[self._blocks]) * np.sqrt(w)[:, None]).T.copy()
        return _Summary(n_rows, totals.T.copy(), means.T.copy(), centred @ centred.mT)


@dataclass(frozen=True)
class _Summary:
    """Per gene: the blocks' weights, their means of [X y], and the scatter of [X y] within them."""

    n_rows: int
    totals: np.ndarray
    means: np.ndarray
    scatter: np.ndarray

    def take(self, genes: np.ndarray) -> "_Summary":
        return _Summary(self.n_rows, self.totals[genes], self.means[genes], self.scatter[genes])


class _Profile:
    """The fit at a given ratio, and the deviance with coefficients and variance profiled out.

    In the comments ``P`` is the residual precision, V^-1 - V^-1 X (X' V^-1 X)^-1 X' V^-1.
    """

    def __init__(self, data: _Summary, ratio: np.ndarray, reml: bool) -> None:
        self.data, self.ratio, self.reml = data, ratio, reml
        self.inflation = 1 + ratio[:, None] * data.totals
        self.precision = data.totals / self.inflation
        self.weighted = data.means * self.precision[:, None]
        products = data.scatter + self.weighted @ data.means.mT
        self.gram, right = products[:, :-1, :-1], products[:, :-1, -1]
        self.inverse = np.linalg.inv(self.gram)
        self.coefficients = _times(self.inverse, right)
        self.rss = np.maximum(products[:, -1, -1] - np.vecdot(right, self.coefficients), 1e-300)
        self.df = data.n_rows - reml * right.shape[1]

    @property
    def deviance(self) -> np.ndarray:
        own = np.log(self.inflation).sum(axis=1) + self.df * np.log(self.rss)
        return own + np.linalg.slogdet(self.gram)[1] if self.reml else own

    @cached_property
    def scores(self) -> np.ndarray:
        """Z'Py: each block's mean residual times its precision."""
        return self.weighted[:, -1] - _times(self.weighted[:, :-1].mT, self.coefficients)

    @cached_property
    def _fall(self) -> np.ndarray:
        """How fast log(rss) falls as the ratio grows."""
        return np.vecdot(self.scores, self.scores) / self.rss

    @cached_property
    def _traces(self) -> tuple[np.ndarray, np.ndarray]:
        """The traces of Z'PZ and of its square, without forming it."""
        precision, weighted = self.precision, self.weighted[:, :-1]
        solved = self.inverse @ weighted
        absorbed, small = (solved * weighted).sum(axis=1), solved @ weighted.mT
        square = np.vecdot(precision, precision - 2 * absorbed) + (small * small.mT).sum((1, 2))
        return (precision - absorbed).sum(axis=1), square

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope and the curvature of the deviance in the ratio."""
        precision, scores = self.precision, self.scores
        first, second = self._traces if self.reml else (precision.sum(1), (precision**2).sum(1))
        pull = _times(self.weighted[:, :-1], scores)
        form = np.vecdot(precision, scores**2) - np.vecdot(pull, _times(self.inverse, pull))
        curvature = self.df * (2 * form / self.rss - self._fall**2) - second
        return first - self.df * self._fall, curvature

    @property
    def effective_df(self) -> np.ndarray:
        first, second = self._traces
        residual_df = self.data.n_rows - self.gram.shape[1]
        return residual_df - 2 * self.ratio * first + self.ratio**2 * second

    def growth(self, contrast: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Return how fast the ratio raises the log variance of each principal direction."""
        variances, directions = np.linalg.eigh(covariance)
        by_block = directions.mT @ contrast @ self.inverse @ self.weighted[:, :-1]
        return (by_block**2).sum(axis=2) / variances

    def satterthwaite_df(self, growth: np.ndarray) -> np.ndarray:
        """Match a chi-square to the delta-method variance of the contrast's estimated variance.

        A joint test pools the df of its principal directions (Fai and Cornelius 1996).
        """
        curvature = self.derivatives[1]
        # A ratio on its bound of zero counts as known.
        doubt = np.where((self.ratio > 0) & (curvature > 0), 1 / curvature, 0)
        df = 1 / (1 / self.df + (growth - self._fall[:, None]) ** 2 * doubt[:, None])
        if df.shape[1] == 1:
            return df[:, 0]
        expected = (df / (df - 2)).mean(axis=1)
        pooled = np.where(df.min(axis=1) > 2, 2 * expected / (expected - 1), 2)
        return np.where(np.ptp(df, axis=1) < 1e-8, df[:, 0], pooled)


def _best_ratio(data: _Summary, reml: bool) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the deviance, and say where that converged.

    It can have two minima, so a grid picks the valley. Newton's method then descends it, and
    bisects whenever a step would leave the bracket.
    """
    unit = 1 / data.totals.mean(axis=1)
    best = np.argmin([_Profile(data, point * unit, reml).deviance for point in _GRID], axis=0)
    low, ratio, high = (_GRID.take(best + k, mode="clip") * unit for k in (-1, 0, 1))
    active = np.arange(len(unit))
    for _ in range(_MAX_STEPS):
        now, shifted = ratio[active], ratio[active] + unit[active]
        slope, curvature = _Profile(data.take(active), now, reml).derivatives
        low[active] = below = np.where(slope < 0, now, low[active])
        high[active] = above = np.where(slope < 0, high[active], now)
        # The deviance is nearly quadratic in log(ratio + unit).
        step = now + shifted * np.expm1(-slope / (slope + shifted * curvature))
        ratio[active] = np.where((below <= step) & (step <= above), step, (below + above) / 2)
        active = active[abs(ratio[active] - now) > 1e-7 * shifted]
        if not active.size:
            break
    converged = ratio < 0.5 * _GRID[-1] * unit
    converged[active] = False
    return ratio, converged


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("gij,gj->gi", matrices, vectors)
