"""The built-in activations."""

import math
from typing import Any

import numpy as np

from ntdeap import Activation

identity = Activation(lambda x: x, lambda x, y: 1.0, "x")
threshold = Activation(lambda x: np.where(x >= 0, 1.0, -1.0), None, "Piecewise((1, x >= 0), (-1, True))")
step = Activation(lambda x: np.where(x >= 0, 1.0, 0.0), None, "Piecewise((1, x >= 0), (0, True))")
logistic = Activation(lambda x: 0.5 + 0.5 * np.tanh(0.5 * x), lambda x, y: y * (1 - y), "(1 + tanh(x/2))/2")
tanh = Activation(lambda x: np.tanh(x), lambda x, y: 1 - y * y, "tanh(x)")
softplus = Activation(
    lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
    lambda x, y: 0.5 + 0.5 * np.tanh(0.5 * x),
    "Max(x, 0) + log(1 + exp(-Abs(x)))",
)
relu = Activation(lambda x: np.maximum(x, 0.0), lambda x, y: np.where(x > 0, 1.0, 0.0), "Max(x, 0)")
sine = Activation(lambda x: np.sin(x), lambda x, y: np.cos(x), "sin(x)")
gaussian = Activation(lambda x: np.exp(-x * x), lambda x, y: -2 * x * y, "exp(-x**2)")
asinh = Activation(lambda x: np.arcsinh(x), lambda x, y: 1 / np.sqrt(1 + x * x), "asinh(x)")

# The safe forms are exact on the usual range and flat beyond it.
log = Activation(
    lambda x: np.log(np.maximum(x, 0.001)),
    lambda x, y: np.where(x > 0.001, 1 / np.maximum(x, 0.001), 0.0),
    "log(Max(x, 0.001))",
)
exp = Activation(
    lambda x: np.exp(np.minimum(x, 20.0)), lambda x, y: np.where(x < 20, y, 0.0), "exp(Min(x, 20))"
)
reciprocal = Activation(
    lambda x: 1 / np.maximum(x, 0.001), lambda x, y: np.where(x > 0.001, -y * y, 0.0), "1/Max(x, 0.001)"
)

# Laws are made of exact functions, which are undefined or overflow for some inputs.
cosine = Activation(lambda x: np.cos(x), lambda x, y: -np.sin(x), "cos(x)")
arctangent = Activation(lambda x: np.arctan(x), lambda x, y: 1 / (1 + x * x), "atan(x)")
exponential = Activation(
    lambda x: np.where(np.abs(x) > 708, np.where(x > 0, np.inf, 0.0), np.exp(x)),
    lambda x, y: y,
    "exp(x)",
    finite=False,
)
logarithm = Activation(
    lambda x: np.where(np.abs(x) <= 0, -np.inf, np.log(x)), lambda x, y: 1 / x, "log(x)", finite=False
)
arcsine = Activation(lambda x: np.arcsin(x), lambda x, y: 1 / np.sqrt(1 - x * x), "asin(x)", finite=False)


def _erf(x: Any) -> Any:
    """The integral of exp(-t²)·sin(2xt)/t by the trapezoid rule, which is exact to rounding up to |x| = 6."""
    angle = 0.5 * np.minimum(np.maximum(x, -6.0), 6.0)
    rise, run = np.sin(angle), np.cos(angle)
    sine, cosine, total = rise, run, 0.5 * angle
    for n in range(1, 24):
        total = total + sine * (math.exp(-n * n / 16) / n)
        sine, cosine = sine * run + cosine * rise, cosine * run - sine * rise
    return np.minimum(np.maximum(total * (2 / math.pi), -1.0), 1.0)


erf = Activation(_erf, lambda x, y: 1.1283791670955126 * np.exp(-x * x), "erf(x)")
