"""How much less sure a prediction is where a blank was filled."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.tables.columns import InputRule, by_column
from ntdeap.tables.inputs import as_rows, as_table, has_names
from ntdeap.tables.table import Table


def blank_rows(X: Any, rules: Sequence[InputRule], wanted: Iterable[int]) -> dict[int, Any]:
    """The rows in which each `wanted` input is a stand-in for a blank, if it has any."""
    columns = list(by_column(rules))
    table = as_table(X) if has_names(X) else Table(columns, list(as_rows(X, len(columns), False).T))
    numbers = (k for k in wanted if rules[k].level is None and not rules[k].flags_blank)
    found = {k: np.flatnonzero(np.isnan(table.numbers(rules[k].column, rules[k].spellings))) for k in numbers}
    return {k: rows for k, rows in found.items() if len(rows)}


def widened_for_blanks(
    outputs: Callable[[Floats], Floats],
    inputs: Floats,
    blanks: Iterable[tuple[int, Any, Floats]],
    ends: Floats,
    level: float,
) -> Floats:
    """`ends` of shape (2, rows, outputs), each further off by what the values behind the blanks could do.

    Each of `blanks` is an input, its blank rows and its training quantiles. It is swept through those, and
    that reach is added in quadrature.
    """
    for k, rows, quantiles in blanks:
        swept, moves = inputs[rows], []
        centres = outputs(swept)
        for value in quantiles:
            swept[:, k] = value
            moves.append(outputs(swept) - centres)
        defined = np.where(np.isfinite(moves), moves, 0)
        below, above = np.quantile(defined, [(1 - level) / 2, (1 + level) / 2], axis=0, method="hazen")
        reach = np.hypot(ends[:, rows] - centres, [np.minimum(below, 0), np.maximum(above, 0)])
        ends[:, rows] = centres + reach * [[[-1]], [[1]]]
    return ends
