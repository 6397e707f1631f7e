"""The global search for a template's constants under any loss, from no starting values."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.expression import Expression, compacted, evaluate, labels, walk
from ntdeap.core.problem import Floats, Problem
from ntdeap.errors import NtdeapError
from ntdeap.fitting.marquardt import RIDGE, Damping, descend, normal_equations, solve
from ntdeap.templates.losses import Losses, Squares, some_rows, working_response
from ntdeap.templates.starts import Starts
from ntdeap.templates.template import Template

EXPLORED_ROWS = 96  # or 8 for each constant, if that is more; and twice as many to tell waves apart
RANKED_ROWS = 2_000
DRAWS = 400  # in one round
DESCENTS = 36  # of which this many go downhill
FINALISTS = 6
MAX_ROUNDS, PATIENCE = 12, 6  # idle rounds end it, one for each curved constant
GLANCE, AGREEING = 100, 4  # the draws of a first look, which is enough if so many others reach its best
SMOOTH = 0.1  # and if the residuals of neighbouring rows correlate less than this
BOLD = Damping(first=1e-3, relief=0.02)  # for starts that are screened densely, and so lie near a minimum
BREAKS = 32  # places at which a threshold is tried at a time
TIE = 1e-7  # costs within this share of each other are one minimum, or its mirror images
OWN_ROWS = 48  # of one experiment, on which its starts are tried; or 8 for each constant, if that is more
FELLOWS, STRANGERS = 8, 32  # starts for each experiment in each round: others' values, and random ones
RESTARTS = 4
GAIN = 1e-3  # of an experiment's loss, by which another minimum must be better
CELLS = 50_000  # of starts times rows, that are screened at one time
MOST_SWAPPED = 12  # curved constants, of which every pair is tried


def fit_constants(
    template: Template, problem: Problem, random: np.random.Generator
) -> tuple[list[Floats], list[Floats]]:
    """The minima that were found, the least first; and the twins of that one, which give the same curve."""
    count, everything = len(template.constants), Losses(template, problem)
    if len(everything.linear) == count and (problem.loss.name == "squared" or not count):
        return [everything.settled(_defined(np.zeros((1, count)), everything, problem)[0])], []
    steady, size = np.random.default_rng(0), max(EXPLORED_ROWS, 8 * count)  # a first look takes no seed
    ranked, glanced = (_sample(template, problem, n, steady) for n in (RANKED_ROWS, size))
    squares, y = glanced.squares(), working_response(problem.loss, None, ranked.targets)[0]
    starts = Starts(template.terms, count, ranked.X, y, template.bounds)
    sets = _promising(squares, starts.draw(GLANCE, steady), 2 * AGREEING, steady)
    sets, costs = descend(squares, sets, 8, 1e-3, BOLD)
    is_agreed = costs[AGREEING] <= 1.01 * costs[0] < np.inf and not starts.periodic
    sets = np.vstack([ranked.settled(sets[:1], 20 * is_agreed, 1e-3), _distinct(sets, costs, starts)[0][1:]])
    is_found = is_agreed and _leaves_only_noise(ranked.squares(sets[0]), sets[0])
    if not (is_found and everything.costs(sets[:1])[0] < np.inf):
        explored = _sample(template, problem, size * (2 if starts.periodic else 1), random)
        sets = _defined(_explored(explored.squares(), starts, random), everything, problem)
        sets = _ranked(ranked, sets, starts)
        if problem.loss.name != "squared":  # outliers and skew mislead least squares: look again without them
            sets = np.vstack([sets, _explored(explored.squares(sets[0]), starts, random)])
            sets = _ranked(ranked, _defined(sets, everything, problem), starts)
    best = everything.settled(sets[0])
    for _ in range(2 * bool(starts.breaks)):
        best = _scanned(everything, best, starts)
    first, *twins = _Twins(squares, best, starts.periodic).with_twins(best)
    if not np.array_equal(first, best):  # the rows that were not looked at might tell them apart
        before, after = everything.costs(np.array([best, first := everything.settled(first)]))
        if not after <= before + TIE * abs(before) + 1e-16 * everything.total:
            first, twins = best, []
    return [first, *sets[1:]], twins


def _sample(template: Template, problem: Problem, size: int, random: np.random.Generator) -> Losses:
    return Losses(template, problem.subset(some_rows(problem, size, template.inputs, random)))


@np.errstate(all="ignore")
def _leaves_only_noise(squares: Squares, values: Floats) -> bool:
    """Whether the residuals show no pattern along any input, as those of a false minimum would."""
    misses = np.sqrt(squares.weights) * (squares.y - evaluate(squares.terms, squares.X, values[None])[0][0])
    columns = squares.X.T[labels(squares.terms, "input")]
    ordered = (misses.reshape(-1, len(x))[:, np.argsort(x)] for x in columns)
    return all((m[:, 1:] * m[:, :-1]).sum() < SMOOTH * (m**2).sum() < np.inf for m in ordered)


def _explored(squares: Squares, starts: Starts, random: np.random.Generator) -> Floats:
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
        leaders, costs = _distinct(np.vstack([leaders, sets]), np.append(costs, found), starts)
        if idle >= min(len(curved), PATIENCE):
            break
    return leaders if len(leaders) else chosen


def _promising(squares: Squares, sets: Floats, count: int, random: np.random.Generator) -> Floats:
    """The best starts, and some from further down the ranks, since the best often share one valley."""
    sets, costs = descend(squares, sets, 0)
    others = random.integers(np.isfinite(costs).sum() // 3 + 1, size=count - count // 2)
    return sets[np.append(np.arange(count // 2), others)]


def _distinct(sets: Floats, costs: Floats, starts: Starts) -> tuple[Floats, Floats]:
    """Of mirror images, which cost the same, one is enough. Aliases of a wave are told apart later."""
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    alike = (np.abs(sets[order, None] - sets[order]) <= 0.02 * np.abs(sets[order])).all(axis=2)
    alike |= np.isclose(costs[order, None], costs[order], 1e-4, 0) & (not starts.periodic)
    kept = order[~np.tril(alike, -1).any(axis=1)][:FINALISTS]
    return sets[kept], costs[kept]


def _ranked(losses: Losses, sets: Floats, starts: Starts) -> Floats:
    """The sets nearer to their minima on more rows, the cheapest first."""
    if len(sets) > 1 and losses.loss.slope:
        is_squared = losses.loss.name == "squared"
        sets = descend(losses.squares(), sets, 15, 1e-8)[0] if is_squared else losses.settled(sets, 20, 1e-6)
    costs = losses.costs(sets)
    tied = costs <= costs.min() + TIE * abs(costs.min()) + 1e-20 * losses.total
    # Evenly spaced rows fit a wave's aliases as well.
    return sets[np.lexsort((costs, np.where(tied, starts.swings(sets), np.inf)))]


def _scanned(losses: Losses, best: Floats, starts: Starts) -> Floats:
    """A jump has no slope to follow, so each threshold is tried between the rows, ever more finely."""
    for position, sign, rest in starts.breaks:
        edges = np.unique(-sign * evaluate([rest], losses.X, best[None])[0])
        places, found, squares = (edges[1:] + edges[:-1]) / 2, best, losses.squares(best)
        while len(places):
            stride = -(-len(places) // BREAKS)
            tried = np.where(np.arange(len(best)) == position, places[::stride, None], best)
            sets, costs = zip(*(descend(squares, one[None], 0) for one in tried), strict=True)
            found = sets[middle := int(np.argmin(costs))][0]
            places = places[max(middle - 1, 0) * stride : (middle + 1) * stride * (stride > 1)]
        before, after = losses.costs(np.array([best, found := losses.settled(found)]))
        best = found if after <= before * (1 + TIE) else best
    return best


def _defined(sets: Floats, losses: Losses, problem: Problem) -> Floats:
    """The sets that give a number on every row, or an error that shows the row which fails most often."""
    faults = np.array([~np.isfinite(losses.outputs(values)).all(axis=1) for values in sets])
    if faults.any(axis=1).all():
        row = problem.X[faults.sum(axis=0).argmax()]
        place = ", ".join(f"{problem.input_names[k]} = {row[k]:g}" for k in losses.template.inputs)
        raise NtdeapError(
            f"the template has no finite value where {place}; "
            "look for a logarithm, root or power of a number that is not positive, or a division by 0"
        )
    return sets[~faults.any(axis=1)]


def fit_experiments(losses: Losses, pooled: Floats, random: np.random.Generator) -> Floats:
    """A row of constants for each experiment, from those that fit all the rows at once."""
    table = np.tile(pooled, (losses.codes.max() + 1, 1))
    starts = Starts(losses.terms, len(pooled), losses.X, losses.targets, losses.bounds)
    for _ in range(RESTARTS * (len(losses.linear) < len(losses.template.own))):
        table = losses.settled(table, 12, 1e-4)
        fellows = table[random.integers(len(table), size=(FELLOWS, len(table)))]
        drawn = starts.draw(DRAWS if starts.periodic else STRANGERS, random)
        drawn = np.broadcast_to(drawn[:, None], (len(drawn), *table.shape))
        apart = _Apart(losses, table, random)
        # Its fellows' values come first, so that of two equal fits it takes the one like theirs.
        tried, _ = apart.descended(np.vstack([apart.best(fellows, 1), apart.best(drawn, 2)]), 12)
        before, costs, floor = table, losses.costs(table), 1e-20 * losses.total / len(table)
        for other in tried:
            better = (found := losses.costs(other)) < costs - GAIN * np.abs(costs) - floor
            table, costs = np.where(better[:, None], other, table), np.where(better, found, costs)
        if np.array_equal(table, before):
            break
    return losses.settled(table)


class _Apart:
    """Some rows of each experiment, as a least-squares problem of its own, with the shared constants held.

    The last number of a set is its place in a stack of tables, which tells its experiment.
    """

    def __init__(self, losses: Losses, table: Floats, random: np.random.Generator) -> None:
        near, sizes = losses.squares(table).holding(table[0], ~losses.is_own), np.bincount(losses.codes)
        places = np.arange(min(sizes.max(), max(OWN_ROWS, 8 * table.shape[1])))
        order = np.lexsort((random.random(len(losses.codes)), losses.codes))
        rows = order[(sizes.cumsum() - sizes)[:, None] + places % sizes[:, None]]
        weights = near.weights[rows] * (places < sizes[:, None])
        self.linear, self.bounds = near.linear, np.column_stack([near.bounds, [0, np.inf]])  # type: ignore[list-item]
        self.squares = replace(near, X=near.X[rows], y=near.y[rows], weights=weights, bounds=self.bounds)

    def best(self, tables: Floats, count: int) -> Floats:
        """So many tables, with each experiment's best starts."""
        stacks = np.array_split(tables, min(len(tables) * self.squares.y.size // CELLS + 1, len(tables)))
        costs = np.vstack([self.descended(stack, 0)[1] for stack in stacks])
        return np.take_along_axis(tables, np.argsort(costs, axis=0)[:count, :, None], axis=0)

    def descended(self, tables: Floats, steps: int) -> tuple[Floats, Floats]:
        sets = tables.reshape(-1, tables.shape[2])
        sets, costs = descend(self, np.column_stack([sets, np.arange(len(sets))]), steps, 1e-4, BOLD)
        order = np.argsort(sets[:, -1]).reshape(tables.shape[:2])
        return sets[order, :-1], costs[order]

    def _of(self, sets: Floats) -> Squares:
        squares, codes = self.squares, sets[:, -1].astype(np.intp) % len(self.squares.y)
        return replace(squares, X=squares.X[codes], y=squares.y[codes], weights=squares.weights[codes])

    def costs(self, sets: Floats) -> Floats:
        return self._of(sets).costs(sets)

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        return self._of(sets).parabolas(sets)


class _Twins:
    """Other constants that give the same curve as `best`: with other signs, or two rates or terms swapped.

    `periodic` constants stand in an angle.
    """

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
