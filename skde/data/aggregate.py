"""Turn cells into samples: one row for each condition, sample and cell type."""

from dataclasses import replace

import numpy as np
import pandas as pd

from skde.data.depth import library_sizes
from skde.data.labels import N_CELLS, Labels, Skipped, combine_codes
from skde.matrix.container import Matrix
from skde.matrix.sums import sum_rows
from skde.validation.limits import DENSE_VALUES, refuse_above


def aggregate(
    matrix: Matrix, labels: Labels, scale: str, min_cells: int, size_key: str | None = None
) -> tuple[np.ndarray, Labels]:
    """Sum counts, or average other scales; rows that are samples already pass through."""
    if labels.sample is None:
        codes = first = np.arange(len(labels.table))
    else:
        codes, first = combine_codes(labels.table[labels.keys])
    n_rows = np.bincount(codes)
    if size_key is not None:
        labels = _with_summed_sizes(labels, size_key, codes, first)
    samples = _sample_labels(labels, codes, first)
    if n_rows.max() > 1:
        labels.require_cell_types()
        samples = _drop_small(samples, min_cells)

    fix = "If the rows are cells, name their samples with sample_key, or set unit='cell'."
    refuse_above(DENSE_VALUES, len(samples.rows) * len(matrix.genes), "dense values", fix)
    renumbered = np.full(len(first), -1)
    renumbered[samples.rows] = np.arange(len(samples.rows))
    row_codes = np.full(matrix.values.shape[0], -1)
    row_codes[labels.rows] = renumbered[codes]
    sums, flags = sum_rows(matrix.values, row_codes, len(samples.rows))
    matrix.check(flags, scale)
    if scale != "counts":
        sums /= n_rows[samples.rows, None]
    return sums, replace(samples, rows=np.arange(len(sums)))


def drop_empty(values: np.ndarray, labels: Labels) -> Labels:
    """Leave out samples that are all zero, which no normalisation can mend."""
    empty = ~values.any(axis=1)
    if empty.all():
        raise ValueError("Every value in X is zero.")
    if not empty.any():
        return labels
    names = labels.table[labels.sample] if labels.sample else labels.table.index
    pairs = zip(labels.table[labels.cell_type][empty], names[empty], strict=True)
    skipped = [Skipped("every value is zero", "", str(kind), str(name)) for kind, name in pairs]
    return labels.take(np.flatnonzero(~empty), *skipped)


def _with_summed_sizes(labels: Labels, key: str, codes: np.ndarray, first: np.ndarray) -> Labels:
    """Give each row the library size of its whole pseudobulk."""
    sizes = library_sizes(labels, key)
    if len(first) < len(codes) and np.ptp(sizes) and (sizes == sizes[first[codes]]).all():
        raise ValueError(
            f"The column {key!r} has one value for all cells of a sample. library_size_key takes "
            "each cell's own total counts, and adds them up."
        )
    return replace(labels, table=labels.table.assign(**{key: np.bincount(codes, sizes)[codes]}))


def _sample_labels(labels: Labels, codes: np.ndarray, first: np.ndarray) -> Labels:
    """Keep the columns that are constant within each sample, and count its cells."""
    table = labels.table
    others = [name for name in table if name not in (*labels.keys, N_CELLS)]
    varying = [name for name in others if not _is_constant(table[name], first[codes])]
    samples = table.drop(columns=varying).iloc[first].reset_index(drop=True)
    if not (labels.summed or (len(first) == len(table) and N_CELLS in table)):
        samples[N_CELLS] = np.bincount(codes)
    elif len(first) < len(table):
        samples[N_CELLS] = np.bincount(codes, table[N_CELLS]).astype(int)
    rows = np.arange(len(first))
    return replace(labels, table=samples, rows=rows, varying=(*labels.varying, *varying))


def _is_constant(column: pd.Series, leader: np.ndarray) -> bool:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy()
        return np.array_equal(values, values[leader], equal_nan=True)
    try:
        codes = pd.factorize(column)[0]
    except TypeError:  # lists and the like cannot be labels
        return False
    return np.array_equal(codes, codes[leader])


def _drop_small(samples: Labels, min_cells: int) -> Labels:
    table = samples.table
    small = (table[N_CELLS] < min_cells).to_numpy()
    if small.all():
        raise ValueError(
            f"No sample has min_cells={min_cells} cells of one type; the most is "
            f"{table[N_CELLS].max()}. Lower min_cells."
        )
    columns = (samples.condition, samples.sample, samples.cell_type, N_CELLS)
    skipped = [
        Skipped(f"{n} cells in {level}, fewer than min_cells={min_cells}", "", str(kind), str(name))
        for level, name, kind, n in zip(*(table[c][small] for c in columns), strict=True)
    ]
    return samples.take(np.flatnonzero(~small), *skipped)
