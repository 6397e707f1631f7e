"""The breeder of differential equations, whose edits are guided by the surprises in the measurements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ntdeap.algebra.activations import COS, EXP, LOG, SIN, TANH
from ntdeap.algebra.expression import values_of
from ntdeap.algebra.forms import Factor, Form, Power, Sum, Term, base_expression, is_unraised, read, write
from ntdeap.algebra.normal import normalise
from ntdeap.breeders.base import Edit, Edited, Trees
from ntdeap.breeders.by_value import ByValue
from ntdeap.core.problem import Floats, Problem
from ntdeap.engine.batching import Batched
from ntdeap.equations.paths import PathFit, Smoother
from ntdeap.equations.problem import RunsProblem, count_constants, form_of, key_of, price_of, shape_of
from ntdeap.errors import NtdeapError
from ntdeap.fitting import costs
from ntdeap.fitting.subsets import best_subsets
from ntdeap.kernels.jit import running_seconds
from ntdeap.kernels.layout import DROP
from ntdeap.operators.by_value import improving
from ntdeap.operators.selection import fitness_of
from ntdeap.search.loop import evolve
from ntdeap.search.toolbox import make_toolbox
from ntdeap.trees import NeuralTree, Output, rewrite
from ntdeap.trees.flat import flatten, under_root, unflatten

PARENTS = 16
MOST_TERMS = 6  # that one edit chooses
LAW_GENERATIONS = 12
FEWEST_TERMS, DRAWN_TERMS = 120, 60  # a library has the cheapest so many, and so many of the others
MOST_PRODUCTS = 4000
SMALL_ANGLE = 1.0  # below it, a wave is only a polynomial in disguise
DRAWS = 12  # of the inner constants


class Equations(ByValue):
    """Rates for a `RunsProblem`: sums of products of powers and functions."""

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        self.problem: RunsProblem = toolbox.problem
        ways = {self.choose_terms: 3.0, self.exchange_terms: 4, self.drop_term: 2, self.borrow_rate: 1}
        ways |= {self.breed_law: 0.5, self.take_velocity: 1, self.add_function: 2}
        self.edits = [Edit(way.__name__, partial(self._edited, way), odds) for way, odds in ways.items()]

    @cached_property
    def library(self) -> "TermLibrary":
        start = self.problem.start
        return TermLibrary(start.rows, costs.constant(start.grid.count) + 2 * costs.NODE)

    def applies(self) -> bool:
        return isinstance(self.problem, RunsProblem)

    @np.errstate(all="ignore")
    def founders(self) -> list[NeuralTree]:
        """The best terms for each rate about the smooth path, at several prices."""
        still, start, forms = [Sum() for _ in self.problem.sought], self.problem.start, []
        for dearness in 0.1, 0.3, 1.0, 10.0:
            offers = (self._proposals(still, start, k, [], dearness) for k in range(len(still)))
            forms.append([next(each, still)[k] for k, each in enumerate(offers)])
        for k in range(len(still)):
            forms += itertools.islice(self.take_velocity(read(write(forms[-1])), start, k), 2)
        return [self._tree(write(form)) for form in [still, *forms]]

    def population(self, n: int) -> list[NeuralTree]:
        """None, since a random rate would tell nothing."""
        return []

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """Most are among the very fittest."""
        ranked = sorted(individuals, key=fitness_of, reverse=True)
        return [ranked[int(len(ranked) * self.rng.random() ** 3)] for _ in range(k)]

    def survive(self, population: Trees, offspring: Trees) -> list[NeuralTree]:
        """The fittest, with at most three of a size, and the smaller ones that lead up to them."""
        trees = super().survive(population, offspring)
        ranked = sorted(trees, key=fitness_of, reverse=True)
        return ranked[:PARENTS] + [tree for tree in improving(trees) if tree not in ranked[:PARENTS]]

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """The constants, the path and the noise are fitted together."""
        for tree in individuals:
            rewrite(tree, self._tree(self.problem.trial(form_of(tree)).flat))
        return [(tree,) for tree in individuals]

    def _tree(self, flat: bytes) -> NeuralTree:
        return NeuralTree(unflatten(flat, self.toolbox.pset.output, self.problem.input_names))

    @np.errstate(all="ignore")
    def _edited(self, way: Any, tree: NeuralTree) -> tuple[NeuralTree]:
        """The first of the forms that `way` offers for one of the rates that has not been tried."""
        trial, limits = self.problem.trial(form_of(tree)), self.toolbox.answer_limits
        if trial.cost == math.inf:
            return (tree,)
        form, estimate = form_of(self._tree(trial.flat)), trial.estimate
        # A rate whose pushes stand out from the noise has most to gain.
        needs = 1 + 3 * estimate.chance[self.problem.sought]
        for offer in way(form, estimate, self.rng.choices(range(len(form)), needs)[0]):
            if key_of(offer) not in self.problem.trials and limits.allow(child := self._tree(write(offer))):
                rewrite(tree, child)
                break
        return (tree,)

    def choose_terms(self, form: Form, estimate: PathFit, k: int) -> Iterator[Form]:
        """A rate is chosen afresh."""
        return self._proposals(form, estimate, k, [], math.exp(self.rng.uniform(-1, 2)))

    def exchange_terms(self, form: Form, estimate: PathFit, k: int) -> Iterator[Form]:
        """Up to two terms make way for the best that there are."""
        kept = self.rng.sample(form[k].terms, max(len(form[k].terms) - self.rng.randrange(3), 0))
        for term in kept:
            term.free_weight = True
        return self._proposals(form, estimate, k, kept, math.exp(self.rng.uniform(-1, 2)))

    def drop_term(self, form: Form, estimate: PathFit, k: int) -> Iterator[Form]:
        """The least salient term goes, from whichever rate."""
        return self.problem.without_a_term(form, estimate)

    def add_function(self, form: Form, estimate: PathFit, k: int) -> Iterator[Form]:
        """A rate is chosen afresh about a term with inner constants, which would seldom be drawn right."""
        random = np.random.default_rng(self.rng.getrandbits(64))
        products, _, prices = self.library.draw(estimate.rows[:1], random)
        luck = random.gumbel(size=len(prices)) - prices / 2
        curved = [(luck[j], j) for j, factors in enumerate(products) if count_constants(factors)]
        kept = [Term(products[max(curved)[1]], 1e-9)] if curved else []
        return self._proposals(form, estimate, k, kept, math.exp(self.rng.uniform(0, 3)))

    def take_velocity(self, form: Form, estimate: PathFit, k: int) -> Iterator[Form]:
        """A rate is just another variable, as where both a position and its velocity are measured.

        The velocity's own rate then takes over what the dropped terms did.
        """
        slopes = estimate.grid.derivative @ estimate.path[:, self.problem.sought[k]]
        for column in np.flatnonzero(np.std(estimate.rows.T - slopes, axis=1) < slopes.std() / 2).tolist():
            trial = self.problem.trial(_with_rate(form, k, [Term([Power(column, 1.0)], 1.0, False)]))
            yield (moved := read(trial.flat))
            if column in self.problem.sought and trial.cost < math.inf:
                own = self.problem.sought.index(column)
                kept = [Term(term.factors, term.weight) for term in moved[own].terms]
                offers = self._proposals(moved, trial.estimate, own, kept, 1.0)
                yield from (offer for offer in offers if len(offer[own].terms) == len(kept) + 1)

    def borrow_rate(self, form: Form, estimate: PathFit, k: int) -> Iterator[Form]:
        """A rate comes from another member of the population."""
        for other in self.select(self.evaluator.lineage.population, PARENTS):
            yield _with_rate(form, k, form_of(other)[k].terms)

    def breed_law(self, form: Form, estimate: PathFit, k: int) -> Iterator[Form]:
        """Where the path has next to no noise, the search for laws finds any form from its slopes."""
        state, grid = self.problem.sought[k], estimate.grid
        if not estimate.is_clean or estimate.is_exact[state]:
            return
        rows, rates = estimate.rows, grid.derivative @ estimate.path[:, state]
        doubts = np.abs(grid.truncation @ rates)
        sure = doubts <= np.quantile(doubts, 0.9)
        table, seed = Problem(rows[sure], rates[sure]), self.rng.getrandbits(32)
        toolbox = make_toolbox(table, seed=seed, breeders=["laws"], max_weights=8)
        left = max(self.toolbox.objective.deadline - running_seconds(), 1e-3)
        try:
            result = evolve(toolbox, generations=LAW_GENERATIONS, max_time=left if left < math.inf else None)
        except NtdeapError:  # no law is finite on these rows
            return
        if result.interrupted:
            raise KeyboardInterrupt  # which ends the run that this edit serves
        law = read(flatten(under_root(result.model.tree, Output())))
        (rate,) = normalise(law, (np.ptp(rows, axis=0) / 2).tolist())
        yield _with_rate(form, k, [Term(term.factors, term.weight) for term in rate.summands])

    def _proposals(
        self, form: Form, estimate: PathFit, k: int, kept: list[Term], dearness: float
    ) -> Iterator[Form]:
        """The form with other terms beside the `kept` ones of rate k, best first by a linearised fit."""
        problem, state = self.problem, self.problem.sought[k]
        about, random = Smoother(estimate), np.random.default_rng(self.rng.getrandbits(64))
        # With room for larger pushes, what the present terms have got wrong misleads less.
        variances = estimate.variances.copy()
        room = 10 ** random.uniform(-9, -1) * (random.random() < 0.5) if estimate is not problem.start else 0
        variances[0] += room * problem.start.variances[0]
        about.weigh(variances)
        products, values, prices = self.library.draw(about.rows, random)
        shared = {shape_of(t.factors) for rate in form if rate is not form[k] for t in rate.terms}
        known = [term.factors for rate in form for term in rate.terms if term not in kept]
        spared = [max(price_of(f, problem.n_inputs) - costs.NODE, 0) * (shape_of(f) in shared) for f in known]
        products, values = products + known, np.vstack([values, _values_of(known, about.rows)])
        prices = np.append(prices, np.subtract(list(map(self.library.price, known)), spared))
        system, _ = problem.system_of(_with_rate(form, k, kept))
        held = about.pushes(system, range(len(system.constants)))
        pushes = np.zeros((*held.shape[:2], held.shape[2] + len(products)))
        pushes[..., : held.shape[2]] = held
        values[~np.isfinite(values.sum(axis=1))] = 0
        pushes[:, state, held.shape[2] :] = estimate.grid.rule @ values.T
        columns = about.surprises(pushes)
        if not np.isfinite(columns.sum()):
            return
        basis = np.linalg.qr(columns[:, 1 : held.shape[2]])[0]
        sizes = np.linalg.norm(columns, axis=0)
        columns -= basis @ (basis.T @ columns)
        columns[:, 1:] *= np.linalg.norm(columns[:, 1:], axis=0) > 1e-9 * sizes[1:]
        target, columns = columns[:, 0], columns[:, held.shape[2] :]
        prices, most = dearness * (prices + self.library.weight_price), 3 if kept else MOST_TERMS
        for subset in best_subsets(columns, target, prices, estimate.grid.count, most):
            norms = np.linalg.norm(columns[:, subset], axis=0)
            weights = np.linalg.lstsq(columns[:, subset] / norms, -target, rcond=None)[0] / norms
            added = [Term(products[j], weight) for j, weight in zip(subset, weights.tolist(), strict=True)]
            yield _with_rate(form, k, kept + added)


def _with_rate(form: Form, k: int, terms: list[Term]) -> Form:
    return [*form[:k], Sum(terms), *form[k + 1 :]]


class TermLibrary:
    """Products of up to three factors that suit some rows, with their prices."""

    def __init__(self, rows: Floats, weight_price: float) -> None:
        random = np.random.default_rng(0)
        self.draws = [[[factor] for factor in _drawn_factors(rows, random)] for _ in range(DRAWS)]
        factors, self.weight_price, self.n_inputs = [f for (f,) in self.draws[0]], weight_price, rows.shape[1]
        # One factor of the three is a plain input or, at the last position, none.
        plain = [k for k, f in enumerate(factors) if isinstance(f, Power) and is_unraised(f)] + [len(factors)]
        pairs = np.column_stack(np.triu_indices(len(factors) + 1))
        picks = np.unique(np.sort(np.vstack([np.insert(pairs, 0, k, axis=1) for k in plain])), axis=0)
        bases = np.array([getattr(factor, "column", -1 - k) for k, factor in enumerate([*factors, Sum()])])
        is_apart = bases[picks] != bases[np.roll(picks, 1, axis=1)]  # two powers of one input are one factor
        picks = picks[(is_apart | (picks == len(factors))).all(axis=1)]
        prices = np.append(list(map(self.price, self.draws[0])), 0)[picks].sum(axis=1)
        prices[prices == 0] = self.price([])
        order = np.argsort(prices, kind="stable")[:MOST_PRODUCTS]
        self.picks, self.prices = picks[order], prices[order]

    def price(self, factors: list[Factor]) -> float:
        """With that of its inner constants."""
        return price_of(factors, self.n_inputs) + self.weight_price * count_constants(factors)

    def draw(self, rows: Floats, random: np.random.Generator) -> tuple[list[list[Factor]], Floats, Floats]:
        """The cheapest products and some of the others, their values on the rows, and their prices."""
        factors = [*self.draws[random.integers(DRAWS)], []]
        luck = random.gumbel(size=len(self.prices)) * (np.arange(len(self.prices)) >= FEWEST_TERMS)
        drawn = FEWEST_TERMS + np.argsort((self.prices / 2 - luck)[FEWEST_TERMS:])[:DRAWN_TERMS]
        chosen = np.append(np.arange(len(self.prices))[:FEWEST_TERMS], drawn)
        products = [factors[a] + factors[b] + factors[c] for a, b, c in self.picks[chosen].tolist()]
        return products, _values_of(factors, rows)[self.picks[chosen]].prod(axis=1), self.prices[chosen]


def _drawn_factors(rows: Floats, random: np.random.Generator) -> list[Factor]:
    """Powers and functions of each input that are defined on its rows, with inner constants of its size."""
    factors: list[Factor] = []
    for column, values in enumerate(rows.T):
        if not np.ptp(values):
            continue
        x, is_positive = Power(column, 1.0), values.min() > 0
        itself = [Term([x], 1.0, False)]
        factors += [replace(x, exponent=power) for power in range(1, 6)]
        if np.abs(values).max() > SMALL_ANGLE:
            sine = Sum(itself, activation=SIN)
            factors += [sine, Sum(itself, activation=COS), replace(sine, exponent=2)]
        for k in np.flatnonzero(np.abs(rows.T[:column] - values).max(axis=1) > SMALL_ANGLE).tolist():
            factors.append(Sum([*itself, Term([Power(k, 1.0)], -1.0, False)], activation=SIN))
        if is_positive:
            factors += [replace(x, exponent=-1), replace(x, exponent=0.5), Sum(itself, activation=LOG)]
            factors.append(replace(x, exponent=random.uniform(0, 3), free_exponent=True))
        elif min(values.max(), -values.min()) > values.std() / 2:
            factors.append(replace(x, sign=DROP))
        for _ in range(2):  # as the first guess of an inner constant is only a draw
            knee = (abs(random.choice(values)) or values.std()) * math.exp(random.normal())
            slope = math.exp(random.normal()) / values.std()
            powers = [replace(x, exponent=2), replace(x, exponent=random.uniform(1, 6), free_exponent=True)]
            for power in [x, *powers] if is_positive else powers[:1]:
                factors.append(Sum([Term([power], 1.0, False)], knee**power.exponent, True, exponent=-1))
            factors.append(Sum([Term([x], slope * random.choice([-0.5, 0.5]))], activation=EXP))
            factors.append(Sum([Term([x], slope)], -slope * random.choice(values), True, TANH))
            factors.append(Sum([Term([x], slope)], activation=SIN))
    return factors


def _values_of(products: Sequence[list[Factor]], rows: Floats) -> Floats:
    return values_of([base_expression(Sum([Term(factors)])) for factors in products], rows)
