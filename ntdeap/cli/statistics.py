"""What the report says of a fit as a paper would need it: its goodness, its experiments and its rivals."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ntdeap.cli.sections import Section
from ntdeap.export.text import printable
from ntdeap.files.json_checks import LIST, checked
from ntdeap.knowledge.report import COMPARED, comparison_of, describe_error_bars, stored_keys
from ntdeap.model.fitted import Model
from ntdeap.model.rivalry import stored_rivals
from ntdeap.model.statement import Constant, Statement
from ntdeap.uncertainty.derived import derived

CORRELATED = 0.5  # weaker correlations are not listed
MOST_PAIRS, MOST_LEVELS, MOST_RIVALS = 10, 100, 8
_NAMES = {"chi2": "χ²", "dof": "degrees of freedom", "aic": "AIC", "bic": "BIC"}


def statistics_sections(model: Model, quantities: Sequence[str] = ()) -> list[Section]:
    """Those that have anything to say."""
    if not (statement := model.statement):
        return []
    found = [_units(model), _rivals(model), _experiments(statement), _derived(statement, quantities)]
    if "error" in stored_keys(model) or "p_value" in statement.statistics:
        found += _goodness(model, statement), _profiles(statement), _correlations(statement), _compared(model)
    return [section for section in found if section.rows or section.lines]


def summarise_statistics(model: Model, quantities: Sequence[str] = ()) -> dict[str, Any]:
    """The same for `--json`, which has null for what is infinite."""
    if not (statement := model.statement):
        return {}

    def entries(constants: Any) -> dict[str, Any]:
        return {c.name: {"value": _finite(c.value), "std_error": _finite(c.std_error)} for c in constants}

    return {
        "statistics": statement.statistics,
        "units": model.units,
        "by_group": {level: entries(constants) for level, constants in statement.by_group.items()},
        "profiles": {name: list(map(_finite, ends)) for name, ends in statement.profiles.items()},
        "correlations": [list(map(_finite, row)) for row in statement.correlations],
        "derived": entries(c for text in quantities for c in derived(statement, text)),
        "comparison": comparison_of(model),
        "rivals": dict(zip(("forms", "partings"), stored_rivals(model.sections), strict=True)),
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _cell(constant: Constant) -> str:
    return " ± ".join(constant.texts()) if math.isfinite(constant.value) else "undefined"


def _units(model: Model) -> Section:
    if not (units := model.units):
        return Section("")
    rows = [(c.name, _cell(c), printable(units.get(c.name.partition("[")[0], ""))) for c in model.constants]
    columns = *model.output_names, *model.used_columns
    rows += [(printable(name), "", printable(units.get(name, "?"))) for name in columns]
    faults = checked(model.sections["units"].get("faults", []), LIST, "the units' faults")
    causes = (printable(str(fault).partition(";")[0]) for fault in faults[:3])
    lines = [f"The formula holds only in these units: {cause}." for cause in causes]
    return Section("Units", rows, "<><", lines)


def _experiments(statement: Statement) -> Section:
    if not statement.groups:
        return Section("")
    own, levels = [statement.constants[k] for k in statement.groups.own], statement.by_group
    rows = [(printable(statement.groups.column), *(c.name.partition("[")[0] for c in own))]
    rows += [(printable(level), *map(_cell, row)) for level, row in list(levels.items())[:MOST_LEVELS]]
    lines = [f"and {len(levels) - MOST_LEVELS:,} more, which --json lists"] * (len(levels) > MOST_LEVELS)
    lines.append("A new level gets the median, and the scatter between the levels as its error.")
    rows.append(("(new)", *map(_cell, own)))
    return Section("Constants by experiment", rows, "<" + ">" * len(own), lines)


def _derived(statement: Statement, quantities: Sequence[str]) -> Section:
    rows = [(printable(c.name), _cell(c)) for text in quantities for c in derived(statement, text)]
    return Section("Derived quantities", rows, "<>")


def _goodness(model: Model, statement: Statement) -> Section:
    found = statement.statistics
    total = "residual sum of squares" if model.loss.name == "squared" else "deviance"
    names = _NAMES if "p_value" in found else _NAMES | {"chi2": total if "aic" in found else "summed loss"}
    rows = [(name, f"{found[key]:.7g}") for key, name in names.items() if key in found]
    return Section("Goodness of fit", rows, "<>", describe_error_bars(model))


def _profiles(statement: Statement) -> Section:
    rows = [(printable(name), *(f"{end:.4g}" for end in ends)) for name, ends in statement.profiles.items()]
    return Section("Lopsided errors (95% profile intervals)", rows and [("", "from", "to"), *rows], "<>>")


def _correlations(statement: Statement) -> Section:
    matrix, names = statement.correlations, [constant.name for constant in statement.constants]
    pairs = [pair for pair in itertools.combinations(range(len(names)), 2) if abs(matrix[pair]) >= CORRELATED]
    pairs = sorted(pairs, key=lambda pair: -abs(matrix[pair]))[:MOST_PAIRS]
    rows = [(names[a], names[b], f"{matrix[a, b]:.4f}") for a, b in pairs]
    return Section("Strongest correlations", rows, "<<>")


def _compared(model: Model) -> Section:
    rows = []
    for row in comparison_of(model):
        cells = (f"{row[key]:.{2 if key == 'weight' else 6}g}" if key in row else None for key in COMPARED)
        rows.append((*cells, printable(row["template"])))
    heading = "χ²", "freedom", "AIC", "BIC", "weight", "template"
    lines = ["The first is the model. A weight is that template's share of the evidence, by AIC."]
    return Section("Templates compared", [heading, *rows], ">>>>><", lines) if rows else Section("")


def _rivals(model: Model) -> Section:
    (forms, partings), rows = stored_rivals(model.sections), []
    for form in forms[:MOST_RIVALS]:
        text = printable(form["formula"]) + "  (chosen)" * form["chosen"]
        rows.append((f"{form['probability']:.1%}", str(form["n_weights"]), text))
    lines = [f"{len(forms) - len(rows)} less likely ones are not listed."] * (len(forms) > len(rows))
    for parting in partings:
        place, low, high = (f"{parting[key]:.3g}" for key in ("at", "low", "high"))
        name = printable(parting["input"])
        lines.append(f"They part at {name} = {place}, from {low} to {high}: measure there.")
    table = [("probability", "weights", "formula"), *rows]
    return Section("Forms that the rows allow", table, ">><", lines) if rows else Section("")
