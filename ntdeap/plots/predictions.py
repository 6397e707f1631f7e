"""Pictures of a model's predictions against the truth."""

from statistics import NormalDist
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ntdeap.core.problem import checked_numbers
from ntdeap.errors import NtdeapError
from ntdeap.export.walk import Exportable, as_model, bounds_of
from ntdeap.model.fitted import Model
from ntdeap.plots import style
from ntdeap.plots.effects import Probe
from ntdeap.plots.style import BLUE, GREY, MOST_DOTS, ORANGE, label, output_position, spaced, spans_decades

MOST_CLASSES, MOST_COLUMNS = 40, 6
ROWS_IN_BIN, MOST_BINS, QUARTERS = 15, 20, 4
_COLOURS = [BLUE, *(plt.get_cmap("tab20")(k) for k in (*range(2, 20, 2), *range(1, 20, 2)))]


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
    if not has_curve(model := as_model(source)):
        raise NtdeapError("a curve is of a quantity, one or two columns of numbers and at most one of text")
    k, probe = output_position(model, output), Probe(model, X)
    actual, predicted, rows, title = _paired(model, X, y, k)
    residuals, is_relative = _residuals(model, actual, predicted)
    table, places = probe.table[rows], {c: at[0] for c, at in probe.positions.items() if not probe.is_text(c)}
    along, *second = sorted(places, key=lambda column: -len(np.unique(table[:, places[column]])))
    x = table[:, places[along]].copy()
    table[:, places[along]] = 0
    if is_cut := bool(second) and len(np.unique(table[:, places[second[0]]])) > max(len(x) / 3, QUARTERS):
        other = table[:, places[second[0]]]
        other[:] = np.quantile(other, (np.argsort(np.argsort(other)) * QUARTERS // len(x) + 0.5) / QUARTERS)
    _, firsts, groups = np.unique(table[:, model.used_inputs], axis=0, return_index=True, return_inverse=True)
    order = np.argsort(firsts) if any(map(probe.is_text, probe.positions)) else range(len(firsts))
    figure = plt.figure(figsize=(8, 5.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for group, colour in zip(order, _COLOURS, strict=False):
        own = np.flatnonzero(groups.ravel() == group)
        grid = np.tile(table[own[0]], (len(across := spaced(x[own])), 1))
        grid[:, places[along]] = across
        names = (probe.describe(c, grid[0], is_cut) for c in probe.positions if c != along)
        curve = probe.predict(grid)
        above.plot(across, curve[:, k], color=colour, label=label(", ".join(names)))
        if model.statement and model.constants:
            ends = (model.guarded(end)[:, k] for end in model.statement.band(grid, curve))
            above.fill_between(across, *ends, color=colour, alpha=0.15, linewidth=0)
        own, size = own[:: -(-len(x) // MOST_DOTS)], 18 if len(x) < 300 else 6
        for ax, values in (above, actual), (below, residuals):
            ax.scatter(x[own], values[own], s=size, color=colour, linewidths=0, rasterized=len(x) > 300)
    if len(firsts) > 1:
        style.side_legend(figure, above.lines, [line.get_label() for line in above.lines], fontsize="small")
    title += f"; {len(_COLOURS)} of {len(firsts):,} groups" * (len(firsts) > len(_COLOURS))
    above.set(xscale=_scale(x), yscale=_scale(actual), title=title)
    below.axhline(0, color=GREY, linewidth=1)
    above.set_ylabel(label(model.output_names[k]), parse_math=False)
    below.set_ylabel("data / fit − 1" if is_relative else "data − fit")
    below.set_xlabel(label(along), parse_math=False)
    return figure


def plot_predictions(
    source: Exportable, X: Any, y: ArrayLike, output: str | None = None, ax: Axes | None = None
) -> Any:
    """Predicted against actual values, or a classifier's counts.

    Args:
        source: A model, a front member or a tree.
        X: Rows, as for `predict`.
        y: Their targets. Rows where it is NaN or None are left out, as are those with no prediction.
        output: Which of several outputs; the first by default.
        ax: Axes to draw on.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))
        >>> figure = ntdeap.plots.plot_predictions(tree, [[1], [2], [3]], [2.4, 5.2, 7.4])
    """
    model = as_model(source)
    k = output_position(model, output)
    actual, predicted, _, title = _paired(model, X, y, k)
    if model.classes:
        return _draw_counts(model, actual.tolist(), predicted.tolist(), title, ax)
    ax, both = ax or style.new_axes((5, 5)), np.append(actual, predicted)
    scale: Any = "log" if spans_decades(both.min(), both.max()) else "linear"
    if len(actual) <= MOST_DOTS:
        ax.scatter(actual, predicted, s=12, color=BLUE, alpha=0.5, linewidths=0, rasterized=True)
        ax.set(xscale=scale, yscale=scale)
    else:
        options: dict[str, Any] = {"xscale": scale, "yscale": scale, "linewidths": 0.1, "rasterized": True}
        cells = ax.hexbin(actual, predicted, gridsize=70, bins="log", cmap="viridis", **options)
        ax.figure.colorbar(cells, ax=ax, label="rows", shrink=0.7)
    low, high = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot([low, high], [low, high], color=GREY, linewidth=1)
    error, spread = np.mean((predicted - actual) ** 2), actual.var()
    ax.set(xlim=(low, high), ylim=(low, high), aspect="equal")
    style.mark_guards(ax, bounds_of(model.output_bounds, k))
    style.explain_guards([ax])
    ax.set_title(f"{title}: MSE {error:.3g}" + (f", R² {1 - error / spread:.4f}" if spread else ""))
    ax.set_xlabel(f"actual {label(model.output_names[k])}", parse_math=False)
    ax.set_ylabel(f"predicted {label(model.output_names[k])}", parse_math=False)
    return ax.figure


def plot_residuals(source: Exportable, X: Any, y: ArrayLike, output: str | None = None) -> Any:
    """Actual less predicted values, against the prediction, the row, the normal law and up to six columns.

    A line joins the means of neighbouring rows. A good model leaves it flat. Under a relative loss the
    residuals are shares of the prediction.

    Args:
        source: A regression model, a front member or a tree.
        X: Rows, as for `predict`.
        y: Their targets. Rows where it is NaN or None are left out, as are those with no prediction.
        output: Which of several outputs; the first by default.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))
        >>> figure = ntdeap.plots.plot_residuals(tree, [[1], [2], [3]], [2.4, 5.2, 7.4])
    """
    model = as_model(source)
    if model.classes:
        raise NtdeapError("a classifier has no residuals; draw its predictions instead")
    k = output_position(model, output)
    actual, predicted, rows, title = _paired(model, X, y, k)
    (residuals, is_relative), name = _residuals(model, actual, predicted), label(model.output_names[k])
    probe = Probe(model, X)
    columns = [column for column in probe.importance(output) if not probe.is_text(column)][:MOST_COLUMNS]
    by_prediction, by_row, by_law, *by_column = panels = style.new_panels(3 + len(columns), sharey=True)
    _draw_residuals(by_prediction, predicted, residuals, f"predicted {name}")
    _draw_residuals(by_row, rows + 1, residuals, "row", allow_log=False)
    for ax, column in zip(by_column, columns, strict=True):
        _draw_residuals(ax, probe.table[rows, probe.positions[column][0]], residuals, label(column))
    ranks = np.unique(np.linspace(0, len(rows) - 1, MOST_DOTS).round().astype(int))
    normal = np.array([NormalDist().inv_cdf((rank + 0.5) / len(rows)) for rank in ranks])
    by_law.scatter(normal, np.sort(residuals)[ranks], s=8, color=BLUE, linewidths=0, rasterized=True)
    by_law.plot(normal, residuals.mean() + residuals.std() * normal, color=GREY, linewidth=1)
    by_law.set_xlabel("quantile of the normal law")
    for ax in panels:
        ax.grid(alpha=0.25)
    figure: Any = by_law.figure
    meaning = f"actual / predicted {name} − 1" if is_relative else f"actual − predicted {name}"
    figure.supylabel(meaning, parse_math=False, fontsize="medium")
    figure.suptitle(f"Residuals of {title}")
    return figure


def _residuals(model: Model, actual: Any, predicted: Any) -> tuple[Any, bool]:
    """Actual less predicted values, and whether they are shares of the prediction."""
    is_logged = bool(model.statement and model.statement.left.startswith("log"))
    is_relative = (model.loss.unit_power == 0 or is_logged) and bool(predicted.all())
    return (actual - predicted) / (predicted if is_relative else 1), is_relative


def _paired(model: Model, X: Any, y: ArrayLike, k: int) -> tuple[Any, Any, Any, str]:
    """One output's actual and predicted values where it has both, those rows, and words for their number."""
    import pandas as pd

    predicted, actual = model.predict(X), np.asarray(y)
    if actual.shape[:1] != predicted.shape[:1] or actual.size != predicted.size:
        raise NtdeapError(f"y has shape {actual.shape}, but the predictions have shape {predicted.shape}")
    k = 0 if model.classes else k
    actual, predicted = (values[:, k] if values.ndim == 2 else values for values in (actual, predicted))
    defined = np.isfinite(model.outputs(X)).all(axis=1) if model.classes else np.isfinite(predicted)
    rows = np.flatnonzero(pd.notna(actual) & defined)
    if not len(rows):
        raise NtdeapError("no row has an actual value and a prediction to draw")
    title = f"{len(rows):,} rows" + ("" if defined.all() else f" ({(~defined).sum():,} more undefined)")
    return actual[rows] if model.classes else checked_numbers(actual[rows], "y"), predicted[rows], rows, title


def _scale(values: Any) -> str:
    """Logarithmic where they span decades, and half of them would crowd into a tenth of a linear axis."""
    is_crowded = spans_decades(values.min(), values.max()) and np.median(values) < values.max() / 10
    return "log" if is_crowded else "linear"


def _draw_residuals(ax: Axes, x: Any, residuals: Any, name: str, allow_log: bool = True) -> None:
    # Of many rows an even sample is drawn, with the largest residuals, which are what one looks for.
    sample = np.linspace(0, len(x) - 1, MOST_DOTS).round().astype(int)
    shown = np.union1d(sample, np.argsort(np.abs(residuals))[-100:])
    ax.scatter(x[shown], residuals[shown], s=8, color=BLUE, alpha=0.4, linewidths=0, rasterized=True)
    ax.axhline(0, color=GREY, linewidth=1)
    if (count := min(len(x) // ROWS_IN_BIN, MOST_BINS)) > 2:
        # Equal values share a bin, or the rows' order would show as a trend.
        bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
        members = [bins == k for k in np.unique(bins)]
        ax.plot([x[m].mean() for m in members], [residuals[m].mean() for m in members], color=ORANGE)
    if allow_log and spans_decades(x.min(), x.max()):
        ax.set_xscale("log")
    ax.set_xlabel(name, parse_math=False)


def _draw_counts(model: Model, actual: list[Any], predicted: list[Any], title: str, ax: Axes | None) -> Any:
    positions = {name: k for k, name in enumerate(dict.fromkeys([*model.classes, *actual]))}
    if len(positions) > MOST_CLASSES:
        raise NtdeapError(f"there are {len(positions)} classes, and a picture holds at most {MOST_CLASSES}")
    counts = np.zeros((len(positions), len(model.classes)), int)
    np.add.at(counts, ([positions[name] for name in actual], [positions[name] for name in predicted]), 1)
    ax = ax or style.new_axes((max(5, 2 + 0.45 * len(positions)),) * 2)
    ax.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=colour)
    labels = list(map(label, positions))
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if max(map(len, labels)) > 4 else {}
    ax.set_xticks(range(len(model.classes)), labels[: len(model.classes)], parse_math=False, **slant)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    title += f": {np.trace(counts) / len(actual):.1%} right"
    ax.set(title=title, xlabel="predicted", ylabel="actual")
    return ax.figure
