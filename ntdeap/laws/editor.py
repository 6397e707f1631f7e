"""One law under edit, and the random products, factors and curves that an edit can put into it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import TypeVar

import numpy as np

from ntdeap.algebra.activations import ASIN, EXP, LOG, RELU, SIN, TANH
from ntdeap.algebra.forms import Sum, Term, read, sums_in
from ntdeap.algebra.tidying import rescale
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evidence import linearised
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, PLAIN
from ntdeap.kernels.rows import Rows
from ntdeap.laws.inputs import Inputs, notable_inputs
from ntdeap.laws.jumps import strongest_wave
from ntdeap.laws.shapes import SPECIAL

T = TypeVar("T")
EXPONENTS = (1, 1, 1, -1, -1, 2, -2)  # that an input starts from
BRACKET_EXPONENTS = (1, 1, 1, -1, -1, -1, 0.5, -0.5, 2, -2)
DENSE = 0.6  # that a new product starts with every input, each on a free exponent
DOUBT = 0.01  # the share of the residuals that any input is thought to explain


@dataclass
class Editor:
    """One tree under edit, with the first block of rows to fit the sizes of new parts to."""

    rows: Rows
    inputs: Inputs
    flat: bytes
    random: Random
    rigid: bool
    activations: frozenset[int]  # the keys of those that it may add
    suspicions: dict[bytes, list[float]]  # of the trees of a batch, which often repeat
    work: int = 0  # of an edit that screens and fits, in about microseconds

    def __post_init__(self) -> None:
        self.form = rescale(read(self.flat), self.inputs.scales)
        self.list_parts()
        self.dense = not self.rigid and self.chance(DENSE)

    def list_parts(self) -> None:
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

    def column(self) -> int:
        """An input that the law has, or above all one that the residuals depend on."""
        if len(self.inputs.usable) < 3 or self.chance(0.25):
            return self.random.choice((self.chance(0.7) and self.known) or self.inputs.usable)
        if self.flat not in self.suspicions:
            self.suspicions[self.flat] = np.cumsum(self.inputs.dependence(self.residuals) + DOUBT).tolist()
        return self.random.choices(self.inputs.usable, cum_weights=self.suspicions[self.flat])[0]

    def product(self, plain: float = 0.0) -> Term:
        """A few inputs with whole exponents: with the chance `plain`, one or two with no exponent."""
        exponents: dict[int, float] = {}
        if self.chance(plain):
            exponents = {self.column(): 1 for _ in range(self.pick(1, 1, 1, 2))}
        else:
            if self.terms and self.chance(0.3):  # a group of inputs often stands in a law twice
                times = self.pick(1, 1, -1, 2, 0.5)
                exponents = {p.column: round(p.exponent) * times for p in self.pick(*self.terms).powers}
            for _ in range(self.pick(not any(exponents.values()), 1, 1, 2, 2, 3)):
                column = self.column()
                exponents[column] = exponents.get(column, 0) + self.random.choice(EXPONENTS)
        powers = [self.inputs.power(column, exponent) for column, exponent in exponents.items() if exponent]
        return Term([*powers] or [self.inputs.power(self.column(), 1)])

    def values(self, term: Term) -> np.ndarray:
        """Of a term's inputs, without its weight."""
        factors = (self.inputs.scaled[power.column] ** power.exponent for power in term.powers)
        return math.prod(factors, start=self.inputs.ones)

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

    def factor(self) -> Sum:
        return self.draw(FACTOR_ODDS)(self)

    def sign(self) -> int:
        return self.pick(1, -1)


def _bracket(terms: list[Term], exponent: float, free: bool, bias: float = 1.0) -> Sum:
    sign = KEEP if exponent % 2 == 1 else DROP
    return Sum(terms, bias, False, IDENTITY, exponent, free, sign if free or exponent % 1 else PLAIN)


def binomial(editor: Editor) -> Sum:
    """(1 + t·product)**p: a shift, a saturation, a difference or a root."""
    exponent, size = editor.pick(*BRACKET_EXPONENTS), editor.sign() * editor.pick(0.05, 0.3, 1.0)
    term = editor.sized(size * 0.8, capped=size < 0 and exponent not in (1, 2))
    if editor.chance(0.2):
        term.factors.append(wave(editor))
    return _bracket([term], exponent, editor.dense or editor.chance(0.3))


def difference(editor: Editor) -> Sum:
    """(a ± b)**p of two inputs."""
    first, second = (Term([editor.inputs.power(editor.column(), 1)]) for _ in range(2))
    first.free_weight = False
    second.weight = editor.pick(-1.0, -1.0, -0.5, 1.0)
    return _bracket([first, second], editor.pick(1, 1, 2, 2, -1), False, 0.0)


def exponential(editor: Editor) -> Sum:
    term = editor.sized(editor.pick(-1, -1, 1) * editor.pick(0.3, 1.0, 3.0), capped=editor.chance(0.7))
    return Sum([term], activation=EXP)


def saturation(editor: Editor) -> Sum:
    """(1 + t·exp(product))**p."""
    curve = Sum([editor.sized(editor.sign() * editor.pick(1.0, 1.0, 3.0))], activation=EXP)
    term = Term([curve], editor.pick(-1, -1, 1, 0.3, -0.3, 5))
    return _bracket([term], editor.pick(1, 1, -1, -1, 2), False)


def varying_power(editor: Editor) -> Sum:
    """base**product, where the base is a product or 1 plus one."""
    base = logarithm(editor)
    base.terms[0].free_weight = bool(base.bias) or editor.chance(0.5)
    term = editor.sized(editor.sign() * 0.3, plain=0.8)
    term.factors.append(base)
    return Sum([term], activation=EXP)


def logarithm(editor: Editor) -> Sum:
    term = editor.sized(editor.pick(1.0, 3.0, 0.3), plain=0.4)
    if editor.chance(0.3):
        return Sum([term], 1.0, activation=LOG)
    return Sum([term], activation=LOG)


def wave(editor: Editor) -> Sum:
    """A sine of a product or of a difference, at the frequency that the residuals hold most of, or any."""
    term, phase = editor.product(plain=0.65), editor.pick(0, math.pi / 2)
    if editor.chance(0.3):
        _, term.weight, phase = strongest_wave(editor.values(term), editor.residuals)
    else:
        term.weight = math.exp(editor.random.gauss(0.7, 0.7))
    terms = [term]
    if editor.chance(0.15):
        terms.append(Term([editor.inputs.power(editor.column(), 1)], -term.weight))
    return Sum(terms, phase, True, SIN, editor.pick(1, 1, 1, 1, 2, 2, -1))


def least(editor: Editor) -> Sum:
    """min(1, t·product), or max, which makes a term the lesser or greater of two."""
    sign = editor.pick(-1, -1, 1)
    return Sum([Term([Sum([editor.sized(sign)], -sign, activation=RELU)], sign, False)], 1.0)


def shifted(argument: Term, editor: Editor) -> Sum:
    least = np.abs(editor.values(argument)).min() * argument.weight
    argument.free_weight = False
    return Sum([argument], editor.pick(-0.5 * least, -0.5 * least, 0.05, 0.3), True)


def less_one(argument: Term, editor: Editor) -> Sum:
    """exp(±u) − 1."""
    argument.weight *= editor.sign()
    return Sum([Term([Sum([argument], activation=EXP)], -1.0, editor.chance(0.3))], 1.0)


FACTOR_ODDS: dict[Callable[[Editor], Sum], float] = {
    binomial: 0.24,
    difference: 0.06,
    exponential: 0.15,
    saturation: 0.1,
    varying_power: 0.06,
    logarithm: 0.07,
    wave: 0.2,
    lambda editor: Sum([editor.sized(1.0)], activation=editor.curve()): 0.06,
    lambda editor: Sum([editor.sized(0.7, capped=True)], activation=ASIN): 0.04,
    least: 0.04,
}
CURVE_ODDS: dict[Callable[[Term, Editor], Sum], float] = {
    shifted: 0.3,
    less_one: 0.25,
    lambda argument, _: Sum([argument], 1.0, activation=LOG): 0.15,
    lambda argument, _: Sum([argument], activation=SIN): 0.15,
    lambda argument, editor: Sum([argument], activation=editor.curve()): 0.1,
    lambda argument, _: Sum([argument], activation=ASIN): 0.08,
}
OUTER_ODDS = {EXP: 1.0, LOG: 1.0, SIN: 1.0, ASIN: 1.0, None: 0.7}  # None is any other curve
