"""Where labels come from, and the tables that are refused because they would mislead."""

import numpy as np
import pandas as pd
import pytest

from skde import Dream, Limma, PseudoBulk
from skde.data.labels import combine_codes, resolve_labels
from skde.model_selection import SampleSplit
from skde.simulation import make_cohort
from tests.studies import make_cells


@pytest.fixture
def adata():
    return make_cells(n_genes=40)


def assert_same(a, b, columns=("z", "n_test", "n_reference")):
    pd.testing.assert_frame_equal(a.results_[list(columns)], b.results_[list(columns)])


def test_obs_a_table_and_vectors_agree(adata):
    adata = adata[adata.obs["cell_type"] == "B"].copy()
    obs, expected = adata.obs, Limma().fit(adata)
    assert set(expected.results_["n_test"]) == {4}
    assert_same(Limma().fit(adata.X, obs), expected)
    assert_same(Limma().fit(adata.to_df(), obs.drop(columns="sample"), obs["sample"]), expected)
    for kind in (list, tuple, np.array, pd.Series, pd.Categorical):
        found = Limma().fit(adata.X, kind(obs["condition"]), groups=kind(obs["sample"]))
        assert_same(found, expected)
        assert set(found.results_["cell_type"]) == {"all"}


def test_a_bare_vector_makes_rows_independent(adata):
    found = Limma(filter_genes=False).fit(adata.X, adata.obs["condition"])
    assert set(found.results_["n_test"]) == {120}


def test_y_and_groups_replace_columns_of_obs_without_changing_it(adata):
    before = adata.obs.copy()
    table = resolve_labels(adata, adata.obs["pair"], adata.obs["age"]).table
    assert list(table["condition"]) == list(before["pair"])
    assert list(table["sample"]) == list(before["age"])
    pd.testing.assert_frame_equal(adata.obs, before)


def test_named_rows_are_matched_by_name(adata):
    shuffled = adata.obs.sample(frac=1, random_state=0)
    assert_same(Limma().fit(adata.to_df(), shuffled), Limma().fit(adata))


def test_names_that_half_match_in_another_order_are_refused(adata):
    renamed = adata.obs.rename(index={"cell7": "cell7-1"})
    assert_same(Limma().fit(adata.to_df(), renamed), Limma().fit(adata))
    with pytest.raises(ValueError, match="another order than X, but lacks 'cell7'"):
        Limma().fit(adata.to_df(), renamed[::-1])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        (["a", "b"], "X has 4 rows but y has 2"),
        (np.zeros((4, 2)), "1d array"),
        ([None] * 4, "No row has a value"),
        (pd.DataFrame(np.zeros((4, 2)), columns=["condition"] * 2), "more than one column"),
    ],
)
def test_unusable_y(y, message):
    with pytest.raises(ValueError, match=message):
        resolve_labels(np.ones((4, 3)), y)


def test_a_table_without_samples_needs_the_user_to_say_so(adata):
    adata.obs = adata.obs.rename(columns={"sample": "Sample_ID"})
    with pytest.raises(ValueError, match=r"Did you mean 'Sample_ID'.*sample_key=None.*unit='cell'"):
        Limma().fit(adata)
    for fix, n in [
        ({"sample_key": "Sample_ID"}, 4),
        ({"sample_key": None}, 60),
        ({"unit": "cell"}, 60),
    ]:
        assert set(Limma(filter_genes=False, **fix).fit(adata).results_["n_test"]) == {n}


def test_cells_are_not_summed_over_unmentioned_cell_types(adata):
    adata.obs = adata.obs.rename(columns={"cell_type": "celltype"})
    for estimator in (Limma().fit, PseudoBulk().fit_transform):
        with pytest.raises(ValueError, match=r"Did you mean 'celltype'.*cell_type_key=None"):
            estimator(adata)
    assert set(Limma(cell_type_key="celltype").fit(adata).results_["cell_type"]) == {"B", "T"}
    assert set(Limma(cell_type_key=None).fit(adata).results_["cell_type"]) == {"all"}


def test_bulk_samples_need_neither_cell_types_nor_min_cells(adata):
    counts = adata.to_df().groupby(adata.obs["sample"]).sum()
    obs = adata.obs.groupby("sample", as_index=False)[["condition"]].first()
    found = Limma().fit(counts, obs)
    assert_same(found, Limma(cell_type_key=None).fit(adata))


@pytest.mark.parametrize(
    ("key", "typed", "near"),
    [
        ("condition_key", "Condition", "condition"),
        ("sample_key", "samples", "sample"),
        ("cell_type_key", "cell.type", "cell_type"),
    ],
)
def test_a_missing_column_gets_its_near_matches(adata, key, typed, near):
    with pytest.raises(ValueError, match=f"'{typed}'. Did you mean '{near}'"):
        Limma(**{key: typed}).fit(adata)


def test_cell_types_can_be_the_condition(adata):
    options = {"cell_type_key": None, "condition_key": "cell_type"}
    found = Limma(**options, design="~ sample + cell_type").fit(adata)
    bulk = PseudoBulk(**options).fit_transform(adata)
    assert_same(Limma(design="~ sample + cell_type").fit(bulk), found)
    assert found.results_.loc[0, ["contrast", "cell_type", "n_test"]].tolist() == [
        "T vs B",
        "all",
        8,
    ]


def test_a_sample_id_under_several_conditions_needs_a_design(adata):
    with pytest.raises(ValueError, match=r"'~ pair \+ condition'.*'~ condition'"):
        Limma(sample_key="pair").fit(adata)
    assert_same(Limma(sample_key="pair", design="~ condition").fit(adata), Limma().fit(adata))
    paired = (Limma(sample_key=key, design="~ pair + condition") for key in ("pair", "sample"))
    assert_same(*(method.fit(adata) for method in paired))


@pytest.mark.parametrize("donor", ["donor", "Donor", "DONOR "])
def test_several_samples_of_a_donor_in_a_condition_need_a_design(adata, donor):
    adata.obs[donor] = pd.factorize(adata.obs["sample"])[0] // 2
    with pytest.raises(ValueError, match=rf"sample_key='{donor}'.*Dream"):
        Limma().fit(adata)
    assert set(Limma(sample_key=donor).fit(adata).results_["n_test"]) == {2}


def test_a_donor_may_have_a_sample_for_each_sorted_cell_type(adata):
    expected = Limma().fit(adata)
    adata.obs["donor"] = adata.obs["sample"]
    adata.obs["sample"] += adata.obs["cell_type"]
    assert_same(Limma().fit(adata), expected)


@pytest.mark.parametrize("key", ["condition", "sample", "cell_type"])
def test_rows_without_a_label_are_dropped_and_counted(adata, key):
    expected = Limma().fit(adata[3:])
    adata.obs.loc[["cell0", "cell1", "cell2"], key] = [None, np.nan, " "]
    found = Limma().fit(adata)
    assert_same(found, expected)
    assert found.skipped_["reason"].tolist() == [f"3 rows dropped: no value in the column {key!r}"]


def test_labels_are_never_joined_into_one_string():
    obs = pd.DataFrame({"condition": 1, "sample": ["a_b", "a"], "cell_type": ["c", "b_c"]})
    obs["cell_type"] = pd.Categorical(obs["cell_type"], ["NK/T", "c", "b_c"])
    bulk = PseudoBulk().fit_transform(np.eye(2), obs)
    assert list(bulk.index) == [(1, "a_b", "c", 1), (1, "a", "b_c", 1)]


def test_combine_codes_numbers_rows_in_order_of_appearance():
    codes, first = combine_codes(pd.DataFrame({"a": list("zazza"), "b": [1, 1, None, 1, 1]}))
    assert (codes.tolist(), first.tolist()) == ([0, 1, 2, 0, 1], [0, 1, 2])


@pytest.mark.parametrize("name", ["donor", "Donor", "DONOR "])
def test_every_reader_of_donors_finds_the_same_column(name):
    adata = make_cohort(n_genes=60, n_cell_types=1, paired=True, pseudobulk=True).adata
    adata.obs[name] = adata.obs.pop("donor").cat.codes
    assert resolve_labels(adata).donor == name
    assert resolve_labels(adata, donor_key=None).donor is None
    expected = Dream(design=f"~ condition + (1|`{name}`)").fit(adata).results_
    pd.testing.assert_frame_equal(Dream().fit(adata).results_, expected)
    for train, test in SampleSplit().split(adata):
        assert set(adata.obs[name].iloc[train]).isdisjoint(adata.obs[name].iloc[test])
