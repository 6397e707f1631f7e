"""A damped step solves (H + damping·diag H)·d = g, so steps at several dampings expose both H and g."""

import random

import numpy as np
import pytest
from hypothesis import given
from reference import (
    SMOOTH,
    chances_of,
    error_of,
    make_box,
    make_problem,
    numbers_of,
    odd_tree,
    outputs_of,
    quick,
    seeds,
    structure_of,
    tuned_numbers,
    with_numbers,
)

import ntdeap
from ntdeap import Input, NeuralTree, Problem, pi, sigma
from ntdeap.engine import tasks
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.marquardt import FitRule, fit_weights
from ntdeap.operators.local_search import levenberg_marquardt


def exact_rows(toolbox):
    return toolbox.evaluator.dataset.exact_rows(toolbox.evaluator.sample.view.n_blocks, SMOOTH)


def gauss_newton(tree, problem):
    """The gradient and Hessian from a central-difference Jacobian."""
    places = tuned_numbers(tree)
    numbers, outputs = numbers_of(tree, places), outputs_of(tree, problem.X)
    shifted = [
        [
            outputs_of(with_numbers(tree, places, numbers + step), problem.X)
            for step in sign * np.eye(len(places))
        ]
        for sign in (1e-5, -1e-5)
    ]
    jacobian = np.subtract(*shifted) / 2e-5
    weights = np.ones(problem.n_rows) if problem.row_weights is None else problem.row_weights
    identity = np.eye(problem.n_outputs)
    if problem.loss.name == "log":
        chances = chances_of(outputs)
        residuals = problem.targets - chances
        curvature = chances[:, :, None] * (identity - chances[:, None, :]) + 1e-6 * identity
    else:
        residuals = (problem.targets - outputs) / np.square(tree[0].scales)
        curvature = np.tile(identity / np.square(tree[0].scales), (problem.n_rows, 1, 1))
    gradient = np.einsum("pnk,nk,n->p", jacobian, residuals, weights)
    return gradient, np.einsum("pnk,nkl,qnl,n->pq", jacobian, curvature, jacobian, weights, optimize=True)


def assert_steps_match_finite_differences(tree, toolbox):
    places, evaluator = tuned_numbers(tree), toolbox.evaluator
    gradient, hessian = gauss_newton(tree, toolbox.problem)
    sizes = np.sqrt(np.diag(hessian))
    for damping in (0.3, 3.0, 1e3):
        nodes, starts = pack([evaluator.codec.encode(tree)])
        fit_weights(exact_rows(toolbox), nodes, starts, FitRule(1, 0.0, 0.0, damping), np.empty(0))
        step = numbers_of(evaluator.codec.decode(nodes.tobytes()), places) - numbers_of(tree, places)
        # A step that overshoots is retried with more damping, so that is read off the step.
        rest, pushed = gradient - hessian @ step, sizes**2 * step
        used = max(rest @ step / (pushed @ step), damping * 0.999) if pushed.any() else damping
        live = sizes > 1e-6
        scale = np.abs(gradient[live] / sizes[live]).max(initial=1e-3)
        np.testing.assert_allclose((rest - used * pushed)[live] / sizes[live], 0, atol=1e-5 * scale)


@pytest.mark.parametrize(("loss", "n_outputs"), [("squared", 1), ("squared", 2), ("log", 1), ("log", 3)])
@pytest.mark.parametrize("weighted", [False, True])
@quick(6)
@given(seed=seeds)
def test_gradient_and_hessian_match_finite_differences(loss, n_outputs, weighted, seed):
    toolbox, rng = (
        make_box(problem=make_problem(n_outputs, loss, weighted), scaling="standard"),
        random.Random(seed),
    )
    tree = odd_tree(toolbox, rng, layers=2)
    places = tuned_numbers(tree := NeuralTree(tree if tree.n_weights else toolbox.founders()[-1]))
    tree = with_numbers(tree, places, [rng.uniform(-1, 1) for _ in places])
    assert_steps_match_finite_differences(tree, toolbox)


@pytest.mark.parametrize("weights", [(0.0, 0.7, -1.2), (0.7, 0.0, -1.2), (0.0, 0.0, 1.0), (0.5, 0.7, -1.2)])
def test_derivatives_of_a_product_with_zero_factors(weights):
    rng = np.random.default_rng(0)
    toolbox = make_box(problem=Problem(rng.integers(-1, 2, (90, 3)), rng.normal(size=90)), scaling="none")
    factors = [sigma(Input(k, weight), bias=0.0, activation="tanh") for k, weight in enumerate(weights)]
    tree = NeuralTree.of(sigma(pi(*factors, Input(0), bias=0.1), pi(Input(1, weights[0]), Input(2))))
    assert_steps_match_finite_differences(tree, toolbox)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_leave_one_out_equals_real_refits_of_a_linear_tree(weighted, n_outputs):
    problem = make_problem(n_outputs, weighted=weighted, n_rows=40)
    toolbox = make_box(problem=problem, scaling="none")
    tree = NeuralTree.of(*[sigma(*map(Input, range(4)), bias=0.0)] * n_outputs)
    tree = ntdeap.refit(tree, problem, scaling="none")
    design, y = np.column_stack([problem.X, np.ones(40)]), problem.targets
    weights = problem.row_weights if weighted else np.ones(40)
    errors = []
    for row in range(40):
        roots = np.sqrt(weights * (np.arange(40) != row))[:, None]
        errors.append(np.mean((design[row] @ np.linalg.lstsq(design * roots, y * roots)[0] - y[row]) ** 2))
    found = toolbox.evaluator.run(tasks.weigh, [toolbox.evaluator.codec.encode(tree)], 0.0)[0].left_out_error
    assert found == pytest.approx(np.average(errors, weights=weights), rel=1e-3)
    assert found > 1.1 * error_of(tree, problem)


@pytest.mark.parametrize(("loss", "n_outputs"), [("squared", 1), ("absolute", 1), ("log", 1), ("log", 3)])
def test_levenberg_marquardt_lowers_the_error_and_moves_only_free_numbers(loss, n_outputs):
    problem, rng = make_problem(n_outputs, loss, weighted=True), random.Random(1)
    toolbox = make_box(problem=problem)
    ratios = []
    for tree in (odd_tree(toolbox, rng, (*SMOOTH, "identity", "threshold"), 2) for _ in range(30)):
        (fitted,) = levenberg_marquardt(toolbox.clone(tree), toolbox.evaluator, rng=rng)
        assert structure_of(fitted) == structure_of(tree)
        after, before = toolbox.evaluator.score_all([fitted, tree])
        ratios.append(after.error / before.error)
    assert max(ratios) <= 1 + 1e-5
    assert np.mean(ratios) < 0.95


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_linear_tree_under_log_loss_is_logistic_regression(n_classes):
    from sklearn.linear_model import LogisticRegression

    problem = make_problem(1 if n_classes == 2 else 3, "log", weighted=True)
    tree = NeuralTree.of(*[sigma(*(Input(k, 0.0) for k in range(4)), bias=0.0)] * problem.n_outputs)
    labels = problem.targets.argmax(axis=1) if n_classes > 2 else problem.targets[:, 0]
    peer = LogisticRegression(C=1e9, tol=1e-9, max_iter=1000).fit(problem.X, labels, problem.row_weights)
    chances = chances_of(outputs_of(ntdeap.refit(tree, problem), problem.X))
    np.testing.assert_allclose(chances, peer.predict_proba(problem.X)[:, -problem.n_outputs :], atol=2e-3)
