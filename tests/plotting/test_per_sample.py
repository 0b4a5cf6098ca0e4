"""The plots that show expression."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import skde
from skde import plotting
from skde.expression import read_expression
from tests.common.test_depth import panel
from tests.studies import make_cells


def groups(ax):
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    return {name: line.get_xydata() for name, line in zip(names, ax.lines, strict=False)}


def test_pca_separates_the_conditions(ax):
    plotting.sample_pca(make_cells(), cell_type="T", ax=ax)
    ctrl, stim = (groups(ax)[name][:, 0] for name in ("ctrl", "stim"))
    assert len(ctrl) == len(stim) == 4
    assert ctrl.max() < stim.min() or stim.max() < ctrl.min()


def test_cells_and_their_pseudobulk_give_the_same_plot(ax):
    cells, other = make_cells(), Figure().add_subplot()
    plotting.sample_pca(cells, color="pair", ax=ax)
    plotting.sample_pca(skde.PseudoBulk().fit_transform(cells), color="pair", ax=other)
    assert list(groups(ax)) == ["p0", "p1", "p2", "p3"]
    np.testing.assert_allclose(groups(ax)["p1"], groups(other)["p1"])


@pytest.mark.parametrize("piped", [False, True])
def test_the_method_says_how_to_read_the_data(ax, piped):
    cells = make_cells(levels=("_a", "$b^$"))
    cells.obs = cells.obs.rename(columns={"condition": "group"})
    cells.layers["counts"], cells.X = cells.X, cells.X * 0.37
    options = {"condition_key": "group", "layer": "counts"}
    method = skde.Limma(**options)
    if piped:
        method = skde.Pipeline([skde.PseudoBulk(**options), skde.Limma()])
    plotting.gene_across_donors(cells, "g0", method=method, ax=ax)
    ax.figure.draw_without_rendering()
    found = groups(ax)
    assert found[r"\$b^\$"][:, 1].mean() - found["_a"][:, 1].mean() == pytest.approx(2, abs=0.4)


def test_lines_join_a_donors_samples_only(ax):
    cells = make_cells()
    cells.obs["donor"] = cells.obs["pair"]
    plotting.gene_across_donors(cells, "g0", ax=ax)
    assert len(ax.collections[0].get_segments()) == 2 * 4
    other = plotting.gene_across_donors(make_cells(), "g0", ax=Figure().add_subplot())
    assert not other.collections[0].get_segments()


def test_depth_does_not_pass_for_expression(ax):
    bulk = skde.PseudoBulk().fit_transform(make_cells(n_cells=100))
    bulk.loc[bulk.index.get_level_values("condition") == "stim"] *= 8
    plotting.gene_across_donors(bulk, "g50", ax=ax)
    assert groups(ax)["stim"][:, 1].mean() == pytest.approx(
        groups(ax)["ctrl"][:, 1].mean(), abs=0.4
    )


def test_sample_heatmap_groups_the_samples_by_condition(ax):
    cells = make_cells()
    cells = cells[np.random.default_rng(0).permutation(cells.n_obs)].copy()
    plotting.sample_heatmap(skde.Limma().fit(cells), cells, genes=5, cell_type="B", ax=ax)
    values = ax.images[0].get_array()
    assert values.shape == (5, 8)
    assert (values[:, :4] < 0).all() and (values[:, 4:] > 0).all()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["ctrl", "stim"]


def test_many_conditions_share_a_colour(ax):
    cells = make_cells(n_donors=2, cell_types=("T",), levels=[f"c{i:02}" for i in range(20)])
    plotting.sample_pca(cells, ax=ax)
    assert len(groups(ax)["7 others"]) == 14


def test_unfit_data_is_refused(ax):
    cells = make_cells()
    with pytest.raises(ValueError, match="AnnData or the output of PseudoBulk"):
        plotting.sample_pca(cells.to_df(), ax=ax)
    with pytest.raises(ValueError, match="needs 3 samples"):
        plotting.sample_pca(make_cells(n_donors=1), ax=ax)
    with pytest.raises(ValueError, match="Did you mean 'g0'"):
        plotting.gene_across_donors(cells, "G0", ax=ax)
    cells.X = cells.X.log1p()
    with pytest.raises(ValueError, match="does not hold raw counts"):
        plotting.sample_pca(cells, ax=ax)


@pytest.mark.parametrize(
    "method",
    [
        skde.Limma(library_size_key="total"),
        skde.Limma(control_genes=["g9", "g10", "g11"]),
        skde.Pipeline([skde.PseudoBulk(library_size_key="total"), skde.Limma()]),
    ],
)
def test_unchanged_genes_stay_level_at_the_depth_that_the_method_was_given(method):
    expression = read_expression(panel(12, 9, depth=0.6), method)
    logs = expression.log_values(np.arange(12))
    is_stim = (expression.labels.conditions == "stim").to_numpy()
    changes = logs[is_stim].mean(axis=0) - logs[~is_stim].mean(axis=0)
    assert changes[:9].min() > 1 and abs(changes[9:]).max() < 0.3
