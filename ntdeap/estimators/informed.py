"""A table to learn from, together with what the user knows of its formula."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.algebra.expression import Expression, number, rewritten
from ntdeap.errors import NtdeapError, count_of
from ntdeap.estimators.fitting import Prepared, Training
from ntdeap.export.text import printable
from ntdeap.knowledge.candidates import without
from ntdeap.knowledge.known import Knowledge
from ntdeap.knowledge.solve import Search, solve
from ntdeap.model.fitted import Model
from ntdeap.search.answer import Result
from ntdeap.tables.columns import InputRule
from ntdeap.tables.kinds import TEXT, kind_of
from ntdeap.templates.template import Template, is_free, names_in, read_left, read_sides, resolve, text_column
from ntdeap.uncertainty.assess import assessed, printed_formula


@dataclass(frozen=True)
class Informed:
    """`training` has only the rows and columns that the template can use.

    `columns` are all that could have been inputs. `dropped` counts the rows with a blank in one of `gappy`.
    """

    training: Training
    knowledge: Knowledge
    columns: Sequence[str] = ()
    dropped: int = 0
    gappy: tuple[str, ...] = ()

    @classmethod
    def of(cls, training: Training, knowledge: Knowledge) -> "Informed":
        """A column that the user names is an input, whatever the column rule would make of it."""
        ways = {_column(training, key): int(way) for key, way in knowledge.monotonic.items() if way}
        knowledge = replace(knowledge, monotonic=ways)
        training = replace(training, as_number={*training.as_number, *ways})
        if knowledge.template is None:
            return cls(training, knowledge, training.columns)
        table, sides = training.table, _sides(knowledge.template, training)
        named = _named_columns(training, sides)
        for name in ways.keys() - set(named):
            raise NtdeapError(f"column {name!r} is to rise or fall, but the template does not use it")
        numbers = {name for name in named if name not in training.as_text and kind_of(table, name) != TEXT}
        numbers |= ways.keys()
        columns = [name for name in training.columns if name in named or training.array is not None]
        narrowed = replace(
            training, columns=columns or training.columns, as_number={*training.as_number, *numbers}
        )
        # A stand-in for a blank would bias the constants. A free part can learn to live with one.
        typed = names_in(rewritten(side, lambda term: number(0) if is_free(term) else term) for side in sides)
        blanks = {name: np.isnan(table.numbers(name)[training.rows]) for name in typed if name in numbers}
        blanks = {name: blank for name, blank in blanks.items() if blank.any()}
        if not blanks:
            return cls(narrowed, knowledge, training.columns)
        kept, where = ~np.any(list(blanks.values()), axis=0), " or ".join(map(repr, blanks))
        if not kept.any():
            raise NtdeapError(f"{table.source}: every row is blank in {where}, which the template needs")
        weights = None if training.weights is None else training.weights[kept]
        narrowed = replace(narrowed, rows=training.rows[kept], y=training.y[kept], weights=weights)
        return cls(narrowed, knowledge, training.columns, int((~kept).sum()), tuple(blanks))

    def remarks(self, prepared: Prepared) -> list[str]:
        """Where a column, a cell or a row was not taken as it stands."""
        rules = tuple(rule for rule in prepared.rules if rule.column not in self.gappy)
        dropped = (
            f"left out {count_of(self.dropped, 'row')} with a blank in {' or '.join(map(repr, self.gappy))}"
        )
        return prepared._replace(rules=rules).remarks(self.training.table) + [dropped] * bool(self.dropped)

    def template(self, prepared: Prepared) -> Template | None:
        """The template over that problem's inputs."""
        return None if self.knowledge.template is None else self._resolved(self.knowledge.template, prepared)

    def _resolved(self, text: str, prepared: Prepared) -> Template:
        problem, table = prepared.problem, self.training.table
        known = {name: Expression("input", (), k) for k, name in enumerate(problem.input_names)}
        for column in dict.fromkeys(rule.column for rule in prepared.rules if rule.level is not None):
            rules = [rule for rule in prepared.rules if rule.column == column]
            inputs = {rule.name: known[rule.name] for rule in rules}
            known[column] = text_column(column, inputs)
            others = Expression(
                "sum", (number(1), *(Expression("negate", (term,)) for term in inputs.values()))
            )
            for level in table.found_levels(column, slice(None)):
                if level.name not in rules[0].reference:  # unless it is an input, these rows lack it
                    known.setdefault(InputRule(column, level.name).name, number(0))
                elif len(rules[0].reference) == 1:
                    known[InputRule(column, level.name).name] = others
        sides = _sides(text, self.training)
        template = resolve(sides, known, self.columns)
        if template.own or read_left(text, list(map(printable, problem.output_names))):
            raise NtdeapError("a template can have no index, and its left side can only be the target")
        if len(template.constants) > 1 and not set(names_in(sides)) & known.keys():
            raise NtdeapError(
                f"the template names no column; the columns are {', '.join(map(repr, self.columns[:20]))}"
            )
        return template

    def solve(self, prepared: Prepared, search: Search, seed: int | None, assess: bool = True) -> Result:
        """The result for a problem that `training` has prepared; to `assess` it adds errors and noise."""
        problem, template = prepared.problem, self.template(prepared)
        starts = [self._resolved(text, prepared) for text in self.knowledge.starts]
        result, fitted = solve(problem, self.knowledge, template, search, seed, starts)
        if not assess:
            return result
        n_typed = 0 if template is None else len(template.constants) if template.free_parts else None
        formula = fitted or printed_formula(result.model, [rule.name for rule in prepared.rules])
        filled = np.delete(self._filled_rows(prepared, result.model), list(result.outliers))
        model = assessed(result.model, without(result.outliers, problem), *formula, n_typed, filled)
        return replace(result, model=model)

    def _filled_rows(self, prepared: Prepared, model: Model) -> NDArray[np.bool_]:
        """The training rows in which the model reads a stand-in for a blank."""
        used, training = {model.input_names[k] for k in model.used_inputs}, self.training
        filled = np.zeros(len(training.rows), bool)
        for rule in (rule for rule in prepared.rules if rule.level is None and rule.name in used):
            filled |= np.isnan(training.table.numbers(rule.column, rule.spellings)[training.rows])
        return filled


def _sides(text: str, training: Training) -> list[Expression]:
    return read_sides(text, list(map(printable, _output_names(training))))


def _output_names(training: Training) -> list[str]:
    count = training.y.reshape(len(training.y), -1).shape[1]
    return list(training.output_names or (["y"] if count == 1 else (f"y{k}" for k in range(count))))


def _column(training: Training, key: Any) -> str:
    names = training.table.names
    if isinstance(key, Integral) and str(key) not in names:
        if not 0 <= int(key) < len(names):
            raise NtdeapError(
                f"monotonic names column {key}, but there are only {count_of(len(names), 'column')}"
            )
        key = names[int(key)]
    name = names[training.table.position(str(key))]
    if name not in training.columns or name in training.as_text:
        raise NtdeapError(f"column {name!r} is to rise or fall, but it is not a numeric input")
    return name


def _named_columns(training: Training, sides: list[Expression]) -> list[str]:
    """The columns that the template names, themselves or by one of their levels."""
    named, columns = [], set(training.columns)
    for name in names_in(sides):
        if name in columns:
            named.append(name)
        elif name in (training.output_names or ()):
            raise NtdeapError(f"the template's right side holds {name!r}, which is the target")
        elif name in training.table.names:
            raise NtdeapError(f"the template uses column {name!r}, which is left out of the inputs")
        elif "=" in name:
            named += [column for column in training.columns if name.startswith(f"{column}=")]
    return named
