"""What a fit keeps of a cell type's samples, to tell later how their noise is correlated."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.stats.linear import LinearModel

_DISPERSION = 0.1  # typical of donors; it only sets how much more a deep sample counts


@dataclass(frozen=True)
class Replicates:
    """Samples by the tested ``genes``: counts with their ``depths``, or else logs.

    ``donors`` numbers the rows so that an individual has the same number in every cell type.
    """

    values: np.ndarray
    depths: np.ndarray | None
    genes: np.ndarray
    design: Design
    donors: np.ndarray

    @classmethod
    def of(cls, data: Profiles, donors: np.ndarray) -> Self:
        """Keep the values in the smallest type that holds them."""
        design = replace(data.design)  # without its cached matrix
        if data.scale != "counts":
            return cls(data.log_values().astype(np.float32), None, data.genes, design, donors)
        small = data.values.astype(np.min_scalar_type(int(data.values.max())))
        values = small if np.array_equal(small, data.values) else data.values.astype(np.float32)
        return cls(values, data.depths, data.genes, design, donors)

    def contrast(self, name: str) -> Contrast:
        return next(own for own in self.design.contrasts if own.name == name)

    def residuals(self, genes: np.ndarray) -> np.ndarray:
        """Return the weighted residuals of these study-wide genes, each of length one.

        Counts stay on their own scale, because a rare gene's logs would follow the depth.
        """
        values, weights = self.values[:, self.genes.searchsorted(genes)].astype(float), None
        if self.depths is not None:
            means = np.outer(self.depths / self.depths.sum(), values.sum(axis=0) + 0.01)
            values, weights = values / means, 1 / (1 / means + _DISPERSION)
        values -= LinearModel(self.design.matrix).fit(values, weights).fitted
        return unit_length(values if weights is None else values * np.sqrt(weights))


def unit_length(columns: np.ndarray) -> np.ndarray:
    return columns / np.maximum(np.sqrt(np.einsum("ij,ij->j", columns, columns)), 1e-10)
