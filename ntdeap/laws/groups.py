"""Laws of many inputs that are a power law times a curve of one product of them, as most in physics are."""

from dataclasses import replace
from itertools import product

import numpy as np

from ntdeap.algebra.forms import Power, Sum, Term
from ntdeap.core.problem import Floats
from ntdeap.laws.fitting import NEAR_HALF
from ntdeap.laws.small_forms import small_forms
from ntdeap.laws.table import SurveyRows

MOST_INPUTS, MOST_WITH_SQUARES = 7, 4
ROWS, FEWEST_ROWS, FORM_ROWS = 512, 40, 128
CACHED_GROUPS = 16  # whose tables stay in the cache
RECHECKED = 6  # products whose fit is made robust
# The share of a bare power law's misfit that a curve may leave in runs of so many rows. Long ones tame noise.
GAINS = {2: 0.4, 16: 0.95}


def grouped_forms(table: SurveyRows, activations: frozenset[int]) -> list[Sum]:
    """Small forms in the product along which the rest is smooth."""
    columns, few = table.inputs.quantities, table.head(FORM_ROWS)
    if not 1 < len(columns) <= MOST_INPUTS or not (found := _best_group(table.head(ROWS), columns)):
        return []
    group, outside = ([_power(table, c, e) for c, e in zip(columns, row, strict=True) if e] for row in found)
    if not np.isfinite(rest := few.target / few.values(outside)).all():
        return []
    few = few._replace(target=rest, weights=few.weights * np.abs(few.values(outside)))
    curves = small_forms(few, [group], activations, share=0.5)
    return [Sum([Term([*map(replace, outside), curve], 1.0, False)]) for curve in curves]


def _power(table: SurveyRows, column: int, exponent: float) -> Power:
    half = round(2 * exponent) / 2
    if abs(exponent - half) < NEAR_HALF or not table.inputs.positive[column]:
        return table.power(column, half if table.inputs.positive[column] else round(exponent))
    return table.power(column, exponent, free=True)


def _best_group(table: SurveyRows, columns: list[int]) -> tuple[list[float], list[float]] | None:
    """The exponents of the product, and of the power law.

    Rows that are neighbours along the right product share the curve's value, so the differences of their
    logarithms are linear in those of the inputs, whatever the curve is.
    """
    values = np.vstack([table.columns[columns], table.target])
    values = values[:, values.all(axis=0)]
    if values.shape[1] < FEWEST_ROWS:
        return None
    logs, sizes = np.log(np.abs(values)).T, np.abs(values[-1])
    trust = sizes / (sizes + np.median(sizes))  # noise swamps the logarithm of a small value
    choices = (0, 1, -1, 2, -2) if len(columns) <= MOST_WITH_SQUARES else (0, 1, -1)
    groups = np.array(list(product(choices, repeat=len(columns)))[1:])
    leads = groups[range(len(groups)), (groups != 0).argmax(1)]
    groups = groups[(np.gcd.reduce(groups, axis=1) == 1) & (leads > 0)]
    signs = 1 - 2 * (groups @ (values[:-1] < 0) % 2)
    orders = np.argsort(signs * np.exp(groups @ logs[:, :-1].T), axis=1)
    orders = np.vstack([orders, np.arange(len(logs))])  # the rows' own order is random, which allows no curve
    for width, gain in GAINS.items():
        parts = np.split(orders[:-1], range(CACHED_GROUPS, len(groups), CACHED_GROUPS))
        rough = np.concatenate([_fit(_steps(logs, trust, part, width), 1)[0] for part in parts])
        best = [*np.argsort(rough)[:RECHECKED], -1]
        misfits, exponents = _fit(_steps(logs, trust, orders[best], width), 6)
        if misfits[place := int(misfits.argmin())] < gain * misfits[-1]:
            break
    else:
        return None
    # Any power of the product may move into the curve. It takes the one that leaves the fewest inputs.
    group, outside = groups[best[place]], exponents[place]
    pivot = np.where(group != 0, np.abs(group), np.inf).argmin()
    outside = outside - outside[pivot] / group[pivot] * group
    shifts = (outside + power * group for power in (0, 1, -1, 2, -2, 3, -3))
    return group.tolist(), min(shifts, key=lambda row: (np.abs(row) > NEAR_HALF).sum()).tolist()


def _steps(logs: Floats, trust: Floats, orders: np.ndarray, width: int) -> Floats:
    """For each order of the rows, a table of their trusted deviations from the mean of their run."""
    runs = orders[:, : len(logs) // width * width].reshape(len(orders), -1, width).swapaxes(1, 2)
    values, trusts = logs.T.take(runs, axis=1), trust.take(runs)  # numpy is quick along a long last axis
    values -= (values * trusts**2).sum(axis=2, keepdims=True) / (trusts**2).sum(axis=1, keepdims=True)
    return np.moveaxis((values * trusts).reshape(len(values), len(orders), -1), 0, -1)


def _fit(steps: Floats, n_rounds: int) -> tuple[Floats, Floats]:
    """For each table of steps, the mean miss of its last column's fit on the others, and their slopes."""
    weighted, ridge = steps, 1e-9 * np.eye(steps.shape[2] - 1)
    for _ in range(n_rounds):
        gram = weighted.swapaxes(1, 2) @ steps
        slopes = np.linalg.solve(
            gram[:, :-1, :-1] + ridge * (1 + gram.max(axis=(1, 2), keepdims=True)), gram[:, :-1, -1:]
        )
        misses = np.abs(steps[:, :, -1:] - steps[:, :, :-1] @ slopes)
        weighted = steps / (misses + misses.mean(axis=1, keepdims=True) / 4 + 1e-9) if n_rounds > 1 else steps
    return misses.mean(axis=(1, 2)), slopes[:, :, 0]
