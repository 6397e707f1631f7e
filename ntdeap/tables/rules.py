"""Learning the column rule from a training table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.tables.columns import InputRule
from ntdeap.tables.dates import FIRST_YEAR, LAST_YEAR
from ntdeap.tables.inputs import encode
from ntdeap.tables.kinds import FEW, NUMBER, TEXT, kind_of, names_an_axis
from ntdeap.tables.sentinels import overloads_in
from ntdeap.tables.spelling import Level
from ntdeap.tables.table import Table

MAX_LEVELS = 50  # of one column that are inputs
MAX_KNOWN_LEVELS = 1_000  # of one column; rarer ones count as unseen
ENOUGH_ROWS = 10  # for a level to have a weight of its own, however large the table
RARE, RANKS = "levels of a few rows each", "the target's ranks"
# Each level is a whole column of floats to the search, so a large table has room for only so many.
LEVEL_CELLS, FEWEST_LEVELS, MOST_LEVELS = 8_000_000, 40, 20_000
ROUGHNESS = 0.25  # sorted random values have about 0.4, and a smooth curve has 0
CHANCE = 0.01
MOST_CELLS = 1_000_000  # of the other inputs, that are compared with a count


def learn_rules(
    table: Table,
    names: Sequence[str],
    rows: Any = slice(None),
    as_text: Collection[str] = (),
    as_number: Collection[str] = (),
    y: Floats | None = None,
    unpooled: Collection[str] = (),
) -> tuple[tuple[InputRule, ...], dict[str, str]]:
    """The inputs that the named columns give, and what each column that is left out holds.

    Fills and levels come from `rows` alone. Where there are too many levels for all to be inputs, the
    targets `y` of those rows decide which are. They also show a column that only ranks them.
    Of a column in `unpooled`, every level but the commonest is an input, up to `MAX_KNOWN_LEVELS`.
    """
    kinds = {
        name: TEXT if name in as_text else NUMBER if name in as_number else kind_of(table, name)
        for name in names
    }
    rows, levels, pooled = np.arange(table.n_rows)[rows], {}, {}
    for name in (name for name, kind in kinds.items() if kind == TEXT):
        levels[name] = sorted(table.found_levels(name, rows), key=lambda it: -it.n_rows)[:MAX_KNOWN_LEVELS]
        if name not in unpooled:
            pooled[name] = _as_inputs(levels[name], len(rows), name in as_text)
    kinds |= {name: RARE for name, found in pooled.items() if not found}
    chosen = {name: found[1:] or found for name, found in levels.items()}
    chosen |= _within_room(table, {name: found for name, found in pooled.items() if found}, rows, y)
    # A few blanks that all fall in one class would earn an endless weight.
    fewest = _enough_rows(len(rows), 2) if y is not None and np.isin(y, (0, 1)).all() else 1
    rules: list[InputRule] = []
    for name, kind in kinds.items():
        if kind == NUMBER:
            rules += _number_rules(table, name, rows, fewest, table.is_file and name in as_number)
        elif kind == TEXT:
            rules += _level_rules(name, levels[name], chosen[name])
    left_out = {name: kind for name, kind in kinds.items() if kind not in (NUMBER, TEXT)}
    for rule in list(rules):
        if y is not None and rule.column not in as_number and _holds_ranks(table, rule, rules, rows, y):
            rules.remove(rule)
            left_out[rule.column] = RANKS
    if not rules:
        reasons = f": it left out {describe_left_out(left_out)}" if left_out else ""
        raise NtdeapError(f"{table.source} has no column that can be an input{reasons}")
    return tuple(replace(rule, **table.origins.get(rule.column, {})) for rule in rules), left_out


def describe_left_out(left_out: Mapping[str, str]) -> str:
    return ", ".join(f"{name!r} ({holds})" for name, holds in left_out.items())


def _number_rules(table: Table, name: str, rows: Any, fewest_blanks: float, as_is: bool) -> list[InputRule]:
    """The number, and a flag for its blanks, so that their effect need not be put on the median."""
    try:
        marks = [] if as_is else overloads_in(table.numbers(name))
        values = table.numbers(name, marks)[rows]
    except NtdeapError as error:
        remedy = "--text reads the column as levels" if table.is_file else "as a category it would be levels"
        raise NtdeapError(f"{error} ({remedy})") from None
    known = values[~np.isnan(values)]
    fill = float(np.median(known, overwrite_input=True)) if len(known) else 0.0
    rule = InputRule(name, fill=fill, spellings=(*table.blanks, *marks), unit=table.unit(name))
    flagged = len(values) > len(values) - len(known) >= fewest_blanks
    return [rule, replace(rule, fill=1.0, flags_blank=True)] if flagged else [rule]


def _enough_rows(n_rows: int, n_levels: int) -> float:
    """Half of an even share is enough in a small table, which may have three rows a treatment."""
    return min(ENOUGH_ROWS, n_rows / n_levels / 2)


def _as_inputs(levels: list[Level], n_rows: int, asked_for: bool) -> list[Level]:
    """The common levels. They are measured from the rare ones, which the commonest joins if those are few."""
    enough = _enough_rows(n_rows, len(levels)) if len(levels) <= MAX_LEVELS + 1 else ENOUGH_ROWS
    if 2 * sum(level.n_rows for level in levels if level.n_rows >= enough) < n_rows:
        enough = max(enough, n_rows / MAX_LEVELS)  # among mostly rare levels, chance lifts some past it
    common = [level for level in levels if level.n_rows >= enough] or (levels if asked_for else [])
    rare_rows = n_rows - sum(level.n_rows for level in common)
    return common[rare_rows < enough and 1 < len(common) <= MAX_LEVELS + 1 :][:MAX_LEVELS]


def _within_room(
    table: Table, levels: dict[str, list[Level]], rows: Any, y: Floats | None
) -> dict[str, list[Level]]:
    """Each column's most telling level, and as many more as there is room for."""
    room = min(max(LEVEL_CELLS // len(rows), FEWEST_LEVELS), MOST_LEVELS)
    if sum(map(len, levels.values())) <= room:
        return levels
    ranked = []
    for name, found in levels.items():
        merits = _merits(table, name, found, rows, y)
        merits[merits.argmax()] = np.inf
        ranked += [(-merit, name, at) for at, merit in enumerate(merits)]
    kept: dict[str, list[Level]] = {name: [] for name in levels}
    for _, name, at in sorted(ranked)[: max(room, len(levels))]:
        kept[name].append(levels[name][at])
    return kept


def _merits(table: Table, name: str, levels: list[Level], rows: Any, y: Floats | None) -> Floats:
    """How much of the targets' variance each level explains by itself; with no targets, how common it is."""
    counts = np.array([level.n_rows for level in levels], dtype=float)
    if y is None:
        return counts
    codes, merits = table.codes(name, levels)[rows], np.zeros(len(levels))
    for column in y.reshape(len(y), -1).T:
        scaled = (column - column.mean()) / (column.std() or 1)
        merits += np.bincount(codes, scaled, len(levels) + 1)[1:] ** 2
    return np.round(merits / counts / np.maximum(len(y) - counts, 1), 12)  # whatever order the sums took


def _level_rules(name: str, known: list[Level], chosen: list[Level]) -> list[InputRule]:
    rules = [
        InputRule(name, level.name, spellings=level.spellings, match_case=level.stands_apart)
        for level in sorted(chosen, key=lambda level: (level.name.lower(), level.name))
    ]
    inputs = {level.name for level in chosen}
    return [replace(rules[0], reference=tuple(k.name for k in known if k.name not in inputs)), *rules[1:]]


def _holds_ranks(table: Table, rule: InputRule, rules: Sequence[InputRule], rows: Any, y: Floats) -> bool:
    """Whether the rule's column counts the rows in the order of a target, and is no cause of that order.

    A step or a dose may also run from 1 to n as the target rises. But then the target rises smoothly, or the
    other inputs know nothing of it.
    """
    if rule.level is not None or rule.unit or len(y) <= FEW or names_an_axis(rule.column):
        return False
    whole = table.numbers(rule.column, rule.spellings)
    first = whole.min()
    starts_a_count = first >= 0 and first % 100 in (0, 1) and not FIRST_YEAR <= first < LAST_YEAR
    if not starts_a_count or (np.diff(np.sort(whole)) != 1).any():
        return False
    order = np.argsort(whole[rows])
    count, rows = whole[rows][order], rows[order]
    if not any(_is_sorted_noise(count, target[order]) for target in y.reshape(len(y), -1).T):
        return False
    others = [other for other in rules if other is not rule]
    some = slice(None, None, min(len(rows) * len(others) // MOST_CELLS, len(rows) // 100) + 1)
    return bool(others) and _foretell(encode(table, others, rows=rows[some]), count[some])


def _is_sorted_noise(count: Floats, target: Floats) -> bool:
    """Whether the target only rises or only falls, by steps that are unlike their neighbours."""
    steps = np.diff(target) / np.diff(count)
    if steps.min() < 0 < steps.max() or not steps[1:-1].any():
        return False
    own, beside = np.abs(steps[1:-1]), np.sqrt(steps[2:] * steps[:-2])
    moves = own + beside > 0
    return bool(np.median(np.abs(own - beside)[moves] / (own + beside)[moves]) > ROUGHNESS)


def _foretell(inputs: Floats, count: Floats) -> bool:
    """Whether any input goes with the count more closely than chance explains."""
    from scipy.special import stdtrit

    spreads = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)
    scores = (count - count.mean()) / count.std()
    correlations = scores @ (inputs - inputs.mean(axis=0)) / spreads / len(count)
    t = stdtrit(len(count) - 2, CHANCE / 2 / len(correlations))
    return bool(np.abs(correlations).max() > abs(t) / np.sqrt(len(count) - 2 + t * t))
