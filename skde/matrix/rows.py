"""Normalised rows of a CSR matrix, read in place, and the tasks that threads share them in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skde.matrix.arrays import Compressed, frozen
from skde.matrix.sums import rows_by_group
from skde.parallel import kernel, thread_map

PIECE_ROWS = 4096
_TASK_VALUES = 20_000_000  # counting zeros


class SparseRows(NamedTuple):
    """Some rows and columns of a CSR matrix with sorted, unique indices.

    A normalised value is ``value / depth * target``. Dividing first keeps 1 of 1,000 and 3 of
    3,000 exactly equal, which a rank test depends on.

    Attributes
    ----------
    parts : tuple of ndarray
        The matrix, from ``compressed_parts``.
    rows, depths : ndarray
        The rows to read, and what to divide each by.
    genes, detected : ndarray
        The columns to read, in rising order, and how many non-zero values each has in ``rows``.
    """

    parts: Compressed
    rows: np.ndarray
    depths: np.ndarray
    target: float
    genes: np.ndarray
    detected: np.ndarray

    @classmethod
    def from_dense(cls, values: np.ndarray, depths: np.ndarray, target: float) -> "SparseRows":
        n_rows, n_genes = values.shape
        indices = np.tile(np.arange(n_genes, dtype=np.uint32), n_rows)
        indptr = np.arange(n_rows + 1) * n_genes
        parts = frozen(values.ravel()), frozen(indices), frozen(indptr)
        detected = np.count_nonzero(values, axis=0)
        return cls(parts, np.arange(n_rows), depths, target, np.arange(n_genes), detected)

    def take(self, positions: np.ndarray) -> "SparseRows":
        """Keep the rows at these rising positions."""
        if len(positions) == len(self.rows):
            return self
        rows = self.rows[positions]
        detected = _count_detected(self.parts, rows, self.genes[-1] + 1)[self.genes]
        return self._replace(rows=rows, depths=self.depths[positions], detected=detected)


class Pieces:
    """Groups of rows cut into pieces, so that threads can share a large group.

    The cuts do not depend on the number of threads, and so neither does the rounding of a sum.
    Piece ``g`` is the first of group ``g``; ``extra`` pairs each later piece with its group.
    """

    def __init__(self, groups: np.ndarray) -> None:
        self.codes = groups.copy()
        sizes = np.bincount(groups)
        self.extra: list[tuple[int, int]] = []
        self.count = self.n_groups = len(sizes)
        for group in np.flatnonzero(sizes > PIECE_ROWS):
            members = np.flatnonzero(groups == group)
            for start in range(PIECE_ROWS, len(members), PIECE_ROWS):
                self.codes[members[start : start + PIECE_ROWS]] = self.count
                self.extra.append((self.count, int(group)))
                self.count += 1

    def map(self, task: Callable[[np.ndarray], Any], n_genes: int) -> list:
        """Call ``task`` with the rows of a few whole pieces at a time, sorted by piece."""
        return thread_map(task, rows_by_group(self.codes, _TASK_VALUES // n_genes))


@kernel
def _count_detected(csr: Compressed, rows: np.ndarray, n_genes: int) -> np.ndarray:
    data, indices, indptr = csr
    detected = np.zeros(n_genes, np.int64)
    for row in rows:
        values, genes = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        for k in range(values.size):
            if genes[k] < n_genes:
                detected[genes[k]] += values[k] != 0
    return detected
