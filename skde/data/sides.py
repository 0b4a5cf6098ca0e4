"""Read a contrast as a comparison of two sets of rows, with the other terms as covariates."""

from dataclasses import replace

import numpy as np

from skde.data.design import Contrast, Design


def side_sizes(design: Design, contrast: Contrast) -> tuple[int, int]:
    """Return the number of rows on the reference and on the test side."""
    sizes = design.group_sizes
    return int(sizes[contrast.reference].sum()), int(sizes[contrast.test].sum())


def compared_rows(design: Design, contrast: Contrast) -> np.ndarray:
    """Return the rows that are on either side."""
    return design.rows(np.concatenate([contrast.reference, contrast.test]))


def compares_levels(contrast: Contrast) -> bool:
    """Tell whether the contrast has two sides, which a slope or a coefficient has not."""
    return bool(contrast.test[0] != contrast.reference[0])


def is_against_rest(design: Design, contrast: Contrast) -> bool:
    """Tell whether one level is compared with two or more others, which are all the rest."""
    n_test, n_reference = len(contrast.test), len(contrast.reference)
    is_pair = compares_levels(contrast) and len(contrast.weights) == 1
    return is_pair and n_test < n_reference == len(design.group_sizes) - n_test


def row_weights(design: Design, contrast: Contrast) -> np.ndarray:
    """Return each row's part in the effect, degrees of freedom by rows, however it is coded.

    They are scaled so that an effect is a difference between two weighted means of rows.
    """
    basis = np.linalg.qr((contrast.weights @ np.linalg.pinv(design.matrix)).T)[0].T
    return 2 * basis / np.linalg.norm(basis, axis=0).sum()


def covariates(design: Design, contrast: Contrast, rows: np.ndarray) -> np.ndarray:
    """Return an intercept and the columns that ``contrast`` leaves alone and that vary."""
    if design.columns is None:
        return np.ones((len(rows), 1))
    others = design.columns[np.ix_(rows, ~contrast.weights.any(axis=0))]
    return np.column_stack([np.ones(len(rows)), others[:, np.ptp(others, axis=0) > 0]])


def own_designs(design: Design) -> list[tuple[np.ndarray, Design, list[int]]]:
    """Group the contrasts by the rows that they compare; return those, their design and places.

    Contrasts that cannot be told without the other rows keep them all.
    """
    places: dict[tuple, list[int]] = {}
    for at, contrast in enumerate(design.contrasts):
        places.setdefault(tuple(np.union1d(contrast.reference, contrast.test)), []).append(at)
    found = []
    for key, own in places.items():
        groups, contrasts = np.array(key), [design.contrasts[at] for at in own]
        is_part = len(groups) < len(design.group_sizes)
        if is_part and (part := design.of_groups(groups, contrasts)):
            found.append((design.rows(groups), part, own))
        else:
            found.append((np.arange(len(design.groups)), replace(design, contrasts=contrasts), own))
    return found
