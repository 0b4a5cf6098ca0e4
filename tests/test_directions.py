import numpy as np
import pandas as pd
import pytest

from skde import Limma, MRFDifferentialExpression
from skde.directions import contrast_sides, directions
from skde.metrics import evaluate
from skde.plotting.selection import count_calls
from skde.simulation import make_cohort


def test_z_decides_and_a_fold_change_stands_in_for_it():
    table = pd.DataFrame({"z": [2, -2, np.nan], "log2_fold_change": [-1, np.nan, 1]})
    assert directions(table).tolist() == [1, -1, 0]
    assert directions(table.drop(columns="z")).tolist() == [-1, 0, 1]


def test_bare_z_scores_are_called_in_both_directions():
    z = np.random.default_rng(0).normal(size=(1, 400))
    z[0, :20], z[0, 20:30] = -9, 9
    de = MRFDifferentialExpression(evidence="precomputed").fit(pd.DataFrame(z).add_prefix("g"))
    counts = count_calls(de.results_).iloc[0]
    assert counts["down"] >= 20 and 10 <= counts["up"] < 20


@pytest.mark.parametrize("reference", ["ctrl", "case", "rest"])
def test_a_table_gives_the_same_sides_as_its_estimator(reference):
    de = Limma(reference=reference).fit(make_cohort(n_genes=50, pseudobulk=True).adata)
    sides = contrast_sides(de)[["test", "reference"]]
    assert set(sides["reference"]) == {reference}
    pd.testing.assert_frame_equal(contrast_sides(de.results_)[["test", "reference"]], sides)


def test_a_level_whose_name_reads_as_a_contrast_keeps_its_direction():
    study = make_cohort(n_genes=300, pseudobulk=True)
    expected = evaluate(Limma().fit(study.adata), study)
    obs = study.adata.obs
    obs["condition"] = obs["condition"].cat.rename_categories({"case": "ctrl vs drug"})
    assert expected["true_calls"] > 0
    pd.testing.assert_series_equal(evaluate(Limma().fit(study.adata), study), expected)
