"""One law under edit, and the random products of inputs that its new parts are made of."""

import math
import random
from functools import cached_property
from typing import TypeVar

import numpy as np

from ntdeap.algebra.activations import TANH
from ntdeap.algebra.forms import Form, Term, read, sums_in
from ntdeap.algebra.tidying import rescale
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evidence import linearised
from ntdeap.kernels.rows import Rows
from ntdeap.laws.inputs import Inputs, notable_inputs
from ntdeap.laws.shapes import SPECIAL

T = TypeVar("T")
EXPONENTS = (1, 1, 1, -1, -1, 2, -2)  # that an input starts from
DENSE = 0.6  # that a new product starts with every input, each on a free exponent
DOUBT = 0.01  # the share of the residuals that any input is thought to explain


class Editor:
    """One tree under edit, with the first block of rows to fit the sizes of new parts to."""

    def __init__(
        self,
        rows: Rows,
        inputs: Inputs,
        flat: bytes,
        seed: int,
        rigid: bool,
        activations: frozenset[int],
        suspicions: dict[bytes, list[float]],
    ) -> None:
        self.suspicions = suspicions  # of the trees of a batch, which often repeat
        self.rows, self.inputs, self.flat, self.random = rows, inputs, flat, random.Random(seed)
        self.form: Form = rescale(read(flat), inputs.scales)
        self.activations = activations  # the keys of those that it may add
        self.work = 0  # of an edit that screens and fits, in about microseconds
        self.survey()
        self.dense = not rigid and self.chance(DENSE)

    def survey(self) -> None:
        self.sums = sums_in(self.form)
        self.terms = [term for total in self.sums for term in total.terms]

    def count_parts(self) -> int:
        """Its terms and brackets. The levels of a text column do not count."""
        return len(self.sums) + sum(not self.inputs.is_level(term) for term in self.terms) - len(self.form)

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def draw(self, table: "dict[T, float]") -> T:
        """An entry of a table of odds."""
        return self.random.choices(list(table), list(table.values()))[0]

    @cached_property
    def known(self) -> list[int]:
        return notable_inputs(self.form)

    @cached_property
    def residuals(self) -> np.ndarray:
        return linearised(self.rows, pack([self.flat])[0]).residuals[: len(self.inputs.ones)]

    @cached_property
    def suspicion(self) -> list[float]:
        """Running totals of the odds of each usable input: higher if the residuals depend on it."""
        if self.flat not in self.suspicions:
            self.suspicions[self.flat] = np.cumsum(self.inputs.dependence(self.residuals) + DOUBT).tolist()
        return self.suspicions[self.flat]

    def column(self) -> int:
        if len(self.inputs.usable) < 3 or self.chance(0.25):
            return self.random.choice((self.chance(0.7) and self.known) or self.inputs.usable)
        return self.random.choices(self.inputs.usable, cum_weights=self.suspicion)[0]

    def product(self, plain: float = 0.0) -> Term:
        """A few inputs with whole exponents: with the chance `plain`, one or two with no exponent."""
        exponents: dict[int, float] = {}
        if self.chance(plain):
            exponents = {self.column(): 1 for _ in range(self.pick(1, 1, 1, 2))}
        else:
            if self.terms and self.chance(0.3):  # a group of inputs often stands in a law twice
                times = self.pick(1, 1, -1, 2, 0.5)
                exponents = {
                    p.column: round(p.exponent) * times for p in self.random.choice(self.terms).powers
                }
            for _ in range(self.pick(not any(exponents.values()), 1, 1, 2, 2, 3)):
                column = self.column()
                exponents[column] = exponents.get(column, 0) + self.random.choice(EXPONENTS)
        powers = [self.inputs.power(column, exponent) for column, exponent in exponents.items() if exponent]
        return Term([*powers] or [self.inputs.power(self.column(), 1)])

    def values(self, term: Term) -> np.ndarray:
        """Of a term's inputs, without its weight."""
        return math.prod(
            (self.inputs.scaled[p.column] ** p.exponent for p in term.powers), start=self.inputs.ones
        )

    def sized(self, size: float, capped: bool = False, plain: float = 0.3) -> Term:
        """A product that is worth `size` on some row or, if `capped`, at most that on any."""
        term = self.product(plain)
        sizes = np.abs(self.values(term))
        term.weight = size / ((sizes.max() if capped else sizes[self.random.randrange(len(sizes))]) or 1)
        if self.dense:
            self.inputs.fill(term, self.known, self.random)
        return term

    def free(self, term: Term) -> None:
        """Let a term's exponents give way to a new part."""
        for power in term.powers:
            self.inputs.free(power)

    def curve(self) -> int:
        """Any of the activations that no edit is written for, such as tanh."""
        return self.random.choice(sorted(self.activations - SPECIAL) or [TANH])

    def sign(self) -> int:
        return self.pick(1, -1)
