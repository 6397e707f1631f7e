"""What a fit is checked for, what its file records of that, and the sentences that report it."""

import itertools
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Evaluation, evaluate
from ntdeap.algebra.intervals import everywhere
from ntdeap.core.problem import Floats, Problem, ranges_of
from ntdeap.core.whole_loss import WholeLoss
from ntdeap.export.text import printable
from ntdeap.knowledge.constraints import is_finite
from ntdeap.model import reading
from ntdeap.model.fitted import Model
from ntdeap.tables.remarks import listed
from ntdeap.templates.losses import least_squares
from ntdeap.templates.template import Template

SECTION = "knowledge"
COMPARED = "chi2", "dof", "aic", "bic", "weight"
BADLY = 2.0  # times a straight line's loss
SURPRISE = 0.01  # the chance of a χ², below which the fit and the error bars disagree
COSTLY = 1.1  # a training loss this many times the unconstrained one is worth a warning
POLE_BOXES = 2_000

stored = partial(reading.stored, section=SECTION)


def stored_keys(model: Model) -> set[str]:
    return set(record) if isinstance(record := model.sections.get(SECTION), dict) else set()


def describe_claims(monotonic: Mapping[str, Any], positive: bool) -> str:
    claims = [f"never {'falls' if way == 1 else 'rises'} as {x!r} rises" for x, way in monotonic.items()]
    return " and ".join(claims + ["is never negative"] * positive)


def notes(model: Model) -> list[str]:
    """What was given, and then the `cautions`."""
    lines = []
    if template := stored(model, "template", str):
        lines += [f"Template: {printable(' '.join(line.split()))}" for line in template.strip().splitlines()]
    if claims := describe_claims(stored(model, "monotonic", dict), stored(model, "positive", bool)):
        lines.append(f"The formula {claims}. This is proved for all inputs within the training ranges.")
    return lines + cautions(model)


def cautions(model: Model) -> list[str]:
    """What a user should know before relying on the model."""
    lines = []
    error, free_error = stored(model, "error", float), stored(model, "unconstrained_error", float)
    if "unconstrained_error" in stored_keys(model) and error > COSTLY * free_error:
        lines.append(
            f"The constraints cost accuracy: the training {model.loss.label} is {error:.4g} with them and "
            f"{free_error:.4g} without. The rows may contradict them."
        )
    if place := stored(model, "undefined_near", dict):
        cells = ", ".join(f"{printable(name)} = {x:.4g}" for name, x in place.items() if isinstance(x, float))
        lines.append(f"The formula may have a pole or be undefined within the training ranges, near {cells}.")
    if 0 < BADLY * (line_error := stored(model, "line_error", float)) < (free_error or error):
        figures = f"its training {model.loss.label} is {line_error:.4g}, against {error:.4g}"
        lines.append(f"A straight line fits far better: {figures}. Check the template.")
    if resting := [printable(str(name)) for name in stored(model, "on_bound", list)]:
        lines.append(f"On a bound, beyond which the rows would fit better: {listed(resting)}.")
    if isinstance(model.loss, WholeLoss):  # which gives no standard errors at all
        return lines
    typed = [c for c in model.constants if c.name in stored(model, "constants", list) and "[" not in c.name]
    levels = itertools.chain(*model.statement.by_group.values()) if model.statement else ()
    if loose := [printable(c.name) for c in (*typed, *levels) if math.isinf(c.std_error)]:
        return [*lines, f"The rows do not determine {listed(loose, 20)}: other values fit them as well."]
    for twin in [twin for twin in stored(model, "twins", list) if isinstance(twin, list)][:1]:
        pairs = [(c, x) for c, x in zip(model.constants, twin, strict=False) if isinstance(x, float)]
        moved = [f"{c.name} = {x:.4g}" for c, x in pairs if not math.isclose(c.value, x, rel_tol=1e-5)]
        lines.append(f"A twin gives the very same curve, with {', '.join(moved)}. A bound can rule one out.")
    return lines


def describe_error_bars(model: Model) -> list[str]:
    """Whether the fit is as good as the error bars allow, if there were any."""
    if (chance := model.statement.statistics.get("p_value") if model.statement else None) is None:
        return []
    if chance < SURPRISE:
        verdict = "worse than the error bars allow: the form is wrong or the bars are too small, and so then "
        verdict += "are the standard errors"
    else:
        verdict = "as good as the error bars allow"
        verdict += ", and so much better that they may be too large" * (chance > 1 - SURPRISE)
    return [f"The fit is {verdict}. The chance of a larger χ² is {chance:.2g}."]


def comparison_of(model: Model) -> list[dict[str, Any]]:
    """A row for each of several templates, the best first, with its text and the figures `COMPARED`."""
    rows = [row for row in stored(model, "comparison", list) if isinstance(row, dict)]
    figures = [{k: row[k] for k in COMPARED if isinstance(row.get(k), int | float)} for row in rows]
    return [{"template": str(row.get("template")), **found} for row, found in zip(rows, figures, strict=True)]


def findings(
    template: Template, values: Floats, error: float, problem: Problem, levels: list[str]
) -> dict[str, Any]:
    """What the report may have to warn of."""
    found: dict[str, Any] = {"error": error, "on_bound": []}
    for position, *ends in template.limits:
        stem, resting = template.constants[position].partition("[")[0], np.isin(values[..., position], ends)
        names = [f"{stem}[{level}]" for level in levels] if position in template.own else [stem]
        found["on_bound"] += itertools.compress(names, resting.flat)
    if not template.own:
        found["undefined_near"] = _undefined_near(template.explicit, values[None], problem)
    if not problem.loss.classifies and values.size and problem.n_rows > 2 * (len(template.inputs) + 1):
        inputs = problem.X[:, template.inputs]
        basis = np.vstack([np.ones(problem.n_rows), (inputs - inputs.mean(axis=0)).T])
        line = (least_squares(basis[None], problem.weights, problem.targets.T) @ basis).T
        line_error = max(problem.error(line), problem.error(problem.targets * (1 + 1e-7)))
        found |= {"line_error": line_error} if line_error < error else {}
    return found


def _undefined_near(template: Template, values: Floats, problem: Problem) -> dict[str, float]:
    """A point within the training ranges near which the formula cannot be shown to be finite, if any."""
    terms, inputs = template.terms, template.inputs

    def holds(boxes: Any) -> Any:
        return np.ravel(is_finite(sum(Evaluation(boxes, values)(term)[0] for term in terms)))

    def sizes(points: Floats) -> Floats:
        found = np.abs(evaluate(terms, points, values)[0]).reshape(len(terms), -1).max(axis=0)
        return np.where(np.isnan(found), np.inf, found)

    verdict = everywhere(holds, lambda at: np.isinf(sizes(at)), ranges_of(problem.X), POLE_BOXES, inputs)
    if verdict.proved:
        return {}
    return {problem.input_names[k]: float(verdict.points[sizes(verdict.points).argmax(), k]) for k in inputs}
