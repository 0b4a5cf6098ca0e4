"""Refuse label tables whose samples are not the independent replicates that a fit would assume."""

from typing import Any

import numpy as np

from skde.data.formula import quote
from skde.data.labels import DONOR, Labels
from skde.validation.choices import listing


def check_independent_samples(labels: Labels) -> None:
    """Raise if samples are paired or nested in donors; for use when there is no design."""
    assert labels.sample is not None
    condition, sample = quote(labels.condition), quote(labels.sample)
    if reused := _in_several_conditions(labels):
        raise ValueError(
            f"The samples {listing(reused)} occur under several conditions. If they are paired, "
            f"set design='~ {sample} + {condition}'. If the ids are merely reused, set "
            f"design='~ {condition}'."
        )
    for donor in labels.table:
        if str(donor).strip().casefold() != DONOR or donor in labels.keys:
            continue
        # A donor whose cell types were sorted into samples of their own has one in each test.
        seen = labels.table[[donor, *labels.keys]].dropna().drop_duplicates()
        repeated = seen[donor][seen.duplicated([donor, labels.condition, labels.cell_type])]
        if len(repeated):
            raise ValueError(
                f"The donors {listing(repeated.unique())} have several samples in one condition, "
                f"which are not independent. Set sample_key={donor!r} to pool them, or use "
                f"Dream(design='~ {condition} + (1|{quote(donor)})')."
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


def _in_several_conditions(labels: Labels) -> list:
    if labels.sample == labels.condition:
        return []
    seen = labels.table[[labels.sample, labels.condition]].drop_duplicates()[labels.sample]
    return list(seen[seen.duplicated()].unique())
