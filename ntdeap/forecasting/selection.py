"""Judging candidates by their free runs, and choosing among them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.fitting import costs
from ntdeap.forecasting.autoregression import Finalist, Plan
from ntdeap.forecasting.history import History, reach_of, spaced
from ntdeap.forecasting.recursion import LARGEST_ERROR, LONGEST_RUN, Recursion, diverges, log_error

ORIGINS, FEWEST_ORIGINS, MOST_STEPS = 256, 32, 50_000  # the last is for all the origins together
# A tree must beat the line by MARGIN + STANDARD_ERROR / √trials, in log RMS error.
MARGIN, STANDARD_ERROR = 0.02, 1.0
LONGEST_MEMORY = 10.0  # the most rows that count as one


class Contender(NamedTuple):
    """A model of the rows before the cut. `finals` gives forms of it for all the rows, the best first."""

    recursion: Recursion
    finals: Callable[[], Iterable[Recursion]]
    logged: bool = False
    optimism: float = 0.0  # what to add to its log RMS error on those rows, if it was fitted to that


def margin_of(n_rows: int, steps: int) -> float:
    """The gain in log RMS error that is clear on so many rows."""
    return MARGIN + STANDARD_ERROR / math.sqrt(n_rows / math.sqrt(min(steps, n_rows)))


class Holdout:
    """Log RMS errors of free runs of `steps`, and the margin by which a tree must beat the line."""

    def __init__(self, history: History, plan: Plan, line: Recursion, final_line: Recursion) -> None:
        self.history, self.plan, self.steps = history, plan, plan.steps
        self.line, self.final_line, self.reach = line, final_line, reach_of(line.terms)
        self.rows, self.earlier = history.rows(self.reach, plan.cut), history.rows(self.reach, end=plan.cut)
        self.margin, self.line_errors = margin_of(len(self.rows), self.steps), self.errors([line])[0]

    def errors(self, recursions: Sequence[Recursion], held_out: bool = True) -> Floats:
        """Each one's error over all the steps and over the first, from the held-out rows or the earlier."""
        count = int(np.clip(MOST_STEPS // self.steps, FEWEST_ORIGINS, ORIGINS))
        origins = spaced(self.rows if held_out else self.earlier, count)
        outcomes = self.history.outcomes(origins, self.steps, self.reach, 1 if held_out else self.plan.cut)
        runs = (recursion.run(self.history, origins, self.steps) for recursion in recursions)
        spreads, lengths = self.plan.spreads, (self.steps, 1)
        return np.array([[log_error(x[:, :n], outcomes[:, :n], spreads) for n in lengths] for x in runs])

    def memory(self, recursion: Recursion) -> float:
        """How many rows of a long run's errors count as one, by their autocorrelation."""
        origins = spaced(np.append(self.earlier, self.rows), FEWEST_ORIGINS)
        misses = recursion.run(self.history, origins, self.steps) - self.history.outcomes(origins, self.steps)
        misses = (misses / self.plan.spreads).clip(-LARGEST_ERROR, LARGEST_ERROR)
        ratio = 4 * np.nansum(np.square(misses)) / (np.nansum(np.square(np.diff(misses, axis=1))) + 1e-300)
        return float(np.clip(ratio - 1, 1, LONGEST_MEMORY))  # (1 + ρ) / (1 − ρ)

    def holds_up(self, final: Recursion) -> bool:
        """Whether a refitted tree still beats the line, and in a simulation over whole recordings too."""
        history, holds = self.history, self.errors([final])[0, 0] <= self.line_errors[0]
        rows, steps = history.rows(self.reach), min(max(history.lengths), LONGEST_RUN)
        starts = rows[np.unique(history.owner[rows], return_index=True)[1]]
        for origins in (spaced(x, FEWEST_ORIGINS) for x in (starts, rows) if self.plan.simulates):
            outcomes = history.outcomes(origins, steps)
            misses = (r.run(history, origins, steps) - outcomes for r in (final, self.final_line))
            ours, line = (np.sum(np.square(x / self.plan.spreads)[~np.isnan(outcomes)]) for x in misses)
            holds &= ours <= line
        return bool(holds)

    def is_within_reach(self, errors: Floats) -> bool:
        """Whether a tree with these errors has half the margin in hand."""
        return bool((self.line_errors - errors).max() >= self.margin / 2)

    def is_promising(self, candidates: Sequence[Contender]) -> bool:
        """Whether any has half the margin in hand, on the held-out rows or on the earlier ones."""
        recursions = [candidate.recursion for candidate in candidates]
        *earlier, line = self.errors([*recursions, self.line], held_out=False)[:, 0]
        gain = line - min(error + c.optimism for error, c in zip(earlier, candidates, strict=True))
        return bool(gain >= self.margin / 2) or self.is_within_reach(self.errors(recursions).min(axis=0))


def choose(candidates: Sequence[Contender], holdout: Holdout) -> tuple[Recursion, Contender] | None:
    """The best tree that does not diverge, refitted, if it clearly beats the line on the held-out rows."""
    history, horizon = holdout.history, holdout.plan.horizon
    recursions = [candidate.recursion for candidate in candidates]
    held_errors, cutoff = holdout.errors(recursions)[:, 0], holdout.line_errors[0] - holdout.margin
    if held_errors.min() >= (holdout.line_errors[0] if holdout.plan.simulates else cutoff):
        return None
    # The held-out rows alone are a noisy guide among many trees, and may miss the series' rare events.
    earlier = holdout.errors([*recursions, holdout.line], held_out=False)[:, 0]
    scores = (held_errors + earlier[:-1] + [candidate.optimism for candidate in candidates]) / 2
    memory = holdout.memory(recursions[scores.argmin()]) if holdout.plan.simulates else 1
    price = costs.forecast_weight(len(holdout.earlier) / memory)
    scores += price * np.array([r.model.n_weights for r in recursions])
    # A true gain shows on the earlier rows too, where a plain level that suits one late stretch does not.
    wins = (held_errors < cutoff) & (earlier[:-1] < earlier[-1] - holdout.margin / 2)
    if holdout.plan.simulates:  # the held-out rows hold too few long runs to show the margin alone
        wins |= (held_errors < holdout.line_errors[0]) & (
            scores < (cutoff + earlier[-1] - holdout.margin) / 2
        )
    for k in np.argsort(scores, kind="stable").tolist():
        recursion, finals, logged, _ = candidates[k]
        if diverges(recursion, history, horizon, logged):
            continue
        if not wins[k]:
            break
        for final in finals():
            if holdout.holds_up(final) and not diverges(final, history, horizon, logged):
                return final, candidates[k]
    return None


def clear_winner(
    line: Finalist, choice: Finalist, rules: Sequence[Finalist], history: History, plan: Plan
) -> Finalist:
    """The best rule that clearly beats the line, unless the `choice` clearly beats that rule.

    A bold rule must clearly beat the others too. Errors are the mean of those on the held-out rows and the
    earlier ones. An old shock may spoil all of that, so a repeat may also win over its last cycle alone.
    """
    reach, left = reach_of(line.final.terms), history.length - history.before
    held, trials = history.rows(reach, plan.cut), [(plan, rules)]
    periods = [1 if rule.is_bold else reach_of(rule.final.terms) for rule in rules]
    for period in sorted({*periods} - {1}, reverse=True):
        if len(late := held[left[held] <= max(period, plan.horizon)]):
            repeats = [rule for rule, own in zip(rules, periods, strict=True) if own == period]
            trials.append((plan._replace(cut=float(history.share(reach)[late].min())), repeats))
    for window, rivals in trials[: 1 if plan.simulates else None] if rules else ():
        holdout, everyone = (
            Holdout(history, window, line.stages[plan.cut], line.final),
            (*rivals, line, choice),
        )
        scores = holdout.errors([each.stages[plan.cut] for each in everyone])[:, 0]
        if window is plan:
            scores = (scores + holdout.errors([each.final for each in everyone], held_out=False)[:, 0]) / 2
        best = int((scores[:-2] + holdout.margin * np.array([rival.is_bold for rival in rivals])).argmin())
        if scores[best] < min(scores[-2] - holdout.margin, scores[-1] + holdout.margin):
            return rivals[best]
    return choice
