"""Learning the column rule from a training table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.tables.columns import InputRule
from ntdeap.tables.counters import RANKS, holds_ranks
from ntdeap.tables.kinds import NUMBER, TEXT, kind_of
from ntdeap.tables.levels import Level
from ntdeap.tables.table import Table

MAX_LEVELS = 50  # of one column that are inputs
MAX_KNOWN_LEVELS = 1_000  # of one column; rarer ones count as unseen
# Each level is a whole column of floats to the search, so a large table has room for only so many.
LEVEL_CELLS, FEWEST_LEVELS, MOST_LEVELS = 8_000_000, 40, 20_000


def learn_rules(
    table: Table,
    names: Sequence[str],
    rows: Any = slice(None),
    as_text: Collection[str] = (),
    as_number: Collection[str] = (),
    y: Floats | None = None,
) -> tuple[tuple[InputRule, ...], dict[str, str]]:
    """The inputs that the named columns give, and what each column that is left out holds.

    Fills and levels come from `rows` alone. Where there are too many levels for all to be inputs, the
    targets `y` of those rows decide which are. They also show a column that only ranks them.
    """
    kinds = {
        name: TEXT if name in as_text else NUMBER if name in as_number else kind_of(table, name)
        for name in names
    }
    levels = {name: _commonest_levels(table, name, rows) for name, kind in kinds.items() if kind == TEXT}
    chosen = _within_room(table, {name: _as_inputs(found) for name, found in levels.items()}, rows, y)
    rules: list[InputRule] = []
    for name, kind in kinds.items():
        if kind == NUMBER:
            rules.append(_number_rule(table, name, rows))
        elif kind == TEXT:
            rules += _level_rules(name, levels[name], chosen[name])
    left_out = {name: kind for name, kind in kinds.items() if kind not in (NUMBER, TEXT)}
    for rule in list(rules):
        if y is not None and rule.column not in as_number and holds_ranks(table, rule, rules, rows, y):
            rules.remove(rule)
            left_out[rule.column] = RANKS
    if not rules:
        reasons = f": it left out {describe_left_out(left_out)}" if left_out else ""
        raise NtdeapError(f"{table.source} has no column that can be an input{reasons}")
    return tuple(rules), left_out


def describe_left_out(left_out: Mapping[str, str]) -> str:
    return ", ".join(f"{name!r} ({holds})" for name, holds in left_out.items())


def _number_rule(table: Table, name: str, rows: Any) -> InputRule:
    try:
        values = table.numbers(name)[rows]
    except NtdeapError as error:
        remedy = "--text reads the column as levels" if table.is_file else "as a category it would be levels"
        raise NtdeapError(f"{error} ({remedy})") from None
    known = values[~np.isnan(values)]
    fill = float(np.median(known, overwrite_input=True)) if len(known) else 0.0
    return InputRule(name, fill=fill, spellings=table.blanks, unit=table.unit(name))


def _commonest_levels(table: Table, name: str, rows: Any) -> list[Level]:
    return sorted(table.found_levels(name, rows), key=lambda level: -level.n_rows)[:MAX_KNOWN_LEVELS]


def _as_inputs(levels: list[Level]) -> list[Level]:
    """All but the commonest, which the others are measured from; or, of very many, the commonest."""
    return levels[1:] if 1 < len(levels) <= MAX_LEVELS + 1 else levels[:MAX_LEVELS]


def _within_room(
    table: Table, levels: dict[str, list[Level]], rows: Any, y: Floats | None
) -> dict[str, list[Level]]:
    """Each column's most telling level, and as many more as there is room for."""
    n_rows = len(np.arange(table.n_rows)[rows])
    room = min(max(LEVEL_CELLS // n_rows, FEWEST_LEVELS), MOST_LEVELS)
    if sum(map(len, levels.values())) <= room:
        return levels
    ranked = []
    for name, found in levels.items():
        merits = _merits(table, name, found, rows, y)
        merits[merits.argmax()] = np.inf
        ranked += [(-merit, name, at) for at, merit in enumerate(merits)]
    kept = {(name, at) for _, name, at in sorted(ranked)[: max(room, len(levels))]}
    return {
        name: [level for at, level in enumerate(found) if (name, at) in kept]
        for name, found in levels.items()
    }


def _merits(table: Table, name: str, levels: list[Level], rows: Any, y: Floats | None) -> Floats:
    """How much of the targets' variance each level explains by itself; with no targets, how common it is."""
    counts = np.array([level.n_rows for level in levels], dtype=float)
    if y is None:
        return counts
    positions = {text: at for at, level in enumerate(levels) for text in level.typed}
    codes = np.array([positions.get(text, len(levels)) for text in table.texts(name)[0]])
    codes = codes[table.distinct(name)[0][rows]]
    merits = np.zeros(len(levels))
    for column in y.reshape(len(y), -1).T:
        scaled = (column - column.mean()) / (column.std() or 1)
        merits += np.bincount(codes, scaled, len(levels))[: len(levels)] ** 2
    return np.round(merits / counts / np.maximum(len(y) - counts, 1), 12)  # whatever order the sums took


def _level_rules(name: str, known: list[Level], chosen: list[Level]) -> list[InputRule]:
    rules = [
        InputRule(name, level.name, spellings=level.spellings, match_case=level.stands_apart)
        for level in sorted(chosen, key=lambda level: (level.name.lower(), level.name))
    ]
    inputs = {level.name for level in chosen}
    return [replace(rules[0], reference=tuple(k.name for k in known if k.name not in inputs)), *rules[1:]]
