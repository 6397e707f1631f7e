"""The linear model that every result is shown beside, fitted under the same loss.

It uses none of the kernels, so it also checks them.
"""

from dataclasses import replace
from typing import Any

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
    design, means = _Design(X, y, weights), np.average(y, axis=0, weights=weights)
    if loss == load_loss("squared"):
        inputs, targets = np.hsplit(design.triangle, [problem.n_inputs])
        slopes = np.linalg.lstsq(inputs, targets, rcond=np.finfo(float).eps * max(X.shape))[0]
        coefficients, root = np.vstack([means, slopes]), Output(problem.output_names)
    elif loss.classifies:
        coefficients, root = design.logistic(loss, y), Output(problem.output_names)
    else:
        centres = np.zeros_like(means) if loss.keeps_sign else np.median(y, axis=0)
        scales = means if loss.keeps_sign else np.abs(y - centres).mean(axis=0)
        scales = np.where(scales == 0, 1.0, scales)
        columns = zip(np.hsplit(y, problem.n_outputs), centres, scales, strict=True)
        coefficients = np.hstack([design.minimise(loss, *column) for column in columns])
        root = Output(problem.output_names, centres.tolist(), scales.tolist())
    nodes: list[Node] = [root]
    for bias, *slopes in coefficients.T:
        leaves = map(Input, range(len(slopes)), slopes, problem.input_names, design.centres, design.scales)
        nodes += sigma(*leaves, bias=bias, activation="exp" if loss.keeps_sign else "identity")
    return Model(NeuralTree(nodes), problem.input_names, loss)


class _Design:
    """The rows that have weight. Slopes are those of the standardised inputs.

    `triangle` is R of the QR factors of the weighted, standardised inputs and the centred targets. It is
    built up in chunks of rows, so that a large table is never copied.
    """

    def __init__(self, X: Floats, y: Floats, weights: Floats) -> None:
        shares, spans, width = weights / weights.sum(), np.ptp(X, axis=0), X.shape[1]
        centres, means = np.where(spans > 0, shares @ X, X[0]), shares @ y
        spans = np.where(spans > 0, spans, np.maximum(np.abs(centres), 1))
        triangle, step = np.empty((0, width + y.shape[1])), max(CHUNK_CELLS // width, 2 * width)
        for rows in (slice(first, first + step) for first in range(0, len(X), step)):
            chunk = np.hstack([(X[rows] - centres) / spans, y[rows] - means]) * np.sqrt(shares[rows, None])
            triangle = np.linalg.qr(np.vstack([triangle, chunk]), mode="r")  # type: ignore[assignment]
        deviations = np.linalg.norm(triangle[:, :width], axis=0)
        deviations[deviations == 0] = 1
        triangle[:, :width] /= deviations
        self.X, self.weights, self.triangle = X, weights, triangle
        self.centres, self.scales = centres, spans * deviations

    def logistic(self, loss: Loss, y: Floats) -> Floats:
        """By MacKay's update, the prior's precision is the determined slopes ÷ their squared length."""
        prior, (n_rows, n_inputs) = 1.0, self.X.shape
        coefficients = self.minimise(loss, y, 0.0, 1.0, prior)
        if y.size * n_inputs * (min(n_rows, n_inputs) + 100) > PRIOR_WORK:
            return coefficients
        Z = (self.X - self.centres) / self.scales
        for _ in range(PRIOR_ROUNDS):
            chances = (loss.slopes(Z @ coefficients[1:] + coefficients[0], y) + y).clip(0, 1)
            roots = np.sqrt(self.weights * (chances * (1 - chances)).T)
            curvatures = np.array([np.linalg.svd(Z * root[:, None], compute_uv=False) ** 2 for root in roots])
            # A shift of all the logits changes nothing.
            determined = np.sum(curvatures / (curvatures + prior)) * max(len(roots) - 1, 1) / len(roots)
            length = np.square(coefficients[1:]).sum() + 1e-12
            before, prior = prior, float(np.clip(determined / length, *PRIORS))
            if 0.8 < prior / before < 1.25:
                break
            coefficients = self.minimise(loss, y, 0.0, 1.0, prior)
        return coefficients

    def minimise(self, loss: Loss, y: Floats, centre: float, scale: float, prior: float = 0.0) -> Floats:
        """The biases, and then a row of slopes for each input, by L-BFGS on whitened inputs."""
        from scipy.optimize import minimize

        X, shares = self.X, self.weights / self.weights.sum()
        precision = prior / self.weights.sum()
        _, sizes, directions = np.linalg.svd(self.triangle[:, : X.shape[1]], full_matrices=False)
        kept = sizes > COLLINEAR * sizes[0]
        whitening = directions[kept].T / np.sqrt(sizes[kept] ** 2 + precision)
        unit = loss.mean(np.full_like(y, centre + scale * loss.keeps_sign), y, shares)
        unit = unit if 0 < unit < np.inf else 1.0

        def coefficients(point: Floats) -> Floats:
            table = point.reshape(-1, y.shape[1])
            return np.vstack([table[0], whitening @ table[1:]])

        def objective(point: Floats) -> tuple[float, Floats]:
            biases, slopes = np.vsplit(coefficients(point), [1])
            raw_slopes = slopes / self.scales[:, None]
            net = X @ raw_slopes + (biases - self.centres @ raw_slopes)
            value: Any = np.exp(np.minimum(net, LARGEST_EXPONENT)) if loss.keeps_sign else net
            outputs = centre + scale * value
            adjoints = loss.slopes(outputs, y) * shares[:, None] * scale * (value if loss.keeps_sign else 1)
            total = adjoints.sum(axis=0)
            gradient = (X.T @ adjoints - np.outer(self.centres, total)) / self.scales[:, None]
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
