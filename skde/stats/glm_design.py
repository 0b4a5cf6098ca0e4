"""Rewrite a design matrix so that a regression on it is sparse and well conditioned."""

import numpy as np

from skde.stats.glm_kernels import CSR, Sparsity
from skde.stats.linear import disjoint_columns, distinct_rows


def working_basis(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return columns with the same span, and the matrix that turns the design into them.

    A one-way layout becomes an indicator for each group. Otherwise the disjoint columns go first,
    where they cause no fill, and the intercept and covariates are made orthogonal.
    """
    n_rows, n_columns = design.shape
    groups, first = distinct_rows(design)
    if len(first) == n_columns:
        return np.eye(n_columns)[groups], np.linalg.inv(design[first])
    used = np.count_nonzero(design, axis=0)
    change = np.diag(1 / abs(design).max(axis=0))
    dense = np.flatnonzero(used > 0.75 * n_rows)
    triangle = np.linalg.qr(design[:, dense], mode="r")
    change[np.ix_(dense, dense)] = np.linalg.inv(triangle) * np.sqrt(n_rows)
    change = change[:, np.lexsort((used, ~disjoint_columns(design)))]
    return design @ change, change


def null_design(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the design under the constraint that ``weights`` times the coefficients is zero.

    Each constraint is solved for one coefficient, which keeps the other columns sparse.
    """
    design, weights = design.copy(), weights.copy()
    free = np.ones(design.shape[1], bool)
    for k, row in enumerate(weights):
        pivot = abs(row).argmax()
        ratios = row / row[pivot]
        for matrix in (design, weights[k + 1 :]):
            rows = np.flatnonzero(matrix[:, pivot])
            matrix[rows] -= np.outer(matrix[rows, pivot], ratios)
        free[pivot] = False
    return design[:, free]


def to_csr(matrix: np.ndarray) -> CSR:
    """Return a matrix as the kernels take it."""
    rows, columns = np.nonzero(matrix)
    starts = rows.searchsorted(np.arange(len(matrix) + 1))
    return CSR(starts, np.ascontiguousarray(columns), matrix[rows, columns])


def cholesky_pattern(design: np.ndarray) -> Sparsity:
    """Find the entries of the Cholesky factor of X'WX that any weights can make non-zero."""
    used = (design != 0).astype(np.float32)
    filled = np.triu(used.T @ used > 0)
    for a, row in enumerate(filled):
        later = a + 1 + np.flatnonzero(row[a + 1 :])
        if later.size:  # the first of them inherits the rest, and passes them on in its turn
            filled[later[0], later] = True
    starts, columns, _ = to_csr(filled)
    return Sparsity(starts, columns, np.cumsum(filled).reshape(filled.shape) - 1)
