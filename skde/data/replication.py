"""Find a study's independent units, and refuse samples that are not the replicates they seem."""

from typing import Any

import numpy as np
import pandas as pd

from skde.data.formula import quote
from skde.data.labels import Labels, combine_codes
from skde.validation.choices import listing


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


def is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Tell whether each group of ``inner`` lies within one of ``outer``."""
    leader = np.empty(inner.max() + 1, outer.dtype)
    leader[inner] = outer
    return bool((leader[inner] == outer).all())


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
    donor = labels.donor
    if donor is None or donor in (*labels.keys, *labels.varying):
        return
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
