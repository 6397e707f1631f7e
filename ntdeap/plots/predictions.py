"""Pictures of a model's predictions against the truth."""

from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ntdeap.core.problem import checked_numbers
from ntdeap.errors import NtdeapError
from ntdeap.export.walk import Exportable, as_model, bounds_of
from ntdeap.model.fitted import Model
from ntdeap.plots import style
from ntdeap.plots.influence import Probe, spans_decades
from ntdeap.plots.style import BLUE, GREY, MOST_DOTS, ORANGE, label, output_position

MOST_CLASSES = 40
MOST_COLUMNS = 6
ROWS_IN_BIN, MOST_BINS = 15, 20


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
    actual, predicted, _, title = paired(model, X, y, k)
    if model.classes:
        return _draw_counts(model, actual.tolist(), predicted.tolist(), title, ax)
    ax = ax or style.new_axes((5, 5))
    ends = min(actual.min(), predicted.min()), max(actual.max(), predicted.max())
    scale: Any = "log" if spans_decades(*ends) else "linear"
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
    explained = f", R² {1 - error / spread:.4f}" if spread else ""
    ax.set(xlim=(low, high), ylim=(low, high), aspect="equal")
    style.mark_guards(ax, bounds_of(model.output_bounds, k))
    style.explain_guards([ax])
    ax.set_title(f"{title}: MSE {error:.3g}{explained}")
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
    actual, predicted, rows, title = paired(model, X, y, k)
    (residuals, is_relative), name = residuals_of(model, actual, predicted), label(model.output_names[k])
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


def residuals_of(model: Model, actual: Any, predicted: Any) -> tuple[Any, bool]:
    """Actual less predicted values, and whether they are shares of the prediction."""
    is_relative = model.loss.unit_power == 0 and bool(predicted.all())
    return (actual - predicted) / (predicted if is_relative else 1), is_relative


def paired(model: Model, X: Any, y: ArrayLike, k: int) -> tuple[Any, Any, Any, str]:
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
