"""How many digits each constant deserves."""

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.core.loss import Floats
from ntdeap.model.estimates import Constant

NOISE_SHARE = 0.05  # the most that rounding may move a prediction on the rows; it leaves room for other rows
FINEST = 1e-10  # of each prediction, or of their range if that is less: how far an exact fit is printed
ROUNDING = 1e-14  # of each prediction, which no digit can improve on


def deserved_digits(
    terms: tuple[Expression, ...], X: Floats, values: Floats, errors: Floats, noise: Floats
) -> list[int]:
    """Down to each standard error's second digit, and more while rounding moves predictions too far.

    `noise` is that of each output on each row of `X`.
    """
    exact, slopes = (part[0] for part in evaluate(terms, X, values[None], range(len(values))))
    sizes = np.abs(exact) + np.quantile(np.abs(exact), 0.25)
    finest = FINEST * np.minimum(sizes, np.ptp(exact) or np.inf) + ROUNDING * sizes + 1e-200
    errors = np.maximum(errors, 10 / (np.abs(slopes / finest).max(axis=1) + 1e-100))
    digits = np.array([Constant.of("", *pair).digits for pair in zip(values, errors, strict=True)])
    room = np.maximum(NOISE_SHARE * noise.T.ravel(), finest)
    reach = np.abs(slopes / room).max(axis=1)
    while True:
        rounded = np.array([float(f"{value:.{count}g}") for value, count in zip(values, digits, strict=True)])
        moves = np.abs(rounded - values) * (reach + 1e-100)
        if not moves.any() or (np.abs(evaluate(terms, X, rounded[None])[0][0] - exact) <= room).all():
            return digits.tolist()
        digits[moves.argmax()] += 1
