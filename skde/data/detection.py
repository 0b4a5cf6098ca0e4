"""The share of each side's cells in which a gene is detected."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skde.data.design import Design
from skde.data.sides import is_against_rest
from skde.matrix.detection import count_rows
from skde.matrix.sums import sum_rows


class Detected(NamedTuple):
    """Cells as they are; or, with each sample's ``n_cells``, how many of them express each gene."""

    values: Any
    n_cells: np.ndarray | None = None


def detected_shares(
    cells: Detected, tested: Mapping[Any, tuple[np.ndarray, Design]]
) -> dict[tuple[str, Any], dict[str, np.ndarray]]:
    """Return two columns for each contrast and cell type, given each type's rows and design."""
    starts = np.cumsum([0, *(len(design.group_sizes) for _, design in tested.values())])
    groups = np.full(cells.values.shape[0], -1)
    for start, (rows, design) in zip(starts, tested.values(), strict=False):
        groups[rows] = start + design.groups
    add = count_rows if cells.n_cells is None else sum_rows
    counts = add(cells.values, groups, starts[-1])[0]
    sizes = np.bincount(groups + 1, cells.n_cells)[1:]

    found = {}
    for start, (cell_type, (_, design)) in zip(starts, tested.items(), strict=False):
        own = slice(start, start + len(design.group_sizes))
        total = counts[own].sum(axis=0)
        for contrast in design.contrasts:
            test, reference = start + contrast.test, start + contrast.reference
            high = counts[test].sum(axis=0)
            is_rest = is_against_rest(design, contrast)  # which a screen has thousands of
            low = total - high if is_rest else counts[reference].sum(axis=0)
            found[contrast.name, cell_type] = {
                "detected_reference": low / sizes[reference].sum(),
                "detected_test": high / sizes[test].sum(),
            }
    return found
