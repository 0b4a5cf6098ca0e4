import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skde import CalibratedTest, Dream, EdgeR, Limma, MRFDifferentialExpression, TTest
from skde.metrics import evaluate
from skde.simulation import make_cohort
from tests.studies import make_cells


@pytest.fixture(scope="module")
def study():
    return make_cohort(pseudobulk=True, n_donors=4)


@pytest.mark.parametrize("inference", ["calibrated", "published"])
@pytest.mark.parametrize("evidence", [Limma(weights="trend"), EdgeR(), TTest()], ids=str)
def test_the_evidence_is_reported_as_its_method_gives_it(study, evidence, inference):
    method = MRFDifferentialExpression(evidence=evidence, inference=inference, max_iter=30)
    found, own = method.fit(study.adata).results_, evidence.fit(study.adata).results_
    columns = ["pvalue", "log2_fold_change"]
    assert_allclose(found[["evidence_z", *columns]], own[["z", *columns]])


def test_evidence_is_tunable_but_takes_no_shared_parameters(study):
    method = MRFDifferentialExpression(evidence=Limma())
    before = method.fit(study.adata).results_["posterior"]
    after = method.set_params(evidence__weights="trend").fit(study.adata).results_["posterior"]
    assert not before.equals(after)
    with pytest.raises(ValueError, match="Set 'reference' on MRFDifferentialExpression"):
        method.set_params(evidence__reference="case").fit(study.adata)
    with pytest.raises(ValueError, match="no covariates"):
        MRFDifferentialExpression(evidence=TTest(), design="~ donor + condition").fit(study.adata)


def test_a_long_table_equals_its_z_scores_and_gains_on_them(study):
    limma = Limma().fit(study.adata).results_
    method = MRFDifferentialExpression(evidence="precomputed", gene_network=study.gene_network)
    long = method.fit(limma[["cell_type", "gene", "pvalue", "log2_fold_change"]]).results_
    wide = method.fit(limma.pivot(index="cell_type", columns="gene", values="z")).results_
    assert_allclose(long["padj"], wide["padj"], atol=1e-6)
    assert_allclose(long["log2_fold_change"], limma["log2_fold_change"])
    assert evaluate(long, study)["fdr"] <= 0.06
    assert evaluate(long, study)["auroc"] > evaluate(limma, study)["auroc"]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((2, 200)), "takes a DataFrame"),
        (pd.DataFrame([[np.inf, 1.0]]), "infinity"),
        (pd.DataFrame(np.linspace(-3, 3, 900).reshape(300, 3)), "Transpose"),
        (pd.DataFrame({"cell_type": ["B"], "gene": ["a"], "pval": [0.1]}), "Did you mean 'pval'"),
        (
            pd.DataFrame(
                {"cell_type": "B", "gene": ["a", "a"], "pvalue": 1, "log2_fold_change": 1}
            ),
            "twice",
        ),
        (
            pd.DataFrame({"cell_type": "B", "gene": ["a"], "pvalue": 7, "log2_fold_change": 1}),
            "outside 0 to 1",
        ),
    ],
)
def test_bad_precomputed_evidence_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        MRFDifferentialExpression(evidence="precomputed").fit(X)


def test_precomputed_evidence_refuses_what_cannot_apply():
    z = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 300)))
    with pytest.raises(ValueError, match="'design' cannot apply"):
        MRFDifferentialExpression(evidence="precomputed", design="~ condition").fit(z)


def test_precomputed_evidence_keeps_a_massive_response(shared):
    limma = Limma().fit(ad.read_h5ad(shared / "data/kang2018_pbmc.h5ad")).results_
    found = MRFDifferentialExpression(evidence="precomputed").fit(limma).results_
    both = limma.query("significant").merge(found, on=["cell_type", "gene"])
    assert both["significant_y"].mean() > 0.9


def test_too_few_genes_give_the_evidences_own_result():
    cells = make_cells()[:, 8:23].copy()
    with pytest.warns(UserWarning, match="evidence's own"):
        method = MRFDifferentialExpression().fit(cells)
    assert_allclose(method.results_["padj"], CalibratedTest().fit(cells).results_["padj"])
    assert np.isnan(method.beta_cell_)
    assert not method.converged_


def test_each_contrast_has_its_own_couplings():
    method = MRFDifferentialExpression().fit(make_cells(levels=("a", "b", "c")))
    assert method.beta_cell_.index.tolist() == ["b vs a", "c vs a"]
    assert set(method.trace_["contrast"]) == {"b vs a", "c vs a"}


def test_the_cell_network_decides_who_is_heard(study):
    first, second, *others = study.adata.obs["cell_type"].unique()
    method = MRFDifferentialExpression(cell_network=[(first, second)]).fit(study.adata)
    spread = method.results_.groupby("cell_type")["prior"].std()
    assert (spread[[first, second]] > 0.05).all()
    alone = MRFDifferentialExpression(cell_network=None).fit(study.adata).results_
    unheard = alone["cell_type"].isin(others)
    pd.testing.assert_frame_equal(method.results_[unheard], alone[unheard], check_exact=True)
    with pytest.raises(ValueError, match="Did you mean 'complete'"):
        method.set_params(cell_network="compete").fit(study.adata)


def test_p_values_given_as_z_scores_are_refused():
    pvalues = pd.DataFrame(np.random.default_rng(0).random((3, 300)))
    with pytest.raises(ValueError, match="If these are p-values"):
        MRFDifferentialExpression(evidence="precomputed").fit(pvalues)


@pytest.mark.parametrize("evidence", [Limma(), Dream()], ids=str)
def test_a_massive_response_keeps_its_calls_and_their_signs(shared, evidence):
    cells = ad.read_h5ad(shared / "data/kang2018_pbmc.h5ad")
    own = evidence.fit(cells).results_.query("significant")
    calls = MRFDifferentialExpression(evidence=evidence).fit(cells).results_.query("significant")
    assert (calls["z"] * calls["log2_fold_change"] > 0).all()
    assert (calls["z"] < 0).sum() > 0.8 * (own["z"] < 0).sum()
    assert (calls["z"] > 0).sum() > 0.8 * (own["z"] > 0).sum()
