"""The simulation of the RankCompV3 paper: scDD's six patterns (Korthauer et al. 2016)."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.simulation.study import CONDITIONS, Study, check_size, numbered, simulated
from skde.validation.parameters import SHARE, check_arguments, generator, number, one_or_two, whole

# Each condition's shares of cells in the low, the middle and the high mode.
PATTERNS = {
    "DE": [(1, 0, 0), (0, 0, 1)],
    "DP": [(2 / 3, 0, 1 / 3), (1 / 3, 0, 2 / 3)],
    "DM": [(1, 0, 0), (1 / 2, 0, 1 / 2)],
    "DB": [(1 / 2, 0, 1 / 2), (0, 1, 0)],
    "EE": [(0, 1, 0), (0, 1, 0)],
    "EP": [(1 / 2, 0, 1 / 2), (1 / 2, 0, 1 / 2)],
}
_MODES = np.array([-0.5, 0, 0.5])


def make_multimodal(
    *,
    n_genes: int = 20_000,
    n_cells: int = 75,
    fraction_changed: float = 0.1,
    separation: float | tuple[float, float] = (2.0, 4.0),
    dropout: float = 0.25,
    random_state: Any = 0,
) -> Study:
    """Simulate independent cells whose genes have one or two modes.

    Changed genes are split evenly among DE (one mode, shifted), DP (two modes, in other
    proportions), DM (one mode against two) and DB (two modes against one between them). The rest
    are EE (one mode) and EP (two). Values are log-normal within a mode, rounded, with zeros at a
    rate that is the same in both conditions. A coin decides which condition takes which side.

    Parameters
    ----------
    n_genes, n_cells : int
        Genes, and cells in each condition.
    fraction_changed : float
        The share of genes that are DE, DP, DM or DB.
    separation : float or (float, float)
        The distance from the low mode to the high one in standard deviations, or its range.
    dropout : float
        The share of zeros in a gene of middling expression; weaker genes have more.
    random_state : int, Generator, RandomState or None
        The seed.

    Returns
    -------
    Study
        Each cell is a sample of its own. ``truth`` adds the column ``pattern``, and its fold
        change is that of the means.

    Examples
    --------
    >>> from skde.simulation import make_multimodal
    >>> make_multimodal(n_genes=400).truth["pattern"].value_counts(sort=False).to_dict()
    {'DE': 10, 'DP': 10, 'DM': 10, 'DB': 10, 'EE': 180, 'EP': 180}
    """
    check_arguments(
        locals(),
        n_genes=whole(1),
        n_cells=whole(1),
        fraction_changed=SHARE,
        separation=one_or_two(number(0.01, 10)),
        dropout=number(0, 0.99),
    )
    check_size(6 * n_cells, n_genes)  # a draw holds several dense arrays at once
    rng = generator(random_state)
    order = rng.permutation(n_genes)
    changed = order < round(fraction_changed * n_genes)
    pattern = np.where(changed, order % 4, 4 + order % 2)
    shares = np.array(list(PATTERNS.values()))[pattern]  # genes by conditions by modes
    shares = np.where(rng.random((n_genes, 1, 1)) < 0.5, shares, shares[:, ::-1])

    level, spread = rng.normal(size=n_genes), rng.uniform(0.3, 0.7, n_genes)
    least, most = np.sort(np.broadcast_to(separation, 2))
    gap = spread * rng.uniform(least, most, n_genes)
    zeros = dropout / (dropout + (1 - dropout) * np.exp(level))
    groups = []
    for own in shares.transpose(1, 0, 2):
        mode = (rng.random((n_cells, n_genes, 1)) > own.cumsum(axis=1)[:, :2]).sum(axis=2)
        values = rng.lognormal(4 + 1.2 * level + gap * _MODES[mode], spread).round()
        groups.append(sp.csr_matrix(values * (rng.random(mode.shape) >= zeros), dtype=np.float32))

    means = (shares * np.exp(gap[:, None, None] * _MODES)).sum(axis=2)
    labels = {
        "condition": pd.Categorical.from_codes(np.repeat([0, 1], n_cells), CONDITIONS),
        "sample": pd.Categorical(numbered("cell", 2 * n_cells)),
        "cell_type": pd.Categorical(["all"] * 2 * n_cells),
    }
    study = simulated(sp.vstack(groups, "csr"), labels, np.log2(means[:, 1] / means[:, 0]))
    study.truth["pattern"] = pd.Categorical.from_codes(pattern, list(PATTERNS))
    return study
