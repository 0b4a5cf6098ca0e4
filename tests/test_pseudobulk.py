import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from skde import Limma, PseudoBulk
from skde.data import aggregate
from tests.studies import make_cells

KEYS = ["condition", "sample", "cell_type"]


@pytest.fixture
def adata():
    adata = make_cells(n_genes=30)
    return adata[np.random.default_rng(0).permutation(adata.n_obs)[:200]].copy()


def grouped(adata):
    return adata.to_df().astype(float).groupby([adata.obs[key] for key in KEYS], sort=False)


@pytest.mark.parametrize(
    ("scale", "how"), [("counts", "sum"), ("normalized", "mean"), ("log", "mean")]
)
def test_counts_are_summed_and_other_scales_averaged_in_order_of_appearance(adata, scale, how):
    adata.X = adata.X.astype(float).log1p() if scale == "log" else adata.X
    bulk = PseudoBulk(input_scale=scale, min_cells=1).fit_transform(adata)
    expected = grouped(adata).agg(how)
    np.testing.assert_allclose(bulk, expected, rtol=1e-14)
    assert [row[:3] for row in bulk.index] == list(expected.index)
    assert list(bulk.columns) == list(adata.var_names)


def test_the_index_keeps_the_columns_that_are_constant(adata):
    adata.obs["depth"] = np.arange(adata.n_obs)
    adata.obs["clones"] = [[1]] * adata.n_obs
    adata.obs["bmi"] = adata.obs["age"].mask(adata.obs["pair"] == "p0")
    index = PseudoBulk(min_cells=1).fit_transform(adata).index.to_frame(index=False)
    assert list(index) == [*KEYS, "n_cells", "pair", "age", "bmi"]
    assert list(index["n_cells"]) == list(grouped(adata).size())
    assert list(index["age"]) == list(adata.obs.groupby(KEYS, sort=False)["age"].first())


def test_small_pseudobulks_are_dropped_and_listed(adata):
    sizes, step = grouped(adata).size(), PseudoBulk(min_cells=13)
    assert len(step.fit_transform(adata)) == (sizes >= 13).sum() < len(sizes)
    dropped = list(zip(step.skipped_["sample"], step.skipped_["cell_type"], strict=True))
    assert dropped == [row[1:] for row in sizes.index[sizes < 13]]
    with pytest.raises(ValueError, match=r"the most is 15\. Lower min_cells"):
        PseudoBulk(min_cells=16).fit_transform(adata)


def test_a_sample_id_in_two_conditions_stays_two_samples(adata):
    found = PseudoBulk(sample_key="pair").fit_transform(adata)
    np.testing.assert_array_equal(found, PseudoBulk().fit_transform(adata))


def test_its_output_passes_through_again_or_sums_further(adata):
    bulk = PseudoBulk(min_cells=1).fit_transform(adata)
    pd.testing.assert_frame_equal(PseudoBulk().fit_transform(bulk), bulk)
    merged = (PseudoBulk(cell_type_key=None).fit_transform(X) for X in (bulk, adata))
    pd.testing.assert_frame_equal(*merged)


def test_its_output_can_be_sliced_and_reordered(adata):
    bulk = PseudoBulk().fit_transform(adata)
    expected = Limma().fit(bulk).results_.query("cell_type == 'T'")["z"]
    one_type = bulk.xs("T", level="cell_type")
    for X in (one_type, one_type.reorder_levels(one_type.index.names[::-1]), one_type[::-1]):
        np.testing.assert_allclose(Limma().fit(X).results_["z"], expected)


def test_without_sample_ids_it_offers_pools(adata):
    del adata.obs["sample"]
    for arguments in ([adata], [adata.X, adata.obs["condition"]]):
        with pytest.raises(ValueError, match=r"n_pools=10.*not biological replicates"):
            PseudoBulk().fit_transform(*arguments)


def test_pools_are_even_seeded_and_within_condition_and_cell_type(adata):
    a, again, b = (PseudoBulk(n_pools=3, random_state=s).fit_transform(adata) for s in (0, 0, 1))
    assert a.equals(again) and not np.array_equal(a.sort_index(), b.sort_index())
    within = ["condition", "cell_type"]
    sizes = a.index.to_frame(index=False).groupby(within, observed=True)["n_cells"]
    assert set(sizes.size()) == {3} and (sizes.max() - sizes.min()).max() <= 1
    totals = adata.to_df().groupby([adata.obs[key] for key in within]).sum()
    np.testing.assert_array_equal(a.groupby(within, observed=True).sum(), totals)


def test_pools_of_one_donor_a_condition_can_be_tested(adata):
    adata.obs["donor"] = adata.obs["condition"]
    results = Limma().fit(PseudoBulk(n_pools=3).fit_transform(adata)).results_
    assert set(results["n_test"]) == {3}


def test_transform_checks_the_genes(adata):
    with pytest.raises(NotFittedError):
        PseudoBulk().transform(adata)
    step = PseudoBulk().fit(adata)
    pd.testing.assert_frame_equal(step.transform(adata), PseudoBulk().fit_transform(adata))
    assert list(step.get_feature_names_out()) == list(adata.var_names)
    with pytest.raises(ValueError, match="X has 29 features"):
        step.transform(adata[:, 1:])
    with pytest.raises(ValueError, match="feature names should match"):
        step.transform(adata[:, ::-1])


def test_too_many_sums_are_refused(adata, monkeypatch):
    monkeypatch.setattr(aggregate, "DENSE_VALUES", 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        PseudoBulk().fit_transform(adata)


@pytest.mark.parametrize("options", [{"min_cells": -1}, {"n_pools": 0}, {"input_scale": "tpm"}])
def test_bad_parameters_are_named(adata, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PseudoBulk(**options).fit_transform(adata)
