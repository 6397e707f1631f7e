"""The best trees seen at each size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple

from ntdeap.core.limits import Limits
from ntdeap.core.score import WORST, FitnessVariant, Score, choose

FRONT_WEIGHTS = 10_000  # in all the trees of a front together
SAME_TREE = 1e-4  # errors this close, at one size, come from one structure


class Entry(NamedTuple):
    risk: float  # what it is ranked by, on the scale of an error
    score: Score
    tree: Any


def _training_errors(trees: Sequence[Any], scores: Sequence[Score]) -> list[float]:
    return [score.error for score in scores]


def _fits_better(score: Score, rival: Score) -> bool:
    return score.error < rival.error


@dataclass(eq=False)
class Archive:
    """Keeps the `depth` least risky trees of each size. It holds them without copying."""

    depth: int
    limits: Limits = field(default_factory=Limits)
    risks: Callable[[Sequence[Any], Sequence[Score]], list[float]] = _training_errors
    could_beat: Callable[[Score, Score], bool] = _fits_better  # a quick test, which spares most trees `risks`
    size_of: Callable[[Score], int] = attrgetter("n_weights")
    niches: dict[int, list[Entry]] = field(default_factory=dict)

    def emptied(self) -> "Archive":
        """A new archive that keeps and ranks trees as this one does."""
        return replace(self, niches={})

    def copy(self) -> "Archive":
        return replace(self, niches=dict(self.niches))

    def __iter__(self) -> Iterator[Entry]:
        return (entry for size in sorted(self.niches) for entry in self.niches[size])

    def update(self, trees: Sequence[Any], scores: Sequence[Score]) -> list[Entry]:
        """Offer trees, and return the entries of those whose training error left them a chance."""
        hopeful = [k for k, score in enumerate(scores) if self.has_chance(score)]
        trees, scores = [trees[k] for k in hopeful], [scores[k] for k in hopeful]
        entries = list(map(Entry, self.risks(trees, scores), scores, trees))
        for entry in entries:
            self.add(entry)
        return entries

    def add(self, entry: Entry) -> None:
        if not self.limits.allow_score(entry.score) or entry.risk >= WORST:
            return
        niche = self.niches.get(size := self.size_of(entry.score), [])
        twins = [old for old in niche if math.isclose(old.score.error, entry.score.error, rel_tol=SAME_TREE)]
        if all(entry.risk < twin.risk for twin in twins):
            kept = [old for old in niche if not any(old is twin for twin in twins)]
            self.niches[size] = sorted([*kept, entry], key=attrgetter("risk"))[: self.depth]

    def leaders(self) -> list[Entry]:
        """The best of each size, smallest first."""
        return [self.niches[size][0] for size in sorted(self.niches)]

    def preferred(self, fitness: FitnessVariant) -> Entry | None:
        """The leader that a fitness variant would give as the answer."""
        leaders = self.leaders()
        scores = [entry.score._replace(risk=entry.risk) for entry in leaders]
        return leaders[choose(fitness, scores)] if leaders else None

    def ranked(self) -> list[Entry]:
        """All its entries, from the least risky on."""
        return sorted(self, key=attrgetter("risk"))

    def least_risky(self) -> Entry | None:
        return min(self.leaders(), key=attrgetter("risk"), default=None)

    def trees(self) -> list[Any]:
        return [entry.tree for entry in self]

    def front(self) -> list[Entry]:
        """The leaders whose error or risk is below that of every smaller one."""
        front: list[Entry] = []
        error = risk = math.inf
        for entry in self.leaders():
            if entry.score.error < error or entry.risk < risk:
                front.append(entry)
                error, risk = min(error, entry.score.error), min(risk, entry.risk)
        return front

    def thinned_front(self) -> list[Entry]:
        """The front or, if it is too large to finish quickly, its least risky and every so manyth."""
        front, best = self.front(), self.least_risky()
        stride = math.ceil(sum(entry.score.n_weights for entry in front) / FRONT_WEIGHTS) or 1
        return [entry for place, entry in enumerate(front) if place % stride == 0 or entry is best]

    def cutoffs(self) -> list[float]:
        """For each size, the scaled training error that a new tree should get below."""
        cutoffs = [math.inf] * (max(self.niches, default=0) + 1)
        for size, niche in self.niches.items():
            if len(niche) == self.depth:
                cutoffs[size] = niche[-1].score.error / niche[-1].score.error_unit
        return cutoffs

    def has_chance(self, score: Score) -> bool:
        niche = self.niches.get(self.size_of(score), [])
        if not self.limits.allow_score(score) or score.error >= WORST:
            return False
        return len(niche) < self.depth or self.could_beat(score, niche[-1].score)
