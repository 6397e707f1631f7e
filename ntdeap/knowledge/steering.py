"""Constraints on the one search: only trees that keep them are feasible, and its answer is proved to."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ntdeap.algebra.expression import Expression, number
from ntdeap.core.problem import Problem
from ntdeap.core.score import WORST
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate, description_length, front_of, rows_of, without
from ntdeap.knowledge.constrained_fit import doubts, mended
from ntdeap.knowledge.constraints import Claim, Constraints
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.model.prediction import predict
from ntdeap.search.answer import Result
from ntdeap.search.toolbox import Toolbox
from ntdeap.templates.fit import RANKED_ROWS, fit_constants, some_rows
from ntdeap.templates.template import Template
from ntdeap.templates.trees import as_terms
from ntdeap.trees import NeuralTree
from ntdeap.trees.flat import flatten
from ntdeap.uncertainty.formulas import constant_names, template_of

MENDED = 3  # of a front that was not steered, the trees that get a fit under the constraints
REMEMBERED = 8  # samples of rows, of which the best refused tree is kept
EVIDENCE = (
    4.0  # nats by which a refused formula must be better, for its error to count as the constraints' cost
)
NO_VALUES = np.empty(0)


class Steering:
    """Called with a toolbox, it becomes the alias `feasible`.

    A tree may go below 0, since a floor mends that at no cost on the rows.
    """

    def __init__(self, constraints: Constraints) -> None:
        self.directions = constraints.only(lambda claim: claim.input is not None)
        self.points = self.directions.probe_rows()
        self.proofs: dict[bytes, bool] = {}
        self.refused: dict[Sample, tuple[float, NeuralTree]] = {}

    def __call__(self, toolbox: Toolbox) -> None:
        if self.directions.claims:
            toolbox.register("feasible", self.is_feasible, evaluator=toolbox.evaluator)

    def is_feasible(self, tree: NeuralTree, evaluator: Evaluator, thorough: bool = False) -> bool:
        """Probes decide which trees breed. One that would be an answer needs a proof."""
        if not self._breaks(tree):
            return not thorough or self.is_proved(tree)
        if (sample := evaluator.sample).view.power is None:
            (risk,) = evaluator.risks([tree], evaluator.measure_all([tree]))
            if risk < self.refused.get(sample, (WORST,))[0]:
                self.refused = dict([*self.refused.items(), (sample, (risk, tree))][-REMEMBERED:])
        return False

    def _breaks(self, tree: NeuralTree) -> bool:
        return bool(self.directions.claims) and self.directions.breach(predict(tree, self.points))[0]

    def is_proved(self, tree: NeuralTree) -> bool:
        """Whether it rises and falls as it should."""
        if (flat := flatten(tree)) not in self.proofs:
            self.proofs[flat] = not (
                self._breaks(tree) or doubts(self.directions, as_terms(tree), NO_VALUES, thorough=False)
            )
        return self.proofs[flat]


def search_within(
    constraints: Constraints,
    problem: Problem,
    search: Callable[[Steering], Result],
    random: np.random.Generator,
) -> tuple[Result, Candidate | None, float]:
    """The steered search's result; its formula, if that was changed; and the error without constraints."""
    steering = Steering(constraints)
    result = search(steering)
    problem = problem.with_loss(result.model.loss)
    kept = [member for member in result.front if steering.is_proved(member.tree)]
    broken = [member.tree for member in result.front if not steering.is_proved(member.tree)]
    broken += [tree for *_, tree in steering.refused.values()]
    chosen = next((member for member in kept if member.chosen), None)
    clean = without(result.outliers, problem)
    sample = rows_of(clean, some_rows(clean, [], RANKED_ROWS, random))
    length = partial(description_length, problem=sample)
    rivals = sorted(_formulas(broken, problem), key=length)
    proved = _formulas([chosen.tree] if chosen else [], problem)
    if not proved:  # as under a strategy that cannot be steered
        chosen, proved = (
            None,
            [*_formulas([member.tree for member in kept], problem), _constant(sample, random)],
        )
    best = min(proved, key=length)
    for rival in rivals[: 0 if chosen or result.interrupted else MENDED]:
        if found := mended(rival, steering.directions, sample, length(best), thorough=False):
            best, chosen = found, None
    free = min([best, *rivals[:1]], key=length)
    if floored := _floored(best, constraints, problem):
        best, chosen = floored, None
    fitted = None if chosen else best
    chosen = chosen or _member(best, problem)
    free_error = free.error(problem) if length(free) < length(best) - EVIDENCE else chosen.error
    others = (_kept_positive(member, constraints, problem) for member in kept if not member.chosen)
    model = replace(chosen.model, input_ranges=constraints.box)
    model = model.with_run(front_of(chosen, list(filter(None, others))), result.model.logbook)
    return replace(result, model=model, train_error=chosen.error), fitted, free_error


def _member(candidate: Candidate, problem: Problem) -> FrontMember:
    return FrontMember(candidate.model(problem), candidate.error(problem), True)


def _formulas(trees: Sequence[NeuralTree], problem: Problem) -> list[Candidate]:
    found = []
    for tree in trees:
        with suppress(NtdeapError):  # too large to refit
            found.append(Candidate(*template_of(Model(tree, problem.input_names, problem.loss))))
    return found


def _constant(sample: Problem, random: np.random.Generator) -> Candidate:
    count = sample.n_outputs
    level = Template(
        tuple(Expression("constant", (), k) for k in range(count)), constant_names(count, sample.input_names)
    )
    return Candidate(level, fit_constants(level, sample, random)[0])


def _floored(candidate: Candidate, constraints: Constraints, problem: Problem) -> Candidate | None:
    """With a soft floor that is narrower than the noise; None if it is proved to need no floor."""
    template, values = candidate
    positive = constraints.only(lambda claim: claim.input is None)
    dips = [bool(doubts(positive, (term,), values, thorough=False)) for term in template.terms]
    if not any(dips):
        return None
    noises = np.median(np.abs(candidate.outputs(problem) - problem.targets), axis=0)
    noises[noises <= 1e-6 * problem.targets.std(axis=0)] = 0
    sides = (
        _with_floor(side, noise) if dip else side
        for side, noise, dip in zip(template.sides, noises, dips, strict=True)
    )
    return Candidate(Template(tuple(sides), template.constants), values)


def _with_floor(side: Expression, noise: float) -> Expression:
    if not noise:
        return Expression("call", (side, number(0)), "max")
    width = number(10.0 ** math.floor(math.log10(noise / 2)))
    if width == number(1):
        return Expression("call", (side,), "softplus")
    return Expression(
        "product",
        (
            width,
            Expression("call", (Expression("product", (side, Expression("invert", (width,)))),), "softplus"),
        ),
    )


def _kept_positive(member: FrontMember, constraints: Constraints, problem: Problem) -> FrontMember | None:
    if Claim(None) not in constraints.claims:
        return member
    for candidate in _formulas([member.tree], problem):
        floored = _floored(candidate, constraints, problem)
        return _member(floored, problem) if floored else member
    return None
