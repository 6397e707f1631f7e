"""What a user should be told of how a table was read, in the same words for commands and estimators."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ntdeap.errors import count_of
from ntdeap.tables.columns import InputRule, by_column
from ntdeap.tables.kinds import may_identify
from ntdeap.tables.sentinels import nines_in
from ntdeap.tables.spelling import PERCENT
from ntdeap.tables.table import Table


def listed(items: Sequence[object], most: int = 6) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def training_remarks(table: Table, rules: Sequence[InputRule]) -> list[str]:
    """Where a training cell was not taken as it stands."""
    remarks = []
    for name, positions in by_column(rules).items():
        if (rule := rules[positions[0]]).level is not None:
            remarks += joined_spellings(table, name)
            continue
        remarks += blank_cells(table, rule) + doubtful_nines(table, name)
        if may_identify(name, table.numbers(name, rule.spellings)):
            remedy = "give --ignore" if table.is_file else "drop it"
            remarks.append(f"took column {name!r} as a quantity; if it holds identifiers, {remedy}")
    return shortened(remarks)


def joined_spellings(table: Table, name: str) -> list[str]:
    joined = [
        f"{text!r} as {level.name!r}"
        for level in table.found_levels(name)
        for text in level.typed
        if text.removesuffix(".0") != level.name.removesuffix(".0")
    ]
    return [f"column {name!r} has stray spellings: took {listed(joined, 3)}"] if joined else []


def blank_cells(table: Table, rule: InputRule) -> list[str]:
    blank = np.isnan(table.numbers(rule.column, rule.spellings))
    return cells_remark(table, rule.column, blank, f"blank, taken as {rule.fill or 0:.6g}")


def doubtful_nines(table: Table, name: str) -> list[str]:
    """A number like 9999, far from the rest of its column, may be a reading or a blank."""
    values, remarks = table.numbers(name), []
    for mark in nines_in(values, -1) + nines_in(values, 1):
        remedy = f"; if it is one, give --blank {mark}" * table.is_file
        what = f"of {mark}, taken as a number and not a blank{remedy}"
        remarks += cells_remark(table, name, values == float(mark), what)
    return remarks


def fraction_remarks(table: Table, targets: Iterable[str]) -> list[str]:
    percentages = (name for name in targets if table.unit(name) == PERCENT)
    return [f"{name!r} holds percentages, so results are fractions: 0.15 is 15%" for name in percentages]


def cells_remark(table: Table, name: str, cells: NDArray[np.bool_], what: str) -> list[str]:
    if not cells.any():
        return []
    first = table.row_numbers[cells.argmax()]
    return [f"column {name!r} has {count_of(cells.sum(), 'cell')} {what} (the first is in row {first})"]


def shortened(remarks: Iterable[str], most: int = 20) -> list[str]:
    remarks = list(remarks)
    return remarks[:most] + [f"and likewise {len(remarks) - most:,} more"] * (len(remarks) > most)
