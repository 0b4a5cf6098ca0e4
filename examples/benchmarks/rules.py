"""What each rule of the default model buys, on real donors.

    python examples/benchmarks/rules.py STUDY.h5ad ... [--thin NAME] [--repeats 6]

Studies are as for real_studies.py. Each row switches one rule off. Its columns are the chance of a
call with no effects, the FDR and true calls with shared effects (all with three donors a side), the
FDR with one-sided effects at up to six, and the share of knock-outs found at two.
"""

import argparse
from contextlib import nullcontext

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real_studies import draw_donors, named, read_study
from rule_switches import RULES, without

import skde
from skde.metrics import evaluate
from skde.simulation import spike_in


def two_groups(study, n, seed):
    drawn, n = draw_donors(study, n, seed)
    donors = np.random.default_rng(seed).permutation(drawn.obs["donor"].unique())
    drawn.obs["condition"] = np.where(drawn.obs["donor"].isin(donors[:n]), "a", "b")
    return drawn


def trial(study, seed):
    null, knocked = two_groups(study, 3, seed), two_groups(study, 2, seed)
    options = {"shuffle": False, "random_state": seed}
    shared = spike_in(null, **options)
    one_sided = spike_in(
        two_groups(study, 6, seed), fraction_changed=0.3, fraction_up=0.9, **options
    )
    top = np.argsort(-np.median(knocked.X, axis=0))[: study.n_vars // 20]
    gene = np.random.default_rng(seed).choice(top)
    knocked.X[(knocked.obs["condition"] == "b").to_numpy(), gene] = 0

    def measure(method):
        calls = method.fit(null).results_.groupby("cell_type", observed=True)["significant"].any()
        both, one = (
            evaluate(method.fit(s.adata), s, fdr_scope="cell_type") for s in (shared, one_sided)
        )
        found = method.fit(knocked).get_support()[gene]
        return calls.mean(), both["fdr"], both["true_calls"], one["fdr"], float(found)

    rows = {}
    for rule in [None, *RULES]:
        with without(rule) if rule else nullcontext():
            if rule != "rank steps":
                rows["MRF", rule or "none"] = measure(skde.MRFDifferentialExpression(n_jobs=1))
            if rule in (None, "rank steps"):
                rows["RankCompV3", rule or "none"] = measure(skde.RankCompV3(n_jobs=1))
    return pd.DataFrame(rows).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="+", type=named, metavar="[NAME=]STUDY.h5ad")
    parser.add_argument("--thin", action="append", default=[], metavar="NAME")
    parser.add_argument("--repeats", type=int, default=6)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    studies = [read_study(path, 150_000 * (name in args.thin), rng) for name, path in args.studies]
    jobs = (delayed(trial)(study, seed) for study in studies for seed in range(args.repeats))
    means = pd.concat(Parallel(args.jobs)(jobs)).groupby(level=[0, 1], sort=False).mean()
    print("| method | without | no effects | shared: FDR; true calls | one-sided | knock-outs |")
    print("|---" * 6 + "|")
    for (method, rule), (null, fdr, true, one_sided, found) in means.iterrows():
        cells = f"{null:.3f} | {fdr:.3f}; {true:,.0f} | {one_sided:.3f} | {found:.2f}"
        print(f"| {method} | {rule} | {cells} |")


if __name__ == "__main__":
    main()
