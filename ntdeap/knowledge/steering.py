"""Constraints on the one search: only trees that keep them are feasible, and its answer is proved to."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ntdeap.algebra.expression import Expression, call, joined, number
from ntdeap.algebra.forms import base_expression, read
from ntdeap.core.problem import Problem
from ntdeap.core.score import WORST
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate, front_of, without
from ntdeap.knowledge.constrained_fit import best_within
from ntdeap.knowledge.constraints import ROUNDING, Claim, Constraints
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import predict
from ntdeap.search.answer import Result
from ntdeap.search.toolbox import Toolbox
from ntdeap.templates.fit import RANKED_ROWS, fit_constants
from ntdeap.templates.losses import rows_of, some_rows
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree
from ntdeap.trees.flat import flatten
from ntdeap.uncertainty.formulas import constant_names, template_of

# Runs the one search on a problem, with a share of the budget, on a toolbox that a function may edit first.
# Any further keywords are those of `evolve`.
Search = Callable[..., Result]
MENDED = 3  # of a front that was not steered, the trees that get a fit under the constraints
REMEMBERED = 8  # samples of rows, of which the best refused tree is kept
EVIDENCE = 4.0  # nats by which a refused formula must win, for its error to count as the constraints' cost


class Steering:
    """Called with a toolbox, it becomes the alias `feasible`.

    A tree may go below 0, since a floor mends that at no cost on the rows.
    """

    def __init__(self, constraints: Constraints) -> None:
        self.directions = replace(
            constraints, claims=tuple(c for c in constraints.claims if c != Claim(None))
        )
        steps = [constraints.steps(c, constraints.probes[::2], 1e-2) for c in self.directions.claims]
        self.points = np.vstack(np.hstack(steps)) if steps else None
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
        """Whether it rises and falls as it should."""
        if (flat := flatten(tree)) not in self.proofs:
            terms = [base_expression(top) for top in read(flat)]
            self.proofs[flat] = not self.directions.doubts(terms, np.empty(0), thorough=False)
        return self.proofs[flat]


def search_within(
    constraints: Constraints | None,
    problem: Problem,
    share: float,
    search: Search,
    random: np.random.Generator,
) -> tuple[Result, Candidate | None, float]:
    """The steered search's result; its formula, if that was changed; and the error without constraints."""
    if not constraints:
        return (result := search(problem, share, None)), None, result.train_error
    result = search(problem, share, steering := Steering(constraints))
    problem = problem.with_loss(result.model.loss)
    clean = without(result.outliers, problem)
    sample = rows_of(clean, some_rows(clean, [], RANKED_ROWS, random))
    kept = [member for member in result.front if steering.is_proved(member.tree)]
    broken = [member.tree for member in result.front if not steering.is_proved(member.tree)]
    broken += [tree for _, tree in steering.refused.values()]
    rivals = sorted(_formulas(broken, problem), key=lambda rival: rival.length(sample))
    best = first = next(iter(_formulas([member.tree for member in kept if member.chosen], problem)), None)
    if not best:  # as under a strategy that cannot be steered
        plain = [*_formulas([member.tree for member in kept], problem), _constant(sample, random)]
        best = min(plain, key=lambda formula: formula.length(sample))
        tried = [best, *rivals[: 0 if result.interrupted else MENDED]]
        best = best_within(steering.directions, tried, sample, thorough=False) or best
    best = _floored(best, constraints, problem)
    chosen = next(member for member in kept if member.chosen) if best is first else best.member(problem)
    is_costly = rivals and rivals[0].length(sample) < best.length(sample) - EVIDENCE
    others = [member for member in kept if not member.chosen]
    if Claim(None) in constraints.claims:
        pairs = [(m, formula) for m in others for formula in _formulas([m.tree], problem)]
        others = [
            m if (f := _floored(old, constraints, problem)) is old else f.member(problem) for m, old in pairs
        ]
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


def _constant(sample: Problem, random: np.random.Generator) -> Candidate:
    sides = tuple(Expression("constant", (), k) for k in range(sample.n_outputs))
    level = Template(sides, constant_names(len(sides), sample.input_names))
    return Candidate(level, fit_constants(level, sample, random)[0][0])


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
