"""Match the names in a network, a gene set or a parameter to the genes of the data."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def match_names(wanted: Iterable[Any], names: Iterable[Any]) -> np.ndarray:
    """Return the position in ``names`` of each of ``wanted``, or -1.

    Spaces around a name never matter. Letter case matters only where ``names`` has the very
    spelling, since the fly's ``dl`` and ``Dl`` are two genes.
    """
    exact = {str(name).strip(): i for i, name in enumerate(names)}
    folded = {name.casefold(): i for name, i in exact.items()}
    texts = (str(name).strip() for name in wanted)
    return np.array([exact.get(text, folded.get(text.casefold(), -1)) for text in texts], int)
