import numpy as np
import pytest

from skde import plotting


def test_trace_ends_at_the_fitted_parameters(mrf, ax):
    plotting.mrf_trace(mrf, ax=ax)
    drawn = [line.get_ydata() for line in ax.lines[1:]]
    np.testing.assert_allclose(drawn, mrf.trace_[["gamma", "beta_gene", "beta_cell"]].T)


def test_neighbourhood_shows_the_genes_own_neighbours(study, mrf, ax):
    rows = mrf.results_.query("cell_type == 'type2' and status == 'ok'").set_index("gene")
    gene, edges = rows["z"].idxmax(), study.gene_network
    plotting.gene_neighbourhood(mrf, gene, cell_type="type2", most=100, ax=ax)
    joined = {*edges.target[edges.source == gene], *edges.source[edges.target == gene]}
    names = [text.get_text() for text in ax.texts]
    shown = [name for name in names if name in rows.index]
    assert set(shown) == joined & set(rows.index) != set()
    assert "type2" not in names
    colours = ax.collections[-1].get_array()
    np.testing.assert_allclose(colours[-len(shown) :], rows.loc[shown, "evidence_z"])
    assert colours[0] == rows.loc[gene, "evidence_z"]


def test_the_default_gene_is_a_call_that_its_neighbours_helped(mrf, ax):
    plotting.gene_neighbourhood(mrf, cell_type="type1", ax=ax)
    gene = ax.get_title("left").split()[0]
    row = mrf.results_.set_index(["cell_type", "gene"]).loc["type1", gene]
    assert row["significant"] and row["posterior"] > 1 - row["lfdr"]


@pytest.mark.parametrize("plot", [plotting.mrf_trace, plotting.gene_neighbourhood])
def test_other_methods_are_refused(limma, ax, plot):
    with pytest.raises(ValueError, match="needs a fitted MRF"):
        plot(limma, ax=ax)
