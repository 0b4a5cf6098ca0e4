"""Normal equations for designs with many rows, as kernels that fit one gene at a time use them.

A design is stored transposed, coefficients by rows, so that its sums run in SIMD lanes.
"""

from typing import NamedTuple

import numpy as np

from skde.parallel import kernel
from skde.stats.linear import distinct_rows

_ALIASED = 1e-11  # of a column's sum of squares, left once the earlier columns are taken out


class Patterns(NamedTuple):
    """The distinct rows of a design. Cells that share one enter a fit as one weighted row."""

    design: np.ndarray
    codes: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Patterns":
        # With the sparsest columns as the leading keys, each donor's rows lie together, and the
        # kernels skip the rest of that donor's column.
        keys = np.argsort(-np.count_nonzero(matrix, axis=0), kind="stable")
        codes, first = distinct_rows(matrix)
        order = np.lexsort(matrix[first].T[keys])
        design, codes = np.ascontiguousarray(matrix[first[order]].T, float), order.argsort()[codes]
        return cls(design, codes, np.bincount(codes).astype(float))


@kernel
def find_extents(design: np.ndarray) -> np.ndarray:
    """Return, for each coefficient, the range of rows outside which it is zero."""
    extents = np.empty((len(design), 2), np.int64)
    for j in range(len(design)):
        start, stop = 0, design.shape[1]
        while start < stop and design[j, start] == 0:
            start += 1
        while start < stop and design[j, stop - 1] == 0:
            stop -= 1
        extents[j, 0], extents[j, 1] = start, stop
    return extents


@kernel
def predict(
    design: np.ndarray, extents: np.ndarray, coefficients: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out`` to Xb."""
    out[:] = 0
    for j in range(len(design)):
        rows, slope = slice(extents[j, 0], extents[j, 1]), coefficients[j]
        column, target = design[j, rows], out[rows]
        for i in range(column.size):
            target[i] += slope * column[i]


@kernel(fastmath={"reassoc"})
def project(design: np.ndarray, extents: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to X'v."""
    for j in range(len(design)):
        rows, total = slice(extents[j, 0], extents[j, 1]), 0.0
        column, own = design[j, rows], values[rows]
        for i in range(column.size):
            total += column[i] * own[i]
        out[j] = total


@kernel(fastmath={"reassoc"})
def add_gram(
    design: np.ndarray,
    extents: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    top: int,
    left: int,
) -> None:
    """Add X'WX to the block of ``out`` whose corner is at ``top``, ``left``."""
    for j in range(len(design)):
        for k in range(j + 1):
            start, stop = max(extents[j, 0], extents[k, 0]), min(extents[j, 1], extents[k, 1])
            if start >= stop:
                continue
            one, other, own = design[j, start:stop], design[k, start:stop], weights[start:stop]
            total = 0.0
            for i in range(own.size):
                total += one[i] * other[i] * own[i]
            out[top + j, left + k] += total
            if k < j:
                out[top + k, left + j] += total


@kernel
def solve_in_place(gram: np.ndarray, right: np.ndarray) -> int:
    """Solve by Cholesky's method from the lower triangle, and return the rank.

    The solution replaces ``right``. For a column that the earlier ones span, it is zero, and so
    is the diagonal of ``gram``.
    """
    rank, size = 0, len(right)
    for j in range(size):
        whole = gram[j, j]
        for k in range(j + 1):
            rest = gram[j, k]
            for i in range(k):
                rest -= gram[j, i] * gram[k, i]
            if k < j:
                gram[j, k] = rest * gram[k, k]
                right[j] -= gram[j, k] * right[k]
            else:  # the diagonal keeps reciprocals, so that a zero removes the column
                gram[j, j] = 1 / np.sqrt(rest) if rest > _ALIASED * whole else 0.0
        right[j] *= gram[j, j]
        rank += gram[j, j] > 0
    for j in range(size - 1, -1, -1):
        right[j] *= gram[j, j]
        for k in range(j):
            right[k] -= gram[j, k] * right[j]
    return rank
