"""One island between migrations: a task whose result depends only on its arguments."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from ntdeap.engine.objective import BUILT_IN, Values
from ntdeap.kernels.jit import running_seconds
from ntdeap.operators.by_value import best_by_size, improving
from ntdeap.parallel.generators import borrowed_generators, one_at_a_time, seed_generators
from ntdeap.search.island_pickles import Blueprint, dump_island, load_island
from ntdeap.search.single import Budget, Single
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree

N_MIGRANTS = 5
LOCAL_REASONS = ("stalled", "variance")  # an immigrant may set such an island going again


class Migrant(NamedTuple):
    flat: bytes
    values: Values | None  # under the user's own objective, which is then not asked again


class Order(NamedTuple):
    state: bytes
    n_generations: int  # the length that its logbook should reach
    budget: Budget  # this island's share; the time counts from when the task begins
    immigrants: dict[str, list[Migrant]]  # for each breeder
    is_own: bool


class Report(NamedTuple):
    state: bytes
    rows: list[dict[str, Any]]  # the new ones of its logbook
    emigrants: dict[str, list[Migrant]]
    leaders: list[Migrant]  # its answer so far, and then the front of its hall of fame
    n_evaluations: int = 0
    is_own: bool = False
    reason: str | None = None
    cut_short: str | None = None
    seconds: float = 0.0


def work(blueprint: Blueprint, orders: Sequence[Order]) -> list[Report]:
    """The job that workers run. DEAP's stock operators draw from the global generator."""
    with blueprint.lend() as toolbox, ExitStack() as stack:
        if blueprint.runs_users_code:
            stack.enter_context(one_at_a_time)
            stack.enter_context(borrowed_generators())
        return [_follow(order, blueprint, toolbox) for order in orders]


def _follow(order: Order, blueprint: Blueprint, toolbox: Toolbox) -> Report:
    started = running_seconds()
    island = load_island(order.state, toolbox)
    island.budget, n_rows = order.budget, len(island.logbook)
    if order.is_own and not island.objective.is_own:
        island.attempt(island.go_over)
    if (reason := island.stop_reason()) in (None, *LOCAL_REASONS):
        _welcome(island, order.immigrants)
    while len(island.logbook) < order.n_generations and reason in (None, *LOCAL_REASONS):
        seed = toolbox.rng.getrandbits(64)
        if blueprint.runs_users_code:
            seed_generators(seed)
        reason = island.stop_reason() if island.advance(started) else "time"
    return report_on(island, n_rows, reason)._replace(seconds=running_seconds() - started)


def _welcome(island: Single, immigrants: dict[str, list[Migrant]]) -> None:
    if has_moved := island.objective.is_stale:
        island.attempt(island.refresh)
    for lineage in list(island.lineages):
        if lineage.population and lineage in island.lineages:  # one that is about to start afresh may do so
            group = immigrants.get(lineage.breeder, ())
            trees = receive(island, [each._replace(values=None) if has_moved else each for each in group])
            island.take_in(lineage.breeder, trees)
            with island.toolbox.evaluator.serving(lineage):
                lineage.population = [*lineage.population, *island.toolbox.allowed(trees)]


def receive(island: Single, migrants: Sequence[Migrant]) -> list[NeuralTree]:
    """The migrants as trees, which the island need not evaluate again."""
    distinct, objective = dict(migrants), island.objective
    trees = [NeuralTree(island.toolbox.evaluator.codec.decode(flat)) for flat in distinct]
    for tree, values in zip(trees, distinct.values(), strict=True):
        if values or objective.kind == BUILT_IN:  # its own island has evaluated it
            objective.note(tree, values)
    return trees


def report_on(island: Single, n_rows: int, reason: str | None) -> Report:
    toolbox, evaluator, is_own = island.toolbox, island.toolbox.evaluator, island.objective.is_own

    def packed(tree: NeuralTree) -> Migrant:
        return Migrant(evaluator.codec.encode(tree), tree.fitness.values if is_own else None)

    emigrants = {}
    for lineage in island.lineages:
        with evaluator.serving(lineage):
            island.attempt(partial(island.assign_fitness, lineage.population))
            niches = best_by_size(lineage.population, evaluator, toolbox.limits)
        front = improving([niche[0] for niche in niches.values()])
        # The fittest, and smaller ones spread along the front.
        places = [math.ceil(len(front) * k / N_MIGRANTS) - 1 for k in range(N_MIGRANTS, 0, -1)]
        emigrants[lineage.breeder] = [packed(front[place]) for place in places if front]
    front = improving(island.fittest) or [entry.tree for entry in island.hall.leading.archive.front()]
    leaders, rows = list(map(packed, [island.best, *front])), island.logbook[n_rows:]
    state = dump_island(island)
    return Report(state, rows, emigrants, leaders, island.n_evaluations, is_own, reason, island.cut_short)
