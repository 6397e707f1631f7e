"""The search given units: one in dimensionless groups and one in the columns, of which the shorter wins."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from ntdeap.algebra.dimensions import PhysicalUnit, units_of
from ntdeap.algebra.expression import Expression, joined, number, values_of
from ntdeap.algebra.poles import is_defined_between
from ntdeap.core.problem import Problem
from ntdeap.engine.residuals import is_noise
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.buckingham import Buckingham
from ntdeap.knowledge.candidates import Candidate, front_of
from ntdeap.knowledge.pure_numbers import MOST_ROUNDED, PricedModel, model_of, priced
from ntdeap.knowledge.pure_products import MOST_GROUPS, pure_products
from ntdeap.knowledge.solve import Search
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.search.answer import Result
from ntdeap.search.rivals import LIKELY, Rival
from ntdeap.templates.losses import some_rows, working_response
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import template_of

IN_GROUPS, IN_COLUMNS, AGAIN = 0.5, 0.35, 0.15  # shares of the budget; the last is for another loss
PATIENCE = 6  # for each group
BRIEF = 3  # generations in which the columns must beat an answer that leaves only noise
ROWS, FINAL_ROWS, FINALISTS = 1024, 65_536, 3  # all formulas are compared on few rows, and the best on more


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
