"""The fit of a formula's constants under constraints, by exchange: each counterexample joins the next fit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.algebra.expression import evaluate
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.fitting.surgeon import inverse_root
from ntdeap.knowledge.candidates import Candidate
from ntdeap.knowledge.constraints import Claim, Constraints
from ntdeap.templates.losses import Losses

# A claim that is only just kept is hard to prove, so the margin grows by these shares of the worst breach.
MARGINS = (1e-9, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3)
QUICK_MARGINS = (1e-2, 0.1, 0.3)  # for the formulas of a search
NEW_POINTS = 12  # for each claim in each round
MENDED = 6  # candidates that are fitted under the constraints, once one has kept them


def best_within(
    constraints: Constraints, candidates: Sequence[Candidate], problem: Problem, thorough: bool = True
) -> Candidate | None:
    """The best of the candidates, with nearby constants that provably keep every claim; if there are any."""
    best, longest = None, math.inf
    for place, candidate in enumerate(candidates):
        if (place < MENDED or not best) and (
            found := _mended(candidate, constraints, problem, longest, thorough)
        ):
            best, longest = found, found.length(problem)
    return best


def _mended(
    candidate: Candidate, constraints: Constraints, problem: Problem, longest: float, thorough: bool
) -> Candidate | None:
    """None unless its description length stays below `longest`."""
    (template, values), losses = candidate, Losses(candidate.template, problem)
    points, breaches = (
        dict.fromkeys(constraints.claims, constraints.box[:0]),
        dict.fromkeys(constraints.claims, 0.0),
    )
    for share in *(MARGINS if thorough else QUICK_MARGINS), 0:
        if not Candidate(template, values).length(problem) < longest:
            break
        if not (found := constraints.doubts(losses.terms, values, thorough)):
            plain = _with_zeros(constraints, losses, values) if any(breaches.values()) else None
            is_kept = plain is not None and not constraints.doubts(losses.terms, plain, thorough)
            return Candidate(template, plain if is_kept else values)
        for claim, failed in found.items():
            worst = constraints.margins(claim, failed, losses.terms, values)[0].min(axis=0)
            order = np.argsort(worst)[: np.isfinite(worst).sum()]
            spread = order[:: max(len(order) // NEW_POINTS, 1)]
            points[claim] = np.vstack([points[claim], failed[np.union1d(order[:NEW_POINTS], spread)]])
            breaches[claim] = max(breaches[claim], -np.min(worst[order], initial=0))
        if not (share and len(values) and any(breaches.values())):
            break
        floors = {claim: (at, share * breaches[claim]) for claim, at in points.items() if len(at)}
        values = _least_loss(constraints, losses, values, floors, 40 if thorough else 15)
    return None


def _with_zeros(constraints: Constraints, losses: Losses, values: Floats) -> Any:
    """With 0 for each constant that only the margin keeps from it; None if there is none."""
    outputs, slopes = evaluate(losses.terms, constraints.probes, values[None], range(len(values)))
    effects = np.abs(values * np.abs(slopes[0]).max(axis=1))
    plain = losses.bounded(np.where(effects < 1e-5 * np.abs(outputs).max(), 0, values))
    before, after = losses.costs(np.array([values, plain]))
    return plain if (plain != values).any() and after <= before * (1 + 1e-6) else None


@np.errstate(all="ignore")
def _least_loss(
    constraints: Constraints,
    losses: Losses,
    start: Floats,
    floors: dict[Claim, tuple[Floats, float]],
    steps: int,
) -> Floats:
    """Sequential quadratic programming, in coordinates where the loss's curvature is 1 in every direction.

    `floors` has each claim's points, and the margin that it is to have at them.
    """
    from scipy.optimize import LinearConstraint, minimize

    near, slopes, origin = losses.squares(start), losses.systems(start[None])[0, :, :-1], 0 * start
    unit = max(float(near.weights @ (near.y - np.average(near.y, weights=near.weights)) ** 2), 1e-300)
    basis = inverse_root(slopes.T @ slopes, 1e-8) * np.sqrt(unit / 2)

    def margins(step: Floats, wanted: Any = ()) -> Floats:
        values = start + basis @ step
        found = [constraints.margins(c, at, losses.terms, values, wanted) for c, (at, _) in floors.items()]
        return np.concatenate(found, axis=2).reshape(1 + len(wanted), -1)

    def margin_slopes(step: Floats) -> Floats:
        return margins(step, range(len(start)))[1:].T @ basis

    def cost(step: Floats) -> float:
        return min(float(losses.costs((start + basis @ step)[None])[0]) / unit, 1e100)

    def gradient(step: Floats) -> Floats:
        (system,) = losses.systems((start + basis @ step)[None])
        return -2 * system[:, -1] @ system[:, :-1] @ basis / unit

    least = np.tile([floor for at, floor in floors.values() for _ in at], len(losses.terms))
    lengths = np.linalg.norm(margin_slopes(origin), axis=1)
    rows = np.flatnonzero(lengths > 0)  # the constants cannot move the others
    limits = {
        "type": "ineq",
        "fun": lambda step: np.nan_to_num(((margins(step)[0] - least) / lengths)[rows], nan=-1e6),
        "jac": lambda step: margin_slopes(step)[rows] / lengths[rows, None],
    }
    conditions: list[Any] = [limits] * bool(len(rows))
    if losses.bounds is not None:
        ends = (losses.bounds - start) / (norms := np.linalg.norm(basis, axis=1))
        kept = np.isfinite(ends).any(axis=0)
        conditions.append(LinearConstraint((basis / norms[:, None])[kept], *ends[:, kept]))
    options, jacobian = {"maxiter": steps, "ftol": 1e-13}, gradient if losses.loss.slope else None
    step = minimize(cost, origin, (), "SLSQP", jacobian, constraints=conditions, options=options).x
    return losses.bounded(start + basis @ step if cost(step) < 1e100 else start)
