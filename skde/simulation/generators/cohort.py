"""A cohort of donors, with the kinds of noise that make methods fail."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.data.labels import N_CELLS
from skde.simulation.generators.effects import Effects, modular_network, smooth_noise
from skde.simulation.study import CONDITIONS, Study, check_size, numbered, simulated
from skde.validation.parameters import (
    FLAG,
    SHARE,
    check_arguments,
    generator,
    number,
    one_or_two,
    whole,
)

CELL_DISPERSION = 0.4
CELL_DEPTH_SD = 0.3
OUTLIER_SCALE = 4.0
PAIRED_SHARE = 0.7  # of a paired sample's variance, the part that is its donor's


def make_cohort(
    *,
    n_genes: int = 1000,
    n_cell_types: int = 4,
    n_donors: int | tuple[int, int] = 6,
    n_cells: int = 60,
    fraction_changed: float = 0.1,
    effect_size: float | tuple[float, float] = (0.5, 1.5),
    fraction_up: float = 0.5,
    sharing: float = 0.8,
    clustered: bool = True,
    donor_sd: float = 0.25,
    donor_sharing: float = 0.5,
    coexpression: float = 0.3,
    mean_count: float = 1.5,
    depth_ratio: float = 1.0,
    unevenness: float = 0.4,
    paired: bool = False,
    n_batches: int = 1,
    batch_sd: float = 0.3,
    n_outliers: int = 0,
    missing: float = 0.0,
    pseudobulk: bool = False,
    random_state: Any = 0,
) -> Study:
    """Simulate negative binomial counts from donors in two conditions, ``ctrl`` and ``case``.

    Donors differ from each other in ways that their cell types share and that follow the gene
    network, just as the true effects do. A method must tell the two apart.

    Parameters
    ----------
    n_genes, n_cell_types : int
        The size of the study.
    n_donors : int or (int, int)
        Donors in each condition, or in ``ctrl`` and in ``case``.
    n_cells : int
        The mean number of cells of one type in a sample.
    fraction_changed : float
        The share of genes that change in each cell type; 0 gives a null study.
    effect_size : float or (float, float)
        The absolute log2 fold change, or the range that it is drawn from.
    fraction_up : float
        The share of the changes that are increases.
    sharing : float
        The chance that a gene in a cell type follows the response common to all cell types.
    clustered : bool
        Whether changed genes are neighbours in the gene network.
    donor_sd : float
        The median gene's standard deviation between samples, in natural logs.
    donor_sharing, coexpression : float
        The shares of that variance that are common to a sample's cell types, and that follow
        the gene network.
    mean_count : float
        The mean count of a gene in a cell.
    depth_ratio : float
        How much deeper ``case`` is sequenced.
    unevenness : float
        The log standard deviation of cell numbers; samples' depths have half of it.
    paired : bool
        Whether each donor gives a sample in both conditions.
    n_batches : int
        Donors are assigned in turn to this many batches, named in the column ``batch``.
    batch_sd : float
        The standard deviation of a gene between batches, in natural logs.
    n_outliers : int
        Samples that stray four times as far as the others, marked in the column ``outlier``.
    missing : float
        The chance that a sample lacks a cell type.
    pseudobulk : bool
        Draw each sample's sums in place of its cells, which is far cheaper. They are dense.
    random_state : int, Generator, RandomState or None
        The seed. The truth and the samples do not depend on ``pseudobulk``.

    Returns
    -------
    Study
        Its ``obs`` has ``condition``, ``sample``, ``donor`` and ``cell_type``.

    Examples
    --------
    >>> from skde.simulation import make_cohort
    >>> study = make_cohort(n_genes=300, n_donors=(4, 8), pseudobulk=True)
    >>> study.adata.shape
    (48, 300)
    """
    check_arguments(
        locals(),
        n_genes=whole(2),
        n_donors=one_or_two(whole(1)),
        n_outliers=whole(0),
        mean_count=number(1e-4, 1e4),
        depth_ratio=number(1e-3, 1e3),
        missing=number(0, 0.9),
        **dict.fromkeys(("n_cell_types", "n_cells", "n_batches"), whole(1)),
        **dict.fromkeys(("donor_sharing", "coexpression", "donor_sd", "batch_sd"), SHARE),
        unevenness=number(0, 2),
        **dict.fromkeys(("clustered", "paired", "pseudobulk"), FLAG),
    )
    recipe = Effects(fraction_changed, effect_size, fraction_up, sharing)
    group_sizes = [int(n) for n in np.broadcast_to(n_donors, 2)]
    # Drawing a sample's means takes about ten arrays of their size.
    check_size(sum(group_sizes) * n_cell_types * (10 + (0 if pseudobulk else n_cells)), n_genes)
    rng = generator(random_state)
    samples = _samples(group_sizes, paired, n_batches, n_outliers, rng)
    cell_types = numbered("type", n_cell_types)
    network = modular_network(n_genes, rng)
    effects = recipe.draw((n_cell_types, n_genes), network if clustered else None, rng)

    def noise(n: int) -> np.ndarray:
        """Draw standard normal deviations: ``n`` by cell types by genes."""
        shape = (n, n_cell_types + 1, n_genes)
        along = smooth_noise(network, n * shape[1], rng).reshape(shape)
        draws = _mix(along, rng.normal(size=shape), coexpression)
        return _mix(draws[:, :1], draws[:, 1:], donor_sharing)

    deviations = noise(len(samples))
    if paired:
        of_donors = noise(group_sizes[0])[samples["donor"].cat.codes]
        deviations = _mix(of_donors, deviations, PAIRED_SHARE)
    if n_outliers:
        deviations[samples["outlier"]] *= OUTLIER_SCALE
    log_means = deviations * donor_sd * rng.lognormal(0, 0.4, n_genes)
    if n_batches > 1:
        log_means += rng.normal(0, batch_sd, (n_batches, 1, n_genes))[samples["batch"].cat.codes]
    baseline = rng.lognormal(0, 1.1, n_genes) * rng.lognormal(0, 0.5, effects.shape)
    baseline *= mean_count / baseline.mean(axis=1, keepdims=True)
    is_case = samples["condition"].cat.codes.to_numpy()[:, None, None]
    depths = depth_ratio**is_case * _around_one(unevenness / 2, is_case.shape, rng)
    means = baseline * np.exp(log_means.clip(-8, 8)) * 2.0 ** (is_case * effects) * depths

    abundance = _around_one(unevenness, n_cell_types, rng)
    sizes = n_cells * abundance / abundance.mean() * _around_one(unevenness, means.shape[:2], rng)
    sizes = np.maximum(sizes.round(), 1).astype(int) * (rng.random(sizes.shape) >= missing)
    if not sizes.any():
        raise ValueError(f"With missing={missing}, no cell is left. Lower it.")
    sample, cell_type = np.nonzero(sizes)
    means, sizes = means[sample, cell_type], sizes[sample, cell_type]
    rows = samples.iloc[sample].assign(cell_type=pd.Categorical.from_codes(cell_type, cell_types))
    if pseudobulk:
        counts = _negative_binomial(means * sizes[:, None], sizes[:, None] / CELL_DISPERSION, rng)
        rows[N_CELLS] = sizes
    else:
        counts = sp.vstack([_cells(*pair, rng) for pair in zip(means, sizes, strict=True)], "csr")
        rows = rows.iloc[np.repeat(np.arange(len(rows)), sizes)]
    block = "donor" if paired else "batch"
    design = f"~ {block} + condition" if paired or n_batches > 1 else None
    return simulated(counts, rows, effects, network, design=design)


def _samples(
    sizes: list[int], paired: bool, n_batches: int, n_outliers: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the labels of each sample."""
    if paired and sizes[0] != sizes[1]:
        raise ValueError(f"A paired study has one number of donors, not n_donors={tuple(sizes)}.")
    condition = np.repeat([0, 1], sizes)
    donor = np.arange(len(condition)) % (sizes[0] if paired else len(condition))
    if n_outliers > len(donor):
        raise ValueError(f"n_outliers={n_outliers} is more than the {len(donor)} samples.")
    if n_batches > donor.max() + 1:
        raise ValueError(f"n_batches={n_batches} is more than the {donor.max() + 1} donors.")
    samples = pd.DataFrame(
        {
            "condition": pd.Categorical.from_codes(condition, CONDITIONS),
            "sample": pd.Categorical(numbered("sample", len(donor))),
            "donor": pd.Categorical.from_codes(donor, numbered("donor", donor.max() + 1)),
        }
    )
    if n_batches > 1:
        samples["batch"] = pd.Categorical(numbered("batch", n_batches)[donor % n_batches])
    if n_outliers:
        samples["outlier"] = rng.permutation(len(donor)) < n_outliers
    return samples


def _mix(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """Blend two standard normals into one, with ``share`` of its variance from the first."""
    return np.sqrt(share) * first + np.sqrt(1 - share) * second


def _around_one(log_sd: float, shape: Any, rng: np.random.Generator) -> np.ndarray:
    return rng.lognormal(-(log_sd**2) / 2, log_sd, shape)


def _negative_binomial(means: np.ndarray, size: Any, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(means * rng.standard_gamma(size, means.shape) / size)


def _cells(means: np.ndarray, n_cells: int, rng: np.random.Generator) -> sp.csr_matrix:
    rates = means * _around_one(CELL_DEPTH_SD, (n_cells, 1), rng)
    return sp.csr_matrix(_negative_binomial(rates, 1 / CELL_DISPERSION, rng).astype(np.float32))
