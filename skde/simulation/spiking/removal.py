"""Take the real effect out of real data, so that it cannot leak into a mock experiment."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.data.labels import N_CELLS, combine_codes
from skde.directions import contrast_sides
from skde.methods.limma import Limma
from skde.simulation.spiking.permutation import RestrictedPermutation
from skde.simulation.spiking.thinning import Observed
from skde.validation import NothingToTest

FDR = 0.1
ENOUGH_CELLS = 10


def without_effect(
    rows: Observed, permutation: RestrictedPermutation, rng: np.random.Generator
) -> Observed:
    """Thin away the differences between the real levels that limma can detect.

    Spread evenly, a real effect cancels in the mean, but would pass for variation between donors.
    And a cell type that some samples lack is not spread evenly. Tiny samples and broken pairs can
    hide an effect that a method then finds without them, so limma looks with and without each.
    """
    if len(permutation.real.categories) == 1:
        return rows
    labels = pd.DataFrame(
        {
            "condition": permutation.real.codes,
            "sample": permutation.units,
            "cell_type": rows.cell_type_codes,
            "block": permutation.blocks[permutation.units].astype(str),
        }
    )
    samples = combine_codes(labels[["sample", "cell_type"]])[0]
    n_cells = rows.labels.table[N_CELLS] if rows.labels.summed else None
    large = np.bincount(samples, n_cells)[samples] >= ENOUGH_CELLS
    subsets = [labels]
    if large.any() and not large.all():  # limma drops the rows that have no condition
        condition = labels["condition"].astype("category").where(large)
        subsets.insert(0, labels.assign(condition=condition))
    designs = (
        ["~ block + condition", "~ condition"] if permutation.blocks.any() else ["~ condition"]
    )
    for subset in subsets:
        for design in designs:
            offsets = _corrections(rows, subset, design, rng)
            if offsets.any():
                rows = rows.shifted(offsets, permutation.real.codes, rng)
    return rows


def _corrections(
    rows: Observed, labels: pd.DataFrame, design: str, rng: np.random.Generator
) -> np.ndarray:
    """Return the log2 shifts, levels by cell types by genes, that leave each effect as noise."""
    sizes = labels["condition"].value_counts()
    offsets = np.zeros((max(sizes.index) + 1, *rows.expressed.shape))
    if (sizes > 0).sum() < 2:
        return offsets
    limma = Limma(
        design=design,
        reference=int(sizes.idxmax()),
        unit="cell" if rows.labels.sample is None and sp.issparse(rows.values) else "sample",
        input_scale=rows.scale,
        min_cells=0,
        alpha=FDR,
        n_jobs=1,
    )
    try:
        results = limma.fit(rows.values, labels).results_
    except NothingToTest:
        return offsets
    found = results[results["significant"]]
    # Leave a draw from the null, as an unchanged gene has. Any fixed amount would make the genes'
    # variances too alike, and moderated tests too bold.
    excess = found["log2_fold_change"] * (1 - rng.normal(size=len(found)) / found["t"])
    level = found["contrast"].map(contrast_sides(limma)["test"]).to_numpy(int)
    unit = np.log2(rows.log_base) if rows.scale == "log" else 1
    offsets[level, found["cell_type"].to_numpy(int), found.index % len(rows.genes)] = -excess * unit
    return offsets
