"""The covariance of fitted constants: the textbook one for least squares, and its kin for other losses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ntdeap.algebra.expression import evaluate
from ntdeap.core.loss import Floats, Loss
from ntdeap.core.whole_loss import WholeLoss
from ntdeap.fitting.squares import SINGULAR
from ntdeap.model.statement import blocks
from ntdeap.templates.fit import Losses, probabilities


@dataclass
class Linearisation:
    """A fit near its constants. Arrays by row have the shape of the targets.

    `information` is each row's expected curvature of the loss, and `dispersion` is each output's ratio of the
    variance of the loss's slope to that. For squared error they are 2 and twice the noise's variance. That is
    known if there is a `sigma`, the error bar of a row of weight 1.
    """

    losses: Losses
    constants: Floats
    outputs: Floats
    sigma: float | None = None

    def __post_init__(self) -> None:
        losses, count = self.losses, self.constants.shape[-1]
        slopes, curvatures = slopes_and_curvatures(losses.loss, self.outputs, losses.targets, count)
        self.pulls, self.information = slopes * losses.weights[:, None], curvatures * losses.weights[:, None]
        self.factorise()
        self.freedom = len(self.outputs) - self.rank / self.outputs.shape[1]
        self.dispersion = np.full(self.outputs.shape[1], 2 * self.sigma**2 if self.sigma else 1.0)
        if losses.loss.noise_power is not None and not self.sigma:
            ratios = np.divide(slopes**2, curvatures, out=np.zeros_like(slopes), where=curvatures > 0)
            self.dispersion = (
                losses.weights @ ratios / self.freedom if self.freedom > 0 else self.dispersion * np.nan
            )

    def factorise(self) -> None:
        """Find a `root` of the inverse information, its `rank`, and what is `undetermined`."""
        triangle = self.triangle(np.sqrt(self.information))
        self.root, idle = inverse_roots(triangle, lengths_of(triangle))
        self.rank, self.undetermined = int(self.root.any(axis=1).sum()), lengths_of(idle) > 1e-4

    def slopes(self) -> Iterator[tuple[slice, Floats]]:
        """For each block of rows, the slopes with shape (rows, outputs, constants)."""
        terms, X, count = self.losses.terms, self.losses.X, len(self.constants)
        for rows in blocks(len(X), count * len(terms)):
            slopes = evaluate(terms, X[rows], self.constants[None], range(count))[1][0]
            yield rows, slopes.reshape(count, self.outputs.shape[1], len(X[rows])).T

    def triangle(self, factors: Floats, together: bool = False) -> Floats:
        """The R of the QR factors of the slopes, each row times its factor. JᵀJ would lose digits.

        A row's outputs count `together` if their factors are not independent.
        """
        count = len(self.constants)
        triangle: Any = np.zeros((count, count))
        for rows, slopes in self.slopes() if count else ():
            if self.losses.loss.classifies and slopes.shape[1] > 1:  # only differences of logits count
                slopes = slopes - np.einsum("rk,rkc->rc", probabilities(self.outputs[rows]), slopes)[:, None]
            scaled = slopes * factors[rows, :, None]
            scaled = scaled.sum(axis=1) if together else scaled.reshape(-1, count)
            triangle = np.linalg.qr(np.vstack([triangle, scaled]), mode="r")
        return triangle

    def spread(self, deviations: Floats, together: bool = False) -> Floats:
        """A root of the sandwich covariance, given the deviation of each row's pull on the fit."""
        return self.triangle(deviations, together) @ self.root.T @ self.root

    def covariance_root(self) -> Floats:
        if self.losses.loss.classifies and np.ptp(self.losses.weights):  # a weight makes no class surer
            return self.spread(self.pulls, together=True)
        if np.ptp(self.dispersion) > 0:
            return self.spread(np.sqrt(self.information * self.dispersion))
        return self.root * np.sqrt(self.dispersion[0])

    def std_errors(self, root: Floats) -> Floats:
        is_unknown = np.isnan(self.dispersion).any() or isinstance(self.losses.loss, WholeLoss)
        return np.where(self.undetermined | is_unknown, np.inf, lengths_of(root))

    def leverages(self) -> Floats:
        leverages = np.zeros_like(self.outputs)
        for rows, slopes in self.slopes() if self.rank else ():
            leverages[rows] = ((slopes @ self.root.T) ** 2).sum(axis=2) * self.information[rows]
        return leverages


def lengths_of(matrices: Floats) -> Floats:
    """Those of the columns, even where their squares would overflow."""
    return np.hypot.reduce(matrices, axis=-2, initial=0)


def inverse_roots(triangles: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    """For each `R`, a root of the inverse of `RᵀR`; and the directions that it leaves open, as rows.

    `lengths` are those of the columns that `R` came from, and the units of the directions.
    """
    lengths = np.where(lengths > 0, lengths, 1)[..., None, :]
    _, strengths, directions = np.linalg.svd(triangles / lengths)
    known = strengths[..., None] > SINGULAR
    return directions / np.where(known, strengths[..., None], np.inf) / lengths, directions * ~known


def slopes_and_curvatures(loss: Loss, outputs: Floats, targets: Floats, count: int) -> tuple[Floats, Floats]:
    """The loss's slope on each row, and the curvature to be expected there."""
    if loss.classifies:
        shares = probabilities(outputs)
        return shares - targets, shares * (1 - shares) if shares.shape[1] == 1 else shares
    misses = outputs - targets
    if isinstance(loss, WholeLoss):
        return misses, np.ones_like(misses)
    slope = loss.slopes
    with np.errstate(all="ignore"):
        if loss.centred or loss.curvature is None:  # the same on every row, so their mean estimates it
            below, above = np.array([_window(column, count) for column in misses.T]).T
            least = 1e-9 * np.abs(targets).max() + 1e-100
            below, above = np.minimum(below, -least), np.maximum(above, least)
            start, aim = (misses, 0 * misses) if loss.centred else (outputs, targets)
            chords = slope(start - below, aim) - slope(start - above, aim)
            curvatures = (chords / (above - below)).mean(axis=0) * np.ones_like(misses)
        else:  # Fisher's: that of a row whose target is its prediction
            curvatures = loss.curvature(outputs, outputs, loss.parameter) * np.ones_like(misses)
        return slope(outputs, targets), np.where(np.isfinite(curvatures) & (curvatures > 0), curvatures, 0)


def _window(misses: Floats, count: int) -> tuple[float, float]:
    """The misses on each side of 0 over which a kink's slope is differenced, by Hall and Sheather's rule.

    The window is set in ranks, so that it stays within a far quantile's tail. A fit passes through as many
    rows as it has constants, and these say nothing of the density.
    """
    misses = misses[np.argsort(np.abs(misses))[min(count, len(misses) // 2) :]]
    share = (np.count_nonzero(misses < 0) + 0.5) / (len(misses) + 1)
    score = special.ndtri(share)
    reach = (1.96**2 * 1.5 * np.exp(-(score**2)) / (2 * np.pi) / (2 * score**2 + 1) / len(misses)) ** (1 / 3)
    reach = min(reach, share, 1 - share)
    return tuple(np.quantile(misses, [share - reach, share + reach]))
