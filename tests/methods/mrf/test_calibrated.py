import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from skde.methods.mrf.alternative import SHIFTS, Alternative
from skde.methods.mrf.guard import SCORES, Tally, expected_false
from skde.methods.mrf.prior import Prior

from skde import Limma, MRFDifferentialExpression
from skde.metrics import evaluate
from skde.simulation import make_cohort


def rates(repeats=8, method=MRFDifferentialExpression, scope="cell_type", **options):
    found = []
    for seed in range(repeats):
        study = make_cohort(**{"pseudobulk": True, "n_cell_types": 6} | options, random_state=seed)
        estimator = method(design=study.design, fdr_scope=scope)
        if method is MRFDifferentialExpression:
            estimator.set_params(gene_network=study.gene_network)
        found.append(evaluate(estimator.fit(study.adata), study, fdr_scope=scope))
    return pd.DataFrame(found).mean()


def test_alternative_recovers_its_weights_and_its_tables_match_the_normal_density():
    rng = np.random.default_rng(0)
    z = rng.normal(rng.choice([0, 4, -4], 40_000, p=[0.8, 0.1, 0.1]))
    classes, chance = np.zeros(len(z), int), np.full(len(z), 0.1)
    fitted = Alternative.flat(1)
    for _ in range(10):
        fitted = fitted.refit(fitted.locate(z, classes), chance, chance)
    assert fitted.weights[0] @ SHIFTS == pytest.approx(4, abs=0.05)
    ratio = stats.norm.pdf(abs(z)[:, None], SHIFTS) @ fitted.weights[0] / stats.norm.pdf(z)
    assert_allclose(fitted.exact_log_ratio(z, classes), np.log(ratio), atol=1e-9)
    assert_allclose(fitted.up.take(fitted.locate(abs(z), classes)), ratio, rtol=0.1)


def test_prior_recovers_the_parameters_that_drew_the_states():
    rng = np.random.default_rng(0)
    true = Prior(np.array([-3.0, -4.0, 1.0, 2.0, -4.0]), np.array([0.8, 0.3]))
    messages = tuple(rng.normal(size=(2, 30_000, 2)))
    (up, down), draw = true.chances(*messages), rng.random((30_000, 2))
    z = rng.normal(4.0 * (draw < up) - 4.0 * (draw > 1 - down))
    ratios = np.exp(4 * z - 8), np.exp(-4 * z - 8)
    steps, converged = Prior.start(2, 0.9).refit(messages, ratios, 0.9, 200)
    assert converged
    assert_allclose(steps[-1].coefficients, true.coefficients, rtol=0.08)
    assert_allclose(steps[-1].caps, true.caps, atol=0.04)


def test_guard_counts_the_null_sites_that_a_prior_lifts():
    rng = np.random.default_rng(0)
    n, alternative = 200_000, Alternative.flat(1)
    zeros, z = np.zeros(n, int), rng.normal(size=n)
    rising = np.where(np.arange(n) < n // 10, 1.0, -4.0)  # log prior odds; -4 for falling
    along, against = np.where(z > 0, rising, -4), np.where(z > 0, -4, rising)
    tally = Tally(np.ones((n, 1), bool), zeros[:, None], 1)
    seen = tally.count(np.exp(against)[:, None])
    false = expected_false(alternative, seen, 0 * seen, 0 * seen)[0]
    scores = along + alternative.exact_log_ratio(z, zeros)
    for threshold in (0, 1):
        counted = (scores >= threshold).sum()
        assert np.interp(threshold, SCORES, false) == pytest.approx(counted, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [{}, {"n_donors": 3}, {"n_donors": (12, 3)}, {"paired": True}, {"scope": "study"}],
    ids=str,
)
def test_fdr_holds_and_shared_effects_add_power(options):
    ours = rates(**options)
    assert ours["fdr"] <= 0.06
    assert ours["true_calls"] > rates(method=Limma, **options)["true_calls"]


def test_one_sided_changes_do_not_drag_the_other_genes_along():
    assert rates(2, n_donors=30, fraction_changed=0.3, fraction_up=0.9)["fdr"] <= 0.06


def test_noise_that_cell_types_share_is_not_called():
    assert rates(10, fraction_changed=0, donor_sharing=0.9, n_donors=4)["fdr"] <= 0.06


def test_couplings_follow_the_structure_of_the_effects():
    def fit(**options):
        study = make_cohort(pseudobulk=True, n_cell_types=6, n_genes=2000, **options)
        return MRFDifferentialExpression(gene_network=study.gene_network).fit(study.adata)

    shared, scattered = fit(), fit(sharing=0, clustered=False)
    assert shared.converged_
    assert shared.beta_cell_ > max(5 * scattered.beta_cell_, 0.5)
    assert shared.beta_gene_ > max(5 * scattered.beta_gene_, 0.5)
    assert shared.trace_.iloc[-1]["beta_cell"] == shared.beta_cell_


def test_a_single_knocked_out_gene_is_found():
    adata = make_cohort(pseudobulk=True, n_donors=(4, 3), fraction_changed=0).adata
    gene = np.argsort(adata.X.sum(axis=0))[-200]
    adata.X[(adata.obs["condition"] == "case").to_numpy(), gene] //= 30
    calls = MRFDifferentialExpression().fit(adata).results_.query("significant")
    assert calls["gene"].tolist() == [adata.var_names[gene]] * 4
    assert (calls["z"] < 0).all()


@pytest.mark.parametrize("inference", ["calibrated", "published"])
def test_finds_the_interferon_response(shared, inference):
    cells = ad.read_h5ad(shared / "data/kang2018_pbmc.h5ad")
    method = MRFDifferentialExpression(inference=inference, design="~ donor + condition")
    up = method.fit(cells).results_.query("significant and z > 0")
    for cell_type in ("CD14 Mono", "CD4 T"):
        assert {"ISG15", "IFI6", "IFIT1"} <= set(up["gene"][up["cell_type"] == cell_type])
