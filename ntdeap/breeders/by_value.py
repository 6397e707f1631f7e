"""The search by values, for an objective of the user's own. A table's loss may propose, but never judges."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from deap import tools

from ntdeap.breeders.base import Breeder, Edit, Edited, Trees
from ntdeap.breeders.networks import Networks
from ntdeap.breeders.papers import Papers
from ntdeap.core.limits import Limits
from ntdeap.engine.archive import Archive
from ntdeap.engine.batching import Batched
from ntdeap.engine.lineage import Lineage, Standing
from ntdeap.engine.objective import OWN, Objective
from ntdeap.operators import derivative_free, random_edits, structure
from ntdeap.operators.by_value import best_by_size, improving
from ntdeap.operators.control import SMALL_GAIN, Logbook, Phase, relative_fall
from ntdeap.operators.local_search import trial_rule
from ntdeap.operators.selection import fitness_of
from ntdeap.trees import NeuralTree, sigma

TRIALS_FOR_A_STEP = 2  # that stand in for one step of Levenberg-Marquardt
DEPTH = 3  # trees kept at each size
LEAST_RATION, RATION_SHARE = 60, 0.2  # a generation's evaluations: at first, and as a share of those so far


class ByValue(Breeder):
    """Any objective: random edits, and weights that are found by trials.

    Its population is its only archive. Under the strategy "generational" it selects as the papers do.
    """

    by_values = True

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        self.is_generational = self.preset.strategy == "generational"
        name, kind = ("papers", Papers) if self.is_generational else ("networks", Networks)
        self.guide: Breeder = toolbox.breeders.get(name) or kind(toolbox)  # for what a table can tell
        self.has_table = self.guide.applies()
        self.edits = [Edit("grow_at_random", self._grow_at_random), Edit("graft", self._graft)]
        del self.edits[1 + self.has_table :]

    def applies(self) -> bool:
        return True

    def founders(self) -> list[NeuralTree]:
        """Linear trees: fitted to a table, and otherwise with weights of 0."""
        if self.is_generational or self.has_table:
            return self._guided(self.guide.founders)
        root, idle = self.toolbox.pset.output, [leaf.replace(weight=0.0) for leaf in self.toolbox.pset.inputs]
        bodies = sigma(bias=0.0), sigma(*idle), sigma(*idle, bias=0.0)
        return [NeuralTree([root, *body * root.arity]) for body in bodies]

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """Half beat all smaller trees, and half win a duel. Under several objectives, survival selects."""
        if _has_several_values(individuals):
            return self.rng.choices(individuals, k=k)
        if self.is_generational:
            return self.guide.select(individuals, k)
        rng, niches = self.rng, best_by_size(individuals, self.evaluator, Limits())
        front = improving([niche[0] for niche in niches.values()])
        return [
            rng.choice(front) if rng.random() < 0.5 else max(rng.choices(individuals, k=2), key=fitness_of)
            for _ in range(k)
        ]

    def survive(self, population: Trees, offspring: Trees) -> list[NeuralTree]:
        """The best three of each size or, under several objectives, NSGA-II's choice."""
        if _has_several_values(offspring):
            allowed = list(filter(self.toolbox.answer_limits.allow, offspring))
            distinct: dict[Any, NeuralTree] = {}
            for tree in sorted([*population, *allowed], key=len):
                distinct.setdefault(fitness_of(tree), tree)
            return tools.selNSGA2([*distinct.values()], max(len(population), len(allowed))) or list(offspring)
        if self.is_generational:
            return self.guide.survive(population, offspring)
        niches = best_by_size([*population, *offspring], self.evaluator, self.toolbox.limits, DEPTH)
        return [tree for niche in niches.values() for tree in niche] or list(offspring)

    def mutate(self, individual: NeuralTree) -> tuple[NeuralTree]:
        return self.guide.mutate(individual)

    def _graft(self, individual: NeuralTree) -> tuple[NeuralTree]:
        growth = self.growth()._replace(activations=random_edits.defined_everywhere(self.preset.activations))
        return self._guided(structure.grow, individual, self.evaluator, growth, self.rng)

    def _grow_at_random(self, individual: NeuralTree) -> tuple[NeuralTree]:
        toolbox = self.toolbox
        self.evaluator.codec.adopt(individual)
        row = toolbox.problem.X[self.rng.randrange(toolbox.problem.n_rows)]
        (child,) = random_edits.grow_at_random(toolbox.clone(individual), toolbox.pset, row, self.rng)
        (child,) = toolbox.simplify(child)
        return (child if toolbox.limits.allow(child) else individual,)

    @Batched
    def prune(self, individuals: Trees) -> Edited:
        """A random term, bias or activation goes or, half of the time on a table, what it misses least."""
        return list(map(self._pruned, individuals))

    def _pruned(self, individual: NeuralTree) -> tuple[NeuralTree]:
        if self.has_table and self.rng.random() < 0.5:
            return self._guided(self.guide.prune, individual)
        random_edits.prune_at_random(individual, self.rng)
        return (individual,) if self.is_generational else self.toolbox.simplify(individual)

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """Trials, judged by the objective. On a table the first is the fit to its loss."""
        toolbox, method, rng = self.toolbox, self.preset.local_search, rng or self.rng
        steps = self.preset.search_steps if steps is None else steps
        for individual in individuals:
            self.evaluator.codec.adopt(individual)
        improve = partial(derivative_free.improve, individuals, toolbox.objective or Objective(toolbox, OWN))
        if method != "levenberg-marquardt":
            trials = partial(derivative_free.bga_trials, rule=trial_rule(steps, **self.trial_settings()))
            return improve(trials, steps, rng, binary=method == "hill-climb")

        def fitted(tree: NeuralTree, rng: random.Random) -> NeuralTree:
            return self._guided(self.guide.local_search, toolbox.clone(tree), steps=steps, rng=rng)[0]

        searches = partial(derivative_free.line_searches, rows=toolbox.problem.X)
        return improve(searches, TRIALS_FOR_A_STEP * steps, rng, fitted if self.has_table else None)

    def renew(self, logbook: Logbook) -> str | None:
        """A restart would lose the front of several objectives, which only the population holds."""
        lineage, span = self.evaluator.lineage, self.preset.restart_patience
        if span is None or len(costs := lineage.risks) <= span or _has_several_values(lineage.population):
            return None
        return "restart" if relative_fall(costs[-1 - span], costs[-1], costs[0]) <= SMALL_GAIN else None

    def ration(self) -> float:
        """The evaluations that a generation may spend on a cost. They grow with those spent so far.

        So any budget lasts for many generations, and a run that is resumed with more goes the same way.
        """
        objective = self.toolbox.objective
        if not (objective and objective.is_rationed and self.evaluator.has_cost):
            return math.inf
        return max(LEAST_RATION, RATION_SHARE * objective.n_evaluations)

    def rationed(self, size: int, phase: Phase) -> tuple[int, Phase]:
        """The number of children and the steps of their search, both cut alike to fit the `ration`."""
        steps = self.preset.search_steps if phase.steps is None else phase.steps
        trials = phase.share * steps * (TRIALS_FOR_A_STEP if not self.is_generational else 1)
        if size * (1 + trials) <= self.ration():
            return size, phase
        size = min(size, math.ceil(self.ration() / (1 + min(trials, math.sqrt(self.ration())))))
        return size, phase._replace(steps=min(steps, math.ceil(steps * self.ration() / size / (1 + trials))))

    def new_lineage(self, name: str) -> Lineage:
        return Lineage(self.evaluator.search_sample, Archive(1), name)

    def begin_epoch(self, renewal: str) -> None:
        if renewal == "restart":
            self.evaluator.lineage.population = []

    def worth_evaluating(self, children: Trees) -> list[NeuralTree]:
        return list(children)

    def prospect(self, standing: Standing) -> float:
        return 1.0

    def _guided(self, operator: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with self.evaluator.serving(self.evaluator.sample):
            return operator(*arguments, **keywords)


def _has_several_values(trees: Trees) -> bool:
    return bool(trees) and len(trees[0].fitness.weights) > 1
