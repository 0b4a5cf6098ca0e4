import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import skde
from skde import plotting
from tests.studies import make_cells


def axes():
    return Figure().subplots()


def test_a_forest_draws_each_cell_type_s_interval():
    de = skde.Limma().fit(make_cells())
    gene = de.results_["gene"][0]
    ax = plotting.forest(de, gene, ax=axes())
    drawn = [lines.get_segments()[0][:, 0] for lines in ax.collections[::2]]
    np.testing.assert_allclose(drawn, de.results_.query("gene == @gene")[["ci_low", "ci_high"]])
    assert "difference" in plotting.forest(de.compare_cell_types(), ax=axes()).get_xlabel()
    with pytest.raises(ValueError, match="needs intervals"):
        plotting.forest(skde.Wilcoxon().fit(make_cells()), ax=axes())


def test_the_heatmap_has_the_strongest_set_on_top_and_dots_on_calls():
    cells = make_cells()
    sets = {"other": cells.var_names[50:60], "up": cells.var_names[:10]}
    table = skde.enrichment.camera(skde.Limma().fit(cells), sets)
    ax = plotting.gene_set_heatmap(table, ax=axes())
    np.testing.assert_allclose(ax.images[0].get_array()[0], table.query("gene_set == 'up'")["z"])
    assert ax.collections[0].get_offsets().tolist() == [[0, 0], [1, 0]]


def test_a_power_curve_runs_in_order_of_donors():
    table = pd.DataFrame(
        {"n_donors": [8, 4], "n_cells": np.nan, "method": "a", "power": [0.7, 0.2]}
    )
    line = plotting.power_curve(table, ax=axes()).lines[0]
    assert line.get_xydata().tolist() == [[4, 0.2], [8, 0.7]]
