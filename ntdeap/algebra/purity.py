"""Which of a form's numbers are pure, and which would change if a column were measured in another unit."""

from collections.abc import Sequence

import numpy as np

from ntdeap.algebra.activations import LOG, RELU
from ntdeap.algebra.forms import Form, Slot, Sum, are_same, is_call, sums_in
from ntdeap.kernels.layout import IDENTITY


def unit_bearing(form: Form, flags: Sequence[bool]) -> set[Slot]:
    """The weights and biases, fitted or not, that depend on the units. Inputs that are `flags` have none.

    A bracket takes the unit of its first fixed summand, which hands the change on to the weight outside.
    """
    bases, none = np.diag(np.logical_not(flags)).astype(float), np.zeros(len(flags))
    found, units, shiftable = set[Slot](), dict[Sum, np.ndarray](), _shiftable_logarithms(form)
    for total in reversed(sums_in(form)):
        numbers = {Slot(total, "bias"): none} if total.has_bias else {}
        for term in total.terms:
            parts = (f.exponent * (units[f] if isinstance(f, Sum) else bases[f.column]) for f in term.factors)
            numbers[Slot(term, "weight")] = sum(parts, none)
        is_bracket, unit = total.activation in (IDENTITY, RELU), none
        if numbers and (is_bracket or total in shiftable):
            unit = numbers[min(numbers, key=lambda slot: getattr(slot.owner, f"free_{slot.name}"))]
        found |= {slot for slot, own in numbers.items() if total in form or np.abs(own - unit).max() > 1e-9}
        units[total] = unit if is_bracket else none
    return found


def _shiftable_logarithms(form: Form) -> set[Sum]:
    """Those beside a fitted term that takes up a change of scale, as b does in a·log(x) + b."""
    return {
        log
        for total in sums_in(form)
        for term in total.terms
        for log in term.sums
        if is_call(log, LOG)
        for twin in total.summands
        if twin.free_weight and are_same(twin.factors, [f for f in term.factors if f is not log])
    }
