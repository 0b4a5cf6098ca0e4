"""Split each gene's variance between samples among the label columns."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth

from skde.data.covariates import read_covariates
from skde.data.formula import parse_formula, quote
from skde.matrix.values import COUNTS
from skde.samples.reading import read_study
from skde.validation.choices import listing

RESIDUAL = "residual"
_MIN_MEAN_COUNT = 5
_MIN_DF = 2


def variance_partition(
    adata: Any, terms: str | Sequence[str], *, method: Any = None, **parameters: Any
) -> pd.DataFrame:
    """Estimate the share of each gene's variance between samples that each term accounts for.

    The variance components of log expression come from Henderson's (1953) method III, so a term
    gains nothing from having many levels, and one may lie within another, as donors do within
    conditions. Negative estimates are set to 0.

    Parameters
    ----------
    adata : AnnData or DataFrame
        Cells, samples, or the output of `~skde.PseudoBulk`.
    terms : list of str, or str
        Label columns, or a formula that names them. Numbers are slopes, as in a design.
    method, **parameters
        As in `check_samples`.

    Returns
    -------
    DataFrame
        ``cell_type``, ``gene``, a column for each term, and ``residual``, which includes the noise
        of counting. A row's shares add up to 1. Genes of under 5 counts a sample are left out.

    Examples
    --------
    >>> import skde
    >>> adata = skde.simulation.make_cohort(n_genes=200, paired=True).adata
    >>> list(skde.variance_partition(adata, ["donor", "condition"]))
    ['cell_type', 'gene', 'donor', 'condition', 'residual']
    """
    if not len(terms):
        raise ValueError("terms is empty. Name the label columns, such as ['donor', 'condition'].")
    formula = parse_formula(terms if isinstance(terms, str) else " + ".join(map(quote, terms)))
    names = list(dict.fromkeys([*formula.columns, *filter(None, [formula.block])]))
    if formula.amounts or any(len(columns) > 1 for columns in formula.terms.values()):
        raise ValueError("terms must be plain columns. Add one for an interaction or a transform.")
    expression, reader = read_study(adata, method, parameters)
    if taken := {expression.labels.cell_type, "cell_type", "gene", RESIDUAL} & set(names):
        raise ValueError(f"{listing(taken)} cannot be a term: the table is by cell type and gene.")
    labels = read_covariates(expression.labels, formula, None, reader.missing)

    tables, failed = [], []
    for cell_type, own in labels.table.groupby(labels.cell_type, observed=True):
        rows = labels.rows[own.index]
        values = expression.values[rows]
        genes = np.ptp(values, axis=0) > 0
        if expression.scale in COUNTS:
            genes &= values.mean(axis=0) >= _MIN_MEAN_COUNT
        try:
            if not genes.any():
                raise ValueError(f"no gene varies and has {_MIN_MEAN_COUNT} counts a sample")
            shares = _shares(expression.log_values(rows, genes), own[names])
        except ValueError as error:
            failed.append(cell_type)
            why = f"in {cell_type!r}, {error}"
            continue
        columns = dict(zip([*names, RESIDUAL], shares, strict=True))
        found = {"cell_type": cell_type, "gene": expression.genes[genes], **columns}
        tables.append(pd.DataFrame(found))
    if failed:
        message = f"The variance of {listing(failed)} cannot be split: {why}."
        if not tables:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
    return pd.concat(tables, ignore_index=True)


def _shares(y: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    """Equate sums of squares to their expectations; return terms and the residual, by genes."""
    terms = {}
    for name, column in table.items():
        if column.nunique() < 2:
            raise ValueError(f"{name!r} has one value")
        levels = pd.get_dummies(column) if column.dtype == "category" else column.to_frame()
        centred = levels.to_numpy(float) - levels.to_numpy(float).mean(axis=0)
        terms[name] = centred / np.linalg.norm(centred)  # so its component is a sum of squares

    def beyond(matrix: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
        """Return an orthonormal basis of what ``matrix`` adds to the mean and to ``others``."""
        basis = orth(np.column_stack([np.ones(len(y)), *others]), 1e-9)
        directions, sizes, _ = np.linalg.svd(matrix - basis @ (basis.T @ matrix), False)
        return directions[:, sizes > 1e-7]

    bases = []
    for name, own in terms.items():
        # A term is adjusted for all others but those that split it more finely.
        others = [
            other
            for key, other in terms.items()
            if key != name and (beyond(own, [other]).size or not beyond(other, [own]).size)
        ]
        bases.append(beyond(own, others))
        if not bases[-1].size:
            raise ValueError(f"{name!r} is confounded with the other terms; drop one")
    bases.append(beyond(np.eye(len(y)), list(terms.values())))
    if bases[-1].shape[1] < _MIN_DF:
        raise ValueError(f"{len(y)} samples are too few for these terms")
    components = [*terms.values(), np.eye(len(y)) / np.sqrt(len(y) - 1)]
    expected = [[((basis.T @ own) ** 2).sum() for own in components] for basis in bases]
    squares = [((basis.T @ y) ** 2).sum(axis=0) for basis in bases]
    variances = np.maximum(np.linalg.solve(expected, squares), 0)
    return variances / variances.sum(axis=0)
