"""How much less sure a prediction is where a blank was filled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.tables.inputs import as_rows, as_table, has_names
from ntdeap.tables.table import Table

if TYPE_CHECKING:
    from ntdeap.model.fitted import Model


def widened_for_blanks(model: "Model", X: Any, ends: Floats, level: float) -> Floats:
    """`ends` of shape (2, rows, outputs), each further off by what the values behind the blanks could do.

    The input is swept through its training quantiles, and that reach is added in quadrature.
    """
    quantiles = model.statement.input_quantiles if model.statement else {}
    blanks = _blank_rows(model, X, quantiles)
    if not blanks:
        return ends
    inputs, centres = model.inputs(X), model.outputs(X)
    squares, plain = (ends - centres) ** 2, replace(model, rules=())
    for k, rows in blanks.items():
        swept, moves = inputs[rows], []
        for value in quantiles[model.input_names[k]]:
            swept[:, k] = value
            moves.append(plain.outputs(swept) - centres[rows])
        defined = np.where(np.isfinite(moves), moves, 0)
        below, above = np.quantile(defined, [(1 - level) / 2, (1 + level) / 2], axis=0, method="hazen")
        squares[:, rows] += np.square([np.minimum(below, 0), np.maximum(above, 0)])
    rows = np.unique(np.concatenate(list(blanks.values())))
    ends[:, rows] = centres[rows] + np.sqrt(squares[:, rows]) * [[[-1]], [[1]]]
    return ends


def _blank_rows(model: "Model", X: Any, known: Mapping[str, Floats]) -> dict[int, Any]:
    """Those of each input that has any, and whose quantiles are `known`."""
    table = (
        as_table(X) if has_names(X) else Table(model.columns, list(as_rows(X, len(model.columns), False).T))
    )
    rules = {k: model.rules[k] for k in model.used_inputs if model.input_names[k] in known}
    found = {
        k: np.flatnonzero(np.isnan(table.numbers(rule.column, rule.spellings)))
        for k, rule in rules.items()
        if rule.level is None and not rule.flags_blank
    }
    return {k: rows for k, rows in found.items() if len(rows)}
