"""The Gibbs sampler of the two-state field."""

import numpy as np

from skde.methods.mrf.field import Field
from skde.parallel import kernel

_WORK = 20_000_000  # site updates between chances for Ctrl-C


class Chain:
    """One chain of states, under log likelihood ratios that are -inf where a site cannot change."""

    def __init__(
        self, field: Field, log_ratio: np.ndarray, start: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.field, self.log_ratio = field, log_ratio
        self._free = np.argwhere(field.tested & (log_ratio > -np.inf)).astype(np.uint32)
        self.states = start & field.tested & (log_ratio > -np.inf)
        self._random = rng.integers(2**63, size=1, dtype=np.uint64)
        self.most_sweeps = int(np.clip(_WORK // max(len(self._free), 1), 1, 500))

    def neighbour_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums of 2w - 1 over each site's gene neighbours and cell-type neighbours."""
        spins = (2.0 * self.states - 1) * self.field.tested
        return self.field.genes @ spins, spins @ self.field.cell_types

    def run(
        self, couplings: np.ndarray, n_sweeps: int, sums: tuple[np.ndarray, ...] | None = None
    ) -> np.ndarray:
        """Sweep, and return the total of each site's conditional probability of no change."""
        gamma, beta_gene, beta_cell = couplings
        by_gene, by_type = sums or self.neighbour_sums()
        # A flip multiplies its neighbours' odds, so a sweep needs no exponential. Each call starts
        # from exact sums, which stops rounding errors from adding up.
        log_odds = self.log_ratio + gamma + beta_gene * by_gene + beta_cell * by_type
        odds = np.exp(np.clip(log_odds, -300, 300))
        genes = self.field.genes
        steps = 2 * beta_gene * genes.data, 2 * beta_cell * self.field.cell_types
        factors = (np.exp([-step, step]) for step in steps)
        graph = genes.indptr, genes.indices.view(f"u{genes.indices.itemsize}"), *factors
        totals = np.where(self.log_ratio > -np.inf, 0.0, n_sweeps)
        _sweep(self._free, self.states, odds, graph, n_sweeps, self._random, totals)
        return totals


@kernel
def _sweep(
    free: np.ndarray,
    states: np.ndarray,
    odds: np.ndarray,
    graph: tuple,
    n_sweeps: int,
    random: np.ndarray,
    totals: np.ndarray,
) -> None:
    indptr, neighbours, gene_factors, type_factors = graph
    seed = random[0]
    for _ in range(n_sweeps):
        for site in range(len(free)):
            gene, kind = free[site, 0], free[site, 1]
            seed, uniform = _draw(seed)
            unchanged = 1 / (1 + odds[gene, kind])
            totals[gene, kind] += unchanged
            state = uniform >= unchanged
            if state != states[gene, kind]:
                states[gene, kind] = state
                way = np.uint8(state)
                for edge in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
                    odds[neighbours[edge], kind] *= gene_factors[way, edge]
                for other in range(odds.shape[1]):
                    odds[gene, other] *= type_factors[way, kind, other]
    random[0] = seed


@kernel
def _draw(seed: np.uint64) -> tuple[np.uint64, float]:
    """Step Knuth's 64-bit congruential generator; its top bits make a uniform number."""
    seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return seed, np.int64(seed >> np.uint64(24)) * 2.0**-40
