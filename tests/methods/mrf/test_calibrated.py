import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skde import CalibratedTest, Limma, MRFDifferentialExpression, RankCompV3
from skde.methods.calibrated.variance import Evidence
from skde.methods.mrf.calibrated import _quiet_correlation
from skde.metrics import evaluate
from skde.simulation import make_cohort, make_network_study


def rates(repeats=8, method=MRFDifferentialExpression, scope="cell_type", **options):
    found = []
    for seed in range(repeats):
        study = make_cohort(**{"pseudobulk": True, "n_cell_types": 6} | options, random_state=seed)
        estimator = method(design=study.design, fdr_scope=scope)
        if method is MRFDifferentialExpression:
            estimator.set_params(gene_network=study.gene_network)
        found.append(evaluate(estimator.fit(study.adata), study, fdr_scope=scope))
    return pd.DataFrame(found).mean()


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


@pytest.mark.parametrize("method", [MRFDifferentialExpression, RankCompV3, CalibratedTest])
def test_q_values_do_not_depend_on_alpha_and_have_no_shelf(method):
    adata = make_cohort(pseudobulk=True, effect_size=(0.5, 3)).adata
    loose, strict = (method(alpha=alpha).fit(adata).results_ for alpha in (0.2, 0.001))
    assert_allclose(loose["padj"], strict["padj"], rtol=0)
    calls = loose.query("padj < 0.05")
    assert calls["padj"].min() < 1e-5
    assert calls["padj"].round(12).value_counts().max() <= 2


def test_rare_genes_are_tested_and_found(shared):
    cells = ad.read_h5ad(shared / "data/kang2018_pbmc.h5ad")
    found = MRFDifferentialExpression(design="~ donor + condition").fit(cells).results_
    padj = found.query("cell_type == 'CD4 T'").set_index("gene")["padj"]
    assert (padj[["CXCL10", "XAF1", "EIF2AK2"]] < 0.05).all()
    assert padj["ISG15"] < 1e-6
    heart = ad.read_h5ad(shared / "data/kuppe2022_heart.h5ad")
    calls = MRFDifferentialExpression().fit(heart).results_.query("significant")
    assert "POSTN" in set(calls["gene"][calls["cell_type"] == "Fib"])


def test_sensitivity_on_the_papers_simulation():
    study = make_network_study(n_cell_types=6)
    networks = {"gene_network": study.gene_network, "cell_network": study.cell_network}
    method = MRFDifferentialExpression(fdr_scope="study", **networks).fit(study.adata)
    assert evaluate(method, study, fdr_scope="study")["tpr"] > 0.78


@pytest.mark.parametrize("correlation", [0, 0.3, 0.6])
def test_the_correlation_of_bare_z_scores_is_that_of_their_noise(correlation):
    rng = np.random.default_rng(0)
    z = rng.multivariate_normal(np.zeros(6), np.where(np.eye(6), 1, correlation), 20_000)
    z[:2000] += 4
    evidence = Evidence(z, *np.ones((5, *z.shape)))
    assert _quiet_correlation(evidence) == pytest.approx(correlation, abs=0.12)


def test_the_samplers_parameters_are_refused():
    adata = make_cohort(pseudobulk=True, n_genes=100).adata
    with pytest.raises(ValueError, match="n_sweeps and burn_in"):
        MRFDifferentialExpression(n_sweeps=100).fit(adata)


@pytest.mark.parametrize("change", ["swapped sides", "own sample ids"])
def test_fdr_holds_when_cell_types_share_donors_but_no_sample_labels(change):
    rates = []
    for seed in range(5):
        study = make_cohort(pseudobulk=True, n_cell_types=6, n_genes=2000, random_state=seed)
        obs, truth = study.adata.obs, study.truth
        del obs["donor"]
        if change == "swapped sides":
            half = obs["cell_type"].unique()[::2]
            swap = obs["cell_type"].isin(half)
            obs.loc[swap, "condition"] = np.where(obs["condition"][swap] == "ctrl", "case", "ctrl")
            truth.loc[truth["cell_type"].isin(half), "log2_fold_change"] *= -1
        else:
            obs["sample"] = obs["sample"].astype(str) + obs["cell_type"].astype(str)
        method = MRFDifferentialExpression(design="~ condition").fit(study.adata)
        rates.append(evaluate(method, study, fdr_scope="cell_type")["fdr"])
    assert np.mean(rates) <= 0.06
