"""From a problem and what is known of it to a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from deap import tools

from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.export.text import printable
from ntdeap.knowledge.candidates import Candidate, description_length, front_of, without
from ntdeap.knowledge.common_form import forms_of, search_common_form, with_own_constants
from ntdeap.knowledge.constrained_fit import doubts, mended
from ntdeap.knowledge.constraints import Constraints
from ntdeap.knowledge.findings import findings
from ntdeap.knowledge.free_parts import search_parts
from ntdeap.knowledge.known import Knowledge
from ntdeap.knowledge.known_noise import enough
from ntdeap.knowledge.report import SECTION, describe_claims
from ntdeap.knowledge.stand_ins import under_likelier_noise
from ntdeap.knowledge.steering import search_within
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.search.answer import Result
from ntdeap.search.toolbox import Toolbox
from ntdeap.templates.experiments import Experiments
from ntdeap.templates.fit import Losses, fit_constants, polish, with_twins
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree
from ntdeap.uncertainty.all_rows import on_all_rows
from ntdeap.uncertainty.assess import MAX_ROWS, Measurements

Steer = Callable[[Toolbox], None]
# Runs the one search on a problem, with that share of the budget, on a toolbox that `Steer` has edited.
# Any further keywords are those of `evolve`.
Search = Callable[..., Result]
MENDED = 6  # candidates that are fitted under the constraints, once one has kept them


def solve(
    data: Measurements,
    knowledge: Knowledge,
    template: Template | None,
    search: Search,
    seed: int | None,
    starts: Sequence[Template] = (),
) -> tuple[Result, Candidate | None]:
    """The best model that keeps what is known, and the formula that it was made of, if any."""
    problem = data.problem
    constraints, random = knowledge.constraints(problem), np.random.default_rng(seed)
    record: dict[str, Any] = {
        "template": next(iter(knowledge.templates), None),
        "monotonic": dict(knowledge.monotonic),
    }
    record["positive"] = bool(knowledge.positive)
    fitted, grouped = None, knowledge.experiments is not None or bool(template and template.own)
    if constraints and (grouped or (template and template.left)):
        what = "constants for each experiment" if grouped else "a transformed left side"
        raise NtdeapError(
            f"a formula with {what} cannot be proved to rise, fall or stay positive; use bounds"
        )
    if starts:
        search = partial(search, start=[_starting_tree(s, problem, constraints, random) for s in starts])
    if template is not None or grouped:
        candidates, last, problem, found = _candidates(template, grouped, data, constraints, search, random)
        if grouped:
            candidates = [_by_experiment(candidates[0], data._replace(problem=problem), random)]
        elif constraints:
            candidates = _keeping(constraints, candidates, problem)
        if not candidates:
            claims = describe_claims(knowledge.monotonic, knowledge.positive)
            raise NtdeapError(
                f"no constants were found with which the template provably {claims} over the training ranges"
            )
        result, fitted = (
            _result_of(candidates if last else candidates[:1], last, problem, data),
            candidates[0],
        )
        record |= found | findings(fitted, result.train_error, problem, data)
    elif constraints:
        result, fitted, free_error = search_within(
            constraints, problem, partial(search, problem, 1.0), random
        )
        record |= {"error": result.train_error, "unconstrained_error": free_error}
    else:
        result = search(problem, 1.0, None)
    if data.sigma and template is None and not grouped:
        result, fitted = _within_bars(result, fitted, problem, data.sigma)
    model = result.model
    if not (knowledge or result.interrupted) and problem.n_rows > MAX_ROWS:
        model = on_all_rows(model, without(result.outliers, problem))
    if knowledge.positive:
        front = [member._replace(model=_held_above_zero(member.model)) for member in model.front]
        model = replace(_held_above_zero(model), front=tuple(front))
    if knowledge:
        model = replace(model, sections={**model.sections, SECTION: record})
    return replace(result, model=model), fitted


def _within_bars(result: Result, fitted: Candidate | None, problem: Problem, sigma: float) -> Any:
    """The result with a smaller model of its front chosen, if the error bars show that to be enough."""
    members, rows = (
        sorted(result.front, key=lambda member: not member.chosen),
        without(result.outliers, problem),
    )
    errors = [problem.loss.mean(m.model.outputs(rows.X), rows.targets, rows.row_weights) for m in members]
    if not members or not (place := enough([m.n_weights for m in members], errors, rows, sigma)):
        return result, fitted
    front = [member._replace(chosen=member is members[place]) for member in result.model.front]
    model = members[place].model.with_run(front, result.model.logbook)
    return replace(result, model=model, train_error=members[place].error), None


def _starting_tree(
    start: Template, problem: Problem, constraints: Constraints | None, random: np.random.Generator
) -> NeuralTree:
    if start.free_parts or start.own or start.left:
        raise NtdeapError("a starting formula can have no free part, no index and no transformed left side")
    found = [Candidate(start, values) for values in fit_constants(start, problem, random)]
    if not (found := _keeping(constraints, found, problem) if constraints else found):
        raise NtdeapError("no constants were found with which a starting formula keeps the constraints")
    return found[0].model(problem).tree


def _candidates(
    template: Template | None,
    grouped: bool,
    data: Measurements,
    constraints: Constraints | None,
    search: Search,
    random: np.random.Generator,
) -> tuple[list[Candidate], Result | None, Problem, dict[str, Any]]:
    """Fitted formulas, the best first; the last search; the problem under the loss taken; what to record."""
    problem, last = data.problem, None
    found: dict[str, Any] = {"constants": list(template.constants) if template else []}

    def propose(rows: Problem, whole: float) -> tuple[list[Candidate], Result]:
        def search_part(inner: Problem, share: float, claims: Constraints | None) -> Result:
            run = partial(search, inner, whole * share)
            return search_within(claims, inner, run, random)[0] if claims else run(None)

        if template:
            return search_parts(template, rows, constraints, search_part, random)
        return list(forms_of(result := search(rows, whole, None), rows)), result

    if data.levels and (problem.n_outputs > 1 or problem.loss.slope is None):
        raise NtdeapError("constants for each experiment need one target, and a loss that has a slope")
    if template is None or (template.free_parts and grouped):
        best, last, problem = search_common_form(problem, data.codes, propose, random)
        return [best], last, problem, found
    if template.free_parts:
        candidates, last = propose(problem := under_likelier_noise(template, problem, random), 1.0)
        if data.sigma:
            sizes, errors = [len(c.values) for c in candidates], [c.error(problem) for c in candidates]
            candidates.insert(0, candidates.pop(enough(sizes, errors, problem, data.sigma)))
        candidates[0] = _polished(candidates[0], problem)
    else:
        first, *minima = fit_constants(template, problem, random)
        first, *twins = with_twins(template, problem, first)
        candidates = [Candidate(template, values) for values in (first, *minima)]
        if grouped and not template.own:
            candidates[0] = with_own_constants(candidates[0], problem, data.codes, random)
        found["twins"] = [twin.tolist() for twin in twins if not (constraints or grouped)]
    if constraints:
        found["unconstrained_error"] = candidates[0].error(problem)
    return candidates, last, problem, found


def _by_experiment(form: Candidate, data: Measurements, random: np.random.Generator) -> Candidate:
    """With a value for each experiment where it needs one."""
    problem, (template, values) = data.problem, form
    if not template.own:
        return _polished(Candidate(template, values), problem)
    is_plain = data.column.isidentifier() and data.column != "t"  # x[t] is the name of a lagged input
    index = data.column if is_plain else '"' + printable(data.column).replace('"', r"\"") + '"'
    names = [
        f"{n}[{index}]" if k in template.own and "[" not in n else n for k, n in enumerate(template.constants)
    ]
    table = Experiments(template, problem, data.codes).fit(values, random)
    return Candidate(replace(template, constants=tuple(names)), table)


def _result_of(
    candidates: list[Candidate], last: Result | None, problem: Problem, data: Measurements
) -> Result:
    members = [
        FrontMember(c.model(problem, data.levels), c.error(problem, data.codes), c is candidates[0])
        for c in candidates
    ]
    logbook, population, reason = (
        (last.logbook, last.population, last.stop_reason) if last else (tools.Logbook(), [], "template")
    )
    model = members[0].model.with_run(front_of(members[0], members[1:]), last.model.logbook if last else ())
    return Result(model, logbook, population, reason, members[0].error, None)


def _polished(candidate: Candidate, problem: Problem) -> Candidate:
    template, values = candidate
    if not len(values):
        return candidate
    return Candidate(
        template, polish(Losses.of(template.terms, problem, bounds=template.bounds), values[None])[0][0]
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
