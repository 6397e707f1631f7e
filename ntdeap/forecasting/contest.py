"""The contest between the line, the simple rules and the trees of both searches."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ntdeap.forecasting.autoregression import Finalist
from ntdeap.forecasting.free_run import refine
from ntdeap.forecasting.history import History, reach_of, spaced
from ntdeap.forecasting.one_step import LATEST_REFIT, explore
from ntdeap.forecasting.recursion import Recursion
from ntdeap.forecasting.search import FitBudget, Search
from ntdeap.forecasting.selection import Holdout, choose, clear_winner
from ntdeap.kernels.jit import running_seconds
from ntdeap.model.fitted import FrontMember
from ntdeap.model.metrics import mse

FEWEST_SEARCH_ROWS, FEWEST_FREE_RUN_ROWS = 24, 200
ONE_STEP_SHARE = 0.7, 0.25  # of the time, for a series on its own and for one that inputs drive
ONE_STEP_GENERATIONS = 60  # of a driven series that is given no budget
FRONT_ROWS, FRONT_ORIGINS = 20_000, 512  # for one-step errors, without and with hidden states


def compete(
    line: Finalist, rules: list[Finalist], search: Search, n_states: int, budget: FitBudget, started: float
) -> tuple[Finalist, list[FrontMember], Sequence[Any], bool]:
    """The winner among them and the trees, the front, the logbook, and whether Ctrl-C came."""
    history, plan = search.space.history, search.plan
    if len(search.rows(plan.cut)) < FEWEST_SEARCH_ROWS:
        choice = clear_winner(line, line, rules, history, plan)
        return choice, _front(choice.final, [], history), (), False
    holdout = Holdout(history, plan, line.stages[plan.cut], line.final)
    refines, driven = plan.steps > 1 and len(history.values) >= FEWEST_FREE_RUN_ROWS, is_driven(history)
    first, now = budget, running_seconds()
    if refines and driven and budget.max_time is None and budget.generations is None:
        first = replace(budget, generations=ONE_STEP_GENERATIONS, max_time=budget.seconds)
    left = started + (first.max_time or math.inf) - now
    seconds = left * ONE_STEP_SHARE[driven] if refines else left - _seconds_to_choose(search)
    candidates, result = explore(search, first, now + seconds, holdout)
    interrupted, errors = result.interrupted, holdout.errors([c.recursion for c in candidates]).min(axis=0)
    if refines and not interrupted and (driven or holdout.is_within_reach(errors)):
        candidates, interrupted = refine(candidates, holdout, n_states, budget, started)
    choice = line
    if winner := choose(candidates, holdout):
        choice = Finalist(winner[0], {plan.cut: winner[1].recursion}, winner[1].logged, False)
    choice = clear_winner(line, choice, rules, history, plan)
    front = _front(choice.final, [line.final, *(candidate.recursion for candidate in candidates)], history)
    return choice, front, result.model.logbook, interrupted


def _seconds_to_choose(search: Search) -> float:
    """A rough forecast of what the choice, the refit and the backtest will take."""
    plan, n_rows = search.plan, len(search.rows(1.0))
    size = min(plan.max_weights, 60)
    each = 2e-3 + plan.steps * size * 1e-6 + min(n_rows, 20_000) * 1e-7
    return 0.03 + size * each + (plan.cut < LATEST_REFIT) * n_rows * size**2 * 2e-8


def is_driven(history: History) -> bool:
    """Whether there are outside inputs, and rows enough to learn the system's response to them."""
    return len(history.names) > history.n_targets and len(history.values) >= FEWEST_FREE_RUN_ROWS


def _front(chosen: Recursion, others: list[Recursion], history: History) -> list[FrontMember]:
    """One model of each size, with its one-step error. A front's members must share inputs and outputs."""
    rows = spaced(history.rows(reach_of(chosen.terms)), FRONT_ORIGINS if chosen.n_states else FRONT_ROWS)
    X = None if chosen.n_states else history.windows(chosen.terms, rows)
    alike = [] if chosen.n_states else [other for other in reversed(others) if other.terms == chosen.terms]
    members = []
    for _, other in sorted({other.model.n_weights: other for other in [*alike, chosen]}.items()):
        outputs = other.run(history, rows, 1)[:, 0] if X is None else other.model.outputs(X)
        members.append(FrontMember(other.model, mse(outputs, history.targets[rows]), other is chosen))
    return [member for member in members if math.isfinite(member.error)]
