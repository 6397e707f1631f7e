"""What every DEAP loop expects of a toolbox: evaluating, mapping, cloning and compiling."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.core.problem import Floats, Problem
from ntdeap.core.score import WORST
from ntdeap.core.simulation import Simulation
from ntdeap.engine.batching import Batched, apply_all, batch_form
from ntdeap.engine.evaluation import Evaluator
from ntdeap.errors import NtdeapError, require_count
from ntdeap.model.function import TreeFunction
from ntdeap.model.prediction import predict
from ntdeap.parallel.workers import Workers
from ntdeap.trees import Input, NeuralTree, Node


@Batched
def evaluate(individuals: Sequence[NeuralTree], evaluator: Evaluator) -> list[tuple[float, ...]]:
    return evaluator.evaluate_all(individuals)


def evaluate_all(individuals: Iterable[NeuralTree], toolbox: Any) -> list[tuple[float, ...]]:
    """What `toolbox.evaluate` gives for each individual, with anything non-finite counted as worst."""
    trees = list(individuals)
    on_all = batch_form(toolbox.evaluate)
    if on_all and getattr(on_all, "func", None) is evaluate.on_all:  # its values are finite already
        return on_all(trees)
    share = apply_all if on_all else toolbox.map
    return list(map(_made_finite, share(toolbox.evaluate, trees), trees))


def _made_finite(values: Any, tree: NeuralTree) -> tuple[float, ...]:
    try:
        values = tuple(map(float, values))
    except TypeError:
        raise NtdeapError(
            f"evaluate must return a tuple of numbers, such as (0.5,), not {values!r}"
        ) from None
    if sum(map(abs, values)) < WORST:
        return values
    weights = chain(tree.fitness.weights if hasattr(tree, "fitness") else (), repeat(-1.0))
    return tuple(
        value if abs(value) < WORST else math.copysign(WORST, -weight)
        for value, weight in zip(values, weights, strict=False)
    )


def map_operator(operator: Callable[..., Any], *iterables: Iterable[Any], workers: Workers) -> list[Any]:
    """Our operators run as one batch, in chunks; any other function goes to the back end item by item."""
    if batch_form(operator) and len(iterables) == 1:
        return apply_all(operator, iterables[0])
    return workers.process_map(operator, *iterables)


def population(n: int, toolbox: Any) -> list[NeuralTree]:
    require_count("the population's size", n, 0)
    return [toolbox.individual() for _ in range(n)]


def anything(individual: NeuralTree) -> bool:
    """The alias `feasible`, until it is replaced."""
    return True


def clone(individual: NeuralTree) -> NeuralTree:
    return individual.__deepcopy__({}) if type(individual) is NeuralTree else copy.deepcopy(individual)


def compile_tree(expr: Sequence[Node], n_inputs: int) -> TreeFunction:
    """What `gp.compile` gives, a function of a number or array for each input, at any depth."""
    return TreeFunction(expr, max([n_inputs, *(node.index + 1 for node in expr if isinstance(node, Input))]))


def predict_all(individuals: Iterable[NeuralTree], problem: Problem, X: ArrayLike | None = None) -> Floats:
    """The outputs on `X` or the training rows: shape (trees, rows), or (trees, rows, outputs) for several."""
    rows = problem.X if X is None else np.asarray(X, np.float64)
    outputs = np.array([predict(tree, rows) for tree in individuals]).reshape(
        -1, len(rows), problem.n_outputs
    )
    return outputs[..., 0] if problem.n_outputs == 1 else outputs


def errors_by_row(individuals: Iterable[NeuralTree], problem: Problem) -> Floats:
    """Each tree's loss on each training row, with shape (trees, rows). NaN counts as the worst."""
    if isinstance(problem, Simulation):
        raise NtdeapError("a simulation has no rows to give errors for; `toolbox.cases` gives its cases")
    errors = [problem.loss.by_row(outputs, problem.y) for outputs in predict_all(individuals, problem)]
    return np.nan_to_num(errors, nan=WORST, posinf=WORST, neginf=WORST).reshape(-1, problem.n_rows)


def cases(individuals: Sequence[NeuralTree], toolbox: Any) -> Floats:
    """Each tree's cost in each case of the objective, with shape (trees, cases). Lower is better."""
    if toolbox.errors_by_row not in toolbox.made:
        return np.asarray(toolbox.errors_by_row(individuals))
    if all(len(tree.fitness.wvalues) > 1 for tree in individuals):
        return -np.array([tree.fitness.wvalues for tree in individuals])
    if isinstance(toolbox.problem, Simulation):
        found = [costs.cases for costs in toolbox.evaluator.costs(individuals)]
        if count := max(map(len, found)):
            if any(0 < len(each) < count for each in found):
                raise NtdeapError("a simulation must give all trees the same number of cases")
            return np.clip([each or (WORST,) * count for each in found], -WORST, WORST)
        raise NtdeapError("to select by cases, let the simulation's cost return a list with one for each")
    if toolbox.has_own_objective:
        raise NtdeapError(
            "the table's errors are not the cases of this objective: let `evaluate` return a value for each"
            " case, or register `cases`, a function of trees that gives an array (trees, cases)"
        )
    return toolbox.errors_by_row(individuals)
