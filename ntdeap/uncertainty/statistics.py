"""How good a fit is, and profile intervals for its constants."""

import copy
import math

import numpy as np
from scipy import special

from ntdeap.core.problem import Floats, Problem
from ntdeap.model.statement import blocks
from ntdeap.templates.links import restored, transformed
from ntdeap.templates.losses import Losses
from ntdeap.templates.template import Template
from ntdeap.uncertainty.covariance import Linearisation

LEVEL = 0.95  # of a profile interval
LOPSIDED = 0.1  # the share by which an arm must differ from the symmetric one
LONGEST = 512  # times the symmetric arm; a longer one counts as endless
TRIALS = 12


def statistics_of(
    problem: Problem, outputs: Floats, count: int, sigma: float | None, template: Template
) -> dict[str, float]:
    """Of a fit with `count` constants. `sigma` is the error bar of a row of weight 1, if that is known."""
    y = problem.targets
    size, factor = (len(y), 2) if problem.loss.classifies else (y.size, y.shape[1])
    total = factor * problem.weights.sum() * problem.error(outputs)
    found = {"chi2": float(total / (sigma or 1) ** 2), "dof": size - count}
    if sigma and size > count:
        found["p_value"] = float(special.chdtrc(size - count, found["chi2"]))
    if size <= count and not sigma:  # nothing is left to show the noise
        return found
    with np.errstate(all="ignore"):
        misfit = _misfit(problem, outputs, total, sigma)
        if template.left:  # so that it is the likelihood of the target itself, as other templates' is
            targets = restored(template.left, problem.X, y.T)[0]
            misfit -= 2 * np.log(np.abs(transformed(template.left, problem.X, targets)[1])).sum()
    found |= {"aic": float(misfit + 2 * count), "bic": float(misfit + math.log(size) * count)}
    return {key: value for key, value in found.items() if math.isfinite(value)}


def _misfit(problem: Problem, outputs: Floats, total: float, sigma: float | None) -> float:
    """Minus twice the log likelihood, given the deviance `total`; NaN for a loss that stands for none."""
    y, weights, column = problem.targets, problem.weights, problem.weights[:, None]
    match problem.loss.name:
        case "squared":
            variances = sigma**2 if sigma else np.maximum(weights @ (outputs - y) ** 2 / len(y), 1e-300)
            scatter = total / sigma**2 if sigma else y.size
            return scatter + np.log(math.tau * variances / column * np.ones_like(y)).sum()
        case "poisson":
            exact = (column * (special.xlogy(y, y) - y - special.gammaln(y + 1))).sum()
            return (total - 2 * exact) / weights.mean()
        case "relative":
            shapes = column * y.size / total
            exact = special.xlogy(shapes, shapes) - shapes - special.gammaln(shapes) - np.log(np.abs(y))
            return y.size - 2 * exact.sum()
    return total / weights.mean() if problem.loss.classifies else math.nan


@np.errstate(all="ignore")
def profiles_of(fit: Linearisation, root: Floats, freedom: float) -> dict[str, Floats]:
    """The constants whose profile interval is not the symmetric one, with that interval's ends."""
    losses, (best,), (errors,) = fit.losses, fit.table, fit.std_errors(root)
    is_likelihood = losses.loss.curvature or (losses.loss.classifies and not np.ptp(losses.weights))
    is_parabola = losses.loss.name == "squared" and len(losses.linear) == len(best) and losses.bounds is None
    is_known = np.isfinite(errors).all() and errors.all() and np.ptp(fit.dispersion) == 0
    if is_parabola or not (is_likelihood and is_known):
        return {}
    reach, least = special.stdtrit(freedom, (1 + LEVEL) / 2), losses.costs(best[None])[0]
    rise, found = reach**2 * fit.dispersion[0] / 2, {}
    if rise < 1e-16 * losses.total and losses.loss.name == "squared":  # an exact fit
        return {}
    arms = reach * (root / errors).T @ root  # to the ends of the symmetric intervals
    for block in blocks(len(best), 2 * fit.slopes.size):
        places, ends = np.arange(len(best))[block], best + np.array([-arms[block], arms[block]])
        roots = np.sqrt((losses.costs(np.vstack(ends)) - least) / rise).reshape(2, -1)
        is_even = (np.abs(roots - 1) < LOPSIDED / 2) & (ends == losses.bounded(ends)).all(axis=2)
        places = places[~is_even.all(axis=0)]
        if not len(places) or losses.costs(losses.settled(best[None], 2))[0] < least - rise / 100:
            continue  # all are even, or a constraint holds the fit away from its minimum
        for k, pair in zip(places, _profile_ends(losses, best, places, arms[places], rise), strict=True):
            if np.abs(np.abs(pair - best[k]) / arms[k, k] - 1).max() > LOPSIDED:
                found[losses.template.constants[k]] = pair
    return found


def _profile_ends(losses: Losses, best: Floats, places: np.ndarray, arms: Floats, rise: float) -> Floats:
    """Where, on each side, each of those constants makes the loss `rise` while the others are refitted.

    The root of the rise is nearly linear in the share of an arm that is gone, which suits the secant method.
    """
    held, arms = np.tile(np.arange(len(best)) == places[:, None], (2, 1)), np.vstack([-arms, arms])
    limits = losses.bounded(np.repeat([[-np.inf], [np.inf]], len(best), axis=1))
    starts, ends = np.tile(best[places], 2), limits[:, places].ravel()
    furthest, least = np.minimum((ends - starts) / arms[held], LONGEST), losses.costs(best[None])[0]
    fixed, inside, high = copy.copy(losses), np.tile(best, (len(arms), 1)), np.full(len(arms), np.inf)
    shares, (low, last, last_roots) = np.minimum(0.5, furthest), np.zeros((3, len(arms)))
    roots, going = np.zeros(len(arms)), np.arange(len(arms))
    for _ in range(TRIALS):
        along, across = (inside + np.array([arms, arms * held]) * (shares - low)[:, None])[:, going]
        fixed.bounds = np.where(held[going], along, limits[:, None])
        table = np.where((losses.costs(along) < losses.costs(across))[:, None], along, across)
        table = fixed.settled(table, 30, 1e-3 * rise / (least + rise))
        roots[going] = np.sqrt(np.maximum(losses.costs(table) - least, 0) / rise)
        inside[going] = np.where(roots[going, None] < 1, table, inside[going])
        low, high = np.where(roots < 1, (shares, high), (low, shares))
        aims = shares + (1 - roots) * (shares - last) / (roots - last_roots)
        is_sound = (low < aims) & (aims < np.minimum(high, 4 * shares))
        aims = np.where(is_sound, aims, np.minimum((low + high) / 2, 4 * shares))
        last, last_roots, aims = shares, roots.copy(), np.minimum(aims, furthest)
        shares = np.where(np.isin(range(len(arms)), going) & (np.abs(roots - 1) > 1e-4), aims, shares)
        if not len(going := np.flatnonzero(np.abs(shares - last) > 1e-3 * last)):
            break
    return np.where(low < furthest, starts + shares * arms[held], ends).reshape(2, -1).T
