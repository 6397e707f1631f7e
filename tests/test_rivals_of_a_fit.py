"""A fit names the other forms that its rows allow, and its intervals span them."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ntdeap
from ntdeap import NeuralTreeRegressor
from ntdeap.cli import main


def rising_part(seed):
    """The start of a saturation, which says little of its end."""
    x = np.linspace(0.3, 3, 10)
    return pd.DataFrame({"x": x}), 5 * x / (2 + x) + np.random.default_rng(seed).normal(0, 0.05, 10)


@pytest.mark.parametrize("seed", range(2))
def test_rivals_fit_the_rows_and_widen_the_interval_where_they_part(seed, tmp_path):
    X, y = rising_part(seed)
    regressor = NeuralTreeRegressor(generations=12).fit(X, y)
    assert len(regressor.rivals_) > 1 and sum(r.probability for r in regressor.rivals_) == pytest.approx(1)
    for rival in regressor.rivals_:
        assert np.std(rival.model.predict(X) - y) < 0.15 and rival.n_weights <= 4
    regressor.model_.save(tmp_path / "model.json")
    model, rows = ntdeap.load_model(tmp_path / "model.json"), pd.DataFrame({"x": [1.5, 12.0]})
    alone = replace(model, sections={k: v for k, v in model.sections.items() if k != "rivals"})
    (lower, upper), narrow = (
        model.predict_interval(rows, 0.95),
        np.ptp(alone.predict_interval(rows, 0.95), axis=0),
    )
    np.testing.assert_allclose([lower, upper], regressor.predict_interval(rows, 0.95))
    assert upper[0] - lower[0] < 1.2 * narrow[0] and upper[1] - lower[1] > narrow[1]
    assert lower[1] < 5 * 12 / 14 < upper[1]


def test_an_exact_law_and_a_template_have_none():
    X, y = rising_part(0)
    assert NeuralTreeRegressor(generations=12).fit(X, 3 * X.x**2).rivals_ == []
    assert NeuralTreeRegressor(template="a*x/(b + x)").fit(X, y).rivals_ == []


def test_a_result_is_pickled_without_its_run():
    result = ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(*rising_part(0)), seed=0), generations=3)
    assert pickle.loads(pickle.dumps(result)).best == result.best
    assert any(rival.chosen for rival in result.rivals)


def test_the_report_lists_them_and_says_where_to_measure(tmp_path, capsys):
    X, y = rising_part(0)
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    assert main(f"fit {tmp_path / 'rows.csv'} --target y --generations 12 --holdout 0 --quiet".split()) == 0
    printed = capsys.readouterr().out
    assert "Forms that the rows allow" in printed and "They part at x = " in printed
