"""One island between migrations: a task whose result depends only on its arguments.

The toolbox reaches each worker once. An island's state travels as bytes, which the root passes on unopened.
"""

import math
import pickle
import random
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from ntdeap.core.registry import installed, load_activation, register_activation
from ntdeap.engine.objective import BUILT_IN, Values
from ntdeap.kernels.jit import running_seconds
from ntdeap.operators.by_value import best_by_size, improving
from ntdeap.parallel.generators import borrowed_generators, one_at_a_time, seed_generators
from ntdeap.search.island_pickles import StateReader, StateWriter, WithData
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
    seconds: float = 0.0


class Blueprint:
    """What all the islands share. It lends each task a toolbox that no other task is using."""

    def __init__(self, toolbox: Toolbox, size: int, start: list[NeuralTree]) -> None:
        self.digest, self.size, self._idle = f"islands {uuid.uuid4()}", size, [toolbox]
        self.runs_users_code = any(part not in toolbox.made for part in toolbox.parts())
        self._beginning = StateWriter(toolbox).pickled((start, *_held_by(toolbox)[1:]))

    def copy_toolbox(self) -> None:
        """From now on, tasks get copies. A worker may not have run the script that registered activations."""
        (toolbox,) = self._idle
        names = *toolbox.pset.activations, *toolbox.evaluator.dispatcher.activations
        own = {name: load_activation(name) for name in names if name not in installed("activation")}
        self._pickled, self._idle = WithData.dumps((toolbox, names, own)), []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    @contextmanager
    def lend(self) -> Iterator[Toolbox]:
        try:
            toolbox = self._idle.pop()
        except IndexError:
            toolbox, names, own = pickle.loads(self._pickled)
            for name in names:
                remember_activation(name)
                if name in own:
                    register_activation(name, own[name])
        workers = toolbox.evaluator.workers
        was_alone, workers.alone = workers.alone, True
        try:
            yield toolbox
        finally:
            workers.alone = was_alone
            self._idle.append(toolbox)

    def open(self, toolbox: Toolbox, state: bytes | int) -> Single:
        """Give a toolbox an island's generator, variant and library, and return the island."""
        if isinstance(state, int):
            start, *held = StateReader(self._beginning, toolbox).load()
            _install(toolbox, random.Random(state).getstate(), *held)
            return Single(toolbox, self.size, start, Budget())
        island, *held = StateReader(state, toolbox).load()
        _install(toolbox, *held)
        return island


def work(blueprint: Blueprint, orders: Sequence[Order]) -> list[Report]:
    """The job that workers run. DEAP's stock operators draw from the global generator."""
    guard = borrowed_generators() if blueprint.runs_users_code else nullcontext()
    with blueprint.lend() as toolbox, one_at_a_time if blueprint.runs_users_code else nullcontext(), guard:
        return [_follow(order, blueprint, toolbox) for order in orders]


def _follow(order: Order, blueprint: Blueprint, toolbox: Toolbox) -> Report:
    started = running_seconds()
    if blueprint.runs_users_code and isinstance(order.state, int):
        seed_generators(order.state)
    island = blueprint.open(toolbox, order.state)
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
    state = StateWriter(toolbox).pickled((island, *_held_by(toolbox)))
    return Report(state, rows, emigrants, leaders, island.n_evaluations, is_own, reason, island.cut_short)


def _held_by(toolbox: Toolbox) -> tuple[Any, ...]:
    """The parts of an island's state that are on the toolbox."""
    return toolbox.rng.getstate(), getattr(toolbox.evaluator.fitness, "__dict__", {}), toolbox.library.blocks


def _install(toolbox: Toolbox, rng_state: Any, variant: dict[str, Any], blocks: Any) -> None:
    attributes = getattr(toolbox.evaluator.fitness, "__dict__", {})
    attributes.clear()  # the last island may have added some
    attributes.update(variant)
    toolbox.rng.setstate(rng_state)
    toolbox.library.blocks = blocks
