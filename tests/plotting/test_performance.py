import numpy as np
import pandas as pd
import pytest

import skde
from skde import plotting


def test_roc_curve_agrees_with_evaluate(study, limma, ax):
    plotting.roc_curve({"limma": limma}, study, ax=ax)
    rates = skde.metrics.evaluate(limma, study, direction=False)
    _, curve, calls = ax.lines
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(rates["auroc"])
    np.testing.assert_allclose(calls.get_xydata()[0], rates[["fpr", "tpr"]])


def test_concordance_counts_the_shared_top_genes(study, limma, ax):
    ttest = skde.TTest().fit(study.adata)
    plotting.concordance_curve(
        {"self": limma, "ttest": ttest}, limma, cell_type="type1", k=50, ax=ax
    )
    own, other = (line.get_xydata() for line in ax.lines[:2])
    np.testing.assert_allclose(own[:, 1], own[:, 0])
    a, b = (
        de.results_.query("cell_type == 'type1'").set_index("gene")["z"].abs()
        for de in (limma, ttest)
    )
    assert other[-1].tolist() == [50, len(a.nlargest(50).index.intersection(b.nlargest(50).index))]
    assert other[:, 1].sum() / (50 * 51 / 2) == pytest.approx(skde.metrics.aucc(a, b, 50))


def test_concordance_against_a_bulk_study_with_other_names(limma, ax):
    bulk = limma.results_.query("cell_type == 'type2'").assign(cell_type="all")
    plotting.concordance_curve(limma, bulk, cell_type="type2", ax=ax)
    assert ax.get_legend().get_texts()[0].get_text() == "Limma (AUCC 1.00)"


@pytest.fixture
def repeats():
    index = pd.MultiIndex.from_product(
        [["null", "cohort"], ["b", "a"], range(4)], names=["scenario", "method", "repeat"]
    )
    return pd.DataFrame({"fdr": np.arange(16) / 100, "alpha": 0.05}, index).reset_index()


def test_boxplot_marks_each_mean_in_the_tables_order(repeats, ax):
    plotting.comparison_boxplot(repeats, ax=ax)
    marks = sorted(tuple(line.get_xydata()[0]) for line in ax.lines if line.get_markersize() == 7)
    np.testing.assert_allclose([y for _, y in marks], [0.015, 0.055, 0.095, 0.135])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["b", "a", "nominal 0.05"]


def test_boxplot_says_what_it_needs(repeats, ax):
    with pytest.raises(ValueError, match="per_repeat=True"):
        plotting.comparison_boxplot(repeats.drop(columns="repeat"), ax=ax)
    with pytest.raises(ValueError, match="Did you mean 'fdr'"):
        plotting.comparison_boxplot(repeats, "FDR", ax=ax)
