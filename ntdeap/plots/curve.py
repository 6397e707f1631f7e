"""The picture for a paper: the data, the fitted curve in its band, and the residuals."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import ArrayLike

from ntdeap.errors import NtdeapError
from ntdeap.export.walk import Exportable, as_model
from ntdeap.model.fitted import Model
from ntdeap.plots.influence import CURVE_POINTS, Probe, spaced, spans_decades
from ntdeap.plots.predictions import paired, residuals_of
from ntdeap.plots.style import BLUE, GREY, MOST_DOTS, label, output_position, side_legend

BINS = 4
_COLOURS = [BLUE, *(plt.get_cmap("tab20")(k) for k in (*range(2, 20, 2), *range(1, 20, 2)))]
MOST_GROUPS = len(_COLOURS)


def has_curve(model: Model) -> bool:
    """Whether it predicts a quantity from one or two columns of numbers, and at most one other."""
    numbers = sum(model.rules[k].name == model.rules[k].column for k in model.used_inputs)
    return not model.classes and 1 <= numbers <= 2 and len(model.used_columns) <= numbers + 1


def plot_fit(source: Exportable, X: Any, y: ArrayLike, output: str | None = None) -> Any:
    """The rows, the fitted curve in its 95% confidence band, and the residuals, along the most varied input.

    The other columns make the groups, of which each has a curve. One with many values is cut into quarters.

    Args:
        source: A regression model of one or two columns of numbers, and at most one of text.
        X: Rows, as for `predict`.
        y: Their targets. Rows where it is NaN or None are left out, as are those with no prediction.
        output: Which of several outputs; the first by default.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))
        >>> figure = ntdeap.plots.plot_fit(tree, [[1], [2], [3]], [2.4, 5.2, 7.4])
    """
    model = as_model(source)
    if not has_curve(model):
        raise NtdeapError(
            "a curve needs a quantity fitted to one or two columns of numbers, and at most one of text"
        )
    k, probe = output_position(model, output), Probe(model, X)
    actual, predicted, rows, title = paired(model, X, y, k)
    residuals, is_relative = residuals_of(model, actual, predicted)
    table, places = probe.table[rows], {c: at[0] for c, at in probe.positions.items() if not probe.is_text(c)}
    along, *second = sorted(places, key=lambda column: -len(np.unique(table[:, places[column]])))
    x = table[:, places[along]].copy()
    table[:, places[along]] = 0
    if is_cut := bool(second) and len(np.unique(table[:, places[second[0]]])) > max(len(x) / 3, BINS):
        other = table[:, places[second[0]]]
        other[:] = np.quantile(other, (np.argsort(np.argsort(other)) * BINS // len(x) + 0.5) / BINS)
    settings, firsts, groups = np.unique(table, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(firsts) if any(map(probe.is_text, probe.positions)) else range(len(settings))
    figure, (above, below) = plt.subplots(
        2, figsize=(8, 5.6), sharex=True, height_ratios=(3, 1), layout="constrained"
    )
    for group, colour in zip(order, _COLOURS, strict=False):
        setting, own = settings[group], np.flatnonzero(groups.ravel() == group)
        grid = np.tile(setting, (CURVE_POINTS, 1))
        grid[:, places[along]] = across = spaced(x[own].min(), x[own].max(), CURVE_POINTS)
        names = (probe.describe(c, setting, is_cut) for c in probe.positions if c != along)
        curve = probe.predict(grid)
        above.plot(across, curve[:, k], color=colour, label=label(", ".join(names)))
        if model.statement and model.constants:
            inputs = np.zeros((len(grid), len(model.rules)))
            inputs[:, model.used_inputs] = grid
            ends = (model.guarded(end)[:, k] for end in model.statement.band(inputs, curve))
            above.fill_between(across, *ends, color=colour, alpha=0.15, linewidth=0)
        own, size = own[:: -(-len(x) // MOST_DOTS)], 18 if len(x) < 300 else 6
        for ax, values in (above, actual), (below, residuals):
            ax.scatter(x[own], values[own], s=size, color=colour, linewidths=0, rasterized=len(x) > 300)
    if len(settings) > 1:
        side_legend(figure, above.lines, [line.get_label() for line in above.lines], fontsize="small")
    scales = _scale(x), _scale(actual)
    title += f"; {MOST_GROUPS} of {len(settings):,} groups" * (len(settings) > MOST_GROUPS)
    above.set(xscale=scales[0], yscale=scales[1], title=title)
    below.axhline(0, color=GREY, linewidth=1)
    above.set_ylabel(label(model.output_names[k]), parse_math=False)
    below.set_ylabel("data / fit − 1" if is_relative else "data − fit")
    below.set_xlabel(label(along), parse_math=False)
    return figure


def _scale(values: Any) -> str:
    """Logarithmic where they span decades, and half of them would crowd into a tenth of a linear axis."""
    is_crowded = spans_decades(values.min(), values.max()) and np.median(values) < values.max() / 10
    return "log" if is_crowded else "linear"
