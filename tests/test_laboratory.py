"""Fits for a paper: error bars, bounds, experiments and statistics, beside scipy, statsmodels and lmfit."""

import json

import lmfit
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit, lsq_linear
from scipy.special import gamma

from ntdeap import NeuralTreeClassifier, NeuralTreeRegressor, NtdeapError, load_model, to_sympy
from ntdeap.cli import main
from ntdeap.export import to_python

RANDOM = np.random.default_rng(0)
TIMES = np.linspace(0.3, 6, 14)
TABLE, BARS = pd.DataFrame({"t": TIMES}), RANDOM.uniform(0.2, 0.8, 14)
RISE = 10 * (1 - np.exp(-0.3 * TIMES)) + RANDOM.normal(0, BARS)
RISING = "A*(1 - exp(-k*t))"


def fit(template, table=TABLE, y=RISE, sigma=None, **settings):
    return NeuralTreeRegressor(template=template, **settings).fit(table, y, sigma=sigma)


def rising(t, A, k):
    return A * (1 - np.exp(-k * t))


def plants(count, seed=0, noise=0.1):
    """Each has its own height, and all have one rate."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"plant": np.arange(count).repeat(len(TIMES)), "t": np.tile(TIMES, count)})
    y = rising(table.t, random.uniform(5, 15, count)[table.plant], 0.6)
    return table, (y + random.normal(0, noise, len(y))).rename("height")


@pytest.mark.parametrize(("start", "degree"), [(1.7e9, 1), (1.7e12, 1), (1990.0, 3)])
def test_a_polynomial_far_from_zero_is_least_squares(start, degree):
    x = start + np.arange(50.0) * (1000 if start > 1e10 else 0.5)
    y = np.polyval([0.3, -1, 2, 5][-degree - 1 :], (x - x.mean()) / x.std()) + RANDOM.normal(0, 0.05, 50)
    reference = sm.OLS(y, np.vander(x - x.mean(), degree + 1) / x.std() ** np.arange(degree, -1, -1)).fit()
    regressor = fit(" + ".join(f"p{k}*t**{k}" for k in range(degree, -1, -1)), {"t": x}, y)
    assert_allclose(regressor.predict({"t": x}), reference.fittedvalues, atol=1e-4)
    assert_allclose(
        regressor.constants_.iloc[0] * x.std() ** degree, [reference.params[0], reference.bse[0]], 1e-4
    )


@pytest.mark.parametrize("loss", ["squared", "relative", "poisson"])
def test_growth_in_calendar_years_is_the_growth_in_years_since_the_first(loss):
    years, y = np.arange(1970.0, 2000), 80 * 1.25 ** np.arange(30) * RANDOM.normal(1, 0.03, 30)
    far, near = (fit("a*exp(b*t)", {"t": t}, y, loss=loss) for t in (years, years - 1970))
    assert_allclose(far.constants_.loc["b"], near.constants_.loc["b"], 1e-4)


@pytest.mark.parametrize(
    ("template", "truth"),
    [
        ("p/(V*(p - q))*(exp(-q*t) - exp(-p*t))", [2.0, 0.4, 0.3]),
        ("A*exp(-a*t) + B*exp(-b*t)", [8, 2, 3, 0.2]),
        ("A*exp(-((t - m)/v)**2) + B*exp(-((t - n)/w)**2)", [6, 4.5, 0.8, 4, 1.5, 0.6]),
    ],
)
def test_twins_give_one_answer_under_every_seed_and_are_named(template, truth):
    table, names = {"t": np.linspace(0.1, 6, 60)}, ("pVq", "AaBb", "AmvBnw")[len(truth) // 2 - 1]
    y = eval(template, {"exp": np.exp, **table, **dict(zip(names, truth, strict=True))})
    y += np.random.default_rng(0).normal(0, 0.003, 60)
    for seed in range(4):
        with pytest.warns(UserWarning, match="A twin gives the very same curve"):
            assert_allclose(fit(template, table, y, random_state=seed).constants_["value"], truth, 0.02)


def test_a_fit_that_loses_to_a_line_says_so():
    with pytest.warns(UserWarning, match="A straight line fits far better"):
        fit("a/t")


def test_counts_are_never_predicted_below_zero():
    regressor = fit("a + b*t", y=np.round(RISE**2), loss="poisson")
    before = {"t": np.array([-3.0, 0.3])}
    with pytest.warns(UserWarning, match="outside"):
        assert regressor.predict(before).min() >= 0 and regressor.predict_interval(before)[0].min() >= 0


def test_a_jump_is_placed_between_the_right_rows():
    t = RANDOM.uniform(0, 10, 3000)
    y = np.where(t < 6.2, 0.5 * t, 5) + RANDOM.normal(0, 0.05, 3000)
    regressor = fit("where(t < c, a*t, b)", {"t": t}, y)
    assert t[t < 6.2].max() < regressor.constants_["value"]["c"] <= t[t >= 6.2].min()


@pytest.mark.parametrize("sigma", [None, BARS])
def test_errors_statistics_and_bands_are_lmfits(sigma):
    regressor = fit(RISING, sigma=sigma)
    model, options = lmfit.Model(rising), {"weights": 1 / BARS, "scale_covar": False}
    start = model.make_params(A=10, k=0.3)
    start.add("half", expr="log(2)/k")
    reference = model.fit(RISE, start, t=TIMES, **options if sigma is not None else {})
    expected = [(p.value, p.stderr) for p in reference.params.values()]
    assert_allclose([*regressor.constants_.to_numpy(), regressor.derived("log(2)/k")], expected, 1e-4)
    assert_allclose([regressor.statistics_[key] for key in ("chi2", "dof")], [reference.chisqr, 12], 1e-6)
    assert_allclose(regressor.correlations_["A"]["k"], reference.params["A"].correl["k"], 1e-4)
    if sigma is None:
        del reference.params["half"]
        lower, upper = regressor.predict_band(TABLE, 0.95)
        assert_allclose((upper - lower) / 2, reference.eval_uncertainty(sigma=0.95), 1e-3)
        ends = reference.conf_interval(sigmas=[0.95])["A"]
        assert_allclose(regressor.model_.statement.profiles["A"], [ends[0][1], ends[2][1]], 1e-3)


def test_likelihoods_are_those_of_statsmodels():
    design, counts = sm.add_constant(TIMES), np.round(RISE * 3)
    pairs = [
        (fit("a + b*t"), sm.OLS(RISE, design).fit()),
        (fit("exp(a + b*t)", y=counts, loss="poisson"), sm.Poisson(counts, design).fit(disp=0)),
    ]
    for regressor, reference in pairs:
        assert_allclose(
            [regressor.statistics_[key] for key in ("aic", "bic")], [reference.aic, reference.bic]
        )


def test_a_transformed_left_side_is_fitted_on_its_scale_and_predicts_the_target():
    y = np.exp(1 + 0.8 * TIMES + RANDOM.normal(0, 0.2, 14))
    regressor, reference = fit("log(y) = a + b*t", y=y), sm.OLS(np.log(y), sm.add_constant(TIMES)).fit()
    assert_allclose(regressor.constants_.T, [reference.params, reference.bse])
    assert_allclose(regressor.predict_band(TABLE), np.exp(reference.get_prediction().conf_int().T))
    assert_allclose(regressor.statistics_["aic"], reference.aic + 2 * np.log(y).sum())
    assert_allclose(fit("log(y) = a + b*t", y=y, sigma=0.2 * y).statistics_["chi2"], reference.ssr / 0.04)
    compared = fit(["a + b*t", "log(y) = a + b*t", "a*exp(b*t)"], y=y)
    assert compared.comparison_.index[0] == "log(y) = a + b*t" and compared.formula() == regressor.formula()


def test_an_interval_takes_the_new_rows_error_bar():
    regressor = fit(RISING, sigma=BARS)
    band, interval = regressor.predict_band(TABLE), regressor.predict_interval(TABLE, 0.95, sigma=2.0)
    assert_allclose(np.ptp(interval, axis=0), np.hypot(np.ptp(band, axis=0), 4 * 1.959964), 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_search_adds_no_term_that_the_error_bars_cannot_show(seed):
    t = np.linspace(0, 6, 80)
    y = 1.37 * t + 0.52 + 0.05 * np.sin(4 * t)
    assert fit(None, {"t": t}, y, sigma=0.3, generations=6, random_state=seed).n_weights_ <= 2


@pytest.mark.parametrize("bounds", [{"A": (None, 7)}, {"k": (0.8, 2)}])
def test_a_bound_that_binds_gives_scipys_fit_and_is_marked(bounds):
    with pytest.warns(UserWarning, match=f"On a bound.*: {next(iter(bounds))}"):
        regressor = fit(RISING, bounds=bounds)
    ends = ([0, 0], [7, 9]) if "A" in bounds else ([0, 0.8], [99, 2])
    values, covariance = curve_fit(rising, TIMES, RISE, [6, 1], bounds=ends, ftol=1e-14, xtol=1e-14)
    assert_allclose(regressor.constants_.T, [values, np.sqrt(covariance.diagonal())], 1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings", [{"monotonic": {"t": 1}}, {"loss": "absolute"}, {"experiments": "plant"}]
)
def test_bounds_hold_under_other_settings(settings):
    found = fit("a*t + b*t**2", *plants(3), bounds={"a": (0, 2.6)}, **settings).constants_["value"]
    assert 2.5 < found.filter(like="a").max() <= 2.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": {"K": (0, 1)}}, "did you mean 'k'"),
        ({"bounds": {"k": 1}}, "two numbers"),
        ({"bounds": {"k": (2, 1)}}, "below the upper"),
        ({"sigma": 0 * BARS}, "above 0"),
        ({"sigma": BARS[1:]}, "shape"),
        ({"sigma": BARS, "loss": "absolute"}, "squared loss"),
        ({"start": ["a*t"]}, "cannot go with a template"),
        ({"outliers": True}, "'keep' or 'drop'"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(settings, message):
    with pytest.raises(NtdeapError, match=message):
        fit(RISING, **settings)


@pytest.mark.parametrize("label", [int, float, "no. {}".format, lambda k: pd.Timestamp(2020, 1, k + 1)])
def test_constants_by_experiment_are_scipys_for_any_label(label):
    table, y = plants(4)
    regressor = fit("A[plant]*(1 - exp(-k*t))", table.assign(plant=table.plant.map(label)), y)
    values, covariance = curve_fit(
        lambda t, *p: rising(t, np.array(p)[table.plant], p[4]), table.t, y, [9] * 4 + [1]
    )
    assert_allclose(regressor.constants_.T, [values, np.sqrt(covariance.diagonal())], 1e-4)
    first, second = (name[2:-1] for name in regressor.constants_.index[:2])
    contrast = np.array([1, -1, 0, 0, 0])
    expected = contrast @ values, np.sqrt(contrast @ covariance @ contrast)
    assert_allclose(regressor.derived(f'A["{first}"] - A["{second}"]'), expected, 1e-4)
    assert_allclose(regressor.derived("A*k")["value"], values[:4] * values[4], 1e-4)


def test_lines_by_experiment_on_unix_times_are_least_squares():
    table, y = plants(3)
    near, far = (fit("a[plant]*t + b[plant]", table.assign(t=table.t + start), y) for start in (0, 1.7e9))
    assert_allclose(far.constants_[:3], near.constants_[:3], 1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_each_experiment_finds_its_own_peak(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"run": np.arange(30).repeat(40), "t": np.tile(np.linspace(0, 10, 40), 30)})
    middles = random.uniform(1, 9, 30)
    y = 3 * np.exp(-(((table.t - middles[table.run]) / 0.5) ** 2)) + random.normal(0, 0.05, 1200)
    found = fit("A*exp(-((t - m[run])/w)**2)", table, y, random_state=seed).constants_["value"]
    assert_allclose(abs(found), [3, *middles, 0.5], atol=0.05)


def test_a_new_level_is_typical_and_less_sure_in_the_saved_model_and_its_export(tmp_path):
    table, y = plants(12)
    regressor = fit("A[plant]*(1 - exp(-k*t))", table, y)
    regressor.model_.save(tmp_path / "model.json")
    model, new = load_model(tmp_path / "model.json"), pd.DataFrame({"t": 5.0, "plant": [3, 77]})
    *heights, rate = regressor.constants_["value"]
    assert_allclose(model.predict(new), rising(5, np.array([heights[3], np.median(heights)]), rate))
    known, unknown = np.ptp(model.predict_interval(new), axis=0)
    assert unknown > 10 * known and model.statement.by_group == regressor.model_.statement.by_group
    exec(to_python(model), code := {})
    assert_allclose([code["predict"](row) for row in new.to_dict("records")], model.predict(new))


def test_a_classifier_has_an_intercept_for_each_experiment():
    table = plants(3)[0].sample(600, replace=True, random_state=0)
    labels = RANDOM.logistic(table.plant - 2 + 0.4 * table.t) > 0
    found = NeuralTreeClassifier(template="a[plant] + b*t").fit(table, labels).constants_
    reference = sm.Logit(labels, np.column_stack([np.eye(3)[table.plant], table.t])).fit(disp=0)
    assert_allclose(found.T, [reference.params, reference.bse], 1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("template", [None, RISING, "A[plant]*f(t)"])
def test_one_form_is_found_with_only_the_constant_that_differs(template, seed):
    table, y = plants(6, seed)
    regressor = fit(template, table, y, experiments="plant", generations=6, random_state=seed)
    assert len(regressor.model_.statement.groups.own) == 1 and np.std(regressor.predict(table) - y) < 0.13


@pytest.mark.parametrize("seed", range(2))
def test_a_search_begins_from_the_formulas_given(seed):
    t = np.linspace(0.2, 9, 60)
    y = 3.1 * np.exp(-0.4 * t) * np.sin(2.3 * t + 0.7) + 0.9 * t / (1.7 + t)
    start = ["a*exp(-k*t)*sin(w*t + p) + b*t/(c + t)"]
    assert fit(None, {"t": t}, y, start=start, generations=1, random_state=seed).score({"t": t}, y) > 1 - 1e-9


def test_the_command_takes_error_bars_bounds_and_experiments(tmp_path, capsys):
    table, y = plants(5)
    table.assign(height=y, error=0.1).to_csv(path := tmp_path / "plants.csv", index=False)
    command = ["fit", str(path), "--target", "height", "--sigma", "error", "--bound", "k=0:", "--quiet"]
    command += ["--template", "A[plant]*(1 - exp(-k*t))", "--template", RISING, "--derived", "log(2)/k"]
    assert main([*command, "--json"]) == 0
    report, expected = json.loads(capsys.readouterr().out), fit("A[plant]*(1 - exp(-k*t))", table, y, 0.1)
    assert report["statistics"] == pytest.approx(expected.statistics_) and report["test_mse"] < 0.02
    assert list(report["derived"]["log(2)/k"].values()) == pytest.approx(expected.derived("log(2)/k"))
    assert len(report["by_group"]) == 5 and report["comparison"][1]["template"] == RISING
    assert main([*command, "--group", "plant"]) == 0
    assert "as good as the error bars allow" in capsys.readouterr().out


def test_the_commands_take_a_start_and_new_error_bars_and_show_the_statistics(tmp_path, capsys):
    TABLE.assign(y=RISE, error=BARS).to_csv(path := str(tmp_path / "rise.csv"), index=False)
    saved = str(tmp_path / "model.json")
    command = ["fit", path, "--target", "y", "--sigma", "error", "--generations", "1", "--holdout", "0", "-q"]
    assert main([*command, "--start", "a*exq(t)"]) != 0 and "did you mean 'exp'" in capsys.readouterr().err
    assert main([*command, "--start", RISING, "--out", saved]) == 0
    capsys.readouterr()
    assert main(["show", saved]) == 0 and "degrees of freedom" in capsys.readouterr().out
    assert main(["predict", saved, path, "--level", "0.95", "--sigma", "error", "--out", path + ".out"]) == 0
    assert (np.ptp(pd.read_csv(path + ".out")[["lower", "upper"]].to_numpy(), axis=1) > 3.9 * BARS).all()


def test_gamma_reaches_sympy():
    regressor = fit("a*gamma(t)", y=3 * gamma(TIMES))
    assert float(to_sympy(regressor.model_).subs("t", 5)) == pytest.approx(72)


@pytest.mark.parametrize("seed", range(6))
def test_several_bounds_on_a_linear_template_give_bounded_least_squares(seed, recwarn):
    random, t = np.random.default_rng(seed), np.linspace(0.1, 10, 80)
    design, y = t[:, None] ** [1, 2, 3, 0.5, 0], 3 * np.sin(t / 3) + t**3 / 100 + random.normal(0, 0.3, 80)
    ends = np.array([random.choice([0, -0.1, -np.inf], 5), random.choice([0.2, 1, np.inf], 5)])
    expected = lsq_linear(design, y, ends, "bvls", 1e-14)
    bounds = dict(zip("abcde", ends.T, strict=True))
    found = fit("a*t + b*t**2 + c*t**3 + d*sqrt(t) + e", {"t": t}, y, bounds=bounds).constants_["value"]
    assert any("On a bound" in str(w.message) for w in recwarn) == expected.active_mask.any()
    assert_allclose(found, expected.x, 1e-7)
    assert np.isin(found, ends).sum() == np.count_nonzero(expected.active_mask)


@pytest.mark.parametrize("seed", range(3))
def test_a_rise_on_unix_times_is_the_rise_on_seconds_since_the_first(seed):
    t = np.linspace(0, 9000, 120)
    y = 3 / (1 + np.exp((4000 - t) / 700)) + np.random.default_rng(seed).normal(0, 0.05, 120)
    near, far = (fit("A/(1 + exp((m - t)/s))", {"t": t + t0}, y, random_state=seed) for t0 in (0, 1.7e9))
    assert_allclose(far.constants_.to_numpy() - [[0, 0], [1.7e9, 0], [0, 0]], near.constants_, 1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_each_experiment_finds_its_own_frequency(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"run": np.arange(12).repeat(60), "t": np.tile(np.linspace(0, 10, 60), 12)})
    rates = random.uniform(1, 4, 12)
    y = 2 * np.sin(rates[table.run] * table.t) + random.normal(0, 0.1, 720)
    found = fit("A*sin(w[run]*t)", table, y, random_state=seed).constants_["value"]
    assert_allclose(abs(found), [2, *rates], atol=0.03)


def test_growth_by_experiment_in_calendar_years_has_the_rate_since_the_first():
    table, y = plants(4)
    near, far = (fit("A[plant]*exp(b*t)", table.assign(t=table.t + start), y) for start in (0, 2000))
    assert_allclose(far.constants_.loc["b"], near.constants_.loc["b"], 1e-4)


def test_three_classes_have_the_logits_of_statsmodels():
    t = np.linspace(0, 10, 200)
    labels = np.digitize(t + np.random.default_rng(0).normal(0, 1.5, 200), [3, 7])
    found = NeuralTreeClassifier(template="0\na + b*t\nc + d*t").fit({"t": t}, labels).constants_
    reference = sm.MNLogit(labels, sm.add_constant(t)).fit(disp=0)
    assert_allclose(found.T, [reference.params.T.ravel(), reference.bse.T.ravel()], 1e-5)


@pytest.mark.filterwarnings("ignore:A straight line")
def test_a_template_takes_a_plain_function_as_its_loss():
    regressor = fit("a + 0*t", loss=lambda predictions, y: np.abs(predictions - y).max())
    assert regressor.constants_["value"]["a"] == pytest.approx((RISE.min() + RISE.max()) / 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_broad_hump_that_most_starts_find_does_not_hide_the_better_peak(seed):
    random = np.random.default_rng(seed)
    t = random.uniform(0, 10, 1000)
    y = (
        2 * np.exp(-(((t - 7) / 0.2) ** 2))
        + 0.3 * np.exp(-(((t - 3) / 2) ** 2))
        + random.normal(0, 0.05, 1000)
    )
    found = fit("A*exp(-((t - m)/w)**2) + c + d*t", {"t": t}, y, random_state=seed).constants_["value"]
    assert found["m"] == pytest.approx(7, abs=0.02)


def test_a_saved_model_of_negative_targets_promises_no_positive_row():
    model = fit("a + b*t", y=-RISE, loss="relative").model_
    lower, upper = model.predict_interval({"t": [-3.0, 0.0, 3.0]}, 0.999)
    assert (lower < upper).all() and upper.max() <= 0
