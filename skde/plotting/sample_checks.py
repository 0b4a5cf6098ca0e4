"""Plots of the samples' cell types, faults and sources of variance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.utils.validation import check_is_fitted

from skde.plotting.per_sample import draw_groups
from skde.plotting.selection import choose
from skde.plotting.style import PALETTE, QUIET, caption, legend, name_columns, plain, prepare
from skde.samples.checks import KINDS

_MOST_SUBJECTS = 30


def composition(fitted: Any, *, contrast: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each sample's proportion of each cell type, and star the types that changed.

    Parameters
    ----------
    fitted : Composition
        After ``fit``.
    contrast : str, optional
        The contrast whose calls are starred; by default, the first.
    ax : Axes, optional
        Where to draw; by default, a new figure.
    """
    check_is_fitted(fitted)
    counts, table = fitted.counts_, fitted.results_
    name = (
        table["contrast"][0]
        if contrast is None
        else choose("contrast", contrast, table["contrast"])
    )
    conditions = counts.index.get_level_values(0).to_series()
    level, levels = pd.factorize(conditions, sort=True)
    jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(counts))
    slots = np.arange(counts.shape[1])
    x = slots + 0.8 * ((level + 0.5 + jitter) / len(levels) - 0.5)[:, None]
    y = counts.div(counts.sum(axis=1), axis=0).to_numpy()
    ax = prepare(ax, (min(3.2 + 0.25 * len(slots) * len(levels), 16), 3.9))
    draw_groups(ax, x.ravel(), y.ravel(), conditions, np.repeat(range(len(counts)), len(slots)))
    for slot in slots[table.loc[table["contrast"] == name, "significant"]]:
        ax.annotate("*", (slot, y[:, slot].max()), (0, 3), textcoords="offset points", ha="center")
    ax.set(xlim=(-0.55, len(slots) - 0.45), ylim=(-0.02 * y.max(), 1.1 * y.max()))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    name_columns(ax, slots, counts.columns)
    return caption(ax, f"* changed in {plain(name)}", y="share of the sample's cells")


def sample_findings(findings: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot what `~skde.check_samples` found: a row for each of its first 30 subjects."""
    rows, subjects = pd.factorize(findings["subject"])
    n, shown = min(len(subjects), _MOST_SUBJECTS), rows < _MOST_SUBJECTS
    ax = prepare(ax, (5.6, 1.2 + 0.26 * n))
    ax.plot(pd.Index(KINDS).get_indexer(findings["kind"])[shown], rows[shown], "o", c=PALETTE[1])
    ax.set(xlim=(-0.5, len(KINDS) - 0.5), ylim=(max(n, 1) - 0.5, -0.5), axisbelow=True)
    ax.set_yticks(range(n), [plain(name) for name in subjects[:n]])
    ax.grid(color=QUIET, lw=0.4)
    name_columns(ax, range(len(KINDS)), KINDS)
    return caption(ax, f"Findings: {len(findings)}")


def variance_shares(partition: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the output of `~skde.variance_partition`: each cell type's mean over its genes."""
    means = partition.drop(columns="gene").groupby("cell_type", sort=False).mean()
    ax = prepare(ax, (5.6, 1.4 + 0.26 * len(means)))
    starts, entries = means.cumsum(axis=1) - means, []
    for i, term in enumerate(means):
        colour = QUIET if i == means.shape[1] - 1 else PALETTE[i % len(PALETTE)]
        bars = ax.barh(range(len(means)), means[term], 0.72, starts[term], color=colour)
        entries.append((bars[0], plain(term, 20)))
    ax.set(xlim=(0, 1), ylim=(len(means) - 0.4, -0.6))
    ax.set_yticks(range(len(means)), [plain(name) for name in means.index])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, entries)
    return caption(ax, "Variance between samples", "mean share over genes")
