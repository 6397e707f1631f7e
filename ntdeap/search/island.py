"""One island between migrations: a task whose result depends only on its arguments.

The toolbox reaches each worker once. An island's state travels as bytes, which the root passes on unopened.
"""

import math
import pickle
import random
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from ntdeap.core.registry import installed, load_activation, register_activation
from ntdeap.engine.objective import BUILT_IN, Values
from ntdeap.kernels.jit import running_seconds
from ntdeap.operators.by_value import best_by_size, improving
from ntdeap.parallel.generators import borrowed_generators, one_at_a_time, seed_generators
from ntdeap.parallel.portable import ValuePickler
from ntdeap.search.island_pickles import WithData, dump_state, load_state
from ntdeap.search.single import Budget, Single
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree
from ntdeap.trees.nodes import remember_activation

N_MIGRANTS = 5
LOCAL_REASONS = ("stalled", "variance")  # an immigrant may set such an island going again


class Migrant(NamedTuple):
    flat: bytes
    values: Values | None  # under the user's own objective, which is then not asked again


class Order(NamedTuple):
    state: bytes | int  # a seed, at first
    n_generations: int  # the length that its logbook should reach
    budget: Budget  # this island's share; the time counts from when the task begins
    immigrants: dict[str, list[Migrant]]  # for each breeder
    is_own: bool


class Report(NamedTuple):
    state: bytes
    rows: list[dict[str, Any]]  # the new ones of its logbook
    emigrants: dict[str, list[Migrant]]
    leaders: list[Migrant]  # its answer so far, and then the front of its hall of fame
    n_evaluations: int
    is_own: bool
    reason: str | None
    cut_short: str | None
    seconds: float


class Blueprint:
    """What all the islands share. It lends each task a toolbox that no other task is using."""

    def __init__(self, toolbox: Toolbox, size: int, start: list[NeuralTree]) -> None:
        self.digest, self.size = f"islands {uuid.uuid4()}", size
        self.runs_users_code = toolbox.is_customised
        self._first_state = ValuePickler.dumps(
            (_attributes(toolbox.evaluator.fitness), toolbox.library.blocks)
        )
        self._idle, self._pickled = [(toolbox, start)], b""
        self._activations = {
            name: None if name in installed("activation") else load_activation(name)
            for name in (*toolbox.pset.activations, *toolbox.evaluator.dispatcher.activations)
        }

    def copy_toolbox(self) -> None:
        """From now on, tasks get copies."""
        self._pickled = WithData.dumps((self._idle[0], self._activations))
        self._idle = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": [], "_activations": {}}

    @contextmanager
    def lend(self) -> Iterator[tuple[Toolbox, list[NeuralTree]]]:
        try:
            toolbox, start = self._idle.pop()
        except IndexError:
            (toolbox, start), activations = pickle.loads(self._pickled)
            for name, activation in activations.items():
                remember_activation(name)
                if activation:
                    register_activation(name, activation)
        workers = toolbox.evaluator.workers
        was_alone, workers.alone = workers.alone, True
        try:
            yield toolbox, start
        finally:
            workers.alone = was_alone
            self._idle.append((toolbox, start))

    def open(self, toolbox: Toolbox, start: list[NeuralTree], state: bytes | int) -> Single:
        """Give a toolbox an island's generator, variant and library, and return the island."""
        if isinstance(state, int):
            variant, blocks = pickle.loads(self._first_state)
            _install(toolbox, random.Random(state).getstate(), variant, blocks)
            return Single.begun(toolbox, self.size, start)
        run, *shared = load_state(state, toolbox)
        _install(toolbox, *shared)
        return Single(run, self.size, start)


def work(blueprint: Blueprint, orders: Sequence[Order]) -> list[Report]:
    """The job that workers run."""
    with blueprint.lend() as (toolbox, start), ExitStack() as stack:
        if blueprint.runs_users_code:  # DEAP's stock operators draw from the global generator
            stack.enter_context(one_at_a_time)
            stack.enter_context(borrowed_generators())
        return [_follow(order, blueprint, toolbox, start) for order in orders]


def _follow(order: Order, blueprint: Blueprint, toolbox: Toolbox, start: list[NeuralTree]) -> Report:
    started = running_seconds()
    if blueprint.runs_users_code and isinstance(order.state, int):
        seed_generators(order.state)
    island = blueprint.open(toolbox, start, order.state)
    run, n_rows = island.run, len(island.logbook)
    if order.is_own and not run.objective.is_own:
        run.attempt(run.go_over)
    reason = island.stop_reason(order.budget)
    if run.objective.is_stale and reason in (None, *LOCAL_REASONS):
        run.attempt(run.refresh)
        order = order._replace(
            immigrants={
                name: [m._replace(values=None) for m in group] for name, group in order.immigrants.items()
            }
        )
    for name in [each.breeder for each in run.lineages] if reason in (None, *LOCAL_REASONS) else ():
        # A lineage that is about to start afresh is left to do so.
        if any(each.breeder == name and each.population for each in run.lineages):
            trees = receive(island, order.immigrants.get(name, ()))
            island.admit(name, trees)
            for lineage in (each for each in run.lineages if each.breeder == name):
                with toolbox.evaluator.serving(lineage):
                    lineage.population = [*lineage.population, *toolbox.allowed(trees)]
    while len(island.logbook) < order.n_generations and reason in (None, *LOCAL_REASONS):
        seed = toolbox.rng.getrandbits(64)
        if blueprint.runs_users_code:
            seed_generators(seed)
        reason = island.stop_reason(order.budget) if island.advance(order.budget, started) else "time"
    return report_on(island, n_rows, reason)._replace(seconds=running_seconds() - started)


def receive(island: Single, migrants: Sequence[Migrant]) -> list[NeuralTree]:
    """The migrants as trees, which the island need not evaluate again."""
    distinct, objective = dict(migrants), island.run.objective
    trees = [NeuralTree(island.toolbox.evaluator.codec.decode(flat)) for flat in distinct]
    for tree, values in zip(trees, distinct.values(), strict=True):
        if values or objective.kind == BUILT_IN:  # its own island has evaluated it
            objective.note(tree, values)
    return trees


def report_on(island: Single, n_rows: int, reason: str | None) -> Report:
    run, toolbox = island.run, island.toolbox
    evaluator, is_own = toolbox.evaluator, run.objective.is_own

    def packed(trees: Sequence[NeuralTree]) -> list[Migrant]:
        return [
            Migrant(evaluator.codec.encode(tree), tree.fitness.values if is_own else None) for tree in trees
        ]

    emigrants = {}
    for lineage in run.lineages:
        with evaluator.serving(lineage):
            run.attempt(lambda trees=lineage.population: run.assign_fitness(trees))  # type: ignore[misc]
            niches = best_by_size(lineage.population, evaluator, toolbox.limits)
        front = improving([niche[0] for niche in niches.values()])
        # The fittest, and smaller ones spread along the front.
        places = [math.ceil(len(front) * k / N_MIGRANTS) - 1 for k in range(N_MIGRANTS, 0, -1)]
        emigrants[lineage.breeder] = packed([front[place] for place in places if front])
    leaders = packed(
        [run.best, *(improving(run.fittest) or [e.tree for e in run.hall.leading.archive.front()])]
    )
    shared = toolbox.rng.getstate(), _attributes(evaluator.fitness), toolbox.library.blocks
    state = dump_state((run, *shared), toolbox)
    counts = island.n_evaluations, is_own
    return Report(state, island.logbook[n_rows:], emigrants, leaders, *counts, reason, island.cut_short, 0.0)


def _attributes(variant: Any) -> dict[str, Any]:
    return getattr(variant, "__dict__", {})


def _install(toolbox: Toolbox, rng_state: Any, variant: dict[str, Any], blocks: Any) -> None:
    toolbox.rng.setstate(rng_state)
    _attributes(toolbox.evaluator.fitness).clear()  # the last island may have added some
    _attributes(toolbox.evaluator.fitness).update(variant)
    toolbox.library.blocks = blocks
