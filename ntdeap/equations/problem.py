"""Measured runs as a problem for the toolbox."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.forms import Form, Sum, Term, read, write
from ntdeap.core.simulation import Simulation
from ntdeap.equations.known import Known
from ntdeap.equations.paths import PathFit, System, fitted
from ntdeap.equations.terms import TermLibrary, expressions, price_of, shape_of
from ntdeap.fitting import costs
from ntdeap.kernels.jit import running_seconds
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
        weight_price = costs.constant(start.grid.count) + 2 * costs.NODE
        self.library = TermLibrary(start.rows, weight_price, np.random.default_rng(0))

    def _cost(self, function: Any) -> float:
        return self.trial(form_of(function.tree)).cost

    def system_of(self, form: Form) -> tuple[System, list[Any]]:
        """The whole system, and where in the form its constants stand after the given ones."""
        rates, given, bounds = self.start.system
        found, slots = expressions(form, len(given))
        sides = dict(zip(self.sought, found, strict=True))
        constants = np.append(given, [getattr(*slot) for slot in slots])
        if bounds is not None:
            bounds = np.hstack([bounds, np.repeat([[-np.inf], [np.inf]], len(slots), axis=1)])
        return System(tuple(sides.get(k, rate) for k, rate in enumerate(rates)), constants, bounds), slots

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
        system, slots = self.system_of(form)
        structure = self.structure(form) + costs.NODE * self.known.n_dimensional(system)
        estimate = fitted(replace(start, system=system), rounds, target=target - structure)
        if not math.isfinite(estimate.misfit):
            return Trial(write(form), math.inf, self.start)
        values = estimate.system.constants
        for (owner, name), value in zip(slots[::-1], values[::-1].tolist(), strict=False):
            setattr(owner, name, value)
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
        system, slots = self.system_of(form)
        variances = np.square(estimate.covariance_root).sum(axis=0)
        with np.errstate(all="ignore"):
            strengths = (system.constants**2 / variances)[len(system.constants) - len(slots) :]
        strength = {owner: x for (owner, name), x in zip(slots, strengths, strict=True) if name == "weight"}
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
