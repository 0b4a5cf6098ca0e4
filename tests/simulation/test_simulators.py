import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats

from skde.simulation import SCENARIOS, make_cohort, make_multimodal, make_network_study
from skde.simulation.generators.network_study import draw_states
from skde.simulation.generators.zinb import Zinb, draw_cells, fit_zinb

SMALL = {
    make_cohort: {"n_genes": 80, "n_cells": 10},
    make_network_study: {"n_genes": 80, "n_cell_types": 4, "n_subjects": 3, "n_cells": 5},
    make_multimodal: {"n_genes": 80},
}


def observed_changes(study):
    """Return log2 ratios of the two conditions' mean counts, in the order of the truth."""
    obs = study.adata.obs
    means = study.adata.to_df().groupby([obs["condition"], obs["cell_type"]], observed=True).mean()
    low, high = means.loc["ctrl"].to_numpy().ravel(), means.loc["case"].to_numpy().ravel()
    return np.log2((high + 1e-9) / (low + 1e-9)), np.minimum(low, high)


def wide(study, column="changed"):
    return study.truth.pivot(index="cell_type", columns="gene", values=column)


def edge_correlation(values, edges):
    return np.corrcoef(*(values[edges[end]].to_numpy(float).ravel() for end in edges.columns[:2]))[
        0, 1
    ]


def log_shares(study):
    frame = study.adata.to_df()
    logs = np.log(frame.add(0.5).div(frame.sum(axis=1), axis=0))
    return logs - logs.groupby(study.adata.obs["cell_type"], observed=True).transform("mean")


@pytest.mark.parametrize("make", SMALL)
def test_seeded_sparse_counts(make):
    a, b, other = (make(**SMALL[make], random_state=seed) for seed in (1, 1, 2))
    assert sp.issparse(a.adata.X)
    assert (a.adata.X.data % 1 == 0).all()
    assert (a.adata.X.data > 0).all()
    assert (a.adata.X != b.adata.X).nnz == 0
    assert a.truth.equals(b.truth)
    assert not a.truth.equals(other.truth)
    assert len(a.truth) == 80 * a.adata.obs["cell_type"].nunique()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: make_cohort(n_genes=200, n_donors=100, pseudobulk=True, unevenness=0),
        lambda: make_cohort(n_genes=100, n_cell_types=2, donor_sd=0, n_cells=300, unevenness=0),
        lambda: make_network_study(n_genes=100, n_cell_types=3, n_cells=400, scenario="C"),
        lambda: make_multimodal(n_genes=200, n_cells=4000, fraction_changed=0.5),
    ],
)
def test_the_counts_change_as_the_truth_says(draw):
    study = draw()
    observed, level = observed_changes(study)
    true = study.truth["log2_fold_change"][level > 0.2]
    assert true.std() > 0.2
    assert np.polyfit(true, observed[level > 0.2], 1) == pytest.approx([1, 0], abs=0.07)
    assert np.std(observed[level > 0.2] - true) < 0.12


def test_cohort_effects():
    shared = make_cohort(pseudobulk=True, sharing=1, fraction_up=0.9, effect_size=2)
    assert shared.truth["log2_fold_change"].value_counts().to_dict() == {0: 3600, 2: 360, -2: 40}
    assert wide(shared).nunique().eq(1).all()
    assert edge_correlation(wide(shared), shared.gene_network) > 0.15
    scattered = SCENARIOS["scattered"](pseudobulk=True)
    assert abs(edge_correlation(wide(scattered), scattered.gene_network)) < 0.03
    assert abs(np.corrcoef(wide(scattered))[0, 1]) < 0.1
    assert make_cohort(n_cells=2).truth.equals(make_cohort(pseudobulk=True).truth)


@pytest.mark.parametrize("share", [0, 0.8])
def test_donor_noise_is_shared_across_cell_types_and_along_edges(share):
    study = make_cohort(
        n_genes=400, n_cell_types=2, n_donors=30, mean_count=1000, n_cells=5000, pseudobulk=True,
        fraction_changed=0, donor_sharing=share, coexpression=share,
    )  # fmt: skip
    logs = log_shares(study)
    logs = logs.sub(logs.mean(axis=1), axis=0)
    across = np.corrcoef(logs[::2].to_numpy().ravel(), logs[1::2].to_numpy().ravel())[0, 1]
    assert across == pytest.approx(share, abs=0.05)
    assert (edge_correlation(logs, study.gene_network) > 0.1) == bool(share)
    assert logs.std().median() == pytest.approx(0.25, abs=0.03)


def test_cohort_designs():
    null = {"n_genes": 300, "fraction_changed": 0, "pseudobulk": True, "mean_count": 50}
    obs = make_cohort(n_donors=(3, 7), missing=0.3, **null).adata.obs
    assert obs.groupby("condition", observed=True)["donor"].nunique().tolist() == [3, 7]
    assert 20 < len(obs) < 36

    deep = make_cohort(depth_ratio=4, unevenness=0, **null)
    assert np.median(observed_changes(deep)[0]) == pytest.approx(2, abs=0.05)

    for column, options in {"donor": {"paired": True}, "batch": {"n_batches": 3}}.items():
        study = make_cohort(**options, **null)
        logs = log_shares(study)
        groups = [study.adata.obs[column], study.adata.obs["cell_type"]]
        assert study.design == f"~ {column} + condition"
        assert (pd.crosstab(groups[0], study.adata.obs["condition"]) > 0).all(axis=None)
        assert logs.groupby(groups, observed=True).var().mean(axis=None) < 0.7 * logs.var().mean()

    study = make_cohort(n_outliers=1, **null)
    spread, outlier = log_shares(study).std(axis=1), study.adata.obs["outlier"]
    assert spread[outlier].min() > 2 * spread[~outlier].max()


def test_zinb_draws_follow_scipy():
    genes = Zinb(np.array([0.3, 5, 200]), np.array([2, 0.5, 0.2]), np.array([0.1, 0.4, 0.3]))
    counts = draw_cells(genes, 40_000, np.random.default_rng(0)).toarray()
    for column, mean, dispersion, inflation in zip(counts.T, *genes, strict=True):
        grid = np.arange(600)
        plain = stats.nbinom.cdf(grid, 1 / dispersion, 1 / (1 + mean * dispersion))
        observed = np.searchsorted(np.sort(column), grid, "right") / len(column)
        assert observed == pytest.approx(inflation + (1 - inflation) * plain, abs=0.008)


def test_zinb_fit_inverts_the_moments():
    mean, dispersion, inflation = np.array([[2, 30], [1.5, 0.2], [0.1, 0.6]])
    plain = stats.nbinom(1 / dispersion, 1 / (1 + mean * dispersion))
    moments = (1 - inflation) * np.array([plain.mean(), plain.moment(2), plain.sf(0)])
    np.testing.assert_allclose(fit_zinb(*moments), [mean, dispersion, inflation], rtol=1e-4)


def test_states_have_the_odds_ratio_of_the_field():
    rng, beta = np.random.default_rng(0), 0.7
    pairs = sp.csr_array(sp.kron(sp.eye(20_000), [[0, beta], [beta, 0]]))
    states = draw_states(rng.random(40_000) < 0.3, pairs, 10, rng)
    n = np.bincount(2 * states[::2] + states[1::2])
    assert np.log(n[0] * n[3] / (n[1] * n[2])) == pytest.approx(2 * beta, abs=0.1)
    assert states.mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(("eta", "kappa"), [(0.2, 0.4), (0.8, 0.2)])
def test_network_study_states(eta, kappa):
    study = make_network_study(eta=eta, kappa=kappa, n_subjects=1, n_cells=1)
    states = wide(study)
    assert states.shape == (18, 1000)
    assert states.mean(axis=None) == pytest.approx(kappa, abs=0.03)
    assert len(np.unique(study.gene_network)) == 1000 * eta
    assert edge_correlation(states, study.gene_network) > 0.05
    assert edge_correlation(states.T, study.cell_network) > 0.1
    assert set(study.truth["log2_fold_change"]) == {-1, 0, 1}


def test_network_study_variants_and_threads():
    small = {"n_genes": 10, "n_cell_types": 2}
    for scenario, shape in {None: (30, 100), "A": (60, 100), "B": (30, 200)}.items():
        sizes = make_network_study(scenario=scenario, **small).adata.obs["sample"].value_counts()
        assert (len(sizes), *sizes.unique()) == shape
    one, two = (make_network_study(n_jobs=n, **small).adata.X for n in (1, 2))
    assert (one != two).nnz == 0


@pytest.mark.parametrize("mean_count", [0.5, 40])
def test_network_study_fitted_to_data(mean_count):
    real = make_cohort(n_genes=400, n_cell_types=2, n_cells=20, mean_count=mean_count).adata
    study = make_network_study(like=real, kappa=0, n_subjects=1)
    assert set(study.truth["cell_type"]) == {"type1", "type2"}
    assert study.adata.X.mean() == pytest.approx(real.X.mean(), rel=0.25)


def test_multimodal_patterns():
    study = make_multimodal(
        n_genes=120, n_cells=2000, fraction_changed=0.5, separation=8, dropout=0
    )
    logs = np.log(study.adata.X.toarray() + 0.5).reshape(2, 2000, -1)
    n_bimodal = (stats.kurtosis(logs, axis=1) < -0.8).sum(axis=0)
    found = pd.Series(n_bimodal).groupby(study.truth["pattern"], observed=True).median()
    assert found.to_dict() == {"DE": 0, "DP": 2, "DM": 1, "DB": 1, "EE": 0, "EP": 2}
    assert study.truth["changed"].equals(study.truth["pattern"].str.startswith("D"))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (make_cohort, {"n_genes": 10**10}, "limit"),
        (make_cohort, {"n_donors": 10**12, "pseudobulk": True}, "limit"),
        (make_network_study, {"n_cells": 10**9}, "limit"),
        (make_network_study, {"n_cell_types": 10**5, "n_genes": 2, "n_cells": 1}, "limit"),
        (make_multimodal, {"n_cells": 10**9}, "limit"),
        (make_cohort, {"fraction_changed": 10}, "fraction_changed must be"),
        (make_cohort, {"n_donors": (3, 4), "paired": True}, "paired"),
        (make_cohort, {"random_state": "a"}, "random_state"),
        (make_network_study, {"scenario": "D"}, "Unknown scenario"),
        (make_network_study, {"eta": float("nan")}, "eta must be"),
    ],
)
def test_bad_arguments(make, options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)
