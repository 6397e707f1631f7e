import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ntdeap import NtdeapError, load_problem
from ntdeap_problems.systems import lorenz_states


def test_lorenz_follows_its_equations():
    def slope(_, state):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3

    states = lorenz_states(11)
    reference = solve_ivp(slope, (0, 0.5), states[0], t_eval=np.linspace(0, 0.5, 11), rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(states, reference.y.T, atol=1e-3)
    problem = load_problem("lorenz", lags=2, n_train=5, n_test=4)
    assert [*problem.y, *problem.y_test] == states[2:, 0].tolist()


def test_narma10_follows_its_equation():
    problem = load_problem("narma10", n_train=50, n_test=20)
    y, u = problem.X[:, :10], problem.X[:, 10:]
    expected = 0.3 * y[:, 0] + 0.05 * y[:, 0] * y.sum(axis=1) + 1.5 * u[:, 0] * u[:, 9] + 0.1
    np.testing.assert_allclose(problem.y, expected)
    assert problem.input_names[9:11] == ("y[t-10]", "u[t-1]") and len(problem.y_test) == 20


@pytest.mark.parametrize(("name", "option"), [("lorenz", "interval"), ("narma10", "n_train")])
def test_impossible_options_are_named(name, option):
    with pytest.raises(NtdeapError, match=option):
        load_problem(name, **{option: 0})
