"""Wiring a problem and a preset into a DEAP toolbox."""

import inspect
import math
import random
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from deap import base, gp

from ntdeap.breeders.base import Breeder
from ntdeap.core.limits import Limits
from ntdeap.core.operator import Operator
from ntdeap.core.problem import Problem
from ntdeap.core.registry import load_activation, load_fitness, load_operator, load_plugin, parse_operator
from ntdeap.core.score import FitnessVariant, describe
from ntdeap.core.simulation import Simulation
from ntdeap.engine.batching import BreederAlias
from ntdeap.engine.costs import CostedDataset, has_own_cost
from ntdeap.engine.dataset import Dataset
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.library import Library
from ntdeap.engine.objective import Objective
from ntdeap.engine.precompile import start_second_compiler
from ntdeap.engine.risk import Criterion
from ntdeap.errors import NtdeapError, require_count
from ntdeap.operators import basics, control, initialisation, subtrees
from ntdeap.operators.variation import Variation, vary
from ntdeap.parallel.workers import Map, Workers
from ntdeap.search.presets import PRESETS, Preset, load_preset, suited_to
from ntdeap.trees import NeuralPrimitiveSet, NeuralTree

NODES_A_WEIGHT = 2  # plain links cost no weight, so without this a formula could grow unreadable
SPARE_WEIGHTS = 3  # the search may pass `max_weights` by this much, to prune back to a better tree
MOST_LAYERS = 100
BREEDERS_ALIASES = "founders population select mutate grow prune simplify local_search survive renew"
_WRAPPER_CODE = gp.staticLimit(len, 0)(len).__code__


class Toolbox(base.Toolbox):
    """A DEAP toolbox that also holds the state which its operators share. `make_toolbox` builds one.

    docs/pipelines.md lists its aliases.

    Attributes:
        problem: The problem.
        preset: Its settings.
        rng: The random generator that the built-in operators draw from.
        variation: The list of `Variation` entries that `vary` applies.
        breeders: Each `Breeder` that takes turns in a run, by name.
        pset: The primitive set, for DEAP's own operators.

    Example:
        >>> toolbox = ntdeap.make_toolbox(ntdeap.load_problem("planets"), seed=0)
        >>> len(toolbox.evaluate_all(toolbox.population(5)))
        5
    """

    def __init__(self, problem: Problem, preset: Preset, seed: int | None, evaluator: Evaluator) -> None:
        super().__init__()
        dataset, is_archive = evaluator.dataset, preset.strategy == "archive"
        self.problem, self.preset, self.seed, self.rng = problem, preset, seed, random.Random(seed)
        self.evaluator, self.fitness_description = evaluator, describe(evaluator.fitness)  # before it adapts
        self.library = Library(preset.library_size, preset.library_threshold * dataset.target_variance)
        self.answer_limits = Limits(preset.max_weights or math.inf, preset.max_nodes, preset.max_layers)
        self.limits = _with_room(self.answer_limits, problem.n_outputs) if is_archive else self.answer_limits
        self.breeders: dict[str, Breeder] = {}
        self.variation: list[Variation] = []
        self.objective: Objective | None = None  # that of the run under way
        self.era = 0  # counts the calls of `forget`
        self.made: list[Any] = []
        self.pset = NeuralPrimitiveSet(
            dataset.inputs,
            dataset.root,
            {name: load_activation(name).value for name in ("identity",) * is_archive + preset.activations},
            kinds=preset.kinds,
            max_fan_in=preset.max_fan_in or max(problem.n_inputs, preset.fan_in_floor),
            widest=int(self.limits.max_nodes) * is_archive,
            binary=preset.binary_weights,
        )

    @property
    def breeder(self) -> Breeder:
        """The one that has the turn or, outside a run, the first that suits the problem."""
        if breeder := self.breeders.get(self.evaluator.lineage.breeder):
            return breeder
        suited = [each for each in self.breeders.values() if each.applies()]
        return next((each for each in suited if each.by_values == self.has_own_objective), suited[0])

    @property
    def has_own_objective(self) -> bool:
        """Whether the operators must go by the values of `evaluate` alone."""
        return self.objective.is_own if self.objective else self.evaluator.has_cost

    def parts(self) -> list[Any]:
        """Its aliases, breeders and edits. Those that are not among `made` are the user's own."""
        aliases = [alias for alias in vars(self).values() if isinstance(alias, partial)]
        edits = [getattr(edit, "function", None) for each in self.breeders.values() for edit in each.edits]
        return [*aliases, *self.breeders.values(), *edits]

    def within_static_limits(self, trees: Sequence[NeuralTree]) -> list[NeuralTree]:
        """DEAP checks only what an operator returns, so a run holds its other trees to the same limits."""
        operators = [getattr(self, variation.alias, None) for variation in self.variation]
        limits = [limit for operator in operators for limit in _static_limits(operator)]
        return [tree for tree in trees if all(key(tree) <= max_value for key, max_value in limits)]

    def allowed(self, trees: Sequence[NeuralTree], thorough: bool = False) -> list[NeuralTree]:
        """Those that keep the static limits and are `feasible`. It is told `thorough`, if it takes that."""
        trees = self.within_static_limits(trees)
        if getattr(self.feasible, "func", None) is basics.anything:
            return trees
        how = {"thorough": thorough} if "thorough" in inspect.signature(self.feasible).parameters else {}
        as_individual = self.objective.as_individual if self.objective else NeuralTree
        answers = map(as_individual, self.breeder.as_answers(trees))
        return [tree for tree, answer in zip(trees, answers, strict=True) if self.feasible(answer, **how)]

    def forget(self) -> None:
        """Say that the objective has changed. A run judges its trees again before it next breeds or ends.

        Workers are sent the objective anew, with whatever it reads as that is now.
        """
        self.era += 1
        self.evaluator.forget()

    def add(self, operator: Operator | str) -> None:
        """Register an `Operator`, or the plugin of that name. One with a rate joins `variation`."""
        operator = load_operator(operator) if isinstance(operator, str) else operator
        if not isinstance(operator, Operator):
            raise NtdeapError(f"expected an ntdeap.Operator or a plugin's name, not {operator!r}")
        alias = operator.alias
        if hasattr(self, alias) and not isinstance(vars(self).get(alias), partial):
            raise NtdeapError(f"an operator cannot be called {alias!r}, which is a part of the toolbox")
        if operator.rate is None and not hasattr(self, alias):
            raise NtdeapError(f"operator {alias!r} would never run: give it a rate, or an alias to replace")
        wants_toolbox = "toolbox" in inspect.signature(operator.function).parameters
        self.register(alias, operator.function, **({"toolbox": self} if wants_toolbox else {}))
        if operator.rate is not None:
            others = [variation for variation in self.variation if variation.alias != alias]
            self.variation[:] = [*others, Variation(alias, operator.rate, operator.n_parents)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"objective": self.objective and Objective(self, self.objective.kind)}

    def __getattr__(self, alias: str) -> Any:
        raise AttributeError(f"the toolbox has no alias {alias!r}")


def make_toolbox(
    problem: Problem,
    preset: str | Preset = "default",
    fitness: str | FitnessVariant | None = None,
    seed: int | None = None,
    activations: Sequence[str] | None = None,
    n_jobs: int = 1,
    map: Map | None = None,
    **settings: Any,
) -> Toolbox:
    """A DEAP toolbox whose every alias can be replaced or decorated.

    Args:
        problem: A `Problem` or a `Simulation`.
        preset: A `Preset`, or the name of one.
        fitness: A fitness variant, or a plugin's name; the preset's by default.
        seed: Seeds `toolbox.rng`. DEAP's own operators draw from `random` instead.
        activations: The names of the activations that units may use; the preset's by default.
        n_jobs: Threads that share the kernels' work, -1 for all cores; with `map`, the size of its pool.
        map: A pool's map. Without one, scoop is used if it is running.
        settings: Fields of the `Preset` to change.

    Example:
        >>> toolbox = ntdeap.make_toolbox(ntdeap.load_problem("laser"), "paper", seed=0, max_weights=20)
        >>> toolbox.individual().n_weights <= 20
        True
    """
    if not isinstance(problem, Problem):
        raise NtdeapError(f"expected a Problem or the result of load_problem, not a {type(problem).__name__}")
    if seed is not None:
        require_count("seed", seed, 0)
        seed = int(seed)
    if activations is not None:
        settings["activations"] = activations
    if isinstance(fitness, str):
        settings["fitness"] = fitness
    elif fitness is not None and (not callable(fitness) or isinstance(fitness, type)):
        raise NtdeapError(f"fitness must be a plugin's name or a function of a Score, not {fitness!r}")
    preset = load_preset(preset)
    _report_unread(preset.replace(**settings), settings)
    preset = preset.replace(**suited_to(problem, preset) | settings)
    if preset.max_nodes < problem.n_outputs:
        raise NtdeapError(f"max_nodes is {preset.max_nodes}, but there are {problem.n_outputs} outputs")
    variant = fitness if callable(fitness) else load_fitness(preset.fitness)
    scaling, is_archive = (preset.scaling, preset.smoothing), preset.strategy == "archive"
    dataset = CostedDataset(problem, seed, *scaling) if has_own_cost(problem) else Dataset(problem, *scaling)
    known = preset.activations
    if is_archive and "sine" in known and "cosine" not in known:
        known += ("cosine",)  # a sine is written as a cosine where that is shorter
    workers, criterion = Workers(dataset, n_jobs, map), Criterion(preset.weight_decay, preset.choice_cost)
    gives_risks = getattr(variant, "reads_risk", is_archive)
    evaluator = Evaluator(dataset, known, variant, workers, criterion, gives_risks)
    toolbox = Toolbox(problem, preset, seed, evaluator)
    _register_aliases(toolbox)
    _add_breeders(toolbox)
    if is_archive:
        start_second_compiler(known)
    is_built_in = all(type(each).__module__.startswith("ntdeap.") for each in toolbox.breeders.values())
    toolbox.made = [part for part in toolbox.parts() if is_built_in or not isinstance(part, Breeder)]
    for operator in preset.operators:
        toolbox.add(parse_operator(operator))
    return toolbox


def _with_room(limits: Limits, n_outputs: int) -> Limits:
    """The limits of the trees on the way to an answer."""
    most_weights = 100 if limits.max_weights == math.inf else limits.max_weights
    most_nodes = min(limits.max_nodes, NODES_A_WEIGHT * most_weights + 6 + 2 * n_outputs)
    return Limits(limits.max_weights + SPARE_WEIGHTS, most_nodes, min(limits.max_layers, MOST_LAYERS))


def _report_unread(preset: Preset, given: Collection[str]) -> None:
    """A setting counts as the user's if it is given by keyword, or if no named preset has its value."""
    for name in sorted(preset.unread()):
        if name in given or all(getattr(preset, name) != getattr(named, name) for named in PRESETS.values()):
            parts = f"strategy {preset.strategy!r}, local search {preset.local_search!r} and these rates"
            warnings.warn(f"the setting {name} has no effect with {parts}", stacklevel=3)


def _register_aliases(toolbox: Toolbox) -> None:
    problem, preset, evaluator, rng = toolbox.problem, toolbox.preset, toolbox.evaluator, toolbox.rng
    local_fitness = subtrees.LocalFitness(evaluator, preset.local_error == "rescaled")
    crossover = partial(subtrees.crossover, local_fitness=local_fitness, library=toolbox.library)
    max_nodes = int(min(toolbox.limits.max_nodes, toolbox.answer_limits.max_weights / 1.5 + 1))
    max_layers = min(preset.initial_layers, preset.max_layers)
    light = control.Phase(True, preset.search_share, None)
    intense = control.Phase(False, preset.intense_share, preset.intense_steps)
    switch: dict[str, Any] = {"generation": preset.intense_generation, "fitness": preset.intense_fitness}
    aliases: dict[str, Any] = {
        "evaluate": partial(basics.evaluate, evaluator=evaluator),
        "evaluate_all": partial(basics.evaluate_all, toolbox=toolbox),
        "map": partial(basics.map_operator, workers=evaluator.workers),
        "compile": partial(basics.compile_tree, n_inputs=problem.n_inputs),
        "predict_all": partial(basics.predict_all, problem=problem),
        "errors_by_row": partial(basics.errors_by_row, problem=problem),
        "cases": partial(basics.cases, toolbox=toolbox),
        "individual": partial(initialisation.random_tree, toolbox.pset, max_layers, max_nodes, rng),
        "mate": partial(crossover, choice=preset.crossover_choice, rng=rng),
        "inject": partial(subtrees.inject, library=toolbox.library, rng=rng),
        "vary": partial(vary, toolbox=toolbox, limits=toolbox.limits, rng=rng),
        "schedule": partial(control.schedule, light=light, intense=intense, **switch),
        "stop": partial(control.stop, min_fitness=preset.min_fitness, min_variance=preset.min_variance),
    }
    for name, alias in aliases.items():
        # A partial with attributes is not merged into DEAP's, so no decorator sees its keywords.
        alias.__doc__ = alias.func.__doc__
        toolbox.register(name, alias)
    for name in BREEDERS_ALIASES.split():
        toolbox.register(name, BreederAlias(toolbox, name))
    toolbox.register("clone", basics.clone)
    toolbox.register("feasible", basics.anything)
    toolbox.variation += [
        Variation("mate", preset.crossover_rate, n_parents=2),
        Variation("mutate", preset.mutation_rate),
        Variation("inject", preset.injection_rate),
        Variation("prune", preset.pruning_rate, guided=True),
        Variation("grow", preset.growth_rate, guided=True),
    ]


def _add_breeders(toolbox: Toolbox) -> None:
    """Any objective can turn out to be the user's own, so one that goes by values always stands by."""
    chosen = toolbox.preset.chosen_breeders
    is_control = isinstance(toolbox.problem, Simulation) and toolbox.preset.strategy == "archive"
    for name in (*chosen, "controllers" if is_control else "by-value"):
        if name in chosen or not any(each.by_values for each in toolbox.breeders.values()):
            breeder = load_plugin("breeder", name)(toolbox)
            if not isinstance(breeder, Breeder):
                raise NtdeapError(f"breeder plugin {name!r} made a {type(breeder).__name__}, not a Breeder")
            toolbox.breeders.setdefault(name, breeder)


def _static_limits(operator: Any) -> Iterator[tuple[Callable[[Any], Any], Any]]:
    """The key and the greatest value of each `gp.staticLimit` on an operator."""
    if getattr(operator, "__code__", None) == _WRAPPER_CODE:
        closure = inspect.getclosurevars(operator).nonlocals
        yield closure["key"], closure["max_value"]
    if isinstance(operator, partial):
        yield from _static_limits(operator.func)
    elif hasattr(operator, "__wrapped__"):
        yield from _static_limits(operator.__wrapped__)
    elif inspect.isfunction(operator):  # a decorator without `functools.wraps` still holds what it wraps
        for cell in operator.__closure__ or ():
            if hasattr(cell.cell_contents, "__wrapped__"):
                yield from _static_limits(cell.cell_contents)
