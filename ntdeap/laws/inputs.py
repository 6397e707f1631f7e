"""What a law may do with each input, which depends on its sign and on whether it is ever 0."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.algebra.forms import Form, Power, Term, terms_in
from ntdeap.core.problem import Floats
from ntdeap.core.scaling import OwnUnits
from ntdeap.kernels.layout import DROP, KEEP

BINS = 6
WIDEST_PRODUCT = 10  # inputs that one product is offered at a time
NOTABLE_EXPONENT = 0.1  # an input with a smaller one is hardly part of the law


def notable_inputs(form: Form) -> list[int]:
    return [p.column for term in terms_in(form) for p in term.powers if abs(p.exponent) > NOTABLE_EXPONENT]


class Inputs:
    dataset: Any = None  # whose inputs they are; it does not travel with them

    def __init__(self, X: Floats, bounds: Floats, units: OwnUnits | None = None) -> None:
        """`X` is the first block of rows, and `bounds` are the lows and highs of all, both in those units."""
        units = units or OwnUnits.of(bounds, False)
        low, high = bounds
        sizes = np.abs(X)
        sizes = np.where(sizes > 0, sizes, np.abs(bounds).max(axis=0) + (low == high))
        # About its geometric mean, a power's weight and exponent hardly depend on each other.
        scales = np.where(low > 0, np.exp(np.log(sizes).mean(axis=0)), sizes.mean(axis=0))
        flags = ((low == X) | (high == X)).all(axis=0) & (low * high <= 0)
        self.own_scales = scales = units.shortened(scales)
        self.scales: list[float] = units.restored(scales).tolist()
        self.digits: list[float] = np.abs(np.log10(sizes * units.sizes)).max(axis=0).tolist()
        self.scaled, self.ones = np.ascontiguousarray((X / scales).T), np.ones(len(X))
        self.positive: list[bool] = (low >= 0).tolist()
        self.flags: list[bool] = flags.tolist()  # a power of these is no other curve
        self.divisors: list[bool] = ((low > 0) | (high < 0)).tolist()
        self._never_zero = np.all(np.vstack([X, bounds]), axis=0)  # a pole may lie between the rows
        self.usable: list[int] = np.flatnonzero(low < high).tolist()
        self.quantities = [column for column in self.usable if not flags[column]]  # of more than two values
        self.power_scales = np.where((high > 2 * low) & _stays_positive(X, low), self.scales, 0.0)
        ranks = np.array([np.searchsorted(np.sort(column), column) for column in X.T[self.usable]], np.intp)
        self._bins = ranks.reshape(-1, len(X)) * BINS // len(X) + BINS * np.arange(len(ranks))[:, None]
        self._bin_sizes = np.maximum(np.bincount(self._bins.ravel(), minlength=BINS * len(ranks)), 1)
        self._dense = [column for column in self.usable if self.divisors[column]]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"dataset": None}

    def dependence(self, residuals: Floats) -> Floats:
        """For each usable input, the share of the residuals' variance that it explains, less chance."""
        tamed = np.nan_to_num(np.sign(residuals) * np.sqrt(np.abs(residuals)), posinf=0, neginf=0)
        tamed -= tamed.mean()
        sums = np.bincount(self._bins.ravel(), np.tile(tamed, len(self._bins)), len(self._bin_sizes))
        explained = (sums * sums / self._bin_sizes).reshape(-1, BINS).sum(axis=1) / (tamed @ tamed or 1)
        return np.maximum(np.nan_to_num(explained) - (BINS - 1) / len(tamed), 0)

    def is_level(self, term: Term) -> bool:
        """Whether a term is one input that is either 0 or something else."""
        return len(term.factors) == 1 and any(self.flags[power.column] for power in term.powers)

    def power(self, column: int, exponent: float) -> Power:
        """With the nearest fixed exponent that is defined on all the rows."""
        if self.flags[column] or not self._never_zero[column]:
            exponent = 1 if self.flags[column] else abs(exponent)
        if not self.positive[column]:
            exponent = round(exponent) or 1
        return Power(column, self.scales[column], float(exponent))

    def free(self, power: Power) -> None:
        if not (self.flags[power.column] or power.free_exponent):
            power.free_exponent = True
            if not self.positive[power.column]:
                power.sign = power.sign or (KEEP if power.exponent % 2 == 1 else DROP)

    def fill(self, term: Term, known: Sequence[int], chance: random.Random) -> None:
        """Free a term's exponents, and give it the other inputs that are never 0, each to the power 0.

        Of many inputs, the `known` ones come first.
        """
        present = {power.column for power in term.powers}
        others = [column for column in self._dense if column not in present]
        if len(self._dense) > WIDEST_PRODUCT:
            others.sort(key=lambda column: chance.random() - (column in known))
            del others[max(WIDEST_PRODUCT - len(present), 1) :]
        term.factors += [Power(column, self.scales[column], 0.0) for column in others]
        for power in term.powers:
            self.free(power)


def _stays_positive(X: Floats, low: Floats) -> np.ndarray:
    """Whether a column's least value is further from 0 than from the next, so that new rows will be too."""
    return low > np.where(low < X, X - low, np.inf).min(axis=0, initial=np.inf) * 0.999
