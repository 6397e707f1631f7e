"""How much each column matters to a model, and how: the numbers behind the pictures."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.export.walk import Exportable, as_model
from ntdeap.model.fitted import Model
from ntdeap.plots.style import output_position
from ntdeap.tables.columns import by_column
from ntdeap.trees import Input, NeuralTree

MOST_ROWS = 2000  # a sample of these stands for a larger table
SHUFFLED_ROWS = 20_000  # a small table is shuffled again until this many rows have been predicted
CURVE_ROWS, CURVE_POINTS = 200, 200
LOGARITHMIC_SPAN = 100


class Effect(NamedTuple):
    """The prediction as one column takes each of `values` in every row, and the others stay as they are.

    `mean` is over the rows (the partial dependence); `low` and `high` are their 10th and 90th percentiles.
    Each has shape (values, outputs), or (values, classes) with probabilities.
    """

    values: Any  # numbers, or the names of levels
    mean: Floats
    low: Floats
    high: Floats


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
    return Probe(source, X).importance(output)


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


class Probe:
    """A model with a seeded sample of its inputs, in which one column at a time is changed."""

    def __init__(self, source: Exportable, X: Any) -> None:
        whole = as_model(source)
        self.model = model = _narrowed(whole)
        self.on_inputs = replace(model, rules=())
        self.positions = by_column(model.rules)
        for positions in self.positions.values():  # a number comes before the flag for its blanks
            positions.sort(key=lambda index: model.rules[index].flags_blank)
        rng = np.random.default_rng(0)
        inputs = self._drawn(rng) if X is None else whole.inputs(X)[:, whole.used_inputs]
        if not len(inputs):
            raise NtdeapError("there is no row to draw")
        self.level_counts = Counter(rule.column for rule in whole.rules)
        self.table = inputs
        self.inputs = inputs[rng.permutation(len(inputs))[:MOST_ROWS]]

    def _drawn(self, rng: np.random.Generator) -> Floats:
        ranges = self.model.input_ranges
        if ranges is None:
            raise NtdeapError("the model does not record its training ranges; give it rows to work from")
        inputs = np.zeros((MOST_ROWS, len(self.model.rules)))
        for column, positions in self.positions.items():
            if self.is_text(column):
                inputs[:, positions] = rng.choice(np.eye(len(positions) + 1)[:, 1:], MOST_ROWS)
            else:
                low, high = ranges[:, positions[0]]
                inputs[:, positions[0]] = rng.permutation(spaced(low, high, MOST_ROWS))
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
            values = (self.on_inputs.predict_proba if self.model.classes else self.on_inputs.outputs)(inputs)
        return np.where(np.isfinite(values), values, np.nan)

    def importance(self, output: str | None = None) -> dict[str, float]:
        k, rng = output_position(self.model, output), np.random.default_rng(0)
        base, changed, found = self.predict(self.inputs), self.inputs.copy(), {}
        for column, positions in self.positions.items():
            moves = []
            for _ in range(min(SHUFFLED_ROWS // len(base), 100)):
                changed[:, positions] = rng.permutation(self.inputs[:, positions])
                change = np.abs(self.predict(changed) - base)
                moves.append(change.sum(axis=1) / 2 if self.model.classes else change[:, k])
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
            across = self.table[:, positions[0]]
            values = spaced(across.min(), across.max(), CURVE_POINTS)
            settings = np.outer(values, np.eye(len(positions))[0])  # no blank is flagged
        rows = self.inputs[:CURVE_ROWS].copy()
        summaries = []
        for setting in settings:
            rows[:, positions] = setting
            summaries.append([_summary(predictions) for predictions in self.predict(rows).T])
        return Effect(values, *np.transpose(summaries, (2, 0, 1)))

    def _levels(self, column: str) -> list[str]:
        """A name for the rows that have none of the levels which the model reads, and then those."""
        rules = [self.model.rules[k] for k in self.positions[column]]
        is_known = len(rules[0].reference) == 1 and self.level_counts[column] == len(rules)
        names = [rules[0].reference[0] if is_known else "(other)", *(rule.level for rule in rules)]
        return [name or "(blank)" for name in names]


def _narrowed(model: Model) -> Model:
    """The model with no input that it does not use, since a table may have thousands."""
    used = model.used_inputs
    nodes = (
        node.replace(index=used.index(node.index)) if isinstance(node, Input) else node for node in model.tree
    )
    changes: dict[str, Any] = {"front": (), "sections": {}}
    for field in "input_names", "rules":
        changes[field] = tuple(getattr(model, field)[k] for k in used)
    for field in "input_bounds", "input_ranges":
        if (ends := getattr(model, field)) is not None:
            changes[field] = ends[:, used]
    return replace(model, tree=NeuralTree(nodes), **changes)


def spans_decades(low: float, high: float) -> bool:
    return low > 0 and high > LOGARITHMIC_SPAN * low


def spaced(low: float, high: float, count: int) -> Floats:
    return (np.geomspace if spans_decades(low, high) else np.linspace)(low, high, count)


def _summary(predictions: Floats) -> list[float]:
    defined = predictions[~np.isnan(predictions)]
    return [defined.mean(), *np.percentile(defined, [10, 90])] if len(defined) else [np.nan] * 3
