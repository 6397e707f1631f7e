"""The search for one form that suits many experiments, and for the constants that differ between them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, joined
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.fitting.levels import Codes
from ntdeap.knowledge.candidates import Candidate, Filling, losses_for
from ntdeap.search.answer import Result
from ntdeap.templates.fit import RANKED_ROWS
from ntdeap.templates.losses import Losses
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import constant_names, template_of

MOST_CONSTANTS = 6  # of a form that is tried; the search's own answer may have twice as many
MOST_LEVELS = 30  # on which forms are compared
# Searches some rows with a share of the budget, and gives forms that fit them.
Proposer = Callable[[Problem, float], tuple[list[Candidate], Result]]


class Forms:
    """Forms that are fitted to some of the experiments. The `best` has the least description length so far.

    `own` has the constants that the user gave an index. If there are none, it is found which differ.
    """

    def __init__(self, problem: Problem, codes: Codes, random: np.random.Generator, own: Any = ()) -> None:
        levels = random.permutation(codes.max() + 1)[:MOST_LEVELS]
        rows = np.sort(random.permutation(np.flatnonzero(np.isin(codes, levels)))[:RANKED_ROWS])
        self.sample, self.codes = problem.subset(rows), np.unique(codes[rows], return_inverse=True)[1]
        self.own, self.length, self.losses = own, np.inf, [problem.loss]

    def consider(self, form: Candidate) -> None:
        """One constant after another is given a value for each experiment."""
        for rows in map(self.sample.with_loss, self.losses):
            best = last = self._fitted(form, self.own, rows)
            for size in range(0 if self.own else len(form.values)):
                if size > len(best[1].template.own) + 1:  # two constants may only pay together
                    break
                wider = [{*last[1].template.own, k} for k in range(len(form.values))]
                tried = [self._fitted(last[1], own, rows) for own in wider if len(own) > size]
                last = min(tried, key=lambda pair: pair[0])
                best = min(best, last, key=lambda pair: pair[0])
            if best[0] <= self.length:
                (self.length, self.best), self.sample = best, rows

    def _fitted(self, form: Candidate, own: Any, rows: Problem) -> tuple[float, Candidate]:
        start = form.values * np.ones((self.codes.max() + 1, 1)) if own else form.values
        form = Candidate(replace(form.template, own=tuple(sorted(own))), start)
        form = form.settled(rows, self.codes, steps=12, tolerance=1e-4)
        return form.length(rows, self.codes), form

    @property
    def typical(self) -> Candidate:
        """The best form, with one value for each constant."""
        return self.best._replace(values=np.median(np.atleast_2d(self.best.values), axis=0))

    def aligned(self) -> Problem:
        """The rows as they would be if every experiment were a typical one."""
        rows, own = self.sample, self.best.outputs(self.sample, self.codes)
        usual = Losses(replace(self.best.template, own=()), rows).outputs(self.typical.values)
        y = rows.targets * usual / own if rows.loss.keeps_sign else rows.targets + usual - own
        return Problem(rows.X, y, row_weights=rows.row_weights, input_names=rows.input_names, loss=rows.loss)

    def search(self, problem: Problem, codes: Codes, propose: Proposer) -> Result:
        """The scatter between experiments hides their common shape.

        So the search sees all the rows, then the largest experiment alone, and then all the rows with that
        scatter taken out by the best form so far.
        """
        seen = set()

        def searched(view: Problem) -> Result:
            forms, result = propose(view, 1 / 4)  # the last share is for fitting the forms
            for form in (form for form in forms if form.template.sides not in seen):
                seen.add(form.template.sides)
                self.consider(form)
            return result

        self.losses = losses_for(problem)
        result, largest = searched(problem), np.flatnonzero(codes == np.bincount(codes).argmax())
        with suppress(NtdeapError):  # it may have too few rows
            result = result if result.interrupted else searched(problem.subset(largest))
        self.losses = [self.sample.loss]  # by now the noise can be told from the differences
        with suppress(NtdeapError):  # a typical experiment may be undefined on another's rows
            result = result if result.interrupted else searched(self.aligned())
        return result


def forms_of(result: Result, problem: Problem) -> Iterator[Candidate]:
    """A level, and each small formula of the front: as it is, with an offset, and with one scale for all."""
    fillings = [Filling(Expression("constant", (), 0), problem.targets.mean(axis=0))]
    n_places = len(np.unique(problem.X[:RANKED_ROWS], axis=0))
    most = min(MOST_CONSTANTS, n_places // 2)  # more would only join dots
    for member in (m for m in result.front if 0 < m.n_weights <= most * (1 + m.chosen)):
        with suppress(NtdeapError):
            template, values = template_of(member.model)
            filling = Filling(template.sides[0], values)
            fillings += filter(None, [filling, filling.with_offset()])
            if filling.term.operation == "sum" and (shape := filling.without_scale()):
                unit = Candidate(Template((shape.term,), ()), shape.values).outputs(problem)
                scale = np.nanmedian(member.model.outputs(problem.X) / np.where(unit, unit, np.nan))
                scaled = joined("product", [Expression("constant", (), -1), shape.term])
                fillings.append(Filling.of([scaled], np.append(shape.values, scale)))
    for side, values in (filling for filling in fillings if len(filling.values)):
        yield Candidate(Template((side,), constant_names(len(values), problem.input_names)), values)
