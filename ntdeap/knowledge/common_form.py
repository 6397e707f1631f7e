"""The search for one form that suits many experiments, and for the constants that differ between them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ntdeap.algebra.expression import Expression, compacted, joined
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.fitting import costs
from ntdeap.fitting.levels import Codes
from ntdeap.knowledge.candidates import Candidate, length_of, rows_of
from ntdeap.knowledge.fillings import Filling, with_offset
from ntdeap.knowledge.redundancy import without_scale
from ntdeap.knowledge.stand_ins import RELATIVE_COST
from ntdeap.search.answer import Result
from ntdeap.templates.experiments import Experiments
from ntdeap.templates.fit import RANKED_ROWS
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import constant_names, template_of
from ntdeap.uncertainty.levels import typical

MOST_CONSTANTS = 6  # of a form that is tried; the search's own answer may have twice as many
MOST_LEVELS = 30  # on which forms are compared
# Searches some rows with a share of the budget, and gives forms that fit them.
Proposer = Callable[[Problem, float], tuple[list[Candidate], Result]]


def search_common_form(
    problem: Problem, codes: Codes, propose: Proposer, random: np.random.Generator
) -> tuple[Candidate, Result, Problem]:
    """The best form, with its `own` constants at typical values; the last search; and the loss taken.

    The scatter between experiments hides their common shape. So the search sees all the rows, then the
    largest experiment alone, and then all the rows with that scatter taken out by the best form so far.
    """
    sample = _sample(problem, codes, random)
    found: dict[tuple[Expression, ...], tuple[float, Candidate]] = {}

    tried: dict[tuple[Expression, ...], Candidate] = {}

    def searched(view: Problem) -> Result:
        forms, result = propose(view, 1 / 4)  # the last share is for fitting the forms
        for form in (form for form in forms if form.template.sides not in found):
            tried[form.template.sides] = form
            found[form.template.sides] = _with_own_constants(form, *sample)
        return result

    def best() -> Candidate:
        return min(found.values(), key=lambda pair: pair[0])[1]

    result, largest = searched(problem), np.flatnonzero(codes == np.bincount(codes).argmax())
    with suppress(NtdeapError):  # it may have too few rows
        result = result if result.interrupted else searched(rows_of(problem, largest))
    if problem.may_be_relative:  # only now can the noise be told from the differences
        relative = sample[0].with_loss("relative"), sample[1]
        others = {key: _with_own_constants(form, *relative) for key, form in tried.items()}
        least, other = (min(length for length, _ in some.values()) for some in (found, others))
        if other + np.log(np.abs(sample[0].y)).sum() + RELATIVE_COST < least:
            problem, sample, found = problem.with_loss("relative"), relative, others
    with suppress(NtdeapError):  # a typical experiment may be undefined on another's rows
        result = result if result.interrupted else searched(_aligned(best(), *sample))
    return Candidate(best().template, typical(best().values)), result, problem


def with_own_constants(
    form: Candidate, problem: Problem, codes: Codes, random: np.random.Generator
) -> Candidate:
    """A form that was fitted to all the rows at once, with those constants as its `own` that differ."""
    template, table = _with_own_constants(form, *_sample(problem, codes, random))[1]
    return Candidate(template, typical(table))


def _sample(problem: Problem, codes: Codes, random: np.random.Generator) -> tuple[Problem, Codes]:
    levels = random.permutation(codes.max() + 1)[:MOST_LEVELS]
    rows = np.sort(random.permutation(np.flatnonzero(np.isin(codes, levels)))[:RANKED_ROWS])
    return rows_of(problem, rows), np.unique(codes[rows], return_inverse=True)[1]


def forms_of(result: Result, problem: Problem) -> Iterator[Candidate]:
    """A level, and each small formula of the front: as it is, with an offset, and with one scale for all."""
    fillings = [Filling(Expression("constant", (), 0), problem.targets.mean(axis=0))]
    most = min(
        MOST_CONSTANTS, len(np.unique(problem.X[:RANKED_ROWS], axis=0)) // 2
    )  # more would only join dots
    for member in (m for m in result.front if 0 < m.n_weights <= most * (1 + m.chosen)):
        with suppress(NtdeapError):
            template, values = template_of(member.model)
            side = template.sides[0]
            fillings += filter(None, [Filling(side, values), with_offset(Filling(side, values))])
            if side.operation == "sum" and (shape := without_scale(Filling(side, values))):
                (scaled,), order = compacted(
                    [joined("product", [Expression("constant", (), -1), shape.term])]
                )
                unit = Candidate(Template((shape.term,), ()), shape.values).outputs(problem)
                scale = np.nanmedian(member.model.outputs(problem.X) / np.where(unit, unit, np.nan))
                fillings.append(Filling(scaled, np.append(shape.values, scale)[order]))
    for side, values in (filling for filling in fillings if len(filling.values)):
        yield Candidate(Template((side,), constant_names(len(values), problem.input_names)), values)


def _with_own_constants(form: Candidate, problem: Problem, codes: Codes) -> tuple[float, Candidate]:
    """Its least description length, as one constant after another is given a value for each experiment."""
    n_levels, count = codes.max() + 1, len(form.values)
    weight = problem.n_rows if problem.row_weights is None else problem.row_weights.sum()

    def tried(own: tuple[int, ...], start: np.ndarray) -> tuple[float, Candidate]:
        experiments = Experiments(template := replace(form.template, own=own), problem, codes)
        table = experiments.descended(start, 12, 1e-4)
        n_own, error = len(own) * n_levels, experiments.costs(table).sum() / weight
        price = n_own * costs.constant(len(codes) // n_levels) + count * costs.constant(len(codes))
        size = n_own + count - len(own)
        price += size * (size + 1) / max(len(codes) - size - 1, 1e-9)  # Hurvich and Tsai's, for few rows
        return length_of(template, error, size, problem) + price, Candidate(template, table)

    best = last = tried(form.template.own, np.tile(form.values, (n_levels, 1)))
    if form.template.own:  # the user has said which
        return best
    # Two constants may only pay together, so it goes on for one step past the best.
    while len(own := last[1].template.own) < min(count, len(best[1].template.own) + 2) and best[0] < np.inf:
        wider = (tuple(sorted([*own, k])) for k in range(count) if k not in own)
        last = min((tried(more, last[1].values) for more in wider), key=lambda pair: pair[0])
        best = min(best, last, key=lambda pair: pair[0])
    return best


def _aligned(best: Candidate, problem: Problem, codes: Codes) -> Problem:
    """The rows as they would be if every experiment were a typical one."""
    own = Experiments(best.template, problem, codes).outputs(best.values)
    usual = Candidate(best.template, typical(best.values)).outputs(problem)
    y = problem.targets * usual / own if problem.loss.keeps_sign else problem.targets + usual - own
    return Problem(
        problem.X, y, row_weights=problem.row_weights, input_names=problem.input_names, loss=problem.loss
    )
