"""The experiments that a table's column marks."""

import numpy as np

from ntdeap.errors import NtdeapError
from ntdeap.fitting.levels import Codes
from ntdeap.tables import Table
from ntdeap.tables.columns import InputRule
from ntdeap.tables.spelling import parse_quantity

MAX_EXPERIMENTS = 5_000


def experiments_in(table: Table, column: str, rows: Codes) -> tuple[tuple[InputRule, ...], Codes]:
    """A rule for each level in those rows, none of which may be blank; and each row's place among them."""
    levels = [level for level in table.found_levels(column) if level.name]
    present, codes = np.unique(table.levels(column)[0][rows], return_inverse=True)
    if not 1 < len(present) <= MAX_EXPERIMENTS:
        wanted = f"from 2 to {MAX_EXPERIMENTS:,} experiments"
        raise NtdeapError(f"column {column!r} must mark {wanted}, not {len(present):,}")
    levels = [levels[code - 1] for code in present]
    order = np.argsort([getattr(parse_quantity(k.name), "value", np.inf) for k in levels], kind="stable")
    rules = [InputRule(column, k.name, spellings=k.spellings, match_case=k.stands_apart) for k in levels]
    return tuple(rules[k] for k in order), np.argsort(order)[codes]
