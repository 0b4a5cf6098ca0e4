"""The steps that the default modes of RankCompV3 and the MRF share, around ``stats.calibrated``."""

from dataclasses import dataclass

import numpy as np

from skde.data.design import Design
from skde.data.profiles import TOO_RARE, Profiles
from skde.data.samples import Samples
from skde.parallel import thread_map
from skde.results import Block
from skde.stats.calibrated.moderation import Moderated, moderate
from skde.stats.calibrated.replicates import ReplicateFit, ReplicateModel
from skde.stats.voom import voom_response


@dataclass(frozen=True)
class Pending:
    """One contrast of a cell type's fit, waiting for the other cell types' variances."""

    fit: ReplicateFit
    contrast: int
    genes: np.ndarray
    replicates: np.ndarray
    grain: np.ndarray | float = 0.0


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


def finish(pending: list[Pending], blocks: list[Block]) -> list[Evidence]:
    """Moderate the fits of all cell types together, and test each block."""
    cell_types = {id(own.fit): own for own in pending}
    priors = moderate([p.fit for p in cell_types.values()], [p.genes for p in cell_types.values()])
    moderated = dict(zip(cell_types, priors, strict=True))

    def test(i: int) -> Evidence:
        own, model = pending[i], moderated[id(pending[i].fit)]
        found = model.test(own.contrast, max(len(blocks[i].genes), 1), own.grain)
        return Evidence(own.genes, *found, model, own.contrast, own.replicates)

    return thread_map(test, range(len(blocks)))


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
