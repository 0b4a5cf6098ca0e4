"""Profiles whose rows are samples: dense, filtered by edgeR's rule and normalised by TMM."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from skde.data.profiles import Profiles
from skde.stats.normalization import tmm_factors


class Samples(Profiles):
    """Bulk or pseudobulk samples. Normalised counts are per million."""

    @property
    def pseudocount(self) -> float:  # type: ignore[override]
        return 0.5 if self.scale == "counts" else Profiles.pseudocount

    @cached_property
    def library_sizes(self) -> np.ndarray:
        """Each sample's total over the genes to test."""
        totals = self.values.sum(axis=1)
        return np.where(totals > 0, totals, 1)

    @cached_property
    def depths(self) -> np.ndarray:
        return self.library_sizes * tmm_factors(self.values, self.library_sizes)

    @cached_property
    def scaling(self) -> np.ndarray:
        if self.scale == "log":
            return np.ones(len(self.rows))
        # "normalized" covers estimated counts, which still differ in depth. They keep their units.
        total = 1e6 if self.scale == "counts" else np.exp(np.log(self.depths).mean())
        return total / self.depths

    @cached_property
    def group_means(self) -> np.ndarray:
        groups = self.design.groups
        shares = self.scaling / self.design.group_sizes[groups]
        return sp.csr_array((shares, (groups, np.arange(len(groups))))) @ self.values

    def _detected(self) -> np.ndarray:
        return (self.source[self.rows] != 0).sum(axis=0)

    def _common_enough(self, detected: np.ndarray) -> np.ndarray:
        """Keep genes with 10 counts at the median depth in as many samples as the smallest group.

        This is the rule of Chen et al. (2016). Other scales need only be non-zero that often.
        """
        needed = self.design.smallest_group
        needed = min(needed, 10 + 0.7 * (needed - 10)) - 1e-9
        if self.scale != "counts":
            return detected >= needed
        counts = self.source[self.rows]
        totals = counts.sum(axis=1)
        cutoffs = 10 * totals / np.median(totals)
        return ((counts >= cutoffs[:, None]).sum(axis=0) >= needed) & (counts.sum(axis=0) >= 15)
