"""The search for a simulation, where every evaluation counts: one champion, and challengers to it."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from ntdeap.breeders.base import Edit, Edited, Trees
from ntdeap.breeders.by_value import TRIALS_FOR_A_STEP, ByValue
from ntdeap.core.simulation import Simulation
from ntdeap.engine.archive import Archive
from ntdeap.engine.batching import Batched
from ntdeap.engine.lineage import Lineage
from ntdeap.errors import NtdeapError, require_count
from ntdeap.model.weights import get_weights, set_weights
from ntdeap.operators.control import Phase
from ntdeap.operators.derivative_free import effects, scaled_slopes, sensitivities
from ntdeap.operators.evolution_strategy import Tuner, Tuning, tune, usual_samples
from ntdeap.operators.racing import race
from ntdeap.operators.random_edits import children_of, without_weights
from ntdeap.operators.selection import fitness_of
from ntdeap.trees import NeuralTree, Node, count_weights, pi, rewrite, sigma

ROUNDS = 10  # the fewest that show what a tree can do
ROUNDS_A_WEIGHT = 5  # that CMA-ES usually needs, before which the champion is not challenged
RACE_SHARE, RACE_EPISODES = 0.25, 8  # for comparing tuned trees: of the evaluations, and the least for each
N_CHAMPIONS = 5  # the latest, which the race for the answer chooses from
FIRST_STEP = 0.7  # in the outputs' scale
BIAS_STEP = 0.25  # as a share of the others: near its goal the inputs are small, and a bias drowns them
UNTUNED = Tuning(np.empty(0), np.empty((0, 0)), np.empty((2, 0)))
SLIGHT = 1e-3  # a new term's weight, which leaves its parent's behaviour as it was


@dataclass(eq=False)
class TunedLineage(Lineage):
    """It also knows the steps that suit its last champion."""

    tuning: Tuning = UNTUNED
    n_turns: int = 0

    def stored(self) -> dict[str, Any]:
        return {"tuning": np.vstack(self.tuning).tolist(), "n_turns": self.n_turns}

    def restore(self, stored: dict[str, Any]) -> None:
        rows, self.n_turns = np.array(stored["tuning"], float), stored["n_turns"]
        require_count("n_turns", self.n_turns, 0)
        if rows.shape != (len(rows), len(rows) - 3) or not np.isfinite(rows).all():
            raise NtdeapError("a tree's steps are not a square of finite numbers")
        self.tuning = Tuning(rows[0], rows[1:-2], rows[-2:])


class Controllers(ByValue):
    """A simulation: the linear policy first, weights by CMA-ES, and then challengers with other terms.

    Without chance, every other generation is one of `ByValue`, which tries more forms and fits them more
    finely. With several objectives, or a local search or survival of the user's own, all are.
    """

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        self.edits.append(Edit("change_terms", self._change_terms, odds=3.0))
        self.edits.append(Edit("start_afresh", self._start_afresh, odds=12.0))

    def applies(self) -> bool:
        return isinstance(self.toolbox.problem, Simulation)

    def new_lineage(self, name: str) -> Lineage:
        return TunedLineage(self.evaluator.search_sample, Archive(1), name)

    @property
    def _lineage(self) -> Any:
        return self.evaluator.lineage

    @property
    def _tunes(self) -> bool:
        """Whether this generation is one of CMA-ES."""
        toolbox, preset = self.toolbox, self.preset
        return (
            isinstance(self._lineage, TunedLineage)
            and len(toolbox.objective.weights) < 2
            and all(alias in toolbox.made for alias in (toolbox.local_search, toolbox.survive))
            and preset.local_search == "levenberg-marquardt"
            and preset.search_steps > 0
            and (toolbox.objective.is_random or self._lineage.n_turns % 2 == 0)
        )

    @property
    def _races(self) -> bool:
        """Whether one episode cannot rank trees, so that the population is the last races' winners."""
        return self._tunes and self.toolbox.objective.is_random

    def champion(self) -> NeuralTree | None:
        """The winner of the last race."""
        trees = self._lineage.population if self._races else []
        return next(filter(self.toolbox.answer_limits.allow, trees), None)

    def unfinished(self) -> list[NeuralTree]:
        """The best tree, and any that have come from other islands."""
        if self._races:
            return self._lineage.population[:1] + self._lineage.population[N_CHAMPIONS:]
        return [max(self._lineage.population, key=fitness_of)] if self._tunes else []

    def _trial(self) -> int:
        """The evaluations that it takes to try a tree out."""
        return ROUNDS * usual_samples(len(self._lineage.tuning.weights) or self.toolbox.problem.n_inputs)

    def _age(self) -> float:
        """The evaluations so far, as rounds of CMA-ES for each of the champion's weights."""
        n_weights = len(self._lineage.tuning.weights)
        return self.toolbox.objective.n_evaluations / (n_weights * usual_samples(n_weights) or math.inf)

    def rationed(self, size: int, phase: Phase) -> tuple[int, Phase]:
        """The number of challengers, and as the phase's steps the evaluations for them all."""
        if not self._tunes:
            return super().rationed(size, phase)
        allowance = min(
            max(self.ration(), self._trial()), size * TRIALS_FOR_A_STEP * self.preset.search_steps
        )
        count = min(int(math.sqrt(allowance / self._trial())), size) if self._age() > ROUNDS_A_WEIGHT else 0
        return count, phase._replace(share=1.0, steps=int(allowance))

    def founders(self) -> list[NeuralTree]:
        """The linear policy with weights of 0, as full as the limits allow."""
        pset, n_outputs = self.toolbox.pset, self.toolbox.problem.n_outputs
        room = int(min(self.toolbox.answer_limits.max_weights, self.toolbox.limits.max_nodes - n_outputs))
        links = list(product(range(n_outputs), pset.inputs))
        links = links if len(links) <= room else self.rng.sample(links, room)
        bias = {"bias": 0.0} if len(links) + n_outputs <= room else {}
        nodes: list[Node] = [pset.output]
        for output in range(n_outputs):
            nodes += sigma(*(leaf.replace(weight=0.0) for k, leaf in links if k == output), **bias)
        return [NeuralTree(nodes)]

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """Under chance, the champion."""
        return [individuals[0]] * k if self._races else super().select(individuals, k)

    def odds(self, edit: Edit) -> float:
        return edit.odds * (self._tunes or edit.name not in ("change_terms", "start_afresh"))

    def _start_afresh(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """The linear policy, untuned and with more terms, since a champion's children share its strategy."""
        (founder,) = self.founders()
        slight = [self.rng.gauss(0, SLIGHT) for _ in range(count_weights(founder))]
        rewrite(individual, set_weights(founder, slight))
        return self._with_terms(individual)

    def _change_terms(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """Add several inputs and products, which CMA-ES tunes at once. A tree near its limit loses some."""
        self.evaluator.codec.adopt(individual)
        is_full = self.rng.random() < count_weights(individual) / self.toolbox.answer_limits.max_weights
        return self._pruned(individual) if is_full else self._with_terms(individual)

    def _with_terms(self, individual: NeuralTree) -> tuple[NeuralTree]:
        toolbox, rng = self.toolbox, self.rng
        room = toolbox.answer_limits.max_weights - count_weights(individual)
        leaves = [leaf.replace(free_weight=False) for leaf in toolbox.pset.inputs]
        leaves = rng.sample(leaves, min(len(leaves), 12))
        degrees = (1, 2) if "pi" in toolbox.pset.kinds else (1,)
        terms = [factors for degree in degrees for factors in combinations_with_replacement(leaves, degree)]
        sums = [[body] for body in children_of(individual, 0)]
        choices = list(product(sums, terms))
        count = int(min(usual_samples(len(individual)), room, len(choices)))
        for parts, factors in rng.sample(choices, count):
            parts.append(pi(*factors, weight=rng.gauss(0, SLIGHT)))
        child = toolbox.clone(individual)
        rewrite(child, [node for parts in sums for node in sigma(*parts)], slice(1, None))
        (child,) = toolbox.simplify(child)
        return (child if toolbox.limits.allow(child) else individual,)

    def _pruned(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """Up to a third of the weights go, those with little effect first."""
        if not self._tunes or count_weights(individual) < 2:
            return super()._pruned(individual)
        sizes = effects(individual, self.toolbox.problem.X)
        order = np.argsort([size * self.rng.lognormvariate(0, 0.5) for size in sizes], kind="stable")
        count = self.rng.randint(1, max(len(order) // 3, 1))
        rewrite(individual, without_weights(individual, order[:count].tolist()))
        return self.toolbox.simplify(individual)

    def _tuning(self, tree: NeuralTree) -> Tuning:
        """A child keeps the champion's steps for the weights that they share, and widens them."""
        weights, old = get_weights(tree), self._lineage.tuning
        if np.array_equal(weights, old.weights):
            return old
        slopes = sensitivities(tree, X := self.toolbox.problem.X)
        size = max(math.sqrt(np.mean((weights * slopes) ** 2)), FIRST_STEP)
        is_bias = ~np.ptp(scaled_slopes(tree, X), axis=0).any(axis=0)
        covariance = np.diag((size * np.where(is_bias, BIAS_STEP, 1) / slopes) ** 2)
        _, shared, places = np.intersect1d(weights, old.weights, return_indices=True)
        covariance[shared, shared] *= 10 ** self.rng.uniform(-2, 0)
        covariance[np.ix_(shared, shared)] += old.covariance[np.ix_(places, places)]
        return Tuning(weights, covariance, np.zeros((2, len(weights))))

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """CMA-ES, for `steps` evaluations in all. The worse half of the trees is given up, by turns."""
        if not self._tunes:
            return super().local_search.on_all(individuals, steps, rng)
        toolbox, objective, rng = self.toolbox, self.toolbox.objective, rng or self.rng
        trees = list(filter(count_weights, filter(toolbox.answer_limits.allow, toolbox.allowed(individuals))))
        allowance, n_stages = steps or self._trial(), max((len(trees) - 1).bit_length(), 1)
        tuners = {id(tree): Tuner(tree, self._tuning(tree), rng.getrandbits(64)) for tree in trees}
        # Under chance, more evaluations go both to more steps and to surer ones.
        n_episodes = 1 + int(math.sqrt(self._age()) / 2) * self._races
        for _ in range(n_stages if trees else 0):
            for_race = RACE_SHARE * allowance / n_stages * (self._races and len(trees) > 1)
            tune([tuners[id(tree)] for tree in trees], objective, allowance / n_stages - for_race, n_episodes)
            if len(trees) > 1:
                ranked = race(trees, objective, max(for_race, RACE_EPISODES * len(trees)))
                trees = [each.tree for each in ranked[: math.ceil(len(trees) / 2)]]
            self._lineage.tuning = tuners[id(trees[0])].tuning
        return [(individual,) for individual in individuals]

    def worth_evaluating(self, children: Trees) -> list[NeuralTree]:
        """Under chance, the winner. If the budget has cut the race short, the one for the answer decides."""
        if not self._races or self.toolbox.objective.cut_short:
            return list(children)
        weights = self._lineage.tuning.weights
        return [tree for tree in children if np.array_equal(get_weights(tree), weights)][:1] or list(children)

    def survive(self, population: Trees, offspring: Trees) -> list[NeuralTree]:
        """Under chance, the winner and those before it, since a few episodes can crown the wrong tree."""
        if self._races:
            return [*offspring[:2], *population][:N_CHAMPIONS]
        if isinstance(self._lineage, TunedLineage):
            self._lineage.n_turns += 1
        return super().survive(population, offspring)
