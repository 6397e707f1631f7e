"""From a problem and what is known of it to a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from deap import tools

from ntdeap.algebra.expression import Evaluation, Expression, evaluate
from ntdeap.algebra.intervals import as_interval, everywhere
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate, description_length, front_of, ranges_of
from ntdeap.knowledge.constrained_fit import doubts, mended
from ntdeap.knowledge.constraints import Constraints
from ntdeap.knowledge.free_parts import search_parts
from ntdeap.knowledge.known import Knowledge
from ntdeap.knowledge.report import SECTION, describe_claims
from ntdeap.knowledge.stand_ins import under_likelier_noise
from ntdeap.knowledge.steering import search_within
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.search.answer import Result
from ntdeap.search.toolbox import Toolbox
from ntdeap.templates.fit import Losses, fit_constants, polish
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree

Steer = Callable[[Toolbox], None]
# Runs the one search on a problem, with that share of the budget, on a toolbox that `Steer` has edited.
# Any further keywords are those of `evolve`.
Search = Callable[..., Result]
POLE_BOXES = 2_000
MENDED = 6  # candidates that are fitted under the constraints, once one has kept them


def solve(
    problem: Problem,
    knowledge: Knowledge,
    template: Template | None,
    search: Search,
    seed: int | None,
    starts: Sequence[Template] = (),
) -> tuple[Result, Candidate | None]:
    """The best model that keeps what is known, and the formula that it was made of, if any."""
    constraints, random = knowledge.constraints(problem), np.random.default_rng(seed)
    record: dict[str, Any] = {"template": knowledge.template, "monotonic": dict(knowledge.monotonic)}
    record["positive"] = bool(knowledge.positive)
    fitted = None
    if starts:
        search = partial(search, start=[_starting_tree(s, problem, constraints, random) for s in starts])
    if template is None and constraints:
        result, fitted, free_error = search_within(
            constraints, problem, partial(search, problem, 1.0), random
        )
        record |= {"error": result.train_error, "unconstrained_error": free_error}
    elif template is None:
        result = search(problem, 1.0, None)
    else:
        result, fitted, found = _fit_template(template, problem, constraints, search, random)
        record |= found
    if result is None:
        claims = describe_claims(knowledge.monotonic, knowledge.positive)
        raise NtdeapError(
            f"no constants were found with which the template provably {claims} over the training ranges"
        )
    model = result.model
    if knowledge.positive:
        front = [member._replace(model=_held_above_zero(member.model)) for member in model.front]
        model = replace(_held_above_zero(model), front=tuple(front))
    if knowledge:
        model = replace(model, sections={**model.sections, SECTION: record})
    return replace(result, model=model), fitted


def _starting_tree(
    start: Template, problem: Problem, constraints: Constraints | None, random: np.random.Generator
) -> NeuralTree:
    if start.free_parts or start.own:
        raise NtdeapError("a starting formula can have neither a part left to the search nor an index")
    found = [Candidate(start, values) for values in fit_constants(start, problem, random)]
    if not (found := _keeping(constraints, found, problem) if constraints else found):
        raise NtdeapError("no constants were found with which a starting formula keeps the constraints")
    return found[0].model(problem).tree


def _fit_template(
    template: Template,
    problem: Problem,
    constraints: Constraints | None,
    search: Search,
    random: np.random.Generator,
) -> Any:
    if template.free_parts:
        problem = under_likelier_noise(template, problem, random)

        def search_part(inner: Problem, share: float, claims: Constraints | None) -> Result:
            run = partial(search, inner, share)
            return search_within(claims, inner, run, random)[0] if claims else run(None)

        candidates, last = search_parts(template, problem, constraints, search_part, random)
        candidates[0] = _polished(candidates[0], problem)
    else:
        candidates = [Candidate(template, values) for values in fit_constants(template, problem, random)]
        last = None
    found: dict[str, Any] = {"constants": list(template.constants)}
    if constraints:
        found["unconstrained_error"] = candidates[0].error(problem)
        candidates = _keeping(constraints, candidates, problem)
        if not candidates:
            return None, None, found
    best = candidates[0]
    members = [
        FrontMember(c.model(problem), c.error(problem), c is best) for c in (candidates if last else [best])
    ]
    front = front_of(members[0], members[1:])
    logbook, population, reason = (
        (last.logbook, last.population, last.stop_reason) if last else (tools.Logbook(), [], "template")
    )
    model = members[0].model.with_run(front, last.model.logbook if last else ())
    found |= {"error": members[0].error, "undefined_near": _undefined_near(best, problem)}
    return Result(model, logbook, population, reason, members[0].error, None), best, found


def _polished(candidate: Candidate, problem: Problem) -> Candidate:
    if not len(candidate.values):
        return candidate
    return candidate._replace(
        values=polish(Losses.of(candidate.template.terms, problem), candidate.values[None])[0][0]
    )


def _keeping(constraints: Constraints, candidates: list[Candidate], problem: Problem) -> list[Candidate]:
    """The best of the candidates under the constraints, and then the others that keep them as they are."""
    best, longest = None, math.inf
    for place, candidate in enumerate(candidates):
        if (place < MENDED or best is None) and (found := mended(candidate, constraints, problem, longest)):
            best, longest = found, description_length(found, problem)
    if best is None:
        return []
    others = [c for c in candidates if c.template != best.template]
    return [best, *(c for c in others if not doubts(constraints, c.template.terms, c.values, thorough=False))]


def _held_above_zero(model: Model) -> Model:
    """The proof covers the training ranges, and this guard covers the rest."""
    free = np.repeat([[-np.inf], [np.inf]], len(model.output_names), axis=1)
    return replace(
        model, output_bounds=np.maximum(free if model.output_bounds is None else model.output_bounds, 0)
    )


def _undefined_near(candidate: Candidate, problem: Problem) -> dict[str, float]:
    """A point within the training ranges near which the formula cannot be shown to be finite, if any."""
    (template, values), box = candidate, ranges_of(problem.X, problem)

    def is_finite(term: Expression, boxes: Any) -> Any:
        bounds = as_interval(Evaluation(boxes, values[None])(term)[0])
        return np.ravel(np.isfinite(bounds.low) & np.isfinite(bounds.high))

    for term in template.terms:
        verdict = everywhere(
            lambda boxes, term=term: is_finite(term, boxes),  # type: ignore[misc]
            lambda points, term=term: ~np.isfinite(evaluate([term], points, values[None])[0][0]),  # type: ignore[misc]
            box,
            POLE_BOXES,
            template.inputs,
        )
        if not verdict.proved:
            sizes = np.nan_to_num(np.abs(evaluate([term], verdict.points, values[None])[0][0]), nan=np.inf)
            return {problem.input_names[k]: float(verdict.points[sizes.argmax(), k]) for k in template.inputs}
    return {}
