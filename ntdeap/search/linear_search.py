"""The linear baseline of a simulation, which only a search can find."""

from ntdeap.core.simulation import Simulation
from ntdeap.search.answer import Result
from ntdeap.search.loop import evolve
from ntdeap.search.toolbox import make_toolbox

MOST_EVALUATIONS = 10_000


def best_linear(problem: Simulation, seed: int | None, max_evaluations: int = MOST_EVALUATIONS) -> Result:
    """The default search, held to sums of the inputs, for at most `max_evaluations`."""
    n_weights = min((problem.n_inputs + 1) * problem.n_outputs, 1000)
    toolbox = make_toolbox(
        problem, seed=seed, activations=["identity"], kinds=["sigma"], max_weights=n_weights
    )
    return evolve(toolbox, 24, max_evaluations=max(max_evaluations, 2))
