import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skde import Bimod
from tests.fixtures.cells import AS_CELLS, load_cells, read
from tests.methods.cell_inputs import fit, make_study, sides


def test_equals_seurat():
    results = Bimod(variance="separate", **AS_CELLS).fit(*load_cells()).results_
    assert results["status"].value_counts().to_dict() == {"ok": 199, "not expressed": 1}
    assert_allclose(results["pvalue"][:199], read("seurat.csv")["bimod"][:199], rtol=1e-9)
    assert (results["z"] * results["log2_fold_change"] >= 0)[:199].all()


def log_likelihood(gene):
    on = gene != 0
    detection = stats.bernoulli.logpmf(on, on.mean()).sum()
    return detection + stats.norm.logpdf(gene[on], gene[on].mean(), gene[on].std(ddof=1)).sum()


@pytest.mark.parametrize("reference", ["b", "rest"])
def test_equals_the_likelihood_written_out(reference):
    values, obs = make_study()
    results = fit(Bimod, values, obs, reference=reference, variance="separate")
    for rows, test, base in sides(results, values, obs["condition"].to_numpy()):
        high, low, both = (
            np.array([log_likelihood(gene) for gene in side.T])
            for side in (test, base, np.vstack([test, base]))
        )
        assert_allclose(rows["pvalue"], stats.chi2.sf(2 * (high + low - both), 3), rtol=1e-8)


def test_a_common_variance_gives_a_g_test_plus_a_z_test():
    values, obs = make_study()
    for rows, *both in sides(fit(Bimod, values, obs), values, obs["condition"].to_numpy()):
        for chi2, *genes in zip(rows["chi2"], *(side.T for side in both), strict=True):
            table = [[np.sum(gene == 0), np.sum(gene != 0)] for gene in genes]
            g = stats.chi2_contingency(table, False, "log-likelihood").statistic
            a, b = (gene[gene != 0] for gene in genes)
            error = np.concatenate([a, b]).var(ddof=1) * (1 / len(a) + 1 / len(b))
            assert chi2 == pytest.approx(g + (a.mean() - b.mean()) ** 2 / error)


def test_two_equal_values_are_not_infinite_evidence():
    values = np.zeros((100, 1))
    values[[0, 1, 50, 51], 0] = [1.5, 1.5, 1.2, 1.9]
    assert fit(Bimod, values, np.repeat(["a", "b"], 50))["pvalue"][0] > 0.5


def test_covariates_are_refused():
    with pytest.raises(ValueError, match="takes no covariates"):
        fit(Bimod, *make_study(), design="~ batch + condition")
