"""What the rewrites of a law may know of its inputs."""

from typing import Protocol

from ntdeap.algebra.expression import values_of
from ntdeap.algebra.forms import Sum, base_expression
from ntdeap.core.loss import Floats


class Domain(Protocol):
    """Each has an entry for each input."""

    scales: list[float]
    scaled: Floats  # its values on some rows, divided by its scale
    positive: list[bool]  # whether it is never negative
    divisors: list[bool]  # whether it is never 0


def base_of(total: Sum, inputs: Domain) -> Floats:
    """What a sum's exponent applies to, on the domain's rows."""
    return values_of([base_expression(total, inputs.scales)], inputs.scaled.T)[0]
