"""The problem that the search is given, and how its trees become forecasting models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ntdeap.core.problem import Problem
from ntdeap.forecasting.autoregression import Plan
from ntdeap.forecasting.forms import Form, Space, embed, make_form
from ntdeap.forecasting.history import History, Indices, reach_of, spaced
from ntdeap.forecasting.recursion import Recursion, diverges
from ntdeap.model.fitted import Model
from ntdeap.search.answer import refit
from ntdeap.search.presets import load_preset
from ntdeap.search.toolbox import Toolbox, make_toolbox
from ntdeap.trees import NeuralTree

SEARCH_CELLS = 1_000_000
INPUT_ROOM, OUTPUT_ROOM = 1.0, 0.3  # how far the guards lie outside the values seen, in their ranges
# Where no guard can be set, sums of these keep the nonlinear part of each step bounded.
BOUNDED_UNITS: dict[str, Any] = {"activations": ("tanh", "gaussian"), "kinds": ("sigma",)}


@dataclass(frozen=True)
class FitBudget:
    max_time: float | None = None
    max_weights: int | None = None
    generations: int | None = None
    n_jobs: int = 1
    seed: int | None = 0
    callback: Callable[[Any], Any] | None = None

    @property
    def seconds(self) -> float:
        """With no budget at all, the preset's."""
        unset = self.max_time is None and self.generations is None
        return (load_preset("default").max_time if unset else self.max_time) or math.inf

    @property
    def weight_limit(self) -> int:
        """It also checks the budget, as a search would."""
        given = {"max_weights": self.max_weights, "generations": self.generations}
        return (
            load_preset("default").replace(**{k: v for k, v in given.items() if v is not None}).max_weights
            or 0
        )


@dataclass(frozen=True)
class Search:
    """Trees of the raw lags, within guards; or, given a `form`, of a trending series' differences."""

    space: Space
    form: Form | None
    plan: Plan
    jitter: float = 0.0  # noise added to the targets' lags, as a share of the targets' deviation

    @classmethod
    def choose(cls, space: Space, best_form: Form, plan: Plan, trending: bool) -> "Search":
        if not trending:
            return cls(Space(space.history, space.terms), None, plan)
        forms = (make_form(space.terms, space.history.n_targets, s) for s in (best_form.spans or (1,), ()))
        return cls(space, next(form for form in forms if form and form.features), plan)

    def rows(self, end: float) -> Indices:
        terms = self.space.terms
        return spaced(self.space.history.rows(reach_of(terms), end=end), SEARCH_CELLS // len(terms))

    def problem(self, end: float) -> Problem:
        X, y = self.space.table(self.rows(end))
        if self.jitter:
            sizes = (y - X @ self.form.anchor if self.form else y).std(axis=0)
            sizes = [sizes[term.column] if term.column < len(sizes) else 0 for term in self.space.terms]
            X = X + np.random.default_rng(0).normal(size=X.shape) * sizes * self.jitter
        if self.form:
            return Problem(X @ self.form.basis, y - X @ self.form.anchor)
        return Problem(X, y, input_names=self.space.input_names, output_names=self.space.output_names)

    def toolbox(self, budget: FitBudget) -> Toolbox:
        settings: dict[str, Any] = dict(
            BOUNDED_UNITS if self.form else {}, max_weights=self.plan.max_weights, exponents=False
        )
        return make_toolbox(self.problem(self.plan.cut), seed=budget.seed, n_jobs=budget.n_jobs, **settings)

    def diverges(self, recursion: Recursion, end: float = 1.0) -> bool:
        space = self.space
        return diverges(recursion, space.history, self.plan.horizon, bool(space.log_units), end)

    def refitted(self, tree: NeuralTree) -> NeuralTree:
        """The same structure, with weights that have also learnt from the held-out rows."""
        return refit(tree, self.problem(1.0), weight_decay=load_preset("default").weight_decay)

    def recursions(self, trees: list[NeuralTree], end: float) -> list[Recursion]:
        """The trees as models of the raw lags, with guards set by the rows before `end`."""
        if self.form:
            return [Recursion(embed(tree, self.space, self.form), self.space.terms) for tree in trees]
        history, terms = self.space.history, self.space.terms
        low, high = _range(history, history.share(reach_of(terms)) < end)
        room = np.array([[-1], [1]]) * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        inputs = (np.stack([low, high]) + INPUT_ROOM * room)[:, [term.column for term in terms]]
        outputs = (np.stack([low, high]) + OUTPUT_ROOM * room)[:, : history.n_targets]
        guarded = Model(trees[0], self.space.input_names, input_bounds=inputs, output_bounds=outputs)
        return [Recursion(replace(guarded, tree=tree), terms) for tree in trees]


def _range(history: History, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = history.values[rows]
    return seen.min(axis=0), seen.max(axis=0)
