"""The search given units: one in dimensionless groups and one in the columns, of which the shorter wins.

By Buckingham (1914), the target is a product of inputs times a function of products that have no unit.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from ntdeap.algebra.dimensions import PhysicalUnit, units_of
from ntdeap.algebra.expression import Expression, joined, number, raised_to, rewritten, values_of
from ntdeap.algebra.forms import read, write
from ntdeap.algebra.fractions import cancel_fractions
from ntdeap.algebra.poles import is_defined_between
from ntdeap.algebra.tidying import tidy
from ntdeap.core.problem import Floats, Problem, ranges_of
from ntdeap.engine.residuals import is_noise
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate, front_of
from ntdeap.knowledge.pure_numbers import MOST_ROUNDED, PricedModel, model_of, priced, pure_products
from ntdeap.knowledge.solve import Search
from ntdeap.laws.inputs import Inputs
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.search.answer import Result
from ntdeap.search.rivals import LIKELY, Rival
from ntdeap.templates.losses import some_rows, working_response
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree
from ntdeap.trees.flat import flatten, unflatten
from ntdeap.uncertainty.formulas import template_of

IN_GROUPS, IN_COLUMNS, AGAIN = 0.5, 0.35, 0.15  # shares of the budget; the last is for another loss
PATIENCE = 6  # for each group
BRIEF = 3  # generations in which the columns must beat an answer that leaves only noise
ROWS, FINAL_ROWS, FINALISTS = 1024, 65_536, 3  # all formulas are compared on few rows, and the best on more
MOST_GROUPS = 3  # of which products of curves are tried
MOST_BASES = 300  # sets of inputs from which groups are built


@dataclass
class UnitSearch:
    """A `Search` that is made of another, and knows the `units` of some of the columns."""

    search: Search
    units: Mapping[str, PhysicalUnit]
    interrupted: bool = False

    def __call__(self, problem: Problem, share: float, steer: Any, start: Iterable[Any] = ()) -> Result:
        loss, trees = problem.loss, list(start)
        has_scale = loss.slope and loss.noise_power and loss.unit_power is not None
        if steer or not has_scale or problem.n_outputs > 1 or problem.output_names[0] not in self.units:
            return self.search(problem, share, steer, start=trees)
        ranked = self._ranked(self._in_groups(problem, share * IN_GROUPS), problem)

        def from_their_best(toolbox: Any) -> None:
            """Unless it leaves only noise, it would lead the search astray."""
            tree, dataset = model_of(ranked[0].candidate, problem).tree, toolbox.evaluator.dataset
            is_exact = ranked[0].candidate.error(problem) <= loss.mean(problem.y * (1 + 1e-9), problem.y)
            if toolbox.limits.allow(tree) and (self.interrupted or is_exact or is_noise(tree, dataset)):
                trees.append(tree)
                _stop_when(toolbox, lambda log, _: self.interrupted or _is_idle(log))

        left, steer = (share * IN_COLUMNS, from_their_best) if ranked else (share, None)
        result = self.search(problem, left, steer, start=trees)
        self.interrupted |= result.interrupted
        problem = problem.with_loss(result.model.loss)
        usual = problem.without(result.outliers + result.suspects)
        if usual.n_rows < problem.n_rows or problem.loss != loss:
            more = [] if self.interrupted else self._in_groups(usual, share * AGAIN)
            ranked = self._ranked([each.model for each in ranked[:MOST_ROUNDED]] + more, usual)
        ranked = sorted(self._ranked(_short_ones(result), usual) + ranked, key=lambda each: each.nats)
        if usual.n_rows > ROWS:
            finalists = dict.fromkeys([result.model, *(each.model for each in ranked[:FINALISTS])])
            ranked = self._ranked(finalists, usual, FINAL_ROWS)
        if ranked and (ranked[0].model is not result.model or ranked[0].candidate.template.limits):
            result = _won_by(ranked, result, problem.without(result.outliers))
        return replace(result, stop_reason="interrupted") if self.interrupted else result

    def _in_groups(self, problem: Problem, share: float) -> list[Model]:
        """Formulas in which no constant needs a unit."""
        inputs, activations = list(units_of(problem.input_names, self.units).values()), []
        basis = Buckingham(problem, inputs, self.units[problem.output_names[0]])
        if not basis.scales:
            return []
        (X, y, weights), found, shapes = basis.rows(), [], [number(1)]
        most_idle = PATIENCE * len(basis.groups)

        def laws_alone(toolbox: Any) -> None:
            activations.extend(toolbox.preset.activations)
            if "laws" in toolbox.breeders:
                toolbox.breeders.pop("networks", None)
                _stop_when(toolbox, lambda log, patience: patience and log[-1]["idle"] >= most_idle)

        if basis.groups and np.abs([*X.T, y]).max() < 1e40:
            inner = Problem(X, y, row_weights=weights if np.ptp(weights) else None, loss=problem.loss)
            models, reason = [], ""
            with suppress(NtdeapError):  # no law is within the limits; any other fault recurs in the columns
                result = self.search(inner, share, laws_alone)
                models, reason = _short_ones(result), result.stop_reason
            for model in models:
                with suppress(NtdeapError):  # it is too long
                    found.append(Candidate(*template_of(model)))
            self.interrupted |= reason == "interrupted"
            if len(basis.groups) <= MOST_GROUPS and not self.interrupted:
                # An exact law may still be simpler than it was found, as `sqrt((1 - u)**2)` is.
                some, curves = slice(None, None, -(-len(y) // ROWS)), activations * (reason != "exact")
                curvatures = working_response(problem.loss, None, y[some])[1]
                shapes += pure_products(X[some], y[some], weights[some] * curvatures, curves)
        for shape, values in zip(shapes, values_of(shapes, X), strict=True):
            template = Template((joined("product", [Expression("constant", (), 0), shape]),), ("c",))
            found.append(Candidate(template, np.array([weights * values @ y / (weights @ values**2)])))
        return [basis.composed(each) for each in found if np.isfinite(each.values).all()]

    def _ranked(self, models: Iterable[Model], problem: Problem, n_rows: int = ROWS) -> list[PricedModel]:
        inputs, target = units_of(problem.input_names, self.units), self.units[problem.output_names[0]]
        sample, found = problem.subset(some_rows(problem, n_rows)), []
        for model in models:
            with suppress(NtdeapError), np.errstate(all="ignore"):  # it is too long, or undefined
                found.append(priced(model, sample, inputs, target))

        def has_pole(each: PricedModel) -> bool:
            """The search has already vouched for its own answer, which alone has a front."""
            return not (
                each.model.front or is_defined_between(model_of(each.candidate, sample).tree, sample.X)
            )

        return list(itertools.dropwhile(has_pole, sorted(found, key=lambda each: each.nats)))


def _stop_when(toolbox: Any, test: Any) -> None:
    def stop(logbook: Any, generations: int | None, patience: int | None) -> str | None:
        return usual(logbook, generations, patience) or ("stalled" if test(logbook, patience) else None)

    usual = toolbox.stop
    toolbox.register("stop", stop)


def _is_idle(logbook: Any) -> bool:
    return len(logbook) > BRIEF and logbook[-1]["least_risk"] > 0.99 * logbook[0]["least_risk"]


def _short_ones(result: Result) -> list[Model]:
    """The answer, and those of the front that simple numbers might make shorter than it."""
    most = min(result.model.n_weights + 2, MOST_ROUNDED)
    return [result.model, *(m.model for m in result.front if not m.chosen and m.n_weights <= most)]


def _won_by(ranked: list[PricedModel], result: Result, problem: Problem) -> Result:
    """The result with the first as its answer and the likely others as rivals, all fitted to every row."""
    likely = [each for each in ranked if each.nats - ranked[0].nats < -np.log(LIKELY)]
    members: dict[str, tuple[FrontMember, float]] = {}
    for nats, candidate, _ in likely:
        candidate = candidate.settled(problem) if len(candidate.values) <= MOST_ROUNDED else candidate
        model = model_of(candidate, problem)
        if candidate.error(problem) > result.train_error / 2:  # it is as empirical, and needs the same guard
            model = replace(model, output_bounds=result.model.output_bounds)
        error = problem.error(model.outputs(problem.X))
        if np.isfinite(error):
            members.setdefault(f"{error:.6g}", (FrontMember(model, error, not members), -nats))
    if not members:
        return result
    kept, odds = zip(*members.values(), strict=True)
    rivals = [Rival(m.model, p, m.chosen) for m, p in zip(kept, softmax(odds).tolist(), strict=True)]
    model = kept[0].model.with_run(front_of(kept[0], result.front), result.model.logbook)
    find_rivals = list if result.stop_reason == "exact" else rivals.copy
    return replace(result, model=model, train_error=kept[0].error, find_rivals=find_rivals)


class Buckingham:
    """A scale, which has the target's dimension, and the `groups`, all with the smallest exponents.

    A temperature counts from absolute zero, and a column without a unit as a pure number.
    """

    def __init__(self, problem: Problem, inputs: Sequence[PhysicalUnit], target: PhysicalUnit) -> None:
        self.problem, self.zero = problem, target.zero
        units = [PhysicalUnit() if unit.unknowns else unit for unit in (*inputs, target)]
        lows, highs = ranges_of(problem.X) - [unit.zero for unit in inputs]
        rows: list[Floats] = []
        for row in _exponents(units):  # the scale comes first
            is_undefined = ((row[:-1] < 0) & (lows * highs <= 0)) | ((row[:-1] % 1 > 0) & (lows < 0))
            is_undefined |= (row[:-1] != 0) & (lows == 0) & (highs == 0)
            is_new = np.linalg.matrix_rank([*rows, row]) > len(rows)
            rows += [row] * bool(is_new and row[-1] == (not rows) and not is_undefined.any())
        products = []
        for row in rows:
            size = np.prod([unit.size**power for unit, power in zip(units, row[:-1], strict=False)])
            factors = [number(size)] * (not (row[-1] or np.isclose(size, 1)))
            for k in np.flatnonzero(row[:-1]).tolist():
                factors.append(raised_to(_plus(Expression("input", (), k), -units[k].zero), row[k]))
            products.append(joined("product", factors))
        self.scales = products[:1]  # none, if no product has the target's dimension
        values = values_of(products, problem.X)
        self.groups = [
            p for p, x in zip(products[1:], values[1:], strict=True) if x.std() > 1e-12 * abs(x[0])
        ]

    def rows(self) -> tuple[Floats, Floats, Floats]:
        """The groups, the target over its scale, and the weights that leave the loss as it was."""
        problem = self.problem
        values = values_of([*self.scales, *self.groups], problem.X).T
        seen, scales = values[:, 0] != 0, np.abs(values[:, 0])
        weights = (scales / scales.max()) ** problem.loss.unit_power * problem.weights
        return values[seen, 1:], (problem.targets[seen, 0] - self.zero) / values[seen, 0], weights[seen]

    def composed(self, candidate: Candidate) -> Model:
        """A formula of the groups, as a model of the problem's own inputs."""
        problem, (template, values) = self.problem, candidate
        side = rewritten(template.sides[0], lambda t: self.groups[t.label] if t.operation == "input" else t)
        side = _plus(joined("product", [*self.scales, side]), self.zero)
        model = Candidate(replace(template, sides=(side,)), values).member(problem).model
        domain = Inputs(problem.X[:2], ranges_of(problem.X))
        domain.scales = [1.0] * problem.n_inputs
        cancel_fractions(form := tidy(read(flatten(model.tree[1:])), domain.positive), domain)
        return replace(model, tree=NeuralTree(unflatten(write(form), model.tree[0], problem.input_names)))


def _exponents(units: Sequence[PhysicalUnit]) -> list[Floats]:
    """Rows of exponents, the smallest first. The last is 1 in a scale for the last unit, and 0 in a group."""
    dimensions = [unit.dimension for unit in units]
    keys = "", *sorted(set().union(*dimensions))  # a matrix needs a row, even if all are pure
    matrix = np.array([[own.get(key, 0) for own in dimensions] for key in keys])
    bases = itertools.combinations(np.flatnonzero(matrix[:, :-1].any(axis=0)), np.linalg.matrix_rank(matrix))
    found = set[tuple[float, ...]]()
    for base in itertools.islice(bases, MOST_BASES):
        rows = np.eye(len(units))
        rows[:, base] -= np.linalg.lstsq(matrix[:, base], matrix, rcond=None)[0].T
        rows = (12 * rows).round().astype(int)
        if not np.abs(matrix @ rows.T).max() > 1e-6:
            whole = rows[:-1] // np.gcd.reduce(rows[:-1], axis=1, keepdims=True).clip(1)
            found |= {(*-rows[-1, :-1] / 12, 1), *map(tuple, whole), *map(tuple, -whole)}
    return sorted(np.array(sorted(found), float), key=lambda row: (-row[-1], abs(row).sum(), (row < 0).sum()))


def _plus(term: Expression, offset: float) -> Expression:
    return joined("sum", [term, number(offset)]) if offset else term
