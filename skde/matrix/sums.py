"""Sum the rows of a matrix by group, in one pass that also checks the values."""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import scipy.sparse as sp

from skde.matrix.arrays import Compressed, compressed_parts, frozen, is_dask
from skde.matrix.dask_sums import reduce_chunks
from skde.matrix.tiles import source_of, stream
from skde.matrix.values import BAD_INDEX, out_of_range, validation_flags
from skde.parallel import kernel, spans, thread_map

_TASK_VALUES = 20_000_000  # for one thread, counting zeros


def sum_rows(values: Any, codes: np.ndarray, n_groups: int) -> tuple[np.ndarray, int]:
    """Return float64 sums, groups by genes, and validation flags. Code -1 leaves a row out."""
    if is_dask(source_of(values)):
        return reduce_chunks(values, codes, n_groups, sum_rows)
    if sp.issparse(values) and values.format == "csc":
        return _sum_by_columns(values, codes, n_groups)
    sums, flags = np.zeros((n_groups, values.shape[1])), 0
    if sp.issparse(values) or (isinstance(values, np.ndarray) and values.flags.c_contiguous):
        return sums, _add_rows(values, codes, sums)
    for tile, block in stream(values):
        if sp.issparse(block) and block.format == "csc":
            sums[:, tile.genes], found = _sum_by_columns(block, codes[tile.rows], n_groups)
        elif len(tile.genes) == sums.shape[1]:
            found = _add_rows(block, codes[tile.rows], sums)
        else:
            part = sums.take(tile.genes, axis=1)
            found = _add_rows(block, codes[tile.rows], part)
            sums[:, tile.genes] = part
        flags |= found
    return sums, flags


def rows_by_group(codes: np.ndarray, task_rows: int) -> list[np.ndarray]:
    """Sort rows by group and cut them into tasks. No group spans two, so threads never collide."""
    order = np.argsort(codes, kind="stable")
    order = order[np.searchsorted(codes[order], 0) :]
    cuts = np.searchsorted(codes[order], codes[order[:: max(task_rows, 1)]])
    return np.split(order, np.unique(cuts)[1:])


def _add_rows(values: Any, codes: np.ndarray, sums: np.ndarray) -> int:
    is_dense = isinstance(values, np.ndarray)
    add = _add_dense_rows if is_dense else _add_sparse_rows
    parts = frozen(values) if is_dense else compressed_parts(values)
    tasks = rows_by_group(codes, _TASK_VALUES // values.shape[1])
    return reduce(or_, thread_map(lambda rows: add(parts, rows, codes, sums), tasks))


def _sum_by_columns(values: Any, codes: np.ndarray, n_groups: int) -> tuple[np.ndarray, int]:
    n_rows, n_genes = values.shape
    sums = np.zeros((n_genes, n_groups + 1))  # the extra group takes the rows left out
    codes = np.where(codes < 0, n_groups, codes).astype(np.uint32)
    data, indices, indptr = compressed_parts(values)
    flags = thread_map(
        lambda genes: _add_sparse_columns(data, indices, indptr[genes.start :], codes, sums[genes]),
        spans(n_genes, _TASK_VALUES // n_rows),
    )
    return np.ascontiguousarray(sums[:, :-1].T), reduce(or_, flags)


@kernel
def _add_dense_rows(
    values: np.ndarray, rows: np.ndarray, codes: np.ndarray, sums: np.ndarray
) -> int:
    flags = 0
    for row in rows:
        source, target = values[row], sums[codes[row]]
        flags |= validation_flags(source)
        for gene in range(source.size):
            target[gene] += source[gene]
    return flags


@kernel
def _add_sparse_rows(csr: Compressed, rows: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> int:
    data, indices, indptr = csr
    flags = 0
    for row in rows:
        source, genes = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        target = sums[codes[row]]
        if out_of_range(genes, target.size):
            return BAD_INDEX
        for k in range(source.size):
            target[genes[k]] += source[k]
        flags |= validation_flags(source)
    return flags


@kernel
def _add_sparse_columns(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, codes: np.ndarray, sums: np.ndarray
) -> int:
    flags = 0
    for j in range(len(sums)):
        source, rows = data[indptr[j] : indptr[j + 1]], indices[indptr[j] : indptr[j + 1]]
        target = sums[j]
        if out_of_range(rows, codes.size):
            return BAD_INDEX
        for k in range(source.size):
            target[codes[rows[k]]] += source[k]
        if validation_flags(source) & ~flags:  # as by rows, those left out are not judged
            flags |= validation_flags(source[codes[rows] < target.size - 1])
    return flags
