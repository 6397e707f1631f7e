"""An empirical formula that runs wild, or loses its sign, gets a bound, which is part of the formula."""

import numpy as np
import pytest
import sympy

import ntdeap
from ntdeap import Input, Model, NeuralTree, Problem, evolve, make_toolbox, pi, sigma
from ntdeap.model.prediction import predict
from ntdeap.search.bounds import with_bound

X = np.random.default_rng(0).uniform(-1, 1, (300, 3))
FAR = np.array([[9.0, 8.0, 7.0], [-9.0, 8.0, 7.0], [0.1, 0.2, 0.3]])
WAVES = [sigma(Input(k % 3, 1.0 + k), bias=0.3, activation="sine", weight=0.1) for k in range(4)]
CUBIC = pi(*(sigma(Input(k, 2.0), bias=0.1 * k + 0.1) for k in range(3)))


def bounded(*terms, noise=0.3):
    tree = NeuralTree.of(sigma(*terms, bias=1.0))
    seen = predict(tree, X)
    y = seen[:, 0] + np.random.default_rng(1).normal(0, noise, len(X))
    evaluator = make_toolbox(Problem(X, y)).evaluator
    (score,) = evaluator.score_all([tree])
    return with_bound(Model(tree, ("a", "b", "c")), score, evaluator.dataset, seen), y


def test_a_wild_formula_stays_near_the_target_and_keeps_its_training_predictions():
    model, y = bounded(CUBIC, *WAVES)
    assert np.abs(predict(model.tree, FAR)).max() > 1000
    assert (np.abs(model.predict(FAR) - y.mean()) < np.ptp(y)).all()
    np.testing.assert_array_equal(model.predict(X), predict(model.tree, X)[:, 0])


def test_a_wild_prediction_for_one_training_row_does_not_widen_the_bound():
    tree = NeuralTree.of(sigma(sigma(Input(0, 1.0), activation="exponential"), bias=1.0))
    rows = np.vstack([X, [5.0, 0, 0]])
    seen = predict(tree, rows)
    y = np.append(seen[:-1, 0], 2.0) + np.random.default_rng(1).normal(0, 0.2, len(rows))
    evaluator = make_toolbox(Problem(rows, y)).evaluator
    model = with_bound(Model(tree, ("a", "b", "c")), *evaluator.score_all([tree]), evaluator.dataset, seen)
    assert seen.max() > 100 and seen[:-1].max() < model.predict(rows).max() < 1.2 * y.max()


def test_one_large_target_does_not_carry_a_noisy_formula_up_to_it():
    tree = NeuralTree.of(sigma(sigma(Input(0, 1.0), activation="exponential"), bias=1.0))
    rows = np.vstack([X, [4.0, 0, 0]])
    seen = predict(tree, rows)
    y = seen[:, 0] + np.random.default_rng(1).normal(0, 5, len(rows))
    evaluator = make_toolbox(Problem(rows, y)).evaluator
    model = with_bound(Model(tree, ("a", "b", "c")), *evaluator.score_all([tree]), evaluator.dataset, seen)
    np.testing.assert_array_equal(model.predict(X), seen[:-1, 0])
    assert model.predict(rows[-1:])[0] < y[-1] / 3


def test_the_bound_is_in_the_formula(tmp_path):
    model, _ = bounded(CUBIC, *WAVES)
    model.save(tmp_path / "model.json")
    model, symbols = ntdeap.load_model(tmp_path / "model.json"), sympy.symbols("a b c")
    text = ntdeap.formula(model, 12).removeprefix("y = ")
    for expression in sympy.sympify(text), ntdeap.to_sympy(model), ntdeap.to_sympy(model, guards=True):
        values = [float(expression.subs(dict(zip(symbols, row, strict=True)))) for row in FAR]
        np.testing.assert_allclose(values, model.predict(FAR), rtol=1e-9)


@pytest.mark.parametrize(
    ("terms", "noise"),
    [([CUBIC, *WAVES], 1e-4), ([pi(Input(0), Input(1), Input(2))], 0.02), ([Input(0, 3.0), *WAVES], 0.3)],
    ids=["a close fit", "a law", "a trend with ripples"],
)
def test_other_formulas_extrapolate_freely(terms, noise):
    assert bounded(*terms, noise=noise)[0].output_bounds is None


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("least", [0.0, 0.2])
def test_a_noisy_line_keeps_the_targets_sign_and_its_slope(sign, least):
    y = sign * (least + np.random.default_rng(0).poisson(np.exp(2 * X[:, 0])))
    toolbox = make_toolbox(Problem(X, y), seed=0, activations=["identity"], kinds=["sigma"], exponents=False)
    model, rows = evolve(toolbox, generations=0).model, np.array([[-1.0, 0, 0], [9.0, 0, 0]])
    assert model.states_bounds and sign * predict(model.tree, rows)[0, 0] < 0
    assert model.predict(rows).tolist() == [sign * least / 2, predict(model.tree, rows)[1, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_a_count_may_reach_zero_unless_the_formula_is_a_law(seed):
    generator = np.random.default_rng(seed)
    rooms = generator.integers(1, 9, (400, 1))
    law = 9 - 6 / rooms[:, 0]
    exact, noisy = (
        evolve(make_toolbox(Problem(rooms, y), seed=seed), 40, 10).model
        for y in (law, law + generator.normal(0, 0.7, 400))
    )
    assert exact.predict([[0.01]])[0] == pytest.approx(-591)
    assert 0 < noisy.predict([[0]])[0] < 9


def test_a_search_bounds_its_answer():
    generator = np.random.default_rng(2)
    rows = generator.normal(size=(600, 5))
    a, b, c, d, e = rows.T
    y = (
        (a + 0.5) * (b - 1) * (c + 0.7)
        + np.sin(2 * d + 1) * (e + 2)
        + np.abs(a - e)
        + generator.normal(0, 0.3, 600)
    )
    model = evolve(make_toolbox(Problem(rows, y), seed=0), 60, 25).model
    assert np.abs(model.predict(30 * rows)).max() < 2 * np.abs(y).max()


@pytest.mark.filterwarnings("ignore")
def test_the_interval_of_a_bounded_formula_stays_near_its_bound():
    generator = np.random.default_rng(2)
    rows = generator.normal(size=(400, 4))
    a, b, c, d = rows.T
    y = (a + 0.5) * (b - 1) * (c + 0.7) + np.sin(2 * d + 1) * (a + 2) + generator.normal(0, 0.3, 400)
    regressor = ntdeap.NeuralTreeRegressor(generations=20).fit(rows, y + np.abs(b - d))
    lower, upper = regressor.predict_interval(rows * 2 + 40)
    assert (upper - lower).max() < 5 * np.ptp(y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(2))
def test_a_classifier_claims_no_odds_that_its_rows_cannot_bear_out(n_classes, seed):
    labels = np.digitize(X[:, 0], np.linspace(-1, 1, n_classes + 1)[1:-1])
    classifier = ntdeap.NeuralTreeClassifier(generations=3, random_state=seed).fit(X, labels)
    probabilities = classifier.predict_proba(np.vstack([X, FAR]))
    assert 1 / (30 * len(X)) < probabilities.min() < 1 / len(X)
    assert np.mean(probabilities[: len(X)].argmax(axis=1) == labels) > 0.97


def test_probabilities_as_targets_may_be_as_small_as_they_are():
    result = evolve(
        make_toolbox(Problem(X, 1 / (1 + np.exp(-12 * X[:, 0])), loss="log"), seed=0), generations=2
    )
    assert result.model.output_bounds is None
