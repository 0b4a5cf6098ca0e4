from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import skde
from skde import Limma, Pipeline, PseudoBulk, TTest
from skde.simulation import audit, compare, make_cohort, shuffle_conditions
from tests.studies import make_cells

cohort = partial(make_cohort, n_genes=300, n_cell_types=2, pseudobulk=True)
RATES = ["false_calls", "true_calls", "fdr", "power"]


def run(methods, *data, repeats=3, **options):
    table = audit(methods, *data, repeats=repeats, n_jobs=1, **options)
    assert set(table["error"]) == {""}
    return table.set_index(["scenario", "method"])


def test_it_tells_pseudoreplication_from_a_sound_method():
    methods = {
        "samples": Limma(),
        "cells": TTest(unit="cell"),
        "no ids": TTest(unit="cell", sample_key=None),
        "pools": Pipeline([PseudoBulk(n_pools=10, min_cells=1), Limma()]),
    }
    table = run(methods, cohort(pseudobulk=False, n_cells=40).adata)
    assert table.index.tolist() == [
        (s, m) for s in ("null", "shared", "scattered") for m in methods
    ]
    assert table.loc["shared", "fdr_exceeded"].tolist() == [False, True, True, True]
    assert (table.loc["null", "false_calls"] > 10).tolist() == [False, True, True, True]
    assert table.loc[("shared", "samples"), "power"] > 0.3


@pytest.mark.parametrize("design", [{"n_donors": (5, 7)}, {"paired": True, "n_donors": 5}])
def test_the_real_effect_changes_neither_false_calls_nor_power(design):
    def audited(fraction):
        study = cohort(fraction_changed=fraction, effect_size=3, mean_count=20, **design)
        return run(Limma(design=study.design), study.adata, repeats=8)

    quiet, strong = audited(0), audited(0.3)
    assert strong.loc["null", "false_calls"].item() < 2
    assert strong["power"][1:].mean() == pytest.approx(quiet["power"][1:].mean(), abs=0.06)


def test_it_agrees_with_fresh_cohorts():
    options = {"n_genes": 600, "mean_count": 20, "n_donors": 8}
    simulated = compare(Limma(), partial(cohort, sharing=0, **options), repeats=8, n_jobs=1)
    audited = run(Limma(), cohort(**options).adata, repeats=8).loc["scattered"]
    assert audited["power"].item() == pytest.approx(simulated["tpr"].item(), abs=0.05)
    assert audited["fdr"].item() == pytest.approx(simulated["fdr"].item(), abs=0.03)


def test_keys_layers_and_containers_give_one_answer():
    adata = cohort(pseudobulk=False, n_cells=15).adata
    expected = run(Limma(), adata, repeats=2)[RATES].to_numpy()
    keys = {"condition_key": "group", "sample_key": "library", "cell_type_key": "cluster"}
    obs = adata.obs.rename(columns={key.removesuffix("_key"): name for key, name in keys.items()})
    renamed = ad.AnnData(adata.X.log1p(), obs, adata.var, layers={"counts": adata.X})
    for method, *data in [
        (Limma(layer="counts", **keys), renamed),
        (Pipeline([PseudoBulk(layer="counts", **keys), Limma()]), renamed),
        (Limma(), adata.X, adata.obs),
    ]:
        np.testing.assert_array_equal(run(method, *data, repeats=2)[RATES], expected)
    bulk = PseudoBulk(layer="counts", min_cells=0, **keys).fit_transform(renamed)
    expected = run(Limma(min_cells=0), adata, repeats=2)[RATES]
    pd.testing.assert_frame_equal(run(Limma(), bulk, repeats=2)[RATES], expected)


def test_each_method_keeps_its_own_min_cells():
    adata = cohort(pseudobulk=False, n_cells=15, n_donors=8).adata
    methods = {"all": Limma(min_cells=1), "large": Limma(min_cells=14)}
    together = run(methods, adata).loc["shared", "power"]
    assert together["large"] < 0.8 * together["all"]
    assert run(methods["large"], adata).loc["shared", "power"].item() == together["large"]


@pytest.mark.parametrize(
    "method",
    [
        Limma(reference="b"),
        Limma(reference="rest"),
        Limma(contrast=("condition", "a", "c")),
        Limma(contrast="omnibus"),
        Limma(design="~ pair + condition"),
        Limma(design="~ age + condition"),
        Limma(design="~ condition + sex", contrast="sex"),
        skde.Dream(design="~ condition + (1|pair)"),
    ],
    ids=str,
)
def test_effects_go_where_the_contrast_looks(method):
    adata = make_cells(levels=list("abc"), n_donors=6, cell_types=["B"])
    adata.obs["sex"] = np.where(adata.obs["pair"] < "p3", "f", "m")
    method.set_params(filter_genes=False)  # what the filter drops depends on the group sizes
    shared = run(method, adata, repeats=2, effect_size=2, fraction_changed=0.2).loc["shared"]
    assert shared["power"].item() > 0.85
    assert shared["fdr"].item() < 0.2


def test_one_condition_independent_rows_and_networks():
    assert (
        run(Limma(), make_cells(levels=["ctrl"], n_donors=10)).loc["shared", "power"].item() > 0.3
    )
    study = cohort(n_cell_types=1)
    vector = study.adata.obs["condition"].to_numpy()
    assert run(Limma(), study.adata.X, vector).loc["shared", "power"].item() > 0.3
    mrf = skde.MRFDifferentialExpression
    given = run(mrf(), study.adata, gene_network=study.gene_network, repeats=1)
    own = run(mrf(gene_network=study.gene_network), study.adata, repeats=1)
    pd.testing.assert_frame_equal(given[RATES], own[RATES])


def test_the_cache_follows_the_data(tmp_path):
    adata = cohort().adata
    first = run(Limma(), adata, repeats=1, cache=tmp_path)
    pd.testing.assert_frame_equal(run(Limma(), adata, repeats=1, cache=tmp_path), first)
    adata.X[0, 0] += 1
    run(Limma(), adata, repeats=1, cache=tmp_path)
    assert len(list(tmp_path.rglob("*.json"))) == 6


@pytest.mark.parametrize(
    ("method", "cells", "message"),
    [
        (Limma(), {"n_donors": 1}, "Too few donors"),
        (Limma(), {"n_donors": 2}, "Too few donors.*ctrl has 2, stim has 2.*3 different splits"),
        (Limma(design="~ pair + condition"), {"n_donors": 2}, "Too few donors"),
        (Limma(design="~ age", contrast="age"), {}, "comparison of groups"),
        (Limma(condition_key="conditon"), {}, "Did you mean 'condition'"),
        (Limma(min_cells=100), {}, "min_cells=100"),
        (PseudoBulk(), {}, "one of skde's methods"),
    ],
)
def test_bad_input(method, cells, message):
    with pytest.raises(ValueError, match=message):
        audit(method, make_cells(**cells), repeats=1, n_jobs=1)


def test_nothing_leaks_through_a_cell_type_that_few_samples_have_enough_of():
    study = cohort(pseudobulk=False, n_cell_types=1, n_donors=5, effect_size=4, mean_count=5)
    obs = study.adata.obs
    tiny = obs["sample"].isin([f"sample{i:02}" for i in (1, 2, 3, 6, 7, 8)])
    adata = study.adata[~tiny | (obs.groupby("sample", observed=True).cumcount() < 2)]
    assert Limma().fit(adata).get_support().sum() > 20
    null = shuffle_conditions(adata, remove_effect=True).adata
    null.obs["condition"] = null.obs["real_condition"]  # the worst shuffle that there could be
    assert Limma().fit(null).get_support().sum() <= 1


@pytest.mark.parametrize("name", ["kang2018_bcells", "kang2018_pbmc"])
def test_interferon_does_not_leak_into_the_null(shared, name):
    adata = ad.read_h5ad(shared / "data" / f"{name}.h5ad")
    method = Limma(design="~ donor + condition")
    assert method.fit(adata).results_["significant"].sum() > 300
    assert run(method, adata, repeats=3).loc["null", "false_calls"].item() < 3


def test_rare_genes_are_spiked_too():
    adata = cohort(n_cell_types=1).adata
    adata.X = np.array(adata.to_df())
    adata.X[:, 100:] = np.random.default_rng(0).poisson(1, (adata.n_obs, 200))
    rows = audit(Limma(), adata, repeats=2, effect_size=3, per_repeat=True, n_jobs=1)
    rows = rows.query("scenario != 'null'")
    assert (rows["true_calls"] / rows["power"]).between(25, 35).all()  # a tenth of all 300
