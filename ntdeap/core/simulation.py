"""A problem without a target: the user's own code scores a tree."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.core.problem import Floats, Problem, checked_numbers
from ntdeap.core.whole_loss import WholeLoss, as_cost
from ntdeap.errors import NtdeapError, require_count

N_PROBES = 128
MOST_COLUMNS = 10_000


class Costs(NamedTuple):
    """What one call of a cost gave."""

    objectives: tuple[float, ...]
    cases: tuple[float, ...] = ()


class Simulation(Problem):
    """A controller, a player of a game, the solution of an equation: whatever `cost` can put a number on.

    `X` holds points spread over the ranges, where operators look at a tree. `y` only sets the outputs' scale.

    Args:
        cost: `cost(f)` returns a number to minimise, where `f(x0, x1, ...)` is the compiled tree. A tuple is
            several objectives, and a list or an array is a cost for each case, whose mean is minimised. If it
            has a parameter `seed`, a run minimises its mean over seeds. A value that is not finite, or an
            overflow, counts as the worst.
        n_inputs: How many arguments `f` takes.
        n_outputs: How many numbers `f` returns; several come as a tuple.
        input_ranges: The usual (low, high) of each input, or one pair for all. It sets scales, not limits.
        output_ranges: The same for the outputs.
        test: A function like `cost` that scores only the answer. By default it is `cost` with another seed,
            if that takes one.
        max_weights: The most weights of an answer, unless the run sets its own limit.
        input_names: For formulas and exports.
        output_names: Likewise.
        name: For reports.

    Example:
        >>> problem = ntdeap.Simulation(lambda f: (f(0.0) - 1) ** 2 + (f(1.0) - 3) ** 2, n_inputs=1)
        >>> problem.score(lambda x: 1 + 2 * x, seed=0)
        0.0
    """

    def __init__(
        self,
        cost: Callable[..., Any],
        n_inputs: int,
        n_outputs: int = 1,
        *,
        input_ranges: ArrayLike = (-1.0, 1.0),
        output_ranges: ArrayLike = (-1.0, 1.0),
        test: Callable[..., Any] | None = None,
        max_weights: int | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        name: str = "simulation",
    ) -> None:
        if not callable(cost) or not (test is None or callable(test)):
            raise NtdeapError("a simulation's cost and test must be functions of the compiled tree")
        require_count("n_inputs", n_inputs, 1, MOST_COLUMNS)
        require_count("n_outputs", n_outputs, 1, MOST_COLUMNS)
        generator = np.random.default_rng(0)
        X = _probes(input_ranges, n_inputs, "input_ranges", generator)
        y = _probes(output_ranges, n_outputs, "output_ranges", generator)
        super().__init__(X, y, input_names=input_names, output_names=output_names, name=name)
        self.loss = replace(WholeLoss.of(_no_target), name="simulation", label="cost")
        self.cost, self.max_weights = cost, max_weights
        self.test = test or (cost if _takes_seed(cost) else None)
        self._seeded = _takes_seed(cost), self.test is not None and _takes_seed(self.test)

    @property
    def takes_seed(self) -> bool:
        """Whether `cost` has a parameter `seed`."""
        return self._seeded[0]

    def score(self, function: Callable[..., Any], seed: int, test: bool = False) -> float:
        """The first objective that `cost`, or `test`, gives a function of the inputs, on one `seed`."""
        return self.costs(function, seed, test).objectives[0]

    def costs(self, function: Callable[..., Any], seed: int, test: bool = False) -> Costs:
        """All the `objectives` and `cases` of that call."""
        judge = (test and self.test) or self.cost
        try:
            with np.errstate(all="ignore"):
                value = judge(function, seed=seed) if self._seeded[test] else judge(function)
        except (ArithmeticError, ValueError) as error:  # a wild tree can send any dynamics to infinity
            if isinstance(error, ValueError) and not str(error).startswith(_OUT_OF_DOMAIN):
                raise
            return Costs((math.inf,))
        is_many = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
        costs = tuple(as_cost(each, "a simulation's cost") for each in (value if is_many else [value]))
        if not costs:
            raise NtdeapError("a simulation's cost returned no number")
        if isinstance(value, tuple) or not is_many:
            return Costs(costs)
        return Costs((sum(costs) / len(costs),), costs)

    def with_loss(self, loss: Any) -> NoReturn:
        raise NtdeapError(f"{self.name} is a simulation, whose cost is its loss")

    def __repr__(self) -> str:
        return f"<Simulation {self.name}: {self.n_inputs} inputs, {self.n_outputs} outputs>"


_OUT_OF_DOMAIN = ("math domain error", "expected a finite input", "cannot convert float NaN")


def _no_target(predictions: Floats, targets: Floats) -> float:
    """No prediction meets a target that is not there."""
    return math.inf


def _takes_seed(function: Callable[..., Any]) -> bool:
    return "seed" in inspect.signature(function).parameters


def _probes(ranges: ArrayLike, n_columns: int, name: str, generator: np.random.Generator) -> Floats:
    """A Latin hypercube."""
    bounds = checked_numbers(ranges, name)
    if bounds.shape not in ((2,), (n_columns, 2)) or (bounds[..., 0] >= bounds[..., 1]).any():
        raise NtdeapError(f"{name} must be a pair (low, high) with low < high, or {n_columns} such pairs")
    lows, highs = np.broadcast_to(bounds, (n_columns, 2)).T
    return generator.permuted(np.linspace(lows, highs, N_PROBES), axis=0)
