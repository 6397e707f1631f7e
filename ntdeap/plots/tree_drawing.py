"""A tree drawn from its inputs on the left to its outputs on the right, with a row for each leaf."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from ntdeap.errors import NtdeapError
from ntdeap.export.diagram import COLOURS, LINK_COLOURS, Box, boxes, notes
from ntdeap.model.fitted import Model
from ntdeap.plots.style import shortened

MOST_BOXES, MOST_LAYERS = 500, 30
# Lengths are in points, at the figure's own size.
FONT, SMALL_FONT = 10, 8.5
ROW, BOX_HEIGHT, PADDING, BEND, MARGIN = 21, 16, 5, 34, 10
INK, ROUNDED = "#555555", "round,pad=0,rounding_size=4"
KEY = "Σ sum, Π product, each followed by its bias. A link shows its weight, or is 1."


class TreeDrawing:
    """The place of every box. Columns count back from the outputs."""

    def __init__(self, model: Model) -> None:
        self.boxes = boxes(model)
        self.columns = [0] * len(self.boxes)
        for position in reversed(range(len(self.boxes))):
            for child in self.boxes[position].children:
                self.columns[child] = self.columns[position] + 1
        depth = max(self.columns)
        if len(self.boxes) > MOST_BOXES or depth > MOST_LAYERS:
            raise NtdeapError(
                f"the tree has {len(self.boxes)} nodes and a depth of {depth}, and a picture holds at most "
                f"{MOST_BOXES} and {MOST_LAYERS}; export it to Graphviz instead"
            )
        self.notes = [KEY, *notes(model)]
        self.widths = [_width(_label(box), FONT) + 2 * PADDING for box in self.boxes]
        self.stubs, self.rights = self._place_columns(depth)
        self.rows = self._place_rows()
        left = min(np.take(self.rights, self.columns) - self.widths)
        spare = max(max(_width(note, SMALL_FONT) for note in self.notes) + left, 0) / 2
        self.x_limits = left - spare - MARGIN, spare + MARGIN
        self.notes_top = max(self.rows) + ROW
        self.y_limits = self.notes_top + 1.4 * SMALL_FONT * len(self.notes) + MARGIN, -BOX_HEIGHT / 2 - MARGIN

    @property
    def size(self) -> tuple[float, float]:
        """Width and height in inches."""
        return (self.x_limits[1] - self.x_limits[0]) / 72, (self.y_limits[0] - self.y_limits[1]) / 72

    def draw(self, ax: Axes) -> None:
        room, (full_width, full_height) = ax.get_window_extent(), self.size
        zoom = min(room.width / full_width, room.height / full_height) / ax.figure.dpi
        ax.set(xlim=self.x_limits, ylim=self.y_limits, aspect="equal")
        ax.set_axis_off()

        def write(x: float, y: float, text: str, size: float, **style: Any) -> None:
            ax.text(x, y, text, fontsize=size * zoom, parse_math=False, ha="center", **style)

        outline: dict[str, Any] = {"ec": INK, "lw": 0.7 * zoom, "zorder": 2}
        for position, box in enumerate(self.boxes):
            width, y = self.widths[position], self.rows[position]
            left = self.rights[self.columns[position]] - width
            corner = left, y - BOX_HEIGHT / 2
            ax.add_patch(FancyBboxPatch(corner, width, BOX_HEIGHT, ROUNDED, fc=COLOURS[box.kind], **outline))
            write(left + width / 2, y, _label(box), FONT, va="center_baseline")
            for child in box.children:
                column, child_y = self.columns[child], self.rows[child]
                start, bend = self.rights[column], self.rights[column] + self.stubs[column]
                colour = LINK_COLOURS[self.boxes[child].weight >= 0]
                link = _link(start, bend, child_y, left, y)
                ax.add_patch(PathPatch(link, fill=False, ec=colour, lw=zoom))
                label = _signed(self.boxes[child].link_label)
                write((start + bend) / 2, child_y - 1, label, SMALL_FONT, va="bottom", color=colour)
        write(sum(self.x_limits) / 2, self.notes_top, "\n".join(self.notes), SMALL_FONT, va="top", color=INK)

    def _place_columns(self, depth: int) -> tuple[list[float], list[float]]:
        """For each column, the length of the line under a weight, and its boxes' right edge."""
        stubs, widest = [0.0] * (depth + 1), [0.0] * (depth + 1)
        for box, column, width in zip(self.boxes, self.columns, self.widths, strict=True):
            stubs[column] = max(stubs[column], _width(_signed(box.link_label), SMALL_FONT) + 2 * PADDING)
            widest[column] = max(widest[column], width)
        return stubs, [0.0, *-np.cumsum(np.add(widest[:-1], stubs[1:]) + BEND)]

    def _place_rows(self) -> list[float]:
        rows = [0.0] * len(self.boxes)
        waiting = [position for position, column in enumerate(self.columns) if column == 0][::-1]
        leaves = 0
        while waiting:
            position = waiting.pop()
            waiting += reversed(self.boxes[position].children)
            if not self.boxes[position].children:
                rows[position], leaves = leaves * ROW, leaves + 1
        for position, box in enumerate(self.boxes):
            if box.children:
                rows[position] = (rows[box.children[0]] + rows[box.children[-1]]) / 2
        return rows


def _link(start: float, bend: float, child_y: float, end: float, parent_y: float) -> Path:
    """Straight under the weight, then an S-curve to the parent's row."""
    middle, level = bend + BEND / 2, bend + BEND
    points = [(start, child_y), (bend, child_y), (middle, child_y), (middle, parent_y), (level, parent_y)]
    return Path([*points, (end, parent_y)], [Path.MOVETO, Path.LINETO, *[Path.CURVE4] * 3, Path.LINETO])


def _label(box: Box) -> str:
    title, *bias = box.lines
    return " ".join([shortened(title), *map(_signed, bias)])


def _signed(number: str) -> str:
    return number.replace("-", "−")


def _width(text: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), ismath=False)[0]
