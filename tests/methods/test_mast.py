import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from skde import MAST
from skde.matrix.moments import Moments
from skde.methods.mast import estimator as mast
from skde.methods.mast.hurdle import variance_prior
from tests.fixtures.cells import AS_CELLS, load_cells, read
from tests.methods.cell_inputs import fit, make_study
from tests.methods.slow_logistic import slow_logistic

PRIOR_IN_R = 7.41314, 0.286408  # its optimiser stops just short of the maximum


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("plain", {}),
        ("adjusted", {"design": "~ batch + condition", "detection_rate": True}),
        ("adjusted", {"design": "~ condition + detected + batch"}),
    ],
)
def test_equals_mast(name, parameters, monkeypatch):
    de = MAST(**parameters, **AS_CELLS)
    results = de.fit(*load_cells()).results_
    assert results["status"].value_counts().to_dict() == {"ok": 199, "not expressed": 1}
    results, expected = results[:199], read(f"mast_{name}.csv")[:199]
    assert_allclose(results["df"], expected["hurdle_df"])
    assert_allclose(results["pvalue"], expected["hurdle_p"], rtol=1e-4)
    assert_allclose(results["detection_chi2"], expected["disc_chisq"], atol=1e-6)
    assert_allclose(results["detection_effect"], expected["disc_coef"], atol=1e-5)
    levels = expected["cont_coef"].where(expected["cont_df"] > 0, 0)
    assert_allclose(results["expression_effect"], levels, atol=1e-10)

    monkeypatch.setattr(mast, "variance_prior", lambda _: PRIOR_IN_R)
    results = de.fit(*load_cells()).results_[:199]
    assert_allclose(results["expression_chi2"], expected["cont_chisq"], rtol=1e-5, atol=1e-9)


def moments_of(values):
    on = [gene[gene != 0] for gene in values.T]
    return Moments(*np.array([(len(x), x.mean(), len(x) * x.var()) for x in on]).T)


def slow_hurdle(values, matrix, weights):
    """Test ``weights @ coefficients = 0`` on dense values, for a matrix led by an intercept."""
    binary = [len(set(column)) <= 2 for column in matrix.T]
    spread = np.where(binary, np.ptp(matrix, axis=0), 2 * matrix.std(axis=0, ddof=1))
    pseudo_rows = np.vstack([np.diag(spread / 2.5), matrix.mean(axis=0) / 10])
    prior_squares = np.prod(variance_prior(moments_of(values)))

    def criterion(gene, basis):
        on, prior = gene != 0, pseudo_rows @ basis
        deviance = slow_logistic(matrix @ basis, on.astype(int), prior.T @ prior)[0]
        rss = np.linalg.lstsq(matrix[on] @ basis, gene[on])[1][0]
        return deviance + on.sum() * np.log(rss + prior_squares)

    null, full = linalg.null_space(weights), np.eye(matrix.shape[1])
    return [criterion(gene, null) - criterion(gene, full) for gene in values.T]


@pytest.mark.parametrize(
    ("design", "contrast", "weights"),
    [
        ("~ age + batch + condition", ("condition", "b", "c"), [[0, 0, 0, 1, -1]]),
        ("~ age + batch + condition", "omnibus", np.eye(5)[3:]),
        ("~ age + batch + condition", "age", np.eye(5)[[1]]),
        ("~ age + batch + condition", {"age": 1, "batch[T.v]": -2}, [[0, 1, -2, 0, 0]]),
        ("~ age + batch * condition", "batch:condition", np.eye(7)[5:]),
    ],
)
def test_any_contrast_equals_dense_fits(design, contrast, weights):
    values, obs = make_study(n_genes=4)
    levels = pd.get_dummies(obs["condition"]).to_numpy(float)[:, 1:]
    batch = (obs["batch"] == "v").to_numpy()[:, None]
    matrix = np.column_stack([np.ones(len(obs)), obs["age"], batch, levels, batch * levels])
    results = fit(MAST, values, obs, design=design, contrast=contrast)
    expected = slow_hurdle(values, matrix[:, : len(weights[0])], np.array(weights))
    assert_allclose(results["chi2"], expected, atol=1e-5)
    assert_allclose(results["pvalue"], stats.chi2.sf(expected, 2 * len(weights)), rtol=1e-4)


@pytest.mark.parametrize("design", [None, "~ age + batch + condition"])
def test_the_rest_is_one_pooled_level(design):
    values, obs = make_study()
    results = fit(MAST, values, obs, design=design, reference="rest")
    for level in "abc":
        pooled = obs.assign(condition=obs["condition"].where(obs["condition"] == level, "others"))
        expected = fit(MAST, values, pooled, design=design, reference="others")
        for column in ("z", "log2_fold_change"):
            own = results[column][results["contrast"] == f"{level} vs rest"]
            assert_allclose(own, expected[column], atol=1e-6)


@pytest.mark.parametrize("scale", ["normalized", "log"])
def test_the_fold_change_is_adjusted_like_the_test(scale):
    """The batch hides a doubling of the detection rate, and reverses the ratio of the means."""
    rng, n = np.random.default_rng(0), 20_000
    treated = rng.random(n) < 0.3
    high_batch = rng.random(n) < np.where(treated, 0.1, 0.9)
    on = rng.random(n) < np.where(treated, 0.1, 0.05)
    logs = (on * rng.normal(np.where(high_batch, 9, 3), 0.2))[:, None]
    values = logs if scale == "log" else np.expm1(logs)
    obs = pd.DataFrame({"condition": treated.astype(int), "batch": high_batch})
    assert fit(MAST, values, obs, scale=scale)["log2_fold_change"][0] < 0
    adjusted = fit(MAST, values, obs, scale=scale, design="~ batch + condition").iloc[0]
    assert adjusted["z"] > 5
    truth = 0.05 * logs[on].mean() if scale == "log" else 1
    assert adjusted["log2_fold_change"] == pytest.approx(truth, rel=0.25)


def test_the_variance_prior_is_at_least_as_likely_as_that_of_r():
    counts = load_cells()[0].toarray()
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    n, _, scatter = moments = moments_of(logs[:, (counts > 0).sum(axis=0) > 1])
    prior = variance_prior(moments)
    ours, theirs = (
        stats.f.logpdf(scatter / (n - 1), n - 1, df, scale=variance).sum()
        for df, variance in (prior, PRIOR_IN_R)
    )
    assert ours >= theirs
    assert_allclose(prior, PRIOR_IN_R, rtol=1e-4)


def test_the_variance_prior_recovers_the_truth():
    rng = np.random.default_rng(0)
    n = rng.integers(1, 30, 20_000).astype(float)
    scatter = 8 * 0.3 / rng.chisquare(8, len(n)) * rng.gamma((n - 1) / 2, 2)
    assert_allclose(variance_prior(Moments(n, n, scatter)), [8, 0.3], rtol=0.04)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_separation_is_finite(noise):
    y = np.repeat(["a", "b"], 2000)
    on = np.column_stack([y == "b", y == "a", np.arange(4000) == 0])
    results = fit(MAST, on * np.random.default_rng(0).normal(2, noise, on.shape), y)
    assert (results["status"] == "ok").all()
    assert (results["df"] == 1).all()
    assert_allclose(results["chi2"][:2], 8000 * np.log(2), rtol=0.01)
    assert np.sign(results["z"]).tolist() == [1, -1, -1]


def test_a_model_too_large_to_fit_is_refused():
    values = np.random.default_rng(0).normal(size=(1200, 2))
    with pytest.raises(ValueError, match="600 coefficients"):
        fit(MAST, values, np.arange(1200) // 2)
