"""What a user should be told of how a table was read, in the same words for commands and estimators."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import Floats
from ntdeap.errors import count_of
from ntdeap.tables.columns import InputRule, by_column, naming_only
from ntdeap.tables.kinds import may_identify
from ntdeap.tables.levels import plainest
from ntdeap.tables.sentinels import nines_in
from ntdeap.tables.spelling import PERCENT
from ntdeap.tables.table import Table

if TYPE_CHECKING:
    from ntdeap.model.fitted import Model

RANGE_MARGIN = 0.25  # a value is well outside a range when it is this share of the range beyond an end
_LISTED = 6


def listed(items: Sequence[object], most: int = _LISTED) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def describe_inputs(model: "Model") -> dict[str, str]:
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


def training_remarks(table: Table, rules: Sequence[InputRule]) -> list[str]:
    """Where a training cell was not taken as it stands."""
    remarks = []
    for name, positions in by_column(rules).items():
        if rules[positions[0]].level is None:
            remarks += _blank_cells(table, rules[positions[0]]) + _doubts(table, rules[positions[0]])
        else:
            remarks += joined_spellings(table, name)
    return _shortened(remarks)


def joined_spellings(table: Table, name: str) -> list[str]:
    joined = [
        f"{text!r} as {level.name!r}"
        for level in table.found_levels(name)
        for text in level.typed
        if text.removesuffix(".0") != level.name.removesuffix(".0")
    ]
    return [f"column {name!r} has stray spellings: took {listed(joined, 3)}"] if joined else []


def prediction_remarks(table: Table, model: "Model", outputs: Floats) -> list[str]:
    """Where the rule stood in for a cell, a number lies well outside its range, or an output is undefined."""
    remarks, positions = [], by_column(model.rules)
    for name in model.used_columns:
        rules = [model.rules[k] for k in positions[name]]
        if rules[0].level is not None:
            remarks += _unseen_levels(table, rules)
            continue
        remarks += _blank_cells(table, rules[0])
        if model.input_ranges is not None:
            remarks += _far_cells(table, rules[0], *model.input_ranges[:, positions[name][0]])
    remarks = _shortened(remarks)
    if not np.isfinite(outputs).all():
        undefined = np.flatnonzero(~np.isfinite(outputs).all(axis=1))
        rows = listed([table.row_numbers[at] for at in undefined])
        remarks.append(f"the formula is undefined in {count_of(len(undefined), 'row')}: {rows}")
    return remarks


def _blank_cells(table: Table, rule: InputRule) -> list[str]:
    blank = np.isnan(table.numbers(rule.column, rule.spellings))
    return _cells(table, rule.column, blank, f"blank, taken as {rule.fill or 0:.6g}")


def _doubts(table: Table, rule: InputRule) -> list[str]:
    remarks = doubtful_nines(table, rule.column)
    if may_identify(rule.column, table.numbers(rule.column, rule.spellings)):
        remedy = "give --ignore" if table.is_file else "drop it"
        remarks.append(f"took column {rule.column!r} as a quantity; if it holds identifiers, {remedy}")
    return remarks


def doubtful_nines(table: Table, name: str) -> list[str]:
    """A number like 9999, far from the rest of its column, may be a reading or a blank."""
    values, remarks = table.numbers(name), []
    for mark in nines_in(values, -1) + nines_in(values, 1):
        remedy = f"; if it is one, give --blank {mark}" * table.is_file
        remarks += _cells(
            table, name, values == float(mark), f"of {mark}, taken as a number and not a blank{remedy}"
        )
    return remarks


def fraction_remarks(table: Table, targets: Iterable[str]) -> list[str]:
    percentages = (name for name in targets if table.unit(name) == PERCENT)
    return [f"{name!r} holds percentages, so results are fractions: 0.15 is 15%" for name in percentages]


def _far_cells(table: Table, rule: InputRule, low: float, high: float) -> list[str]:
    values, margin = table.numbers(rule.column, rule.spellings), RANGE_MARGIN * (high - low)
    far = (values < low - margin) | (values > high + margin)
    return _cells(table, rule.column, far, f"well outside the training range, {low:.6g} to {high:.6g}")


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
    return _cells(table, name, cells, f"with an {which} level such as {example}, taken as {taken}")


def _cells(table: Table, name: str, cells: NDArray[np.bool_], what: str) -> list[str]:
    if not cells.any():
        return []
    first = table.row_numbers[cells.argmax()]
    return [f"column {name!r} has {count_of(cells.sum(), 'cell')} {what} (the first is in row {first})"]


def _shortened(remarks: Iterable[str], most: int = 20) -> list[str]:
    remarks = list(remarks)
    return remarks[:most] + [f"and likewise {len(remarks) - most:,} more"] * (len(remarks) > most)
