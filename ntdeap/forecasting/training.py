"""From a history to a forecaster: fit the candidates, backtest them, choose one and refit it."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, require_number
from ntdeap.forecasting.autoregression import Finalist
from ntdeap.forecasting.contest import compete, is_driven
from ntdeap.forecasting.drafts import SeriesDraft, Specification, best_draft
from ntdeap.forecasting.fitted import Fitted
from ntdeap.forecasting.history import History, Indices, reach_of, spaced
from ntdeap.forecasting.intervals import forecast_errors, measure_spread
from ntdeap.forecasting.outliers import Cleaned
from ntdeap.forecasting.preprocessing import noise_factors, own_noise
from ntdeap.forecasting.recordings import Recording, join, time_step
from ntdeap.forecasting.recursion import Recursion, log_error, rms_by_step
from ntdeap.forecasting.search import FitBudget, Search
from ntdeap.forecasting.section import MAX_HORIZON

USUAL_STATES, MOST_STATES = 4, 16
SPREAD_STEPS, ORIGINS = 48, 512
FEWEST_LAUNCHED, LAUNCH_SHARE = 24, 0.1  # the rows after a launch, and the share of the late values before it


class Trained(NamedTuple):
    fitted: Fitted
    recordings: list[Recording]  # as far as they were used
    cleaned: Cleaned
    interrupted: bool  # whether Ctrl-C cut the search short


def train(
    recordings: Sequence[Recording],
    targets: Sequence[str],
    inputs: Sequence[str],
    specification: Specification,
    budget: FitBudget,
    started: float,
) -> Trained:
    """`started` is a reading of `running_seconds`."""
    recordings = [recording if inputs else _since_launch(recording) for recording in recordings]
    history, step = join(recordings, [*targets, *inputs], len(targets)), time_step(recordings)
    _check(history, specification, budget)
    n_states = (USUAL_STATES if specification.states is None else specification.states) * is_driven(history)
    with threadpools().limit(limits=1):  # the matrices are small, and threads would alter their last bits
        draft = best_draft(recordings, history, specification, budget.weight_limit)
        history, plan, line, preprocessing = draft.space.history, draft.plan, draft.line, draft.preprocessing
        search = Search.choose(draft.space, draft.best_form, plan, draft.trending)
        choice, front, logbook, interrupted = compete(line, draft.rules, search, n_states, budget, started)
        errors, owners = _backtest(choice, draft, max(plan.steps, SPREAD_STEPS))
    if len(recordings) > 1:
        noise, counts = own_noise(choice.final, history, choice.logged)
        usual = np.exp(np.median(np.log(noise[counts[:, 0] > 0]), axis=0))
        errors /= noise_factors(noise, counts, usual)[owners, None]
        preprocessing = preprocessing._replace(noise=usual.tolist())
    fitted = Fitted(
        choice.final.model.with_run(front, logbook),
        draft.cleaned.history.names,
        choice.final.terms,
        plan.season,
        plan.horizon,
        measure_spread(errors, choice.logged, draft.trending),
        _comparison(choice.stages[plan.cut], draft),
        linear=choice.linear,
        time_step=step,
        preprocessing=preprocessing,
        n_states=choice.final.n_states,
        warm_up=choice.final.warm_up,
    )
    return Trained(fitted, list(recordings), draft.cleaned, interrupted)


def _since_launch(recording: Recording) -> Recording:
    """Without the zeros before growth set in, which would bar logarithms."""
    values = recording.values
    start = int(np.flatnonzero((values <= 0).any(axis=1)).max(initial=-1)) + 1
    if not 0 < start <= len(values) - max(start, FEWEST_LAUNCHED) or values.min() < 0:
        return recording
    if (values[:start].max(axis=0) >= LAUNCH_SHARE * values[-len(values) // 4 :].min(axis=0)).any():
        return recording
    return recording._replace(
        values=values[start:], unmeasured=recording.unmeasured[start:], start=recording.start + start
    )


@cache
def threadpools() -> ThreadpoolController:
    """Looking for the libraries takes longer than a short series' whole fit."""
    return ThreadpoolController()


def _check(history: History, specification: Specification, budget: FitBudget) -> None:
    if budget.max_time is not None:
        require_number("max_time", budget.max_time, 1e-6)
    if budget.seed is not None:
        require_count("the seed", budget.seed, 0)
    if min(history.lengths) < 2:
        shape = f", and this has one row of {history.n_targets} columns" * (history.n_targets > 1)
        raise NtdeapError(f"a series needs more than one value{shape}")
    require_count("max_weights", budget.weight_limit, history.n_targets)
    if specification.season is not None:
        require_count("season", specification.season, 1, min(history.lengths) - 1)
    if specification.states is not None:
        require_count("states", specification.states, 0, MOST_STATES)
    if specification.horizon is not None:
        require_count("horizon", specification.horizon, 1, MAX_HORIZON)


def _backtest(choice: Finalist, draft: SeriesDraft, steps: int) -> tuple[Floats, Indices]:
    """Each stage's errors from the origins up to the next stage, and the recording of each origin."""
    errors, owners, history, reach = [], [], draft.space.history, reach_of(draft.space.terms)
    first = draft.plan.cut * bool(draft.preprocessing.effects)  # the effects have seen the rows before it
    for start, end in pairwise([*(share for share in choice.stages if share >= first), 1.0]):
        origins = spaced(history.rows(reach, start, end), ORIGINS)
        paths = choice.stages[start].run(history, origins, steps)
        errors.append(forecast_errors(paths, history.outcomes(origins, steps), choice.logged))
        owners.append(history.owner[origins])
    return np.concatenate(errors), np.concatenate(owners)


def _comparison(chosen: Recursion, draft: SeriesDraft) -> dict[str, Floats]:
    """RMS errors of shape (steps, targets), all from the same held-out origins."""
    history, plan, line = draft.unadjusted, draft.plan, draft.line.stages[draft.plan.cut]
    origins = spaced(history.rows(reach_of(line.terms), plan.cut), ORIGINS)
    outcomes = history.outcomes(origins, plan.steps)
    paths = {name: draft.run(r, origins, plan.steps) for name, r in (("chosen", chosen), ("linear", line))}

    def repeat(period: int) -> Floats:
        return history.targets[origins[:, None] - period + np.arange(plan.steps) % period]

    if repeats := [repeat(period) for period in draft.periods if 1 < period <= history.before[origins].min()]:
        paths["seasonal naive"] = min(repeats, key=lambda path: log_error(path, outcomes, plan.spreads))
    paths["naive"] = repeat(1)
    scarce = np.isnan(outcomes[..., 0]).mean(axis=0) > 0.75  # an error from so few origins would mislead
    reached = int(np.append(scarce, True).argmax())
    return {
        name: rms_by_step(p, outcomes, plan.spreads)[:reached] * plan.spreads for name, p in paths.items()
    }
