"""The contest between the line, the simple rules and the trees of both searches."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ntdeap.fitting import costs
from ntdeap.forecasting.dynamics.breeder import FreeRunSearch
from ntdeap.forecasting.dynamics.objective import size_of
from ntdeap.forecasting.history import FEWEST_FREE_RUN_ROWS, Windows, reach_of, spaced
from ntdeap.forecasting.one_step import OneStepSearch
from ntdeap.forecasting.plan import FEWEST_ORIGINS, LARGEST_ERROR, LONGEST_RUN, Contender, FitSettings, Plan
from ntdeap.forecasting.recursion import Recursion
from ntdeap.kernels.jit import running_seconds
from ntdeap.model.fitted import FrontMember
from ntdeap.model.metrics import mse

FEWEST_SEARCH_ROWS = 24
# The first search's share of the time: if it is the only one, before a second, and for a driven series.
LONE_SHARE, FIRST_SHARE, DRIVEN_SHARE = 0.85, 0.7, 0.25
DRIVEN_GENERATIONS = 60  # of that search, for a driven series that is given no budget
LONGEST_MEMORY = 10.0  # the most rows that count as one
# A simulation that leaves the series' range so many times over, once its inputs swing so much wider, must
# have half the error of one that does not.
RUNAWAY, STRESS, FRAGILITY = 10.0, 1.5, math.log(2)
FRONT_ROWS, FRONT_ORIGINS = 20_000, 512  # for one-step errors, without and with hidden states


def compete(
    plan: Plan, line: Contender, rules: Sequence[Contender], settings: FitSettings
) -> tuple[Contender, Recursion, bool]:
    """The winner, its final form with the front and the logbook, and whether Ctrl-C cut the search short."""
    if len(plan.rows(end=plan.cut)) < FEWEST_SEARCH_ROWS:
        choice = _clear_winner(plan, line, line, rules)
        return choice, _with_front(plan, choice.stages[1.0], [], ()), False
    refines = plan.steps > 1 and len(plan.share) >= FEWEST_FREE_RUN_ROWS
    driven, generations, seconds = refines and plan.history.is_driven, settings.generations, None
    if driven and settings.max_time is None and generations is None:
        generations = DRIVEN_GENERATIONS
    if settings.max_time or generations != settings.generations:
        share = DRIVEN_SHARE if driven else FIRST_SHARE if refines else LONE_SHARE
        seconds = max(settings.deadline(share) - running_seconds(), 1e-3)
    first = OneStepSearch(plan, rival := line.stages[plan.cut], settings)
    trees, interrupted = first.contenders(generations, seconds), first.result.interrupted
    if refines and not interrupted and (driven or plan.is_within_reach(trees, rival)):
        second = FreeRunSearch(plan, settings)
        trees, interrupted = second.contenders(trees, rival), second.interrupted
    choice = _clear_winner(plan, line, choose(plan, line, trees) or line, rules)
    others = [line.stages[1.0], *(tree.stages[plan.cut] for tree in trees)]
    return choice, _with_front(plan, choice.stages[1.0], others, first.result.model.logbook), interrupted


def choose(plan: Plan, line: Contender, trees: Sequence[Contender]) -> Contender | None:
    """The best tree that does not diverge, refitted, if it clearly beats the line on the held-out rows."""
    recursions, rival, margin = [tree.stages[plan.cut] for tree in trees], line.stages[plan.cut], plan.margin
    held = plan.gains(recursions, rival)[0]
    if held.max() <= (0 if plan.simulates else margin):
        return None
    # The held-out rows alone are a noisy guide among many trees, and may miss the series' rare events.
    earlier = plan.gains(recursions, rival, held_out=False)[0]
    scores = (held + earlier - [tree.optimism for tree in trees]) / 2
    memory = _memory(plan, recursions[scores.argmax()]) if plan.simulates else 1
    price = costs.forecast_weight(len(plan.rows(end=plan.cut)) / memory)
    scores -= price * np.array([size_of(each.model.tree) - rival.model.n_weights for each in recursions])
    # A true gain shows on the earlier rows too, where a plain level that suits one late stretch does not.
    wins = (held > margin) & (earlier > margin / 2)
    if plan.simulates:  # the held-out rows hold too few long runs to show the margin alone
        wins |= (held > 0) & (scores > margin)
    fragile = np.array([_runs_away(plan, each) for each in recursions])
    for k in np.argsort(FRAGILITY * fragile - scores, kind="stable").tolist():
        if plan.diverges(recursions[k]):
            continue
        if not wins[k]:
            break
        for final in trees[k].finals():
            is_safe = not plan.diverges(final) and (fragile[k] or not _runs_away(plan, final))
            if is_safe and _holds_up(plan, final, line):
                return trees[k]._replace(stages=trees[k].stages | {1.0: final})
    return None


def _runs_away(plan: Plan, recursion: Recursion) -> bool:
    """Whether a simulation blows up under stronger inputs than it was fitted to, as polynomials tend to."""
    if not plan.simulates:
        return False
    history, values = plan.history, plan.history.values.copy()
    inputs = values[:, history.n_targets : history.n_measured]
    inputs += (STRESS - 1) * (inputs - inputs.mean(axis=0))
    paths = recursion.run(replace(history, values=values), plan.rows(most=FEWEST_ORIGINS), plan.steps)
    low, high = history.targets.min(axis=0), history.targets.max(axis=0)
    return not (np.abs(paths - low) <= RUNAWAY * (high - low) + plan.spreads).all()


def _memory(plan: Plan, recursion: Recursion) -> float:
    """How many rows of a long run's errors count as one, by their autocorrelation."""
    origins = plan.rows(most=FEWEST_ORIGINS)
    misses = recursion.run(plan.history, origins, plan.steps) - plan.outcomes(origins, plan.steps)
    misses = (misses / plan.spreads).clip(-LARGEST_ERROR, LARGEST_ERROR)
    ratio = 4 * np.nansum(np.square(misses)) / (np.nansum(np.square(np.diff(misses, axis=1))) + 1e-300)
    return float(np.clip(ratio - 1, 1, LONGEST_MEMORY))  # (1 + ρ) / (1 − ρ)


def _holds_up(plan: Plan, final: Recursion, line: Contender) -> bool:
    """Whether a refitted tree still beats the line, and in a simulation over whole recordings too."""
    history, rows, steps = plan.history, plan.rows(), min(max(plan.history.lengths), LONGEST_RUN)
    holds = plan.gains([final], line.stages[plan.cut])[0, 0] >= 0
    starts = rows[np.unique(history.owner[rows], return_index=True)[1]]
    for origins in (spaced(each, FEWEST_ORIGINS) for each in (starts, rows) if plan.simulates):
        outcomes = plan.outcomes(origins, steps)
        misses = (each.run(history, origins, steps) - outcomes for each in (final, line.stages[1.0]))
        ours, theirs = (np.sum(np.square(x / plan.spreads)[~np.isnan(outcomes)]) for x in misses)
        holds &= ours <= theirs
    return bool(holds)


def _clear_winner(plan: Plan, line: Contender, choice: Contender, rules: Sequence[Contender]) -> Contender:
    """The best rule that clearly beats the line, unless the `choice` clearly beats that rule.

    A bold rule must clearly beat the others too. Gains are the mean of those on the held-out rows and the
    earlier ones. An old shock may spoil all of that, so a repeat may also win over its last cycle alone.
    """
    held, trials = plan.rows(plan.cut), [(plan, rules)] if rules else []
    periods = [1 if rule.is_bold else reach_of(rule.stages[1.0].terms) for rule in rules]
    for period in sorted({*periods} - {1}, reverse=True) if not plan.simulates else ():
        if len(late := held[plan.history.left[held] <= max(period, plan.horizon)]):
            repeats = [rule for rule, own in zip(rules, periods, strict=True) if own == period]
            trials.append((replace(plan, cut=float(plan.share[late].min())), repeats))
    for window, rivals in trials:
        everyone = *rivals, choice
        gains = window.gains([each.stages[plan.cut] for each in everyone], line.stages[plan.cut])[0]
        if window is plan:
            finals = [each.stages[1.0] for each in everyone]
            gains = (gains + plan.gains(finals, line.stages[1.0], held_out=False)[0]) / 2
        best = int((gains[:-1] - window.margin * np.array([rival.is_bold for rival in rivals])).argmax())
        if gains[best] > max(window.margin, gains[-1] - window.margin):
            return rivals[best]
    return choice


def _with_front(plan: Plan, chosen: Recursion, others: list[Recursion], logbook: Sequence[dict]) -> Recursion:
    """One model of each size, with its one-step error. A front's members must share inputs and outputs."""
    history, windows = plan.history, Windows(plan.history, chosen.terms)
    rows = windows.rows(most=FRONT_ORIGINS if chosen.n_states else FRONT_ROWS)
    X, members = None if chosen.n_states else windows.lags(rows), []
    alike = [] if chosen.n_states else [other for other in reversed(others) if other.terms == chosen.terms]
    for _, other in sorted({other.model.n_weights: other for other in [*alike, chosen]}.items()):
        outputs = other.run(history, rows, 1)[:, 0] if X is None else other.model.outputs(X)
        if math.isfinite(error := mse(outputs, history.targets[rows])):
            members.append(FrontMember(other.model, error, other is chosen))
    return chosen._replace(model=chosen.model.with_run(members, logbook))
