"""Differential equations from measured runs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import least_squares
from scipy.stats import multivariate_normal

import ntdeap
from ntdeap import Input, Model, NeuralTree, NeuralTreeDynamics, NtdeapError, sigma
from ntdeap.cli import main
from ntdeap.equations.answer import _distinct
from ntdeap.equations.paths import Grid
from ntdeap.equations.runs import MeasuredRun, sampled
from ntdeap.fitting.subsets import best_subsets
from ntdeap.kernels.kalman import filter_gains, integrate, smooth, transitions

TIMES = np.linspace(0, 12, 200)
SEEDS = pytest.mark.parametrize("seed", range(3))
HUNT = "prey' = a*prey - b*prey*fox\nfox' = c*prey*fox - d*fox"


def hunt(t, s):
    return [1.1 * s[0] - 0.4 * s[0] * s[1], 0.1 * s[0] * s[1] - 0.7 * s[1]]


def solved(rates, start, names, times=TIMES):
    path = solve_ivp(rates, times[[0, -1]], start, "LSODA", times, rtol=1e-10, atol=1e-12).y.T
    return pd.DataFrame(path, pd.Index(times, name="t"), names)


def hunted(start=(10, 5), times=TIMES):
    return solved(hunt, start, ["prey", "fox"], times)


def noisy(run, seed, additive=0.0, relative=0.0):
    random = np.random.default_rng(seed)
    return run * (1 + relative * random.normal(size=run.shape)) + additive * random.normal(size=run.shape)


def forms(dynamics):
    """The terms of each rate, without their constants."""
    sides = (side.replace(" - ", " + ").split(" + ") for side in dynamics.model_.statement.formulas)
    return [
        sorted("*".join(sorted(set(t.split("*")) - set(dynamics.constants_.index))) for t in s) for s in sides
    ]


@pytest.fixture(scope="module")
def found():
    return NeuralTreeDynamics(generations=2).fit(hunted())


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**31), st.integers(1, 3), st.sampled_from([0.1, 3.0, 300.0]))
def test_the_recursions_agree_with_one_large_normal_distribution(seed, size, stiffness):
    random, count = np.random.default_rng(seed), 6
    slopes = random.normal(size=(size, size)) - stiffness * np.eye(size)
    steps = np.append(0, random.uniform(0.05, 0.5, count - 1))
    carries, spreads = transitions(np.tile(slopes, (count, 1, 1)), steps)
    np.testing.assert_allclose(carries[1], expm(steps[1] * slopes), atol=1e-5)
    np.testing.assert_allclose(steps[1] * slopes @ spreads[1], carries[1] - np.eye(size), atol=1e-9)

    variances, noise = random.uniform(0.1, 1, (2, count, size))
    noise[random.random(noise.shape) < 0.3] = np.inf
    noise[-1, 0] = 0.5
    pushes, misses = random.normal(size=(2, count, size))
    reach = np.zeros((count, size, count, size))  # of each push on each deviation
    for k in range(count):
        reach[k] = np.einsum("ij,jkl->ikl", carries[k], reach[k - 1])
        reach[k, :, k] = spreads[k]
    reach, seen = reach.reshape(count * size, -1), np.isfinite(noise).ravel()
    mean, prior = reach @ pushes.ravel(), reach * variances.ravel() @ reach.T
    covariance = prior[np.ix_(seen, seen)] + np.diag(noise.ravel()[seen])

    covariances, gains, precisions = filter_gains(carries, spreads, variances, noise)
    surprises, arrivals = integrate(carries, spreads, gains, precisions, pushes[..., None].copy(), misses)
    misfit = (np.sum(surprises**2) - np.log(precisions[precisions > 0] / (2 * np.pi)).sum()) / 2
    assert misfit == pytest.approx(-multivariate_normal(mean[seen], covariance).logpdf(misses.ravel()[seen]))
    pulls, _ = smooth(carries, spreads, gains, precisions, surprises[..., 0])
    expected = mean + prior[:, seen] @ np.linalg.solve(covariance, (misses.ravel() - mean)[seen])
    np.testing.assert_allclose(
        (arrivals + np.einsum("tij,tj->ti", covariances, pulls)).ravel(), expected, atol=1e-9
    )


@SEEDS
def test_the_rule_integrates_on_uneven_times(seed):
    times = 1.7e9 + np.sort(np.random.default_rng(seed).uniform(0, 5, 200))
    grid = Grid([MeasuredRun(times, times[:, None], np.empty((200, 0)))])
    angles = grid.times - 1.7e9
    np.testing.assert_allclose(
        grid.rule @ np.cos(angles), grid.changes(np.sin(angles)[:, None])[:, 0], atol=1e-9
    )


def test_a_sample_of_long_runs_spans_them_and_keeps_every_variable():
    times = np.arange(20_000.0)
    values = np.column_stack([np.sin(times / 2000), np.cos(times / 2000)])
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    (some,) = sampled([MeasuredRun(times, values, np.empty((len(times), 0)))], 1000)
    assert len(some.times) <= 1000 and np.ptp(some.times) > 19_000
    values[times % 3000 != 700, 1] = np.nan
    some = sampled([MeasuredRun(times, values, np.empty((len(times), 0)))], 1000)
    assert sum(np.isfinite(run.values[:, 1]).sum() for run in some) == np.isfinite(values[:, 1]).sum()


def test_the_beam_finds_a_pair_that_is_useless_apart():
    columns = np.random.default_rng(0).normal(size=(100, 12))
    noise = 1e-4 * np.random.default_rng(1).normal(size=100)
    columns[:, 7] = columns[:, 3] + 0.01 * columns[:, 7]
    assert best_subsets(columns, columns[:, 7] - columns[:, 3] + noise, np.full(12, 5.0), 100, 4)[0] == [3, 7]


def test_clean_runs_give_the_equations_and_other_paths(found):
    assert found.formula() == "dprey/dt = 1.1*prey - 0.4*prey*fox\ndfox/dt = 0.1*prey*fox - 0.7*fox"
    other = hunted((3, 1))
    pd.testing.assert_frame_equal(found.simulate({"fox": 1, "prey": 3}, TIMES), other, rtol=1e-4)
    pd.testing.assert_frame_equal(found.simulate(other.iloc[-1], TIMES[::-1]), other[::-1], rtol=1e-4)
    assert found.score([other]) > 0.999999


@SEEDS
def test_noise_blanks_and_uneven_times_keep_the_form(seed):
    random = np.random.default_rng(seed)
    run = noisy(hunted(times=np.sort(random.uniform(0, 12, 240))), seed, relative=0.05)
    which = random.integers(2, size=len(run))  # each row has one variable alone
    dynamics = NeuralTreeDynamics(generations=10, random_state=seed).fit(
        run.mask(np.eye(2, dtype=bool)[which])
    )
    assert forms(dynamics) == [["fox*prey", "prey"], ["fox", "fox*prey"]]
    assert [
        each["relative_noise"] for each in dynamics.model_.sections["dynamics"]["variables"]
    ] == pytest.approx([0.05] * 2, rel=0.25)
    assert sum(rival.probability for rival in dynamics.rivals_) == pytest.approx(1)


@SEEDS
def test_chaos_is_fitted_safely(seed):
    def lorenz(t, s):
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    run = noisy(solved(lorenz, [1, 3, 20], list("xyz"), np.linspace(0, 20, 1000)), seed, additive=0.5)
    template = "x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z"
    constants = NeuralTreeDynamics(template=template).fit(run).constants_
    assert (abs(constants.value - [10, 28, 8 / 3]) < 4 * constants.std_error).all()
    assert (constants.std_error < 0.01 * constants.value).all()


def test_a_stiff_system_is_fitted_and_simulated():
    times = np.append(0, np.geomspace(1e-5, 10, 120))
    run = solved(lambda t, s: [-900 * s[0], 900 * s[0] - 0.5 * s[1]], [1, 0], ["A", "B"], times)
    dynamics = NeuralTreeDynamics(template={"dA/dt": "-k*A", "dB/dt": "k*A - m*B"}).fit(noisy(run, 0, 0.002))
    assert dynamics.constants_.value.tolist() == pytest.approx([900, 0.5], rel=0.01)
    np.testing.assert_allclose(dynamics.simulate([1, 0], times), run, atol=0.01)


@SEEDS
def test_a_template_agrees_with_shooting_by_scipy(seed):
    def rates(t, s, v=2.0, k=1.5, m=0.3):
        return [-v * s[0] / (k + s[0]), v * s[0] / (k + s[0]) - m * s[1]]

    times = np.linspace(0, 8, 60)
    run = noisy(solved(rates, [8, 0], ["S", "P"], times), seed, additive=0.05)
    template = "dS/dt = -V*S/(K + S)\ndP/dt = V*S/(K + S) - m*P"
    constants = NeuralTreeDynamics(template=template, random_state=seed).fit(run).constants_

    def misses(p):
        return (solved(lambda t, s: rates(t, s, *p[2:]), p[:2], ["S", "P"], times) - run).to_numpy().ravel()

    shot = least_squares(misses, [8, 0, 2, 1.5, 0.3], "3-point", diff_step=None)
    errors = np.sqrt(np.diag(np.linalg.inv(shot.jac.T @ shot.jac)) * 2 * shot.cost / (run.size - 5))[2:]
    assert (abs(constants.value - shot.x[2:]) < errors).all()
    assert ((0.7 * errors < constants.std_error) & (constants.std_error < 2 * errors)).all()


def test_a_template_for_one_rate_with_a_bound():
    dynamics = NeuralTreeDynamics(template="fox' = c*prey*fox - d*fox", generations=2).fit(hunted())
    assert dynamics.constants_.value.round(4).to_dict() == {"c": 0.1, "d": 0.7, "c1": 1.1, "c2": -0.4}
    bounded = NeuralTreeDynamics(template=HUNT, bounds={"d": (0, 0.5)}).fit(hunted())
    assert bounded.constants_.value["d"] == 0.5


@SEEDS
def test_the_second_order_is_found_from_positions(seed):
    run = solved(lambda t, s: [s[1], -4 * s[0] - 0.3 * s[1]], [1, 0], ["x", "v"])[["x"]]
    dynamics = NeuralTreeDynamics(generations=4, random_state=seed).fit(noisy(run, seed, additive=0.02))
    assert forms(dynamics) == [["x_dot"], ["x", "x_dot"]]
    np.testing.assert_allclose(dynamics.simulate([1, 0], TIMES)[["x"]], run, atol=0.03)
    with pytest.raises(NtdeapError, match="start needs a value for each of x, x_dot"):
        dynamics.simulate({"x": 1}, TIMES)


@SEEDS
def test_a_fall_that_never_turns_is_of_the_second_order(seed):
    times = np.linspace(0, 4, 60)
    falls = [
        solved(lambda t, s: [s[1], 0.02 * s[1] ** 2 - 9.8], start, ["h", "v"], times)[["h"]]
        for start in ([60, -2], [62, -2])
    ]
    dynamics = NeuralTreeDynamics(generations=4, random_state=seed)
    dynamics.fit([noisy(fall, seed + k, additive=0.002) for k, fall in enumerate(falls)])
    assert dynamics.formula(2) == "dh/dt = h_dot\ndh_dot/dt = 0.02*h_dot**2 - 9.8"


@SEEDS
def test_an_outside_input_drives_the_runs(seed, tmp_path):
    def heat(t):
        return np.sin(t) + np.sin(2.7 * t)

    runs = [solved(lambda t, s: [2 * heat(t) - 0.8 * s[0]], [start], ["T"]) for start in (3, -1)]
    given = [noisy(run, seed + k, additive=0.03).assign(u=heat(TIMES)) for k, run in enumerate(runs)]
    dynamics = NeuralTreeDynamics(["u"], generations=3, random_state=seed).fit(given)
    assert forms(dynamics) == [["T", "u"]]
    np.testing.assert_allclose(dynamics.simulate([3], TIMES, given[0][["u"]]), runs[0], atol=0.04)
    exec(dynamics.to_scipy(), module := {})
    path = solve_ivp(module["rates"], (0, 12), [3], t_eval=TIMES, args=(heat,), rtol=1e-8).y.T
    np.testing.assert_allclose(path, runs[0], atol=0.04)
    with pytest.raises(NtdeapError, match="the inputs must cover all the times"):
        dynamics.simulate([3], TIMES + 1, given[0][["u"]])


def test_the_time_can_be_an_input():
    run = solved(lambda t, s: [-0.1 * t * s[0]], [2], ["x"])
    dynamics = NeuralTreeDynamics(["t"], generations=2).fit(run)
    assert dynamics.formula(3) == "dx/dt = -0.1*x*t"
    np.testing.assert_allclose(dynamics.simulate([2], TIMES), run, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1e5])
def test_units_of_measurement_keep_the_form(scale):
    run = noisy(hunted(), 1, relative=0.02) * [scale, 1]
    dynamics = NeuralTreeDynamics(generations=3).fit(run.set_axis(1e4 + TIMES * 3600))
    assert forms(dynamics) == [["fox*prey", "prey"], ["fox", "fox*prey"]]


def test_constants_get_units_and_a_template_must_agree():
    units = {"t": "day", "prey": "kg", "fox": "kg"}
    dynamics = NeuralTreeDynamics(units=units, generations=2).fit(hunted())
    assert sorted(dynamics.constants_.unit) == ["1/d", "1/d", "1/d/kg", "1/d/kg"]
    with pytest.raises(NtdeapError, match="units of the template do not agree"):
        NeuralTreeDynamics(template="prey' = a*(prey - prey*fox)", units=units).fit(hunted())


def test_a_blow_up_is_named():
    run = solved(lambda t, s: [s[0] ** 2], [0.07], ["x"])
    dynamics = NeuralTreeDynamics(template="x' = k*x**2").fit(run)
    with pytest.raises(NtdeapError, match=r"blows up near t = (2|1\.9999\d*): 'x' grows without bound"):
        dynamics.simulate([0.5], TIMES)


def test_a_saved_model_simulates_alike(found, tmp_path):
    found.save(tmp_path / "m.json")
    loaded = NeuralTreeDynamics.load(tmp_path / "m.json")
    pd.testing.assert_frame_equal(loaded.simulate([3, 1], TIMES), found.simulate([3, 1], TIMES))
    pd.testing.assert_frame_equal(loaded.constants_, found.constants_)
    ntdeap.Model(ntdeap.NeuralTree.of(ntdeap.Input(0)), ("x",)).save(tmp_path / "m.json")
    with pytest.raises(NtdeapError, match="not one of differential equations"):
        NeuralTreeDynamics.load(tmp_path / "m.json")


def test_dates_and_a_column_of_times():
    run = solved(lambda t, s: [-0.25 * s[0]], [5], ["x"], np.arange(20.0))
    for frame in run.set_axis(pd.date_range("2020-01-01", periods=20)), run.reset_index(), run[::-1]:
        assert NeuralTreeDynamics(generations=1).fit(frame).formula(3) == "dx/dt = -0.25*x"


def test_a_constant_variable_has_no_rate():
    run = solved(lambda t, s: [-0.25 * s[0], 0, 0], [5, 2, 0], ["x", "y", "z"])
    assert NeuralTreeDynamics(generations=1).fit(run).formula(3) == "dx/dt = -0.25*x\ndy/dt = 0\ndz/dt = 0"


@pytest.mark.parametrize(
    ("options", "runs", "message"),
    [
        ({}, np.ones((9, 2)), "must be a DataFrame"),
        ({}, hunted()[[]], "no variable beside the time"),
        ({}, hunted().iloc[:2], "needs values at 3 times"),
        ({}, pd.concat([hunted(), hunted((3, 1))]), "the time turns back; give a list of runs"),
        ({}, hunted().assign(kind="a"), "'a' is not a number"),
        ({}, [hunted(), hunted()[["fox"]]], "prey"),
        ({"order": 3}, hunted(), "order"),
        ({"inputs": ["rain"]}, hunted(), "rain"),
        ({"template": "wolf' = a*fox"}, hunted(), "wolf"),
        ({"template": "a*fox"}, hunted(), "line must be like"),
        ({"template": "fox' = f(prey)"}, hunted(), "whole formula"),
        ({"template": "fox' = a*t"}, hunted(), "name 't' as an outside input"),
        ({"template": "fox' = log(-prey)"}, hunted(), "undefined"),
    ],
)
def test_bad_input_names_its_cause(options, runs, message):
    with pytest.raises(NtdeapError, match=message):
        NeuralTreeDynamics(generations=1, **options).fit(runs)


def test_the_command_scores_draws_saves_and_exports(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [noisy(hunted(start), 0, relative=0.01).assign(run=f"r{start}") for start in [(10, 5), (3, 1)]]
    pd.concat(runs).to_csv("runs.csv")
    files = ["--out", "m.json", "--plot", "p.png", "--report", "r.html", "--export", "f.py"]
    assert main(["dynamics", "runs.csv", "--group", "run", "--generations", "2", "-q", *files]) == 0
    report = capsys.readouterr().out
    assert "RMS error on the last 1 of 2 runs" in report
    assert "% of the value" in report
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "data:image/svg+xml" in (tmp_path / "r.html").read_text()
    assert main(["show", "m.json"]) == 0
    assert capsys.readouterr().out == report
    for form, part in [
        ("latex", r"\frac{d\mathrm{prey}}{dt}"),
        ("c", "prey"),
    ]:
        assert main(["export", "m.json", "--to", form]) == 0
        code = capsys.readouterr().out
        assert part in code
    exec((tmp_path / "f.py").read_text(), module := {})
    assert module["rates"](0, [3, 1]) == pytest.approx(hunt(0, [3, 1]), rel=0.02)
    assert main(["dynamics", "runs.csv", "--column", "fox"]) == 1
    assert "--group" in capsys.readouterr().err


def test_a_rival_is_no_disguise_of_a_likelier_system():
    x, rows = Input(0), np.linspace(1, 50, 20)[:, None]
    sine = sigma(x.replace(weight=1e-5), activation="sine", weight=-9e4)
    trees = sigma(x.replace(weight=-0.87)), sigma(sine), sigma(x.replace(weight=-0.02, exponent=2))
    assert _distinct([Model(NeuralTree.of(tree), ("x",)) for tree in trees], rows) == [0, 2]
