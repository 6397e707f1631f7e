"""The root node, which carries the targets' names and scaling."""

# mypy does not see the slots that this class inherits from DEAP's.
# mypy: disable-error-code="misc"

from collections.abc import Sequence

from deap import gp

from ntdeap.errors import NtdeapError
from ntdeap.trees.value import Value, require_finite


class Output(Value, gp.Primitive):
    """The root of every tree: output k is `centres[k] + scales[k] * child k`, in the target's units.

    It has a DEAP type of its own, which keeps stock operators from moving it.

    Args:
        names: One for each output.
        centres: One for each output; 0 by default.
        scales: One for each output; 1 by default.
        arity: With 0 it predicts the centres. Stock generators need such a terminal when they are asked
            for a tree of height 0.

    Example:
        >>> ntdeap.formula(ntdeap.NeuralTree([ntdeap.Output(["cost"], [10.0], [2.0]), ntdeap.Input(0)]))
        'cost = 2*x0 + 10'
    """

    __slots__ = ("centres", "names", "scales")
    fields = ("names", "centres", "scales", "arity")
    name = "output"
    record = b""
    ret = tuple

    def __init__(
        self,
        names: Sequence[str] = ("y",),
        centres: Sequence[float] | None = None,
        scales: Sequence[float] | None = None,
        arity: int | None = None,
    ) -> None:
        self.names = tuple(names)
        self.centres = (0.0,) * len(names) if centres is None else tuple(map(float, centres))
        self.scales = (1.0,) * len(names) if scales is None else tuple(map(float, scales))
        self.arity = len(names) if arity is None else arity
        require_finite(*self.centres, *self.scales)
        if not 0 < len(names) == len(self.centres) == len(self.scales) or self.arity not in (0, len(names)):
            raise NtdeapError("an output node needs one name, centre, scale and child for each output")
        if 0 in self.scales:
            raise NtdeapError("an output's scale must not be 0")

    @property
    def args(self) -> list[type]:
        return [float] * self.arity

    def format(self, *children: str) -> str:
        parts = zip(self.centres, self.scales, children or ["0"] * len(self.names), strict=True)
        outputs = ", ".join(f"{centre!r} + {scale!r}*{child}" for centre, scale, child in parts)
        return outputs if len(self.names) == 1 else f"({outputs})"
