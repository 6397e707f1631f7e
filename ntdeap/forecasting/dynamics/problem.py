"""Free runs as a problem for the toolbox."""

import math
from collections.abc import Sequence
from typing import Any

from ntdeap.core.simulation import Simulation
from ntdeap.fitting import costs
from ntdeap.forecasting.dynamics.objective import FreeRun, Stretches
from ntdeap.forecasting.dynamics.system import System
from ntdeap.forecasting.recursion import EXACT
from ntdeap.trees import Node, count_weights
from ntdeap.trees.flat import flatten

REMEMBERED_TREES = 2000


class FreeRunProblem(Simulation):
    """A tree's outputs are the standardised targets and then the hidden states, and its inputs their lags.

    Its cost is the error to expect of its runs on other stretches, raised by a price for each weight.
    """

    def __init__(self, stretches: Stretches, max_weights: int) -> None:
        self.stretches, self.variables = stretches, stretches.variables
        sizes = len(self.variables.terms), len(self.variables.outputs)
        super().__init__(self._cost, *sizes, max_weights=max_weights, name=f"{stretches.length}-step runs")
        self.weight_cost = costs.free_run_weight(len(self.variables.seen))
        self._known: dict[bytes, tuple[float, float]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def errors(self, tree: Sequence[Node]) -> tuple[float, float]:
        """The mean square in the targets' variances, and that to expect on other stretches."""
        if len(self._known) > REMEMBERED_TREES:
            self._known = {}
        if not (found := self._known.get(key := flatten(tree))):
            found = self._known[key] = self.errors_of(self.variables.system_of(tree))
        return found

    def errors_of(self, system: System) -> tuple[float, float]:
        run = FreeRun(system, self.stretches)
        error = run.error(run.weights) if self.variables.is_causal(system) else math.inf
        return error, run.risk() if error < math.inf else error

    def _cost(self, function: Any) -> float:
        price = self.weight_cost * count_weights(function.tree)
        return max(self.errors(function.tree)[1], EXACT**2) * math.exp(price)
