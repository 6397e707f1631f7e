"""Rising, falling and positive: they hold between the rows and in the corners that no row reaches."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from ntdeap import NeuralTreeClassifier, NeuralTreeRegressor, NtdeapError, formula, load_model
from ntdeap.cli import main
from ntdeap.knowledge.report import cautions

RANDOM = np.random.default_rng(0)
A = RANDOM.uniform(0, 4, 150)
TABLE = pd.DataFrame({"a": A, "b": A + RANDOM.normal(0, 0.6, 150)})  # two corners of the box are empty
NOISE = RANDOM.normal(0, 0.1, 150)
WAVY = np.maximum(A + 0.6 * np.sin(3 * A) - 0.3 * TABLE.b - 1, 0) + NOISE


def on_grid(predict):
    """The predictions over the whole box, with a along the first axis."""
    a, b = np.meshgrid(*np.linspace(TABLE.min(), TABLE.max(), 201).T, indexing="ij")
    return predict(pd.DataFrame({"a": a.ravel(), "b": b.ravel()})).reshape(a.shape)


@pytest.mark.filterwarnings("ignore:The constraints cost")
@pytest.mark.parametrize(
    "settings",
    [
        {"generations": 12},
        {"generations": 2, "preset": "paper"},
        {"generations": 4, "template": "k*b + f(a)"},
        {"template": "p + q*a + r*a**2 + s*a**3 + t*a*b"},
    ],
)
def test_every_model_of_the_front_keeps_the_constraints_over_the_whole_box(settings):
    regressor = NeuralTreeRegressor(monotonic={"a": 1, "b": -1}, positive=True, **settings).fit(TABLE, WAVY)
    for member in regressor.front_:
        values = on_grid(replace(member.model, output_bounds=None).predict)
        assert min(np.diff(values, axis=0).min(), -np.diff(values, axis=1).max(), values.min()) > -1e-9
    assert regressor.score(TABLE, WAVY) > (0.5 if "preset" not in settings else -0.01)
    assert regressor.predict_interval(TABLE)[0].min() == 0


def test_a_law_that_keeps_the_constraints_is_found_as_without_them():
    y = 3 * A**2 / (TABLE.b + 5)
    regressor = NeuralTreeRegressor(generations=12, monotonic={0: 1, 1: -1}, positive=True).fit(
        TABLE.to_numpy(), y
    )
    np.testing.assert_allclose(regressor.predict(TABLE.to_numpy()), y, 1e-6)


def test_a_bound_that_binds_gives_the_non_negative_least_squares_fit_and_a_warning():
    y = 2 * A - TABLE.b + NOISE
    with pytest.warns(UserWarning, match="cost accuracy"):
        regressor = NeuralTreeRegressor(template="p*a + q*b", monotonic={"a": 1, "b": 1}).fit(TABLE, y)
    np.testing.assert_allclose(regressor.constants_["value"], nnls(TABLE.to_numpy(), y)[0], 1e-6)


def test_a_curve_that_has_levelled_off_is_still_proved_to_rise():
    dose = np.append(0, np.geomspace(0.01, 1e4, 40))
    regressor = NeuralTreeRegressor(
        template="V*dose**n/(K**n + dose**n)", monotonic={"dose": 1}, positive=True
    )
    regressor.fit({"dose": dose}, 5 * dose**3.5 / (2**3.5 + dose**3.5))
    np.testing.assert_allclose(regressor.constants_["value"], [5, 3.5, 2], 1e-6)


@pytest.mark.parametrize(
    "template", ["a - 1e-3*exp(-((a - 1.2345)/1e-4)**2)", "a - 1e-9/(a - 2.01)", "a - sign(a - 2.01)/1e6"]
)
def test_a_dip_a_pole_or_a_step_between_the_rows_is_not_missed(template):
    with pytest.raises(NtdeapError, match="never falls as 'a' rises"):
        NeuralTreeRegressor(template=template, monotonic={"a": 1}).fit(TABLE, A)


@pytest.mark.filterwarnings("ignore:The constraints cost")
def test_a_classifiers_probability_rises():
    classifier = NeuralTreeClassifier(generations=6, monotonic={"a": 1}).fit(TABLE, WAVY > 0.5)
    shares = on_grid(lambda rows: classifier.predict_proba(rows)[:, 1])
    assert np.diff(shares, axis=0).min() > -1e-12 and np.ptp(shares) > 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic": {"aa": 1}}, "did you mean 'a'"),
        ({"monotonic": {"a": "up"}}, "1 for rising"),
        ({"monotonic": {5: 1}}, "only 2 columns"),
        ({"monotonic": "a"}, "must be a dict"),
        ({"monotonic": {"b": 1}, "template": "k*a"}, "does not use it"),
        ({"positive": "yes"}, "True or False"),
    ],
)
def test_bad_constraints_are_refused(settings, message):
    with pytest.raises(NtdeapError, match=message):
        NeuralTreeRegressor(**settings).fit(TABLE, WAVY)


def test_the_report_says_what_holds_and_what_it_cost(tmp_path, capsys):
    data, saved = str(tmp_path / "rows.csv"), str(tmp_path / "model.json")
    TABLE.assign(y=2 * A + NOISE).to_csv(data, index=False)
    options = ["--falling", "a", "--ignore", "b", "--generations", "3", "--holdout", "0", "--jobs", "1"]
    assert not main(["fit", data, "--target", "y", "--out", saved, *options])
    capsys.readouterr()
    main(["show", saved])
    report = capsys.readouterr().out
    assert "never rises as 'a' rises" in report and "cost accuracy" in report
    assert np.diff(on_grid(load_model(saved).predict), axis=0).max() <= 0


def test_a_law_that_goes_below_zero_only_where_no_row_lies_gets_a_floor_at_no_cost():
    y = 3 * A - 2 * TABLE.b + 4
    regressor = NeuralTreeRegressor(generations=4, positive=True).fit(TABLE, y)
    np.testing.assert_allclose(regressor.predict(TABLE), y, 1e-9)
    assert y.min() > 0 and "max(" in regressor.formula() and not cautions(regressor.model_)


def test_small_whole_numbers_that_are_to_rise_are_a_quantity(tmp_path, capsys):
    TABLE.assign(y=A.round().astype(int)).to_csv(data := str(tmp_path / "rows.csv"), index=False)
    assert not main(["fit", data, "--target", "y", "--template", "k*a", "--rising", "a", "--holdout", "0"])
    assert "y = k*a" in capsys.readouterr().out


@pytest.mark.parametrize("positive", np.array([True, False]))
def test_positive_may_be_one_of_numpys_booleans(positive):
    x = np.linspace(1, 2, 10)[:, None]
    regressor = NeuralTreeRegressor(template="a*x0", positive=positive).fit(x, 3 * x[:, 0])
    with pytest.warns(UserWarning, match="outside the training range"):
        assert regressor.predict([[-1.0]]) == pytest.approx([0 if positive else -3])


def test_positive_is_refused_for_a_target_that_is_always_negative():
    with pytest.raises(NtdeapError, match="negative in every row"):
        NeuralTreeRegressor(positive=True).fit([[1.0], [2.0], [3.0]], [-1.0, -2.0, -4.0])


def test_an_estimator_exports_as_its_model_does():
    fitted = NeuralTreeRegressor(template="k*x0", positive=True).fit([[1.0], [2.0], [3.0]], [1.0, 2.0, 4.0])
    assert formula(fitted) == formula(fitted.model_)


@pytest.mark.filterwarnings("ignore:The constraints cost")
@pytest.mark.parametrize("seed", range(3))
def test_a_free_part_gets_the_offset_that_staying_positive_needs(seed):
    y = A**2 - 2 * TABLE.b + NOISE  # far below 0 in an empty corner
    settings = {"template": "k*b + f(a)", "positive": True, "generations": 4, "random_state": seed}
    assert NeuralTreeRegressor(**settings).fit(TABLE, y).score(TABLE, y) > 0.4
