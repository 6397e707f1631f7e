"""What the pictures share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ntdeap.errors import unknown_name
from ntdeap.export.text import printable
from ntdeap.model.fitted import Model

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#777777"
MOST_DOTS, LONGEST_LABEL = 5000, 40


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
    return list(grid.flat[:count])


def label(name: object) -> str:
    """A user's text, short enough to draw. Draw it with `parse_math=False`."""
    return shortened(printable(str(name)))


def shortened(text: str) -> str:
    half = LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"


def output_position(model: Model, output: str | None) -> int:
    if output is not None and output not in model.output_names:
        raise unknown_name("output", output, model.output_names)
    return 0 if output is None else model.output_names.index(output)


def spans_decades(low: float, high: float) -> bool:
    return low > 0 and high > 100 * low


def spaced(values: Any, count: int = 200) -> Any:
    """Points from the least of the values to the greatest, evenly on the scale that suits them."""
    low, high = values.min(), values.max()
    return (np.geomspace if spans_decades(low, high) else np.linspace)(low, high, count)


def mark_guards(ax: Axes, ends: tuple[float, float], vertical: bool = False) -> None:
    """A dashed line at each end of a guard that lies within the view."""
    (low, high), draw = (ax.get_xlim(), ax.axvline) if vertical else (ax.get_ylim(), ax.axhline)
    for end in (end for end in ends if low <= end <= high):
        draw(end, color=ORANGE, linestyle="--", linewidth=1, label="guard")


def explain_guards(panels: Sequence[Axes]) -> None:
    """One legend for all the dashed lines, if there are any."""
    if guards := [(ax, line) for ax in panels for line in ax.lines if line.get_label() == "guard"]:
        guards[0][0].legend(handles=[guards[0][1]], fontsize="small")


def side_legend(figure: Any, lines: Sequence[Any], names: Iterable[str], **options: Any) -> None:
    """Matplotlib would read a user's `$` as mathematics, and hide a name that starts with `_`."""
    legend = figure.legend(lines, [""] * len(lines), loc="outside right center", **options)
    for text, name in zip(legend.get_texts(), names, strict=False):
        text.set(text=name, parse_math=False)
