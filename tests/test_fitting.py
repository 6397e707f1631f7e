"""The descent and the Brain Surgeon that templates, laws and forecasts share."""

import numpy as np
import pytest

from ntdeap.fitting.marquardt import descend, normal_equations
from ntdeap.fitting.surgeon import Surgeon, inverse_root


class Valley:
    """Rosenbrock's function, as a source of residuals that has neither rows nor a formula."""

    linear = ()

    def __init__(self):
        self.linearised = []

    def residuals(self, sets):
        return np.column_stack([10 * (sets[:, 0] ** 2 - sets[:, 1]), 1 - sets[:, 0]])

    def costs(self, sets):
        return np.square(self.residuals(sets)).sum(axis=1)

    def parabolas(self, sets):
        self.linearised.append(sets.tobytes())
        slopes = np.array([[[-20 * x, 1], [10, 0]] for x in sets[:, 0]])
        return normal_equations(slopes, np.ones(2), self.residuals(sets))


def test_any_source_of_residuals_is_fitted_and_a_broken_start_comes_last():
    sets, costs = descend(Valley(), np.array([[np.nan, 0], [-1.2, 1], [3, -4]]), 100)
    np.testing.assert_allclose(sets[:2], 1, rtol=1e-8)
    assert costs[2] == np.inf


def test_a_refused_step_costs_no_new_jacobian_and_the_caller_can_stop():
    valley, steps = Valley(), []

    def stops(before, after):
        steps.append(after < before)
        return after < 0.01

    _, (cost,) = descend(valley, np.array([[-1.2, 1]]), 100, stops=stops)
    assert 1e-12 < cost < 0.01 and not all(steps)
    assert len(valley.linearised) == len(set(valley.linearised)) == sum(steps)


def regression():
    random = np.random.default_rng(0)
    X = random.normal(size=(40, 4)) @ random.normal(size=(4, 4)) * [1, 1e3, 1e-3, 1]
    return X, random.normal(size=40)


def test_pinning_numbers_is_refitting_the_others():
    X, y = regression()
    values, (error,), *_ = np.linalg.lstsq(X, y, rcond=None)
    root = inverse_root(X.T @ X, 1e-13)
    surgeon = Surgeon(values, root @ root.T)
    for place, target in (1, 0.0), (3, 0.5):
        error += surgeon.saliencies(targets=target)[place]
        surgeon.pin(place, target)
    rest, (refitted,), *_ = np.linalg.lstsq(X[:, [0, 2]], y - 0.5 * X[:, 3], rcond=None)
    np.testing.assert_allclose(surgeon.values, [rest[0], 0, rest[1], 0.5], atol=1e-9)
    assert error == pytest.approx(refitted)


def test_on_the_normal_equations_the_surgeon_selects_forward():
    X, y = regression()
    selection, error = Surgeon(X.T @ y, X.T @ X), y @ y
    for place in 2, 0:
        error -= selection.saliencies()[place]
        selection.pin(place)
    assert error == pytest.approx(np.linalg.lstsq(X[:, [0, 2]], y, rcond=None)[1][0])
