"""Read evidence that another tool computed."""

from typing import Any

import numpy as np
import pandas as pd

from skde.data.profiles import STATUSES
from skde.matrix.container import Matrix, read_matrix
from skde.results import Block, Statistics
from skde.stats.tails import p_from_z, z_from_log_p
from skde.validation.choices import listing, unknown

CONTRAST = "test vs reference"
_COLUMNS = ("cell_type", "gene", "pvalue", "log2_fold_change")
_MANY = 100


def read_evidence(X: Any) -> tuple[Matrix, list[Block]]:
    """Take z-scores, cell types by genes, or a long table of p-values. NaN means not tested."""
    if not isinstance(X, pd.DataFrame):
        raise ValueError(
            "evidence='precomputed' takes a DataFrame of z-scores (cell types by genes), or a long "
            f"table with the columns {listing(_COLUMNS)}, not a {type(X).__name__}."
        )
    if set(_COLUMNS) & set(X.columns):
        return _from_long_table(X)
    matrix = read_matrix(X)
    if not X.index.is_unique:
        raise ValueError(f"Cell types occur twice: {listing(X.index[X.index.duplicated()])}.")
    if np.isinf(matrix.values).any():
        raise ValueError("The z-scores contain infinity. Cap them, or pass a table of p-values.")
    _check_z_scores(matrix.values)
    rows = zip(X.index, matrix.values.astype(float), strict=True)
    return matrix, [_block(CONTRAST, name, z, p_from_z(z), np.nan * z) for name, z in rows]


def _check_z_scores(z: np.ndarray) -> None:
    """Catch the tables that would fit without complaint, and mean nothing."""
    n_types, n_genes = z.shape
    if n_types > max(_MANY, 2 * n_genes):
        raise ValueError(
            f"The z-scores must be cell types by genes, but have {n_types} rows and {n_genes} "
            f"columns. Transpose them, or pass a long table with the columns {listing(_COLUMNS)}."
        )
    known = z[~np.isnan(z)]
    if len(known) > _MANY and 0 <= known.min() < known.max() <= 1:
        raise ValueError(
            "Every z-score lies between 0 and 1. If these are p-values, pass a long table with "
            f"the columns {listing(_COLUMNS)}."
        )


def _from_long_table(table: pd.DataFrame) -> tuple[Matrix, list[Block]]:
    for name in _COLUMNS:
        if name not in table:
            raise unknown("column of the precomputed evidence", name, table)
    if "contrast" not in table:
        table = table.assign(contrast=CONTRAST)
    keys = table[["contrast", "cell_type", "gene"]]
    if table.empty or keys.isna().any(axis=None):
        raise ValueError("The precomputed evidence is empty, or has rows without a name.")
    if keys.duplicated().any():
        twice = keys["gene"][keys.duplicated()].unique()
        raise ValueError(f"These genes occur twice in one cell type: {listing(twice)}.")
    numbers = table[["pvalue", "log2_fold_change"]].to_numpy(float, na_value=np.nan)
    if ((numbers[:, 0] < 0) | (numbers[:, 0] > 1)).any():
        raise ValueError("The column 'pvalue' has values outside 0 to 1.")
    codes, genes = pd.factorize(keys["gene"].to_numpy())
    blocks = []
    for (contrast, name), rows in keys.groupby(
        ["contrast", "cell_type"], observed=True
    ).indices.items():
        p, change = values = np.full((2, len(genes)), np.nan)
        values[:, codes[rows]] = numbers[rows].T
        z = z_from_log_p(np.log(np.maximum(p, np.finfo(float).tiny)), change)
        blocks.append(_block(str(contrast), name, np.where(np.isnan(change), np.nan, z), p, change))
    return Matrix(None, pd.Index(genes)), blocks


def _block(
    contrast: str, cell_type: Any, z: np.ndarray, p: np.ndarray, change: np.ndarray
) -> Block:
    genes, status = np.flatnonzero(~np.isnan(z)), np.isnan(z).astype(np.int8)
    found = Statistics(change, z, p).take(genes)  # the change is unknown for bare z-scores
    statuses = STATUSES[0], "no evidence"
    return Block(contrast, cell_type, genes, found, found.as_columns(), status, statuses)
