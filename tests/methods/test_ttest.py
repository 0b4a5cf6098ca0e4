import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skde import TTest
from skde.stats.tails import z_from_t
from tests.methods.cell_inputs import SETTINGS, fit, make_values, normalised, sides


def assert_equals_scipy(results, values, y, rtol=1e-8):
    for rows, test, reference in sides(results, values, y):
        expected = stats.ttest_ind(test, reference, equal_var=False)
        assert_allclose(rows["t"], expected.statistic, rtol=rtol, atol=1e-12)
        assert_allclose(rows["pvalue"], expected.pvalue, rtol=10 * rtol, atol=1e-280)
        assert (np.sign(rows["z"]) * np.sign(expected.statistic) >= 0).all()


@pytest.mark.parametrize(("unit", "scale", "reference"), SETTINGS)
def test_equals_scipy(unit, scale, reference):
    values, y = make_values(scale)
    results = fit(TTest, values, y, unit, scale, reference=reference, variance="welch")
    values = normalised(values, unit, "counts" if unit == "sample" and scale != "log" else scale)
    assert results["contrast"].nunique() == (4 if reference == "rest" else 3)
    assert_equals_scipy(results, values if scale == "log" else np.log1p(values), y)


def test_groups_larger_than_one_task():
    values, y = make_values("log", n_rows=25_000, n_genes=6)
    assert_equals_scipy(fit(TTest, values, y, reference="rest"), values, y)


def test_a_large_offset_costs_no_precision():
    values, y = make_values("log")
    values /= 20  # the range of logarithms
    assert_equals_scipy(
        fit(TTest, values + 1e7, y, reference="rest", variance="welch"), values, y, rtol=1e-4
    )


@pytest.mark.parametrize("unit", ["cell", "sample"])
@pytest.mark.parametrize("reference", ["b", "rest"])
def test_genes_without_variance_get_a_status(unit, reference):
    values, y = make_values("log")
    values[:, 0] = np.where(y == "a", 0.7, 0.1)
    values[:, 1] = np.where(y == "a", 0.3, 0)
    results = fit(TTest, values, y, unit, reference=reference).set_index(["gene", "contrast"])
    for gene in ("x0", "x1"):
        assert results.loc[(gene, f"a vs {reference}"), "status"] == "no variance within groups"
    expected = ["constant", "not expressed"] if reference == "b" else ["ok", "ok"]
    assert results.xs(f"c vs {reference}", level=1)["status"][:2].tolist() == expected


def test_z_stays_ordered_where_p_underflows():
    y = np.repeat(["a", "b"], 2000)
    values = np.random.default_rng(0).normal(size=(4000, 1)) + np.outer(y == "b", [3, 5, 50, 1e6])
    results = fit(TTest, values, y)
    assert (results["pvalue"] == 0).all()
    assert np.isfinite(results["z"]).all()
    assert (np.diff(results["z"]) > 0).all()


@pytest.mark.parametrize("df", [2, 29.9, 30, 75.5, 1e3, 1e6])
def test_the_fast_and_the_exact_tail_agree(df):
    t = np.linspace(-35, 35, 2801)
    z = z_from_t(t, df)
    assert_allclose(stats.norm.sf(abs(z)), stats.t.sf(abs(t), df), rtol=1e-9)
    assert (np.diff(z) > 0).all()
