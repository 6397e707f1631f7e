"""Other constants that give the very same curve: with other signs, or with two rates or terms swapped."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.expression import Expression, compacted, evaluate, walk
from ntdeap.core.loss import Floats
from ntdeap.fitting.marquardt import RIDGE, descend, normal_equations, solve
from ntdeap.templates.losses import Squares

MOST_SWAPPED = 12  # curved constants, of which every pair is tried


class FittedCurve:
    """A formula's values on some rows, at the constants `best`. `periodic` constants stand in an angle."""

    def __init__(self, squares: Squares, best: Floats, periodic: list[int]) -> None:
        values = evaluate(squares.terms, squares.X, best[None])[0][0]
        self.squares = replace(squares, y=values, weights=np.ones(len(values)))
        self.rounding, places = 1e-16 * (values @ values), np.arange(len(best))
        self.curved = np.setdiff1d(places, squares.linear)
        self.phases = [k for k in periodic if len(self.matching((best + math.tau * (places == k))[None]))]
        self.dislike = np.where(np.isin(places, squares.linear), 1.0, 2.5)  # of a negative value
        self.dislike[self.phases] = 0

    def matching(self, sets: Floats) -> Floats:
        """The sets that give this curve, once their linear constants are solved."""
        with np.errstate(all="ignore"):
            return sets[self.squares.costs(sets) <= self.rounding]

    def plainest(self, best: Floats) -> Floats:
        """With the fewest negative constants, and with phases within half a turn of 0."""
        places, sizes = np.arange(len(best)), range(3 if len(self.curved) <= MOST_SWAPPED else 2)
        groups = [group for n in sizes for group in itertools.combinations(self.curved, n)]
        while (best < 0) @ self.dislike and len(self.curved):
            flipped = np.array([np.where(np.isin(places, group), -best, best) for group in groups])
            sets = self.matching(np.vstack([flipped + math.pi * (places == k) for k in (-1, *self.phases)]))
            if ((sets < 0) @ self.dislike).min(initial=np.inf) >= (best < 0) @ self.dislike:
                break
            best = sets[((sets < 0) @ self.dislike).argmin()]
        turned = best - np.isin(places, self.phases) * math.tau * np.round(best / math.tau)
        return turned if self.phases and len(self.matching(turned[None].copy())) else best

    def with_twins(self, best: Floats) -> list[Floats]:
        """One set, whichever of them was found, and then its twins.

        It has the fewest negative constants, and then the larger value of the first constant that differs.
        """
        best = self.plainest(best)
        for _ in range(len(best) ** 2):
            twins = [self.plainest(twin) for twin in self._swapped(best)]
            twins = [twin for twin in twins if not np.allclose(np.abs(twin), np.abs(best), 1e-4, 0)]
            if (first := min([best, *twins], key=self._rank)) is best:
                break
            best = first
        return [best, *{self._rank(twin): twin for twin in sorted(twins, key=self._rank)}.values()]

    def _rank(self, values: Floats) -> tuple[float, ...]:
        return float((values < 0) @ self.dislike), *(-float(f"{value:.5g}") for value in values)

    def _swapped(self, best: Floats) -> Iterator[Floats]:
        """A swap counts if the constants that stay can make up for it, as a scale does."""
        squares, places = self.squares, np.arange(len(best))
        pairs = itertools.combinations(self.curved[:, None], 2) if len(self.curved) <= MOST_SWAPPED else ()
        swaps = [*_like_parts(squares.terms), *pairs] * (len(self.curved) > 1)
        orders = np.tile(places, (len(swaps), 1))
        for order, (these, those) in zip(orders, swaps, strict=True):
            order[these], order[those] = those, these
        sets, held = best[orders], (orders != places) & np.isin(places, self.curved)
        if not len(sets):
            return
        with np.errstate(all="ignore"):
            squares.costs(sets)
            values, slopes = evaluate(squares.terms, squares.X, sets, range(len(best)))
            slopes[held], misses = 0, squares.y - values
            steps = solve(*normal_equations(slopes, squares.weights, misses), RIDGE)
            left = ((misses - (steps[:, None] @ slopes)[:, 0]) ** 2).sum(axis=1)
        for k in np.flatnonzero(left <= 1e4 * self.rounding):
            count = 60 * (not len(self.matching(sets[k : k + 1])))
            yield from self.matching(descend(squares.holding(sets[k], held[k]), sets[[k]], count, 1e-12)[0])


def _like_parts(terms: Sequence[Expression]) -> Iterator[tuple[list[int], list[int]]]:
    """The constants that tell apart two terms or factors of one shape, such as two peaks."""
    for whole in (part for term in terms for part in walk(term) if part.operation in ("sum", "product")):
        shapes = [compacted([part]) for part in whole.parts if part.parts]
        for (shape, these), (other, those) in itertools.combinations(shapes, 2):
            if shape == other and these != those:
                yield [k for k in these if k not in those], [k for k in those if k not in these]
