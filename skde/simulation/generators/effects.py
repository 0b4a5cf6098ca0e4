"""Draw gene networks, and fold changes that follow them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from skde.data.network import adjacency
from skde.validation.parameters import SHARE, check_parameters, number, one_or_two

MODULE_SIZE = 20


def modular_network(n_genes: int, rng: np.random.Generator) -> sp.csr_array:
    """Draw a network of dense modules, joined by a few edges that favour hubs."""
    order = rng.permutation(n_genes)
    ends = np.tile(np.arange(n_genes), 3)
    start = ends - ends % MODULE_SIZE
    mates = start + rng.integers(np.minimum(MODULE_SIZE, n_genes - start))
    popularity = rng.pareto(2, n_genes) + 0.1
    bridges = rng.choice(n_genes, (n_genes, 2), p=popularity / popularity.sum())
    a, b = order[np.hstack([[ends, mates], bridges.T])]
    return adjacency(a, b, n_genes)


def smooth_noise(network: Any, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw standard normal values, draws by genes, that are alike in neighbouring genes."""
    scale = sp.diags_array(np.maximum(network.sum(axis=1), 1) ** -0.5)
    blur = sp.csr_array(scale @ network @ scale + 0.3 * sp.eye_array(network.shape[0]))
    spread = np.sqrt(blur.power(2).sum(axis=1))
    return (blur @ rng.normal(size=(network.shape[0], n_draws))).T / spread


@dataclass(frozen=True)
class Effects:
    """What the true changes are like; ``make_cohort`` describes the fields."""

    fraction_changed: float = 0.1
    effect_size: Any = (0.5, 1.5)
    fraction_up: float = 0.5
    sharing: float = 0.8

    def __post_init__(self) -> None:
        rules = dict.fromkeys(vars(self), SHARE) | {"effect_size": one_or_two(number(0.01, 10))}
        check_parameters(self, rules)

    def draw(self, shape: tuple[int, int], network: Any, rng: np.random.Generator) -> np.ndarray:
        """Draw log2 fold changes, cell types by genes, that cluster on any edges of ``network``.

        Each cell type follows a response common to all in ``sharing`` of the genes, and one of
        its own in the rest, so the fraction that changes does not depend on ``sharing``.
        """
        n_types, n_genes = shape
        if network is None:
            fields = rng.normal(size=(n_types + 1, n_genes))
        else:
            fields = smooth_noise(network, n_types + 1, rng)
        ranks = fields.argsort(axis=1).argsort(axis=1)
        n_changed = round(self.fraction_changed * n_genes)
        n_up = round(self.fraction_up * n_changed)
        signs = (ranks >= n_genes - n_up).astype(float) - (ranks < n_changed - n_up)
        low, high = np.sort(np.broadcast_to(self.effect_size, 2))
        responses = signs * rng.uniform(low, high, signs.shape)
        return np.where(rng.random(shape) < self.sharing, responses[0], responses[1:])
