"""Bring any matrix into the one sparse form that the cell-level kernels read."""

from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import scipy.sparse as sp

from skde.matrix.arrays import compressed_parts, frozen
from skde.matrix.container import Matrix
from skde.matrix.tiles import load
from skde.matrix.values import BAD_INDEX, out_of_range
from skde.parallel import kernel, spans, thread_map

_TASK_VALUES = 5_000_000
_UNSORTED = 2 * BAD_INDEX


def as_csr(matrix: Matrix) -> Matrix:
    """Return the matrix as CSR with sorted, unique indices, copying only if it is not."""
    values = load(matrix.values)
    if not sp.issparse(values):
        return replace(matrix, values=_from_dense(values))
    # SciPy's own flag can be stale, and its conversions trust the indices.
    flags = _index_flags(values)
    matrix.check(flags & BAD_INDEX, "log")
    if flags & _UNSORTED:
        # Duplicates are about to be added up, which could overflow a narrow type.
        wide = values.data.astype(np.float64)
        values = type(values)((wide, values.indices.copy(), values.indptr.copy()), values.shape)
        values.sum_duplicates()
    return replace(matrix, values=values.tocsr())


def _index_flags(values: Any) -> int:
    _, indices, indptr = compressed_parts(values)
    if indptr[0] < 0 or indptr[-1] > len(indices) or (np.diff(indptr) < 0).any():
        return BAD_INDEX
    n_lines, size = values.shape if values.format == "csr" else values.shape[::-1]
    flags = thread_map(
        lambda lines: _check_lines(indices, indptr[lines.start : lines.stop + 1], size),
        spans(n_lines, _TASK_VALUES * n_lines // max(len(indices), 1)),
    )
    return reduce(or_, flags)


def _from_dense(values: np.ndarray) -> Any:
    blocks = spans(len(values), _TASK_VALUES // values.shape[1])
    sizes = thread_map(lambda rows: _count_non_zero(frozen(values[rows])), blocks)
    indptr = np.cumsum(np.concatenate([[0], *sizes]))
    data = np.empty(indptr[-1], values.dtype)
    indices = np.empty(indptr[-1], np.int32 if indptr[-1] < 2**31 else np.int64)
    thread_map(
        lambda rows: _compress(frozen(values[rows]), indptr[rows.start :], data, indices), blocks
    )
    return sp.csr_array((data, indices, indptr.astype(indices.dtype)), values.shape)


@kernel
def _check_lines(indices: np.ndarray, indptr: np.ndarray, size: int) -> int:
    unsorted = False
    for i in range(len(indptr) - 1):
        line = indices[indptr[i] : indptr[i + 1]]
        if out_of_range(line, size):
            return BAD_INDEX
        after = line[1:]
        for k in range(after.size):
            unsorted |= after[k] <= line[k]
    return _UNSORTED * unsorted


@kernel
def _count_non_zero(values: np.ndarray) -> np.ndarray:
    sizes = np.empty(len(values), np.int64)
    for i in range(len(values)):
        row, size = values[i], 0
        for gene in range(row.size):
            size += row[gene] != 0
        sizes[i] = size
    return sizes


@kernel
def _compress(
    values: np.ndarray, indptr: np.ndarray, data: np.ndarray, indices: np.ndarray
) -> None:
    for i in range(len(values)):
        row, at, gene = values[i], np.uint64(indptr[i]), np.uint64(0)
        while at < np.uint64(indptr[i + 1]):  # a zero is overwritten, which beats a branch
            data[at], indices[at] = row[gene], gene
            at += np.uint64(row[gene] != 0)
            gene += np.uint64(1)
