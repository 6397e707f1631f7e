"""Measured runs as a problem for the toolbox: what a form of the rates costs, once it is fitted."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.forms import Factor, Form, Power, Slot, Sum, Term, base_expression, read, slots, write
from ntdeap.core.simulation import Simulation
from ntdeap.equations.known import Known
from ntdeap.equations.paths import PathFit, System, fitted
from ntdeap.fitting import costs
from ntdeap.kernels.jit import running_seconds
from ntdeap.kernels.layout import IDENTITY, PLAIN
from ntdeap.trees import Node
from ntdeap.trees.flat import flatten

ROUNDS, LAST_ROUNDS = 8, 12  # of a fit during the search, and after it
FINALISTS = 6
HOPELESS = 30.0  # nats behind the best, at which a fit is given up


class Trial(NamedTuple):
    """A form with fitted constants, and the nats that describe it and then the runs."""

    flat: bytes
    cost: float
    estimate: PathFit


cost_of = attrgetter("cost")


class RunsProblem(Simulation):
    """A tree's outputs are the rates that are sought, and its inputs the states and the outside inputs.

    The system of `start` has the `known` rates with their constants, and 0 for the others.
    """

    def __init__(self, start: PathFit, known: Known) -> None:
        super().__init__(self._cost, len(known.names), len(known.sought), input_names=known.names)
        self.start, self.known, self.sought = start, known, known.sought
        self.trials: dict[Hashable, Trial] = {}
        self.least = math.inf

    def _cost(self, function: Any) -> float:
        return self.trial(form_of(function.tree)).cost

    def system_of(self, form: Form) -> tuple[System, dict[Slot, int]]:
        """The whole system, and the position among its constants of each of the form's free numbers."""
        rates, given, bounds = self.start.system
        places = {slot: place for place, slot in enumerate(slots(form), len(given))}
        sides = {k: base_expression(rate, places=places) for k, rate in zip(self.sought, form, strict=True)}
        constants = np.append(given, [getattr(*slot) for slot in places])
        if bounds is not None:
            bounds = np.hstack([bounds, np.repeat([[-np.inf], [np.inf]], len(places), axis=1)])
        return System(tuple(sides.get(k, rate) for k, rate in enumerate(rates)), constants, bounds), places

    def trial(self, form: Form) -> Trial:
        """Each shape is fitted once."""
        if (key := key_of(form)) not in self.trials:
            self.trials[key] = self.fit(form, self.start, ROUNDS, self.least + HOPELESS)
            self.least = min(self.least, self.trials[key].cost)
        return self.trials[key]

    def ranked(self) -> list[Trial]:
        return sorted((trial for trial in self.trials.values() if trial.cost < math.inf), key=cost_of)

    def finalists(self, deadline: float) -> list[Trial]:
        """The best few, best first. The leader is `finished`, and the others are while there is time."""
        leader, *close = (t for t in self.ranked()[:FINALISTS] if t.cost < self.least + HOPELESS)
        trials = [self.finished(leader)]
        trials += [self.finished(trial) if running_seconds() < deadline else trial for trial in close]
        distinct = {key_of(read(trial.flat)): trial for trial in sorted(trials, key=cost_of, reverse=True)}
        return sorted(distinct.values(), key=cost_of)

    def fit(self, form: Form, start: PathFit, rounds: int, target: float = math.inf) -> Trial:
        system, places = self.system_of(form)
        structure = self.structure(form) + costs.NODE * self.known.n_dimensional(system)
        estimate = fitted(replace(start, system=system), rounds, target=target - structure)
        if not math.isfinite(estimate.misfit):
            return Trial(write(form), math.inf, self.start)
        values = estimate.system.constants
        for slot, place in places.items():
            setattr(*slot, float(values[place]))
        digits = np.linalg.slogdet(np.eye(len(values)) + values * estimate.curvature * values[:, None])[1] / 2
        digits += 2 * costs.constant(estimate.grid.count) * estimate.chance.sum()  # pushes have two variances
        cost = estimate.misfit + (structure + len(values)) * estimate.memory + digits
        return Trial(write(form), cost if math.isfinite(cost) else math.inf, estimate)

    def finished(self, trial: Trial) -> Trial:
        """Fitted until it settles, and without the terms that do not pay. The weakest go first."""
        trial = min(trial, self.fit(read(trial.flat), trial.estimate, LAST_ROUNDS), key=cost_of)
        for form in list(self.without_a_term(read(trial.flat), trial.estimate))[:2]:
            shorter = self.fit(form, trial.estimate, LAST_ROUNDS, trial.cost)
            if shorter.cost < trial.cost:
                self.trials[key_of(form)] = shorter
                return self.finished(shorter)
        return trial

    def without_a_term(self, form: Form, estimate: PathFit) -> Iterator[Form]:
        """Copies of a fitted form that each lack one term, in the order of those terms' saliency."""
        system, places = self.system_of(form)
        with np.errstate(all="ignore"):
            strengths = system.constants**2 / np.square(estimate.covariance_root).sum(axis=0)
        strength = {owner: strengths[place] for (owner, name), place in places.items() if name == "weight"}
        for term in sorted((t for rate in form for t in rate.terms), key=lambda t: strength.get(t, math.inf)):
            yield read(write([Sum([other for other in rate.terms if other is not term]) for rate in form]))

    def structure(self, form: Form) -> float:
        """A term that another rate has too need only be pointed at."""
        seen: set[Hashable] = set()
        price = 0.0
        for rate in form:
            shapes = {shape_of(term.factors): price_of(term.factors, self.n_inputs) for term in rate.terms}
            price += sum(min(own, costs.NODE) if shape in seen else own for shape, own in shapes.items())
            price += costs.NODE * sum(term.free_weight for term in rate.terms)
            seen |= shapes.keys()
        return price


def form_of(tree: Sequence[Node]) -> Form:
    """A sum of products for each rate. Each has a free weight, unless it stands alone with a fixed one."""
    return [
        Sum([Term(t.factors, t.weight, t.free_weight or len(rate.summands) > 1) for t in rate.summands])
        for rate in read(flatten(tree))
    ]


def key_of(form: Form) -> Hashable:
    shapes = ([(shape_of(term.factors), term.free_weight) for term in rate.terms] for rate in form)
    return tuple((frozenset(each), len(each)) for each in shapes)


def shape_of(factors: Sequence[Factor]) -> Hashable:
    """The same for products that differ only in their free numbers and their order."""

    def fixed(owner: Term | Factor, name: str) -> float | None:
        return None if getattr(owner, f"free_{name}") else getattr(owner, name)

    def shape(factor: Factor) -> Hashable:
        if isinstance(factor, Power):
            return factor.column, fixed(factor, "exponent"), factor.sign
        terms = frozenset((fixed(term, "weight"), shape_of(term.factors)) for term in factor.terms)
        return terms, len(factor.terms), fixed(factor, "bias"), factor.activation, fixed(factor, "exponent")

    return frozenset(map(shape, factors)), len(factors)


def price_of(factors: Sequence[Factor], n_inputs: int) -> float:
    """The nats that state a product's structure. A whole power costs as much as naming its base so often."""
    price = 0.0 if factors else costs.input_among(n_inputs)
    for factor in factors:
        if isinstance(factor, Power):
            base = costs.input_among(n_inputs)
        else:
            base = costs.ACTIVATION * (factor.activation != IDENTITY)
            base += costs.NODE * (len(factor.summands) - 1)
            base += sum(price_of(term.factors, n_inputs) for term in factor.terms)
            base += costs.UNIT_WEIGHT * sum(not t.free_weight and abs(t.weight) != 1 for t in factor.summands)
        if factor.free_exponent or factor.exponent % 1:
            price += base + (costs.FREE_EXPONENT if factor.free_exponent else costs.exponent(factor.exponent))
        else:
            price += base + costs.input_among(n_inputs) * (abs(factor.exponent) - 1)
        price += costs.ACTIVATION * (factor.exponent < 0 or factor.sign != PLAIN)
    return price


def count_constants(factors: list[Factor]) -> int:
    return len(slots([Sum([Term(factors, 1.0, False)])]))
