from functools import partial

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import skde
from skde import Limma, Pipeline, PseudoBulk, TTest
from skde.simulation import make_cohort, replicate, summarize

cohort = partial(make_cohort, n_genes=300, n_cell_types=2, n_donors=10, pseudobulk=True)


def run(methods, *data, repeats=2, **options):
    table = replicate(methods, *data, repeats=repeats, n_jobs=1, **options)
    assert set(table["error"]) == {""}
    return table.set_index("method")


def watched(method, adata, **options):
    """Return the scores of one split, the rows that the method saw, and the judge's rows."""
    seen = []

    def fit(self, X):
        seen.append(X)
        return skde.DifferentialExpression.fit(self, X)

    spy = type("Spy", (type(method),), {"fit": fit})
    scores = run(spy(**method.get_params()), adata, repeats=1, judge=spy(), **options)
    return scores.iloc[0], *seen


def test_the_counts_are_those_of_two_fits_by_hand():
    scores, own, others = watched(Limma(alpha=0.4), cohort().adata, n_donors=3)
    assert own.obs.groupby("condition", observed=True)["donor"].nunique().tolist() == [3, 3]
    assert others.obs["donor"].nunique() == 14 and set(own.obs["donor"]).isdisjoint(
        others.obs["donor"]
    )
    calls = Limma(alpha=0.4).fit(own).results_.query("significant")
    products = calls["z"] * Limma().fit(others).results_["z"][calls.index]
    agree, disagree = (products > 0).sum(), (products < 0).sum()
    assert agree > disagree > 0
    expected = [len(calls), agree, disagree, agree - disagree, agree / (agree + disagree)]
    assert scores[["calls", "agree", "disagree", "net", "agreement"]].tolist() == expected


def test_false_calls_agree_half_the_time():
    adata = cohort(pseudobulk=False, n_cells=80, fraction_changed=0).adata
    scores = run(TTest(unit="cell"), adata, repeats=6).iloc[0]
    assert scores["calls"] > 50 and scores["agreement"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("column", ["donor", "matched"])
def test_pairs_stay_together(column):
    adata = cohort(paired=True).adata
    adata.obs = adata.obs.rename(columns={"donor": column})
    _, own, others = watched(Limma(design=f"~ {column} + condition"), adata)
    assert own.obs[column].nunique() == others.obs[column].nunique() == 5


def test_a_donor_under_any_name_stays_whole():
    rng, owner = np.random.default_rng(0), np.arange(48) // 3
    obs = pd.DataFrame({"sample": range(48), "condition": owner % 2, "origin": owner}).astype(str)
    means = 200 * rng.lognormal(0, 0.4, (16, 300))[owner]
    adata = AnnData(rng.poisson(means), obs.rename(index=str))
    _, own, others = watched(skde.Dream(), adata)
    assert own.obs["origin"].nunique() == others.obs["origin"].nunique() == 8


def test_designs_scales_and_inputs():
    adata = cohort(n_donors=12, effect_size=2).adata
    adata.obs["dose"] = (adata.obs["condition"] == "case") + adata.obs["donor"].factorize()[0] / 99
    adata.layers["log"] = np.log2(adata.to_df() + 0.7).to_numpy()
    methods = {
        "slope": Limma(design="~ dose", contrast="dose"),
        "mrf": skde.MRFDifferentialExpression(),
        "pipeline": Pipeline([PseudoBulk(), Limma()]),
        "log": Limma(layer="log", input_scale="log"),
        "reversed": Limma(reference="case"),
        "limma": Limma(),
    }
    table = run(methods, adata)
    assert list(table.index) == list(methods)
    assert (table["net"] > 20).all() and (table["agreement"] > 0.9).all()
    assert table["net"]["pipeline"] == table["net"]["reversed"] == table["net"]["limma"]
    assert run(Limma(), adata.to_df(), adata.obs)["net"].item() == table["net"]["limma"]


def test_repeats_are_kept_and_summarised(tmp_path):
    adata, options = cohort().adata, {"repeats": 3, "n_jobs": 1, "cache": tmp_path}
    rows = replicate(Limma(), adata, per_repeat=True, **options)
    assert rows["net"].nunique() > 1
    pd.testing.assert_frame_equal(summarize(rows), replicate(Limma(), adata, **options))
    assert replicate(Limma(), adata, n_donors=3, **options)["net"].item() < rows["net"].mean()


def test_no_calls_have_no_agreement():
    scores = run(Limma(alpha=1e-9), cohort(fraction_changed=0).adata).iloc[0]
    assert scores["net"] == 0 and np.isnan(scores["agreement"])


@pytest.mark.parametrize(
    ("n_donors", "options", "message"),
    [
        (3, {}, "ctrl has 3, case has 3"),
        (6, {"n_donors": 5}, "needs 5"),
        (6, {"n_donors": 1}, "n_donors"),
        (6, {"judge": "limma"}, "judge must be"),
    ],
)
def test_what_cannot_be_split_is_refused(n_donors, options, message):
    with pytest.raises(ValueError, match=message):
        replicate(Limma(), cohort(n_donors=n_donors).adata, **options)


def test_one_condition_is_refused():
    adata = cohort().adata
    table = replicate(Limma(), adata[adata.obs["condition"] == "ctrl"], repeats=1)
    assert table["failed"].item() == 1 and "ctrl" in table["error"].item()
