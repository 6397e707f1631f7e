"""The default search fits no noise, counts no copy twice, and chases no gross error."""

import numpy as np
import pytest

from ntdeap import Input, NeuralTree, Problem, evolve, make_toolbox, pi, sigma
from ntdeap.engine.archive import Entry
from ntdeap.engine.residuals import gross_errors, is_noise
from ntdeap.export.textbook.printed import Printed
from ntdeap.search import choice
from ntdeap.search.formula_hall import FormulaHall


def fitted(X, y, generations=14, screen_outliers=False, seed=0, **more):
    problem = Problem(np.reshape(X, (len(y), -1)), y, loss="auto", **more)
    return evolve(make_toolbox(problem, seed=seed, screen_outliers=screen_outliers), 48, generations)


def dataset_of(X, y):
    return make_toolbox(Problem(X, y)).evaluator.dataset


@pytest.mark.parametrize("n_rows", [4, 6, 11, 40])
def test_a_noisy_line_is_the_least_squares_line(n_rows):
    generator = np.random.default_rng(n_rows)
    x = np.linspace(1, 9, n_rows)
    y = 1.7 * x + 6 + generator.normal(0, 0.5, n_rows)
    far = np.array([-50.0, 3.0, 500.0])
    expected = np.polyval(np.polyfit(x, y, 1), far)
    np.testing.assert_allclose(fitted(x, y).model.predict(far[:, None]), expected, rtol=1e-6)


@pytest.mark.parametrize(("n_rows", "n_inputs"), [(6, 1), (9, 4), (30, 15), (400, 3)])
def test_pure_noise_is_its_mean(n_rows, n_inputs):
    generator = np.random.default_rng(n_rows)
    X, y = generator.uniform(1, 5, (n_rows, n_inputs)), generator.normal(size=n_rows)
    np.testing.assert_allclose(fitted(X, y).model.predict(X), y.mean(), rtol=1e-6)


def test_six_planets_give_keplers_law():
    distances, days = (
        [57.9, 108.2, 149.6, 227.9, 778.6, 1433.5],
        np.array([88, 224.7, 365.2, 687, 4331, 10747]),
    )
    best = fitted(distances, days).best
    assert (best.n_weights, [node.exponent for node in best[1:]]) == (1, [1.5])


def test_copies_of_a_row_are_no_new_evidence():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(25, 2)), generator.normal(size=25)
    rows = np.repeat(np.arange(25), generator.integers(4, 9, 25))
    assert fitted(X[rows], y[rows]).model.used_inputs == ()


def test_rows_that_coincide_by_chance_are_evidence():
    generator = np.random.default_rng(0)
    X = generator.integers(0, 2, (900, 2))
    y = (generator.random(900) < 0.3 + 0.3 * X[:, 0]) * 1.0
    assert evolve(make_toolbox(Problem(X, y, loss="log"), seed=0), 24, 5).model.used_inputs == (0,)


@pytest.mark.parametrize("factor", [10, 0.37, 1e9])
def test_multiplying_all_weights_changes_nothing(factor):
    generator = np.random.default_rng(0)
    x, weights = generator.uniform(0, 3, 40), generator.integers(1, 4, 40)
    y = np.sin(x) + generator.normal(0, 0.1, 40)
    assert fitted(x, y, row_weights=factor * weights).best == fitted(x, y, row_weights=weights).best


def test_every_member_of_the_front_shows_its_fitted_constants_and_no_other():
    generator = np.random.default_rng(0)
    X = generator.uniform(3, 6, (300, 3))
    y = 40 + np.tanh(2 * X[:, 0] - 9) * (X[:, 1] - 4) + X[:, 2] + generator.normal(0, 0.05, 300)
    result = fitted(X, y, 24)
    assert len(result.front) > 4
    for member in result.front:
        assert len(Printed(member.model).constants) <= member.n_weights
        assert member.model.input_bounds is None
        assert member.expected_error >= member.error * (1 - 1e-9)


@pytest.mark.parametrize(("n_rows", "noise"), [(40, 0.2), (200, 0.5), (300, 0.0)])
def test_gross_errors_can_be_left_out(n_rows, noise):
    generator = np.random.default_rng(n_rows)
    X = generator.uniform(1, 5, (n_rows, 2))
    law = 3 * X[:, 0] ** 2 / X[:, 1]
    y, wrong = law + generator.normal(0, noise, n_rows), generator.choice(n_rows, round(0.03 * n_rows), False)
    y[wrong] += generator.uniform(100, 300, len(wrong))
    result = fitted(X, y, 40, screen_outliers=True)
    assert (result.outliers, result.suspects) == (tuple(sorted(wrong)), ())
    (chosen,) = (member for member in result.front if member.chosen)
    assert chosen.expected_error == pytest.approx(result.train_error, rel=0.01)  # both count the wrong rows
    np.testing.assert_allclose(result.model.predict(X), law, rtol=0.01 if noise else 1e-9)


def test_a_heavy_tail_a_peak_and_rare_events_are_no_gross_errors():
    generator = np.random.default_rng(0)
    X, noise = generator.uniform(0, 1, (2000, 3)), generator.normal(size=2000)
    flat = NeuralTree.of(sigma(bias=0.0))
    for y in (
        generator.standard_t(3, 2000),
        noise + 50 * (np.abs(X[:, 0] - 0.4) < 0.01),
        100 * generator.exponential(size=2000) * (generator.random(2000) < 0.03),
    ):
        assert len(gross_errors(flat, dataset_of(X, y), relative=False)) <= 2


@pytest.mark.parametrize("seed", range(3))
def test_the_large_values_among_many_zeros_are_no_gross_errors(seed):
    generator = np.random.default_rng(seed)
    X = np.column_stack([generator.integers(6, size=(600, 2)), generator.random(600)])
    y = generator.integers(50, size=600) * (generator.random(600) < 0.4)
    y = y + 1000.0 * (X[:, 0] % 3 == 0) * (X[:, 1] % 3 == 0) * (generator.random(600) < 0.4)
    assert gross_errors(NeuralTree.of(sigma(bias=0.0)), dataset_of(X, y), relative=False) == ()


def test_a_misfit_is_told_from_noise():
    generator = np.random.default_rng(0)
    X, line = generator.uniform(0, 1, (600, 2)), NeuralTree.of(sigma(Input(0), Input(1)))
    assert is_noise(line, dataset_of(X, X.sum(axis=1) + generator.normal(0, 1e-6, 600)))
    assert not is_noise(line, dataset_of(X, X.sum(axis=1) + 1e-6 * np.sin(9 * X[:, 0] * X[:, 1])))


def test_passing_through_the_rows_that_are_not_zero_is_no_fit():
    generator = np.random.default_rng(0)
    X = np.column_stack([np.arange(40) < 4, generator.uniform(1, 2, (40, 3))])
    y = X[:, 0] * generator.uniform(1, 9, 40)
    toolbox = make_toolbox(Problem(X, y))
    weights = np.linalg.solve(np.column_stack([np.ones(4), X[:4, 1:]]), y[:4])
    line = sigma(*(Input(k, weights[k]) for k in (1, 2, 3)), bias=weights[0])
    trees = [NeuralTree.of(pi(Input(0, free_weight=False), line)), NeuralTree.of(Input(0, y[:4].mean()))]
    scores = toolbox.evaluator.score_all(trees)
    passing, plain = toolbox.evaluator.risks(trees, scores)
    assert scores[0].error < 1e-9 < scores[1].error
    assert plain < passing


def test_many_outputs_are_no_worse_than_their_linear_models_on_the_least_budget():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 4))
    Y = X @ generator.uniform(1, 2, (4, 30)) + generator.normal(0, 0.1, (200, 30))
    design = np.column_stack([X, np.ones(200)])
    least_squares = np.mean((design @ np.linalg.lstsq(design, Y, rcond=None)[0] - Y) ** 2)
    assert evolve(make_toolbox(Problem(X, Y), seed=0), generations=0).train_error < 1.01 * least_squares


def test_the_peak_of_a_smooth_misfit_is_no_gross_error():
    X = np.random.default_rng(0).uniform(0.2, 3, (200, 3))
    problem = Problem(X, 3 * np.exp(-X[:, 0] * X[:, 1]) + np.log(X[:, 2]), loss="auto")
    for seed in range(2):  # a peak may be suspect for a while, until a tree explains it
        assert evolve(make_toolbox(problem, seed=seed), generations=60).suspects == ()


@pytest.mark.parametrize("generations", [4, 9, 17])
def test_nor_is_a_peak_that_a_short_run_has_yet_to_explain(generations):
    X = np.random.default_rng(0).uniform(0.2, 3, (200, 3))
    a, b, c = X.T
    for y in a / (b**2 + c**2) + np.sin(a), c + 1 / np.sqrt((a - 1.5) ** 2 + (b - 1) ** 2 + 0.05):
        assert fitted(X, y, generations).suspects == ()


def test_the_hall_refuses_a_tree_that_overflows_in_the_datas_own_units():
    X = np.random.default_rng(0).uniform(50, 60, (30, 1))
    toolbox = make_toolbox(Problem(X, 2 * X[:, 0]))
    hall, (leaf,) = FormulaHall(toolbox), toolbox.evaluator.dataset.inputs
    ranking = hall.rankings[0]
    for exponent, n_kept in (-5e4, 0), (-5.0, 1):
        vanishing = leaf.replace(scale=40.0, exponent=exponent, free_exponent=True)
        hall.offer(ranking, [NeuralTree([toolbox.evaluator.dataset.root, *sigma(leaf, vanishing, bias=0.1)])])
        assert len(ranking.archive.niches) == n_kept


@pytest.mark.parametrize("seed", range(3))
def test_gross_values_are_named_and_kept_but_not_chased(seed):
    generator = np.random.default_rng(seed)
    X = generator.uniform(1, 5, (400, 3))
    y, large = 30 + 20 * X[:, 0] + generator.normal(0, 1, 400), generator.choice(400, 6, False)
    y[large] += generator.uniform(200, 400, 6)
    result = fitted(X, y, 20, seed=seed)
    assert (result.outliers, result.suspects) == ((), tuple(sorted(large)))
    line = np.polyval(np.polyfit(X[:, 0], y, 1), X[:, 0])
    np.testing.assert_allclose(result.model.predict(X), line, rtol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_no_term_catches_the_tail_of_skewed_noise(seed):
    generator = np.random.default_rng(seed)
    X = generator.uniform(0, 1, (3000, 6))
    mean = 1 + 3 * X[:, 0] + 2 * X[:, 1]
    y = mean * generator.lognormal(-0.6, 1.1, 3000) * (generator.random(3000) < 0.5) * 2
    model = fitted(X[:800], y[:800], 24, seed=seed).model
    assert model.n_weights <= 4
    assert np.abs(model.predict(X) - mean).max() < np.ptp(mean)


@pytest.mark.parametrize("seed", range(4))
def test_no_term_rests_on_three_targets_at_a_ceiling_that_share_a_cell(seed):
    generator = np.random.default_rng(seed)
    hours, flags = generator.uniform(10, 60, 900), generator.random((900, 20)) < 0.15
    flags[flags[:, :3].all(axis=1), 0] = False
    flags[:3, :3] = True
    y = np.minimum(hours * (1 + flags[:, 0]) * generator.lognormal(-0.3, 0.8, 900), 500)
    y[:3] = 500
    X = np.column_stack([hours, flags])
    model = evolve(make_toolbox(Problem(X, y), seed=seed), 48, 16).model
    assert model.predict(X[:3]).max() < 200 and {0, 1} <= set(model.used_inputs)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_peak_in_normal_noise_earns_its_place(seed):
    x = np.linspace(0, 10, 300)
    peak = 8 * np.exp(-(((x - 6) / 0.25) ** 2))
    y = peak + np.random.default_rng(seed).normal(0, 0.6, 300)
    assert np.abs(fitted(x, y, 24, seed=seed).model.predict(x[:, None]) - peak).max() < 1


@pytest.mark.parametrize("seed", range(3))
def test_many_weak_effects_are_left_to_a_penalised_linear_model(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(400, 24))
    signal = X @ generator.choice([-0.13, 0.13], 24)
    model = fitted(X, signal + generator.normal(size=400), 10, seed=seed).model
    assert len(model.used_inputs) > 12
    assert np.mean((model.predict(X) - signal) ** 2) < 0.3 * signal.var()


def test_a_few_strong_effects_are_not():
    n_sparse = 0
    for seed in range(6):
        generator = np.random.default_rng(seed)
        X = generator.normal(size=(300, 12))
        y = 4 + X[:, 0] - X[:, 5] + generator.normal(size=300)
        n_sparse += fitted(X, y, 6, seed=seed).model.used_inputs == (0, 5)
    assert n_sparse >= 5  # under one seed the idle inputs are significant together, at p = 0.003


@pytest.mark.parametrize(
    ("cycles", "noise", "is_charged"),
    [(0.4, 0.4, True), (1.0, 0.4, False), (3.0, 0.4, False), (0.4, 0.01, False)],
)
def test_a_wave_needs_a_whole_cycle_or_a_close_fit(cycles, noise, is_charged):
    x = np.linspace(0, 2 * np.pi * cycles, 500)
    y = np.sin(x) + np.random.default_rng(0).normal(0, noise, 500)
    evaluator = make_toolbox(Problem(x[:, None], y)).evaluator
    wave = NeuralTree.of(sigma(Input(0), activation="sine"))
    evaluator.codec.adopt(wave)
    (score,) = evaluator.score_all([wave])
    assert evaluator.evidence([wave])[0].cycles == pytest.approx(cycles, rel=0.05)
    assert (score.risk > 1.3 * score.error) == is_charged


@pytest.mark.parametrize("seed", range(3))
def test_a_law_over_part_of_a_cycle_is_found(seed):
    X = np.random.default_rng(seed).uniform([1, 1, 0.1], [5, 5, 2.5], (200, 3))
    model = fitted(X, X[:, 0] * X[:, 1] * np.sin(X[:, 2]), 20, seed=seed).model
    assert model.predict([[20, 3, 40]])[0] == pytest.approx(60 * np.sin(40))


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_a_slope_far_from_the_origin_is_no_rounding_error(noise):
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 8, 50)
    ends = fitted(x, 4e12 + 3 * x + generator.normal(0, noise, 50), 6).model.predict([[0.0], [8.0]])
    assert ends[1] - ends[0] == pytest.approx(24, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_repeats_of_a_row_count_once_though_a_counter_tells_them_apart(seed):
    noise = np.tile(np.random.default_rng(seed).normal(size=(30, 5)), (6, 1))
    problem = Problem(np.column_stack([noise[:, 1:], np.repeat(np.arange(6), 30)]), noise[:, 0])
    toolbox = make_toolbox(problem, seed=seed)
    assert toolbox.evaluator.dataset.n_rows == 30
    assert evolve(toolbox, 40, 10).best.n_weights <= 2


@pytest.mark.parametrize("seed", range(2))
def test_no_wave_passes_through_a_few_labels(seed):
    generator = np.random.default_rng(seed)
    label, x = np.repeat(np.arange(5.0), 8), generator.uniform(1, 9, 40)
    y = x * np.array([1.0, 1.6, 0.9, 1.5, 1.2])[label.astype(int)] + generator.normal(0, 0.3, 40)
    for member in evolve(make_toolbox(Problem(np.column_stack([label, x]), y), seed=seed), 60, 16).front:
        for at, node in enumerate(member.tree):
            if getattr(node, "activation", "") in ("sine", "cosine"):
                assert any(
                    getattr(leaf, "index", 0) == 1 for leaf in member.tree[member.tree.searchSubtree(at)]
                )


@pytest.mark.filterwarnings("error")
def test_a_gain_that_is_the_same_on_every_row_is_not_doubted():
    X = np.array([[a, b] for a in (-1e5, 1e5) for b in (-1e5, 1e5)])
    evaluator = make_toolbox(Problem(X, X)).evaluator
    trees = [NeuralTree.of(Input(0), Input(1, weight)) for weight in (0.5, 0.0)]
    for tree in trees:
        evaluator.codec.adopt(tree)
    with evaluator.serving(evaluator.search_sample):
        better, worse = map(Entry, (0.0, 0.0), evaluator.measure_all(trees), trees)
        assert choice._doubted(better, worse, evaluator, (1, choice.BULK)) == 0
