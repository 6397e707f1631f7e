"""Applying the column rule to whatever a caller passes as `X`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import LARGEST_VALUE, Floats
from ntdeap.errors import NtdeapError
from ntdeap.tables.columns import InputRule
from ntdeap.tables.spelling import PERCENT, is_currency
from ntdeap.tables.table import Cells, Table

BLOCK_CELLS = 2_000_000


def has_names(X: Any) -> bool:
    """Whether `X` is matched by name. A DataFrame whose columns are only numbered counts as an array."""
    if isinstance(X, Table | Mapping):
        return not hasattr(X, "toarray")  # one of scipy's sparse formats is a dict
    return any(isinstance(name, str) for name in column_names(X))


def column_names(frame: Any) -> Any:
    """pyarrow's `columns` are the cells; those of pandas and polars are the names."""
    return getattr(frame, "column_names" if hasattr(type(frame), "column_names") else "columns", ())


def as_table(X: Any, source: str = "X") -> Table:
    """A `Table` of a pandas, polars or pyarrow frame, or of a dict. A dict of single cells is one row."""
    if isinstance(X, Table):
        return X
    pairs = list(X.items() if hasattr(X, "items") else ((name, X[name]) for name in column_names(X)))
    columns = [_as_cells(column) for _, column in pairs]
    for (name, _), column in zip(pairs, columns, strict=True):
        if column.shape != (len(columns[0]),):
            shapes = f"{name!r} has shape {column.shape} and {pairs[0][0]!r} has {columns[0].shape}"
            raise NtdeapError(f"the columns of {source} must be flat and of one length, but {shapes}")
    categories = [str(name) for name, column in pairs if _is_categorical(column)]
    return Table([str(name) for name, _ in pairs], columns, source=source, categories=categories)


def _is_categorical(column: Any) -> bool:
    kind = str(column.dtype if hasattr(column, "dtype") else getattr(column, "type", ""))
    return kind.lower().startswith(("categor", "enum", "dictionary"))


def unmasked(X: Any) -> Any:
    """A masked array with blanks for its masked cells, whose hidden values numpy would use. Else `X`."""
    if not isinstance(X, np.ma.MaskedArray):
        return X
    return np.ma.filled(X.astype(np.float64 if X.dtype.kind in "fiub" else object), np.nan)


def _as_cells(column: Any) -> Cells:
    kind = getattr(column, "dtype", getattr(column, "type", None))
    if getattr(kind, "tz", None) or getattr(kind, "time_zone", None):  # numpy's times have no zone
        return (column.to_pandas() if hasattr(column, "to_pandas") else column).astype(object).to_numpy()
    if _is_categorical(column) and hasattr(column, "to_pylist"):
        column = column.to_pylist()  # pyarrow's own conversion loses the blanks
    if hasattr(column, "__array__"):
        return np.atleast_1d(np.asarray(unmasked(column)))
    # numpy would turn a list that mixes numbers and text into text, and pad it all to the longest.
    return np.atleast_1d(np.array(column, dtype=object))


def as_rows(X: Any, n_columns: int, numeric: bool) -> Cells:
    """`X` with shape (rows, columns): as floats if it is to be `numeric` and can be, else as its cells."""
    array = np.asarray(unmasked(X)) if hasattr(X, "shape") else np.array(X, dtype=object)
    if array.ndim != 2 or array.shape[1] != n_columns:
        raise NtdeapError(f"X must have shape (rows, {n_columns}), not {array.shape}")
    if numeric and array.dtype.kind in "fiubO":
        with suppress(TypeError, ValueError):
            return array.astype(np.float64, copy=False)
    return array


def is_tame(array: Floats, columns: Sequence[int]) -> bool:
    """True only if those columns hold no blank and no wild value. One pass, at the speed of memory."""
    cells = (array[:, columns] if 8 * len(columns) < array.shape[1] else array).ravel(order="K")
    with np.errstate(all="ignore"):
        return bool(np.einsum("i,i", cells, cells) <= LARGEST_VALUE**2)


def encode(
    table: Table, rules: Sequence[InputRule], wanted: Iterable[int] | None = None, rows: Any = slice(None)
) -> Floats:
    """The inputs of `rows`, with shape (rows, rules). Those not `wanted` are 0, and need no column."""
    return _assemble(_columns(table, rules, wanted), len(rules), np.arange(table.n_rows)[rows])


def encode_in_blocks(table: Table, rules: Sequence[InputRule], wanted: Iterable[int]) -> Iterator[Floats]:
    """What `encode` gives, a few rows at a time, since a text column may be dozens of inputs."""
    columns, step = _columns(table, rules, wanted), BLOCK_CELLS // len(rules) + 1
    for start in range(0, max(table.n_rows, 1), step):
        yield _assemble(columns, len(rules), np.arange(start, min(start + step, table.n_rows)))


def _assemble(columns: dict[int, Cells], n_inputs: int, rows: NDArray[np.intp]) -> Floats:
    inputs = np.zeros((len(rows), n_inputs))
    step = BLOCK_CELLS // 16 // n_inputs + 256  # rows that stay in the cache while their columns are filled
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        for k, values in columns.items():
            inputs[start : start + step, k] = values[part]
    return inputs


def _columns(table: Table, rules: Sequence[InputRule], wanted: Iterable[int] | None) -> dict[int, Cells]:
    """Each wanted input's values: floats for a number, and flags for a level."""
    used = {k: rules[k] for k in (range(len(rules)) if wanted is None else wanted)}
    names = dict.fromkeys(rule.column for rule in used.values())
    if len(set(map(table.position, names))) < len(names):
        absent = next(name for name in names if name not in table.names)
        raise NtdeapError(f"{table.source}: there is no column {absent!r}")

    @cache
    def places(column: str, match_case: bool) -> dict[str, list[int]]:
        """Where each text stands among the distinct cells, so that many levels cost one pass."""
        found: dict[str, list[int]] = {}
        for place, text in enumerate(table.texts(column)[0]):
            found.setdefault(text if match_case else text.lower(), []).append(place)
        return found

    def flags(rule: InputRule) -> NDArray[np.bool_]:
        (codes, cells), known = table.distinct(rule.column), places(rule.column, rule.match_case)
        matched = np.zeros(len(cells), bool)
        matched[[place for text in rule.spellings for place in known.get(text, ())]] = True
        return matched[codes]

    return {k: _filled_numbers(table, r) if r.level is None else flags(r) for k, r in used.items()}


def _filled_numbers(table: Table, rule: InputRule) -> Floats:
    values, unit = table.numbers(rule.column, rule.spellings), table.unit(rule.column)
    if unit not in ("", rule.unit) and (rule.unit or not (unit == PERCENT or is_currency(unit))):
        learnt = f"numbers in {rule.unit}" if rule.unit else "plain numbers"
        column = f"{table.source}, column {rule.column!r}"
        raise NtdeapError(f"{column} is in {unit}, but the model learnt {learnt}")
    blank = np.isnan(values)
    if rule.flags_blank:
        values = np.zeros(len(values))
    if not blank.any():
        return values
    if rule.fill is None:
        raise table.fault(rule.column, int(blank.argmax()), "it is blank or NaN, and the model has no fill")
    return np.where(blank, rule.fill, values)
