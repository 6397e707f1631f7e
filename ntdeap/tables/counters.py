"""A count of the rows gives the target away where the table was sorted by it, as a ranking is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.tables.columns import InputRule
from ntdeap.tables.dates import FIRST_YEAR, LAST_YEAR
from ntdeap.tables.inputs import encode
from ntdeap.tables.kinds import FEW, names_an_axis
from ntdeap.tables.table import Table

RANKS = "the target's ranks"
ROUGHNESS = 0.25  # sorted random values have about 0.4, and a smooth curve has 0
CHANCE = 0.01
MOST_CELLS = 1_000_000  # of the other inputs, that are compared with a count


def holds_ranks(table: Table, rule: InputRule, rules: Sequence[InputRule], rows: Any, y: Floats) -> bool:
    """Whether the rule's column counts the rows in the order of a target, and is no cause of that order.

    A step or a dose may also run from 1 to n as the target rises. But then the target rises smoothly, or the
    other inputs know nothing of it.
    """
    if rule.level is not None or rule.unit or len(y) <= FEW or names_an_axis(rule.column):
        return False
    whole = table.numbers(rule.column, rule.spellings)
    first = whole.min()
    starts_a_count = first >= 0 and first % 100 in (0, 1) and not FIRST_YEAR <= first < LAST_YEAR
    if not starts_a_count or (np.diff(np.sort(whole)) != 1).any():
        return False
    order = np.argsort(whole[rows])
    count, rows = whole[rows][order], np.arange(table.n_rows)[rows][order]
    if not any(_is_sorted_noise(count, target[order]) for target in y.reshape(len(y), -1).T):
        return False
    others = [other for other in rules if other is not rule]
    some = slice(None, None, min(len(rows) * len(others) // MOST_CELLS, len(rows) // 100) + 1)
    return bool(others) and _foretell(encode(table, others, rows=rows[some]), count[some])


def _is_sorted_noise(count: Floats, target: Floats) -> bool:
    """Whether the target only rises or only falls, by steps that are unlike their neighbours."""
    steps = np.diff(target) / np.diff(count)
    if steps.min() < 0 < steps.max() or not steps[1:-1].any():
        return False
    own, beside = np.abs(steps[1:-1]), np.sqrt(steps[2:] * steps[:-2])
    moves = own + beside > 0
    return bool(np.median(np.abs(own - beside)[moves] / (own + beside)[moves]) > ROUGHNESS)


def _foretell(inputs: Floats, count: Floats) -> bool:
    """Whether any input goes with the count more closely than chance explains."""
    from scipy.special import stdtrit

    spreads = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)
    correlations = (
        (count - count.mean()) @ (inputs - inputs.mean(axis=0)) / spreads / count.std() / len(count)
    )
    t = stdtrit(len(count) - 2, CHANCE / 2 / len(correlations))
    return bool(np.abs(correlations).max() > abs(t) / math.sqrt(len(count) - 2 + t * t))
