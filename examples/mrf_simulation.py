"""Figure 2 of the MRF paper (Li et al. 2021), its scenarios A to C, and its sweep over alpha.

One more setting gives subjects their own variation, which real subjects have.

    python examples/mrf_simulation.py --out docs/images
"""

from functools import partial

import pandas as pd
from reporting import finished, harness, options, panels, save, show

import skde
from skde.metrics import evaluate
from skde.plotting import comparison_boxplot
from skde.simulation import compare, make_network_study

ALPHAS = (0.01, 0.05, 0.1, 0.2)
RATES = {"tpr": "sensitivity", "tnr": "specificity", "fdr": "FDR"}
STUDY = {"fdr_scope": "study"}  # as the paper takes its FDR
CELLS = {"unit": "cell", "correct_depth": False, **STUDY}  # the methods as the paper ran them
MRFS = {
    "MRF published": skde.MRFDifferentialExpression(
        inference="published", evidence=skde.TTest(), **CELLS
    ),
    "MRF calibrated, cells": skde.MRFDifferentialExpression(evidence=skde.TTest(), **CELLS),
    "MRF default": skde.MRFDifferentialExpression(**STUDY),
}
METHODS = MRFS | {
    "t-test": skde.TTest(variance="welch", **CELLS),
    "LR": skde.LogisticLRT(**CELLS),
    "Wilcoxon": skde.Wilcoxon(**CELLS),
    "MAST": skde.MAST(**CELLS),
    "DESeq2": skde.DESeq2(**STUDY),
    "edgeR": skde.EdgeR(**STUDY),
    "limma": skde.Limma(**STUDY),
    "dream": skde.Dream(weights="voom", **CELLS),
    "dream2": skde.Dream(weights="mixed", **CELLS),
}


def settings(quick):
    """Return the paper's eight base settings, and the variants of one of them."""
    small = {"n_genes": 120, "n_cell_types": 3, "n_subjects": 4, "n_cells": 20}
    make = partial(make_network_study, **(small if quick else {}))
    base = {
        f"kappa {kappa}, eta {eta}": partial(make, kappa=kappa, eta=eta)
        for kappa in (0.2, 0.4)
        for eta in ((0.4,) if quick else (0.2, 0.4, 0.6, 0.8))
    }
    variants = {name: partial(make, scenario=name) for name in ("C" if quick else "ABC")}
    return base, variants | {"subjects vary": partial(make, donor_sd=0.25)}


def at_other_levels(fitted, study):
    """Cut the MRF's q-values at each alpha. The paper counts a call in either direction."""
    if not isinstance(fitted, skde.MRFDifferentialExpression):
        return {}
    rates = {alpha: evaluate(fitted, study, alpha=alpha, direction=False) for alpha in ALPHAS}
    return {f"{rate} {alpha}": rates[alpha][rate] for rate in RATES for alpha in ALPHAS}


def report_settings(rows, base, args):
    in_base = rows["scenario"].isin(base)
    by_method = rows[in_base].groupby("method", sort=False)
    means = by_method[list(RATES)].mean().rename(columns=RATES)
    show("The eight base settings", means.assign(seconds=by_method["seconds"].median()))
    for rate in ("tpr", "fdr"):
        table = rows.pivot_table(rate, "scenario", "method", sort=False)
        show(f"{RATES[rate]} in each setting", table[[*MRFS, "t-test", "MAST", "limma", "dream"]])
    errors = rows.groupby(["scenario", "method"])[list(RATES)].sem().fillna(0)
    if rows["repeat"].any():
        show("Monte Carlo error in a setting", errors.agg(["median", "max"]).rename(columns=RATES))

    pooled = rows.assign(scenario=rows["scenario"].str.split(",").str[0])
    pooled = pooled[in_base | (rows["scenario"] == "subjects vary")]
    figure, axes = panels(3, 1, (10, 9), sharex=True)
    for ax, (rate, name) in zip(axes, RATES.items(), strict=True):
        comparison_boxplot(pooled, rate, ax=ax).set_ylabel(name)
    for ax in axes[:2]:
        ax.get_legend().remove()
    save(figure, args, "mrf-simulation")


def report_sweep(rows, args):
    means = rows[rows["method"].isin(MRFS)].groupby("method", sort=False).mean(numeric_only=True)
    sweep = {
        (method, str(alpha)): {name: own[f"{rate} {alpha}"] for rate, name in RATES.items()}
        for method, own in means.iterrows()
        for alpha in ALPHAS
    }
    sweep = pd.DataFrame(sweep).T.rename_axis(["method", "alpha"])
    show("The sweep over alpha", sweep)
    figure, axes = panels(1, 3, (10, 3))
    for ax, name in zip(axes, sweep, strict=True):
        for method, marker in zip(MRFS, "os^", strict=True):
            ax.plot(ALPHAS, sweep.loc[method, name], marker=marker, label=method)
        ax.set(xlabel="alpha", ylabel=name, xticks=ALPHAS)
    axes[2].plot(ALPHAS, ALPHAS, "k--", lw=0.9, label="nominal")
    axes[2].legend(frameon=False, fontsize="small")
    save(figure, args, "mrf-alpha")


def main():
    args = options(__doc__, repeats=4).parse_args()
    base, variants = settings(args.quick)
    rows = compare(
        METHODS, base | variants, direction=False, extra_metrics=at_other_levels, **harness(args)
    )
    report_settings(finished(rows), list(base), args)
    report_sweep(rows[rows["scenario"].isin(list(base))], args)


if __name__ == "__main__":
    main()
