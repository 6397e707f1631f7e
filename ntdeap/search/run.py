"""The state of a run between generations, and the ways by which trees enter it."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from deap import base, tools

from ntdeap.breeders.base import Breeder
from ntdeap.core.score import WORST
from ntdeap.engine.archive import Entry
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.objective import BUILT_IN, OWN, Objective, OwnObjective
from ntdeap.errors import NtdeapError
from ntdeap.operators.by_value import best_by_size
from ntdeap.operators.control import relative_fall
from ntdeap.operators.selection import fitness_of
from ntdeap.search.formula_hall import FormulaHall
from ntdeap.search.hall import Hall, Ranking
from ntdeap.search.scheduler import Scheduler
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree
from ntdeap.trees.tree import Fitness

T = TypeVar("T")
HEADER = ["gen", "evals", "min", "mean", "max", "error", "n_weights", "mean_weights"]


class Progress(NamedTuple):
    """What a callback is given after each generation."""

    generation: int
    generations: int | None
    elapsed: float
    max_time: float | None
    record: dict[str, Any]
    population: list[NeuralTree]
    best: NeuralTree | None
    n_evaluations: int = 0
    max_evaluations: int | None = None


class Run:
    """With the toolbox's generator, library and fitness variant, this is all that a run is.

    Breeders propose trees to the `hall`, which ranks them by the table. Under an objective of the user's
    own, that judges whatever they propose, and the `fittest` of each size give the answer.
    """

    def __init__(self, toolbox: Toolbox) -> None:
        individual = _new_individual(toolbox)
        self.toolbox, self.objective = toolbox, Objective(toolbox, individual=type(individual))
        self.fitness_type = type(individual.fitness)
        self.logbook, self.n_logged = tools.Logbook(), 0  # the evaluations that it has counted
        self.logbook.header = HEADER
        self.hall = (FormulaHall if toolbox.preset.strategy == "archive" else Hall)(toolbox)
        self.fittest: list[NeuralTree] = []
        self.best = NeuralTree()  # the answer so far; empty before the first generation
        self.scheduler, self.gain = Scheduler(), 0.0  # of the turn in hand
        self.first_cost = math.inf  # under the user's own objective
        self.n_exact = 0  # turns since the hall has held an exact fit
        self.lineages: list[Lineage] = []
        self._enlist(by_values=False)
        # A breeder that goes by values stands by, unless it is asked for by name or there is no other.
        standing_by = toolbox.breeders.keys() - toolbox.preset.breeders
        by_values = {name for name, breeder in toolbox.breeders.items() if breeder.by_values}
        is_wanted = by_values - standing_by or by_values == toolbox.breeders.keys()
        if is_wanted or toolbox.evaluator.has_cost or self.fitness_type.weights != Fitness.weights:
            self.go_over()
        if not self.lineages:
            names = list(toolbox.preset.chosen_breeders)
            raise NtdeapError(f"none of the breeders {names} suits this problem")
        self.lineage = self.lineages[0]  # the one that breeds, or that bred last

    def _enlist(self, by_values: bool) -> None:
        for name, breeder in self.toolbox.breeders.items():
            if breeder.by_values == by_values and breeder.applies():
                self.lineages.append(breeder.new_lineage(name))
                self.scheduler.join(name)

    def breeder_of(self, lineage: Lineage) -> Breeder:
        return self.toolbox.breeders[lineage.breeder]

    @property
    def population(self) -> list[NeuralTree]:
        return self.lineage.population

    def with_best(self) -> list[NeuralTree]:
        return [*self.population, self.best] if self.best else self.population

    def assign_fitness(self, individuals: Sequence[NeuralTree]) -> None:
        if self.objective.is_own and individuals:
            if self.fitness_type is Fitness:
                self.fitness_type = _minimising(max(map(len, self.objective.values(individuals))))
            self.objective.weights = self.fitness_type.weights
            for individual in individuals:  # the hall's trees come with the plain kind
                if type(individual.fitness) is not self.fitness_type:
                    individual.fitness = self.fitness_type()
        for individual, values in zip(individuals, self.objective.values(individuals), strict=True):
            weights = individual.fitness.weights
            values = values * len(weights) if values == (WORST,) else values
            if len(values) != len(weights):
                raise NtdeapError(f"evaluate gave {len(values)} values for the fitness weights {weights}")
            individual.fitness.values = values

    def rescore(self) -> None:
        """Fitness can change from one generation to the next, with the Occam factor or the sample."""
        self.assign_fitness(self.with_best())

    def refresh(self) -> None:
        """Where the objective has changed, or has new episodes to draw, judge the best trees again."""
        objective = self.objective
        if not (objective.is_stale or objective.is_random):
            return
        objective.forget()
        if objective.is_own:
            # On new episodes it would cost too much to keep up a tree of every size.
            trees = [] if objective.is_random else sorted(self.fittest, key=fitness_of, reverse=True)
            for lineage in (each for each in self.lineages if self.breeder_of(each).by_values):
                trees, lineage.risks = trees + lineage.population, ()
            self.fittest, self.first_cost = [], math.inf
            self.judge(trees)

    def attempt(self, work: Callable[[], T]) -> T:
        """Do some work, and do it again if it shows that the objective is the user's own."""
        toolbox, evaluator = self.toolbox, self.toolbox.evaluator
        outer = toolbox.objective, evaluator.in_run, evaluator.episode
        toolbox.objective, evaluator.in_run, evaluator.episode = self.objective, True, self.objective.episode
        try:
            with suppress(OwnObjective):
                return work()
            self.go_over()
            return work()
        finally:
            toolbox.objective, evaluator.in_run, evaluator.episode = outer

    def go_over(self) -> None:
        """From now on the objective's values judge, and breeders that go by them join in.

        The papers' breeder gives way, since it has no ranking of its own to propose by.
        """
        trees = self.hall.trees()
        for lineage in self.lineages:
            with self.toolbox.evaluator.serving(lineage):
                trees += self.breeder_of(lineage).as_answers(lineage.population)
        self.objective.kind = OWN
        self.lineages = [each for each in self.lineages if self.breeder_of(each).proposes]
        self._enlist(by_values=True)
        if not any(self.breeder_of(each).by_values for each in self.lineages):
            raise NtdeapError("this objective needs a breeder that goes by its values, such as 'by-value'")
        self.lineage = self.lineages[-1]
        for lineage in self.lineages:
            if lineage.sample.view.power is not None:  # the objective knows only the target itself
                self.restart(lineage, "restart")
        if self.logbook:
            self.lineage.population = list({id(tree): tree for tree in trees}.values())
            self.judge(self.population)
            self.best = max(self.fittest or self.population, key=fitness_of)

    def restart(self, lineage: Lineage, renewal: str) -> None:
        """Begin a new epoch: on more rows, or afresh."""
        lineage.epoch, lineage.risks = lineage.epoch + 1, ()
        lineage.n_restarts += renewal != "rows"
        with self.toolbox.evaluator.serving(lineage):
            self.breeder_of(lineage).begin_epoch(renewal)

    def admit(self, trees: Sequence[NeuralTree]) -> None:
        """Offer evaluated trees to the archive of the lineage in hand, and from there to the hall of fame."""
        evaluator = self.toolbox.evaluator
        lineage, breeder = evaluator.lineage, self.breeder_of(evaluator.lineage)
        if self.objective.is_own:
            self.judge(trees)
        if not breeder.by_values:
            entries = breeder.nominees(evaluator.offer(lineage.archive, trees))
            self.nominate(entries, in_full=False)
            # The objective may prefer another size than the risk does.
            fittest = max(entries, key=lambda entry: fitness_of(entry.tree), default=None)
            if fittest and fittest.risk > min(entry.risk for entry in entries) and not breeder.finds_laws:
                self.nominate([fittest] * any(fittest is e for e in lineage.archive.leaders()), in_full=True)

    def nominate(self, entries: Sequence[Entry], in_full: bool) -> None:
        """Propose trees of the lineage in hand to the hall. The others hear of laws that enter."""
        if not entries:
            return
        evaluator, entries = self.toolbox.evaluator, list({id(entry): entry for entry in entries}.values())
        lineage, breeder = evaluator.lineage, self.breeder_of(evaluator.lineage)
        answers = breeder.as_answers([entry.tree for entry in entries])
        known, before = self.hall.trees(), self.hall.standing().risk
        nominees = [entry._replace(tree=tree) for entry, tree in zip(entries, answers, strict=True)]
        self.hall.admit(nominees, breeder.finds_laws, in_full)
        old = set(map(id, known))
        arrivals = [tree for tree in self.hall.rankings[0].archive.trees() if id(tree) not in old]
        if self.objective.is_own:
            self.judge(arrivals)
        else:
            self.gain += as_nats(relative_fall(before, self.hall.standing().risk))
        for other in self.lineages if breeder.finds_laws else ():
            with evaluator.serving(other):
                self.breeder_of(other).welcome(arrivals if other is not lineage else [])

    def judge(self, trees: Sequence[NeuralTree]) -> None:
        """Put trees to the user's own objective. Those of other breeders join the ones that go by it."""
        evaluator, before = self.toolbox.evaluator, self.cost(self.fittest)
        self.assign_fitness(offered := [*self.fittest, *trees])
        with self.objective.judging():
            niches = best_by_size(offered, evaluator, self.toolbox.answer_limits)
        self.fittest = [niche[0] for niche in niches.values()]
        if self.first_cost == math.inf:
            self.first_cost = self.cost(self.fittest)
        elif self.fittest:
            self.gain += as_nats(relative_fall(before, self.cost(self.fittest), self.first_cost))
        proposer = self.toolbox.breeders.get(evaluator.lineage.breeder)
        for lineage in self.lineages if trees and proposer and not proposer.by_values else ():
            if (breeder := self.breeder_of(lineage)).by_values:
                with evaluator.serving(lineage):
                    self.assign_fitness(lineage.population)
                    lineage.population = breeder.survive(lineage.population, list(trees))

    def take_leaders(self, trees: Sequence[NeuralTree]) -> None:
        """Those of other runs on the same problem, as they are."""
        if self.objective.is_random or (self.objective.is_own and self.objective.is_stale):
            for tree in trees:  # they are all judged again at the end
                tree.fitness = self.fitness_type(self.best.fitness.values)
            self.fittest = [*self.fittest, *trees]
        elif self.objective.is_own:
            self.judge(trees)
        for ranking in () if self.objective.is_own else self.hall.rankings:
            self.hall.offer(ranking, trees)

    @staticmethod
    def cost(trees: Sequence[NeuralTree]) -> float:
        """The best that the trees reach in each objective, summed so that lower is better."""
        return -sum(map(max, zip(*map(fitness_of, trees), strict=True))) if trees else math.inf

    def preferred(self, ranking: Ranking) -> Entry | None:
        """The entry that `evaluate` puts first."""
        evaluator, (sample, archive) = self.toolbox.evaluator, ranking
        if self.objective.kind in (BUILT_IN, OWN):
            return archive.preferred(evaluator.fitness)
        leaders = sorted(archive.leaders(), key=attrgetter("risk"))  # a budget may not last for them all
        with evaluator.serving(sample):
            values = self.objective.values([entry.tree for entry in leaders])
        return leaders[values.index(min(values))] if leaders else None

    @contextmanager
    def generation(self) -> Iterator[None]:
        """A generation that is cut short leaves no trace."""
        lineages = [lineage.copy() for lineage in self.lineages]
        before = vars(self) | {"lineages": lineages, "lineage": lineages[self.lineages.index(self.lineage)]}
        before |= {"hall": self.hall.copy(), "scheduler": self.scheduler.copy()}
        try:
            self.objective.age()
            yield
        except BaseException as error:
            vars(self).update(before)
            cause = error.__context__
            while cause and not isinstance(cause, KeyboardInterrupt):
                cause = cause.__context__
            if cause:  # numba reports a Ctrl-C on the way out of a kernel as a SystemError
                raise KeyboardInterrupt from None
            raise


def as_nats(fall: float) -> float:
    """The logarithm of the factor by which a risk fell. A leap counts as a fall to a tenth."""
    return -math.log1p(-min(fall, 0.9))


def _new_individual(toolbox: Toolbox) -> Any:
    """It is made without moving any generator."""
    states = toolbox.rng.getstate(), random.getstate()
    individual = (toolbox.population(n=1) or [toolbox.individual()])[0]
    toolbox.rng.setstate(states[0])
    if random.getstate() != states[1]:
        random.setstate(states[1])
    if not isinstance(getattr(individual, "fitness", None), base.Fitness):
        raise NtdeapError("an individual needs a DEAP fitness, as a NeuralTree or a `creator` class has")
    return individual


@cache
def _minimising(n_objectives: int) -> type[base.Fitness]:
    class Several(base.Fitness):
        weights = (-1.0,) * n_objectives

        def __reduce__(self) -> tuple[Any, ...]:
            return _new, (n_objectives,), vars(self)

    return Several if n_objectives > 1 else Fitness


def _new(n_objectives: int) -> base.Fitness:
    return _minimising(n_objectives)()
