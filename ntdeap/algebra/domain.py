"""What the rewrites of a law may know of its inputs."""

from typing import Protocol

import numpy as np

from ntdeap.algebra.expression import Evaluation
from ntdeap.algebra.forms import Sum, base_expression
from ntdeap.core.loss import Floats

_NO_CONSTANTS = np.empty((1, 0))


class Domain(Protocol):
    """Each has an entry for each input."""

    scales: list[float]
    scaled: Floats  # its values on some rows, divided by its scale
    positive: list[bool]  # whether it is never negative
    divisors: list[bool]  # whether it is never 0


def base_of(total: Sum, inputs: Domain) -> Floats:
    """What a sum's exponent applies to, on the domain's rows."""
    rows = inputs.scaled.T
    return Evaluation(rows, _NO_CONSTANTS)(base_expression(total, inputs.scales))[0] + np.zeros(len(rows))
