"""Measure Composition and check_samples on real or simulated studies, and time them at full size.

python examples/benchmarks/samples.py [STUDY.h5ad ...] [--repeats 20] [--seed 0] [--time]

A file has counts, and the labels sample, condition and cell_type. With none, it simulates.
"""

import argparse
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from harness import best_time, make_atlas, report

import skde

LABELS = ["sample", "condition", "cell_type", "n_cells"]


def pseudobulks(adata):
    """Return every group of cells, however small, as a row of an AnnData."""
    bulk = skde.PseudoBulk(min_cells=1).fit_transform(adata)
    obs = bulk.index.to_frame(index=False).rename(index=str)
    return ad.AnnData(bulk.to_numpy(), obs.astype({"sample": str, "condition": str}))


def composition(obs, rng):
    """Split the largest condition's donors at random; then quadruple one type on one side."""
    obs = obs[obs["condition"] == obs.drop_duplicates("sample")["condition"].mode()[0]]
    if "donor" in obs:
        obs = obs[obs["sample"].isin(obs.drop_duplicates("donor")["sample"])]
    names = rng.permutation(obs["sample"].unique())
    case = obs["sample"].isin(names[::2])
    obs = obs[LABELS].assign(condition=np.where(case, "b", "a"))

    def calls(kept):
        table = obs.assign(n_cells=rng.binomial(obs["n_cells"], kept))
        found = skde.Composition().fit(np.ones((len(obs), 1)), table).results_
        return found.set_index("cell_type").query("status == 'ok'")["significant"]

    null = calls(1)
    chosen = rng.choice(null.index)
    changed = calls(np.where(~case & (obs["cell_type"] == chosen), 0.25, 1))
    return {
        "null: any call": null.any(),
        "null, one side a fifth of the cells": calls(np.where(case, 0.2, 1)).any(),
        "fourfold type called": changed.get(chosen, False),
        "another type called": changed.drop(chosen, errors="ignore").any(),
    }


def checks(bulk, rng, most):
    """Draw some donors of each condition, plant each fault in turn, and see if it is named."""
    samples = bulk.obs.drop_duplicates("sample").sample(frac=1, random_state=rng)
    samples = samples.groupby("condition").head(most)
    bulk = bulk[bulk.obs["sample"].isin(samples["sample"])]
    if bulk.obs["n_cells"].max() > 1:
        bulk = bulk[bulk.obs["n_cells"] >= 10]
    obs, counts = (
        bulk.obs.assign(donor=bulk.obs.get("donor", bulk.obs["sample"])),
        np.asarray(bulk.X),
    )
    pair = samples.drop_duplicates("condition")[:2]
    (a, b), own = pair["sample"], (obs["sample"] == pair["sample"].iloc[0]).to_numpy()

    def named(counts, obs, *kinds):
        found = skde.check_samples(ad.AnnData(counts, obs.reset_index(drop=True).rename(index=str)))
        return set(found.loc[found["kind"].isin(kinds), "subject"])

    exchanged = obs["sample"].map(dict(zip((b, a), pair["condition"], strict=True)))
    swapped = obs.assign(condition=exchanged.fillna(obs["condition"]))
    noisy = counts.copy()
    noisy[own] = rng.poisson(counts[own] * 2 ** rng.normal(0, 1.5, counts.shape[1]))
    half = rng.binomial(counts[own].astype(int), 0.5)
    split = np.vstack([counts, half])
    split[np.flatnonzero(own)] -= half
    twice = pd.concat([obs, obs[own].assign(sample="copy", donor="copy")])
    return {
        "clean: quiet": not named(counts, obs, "outlier", "swap", "duplicate"),
        "swap named": bool({a, b} & named(counts, swapped, "swap")),
        "outlier named": a in named(noisy, obs, "outlier"),
        "duplicate named": {a, "copy"} <= named(split, twice, "duplicate"),
    }


def timings():
    atlas = make_atlas()
    bulk = skde.PseudoBulk().fit_transform(atlas)
    steps = {
        "summing the cells": lambda: skde.PseudoBulk(n_jobs=1).fit_transform(atlas),
        "Composition, from cells": lambda: skde.Composition(n_jobs=1).fit(atlas),
        "check_samples, from sums": lambda: skde.check_samples(bulk),
        "variance_partition, from sums": lambda: skde.variance_partition(bulk, ["condition"]),
    }
    for name, step in steps.items():
        report(name, best_time(step, 2, time.process_time))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--donors", type=int, default=8, help="the most in each condition")
    parser.add_argument("--only", choices=["composition", "checks"])
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    if options.time:
        raise SystemExit(timings())
    rng, rates = np.random.default_rng(options.seed), {}
    for file in options.files or [None]:
        bulk, trials = file and pseudobulks(ad.read_h5ad(file)), []
        for _ in range(options.repeats):
            if file is None:
                seed = rng.integers(2**31)
                study = skde.simulation.make_cohort(n_donors=8, pseudobulk=True, random_state=seed)
                bulk = pseudobulks(study.adata)
            obs, trial = bulk.obs, {}
            if options.only != "checks" and obs["n_cells"].max() > 1 < obs["cell_type"].nunique():
                trial |= composition(obs, rng)
            if options.only != "composition" and obs["condition"].nunique() > 1:
                trial |= checks(bulk, rng, options.donors)
            trials.append(trial)
        rates[file.stem if file else "simulated"] = pd.DataFrame(trials).mean()
    print(pd.DataFrame(rates).round(2).to_string(na_rep="-"))
