"""What a model's file records of the template and the constraints, and the sentences that report it."""

import math
from collections.abc import Mapping
from typing import Any

from ntdeap.core.whole_loss import WholeLoss
from ntdeap.export.text import printable
from ntdeap.model.fitted import Model
from ntdeap.tables.remarks import listed

SECTION = "knowledge"
COMPARED = "chi2", "dof", "aic", "bic", "weight"
BADLY = 2.0  # times a straight line's loss
SURPRISE = 0.01  # the chance of a χ², below which the fit and the error bars disagree
COSTLY = 1.1  # a training loss this many times the unconstrained one is worth a warning


def stored(model: Model, key: str, kind: type) -> Any:
    """What the fit stored, or an empty one: the model file does not vouch for the shape of a section."""
    record = model.sections.get(SECTION)
    value = record.get(key) if isinstance(record, dict) else None
    return value if isinstance(value, kind) else kind()


def describe_claims(monotonic: Mapping[str, Any], positive: bool) -> str:
    claims = [
        f"never {'falls' if way == 1 else 'rises'} as {name!r} rises" for name, way in monotonic.items()
    ]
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
    if "line_error" in stored_keys(model) and error > BADLY * stored(model, "line_error", float):
        lines.append(
            f"A straight line fits far better: its training {model.loss.label} is "
            f"{stored(model, 'line_error', float):.4g}, against {error:.4g}. Check the template."
        )
    if resting := [printable(str(name)) for name in stored(model, "on_bound", list)]:
        lines.append(f"On a bound, beyond which the rows would fit better: {listed(resting)}.")
    own = [name for name in stored(model, "constants", list) if "[" not in str(name)]
    if isinstance(model.loss, WholeLoss):  # which gives no standard errors at all
        return lines
    statement = model.statement
    levels = [c for row in statement.by_group.values() for c in row] if statement else []
    if loose := [
        c.name for c in (*(c for c in model.constants if c.name in own), *levels) if math.isinf(c.std_error)
    ]:
        names = listed(list(map(printable, loose)), 20)
        return [*lines, f"The rows do not determine {names}: other values fit them as well."]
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
    return [
        {"template": str(row.get("template"))}
        | {k: row[k] for k in COMPARED if isinstance(row.get(k), int | float)}
        for row in rows
    ]


def stored_keys(model: Model) -> set[str]:
    record = model.sections.get(SECTION)
    return set(record) if isinstance(record, dict) else set()
