"""Weighted least squares whose weights follow each replicate's depth, not its values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from skde.methods.calibrated.strata import Strata, common_shift
from skde.stats.shrinkage import Shrunk, shrink_variances
from skde.stats.tails import p_from_z, z_from_t

# The share of a typical replicate's variance that falls with depth; the rest is the donor's own.
_DEPTH_SHARES = np.array([0, 0.2, 0.4, 0.6, 0.8, 0.92, 1])
_UNKNOWN_SHARE = 3
_GENES_FOR_WEIGHTS = 4000


class Weighting:
    """The design under one set of weights, scaled so that the residuals have equal variances."""

    def __init__(self, design: np.ndarray, contrasts: np.ndarray, variances: np.ndarray) -> None:
        self.basis, triangle = np.linalg.qr(design / np.sqrt(variances)[:, None])
        influence = solve_triangular(triangle, contrasts.T, trans="T").T @ self.basis.T
        errors = np.linalg.norm(influence, axis=1, keepdims=True)
        # Variances come out on the scale of the effects, so one trend runs through all weightings.
        scale = np.sqrt((errors**2).mean())
        self.roots = scale / np.sqrt(variances)[:, None]
        self.influence, self.errors = influence / errors, errors / scale
        self.log_determinant = 2 * (
            np.log(abs(triangle.diagonal() * scale)).sum() - np.log(self.roots).sum()
        )
        self.sandwich = self.influence**2 / np.maximum(1 - (self.basis**2).sum(axis=1), 1e-6)
        self.sandwich_df = 1 / (self.sandwich * self.influence**2).sum(axis=1, keepdims=True)

    def residuals(self, weighted: np.ndarray) -> np.ndarray:
        return weighted - self.basis @ (self.basis.T @ weighted)


@dataclass(frozen=True)
class ReplicateFit:
    """One cell type's fit; all arrays but ``variance`` are contrasts by genes.

    ``errors`` are for unit variance. ``variance`` treats all replicates alike, and ``sandwich``
    (HC2) counts each as much as it sways the contrast: an outlier in a small group shows there.
    """

    strata: Strata
    effects: np.ndarray
    errors: np.ndarray
    variance: np.ndarray
    sandwich: np.ndarray
    sandwich_df: np.ndarray
    df: int
    residuals: list[tuple[np.ndarray, Weighting, np.ndarray]]

    @cached_property
    def shrunk(self) -> Shrunk:
        return shrink_variances(self.variance, self.df, self.strata.level)

    def screen(self) -> np.ndarray:
        """Return quick p-values for a change in any contrast, to choose reference genes by."""
        t = abs(self.effects / self.errors).max(axis=0) / np.sqrt(self.shrunk.variance)
        return p_from_z(z_from_t(t, self.df + self.shrunk.prior_df)) * len(self.effects)

    def null_effects(self, contrast: int, directions: np.ndarray) -> np.ndarray:
        """Project the residuals on directions over the replicates: effects that are only noise.

        A replicate counts as much as it does in the contrast. Deep ones count most, and theirs is
        the noise that genes and cell types share.
        """
        effects = np.empty((len(directions), len(self.variance)), np.float32)
        for genes, weighting, residuals in self.residuals:
            sway = weighting.sandwich[contrast]
            rows = np.flatnonzero(sway > 1e-12 * sway.max())  # few, among many conditions
            own = directions[:, rows] * np.sqrt(sway[rows])
            free = (own**2).sum(axis=1) - ((own @ weighting.basis[rows]) ** 2).sum(axis=1)
            own /= np.sqrt(np.maximum(free, 1e-12))[:, None]
            effects[:, genes] = own.astype("f4") @ residuals[rows]
        return effects


class ReplicateModel:
    """A design, with weights chosen for each stratum of genes by restricted maximum likelihood.

    ``noise`` is in proportion to each row's counting variance, such as one over its depth.
    """

    def __init__(
        self, design: np.ndarray, contrasts: np.ndarray, response: np.ndarray, noise: np.ndarray
    ) -> None:
        self.df = design.shape[0] - design.shape[1]
        noise = noise / np.exp(np.log(noise).mean())
        self.strata = Strata(noise**-0.5 @ response / (noise**-0.5).sum())
        shares = _DEPTH_SHARES
        if self.df <= 2 or np.ptp(noise) < 1e-9:
            shares = shares[[_UNKNOWN_SHARE]]
        weightings = [Weighting(design, contrasts, 1 - share + share * noise) for share in shares]
        choice = self._choose(weightings, response)[self.strata.shares.argmax(axis=1)]
        self._parts = [(np.flatnonzero(choice == i), weightings[i]) for i in np.unique(choice)]

    def _choose(self, weightings: list[Weighting], response: np.ndarray) -> np.ndarray:
        order = np.argsort(self.strata.quantile)
        some = order[:: max(1, len(order) // _GENES_FOR_WEIGHTS)]
        centred = self.strata.centre(response, np.ones(len(order))).take(some, axis=1)
        deviances = [
            self.df * np.log((w.residuals(centred * w.roots) ** 2).sum(axis=0) + 1e-12)
            + w.log_determinant
            for w in weightings
        ]
        return (deviances @ self.strata.shares[some]).argmin(axis=0)

    def fit(self, response: np.ndarray, reference: np.ndarray) -> ReplicateFit:
        """Fit ``response``, rows by genes, relative to the ``reference`` genes."""
        centred = self.strata.centre(response, reference)
        n_contrasts, n_genes = len(self._parts[0][1].errors), len(reference)
        effects, errors, sandwich, sandwich_df = np.empty((4, n_contrasts, n_genes))
        variance, kept = np.empty(n_genes), []
        for genes, weighting in self._parts:
            weighted = centred.take(genes, axis=1)
            weighted *= weighting.roots
            residuals = weighting.residuals(weighted)
            kept.append((genes, weighting, residuals.astype(np.float32)))
            squares = np.square(residuals, out=residuals)
            effects[:, genes] = weighting.errors * (weighting.influence @ weighted)
            errors[:, genes] = weighting.errors
            sandwich_df[:, genes] = weighting.sandwich_df
            variance[genes] = squares.sum(axis=0) / self.df
            sandwich[:, genes] = weighting.sandwich @ squares
        variance = np.maximum(variance, 1e-20)
        fit = ReplicateFit(
            self.strata, effects, errors, variance, sandwich, sandwich_df, self.df, kept
        )
        for effect, error in zip(effects, errors * np.sqrt(fit.shrunk.variance), strict=True):
            effect -= common_shift(effect, error)
        return fit
