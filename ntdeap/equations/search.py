"""The search for equations: one call of `evolve` for each order, and one more if they are inexact."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.equations.known import Known, read_lines
from ntdeap.equations.paths import Grid, PathFit, first_estimate, fitted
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


@dataclass(eq=False, repr=False)
class DynamicsParameters:
    """`NeuralTreeDynamics` describes them."""

    inputs: Sequence[str] = ()
    _: KW_ONLY
    order: int | Mapping[str, int] | None = None
    template: str | Sequence[str] | Mapping[str, str] | None = None
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    units: Mapping[str, str] | None = None
    max_time: float | None = None
    generations: int | None = None
    max_weights: int | None = None
    random_state: Any = 0


@dataclass(kw_only=True)
class Request(DynamicsParameters):
    """Those of one search, with a callback for each generation and the `share` of the time that it has."""

    callback: Callable[[Progress], Any] | None = None
    share: float = 1.0

    def deadline(self) -> float:
        if self.max_time is not None:
            require_number("max_time", self.max_time, 1e-6)
        seconds = self.max_time or (MAX_TIME if self.generations is None else math.inf)
        return running_seconds() + SEARCH_SHARE * self.share * seconds


def search_equations(runs: Sequence[MeasuredRun], columns: RunColumns, request: Request) -> "EquationSearch":
    """Unless its order is given, a variable that no rate explains is tried with a velocity of its own."""
    variables = columns.variables
    if not 0 < len(variables) <= MOST_VARIABLES:
        raise NtdeapError(f"there must be 1 to {MOST_VARIABLES} variables, not {len(variables)}")
    deadline, lines = request.deadline(), read_lines(request.template, columns)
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
    tried = lost or doubts * (len(variables) == 1 and search.best.is_inexact)
    if tried and not search.interrupted:
        other = searched(second + [variables[k] for k in tried], [])
        is_short = lost or len(other.best.system.constants) <= len(search.best.system.constants)
        is_better = other.trials[0].cost < search.trials[0].cost
        if is_short and is_better and not other.lost(range(len(other.known.states))):
            search = other
    if search.closest.is_inexact and not search.interrupted:
        search.tolerate()
    return search


class EquationSearch:
    """The search for one set of states. `trials` has the best that it has found, best first.

    It leaves a part of its time if another is to follow: because one of the states in `doubts` is
    unexplained, or because the equations are inexact.
    """

    def __init__(self, known: Known, grid: Grid, request: Request, end: float, doubts: list[int]) -> None:
        self.known, self.request, self.deadline, self.interrupted = known, request, end, False
        smooth = first_estimate(grid, known.second_order)
        self.start = known.fit(smooth, np.random.default_rng(request.random_state))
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
        cycle = 2 * math.pi / turn * np.mean(short.grid.is_measured)
        rows = max(min(cycle, short.grid.count / FEWEST_MISSES), 1)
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
            patience = 1 if self.best.is_exact.all() and self.best.is_clean else PATIENCE
            has_stalled = request.generations is None and idle >= patience * (1 + len(known.sought))
            return bool(request.callback and request.callback(progress)) or is_late or has_stalled

        most = 8 * len(known.sought) if request.max_weights is None else request.max_weights
        toolbox = make_toolbox(problem, seed=request.random_state, max_weights=most, **SETTINGS)
        seconds = max(self.deadline - began, 1e-3) if self.deadline < math.inf else None
        start = improving(sorted(self.population, key=count_weights))
        result = evolve(toolbox, None, request.generations, max_time=seconds, callback=is_over, start=start)
        self.population, self.interrupted = result.population, result.interrupted
        self.fits = [trial.estimate for trial in problem.ranked()]
        self.trials = problem.finalists(self.deadline)
