"""Find a study's independent units, and refuse samples that are not the replicates they seem."""

from typing import Any

import numpy as np
import pandas as pd

from skde.data.formula import Formula, quote
from skde.data.labels import Labels, combine_codes, is_nested
from skde.validation.choices import listing

_DISTINCT_VALUES = 8  # rows with fewer can be equal by chance


def donor_codes(labels: Labels) -> np.ndarray:
    """Number each row's donor; failing that its sample, and failing that the row itself."""
    table = labels.table
    samples = combine_codes(table[[labels.sample]])[0] if labels.sample else np.arange(len(table))
    if labels.donor not in table:
        return samples
    donors = pd.factorize(table[labels.donor])[0]
    donors = pd.factorize(np.where(donors < 0, -1 - samples, donors))[0]
    if labels.sample is None:
        return donors
    # A sample that pools several donors is the unit itself.
    whole = is_nested(combine_codes(table[[labels.condition, labels.sample]])[0], donors)
    return donors if whole else samples


def check_independent_samples(labels: Labels) -> None:
    """Raise if samples are paired or nested in donors; for use when there is no design."""
    if labels.sample is not None and (reused := _in_several_conditions(labels)):
        condition, sample = quote(labels.condition), quote(labels.sample)
        raise ValueError(
            f"The samples {listing(reused)} occur under several conditions. If they are paired, "
            f"set design='~ {sample} + {condition}'. If the ids are merely reused, set "
            f"design='~ {condition}'."
        )
    _check_one_sample_each(labels)


def check_mixed_samples(labels: Labels) -> None:
    """Raise if samples mix donors and share them, which nothing can tell once they are summed."""
    if labels.sample is not None and labels.donor in labels.table:
        donors = labels.table[labels.donor].cat.codes.to_numpy()
        if not is_nested(combine_codes(labels.table[labels.keys])[0], donors):
            _check_one_sample_each(labels)


def check_donors(labels: Labels, rows: np.ndarray, design: Any, formula: Formula | None) -> None:
    """Raise if one cell type's ``design`` counts a donor's samples as separate evidence."""
    if labels.donor not in labels.table:
        return
    column = labels.table[labels.donor].iloc[rows]
    donors = column.cat.codes.to_numpy(np.int64)
    donors = pd.factorize(np.where(donors < 0, -1 - np.arange(len(rows)), donors))[0]
    if donors.max() + 1 == len(rows) or is_nested(design.groups, donors):  # or donors are compared
        return
    blocks = design.blocks
    within_blocks = blocks is not None and is_nested(donors, blocks)
    if within_blocks and (is_nested(blocks, donors) or is_nested(blocks, design.groups)):
        return
    repeated = pd.Index(donors * len(design.group_sizes) + design.groups).duplicated()
    if design.columns is not None:
        basis, scale = np.linalg.qr(design.columns)
        # What donors share adds to a contrast's variance if their rows pull it the same way.
        weights = np.vstack([contrast.weights for contrast in design.contrasts])
        by_row = basis @ np.linalg.solve(scale.T, weights.T)
        by_donor = pd.DataFrame(by_row).groupby(donors).sum().to_numpy()
        mixture = np.random.default_rng(0).random(len(rows))[donors]  # stands for any donor effect
        if ((by_donor**2).sum(axis=0) > 1.000001 * (by_row**2).sum(axis=0)).any():
            repeated = pd.Index(donors).duplicated()
        elif len(design.group_sizes) == 1 or np.allclose(basis @ (basis.T @ mixture), mixture):
            return
    if repeated.any():
        can_pool = labels.table.iloc[rows].duplicated([labels.donor, labels.condition]).any()
        raise _not_independent(labels, column[repeated], formula, can_pool)


def _not_independent(
    labels: Labels, donors: pd.Series, formula: Formula | None = None, can_pool: bool = True
) -> ValueError:
    """Return the error for ``donors`` whose samples were about to count as replicates."""
    fixed = formula.source if formula else quote(labels.condition)
    return ValueError(
        f"The column {labels.donor!r} groups the samples as donors do: "
        f"{listing(donors.unique(), 6)} have several samples in one "
        f"{'condition' if can_pool else 'comparison between donors'}, which are not independent. "
        f"{f'Set sample_key={labels.donor!r} to pool them, or use' if can_pool else 'Use'} "
        f"Dream(design='~ {fixed} + (1|{quote(str(labels.donor))})'). If they are independent "
        "after all, set donor_key=None."
    )


def check_copies(values: np.ndarray, labels: Labels) -> None:
    """Raise if one sample of a cell type has the values of another, or a multiple of them."""
    with np.errstate(all="ignore"):
        sums = values @ np.random.default_rng(0).random((values.shape[1], 2))
        marks = (sums[:, 0] / sums[:, 1])[labels.rows]
    types = labels.table[labels.cell_type].cat.codes.to_numpy()
    order = np.lexsort((marks, types))
    close = (abs(np.diff(marks[order])) < 1e-9) & (np.diff(types[order]) == 0)
    copies = set()
    for pair in np.sort([order[:-1][close], order[1:][close]], axis=0).T:
        a, b = values[labels.rows[pair]]
        is_rich = len(np.unique(a)) >= _DISTINCT_VALUES
        if is_rich and np.allclose(a * abs(b).sum(), b * abs(a).sum(), atol=0):
            copies.add(" = ".join(map(str, labels.samples.iloc[pair])))
    if copies:
        raise ValueError(
            f"Some {'samples' if labels.sample else 'rows'} are copies of each other, and so not "
            f"replicates: {listing(sorted(copies))}. Keep one of each."
        )


def check_samples_as_blocks(labels: Labels) -> None:
    """Raise unless an intercept for each sample id covers all that cells have in common."""
    if reused := _in_several_conditions(labels):
        raise ValueError(
            f"The samples {listing(reused)} occur under several conditions, so one random "
            "intercept for each would leave cells as the replicates of the condition. Use "
            "unit='sample' with a design, or give each condition's samples ids of their own."
        )
    check_independent_samples(labels)


def rests_on_blocks(design: Any, blocks: np.ndarray, weights: np.ndarray) -> bool:
    """Tell whether a contrast compares blocks whose variance the design leaves no df to estimate.

    That is so with one donor in each condition, however many samples each gave.
    """
    levels = np.unique(blocks)
    if len(levels) > design.shape[1]:
        return False
    indicators = blocks[:, None] == levels
    basis, scale = np.linalg.qr(design)
    if not np.allclose(basis @ (basis.T @ indicators), indicators, atol=1e-7):
        return False
    by_row = basis @ np.linalg.solve(scale.T, weights.T)
    return bool(abs(by_row.T @ indicators).max() > 1e-7 * abs(by_row).max())


def has_several_rows_per_sample(labels: Labels) -> bool:
    return labels.sample is not None and bool(labels.table.duplicated(labels.keys).any())


def _check_one_sample_each(labels: Labels) -> None:
    if labels.donor not in labels.table or labels.donor in labels.keys:
        return
    # A donor whose cell types were sorted into samples of their own has one in each test.
    seen = labels.table[[labels.donor, *labels.keys]]
    seen = (seen.iloc[combine_codes(seen)[1]] if labels.sample else seen).dropna()
    repeated = seen.duplicated([labels.donor, labels.condition, labels.cell_type])
    if repeated.any():
        raise _not_independent(labels, seen[labels.donor][repeated])


def _in_several_conditions(labels: Labels) -> list:
    if labels.sample == labels.condition:
        return []
    seen = labels.table[[labels.sample, labels.condition]].drop_duplicates()[labels.sample]
    return list(seen[seen.duplicated()].unique())
