"""The covariance of fitted constants: the textbook one for least squares, and its kin for other losses."""

import numpy as np
from scipy import special

from ntdeap.core.loss import Floats, Loss
from ntdeap.core.whole_loss import WholeLoss
from ntdeap.fitting.levels import lengths_of, solution
from ntdeap.templates.losses import Losses, probabilities, telling


class Linearisation:
    """A fit near its `table` of constants, which has one row or one for each experiment, as have its results.

    `information` is each row's expected curvature of the loss, and `dispersion` is each output's ratio of the
    variance of the loss's slope to that. For squared error they are 2 and twice the noise's variance. That is
    known if there is a `sigma`, the error bar of a row of weight 1.
    """

    def __init__(self, losses: Losses, table: Floats, outputs: Floats, sigma: float | None) -> None:
        self.losses, self.table, self.outputs = losses, table, outputs
        loss, count, weights = losses.loss, table.shape[1], losses.weights[:, None]
        slopes = losses.linearised(table, range(count))[1][0] if count else np.zeros((*outputs.shape, 0))
        self.slopes = telling(loss, slopes, outputs)
        pulls, curvatures = slopes_and_curvatures(loss, outputs, losses.targets, count)
        self.pulls, self.information = pulls * weights, curvatures * weights
        columns = np.dstack([self.slopes, 0 * outputs]) * np.sqrt(self.information)[..., None]
        systems = np.pad(losses.triangles(columns[None]), [(0, 0), (0, count), (0, 0)])
        _, self.roots, self.undetermined, self.rank = solution(systems, losses.is_own)
        self.freedom = len(outputs) - self.rank / outputs.shape[1]
        self.dispersion = np.full(outputs.shape[1], 2 * sigma**2 if sigma else 1.0)
        if loss.noise_power is not None and not sigma:
            ratios = np.divide(pulls**2, curvatures, out=np.zeros_like(pulls), where=curvatures > 0)
            self.dispersion = losses.weights @ ratios / (self.freedom if self.freedom > 0 else np.nan)

    def spread(self, deviations: Floats, together: bool = False) -> Floats:
        """Roots of the sandwich covariance, given the deviation of each row's pull on the fit.

        A row's outputs count `together` if their deviations are not independent.
        """
        scaled, count = self.slopes * deviations[..., None], self.table.shape[1]
        rows = scaled.sum(axis=1) if together else scaled.reshape(deviations.size, count)
        triangle = np.linalg.qr(np.vstack([rows, np.zeros((count, count))]), mode="r")
        return triangle @ self.roots.swapaxes(1, 2) @ self.roots

    def covariance_roots(self) -> Floats:
        if self.losses.loss.classifies and np.ptp(self.losses.weights) and len(self.table) == 1:
            return self.spread(self.pulls, together=True)  # a weight makes no class surer
        if np.ptp(self.dispersion) > 0:
            return self.spread(np.sqrt(self.information * self.dispersion))
        return self.roots * np.sqrt(self.dispersion[0])

    def std_errors(self, roots: Floats) -> Floats:
        is_unknown = np.isnan(self.dispersion).any() or isinstance(self.losses.loss, WholeLoss)
        return np.where(self.undetermined | is_unknown, np.inf, lengths_of(roots))

    def leverages(self) -> Floats:
        if len(self.table) == 1:
            moves = np.tensordot(self.slopes, self.roots[0], (2, 1))
        else:
            moves = self.slopes @ self.roots[self.losses.codes].swapaxes(1, 2)
        return (moves**2).sum(axis=2) * self.information

    def with_new_level(self, roots: Floats, errors: Floats) -> tuple[Floats, Floats, Floats]:
        """The table, errors and roots with a last entry, whose own constants scatter as the levels' do."""
        own, middle = list(self.losses.template.own), np.median(self.table, axis=0)
        known = ~self.undetermined[:, own].any(axis=1)
        apart = (self.table - middle)[known if known.sum() > 1 else slice(None)][:, own]
        freedom = max(len(apart) - 1, 1)  # few levels show their scatter only roughly
        widening = special.stdtrit(freedom, 0.975) / special.ndtri(0.975)
        apart *= widening * np.sqrt((1 + 1 / len(apart)) / freedom)
        root, error = np.median(roots, axis=0), errors[0].copy()
        root[-len(own) :, own] = np.linalg.qr(np.vstack([apart, np.zeros((len(own),) * 2)]), mode="r")
        error[own] = np.where(known.any(), lengths_of(root)[own], np.inf)
        return np.vstack([self.table, middle]), np.vstack([errors, error]), np.vstack([roots, [root]])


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
