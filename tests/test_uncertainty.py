"""Standard errors against the textbook's, the digits that they earn, and prediction intervals."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ntdeap import (
    Input,
    NeuralTree,
    NeuralTreeClassifier,
    NeuralTreeRegressor,
    NtdeapError,
    load_loss,
    load_model,
)
from ntdeap.cli import main
from ntdeap.export import formula

# The treated rows of Puromycin (Treloar 1974), as in Bates and Watts and in R.
ENZYME = pd.DataFrame({"S": np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)})
RATE = pd.Series([76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200], name="rate")


def fit(template, x, y, **settings):
    return NeuralTreeRegressor(template=template, **settings).fit({"x": x}, y)


@pytest.fixture(scope="module")
def enzyme():
    return NeuralTreeRegressor(template="Vmax*S/(Km + S)").fit(ENZYME, RATE)


def test_puromycin_has_the_errors_of_nls(enzyme):
    assert [(c.name, *c.texts()) for c in enzyme.model_.constants] == [
        ("Vmax", "212.7", "6.9"),
        ("Km", "0.0641", "0.0083"),
    ]
    assert enzyme.formula() == "rate = 212.7*S/(0.0641 + S)"
    assert formula(enzyme.model_, 6) == "rate = 212.684*S/(0.0641213 + S)"


def test_a_searched_line_has_the_errors_of_least_squares_with_their_signs():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 3, 100)
    y = 5 - 2.345 * x + random.normal(0, 0.5, 100)
    regressor, line = NeuralTreeRegressor(generations=2).fit({"x": x}, y), stats.linregress(x, y)
    found = regressor.constants_.sort_values("value").to_numpy()
    np.testing.assert_allclose(found[:, 1], [line.stderr, line.intercept_stderr], 0.03)
    assert (abs(found[:, 0] - [line.slope, line.intercept]) < 2 * found[:, 1]).all()
    assert "as given" in regressor.model_.statement.caveat


def test_counts_and_classes_have_the_errors_of_their_information_matrix():
    random = np.random.default_rng(1)
    x = random.uniform(0, 2, 300)
    design = np.column_stack([x, x**0])
    y = random.poisson(np.exp(x))
    counts = fit("exp(a*x + b)", x, y, loss="poisson")
    means = counts.predict({"x": x})
    dispersion = ((y - means) ** 2 / means).sum() / 298  # as R's quasipoisson has it
    classes = NeuralTreeClassifier(template="a*x + b").fit({"x": x}, random.random(300) < x / 2)
    for fitted, variances in (
        (counts, means / dispersion),
        (classes, classes.predict_proba({"x": x}).prod(axis=1)),
    ):
        expected = np.linalg.inv(design.T * variances @ design).diagonal() ** 0.5
        np.testing.assert_allclose(fitted.constants_["std_error"], expected, 1e-6)


@pytest.mark.parametrize("loss", ["absolute", "huber", "relative"])
def test_errors_under_other_losses_match_the_scatter_of_repeated_fits(loss):
    random, x = np.random.default_rng(2), np.linspace(1, 4, 150)
    noises = (
        random.gamma(50, 1 / 50, (40, 150)) * 3 * x - 3 * x
        if loss == "relative"
        else random.standard_t(3, (40, 150))
    )
    found = np.array([fit("a*x", x, 3 * x + noise, loss=loss).constants_.loc["a"] for noise in noises])
    assert np.median(found[:, 1]) == pytest.approx(found[:, 0].std(), rel=0.3)


def test_constants_that_cancel_get_the_digits_that_the_predictions_need():
    year = np.arange(1990.0, 2021)
    y = (year - 2003) ** 3 / 100 + np.random.default_rng(3).normal(0, 1, 31)
    regressor = fit("a*x**3 + b*x**2 + c*x + d", year, y)
    printed = eval(regressor.formula().split("=")[1], {"x": year})
    assert abs(printed - regressor.predict({"x": year})).max() < 0.1


def test_a_small_fit_has_nearly_the_textbooks_interval():
    x = np.arange(10.0)
    y = 2 * x + np.random.default_rng(4).normal(size=10)
    regressor, new = fit("a*x + b", x, y), np.array([4.5, 30])
    deviation = np.sqrt(((regressor.predict({"x": x}) - y) ** 2).sum() / 8)
    expected = stats.t.ppf(0.975, 8) * deviation * np.sqrt(1.1 + (new - 4.5) ** 2 / 82.5)
    with pytest.warns(UserWarning, match="outside"):
        lower, upper = regressor.predict_interval({"x": new}, 0.95)
    np.testing.assert_allclose((upper - lower) / 2, expected, 0.1)


@pytest.mark.parametrize("kind", ["even", "proportional", "skewed"])
def test_intervals_cover_large_and_small_predictions_alike(kind):
    random = np.random.default_rng(5)
    x = 10 ** random.uniform(0, 2, 12_000)
    noise = random.exponential(size=len(x)) - 1 if kind == "skewed" else random.normal(size=len(x))
    y = 3 * x + noise * (0.3 * x if kind == "proportional" else 1)
    lower, upper = fit("a*x", x[:2000], y[:2000]).predict_interval({"x": x[2000:]})
    for rows in np.array_split(np.argsort(x[2000:]), 3):
        below, above = (y[2000:] < lower)[rows].mean(), (y[2000:] > upper)[rows].mean()
        assert 0.07 < below + above < 0.13 and min(below, above) > 0.025


def test_intervals_have_the_shape_of_the_target_and_each_output_has_its_own_noise():
    random = np.random.default_rng(6)
    x = random.uniform(0, 1, 400)
    y = np.column_stack([x, x]) + random.normal(size=(400, 2)) * [0.01, 1]
    lower, upper = fit("a*x\nb*x", x, y).predict_interval({"x": x})
    np.testing.assert_allclose((upper - lower).mean(axis=0), [0.0329, 3.29], 0.15)
    assert fit("a*x", x, y[:, :1]).predict_interval({"x": x})[0].shape == (400, 1)


def test_the_command_gives_the_saved_models_intervals(enzyme, tmp_path):
    saved, data, out = (str(tmp_path / name) for name in ("model.json", "rows.csv", "out.csv"))
    enzyme.model_.save(saved)
    ENZYME.to_csv(data, index=False)
    assert not main(["predict", saved, data, "--level", "0.8", "--out", out])
    np.testing.assert_allclose(pd.read_csv(out)[["lower", "upper"]].T, enzyme.predict_interval(ENZYME, 0.8))
    assert main(["predict", saved, data, "--level", "90"])


def test_another_tree_does_not_inherit_the_statement(enzyme):
    edited = replace(enzyme.model_, tree=NeuralTree.of(Input(0, 2.0, "S")))
    assert formula(edited) == "y = 2*S" and not edited.constants
    with pytest.raises(NtdeapError, match="no record of its noise"):
        edited.predict_interval(ENZYME)


@pytest.mark.parametrize(
    "damage",
    [{"spread": [[1]]}, {"noise": [{}]}, {"formulas": ["Vmax*Z"]}, {"constants": [3]}, {"formulas": []}],
)
def test_a_damaged_statement_is_named(enzyme, tmp_path, damage):
    enzyme.model_.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["sections"]["statement"] |= damage
    path.write_text(json.dumps(document))
    with pytest.raises(NtdeapError, match="statement"):
        load_model(path).predict_interval(ENZYME)


def test_intervals_of_a_few_rows_are_relative_under_relative_loss():
    x = np.geomspace(1, 1000, 9)
    y = 2 * x * np.random.default_rng(0).normal(1, 0.01, 9)
    regressor = NeuralTreeRegressor(template="k*x0", loss="relative").fit(x[:, None], y)
    lower, upper = regressor.predict_interval(x[:, None], level=0.9)
    np.testing.assert_allclose((upper - lower) / (2 * x), 2 * 1.86 * 0.01, rtol=0.4)  # Student's t, 8 degrees


def test_copies_of_the_rows_narrow_neither_errors_nor_intervals():
    random = np.random.default_rng(1)
    X = random.uniform(1, 5, (15, 1))
    y = 2 * X[:, 0] + 7 + random.normal(0, 0.5, 15)
    once, copied = (
        NeuralTreeRegressor(generations=2, loss="squared").fit(np.repeat(X, n, 0), np.repeat(y, n))
        for n in (1, 6)
    )
    np.testing.assert_allclose(copied.constants_, once.constants_, rtol=1e-4)
    np.testing.assert_allclose(copied.predict_interval(X), once.predict_interval(X), rtol=0.01)


def test_an_interval_allows_for_what_a_blank_hides(tmp_path):
    random = np.random.default_rng(2)
    rows = pd.DataFrame({"a": random.lognormal(size=1400), "b": random.uniform(1, 5, 1400)})
    y = 3 * rows.a - rows.b + random.normal(0, 0.1, 1400)
    NeuralTreeRegressor(template="k*a + c*b").fit(rows[:400], y[:400]).model_.save(tmp_path / "m.json")
    model, new = load_model(tmp_path / "m.json"), rows[400:]
    for X in new, new.assign(a=np.nan), new.assign(b=np.nan).to_numpy():
        assert 0.86 < y[400:].between(*model.predict_interval(X)).mean() < 0.95


def test_blanks_in_training_do_not_widen_the_intervals_of_complete_rows():
    random = np.random.default_rng(3)
    X = random.uniform(1, 5, (1500, 2))
    y = 3 * X[:, 0] + X[:, 1] + random.normal(0, 0.3, 1500)
    gappy = np.ma.masked_array(X[:500], np.arange(1000).reshape(500, 2) % 12 == 0)
    with pytest.warns(UserWarning, match="84 cells blank"):
        lower, upper = NeuralTreeRegressor(generations=2).fit(gappy, y[:500]).predict_interval(X[500:])
    assert 0.86 < np.mean((lower <= y[500:]) & (y[500:] <= upper)) < 0.94


def test_a_search_on_a_sample_ends_with_the_least_squares_of_all_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(300_000, 2))
    y = X @ [1.2345, -0.7183] + 3.379 + random.normal(size=len(X))
    found = NeuralTreeRegressor(generations=2, max_weights=3).fit(X, y).constants_
    exact = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    assert np.abs((found["value"] - exact) / found["std_error"]).max() < 0.01


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weights_give_the_errors_of_a_sandwich(n_classes):
    random = np.random.default_rng(0)
    x = random.normal(size=1500)
    design = np.column_stack([np.ones(len(x)), x])
    logits = design @ np.array([[0, -2.5, -1], [0, 1, -0.5]])[:, :n_classes]
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    template = "a + b*x0" if n_classes == 2 else "0\na + b*x0\nc + d*x0"
    fit = NeuralTreeClassifier(template=template, class_weight="balanced").fit(x[:, None], labels)
    shares, weights = fit.predict_proba(x[:, None])[:, 1:], 1 / np.bincount(labels)[labels]
    pulls = np.einsum("r,rk,rj->rkj", weights, shares - np.eye(n_classes)[labels, 1:], design).reshape(
        len(x), -1
    )
    variances = shares[..., None] * (np.eye(n_classes - 1) - shares[:, None])
    bread = np.linalg.inv(
        np.einsum("r,rkl,ri,rj->kilj", weights, variances, design, design).reshape(pulls.shape[1], -1)
    )
    np.testing.assert_allclose(fit.constants_["std_error"], np.linalg.norm(pulls @ bread, axis=0), 1e-4)


def test_a_far_quantile_has_the_error_that_its_density_implies():
    random, loss = np.random.default_rng(0), load_loss("quantile", level=0.99)
    samples = random.normal(size=(8, 3000))
    errors = [
        NeuralTreeRegressor(template="a", loss=loss).fit(y[:, None], y).constants_.iloc[0, 1] for y in samples
    ]
    assert np.mean(errors) == pytest.approx(np.sqrt(0.99 * 0.01 / 3000) / 0.02665, rel=0.25)


def test_intervals_reach_a_rare_cluster_far_out():
    random, held = np.random.default_rng(0), []
    for _ in range(10):
        x = random.uniform(0, 5, (3000, 1))
        y = 2 * x[:, 0] + random.normal(size=3000) + 200 * (random.random(3000) < 0.06)
        lower, upper = (
            NeuralTreeRegressor(template="a*x0 + b").fit(x[:500], y[:500]).predict_interval(x, 0.99)
        )
        held.append(np.mean((lower <= y) & (y <= upper)))
    assert np.mean(held) > 0.985


def test_an_exact_law_is_printed_to_the_digits_of_its_small_values_too():
    x = np.linspace(-60, -0.5, 200)
    regressor = NeuralTreeRegressor(template="a*(1 - exp(-k*x0))", loss="relative")
    regressor.fit(x[:, None], 3.276 * (1 - np.exp(-0.5 * x)))
    assert regressor.formula() == "y = 3.276*(1 - exp(-0.5*x0))"
