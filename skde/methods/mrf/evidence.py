"""The calibrated mode's input: z-scores that are standard normal where nothing changed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skde.methods.calibrated.pooling import Evidence, null_z
from skde.methods.mrf.local_fdr import empirical_null
from skde.results import Block

_MANY_GENES = 200


@dataclass(frozen=True)
class Sites:
    """One contrast's evidence, genes by cell types, zero where there is none.

    ``alone`` is ``z`` with its far tail tempered, as a call without the field's guard needs.
    A site that is ``present`` but not ``reported`` is too rare to test, yet informs the others.
    ``null_z`` returns some of the null draws, as genes by draws by cell types.
    """

    z: np.ndarray
    alone: np.ndarray
    errors: np.ndarray
    present: np.ndarray
    reported: np.ndarray
    null_z: Callable[[slice], np.ndarray]
    highest_cap: float


def sites_from_replicates(
    blocks: list[Block], evidence: list[Evidence], n_genes: int, n_draws: int, seed: int
) -> Sites:
    """Lay out the evidence; null draws test one random direction over samples in all cell types."""
    shape = n_genes, len(blocks)
    z, errors, present = np.zeros(shape), np.ones(shape), np.zeros(shape, bool)
    alone = np.zeros(shape)
    for c, (block, own) in enumerate(zip(blocks, evidence, strict=True)):
        z[own.genes, c], alone[own.genes, c] = own.untempered_z, own.z
        errors[own.genes, c], present[own.genes, c] = own.error, True
        if not np.array_equal(block.columns["z"], own.z_of(block)):  # another method's evidence
            for grid in (z, alone):
                at = block.genes, c
                grid[at] = _no_bolder(block.columns["z"], grid[at], errors[at])
    n_replicates = max(own.replicates.max() for own in evidence) + 1
    directions = np.random.default_rng(seed).normal(size=(n_draws, n_replicates))

    def rotated(draws: slice) -> np.ndarray:
        return np.ascontiguousarray(null_z(evidence, directions[draws], n_genes).T)

    return Sites(
        z, alone, errors, present, evidence_grid(blocks, n_genes)[1], rotated, highest_cap=0.9
    )


def sites_from_scores(blocks: list[Block], n_genes: int, seed: int, valid: bool) -> Sites:
    """Lay out bare z-scores; unless known to be ``valid``, against an empirical null.

    Without residuals, noise that cell types share cannot be told from signal that they share. The
    null draws take all of it for noise, and the prior's cap is lower.
    """
    z, present = evidence_grid(blocks, n_genes)
    if not valid:  # a massive response widens an empirical null, and much of it is then lost
        pooled = z[present]
        for column, tested in zip(z.T, present.T, strict=True):
            null = empirical_null(column[tested] if tested.sum() >= _MANY_GENES else pooled)
            column[tested] = (column[tested] - null.mean) / max(null.sd, 1)
    signs, both = np.sign(z), present.T.astype(float) @ present
    values, vectors = np.linalg.eigh(np.sin(np.pi / 2 * (signs.T @ signs) / np.maximum(both, 1)))
    mixing = vectors * np.sqrt(np.maximum(values, 1e-6)) @ vectors.T
    mixing /= np.linalg.norm(mixing, axis=0)

    def correlated(draws: slice) -> np.ndarray:
        size = n_genes, draws.stop - draws.start, len(blocks)
        noise = np.random.default_rng([seed, draws.start]).normal(size=size) @ mixing
        return (noise * present[:, None]).astype(np.float32)

    return Sites(z, z, np.ones(z.shape), present, present, correlated, highest_cap=0.5)


def evidence_grid(blocks: list[Block], n_genes: int) -> tuple[np.ndarray, np.ndarray]:
    z, tested = np.zeros((n_genes, len(blocks))), np.zeros((n_genes, len(blocks)), bool)
    for c, block in enumerate(blocks):
        z[block.genes, c], tested[block.genes, c] = block.columns["z"], True
    return z, tested


def _no_bolder(z: np.ndarray, trusted: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Keep another test's order of the genes, but centre it as ours and let it be no bolder."""
    quiet = abs(trusted) <= np.median(abs(trusted))
    z = z - np.median(((z - trusted) * errors)[quiet]) / errors  # the two normalisations' gap
    limits = np.sort(abs(trusted))[np.sort(abs(z)).searchsorted(abs(z))]
    return np.clip(z, -limits, limits)
