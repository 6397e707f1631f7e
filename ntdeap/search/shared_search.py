"""Sharing a local search of the user's own among the workers, with one result whichever does the work."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

from ntdeap.engine.batching import batch_form
from ntdeap.engine.objective import BUILT_IN, OWN, Objective, Values
from ntdeap.parallel.generators import borrowed_generators, one_at_a_time, seed_generators
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree, rewrite


class Searched(NamedTuple):
    tree: NeuralTree
    values: Values | None  # if the search evaluated it
    n_evaluations: int
    cut_short: bool


def search_all(
    toolbox: Toolbox, objective: Objective, trees: list[NeuralTree], steps: int | None
) -> list[Any]:
    """What `toolbox.local_search` makes of each tree."""
    effort = {"steps": steps} if steps is not None and _takes_steps(toolbox.local_search) else {}
    if on_all := batch_form(toolbox.local_search):
        return [tree for (tree,) in on_all(trees, **effort)]
    search = _Search(toolbox, effort, objective.n_left / max(len(trees), 1))
    seeds, trees = [toolbox.rng.getrandbits(64) for _ in trees], list(trees)
    for places in objective.in_time(list(range(len(trees)))):
        found = toolbox.evaluator.workers.process_map(
            search, *([each[k] for k in places] for each in (trees, seeds))
        )
        for place, searched in zip(places, found, strict=True):
            trees[place] = searched.tree
            toolbox.evaluator.codec.adopt(searched.tree)
            objective.n_evaluations += searched.n_evaluations
            if searched.values and objective.is_own:
                objective.note(searched.tree, searched.values)
            if searched.cut_short:
                objective.cut_short = objective.cut_short or "evaluations"
    return trees


class _Spent(Exception):
    """A search has used its share of the evaluations."""


class _Search:
    """One call of the alias. The generators are seeded for it, and its calls of `evaluate` are counted."""

    def __init__(self, toolbox: Toolbox, effort: dict[str, int], allowance: float) -> None:
        self.toolbox, self.effort, self.allowance = toolbox, effort, allowance
        self.lineage = replace(toolbox.evaluator.lineage, population=[])
        self.is_own = toolbox.has_own_objective

    def __call__(self, tree: NeuralTree, seed: int) -> Searched:
        with one_at_a_time, borrowed_generators(), self.toolbox.evaluator.serving(self.lineage):
            seed_generators(seed)
            with _starting_with(self.toolbox.rng, seed):
                return self._counted(tree)

    def _counted(self, tree: NeuralTree) -> Searched:
        toolbox, codec, workers = self.toolbox, self.toolbox.evaluator.codec, self.toolbox.evaluator.workers
        known = {codec.encode(tree): tree.fitness.values} if self.is_own and tree.fitness.valid else {}
        evaluate, n_known, cut_short = toolbox.evaluate, len(known), False
        objective = Objective(toolbox, OWN if self.is_own else BUILT_IN)

        def counted(trial: NeuralTree) -> Values:
            if (flat := codec.encode(trial)) not in known:
                if len(known) - n_known + 1 > self.allowance:
                    raise _Spent
                with objective.judging():
                    known[flat] = tuple(evaluate(trial))
            return known[flat]

        outer = toolbox.objective, workers.alone
        toolbox.evaluate, toolbox.objective, workers.alone = counted, objective, True
        try:
            (tree,) = toolbox.local_search(tree, **self.effort)
        except _Spent:
            cut_short, weights = True, tree.fitness.weights
            ranks = {flat: [w * v for w, v in zip(weights, known[flat], strict=False)] for flat in known}
            if finite := [flat for flat in known if math.isfinite(sum(known[flat]))]:
                rewrite(tree, codec.decode(max(finite, key=ranks.__getitem__)))
        finally:
            toolbox.evaluate, (toolbox.objective, workers.alone) = evaluate, outer
        values = known.get(codec.encode(tree))
        return Searched(
            tree, values if values and math.isfinite(sum(values)) else None, len(known) - n_known, cut_short
        )


@contextmanager
def _starting_with(rng: Random, seed: int) -> Iterator[None]:
    """Seed a generator for a while, and make its first draw of 64 bits that very seed.

    Our local searches draw just that, so one inside a wrapper takes the steps that it takes in a batch.
    """

    def first(n_bits: int) -> int:
        del vars(rng)["getrandbits"]
        return seed if n_bits == 64 else rng.getrandbits(n_bits)

    state = rng.getstate()
    rng.seed(seed)
    vars(rng)["getrandbits"] = first
    try:
        yield
    finally:
        vars(rng).pop("getrandbits", None)
        rng.setstate(state)


def _takes_steps(operator: Callable[..., Any]) -> bool:
    parameters = inspect.signature(operator).parameters.values()
    return any(
        parameter.name == "steps" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters
    )
