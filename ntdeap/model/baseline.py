"""The linear model that every result is shown beside, fitted under the same loss.

It uses none of the kernels, so it also checks them.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.loss import Floats, Loss
from ntdeap.core.problem import Problem
from ntdeap.core.registry import load_loss
from ntdeap.core.simulation import Simulation
from ntdeap.core.whole_loss import WholeLoss
from ntdeap.errors import NtdeapError
from ntdeap.model.fitted import Model
from ntdeap.trees import Input, NeuralTree, Node, Output, sigma

CHUNK_CELLS = 1_000_000
LARGEST_EXPONENT = 20.0  # where the activation `exp` goes flat
PRIORS = 1e-3, 1e3  # the least and the greatest precision of a logistic regression's slopes
PRIOR_ROUNDS, PRIOR_WORK = 6, 1e9  # a table that takes more multiplications a round keeps a precision of 1
COLLINEAR = 1e-6  # whitening a direction with less spread than this would blow up rounding errors
RESTARTS = 4  # a kink in the loss can stall L-BFGS, which then does well to forget its curvature


class _Design(NamedTuple):
    """The rows that have weight. Slopes are those of the standardised inputs."""

    X: Floats
    weights: Floats
    centres: Floats
    scales: Floats
    triangle: Floats  # R of the QR factors of the weighted, standardised inputs and centred targets


def linear_baseline(problem: Problem) -> Model:
    """The linear function of all the inputs that has the least training loss.

    Under a loss that keeps the target's sign it is the exponential of one, as in gamma and Poisson
    regression. For classes it is logistic regression, with the normal prior on the standardised
    slopes for which the rows give most evidence.
    """
    if isinstance(problem, Simulation):
        raise NtdeapError("a simulation has no targets for a linear baseline to fit")
    if isinstance(problem.loss, WholeLoss):  # it has no slope, so least squares stands in
        return replace(linear_baseline(problem.with_loss("squared")), loss=problem.loss)
    loss, X, y, weights = problem.loss, problem.X, problem.targets, np.ones(problem.n_rows)
    if problem.row_weights is not None:
        X, y, weights = (table[problem.row_weights > 0] for table in (X, y, problem.row_weights))
    design, means = _design(X, y, weights), np.average(y, axis=0, weights=weights)
    if loss == load_loss("squared"):
        inputs, targets = np.hsplit(design.triangle, [problem.n_inputs])
        slopes = np.linalg.lstsq(inputs, targets, rcond=np.finfo(float).eps * max(X.shape))[0]
        coefficients, root = np.vstack([means, slopes]), Output(problem.output_names)
    elif loss.classifies:
        coefficients, root = _logistic(design, loss, y), Output(problem.output_names)
    else:
        centres, scales = _output_scaling(loss, y, means)
        columns = zip(np.hsplit(y, problem.n_outputs), centres, scales, strict=True)
        coefficients = np.hstack([_minimise(design, loss, *column) for column in columns])
        root = Output(problem.output_names, centres.tolist(), scales.tolist())
    nodes: list[Node] = [root]
    for bias, *slopes in coefficients.T:
        leaves = zip(
            range(len(slopes)), slopes, problem.input_names, design.centres, design.scales, strict=True
        )
        activation = "exp" if loss.keeps_sign else "identity"
        nodes += sigma(*(Input(*leaf) for leaf in leaves), bias=bias, activation=activation)
    return Model(NeuralTree(nodes), problem.input_names, loss)


def _design(X: Floats, y: Floats, weights: Floats) -> _Design:
    """It goes through the rows in chunks, so that a large table is never copied."""
    shares, spans = weights / weights.sum(), np.ptp(X, axis=0)
    centres, means = np.where(spans > 0, shares @ X, X[0]), shares @ y
    spans = np.where(spans > 0, spans, np.maximum(np.abs(centres), 1))
    triangle, step = np.empty((0, X.shape[1] + y.shape[1])), max(CHUNK_CELLS // X.shape[1], 2 * X.shape[1])
    for rows in (slice(first, first + step) for first in range(0, len(X), step)):
        chunk = np.hstack([(X[rows] - centres) / spans, y[rows] - means]) * np.sqrt(shares[rows, None])
        triangle = np.linalg.qr(np.vstack([triangle, chunk]), mode="r")  # type: ignore[assignment]
    deviations = np.linalg.norm(triangle[:, : X.shape[1]], axis=0)
    deviations[deviations == 0] = 1
    triangle[:, : X.shape[1]] /= deviations
    return _Design(X, weights, centres, spans * deviations, triangle)


def _output_scaling(loss: Loss, y: Floats, means: Floats) -> tuple[Floats, Floats]:
    if loss.keeps_sign:
        return np.zeros_like(means), np.where(means == 0, 1.0, means)
    medians = np.median(y, axis=0)
    scales = np.abs(y - medians).mean(axis=0)
    return medians, np.where(scales > 0, scales, 1.0)


def _logistic(design: _Design, loss: Loss, y: Floats) -> Floats:
    """MacKay's update: the prior's precision is the count of determined slopes ÷ their squared length."""
    prior, (n_rows, n_inputs) = 1.0, design.X.shape
    coefficients = _minimise(design, loss, y, 0.0, 1.0, prior)
    if y.size * n_inputs * (min(n_rows, n_inputs) + 100) > PRIOR_WORK:
        return coefficients
    Z = (design.X - design.centres) / design.scales
    for _ in range(PRIOR_ROUNDS):
        chances = (loss.slopes(Z @ coefficients[1:] + coefficients[0], y) + y).clip(0, 1)
        roots = np.sqrt(design.weights * (chances * (1 - chances)).T)
        curvatures = np.concatenate(
            [np.linalg.svd(Z * root[:, None], compute_uv=False) ** 2 for root in roots]
        )
        # A shift of all the logits changes nothing.
        determined = np.sum(curvatures / (curvatures + prior)) * max(len(roots) - 1, 1) / len(roots)
        before, prior = (
            prior,
            float(np.clip(determined / (np.square(coefficients[1:]).sum() + 1e-12), *PRIORS)),
        )
        if 0.8 < prior / before < 1.25:
            break
        coefficients = _minimise(design, loss, y, 0.0, 1.0, prior)
    return coefficients


def _minimise(
    design: _Design, loss: Loss, y: Floats, centre: float, scale: float, prior: float = 0.0
) -> Floats:
    """The biases, and then a row of slopes for each input, by L-BFGS on whitened inputs."""
    from scipy.optimize import minimize

    X, shares = design.X, design.weights / design.weights.sum()
    precision = prior / design.weights.sum()
    _, sizes, directions = np.linalg.svd(design.triangle[:, : X.shape[1]], full_matrices=False)
    kept = sizes > COLLINEAR * sizes[0]
    whitening = directions[kept].T / np.sqrt(sizes[kept] ** 2 + precision)
    unit = loss.mean(np.full_like(y, centre + scale * loss.keeps_sign), y, shares)
    unit = unit if 0 < unit < np.inf else 1.0

    def coefficients(point: Floats) -> Floats:
        table = point.reshape(-1, y.shape[1])
        return np.vstack([table[0], whitening @ table[1:]])

    def objective(point: Floats) -> tuple[float, Floats]:
        biases, slopes = np.vsplit(coefficients(point), [1])
        raw_slopes = slopes / design.scales[:, None]
        net = X @ raw_slopes + (biases - design.centres @ raw_slopes)
        value: Any = np.exp(np.minimum(net, LARGEST_EXPONENT)) if loss.keeps_sign else net
        outputs = centre + scale * value
        adjoints = loss.slopes(outputs, y) * shares[:, None] * scale * (value if loss.keeps_sign else 1)
        total = adjoints.sum(axis=0)
        gradient = (X.T @ adjoints - np.outer(design.centres, total)) / design.scales[:, None]
        gradient = np.vstack([total, whitening.T @ (gradient + precision * slopes)])
        cost = loss.mean(outputs, y, shares) + precision * np.square(slopes).sum() / 2
        return cost / unit, gradient.ravel() / unit

    point, least = np.zeros((1 + whitening.shape[1]) * y.shape[1]), np.inf
    for _ in range(RESTARTS):
        options = {"maxiter": 200, "ftol": 1e-12, "gtol": 1e-8, "maxls": 40}
        found = minimize(objective, point, jac=True, method="L-BFGS-B", options=options)
        if not found.fun < least - 1e-9:
            break
        point, least = found.x, found.fun
    return coefficients(point)
