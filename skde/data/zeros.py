"""Samples of logs or normalised values in which one side has many more zeros than the other."""

import numpy as np

from skde.data.profiles import Profiles
from skde.data.samples import Samples
from skde.data.sides import row_weights

_MOST_EXTRA_ZEROS = 0.05  # as a share of the genes
_FEWEST_GENES = 200  # of fewer, a real response can switch off that many


def zeros_differ(data: Profiles) -> bool:
    """Tell whether depth may have shifted the rare genes of one side, which no scaling undoes."""
    if not isinstance(data, Samples) or data.scale == "counts" or data.depth_is_known:
        return False
    zeros = (data.values == data.values.min(axis=1, keepdims=True)).sum(axis=1)
    most, design = _MOST_EXTRA_ZEROS * len(data.genes), data.design
    if len(data.genes) < _FEWEST_GENES or np.ptp(zeros) <= most:
        return False
    return any(np.linalg.norm(row_weights(design, c) @ zeros) > most for c in design.contrasts)


def refuse_unequal_zeros(data: Profiles, method: str) -> None:
    if zeros_differ(data):
        raise ValueError(
            f"The samples of one side have many more zeros, and {method} would take their depth "
            "for changes in the rare genes. Pass raw counts, or use CalibratedTest or Limma. If "
            "the depths are alike and the zeros are real, set correct_depth=False."
        )
