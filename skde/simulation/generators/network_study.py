"""The simulation of the MRF paper (Li et al. 2021)."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.optimize import brentq
from scipy.special import expit, logit

from skde.data.network import adjacency, match_network
from skde.parallel import kernel, thread_map, threads
from skde.simulation.generators.zinb import Population, draw_cells, fit_populations
from skde.simulation.study import CONDITIONS, Study, check_size, numbered, simulated
from skde.validation.parameters import N_JOBS, SHARE, check_arguments, generator, number, whole

MEAN_DEGREE = 5.4  # of BioGRID over the paper's 2,000 genes
SWEEPS = 5
_BASE = {"n_subjects": 15, "n_cells": 50, "fold_change": 2.0}
_VARIANTS: dict[Any, dict] = {
    None: {},
    "A": {"n_subjects": 30},
    "B": {"n_cells": 100},
    "C": {"fold_change": 3.0},
}


def make_network_study(
    *,
    eta: float = 0.4,
    kappa: float = 0.2,
    scenario: str | None = None,
    n_genes: int = 1000,
    n_cell_types: int | None = None,
    n_subjects: int | None = None,
    n_cells: int | None = None,
    fold_change: float | None = None,
    beta_gene: float = 0.18,
    beta_cell: float = 0.22,
    donor_sd: float = 0.0,
    cell_network: Any = None,
    like: Any = None,
    cell_type_key: str | None = "cell_type",
    layer: str | None = None,
    n_jobs: int | None = -1,
    random_state: Any = 0,
) -> Study:
    """Simulate zero-inflated negative binomial counts whose changed genes follow an MRF.

    A share ``kappa`` of the genes starts out changed in every cell type. Five Gibbs sweeps of the
    field then give the states, with its intercept set to keep that share. In ``case``, a changed
    gene's mean is multiplied or divided by ``fold_change``, by a coin for each cell type.

    Parameters
    ----------
    eta : float
        The share of genes that are in the gene network, where they have 5.4 neighbours on average.
    kappa : float
        The share of genes that change.
    scenario : {None, "A", "B", "C"}
        The paper's variants: 30 subjects a group, 100 cells, or a fold change of 3.
    n_genes : int
        The number of genes.
    n_cell_types : int, optional
        By default 18, or all those in ``like``.
    n_subjects, n_cells : int, optional
        Subjects in each group, and cells of each type in each. By default 15 and 50.
    fold_change : float, optional
        The paper's lambda; by default 2.
    beta_gene, beta_cell : float
        The field's couplings. The defaults are the paper's estimates on its lung data.
    donor_sd : float
        A gene's standard deviation between subjects, in natural logs. At 0 cells are independent,
        which the paper's well-behaved t-test implies.
    cell_network : network, optional
        By default, two lineages that are each fully connected.
    like : AnnData, optional
        Counts to which the distributions of mean, dispersion and inflation are fitted, by cell
        type. Without it they are built in. Cell types of fewer than 20 cells are left out.
    cell_type_key, layer : str or None
        Where ``like`` has its cell types and its counts.
    n_jobs : int
        Threads; the study does not depend on it.
    random_state : int, Generator, RandomState or None
        The seed.

    Returns
    -------
    Study

    Examples
    --------
    >>> from skde.simulation import make_network_study
    >>> make_network_study(n_genes=100, n_cell_types=4, n_subjects=3).adata.shape
    (1200, 100)
    """
    check_arguments(
        locals(),
        scenario=tuple(_VARIANTS),
        n_genes=whole(2),
        n_jobs=N_JOBS,
        **dict.fromkeys(("eta", "kappa", "donor_sd"), SHARE),
        **dict.fromkeys(("beta_gene", "beta_cell"), number(-5, 5)),
        **dict.fromkeys(("n_cell_types", "n_subjects", "n_cells"), whole(1, None)),
    )
    given = dict(zip(_BASE, (n_subjects, n_cells, fold_change), strict=True))
    sizes = _BASE | _VARIANTS[scenario] | {k: v for k, v in given.items() if v is not None}
    check_arguments(sizes, fold_change=number(1.001, 1000))
    n_samples, n_cells = 2 * int(sizes["n_subjects"]), int(sizes["n_cells"])
    fitted = {} if like is None else fit_populations(like, cell_type_key, layer)
    n_types = n_cell_types or len(fitted) or 18
    check_size(n_types * max(n_samples * n_cells, 4 * n_types), n_genes)  # counts, or couplings
    if fitted and n_types > len(fitted):
        raise ValueError(f"n_cell_types={n_types}, but like has {len(fitted)} that can be fitted.")
    cell_types = pd.Index(list(fitted)[:n_types]) if fitted else numbered("type", n_types)

    rng = generator(random_state)
    network = _random_network(n_genes, eta, rng)
    cell_network = _two_lineages(cell_types) if cell_network is None else cell_network
    lineages = match_network(cell_network, cell_types, "cell_network")
    couplings = sp.kronsum(beta_gene * network, beta_cell * lineages.adjacency)
    start = np.tile(rng.permutation(n_genes) < round(kappa * n_genes), n_types)
    states = draw_states(start, sp.csr_array(couplings), SWEEPS, rng).reshape(n_types, n_genes)
    effects = states * rng.choice([-1, 1], states.shape) * np.log2(sizes["fold_change"])

    parameters = [fitted.get(name, Population()).draw(n_genes, rng) for name in cell_types]
    streams = rng.spawn(n_samples)

    def draw_sample(sample: int) -> sp.csr_matrix:
        own = streams[sample]
        factors = own.lognormal(0, donor_sd, n_genes) * 2.0 ** (effects * (2 * sample >= n_samples))
        types = (p._replace(mean=p.mean * f) for p, f in zip(parameters, factors, strict=True))
        return sp.vstack([draw_cells(zinb, n_cells, own) for zinb in types], "csr")

    with threads(n_jobs):
        counts = sp.vstack(thread_map(draw_sample, range(n_samples)), "csr")
    sample, cell_type = np.divmod(np.arange(counts.shape[0]) // n_cells, n_types)
    labels = {
        "condition": pd.Categorical.from_codes(2 * sample // n_samples, CONDITIONS),
        "sample": pd.Categorical.from_codes(sample, numbered("sample", n_samples)),
        "donor": pd.Categorical.from_codes(sample, numbered("donor", n_samples)),
        "cell_type": pd.Categorical.from_codes(cell_type, cell_types),
    }
    edges = lineages.edges(cell_types) if lineages.adjacency.nnz else None
    return simulated(counts, labels, effects, network, cell_network=edges)


def draw_states(
    start: np.ndarray, couplings: sp.csr_array, n_sweeps: int, rng: np.random.Generator
) -> np.ndarray:
    """Gibbs-sample the field from ``start``, resetting its intercept to keep the same share."""
    share, spins = start.mean(), 2.0 * start - 1
    if not 0 < share < 1:
        return start
    for _ in range(n_sweeps):
        pull = couplings @ spins
        reach = abs(pull).max() + abs(logit(share)) + 1
        gamma = brentq(lambda g, pull=pull: expit(g + pull).mean() - share, -reach, reach)
        thresholds = rng.logistic(size=len(spins)) - gamma
        _sweep(spins, couplings.indptr, couplings.indices, couplings.data, thresholds)
    return spins > 0


def _random_network(n_genes: int, eta: float, rng: np.random.Generator) -> sp.csr_array:
    """Join a share of the genes at random; a path through them leaves none without an edge."""
    members = rng.permutation(n_genes)[: round(eta * n_genes)]
    path = np.column_stack([members[:-1], members[1:]])
    others = rng.choice(members, (int((MEAN_DEGREE / 2 - 1) * len(members)), 2))
    a, b = np.vstack([path, others]).T
    return adjacency(a, b, n_genes)


def _two_lineages(cell_types: pd.Index) -> pd.DataFrame:
    second = np.arange(len(cell_types)) >= max(len(cell_types) / 2, 2)
    return pd.DataFrame(second == second[:, None], cell_types, cell_types)


@kernel
def _sweep(
    spins: np.ndarray,
    indptr: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
) -> None:
    for site in range(len(spins)):
        pull = 0.0
        for edge in range(indptr[site], indptr[site + 1]):
            pull += weights[edge] * spins[neighbours[edge]]
        spins[site] = 1.0 if pull > thresholds[site] else -1.0
