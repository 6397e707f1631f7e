"""How a plugin declares a loss."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ntdeap.errors import NtdeapError, require_number, unknown_name

Floats = NDArray[np.float64]
RowFunction = Callable[[Any, Any, Any], Any]
LINKS = ("identity", "softmax")
LEAST_SHARE = 1e-6  # of the smallest target: the nearest to 0 that a prediction of one sign may come


@dataclass(frozen=True, repr=False)
class Loss:
    """The cost of one prediction, written once with numpy and compiled into the kernels.

    The three functions take `(prediction, target, parameter)`.

    Args:
        value: The cost. Lower is better.
        slope: Its derivative by the prediction. With None, weights are found by derivative-free search.
        curvature: The positive second derivative of the parabola that Levenberg-Marquardt puts in the
            loss's place. With None it comes from a chord of the slope, which suits a loss with a kink.
        parameter: The functions' third argument. A new value compiles nothing. It may be a function
            of the training targets, which a `Problem` calls once.
        parameter_power: The power of the target's unit in the parameter: 1 for a distance from the target.
        name: What files and messages call the loss. `load_loss` sets it to the plugin's name.
        options: What `load_loss` was given.
        label: What reports call its mean.
        link: With "identity" a tree's output is the prediction, and the mean is over rows and outputs.
            With "softmax" the outputs are logits: a row costs log Σ exp(logit) plus the sum of `value`
            over them, and a lone logit stands against a fixed 0.
        centred: Whether adding one number to both prediction and target leaves the cost as it is. The
            search may then centre the target.
        keeps_sign: Whether a prediction must have the sign of the targets. A model's guards then see to
            that, and the linear baseline has a logarithmic link.
        unit_power: Multiplying both by c multiplies the cost by c to this power. With None there is no
            such power, and the search does not scale the target.
        noise_power: Where the noise's scale is unknown, the negative log likelihood of a row is
            log(mean loss) / noise_power. None means that the mean loss is itself that likelihood.
        requirement: Given targets of shape (rows, outputs), None if they suit the loss, and otherwise
            what they must be, such as "positive".

    Example:
        >>> quartic = ntdeap.Loss(lambda p, y, _: (p - y) ** 4, lambda p, y, _: 4 * (p - y) ** 3)
        >>> quartic.mean(np.array([1.0, 3.0]), np.array([1.0, 1.0]))
        8.0
    """

    value: RowFunction
    slope: RowFunction | None = None
    curvature: RowFunction | None = None
    _: KW_ONLY
    parameter: float | Callable[[Floats], float] = 0.0
    parameter_power: float = 0.0
    name: str = "custom"
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    label: str = "loss"
    link: Literal["identity", "softmax"] = "identity"
    centred: bool = False
    keeps_sign: bool = False
    unit_power: float | None = None
    noise_power: float | None = 2.0
    requirement: Callable[[Floats], str | None] | None = None

    def __post_init__(self) -> None:
        if not callable(self.value):
            raise NtdeapError(f"a loss's value must be a function, not a {type(self.value).__name__}")
        if not callable(self.parameter):
            require_number("a loss's parameter", self.parameter, -np.inf)
        if self.link not in LINKS:
            raise unknown_name("link", self.link, LINKS)

    @property
    def classifies(self) -> bool:
        """Whether a tree's outputs are the logits of classes."""
        return self.link == "softmax"

    def check_targets(self, y: Floats, name: str = "y") -> None:
        """Raise an error that calls the targets `name`, unless they suit the loss."""
        if self.requirement and (unmet := self.requirement(y.reshape(len(y), -1))):
            raise NtdeapError(f"{self.name} loss needs {name} to be {unmet}")

    def for_targets(self, y: Floats) -> "Loss":
        """This loss with a number as its parameter, where that was a function of the training targets."""
        return replace(self, parameter=float(self.parameter(y))) if callable(self.parameter) else self

    def by_row(self, outputs: Floats, y: Floats) -> Floats:
        """The loss of each row in float64, from a tree's `outputs` and the targets `y`."""
        outputs, y = (np.asarray(table, np.float64).reshape(len(outputs), -1) for table in (outputs, y))
        with np.errstate(all="ignore"):
            costs = self.value(outputs, y, self.for_targets(y).parameter)
            if not self.classifies:
                return costs.mean(axis=1)
            return _log_normaliser(outputs) + costs.sum(axis=1)

    def slopes(self, outputs: Floats, y: Floats) -> Floats:
        """The derivative of each cost by its output, link included; by differences if there is no `slope`.

        Both arguments have shape (rows, outputs).
        """
        parameter = self.for_targets(y).parameter
        with np.errstate(all="ignore"):
            if self.slope:
                slopes = self.slope(outputs, y, parameter) + np.zeros_like(outputs)
            else:
                step = 1e-6 * (np.abs(outputs - y).mean(axis=0) + 1e-6 * np.abs(outputs)) + 1e-300
                rise = self.value(outputs + step, y, parameter) - self.value(outputs - step, y, parameter)
                slopes = rise / (2 * step)
            return slopes + probabilities(outputs) if self.classifies else slopes

    def mean(self, outputs: Floats, y: Floats, row_weights: Floats | None = None) -> float:
        """The weighted mean of `by_row`; infinite unless it is finite on every row that has weight."""
        losses = self.by_row(outputs, y)
        if row_weights is not None:
            losses = np.where(row_weights > 0, losses, 0)
        with np.errstate(all="ignore"):
            mean = float(np.average(losses, weights=row_weights))
        return mean if np.isfinite(mean) else np.inf

    def sign_bounds(self, y: Floats) -> Floats | None:
        """Lows and highs that hold each output to its targets' side of 0; None unless `keeps_sign`."""
        if not self.keeps_sign:
            return None
        sizes = np.abs(y.reshape(len(y), -1))
        least = LEAST_SHARE * np.min(sizes, axis=0, where=sizes > 0, initial=sizes.max() or 1.0)
        negative = y.reshape(sizes.shape).min(axis=0) < 0
        return np.stack([np.where(negative, -np.inf, least), np.where(negative, -least, np.inf)])

    def __deepcopy__(self, memo: dict[int, Any]) -> "Loss":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A script's lambdas must reach workers too, and plain pickle cannot carry them."""
        import cloudpickle

        return _unpickled, (type(self), cloudpickle.dumps(vars(self)))

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in sorted(self.options.items()))
        return f"{self.name}({options})" if options else self.name

    def __repr__(self) -> str:
        return f"<Loss {self}>"


def _unpickled(kind: type[Loss], arguments: bytes) -> Loss:
    return kind(**pickle.loads(arguments))


def probabilities(logits: Floats) -> Floats:
    """The probability of each logit's class, along the last axis."""
    return np.exp(logits - _log_normaliser(logits)[..., None])


def _log_normaliser(logits: Floats) -> Floats:
    """A lone logit stands against a fixed 0."""
    if logits.shape[-1] == 1:
        return np.logaddexp(logits[..., 0], 0)
    peak = logits.max(axis=-1, keepdims=True)
    return peak[..., 0] + np.log(np.exp(logits - peak).sum(axis=-1))
