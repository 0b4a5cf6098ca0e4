"""Plots with a point for each sample."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.extmath import randomized_svd

from skde.expression import read_expression
from skde.plotting.callouts import name_points
from skde.plotting.selection import choose, choose_genes
from skde.plotting.style import QUIET, caption, legend, name_columns, plain, point_style, prepare

_MOST_NAMED = 24
_MOST_COLOURS = 14


def sample_pca(
    data: Any,
    *,
    method: Any = None,
    cell_type: Any = None,
    color: str | None = None,
    n_genes: int = 500,
    ax: Axes | None = None,
) -> Axes:
    """Plot the samples of one cell type on their first two principal components.

    An outlier, a swapped label or a batch shows here. Up to 24 samples are named.

    Parameters
    ----------
    data : AnnData or DataFrame
        Cells, or the output of `~skde.PseudoBulk`.
    method : estimator, optional
        Supplies the label columns, layer, scale and ``min_cells``; it need not be fitted.
    cell_type : optional
        By default, the one with the most samples.
    color : str, optional
        The label column to colour by; by default, the condition.
    n_genes : int
        How many of the most variable genes to use.
    ax : Axes, optional
        Where to draw; by default, a new figure.
    """
    expression = read_expression(data, method)
    labels = expression.labels
    if cell_type is None:
        cell_type = labels.cell_types.value_counts().idxmax()
    rows = expression.rows(cell_type)
    if len(rows) < 3 or len(expression.genes) < 2:
        raise ValueError(f"A PCA needs 3 samples and 2 genes, but {cell_type!r} has fewer.")
    values = expression.log_values(rows)
    values = values[:, np.argsort(-values.var(axis=0), kind="stable")[: max(n_genes, 2)]]
    values = values - values.mean(axis=0)
    directions, lengths, _ = randomized_svd(values, 2, random_state=0)
    scores, shares = directions * lengths, lengths**2 / ((values**2).sum() or 1)

    ax = prepare(ax)
    column = (
        labels.condition if color is None else choose("label column", color, labels.table.columns)
    )
    draw_groups(ax, scores[:, 0], scores[:, 1], labels.table[column], rows)
    ax.margins(0.14)
    ax.locator_params(nbins=5)
    if len(rows) <= _MOST_NAMED:
        name_points(ax, scores[:, 0], scores[:, 1], labels.samples.iloc[rows])
    x, y = (f"PC{i} ({share:.0%})" for i, share in enumerate(shares, 1))
    return caption(ax, plain(cell_type, 44), x, y)


def gene_across_donors(
    data: Any, gene: str, *, method: Any = None, cell_type: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot one gene's expression in every sample, by cell type and condition.

    Lines join the samples of one donor.

    Parameters
    ----------
    data, method, ax
        As in `sample_pca`.
    gene : str
        The gene to show.
    cell_type : optional
        One cell type or a list; by default, all.
    """
    expression = read_expression(data, method)
    labels = expression.labels
    column = expression.genes.get_indexer(choose_genes([gene], expression.genes))
    if cell_type is None:
        cell_type = labels.cell_types.drop_duplicates().sort_values().tolist()
    cell_types = cell_type if isinstance(cell_type, list) else [cell_type]
    groups = [expression.rows(name) for name in cell_types]
    rows = np.concatenate(groups)
    y = np.concatenate([expression.log_values(own, column)[:, 0] for own in groups])

    slot = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    level, levels = pd.factorize(labels.conditions.iloc[rows], sort=True)
    donor = pd.factorize(labels.table.get(labels.donor, labels.samples).iloc[rows])[0]
    jitter = np.random.default_rng(0).uniform(-0.18, 0.18, donor.max() + 2)[donor]
    x = slot + 0.8 * ((level + 0.5 + jitter) / len(levels) - 0.5)

    ax = prepare(ax, (min(3.2 + 0.35 * len(groups) * len(levels), 16), 3.9))
    points = pd.DataFrame({"slot": slot, "donor": donor, "x": x, "y": y})[donor >= 0]
    pairs = points.sort_values("x").groupby(["slot", "donor"])
    lines = [own[["x", "y"]].to_numpy() for _, own in pairs if len(own) > 1]
    ax.add_collection(LineCollection(lines, colors=QUIET, linewidths=0.7, zorder=1))
    draw_groups(ax, x, y, labels.conditions, rows)
    ax.set_xlim(-0.55, len(groups) - 0.45)
    name_columns(ax, range(len(groups)), cell_types)
    return caption(ax, plain(gene), y=expression.unit)


def draw_groups(
    ax: Axes, x: np.ndarray, y: np.ndarray, groups: pd.Series, rows: np.ndarray
) -> None:
    """Styles are numbered over the whole study, so a group looks the same in every cell type."""
    codes, levels = pd.factorize(groups, sort=True, use_na_sentinel=False)
    codes = np.minimum(codes[rows], _MOST_COLOURS - 1 if len(levels) > _MOST_COLOURS else np.inf)
    entries = []
    for code in np.unique(codes).astype(int):
        style, name = point_style(code), plain(levels[code], 20)
        if len(levels) > _MOST_COLOURS and code == _MOST_COLOURS - 1:
            style, name = style | {"color": QUIET, "zorder": 1}, f"{len(levels) - code} others"
        own = codes == code
        style["rasterized"] = len(rows) > 200
        entries.append((ax.plot(x[own], y[own], ms=6, mec="white", mew=0.5, **style)[0], name))
    legend(ax, entries)
