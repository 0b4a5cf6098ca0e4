"""Measure how closely the cell-level methods agree with R on real data. Needs Seurat and mgcv.

Each file holds raw counts and a ``condition`` column with two levels. Its largest cell type is
tested, on a random subset of the genes. The covariate is the donor if the design is paired, and
otherwise whether a cell is deeper than the median.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy import stats

import skde

HERE = Path(__file__).parent
SCRIPTS = (HERE.parents[1] / "tests" / "fixtures" / "cells" / "seurat.R", HERE / "hurdle.R")
CELLS = {"unit": "cell", "filter_genes": False, "correct_depth": False}
METHODS = {
    "t": skde.TTest(variance="welch", **CELLS),
    "wilcox": skde.Wilcoxon(**CELLS),
    "bimod": skde.Bimod(variance="separate", **CELLS),
    "lr": skde.LogisticLRT(**CELLS),
    "lr_batch": skde.LogisticLRT(design="~ batch + condition", **CELLS),
    "lr_adjusted": skde.LogisticLRT(design="~ batch + detected + condition", **CELLS),
    "mast": skde.MAST(**CELLS),
    "mast_adjusted": skde.MAST(design="~ batch + condition", detection_rate=True, **CELLS),
}


def read_study(path):
    """Return counts and labels under the plain names that the R scripts expect."""
    adata = ad.read_h5ad(path)
    if "cell_type" in adata.obs:
        adata = adata[adata.obs["cell_type"] == adata.obs["cell_type"].mode()[0]]
    counts = pd.DataFrame(sp.csr_array(adata.X).toarray().astype(int)).add_prefix("g")
    given, depths = adata.obs.reset_index(drop=True), counts.sum(axis=1)
    paired = "donor" in given and pd.crosstab(given["donor"], given["condition"]).all(axis=None)
    batch = given["donor"] if paired else depths > depths.median()
    obs = {
        "condition": np.where(pd.factorize(given["condition"], sort=True)[0], "stim", "ctrl"),
        "batch": [f"b{code}" for code in pd.factorize(batch)[0]],
        "detected": (counts > 0).sum(axis=1),
    }
    cells = [f"c{i}" for i in range(len(counts))]
    return counts.set_axis(cells), pd.DataFrame(obs).set_axis(cells)


def p_values_in_r(counts, obs, genes, folder):
    folder.mkdir(parents=True, exist_ok=True)
    outputs = [folder / f"{script.stem}.csv" for script in SCRIPTS]
    for script, output in zip(SCRIPTS, outputs, strict=True):
        if not output.exists():
            counts.to_csv(folder / "counts.csv")
            obs.to_csv(folder / "obs.csv")
            (folder / "genes.txt").write_text("\n".join(genes) + "\n")
            arguments = ["counts.csv", "obs.csv", output.name, "batch", "genes.txt"]
            subprocess.run(["Rscript", script.resolve(), *arguments], cwd=folder, check=True)
    return pd.concat([pd.read_csv(output, index_col=0) for output in outputs], axis=1)


def agreement(ours, theirs):
    """Compare the sizes of z, since R reports no sign, and the calls at an FDR of 0.05."""
    both = pd.DataFrame({"ours": ours, "theirs": theirs}).dropna()
    z = stats.norm.isf(both.clip(lower=1e-300) / 2)
    calls = stats.false_discovery_control(both, axis=0) <= 0.05
    either = calls.any(axis=1).sum()
    return {
        "genes": len(both),
        "z correlation": f"{np.corrcoef(z.T)[0, 1]:.6f}",
        "largest z gap": f"{abs(z[:, 0] - z[:, 1]).max():.1e}",
        "calls in R": calls[:, 1].sum(),
        "Jaccard": f"{calls.all(axis=1).sum() / either if either else 1:.3f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="H5AD")
    parser.add_argument("--genes", type=int, default=300, help="how many to test in R")
    parser.add_argument("--cache", type=Path, help="a folder that keeps R's results between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for path in options.paths:
            counts, obs = read_study(path)
            common = counts.columns[(counts > 0).sum() >= 10]
            genes = np.random.default_rng(0).permutation(common)[: options.genes]
            folder = (options.cache or Path(scratch)) / f"{path.stem}-{options.genes}"
            theirs = p_values_in_r(counts, obs, genes, folder)
            rows = {
                name: agreement(
                    de.fit(counts, obs).results_.set_index("gene")["pvalue"], theirs[name]
                )
                for name, de in METHODS.items()
            }
            print(f"\n{path.stem}: {len(obs):,} cells\n{pd.DataFrame(rows).T}", flush=True)


if __name__ == "__main__":
    main()
