"""Count, by group, the rows in which each gene is above zero."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from skde.matrix.arrays import is_dask, is_in_memory
from skde.matrix.dask_sums import reduce_chunks
from skde.matrix.sums import sum_rows
from skde.matrix.tiles import Selection, Tile, source_of
from skde.matrix.values import BAD_INDEX


def count_rows(values: Any, codes: np.ndarray, n_groups: int) -> tuple[np.ndarray, int]:
    """Do as `sum_rows` with a one for each positive value, in memory or in Dask."""
    if is_dask(source_of(values)):
        return reduce_chunks(values, codes, n_groups, count_rows)
    if not sp.issparse(values):
        return sum_rows((values > 0).view(np.uint8), codes, n_groups)
    seen = type(values)((values.data > 0, values.indices, values.indptr), shape=values.shape)
    if not seen.has_canonical_format:
        seen = seen.copy()
        seen.sum_duplicates()
    seen.data = seen.data.view(np.uint8)
    return sum_rows(seen, codes, n_groups)


def sum_and_count(
    values: Any, codes: np.ndarray, n_groups: int
) -> tuple[np.ndarray, int, np.ndarray]:
    """Return what `sum_rows` does, and the counts of `count_rows`. A file is read only once."""
    if is_in_memory(values) or is_dask(source_of(values)):
        sums, flags = sum_rows(values, codes, n_groups)
        return sums, flags, sums if flags & BAD_INDEX else count_rows(values, codes, n_groups)[0]
    counts = np.zeros((n_groups, values.shape[1]), np.float32)

    def count(tile: Tile, block: Any) -> None:
        genes = slice(None) if len(tile.genes) == counts.shape[1] else tile.genes
        counts[:, genes] += count_rows(block, codes[tile.rows], n_groups)[0]

    watched = replace(values if isinstance(values, Selection) else Selection(values), watch=count)
    return *sum_rows(watched, codes, n_groups), counts
