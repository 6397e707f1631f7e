"""Interval bounds hold every value that a function takes in a box."""

import numpy as np
import pytest

from ntdeap.algebra.intervals import Interval, as_interval, everywhere
from ntdeap.core.registry import installed, load_activation
from ntdeap.trees.nodes import power

FUNCTIONS = {
    "product": lambda x: (x - 1) * (x + 0.5),
    "quotient": lambda x: 3 / (x - 0.3),
    "cube": lambda x: x**3 - x**-2,
    "root": lambda x: power(x, 0.5),
    "signed": lambda x: power(x, 1.5, "keep") - power(x, -0.5, "drop"),
    "tower": lambda x: 2.0**x + np.cosh(x),
}
for _name in installed("activation"):
    _activation = load_activation(_name)
    FUNCTIONS[_name] = _activation.value
    if _activation.slope:
        FUNCTIONS[f"{_name} slope"] = lambda x, a=_activation: a.slope(x, a.value(x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bounds_hold_the_values_and_are_undefined_where_they_are(name):
    random = np.random.default_rng(0)
    lows = random.normal(0, 2, 400)
    highs = lows + random.exponential(1, 400) ** 2
    with np.errstate(all="ignore"):
        bounds = as_interval(FUNCTIONS[name](Interval(lows, highs)))
        values = FUNCTIONS[name](np.linspace(lows, highs, 50)) * np.ones((50, 400))
    known = np.broadcast_to(~np.isnan(bounds.low), 400)
    slack = 1e-12 * (1 + np.abs(values))
    assert known.mean() > 0.05
    assert ((bounds.low - slack <= values) & (values <= bounds.high + slack))[:, known].all()


@pytest.mark.parametrize(("offset", "proved"), [(0.01, True), (-1e-6, False)])
def test_bisection_proves_a_claim_or_finds_its_narrow_exception(offset, proved):
    def bowl(X):
        return X[:, 0] ** 2 - 0.6 * X[:, 0] + 0.09 + (X[:, 1] - 0.7) ** 2 + offset

    box = np.array([[-1.0, 0], [1, 1]])
    verdict = everywhere(lambda X: bowl(X).low > 0, lambda X: bowl(X) <= 0, box, 100_000, [0, 1])
    assert (verdict.proved, verdict.refuted) == (proved, not proved)
    assert (bowl(verdict.points) <= 0).all()
