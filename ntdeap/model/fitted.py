"""A fitted model: a tree, the guards that keep it sane on wild rows, and the rule that feeds it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.loss import Floats, Loss
from ntdeap.core.registry import as_loss
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically
from ntdeap.files.json_checks import OBJECT, TEXT, checked, within
from ntdeap.model.document import read_document, to_json
from ntdeap.model.metrics import winners
from ntdeap.model.rivalry import widened_for_rivals
from ntdeap.model.statement import SECTION, Constant, Statement, read_statement
from ntdeap.tables.columns import InputRule
from ntdeap.tables.inputs import as_rows, as_table, encode, encode_in_blocks, has_names, is_tame
from ntdeap.tables.table import Table
from ntdeap.trees import Input, NeuralTree

Label = str | int | float | bool


class FrontMember(NamedTuple):
    """The best model that a run found at one size, with its training loss."""

    model: "Model"
    error: float
    chosen: bool
    expected_error: float | None = None  # its leave-one-out loss, where the search worked that out

    @property
    def tree(self) -> NeuralTree:
        return self.model.tree

    @property
    def n_weights(self) -> int:
        return self.model.n_weights


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted tree with all that a prediction needs. A search or `load_model` gives one.

    It computes `clip(tree(clip(x)))`. Bounds and ranges have shape (2, inputs or outputs), lows then highs.

    Args:
        tree: The tree.
        input_names: One for each input.
        loss: What it was fitted by. Under log loss one output is the logit of `classes[1]`, and several are
            one logit a class.
        input_bounds: The guards on the inputs, or None.
        output_bounds: The guards on the outputs, or None.
        rules: How each input is read from a table; by default it is the number in the column of its name.
        classes: The labels under log loss; 0, 1, ... by default.
        front: The run's best model of each size.
        logbook: The run's statistics, one dict a generation.
        sections: The JSON of layers built on a model.
        input_ranges: Each input's lowest and highest training value. It clips nothing.
        output_ranges: The same for each output.

    Example:
        >>> model = ntdeap.Model(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.0)), ("length",))
        >>> model.predict({"length": [1.0, 4.0]})
        array([2., 8.])
    """

    tree: NeuralTree
    input_names: tuple[str, ...]
    loss: Loss = "squared"  # type: ignore[assignment]  # a name is looked up
    input_bounds: Floats | None = None
    output_bounds: Floats | None = None
    rules: tuple[InputRule, ...] = ()
    classes: tuple[Label, ...] = ()
    front: tuple[FrontMember, ...] = ()
    logbook: tuple[dict[str, Any], ...] = ()
    sections: Mapping[str, Any] = field(default_factory=dict)
    input_ranges: Floats | None = None
    output_ranges: Floats | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", as_loss(self.loss))
        if not self.rules:
            object.__setattr__(self, "rules", tuple(map(InputRule, self.input_names)))
        if self.loss.classifies and not self.classes:
            object.__setattr__(self, "classes", tuple(range(max(2, len(self.output_names)))))

    @cached_property
    def n_weights(self) -> int:
        """The tree's free weights, biases and exponents."""
        return self.tree.n_weights

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.tree[0].names

    @property
    def bounds_are_relative(self) -> bool:
        """A softmax sees only differences, so its logits are bounded after the largest is subtracted."""
        return self.output_bounds is not None and len(self.classes) > 2

    @property
    def states_bounds(self) -> bool:
        """Whether its only guards are on its outputs, and so a part of its formula.

        A floor of 0 that the user asked for, by a loss or beside a template, is not written out.
        """
        bounds = None if self.classes or self.input_bounds is not None else self.output_bounds
        is_asked = self.statement or self.loss.keeps_sign
        return bounds is not None and bool((np.all if is_asked else np.any)(np.isfinite(bounds)))

    @cached_property
    def used_inputs(self) -> tuple[int, ...]:
        """The positions of the inputs that the tree reads."""
        return tuple(sorted({node.index for node in self.tree if isinstance(node, Input)}))

    @cached_property
    def read_inputs(self) -> frozenset[int]:
        """The positions of the inputs that the tree or any of the front reads."""
        return frozenset(self.used_inputs).union(*(member.model.used_inputs for member in self.front))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The table's columns, in the order that an array must have them."""
        return tuple(dict.fromkeys(rule.column for rule in self.rules))

    @cached_property
    def used_columns(self) -> tuple[str, ...]:
        """The only columns that a DataFrame, dict or file must have."""
        return tuple(dict.fromkeys(self.rules[k].column for k in self.used_inputs))

    @cached_property
    def statement(self) -> Statement | None:
        """What the fit recorded of its constants and its noise. Only a fit's chosen model has one."""
        return read_statement(self.sections.get(SECTION), self.tree, self.input_names)

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The named constants of `statement.formulas`, with their standard errors."""
        return self.statement.constants if self.statement else ()

    @property
    def units(self) -> dict[str, str]:
        """By name, the unit of each column that was given one and of each of the `constants`."""
        record = checked(self.sections.get("units", {}), OBJECT, "the model's units")
        kinds = ("columns", "constants") if self.statement else ("columns",)
        found = (checked(record.get(kind, {}), OBJECT, f"the units of the {kind}") for kind in kinds)
        return {name: checked(text, TEXT, "a unit") for own in found for name, text in own.items()}

    def inputs(self, X: Any) -> Floats:
        """What the rules make of `X`, with shape (rows, inputs). Only the used inputs are checked."""
        if has_names(X):
            return encode(as_table(X), self.rules, self.used_inputs)
        special = (rule.level is not None or rule.spellings or rule.flags_blank for rule in self.rules)
        plain = len(self.columns) == len(self.rules) and not any(special)
        array = as_rows(X, len(self.columns), numeric=plain)
        if plain and array.dtype == np.float64 and is_tame(array, self.used_inputs):
            return array
        return encode(Table(self.columns, list(array.T)), self.rules, self.used_inputs)

    def outputs(self, X: Any) -> Floats:
        """The guarded outputs, with shape (rows, outputs). Under log loss they are logits."""
        from ntdeap.model.prediction import predict

        blocks = (
            encode_in_blocks(as_table(X), self.rules, self.used_inputs) if has_names(X) else [self.inputs(X)]
        )
        outputs = [predict(self.tree, inputs, self.input_bounds) for inputs in blocks]
        return self.guarded(np.concatenate(outputs) if len(outputs) > 1 else outputs[0])

    def guarded(self, outputs: Floats) -> Floats:
        """Hold the tree's outputs within their bounds, in place."""
        if self.bounds_are_relative:
            outputs -= reduce(np.maximum, outputs.T)[:, None]
        return outputs if self.output_bounds is None else outputs.clip(*self.output_bounds, out=outputs)

    def predict(self, X: Any) -> NDArray[Any]:
        """Values or class labels for an array, or for a DataFrame or dict whose columns match by name."""
        outputs = self.outputs(X)
        if self.classes:
            return np.array(self.classes)[winners(outputs)]
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict_interval(
        self, X: Any, level: float = 0.9, sigma: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Lower and upper ends, shaped as `predict`'s values, that hold a share `level` of new rows.

        `sigma` has an error bar for each row. Without it they scatter as the training rows did.
        """
        if self.classes:
            raise NtdeapError("a classifier has no prediction interval; its probabilities say how sure it is")
        if self.statement is None:
            raise NtdeapError(
                "this model has no record of its noise: only the chosen model of a fit has, since version 0.2"
            )
        inputs, outputs = self.inputs(X), self.outputs(X)
        ends = np.array(self.statement.interval(inputs, outputs, level, sigma))
        used = {self.input_names[k]: k for k in self.used_inputs}
        ends = widened_for_rivals(ends, outputs, level, self.sections, inputs, used)
        self._widen_for_blanks(ends, X, inputs, self.statement.input_quantiles, level)
        ends = self.signed(ends)
        if self.states_bounds:  # the constants' errors run as wild as the formula would have
            low, high = np.asarray(self.output_bounds)
            ends = ends.clip(2 * low - high, 2 * high - low)
        return tuple(ends[..., 0] if outputs.shape[1] == 1 else ends)

    def _widen_for_blanks(self, ends: Floats, X: Any, inputs: Floats, quantiles: Any, level: float) -> None:
        """A blank input is swept through its training `quantiles`, and that reach is added in quadrature."""
        columns, outputs = self.columns, replace(self, rules=()).outputs
        table = as_table(X) if has_names(X) else Table(columns, list(as_rows(X, len(columns), False).T))
        for k in self.used_inputs:
            rule, values = self.rules[k], quantiles.get(self.input_names[k])
            is_number = values is not None and rule.level is None and not rule.flags_blank
            if not (is_number and (rows := np.isnan(table.numbers(rule.column, rule.spellings))).any()):
                continue
            centres, is_swept = outputs(inputs[rows]), np.arange(inputs.shape[1]) == k
            moves = [outputs(np.where(is_swept, value, inputs[rows])) - centres for value in values]
            defined = np.where(np.isfinite(moves), moves, 0)
            below, above = np.quantile(defined, [(1 - level) / 2, (1 + level) / 2], axis=0, method="hazen")
            reach = np.hypot(ends[:, rows] - centres, [np.minimum(below, 0), np.maximum(above, 0)])
            ends[:, rows] = centres + reach * [[[-1]], [[1]]]

    def signed(self, ends: Floats) -> Floats:
        """The ends of intervals, by output along a last axis, on any side of 0 that the guards keep to."""
        if (bounds := self.output_bounds) is None:
            return ends
        return ends.clip(np.where(bounds[0] >= 0, 0, -np.inf), np.where(bounds[1] < 0, 0, np.inf))

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, with shape (rows, classes)."""
        return self.probabilities(self.outputs(X))

    def probabilities(self, logits: Floats) -> Floats:
        """What `predict_proba` makes of `outputs`."""
        if not self.classes:
            raise NtdeapError("a regression model gives no class probabilities")
        if logits.shape[1] == 1:
            logits = np.column_stack([np.zeros(len(logits)), logits])
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def member(self, n_weights: int | None) -> "Model":
        """The front's model of that size; None is this one."""
        if n_weights in (None, self.n_weights):
            return self
        for member in self.front:
            if member.n_weights == n_weights:
                return member.model
        sizes = ", ".join(str(member.n_weights) for member in self.front) or self.n_weights
        raise NtdeapError(f"the front has no model of {n_weights} weights; choose from: {sizes}")

    def with_run(self, front: Iterable[FrontMember], logbook: Iterable[Mapping[str, Any]]) -> "Model":
        """A copy that carries its run. The front's members take this model's rules, classes and sections."""
        shared: dict[str, Any] = {"rules": self.rules, "classes": self.classes, "sections": self.sections}
        shared |= {"input_ranges": self.input_ranges, "output_ranges": self.output_ranges}
        members = (m._replace(model=replace(m.model, **shared)) for m in front)
        return replace(self, front=tuple(members), logbook=tuple(map(dict, logbook)))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file, which names only the levels that its formulas read.

        If that fails, a file already at `path` is left as it was.
        """
        with within(f"cannot save {path}"):
            read_document(data := to_json(self).encode())  # never write what could not be loaded
        write_atomically(path, data)

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.output_names)}: {self.n_weights} weights, {self.loss} loss>"
