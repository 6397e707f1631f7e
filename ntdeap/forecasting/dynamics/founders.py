"""The classical models of system identification, from which the search for free runs starts."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from ntdeap.fitting import costs
from ntdeap.fitting.subsets import best_subsets
from ntdeap.forecasting.dynamics.system import Nodes, System, Variables
from ntdeap.forecasting.history import Lag
from ntdeap.trees import pi, sigma

ORDERS = 1, 2, 3, 4, 6, 8, 12  # of the linear systems
MOST_ROWS = 4000
MOST_FACTORS = 24  # the lags that may be multiplied, and the terms of a quadratic system
FARTHEST_ORIGIN = 10  # in deviations
ROUNDING = 1e-11  # a smaller weight of standardised values is 0
BEND = 0.67  # where a hinge starts out: at a quartile
N_CASCADES = 12


def regressions(variables: Variables) -> Iterator[System]:
    """Least-squares fits of one step: linear ones of several orders, and sparse ones with products or
    with hinges, which make up dead zones and saturations."""
    plan, centres, scales = variables.plan, variables.centres, variables.scales
    rows, columns = plan.rows(end=plan.cut, most=MOST_ROWS), [term.column for term in plan.terms]
    X, y = plan.lags(rows) / scales[columns], plan.history.targets[rows] / scales[: variables.n_targets]
    y, means = y - (centres / scales)[: variables.n_targets], (centres / scales)[columns]
    ranks = [sum(t.column == column and 0 < t.lag <= lag for t in plan.terms) for column, lag in plan.terms]
    # A law's factors count from 0, where that is near enough to be their true origin.
    origins = np.where(np.abs(means) < FARTHEST_ORIGIN, 0, means)
    parts: list[Nodes] = [[variables.leaf(term)] for term in plan.terms]
    factors = [sigma(leaf, bias=x, free_bias=False) for leaf, x in zip(parts, means - origins, strict=True)]
    recent = np.argsort(ranks, kind="stable")[:MOST_FACTORS].tolist()
    pairs, hinges = list(combinations_with_replacement(recent, 2)), list(product(recent, (1.0, -1.0)))
    parts += [pi(factors[a], factors[b]) for a, b in pairs]
    parts += [sigma(parts[k][0].replace(weight=side), activation="relu", bias=-BEND) for k, side in hinges]
    bent = [np.maximum(side * (X[:, k] - means[k]) - BEND, 0) for k, side in hinges]
    values = np.column_stack([X - means, (X - origins)[:, pairs].prod(axis=2), *bent])

    def fitted(target: np.ndarray, used: list[int]) -> Nodes:
        *weights, bias = np.linalg.lstsq(np.insert(values[:, used], len(used), 1, axis=1), target, 1e-10)[0]
        terms = [(parts[k], x) for k, x in zip(used, weights, strict=True) if abs(x) > ROUNDING]
        linked = ([top.replace(weight=x, free_weight=True), *rest] for (top, *rest), x in terms)
        return sigma(*linked, bias=bias)

    def sparse(target: np.ndarray, offered: np.ndarray) -> Nodes:
        centred, prices = (
            (values - values.mean(axis=0))[:, offered],
            np.full(len(offered), costs.FREE_RUN_WEIGHT),
        )
        return fitted(
            target, offered[best_subsets(centred, target - target.mean(), prices, len(y), most)[0]].tolist()
        )

    for order in np.unique(np.minimum(ORDERS, max(ranks))):
        yield [fitted(target, np.flatnonzero(order >= ranks).tolist()) for target in y.T]
    if (most := min(plan.max_weights // len(y.T) - 1, MOST_FACTORS)) > 1:
        lines, products, bends = np.split(np.arange(len(parts)), [len(columns), len(parts) - len(hinges)])
        for curves in products, bends:
            yield [sparse(target, np.append(lines, curves)) for target in y.T]


def cascades(variables: Variables, random: np.random.Generator) -> Iterator[System]:
    """Each target lags behind a hidden store that an input fills. A store may spill when full or empty."""
    leaf, latest = variables.leaf, {term.column: term for term in reversed(variables.plan.terms)}
    for number in range(N_CASCADES if variables.states else 0):
        level, (leak, lag) = Lag(variables.states[0], 1), 0.5 ** random.uniform(1, 6, 2)
        source = latest[int(random.integers(variables.n_targets, variables.plan.history.n_measured))]
        inflow = leaf(source).replace(weight=variables.unit_gain(np.array([1, leak - 1]), source.column))
        store: list[Any] = [leaf(level, 1 - leak), inflow]
        drive: list[Any] = [leaf(level._replace(lag=0), 0.0)]
        side, brim = (-1.0) ** number, random.uniform(0.3, 1.5)
        if number > 1:
            top, excess = sigma(leaf(level).replace(weight=side), activation="relu", bias=-brim, weight=0.0)
            store.append([top.replace(weight=-side / 2), excess])
            drive.append([top, excess])
        targets = [sigma(leaf(latest[k], 1 - lag), *drive, bias=0.0) for k in range(variables.n_targets)]
        yield [*targets, sigma(*store)]
