"""Match the names in a network, a gene set or a parameter to the genes of the data."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd


def match_names(wanted: Iterable[Any], names: Iterable[Any]) -> np.ndarray:
    """Return the position in ``names`` of each of ``wanted``, or -1.

    Spaces around a name never matter. Letter case matters only where ``names`` has the very
    spelling, since the fly's ``dl`` and ``Dl`` are two genes.
    """
    exact = {str(name).strip(): i for i, name in enumerate(names)}
    folded = {name.casefold(): i for name, i in exact.items()}
    texts = (str(name).strip() for name in wanted)
    return np.array([exact.get(text, folded.get(text.casefold(), -1)) for text in texts], int)


def set_members(sets: Any, what: str) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Return the names in gene sets, and for each membership the number of its name and its set."""
    if not isinstance(sets, Mapping) or not all(map(pd.api.types.is_list_like, sets.values())):
        raise ValueError(
            f"{what} must map each name to a list of genes. skde.io.read_gene_sets reads a GMT."
        )
    # A Python set's order differs between runs.
    lists = [
        sorted(s, key=str) if isinstance(s, set | frozenset) else list(s) for s in sets.values()
    ]
    codes, names = pd.factorize(np.array([gene for one in lists for gene in one], dtype=object))
    return pd.Index(names), codes, np.repeat(np.arange(len(lists)), [len(one) for one in lists])
