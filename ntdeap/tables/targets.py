"""A table's target column, as numbers or as classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.errors import NtdeapError
from ntdeap.tables.columns import FLAGS
from ntdeap.tables.kinds import DATES, EMPTY, IDENTIFIERS, NUMBER, kind_of_text
from ntdeap.tables.spelling import parse_quantity
from ntdeap.tables.table import Table

MAX_CODED_CLASSES = 20
FEW_CODES, ROWS_A_CODE = 3, 4
_NO_LABELS = {"", "n/a", "#n/a", "<na>", "nan", "?"}  # the marks for a blank that are not also words


def holds_numbers(table: Table, name: str) -> bool:
    dtype = table.cells(name).dtype.kind
    kind = NUMBER if dtype in "fiu" else DATES if dtype in "mM" else kind_of_text(table, name)
    if kind == DATES:
        raise NtdeapError(f"{table.source}: the target {name!r} holds dates; it needs numbers or labels")
    if kind == IDENTIFIERS:  # amounts padded with zeros
        return None not in table.quantities(name)
    is_flag = dtype not in "fiu" and any(text.lower() in FLAGS for text in table.texts(name)[0])
    return kind in (NUMBER, EMPTY) and not is_flag


def holds_classes(table: Table, name: str) -> bool:
    """Text does; so do two whole numbers, and the codes 0, 1, 2, ... or 1, 2, 3, ... unless they thin out."""
    if not holds_numbers(table, name):
        return True
    values = table.numbers(name)
    known = values[~np.isnan(values)]
    counts = np.unique(known, return_counts=True)[1]
    # A count grows rare towards its largest values, as the codes of classes have no reason to.
    thins_out = len(counts) > FEW_CODES and 2 * counts[-(len(counts) // 3) :].mean() < counts.mean()
    return may_be_codes(known) and not thins_out


def may_be_codes(values: NDArray[Any]) -> bool:
    codes = np.unique(values)
    if not 2 <= len(codes) <= min(MAX_CODED_CLASSES, len(values) / ROWS_A_CODE) or (codes % 1).any():
        return False
    return len(codes) == 2 or bool(codes[0] in (0, 1) and (np.diff(codes) == 1).all())


def read_classes(table: Table, name: str) -> tuple[NDArray[np.intp], list[Any]]:
    """Each row's class, -1 where it is blank, and the labels in order. Each has its commonest spelling."""
    codes, levels = table.levels(name)
    filled = [level for level in levels if level.lower() not in {*_NO_LABELS, *table.blanks}]
    numbers = {level: parse_quantity(level, table.decimal) for level in filled if not table.is_blank(level)}
    values = {level: found.value for level, found in numbers.items() if found}
    if len(values) == len(numbers) > 1:
        filled = sorted(values, key=values.__getitem__)
    else:
        filled.sort(key=lambda level: (level.lower(), level))
    positions = {level: position for position, level in enumerate(filled)}
    return np.array([positions.get(level, -1) for level in levels])[codes], _as_labels(filled)


def _as_labels(texts: list[str]) -> list[Any]:
    """Numbers where they would print as they were typed, and else the texts."""
    for kind in int, float:
        try:
            labels = list(map(kind, texts))
        except ValueError:
            continue
        if list(map(str, labels)) == texts and all(abs(label) < 2**53 for label in labels):
            return labels
    return texts
