"""The second search, which starts from the first one's trees and is judged by free runs."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from ntdeap.forecasting.dynamics.search import FreeRunSearch
from ntdeap.forecasting.dynamics.system import System, Variables
from ntdeap.forecasting.recursion import Recursion
from ntdeap.forecasting.search import FitBudget
from ntdeap.forecasting.selection import Contender, Holdout
from ntdeap.kernels.jit import running_seconds
from ntdeap.search.run import Progress

MOST_STARTS = 6  # of the first search's trees
PATIENCE = 10  # the generations without a gain after which a run ends
SEARCH_SHARE, SPARE = 0.88, 0.02  # of the time left: for breeding, and for what follows the last fit


def refine(
    earlier: Sequence[Contender], holdout: Holdout, n_states: int, budget: FitBudget, started: float
) -> tuple[list[Contender], bool]:
    """Breed for free-run error. Given a time, it starts afresh on settling, unless it will plainly lose.

    It also tells whether Ctrl-C came.
    """
    history, plan = holdout.history, holdout.plan
    variables = Variables(
        history, holdout.line.terms, n_states, history.values[history.share(holdout.reach) < plan.cut]
    )
    errors = holdout.errors([candidate.recursion for candidate in earlier], held_out=False)[:, 0]
    systems = [variables.adopt(candidate.recursion.model) for candidate in earlier]
    starts = [systems[k] for k in errors.argsort()[:MOST_STARTS]]
    deadline, now = started + budget.seconds, running_seconds()
    search_deadline = now + SEARCH_SHARE * (deadline - now)
    search = FreeRunSearch(variables, plan, budget.seed, budget.n_jobs, search_deadline)
    candidates: list[Contender] = []
    promising = False
    spent, limit = 0, math.inf if budget.generations is None else budget.generations

    def stops(idle: int) -> bool:
        nonlocal spent
        if budget.callback:
            record = {
                "error": search.error * plan.spreads.mean() ** 2,
                "n_weights": search.front[-1].n_weights,
            }
            elapsed, seconds = running_seconds() - started, budget.seconds if deadline < math.inf else None
            budget.callback(Progress(spent, budget.generations, elapsed, seconds, record, [], None))
        spent += 1
        return idle >= PATIENCE or spent > limit

    def finals(system: System, length: int) -> Iterator[Recursion]:
        yield variables.recursion(search.polished(system, length, now + (1 - SPARE) * (deadline - now)))
        yield variables.recursion(system)

    while True:
        search.run(starts, stops)
        found = []
        for tree in search.front:
            system, optimism = variables.system_of(tree), _optimism(*search.problem.errors(tree))
            found.append(
                Contender(
                    variables.recursion(system), partial(finals, system, search.safe_length), False, optimism
                )
            )
        if not candidates:
            optimisms = (_optimism(*search.problem.errors_of(system)) for system in systems)
            candidates += [c._replace(optimism=x) for c, x in zip(earlier, optimisms, strict=True)]
        candidates += found
        spare_time = (
            budget.max_time is not None and running_seconds() < search_deadline and not search.is_exact
        )
        if not (found and spare_time) or search.interrupted or spent > limit:
            return candidates, search.interrupted
        promising = promising or holdout.is_promising(found)
        if not promising:
            return candidates, False


def _optimism(error: float, risk: float) -> float:
    return math.log(max(risk / error, 1)) / 2 if risk < math.inf else 0.0
