"""The 3x3 tables of stable gene-pair orderings, counted without storing any pair."""

import numpy as np
from scipy.special import bdtrc

from skde.parallel import kernel, spans, thread_map

_TILE = 1024  # genes compared at once: eight profiles of them fit the first-level cache
_BATCH = 256  # reference genes that share a tile
_TASK_COMPARISONS = 5_000_000_000


def stable_count(n: int, reo_alpha: float) -> int:
    """Return the smallest majority of ``n`` that a two-sided binomial test rejects, or ``n``."""
    majorities = np.arange(n // 2 + 1, n + 1)
    return int(majorities[2 * bdtrc(majorities - 1, n, 0.5) <= reo_alpha].min(initial=n))


class OrderingTables:
    """Each gene's table against a set of reference genes that may change.

    Rows are the reference group and columns the test group, in the order a<b, a~b, a>b. In each
    profile a reference gene tosses one coin to win or lose all its ties, so within any table the
    ties are independent fair coins.
    """

    def __init__(
        self, ranks: np.ndarray, sides: tuple[np.ndarray, np.ndarray], reo_alpha: float, seed: int
    ) -> None:
        rows = np.concatenate(sides)
        self._ranks = ranks[rows]
        sizes, n_genes = np.array([len(side) for side in sides]), ranks.shape[1]
        stable = np.array([stable_count(n, reo_alpha) for n in sizes])
        self._bounds = np.array([sizes - stable, stable], "u2" if sizes.max() < 2**16 else "u4")
        self._edges = np.array([0, *np.cumsum(sizes)])
        self._reference = np.zeros(n_genes, bool)
        self._tables = np.zeros((n_genes, 3, 3), np.int64)
        coins = np.random.default_rng(seed).integers(2, size=self._ranks.shape, dtype=bool)
        # A profile keeps its coins when the sides swap, so that the tables are then transposed.
        self._wins_ties = coins[rows.argsort().argsort()]
        # The kernel also compares a reference gene with itself; this is the cell where that lands.
        beaten = sizes[:, None] - [
            part.sum(axis=0) for part in np.split(self._wins_ties, sizes[:1])
        ]
        self._own = (beaten > self._bounds[0, :, None]).astype(int) + (beaten >= stable[:, None])

    def against(self, reference: np.ndarray) -> np.ndarray:
        """Return the tables, comparing only with the genes that entered or left the reference."""
        self._tables += self._count(np.flatnonzero(reference & ~self._reference))
        self._tables -= self._count(np.flatnonzero(self._reference & ~reference))
        self._reference = reference
        return self._tables.copy()

    def _count(self, others: np.ndarray) -> np.ndarray:
        tables = np.zeros_like(self._tables)
        size = np.clip(_TASK_COMPARISONS // _TILE // len(self._ranks), _BATCH, 2**15)
        for part in spans(len(others), int(size)):
            self._add(others[part], tables)
        tables[others, *self._own[:, others]] -= 1
        return tables

    def _add(self, others: np.ndarray, tables: np.ndarray) -> None:
        to_reach = self._ranks.take(others, axis=1) + self._wins_ties.take(others, axis=1)

        def tabulate(genes: slice) -> None:
            tile = _aligned(8 * _TILE, self._ranks.dtype)
            wins = _aligned(2 * _BATCH * _TILE, self._bounds.dtype)
            counts = np.zeros(8 * _TILE, np.uint16)
            groups = self._edges, self._bounds
            _tabulate(self._ranks, genes.start, to_reach, *groups, tile, wins, counts)
            found = counts.reshape(8, -1)[:, : len(tables[genes])].astype(int)
            n11, n13, n31, n33, row1, row3, column1, column3 = found
            n21, n23 = column1 - n11 - n31, column3 - n13 - n33
            n12, n32 = row1 - n11 - n13, row3 - n31 - n33
            n22 = len(others) - row1 - row3 - n21 - n23
            tables[genes] += np.array([[n11, n21, n31], [n12, n22, n32], [n13, n23, n33]]).T

        thread_map(tabulate, spans(len(tables), _TILE))


def _aligned(size: int, dtype: np.dtype) -> np.ndarray:
    """Return zeros that start on a cache line, where wide SIMD loads are twice as fast."""
    room = np.zeros(size + 64, dtype)
    return room[-room.ctypes.data % 64 // dtype.itemsize :][:size]


@kernel
def _tabulate(
    ranks: np.ndarray,
    first: int,
    to_reach: np.ndarray,
    edges: np.ndarray,
    bounds: np.ndarray,
    tile: np.ndarray,
    wins: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Count the corners and margins of the tables of one tile of genes, from ``first`` on."""
    width = min(_TILE, ranks.shape[1] - first)
    pivots = np.empty((_BATCH, 8), ranks.dtype)
    for start in range(0, to_reach.shape[1], _BATCH):
        size = min(_BATCH, to_reach.shape[1] - start)
        wins.fill(0)
        for group in range(2):
            for row in range(edges[group], edges[group + 1], 8):
                pivots.fill(np.iinfo(ranks.dtype).max)  # out of reach, to pad the last profiles
                for k in range(min(8, edges[group + 1] - row)):
                    source, target = ranks[row + k, first:], tile[k * _TILE :]
                    for j in range(width):
                        target[j] = source[j]
                    for other in range(size):
                        pivots[other, k] = to_reach[row + k, start + other]
                _add_wins(tile, pivots, size, wins[group * _BATCH * _TILE :])
        _add_outcomes(wins, size, bounds, counts)


@kernel
def _add_wins(tile: np.ndarray, pivots: np.ndarray, size: int, wins: np.ndarray) -> None:
    """Compare a tile with each pivot in eight profiles; unrolled, to stay in 16-bit SIMD lanes."""
    for other in range(size):
        a, b, c, d = pivots[other, 0], pivots[other, 1], pivots[other, 2], pivots[other, 3]
        e, f, g, h = pivots[other, 4], pivots[other, 5], pivots[other, 6], pivots[other, 7]
        for j in range(_TILE):
            wins[other * _TILE + j] += (
                (tile[j] >= a)
                + (tile[j + _TILE] >= b)
                + (tile[j + 2 * _TILE] >= c)
                + (tile[j + 3 * _TILE] >= d)
                + (tile[j + 4 * _TILE] >= e)
                + (tile[j + 5 * _TILE] >= f)
                + (tile[j + 6 * _TILE] >= g)
                + (tile[j + 7 * _TILE] >= h)
            )


@kernel
def _add_outcomes(wins: np.ndarray, size: int, bounds: np.ndarray, counts: np.ndarray) -> None:
    below0, below1, above0, above1 = bounds[0, 0], bounds[0, 1], bounds[1, 0], bounds[1, 1]
    for other in range(size):
        for j in range(_TILE):
            before, after = wins[other * _TILE + j], wins[(other + _BATCH) * _TILE + j]
            was_low, was_high = before <= below0, before >= above0
            is_low, is_high = after <= below1, after >= above1
            counts[j] += was_low & is_low
            counts[j + _TILE] += was_low & is_high
            counts[j + 2 * _TILE] += was_high & is_low
            counts[j + 3 * _TILE] += was_high & is_high
            counts[j + 4 * _TILE] += was_low
            counts[j + 5 * _TILE] += was_high
            counts[j + 6 * _TILE] += is_low
            counts[j + 7 * _TILE] += is_high
