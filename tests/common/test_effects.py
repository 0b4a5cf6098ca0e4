"""A row of the table agrees with itself, and with what the data can show."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import skde
from tests.common.methods import METHODS, WITH_COVARIATES, make, over

STANDARD = [name for name in METHODS if not name.startswith(("mrf", "rankcomp"))]


@over(STANDARD)
def test_a_few_high_values_do_not_turn_the_fold_change_against_the_test(name, adata):
    rng, is_ctrl = np.random.default_rng(0), (adata.obs["condition"] == "ctrl").to_numpy()
    adata.X[rng.choice(np.flatnonzero(is_ctrl), 4), :5] = 600
    table = make(name).fit(adata).results_.query("status == 'ok' and z != 0")
    assert (np.sign(table["z"]) == np.sign(table["log2_fold_change"])).all()


@over([name for name in WITH_COVARIATES if name in STANDARD])
def test_the_fold_change_is_adjusted_as_the_test_is(name):
    """Treatment doubles the first genes, but most treated cells are of a study that has few."""
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"sample": np.repeat(range(24), 30), "cell_type": "B"})
    in_second, is_stim = obs["sample"] >= 12, obs["sample"].isin([0, 1, *range(14, 24)])
    obs = obs.assign(
        study=np.where(in_second, "v", "u"), condition=np.where(is_stim, "stim", "ctrl")
    )
    means = np.tile(rng.lognormal(2, 0.3, 200), (len(obs), 1))
    means[:, :5] *= (np.where(in_second, 0.5, 4) * np.where(is_stim, 2, 1))[:, None]
    table = make(name, design="~ study + condition").fit(rng.poisson(means), obs).results_[:5]
    assert (table["mean_test"] < table["mean_reference"]).all()
    assert (table["z"] > 3).all()
    assert table["log2_fold_change"].mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("name", ["ttest", "wilcoxon", "logistic", "mast", "bimod"])
@pytest.mark.parametrize(("n_cells", "n_detected"), [(6, 0), (12, 1)])
@pytest.mark.parametrize("reference", ["few", "many"])
def test_a_small_side_of_zeros_is_no_certainty(name, n_cells, n_detected, reference):
    rng = np.random.default_rng(0)
    values = rng.normal(2, 0.3, (n_cells + 4000, 3)) * (np.arange(n_cells + 4000) % 2)[:, None]
    values[:n_cells], values[:n_detected] = 0, 1.5
    method = make(name, unit="cell", input_scale="log", reference=reference)
    found = method.fit(values, ["few"] * n_cells + ["many"] * 4000).results_["pvalue"]
    exact = 2 * stats.binom.cdf(n_detected, n_cells, 0.5)
    assert ((exact / 10 < found) & (found < 10 * exact)).all()


def test_bimod_holds_its_fdr_on_small_counts_that_do_not_differ():
    rng, y = np.random.default_rng(0), np.repeat(["a", "b"], 300)
    counts = rng.poisson(rng.lognormal(-1.5, 1, 1500) * rng.gamma(1, 1, (600, 1500)))
    assert skde.Bimod().fit(counts, y).get_support().sum() <= 1
    assert skde.Bimod(variance="separate").fit(counts, y).get_support().sum() > 100


def test_deseq2_does_not_rest_its_depths_on_a_handful_of_genes():
    rng = np.random.default_rng(0)
    counts = rng.poisson(200, (20, 200))
    counts[np.arange(3, 200) % 20, np.arange(3, 200)] = 0
    counts[10:, :2] *= 4
    for rule, shift in (("auto", 0), ("ratio", -2)):
        table = skde.DESeq2(size_factors=rule).fit(counts, np.arange(20) // 10).results_
        assert table["log2_fold_change"].median() == pytest.approx(shift, abs=0.2)
