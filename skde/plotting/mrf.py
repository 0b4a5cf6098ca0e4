"""Plots of a fitted Markov random field."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from skde.pipeline import final_method
from skde.plotting.per_gene import comparison_title
from skde.plotting.selection import choose, choose_genes, one_comparison, tested_rows
from skde.plotting.style import (
    DIVERGING,
    INK,
    QUIET,
    SMALL,
    caption,
    colour_bar,
    legend,
    line_style,
    plain,
    prepare,
)

COUPLINGS = {"gamma": "baseline", "beta_gene": "gene network", "beta_cell": "cell types"}


def mrf_trace(results: Any, *, contrast: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the MRF's parameters over the iterations of its fit. They should level off.

    Parameters
    ----------
    results : estimator or DataFrame
        A fitted `~skde.MRFDifferentialExpression`, a pipeline that ends in one, or its ``trace_``.
    contrast : str, optional
        By default, the first.
    ax : Axes, optional
        Where to draw; by default, a new figure.
    """
    trace = results if isinstance(results, pd.DataFrame) else _fitted_mrf(results).trace_
    if not {"contrast", "iteration", *COUPLINGS} <= set(trace):
        raise ValueError("mrf_trace needs a fitted MRFDifferentialExpression, or its trace_.")
    trace = trace.dropna(subset=list(COUPLINGS), how="all")
    if trace.empty:
        raise ValueError("There is no trace: the MRF returned its evidence's result unchanged.")
    names = trace["contrast"]
    contrast = names.iloc[0] if contrast is None else choose("contrast", contrast, names)
    trace = trace[names == contrast]
    ax = prepare(ax, (6.2, 3.4))
    ax.axhline(0, color=QUIET, lw=0.6)
    entries = []
    for i, (name, meaning) in enumerate(COUPLINGS.items()):
        values = trace[name]
        (line,) = ax.plot(trace["iteration"], values, marker="o", markevery=[-1], **line_style(i))
        entries.append((line, f"{name} = {values.iloc[-1]:.3g}\n({meaning})"))
    legend(ax, entries)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return caption(ax, plain(contrast), "iteration", "value")


def gene_neighbourhood(
    results: Any,
    gene: str | None = None,
    *,
    cell_type: Any = None,
    contrast: str | None = None,
    most: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Show why the MRF called a gene, or did not: its own evidence and that of its neighbours.

    Neighbours that are too rare to have a row of results may lend evidence, but are not drawn.

    Parameters
    ----------
    results : estimator
        A fitted `~skde.MRFDifferentialExpression`, or a pipeline that ends in one.
    gene : str, optional
        By default, the call that owes most to its neighbours.
    cell_type, contrast : optional
        By default, the one with the most calls among those in which the gene was tested.
    most : int
        The most neighbours of each kind. Those with the strongest evidence are shown.
    ax : Axes, optional
        Where to draw; by default, a new figure.
    """
    mrf = _fitted_mrf(results)
    table = tested_rows(mrf)
    table = table[table["posterior"].notna()]
    if table.empty:
        raise ValueError("No network was used: the MRF returned its evidence's result unchanged.")
    rows = _comparison_with(table, gene, cell_type, contrast)
    gain = rows["posterior"] + rows["lfdr"] + 2 * rows["significant"]
    site = rows.loc[gain.idxmax()] if gene is None else rows[rows["gene"] == gene].iloc[0]
    elsewhere = table[(table["gene"] == site["gene"]) & (table["contrast"] == site["contrast"])]
    sides = {
        -1: ("other cell types", _neighbours(elsewhere, "cell_type", site, mrf.cell_network_)),
        1: ("gene network", _neighbours(rows, "gene", site, mrf.gene_network_)),
    }

    ax = prepare(ax, (6.6, 4.2))
    nodes = [(0.0, 0.0, site["evidence_z"], site["significant"])]
    for side, (heading, found) in sides.items():
        shown = found.head(most)
        heights = ((len(shown) - 1) / 2 - np.arange(len(shown))) * min(0.3, 2.04 / max(most, 1))
        align: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center_baseline"}
        for y, (name, row) in zip(heights, shown.iterrows(), strict=True):
            ax.plot([0, side], [0, y], color=QUIET, lw=0.8, zorder=1)
            ax.text(1.15 * side, y, plain(name, 18), fontsize=SMALL, **align)
            nodes.append((side, y, row["evidence_z"], row["significant"]))
        count = f"{len(shown)} of {len(found):,}" if len(found) > most else len(found) or "none"
        ax.text(1.15 * side, 1.17, f"{heading} ({count})", ha="center", fontsize=9.5, color=INK)
    x, y, z, called = map(np.array, zip(*nodes, strict=True))
    reach = float(np.clip(abs(z).max(), 3, 8))
    width = np.where(x == 0, 26, 9)
    ax.scatter(x[called], y[called], (width[called] + 4) ** 2, "white", edgecolors="black")
    dots = ax.scatter(x, y, width**2, z, cmap=DIVERGING, vmin=-reach, vmax=reach, ec=QUIET, lw=0.5)
    ax.set(xlim=(-2.3, 2.1), ylim=(-1.1, 1.35), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    colour_bar(ax, dots, "own evidence (z)")
    story = (
        f"Chance of a change: {1 - site['lfdr']:.0%} alone, {site['posterior']:.0%} with its "
        f"neighbours\n(their prior is {site['prior']:.0%}). Black rings mark calls."
    )
    return caption(ax, f"{plain(site['gene'])} in {comparison_title(rows)}", story)


def _fitted_mrf(results: Any) -> Any:
    method = final_method(results)
    if not hasattr(method, "trace_"):
        raise ValueError(
            f"This plot needs a fitted MRFDifferentialExpression, not this {type(method).__name__}."
        )
    return method


def _comparison_with(table: pd.DataFrame, gene: Any, cell_type: Any, contrast: Any) -> pd.DataFrame:
    table = tested_rows(table, cell_type, contrast)
    if gene is not None:
        is_gene = table["gene"] == choose_genes([gene], table["gene"])[0]
        table = table[is_gene.groupby([table["contrast"], table["cell_type"]]).transform("any")]
    return one_comparison(table, None, None)


def _neighbours(rows: pd.DataFrame, kind: str, site: pd.Series, edges: Any) -> pd.DataFrame:
    """Return the rows joined to ``site``, strongest first, indexed by their gene or cell type."""
    ends = edges[["source", "target"]]
    joined = ends[(ends == site[kind]).any(axis=1)].to_numpy().ravel()
    found = rows[rows[kind].isin(joined) & (rows[kind] != site[kind])].set_index(kind)
    return found.sort_values("evidence_z", key=abs, ascending=False)
