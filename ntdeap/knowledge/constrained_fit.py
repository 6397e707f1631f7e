"""The fit of a formula's constants under constraints, by exchange: each counterexample joins the next fit."""

from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.algebra.intervals import Verdict
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.knowledge.candidates import Candidate, description_length
from ntdeap.knowledge.constraints import BOXES, Claim, Constraints
from ntdeap.knowledge.factored import factored_slope
from ntdeap.templates.fit import Losses

# A claim that is only just kept is hard to prove, so the margin grows by these shares of the worst breach.
MARGINS = (1e-9, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3)
NEW_POINTS = 12  # for each claim in each round
QUICK_MARGINS, QUICK_BOXES = (1e-2, 0.1, 0.3), 3_000  # for the many formulas of a search


def doubts(
    constraints: Constraints,
    terms: tuple[Expression, ...],
    values: Floats,
    thorough: bool = True,
) -> dict[Claim, Verdict]:
    """The claims that are not proved. If one is refuted, the others have only a short try."""
    found: dict[Claim, Verdict] = {}
    budget = BOXES if thorough else QUICK_BOXES
    for claim in constraints.claims:
        for term in terms:
            verdict = constraints.prove(claim, term, values, budget // 20 if found else budget)
            if thorough and not (verdict.proved or verdict.refuted or found) and claim.input is not None:
                slope = factored_slope(term, values, claim.input)
                verdict = constraints.prove(claim, term, values, budget, slope) if slope else verdict
            if not verdict.proved:
                found[claim] = verdict
    return found


def mended(
    candidate: Candidate, constraints: Constraints, problem: Problem, longest: float, thorough: bool = True
) -> Candidate | None:
    """With the best nearby constants that provably keep every claim.

    None if there are none whose description length is below `longest`.
    """
    losses, values = (
        Losses.of(candidate.template.terms, problem, bounds=candidate.template.bounds),
        candidate.values,
    )
    points = dict.fromkeys(constraints.claims, constraints.box[:0])
    breaches = dict.fromkeys(constraints.claims, 0.0)
    for share in *(MARGINS if thorough else QUICK_MARGINS), 0:
        if not description_length(candidate._replace(values=values), problem) < longest:
            break
        if not (found := doubts(constraints, losses.terms, values, thorough)):
            values = _with_zeros(constraints, losses, values, thorough) if any(breaches.values()) else values
            return candidate._replace(values=values)
        for claim, verdict in found.items():
            worst = (
                constraints.margins({claim: verdict.points}, losses.terms, values)[0].min(axis=0)
                if len(verdict.points)
                else np.empty(0)
            )
            order = np.argsort(worst)[: np.isfinite(worst).sum()]
            spread = order[:: max(len(order) // NEW_POINTS, 1)]
            points[claim] = np.vstack([points[claim], verdict.points[np.union1d(order[:NEW_POINTS], spread)]])
            breaches[claim] = max(breaches[claim], -np.min(worst[order], initial=0))
        if not (share and len(values) and any(breaches.values())):
            break
        floors = share * np.repeat(list(breaches.values()), [len(at) for at in points.values()])
        values = _least_loss(constraints, losses, values, points, floors, 40 if thorough else 15)
    return None


def _with_zeros(constraints: Constraints, losses: Losses, values: Floats, thorough: bool) -> Floats:
    """A constant that only the margin keeps from 0 becomes 0."""
    outputs, slopes = evaluate(losses.terms, constraints.probes, values[None], range(len(values)))
    effects = np.abs(values * np.abs(slopes[0]).max(axis=1))
    plain = np.where(effects < 1e-5 * np.abs(outputs).max(), 0, values)
    plain = plain if losses.bounds is None else plain.clip(*losses.bounds)
    is_as_good = losses.costs(plain[None])[0] <= losses.costs(values[None])[0] * (1 + 1e-6)
    return (
        plain
        if (plain != values).any() and is_as_good and not doubts(constraints, losses.terms, plain, thorough)
        else values
    )


def _least_loss(
    constraints: Constraints,
    losses: Losses,
    start: Floats,
    points: dict[Claim, Floats],
    floors: Floats,
    iterations: int,
) -> Floats:
    """Sequential quadratic programming, in coordinates where the loss's curvature is 1 in every direction."""
    from scipy.optimize import LinearConstraint, minimize

    with np.errstate(all="ignore"):
        curvature = losses.parabolas(start[None])[0][0]
        near = losses.squares(losses.outputs(start))
        unit = max(float(near.weights @ (near.y - np.average(near.y, weights=near.weights)) ** 2), 1e-300)
        sizes = np.sqrt(np.where(curvature.diagonal() > 0, curvature.diagonal(), 1))
        strengths, directions = np.linalg.eigh(np.nan_to_num(curvature / np.outer(sizes, sizes)))
        basis = directions / np.sqrt(2 * np.maximum(strengths, 1e-8) / unit) / sizes[:, None]

        def margins(step: Floats, slopes: bool = False) -> Any:
            found = constraints.margins(points, losses.terms, start + basis @ step, slopes)
            return found[1:].reshape(len(start), -1).T @ basis if slopes else (found[0] - floors).ravel()

        def cost(step: Floats) -> float:
            return min(float(losses.costs((start + basis @ step)[None])[0]) / unit, 1e100)

        def gradient(step: Floats) -> Floats:
            return -2 * losses.parabolas((start + basis @ step)[None])[1][0] @ basis / unit

        origin = np.zeros(len(start))
        lengths = np.linalg.norm(margins(origin, True), axis=1)
        rows = np.flatnonzero(lengths > 0)  # the constants cannot move the others
        limits = {
            "type": "ineq",
            "fun": lambda step: np.nan_to_num(margins(step)[rows] / lengths[rows], nan=-1e6),
            "jac": lambda step: margins(step, True)[rows] / lengths[rows, None],
        }
        conditions: list[Any] = [limits] * bool(len(rows))
        if losses.bounds is not None:
            ends = (losses.bounds - start) / (norms := np.linalg.norm(basis, axis=1))
            kept = np.isfinite(ends).any(axis=0)
            conditions.append(LinearConstraint((basis / norms[:, None])[kept], *ends[:, kept]))
        options = {"maxiter": iterations, "ftol": 1e-13}
        step = minimize(
            cost,
            origin,
            jac=gradient if losses.loss.slope else None,
            method="SLSQP",
            constraints=conditions,
            options=options,
        ).x
        found = start + basis @ step if cost(step) < 1e100 else start
        return found if losses.bounds is None else found.clip(*losses.bounds)
