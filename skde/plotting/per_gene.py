"""Plots of all genes in one contrast and cell type."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import log_ndtr

from skde.directions import directions
from skde.pipeline import final_method
from skde.plotting.callouts import name_points
from skde.plotting.selection import choose_genes, one_comparison, strongest
from skde.plotting.style import DOWN, INK, QUIET, UP, caption, legend, plain, prepare, swatch

FOLD_CHANGE = "log₂ fold change"


def volcano(
    results: Any,
    *,
    cell_type: Any = None,
    contrast: str | None = None,
    label: int | Iterable[str] = 8,
    ax: Axes | None = None,
) -> Axes:
    """Plot each gene's p-value against its fold change.

    Colours follow ``significant``. The MRF's calls also draw on a gene's neighbours, so they need
    not all lie above one line.

    Parameters
    ----------
    results : estimator or DataFrame
        A fitted method, pipeline or search, or its ``results_``.
    cell_type, contrast : optional
        What to show; by default, the one with the most calls. The title names it.
    label : int or list of str
        The genes to name, or how many of the strongest calls, as far as there is room.
    ax : Axes, optional
        Where to draw; by default, a new figure.
    """
    rows = one_comparison(results, cell_type, contrast)
    if rows["log2_fold_change"].isna().all():
        raise ValueError("A volcano plot needs log2_fold_change, which these results lack.")
    points = rows.assign(x=rows["log2_fold_change"], y=_minus_log10_p(rows))
    ax = prepare(ax)
    reach = 1.15 * points["x"].abs().max() or 1
    ax.set(xlim=(-reach, reach), ylim=(0, 1.08 * points["y"].max() or 1))
    _scatter(ax, points, label)
    return caption(ax, comparison_title(rows), FOLD_CHANGE, "\N{MINUS SIGN}log₁₀ p")


def ma(
    results: Any,
    *,
    cell_type: Any = None,
    contrast: str | None = None,
    label: int | Iterable[str] = 0,
    input_scale: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each gene's fold change against its mean. A cloud off zero points to normalisation.

    Parameters
    ----------
    results, cell_type, contrast, label, ax
        As in `volcano`.
    input_scale : str, optional
        ``"log"`` if the means in a table are logarithms already. An estimator knows.
    """
    rows = one_comparison(results, cell_type, contrast)
    mean = rows.reindex(columns=["mean_reference", "mean_test"]).mean(axis=1)
    if mean.isna().all():
        raise ValueError("An MA plot needs mean_reference and mean_test, which these results lack.")
    input_scale = input_scale or getattr(final_method(results), "input_scale", None)
    is_log = input_scale == "log" or (mean < 0).any()
    x = mean if is_log else np.log2(mean.where(mean > 0))
    ax = prepare(ax)
    reach = 1.15 * rows["log2_fold_change"].abs().max() or 1
    ax.set_ylim(-reach, reach)
    ax.axhline(0, color=INK, lw=0.6, zorder=3)
    _scatter(ax, rows.assign(x=x, y=rows["log2_fold_change"]), label)
    x_label = "mean log expression" if is_log else "log₂ mean expression"
    return caption(ax, comparison_title(rows), x_label, FOLD_CHANGE)


def pvalue_histogram(
    results: Any,
    *,
    cell_type: Any = None,
    contrast: str | None = None,
    bins: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot the p-values. A sound test gives a flat histogram, with a peak at 0 if genes changed.

    Parameters
    ----------
    results, cell_type, contrast, ax
        As in `volcano`.
    bins : int
        The number of bars.
    """
    rows = one_comparison(results, cell_type, contrast)
    counts, edges = np.histogram(rows["pvalue"].dropna(), bins, (0, 1))
    ax = prepare(ax)
    ax.stairs(counts, edges, fill=True, color=DOWN)
    flat = ax.axhline(counts.mean(), color=INK, lw=0.9, ls="--")
    ax.set(xlim=(0, 1), ylim=(0, 1.2 * counts.max() or 1))
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(ax, [(flat, "if no gene changed")], "upper right")
    return caption(ax, comparison_title(rows), "p-value", "genes")


def comparison_title(rows: pd.DataFrame) -> str:
    return f"{plain(rows['cell_type'].iloc[0])}: {plain(rows['contrast'].iloc[0])}"


def _minus_log10_p(rows: pd.DataFrame) -> np.ndarray:
    """Where p has underflowed to 0, recover it from z, which stays finite."""
    z = rows.get("evidence_z", rows["z"]).abs().to_numpy()
    log_p = np.log(2) + log_ndtr(-z)
    p = rows["pvalue"].to_numpy(float)
    return -np.log(p, out=log_p, where=p > 0) / np.log(10)


def _scatter(ax: Axes, points: pd.DataFrame, label: int | Iterable[str]) -> None:
    called, down = points["significant"], directions(points) < 0
    kinds = {"not called": (~called, QUIET), "down": (called & down, DOWN)}
    kinds["up"] = (called & ~down, UP)
    size = 2.4 if len(points) > 3000 else 3.4
    for name, (which, colour) in kinds.items():
        x, y = points["x"][which], points["y"][which]
        # Drawn as pixels, or a vector file would hold every one of the points.
        ax.plot(x, y, "o", ms=size, mew=0, color=colour, label=name, rasterized=True)
    keys = [(swatch(color=c), f"{which.sum():,} {name}") for name, (which, c) in kinds.items()]
    legend(ax, [keys[1], keys[0], keys[2]], "below")
    ax.locator_params(nbins=6)
    if isinstance(label, int):
        named = strongest(points[called]).head(label)
    else:
        named = points[points["gene"].isin(choose_genes(label, points["gene"]))]
    name_points(ax, named["x"], named["y"], named["gene"], every=not isinstance(label, int))
