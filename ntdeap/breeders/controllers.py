"""The search for a simulation, where every evaluation counts: a few trees, each tuned for generations."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from ntdeap.breeders.base import Edit, Edited, Trees
from ntdeap.breeders.by_value import TRIALS_FOR_A_STEP, ByValue
from ntdeap.core.problem import Floats
from ntdeap.core.simulation import Simulation
from ntdeap.engine.archive import Archive
from ntdeap.engine.batching import Batched
from ntdeap.engine.lineage import Lineage
from ntdeap.errors import NtdeapError, require_count
from ntdeap.files.json_checks import LIST, WHOLE, fields
from ntdeap.model.weights import get_weights
from ntdeap.operators.control import Phase
from ntdeap.operators.evolution_strategy import Tuner, Tuning, effects, sensitivities, tune, usual_samples
from ntdeap.operators.racing import CLEARLY, race
from ntdeap.operators.random_edits import with_terms, without_weights
from ntdeap.operators.selection import fitness_of
from ntdeap.trees import Input, NeuralTree, Node, count_weights, pi, rewrite, sigma

ROUNDS = 10  # the fewest that show what a tree can do
ROUNDS_A_WEIGHT = 5
RACE_SHARE = 0.15  # of a generation's evaluations, for comparing its tuned trees
PATIENCE = 2  # generations without a clear gain, after which a tree's tuning has stalled
SLIGHT = 1e-3  # a new term's weight, which leaves its parent's behaviour as it was


@dataclass(eq=False)
class TunedLineage(Lineage):
    """It also knows the steps that suit its trees."""

    tunings: tuple[Tuning, ...] = ()
    n_turns: int = 0

    def stored(self) -> dict[str, Any]:
        return {"tunings": self.tunings, "n_turns": self.n_turns}

    def restore(self, stored: dict[str, Any]) -> None:
        tunings, self.n_turns = fields(stored, {"tunings": LIST, "n_turns": WHOLE}).values()
        self.tunings = tuple(Tuning(*each) for each in tunings)
        for weights, covariance, origin, idle in self.tunings:
            require_count("idle", idle, 0, 2**53)
            numbers = np.array([weights, origin, *covariance], float)
            if numbers.shape != (len(weights) + 2, len(weights)) or not np.isfinite(numbers).all():
                raise NtdeapError("a tree's steps are not a square of finite numbers")


class Controllers(ByValue):
    """A simulation: the linear policy first, weights by CMA-ES, and new terms where that stalls.

    Without chance, every other generation is one of `ByValue`, which tries more forms and fits them more
    finely. With several objectives, or a local search or survival of the user's own, all are.
    """

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        self.edits.append(Edit("change_terms", self._change_terms, odds=3.0))

    def applies(self) -> bool:
        return isinstance(self.toolbox.problem, Simulation)

    def new_lineage(self, name: str) -> Lineage:
        return TunedLineage(self.evaluator.search_sample, Archive(1), name)

    @property
    def _lineage(self) -> Any:
        return self.evaluator.lineage

    @property
    def _is_random(self) -> bool:
        return bool(self.toolbox.objective and self.toolbox.objective.is_random)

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
            and (self._is_random or self._lineage.n_turns % 2 == 0)
        )

    def _allowance(self, size: int) -> float:
        most = size * TRIALS_FOR_A_STEP * self.preset.search_steps
        return min(max(self.ration(), self._trial()), most)

    def _trial(self) -> int:
        """The evaluations that it takes to try a tree out."""
        sizes = [count_weights(tree) for tree in self._lineage.population] or [self.toolbox.problem.n_inputs]
        return ROUNDS * usual_samples(max(sizes))

    def rationed(self, size: int, phase: Phase) -> tuple[int, Phase]:
        if not self._tunes:
            return super().rationed(size, phase)
        allowance, unfinished = self._allowance(size), self.unfinished()
        if not self._lineage.population:
            count = int(allowance / 3)
        else:  # a stalled champion gets a challenger, however little there is to spend
            has_stalled = (
                self._stalled_for(self._fittest()) >= (PATIENCE if self._is_random else 1)
                and len(unfinished) < 2
            )
            count = max(int(allowance / self._trial() / 2) - len(unfinished) + 1, has_stalled, not unfinished)
            count = count if has_stalled or allowance > 4 * self._trial() or not unfinished else 0
        return min(count, size), phase._replace(share=1.0, steps=int(allowance))

    def founders(self) -> list[NeuralTree]:
        """Linear policies with weights of 0."""
        return list(filter(self.toolbox.limits.allow, super().founders()))

    def population(self, n: int) -> list[NeuralTree]:
        """Linear policies with random weights of all sizes, as full as the limits allow."""
        if not self._tunes or self.toolbox.individual not in self.toolbox.made:
            return super().population(n)
        return [self._linear(10 ** self.rng.uniform(-0.7, 0.2)) for _ in range(n)]

    def _linear(self, size: float) -> NeuralTree:
        pset, rng, limits = self.toolbox.pset, self.rng, self.toolbox.answer_limits
        n_outputs = pset.output.arity
        room = int(min(limits.max_weights, self.toolbox.limits.max_nodes - n_outputs))
        links = list(product(range(n_outputs), pset.inputs))
        links = links if len(links) <= room else rng.sample(links, room)
        has_bias = len(links) + n_outputs <= room
        nodes: list[Node] = [pset.output]
        for output in range(n_outputs):
            leaves = [leaf.replace(weight=rng.gauss(0, size)) for k, leaf in links if k == output]
            nodes += sigma(*leaves, **{"bias": rng.gauss(0, size / 2)} if has_bias else {})
        return NeuralTree(nodes)

    def _change_terms(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """The nearer a tree is to its limit, the likelier it is to lose terms and not to gain them."""
        self.evaluator.codec.adopt(individual)
        shrinks = self.rng.random() < count_weights(individual) / self.toolbox.answer_limits.max_weights
        return self._pruned(individual) if shrinks else self._add_terms(individual)

    def _add_terms(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """Several inputs and products of two at once, since one round of CMA-ES tunes them all."""
        toolbox, rng, inputs = self.toolbox, self.rng, self.toolbox.pset.inputs
        inputs = rng.sample(inputs, min(len(inputs), 12))
        factors: list[tuple[Input, ...]] = [(leaf,) for leaf in inputs]
        factors += combinations_with_replacement(inputs, 2) if "pi" in toolbox.pset.kinds else []
        choices = list(product(range(individual[0].arity), factors))
        rng.shuffle(choices)
        most = min(
            toolbox.answer_limits.max_weights, count_weights(individual) + usual_samples(len(individual))
        )
        present = _terms_of(individual)
        choices = [(k, f) for k, f in choices if (k, sorted(leaf.index for leaf in f)) not in present]
        terms = [
            (k, pi(*(leaf.replace(free_weight=False) for leaf in leaves), weight=rng.gauss(0, SLIGHT)))
            for k, leaves in choices[: max(int(most) - count_weights(individual), 0)]
        ]
        child = toolbox.clone(individual)
        rewrite(child, with_terms(individual, terms))
        (child,) = toolbox.simplify(child)
        return (child if toolbox.limits.allow(child) else individual,)

    def odds(self, edit: Edit) -> float:
        return edit.odds * (self._tunes or edit.name != "change_terms")

    def _pruned(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """Up to a third of the weights go, those with little effect first."""
        if not self._tunes or count_weights(individual) < 2:
            return super()._pruned(individual)
        sizes = effects(individual, self.toolbox.problem.X)
        order = np.argsort([size * self.rng.lognormvariate(0, 0.5) for size in sizes], kind="stable")
        count = self.rng.randint(1, max(len(order) // 3, 1))
        rewrite(individual, without_weights(individual, order[:count].tolist()))
        return self.toolbox.simplify(individual)

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """Under chance, the champion."""
        if self._tunes and self._is_random:
            return [individuals[0]] * k
        return super().select(individuals, k)

    def _fittest(self) -> NeuralTree:
        return self.champion() or max(self._lineage.population, key=fitness_of)

    def champion(self) -> NeuralTree | None:
        """The winner of the last race."""
        population = self._lineage.population if self._is_random and self._tunes else []
        return next(filter(self._fits, population), None)

    def _fits(self, tree: NeuralTree) -> bool:
        return self.toolbox.answer_limits.allow(tree)

    def unfinished(self) -> list[NeuralTree]:
        """The best tree, in turns once it has stalled, and a challenger for as long as it gains."""
        if not (self._tunes and self._lineage.population):
            return []
        best = self._fittest()
        rests = self._stalled_for(best) >= PATIENCE * (1 + self._is_random)
        rests = rests and (not self._is_random or self._lineage.n_turns % 2 == 1)
        others = [tree for tree in self._lineage.population if tree is not best and self._tuning(tree)]
        return [best] * (not rests) + [tree for tree in others if self._idle(tree) < PATIENCE][:1]

    def _tuning(self, tree: NeuralTree) -> Tuning | None:
        weights = get_weights(tree).tolist()
        return next((each for each in self._lineage.tunings if each.weights == weights), None)

    def _idle(self, tree: NeuralTree) -> int:
        return tuning.idle if (tuning := self._tuning(tree)) else 0

    def _is_young(self, tree: NeuralTree) -> bool:
        """Under chance a few episodes miss a gain, so first CMA-ES gets the rounds that it usually needs."""
        n_weights = count_weights(tree)
        needed = ROUNDS_A_WEIGHT * n_weights * usual_samples(n_weights) * self._is_random
        return self.toolbox.objective.n_evaluations < needed

    def _stalled_for(self, tree: NeuralTree) -> int:
        return 0 if self._is_young(tree) else self._idle(tree)

    def _steps(self, tree: NeuralTree) -> Floats:
        """Their covariance. A child keeps its parent's for the weights that they share, and widens it."""
        if tuning := self._tuning(tree):
            return np.array(tuning.covariance)
        weights, slopes = get_weights(tree), sensitivities(tree, self.toolbox.problem.X)
        size = max(math.sqrt(np.mean((weights * slopes) ** 2)), 1.0)
        covariance = np.diag((size / slopes) ** 2)
        kin = max(self._lineage.tunings, key=lambda each: np.isin(weights, each.weights).sum(), default=None)
        if kin and (shared := np.flatnonzero(np.isin(weights, kin.weights))).size:
            places = [kin.weights.index(weight) for weight in weights[shared]]
            covariance[shared, shared] *= 10 ** self.rng.uniform(-2, 0)
            covariance[np.ix_(shared, shared)] += np.array(kin.covariance)[np.ix_(places, places)]
        return covariance

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """CMA-ES, for `steps` evaluations in all. The worse half of the new trees is given up, by turns."""
        if not self._tunes:
            return super().local_search.on_all(individuals, steps, rng)
        objective, lineage, rng = self.toolbox.objective, self._lineage, rng or self.rng
        allowance = (steps or self._trial()) * (1 - RACE_SHARE * self._is_random)
        trees = [
            tree for tree in self.toolbox.allowed(individuals) if count_weights(tree) and self._fits(tree)
        ]
        old = [tree for tree in trees if self._tuning(tree)]
        new = [tree for tree in trees if not self._tuning(tree)]
        if not lineage.population:  # a founder that does nothing is often hard to beat, and a dead end
            first = race([tree for tree in new if get_weights(tree).any()] or new, objective, 1.5 * len(new))
            new = [each.tree for each in first[: max(int(allowance / self._trial() / 2), 1)]]
            allowance -= len(individuals)
        trials = allowance / self._trial() / max(len(old + new), 1)
        n_groups = round(1.5 * math.sqrt(trials)) if self._is_random else 1  # more steps, and surer ones
        tuners = {id(t): Tuner(t, self._steps(t), rng.getrandbits(64), max(n_groups, 1)) for t in old + new}
        n_stages = max(len(new) - 1, 0).bit_length() + 1
        for stage in range(n_stages, 0, -1):
            tune([tuners[id(tree)] for tree in old + new], objective, allowance / n_stages)
            if stage > 1:
                found = {id(reached := self._reached(tuners[id(tree)])): (tree, reached) for tree in new}
                ranked = race([pair[1] for pair in found.values()], objective, 3 * len(new))
                new = [found[id(each.tree)][0] for each in ranked[: math.ceil(len(new) / 2)]]
        for tree in old + new:
            tuner, origin, idle = tuners[id(tree)], get_weights(tree).tolist(), self._idle(tree)
            rewrite(tree, list(self._reached(tuner)))
            tuning = Tuning(get_weights(tree).tolist(), tuner.covariance.tolist(), origin, idle)
            lineage.tunings = (tuning, *lineage.tunings)
        return [(individual,) for individual in individuals]

    def _reached(self, tuner: Tuner) -> NeuralTree:
        """Under chance the best sample was mostly lucky, and the centre is the better guess."""
        return tuner.centre if self._is_random else tuner.best[1]

    def worth_evaluating(self, children: Trees) -> list[NeuralTree]:
        """Under chance, those that were tuned to the end."""
        tuned = list(filter(self._tuning, children)) if self._tunes and self._is_random else []
        return (
            tuned if tuned and (self._lineage.population or self.toolbox.objective.n_left) else list(children)
        )

    def survive(self, population: Trees, offspring: Trees) -> list[NeuralTree]:
        """Under chance, the winner of a race, the runner-up, and a challenger that still gains."""
        lineage, objective = self._lineage, self.toolbox.objective
        if not self._tunes:
            if isinstance(lineage, TunedLineage):
                lineage.n_turns += 1
            return super().survive(population, offspring)
        if objective.cut_short and self._is_random:  # the race for the answer will compare them
            return [*population, *sorted(offspring, key=fitness_of, reverse=True)[:2]]
        if (
            len(population) == len(offspring) == 1
            and self._is_young(population[0])
            and self._tuning(offspring[0])
        ):
            lineage.tunings, lineage.n_turns = lineage.tunings[:1], lineage.n_turns + 1
            return list(offspring)
        trees = list({tuple(tree): tree for tree in [*offspring, *population]}.values())
        trees = list(filter(self._fits, trees)) or trees
        allowance = RACE_SHARE * self._allowance(self.preset.population_size)
        ranked = race(trees, objective, max(allowance, 4 * len(trees)))
        by_weights = {tuple(get_weights(each.tree)): each for each in ranked}
        tunings, outdone = {}, []
        for entrant in ranked:
            if tuning := self._tuning(entrant.tree):
                former = by_weights.get(tuple(tuning.origin))
                if former and any(entrant.tree is child for child in offspring):
                    lag = entrant.lag(former)
                    tuning = tuning._replace(idle=0 if lag < -1 else tuning.idle + 1)
                    outdone.append(former if lag < CLEARLY and former is not entrant else entrant)
                    if lag >= CLEARLY and (before := self._tuning(former.tree)):
                        tunings[former] = before._replace(
                            idle=tuning.idle, covariance=(np.array(before.covariance) / 2).tolist()
                        )
                tunings.setdefault(entrant, tuning)
        ranked = [each for each in ranked if each not in outdone] or ranked
        gaining = [each for each in ranked if each in tunings and tunings[each].idle < PATIENCE]
        kept = list(dict.fromkeys([ranked[0], *gaining]))[:2]
        lineage.tunings = tuple(tunings[each] for each in kept if each in tunings)
        lineage.n_turns += 1
        if self._is_random:
            return [each.tree for each in kept]
        return super().survive(population, offspring)


def _terms_of(tree: NeuralTree) -> list[tuple[int, list[int]]]:
    """For each term of each output, the output's number and the inputs that the term reads."""
    terms, place = [], 1
    for output in range(tree[0].arity):
        whole = tree.searchSubtree(place)
        place += getattr(tree[place], "kind", None) == "sigma"
        while place < whole.stop:
            span = tree.searchSubtree(place)
            terms.append((output, sorted(node.index for node in tree[span] if isinstance(node, Input))))
            place = span.stop
    return terms
