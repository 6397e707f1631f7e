"""The units of a table's columns, and what they say of a template and of a fitted model."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ntdeap.algebra.dimensions import Inference, PhysicalUnit, parse_units, units_of
from ntdeap.algebra.expression import Expression, labels, rewritten, walk
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.model.fitted import Model
from ntdeap.tables.remarks import listed
from ntdeap.templates.template import Template

_HEADER = re.compile(r"(?!\w+\[t(?:[-+]\d+)?\]$).+?(?:\[(.*)\]|\((.*)\))")  # x[t-1] is a lagged input


def units_in_headers(names: Iterable[str]) -> dict[str, str]:
    """What ends a name in brackets, as in `length [m]` or `T (°C)`, if that is a unit."""
    found = {}
    for name in names:
        with suppress(NtdeapError):
            if match := _HEADER.fullmatch(name):
                parse_units({name: (text := match[match.lastindex or 0])})
                found[name] = text
    if not found:
        raise NtdeapError("no column's name ends in a unit in brackets, as 'length [m]' does")
    return found


def read_units(given: Any, columns: list[str], targets: list[str]) -> dict[str, PhysicalUnit]:
    """From a mapping or "headers". A target that has no name takes the one key that is left over."""
    given = units_in_headers(columns + targets) if isinstance(given, str) and given == "headers" else given
    if not isinstance(given, Mapping):
        raise NtdeapError(f"units must be a dict such as {{'length': 'm'}}, or 'headers', not {given!r}")
    by_position = dict(enumerate(columns))
    texts: dict[Any, str] = {
        str(key) if str(key) in columns else by_position.get(key, key): text for key, text in given.items()
    }
    for name in [name for name in texts if name not in columns + targets]:
        if targets != ["y"] or "y" in texts or not texts.keys() >= set(columns):
            raise unknown_name("column with a unit", str(name), columns + targets)
        texts["y"] = texts.pop(name)
    return parse_units(texts)


def remarks_on_units(
    templates: list[Template], problem: Problem, units: Mapping[str, PhysicalUnit]
) -> list[str]:
    """Of columns without one, and of a temperature that a template should perhaps count from absolute zero.

    An inconsistent template is refused. A free part may have any unit, and so may a transformed target.
    """
    found, inputs = [], units_of(problem.input_names, units)
    if missing := [repr(name) for name in (*problem.output_names, *problem.input_names) if name not in units]:
        found.append(f"no unit is known for {listed(missing)}, so any is allowed; a pure number has '1'")
    for template in templates:
        sides, names = _without_free_parts(template)
        results = _results(template, problem.output_names, units)
        Inference(sides, results, inputs, names).checked("the template")
        terms = (term for side in sides for term in walk(side) if term.operation != "sum")
        curved = [term for term in terms if term.operation != "product" or labels([term], "input")[1:]]
        for k, (name, unit) in enumerate(inputs.items()):
            if unit.zero and any(Expression("input", (), k) in term.parts for term in curved):
                found.append(f"the template takes {name!r} in {unit}; add {-unit.zero:g} to count from 0 K")
    return found


def _without_free_parts(template: Template) -> tuple[list[Expression], list[str]]:
    """Its sides with a further constant for each part, and the names of all the constants."""
    places = enumerate(template.free_parts, len(template.constants))
    parts = {part: Expression("constant", (), k) for k, part in places}
    sides = [rewritten(side, lambda term: parts.get(term, term)) for side in template.explicit.sides]
    return sides, [*template.constants, *(f"{part.label}(...)" for part in parts)]


def _results(
    template: Template, names: Iterable[str], units: Mapping[str, PhysicalUnit]
) -> list[PhysicalUnit]:
    return list(units_of(names, {} if template.left and labels([template.left], "call") else units).values())


def with_units(model: Model, units: Mapping[str, PhysicalUnit], columns: Iterable[str]) -> Model:
    """The model with a record of the unit of each column and constant, and of any part that lacks one."""
    record: dict[str, Any] = {"columns": {name: str(units[name]) for name in columns}}
    if (statement := model.statement) and statement.formulas:
        form, values = statement.form, [constant.value for constant in statement.constants]
        results, inputs = _results(form, model.output_names, units), units_of(model.input_names, units)
        found = Inference(form.sides, results, inputs, form.constants, values)
        record["constants"] = {name.partition("[")[0]: str(unit) for name, unit in found.units.items()}
        record["faults"] = found.faults * statement.searched
    return replace(model, sections={**model.sections, "units": record}).with_run(model.front, model.logbook)
