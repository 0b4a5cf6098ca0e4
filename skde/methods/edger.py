"""Negative binomial models with dispersions shared between genes of like abundance."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from skde.base import DifferentialExpression
from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.support import Support
from skde.matrix.values import COUNTS
from skde.parallel import thread_map
from skde.results import Statistics
from skde.stats.glm import GLMFit, NegativeBinomialModel
from skde.stats.normalization import add_prior_count
from skde.stats.shrinkage import Shrunk, shrink_variances
from skde.stats.smoothing import GridSplines, local_regression
from skde.stats.tails import z_from_chi2, z_from_f

_LOG_GRID = np.log(0.1) + np.log(2) * np.arange(-10, 11)
_FEWEST_COUNTS = 5  # a gene with fewer says nothing about dispersion
_POISSON = 1e-9


@dataclass(kw_only=True, repr=False, eq=False)
class EdgeR(DifferentialExpression):
    """The negative binomial tests of edgeR (McCarthy et al. 2012), on TMM-normalised counts.

    It adds the columns ``F`` or ``LR``, ``log_cpm``, ``common_dispersion``, ``trended_dispersion``
    and, for the likelihood ratio test, ``tagwise_dispersion``. For the parameters that every method
    takes, see :class:`~skde.DifferentialExpression`.

    Parameters
    ----------
    test : {"ql", "lrt"}
        The quasi-likelihood F test (Lund et al. 2012), which allows for error in the dispersions,
        or the likelihood ratio test, which takes them as known.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import EdgeR
    >>> counts = np.random.default_rng(0).negative_binomial(50, 0.3, (8, 50))
    >>> counts[4:, 0] *= 4
    >>> EdgeR().fit(counts, list("aaaabbbb")).results_.query("significant")["gene"].tolist()
    ['x0']
    """

    test: str = "ql"

    _support = Support(scales=COUNTS, covariates=True)
    _rules: ClassVar[dict[str, Any]] = DifferentialExpression._rules | {"test": ("ql", "lrt")}

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        counts, depths = data.values, data.depths
        model = NegativeBinomialModel(design.matrix)
        likelihoods = _Likelihoods(model, counts, depths)
        dispersions = likelihoods.trended()
        shared = {
            "log_cpm": likelihoods.abundance,
            "common_dispersion": np.full(len(dispersions), likelihoods.common),
            "trended_dispersion": dispersions,
        }
        fit = model.fit(counts, depths, dispersions)
        test: _LikelihoodRatioTest | _QuasiLikelihoodTest
        if self.test == "lrt":
            dispersions = shared["tagwise_dispersion"] = likelihoods.tagwise(fit)
            test = _LikelihoodRatioTest(model, counts, depths, dispersions)
        else:
            test = _QuasiLikelihoodTest(model, counts, depths, dispersions, fit, shared["log_cpm"])
        # An eighth of a count keeps fold changes finite. The tests do not see it.
        padded = model.fit(*add_prior_count(counts, depths, 0.125), dispersions)
        errors = model.errors(
            padded, dispersions, np.array([c.weights[0] for c in design.contrasts])
        )

        def statistics(task: tuple[Contrast, np.ndarray]) -> Statistics:
            weights, error = task[0].weights, task[1] * np.sqrt(test.scale) / np.log(2)
            found = test(weights, model.effects(padded, weights) / np.log(2))
            single = error if len(weights) == 1 else None
            return replace(found, columns=found.columns | shared, standard_error=single, df=test.df)

        return thread_map(statistics, zip(design.contrasts, errors, strict=True))


class _Likelihoods:
    """Each gene's Cox-Reid likelihood on a grid of dispersions, and three ways to pool them.

    This is the weighted likelihood empirical Bayes of Chen et al. (2014).
    """

    def __init__(
        self, model: NegativeBinomialModel, counts: np.ndarray, depths: np.ndarray
    ) -> None:
        self.model = model
        enough = counts.sum(axis=0) >= _FEWEST_COUNTS
        self.genes = np.flatnonzero(enough | ~enough.any())
        self.own = model.profile(counts, depths, np.exp(_LOG_GRID))[:, self.genes]
        self.common = _most_likely(self.own.sum(axis=1, keepdims=True))[0]
        self.abundance = average_log_cpm(counts, depths, self.common)
        span = min(0.25 + 0.75 * np.sqrt(50 / len(self.genes)), 1)
        known = self.abundance[self.genes]
        self.local = local_regression(known, self.own.T, self.abundance, span).T

    def trended(self) -> np.ndarray:
        """Maximise the mean likelihood of the genes of like abundance."""
        return _most_likely(self.local)

    def tagwise(self, trended_fit: GLMFit) -> np.ndarray:
        """Add each gene's own likelihood, with more weight the more that genes differ."""
        prior_df = _quasi_dispersions(self.model, trended_fit, self.abundance, self.genes)[
            0
        ].prior_df
        pooled = self.local.copy()
        if np.isfinite(prior_df):
            pooled[:, self.genes] = self.own + prior_df / self.model.df * pooled[:, self.genes]
        return _most_likely(pooled)


class _LikelihoodRatioTest:
    """Compare the drop in deviance with a chi-square."""

    scale, df = 1.0, np.inf

    def __init__(
        self,
        model: NegativeBinomialModel,
        counts: np.ndarray,
        depths: np.ndarray,
        dispersions: np.ndarray | float,
    ) -> None:
        self.model, self.problem = model, (counts, depths, dispersions)
        self.fit = model.fit(*self.problem)

    def __call__(self, weights: np.ndarray, change: np.ndarray) -> Statistics:
        ratio, converged = self.model.likelihood_ratio(*self.problem, self.fit, weights)
        z = z_from_chi2(ratio, len(weights), change)
        return Statistics(change, z, columns={"LR": ratio}, untested={"not converged": ~converged})


class _QuasiLikelihoodTest:
    """Compare the drop in deviance with the gene's shrunken residual deviance."""

    def __init__(
        self,
        model: NegativeBinomialModel,
        counts: np.ndarray,
        depths: np.ndarray,
        dispersions: np.ndarray,
        fit: GLMFit,
        abundance: np.ndarray,
    ) -> None:
        self.model, self.problem, self.fit = model, (counts, depths, dispersions), fit
        (self.scale, _, prior_df), df = _quasi_dispersions(model, fit, abundance, slice(None))
        self.df = np.minimum(df + prior_df, model.df * len(df))
        # Counts vary no less than Poisson. Where a scale says they do, that test is the bound.
        self.tight = np.flatnonzero(self.scale * (1 + dispersions * fit.means.min(axis=0)) < 1)
        if self.tight.size:
            self.poisson = _LikelihoodRatioTest(model, counts[:, self.tight], depths, _POISSON)

    def __call__(self, weights: np.ndarray, change: np.ndarray) -> Statistics:
        ratio, converged = self.model.likelihood_ratio(*self.problem, self.fit, weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            f = ratio / len(weights) / self.scale
            z = z_from_f(f, len(weights), self.df, change)
        if self.tight.size:
            bound = abs(self.poisson(weights, change[self.tight]).z)
            z[self.tight] = np.clip(z[self.tight], -bound, bound)
        return Statistics(change, z, columns={"F": f}, untested={"not converged": ~converged})


def average_log_cpm(counts: np.ndarray, depths: np.ndarray, dispersion: float) -> np.ndarray:
    """Return each gene's abundance: its fitted log2 count per million, with two counts added."""
    model = NegativeBinomialModel(np.ones((len(counts), 1)))
    fit = model.fit(*add_prior_count(counts, depths, 2), dispersion)
    return model.effects(fit, np.ones((1, 1))) / np.log(2) + np.log2(1e6)


def _most_likely(likelihoods: np.ndarray) -> np.ndarray:
    return np.exp(GridSplines(_LOG_GRID, likelihoods).peaks())


def _quasi_dispersions(
    model: NegativeBinomialModel, fit: GLMFit, abundance: np.ndarray, genes: np.ndarray | slice
) -> tuple[Shrunk, np.ndarray]:
    """Shrink the genes' mean residual deviances towards a trend; return their own df too."""
    df = model.residual_df(fit)[genes]
    return shrink_variances(fit.deviance[genes] / np.maximum(df, 1), df, abundance[genes]), df
