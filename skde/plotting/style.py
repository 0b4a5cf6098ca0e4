"""The look that all plots share. It is set on each axes, never in matplotlib's global settings."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# Okabe and Ito's palette stays distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
DOWN, UP = PALETTE[:2]
QUIET, INK = "#B8B8B8", "#333333"
DIVERGING = "RdBu_r"
SMALL = 8.5
_MARKERS = "os^DvPX"
_DASHES = ("-", "--", "-.", ":")
_MOST_LEGEND_ENTRIES = 14


def prepare(ax: Axes | None, size: tuple[float, float] = (5.2, 3.9)) -> Axes:
    """Style ``ax``, or the axes of a new figure of ``size`` inches."""
    if ax is None:
        import matplotlib.pyplot as plt  # picks a backend, which a caller with axes does not need

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL)
    return ax


def plain(label: Any, most: int = 32) -> str:
    """Return a user's label as one short line that matplotlib will not read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    if len(text) > most:  # similar labels tend to differ at one end or the other
        text = text[: most // 2] + "…" + text[-(most // 2 - 1) :]
    return text.replace("$", r"\$")


def caption(ax: Axes, title: str = "", x: str = "", y: str = "") -> Axes:
    """Set the title and the axis labels, which must be `plain` already."""
    # A fixed height spares matplotlib measuring every tick label to place the title.
    ax.set_title(title, loc="left", fontsize=10.5, y=1.0)
    ax.set_xlabel(x, fontsize=9.5)
    ax.set_ylabel(y, fontsize=9.5)
    return ax


def point_style(i: int) -> dict[str, Any]:
    """Tell series ``i`` apart by shape as well as by colour."""
    turn, colour = divmod(i, len(PALETTE))
    return {"color": PALETTE[colour], "marker": _MARKERS[(i + turn) % len(_MARKERS)], "ls": ""}


def line_style(i: int) -> dict[str, Any]:
    """Tell curve ``i`` apart by dashes as well as by colour."""
    return {"color": PALETTE[i % len(PALETTE)], "ls": _DASHES[i % len(_DASHES)], "lw": 1.7}


def swatch(**style: Any) -> Line2D:
    """Return a legend key that stands for a kind of point."""
    return Line2D([], [], **{"marker": "o", "ls": "", "ms": 5, **style})


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], place: str = "beside") -> None:
    """Explain ``entries`` beside or below the axes, or at one of matplotlib's named places."""
    if len(entries) > _MOST_LEGEND_ENTRIES:
        rest = f"and {len(entries) - _MOST_LEGEND_ENTRIES} more"
        entries = [*entries[:_MOST_LEGEND_ENTRIES], (swatch(marker=""), rest)]
    places: dict[str, dict[str, Any]] = {
        "beside": {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2},
        "below": {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4},
    }
    box = ax.legend(
        [key for key, _ in entries],
        [" "] * len(entries),
        ncols=3 if place == "below" else 1,
        frameon=place not in places,  # within the axes, it must hide what passes under it
        edgecolor="none",
        fontsize=SMALL,
        handletextpad=0.4,
        columnspacing=0.8,
        **places.get(place, {"loc": place}),
    )
    # Given to legend itself, a label that starts with an underscore would be left out.
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(label)


def name_columns(ax: Axes, places: Any, labels: Sequence[Any]) -> None:
    """Label the x axis with categories, slanted if they would otherwise collide."""
    texts = [plain(label, 32) for label in labels]
    crowded = max(map(len, texts)) * len(texts) * SMALL * 0.62 > size_in_points(ax)[0] * 0.85
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, texts, **(slant if crowded else {}))


def size_in_points(ax: Axes) -> tuple[float, float]:
    """Return the width and height of the axes."""
    return ax.bbox.width * 72 / ax.figure.dpi, ax.bbox.height * 72 / ax.figure.dpi


def colour_bar(ax: Axes, image: Any, label: str) -> None:
    """Put a short colour scale beside the axes, without taking room from its neighbours."""
    width, height = size_in_points(ax)
    tall = min(1, 110 / height)
    inset = ax.inset_axes((1 + 8 / width, 1 - tall, 8 / width, tall))
    bar = ax.figure.colorbar(image, cax=inset, extend="both")
    bar.set_label(label, fontsize=SMALL)
    bar.outline.set_visible(False)  # type: ignore[operator]
    inset.tick_params(labelsize=SMALL)
