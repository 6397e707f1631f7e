"""What the estimators and `ntdeap fit` share: from a table and a target to a problem, and on to a model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.loss import Loss
from ntdeap.core.problem import Floats, Problem
from ntdeap.core.registry import as_loss
from ntdeap.errors import NtdeapError
from ntdeap.model.fitted import Label, Model
from ntdeap.tables import Table, encode, learn_rules
from ntdeap.tables.columns import InputRule
from ntdeap.tables.remarks import training_remarks
from ntdeap.tables.rules import describe_left_out
from ntdeap.tables.spelling import folded, parse_quantity
from ntdeap.trees import Input, NeuralTree

if TYPE_CHECKING:
    from ntdeap.search.answer import Result

Rows = NDArray[np.intp]
MAX_EXPERIMENTS = 5_000


class Prepared(NamedTuple):
    """A problem, the rules that made its inputs, in the table's order, and the columns left out."""

    problem: Problem
    rules: tuple[InputRule, ...]
    left_out: dict[str, str]

    def remarks(self, table: Table) -> list[str]:
        left_out = [f"not used as inputs: {describe_left_out(self.left_out)}"] if self.left_out else []
        return left_out + training_remarks(table, self.rules)


@dataclass(frozen=True)
class Training:
    """A table's `columns` and `rows` to learn from. `y` and `weights` have an entry for each of those rows.

    `array` holds the same cells as the table, where they came as an array, which is all numbers. With error
    bars, `sigma` is that of a row of weight 1. The column of `experiments` is not among the `columns`. Its
    levels are inputs only if it is `spelt_out`, since they take room in step with rows times levels.
    """

    table: Table
    columns: Sequence[str]
    rows: Rows
    y: Floats
    output_names: Sequence[str] | None = None
    classes: Sequence[Label] = ()
    loss: str | Loss = "squared"
    weights: Floats | None = None
    as_text: Collection[str] = ()
    as_number: Collection[str] = ()
    array: Floats | None = None
    unpooled: Collection[str] = ()
    sigma: float | None = None
    experiments: str | None = None
    spelt_out: bool = False

    def levels(self, part: Any = slice(None)) -> tuple[tuple[InputRule, ...], Rows]:
        """A rule for each experiment in that part of the rows, and each row's experiment."""
        if self.experiments is None:
            return (), self.rows[:0]
        return _experiments_in(self.table, self.experiments, self.rows[part])

    def prepare(self, part: Any = slice(None)) -> Prepared:
        """The problem of that `part` of the rows. Nothing in it is learnt from the others."""
        rows, y = self.rows[part], self.y[part]
        as_number = set(self.as_number if self.array is None else self.columns)
        rules, left_out = learn_rules(
            self.table, self.columns, rows, self.as_text, as_number, y, self.unpooled
        )
        searched = rules
        X = self.array if not any(rule.spellings for rule in rules) else None
        if X is None or X.shape != (len(rows), len(self.columns)) or np.isnan(X).any():
            if self.array is None:  # the search sees the columns by name, so that their order cannot matter
                searched = tuple(sorted(rules, key=lambda rule: (folded(rule.column), rule.column)))
            levels = self.levels(part)[0] if self.spelt_out else ()
            rules, searched = rules + levels, searched + levels
            X = encode(self.table, searched, rows=rows)
        problem = Problem(
            X,
            y,
            row_weights=None if self.weights is None else self.weights[part],
            input_names=[rule.name for rule in searched],
            output_names=self.output_names,
            loss=self.loss,
        )
        return Prepared(problem, rules, left_out)

    def finish(self, result: "Result", rules: Sequence[InputRule], **sections: Any) -> Model:
        """The run's answer and its front, each able to read the user's own table."""
        if self.experiments is not None:
            rules = sorted([*rules, *self.levels()[0]], key=lambda rule: self.table.position(rule.column))
        model = self.for_table(result.model, rules, sections={**result.model.sections, **sections})
        front = [member._replace(model=self.for_table(member.model, rules)) for member in model.front]
        return model.with_run(front, model.logbook)

    def for_table(self, model: Model, rules: Sequence[InputRule], **changes: Any) -> Model:
        """A model of a prepared problem, with its inputs back in the table's order."""
        names = tuple(rule.name for rule in rules)
        places = {name: k for k, name in enumerate(model.input_names)}
        order = np.array([places[name] for name in names])
        moved = np.argsort(order).tolist()
        nodes = (
            node.replace(index=moved[node.index])
            if isinstance(node, Input) and moved[node.index] != node.index
            else node
            for node in model.tree
        )
        for field in "input_bounds", "input_ranges":
            if (bounds := getattr(model, field)) is not None:
                changes[field] = bounds[:, order]
        changes |= {"input_names": names, "rules": tuple(rules), "classes": tuple(self.classes)}
        return replace(model, tree=NeuralTree(nodes), **changes)


def classifies(loss: str | Loss) -> bool:
    return loss != "auto" and as_loss(loss).classifies


def class_targets(codes: Rows, classes: Sequence[Label], what: str) -> tuple[Floats, list[str]]:
    """The columns of 0 and 1 that log loss takes, and the names of their logits."""
    found = len(np.unique(codes))
    if found < 2:
        raise NtdeapError(f"{what} has only {found} class; a classifier needs two or more")
    scored = range(len(classes) == 2, len(classes))  # two classes need only the second one's logit
    return (codes[:, None] == np.array(scored)).astype(np.float64), [f"logit({classes[k]})" for k in scored]


def _experiments_in(table: Table, column: str, rows: Rows) -> tuple[tuple[InputRule, ...], Rows]:
    """A rule for each level in those rows, none of which may be blank; and each row's place among them."""
    levels = [level for level in table.found_levels(column) if level.name]
    present, codes = np.unique(table.levels(column)[0][rows], return_inverse=True)
    if not 1 < len(present) <= MAX_EXPERIMENTS:
        wanted = f"from 2 to {MAX_EXPERIMENTS:,} experiments"
        raise NtdeapError(f"column {column!r} must mark {wanted}, not {len(present):,}")
    levels = [levels[code - 1] for code in present]
    order = np.argsort([getattr(parse_quantity(k.name), "value", np.inf) for k in levels], kind="stable")
    rules = [InputRule(column, k.name, spellings=k.spellings, match_case=k.stands_apart) for k in levels]
    return tuple(rules[k] for k in order), np.argsort(order)[codes]
