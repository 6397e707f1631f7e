"""What a user knows of the equations: their orders, some or all of their forms, and their units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.algebra.dimensions import Inference, parse_units, units_of
from ntdeap.algebra.expression import Expression, number
from ntdeap.algebra.parser import parse
from ntdeap.equations.paths import PathFit, Smoother, Surprises, System, fitted
from ntdeap.equations.runs import RunColumns, velocity_of
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.fitting.marquardt import descend
from ntdeap.knowledge.known import Knowledge
from ntdeap.templates.functions import is_function
from ntdeap.templates.starts import Starts
from ntdeap.templates.template import resolve

N_STARTS, N_FINALISTS = 48, 4
_LEFT = r"d(?P<twice>[2²]|\^2)?(?P<over>.+?)/d.*?|(?P<marked>.+?)(?P<marks>'{0,2})"
_LINE = re.compile(rf"\s*(?:{_LEFT})\s*=(?!=)(?P<rate>.*)")


def read_lines(template: Any, columns: RunColumns) -> dict[str, str]:
    """The text of each given rate by its state, from lines like `dx/dt = ...`, `x' = ...` or `x'' = ...`."""
    if isinstance(template, Mapping):
        template = [f"{left} = {right}" for left, right in template.items()]
    text = template if isinstance(template, str) else "\n".join(template or ())
    states, rates = [*columns.variables, *map(velocity_of, columns.variables)], {}
    for line in filter(str.strip, re.split(r"[;\n]", text)):
        if not (match := _LINE.match(line[:200]) and _LINE.match(line)):
            raise NtdeapError(f'a template\'s line must be like "dx/dt = -k*x", not {line.strip()[:60]!r}')
        state = (match["over"] or match["marked"]).strip('"`() ')
        if state not in states:
            raise unknown_name("variable", state, columns.variables)
        state = velocity_of(state) if match["twice"] or match["marks"] == "''" else state
        if state in rates:
            raise NtdeapError(f"the template has two lines for the rate of {state!r}")
        rates[state] = match["rate"]
    return rates


class Known:
    """The states, with a velocity for each variable of the `second_order`, and the rates that are given.

    `template` has a side for each state, which is 0 for those that are `sought`.
    """

    def __init__(
        self, columns: RunColumns, second_order: Sequence[str], lines: dict[str, str], bounds: Any, units: Any
    ) -> None:
        self.columns, self.second_order = columns, [columns.variables.index(name) for name in second_order]
        self.states = (*columns.variables, *map(velocity_of, second_order))
        self.names = (*self.states, *columns.inputs)
        for name in {name for name in self.names if self.names.count(name) > 1}:
            raise NtdeapError(f"{name!r} is the name of two variables or inputs")
        for name in lines.keys() & set(second_order):
            raise NtdeapError(f"the template gives the rate of {name!r}, but it is of the second order")
        leaves = {name: Expression("input", (), k) for k, name in enumerate(self.names)}
        given = {state: parse(text, is_function) for state, text in lines.items()}
        given |= {name: leaves[velocity_of(name)] for name in second_order}
        self.sought = [k for k, state in enumerate(self.states) if state not in given]
        self.template = resolve([given.get(state, number(0)) for state in self.states], leaves, self.names)
        if self.template.free_parts or self.template.own:
            raise NtdeapError("a rate's template must be a whole formula, with no part like f(x) or V[run]")
        if columns.time in self.template.constants:
            raise NtdeapError(f"the template reads the time; name {columns.time!r} as an outside input")
        for name in bounds.keys() - set(self.template.constants):
            raise unknown_name("constant", name, self.template.constants)
        self.template = self.template.within(Knowledge("given", bounds=bounds).limits)
        for name in units.keys() - {columns.time, *columns.variables, *columns.inputs}:
            raise unknown_name("column", name, self.names)
        self.units = units_of([columns.time, *self.names], parse_units(units)) if units else {}
        for name in second_order if units else ():
            self.units[velocity_of(name)] = self.units[name] / self.units[columns.time]
        if units:
            self.inference(self.template.sides, self.template.constants).checked("the template")

    def inference(self, rates: Sequence[Expression], names: Sequence[str], values: Any = None) -> Inference:
        """Of the units of the constants in those rates."""
        results = [self.units[state] / self.units[self.columns.time] for state in self.states]
        return Inference(rates, results, {name: self.units[name] for name in self.names}, names, values)

    def n_dimensional(self, system: System) -> float:
        """How many of its constants need a unit; infinite if no units make it consistent."""
        if not self.units:
            return 0
        found = self.inference(system.rates, [f"{k}" for k in range(len(system.constants))], system.constants)
        return np.inf if found.faults else found.n_dimensional

    def fit(self, smooth: PathFit, random: np.random.Generator) -> PathFit:
        """The smooth estimate with the given rates, whose constants are the best from many starts."""
        terms, count, bounds = self.template.terms, len(self.template.constants), self.template.bounds
        rates, sets = smooth.grid.derivative @ smooth.path, np.empty((1, 0))
        if count:
            sets = Starts(terms, count, smooth.rows, rates, bounds).draw(N_STARTS, random)
        squares = Surprises(Smoother(smooth), System(terms, sets[0], bounds))
        sets = descend(squares, sets[: 1 if len(squares.linear) == count else None], 20, 1e-4)[0]
        starts = (replace(smooth, system=System(terms, each, bounds)) for each in sets[:N_FINALISTS])
        best = min((fitted(start, 20) for start in starts), key=lambda fit: fit.misfit)
        if best.misfit == np.inf:
            raise NtdeapError("the template is undefined or infinite along the runs, whatever its constants")
        return replace(smooth, system=best.system)
