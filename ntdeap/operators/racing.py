"""Comparing trees under chance: all meet the same episodes, and those that are behind drop out."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

from ntdeap.engine.objective import Objective, Values
from ntdeap.model.weights import WeightVector, get_weights
from ntdeap.operators.control import SMALL_GAIN
from ntdeap.operators.derivative_free import effects
from ntdeap.operators.random_edits import without_weights
from ntdeap.trees import NeuralTree, count_weights, rewrite

FEWEST_EPISODES = 3  # before any tree is given up


@dataclass(eq=False)
class Entrant:
    """A tree, with what the objective and the simulation gave it in each episode that it ran."""

    tree: NeuralTree
    values: list[Values] = field(default_factory=list)
    errors: list[Values] = field(default_factory=list)

    def expected(self, other: "Entrant", column: str) -> Values:
        """Its mean `values` or `errors`, corrected by another's for the luck of the episodes it missed."""
        own, others = np.array(getattr(self, column)), np.array(getattr(other, column))
        return tuple((own.mean(axis=0) + (others.mean(axis=0) - others[: len(own)].mean(axis=0))).tolist())

    def cost(self, other: "Entrant") -> float:
        return self.expected(other, "values")[0] * -self.tree.fitness.weights[0]

    def doubt(self, holder: "Entrant") -> float:
        """A larger tree must beat the holder by a standard error, or luck alone would make trees grow."""
        gaps = np.array(self.values)[:, 0] - np.array(holder.values)[: len(self.values), 0]
        is_larger = count_weights(self.tree) > count_weights(holder.tree)
        return float(gaps.std() / np.sqrt(max(len(gaps) - 1, 1))) * is_larger


def race(trees: Sequence[NeuralTree], objective: Objective, allowance: float) -> list[Entrant]:
    """The trees that ran, best first. The field narrows as the evaluations run out.

    The first tree runs to the end, since a gamble that mostly pays leads until its first disaster.
    """
    if objective.is_concluding:
        allowance = min(allowance, objective.n_left)
        trees = trees[: max(int(allowance), 1)] if objective.n_left else []
    entrants = list(map(Entrant, trees))
    running, spent = list(entrants), 0
    while running:
        # In a generation, the values on its own episode are known already.
        with objective.new_episode() if spent or objective.is_concluding else nullcontext():
            _run_episode(running, objective)
        spent, holder = spent + len(running), entrants[0]
        running.sort(key=lambda each: (each.cost(holder), len(each.tree)))
        if len(holder.values) >= FEWEST_EPISODES and len(holder.values[0]) == 1:
            room = round(len(trees) ** (1 - spent / max(allowance, 1))) + 1
            running = [each for place, each in enumerate(running) if place < room or each is holder]
        if not objective.is_random or len(running) > min(allowance - spent, objective.n_left):
            break
    return sorted(entrants, key=lambda e: (-len(e.values), e.cost(holder) + e.doubt(holder), len(e.tree)))


def _run_episode(entrants: Sequence[Entrant], objective: Objective) -> None:
    trees = [each.tree for each in entrants]
    found = objective.values(trees)
    if objective.cut_short and entrants[0].values:  # some were not run
        return
    scores = objective.toolbox.evaluator.score_all(trees) if objective.is_concluding else []
    for entrant, values in zip(entrants, found, strict=True):
        entrant.values.append(values)
    for entrant, score in zip(entrants, scores, strict=False):
        entrant.errors.append((score.error,))


def race_and_prune(trees: Sequence[NeuralTree], objective: Objective, allowance: float) -> list[Entrant]:
    """The answer, and then smaller trees: the best of `trees`, less the weights that it does as well without.

    The least missed weights go first. Each of the three races has episodes of its own.
    """
    n_trees = max(int(allowance / 4 / FEWEST_EPISODES), 2)
    entrants = race([*_averaged(trees, objective), *trees][:n_trees], objective, allowance / 4)
    best, X = entrants[0].tree, objective.toolbox.problem.X
    n_tried = int(objective.n_left / 2 / FEWEST_EPISODES) - 1
    if n_tried < 1:
        return race([best], objective, objective.n_left) or entrants[:1]
    slight = np.argsort(effects(best, X), kind="stable")[:n_tried].tolist()
    singles = {k: tree for k in slight for tree in _pruned(best, [k], objective)}
    raced = {id(each.tree): each for each in race([best, *singles.values()], objective, objective.n_left / 2)}
    order = sorted(singles, key=lambda k: raced[id(singles[k])].cost(raced[id(best)]))
    counts = np.unique(np.linspace(1, len(order), min(len(order), max(n_tried // 2, 1))).round())
    path = [tree for count in counts for tree in _pruned(best, order[: int(count)], objective)]
    entrants = race([best, *path], objective, objective.n_left)
    winner, least = entrants[0], entrants[0].cost(entrants[0])
    finalists = [each for each in entrants if len(each.values) == len(winner.values)]
    # Not by standard errors: one disaster in many episodes is never more than one of those.
    rivals = [each for each in finalists if each.cost(winner) - least <= SMALL_GAIN * abs(least)]
    chosen = min(rivals, key=lambda each: count_weights(each.tree))
    smaller = [each for each in entrants if count_weights(each.tree) < count_weights(chosen.tree)]
    return [chosen, *(each for each in smaller if each.cost(chosen) > chosen.cost(chosen))]


def _averaged(trees: Sequence[NeuralTree], objective: Objective) -> list[NeuralTree]:
    """The first tree with the mean weights of all that have its form, since each is off by its own luck."""
    vector, twin = WeightVector(trees[0]), objective.toolbox.clone(trees[0])
    weights = [each for each in map(get_weights, trees) if len(each) == len(vector.values)]
    if len(alike := [each for each in weights if vector.tree(each) in trees]) < 2:
        return []
    rewrite(twin, vector.nodes(np.mean(alike, axis=0)))
    return objective.toolbox.allowed([twin])


def _pruned(tree: NeuralTree, dropped: Sequence[int], objective: Objective) -> list[NeuralTree]:
    twin = objective.toolbox.clone(tree)
    rewrite(twin, without_weights(tree, dropped))
    return objective.toolbox.allowed(objective.toolbox.simplify(twin))
