"""Give the compared groups of cells one depth, by dropping counts at random from the deeper.

Dividing by depth mends a gene's mean, but not how often it is detected, nor its ranks or logs.
Binomial thinning turns a deep cell into what a shallower run would have given (Gerard 2020).
"""

from dataclasses import replace

import numpy as np

from skde.data.profiles import Profiles
from skde.data.sides import is_against_rest

_SMALLEST_TARGET = 0.1  # of the cells: a small shallow group must not cost the others their counts


def at_equal_depth(data: Profiles, tolerance: float, seed: int) -> Profiles:
    """Thin the cells if the tested effects predict depths more than ``tolerance``-fold apart."""
    if data.scale == "log" or all(is_against_rest(data.design, c) for c in data.design.contrasts):
        return data
    excess, z = _excess_depth(data)
    if not ((excess > np.log(tolerance)) & (z > 2)).any():
        return data
    values, rates = data.source[data.rows], np.exp(-np.maximum(excess, 0))
    if data.scale != "counts":
        if (values.data % 1).any():
            return data
        raise ValueError(
            f"{data.matrix.name} holds whole numbers, whose totals differ between the groups: "
            "these are raw counts, not normalised values. Set input_scale='counts'."
        )
    each = np.repeat(rates, np.diff(values.indptr))
    deep = each < 1
    values.data[deep] = thin(values.data[deep], each[deep], np.random.default_rng(seed))
    sizes = data.matrix.library_sizes
    sizes = None if sizes is None else sizes[data.rows] * rates
    matrix = replace(data.matrix, values=values, library_sizes=sizes)
    thinned = data.of(matrix, np.arange(len(rates)))
    thinned.depth_is_known = data.depth_is_known
    return thinned


def thin(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep each count with these chances; an estimated count's fraction is scaled down."""
    whole = counts.astype(np.int64)
    return (rng.binomial(whole, shares) + (counts - whole) * shares).astype(counts.dtype)


def _excess_depth(data: Profiles) -> tuple[np.ndarray, np.ndarray]:
    """Return the log depth that the tested effects add to each cell, and that as a z-score."""
    design, logs = data.design, np.log(data.depths)
    if design.columns is None:
        fitted = tested = (np.bincount(design.groups, logs) / design.group_sizes)[design.groups]
    else:  # what the covariates explain is left to them
        columns, weights = design.columns, np.concatenate([c.weights for c in design.contrasts])
        coefficients = np.linalg.lstsq(columns, logs)[0]
        fitted = columns @ coefficients
        tested = columns @ (np.linalg.pinv(weights) @ weights @ coefficients)
    sizes = design.group_sizes[design.groups]
    large = sizes >= min(_SMALLEST_TARGET * len(logs), sizes.max())
    shallowest = np.flatnonzero(large)[tested[large].argmin()]
    excess = tested - tested[shallowest]
    error = np.std(logs - fitted) * np.sqrt(1 / sizes + 1 / sizes[shallowest])
    return excess, excess / (error + 1e-9)
