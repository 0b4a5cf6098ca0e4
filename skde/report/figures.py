"""Draw the report's pictures, as SVG that the page carries within itself."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from skde import plotting
from skde.expression import Expression
from skde.plotting.selection import COMPARISON, busiest, comparison_names

MOST_COMPARISONS = 40
MOST_CELL_TYPES = 12
_RASTER_DPI = 120


@contextmanager
def drawing() -> Iterator[None]:
    """Leave text to the browser, which is quicker, and has fonts for every script."""
    settings = {"svg.fonttype": "none", "svg.image_inline": True, "svg.hashsalt": "skde"}
    with rc_context(settings | {"text.usetex": False}), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def overview(results: Any, counts: pd.DataFrame) -> list[dict[str, str]]:
    """Draw the calls in each comparison and, if there are several, what they share."""
    shown = busiest(counts, MOST_COMPARISONS)
    n, label = len(shown), _room(comparison_names(shown.index, results)[0], 40)
    calls = partial(plotting.calls_per_cell_type, results, most=MOST_COMPARISONS)
    pictures = [_picture("Calls", [calls], (3.6, 0.3 + 0.24 * n), (label, 0.55, 0.6))]
    if n > 1:
        heatmap = partial(plotting.heatmap, results, most=MOST_COMPARISONS)
        size = min(1.0 + 0.4 * n, 8.0), 4.0
        margins = max(1.1, 0.6 * label), 0.4 + 0.7 * min(label, 2.7), 1.0
        pictures.append(_picture("Fold changes of the strongest genes", [heatmap], size, margins))
    return pictures


def comparisons(
    tested: pd.DataFrame, counts: pd.DataFrame, scale: str | None, room: int
) -> list[dict[str, str]]:
    """Draw a row of panels for the comparisons with the most calls, in ``room`` bytes."""
    groups = tested.groupby(COMPARISON, observed=True)
    pictures = []
    for key, count in busiest(counts, MOST_COMPARISONS).iterrows():
        rows = groups.get_group(key)
        panels = [partial(plotting.volcano, rows)] if rows["log2_fold_change"].notna().any() else []
        if "mean_test" in rows and rows["mean_test"].notna().any():
            panels.append(partial(plotting.ma, rows, input_scale=scale))
        panels.append(partial(plotting.pvalue_histogram, rows))
        name = f"{key[1]}: {key[0]}"
        picture = _picture(name, panels, (2.85, 2.5), (0.65, 0.8, 0.15), titled=False)
        room -= len(picture["source"])
        if room < 0:
            break
        pictures.append(picture | {"note": f"{count['up']:,} up, {count['down']:,} down"})
    return pictures


def principal_components(expression: Expression) -> tuple[list[dict[str, str]], int]:
    """Draw the cell types with the most samples; also count those that could be drawn."""
    sizes = expression.labels.cell_types.value_counts(sort=False)
    sizes = sizes[(sizes >= 3) & (len(expression.genes) > 1)]
    margins = 0.65, 0.55, 0.3 + _room(list(map(str, expression.labels.conditions.unique())), 20)
    pictures = [
        _picture(
            f"Samples of {name}",
            [partial(plotting.sample_pca, expression, cell_type=name)],
            (3.2, 2.6),
            margins,
        )
        for name in sizes.nlargest(MOST_CELL_TYPES).index
    ]
    return pictures, len(sizes)


def field(mrf: Any) -> list[dict[str, str]]:
    """Draw the MRF's fit, and the call that owes most to it."""
    trace, why = partial(plotting.mrf_trace, mrf), partial(plotting.gene_neighbourhood, mrf)
    return [
        _picture("The parameters during the fit", [trace], (2.4, 2.8), (0.6, 0.55, 1.7)),
        _picture("A gene and its neighbours", [why], (4.8, 2.9), (0.1, 0.5, 0.95)),
    ]


def _room(labels: list[str], most: int) -> float:
    """Estimate the inches that the longest label needs."""
    return 0.3 + 0.075 * min(max(map(len, labels)), most)


def _picture(
    name: str,
    panels: list[Any],
    size: tuple[float, float],
    margins: tuple[float, float, float],
    titled: bool = True,
) -> dict[str, str]:
    """Set axes of ``size`` inches side by side, with margins left, below and right of each.

    Margins are given, not measured, because a layout engine would double the time.
    """
    (width, height), (left, below, right) = size, margins
    step, tall = left + width + right, below + height + (0.35 if titled else 0.1)
    wide = step * len(panels)
    figure = Figure((wide, tall), layout="none")  # type: ignore[arg-type]
    for i, draw in enumerate(panels):
        ax = figure.add_axes(((left + i * step) / wide, below / tall, width / wide, height / tall))
        draw(ax=ax)
        if not titled:
            ax.set_title("", loc="left", y=1.0)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + b64encode(buffer.getvalue()).decode()
    return {"name": name, "source": source}
