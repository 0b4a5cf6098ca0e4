"""The plots that need only a result table."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import skde
from skde import plotting
from tests.studies import make_cells


def points(ax, name):
    return next(line for line in ax.lines if line.get_label() == name).get_xydata()


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_volcano_puts_each_call_where_the_table_does(limma, ax):
    assert plotting.volcano(limma, cell_type="type2", ax=ax) is ax
    rows = limma.results_.query("cell_type == 'type2' and status == 'ok'")
    up = rows.query("significant and log2_fold_change > 0")
    np.testing.assert_allclose(points(ax, "up"), np.c_[up.log2_fold_change, -np.log10(up.pvalue)])
    assert (points(ax, "down")[:, 0] < 0).all()
    assert len(points(ax, "not called")) == (~rows.significant).sum()


def test_the_default_is_the_comparison_with_most_calls_and_is_named(limma, ax):
    plotting.volcano(limma.results_, ax=ax)
    busiest = limma.results_.groupby("cell_type")["significant"].sum().idxmax()
    assert ax.get_title("left") == f"{busiest}: case vs ctrl"


def test_a_p_value_of_zero_stays_on_the_plot(limma, ax):
    table = limma.results_.query("cell_type == 'type1' and significant").head(2)
    plotting.volcano(table.assign(pvalue=0.0, z=[50, 60], log2_fold_change=1.0), ax=ax)
    np.testing.assert_allclose(points(ax, "up")[:, 1], [544.67, 783.6], rtol=1e-3)


def test_gene_names_do_not_overlap(limma, ax):
    plotting.volcano(limma, label=30, ax=ax)
    renderer = FigureCanvasAgg(ax.figure).get_renderer()
    boxes = [text.get_window_extent(renderer).shrunk(0.95, 0.7) for text in ax.texts]
    assert len(boxes) >= 10
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_genes_asked_for_are_named_even_if_not_called(limma, ax):
    quiet = limma.results_.query("cell_type == 'type1' and pvalue > 0.5")["gene"].head(3).tolist()
    plotting.ma(limma, cell_type="type1", label=quiet, ax=ax)
    assert texts(ax.texts) == quiet


@pytest.mark.parametrize("scale", [None, "log"])
def test_ma_takes_logarithms_once(limma, ax, scale):
    plotting.ma(limma.results_, cell_type="type1", input_scale=scale, ax=ax)
    rows = limma.results_.query("cell_type == 'type1' and significant and log2_fold_change > 0")
    mean = (rows.mean_reference + rows.mean_test) / 2
    np.testing.assert_allclose(points(ax, "up")[:, 0], mean if scale else np.log2(mean))


def test_histogram_counts_every_tested_gene(limma, ax):
    plotting.pvalue_histogram(limma, cell_type="type3", bins=10, ax=ax)
    p = limma.results_.query("cell_type == 'type3'")["pvalue"]
    heights = ax.patches[0].get_data().values
    assert (heights[0], heights.sum()) == ((p < 0.1).sum(), p.count())


def test_bars_count_the_calls_and_say_when_some_are_left_out(limma, ax):
    plotting.calls_per_cell_type(limma, most=2, ax=ax)
    called = limma.results_.query("significant")
    for name, down, up in zip(texts(ax.get_yticklabels()), *ax.containers, strict=True):
        change = called.loc[called.cell_type == name, "log2_fold_change"]
        assert (-down.get_width(), up.get_width()) == ((change < 0).sum(), (change > 0).sum())
    assert "top 2 of 3" in ax.get_title("left")


def test_upset_counts_exclusive_overlaps_and_tells_untested_from_unchanged(limma, ax):
    plotting.upset(limma, ax=ax)
    table = limma.results_
    states = table["significant"].map({True: "called", False: "o"}).where(table["z"].notna(), "x")
    patterns = states.groupby(table["gene"]).agg(tuple)
    patterns = patterns[patterns.map(lambda pattern: "called" in pattern)].value_counts()
    assert list(map(int, texts(ax.texts))) == patterns.tolist()
    [crosses] = [line for line in ax.lines if line.get_marker() == "x"]
    assert len(crosses.get_xdata()) == sum(pattern.count("x") for pattern in patterns.index) > 0
    assert "not tested" in ax.get_xlabel()


def test_upset_of_methods_sets_apart_what_one_did_not_test(limma, ax):
    table = limma.results_
    plotting.upset({"all": table, "most": table.drop(table.query("significant").index[:3])}, ax=ax)
    assert texts(ax.texts)[1] == "3" and "not tested" in ax.get_xlabel()


def test_bare_z_scores_are_drawn_in_their_own_direction(ax, tmp_path):
    z = np.random.default_rng(0).normal(size=(2, 400))
    z[:, :20], z[:, 20:30] = -9, 9
    de = skde.MRFDifferentialExpression(evidence="precomputed").fit(pd.DataFrame(z).add_prefix("g"))
    plotting.heatmap(de, genes=["g0", "g20"], ax=ax)
    assert np.sign(ax.images[0].get_array().filled(0)).tolist() == [[-1, -1], [1, 1]]
    down, up = plotting.calls_per_cell_type(de, ax=ax).containers
    assert (down.datavalues <= -20).all() and (up.datavalues < 20).all()
    sets = skde.enrichment.over_representation(de, {"low": [f"g{i}" for i in range(20)]})
    assert set(sets.query("significant")["direction"]) == {"down"}
    skde.report.write_report(de, tmp_path / "report.html")
    assert f"{-down.datavalues[0]:.0f} down" in (tmp_path / "report.html").read_text(
        encoding="utf-8"
    )


def test_upset_of_methods_compares_rows(limma, ax):
    strict = limma.results_.assign(significant=limma.results_["padj"] < 1e-3)
    plotting.upset({"loose": limma, "strict": strict}, ax=ax)
    n_loose, n_strict = limma.results_["significant"].sum(), strict["significant"].sum()
    assert sorted(map(int, texts(ax.texts))) == sorted([n_strict, n_loose - n_strict])


def test_heatmap_holds_the_fold_changes_and_marks_calls(limma, ax):
    plotting.heatmap(limma, genes=10, ax=ax)
    genes, cell_types = texts(ax.get_yticklabels()), texts(ax.get_xticklabels())
    wide = limma.results_.set_index(["gene", "cell_type"]).unstack().loc[genes]
    shown = ax.images[0].get_array().filled(np.nan)
    np.testing.assert_allclose(shown, wide["log2_fold_change"][cell_types])
    assert len(ax.lines[0].get_xdata()) == wide["significant"].to_numpy().sum()


TABLE_PLOTS = ["volcano", "ma", "pvalue_histogram", "calls_per_cell_type", "upset", "heatmap"]


@pytest.mark.parametrize("name", TABLE_PLOTS)
@pytest.mark.parametrize("calls", [True, False])
def test_dollar_signs_stay_text(limma, ax, name, calls):
    table = limma.results_.copy()
    for column in ("gene", "cell_type", "contrast"):
        table[column] = "$\\x{" + table[column].astype(str).str[-5:] + "$"
    table["significant"] &= calls
    getattr(plotting, name)(table, ax=ax)
    ax.figure.draw_without_rendering()  # read as mathematics, the labels would raise here
    shown = [ax.get_title("left"), *texts(ax.get_yticklabels())]
    assert any(r"\$\x{" in text for text in shown)


def test_a_pipeline_gets_a_figure_of_its_own(study):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    before = dict(plt.rcParams)
    pipe = skde.Pipeline([skde.PseudoBulk(), skde.Limma()]).fit(study.adata)
    ax = plotting.volcano(pipe)
    assert ax.figure is plt.gcf()
    assert dict(plt.rcParams) == before
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell_type": "Type1"}, "Did you mean 'type1'"),
        ({"contrast": "ctrl vs case"}, "'case vs ctrl'"),
        ({"label": ["gene1"]}, "Unknown gene 'gene1'"),
    ],
)
def test_unknown_names_get_near_matches(limma, ax, options, message):
    with pytest.raises(ValueError, match=message):
        plotting.volcano(limma, ax=ax, **options)


def test_other_inputs_are_refused(limma, ax):
    with pytest.raises(ValueError, match="Call fit first"):
        plotting.volcano(skde.Limma(), ax=ax)
    with pytest.raises(ValueError, match="lacks the columns 'z'"):
        plotting.volcano(limma.results_.drop(columns="z"), ax=ax)


def test_a_shared_reference_is_named_once(ax):
    cells = make_cells(cell_types=("T",), levels=("untreated", "dose 1", "dose 2"))
    plotting.heatmap(skde.Limma(reference="untreated").fit(cells), ax=ax)
    assert texts(ax.get_xticklabels()) == ["dose 1", "dose 2"]
    assert ax.get_title("left") == "vs untreated"


def test_a_volcano_says_that_it_needs_fold_changes(limma, ax):
    with pytest.raises(ValueError, match="needs log2_fold_change"):
        plotting.volcano(limma.results_.assign(log2_fold_change=np.nan), ax=ax)
