"""Sharing a local search of the user's own among the workers, with one result whichever does the work."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import mul
from random import Random
from typing import Any

from ntdeap.engine.batching import batch_form
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.objective import BUILT_IN, OWN, Objective, Values
from ntdeap.parallel.generators import borrowed_generators, one_at_a_time, seed_generators
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree, rewrite


def search_all(toolbox: Toolbox, objective: Objective, trees: list[Any], steps: int | None) -> list[Any]:
    """What `toolbox.local_search` makes of each tree."""
    parameters = () if steps is None else inspect.signature(toolbox.local_search).parameters.values()
    takes_steps = any(each.name == "steps" or each.kind is each.VAR_KEYWORD for each in parameters)
    effort = {"steps": steps} if takes_steps else {}
    if on_all := batch_form(toolbox.local_search):
        return [tree for (tree,) in on_all(trees, **effort)]
    evaluator, allowance = toolbox.evaluator, objective.n_left / max(len(trees), 1)
    search = partial(
        _search, toolbox, replace(evaluator.lineage, population=[]), objective.is_own, effort, allowance
    )
    results = []
    for part in objective.in_time([(tree, toolbox.rng.getrandbits(64)) for tree in trees]):
        found = evaluator.workers.process_map(search, *zip(*part, strict=True))
        for tree, values, count, work, is_spent in found:
            evaluator.lineage.work += work
            results.append(tree)
            evaluator.codec.adopt(tree)
            objective.n_evaluations += count
            if objective.is_own and values and math.isfinite(sum(values)):
                objective.note(tree, values)
            if is_spent:
                objective.cut_short = objective.cut_short or "evaluations"
    return results + trees[len(results) :]


class _Spent(Exception):
    """A search has used its share of the evaluations."""


def _search(
    toolbox: Toolbox, lineage: Lineage, is_own: bool, effort: Any, allowance: float, tree: Any, seed: int
) -> tuple[NeuralTree, Values | None, int, float, bool]:
    """One call of the alias: the tree, any known values, the evaluations and work, and if they ran out."""
    codec, workers, lineage = toolbox.evaluator.codec, toolbox.evaluator.workers, replace(lineage, work=0.0)
    known = {codec.encode(tree): tree.fitness.values} if is_own and tree.fitness.valid else {}
    objective, n_known, is_spent = Objective(toolbox, OWN if is_own else BUILT_IN), len(known), False

    def counted(trial: NeuralTree) -> Values:
        if (flat := codec.encode(trial)) not in known:
            if len(known) - n_known + 1 > allowance:
                raise _Spent
            with objective.judging():
                known[flat] = tuple(evaluate(trial))
        return known[flat]

    with one_at_a_time, borrowed_generators(), toolbox.evaluator.serving(lineage), _seeded(toolbox.rng, seed):
        evaluate, outer = toolbox.evaluate, (toolbox.objective, workers.alone)
        toolbox.evaluate, toolbox.objective, workers.alone = counted, objective, True
        try:
            (tree,) = toolbox.local_search(tree, **effort)
        except _Spent:
            is_spent, weights = True, tree.fitness.weights
            if finite := [flat for flat in known if math.isfinite(sum(known[flat]))]:
                rewrite(tree, codec.decode(max(finite, key=lambda flat: [*map(mul, weights, known[flat])])))
        finally:
            toolbox.evaluate, (toolbox.objective, workers.alone) = evaluate, outer
    return tree, known.get(codec.encode(tree)), len(known) - n_known, lineage.work, is_spent


@contextmanager
def _seeded(rng: Random, seed: int) -> Iterator[None]:
    """Seed the global generators and, for a while, `rng`. Make its first draw of 64 bits that very seed.

    Our local searches draw just that, so one inside a wrapper takes the steps that it takes in a batch.
    """

    def first(n_bits: int) -> int:
        del vars(rng)["getrandbits"]
        return seed if n_bits == 64 else rng.getrandbits(n_bits)

    state = rng.getstate()
    seed_generators(seed)
    rng.seed(seed)
    vars(rng)["getrandbits"] = first
    try:
        yield
    finally:
        vars(rng).pop("getrandbits", None)
        rng.setstate(state)
