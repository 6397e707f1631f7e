"""Simple rules that no forecast should lose to: a repeat of the last cycle, a drift and a growth curve."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.forecasting.autoregression import Finalist, Plan
from ntdeap.forecasting.forms import Space
from ntdeap.forecasting.history import History, Lag, reach_of
from ntdeap.forecasting.recursion import Recursion, diverges
from ntdeap.trees import Input, pi, sigma


def simple_rules(
    space: Space, plan: Plan, periods: Collection[int], shares: Sequence[float]
) -> Iterator[Finalist]:
    """Each is fitted on the rows before each of the `shares`. They read lags among the `periods` only."""
    history, reach = space.history, reach_of(space.terms)
    places, is_alone = history.share(reach), len(history.names) == history.n_targets
    longest = history.before[history.rows(reach, plan.cut)].min()
    # Outside inputs may rest for a while, and a rule that only carries on would then seem to explain them.
    for period, drifts in product(sorted(periods), (False, True)):
        if period <= longest and (period > 1 or is_alone):
            stages = {end: _repeat(history, period, (places < end) & drifts) for end in (*shares, 1.0)}
            yield Finalist(stages.pop(1.0), stages, False, True)
    for degree in (1, 2) if 1 in periods and len(history.names) == 1 else ():
        final, earlier = (_growth(history, degree, places < end) for end in (1.0, plan.cut))
        if degree == 1 or not diverges(final, history, plan.horizon, False):
            yield Finalist(final, {plan.cut: earlier}, False, False, True)


def _repeat(history: History, period: int, drifting: np.ndarray) -> Recursion:
    """The value one period before, with the median change over a period among the `drifting` rows."""
    rows = np.flatnonzero(drifting & (history.before >= period))
    changes = history.targets[rows] - history.targets[rows - period]
    drifts: Floats = np.median(changes, axis=0) if len(rows) else np.zeros(history.n_targets)
    space = Space(history, tuple(Lag(column, period) for column in range(history.n_targets)))
    parts = zip(np.eye(history.n_targets), drifts, strict=True)
    sums = [sigma(*space.leaves(own, free=False), bias=drift, free_bias=bool(drift)) for own, drift in parts]
    return Recursion(space.model(sums), space.terms)


def _growth(history: History, degree: int, seen: np.ndarray) -> Recursion:
    """A change one way that is a polynomial of the level: exponential growth, or Bass's S curve.

    The level is regressed on the running sums of its powers, in which noise averages out.
    """
    space, values = Space(history, (Lag(0, 1),)), history.targets[seen, 0]
    centre, scale, tables = values.mean(), values.std() or 1.0, []
    for rows in history.recordings:
        levels = (history.targets[rows][seen[rows]] - centre) / scale
        powers = levels ** np.arange(degree + 1)
        table = np.hstack([powers.cumsum(axis=0) - powers, levels])
        tables.append(table - table.mean(axis=0))
    table = np.vstack(tables)
    sign = np.sign(values[-1] - values[0]) or 1.0
    constant, slope, *bends = sign * scale * np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    level = Input(0, 1.0, space.input_names[0], centre, scale, free_weight=False)
    squares = [pi(level, level, weight=bend) for bend in bends]
    linear = level.replace(weight=slope, free_weight=True)
    change = sigma(linear, *squares, bias=constant, activation="relu", weight=sign, free_weight=False)
    return Recursion(
        space.model([sigma(*space.leaves(np.ones(1), False), change, free_bias=False)]), space.terms
    )
