"""The scikit-learn estimators, used as scikit-learn's users use them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ntdeap import NeuralTreeClassifier, NeuralTreeRegressor, NtdeapError, load_fitness, load_model

QUICK = {"generations": 4, "max_weights": 12}
X = np.random.default_rng(0).uniform(-2, 2, (150, 3))
Y = 1 + 2 * X[:, 0] - X[:, 1]


@parametrize_with_checks(
    [cls(generations=2, max_weights=10) for cls in (NeuralTreeRegressor, NeuralTreeClassifier)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pipeline_grid_search_and_cross_validation():
    pipeline = make_pipeline(StandardScaler(), NeuralTreeRegressor(**QUICK))
    grid = GridSearchCV(pipeline, {"neuraltreeregressor__max_weights": [1, 8]}, cv=2).fit(X, Y)
    assert grid.best_params_ == {"neuraltreeregressor__max_weights": 8} and grid.best_score_ > 0.999
    assert cross_val_score(NeuralTreeClassifier(**QUICK), X, Y > 1, cv=2).min() > 0.85


def test_each_member_of_the_front_predicts_with_its_listed_error():
    y, weights = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], np.linspace(0, 2, len(X))
    y += np.random.default_rng(0).normal(0, 0.05, len(X))  # an exact law would be a front of one
    regressor = NeuralTreeRegressor(**QUICK).fit(X, y, weights)
    classifier = NeuralTreeClassifier(**QUICK).fit(X, y > 0)
    assert len(regressor.front_) > 1
    assert [m.n_weights for m in regressor.front_ if m.chosen] == [regressor.n_weights_]
    for member in regressor.front_:
        error = mean_squared_error(y, regressor.predict(X, member.n_weights), sample_weight=weights)
        assert member.error == pytest.approx(error, rel=1e-9, abs=1e-20)
    for member in classifier.front_:
        error = log_loss(y > 0, classifier.predict_proba(X, member.n_weights))
        assert member.error == pytest.approx(error, rel=1e-6, abs=1e-12)
    with pytest.raises(NtdeapError, match="no model of 999 weights"):
        regressor.predict(X, n_weights=999)


@pytest.mark.parametrize(
    ("inputs", "target"),
    [
        (X, Y * 1e23),
        (X, Y * 1e-23),
        (X * [1e-6, 1e6, 0], Y),
        (X, np.full(len(X), 7.0)),
        (X[:5], Y[:5]),
        (X.reshape(10, 45), Y[:10]),
    ],
    ids=["huge", "tiny", "constant column", "constant target", "5 rows", "wide"],
)
def test_awkward_data_gives_a_finite_model(inputs, target):
    predicted = NeuralTreeRegressor(**QUICK).fit(inputs, target).predict(inputs)
    assert np.isfinite(predicted).all()
    if len(target) > 10:
        np.testing.assert_allclose(predicted, target, atol=1e-3 * np.abs(target).max())


def test_three_text_labels(tmp_path):
    labels = np.array(["ash", "Elm", "oak tree"])[X.argmax(axis=1)]
    classifier = NeuralTreeClassifier(generations=8, max_weights=20).fit(X, labels)
    shares = classifier.predict_proba(X)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert classifier.score(X, labels) > 0.85 and len(classifier.formula().splitlines()) == 3
    with pytest.warns(UserWarning, match="well outside the training range"):
        classifier.predict(X * 3)
    classifier.model_.save(tmp_path / "m.json")
    assert list(load_model(tmp_path / "m.json").predict(X)) == list(
        classifier.classes_[shares.argmax(axis=1)]
    )


def test_two_targets_give_a_formula_each():
    targets = pd.DataFrame({"lift": Y, "drag": 100 * X[:, 2]})
    regressor = NeuralTreeRegressor(**QUICK).fit(X, targets)
    assert regressor.predict(X).shape == (len(X), 2) and regressor.score(X, targets) > 0.99
    assert [line.split(" = ")[0] for line in regressor.formula().splitlines()] == ["lift", "drag"]


def test_a_data_frame_with_text_blanks_and_columns_that_are_not_inputs():
    frame = pd.DataFrame(
        {"id": np.argsort(np.argsort(Y)), "size": X[:, 0], "<b>": np.where(X[:, 1] > 0, "hi", "lo")}
    )
    frame["day"] = pd.date_range("2024", periods=len(X))
    frame["grade"] = pd.Categorical(np.arange(len(X)) % 2 * 5)
    frame.loc[0, "size"] = None
    y = (2 * frame["size"].fillna(frame["size"].median()) + 5 * (frame["<b>"] == "hi")).rename("cost")
    with pytest.warns(UserWarning, match=r"'id' \(identifiers\), 'day' \(dates\)"):
        regressor = NeuralTreeRegressor(**QUICK).fit(frame, y)
    assert regressor.model_.input_names == ("size", "size=(blank)", "<b>=lo", "grade=5")
    np.testing.assert_allclose(regressor.predict(frame[frame.columns[::-1]]), y, atol=1e-3)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(regressor.predict(frame.to_numpy()), regressor.predict(frame))
    with pytest.warns(UserWarning, match="150 cells with an unseen level such as 'hj', taken as 'hi'"):
        assert np.isfinite(regressor.predict(frame.assign(**{"<b>": "hj"}))).all()
    shown = regressor._repr_mimebundle_()
    assert "cost = " in shown["text/plain"] and "<b>" not in shown["text/html"]


def test_the_order_of_the_rows_and_the_number_of_threads_do_not_matter():
    y = np.tanh(X[:, 0] * X[:, 1])
    first = NeuralTreeRegressor(**QUICK).fit(X, y)
    second = NeuralTreeRegressor(**QUICK, n_jobs=2).fit(X[::-1], y[::-1])
    assert list(first.model_.tree) == list(second.model_.tree)


def test_fitness_plugins_by_name_and_as_objects_that_stay_unchanged():
    variant = load_fitness("adaptive-occam")
    before = pickle.dumps(variant)
    by_object = NeuralTreeRegressor(**QUICK, fitness=variant).fit(X, Y)
    by_name = NeuralTreeRegressor(**QUICK, fitness="adaptive-occam").fit(X, Y)
    assert pickle.dumps(variant) == before and by_object.formula() == by_name.formula()
    with pytest.raises(NtdeapError, match="did you mean 'mdl'"):
        NeuralTreeRegressor(fitness="mld").fit(X, Y)


@pytest.mark.parametrize("weights", [np.ones(len(X)), np.arange(len(X)) % 4, np.linspace(0.1, 2, len(X))])
def test_only_the_ratios_of_the_sample_weights_matter(weights):
    y = Y + np.random.default_rng(1).normal(size=len(Y))
    first, second = (NeuralTreeRegressor(**QUICK).fit(X, y, scale * weights) for scale in (1, 70))
    assert list(first.model_.tree) == list(second.model_.tree)


def test_class_weights_buy_the_rare_class_its_recall():
    rare = X[:, 0] + np.random.default_rng(1).normal(0, 1.5, len(X)) > 2.3
    plain, balanced, by_label = (
        NeuralTreeClassifier(**QUICK, class_weight=weights).fit(X, rare).predict(X)
        for weights in (None, "balanced", {True: (~rare).sum() / rare.sum()})
    )
    assert balanced[rare].mean() > plain[rare].mean() + 0.3 and (balanced == by_label).all()
    with pytest.raises(NtdeapError, match="'yes', which is not among the classes"):
        NeuralTreeClassifier(class_weight={"yes": 2}).fit(X, rare)
