"""The calibrated mode: fit the mixture to each neighbourhood of cell types."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from skde.methods.calibrated.mixture import fit_mixture
from skde.methods.calibrated.pooling import CalibratedStatistics
from skde.methods.calibrated.sites import block_evidence, false_sign, on_grid
from skde.methods.calibrated.variance import Evidence, SharedNoise
from skde.methods.mrf.field import FieldFit, Sites
from skde.results import Block
from skde.stats.tails import z_from_log_p

_LEAST_CHANCE = 1e-15
_QUIET_VARIANCE = 0.2911  # of a standard normal between -1 and 1


def fit_calibrated(
    blocks: list[Block], genes: sp.csr_array, cell_types: np.ndarray, centre: bool, max_iter: int
) -> FieldFit:
    """Fit one contrast, given the adjacency matrices of the two networks.

    Each cell type is modelled together with its neighbours, whose likelihoods count by the weights
    of their edges. Types with the same neighbourhood share a fit, so a complete network takes one.
    """
    parts = [block_evidence(block, centre) for block in blocks]
    evidence = on_grid(parts, [block.genes for block in blocks], genes.shape[0])
    known = [b.statistics for b in blocks if isinstance(b.statistics, CalibratedStatistics)]
    noise, signs = (known and known[0].noise) or SharedNoise(np.nan), np.ones(len(blocks), int)
    if np.isnan(noise.correlation):
        signs = _noise_signs(evidence)
        evidence = replace(evidence, effect=evidence.effect * signs.astype(np.float32))
        noise = noise._replace(
            correlation=_quiet_correlation(evidence) / np.nanmean(evidence.share)
        )
    weights = cell_types / (cell_types.max() or 1) + np.eye(len(blocks))
    neighbourhoods, own = np.unique(weights, axis=0, return_inverse=True)

    sites, traces, converged = {}, [], True
    for i, neighbourhood in enumerate(neighbourhoods):
        at = np.flatnonzero(neighbourhood)
        near = Evidence(*(part[:, at] for part in vars(evidence).values()))
        fit = fit_mixture(
            near, noise if len(at) > 1 else SharedNoise(), genes, neighbourhood[at], max_iter
        )
        converged &= fit.converged
        for c in np.flatnonzero(own == i).tolist():
            where, z = (blocks[c].genes, int(at.searchsorted(c))), blocks[c].statistics.z
            posterior = np.minimum(fit.down[where] + fit.up[where], 1)
            chance = false_sign(fit, *where, z * signs[c])
            sites[c] = Sites(fit.lfdr[where], fit.prior[where], posterior, chance, _z(chance, z))
            traces.append(fit.trace)
    n_iter = max(map(len, traces))
    trace = np.mean([np.pad(t, ((0, n_iter - len(t)), (0, 0)), "edge") for t in traces], axis=0)
    return FieldFit(trace[-1], trace, converged, [sites[c] for c in range(len(blocks))])


def _z(chance: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Put the chance of a false sign on the normal scale; past its range, the evidence orders."""
    z = abs(z_from_log_p(np.log(np.maximum(chance, _LEAST_CHANCE))))
    return np.copysign(np.where(chance > _LEAST_CHANCE, z, np.hypot(z, own / 2)), own)


def _noise_signs(evidence: Evidence) -> np.ndarray:
    """Return -1 for the cell types whose noise runs against the others', as if swapped."""
    z = evidence.effect / evidence.error
    quiet = np.where(abs(z) < 1, z, 0)
    products = quiet.T @ quiet
    signs = np.where(np.linalg.eigh(products - np.diag(products.diagonal()))[1][:, -1] < 0, -1, 1)
    signs *= signs[0]
    gain = _quiet_correlation(replace(evidence, effect=evidence.effect * signs))
    gain -= max(_quiet_correlation(evidence), 0)
    n_pairs = len(z) * len(signs) * max(len(signs) - 1, 1) / 2
    return signs if gain > 15 / np.sqrt(n_pairs) else np.ones_like(signs)  # about 3 standard errors


def _quiet_correlation(evidence: Evidence) -> float:
    """Estimate the correlation of cell types' noise without residuals, from z-scores within 1 of 0.

    There, a bivariate normal's mean product is its variance squared times rho / (1 - rho^2).
    """
    z = evidence.effect / evidence.error
    quiet = abs(z) < 1
    z, n = np.where(quiet, z, 0), quiet.sum(axis=1)
    products = (z.sum(axis=1, dtype=float) ** 2).sum() - (z**2).sum(dtype=float)
    odds = products / max(n @ (n - 1), 1) / _QUIET_VARIANCE**2
    return float(2 * odds / (1 + np.sqrt(1 + 4 * odds**2)))
