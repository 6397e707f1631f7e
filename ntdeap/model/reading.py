"""How a model reads a table: its columns in words, the cells that deserve a note, and the true targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, count_of
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import InputRule, by_column, naming_only
from ntdeap.tables.remarks import blank_cells, cells_remark, listed, shortened
from ntdeap.tables.spelling import plainest
from ntdeap.tables.table import Table
from ntdeap.tables.targets import read_classes

RANGE_MARGIN = 0.25  # a value is well outside a range when it is this share of the range beyond an end


def stored(model: Model, key: str, kind: type, section: str = "fit") -> Any:
    """What a fit stored, or an empty one: the model file does not vouch for the shape of a section."""
    record = model.sections.get(section)
    value = record.get(key) if isinstance(record, dict) else None
    return value if isinstance(value, kind) else kind()


def describe_inputs(model: Model) -> dict[str, str]:
    """How the model reads each of its columns, and the range that it learnt from."""
    lines, read = {}, model.read_inputs
    shown = naming_only(model.rules, read)
    for name, positions in by_column(shown).items():
        first, levels = shown[positions[0]], [_quoted(shown[k].level or "") for k in positions if k in read]
        if first.level is None:
            span = None if model.input_ranges is None else model.input_ranges[:, positions[0]]
            lines[name] = _describe_number(first, span) + ", and flagged" * (len(positions) > 1)
        elif levels:
            others = _quoted(first.reference[0]) if first.reference else "all others"
            lines[name] = f"levels {listed(levels)}, against {others}"
        else:
            lines[name] = "levels, of which no formula reads any"
    return lines


def _describe_number(rule: InputRule, span: Floats | None) -> str:
    text = {"": "numbers", "%": "percentages, as fractions"}.get(rule.unit, f"numbers in {rule.unit}")
    if span is not None:
        text += f" from {span[0]:.6g} to {span[1]:.6g}"
    return text if rule.fill is None else f"{text}; {rule.fill:.6g} if blank"


def _quoted(level: str) -> str:
    return repr(level[:40]) if level else "blank"


def prediction_remarks(table: Table, model: Model, outputs: Floats) -> list[str]:
    """Where the rule stood in for a cell, a number lies well outside its range, or an output is undefined."""
    remarks, positions = [], by_column(model.rules)
    for name in model.used_columns:
        rules = [model.rules[k] for k in positions[name]]
        if rules[0].level is not None:
            remarks += _unseen_levels(table, rules)
            continue
        remarks += blank_cells(table, rules[0])
        if model.input_ranges is not None:
            remarks += _far_cells(table, rules[0], *model.input_ranges[:, positions[name][0]])
    remarks = shortened(remarks)
    if not np.isfinite(outputs).all():
        undefined = np.flatnonzero(~np.isfinite(outputs).all(axis=1))
        rows = listed([table.row_numbers[at] for at in undefined])
        remarks.append(f"the formula is undefined in {count_of(len(undefined), 'row')}: {rows}")
    return remarks


def _far_cells(table: Table, rule: InputRule, low: float, high: float) -> list[str]:
    values, margin = table.numbers(rule.column, rule.spellings), RANGE_MARGIN * (high - low)
    far = (values < low - margin) | (values > high + margin)
    return cells_remark(table, rule.column, far, f"well outside the training range, {low:.6g} to {high:.6g}")


def _unseen_levels(table: Table, rules: Sequence[InputRule]) -> list[str]:
    name, reference = rules[0].column, rules[0].reference
    # A spelling near a level that must match exactly is not thereby the reference.
    near = set(map(plainest, reference)) - {plainest(rule.level or "") for rule in rules}
    exact, texts = {*reference, *(f"{text}.0" for text in reference)}, table.texts(name)[0]
    unseen = [
        text not in exact and plainest(text) not in near and not any(rule.matches(text) for rule in rules)
        for text in texts
    ]
    cells = np.array(unseen)[codes := table.distinct(name)[0]]
    if not cells.any():
        return []
    taken = _quoted(reference[0]) if len(reference) == 1 else "none of the levels in the formula"
    example = _quoted(texts[codes[cells.argmax()]])
    which = "unseen" if reference else "unused or unseen"  # a model's file does not name the unused ones
    return cells_remark(table, name, cells, f"with an {which} level such as {example}, taken as {taken}")


def actual_values(table: Table, model: Model, target: str | None = None) -> NDArray[Any]:
    """What `model.predict(table)` should give, with NaN or None where the table's target is blank.

    `target` names the column of a model with one target, where it is not the one that the model recorded.
    """
    recorded = list(map(str, stored(model, "targets", list)))
    names = [target] if target else recorded or model.output_names
    if model.classes and not (target or recorded) and names[0] not in table.names:
        raise NtdeapError("the model does not record which column holds its classes; name it with --target")
    if not model.classes:
        marks = next((rule.spellings for rule in model.rules if rule.level is None), ())
        values = np.column_stack([table.numbers(name, marks) for name in names])
        return values[:, 0] if len(names) == 1 else values
    codes, labels = read_classes(table, names[0])
    known = {plainest(str(label)): label for label in model.classes} | {str(k): k for k in model.classes}
    found = (known.get(str(label), known.get(plainest(str(label)), label)) for label in labels)
    return np.array([*found, None], dtype=object)[codes]
