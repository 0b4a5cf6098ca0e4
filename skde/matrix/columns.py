"""Read a CSR matrix gene by gene, a bounded number of genes at a time."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skde.matrix.prefetch import prefetch
from skde.matrix.rows import SparseRows
from skde.parallel import kernel, n_threads, spans, thread_map

_CHUNK_VALUES = 4_000_000  # 48 MB for each thread
_SMALLEST_CHUNK = 100_000


class Columns(NamedTuple):
    """The non-zero normalised values of some genes; gene ``j`` has ``starts[j]:starts[j + 1]``.

    ``cells`` holds each value's position among the rows that were read.
    """

    starts: np.ndarray
    cells: np.ndarray
    values: np.ndarray

    def take_logs(self) -> None:
        """Replace each value by ln(1 + value)."""
        own = self.values[self.starts[0] : self.starts[-1]]
        np.log1p(own, out=own)


def map_columns(
    source: SparseRows,
    task: Callable[[slice, Columns], None],
    order: np.ndarray | None = None,
    most_genes: int | None = None,
) -> None:
    """Call ``task`` on threads with each span of ``source.genes`` and its values.

    Within a gene, values follow the rows in ``order``. A task may overwrite its values. Slow
    tasks set ``most_genes``, to stay short.
    """
    order = np.arange(len(source.rows)) if order is None else order
    starts = np.concatenate([[0], np.cumsum(source.detected)])
    size = np.clip(starts[-1] // (2 * n_threads()) + 1, _SMALLEST_CHUNK, _CHUNK_VALUES)
    cuts = np.unique(starts[:-1] // size, return_index=True)[1].tolist()
    chunks = [slice(*ends) for ends in pairwise([*cuts, len(source.genes)])]

    # Searching each row for all chunks at once reads it from memory once.
    source = source._replace(rows=source.rows[order], depths=source.depths[order])
    edges = np.append(source.genes[cuts], source.genes[-1] + 1)
    offsets = np.empty((len(edges), len(order)), np.uint32)
    thread_map(
        lambda s: _find_edges(source, s.start, s.stop, edges, offsets), spans(len(order), 8192)
    )
    row_starts = source.parts[2][source.rows]

    def run(i: int) -> None:
        chunk = chunks[i]
        own = starts[chunk.start : chunk.stop + 1] - starts[chunk.start]
        # Genes that are not wanted all write to the one spare place at the end.
        cursors = np.full(edges[i + 1], own[-1], np.uint64)
        cursors[source.genes[chunk]] = own[:-1]
        cells, values = np.empty(own[-1] + 1, np.uint32), np.empty(own[-1] + 1)
        _gather(
            source, order, row_starts + offsets[i : i + 2], cursors, Columns(own, cells, values)
        )

        def run_part(part: slice) -> None:
            genes = slice(chunk.start + part.start, chunk.start + part.stop)
            task(genes, Columns(own[part.start : part.stop + 1], cells, values))

        thread_map(run_part, spans(len(own) - 1, most_genes or len(own)))

    if most_genes is None:
        thread_map(run, range(len(chunks)))
    else:  # the threads share each chunk, which balances them better
        for i in range(len(chunks)):
            run(i)


@kernel
def _find_edges(
    source: SparseRows, first: int, stop: int, edges: np.ndarray, offsets: np.ndarray
) -> None:
    """Count the entries of each row that lie before each edge."""
    (_, indices, indptr), rows = source.parts, source.rows
    for i in range(first, stop):
        genes = indices[indptr[rows[i]] : indptr[rows[i] + 1]]
        k = 0
        for j, edge in enumerate(edges):
            while k + 16 <= genes.size and genes[k + 15] < edge:
                k += 16
            for gene in genes[k : k + 16]:
                k += gene < edge
            offsets[j, i] = k


@kernel
def _gather(
    source: SparseRows, order: np.ndarray, bounds: np.ndarray, cursors: np.ndarray, out: Columns
) -> None:
    """Copy each row's entries between its two ``bounds`` to where their genes' cursors point."""
    (data, indices, _), _, depths, target, _, _ = source
    first, stop, cells, values = bounds[0], bounds[1], out.cells, out.values
    spare = np.uint64(len(values) - 1)
    for i, cell in enumerate(order):
        # Reads jump from row to row and writes from gene to gene, so both ask for memory early.
        ahead, depth = min(i + 8, len(order) - 1), depths[i]
        for k in range(0, 64, 16):
            prefetch(data, first[ahead] + k)
            prefetch(indices, first[ahead] + k)
        for k in range(np.uint64(first[i]), np.uint64(stop[i])):
            if data[k] != 0:
                at = cursors[indices[k]]
                prefetch(cells, at + np.uint64(16))
                prefetch(values, at + np.uint64(8))
                cells[at], values[at] = cell, data[k] / depth * target
                cursors[indices[k]] = at + np.uint64(at != spare)
