"""From runs to equations: the search, the choice of order, and the last fit."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.expression import Expression, rewritten
from ntdeap.equations.grid import Grid
from ntdeap.equations.known import Known, read_lines, velocity_of
from ntdeap.equations.paths import Estimate, System, first_estimate, fitted
from ntdeap.equations.problem import RunsProblem, Trial
from ntdeap.equations.runs import Columns, MeasuredRun, sampled
from ntdeap.algebra.forms import read
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.kernels.jit import running_seconds
from ntdeap.model.fitted import Model
from ntdeap.search.loop import evolve
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import make_toolbox
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree, Output
from ntdeap.trees.flat import unflatten
from ntdeap.uncertainty.formulas import constant_names, template_of

MOST_VARIABLES = 12
SEARCH_ROWS = 1024
MAX_TIME = 10.0  # seconds, unless generations are given
SEARCH_SHARE = 0.85  # of the time
PATIENCE = 8  # generations without a nat's gain, for each rate
FINALISTS, LAST_ROUNDS = 6, 30
UNEXPLAINED = 0.1  # of a variable's changes: if its rate leaves more, the second order is tried
# Every child has one of the breeder's edits. The fitness is the problem's cost, with no scaling of outputs.
SETTINGS: dict[str, Any] = {"breeders": ("equations",), "population_size": 8, "restart_patience": None}
SETTINGS |= dict.fromkeys(["crossover_rate", "mutation_rate", "injection_rate", "pruning_rate"], 0)
SETTINGS |= {"growth_rate": 1, "scaling": "none", "search_steps": 0, "max_nodes": 2000}


class Request(NamedTuple):
    """The arguments of `NeuralTreeDynamics` that bear on the search."""

    order: int | Mapping[str, int] | None = None
    template: Any = None
    bounds: Mapping[str, Any] | None = None
    units: Mapping[str, str] | None = None
    max_time: float | None = None
    generations: int | None = None
    max_weights: int | None = None
    seed: int | None = 0
    callback: Callable[[Progress], Any] | None = None


class Candidate(NamedTuple):
    """A system as it is printed, its fit, and the nats that describe it."""

    template: Template
    estimate: Estimate
    cost: float


class Found(NamedTuple):
    """The candidates, best first, and the share of each state's changes that the best leaves to chance."""

    known: Known
    candidates: list[Candidate]
    unexplained: Any
    interrupted: bool


def find_equations(runs: Sequence[MeasuredRun], columns: Columns, request: Request) -> Found:
    """Unless its order is given, a variable that no rate explains is tried with a velocity of its own."""
    if not 0 < len(columns.variables) <= MOST_VARIABLES:
        raise NtdeapError(f"there must be 1 to {MOST_VARIABLES} variables, not {len(columns.variables)}")
    if request.max_time is not None:
        require_number("max_time", request.max_time, 1e-6)
    seconds = request.max_time or (MAX_TIME if request.generations is None else math.inf)
    deadline, lines = running_seconds() + SEARCH_SHARE * seconds, read_lines(request.template, columns)
    orders = request.order if isinstance(request.order, Mapping) else dict.fromkeys(columns.variables, request.order)
    for name, order in orders.items():
        if name not in columns.variables:
            raise unknown_name("variable", name, columns.variables)
        require_count("order", 1 if order is None else order, 1, 2)
    second = [name for name in columns.variables if orders.get(name) == 2 or velocity_of(name) in lines]
    open_to_doubt = [n for n in columns.variables if not (orders.get(n) or n in second or n in lines)]
    some = sampled(runs, SEARCH_ROWS)
    grid = Grid(some)

    def search(second: list[str], doubts: Sequence[str]) -> Found:
        known = Known(columns, second, lines, request.bounds or {}, request.units or {})
        return _search(known, grid, request, deadline, [known.states.index(name) for name in doubts])

    found = search(second, open_to_doubt)
    lost = [name for name in open_to_doubt if found.unexplained[columns.variables.index(name)] > UNEXPLAINED]
    if lost and not found.interrupted:
        other = search(second + lost, [])
        is_better = other.candidates[0].cost < found.candidates[0].cost
        found = other if is_better and other.unexplained.max() < found.unexplained.max() / 2 else found
    if sum(len(run.times) for run in some) < sum(len(run.times) for run in runs):
        best, smooth = found.candidates[0], first_estimate(Grid(runs), found.known.second_order)
        whole = fitted(replace(smooth, system=best.estimate.system), LAST_ROUNDS // 3)
        found.candidates[0] = best._replace(estimate=whole) if whole.misfit < math.inf else best
    return found


def _search(known: Known, grid: Grid, request: Request, deadline: float, doubts: list[int]) -> Found:
    """While one of the states in `doubts` is unexplained, it leaves half of its time to the second order."""
    smooth = first_estimate(grid, known.second_order)
    start, still = known.fit(smooth, np.random.default_rng(request.seed)), fitted(smooth, LAST_ROUNDS)

    def unexplained(estimate: Estimate | None) -> Any:
        return (estimate or still).drift / (still.drift + 1e-300) * ~still.is_exact

    if not known.sought:
        best = fitted(start, LAST_ROUNDS)
        return Found(known, [Candidate(known.template, best, 0.0)], unexplained(best), False)
    problem = RunsProblem(start, known.sought, known.names, known.n_dimensional if known.units else None)
    halfway, least, idle = (running_seconds() + deadline) / 2, math.inf, 0

    def is_over(progress: Progress) -> bool:
        nonlocal least, idle
        best = problem.ranked()[0]
        least, idle = (best.cost, 0) if best.cost < least - 1 else (least, idle + 1)
        is_lost = (unexplained(best.estimate)[doubts] > UNEXPLAINED).any()
        if (request.callback and request.callback(progress)) or (is_lost and running_seconds() > halfway):
            return True
        is_exact = best.estimate and best.estimate.is_exact.all() and best.estimate.is_clean
        return request.generations is None and idle >= (1 if is_exact else PATIENCE) * (1 + len(known.sought))

    settings = SETTINGS | {"max_weights": request.max_weights or 8 * len(known.sought)}
    toolbox = make_toolbox(problem, seed=request.seed, **settings)
    seconds = max(deadline - running_seconds(), 1e-3) if deadline < math.inf else None
    result = evolve(toolbox, generations=request.generations, max_time=seconds, callback=is_over)
    finalists = [trial for trial in problem.ranked()[:FINALISTS] if trial.cost < problem.least + 20]
    again = [problem.fit(read(trial.flat), trial.estimate or start, LAST_ROUNDS // 3) for trial in finalists]
    trials = sorted((min(pair, key=_cost) for pair in zip(finalists, again, strict=True)), key=_cost)
    candidates = [_as_printed(known, trial) for trial in trials]
    return Found(known, candidates, unexplained(trials[0].estimate), result.interrupted)


def _cost(trial: Trial) -> float:
    return trial.cost


def _as_printed(known: Known, trial: Trial) -> Candidate:
    """Refitted in its normal form, so that the standard errors are those of the printed constants."""
    given, estimate = known.template, trial.estimate
    assert estimate
    tree = NeuralTree(unflatten(trial.flat, Output([known.states[k] for k in known.sought]), known.names))
    ranges = np.quantile(estimate.rows, [0, 1], axis=0)
    own, values = template_of(Model(tree, known.names, input_ranges=ranges, output_ranges=ranges[:, known.sought]))

    def moved(term: Expression) -> Expression:
        return term._replace(label=term.label + len(given.constants)) if term.operation == "constant" else term

    sides = dict(zip(known.sought, (rewritten(side, moved) for side in own.sides), strict=True))
    template = replace(
        given,
        sides=tuple(sides.get(k, side) for k, side in enumerate(given.sides)),
        constants=given.constants + constant_names(len(values), [*known.names, *given.constants]),
    )
    constants = np.append(estimate.system.constants[: len(given.constants)], values)
    system = System(template.terms, constants, template.bounds)
    return Candidate(template, fitted(replace(estimate, system=system), 2), trial.cost)
