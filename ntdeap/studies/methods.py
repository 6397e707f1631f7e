"""A method is a function of a problem and a seed. Here are the toolkit's own, and how all are measured."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np

from ntdeap.core.loss import Loss
from ntdeap.core.problem import Floats, Problem
from ntdeap.core.registry import as_loss, installed, load_activation, load_fitness, register_activation
from ntdeap.core.score import FitnessVariant
from ntdeap.core.simulation import Simulation
from ntdeap.engine.costs import Cost
from ntdeap.errors import NtdeapError
from ntdeap.model.baseline import linear_baseline
from ntdeap.model.fitted import Model
from ntdeap.model.metrics import accuracy, hit_rate, nrmse, scored_parts
from ntdeap.model.prediction import predict
from ntdeap.search.answer import Result
from ntdeap.search.linear_search import MOST_EVALUATIONS, best_linear
from ntdeap.search.loop import evolve
from ntdeap.search.presets import Preset, load_preset
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import Toolbox, make_toolbox
from ntdeap.trees import NeuralTree, Unit, fold

Predict = Callable[[Floats], Floats]
Point = Mapping[str, float]
AXES = ("generation", "evaluations")  # of a search's course
BASELINE_GENERATIONS = 300  # about as many children as the longest published run breeds


@dataclass(frozen=True)
class Outcome:
    """`curves` maps the name of an axis, such as "generation", to points that hold it and any measures.

    A simulation runs the `tree`, if there is one, in place of `predict`.
    """

    predict: Predict
    measures: Mapping[str, float] = field(default_factory=dict)
    curves: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    tree: NeuralTree | None = None


Method = Callable[[Problem, int], Outcome | Result | Model]


class Evolution:
    """A run of `evolve` for the preset's number of generations. `settings` are fields of the `Preset`.

    `prepare(toolbox)` may replace or decorate operators before the run. With a `loss` the search minimises
    that one, and is still measured by the problem's. `max_evaluations` and `islands` are those of `evolve`.
    With `last_fittest` the last generation's fittest tree is measured, in place of the run's answer.
    """

    def __init__(
        self,
        preset: str | Preset = "default",
        *,
        fitness: str | FitnessVariant | None = None,
        prepare: Callable[[Toolbox], Any] | None = None,
        loss: str | Loss | None = None,
        max_evaluations: int | None = None,
        islands: int = 1,
        last_fittest: bool = False,
        **settings: Any,
    ) -> None:
        if settings.get("max_time") is not None:
            raise NtdeapError("a study's runs must be repeatable, so give generations and not max_time")
        self.preset = load_preset(preset).replace(**settings | {"max_time": None})
        self.fitness = fitness if callable(fitness) else load_fitness(fitness or self.preset.fitness)
        self.budget: dict[str, Any] = {"max_evaluations": max_evaluations, "islands": islands}
        self.has_own_fitness, self.last_fittest = fitness is not None, last_fittest
        # A problem may change a preset's values for these, but not the caller's.
        self.insisted = {key: settings[key] for key in ("max_weights", "crossover_choice") if key in settings}
        self.prepare, self.loss = prepare, loss and as_loss(loss)
        self.unreported: tuple[str, ...] = ()
        # A worker has not run the script that registered these, so they travel with the method.
        own = (name for name in self.preset.activations if name not in installed("activation"))
        self.own_activations = {name: load_activation(name) for name in own}

    def __call__(self, problem: Problem, seed: int) -> Outcome:
        toolbox, tested = self.toolbox(problem, seed), {}
        fittest: list[NeuralTree] = []

        def watch(progress: Progress) -> None:
            best: Any = progress.best
            fittest[:] = [best]
            tested[progress.generation] = measure(partial(predict, best), best, problem, seed)

        # With a budget of evaluations, the preset's generations would no longer count.
        generations = self.preset.generations if self.budget["max_evaluations"] else None
        outcome = as_outcome(evolve(toolbox, None, generations, callback=watch, **self.budget))
        rows = outcome.curves["generation"]
        course = [self._shown({**rows[generation], **more}) for generation, more in tested.items()]
        if self.last_fittest:
            (last,) = fittest
            outcome = Outcome(partial(predict, last), {**outcome.measures, **sizes_of(last)}, tree=last)
        return replace(outcome, measures=self._shown(outcome.measures), curves=dict.fromkeys(AXES, course))

    def _shown(self, point: Point) -> Point:
        return {name: value for name, value in point.items() if name not in self.unreported}

    def toolbox(self, problem: Problem, seed: int) -> Toolbox:
        for name, activation in self.own_activations.items():
            register_activation(name, activation)
        problem = problem.with_loss(self.loss) if self.loss else problem
        fitness = copy.deepcopy(self.fitness) if self.has_own_fitness else None
        toolbox = make_toolbox(problem, self.preset, fitness, seed, **self.insisted)
        if self.prepare:
            self.prepare(toolbox)
        return toolbox

    def capped(self, generations: int) -> Self:
        """A copy that stops after at most so many generations, with its phases shortened alike."""
        preset, twin = self.preset, copy.copy(self)
        if generations < preset.generations:
            switch = preset.intense_generation
            switch = switch and switch * generations // preset.generations
            twin.preset = preset.replace(generations=generations, intense_generation=switch)
        return twin


def linear(problem: Problem, seed: int, max_evaluations: int = MOST_EVALUATIONS) -> Outcome | Model:
    """The linear model that has the least training loss; see `linear_baseline`."""
    if not isinstance(problem, Simulation):
        return linear_baseline(problem)
    found = best_linear(problem, seed, max_evaluations)
    outcome = as_outcome(found.model)
    return replace(outcome, measures={**outcome.measures, "evaluations": found.n_evaluations})


def baselines(methods: Iterable[Method], problem: Problem) -> dict[str, Method]:
    """They get the largest budget of evaluations among the methods, if any has one."""
    searches = [method for method in methods if isinstance(method, Evolution)]
    most = max((each.budget["max_evaluations"] or 0 for each in searches), default=0)
    is_simulation, generations = isinstance(problem, Simulation), BASELINE_GENERATIONS
    if is_simulation and searches:  # its generations are too dear for a number of the baseline's own
        generations = max(each.preset.generations for each in searches)
    elif is_simulation:
        most = MOST_EVALUATIONS
    default = Evolution(max_evaluations=most or None, generations=most or generations)
    default.unreported = "best_fitness", "mean_fitness"  # they are on another scale than the methods'
    line = partial(linear, max_evaluations=most or MOST_EVALUATIONS) if is_simulation else linear
    return {"default preset": default, "linear": line}


def as_outcome(found: object) -> Outcome:
    if isinstance(found, Outcome):
        return found
    if isinstance(found, Model):
        return Outcome(found.outputs, sizes_of(found.tree), tree=found.tree)
    if not isinstance(found, Result):
        raise NtdeapError(f"a method must return an Outcome, a Result or a Model, not {type(found).__name__}")
    if found.interrupted:  # `evolve` takes Ctrl-C as a wish for its best so far, which is no whole run
        raise KeyboardInterrupt
    course = [
        {
            "generation": row["gen"],
            "evaluations": spent,
            "best_fitness": row["max" if row.get("maximises") else "min"],
            "mean_fitness": row["mean"],
            "train_error": row["error"],
            **{size: row[size] for size in ("n_weights", "n_units", "n_layers", "mean_weights")},
        }
        for row, spent in zip(found.logbook, accumulate(found.logbook.select("evals")), strict=True)
    ]
    last = {name: course[-1][name] for name in ("best_fitness", "mean_fitness")}
    last["evaluations"] = found.n_evaluations
    return Outcome(found.model.outputs, sizes_of(found.best) | last, dict.fromkeys(AXES, course), found.best)


def sizes_of(tree: NeuralTree) -> dict[str, float]:
    """As in the papers, units include the leaves, and hidden units are those below an output's."""

    def hidden_and_layers(node: Any, children: list[tuple[int, int]]) -> tuple[int, int]:
        hidden, layers = sum(n for n, _ in children), max((n for _, n in children), default=0)
        if isinstance(node, Unit):
            return hidden + 1, layers + 1
        return hidden - sum(n > 0 for n, _ in children), layers

    n_hidden, n_layers = fold(tree, hidden_and_layers)
    return {"n_weights": tree.n_weights, "n_units": len(tree) - 1, "n_hidden": n_hidden, "n_layers": n_layers}


def measure(predict: Predict, tree: NeuralTree | None, problem: Problem, seed: int) -> dict[str, float]:
    """A simulation runs `tree`, or else `predict` row by row, on the episodes that `seed` gives a search."""
    if not isinstance(problem, Simulation):
        return _measure_predictions(predict, problem)

    def by_rows(*inputs: float) -> Any:
        outputs = np.ravel(predict(np.array([inputs], np.float64))).tolist()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    cost, parts = Cost(problem, seed), {"train_error": False} | ({"test_error": True} if problem.test else {})
    return {
        name: cost([tree], test)[0].objectives[0] if tree else problem.score(by_rows, cost.seeds[test], test)
        for name, test in parts.items()
    }


def _measure_predictions(predict: Predict, problem: Problem) -> dict[str, float]:
    """The error, the normalised error and the hit rate, on the training rows and on any test rows."""
    measures = {}
    for part, X, y, weights in scored_parts(problem):
        targets, outputs = y.reshape(len(y), -1), np.asarray(predict(X), dtype=np.float64)
        if outputs.size != targets.size or len(outputs) != len(targets):
            raise NtdeapError(f"predictions of shape {outputs.shape} do not fit targets of shape {y.shape}")
        outputs = outputs.reshape(targets.shape)
        measures[f"{part}_error"] = problem.loss.mean(outputs, targets, weights)
        if problem.loss.classifies:
            measures[f"{part}_hit_rate"] = accuracy(outputs, targets, weights)
            continue
        measures[f"{part}_hit_rate"] = hit_rate(outputs, targets, problem.targets, weights)
        if (normalised := nrmse(outputs, targets, weights)) is not None:
            measures[f"{part}_nrmse"] = normalised
    return measures
