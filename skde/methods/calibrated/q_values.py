"""Turn the posteriors of a family of sites into q-values."""

import numpy as np

from skde.methods.calibrated import constants
from skde.stats.fdr import benjamini_hochberg, posterior_fdr


def q_values(false_sign: np.ndarray, pvalues: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Combine the chances that calls are false with the sites' own p-values (equations 13, 14).

    The mixture cannot tell a faint response from groups that differ by chance along a hidden
    factor, so the sites' own tests have to vouch for the list as a whole. Nor can it learn from one
    gene, which is therefore also tested alone. Rare genes, with small ``shares``, weigh little.
    """
    if not len(pvalues):
        return pvalues
    weighted = pvalues * shares.mean() / shares
    rank = min(constants.LIST_SIZE, len(pvalues)) - 1
    chance = np.partition(benjamini_hochberg(weighted), rank)[rank] / constants.LIST_CREDIT
    in_a_list = np.minimum(np.hypot(chance, posterior_fdr(false_sign)), 1)
    return np.minimum(in_a_list, weighted * len(pvalues))
