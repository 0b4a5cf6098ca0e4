"""The calibrated test of any response: one fit for each cell type, then all moderated together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from skde.data.design import Design
from skde.data.profiles import TOO_RARE, Profiles
from skde.data.samples import Samples
from skde.methods.calibrated.moderation import Moderated, moderate
from skde.methods.calibrated.replicates import ReplicateFit, ReplicateModel
from skde.parallel import thread_map
from skde.results import Block, Residuals, Statistics
from skde.stats.voom import voom_response


@dataclass(frozen=True)
class UnmoderatedFit:
    """One cell type's fit of ``genes``, of which those at ``tested`` are to be reported.

    ``rounding`` holds, for each contrast, an error in the effects that no replication reduces.
    """

    fit: ReplicateFit
    genes: np.ndarray
    tested: np.ndarray
    replicates: np.ndarray
    rounding: list[np.ndarray | float]

    def residuals(self) -> Residuals:
        values = np.empty((len(self.replicates), len(self.genes)))
        for genes, _, own in self.fit.residuals:
            values[:, genes] = own
        return Residuals((values / np.sqrt(self.fit.variance))[:, self.tested], self.replicates)


@dataclass(frozen=True)
class Evidence:
    """The finished test of ``genes``, and what it takes to draw null z-scores like it."""

    genes: np.ndarray
    z: np.ndarray
    untempered_z: np.ndarray
    error: np.ndarray
    moderated: Moderated
    contrast: int
    replicates: np.ndarray

    def z_of(self, block: Block) -> np.ndarray:
        return self.z[self.genes.searchsorted(block.genes)]


@dataclass(frozen=True, kw_only=True)
class CalibratedStatistics(Statistics):
    """Statistics that come with the calibrated test of the same contrast."""

    evidence: Evidence


def with_rare_genes(data: Profiles, mean_count: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the genes to fit and their values: those to test, and rare ones with this mean."""
    if not isinstance(data, Samples) or data.scale != "counts":
        return data.genes, data.values
    counts = data.source[data.rows]
    rare = (data.status == TOO_RARE) & (counts.mean(axis=0) >= mean_count)
    genes = np.union1d(data.genes, np.flatnonzero(rare))
    return genes, counts.take(genes, axis=1)


def replicate_model(design: Design, response: np.ndarray, noise: np.ndarray) -> ReplicateModel:
    contrasts = np.concatenate([contrast.weights for contrast in design.contrasts])
    return ReplicateModel(design.matrix, contrasts, response, noise)


def log_expression(data: Profiles, values: np.ndarray) -> np.ndarray:
    """Return ``values``, some genes of the rows of ``data``, on the log2 scale."""
    if data.scale == "counts":
        return voom_response(values, data.depths)
    return values if data.scale == "log" else np.log2(1 + values * data.scaling[:, None])


def pool_fits(
    fits: Mapping[Any, UnmoderatedFit], n_tests: Mapping[Any, list[int]] | None = None
) -> dict[Any, list[CalibratedStatistics]]:
    """Moderate the fits of all cell types together, and test each contrast.

    ``n_tests`` counts the genes that each contrast will report, if not all that were tested.
    """
    if not fits:
        return {}
    priors = moderate([own.fit for own in fits.values()], [own.genes for own in fits.values()])
    moderated = dict(zip(fits, priors, strict=True))

    def test(task: tuple[Any, int]) -> CalibratedStatistics:
        cell_type, i = task
        own, model = fits[cell_type], moderated[cell_type]
        n = max(n_tests[cell_type][i], 1) if n_tests else len(own.tested)
        evidence = Evidence(own.genes, *model.test(i, n, own.rounding[i]), model, i, own.replicates)
        return CalibratedStatistics(
            own.fit.effects[i, own.tested],
            evidence.z[own.tested],
            standard_error=evidence.error[own.tested],
            df=own.fit.df + model.prior_df,
            residuals=own.residuals if own.fit.residuals else None,
            evidence=evidence,
        )

    tasks = [(name, i) for name, own in fits.items() for i in range(len(own.rounding))]
    found = iter(thread_map(test, tasks))
    return {name: [next(found) for _ in own.rounding] for name, own in fits.items()}


def null_z(evidence: list[Evidence], directions: np.ndarray, n_genes: int) -> np.ndarray:
    """Test directions over the study's replicates in place of a contrast, in every cell type.

    The z-scores, cell types by directions by genes, are standard normal and have the real
    correlations between genes and between cell types.
    """
    grid = np.zeros((len(evidence), len(directions), n_genes), np.float32)
    squares, df, found = np.zeros_like(grid[0]), np.zeros(n_genes, np.float32), []
    for own in evidence:
        effects = own.moderated.fit.null_effects(own.contrast, directions[:, own.replicates])
        found.append((effects, effects**2 / own.moderated.borrowed.unit))
        squares[:, own.genes] += found[-1][1]
        df[own.genes] += 1
    for plane, own, (effects, own_squares) in zip(grid, evidence, found, strict=True):
        others = squares.take(own.genes, axis=1) - own_squares, df[own.genes] - 1
        plane[:, own.genes] = own.moderated.null_z(effects, *others)
    return grid
