"""The sites of the random field, and what a fit of it returns."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

COUPLINGS = ("gamma", "beta_gene", "beta_cell")


@dataclass(frozen=True)
class Field:
    """One contrast's sites, genes by cell types. A site that was not tested has no neighbours."""

    tested: np.ndarray
    genes: sp.csr_array
    cell_types: np.ndarray

    def spread(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """Lay out one value for each tested site on the grid."""
        grid = np.full(self.tested.shape, fill)
        grid[self.tested] = values
        return grid


@dataclass(frozen=True)
class FieldFit:
    """The couplings, their value in each round, and for each site its posterior.

    ``log_odds`` is of a change against none, and ``sign`` its direction. ``lfdr`` and ``prior``
    are the two things that it combines: the site's own evidence, and its neighbours'.
    ``false_calls`` is the calibrated mode's count at each of ``guard.SCORES``, by cell type.
    """

    couplings: np.ndarray
    trace: np.ndarray
    converged: bool
    lfdr: np.ndarray
    prior: np.ndarray
    log_odds: np.ndarray
    sign: np.ndarray
    false_calls: np.ndarray | None = None
