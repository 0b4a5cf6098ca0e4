import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skde import LogisticLRT
from tests.fixtures.cells import AS_CELLS, load_cells, read
from tests.methods.cell_inputs import fit, make_study
from tests.methods.slow_logistic import slow_logistic


@pytest.mark.parametrize(
    ("column", "design"),
    [
        ("lr", None),
        ("lr_batch", "~ batch + condition"),
        ("lr_adjusted", "~ 0 + batch + detected + condition"),
    ],
)
def test_equals_seurat(column, design):
    results = LogisticLRT(design=design, **AS_CELLS).fit(*load_cells()).results_
    assert results["status"].value_counts().to_dict() == {"ok": 199, "not expressed": 1}
    assert_allclose(results["pvalue"][:199], read("seurat.csv")[column][:199], rtol=1e-5)


@pytest.mark.parametrize(
    ("parameters", "name", "classes"),
    [
        ({}, "c vs a", {"a": 0, "c": 1}),
        ({"contrast": ("condition", "b", "c")}, "b vs c", {"c": 0, "b": 1}),
        ({"reference": "rest"}, "a vs rest", {"a": 1, "b": 0, "c": 0}),
        ({"reference": "rest"}, "b vs rest", {"a": 0, "b": 1, "c": 0}),
        ({"contrast": "omnibus"}, "condition: any difference", {"a": 0, "b": 1, "c": 2}),
    ],
)
@pytest.mark.parametrize("design", ["~ batch + age + condition", "~ age + batch * condition"])
def test_equals_a_general_optimiser(design, parameters, name, classes):
    values, obs = make_study(n_genes=3)
    results = fit(LogisticLRT, values, obs, design=design, **parameters).query("contrast == @name")
    used = obs["condition"].isin(classes).to_numpy()
    response = obs["condition"][used].map(classes).to_numpy(int)
    null = np.column_stack([np.ones(len(obs)), obs["batch"] == "v", obs["age"]])[used]
    fits = [slow_logistic(np.column_stack([null, gene]), response) for gene in values[used].T]
    expected = [slow_logistic(null, response)[0] - deviance for deviance, _ in fits]
    assert_allclose(results["chi2"], expected, atol=1e-6)
    assert (results["df"] == response.max()).all()
    if response.max() == 1:
        assert_allclose(np.sign(results["z"]), [np.sign(slopes[-1, 0]) for _, slopes in fits])


@pytest.mark.parametrize("levels", ["ab", "abc"])
def test_separation_explains_the_whole_null_deviance(levels):
    y = np.repeat(list(levels), 300)
    rising = np.arange(len(y), dtype=float)
    values = np.column_stack([rising, -rising * 1e-6, rising // 300, 1e7 + rising, 1.02**rising])
    results = fit(LogisticLRT, values, y, contrast="omnibus")
    assert_allclose(results["chi2"], 2 * len(y) * np.log(len(levels)), rtol=1e-6)


def test_a_gene_seen_in_one_group_reaches_the_limit_of_the_likelihood():
    y = np.repeat(["a", "b"], 100)
    values = np.zeros((200, 1))
    values[160:, 0] = np.geomspace(0.01, 5, 40)
    limit = 400 * np.log(2) + 2 * (100 * np.log(100 / 160) + 60 * np.log(60 / 160))
    assert_allclose(fit(LogisticLRT, values, y)["chi2"], limit, atol=1e-6)


def test_a_batch_with_one_group_only_adds_nothing():
    values, obs = make_study()
    obs.loc[(obs["condition"] == "a") & (obs["age"] > 0.5), "batch"] = "only a"
    mixed = (obs["batch"] != "only a").to_numpy()
    whole = fit(LogisticLRT, values, obs, design="~ batch + condition")
    part = fit(LogisticLRT, values[mixed], obs[mixed], design="~ batch + condition")
    assert_allclose(whole["chi2"], part["chi2"], atol=1e-6)


def test_what_cannot_be_tested_gets_a_status():
    values, obs = make_study()
    values[:, 0] = 2 * (obs["batch"] == "v")
    values[obs["condition"] != "c", 1] = 0
    status = fit(LogisticLRT, values, obs, design="~ batch + condition")["status"]
    assert status[:3].tolist() == ["constant given the covariates", "not expressed", "ok"]

    obs["age"] += 100 * pd.factorize(obs["condition"])[0]
    status = fit(LogisticLRT, values, obs, design="~ age + condition")["status"]
    assert (status.drop(1) == "the covariates alone separate the groups").all()


@pytest.mark.parametrize("contrast", ["age", "batch:condition", {"age": 2}])
def test_a_contrast_without_groups_names_a_method_that_takes_it(contrast):
    with pytest.raises(ValueError, match="use MAST"):
        fit(LogisticLRT, *make_study(), design="~ age + batch * condition", contrast=contrast)
