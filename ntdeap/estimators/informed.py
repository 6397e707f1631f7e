"""A table to learn from, together with what the user knows of its formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from ntdeap.algebra.dimensions import PhysicalUnit
from ntdeap.algebra.expression import Expression, joined, labels, number, rewritten
from ntdeap.core.problem import Floats, Problem
from ntdeap.core.registry import as_loss
from ntdeap.errors import NtdeapError, count_of, unknown_name
from ntdeap.estimators.fitting import Prepared, Training
from ntdeap.estimators.rivals import with_rivals
from ntdeap.estimators.units import read_units, remarks_on_units, with_units
from ntdeap.export.text import printable
from ntdeap.knowledge.dimensionless import UnitSearch
from ntdeap.knowledge.known import Knowledge
from ntdeap.knowledge.solve import Search, best_compared, solve
from ntdeap.model.fitted import Model
from ntdeap.search.answer import Result
from ntdeap.tables.columns import InputRule
from ntdeap.tables.kinds import TEXT, kind_of
from ntdeap.templates.links import restored, transformed
from ntdeap.templates.template import Template, is_free, names_in, read_template, resolve
from ntdeap.uncertainty.assess import Measurements, assessed, printed_formula


@dataclass(frozen=True)
class Informed:
    """`training` has only the rows and columns that the template can use.

    `columns` are all that could have been inputs. `dropped` counts the rows with a blank in one of `gappy`.
    """

    training: Training
    knowledge: Knowledge
    columns: Sequence[str]
    units: Mapping[str, PhysicalUnit]
    dropped: int
    gappy: tuple[str, ...]

    @classmethod
    def of(cls, training: Training, knowledge: Knowledge, units: Any = None) -> "Informed":
        """A column that the user names is an input, whatever the column rule would make of it."""
        table, columns = training.table, training.columns
        ways = {_monotonic_column(training, key): int(way) for key, way in knowledge.monotonic.items() if way}
        units = {} if units is None else read_units(units, list(table.names), _output_names(training))
        sides = _sides(knowledge.templates, training)
        named, group = _named_columns(training, sides), _experiments(training, knowledge, sides)
        if group in (*named, *(training.output_names or ())):
            raise NtdeapError(f"{group!r} marks the experiments, so it is neither the target nor an input")
        training = replace(training, experiments=group, columns=[name for name in columns if name != group])
        started = _named_columns(training, _sides(knowledge.starts, training))
        numbers = {*ways, *(name for name in named if kind_of(table, name) != TEXT)}
        numbers |= {name for name in training.columns if units.get(name, PhysicalUnit()).powers}
        numbers -= set(training.as_text)
        training = replace(training, as_number={*training.as_number, *numbers}, unpooled={*named, *started})
        if knowledge.template is not None:
            for name in ways.keys() - set(named):
                raise NtdeapError(f"column {name!r} is to rise or fall, but the template does not use it")
            if named and training.array is None:
                training = replace(training, columns=[name for name in training.columns if name in named])
        # A stand-in for a blank would bias the constants. A free part can learn to live with one.
        typed = names_in(rewritten(side, lambda term: number(0) if is_free(term) else term) for side in sides)
        blanks = {} if group is None else {group: table.levels(group)[0][training.rows] == 0}
        blanks |= {name: np.isnan(table.numbers(name)[training.rows]) for name in typed if name in numbers}
        gappy = tuple(name for name, blank in blanks.items() if blank.any())
        kept = ~np.any([np.zeros(len(training.rows), bool), *blanks.values()], axis=0)
        if not kept.any():
            where = " or ".join(map(repr, gappy))
            raise NtdeapError(f"{table.source}: every row is blank in {where}, which the template needs")
        if gappy:
            weights = None if training.weights is None else training.weights[kept]
            training = replace(training, rows=training.rows[kept], y=training.y[kept], weights=weights)
        return cls(training, replace(knowledge, monotonic=ways), columns, units, int((~kept).sum()), gappy)

    def remarks(self, prepared: Prepared) -> list[str]:
        """Where a column, a cell or a row was not taken as it stands. It also checks the templates."""
        rules = tuple(rule for rule in prepared.rules if rule.column not in self.gappy)
        found, gappy = prepared._replace(rules=rules).remarks(self.training.table), map(repr, self.gappy)
        if self.dropped:
            found.append(f"left out {count_of(self.dropped, 'row')} with a blank in {' or '.join(gappy)}")
        templates, units = self._templates(prepared), self._units(prepared)
        return found + (remarks_on_units(templates, prepared.problem, units) if units else [])

    def _units(self, prepared: Prepared) -> Mapping[str, PhysicalUnit]:
        """Those that were given, if any. A level and a logit are pure numbers."""
        pure = [rule.name for rule in prepared.rules if rule.name != rule.column]
        pure += prepared.problem.output_names * bool(self.training.classes)
        return self.units and {**self.units, **dict.fromkeys(pure, PhysicalUnit())}

    def _templates(self, prepared: Prepared) -> list[Template]:
        """The templates over that problem's inputs, with their bounds."""
        limits = self.knowledge.limits
        found = [self._resolved(text, prepared).within(limits) for text in self.knowledge.templates]
        names = {name for template in found for c in template.constants for name in (c, c.partition("[")[0])}
        for name in sorted(limits.keys() - names):
            raise unknown_name("constant to bound", name, names)
        return found

    def _resolved(self, text: str, prepared: Prepared) -> Template:
        problem, table = prepared.problem, self.training.table
        known = {name: Expression("input", (), k) for k, name in enumerate(problem.input_names)}
        for column in dict.fromkeys(rule.column for rule in prepared.rules if rule.level is not None):
            rules = [rule for rule in prepared.rules if rule.column == column]
            inputs = {rule.name: known[rule.name] for rule in rules}
            known[column] = Expression("name", tuple(inputs.values()), (column, *inputs))
            others = joined("sum", [number(1), *(Expression("negate", (term,)) for term in inputs.values())])
            for level in table.found_levels(column, slice(None)):
                if level.name not in rules[0].reference:  # unless it is an input, these rows lack it
                    known.setdefault(InputRule(column, level.name).name, number(0))
                elif len(rules[0].reference) == 1:
                    known[InputRule(column, level.name).name] = others
        typed = _read(text, self.training)
        template = replace(resolve(typed.sides, known, self.columns), text=text)
        if typed.left:
            if (left := resolve([typed.left], known, self.columns)).constants or left.free_parts:
                raise NtdeapError("the left side of a template can hold only the target, columns and numbers")
            template = replace(template, left=left.sides[0])
        if len(template.constants) > 1 and not (template.own or set(names_in(typed.sides)) & known.keys()):
            columns = ", ".join(map(repr, self.columns[:20]))
            raise NtdeapError(f"the template names no column; the columns are {columns}")
        return template

    def solve(self, prepared: Prepared, search: Search, seed: int | None, fold: Any = None) -> Result:
        """The result for the prepared rows, with its standard errors unless they are only a `fold`."""
        assess, part = fold is None, slice(None) if fold is None else fold
        training, templates = self.training, self._templates(prepared)
        levels, codes = training.levels(part)
        data = Measurements(prepared.problem, sigma=training.sigma, column=training.experiments or "")
        data = data._replace(levels=tuple(rule.name for rule in levels), codes=codes)
        units, searches = self._units(prepared), sum(bool(template.free_parts) for template in templates)
        starts = [self._resolved(text, prepared) for text in self.knowledge.starts]

        def shared(problem: Problem, share: float, steer: Any, **options: Any) -> Result:
            return search(problem, share / max(searches, 1), steer, **options)

        def result_for(template: Template | None) -> Result:
            rows = _on_scale(template.left, data) if template and template.left else data
            own = UnitSearch(shared, units) if units and not (template or levels) else shared
            result, fitted = solve(rows, self.knowledge, template, own, seed, starts)
            if assess and not self.knowledge:
                result = with_rivals(result, prepared.problem, prepared.rules)
            else:  # what the search allows need not keep what is known
                result = replace(result, find_rivals=list)
            if not (assess or len(templates) > 1):
                return result
            n_typed = 0 if template is None else len(template.constants) if template.free_parts else None
            formula = fitted or printed_formula(result.model, [rule.name for rule in prepared.rules])
            filled = np.delete(self._filled_rows(prepared, result.model)[part], list(result.outliers))
            rows = rows._replace(problem=rows.problem.without(result.outliers), filled=filled)
            model = assessed(result.model, rows, *formula, n_typed)
            return replace(result, model=with_units(model, units, self.units) if units else model)

        results = [result_for(template) for template in templates] or [result_for(None)]
        return best_compared(results) if len(results) > 1 else results[0]

    def _filled_rows(self, prepared: Prepared, model: Model) -> np.ndarray:
        """The training rows in which the model reads a stand-in for a blank."""
        used, training = {model.input_names[k] for k in model.used_inputs}, self.training
        filled = np.zeros(len(training.rows), bool)
        for rule in (rule for rule in prepared.rules if rule.level is None and rule.name in used):
            filled |= np.isnan(training.table.numbers(rule.column, rule.spellings)[training.rows])
        return filled


def with_error_bars(training: Training, sigma: Floats) -> Training:
    """`sigma` has a standard deviation for each of the training rows."""
    if training.loss != "auto" and as_loss(training.loss).name != "squared":
        raise NtdeapError(f"error bars need squared loss, not {as_loss(training.loss)}")
    if training.weights is not None:
        raise NtdeapError("give error bars or weights for the rows, not both")
    weights = (sigma.min() / sigma) ** 2  # below 1, as whole weights would count as repeated rows
    training = replace(training, loss="squared", sigma=float(sigma.min()))
    return replace(training, weights=weights) if np.ptp(sigma) else training


def _read(text: str, training: Training) -> Template:
    typed = read_template(text, list(map(printable, _output_names(training))))
    if typed.left and training.classes:
        raise NtdeapError("a classifier's template gives the logit, so its left side cannot be transformed")
    return typed


def _sides(texts: Sequence[str], training: Training) -> list[Expression]:
    """All their sides, right and left."""
    templates = (_read(text, training) for text in texts)
    return [side for typed in templates for side in (*typed.sides, typed.left) if side]


def _experiments(training: Training, knowledge: Knowledge, sides: list[Expression]) -> str | None:
    """The column that marks the experiments, as the user or an index in a template names it."""
    keys = [*(leaf.by for leaf in labels(sides, "name")), knowledge.experiments]
    name, *others = dict.fromkeys(_column(training, key) for key in keys if key is not None) or [None]
    if others:
        raise NtdeapError(f"only one column can mark the experiments; join {name!r} and {others[0]!r}")
    return name


@np.errstate(all="ignore")
def _on_scale(left: Expression, data: Measurements) -> Measurements:
    """The rows with the left side as their target. Error bars are carried over by its slope."""
    problem, y, weights = data.problem, data.problem.targets[:, 0], data.problem.row_weights
    values, slopes = transformed(left, problem.X, y)
    undone = restored(left, problem.X, values[None])[0]
    kept = np.isfinite(values) & np.isclose(undone, y, 1e-6, 1e-9 * np.ptp(y))
    if data.sigma:
        weights = (1 if weights is None else weights) / slopes**2
        kept &= np.isfinite(weights)
        data, weights = data._replace(sigma=data.sigma / np.sqrt(weights.max())), weights / weights.max()
    for bad in y[~kept]:
        cause = f"is undefined, or cannot be undone, at a target of {bad:g}"
        raise NtdeapError(f"the template's left side {cause}")
    names: Any = {"input_names": problem.input_names, "output_names": problem.output_names}
    return data._replace(problem=Problem(problem.X, values, row_weights=weights, loss=problem.loss, **names))


def _output_names(training: Training) -> list[str]:
    count = training.y.reshape(len(training.y), -1).shape[1]
    return list(training.output_names or (["y"] if count == 1 else (f"y{k}" for k in range(count))))


def _column(training: Training, key: Any) -> str:
    """The name that a table has for a user's name or position."""
    names = training.table.names
    if isinstance(key, Integral) and str(key) not in names:
        if not 0 <= int(key) < len(names):
            raise NtdeapError(f"column {key} is named, but there are only {count_of(len(names), 'column')}")
        return names[int(key)]
    return names[training.table.position(str(key))]


def _monotonic_column(training: Training, key: Any) -> str:
    name = _column(training, key)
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
