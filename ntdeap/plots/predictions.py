"""Pictures of a model's predictions against the truth."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ntdeap.core.problem import checked_numbers
from ntdeap.errors import NtdeapError
from ntdeap.export.walk import Exportable, as_model, bounds_of
from ntdeap.model.estimates import plain_number
from ntdeap.model.fitted import Model
from ntdeap.plots import style
from ntdeap.plots.effects import Probe
from ntdeap.plots.style import BLUE, DOTS, GREY, MOST_DOTS, ORANGE, label, scale_of, spaced

MOST_CLASSES, MOST_COLUMNS = 40, 6
ROWS_IN_BIN, MOST_BINS, QUARTERS = 15, 20, 4
MOST_VALUES = 12  # of a second input, if each is to have its own curve
_COLOURS = [BLUE, *(plt.get_cmap("tab20")(k) for k in (*range(2, 20, 2), *range(1, 20, 2)))]


class _Rows:
    """One output's `actual` and `predicted` values, at the `places` of the rows that have both."""

    def __init__(self, source: Exportable, X: Any, y: ArrayLike, output: str | None) -> None:
        self.probe = probe = Probe(source, X, output)
        model, actual = probe.model, np.asarray(y)
        predicted, k = model.predict(X), 0 if model.classes else probe.output
        if actual.shape[:1] != predicted.shape[:1] or actual.size != predicted.size:
            raise NtdeapError(f"y has shape {actual.shape}, but the predictions have shape {predicted.shape}")
        actual, predicted = (values[:, k] if values.ndim == 2 else values for values in (actual, predicted))
        defined = np.isfinite(model.outputs(X)).all(axis=1) if model.classes else np.isfinite(predicted)
        self.places = places = np.flatnonzero(pd.notna(actual) & defined)
        if not len(places):
            raise NtdeapError("no row has an actual value and a prediction to draw")
        self.title = f"{len(places):,} rows" + f" ({(~defined).sum():,} more undefined)" * (not defined.all())
        self.actual = actual[places] if model.classes else checked_numbers(actual[places], "y")
        self.predicted = predicted[places]

    def residuals(self) -> tuple[Any, str]:
        """Actual less predicted values, and words for that. Under relative noise they are shares."""
        model = self.probe.model
        is_logged = model.statement and model.statement.left.startswith("log")
        if (model.loss.unit_power == 0 or is_logged) and self.predicted.all():
            return self.actual / self.predicted - 1, "data / fit − 1"
        return self.actual - self.predicted, "data − fit"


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
    rows = _Rows(model, X, y, output)
    probe, k, (residuals, meaning) = rows.probe, rows.probe.output, rows.residuals()
    table, places = probe.table[rows.places], {c: at[0] for c, at in probe.positions.items()}
    counts = {
        column: len(np.unique(table[:, at])) for column, at in places.items() if not probe.is_text(column)
    }
    along, *second = sorted(counts, key=lambda column: -counts[column])
    x = table[:, places[along]].copy()
    table[:, places[along]] = 0
    if is_cut := any(counts[column] > np.clip(len(x) / 3, QUARTERS, MOST_VALUES) for column in second):
        other = table[:, places[second[0]]]
        middles = (np.argsort(np.argsort(other)) * QUARTERS // len(x) + 0.5) / QUARTERS
        other[:] = np.quantile(other, middles, method="nearest")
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
        for ax, values in (above, rows.actual), (below, residuals):
            ax.scatter(x[own], values[own], s=size, color=colour, linewidths=0, rasterized=len(x) > 300)
    if len(firsts) > 1:
        style.side_legend(figure, above.lines, [line.get_label() for line in above.lines], fontsize="small")
    title = rows.title + f"; {len(_COLOURS)} of {len(firsts):,} groups" * (len(firsts) > len(_COLOURS))
    above.set(xscale=_scale(x), yscale=_scale(rows.actual), title=title)
    below.axhline(0, color=GREY, linewidth=1)
    above.set_ylabel(probe.name, parse_math=False)
    below.set_ylabel(meaning)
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
    rows = _Rows(source, X, y, output)
    probe, actual, predicted = rows.probe, rows.actual, rows.predicted
    if probe.model.classes:
        return _draw_counts(probe.model.classes, rows, ax)
    ax, scale = ax or style.new_axes((5, 5)), scale_of([actual, predicted])
    if len(actual) <= MOST_DOTS:
        ax.scatter(actual, predicted, s=12, alpha=0.5, **DOTS)
        ax.set(xscale=scale, yscale=scale)
    else:
        options: dict[str, Any] = {"xscale": scale, "yscale": scale, "linewidths": 0.1, "rasterized": True}
        cells = ax.hexbin(actual, predicted, gridsize=70, bins="log", cmap="viridis", **options)
        ax.figure.colorbar(cells, ax=ax, label="rows", shrink=0.7)
    low, high = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot([low, high], [low, high], color=GREY, linewidth=1)
    error, spread = np.mean((predicted - actual) ** 2), actual.var()
    ax.set(xlim=(low, high), ylim=(low, high), aspect="equal")
    style.mark_guards(ax, bounds_of(probe.model.output_bounds, probe.output))
    fit = f", R² {1 - error / spread:.4f}" if spread else ""
    ax.set_title(f"{rows.title}: MSE {plain_number(error, 3)}{fit}")
    ax.set_xlabel(f"actual {probe.name}", parse_math=False)
    ax.set_ylabel(f"predicted {probe.name}", parse_math=False)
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
    if as_model(source).classes:
        raise NtdeapError("a classifier has no residuals; draw its predictions instead")
    rows = _Rows(source, X, y, output)
    probe, (residuals, meaning) = rows.probe, rows.residuals()
    columns = [column for column in probe.importance() if not probe.is_text(column)][:MOST_COLUMNS]
    by_prediction, by_row, by_law, *by_column = style.new_panels(3 + len(columns), sharey=True)
    _draw_residuals(by_prediction, rows.predicted, residuals, f"predicted {probe.name}")
    _draw_residuals(by_row, rows.places + 1, residuals, "row")
    style.set_xscale(by_row, 0)
    for ax, column in zip(by_column, columns, strict=True):
        _draw_residuals(ax, probe.table[rows.places, probe.positions[column][0]], residuals, label(column))
    ranks = _some_of(len(residuals))
    normal = ndtri((ranks + 0.5) / len(residuals))
    by_law.scatter(normal, np.sort(residuals)[ranks], s=8, **DOTS)
    by_law.plot(normal, residuals.mean() + residuals.std() * normal, color=GREY, linewidth=1)
    by_law.set_xlabel("quantile of the normal law")
    figure: Any = by_law.figure
    figure.supylabel(f"{probe.name}: {meaning}", parse_math=False, fontsize="medium")
    figure.suptitle(f"Residuals of {rows.title}")
    return figure


def _scale(values: Any) -> str:
    """Logarithmic only where half of them would crowd into a tenth of a linear axis."""
    return scale_of(values) if np.median(values) < values.max() / 10 else "linear"


def _some_of(count: int) -> Any:
    return np.unique(np.linspace(0, count - 1, MOST_DOTS).round().astype(int))


def _draw_residuals(ax: Axes, x: Any, residuals: Any, name: str) -> None:
    shown = np.union1d(_some_of(len(x)), np.argsort(np.abs(residuals))[-100:])  # one looks for the largest
    ax.scatter(x[shown], residuals[shown], s=8, alpha=0.4, **DOTS)
    ax.axhline(0, color=GREY, linewidth=1)
    if (count := min(len(x) // ROWS_IN_BIN, MOST_BINS)) > 2:
        # Equal values share a bin, or the rows' order would show as a trend.
        bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
        ax.plot(*pd.DataFrame({0: x, 1: residuals}).groupby(bins).mean().to_numpy().T, color=ORANGE)
    style.set_xscale(ax, x)
    ax.set_xlabel(name, parse_math=False)


def _draw_counts(classes: tuple[Any, ...], rows: _Rows, ax: Axes | None) -> Any:
    names = {name: k for k, name in enumerate(dict.fromkeys([*classes, *rows.actual.tolist()]))}
    if len(names) > MOST_CLASSES:
        raise NtdeapError(f"there are {len(names)} classes, and a picture holds at most {MOST_CLASSES}")
    counts = np.zeros((len(names), len(classes)), int)
    actual, predicted = ([names[name] for name in side.tolist()] for side in (rows.actual, rows.predicted))
    np.add.at(counts, (actual, predicted), 1)
    ax = ax or style.new_axes((max(5, 2 + 0.45 * len(names)),) * 2)
    ax.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=colour)
    style.name_places(ax, classes)
    ax.set_yticks(range(len(names)), map(label, names), parse_math=False)
    ax.set_title(f"{rows.title}: {counts.trace() / counts.sum():.1%} right")
    ax.set(xlabel="predicted", ylabel="actual")
    return ax.figure
