"""The constants of a formula that differ from one experiment to the next."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.algebra.expression import Expression, number, rewritten
from ntdeap.core.loss import Floats


class Groups(NamedTuple):
    """Arrays have an entry for each level, and a last one for a new level.

    Attributes:
        column: The column whose levels mark the experiments.
        inputs: For each level, the position of the model's input that is 1 in its rows.
        own: The positions of the constants that differ.
        values: All the constants, with shape (levels + 1, constants).
        std_errors: Theirs; infinite where the rows cannot tell.
        roots: For each level, `R` such that `RᵀR` is the covariance of its constants. The first rows, one for
            each shared constant, are sources of error that all levels have in common.
    """

    column: str
    inputs: tuple[int, ...]
    own: tuple[int, ...]
    values: Floats
    std_errors: Floats
    roots: Floats

    def codes(self, inputs: Floats) -> NDArray[np.intp]:
        """The level of each row of the model's inputs."""
        flags = inputs[:, list(self.inputs)]
        return np.where(flags.any(axis=1), flags.argmax(axis=1), len(self.inputs))


def spelt_out(side: Expression, inputs: tuple[int, ...], steps: dict[int, list[Expression]]) -> Expression:
    """Each constant that has `steps` becomes itself plus each level's step times that level's input."""
    flags = [Expression("input", (), k) for k in inputs]
    sums = {
        Expression("constant", (), k): [Expression("product", pair) for pair in zip(own, flags, strict=True)]
        for k, own in steps.items()
    }
    return rewritten(
        side, lambda t: Expression("sum", (t, *sums[t])) if t.operation == "constant" and t in sums else t
    )


def fixed_steps(groups: Groups) -> dict[int, list[Expression]]:
    return {k: list(map(number, groups.values[:-1, k] - groups.values[-1, k])) for k in groups.own}
