"""What the pictures share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ntdeap.export.text import printable

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#777777"
MOST_DOTS, LONGEST_LABEL = 5000, 40
LIMIT = "held at this limit"
DOTS: dict[str, Any] = {"color": BLUE, "linewidths": 0, "rasterized": True}


def new_axes(size: tuple[float, ...] = (6.4, 4.2)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1]


def new_panels(count: int, **options: Any) -> list[Axes]:
    """A figure's axes, in rows of up to three."""
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    size = (max(3.3 * across, 5), 2.7 * down + 0.6)
    _, grid = plt.subplots(down, across, figsize=size, layout="constrained", squeeze=False, **options)
    for spare in grid.flat[count:]:
        spare.remove()
    for ax in grid.flat:
        ax.grid(alpha=0.25)
    return list(grid.flat[:count])


def label(name: object) -> str:
    """A user's text, short enough to draw. Draw it with `parse_math=False`."""
    return shortened(printable(str(name)))


def shortened(text: str) -> str:
    half = LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"


def scale_of(values: Any) -> str:
    """Logarithmic where they span decades."""
    return "log" if 0 < 100 * np.min(values) < np.max(values) else "linear"


def set_xscale(ax: Axes, values: Any) -> None:
    """The scale that suits the values, with few enough ticks for a narrow panel."""
    ax.set_xscale(scale := scale_of(values))
    if scale == "linear":
        ax.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])


def spaced(values: Any, count: int = 200) -> Any:
    """Points from the least of the values to the greatest, evenly on the scale that suits them."""
    return (np.geomspace if scale_of(values) == "log" else np.linspace)(values.min(), values.max(), count)


def mark_guards(ax: Axes, ends: tuple[float, float], vertical: bool = False) -> None:
    """A dashed line at each end of a guard that lies within the view."""
    (low, high), draw = (ax.get_xlim(), ax.axvline) if vertical else (ax.get_ylim(), ax.axhline)
    for end in (end for end in ends if low <= end <= high):
        line = draw(end, color=ORANGE, linestyle="--", linewidth=1, label=LIMIT)
        if not any(panel.get_legend() for panel in ax.figure.axes):
            ax.legend(handles=[line], fontsize="small")


def name_places(ax: Axes, names: Sequence[object]) -> None:
    """Users' texts below the places 0, 1 and so on, slanted if they would not fit."""
    labels = list(map(label, names))
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len("  ".join(labels)) > 24 else {}
    ax.set_xticks(range(len(labels)), labels, minor=False, parse_math=False, **slant)


def side_legend(figure: Any, lines: Sequence[Any], names: Iterable[str], **options: Any) -> None:
    """Matplotlib would read a user's `$` as mathematics, and hide a name that starts with `_`."""
    legend = figure.legend(lines, [""] * len(lines), loc="outside right center", **options)
    for text, name in zip(legend.get_texts(), names, strict=False):
        text.set(text=name, parse_math=False)
