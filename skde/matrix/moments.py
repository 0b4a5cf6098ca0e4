"""Each group's mean and spread of log expression, from one pass over the non-zero values."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from skde.matrix.rows import Pieces, SparseRows
from skde.parallel import kernel

_MEMO_BITS = 8


class Moments(NamedTuple):
    """For each gene: how many values, their mean, and their sum of squares about it."""

    n: Any  # an array, or one number for all genes
    mean: np.ndarray
    scatter: np.ndarray

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets together (Chan et al. 1979)."""
        n, gap = self.n + other.n, other.mean - self.mean
        share = other.n / np.maximum(n, 1)
        scatter = self.scatter + other.scatter + gap * gap * self.n * share
        return Moments(n, self.mean + gap * share, scatter)

    def with_zeros(self, n_rows: int) -> "Moments":
        """Return the moments once zeros have filled each gene up to ``n_rows`` values."""
        share = self.n / n_rows
        scatter = self.scatter + self.mean * self.mean * share * (n_rows - self.n)
        return Moments(float(n_rows), self.mean * share, scatter)


class GroupMoments:
    """The moments of each group's non-zero values, as ln(1 + normalised) if ``take_logs``."""

    def __init__(self, source: SparseRows, groups: np.ndarray, take_logs: bool) -> None:
        pieces = Pieces(groups)
        table = np.empty((pieces.count, 3, len(source.genes)))
        add = partial(_add_moments, source, take_logs, pieces.codes, table)
        pieces.map(add, len(source.genes))
        for piece, group in pieces.extra:
            table[group] = Moments(*table[group]).merge(Moments(*table[piece]))
        self._table = table[: pieces.n_groups]

    @cached_property
    def total(self) -> Moments:
        """All groups together."""
        return _pool(self._table)

    def of(self, groups: np.ndarray) -> Moments:
        """Return the moments of some groups together."""
        if len(groups) == 1:
            return Moments(*self._table[groups[0]])
        if len(groups) != len(self._table) - 1:
            return _pool(self._table[groups])
        # Subtracting one group from the total keeps "each against the rest" linear in the groups.
        total, own = self.total, Moments(*self._table[missing_group(groups)])
        rest = total.merge(Moments(-own.n, own.mean, -own.scatter))
        cancelled = np.flatnonzero(rest.scatter <= 1e-4 * total.scatter)
        exact = _pool(self._table[:, :, cancelled][groups])
        for column, values in zip(rest, exact, strict=True):
            column[cancelled] = values
        return Moments(rest.n, np.where(rest.n > 0, rest.mean, 0), rest.scatter)


def missing_group(groups: np.ndarray) -> int:
    """Given all groups but one, return that one."""
    return len(groups) * (len(groups) + 1) // 2 - int(groups.sum())


def _pool(table: np.ndarray) -> Moments:
    n, means, scatters = table.transpose(1, 0, 2)
    # Measured from one group's own mean, equal means leave a scatter of exactly zero.
    origin = np.take_along_axis(means, n.argmax(axis=0)[None], axis=0)[0]
    total, gaps = n.sum(axis=0), means - origin
    shift = np.einsum("kg,kg->g", n, gaps) / np.maximum(total, 1)
    gaps -= shift
    between = np.einsum("kg,kg,kg->g", n, gaps, gaps)
    return Moments(total, origin + shift, scatters.sum(axis=0) + between)


@kernel
def _add_moments(
    source: SparseRows, take_logs: bool, pieces: np.ndarray, table: np.ndarray, cells: np.ndarray
) -> None:
    """Fill the rows of ``table`` that ``cells`` belong to, by Welford's updates."""
    (data, indices, indptr), rows, depths, target, wanted, _ = source
    last = wanted[-1]
    running = np.zeros((last + 1, 3))
    # A cell holds few distinct values, so a small hash table saves nearly all the logarithms.
    seen, logs = np.zeros(1 << _MEMO_BITS), np.zeros(1 << _MEMO_BITS)
    for i, cell in enumerate(cells):
        stored = slice(indptr[rows[cell]], indptr[rows[cell] + 1])
        values, genes = data[stored], indices[stored]
        seen[:] = 0
        for k in range(values.size):
            value, gene = np.float64(values[k]), genes[k]
            if value == 0 or gene > last:
                continue
            if take_logs:
                slot = _slot(value)
                if seen[slot] != value:
                    seen[slot], logs[slot] = value, np.log1p(value / depths[cell] * target)
                value = logs[slot]
            n, gap = running[gene, 0] + 1, value - running[gene, 1]
            mean = running[gene, 1] + gap / n
            running[gene, 0], running[gene, 1] = n, mean
            running[gene, 2] += gap * (value - mean)
        if i + 1 == len(cells) or pieces[cells[i + 1]] != pieces[cell]:
            out = table[pieces[cell]]
            for j, gene in enumerate(wanted):
                for moment in range(3):
                    out[moment, j], running[gene, moment] = running[gene, moment], 0


@kernel
def _slot(value: float) -> np.uint64:
    """Fibonacci hashing of a value's bits."""
    bits = np.float64(value).view(np.uint64)
    return ((bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _MEMO_BITS)
