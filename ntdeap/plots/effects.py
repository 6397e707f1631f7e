"""How much each column matters to a model, and how: as numbers, and as pictures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.export.walk import Exportable, as_model, bounds_of
from ntdeap.model.estimates import plain_number
from ntdeap.model.prediction import predict
from ntdeap.plots import style
from ntdeap.plots.style import BLUE, GREY, label, scale_of, spaced
from ntdeap.tables.columns import by_column

MOST_BARS, MOST_PANELS, MOST_CURVES, MOST_LEVELS = 30, 12, 10, 13
MOST_ROWS, CURVE_ROWS = 2000, 200  # a sample of these stands for a larger table
SHUFFLED_ROWS = 20_000  # a small table is shuffled again until this many rows have been predicted


class Effect(NamedTuple):
    """The prediction as one column takes each of `values` in every row, and the others stay as they are.

    `mean` is over the rows (the partial dependence); `low` and `high` are their 10th and 90th percentiles.
    Each has shape (values, outputs), or (values, classes) with probabilities.
    """

    values: Any  # numbers, or the names of levels
    mean: Floats
    low: Floats
    high: Floats


class Probe:
    """One of a model's outputs, on a seeded sample of its inputs in which a column at a time is changed."""

    def __init__(self, source: Exportable, X: Any, output: str | None = None) -> None:
        self.model = model = as_model(source)
        if output is not None and output not in model.output_names:
            raise unknown_name("output", output, model.output_names)
        self.output = 0 if output is None else model.output_names.index(output)
        self.name = "probability" if model.classes else label(model.output_names[self.output])
        self.positions: dict[str, list[int]] = {column: [] for column in model.used_columns}
        for k in sorted(model.used_inputs, key=lambda k: model.rules[k].flags_blank):  # a number comes first
            self.positions[model.rules[k].column].append(k)
        rng = np.random.default_rng(0)
        self.table = self._drawn(rng) if X is None else model.inputs(X)
        if not len(self.table):
            raise NtdeapError("there is no row to draw")
        self.inputs = self.table[rng.permutation(len(self.table))[:MOST_ROWS]]

    def _drawn(self, rng: np.random.Generator) -> Floats:
        if (ranges := self.model.input_ranges) is None:
            raise NtdeapError("the model does not record its training ranges; give it rows to work from")
        inputs = np.zeros((MOST_ROWS, len(self.model.rules)))
        for column, positions in self.positions.items():
            if self.is_text(column):
                inputs[:, positions] = rng.choice(np.eye(len(positions) + 1)[:, 1:], MOST_ROWS)
            else:
                inputs[:, positions[0]] = rng.permutation(spaced(ranges[:, positions[0]], MOST_ROWS))
        return inputs

    def is_text(self, column: str) -> bool:
        """Whether the model reads only its levels, or only whether it is blank."""
        rule = self.model.rules[self.positions[column][0]]
        return rule.level is not None or rule.flags_blank

    def describe(self, column: str, row: Floats, roughly: bool = False) -> str:
        """What a row of inputs has in that column."""
        own = row[self.positions[column]]
        if self.is_text(column):
            return f"{column} = {self._levels(column)[int(own.argmax()) + 1 if own.any() else 0]}"
        return f"{column} = (blank)" if own[1:].any() else f"{column} {'≈' if roughly else '='} {own[0]:.4g}"

    def predict(self, inputs: Floats) -> Floats:
        """Outputs or probabilities; NaN where they are undefined."""
        with np.errstate(all="ignore"):
            values = self.model.guarded(predict(self.model.tree, inputs, self.model.input_bounds))
            values = self.model.probabilities(values) if self.model.classes else values
        return np.where(np.isfinite(values), values, np.nan)

    def importance(self) -> dict[str, float]:
        rng = np.random.default_rng(0)
        base, changed, found = self.predict(self.inputs), self.inputs.copy(), {}
        for column, positions in self.positions.items():
            moves = []
            for _ in range(min(SHUFFLED_ROWS // len(base), 100)):
                changed[:, positions] = rng.permutation(self.inputs[:, positions])
                change = np.abs(self.predict(changed) - base)
                moves.append(change.sum(axis=1) / 2 if self.model.classes else change[:, self.output])
            changed[:, positions] = self.inputs[:, positions]
            defined = np.ma.masked_invalid(moves).compressed()
            found[column] = float(defined.mean()) if len(defined) else 0.0
        return dict(sorted(found.items(), key=lambda pair: -pair[1]))

    def effect(self, column: str) -> Effect:
        if column not in self.positions:
            raise unknown_name("used column", column, self.positions)
        positions = self.positions[column]
        values: Any
        if self.is_text(column):
            values, settings = tuple(self._levels(column)), np.eye(len(positions) + 1)[:, 1:]
        else:
            values = spaced(self.table[:, positions[0]])
            settings = np.outer(values, np.eye(len(positions))[0])  # no blank is flagged
        rows, summaries = self.inputs[:CURVE_ROWS].copy(), []
        for setting in settings:
            rows[:, positions] = setting
            summaries.append([_summary(predictions) for predictions in self.predict(rows).T])
        return Effect(values, *np.transpose(summaries, (2, 0, 1)))

    def _levels(self, column: str) -> list[str]:
        """A name for the rows that have none of the levels which the model reads, and then those."""
        rules = [self.model.rules[k] for k in self.positions[column]]
        is_known = len(rules[0].reference) == 1 and len(by_column(self.model.rules)[column]) == len(rules)
        names = [rules[0].reference[0] if is_known else "(other)", *(rule.level for rule in rules)]
        return [name or "(blank)" for name in names]


def importance(source: Exportable, X: Any = None, output: str | None = None) -> dict[str, float]:
    """For each column that the model uses, largest first, how far shuffling it moves a prediction on average.

    That is in the output's units, or for a classifier in probability.

    Args:
        source: A model, a front member or a tree.
        X: Rows, as for `predict`. By default, rows drawn evenly from the training ranges.
        output: Which of several outputs; the first by default.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0, 0.1), ntdeap.Input(1, 5.0)))
        >>> list(ntdeap.plots.importance(tree, np.random.default_rng(0).normal(size=(100, 2))))
        ['x1', 'x0']
    """
    return Probe(source, X, output).importance()


def effect(source: Exportable, column: str, X: Any = None) -> Effect:
    """The effect curve of one column, over its range in the rows.

    Args:
        source: A model, a front member or a tree.
        column: A column that the model uses.
        X: Rows, as for `predict`. By default, rows drawn evenly from the training ranges.

    Example:
        >>> curve = ntdeap.plots.effect(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)), "x0", [[1], [2], [3]])
        >>> curve._fields
        ('values', 'mean', 'low', 'high')
    """
    return Probe(source, X).effect(column)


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
    probe = _probe(source, X, output)
    found = probe.importance()
    columns = list(found)[:MOST_BARS]
    ax = ax or style.new_axes((6.4, 1.3 + 0.3 * len(columns)))
    bars = ax.barh(range(len(columns)), [found[column] for column in columns], color=BLUE, height=0.6)
    ax.bar_label(bars, fmt=lambda change: plain_number(change, 3), padding=3, fontsize=9)
    ax.set_yticks(range(len(columns)), map(label, columns), parse_math=False)
    ax.margins(x=0.15)
    ax.invert_yaxis()
    ax.set_xlabel(f"mean change in {probe.name} when the column is shuffled", parse_math=False)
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
    probe = _probe(source, X, output)
    effects = {name: probe.effect(name) for name in columns or list(probe.importance())[:MOST_PANELS]}
    classes = probe.model.classes
    curves = [1] if len(classes) == 2 else range(len(classes))[:MOST_CURVES] or [probe.output]
    panels = style.new_panels(len(effects), sharey=True)
    for ax, (column, found) in zip(panels, effects.items(), strict=True):
        _draw_effect(ax, probe, column, found, curves)
    figure: Any = panels[0].figure
    if len(classes) > 2:
        style.side_legend(figure, panels[0].lines[: len(curves)], map(label, classes))
    elif not classes:
        bands = np.vstack([[*found.low, *found.high] for found in effects.values()])
        panels[0].set_yscale(scale_of(bands[:, probe.output]))
        for ax in panels:
            style.mark_guards(ax, bounds_of(probe.model.output_bounds, probe.output))
    name = f"probability of {label(classes[1])}" if len(classes) == 2 else probe.name
    figure.supylabel(name, parse_math=False, fontsize="medium")
    figure.suptitle(f"Effect of each column{_scope(len(effects), len(columns or probe.positions), X)}")
    return figure


def _draw_effect(ax: Axes, probe: Probe, column: str, found: Effect, curves: Sequence[int]) -> None:
    """A lone curve has a band. Numbers have a tick where each of some rows lies."""
    (values, mean, low, high), below, first = found, label(column), curves[0]
    if is_text := probe.is_text(column):
        shown = np.arange(len(values))
        if len(values) > MOST_LEVELS:  # evenly, from the lowest to the highest
            shown = np.argsort(mean[:, first])[np.linspace(0, len(values) - 1, MOST_LEVELS).astype(int)]
            below += f" ({MOST_LEVELS} of {len(values):,} levels)"
        style.name_places(ax, [values[j] for j in shown])
        values, mean, low, high = range(len(shown)), mean[shown], low[shown], high[shown]
    for position, j in enumerate(curves):
        ax.plot(values, mean[:, j], "o" if is_text else "-", color=f"C{position}" if position else BLUE)
    if len(curves) == 1:
        band = ax.vlines if is_text else ax.fill_between
        band(values, low[:, first], high[:, first], color=BLUE, alpha=0.2, linewidth=6 * is_text)
    if is_text:
        ax.margins(x=0.2)
    else:
        index = probe.positions[column][0]
        rows = probe.inputs[:CURVE_ROWS, index]
        ax.plot(rows, [0.02] * len(rows), "|", color=GREY, alpha=0.4, transform=ax.get_xaxis_transform())
        style.set_xscale(ax, values)
        style.mark_guards(ax, bounds_of(probe.model.input_bounds, index), vertical=True)
    ax.set_xlabel(below, parse_math=False)


def _probe(source: Exportable, X: Any, output: str | None) -> Probe:
    probe = Probe(source, X, output)
    if not probe.positions:
        raise NtdeapError("the model is a constant, so no column has an effect")
    return probe


def _scope(shown: int, total: int, X: Any) -> str:
    some = f": the first {shown} of {total}" if shown < total else ""
    return some + (", over the training ranges" if X is None else "")


def _summary(predictions: Floats) -> list[float]:
    defined = predictions[~np.isnan(predictions)]
    return [defined.mean(), *np.percentile(defined, [10, 90])] if len(defined) else [np.nan] * 3
