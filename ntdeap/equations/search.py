"""The search for equations: one call of `evolve` for each order, and one more if they are inexact."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.equations.grid import Grid
from ntdeap.equations.known import Known, read_lines
from ntdeap.equations.paths import PathFit, first_estimate, fitted
from ntdeap.equations.problem import LAST_ROUNDS, RunsProblem, Trial
from ntdeap.equations.runs import MeasuredRun, RunColumns, sampled, velocity_of
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.kernels.jit import running_seconds
from ntdeap.operators.by_value import improving
from ntdeap.search.loop import evolve
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import make_toolbox
from ntdeap.trees import NeuralTree, count_weights

MOST_VARIABLES = 12
SEARCH_ROWS = 1024
MAX_TIME = 10.0  # seconds, unless generations are given
SEARCH_SHARE = 0.85  # of the time
PATIENCE = 8  # generations without a nat's gain, for each rate
LOST_SHARE, CLOSE_SHARE = 0.3, 0.65  # of what is left, for a search that another will follow
MOST_TOLERANCE = 0.05  # of a variable's spread
FEWEST_MISSES = 30  # that count as independent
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

    @property
    def seconds(self) -> float:
        if self.max_time is None:
            return MAX_TIME if self.generations is None else math.inf
        require_number("max_time", self.max_time, 1e-6)
        return self.max_time


def search_equations(runs: Sequence[MeasuredRun], columns: RunColumns, request: Request) -> "EquationSearch":
    """Unless its order is given, a variable that no rate explains is tried with a velocity of its own."""
    variables = columns.variables
    if not 0 < len(variables) <= MOST_VARIABLES:
        raise NtdeapError(f"there must be 1 to {MOST_VARIABLES} variables, not {len(variables)}")
    deadline, lines = (
        running_seconds() + SEARCH_SHARE * request.seconds,
        read_lines(request.template, columns),
    )
    orders = request.order if isinstance(request.order, Mapping) else dict.fromkeys(variables, request.order)
    for name, order in orders.items():
        if name not in variables:
            raise unknown_name("variable", name, variables)
        require_count("order", 1 if order is None else order, 1, 2)
    second = [name for name in variables if orders.get(name) == 2 or velocity_of(name) in lines]
    doubts = [k for k, name in enumerate(variables) if not (orders.get(name) or name in [*second, *lines])]
    grid = Grid(sampled(runs, SEARCH_ROWS))

    def searched(second: list[str], doubts: list[int]) -> EquationSearch:
        known = Known(columns, second, lines, request.bounds or {}, request.units or {})
        return EquationSearch(known, grid, request, deadline, doubts)

    search = searched(second, doubts)
    lost = search.lost(doubts)
    # Any lone path that does not turn has some rate of the first order, so an inexact one proves little.
    if (
        tried := lost or doubts * (len(variables) == 1 and search.best.is_inexact)
    ) and not search.interrupted:
        other = searched(second + [variables[k] for k in tried], [])
        is_short = lost or len(other.best.system.constants) <= len(search.best.system.constants)
        if (
            is_short
            and other.trials[0].cost < search.trials[0].cost
            and not other.lost(range(len(other.known.states)))
        ):
            search = other
    if search.closest.is_inexact and not search.interrupted:
        search.tolerate()
    return search


class EquationSearch:
    """The search for one set of states. `trials` has the best that it has found, best first.

    It leaves a part of its time if another is to follow: because one of the states in `doubts` is
    unexplained, or because the equations are inexact.
    """

    def __init__(
        self, known: Known, grid: Grid, request: Request, deadline: float, doubts: list[int]
    ) -> None:
        self.known, self.request, self.deadline, self.interrupted = known, request, deadline, False
        smooth = first_estimate(grid, known.second_order)
        self.start = known.fit(smooth, np.random.default_rng(request.seed))
        self.still = fitted(smooth, LAST_ROUNDS)
        self.population: list[NeuralTree] = []
        self._run(lambda: LOST_SHARE if self.lost(doubts) else CLOSE_SHARE if self.best.is_inexact else 1)
        self.closest = self.best

    @property
    def best(self) -> PathFit:
        return self.trials[0].estimate

    def unexplained(self, fit: PathFit) -> Floats:
        """For each state, its pushes as a share of those that it needs without any rate."""
        return np.minimum(fit.drift / (self.still.drift + 1e-300), 1) * ~self.still.is_exact

    def lost(self, states: Iterable[int]) -> list[int]:
        return [k for k in states if self.unexplained(self.best)[k] > UNEXPLAINED]

    def tolerate(self) -> None:
        """Search again, now that misses within the error of a short system are not signal.

        That is the system beyond which a further constant no longer halves the error. Its misses last for a
        whole cycle of the path, so the rows of one count as one.
        """
        short = min(self.fits, key=lambda fit: fit.error * 2 ** len(fit.system.constants))
        turn = np.sqrt(np.mean((short.grid.changes(short.path) / short.spreads) ** 2))
        rows = max(
            min(2 * math.pi / turn * np.mean(short.grid.is_measured), short.grid.count / FEWEST_MISSES), 1
        )
        self.start = replace(self.start, tolerance=min(short.error * math.sqrt(rows), MOST_TOLERANCE))
        self._run(lambda: 1)

    def _run(self, share_of_time: Callable[[], float]) -> None:
        known, request, began = self.known, self.request, running_seconds()
        if not known.sought:
            self.fits = [fitted(self.start, 2 * LAST_ROUNDS)]
            self.trials = [Trial(b"", 0.0, self.fits[0])]
            return
        problem, least, idle = RunsProblem(self.start, known), math.inf, 0

        def is_over(progress: Progress) -> bool:
            nonlocal least, idle
            self.trials = problem.ranked()
            least, idle = (problem.least, 0) if problem.least < least - 1 else (least, idle + 1)
            is_late = running_seconds() > began + share_of_time() * (self.deadline - began)
            patience = (1 if self.best.is_exact.all() and self.best.is_clean else PATIENCE) * (
                1 + len(known.sought)
            )
            has_stalled = request.generations is None and idle >= patience
            return bool(request.callback and request.callback(progress)) or is_late or has_stalled

        most = 8 * len(known.sought) if request.max_weights is None else request.max_weights
        result = evolve(
            make_toolbox(problem, seed=request.seed, max_weights=most, **SETTINGS),
            generations=request.generations,
            max_time=max(self.deadline - began, 1e-3) if self.deadline < math.inf else None,
            callback=is_over,
            start=improving(sorted(self.population, key=count_weights)),
        )
        self.population, self.interrupted = result.population, result.interrupted
        self.fits, self.trials = (
            [trial.estimate for trial in problem.ranked()],
            problem.finalists(self.deadline),
        )
