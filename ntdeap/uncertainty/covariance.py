"""The covariance of fitted constants: the textbook one for least squares, and its kin for other losses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ntdeap.algebra.expression import evaluate
from ntdeap.core.loss import Floats, Loss
from ntdeap.core.whole_loss import WholeLoss
from ntdeap.model.statement import blocks
from ntdeap.templates.fit import Losses, probabilities

SINGULAR = 1e-9  # with unit columns, a direction this much weaker than the strongest is not determined


@dataclass
class Linearisation:
    """A fit near its constants. Arrays by row have the shape of the targets.

    `information` is each row's expected curvature of the loss, and `dispersion` is each output's ratio of the
    variance of the loss's slope to that. For squared error they are 2 and twice the noise's variance.
    """

    losses: Losses
    constants: Floats
    outputs: Floats

    def __post_init__(self) -> None:
        losses, count = self.losses, len(self.constants)
        slopes, curvatures = _slopes_and_curvatures(losses.loss, self.outputs, losses.targets)
        self.information = curvatures * losses.weights[:, None]
        triangle = self.triangle(np.sqrt(self.information))
        lengths = np.linalg.norm(triangle, axis=0)
        lengths[lengths == 0] = 1
        _, strengths, directions = np.linalg.svd(triangle / lengths)
        known = strengths > SINGULAR * strengths.max(initial=0)
        self.rank = int(known.sum())
        self.undetermined = np.linalg.norm(directions[~known], axis=0) > 1e-4
        self.root = (directions[known] / strengths[known, None] / lengths).reshape(self.rank, count)
        self.freedom = len(self.outputs) - self.rank / self.outputs.shape[1]
        self.dispersion = np.ones(self.outputs.shape[1])
        if losses.loss.noise_power is not None:
            ratios = np.divide(slopes**2, curvatures, out=np.zeros_like(slopes), where=curvatures > 0)
            self.dispersion = (
                losses.weights @ ratios / self.freedom if self.freedom > 0 else self.dispersion * np.nan
            )

    def slopes(self) -> Iterator[tuple[slice, Floats]]:
        """For each block of rows, the slopes with shape (rows, outputs, constants)."""
        terms, X, count = self.losses.terms, self.losses.X, len(self.constants)
        for rows in blocks(len(X), count * len(terms)):
            slopes = evaluate(terms, X[rows], self.constants[None], range(count))[1][0]
            yield rows, slopes.reshape(count, self.outputs.shape[1], len(X[rows])).T

    def triangle(self, factors: Floats) -> Floats:
        """The R of the QR factors of the slopes, each row times its factor. JᵀJ would lose digits."""
        count = len(self.constants)
        triangle: Any = np.zeros((count, count))
        for rows, slopes in self.slopes() if count else ():
            if self.losses.loss.classifies and slopes.shape[1] > 1:  # only differences of logits count
                slopes = slopes - np.einsum("rk,rkc->rc", probabilities(self.outputs[rows]), slopes)[:, None]
            scaled = (slopes * factors[rows, :, None]).reshape(-1, count)
            triangle = np.linalg.qr(np.vstack([triangle, scaled]), mode="r")
        return triangle

    def spread(self, deviations: Floats) -> Floats:
        """A root of the sandwich covariance, given the deviation of each row's pull on the fit."""
        return self.triangle(deviations) @ self.root.T @ self.root

    def std_errors(self) -> Floats:
        if np.isnan(self.dispersion).any() or isinstance(self.losses.loss, WholeLoss):
            return np.full(len(self.constants), np.inf)
        if np.ptp(self.dispersion) == 0:
            errors = np.linalg.norm(self.root, axis=0) * np.sqrt(self.dispersion[0])
        else:
            errors = np.linalg.norm(self.spread(np.sqrt(self.information * self.dispersion)), axis=0)
        return np.where(self.undetermined, np.inf, errors)

    def leverages(self) -> Floats:
        leverages = np.zeros_like(self.outputs)
        for rows, slopes in self.slopes() if self.rank else ():
            leverages[rows] = ((slopes @ self.root.T) ** 2).sum(axis=2) * self.information[rows]
        return leverages


def _slopes_and_curvatures(loss: Loss, outputs: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The loss's slope on each row, and the curvature to be expected there."""
    if loss.classifies:
        shares = probabilities(outputs)
        return shares - targets, shares * (1 - shares) if shares.shape[1] == 1 else shares
    misses = outputs - targets
    if isinstance(loss, WholeLoss):
        return misses, np.ones_like(misses)
    # Hall and Sheather's rate for the width over which a kink's slope is differenced.
    width = 3 * np.median(np.abs(misses), axis=0) * len(misses) ** (-1 / 3)
    width = np.where(width > 0, width, np.abs(misses).mean(axis=0) + 1e-9 * np.abs(targets).max() + 1e-100)

    slope = loss.slopes
    with np.errstate(all="ignore"):
        if loss.centred or loss.curvature is None:  # the same on every row, so their mean estimates it
            chords = (
                slope(misses + width, 0 * misses) - slope(misses - width, 0 * misses)
                if loss.centred
                else slope(outputs + width, targets) - slope(outputs - width, targets)
            )
            curvatures = (chords / (2 * width)).mean(axis=0) * np.ones_like(misses)
        else:  # Fisher's: that of a row whose target is its prediction
            curvatures = loss.curvature(outputs, outputs, loss.parameter) * np.ones_like(misses)
        return slope(outputs, targets), np.where(np.isfinite(curvatures) & (curvatures > 0), curvatures, 0)
