"""Formulas that keep constraints: in a search only such trees are feasible, and constants are refitted.

A refit is by exchange: each counterexample joins the next fit, until the proof succeeds.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, call, evaluate, joined, number
from ntdeap.algebra.forms import base_expression, read
from ntdeap.core.problem import Floats, Problem
from ntdeap.core.score import WORST
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError
from ntdeap.fitting.surgeon import inverse_root
from ntdeap.knowledge.candidates import Candidate, front_of
from ntdeap.knowledge.constraints import ROUNDING, Claim, Constraints
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import predict
from ntdeap.search.answer import Result
from ntdeap.search.toolbox import Toolbox
from ntdeap.templates.fit import RANKED_ROWS
from ntdeap.templates.losses import Losses, some_rows
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree
from ntdeap.trees.flat import flatten
from ntdeap.uncertainty.formulas import constant_names, template_of

# Runs the one search on a problem, with a share of the budget, on a toolbox that a function may edit first.
# Any further keywords are those of `evolve`.
Search = Callable[..., Result]
RIVALS = 3  # of a front that was not steered, the trees that get a fit under the constraints
REMEMBERED = 8  # samples of rows, of which the best refused tree is kept
EVIDENCE = 4.0  # nats by which a refused formula must win, for its error to count as the constraints' cost
# A claim that is only just kept is hard to prove, so the margin grows by these shares of the worst breach.
MARGINS = (1e-9, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3)
QUICK_MARGINS = (1e-2, 0.1, 0.3)  # for the formulas of a search
NEW_POINTS = 12  # for each claim in each round
MENDED = 6  # candidates that are fitted under the constraints, once one has kept them


class Steering:
    """Called with a toolbox, it becomes the alias `feasible`.

    A tree may go below 0, since a floor mends that at no cost on the rows.
    """

    def __init__(self, constraints: Constraints) -> None:
        claims = tuple(claim for claim in constraints.claims if claim.input is not None)
        self.directions = Constraints(claims, constraints.box)
        steps = [constraints.steps(claim, constraints.probes[::2], 1e-2) for claim in claims]
        self.points = np.reshape(list(zip(*steps, strict=True)), (-1, constraints.box.shape[1]))
        self.proofs: dict[bytes, bool] = {}
        self.refused: dict[Sample, tuple[float, NeuralTree]] = {}

    def __call__(self, toolbox: Toolbox) -> None:
        if self.directions.claims:
            toolbox.register("feasible", self.is_feasible, evaluator=toolbox.evaluator)

    def is_feasible(self, tree: NeuralTree, evaluator: Evaluator, thorough: bool = False) -> bool:
        """Probes decide which trees breed. One that would be an answer needs a proof."""
        lower, higher = np.split(predict(tree, self.points), 2)
        with np.errstate(invalid="ignore"):
            if (lower - higher <= ROUNDING * np.abs(lower)).all():
                return not thorough or self.is_proved(tree)
        if (sample := evaluator.sample).view.power is None:
            (risk,) = evaluator.risks([tree], evaluator.measure_all([tree]))
            if risk < self.refused.get(sample, (WORST,))[0]:
                self.refused = dict([*self.refused.items(), (sample, (risk, tree))][-REMEMBERED:])
        return False

    def is_proved(self, tree: NeuralTree) -> bool:
        """Whether it rises and falls as it should. The root's scales are positive, and so do not matter."""
        if (flat := flatten(tree)) not in self.proofs:
            terms = [base_expression(top) for top in read(flat)]
            self.proofs[flat] = not self.directions.doubts(terms, np.empty(0), thorough=False)
        return self.proofs[flat]


def search_within(
    constraints: Constraints | None, problem: Problem, search: Search
) -> tuple[Result, Candidate | None, float]:
    """The steered search's result; its formula, if that was changed; and the error without constraints."""
    if not constraints:
        return (result := search(problem, 1, None)), None, result.train_error
    result = search(problem, 1, steering := Steering(constraints))
    problem = problem.with_loss(result.model.loss)
    clean = problem.without(result.outliers)
    sample = clean.subset(some_rows(clean, RANKED_ROWS))
    kept = [member for member in result.front if steering.is_proved(member.tree)]
    broken = [member.tree for member in result.front if not steering.is_proved(member.tree)]
    broken += [tree for _, tree in steering.refused.values()]
    rivals = sorted(_formulas(broken, problem), key=lambda rival: rival.length(sample))
    best = first = next(iter(_formulas([member.tree for member in kept if member.chosen], problem)), None)
    if not best:  # as under a strategy that cannot be steered
        sides = tuple(Expression("constant", (), k) for k in range(problem.n_outputs))
        level = Template(sides, constant_names(len(sides), problem.input_names))
        plain = _formulas([member.tree for member in kept], problem)
        plain.append(Candidate(level, sample.targets.mean(axis=0)).settled(sample))
        best = min(plain, key=lambda formula: formula.length(sample))
        tried = [best, *rivals[: 0 if result.interrupted else RIVALS]]
        best = best_within(steering.directions, tried, sample, thorough=False) or best
    best = _floored(best, constraints, problem)
    chosen = next(member for member in kept if member.chosen) if best is first else best.member(problem)
    is_costly = rivals and rivals[0].length(sample) < best.length(sample) - EVIDENCE
    others = [member for member in kept if not member.chosen]
    if Claim(None) in constraints.claims:
        pairs = [(m, formula) for m in others for formula in _formulas([m.tree], problem)]
        floored = [(m, old, _floored(old, constraints, problem)) for m, old in pairs]
        others = [member if new is old else new.member(problem) for member, old, new in floored]
    model = replace(chosen.model, input_ranges=constraints.box)
    model = model.with_run(front_of(chosen, others), result.model.logbook)
    free_error = rivals[0].error(problem) if is_costly else chosen.error
    return replace(result, model=model, train_error=chosen.error), None if best is first else best, free_error


def _formulas(trees: Iterable[NeuralTree], problem: Problem) -> list[Candidate]:
    found = []
    for tree in trees:
        with suppress(NtdeapError):  # too large to refit
            found.append(Candidate(*template_of(Model(tree, problem.input_names, problem.loss))))
    return found


def _floored(candidate: Candidate, constraints: Constraints, problem: Problem) -> Candidate:
    """With a soft floor that is narrower than the noise; itself, if it needs none."""
    (template, values), sides = candidate, list(candidate.template.sides)
    positive = replace(constraints, claims=tuple({Claim(None)} & {*constraints.claims}))
    for k, term in enumerate(template.terms):
        if not positive.doubts([term], values, thorough=False):
            continue
        noise = np.median(np.abs(candidate.outputs(problem) - problem.targets)[:, k])
        if noise <= 1e-6 * problem.targets[:, k].std():
            sides[k] = call("max", sides[k], number(0))
        elif (width := number(10.0 ** math.floor(math.log10(noise / 2)))) == number(1):
            sides[k] = call("softplus", sides[k])
        else:
            ratio = joined("product", [sides[k], Expression("invert", (width,))])
            sides[k] = joined("product", [width, call("softplus", ratio)])
    return candidate if sides == [*template.sides] else Candidate(replace(template, sides=(*sides,)), values)


def best_within(
    constraints: Constraints, candidates: Sequence[Candidate], problem: Problem, thorough: bool = True
) -> Candidate | None:
    """The best of the candidates, with nearby constants that provably keep every claim; if there are any."""
    best, longest = None, math.inf
    for place, candidate in enumerate(candidates):
        if best and place >= MENDED:
            break
        if found := _mended(candidate, constraints, problem, longest, thorough):
            best, longest = found, found.length(problem)
    return best


def _mended(
    candidate: Candidate, constraints: Constraints, problem: Problem, longest: float, thorough: bool
) -> Candidate | None:
    """None unless its description length stays below `longest`."""
    (template, values), losses = candidate, Losses(candidate.template, problem)
    breaches: dict[Claim, tuple[Floats, float]] = {}  # where each claim has failed, and by how much at most
    for share in *(MARGINS if thorough else QUICK_MARGINS), 0:
        if not Candidate(template, values).length(problem) < longest:
            break
        if not (found := constraints.doubts(losses.terms, values, thorough)):
            plain = _with_zeros(constraints, losses, values) if breaches else values
            is_kept = (plain != values).any() and not constraints.doubts(losses.terms, plain, thorough)
            return Candidate(template, plain if is_kept else values)
        for claim, failed in found.items():
            worst = constraints.margins(claim, failed, losses.terms, values)[0].min(axis=0)
            order = np.argsort(worst)[: np.isfinite(worst).sum()]
            spread = order[:: max(len(order) // NEW_POINTS, 1)]
            points, most = breaches.get(claim, (failed[:0], 0.0))
            points = np.vstack([points, failed[np.union1d(order[:NEW_POINTS], spread)]])
            breaches[claim] = points, max(most, -np.min(worst[order], initial=0))
        if not (share and len(values) and any(most for _, most in breaches.values())):
            break
        floors = {claim: (points, share * most) for claim, (points, most) in breaches.items() if len(points)}
        values = _least_loss(constraints, losses, values, floors, 40 if thorough else 15)
    return None


def _with_zeros(constraints: Constraints, losses: Losses, values: Floats) -> Floats:
    """With 0 for each constant that only the margin keeps from it."""
    outputs, slopes = evaluate(losses.terms, constraints.probes, values[None], range(len(values)))
    effects = np.abs(values * np.abs(slopes[0]).max(axis=1))
    plain = losses.bounded(np.where(effects < 1e-5 * np.abs(outputs).max(), 0, values))
    before, after = losses.costs(np.array([values, plain]))
    return plain if after <= before * (1 + 1e-6) else values


@np.errstate(all="ignore")
def _least_loss(constraints: Constraints, losses: Losses, start: Floats, floors: Any, steps: int) -> Floats:
    """Sequential quadratic programming, in coordinates where the loss's curvature is 1 in every direction.

    `floors` has each claim's points, and the margin that it is to have at them.
    """
    from scipy.optimize import LinearConstraint, minimize

    near, slopes, origin = losses.squares(start), losses.systems(start[None])[0, :, :-1], 0 * start
    unit = max(float(near.weights @ (near.y - np.average(near.y, weights=near.weights)) ** 2), 1e-300)
    basis = inverse_root(slopes.T @ slopes, 1e-8) * np.sqrt(unit / 2)

    def margins(step: Floats, wanted: Any = ()) -> Floats:
        values = start + basis @ step
        found = [constraints.margins(c, at, losses.terms, values, wanted) for c, (at, _) in floors.items()]
        return np.concatenate(found, axis=2).reshape(1 + len(wanted), -1)

    def margin_slopes(step: Floats) -> Floats:
        return margins(step, range(len(start)))[1:].T @ basis

    def cost(step: Floats) -> float:
        return min(float(losses.costs((start + basis @ step)[None])[0]) / unit, 1e100)

    def gradient(step: Floats) -> Floats:
        (system,) = losses.systems((start + basis @ step)[None])
        return -2 * system[:, -1] @ system[:, :-1] @ basis / unit

    least = np.tile([floor for at, floor in floors.values() for _ in at], len(losses.terms))
    lengths = np.linalg.norm(margin_slopes(origin), axis=1)
    rows = np.flatnonzero(lengths > 0)  # the constants cannot move the others
    limits = {
        "type": "ineq",
        "fun": lambda step: np.nan_to_num(((margins(step)[0] - least) / lengths)[rows], nan=-1e6),
        "jac": lambda step: margin_slopes(step)[rows] / lengths[rows, None],
    }
    conditions: list[Any] = [limits] * bool(len(rows))
    if losses.bounds is not None:
        ends = (losses.bounds - start) / (norms := np.linalg.norm(basis, axis=1))
        kept = np.isfinite(ends).any(axis=0)
        conditions.append(LinearConstraint((basis / norms[:, None])[kept], *ends[:, kept]))
    options, jacobian = {"maxiter": steps, "ftol": 1e-13}, gradient if losses.loss.slope else None
    step = minimize(cost, origin, (), "SLSQP", jacobian, constraints=conditions, options=options).x
    return losses.bounded(start + basis @ step if cost(step) < 1e100 else start)
