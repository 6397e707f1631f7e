"""From a problem and what is known of it to a result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from deap import tools
from scipy.special import softmax

from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.export.text import printable
from ntdeap.knowledge.candidates import Candidate, enough, front_of
from ntdeap.knowledge.common_form import Forms, forms_of
from ntdeap.knowledge.free_parts import FreeParts
from ntdeap.knowledge.known import Knowledge
from ntdeap.knowledge.report import SECTION, describe_claims, findings
from ntdeap.knowledge.steering import Search, best_within, search_within
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import bounds_array
from ntdeap.search.answer import Result
from ntdeap.templates.fit import fit_constants, fit_experiments
from ntdeap.templates.losses import Losses
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree
from ntdeap.uncertainty.assess import MAX_ROWS, Measurements, on_all_rows


def solve(
    data: Measurements,
    knowledge: Knowledge,
    template: Template | None,
    search: Search,
    seed: int | None,
    starts: Sequence[Template] = (),
) -> tuple[Result, Candidate | None]:
    """The best model that keeps what is known, and the formula that it was made of, if any."""
    solver = _Solver(data, knowledge, search, np.random.default_rng(seed))
    if solver.constraints and (data.levels or (template and template.left)):
        what = "constants for each experiment" if data.levels else "a transformed left side"
        raise NtdeapError(f"a formula with {what} cannot be proved to rise, fall or be positive; use bounds")
    if starts:
        solver.search = partial(search, start=list(map(solver.starting_tree, starts)))
    result, fitted = solver.fitted(template) if template or data.levels else solver.searched()
    model = result.model
    if not (knowledge or result.interrupted) and data.problem.n_rows > MAX_ROWS:
        model = on_all_rows(model, data.problem.without(result.outliers))
    if knowledge.positive:
        front = [member._replace(model=_held_above_zero(member.model)) for member in model.front]
        model = replace(_held_above_zero(model), front=tuple(front))
    if knowledge:
        record = {"template": template and template.text} | solver.record
        model = replace(model, sections={**model.sections, SECTION: record})
    return replace(result, model=model), fitted


def best_compared(results: list[Result]) -> Result:
    """Of several templates' results the one of least AIC, whose model records the table of them all."""
    records = [result.model.sections[SECTION] for result in results]
    figures = [result.model.statement.statistics if result.model.statement else {} for result in results]
    if not all("aic" in found for found in figures):
        needs = "more rows than constants, and squared, relative, Poisson or log loss"
        raise NtdeapError(f"to compare templates takes {needs}")
    aics = np.array([found["aic"] for found in figures])
    weights, order = softmax(-aics / 2).tolist(), aics.argsort(kind="stable")
    rows = [{"template": records[k]["template"], **figures[k], "weight": weights[k]} for k in order]
    model = results[order[0]].model
    model = replace(model, sections={**model.sections, SECTION: records[order[0]] | {"comparison": rows}})
    return replace(results[order[0]], model=model.with_run(model.front, model.logbook))


class _Solver:
    """As it works, `problem` takes the loss that the rows prefer, and `last` is its last search's result."""

    def __init__(self, data: Measurements, known: Knowledge, search: Search, random: Any) -> None:
        self.data, self.problem, self.search, self.random = data, data.problem, search, random
        self.constraints = known.constraints(data.problem)
        self.last: Result | None = None
        self.record: dict[str, Any] = {"monotonic": dict(known.monotonic), "positive": known.positive}

    def starting_tree(self, start: Template) -> NeuralTree:
        if start.free_parts or start.own or start.left:
            raise NtdeapError("a starting formula can have no free part, index or transformed left side")
        found = [Candidate(start, values) for values in fit_constants(start, self.problem, self.random)[0]]
        return self._kept(found, "a starting formula").member(self.problem).tree

    def searched(self) -> tuple[Result, Candidate | None]:
        """A smaller model of the front is chosen if error bars show it to be enough."""
        result, fitted, free_error = search_within(self.constraints, self.problem, self.search)
        self.record |= {"error": result.train_error, "unconstrained_error": free_error}
        if not (self.data.sigma and result.front):
            return result, fitted
        members = sorted(result.front, key=lambda member: not member.chosen)
        rows = self.problem.without(result.outliers)
        errors = [rows.error(member.model.outputs(rows.X)) for member in members]
        if not (place := enough([m.n_weights for m in members], errors, rows, self.data.sigma)):
            return result, fitted
        front = [member._replace(chosen=member is members[place]) for member in result.model.front]
        model = members[place].model.with_run(front, result.model.logbook)
        return replace(result, model=model, train_error=members[place].error), None

    def fitted(self, template: Any) -> tuple[Result, Candidate]:
        column, levels, codes = self.data.column, self.data.levels, self.data.codes
        best, *others = [self._by_experiment(template)] if levels else self._by_template(template)
        chosen, *members = (candidate.member(self.problem, levels, codes) for candidate in (best, *others))
        last = self.last or Result(chosen.model, tools.Logbook(), [], "template", chosen.error, None)
        model = chosen.model.with_run(front_of(chosen, members), last.model.logbook)
        labels = [name.removeprefix(f"{column}=") for name in levels]
        self.record |= findings(*best, chosen.error, self.problem, labels)
        self.record["constants"] = list(template.constants) if template else []
        return Result(model, last.logbook, last.population, last.stop_reason, chosen.error, None), best

    def _by_template(self, template: Template) -> list[Candidate]:
        """The best formula, and then any others for the front."""
        if template.free_parts:
            parts = FreeParts(template, self.problem, self.random)
            found, self.last = parts.search(self.search, 1, self.record["positive"])
            self.problem = parts.problem
            if sigma := self.data.sigma:
                sizes, errors = [len(c.values) for c in found], [c.error(self.problem) for c in found]
                found.insert(0, found.pop(enough(sizes, errors, self.problem, sigma)))
            found[0] = found[0].settled(self.problem)
        else:
            minima, twins = fit_constants(template, self.problem, self.random)
            found = [Candidate(template, values) for values in minima]
            self.record["twins"] = [twin.tolist() for twin in twins if not self.constraints]
        others = found[1:] if template.free_parts else []
        if self.constraints:
            self.record["unconstrained_error"] = found[0].error(self.problem)
            others = [c for c in others if not self.constraints.doubts(c.template.terms, c.values, False)]
        return [self._kept(found, "the template"), *others]

    def _kept(self, candidates: list[Candidate], what: str) -> Candidate:
        if not self.constraints:
            return candidates[0]
        if best := best_within(self.constraints, candidates, self.problem):
            return best
        claims = describe_claims(self.record["monotonic"], self.record["positive"])
        claims += " over the training ranges"
        raise NtdeapError(f"no constants were found with which {what} provably {claims}")

    def _by_experiment(self, template: Template | None) -> Candidate:
        """One form, with a value for each experiment where it needs one."""
        problem, codes, column, random = self.problem, self.data.codes, self.data.column, self.random
        if problem.n_outputs > 1 or problem.loss.slope is None:
            raise NtdeapError("constants for each experiment need one target, and a loss that has a slope")

        def propose(rows: Problem, share: float) -> tuple[list[Candidate], Result]:
            if template:
                return FreeParts(template, rows, random).search(self.search, share, False)
            return list(forms_of(result := self.search(rows, share, None), rows)), result

        forms = Forms(problem, codes, random, template.own if template else ())
        if template is None or template.free_parts:
            self.last = forms.search(problem, codes, propose)
        elif template.own:
            pooled = Candidate.found(replace(template, own=()), problem, random)
            forms.best = Candidate(template, pooled.values)
        else:
            forms.consider(Candidate.found(template, problem, random))
        (form, values), self.problem = forms.typical, problem.with_loss(forms.sample.loss)
        if not form.own:
            return forms.typical.settled(self.problem)
        is_plain = column.isidentifier() and column != "t"  # x[t] is the name of a lagged input
        index = column if is_plain else '"' + printable(column).replace('"', r"\"") + '"'
        names = [n + f"[{index}]" * (k in form.own and "[" not in n) for k, n in enumerate(form.constants)]
        table = fit_experiments(Losses(form, self.problem, codes), values, random)
        return Candidate(replace(form, constants=tuple(names)), table)


def _held_above_zero(model: Model) -> Model:
    """The proof covers the training ranges, and this guard covers the rest."""
    bounds = bounds_array(model.output_bounds, len(model.output_names))
    return replace(model, output_bounds=np.maximum(bounds, 0))
