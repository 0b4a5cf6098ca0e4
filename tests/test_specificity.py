import pickle

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import skde
from tests.common.methods import make, over
from tests.studies import make_cells


def study(seed=0, alike=0.0, own=0.0, depth=1.0):
    """Three types with mostly the same donor noise. Genes 0-99 change alike, 100-119 in A."""
    rng = np.random.default_rng(seed)
    kind, donor = np.divmod(np.arange(48), 16)
    logs = rng.normal(0, 0.3, (16, 1000))[donor] + rng.normal(0, 0.1, (48, 1000))
    logs[donor >= 8, :100] += alike * np.resize([1, -1], 100)
    logs[(donor >= 8) & (kind == 0), 100:120] += own
    depths = np.where(kind == 2, depth, 1)[:, None]
    counts = rng.poisson(rng.lognormal(5.5, 0.5, 1000) * np.exp(logs) * depths)
    obs = {"sample": donor, "condition": np.where(donor < 8, "a", "b"), "cell_type": kind}
    obs = pd.DataFrame(obs).astype(str).replace({"cell_type": dict(zip("012", "ABC", strict=True))})
    return ad.AnnData(
        counts, obs.rename(index=str), pd.DataFrame(index=[f"g{i}" for i in range(1000)])
    )


@over(["mrf", "rankcomp", "limma", "edger", "deseq2"])
def test_it_finds_the_genes_that_change_in_one_type_alone(name):
    table = make(name).fit(study(alike=1, own=1)).compare_cell_types()
    called = set(table.query("cell_type == 'A' and significant")["gene"].str[1:].astype(int))
    assert len(called & set(range(100, 120))) >= 17 and len(called - set(range(100, 120))) <= 2


def test_large_changes_that_are_alike_do_not_differ_by_depth():
    method = skde.CalibratedTest(n_jobs=1)
    tables = (method.fit(study(seed, 3, depth=0.01)).compare_cell_types() for seed in range(5))
    assert sum(table["significant"].sum() for table in tables) <= 1


def test_shared_donors_make_the_difference_more_precise():
    shared, apart = study(), study()
    apart.obs["sample"] += apart.obs["cell_type"]
    de = skde.Limma().fit(apart)
    table, own = de.compare_cell_types("B"), de.results_.set_index("cell_type")
    assert list(table["cell_type"].unique()) == ["A", "C"]
    a, b = (own.loc[name, ["log2_fold_change", "lfc_se"]].to_numpy().T for name in "AB")
    np.testing.assert_allclose(table["log2_fold_change"][:1000], a[0] - b[0])
    assert (table["lfc_se"][:1000] >= np.hypot(a[1], b[1]) - 1e-9).all()
    together = skde.Limma().fit(shared).compare_cell_types("B")
    assert (together["lfc_se"] / table["lfc_se"]).median() < 0.7
    assert (together["lfc_se"] / table["lfc_se"]).min() > 0.499  # however alike the residuals
    assert 0.6 < together["z"].std() < 1.05


@pytest.mark.parametrize(
    "method",
    [
        skde.Limma(design="~ pair + condition", min_log2_fold_change=0.1),
        skde.Limma(unit="cell"),
        skde.Dream(design="~ condition + (1|pair)"),
        skde.MRFDifferentialExpression(n_factors=1, reference="rest"),
    ],
    ids=str,
)
def test_other_designs(method):
    table = method.fit(make_cells(levels=("a", "b", "c"))).compare_cell_types()
    assert table["contrast"].equals(method.results_["contrast"])
    assert table["z"].notna().mean() > 0.8 and table["significant"].mean() < 0.01


def test_what_cannot_be_compared():
    cells = make_cells()
    de = skde.Limma().fit(cells)
    for fit, reference, message in [
        (skde.Limma(cell_type_key=None).fit(cells), "rest", "tested in two of them"),
        (skde.Wilcoxon().fit(cells), "rest", "needs standard errors"),
        (de, "NK", "reference cell type"),
        (pickle.loads(pickle.dumps(de)), "rest", "Fit again"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.compare_cell_types(reference)
