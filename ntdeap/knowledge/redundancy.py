"""Removing the scale or the offset of a searched part, where another constant does the same work."""

import itertools

import numpy as np

from ntdeap.algebra.expression import Expression, compacted, joined, number, parts_of, rewritten
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.fillings import Filled, Filling
from ntdeap.templates.fit import fit_constants

MAX_ABSORBING = 12  # constants that are refitted from scratch to take over a part's scale


def without_redundancy(filled: Filled, sample: Problem, random: np.random.Generator) -> Filled:
    """Other constants take over a filling's offset or scale if they can, as `k` does in `k*f(x)`."""
    for place, simplified in itertools.product(range(len(filled.fillings)), (_without_offset, without_scale)):
        if (filling := simplified(filled.fillings[place])) is None:
            continue
        trial = filled.with_filling(place, Filling(_frozen(filling), np.empty(0)))
        others, outputs = trial.whole().template, filled.whole().outputs(sample)
        if not 0 < len(others.constants) <= MAX_ABSORBING:
            continue
        try:
            trial = trial.at(fit_constants(others, Problem(sample.X, outputs), random)[0])
        except NtdeapError:
            continue
        if np.abs(trial.whole().outputs(sample) - outputs).max() <= 1e-7 * np.abs(outputs).max():
            filled = trial.with_filling(place, filling)
    return filled


def _frozen(filling: Filling) -> Expression:
    return rewritten(
        filling.term, lambda t: number(filling.values[t.label]) if t.operation == "constant" else t
    )


def _without_offset(filling: Filling) -> Filling | None:
    summands = parts_of(filling.term, "sum")
    kept = [part for part in summands if part.operation != "constant"]
    return _filling(kept, filling.values) if len(kept) < len(summands) else None


def without_scale(filling: Filling) -> Filling | None:
    """Divided by its offset, or else by its first coefficient. Every term must have a coefficient."""
    summands = sorted(parts_of(filling.term, "sum"), key=lambda part: part.operation != "constant")
    fronts = [parts_of(part, "product")[0] for part in summands]
    if any(front.operation != "constant" for front in fronts) or not filling.values[fronts[0].label]:
        return None
    values = filling.values.copy()
    values[[front.label for front in fronts]] /= values[fronts[0].label]
    rest = summands[0].parts[1:]
    summands[0] = joined("product", rest if rest and rest[0].operation != "invert" else (number(1), *rest))
    return _filling(summands, values)


def _filling(summands: list[Expression], values: Floats) -> Filling:
    (term,), used = compacted([joined("sum", summands)])
    return Filling(term, values[used])
