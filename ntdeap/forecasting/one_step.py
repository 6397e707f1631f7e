"""The first search, for trees that fit one step ahead."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ntdeap.core.problem import Problem
from ntdeap.forecasting.baselines import Differences, forms_of
from ntdeap.forecasting.dynamics.system import Nodes, branches, with_leaves
from ntdeap.forecasting.plan import Contender, FitSettings, Plan
from ntdeap.forecasting.recursion import Recursion
from ntdeap.model.fitted import Model
from ntdeap.search.answer import refit
from ntdeap.search.loop import evolve
from ntdeap.search.presets import load_preset
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import make_toolbox
from ntdeap.trees import Input, NeuralTree, Output, sigma
from ntdeap.trees.flat import under_root

SEARCH_CELLS = 1_000_000
INPUT_ROOM, OUTPUT_ROOM = 1.0, 0.3  # how far the guards lie outside the values seen, in their ranges
ANY_UNITS: dict[str, Any] = {"exponents": False}
# Where no guard can be set, sums of these keep the nonlinear part of each step bounded.
BOUNDED_UNITS = ANY_UNITS | {"activations": ("tanh", "gaussian"), "kinds": ("sigma",)}
CHECKED = 0.25, 0.65  # the shares of the budget between which a close fit is run freely
CLOSE_FIT, JITTER = 0.02, 4.0  # a one-step RMS error in deviations, and the noise to add in such errors
ROWS_A_GENERATION = 25  # before the first review that may stop a run
LATEST_REFIT = 0.9  # with a later cut, the held-out rows add too little to be worth a refit


class OneStepSearch:
    """For trees of the raw lags, within guards; or of a trending series' changes."""

    def __init__(self, plan: Plan, line: Recursion, settings: FitSettings) -> None:
        forms = {form.spans: form for form in forms_of(plan) if plan.trending and form.features}
        self.form = forms.get((1,)) or forms.get(())
        self.plan = plan if self.form else replace(plan, log_units=())
        self.line, self.settings = line, settings
        self.jitter = 0.0  # noise added to the targets' lags, as a share of the targets' deviation

    def contenders(self, generations: int | None, seconds: float | None) -> list[Contender]:
        """A close fit to a clean series can amplify its own small errors until it diverges.

        If the fittest tree does, the rest of the budget goes to a run with noise in the lags, which teaches
        the trees to return to the series. Its trees come first.
        """
        found = self._evolve(generations, seconds)
        if self.jitter and not self.result.interrupted:
            generation, generations, elapsed, seconds, *_ = self.progress
            generations = generations and max(generations - generation, 1)
            found = self._evolve(generations, seconds and max(seconds - elapsed, 1e-3)) + found
        return found

    def _evolve(self, generations: int | None, seconds: float | None) -> list[Contender]:
        settings, cut, finals = self.settings, self.plan.cut, partial(self._finals, self.jitter)
        problem = self._problem(cut, self.jitter)
        options = (BOUNDED_UNITS if self.form else ANY_UNITS) | {"max_weights": self.plan.max_weights}
        toolbox = make_toolbox(problem, seed=settings.random_state, n_jobs=settings.n_jobs, **options)
        self.variance = float(problem.targets.var(axis=0).mean()) or math.inf
        self.review, self.reviewed_gain = max(problem.n_rows // ROWS_A_GENERATION // 2, 1), -math.inf
        self.result = evolve(toolbox, generations=generations, max_time=seconds, callback=self._stops)
        trees = (member.tree for member in self.result.front)
        return [Contender({cut: self._recursion(tree, cut)}, finals=partial(finals, tree)) for tree in trees]

    def _stops(self, progress: Progress) -> bool:
        """Whether the run will plainly lose, or needs noise."""
        self.settings.report(progress)
        self.progress, plan, best = progress, self.plan, NeuralTree(progress.best or ())
        if progress.generation >= self.review:
            # Half the margin must be in hand, or have been gained since the run was half as old.
            gains = plan.gains([self._recursion(best, plan.cut)], self.line)[:, 0]
            if max(*gains, gains[1] - self.reviewed_gain) < plan.margin / 2:
                return True
            self.review, self.reviewed_gain = 2 * progress.generation, gains[1]
        generation, generations, elapsed, seconds, record, *_ = progress
        spent = max(generation / (generations or math.inf), elapsed / (seconds or math.inf))
        error = math.sqrt(record["error"] / self.variance)
        if self.jitter or not (error < CLOSE_FIT and CHECKED[0] <= spent < CHECKED[1]):
            return False
        self.jitter = JITTER * error * plan.diverges(self._recursion(best, plan.cut), plan.cut)
        return self.jitter > 0

    def _problem(self, end: float, jitter: float) -> Problem:
        plan, form = self.plan, self.form
        X, y = plan.table(plan.rows(end=end, most=SEARCH_CELLS // len(plan.terms)))
        if jitter:
            deviations = (y - X @ form.anchor if form else y).std(axis=0)
            sizes = [deviations[term.column] if term.column < len(deviations) else 0 for term in plan.terms]
            X = X + np.random.default_rng(0).normal(size=X.shape) * sizes * jitter
        if form:
            return Problem(X @ form.basis, y - X @ form.anchor)
        return Problem(X, y, input_names=plan.input_names, output_names=plan.output_names)

    def _finals(self, jitter: float, tree: NeuralTree) -> list[Recursion]:
        """First with weights that have also learnt from the held-out rows."""
        trees, decay = [tree], load_preset("default").weight_decay
        if self.plan.cut < LATEST_REFIT:
            trees.insert(0, refit(tree, self._problem(1.0, jitter), weight_decay=decay))
        return [self._recursion(each, 1.0) for each in trees]

    def _recursion(self, tree: NeuralTree, end: float) -> Recursion:
        """The tree as a model of the raw lags, with guards set by the rows before `end`."""
        plan, seen = self.plan, self.plan.history.values[self.plan.share < end]
        if self.form:
            return embed(tree, plan, self.form)
        low, high = ends = np.array([seen.min(axis=0), seen.max(axis=0)])
        room = np.array([[-1], [1]]) * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        inputs = (ends + INPUT_ROOM * room)[:, [term.column for term in plan.terms]]
        outputs = (ends + OUTPUT_ROOM * room)[:, : plan.history.n_targets]
        model = Model(tree, plan.input_names, input_bounds=inputs, output_bounds=outputs)
        return Recursion(model, plan.terms)


def embed(tree: NeuralTree, plan: Plan, form: Differences) -> Recursion:
    """A tree that was fitted to a form's differences, as a model of the raw lags with the same weights."""

    def raw(leaf: Input) -> Nodes:
        parts, link = plan.leaves(form.basis[:, leaf.index] / leaf.scale), {"free_weight": leaf.free_weight}
        return sigma(*parts, weight=leaf.weight, bias=-leaf.centre / leaf.scale, free_bias=False, **link)

    changes = branches(with_leaves(under_root(tree, Output(plan.output_names)), raw))
    parts = zip(form.anchor.T, changes, strict=True)
    return plan.recursion([sigma(*plan.leaves(anchor), change) for anchor, change in parts])
