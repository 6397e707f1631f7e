from dataclasses import replace
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from ntdeap import Input, Model, NeuralTree, NeuralTreeRegressor, NtdeapError, Unit, pi, plots, sigma
from ntdeap.cli import main
from ntdeap.model.fitted import FrontMember
from ntdeap.tables.columns import InputRule

NAMES = ("a", "$^{$ cost", "a rather long name of a column")
X = np.random.default_rng(0).normal(size=(50, 3))
LINE = Model(NeuralTree.of(sigma(Input(0, 2.0), Input(1, -0.5), bias=1.0)), NAMES)


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def texts(figure):
    figure.canvas.draw()
    return [text for ax in figure.axes for text in ax.texts if text.get_text()]


def test_a_tree_shows_its_names_and_weights():
    shown = {text.get_text() for text in texts(plots.plot_tree(LINE))}
    assert {"a", NAMES[1], "2", "−0.5", "Σ +1", "y"} <= shown


def test_no_label_of_a_large_tree_overlaps_or_leaves_the_picture():
    def branch(k):
        product = pi(Input(k % 3, -0.001234), sigma(Input(2, 1234.5), activation="softplus", bias=-1.0))
        return sigma(Input(0, 0.5), product, activation="tanh", weight=k - 3.3, bias=0.25)

    model = Model(NeuralTree.of(sigma(*map(branch, range(10)))), NAMES)
    assert model.n_weights == 60
    figure = plots.plot_tree(model)
    labels = texts(figure)
    assert min(label.get_fontsize() for label in labels) >= 8
    extents = [label.get_window_extent() for label in labels]
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    assert all(figure.bbox.contains(*corner) for extent in extents for corner in extent.corners())


def test_a_tree_too_deep_to_read_is_refused():
    with pytest.raises(NtdeapError, match="depth of 1001"):
        plots.plot_tree(NeuralTree.of([Unit("sigma", 1, "tanh")] * 1000 + [Input(0)]))
    assert not plt.get_fignums()


def test_the_front_and_the_run_show_their_numbers():
    constant = Model(NeuralTree.of(sigma(bias=1.0)), NAMES)
    log = [{"gen": g, "error": 10.0**-g, "n_weights": g + 1, "mean_weights": 2.5} for g in range(3)]
    model = LINE.with_run([FrontMember(constant, 4.0, False), FrontMember(LINE, 0.0, True)], log)
    front, star = plots.plot_front(model).axes[0].lines
    assert (front.get_xydata().tolist(), star.get_xydata().tolist()) == ([[1, 4], [3, 0]], [[3, 0]])
    upper, lower = plots.plot_run(model).axes
    assert upper.lines[0].get_ydata().tolist() == [1, 0.1, 0.01] and upper.get_yscale() == "log"
    assert [line.get_ydata().tolist() for line in lower.lines] == [[1, 2, 3], [2.5] * 3]
    with pytest.raises(NtdeapError, match="no front"):
        plots.plot_front(LINE)


def test_predictions_leave_out_blank_targets():
    y = 2 * X[:, 0] - 0.5 * X[:, 1]
    y[0] = np.nan
    (ax,) = plots.plot_predictions(LINE, X, y).axes
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.column_stack([y, y + 1])[1:])
    assert ax.get_title().startswith("49 rows: MSE 1,")
    with pytest.raises(NtdeapError, match="shape"):
        plots.plot_predictions(LINE, X, y[1:])


def test_a_classifier_gets_its_counts():
    model = Model(NeuralTree.of(Input(0)), ("x",), "log", classes=("no", "yes"))
    figure = plots.plot_predictions(model, [[-1], [1], [1], [1], [1]], ["no", "no", "yes", "yes", "new"])
    assert [text.get_text() for text in texts(figure)] == ["1", "1", "0", "2", "0", "1"]
    assert figure.axes[0].get_title() == "5 rows: 60.0% right"


RULES = InputRule("a"), InputRule("$^{$", "red", reference=("blue",)), InputRule("b"), InputRule("unused")
MIXED = Model(
    NeuralTree.of(sigma(Input(0, 3.0), Input(1, 4.0), pi(Input(2), Input(2), weight=0.1))),
    tuple(rule.name for rule in RULES),
    rules=RULES,
    input_ranges=np.array([[0.0, 0, -1, 0], [1, 1, 1, 1]]),
)
TABLE = {"a": np.linspace(0, 1, 400), "$^{$": ["red", "blue"] * 200, "b": np.sin(np.arange(400.0))}


@pytest.mark.parametrize("rows", [TABLE, None])
def test_importance_is_the_mean_change_on_shuffling(rows):
    found = plots.importance(MIXED, rows)
    assert list(found) == ["$^{$", "a", "b"]
    # Two uniform numbers differ by a third of their range, and two fair coins half the time.
    np.testing.assert_allclose([found["a"], found["$^{$"]], [3 / 3, 4 / 2], rtol=0.04)
    (ax,) = plots.plot_importance(MIXED, rows).axes
    assert [bar.get_width() for bar in ax.patches] == list(found.values()) and texts(ax.figure)


def test_effect_curves_are_the_terms_of_an_additive_model():
    curve, levels = plots.effect(MIXED, "b", TABLE), plots.effect(MIXED, "$^{$", TABLE)
    assert np.ptp(curve.mean[:, 0] - 0.1 * curve.values**2) < 1e-12
    assert (curve.values[0], curve.values[-1]) == (TABLE["b"].min(), TABLE["b"].max())
    assert (curve.low < curve.mean).all() and (curve.mean < curve.high).all()
    assert levels.values == ("blue", "red") and np.diff(levels.mean[:, 0]) == pytest.approx(4)
    figure = plots.plot_effects(MIXED, TABLE)
    assert [ax.get_xlabel() for ax in figure.axes] == ["$^{$", "a", "b"] and not texts(figure)
    with pytest.raises(NtdeapError, match="unknown used column 'unused'"):
        plots.effect(MIXED, "unused", TABLE)
    with pytest.raises(NtdeapError, match="give it rows"):
        plots.importance(LINE)


def test_a_classifier_has_a_curve_of_probability_for_each_class():
    model = Model(
        NeuralTree.of(Input(0, -4.0), sigma(bias=1.0), Input(0, 4.0)), ("x",), "log", classes=("_a", "$", "c")
    )
    figure = plots.plot_effects(model, X[:, :1])
    figure.canvas.draw()
    curves = [line.get_xydata() for line in figure.axes[0].lines[:3]]
    np.testing.assert_allclose(np.transpose(curves)[1], model.predict_proba(curves[0][:, :1]))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_a", "$", "c"]


def test_residuals_show_a_missing_term():
    y = LINE.predict(X) + X[:, 0] ** 2
    y[3] = np.nan
    by_prediction, by_row, by_law, by_a, _ = plots.plot_residuals(LINE, X, y).axes
    missing = np.delete(X[:, 0], 3) ** 2
    np.testing.assert_allclose(
        by_a.collections[0].get_offsets(), np.column_stack([np.delete(X[:, 0], 3), missing])
    )
    np.testing.assert_allclose(by_law.collections[0].get_offsets()[:, 1], np.sort(missing))
    assert by_row.collections[0].get_offsets()[:4, 0].tolist() == [1, 2, 3, 5]
    assert by_prediction.get_xlabel() == "predicted y" and not texts(by_a.figure)


def test_pictures_show_the_guards():
    guards = {
        "input_bounds": np.array([[-1.0] * 3, [np.inf] * 3]),
        "output_bounds": np.array([[-2.0], [2.0]]),
    }
    model = replace(LINE, **guards)
    notes = texts(plots.plot_tree(model))[-1].get_text()
    assert "a is held at or above -1." in notes and "y is held between -2 and 2." in notes
    for figure in plots.plot_predictions(model, X, LINE.predict(X)), plots.plot_effects(model, X):
        assert [
            list(line.get_ydata())
            for line in figure.axes[0].lines
            if line.get_label() == "held at this limit"
        ][-2:] == [[-2, -2], [2, 2]]
        assert figure.axes[0].get_legend().get_texts()[0].get_text() == "held at this limit"


def test_the_command_draws_each_kind(tmp_path, capsys):
    MIXED.save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("a,$^{$,b,y\n0,red,1,4\n1,blue,0,3\n0.5,red,-1,6\n")
    command = ["plot", str(tmp_path / "m.json"), "--out", str(tmp_path / "p.svg"), "--kind"]
    rows = ["--data", str(tmp_path / "t.csv")]
    for options, title in (
        (["importance"], "Importance, over"),
        (["effects", *rows], "Effect of"),
        (["residuals", *rows], "Residuals of 3"),
    ):
        assert main([*command, *options]) == 0 and title in (tmp_path / "p.svg").read_text()
    assert main([*command, "residuals"]) == 1 and "needs --data" in capsys.readouterr().err


def test_a_fitted_estimator_is_drawn_as_its_model():
    fitted = NeuralTreeRegressor(generations=1).fit(X, LINE.predict(X))
    for draw in plots.plot_tree, plots.plot_front, plots.plot_run:
        own, models = (draw(source).axes[0] for source in (fitted, fitted.model_))
        assert len(own.get_children()) == len(models.get_children()) and own.get_ylim() == models.get_ylim()


def test_a_fit_has_a_curve_and_residuals_for_each_group_and_the_textbooks_band():
    random, dose = np.random.default_rng(0), np.tile(np.arange(1.0, 9), 2)
    frame = pd.DataFrame({"dose": dose, "arm": ["_a"] * 8 + ["$b"] * 8})
    design = np.column_stack([dose, np.ones(16), frame["arm"] == "$b"])
    y = design @ [2, 1, 5] + random.normal(0, 0.5, 16)
    fitted = NeuralTreeRegressor(template='a*dose + b + c*"arm=$b"', loss="squared").fit(frame, y)
    figure = plots.plot_fit(fitted, frame, y)
    above, below = figure.axes
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    at = labels.index("arm = $b")
    assert sorted(labels) == ["arm = $b", "arm = _a"] and not texts(figure)
    np.testing.assert_allclose(above.lines[at].get_ydata()[[0, -1]], fitted.predict(frame)[[8, 15]])
    residuals = y - fitted.predict(frame)
    np.testing.assert_allclose(below.collections[at].get_offsets()[:, 1], residuals[8:])
    variance = residuals @ residuals / 13 * design[8] @ np.linalg.inv(design.T @ design) @ design[8]
    corners = above.collections[2 * at].get_paths()[0].vertices
    assert np.ptp(corners[corners[:, 0] == 1, 1]) == pytest.approx(2 * 2.16037 * variance**0.5, rel=1e-3)


def test_a_second_input_of_many_values_is_cut_into_quarters_and_a_third_is_refused():
    assert len(plots.plot_fit(LINE, X, LINE.predict(X)).axes[0].lines) == 4
    with pytest.raises(NtdeapError, match="one or two columns"):
        plots.plot_fit(NeuralTree.of(sigma(Input(0), Input(1), Input(2))), X, X[:, 0])


@pytest.mark.parametrize(("n_values", "n_curves"), [(5, 5), (60, 4)])
def test_whole_numbers_are_groups_only_if_they_are_few(n_values, n_curves):
    rows = np.column_stack([np.linspace(0, 1, 600), np.arange(600) % n_values, np.zeros(600)])
    above, _ = plots.plot_fit(LINE, rows, LINE.predict(rows)).axes
    assert len(above.lines) == n_curves and above.get_title() == "600 rows"


def test_a_flag_for_blanks_stays_out_of_its_columns_curve():
    rules = InputRule("a", fill=1.0, flags_blank=True), InputRule("a", fill=2.0)
    tree = NeuralTree.of(sigma(Input(0, 50.0), Input(1, 3.0)))
    rows, names = {"a": [1.0, np.nan, 4.0]}, tuple(rule.name for rule in rules)
    curve = plots.effect(Model(tree, names, rules=rules), "a", rows)
    np.testing.assert_allclose(curve.mean[[0, -1], 0], [3, 12])
    flag = plots.effect(Model(NeuralTree.of(Input(0, 50.0)), names, rules=rules), "a", rows)
    assert dict(zip(flag.values, flag.mean[:, 0], strict=True)) == {"(other)": 0, "(blank)": 50}


def test_of_many_levels_some_are_drawn_from_the_lowest_to_the_highest():
    rules = tuple(InputRule("town", f"t{k}") for k in range(40))
    tree = NeuralTree.of(sigma(*(Input(k, 20.5 - k) for k in range(40))))
    model = Model(tree, tuple(rule.name for rule in rules), rules=rules)
    (ax,) = plots.plot_effects(model, {"town": ["t0", "t1"]}).axes
    names = [text.get_text() for text in ax.get_xticklabels()]
    assert (names[0], names[-1], ax.get_xlabel()) == ("t39", "t0", "town (13 of 41 levels)")
