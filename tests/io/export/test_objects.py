"""Each export goes through the tool that it is meant for."""

import anndata
import numpy as np
import pandas as pd
import pytest

from skde import Limma, PseudoBulk
from skde.io import pseudobulk_to_anndata, to_scanpy, z_matrix
from tests.studies import make_cells

GENES = [f"G{i}" for i in range(80)]
SETS = {"planted": GENES[:10], "other": GENES[30:40]}


@pytest.fixture(scope="module")
def cells():
    """Ten genes rise eightfold in stimulated NK/T cells; B cells lack the last gene."""
    rng = np.random.default_rng(0)
    obs = pd.MultiIndex.from_product(
        [["NK/T", "B"], ["ctrl", "stim"], range(4), range(12)],
        names=["cell_type", "condition", "replicate", "cell"],
    ).to_frame(index=False)
    obs["sample"] = obs["condition"] + obs["replicate"].astype(str)
    obs = obs[["cell_type", "condition", "sample"]].astype("category").rename(index=str)
    means = np.tile(rng.uniform(3, 10, 80), (len(obs), 1))
    means[(obs["cell_type"] == "NK/T") & (obs["condition"] == "stim"), :10] *= 8
    means[obs["cell_type"] == "B", -1] = 0
    return anndata.AnnData(rng.poisson(means).astype("f4"), obs, pd.DataFrame(index=GENES))


@pytest.fixture(scope="module")
def fitted(cells):
    return Limma(reference="ctrl").fit(cells)


@pytest.mark.parametrize(("cell_type", "group"), [(None, "NK/T"), ("NK/T", "stim")])
def test_scanpy(cells, fitted, tmp_path, cell_type, group):
    sc = pytest.importorskip("scanpy")
    import matplotlib.pyplot as plt

    adata = cells.copy()
    to_scanpy(fitted, adata, cell_type=cell_type)
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    found = sc.get.rank_genes_groups_df(adata, group)
    ours = fitted.results_.query("cell_type == 'NK/T'").sort_values("z", ascending=False)
    assert list(found["names"]) == list(ours["gene"])
    np.testing.assert_array_equal(
        found[["scores", "logfoldchanges", "pvals", "pvals_adj"]],
        ours[["z", "log2_fold_change", "pvalue", "padj"]],
    )
    plot = sc.pl.rank_genes_groups_dotplot(adata, n_genes=3, return_fig=True)
    plot.make_figure()
    plt.close("all")
    assert set(ours["gene"][:3]) <= set(plot.var_names)


def test_scanpy_needs_one_grouping(cells, fitted):
    both = pd.concat([fitted.results_, fitted.results_.assign(contrast="x vs ctrl")])
    with pytest.raises(ValueError, match="choose a contrast"):
        to_scanpy(both, cells.copy())
    with pytest.raises(ValueError, match="not in adata: 'G0'"):
        to_scanpy(fitted, cells[:, 1:].copy())
    assert "B: x vs ctrl" in z_matrix(both, fill=0).index


def test_decoupler(fitted):
    dc = pytest.importorskip("decoupler")
    with pytest.warns(UserWarning, match="Left out 1 of 80"):
        matrix = z_matrix(fitted)
    net = pd.Series(SETS, name="target").explode().rename_axis("source").reset_index()
    scores, padj = dc.mt.ulm(matrix, net)
    assert scores.stack().idxmax() == ("NK/T", "planted")
    assert padj.loc["NK/T", "planted"] < 1e-10 < padj.loc["B", "planted"]


def test_gseapy(fitted):
    gseapy = pytest.importorskip("gseapy")
    ranking = z_matrix(fitted, cell_type="NK/T").iloc[0]
    np.testing.assert_array_equal(ranking, fitted.results_.query("cell_type == 'NK/T'")["z"])
    found = gseapy.prerank(ranking, SETS, min_size=5, permutation_num=50, threads=1, seed=0)
    assert found.res2d.set_index("Term").loc["planted", "ES"] == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:The dispersion trend")
def test_pydeseq2(cells):
    pytest.importorskip("pydeseq2")
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    bulk = pseudobulk_to_anndata(PseudoBulk().fit_transform(cells))
    bulk = bulk[bulk.obs["cell_type"] == "NK/T"].copy()
    sums = cells.to_df()[:96].groupby(cells.obs["sample"][:96], observed=True).sum()
    np.testing.assert_array_equal(bulk.X, sums.loc[bulk.obs["sample"]])
    data = DeseqDataSet(adata=bulk, design="~condition", quiet=True, n_cpus=1)
    data.deseq2()
    tests = DeseqStats(data, ["condition", "stim", "ctrl"], quiet=True, n_cpus=1)
    tests.summary()
    assert list(tests.results_df.query("padj < 0.01 and log2FoldChange > 2").index) == GENES[:10]


def test_scanpy_groups_by_the_column_that_was_contrasted():
    adata = make_cells(cell_types=("T",))
    adata.obs["batch"] = adata.obs["lane"] = np.where(adata.obs["pair"] < "p2", "x", "y")
    for contrast, column, group in [("batch", "batch", "y"), ("age", "cell_type", "T")]:
        de = Limma(design="~ age + batch + condition", contrast=contrast).fit(adata)
        to_scanpy(de, adata)
        entry = adata.uns["rank_genes_groups"]
        assert (entry["params"]["groupby"], entry["names"].dtype.names) == (column, (group,))


def test_untested_genes_do_not_pass_for_the_most_lowered():
    adata = make_cells()
    table = Limma().fit(adata).results_
    table.loc[table["gene"] == "g50", ["z", "pvalue"]] = np.nan
    to_scanpy(table, adata)
    scores = adata.uns["rank_genes_groups"]["scores"]["T"]
    assert np.isnan(scores).any() and (scores[-5:] < 0).all()
