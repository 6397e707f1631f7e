"""The global search for a template's constants under least squares, from no starting values."""

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.fitting.marquardt import descend
from ntdeap.fitting.squares import Squares
from ntdeap.templates.starts import Starts

DRAWS = 400  # in one round
DESCENTS = 36  # of which this many go downhill
FINALISTS = 6
MAX_ROUNDS = 8


def explore(squares: Squares, starts: Starts, random: np.random.Generator) -> Floats:
    """The best distinct minima found, the best first.

    Each round screens random starts and takes the best downhill. After the first, half of the starts are
    the leaders with a few constants drawn afresh, which finds one peak or one wave at a time.
    """
    curved = [k for k in range(starts.count) if k not in squares.linear]
    if not curved:
        return descend(squares, np.ones((1, starts.count)), 0)[0]
    leaders, costs, idle = np.empty((0, starts.count)), np.empty(0), 0
    for _ in range(MAX_ROUNDS):
        drawn = starts.draw(DRAWS * (3 if starts.periodic else 1), random)
        groups = [drawn]
        if len(leaders) and len(curved) > 1:
            fresh, donors = np.array_split(drawn, 2)
            kept = random.random(donors.shape) > 1 / len(curved)
            kept[np.arange(len(kept)), random.choice(curved, len(kept))] = False
            parents = leaders[np.minimum(random.geometric(0.6, len(kept)), len(leaders)) - 1]
            groups = [fresh, np.where(kept, parents, donors)]
        chosen = np.vstack([_promising(squares, group, DESCENTS // len(groups), random) for group in groups])
        sets, _ = descend(squares, chosen, 8, 1e-4)
        sets, found = descend(squares, sets[: DESCENTS // 3], 15, 1e-5)
        if (shown := starts.swings(sets) <= starts.widest_swing).any() or len(leaders):
            sets, found = sets[shown], found[shown]
        idle = idle + 1 if len(costs) and not found.min(initial=np.inf) < costs[0] * (1 - 1e-3) else 0
        leaders, costs = _distinct(np.vstack([leaders, sets]), np.append(costs, found))
        if len(costs) and idle >= min(len(curved), 3):
            break
    return leaders


def _promising(squares: Squares, sets: Floats, count: int, random: np.random.Generator) -> Floats:
    """The best starts, and some from further down the ranks, since the best often share one valley."""
    sets, costs = descend(squares, sets, 0)
    usable = max(int(np.isfinite(costs).sum()), 1)
    others = random.integers(usable // 3 + 1, size=count - count // 2)
    return sets[np.append(np.arange(count // 2), others)]


def _distinct(sets: Floats, costs: Floats) -> tuple[Floats, Floats]:
    order = [k for k in np.argsort(costs, kind="stable") if np.isfinite(costs[k])]
    kept: list[int] = []
    for k in order:
        if len(kept) < FINALISTS and not (
            kept and np.isclose(sets[kept], sets[k], 0.02, 0).all(axis=1).any()
        ):
            kept.append(k)
    return sets[kept], costs[kept]
