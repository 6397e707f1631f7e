"""From runs to equations: the search, the choice of order, and the last fit."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.expression import Expression, rewritten
from ntdeap.algebra.forms import read, slots, write
from ntdeap.core.loss import Floats
from ntdeap.equations.grid import Grid
from ntdeap.equations.known import Known, read_lines, velocity_of
from ntdeap.equations.paths import FINEST, Estimate, System, first_estimate, fitted
from ntdeap.equations.problem import HOPELESS, LAST_ROUNDS, RunsProblem, Trial, cost_of, key_of
from ntdeap.equations.runs import Columns, MeasuredRun, sampled
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.kernels.jit import running_seconds
from ntdeap.model.fitted import Model
from ntdeap.operators.by_value import improving
from ntdeap.search.loop import evolve
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import make_toolbox
from ntdeap.templates.template import Template
from ntdeap.trees import NeuralTree, Output, count_weights
from ntdeap.trees.flat import unflatten
from ntdeap.uncertainty.formulas import constant_names, template_of

MOST_VARIABLES = 12
SEARCH_ROWS = 1024
MAX_TIME = 10.0  # seconds, unless generations are given
SEARCH_SHARE = 0.85  # of the time
PATIENCE = 8  # generations without a nat's gain, for each rate
LOST_SHARE, CLOSE_SHARE = 0.3, 0.65  # of what is left, for a search that another will follow
FINALISTS = 6
MOST_TOLERANCE = 0.05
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
    """The candidates, best first; the closest fit, and the share of each state's changes that it leaves."""

    known: Known
    candidates: list[Candidate]
    closest: Estimate
    unexplained: Floats
    interrupted: bool


def find_equations(runs: Sequence[MeasuredRun], columns: Columns, request: Request) -> Found:
    """Unless its order is given, a variable that no rate explains is tried with a velocity of its own."""
    if not 0 < len(columns.variables) <= MOST_VARIABLES:
        raise NtdeapError(f"there must be 1 to {MOST_VARIABLES} variables, not {len(columns.variables)}")
    if request.max_time is not None:
        require_number("max_time", request.max_time, 1e-6)
    seconds = request.max_time or (MAX_TIME if request.generations is None else math.inf)
    deadline, lines = running_seconds() + SEARCH_SHARE * seconds, read_lines(request.template, columns)
    orders = (
        request.order
        if isinstance(request.order, Mapping)
        else dict.fromkeys(columns.variables, request.order)
    )
    for name, order in orders.items():
        if name not in columns.variables:
            raise unknown_name("variable", name, columns.variables)
        require_count("order", 1 if order is None else order, 1, 2)
    second = [name for name in columns.variables if orders.get(name) == 2 or velocity_of(name) in lines]
    doubts = [k for k, n in enumerate(columns.variables) if not (orders.get(n) or n in second or n in lines)]
    some = sampled(runs, SEARCH_ROWS)
    grid = Grid(some)

    def searched(second: list[str], doubts: list[int]) -> EquationSearch:
        search = EquationSearch(
            Known(columns, second, lines, request.bounds or {}, request.units or {}), grid, request
        )
        search.run(deadline, lambda best: best.is_inexact, doubts)
        return search

    search = searched(second, doubts)
    if (lost := [columns.variables[k] for k in search.lost(doubts)]) and not search.interrupted:
        other = searched(second + lost, [])
        is_better = other.trials[0].cost < search.trials[0].cost and not other.lost(
            range(len(other.known.states))
        )
        search = other if is_better else search
    closest, unexplained = search.best, search.unexplained()
    if closest.is_inexact and not search.interrupted:
        search.tolerate()
        search.run(deadline)
    candidates = [_as_printed(search.known, trial) for trial in search.trials]
    best, count = candidates[0].estimate, sum(len(run.times) for run in runs)
    is_coarse = (best.truncation > best.parts[1].sum(axis=0) + (best.tolerance * best.spreads) ** 2).any()
    if is_coarse or count > sum(len(run.times) for run in some):
        smooth = first_estimate(
            Grid(runs, 4 if is_coarse and count <= 4 * SEARCH_ROWS else 1), search.known.second_order
        )
        whole = fitted(replace(smooth, system=best.system, tolerance=best.tolerance), 2 * LAST_ROUNDS)
        candidates[0] = candidates[0]._replace(estimate=whole if whole.misfit < math.inf else best)
    return Found(search.known, candidates, closest, unexplained, search.interrupted)


class EquationSearch:
    """Calls of `evolve` for one set of states. `trials` has the best that they have found, best first."""

    def __init__(self, known: Known, grid: Grid, request: Request) -> None:
        self.known, self.request, self.interrupted = known, request, False
        smooth = first_estimate(grid, known.second_order)
        self.start, self.still = (
            known.fit(smooth, np.random.default_rng(request.seed)),
            fitted(smooth, LAST_ROUNDS),
        )
        self.trials: list[Trial] = []
        self.tried = self.trials
        self.population: list[NeuralTree] = []

    @property
    def best(self) -> Estimate:
        return self.trials[0].estimate

    def unexplained(self) -> Floats:
        """For each state, its pushes as a share of those that it needs without any rate."""
        return np.minimum(self.best.drift / (self.still.drift + 1e-300), 1) * ~self.still.is_exact

    def lost(self, states: Iterable[int]) -> list[int]:
        return [k for k in states if self.unexplained()[k] > UNEXPLAINED]

    def tolerate(self) -> None:
        """From now on, misses within the error of a short system are not signal, and last for a whole cycle.

        That system is the one beyond which a further constant no longer halves the error.
        """
        short = min(
            (t.estimate for t in self.tried), key=lambda fit: fit.error * 2 ** len(fit.system.constants)
        )
        turn = np.sqrt(np.mean(np.var(short.grid.changes(short.path), axis=0) / short.spreads**2))
        rows = 2 * math.pi / turn * np.mean(short.grid.is_measured)
        self.start = replace(self.start, tolerance=min(short.error * math.sqrt(max(rows, 1)), MOST_TOLERANCE))

    def run(
        self,
        deadline: float,
        has_sequel: Callable[[Estimate], bool] = lambda best: False,
        doubts: Sequence[int] = (),
    ) -> None:
        """It leaves a part of its time if another search is to follow: for `doubts`, or else as `has_sequel` says."""
        known, request, began = self.known, self.request, running_seconds()
        if not known.sought:
            self.trials = self.tried = [Trial(b"", 0.0, fitted(self.start, 2 * LAST_ROUNDS))]
            return
        problem = RunsProblem(
            self.start, known.sought, known.names, known.n_dimensional if known.units else None
        )
        least, idle = math.inf, 0

        def is_over(progress: Progress) -> bool:
            nonlocal least, idle
            self.trials = problem.ranked()
            least, idle = (problem.least, 0) if problem.least < least - 1 else (least, idle + 1)
            share = LOST_SHARE if self.lost(doubts) else CLOSE_SHARE if has_sequel(self.best) else 1
            if (request.callback and request.callback(progress)) or running_seconds() > began + share * (
                deadline - began
            ):
                return True
            patience = 1 if self.best.is_exact.all() and self.best.is_clean else PATIENCE
            return request.generations is None and idle >= patience * (1 + len(known.sought))

        settings = SETTINGS | {"max_weights": request.max_weights or 8 * len(known.sought)}
        toolbox = make_toolbox(problem, seed=request.seed, **settings)
        seconds = max(deadline - began, 1e-3) if deadline < math.inf else None
        start = improving(sorted(self.population, key=count_weights))
        result = evolve(
            toolbox, generations=request.generations, max_time=seconds, callback=is_over, start=start
        )
        self.population, self.interrupted = result.population, result.interrupted
        self.tried = [trial for trial in problem.ranked() if trial.cost < math.inf]
        close = [trial for trial in self.tried[:FINALISTS] if trial.cost < problem.least + HOPELESS]
        finished = [
            problem.finished(t) if t is close[0] or running_seconds() < deadline else t for t in close
        ]
        finished.sort(key=cost_of)
        self.trials = list({key_of(read(trial.flat)): trial for trial in finished[::-1]}.values())
        self.trials.sort(key=cost_of)


def _as_printed(known: Known, trial: Trial) -> Candidate:
    """Refitted in its normal form, so that the standard errors are those of the printed constants."""
    given, estimate = known.template, trial.estimate
    if not known.sought:
        return Candidate(given, estimate, trial.cost)
    form = read(trial.flat)
    for owner, name in slots(form) if estimate.is_exact.all() else ():
        if abs(abs(getattr(owner, name)) - 1) < 10 * FINEST:
            setattr(owner, name, round(getattr(owner, name)))
            setattr(owner, f"free_{name}", False)
    tree = NeuralTree(unflatten(write(form), Output([known.states[k] for k in known.sought]), known.names))
    ranges = np.quantile(estimate.rows, [0, 1], axis=0)
    own, values = template_of(
        Model(tree, known.names, input_ranges=ranges, output_ranges=ranges[:, known.sought])
    )

    def moved(term: Expression) -> Expression:
        return (
            term._replace(label=term.label + len(given.constants)) if term.operation == "constant" else term
        )

    sides = dict(zip(known.sought, (rewritten(side, moved) for side in own.sides), strict=True))
    template = replace(
        given,
        sides=tuple(sides.get(k, side) for k, side in enumerate(given.sides)),
        constants=given.constants + constant_names(len(values), [*known.names, *given.constants]),
    )
    constants = np.append(estimate.system.constants[: len(given.constants)], values)
    system = System(template.terms, constants, template.bounds)
    return Candidate(template, fitted(replace(estimate, system=system), LAST_ROUNDS), trial.cost)
