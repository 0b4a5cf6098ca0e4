"""The sites of the random field, and what a fit of it returns."""

from dataclasses import dataclass
from typing import NamedTuple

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


class Sites(NamedTuple):
    """One block's result columns, and each site's ``false_call``: its chance of being one."""

    lfdr: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    false_call: np.ndarray
    z: np.ndarray


class FieldFit(NamedTuple):
    """The couplings, their value in each round, and the sites of each of the contrast's blocks."""

    couplings: np.ndarray
    trace: np.ndarray
    converged: bool
    sites: list[Sites]
