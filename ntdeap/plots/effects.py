"""Pictures of how much each column matters to a model, and how."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ntdeap.errors import NtdeapError
from ntdeap.export.text import plain_number
from ntdeap.export.walk import Exportable, bounds_of
from ntdeap.plots import style
from ntdeap.plots.influence import Probe, spans_decades
from ntdeap.plots.style import BLUE, GREY, label, output_position

MOST_BARS, MOST_PANELS, MOST_CURVES, MOST_LEVELS = 30, 12, 10, 13


def plot_importance(
    source: Exportable, X: Any = None, output: str | None = None, ax: Axes | None = None
) -> Any:
    """The `importance` of the 30 columns that matter most.

    Args:
        source: A model, a front member or a tree.
        X: Rows, as for `predict`. By default, rows drawn evenly from the training ranges.
        output: Which of several outputs; the first by default.
        ax: Axes to draw on.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))
        >>> figure = ntdeap.plots.plot_importance(tree, [[1], [2], [3]])
    """
    probe = _probe(source, X)
    model, found = probe.model, probe.importance(output)
    columns = list(found)[:MOST_BARS]
    ax = ax or style.new_axes((6.4, 1.3 + 0.3 * len(columns)))
    bars = ax.barh(range(len(columns)), [found[column] for column in columns], color=BLUE, height=0.6)
    ax.bar_label(bars, fmt=lambda change: plain_number(float(f"{change:.3g}")), padding=3, fontsize=9)
    ax.set_yticks(range(len(columns)), map(label, columns), parse_math=False)
    ax.margins(x=0.15)
    ax.invert_yaxis()
    moved = "probability" if model.classes else label(model.output_names[output_position(model, output)])
    ax.set_xlabel(f"mean change in {moved} when the column is shuffled", parse_math=False)
    ax.set_title(f"Importance{_scope(len(columns), len(found), X)}")
    return ax.figure


def plot_effects(
    source: Exportable, X: Any = None, output: str | None = None, columns: Sequence[str] | None = None
) -> Any:
    """A panel with the `effect` of each column: the mean prediction, in a band that holds 80% of the rows.

    Args:
        source: A model, a front member or a tree.
        X: Rows, as for `predict`. By default, rows drawn evenly from the training ranges.
        output: Which of several outputs; the first by default. A classifier has a curve for each class.
        columns: The columns to draw; by default the 12 that matter most.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))
        >>> figure = ntdeap.plots.plot_effects(tree, [[1], [2], [3]])
    """
    probe = _probe(source, X)
    model, k = probe.model, output_position(probe.model, output)
    shown_columns = columns or list(probe.importance(output))[:MOST_PANELS]
    effects = {column: probe.effect(column) for column in shown_columns}
    several = len(model.classes) > 2
    curves = [1] if len(model.classes) == 2 else range(len(model.classes))[:MOST_CURVES] if several else [k]
    panels = style.new_panels(len(effects), sharey=True)
    for ax, (column, (values, mean, low, high)) in zip(panels, effects.items(), strict=True):
        below = label(column)
        if probe.is_text(column) and len(values) > MOST_LEVELS:  # evenly, from the lowest to the highest
            shown = np.argsort(mean[:, curves[0]])[np.linspace(0, len(values) - 1, MOST_LEVELS).astype(int)]
            below += f" ({MOST_LEVELS} of {len(values):,} levels)"
            values, mean, low, high = [values[j] for j in shown], mean[shown], low[shown], high[shown]
        for position, j in enumerate(curves):
            points = (mean[:, j], "o") if probe.is_text(column) else (values, mean[:, j])
            ax.plot(*points, color=f"C{position}" if several else BLUE)
        if probe.is_text(column):
            if not several:
                ax.vlines(range(len(values)), low[:, j], high[:, j], color=BLUE, alpha=0.25, linewidth=6)
            slant: dict[str, Any] = {"rotation": 50, "ha": "right"} if len("  ".join(values)) > 24 else {}
            ax.set_xticks(range(len(values)), map(label, values), parse_math=False, **slant)
            ax.margins(x=0.2)
        else:
            if not several:
                ax.fill_between(values, low[:, j], high[:, j], color=BLUE, alpha=0.15, linewidth=0)
            _number_axis(ax, probe, column, values)
        ax.set_xlabel(below, parse_math=False)
        ax.grid(alpha=0.25)
    figure: Any = panels[0].figure
    if several:
        style.side_legend(figure, panels[0].lines[: len(curves)], map(label, model.classes))
    if model.classes:
        name = "probability" if several else f"probability of {label(model.classes[1])}"
    else:
        name = label(model.output_names[k])
        lows, highs = zip(*((e.low[:, k].min(), e.high[:, k].max()) for e in effects.values()), strict=True)
        if spans_decades(min(lows), max(highs)):
            panels[0].set_yscale("log")
        for ax in panels:
            style.mark_guards(ax, bounds_of(model.output_bounds, k))
    style.explain_guards(panels)
    figure.supylabel(name, parse_math=False, fontsize="medium")
    figure.suptitle(f"Effect of each column{_scope(len(effects), len(columns or probe.positions), X)}")
    return figure


def _number_axis(ax: Axes, probe: Probe, column: str, values: Any) -> None:
    """A tick where each of some rows lies, and the input's guard."""
    index = probe.positions[column][0]
    if spans_decades(values[0], values[-1]):
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", nbins=4)
    rows = probe.inputs[:200, index]
    ax.plot(rows, [0.02] * len(rows), "|", color=GREY, alpha=0.4, transform=ax.get_xaxis_transform())
    style.mark_guards(ax, bounds_of(probe.model.input_bounds, index), vertical=True)


def _probe(source: Exportable, X: Any) -> Probe:
    probe = Probe(source, X)
    if not probe.positions:
        raise NtdeapError("the model is a constant, so no column has an effect")
    return probe


def _scope(shown: int, total: int, X: Any) -> str:
    some = f": the first {shown} of {total}" if shown < total else ""
    return some + (", over the training ranges" if X is None else "")
