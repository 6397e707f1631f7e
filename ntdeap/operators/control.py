"""What a run does next and when it ends. These read only the logbook, so a resumed run decides alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Logbook = Sequence[Mapping[str, Any]]
SMALL_GAIN = 0.01
EXACT_GENERATIONS = 3  # an exact law is bred this long, to lose its spare parts


class Phase(NamedTuple):
    breeds: bool
    share: float  # of the population, the fittest, that gets local search
    steps: int | None  # None leaves it to the local search


def schedule(
    logbook: Logbook,
    light: Phase,
    intense: Phase,
    generation: int | None = None,
    fitness: float | None = None,
) -> Phase:
    """Breeding with light search until a generation or a fitness is reached, then intense search alone."""
    if logbook and (
        not logbook[-1]["breeds"]
        or (generation is not None and len(logbook) > generation)
        or (fitness is not None and logbook[-1]["min"] <= fitness)
    ):
        return intense
    return light


def stop(
    logbook: Logbook,
    generations: int | None = None,
    patience: int | None = None,
    min_fitness: float | None = None,
    min_variance: float | None = None,
) -> str | None:
    """The reason to stop, if any: the papers' three rules, an exact fit, or `patience` idle generations."""
    last = logbook[-1]
    sign, fittest = (-1, last["max"]) if last.get("maximises") else (1, last["min"])
    reasons = {
        "fitness": min_fitness is not None and sign * fittest <= sign * min_fitness,
        "variance": min_variance is not None and last["variance"] <= min_variance,
        "generations": generations is not None and last["gen"] >= generations,
        "exact": last.get("exact", 0) >= EXACT_GENERATIONS,
        "stalled": patience is not None and last.get("idle", 0) >= patience,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def relative_fall(before: float, after: float, first: float = math.inf) -> float:
    """How far a cost fell, as a share of its size or of its whole fall since `first`, if that is less.

    An objective's zero may be anywhere.
    """
    if not after < before:
        return 0.0
    return min((before - after) / (min(abs(before), first - after) or math.ulp(0)), 1.0)
