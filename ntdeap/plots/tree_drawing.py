"""A tree drawn from its inputs on the left to its outputs on the right, with a row for each leaf."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from ntdeap.errors import NtdeapError
from ntdeap.export.diagram import COLOURS, LINK_COLOURS, Box, boxes, notes
from ntdeap.export.walk import Exportable, as_model
from ntdeap.plots.style import shortened

MOST_BOXES, MOST_LAYERS = 500, 30
# Lengths are in points, at the figure's own size.
FONT, SMALL_FONT = 10, 8.5
ROW, BOX_HEIGHT, PADDING, BEND, MARGIN = 21, 16, 5, 34, 10
INK, ROUNDED = "#555555", "round,pad=0,rounding_size=4"
KEY = "Σ sum, Π product, each followed by its bias. A link shows its weight, or is 1."


def plot_tree(source: Exportable, ax: Axes | None = None) -> Any:
    """The tree with its weights, exponents and guards.

    Args:
        source: A model, a front member or a tree.
        ax: Axes to draw on. Without them the figure grows with the tree.

    Example:
        >>> figure = ntdeap.plots.plot_tree(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)))
        >>> figure.savefig("tree.svg")
    """
    drawn, footnotes = boxes(model := as_model(source)), [KEY, *notes(model)]
    columns, rows = _grid(drawn)
    labels = [" ".join([shortened(box.lines[0]), *map(_signed, box.lines[1:])]) for box in drawn]
    weights = [_signed(box.link_label) for box in drawn]
    widths = np.array([_width(label, FONT) + 2 * PADDING for label in labels])
    stubs, widest = np.zeros((2, max(columns) + 1))  # of each column; a stub is the line under a weight
    np.maximum.at(stubs, columns, [_width(weight, SMALL_FONT) + 2 * PADDING for weight in weights])
    np.maximum.at(widest, columns, widths)
    rights = np.array([0.0, *-np.cumsum(widest[:-1] + stubs[1:] + BEND)])[columns]
    lefts, bends = rights - widths, rights + stubs[columns]

    spare = max(max(_width(note, SMALL_FONT) for note in footnotes) + lefts.min(), 0) / 2 + MARGIN
    x_limits, notes_top = (lefts.min() - spare, spare), max(rows) + ROW
    y_limits = notes_top + 1.4 * SMALL_FONT * len(footnotes) + MARGIN, -BOX_HEIGHT / 2 - MARGIN
    inches = np.ptp([x_limits, y_limits], axis=1) / 72
    ax = ax or plt.figure(figsize=tuple(inches)).add_axes((0, 0, 1, 1))
    zoom = min(ax.get_window_extent().size / inches) / ax.figure.dpi
    ax.set(xlim=x_limits, ylim=y_limits, aspect="equal")
    ax.set_axis_off()

    def write(x: float, y: float, text: str, size: float, **style: Any) -> None:
        ax.text(x, y, text, fontsize=size * zoom, parse_math=False, ha="center", **style)

    outline: dict[str, Any] = {"boxstyle": ROUNDED, "ec": INK, "lw": 0.7 * zoom, "zorder": 2}
    for box, label, left, width, y in zip(drawn, labels, lefts, widths, rows, strict=True):
        corner = left, y - BOX_HEIGHT / 2
        ax.add_patch(FancyBboxPatch(corner, width, BOX_HEIGHT, fc=COLOURS[box.kind], **outline))
        write(left + width / 2, y, label, FONT, va="center_baseline")
        for k in box.children:
            colour, link = LINK_COLOURS[drawn[k].weight >= 0], _link(rights[k], bends[k], rows[k], left, y)
            ax.add_patch(PathPatch(link, fill=False, ec=colour, lw=zoom))
            write((rights[k] + bends[k]) / 2, rows[k] - 1, weights[k], SMALL_FONT, va="bottom", color=colour)
    write(sum(x_limits) / 2, notes_top, "\n".join(footnotes), SMALL_FONT, va="top", color=INK)
    return ax.figure


def _grid(drawn: list[Box]) -> tuple[list[int], list[float]]:
    """Each box's column, counted back from the outputs, and its height, midway between its children's."""
    columns, rows = [0] * len(drawn), [0.0] * len(drawn)
    for position, box in reversed(list(enumerate(drawn))):
        for child in box.children:
            columns[child] = columns[position] + 1
    if (depth := max(columns)) > MOST_LAYERS or len(drawn) > MOST_BOXES:
        raise NtdeapError(
            f"the tree has {len(drawn)} nodes and a depth of {depth}, and a picture holds at most "
            f"{MOST_BOXES} and {MOST_LAYERS}; export it to Graphviz instead"
        )
    free_rows = [ROW * k for k in range(sum(not box.children for box in drawn))]
    for position, (*_, children) in enumerate(drawn):  # the last leaf comes first
        rows[position] = (rows[children[0]] + rows[children[-1]]) / 2 if children else free_rows.pop()
    return columns, rows


def _link(start: float, bend: float, child_y: float, end: float, parent_y: float) -> Path:
    """Straight under the weight, then an S-curve to the parent's row."""
    middle, level = bend + BEND / 2, bend + BEND
    points = [(start, child_y), (bend, child_y), (middle, child_y), (middle, parent_y), (level, parent_y)]
    return Path([*points, (end, parent_y)], [Path.MOVETO, Path.LINETO, *[Path.CURVE4] * 3, Path.LINETO])


def _signed(number: str) -> str:
    return number.replace("-", "−")


def _width(text: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), ismath=False)[0]
