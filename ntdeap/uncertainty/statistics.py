"""How good a fit is, and profile intervals for its constants."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.fitting.marquardt import descend
from ntdeap.templates.fit import Losses, refined
from ntdeap.templates.links import restored, transformed
from ntdeap.templates.starts import linear_constants
from ntdeap.templates.template import Template
from ntdeap.uncertainty.covariance import Linearisation

LEVEL = 0.95  # of a profile interval
LOPSIDED = 0.1  # the share by which an arm must differ from the symmetric one
DOUBLINGS = 10  # of an arm, after which it counts as endless


def statistics_of(
    problem: Problem, outputs: Floats, count: int, sigma: float | None, template: Template
) -> dict[str, float]:
    """Of a fit with `count` constants. `sigma` is the error bar of a row of weight 1, if that is known."""
    loss, y = problem.loss, problem.targets
    weights = np.ones(len(y)) if problem.row_weights is None else problem.row_weights
    total = float(weights @ loss.by_row(outputs, y)) * (2 if loss.classifies else y.shape[1])
    size = len(y) if loss.classifies else y.size
    found = {"chi2": total / (sigma or 1) ** 2, "dof": size - count}
    if sigma and size > count:
        found["p_value"] = float(special.chdtrc(size - count, found["chi2"]))
    if size <= count and not sigma:  # nothing is left to show the noise
        return found
    with np.errstate(all="ignore"):
        misfit = _misfit(problem, outputs, weights, total, sigma)
        if template.left:  # so that it is the likelihood of the target itself, as other templates' is
            targets = restored(template.left, problem.X, y.T)[0]
            misfit -= 2 * np.log(np.abs(transformed(template.left, problem.X, targets)[1])).sum()
    found |= {"aic": misfit + 2 * count, "bic": misfit + math.log(size) * count}
    return {
        key: value if key == "dof" else float(value) for key, value in found.items() if math.isfinite(value)
    }


def _misfit(problem: Problem, outputs: Floats, weights: Floats, total: float, sigma: float | None) -> float:
    """Minus twice the log likelihood, given the deviance `total`; NaN for a loss that stands for none."""
    y, column = problem.targets, weights[:, None]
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


def profiles_of(template: Template, fit: Linearisation, root: Floats, freedom: float) -> dict[str, Floats]:
    """The constants whose profile interval is not the symmetric one, with that interval's ends."""
    losses, best, errors = replace(fit.losses, bounds=template.bounds), fit.constants, fit.std_errors(root)
    is_likelihood = losses.loss.curvature or (losses.loss.classifies and not np.ptp(losses.weights))
    if not (is_likelihood and np.isfinite(errors).all() and np.ptp(fit.dispersion) == 0 and errors.all()):
        return {}
    reach, least = special.stdtrit(freedom, (1 + LEVEL) / 2), losses.costs(best[None])[0]
    rise, found = reach**2 * fit.dispersion[0] / 2, {}
    if rise < 1e-16 * (losses.weights @ losses.targets**2).sum() * losses.is_quadratic():  # an exact fit
        return {}
    for k, name in enumerate(template.constants):
        arm = reach * (root[:, k] / errors[k]) @ root  # to the end of its symmetric interval
        ends = best + np.array([-arm, arm])
        with np.errstate(all="ignore"):
            is_even = (np.abs(np.sqrt((losses.costs(ends) - least) / rise) - 1) < LOPSIDED / 2).all()
            if not is_even or (losses.bounds is not None and (ends != ends.clip(*losses.bounds)).any()):
                ends = np.array([_profile_end(losses, best, k, way * arm, least, rise) for way in (-1, 1)])
                if np.abs(np.abs(ends - best[k]) / arm[k] - 1).max() > LOPSIDED:
                    found[name] = ends
    return found


def _profile_end(losses: Losses, best: Floats, k: int, arm: Floats, least: float, rise: float) -> float:
    """Where constant k makes the loss `rise` above the `least`, while the others are refitted."""
    from scipy.optimize import brentq

    held, is_quadratic = np.arange(len(best)) == k, losses.is_quadratic()
    linear = linear_constants(losses.terms, len(best), np.flatnonzero(~held).tolist())
    squares, limits = replace(losses.squares(losses.outputs(best)), linear=linear), (-np.inf, np.inf)
    limits = limits if losses.bounds is None else tuple(losses.bounds[:, k])
    inside, seen = {0.0: best}, {0.0: -1.0}

    def excess(share: float) -> float:
        if share not in seen:
            near = min(inside, key=lambda other: abs(other - share))
            starts = inside[near] + np.array([arm, arm * held]) * (share - near)
            fixed = squares.holding(starts[0], held)
            sets, costs = descend(fixed, descend(fixed, starts, 0)[0][:1], 40, 1e-4 * rise / (least + rise))
            if not is_quadratic:
                sets[0] = refined(replace(losses, bounds=fixed.bounds), sets[0], linear)
                costs = losses.costs(sets[:1])
            seen[share] = min(math.sqrt(max(costs[0] - least, 0) / rise), 1e3) - 1
            inside.update({share: sets[0]} if seen[share] < LOPSIDED else {})
        return seen[share]

    last, furthest = 0.0, (limits[int(arm[k] > 0)] - best[k]) / arm[k]
    for share in np.minimum(2.0 ** np.arange(-1, DOUBLINGS), furthest):
        if excess(share) > 0:
            return best[k] + arm[k] * brentq(excess, last, share, rtol=1e-4, maxiter=10, disp=False)
        last = share
    return limits[int(arm[k] > 0)]
