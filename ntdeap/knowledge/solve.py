"""From a problem and what is known of it to a result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from deap import tools

from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.export.text import printable
from ntdeap.knowledge.candidates import Candidate, enough, front_of, without
from ntdeap.knowledge.common_form import Forms, forms_of
from ntdeap.knowledge.constrained_fit import best_within
from ntdeap.knowledge.constraints import Constraints
from ntdeap.knowledge.findings import findings
from ntdeap.knowledge.free_parts import search_parts
from ntdeap.knowledge.known import Knowledge
from ntdeap.knowledge.report import SECTION, describe_claims
from ntdeap.knowledge.steering import Search, search_within
from ntdeap.model.fitted import Model
from ntdeap.search.answer import Result
from ntdeap.search.toolbox import Toolbox
from ntdeap.templates.experiments import fit_experiments
from ntdeap.templates.fit import fit_constants
from ntdeap.templates.losses import Losses
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree
from ntdeap.uncertainty.all_rows import on_all_rows
from ntdeap.uncertainty.assess import MAX_ROWS, Measurements

Steer = Callable[[Toolbox], None]


def solve(
    data: Measurements,
    knowledge: Knowledge,
    template: Template | None,
    search: Search,
    seed: int | None,
    starts: Sequence[Template] = (),
) -> tuple[Result, Candidate | None]:
    """The best model that keeps what is known, and the formula that it was made of, if any."""
    problem, random = data.problem, np.random.default_rng(seed)
    constraints, text = knowledge.constraints(problem), next(iter(knowledge.templates), None)
    record = {"template": text, "monotonic": dict(knowledge.monotonic), "positive": bool(knowledge.positive)}
    if constraints and (data.levels or (template and template.left)):
        what = "constants for each experiment" if data.levels else "a transformed left side"
        raise NtdeapError(
            f"a formula with {what} cannot be proved to rise, fall or stay positive; use bounds"
        )
    if starts:
        search = partial(search, start=[_starting_tree(s, problem, constraints, random) for s in starts])
    if data.levels or template:
        if template and not data.levels:
            candidates, last, problem = _by_template(template, data, constraints, search, random, record)
        else:
            candidates, last, problem = _by_experiment(template, data, search, random)
        fitted, result = candidates[0], _result_of(candidates, last, problem, data)
        record |= findings(fitted, result.train_error, problem, data)
        record["constants"] = list(template.constants) if template else []
    else:
        result, fitted, free_error = search_within(constraints, problem, 1.0, search, random)
        record |= {"error": result.train_error, "unconstrained_error": free_error}
        if data.sigma:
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


def _by_template(
    template: Template,
    data: Measurements,
    constraints: Constraints | None,
    search: Search,
    random: np.random.Generator,
    record: dict[str, Any],
) -> tuple[list[Candidate], Result | None, Problem]:
    """Fitted formulas, the best first; the last search; and the problem under the loss taken."""
    problem, last = data.problem, None
    if template.free_parts:
        candidates, last, problem = search_parts(template, problem, 1.0, constraints, search, random)
        if data.sigma:
            sizes, errors = [len(c.values) for c in candidates], [c.error(problem) for c in candidates]
            candidates.insert(0, candidates.pop(enough(sizes, errors, problem, data.sigma)))
        whole, values = candidates[0]
        candidates[0] = Candidate(whole, Losses(whole, problem).settled(values))
    else:
        minima, twins = fit_constants(template, problem, random)
        candidates = [Candidate(template, values) for values in minima]
        record["twins"] = [twin.tolist() for twin in twins if not constraints]
    best, others = candidates[0], [c for c in candidates[1:] if c.template != template]
    if not constraints:
        return [best, *others], last, problem
    record["unconstrained_error"] = best.error(problem)
    if not (kept := best_within(constraints, candidates, problem)):
        claims = describe_claims(record["monotonic"], record["positive"])
        raise NtdeapError(
            f"no constants were found with which the template provably {claims} over the training ranges"
        )
    return (
        [kept, *(c for c in others if not constraints.doubts(c.template.terms, c.values, False))],
        last,
        problem,
    )


def _by_experiment(
    template: Template | None, data: Measurements, search: Search, random: np.random.Generator
) -> tuple[list[Candidate], Result | None, Problem]:
    """The same for one form, with a value for each experiment where it needs one."""
    problem, last = data.problem, None
    if problem.n_outputs > 1 or problem.loss.slope is None:
        raise NtdeapError("constants for each experiment need one target, and a loss that has a slope")

    def propose(rows: Problem, share: float) -> tuple[list[Candidate], Result, Problem]:
        if template:
            return search_parts(template, rows, share, None, search, random)
        return list(forms_of(result := search(rows, share, None), rows)), result, rows

    forms = Forms(problem, data.codes, template.own if template else (), random)
    if template and not template.free_parts:
        pooled = replace(template, own=())
        forms.consider(Candidate(pooled, fit_constants(pooled, problem, random)[0][0]))
    else:
        last = forms.search(problem, data.codes, propose)
    (form, values), problem = forms.typical, problem.with_loss(forms.sample.loss)
    is_plain = data.column.isidentifier() and data.column != "t"  # x[t] is the name of a lagged input
    index = data.column if is_plain else '"' + printable(data.column).replace('"', r"\"") + '"'
    names = (f"{n}[{index}]" if k in form.own and "[" not in n else n for k, n in enumerate(form.constants))
    losses = Losses(form := replace(form, constants=tuple(names)), problem, data.codes)
    values = fit_experiments(losses, values, random) if form.own else losses.settled(values)
    return [Candidate(form, values)], last, problem


def _result_of(
    candidates: list[Candidate], last: Result | None, problem: Problem, data: Measurements
) -> Result:
    chosen, *others = (candidate.member(problem, data.levels, data.codes) for candidate in candidates)
    model = chosen.model.with_run(front_of(chosen, others), last.model.logbook if last else ())
    run = (last.logbook, last.population, last.stop_reason) if last else (tools.Logbook(), [], "template")
    return Result(model, *run, chosen.error, None)


def _within_bars(result: Result, fitted: Candidate | None, problem: Problem, sigma: float) -> Any:
    """The result with a smaller model of its front chosen, if the error bars show that to be enough."""
    members, rows = sorted(result.front, key=lambda m: not m.chosen), without(result.outliers, problem)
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
    found = [Candidate(start, values) for values in fit_constants(start, problem, random)[0]]
    if not (best := best_within(constraints, found, problem) if constraints else found[0]):
        raise NtdeapError("no constants were found with which a starting formula keeps the constraints")
    return best.member(problem).tree


def _held_above_zero(model: Model) -> Model:
    """The proof covers the training ranges, and this guard covers the rest."""
    free = np.repeat([[-np.inf], [np.inf]], len(model.output_names), axis=1)
    bounds = free if model.output_bounds is None else model.output_bounds
    return replace(model, output_bounds=np.maximum(bounds, 0))
