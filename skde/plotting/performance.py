"""Plots that set methods against the truth, or against each other."""

from typing import Any

import numpy as np
import pandas as pd
import sklearn.metrics
from matplotlib.axes import Axes
from scipy.stats import rankdata

from skde.metrics import aucc, auroc
from skde.plotting.per_gene import comparison_title
from skde.plotting.selection import by_name, one_comparison, tested_rows
from skde.plotting.style import (
    INK,
    QUIET,
    caption,
    legend,
    line_style,
    name_columns,
    plain,
    point_style,
    prepare,
    swatch,
)
from skde.truth import align_with_truth
from skde.validation.choices import unknown

_RATES = {"fdr": "false discovery rate", "tpr": "power", "auroc": "AUROC", "mcc": "MCC"}


def roc_curve(results: Any, truth: Any, *, ax: Axes | None = None) -> Axes:
    """Plot how well methods rank the truly changed genes. A dot marks each one's calls.

    Genes that a method did not test rank last, as in `~skde.metrics.evaluate`.

    Parameters
    ----------
    results : estimator, DataFrame or dict of them
        One fit, or several by name.
    truth : Study, DataFrame, Series or list
        As in `~skde.metrics.evaluate`.
    ax : Axes, optional
        Where to draw; by default, a new figure.
    """
    aligned = {n: align_with_truth(one, truth, None) for n, one in by_name(results).items()}
    if any(rows.changed.all() or not rows.changed.any() for rows in aligned.values()):
        raise ValueError("An ROC curve needs both changed and unchanged genes in the truth.")
    ax = prepare(ax, (4.4, 4.1))
    ax.plot([0, 1], [0, 1], color=QUIET, lw=0.8)
    entries = []
    for i, (name, rows) in enumerate(aligned.items()):
        ranks = rankdata(np.nan_to_num(rows.strength, nan=-np.inf))
        false, true, _ = sklearn.metrics.roc_curve(rows.changed, ranks)
        (line,) = ax.plot(false, true, **line_style(i))
        calls = rows.called[~rows.changed].mean(), rows.called[rows.changed].mean()
        ax.plot(*calls, mec="white", ms=7, zorder=3, **point_style(i))
        entries.append((line, f"{plain(name)} (AUROC {auroc(rows.changed, rows.strength):.3f})"))
    ax.set(xlim=(-0.02, 1), ylim=(0, 1.02))
    legend(ax, entries, "lower right")
    return caption(ax, "", "false positive rate", "true positive rate")


def concordance_curve(
    results: Any,
    against: Any,
    *,
    cell_type: Any = None,
    contrast: str | None = None,
    k: int = 500,
    ax: Axes | None = None,
) -> Axes:
    """Plot how many of the top genes each fit shares with another one (Squair et al. 2021).

    Parameters
    ----------
    results, ax
        As in `roc_curve`.
    against : estimator or DataFrame
        The fit to agree with, such as one of bulk samples or of other donors. If it has one
        comparison only, its cell type and contrast may have other names.
    cell_type, contrast : optional
        What to show; by default, the one in which the first fit has the most calls.
    k : int
        The length of the longest list, as in `~skde.metrics.aucc`.
    """
    fits = by_name(results)
    first = one_comparison(next(iter(fits.values())), cell_type, contrast)
    place = {name: first[name].iloc[0] for name in ("cell_type", "contrast")}
    target = tested_rows(against)
    target = tested_rows(target, **{n: v for n, v in place.items() if target[n].nunique() > 1})
    pairs = {
        name: _strength(tested_rows(fit, **place)).align(_strength(target))
        for name, fit in fits.items()
    }
    areas = {name: aucc(own, other, k) for name, (own, other) in pairs.items()}
    ax = prepare(ax, (4.4, 4.1))
    entries = []
    for i, (name, pair) in enumerate(pairs.items()):
        lengths = np.unique(np.linspace(0, min(k, len(pair[0])), 200).round())
        shared = (_in_top(pair[0], lengths) * _in_top(pair[1], lengths)).sum(axis=1)
        (line,) = ax.plot(lengths, shared, **line_style(i))
        entries.append((line, f"{plain(name)} (AUCC {areas[name]:.2f})"))
    ax.axline((0, 0), slope=1, color=QUIET, lw=0.8, zorder=1)
    longest = min(k, max(len(pair[0]) for pair in pairs.values()))
    ax.set(xlim=(0, longest), ylim=(0, longest))
    legend(ax, entries, "upper left")
    return caption(ax, comparison_title(first), "top genes of each ranking", "genes in both")


def comparison_boxplot(rows: pd.DataFrame, metric: str = "fdr", *, ax: Axes | None = None) -> Axes:
    """Plot a measure over the repeats of each scenario and method. Marks show the means.

    The false discovery rate is the mean, so set the mark, not the box, against the dashed level.

    Parameters
    ----------
    rows : DataFrame
        From `~skde.simulation.compare` or `~skde.simulation.audit`, with ``per_repeat=True``.
    metric : str
        One of its columns, such as ``"fdr"``, ``"tpr"`` or ``"seconds"``.
    ax : Axes, optional
        Where to draw; by default, a new figure.
    """
    if not (isinstance(rows, pd.DataFrame) and {"scenario", "method", "repeat"} <= set(rows)):
        raise ValueError("Box plots need each repeat: call compare or audit with per_repeat=True.")
    if metric not in (measures := rows.select_dtypes("number").columns):
        raise unknown("metric", metric, measures)
    scenarios, methods = (list(rows[name].unique()) for name in ("scenario", "method"))
    ax = prepare(ax, (min(3.4 + 0.3 * len(scenarios) * len(methods), 16), 3.6))
    width = 0.8 / len(methods)
    groups = rows.dropna(subset=metric).groupby(["scenario", "method"], observed=True)[metric]
    for (scenario, method), values in groups:
        i = methods.index(method)
        x, style = scenarios.index(scenario) - 0.4 + width * (i + 0.5), point_style(i)
        colour = style["color"]
        ax.boxplot(
            [values.to_numpy()],
            positions=[x],
            widths=0.8 * width,
            manage_ticks=False,
            patch_artist=True,
            showcaps=False,
            boxprops={"facecolor": (colour, 0.25), "edgecolor": colour},
            whiskerprops={"color": colour},
            medianprops={"color": colour},
            flierprops={"marker": ".", "ms": 3, "mec": colour},
        )
        ax.plot(x, values.mean(), mec="white", ms=7, zorder=3, **style)
    entries = [(swatch(**point_style(i)), plain(name, 24)) for i, name in enumerate(methods)]
    if metric in ("fdr", "study_fdr") and "alpha" in rows:
        for alpha in rows["alpha"].dropna().unique():
            level = ax.axhline(alpha, color=INK, lw=0.9, ls="--")
            entries.append((level, f"nominal {alpha:g}"))
    for boundary in np.arange(1, len(scenarios)) - 0.5:
        ax.axvline(boundary, color=QUIET, lw=0.5)
    legend(ax, entries)
    ax.set_xlim(-0.5, len(scenarios) - 0.5)
    name_columns(ax, range(len(scenarios)), scenarios)
    return caption(ax, y=_RATES.get(metric, plain(metric.replace("_", " "))))


def _strength(rows: pd.DataFrame) -> pd.Series:
    return rows.set_index("gene")["z"].abs()


def _in_top(scores: pd.Series, lengths: np.ndarray) -> np.ndarray:
    """Return each gene's chance of being in each top list, had ties been broken at random."""
    order = -scores.fillna(-1).to_numpy()
    start, end = rankdata(order, "min") - 1, rankdata(order, "max")
    return ((lengths[:, None] - start) / (end - start)).clip(0, 1)
