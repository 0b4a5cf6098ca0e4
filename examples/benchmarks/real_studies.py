"""The FDR and power of the default methods, beside limma and DESeq2, on real donors.

    python examples/benchmarks/real_studies.py GSE96583=kang.h5ad ... [--network BioGRID=FILE]

A study is an .h5ad file of counts, of cells or samples, with the columns condition, sample and
cell_type, and donor if it is paired. A name before "=" heads its row. Four tables are printed.

For the first three, donors of the largest condition are dealt into two groups, and `audit` thins
effects into a tenth of the genes. The FDR is taken within each cell type. For the last, `replicate`
calls genes between the real conditions and checks their direction in the other donors.

Limma and DESeq2 test the genes that average three counts, since their own filter drops most genes
of shallow samples. Each network adds an MRF, and shared effects cluster on the first.
"""

import argparse
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone

import skde
from skde.data.samples import Samples
from skde.simulation import audit, replicate


class ThreeCounts(Samples):
    def _common_enough(self, detected):
        return self.source[self.rows].mean(axis=0) >= 3


class Limma(skde.Limma):
    _samples = ThreeCounts


class DESeq2(skde.DESeq2):
    _samples = ThreeCounts


def read_study(path, depth, rng):
    """Sum the cells, and thin bulk samples to uneven depths around ``depth``."""
    sums = skde.PseudoBulk().fit_transform(ad.read_h5ad(path))
    obs = sums.index.to_frame(index=False).astype(str).rename(index=str)
    obs["donor"] = obs.get("donor", obs["sample"])
    counts = sums.to_numpy(int)
    if depth:
        depths = depth * rng.lognormal(0, 0.6, (len(obs), 1))
        counts = rng.binomial(counts, np.minimum(depths / counts.sum(axis=1, keepdims=True), 1))
    columns = obs[["condition", "sample", "cell_type", "donor"]]
    return ad.AnnData(counts, columns, pd.DataFrame(index=sums.columns))


def read_network(path):
    is_sets = ".gmt" in Path(path).suffixes
    return skde.io.read_gene_sets(path) if is_sets else skde.io.read_network(path)


def make_methods(networks, genes):
    methods = {"MRF": skde.MRFDifferentialExpression()}
    for name, network in networks.items():
        if isinstance(network, pd.DataFrame):  # so that each fit has less to match
            inside = [
                network[end].str.upper().isin(genes.str.upper()) for end in network.columns[:2]
            ]
            network = network[inside[0] & inside[1]]
        methods[f"MRF + {name}"] = skde.MRFDifferentialExpression(gene_network=network)
    others = {"RankCompV3": skde.RankCompV3, "limma": Limma, "DESeq2": DESeq2}
    return methods | {name: kind() for name, kind in others.items()}


def draw_donors(study, n, seed):
    """Draw up to ``2 n`` donors of one condition, in the cell types sure to have two a side."""
    obs = study.obs
    largest = obs["condition"] == obs.groupby("condition")["donor"].nunique().idxmax()
    donors = obs["donor"][largest].unique()
    n = min(n, len(donors) // 2)
    drawn = largest & obs["donor"].isin(np.random.default_rng(seed).permutation(donors)[: 2 * n])
    drawn &= drawn.groupby(obs["cell_type"]).transform("sum") >= n + 2
    return study[drawn].copy(), n


def mock_effects(study, methods, n, seed):
    drawn, n = draw_donors(study, n, seed)
    options = {"repeats": 1, "per_repeat": True, "n_jobs": 1, "random_state": seed}
    return audit(methods, drawn, verbose=False, **options).assign(n=n)


def real_effects(study, methods, n, seed):
    sizes = study.obs.groupby("condition")["donor"].nunique()
    n = min(n, sizes.min() // 2)
    if len(sizes) < 2 or n < 2:
        return None
    if sizes.sum() > study.obs["donor"].nunique():
        paired = {"design": "~ donor + condition"}
        methods = {name: clone(method).set_params(**paired) for name, method in methods.items()}
    options = {"repeats": 1, "per_repeat": True, "n_jobs": 1, "random_state": seed}
    return replicate(methods, study, n_donors=n, verbose=False, **options).assign(n=n)


def show(title, rows, cell):
    """Print studies by methods. The last row is the mean over the studies."""
    if rows.empty:
        return
    methods = rows["method"].unique()
    print(f"\n{title}\n\n| study | donors a side | {' | '.join(methods)} |")
    print("|---" * (len(methods) + 2) + "|")
    studies = [(*key, own) for key, own in rows.groupby(["study", "n"], sort=False)]
    for name, n, own in [*studies, ("all", "", rows)]:
        cells = [cell(own[own["method"] == method]) for method in methods]
        print(f"| {name} | {n} | {' | '.join(cells)} |")


def fdr(rows):
    """Format the mean, and over several studies its Monte Carlo standard error."""
    errors = rows.groupby("study")["fdr"].sem()
    error = f" ± {np.sqrt((errors**2).sum()) / len(errors):.3f}" if errors.count() > 1 else ""
    return f"{rows['fdr'].mean():.3f}{error}"


def fdr_and_calls(rows):
    return f"{fdr(rows)}; {rows['true_calls'].mean():,.0f}"


def net_calls(rows):
    agree, disagree = rows[["agree", "disagree"]].sum()
    share = f" ({agree / (agree + disagree):.0%})" if agree + disagree else ""
    return f"{rows['net'].mean():,.0f}{share}"


def named(text):
    name, _, path = text.rpartition("=")
    return name or Path(path).stem, path


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="+", type=named, metavar="[NAME=]STUDY.h5ad")
    parser.add_argument("--network", action="append", type=named, default=[], metavar="NAME=FILE")
    parser.add_argument(
        "--donors", type=int, default=4, help="a side, or as many as a study allows"
    )
    parser.add_argument("--thin", action="append", default=[], metavar="NAME", help="a bulk study")
    parser.add_argument("--depth", type=int, default=150_000, help="to which --thin brings it")
    parser.add_argument("--only", choices=["mock", "real"], help="one kind of effects")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--save", type=Path, help="a file for the row of each fit")
    args = parser.parse_args()
    if unknown := set(args.thin) - set(dict(args.studies)):
        parser.error(f"--thin: no study is named {', '.join(unknown)}")
    networks = {name: read_network(path) for name, path in args.network}
    kinds = {"mock": mock_effects, "real": real_effects}
    kinds = [kinds[args.only]] if args.only else kinds.values()
    rng, parts = np.random.default_rng(args.seed), []
    for name, path in args.studies:
        seeds = rng.integers(2**31, size=args.repeats).tolist()
        study = read_study(path, args.depth * (name in args.thin), np.random.default_rng(args.seed))
        methods = make_methods(networks, study.var_names)
        jobs = (delayed(kind)(study, methods, args.donors, s) for kind in kinds for s in seeds)
        parts += [part.assign(study=name) for part in Parallel(args.jobs)(jobs) if part is not None]
    if not parts:
        parser.error("no study has two conditions of four donors")
    rows = pd.concat(parts)
    if args.save:
        rows.to_csv(args.save, sep="\t", index=False)

    tables = {
        "null": ("No effects: the chance of any call in a cell type", fdr),
        "shared": ("Shared effects: FDR; true calls", fdr_and_calls),
        "scattered": ("Scattered effects: FDR; true calls", fdr_and_calls),
        "real": ("Real effects: net confirmed calls (the share that agree)", net_calls),
    }
    for scenario, (title, cell) in tables.items():
        show(title, rows[rows["scenario"] == scenario], cell)
    if len(failed := rows[rows["error"] != ""]):
        counts = failed.value_counts(["study", "method", "error"])
        raise SystemExit(
            f"\nThese fits failed, and the means leave them out:\n{counts.to_string()}"
        )


if __name__ == "__main__":
    main()
