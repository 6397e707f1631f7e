"""The arrays and pandas objects that the estimator is given, as recordings."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.fitted import Fitted
from ntdeap.forecasting.recordings import Recording, RecordingReader, numbers_of
from ntdeap.forecasting.times.calendars import spell
from ntdeap.forecasting.times.columns import check_order, find_times
from ntdeap.forecasting.times.spellings import is_spelt_as_times, read_times
from ntdeap.tables import Table, as_table
from ntdeap.tables.inputs import has_names, unmasked

_HINT = "; pass the bare values to take the rows in their order"


class Columns(NamedTuple):
    names: tuple[str, ...]
    table: Table
    times: pd.Index | None
    flat: bool


class Given(NamedTuple):
    """Recordings, and how the last was given, so that a forecast can take the same shape."""

    recordings: list[Recording]
    targets: tuple[str, ...]
    inputs: tuple[str, ...]
    flat: bool
    pandas: bool

    def shaped(self, forecast: Floats) -> Any:
        if not self.pandas:
            return forecast[:, 0] if self.flat else forecast
        frame = pd.DataFrame(forecast, self.recordings[-1].next_times(len(forecast)), self.targets)
        return frame.iloc[:, 0] if self.flat else frame


def read_series(series: Any, inputs: Any, fitted: Fitted | None = None) -> Given:
    """One recording or a list of them, with a warning for each repair. A model's columns are looked for."""
    targets, outside = (fitted.targets, fitted.inputs) if fitted else ((), ())
    closures, notes = fitted.preprocessing.closures if fitted else None, list[str]()
    several = isinstance(series, list | tuple) and len(series) > 0 and np.iterable(series[0])
    several = several and not isinstance(series[0], str)
    parts = series if several else [series]
    extras = [None] * len(parts) if inputs is None else inputs if several else [inputs]
    if not isinstance(extras, list | tuple) or len(extras) != len(parts):
        raise NtdeapError(f"with {len(parts)} recordings, the inputs must be a list of as many")
    recordings = []
    for number, (part, extra) in enumerate(zip(parts, extras, strict=True)):
        source = f"recording {number}" if several else "the series"
        own = _columns(part, source, "x", targets, notes)
        targets, cells, times = own.names, [own.table.numbers(name) for name in own.names], own.times
        if extra is not None:
            other = _columns(extra, f"the inputs of {source}", "u", outside, [])
            outside, times = other.names, _shared_times(own, other)
            blanks = np.full(other.table.n_rows - own.table.n_rows, np.nan)
            cells = [np.append(x, blanks) for x in cells] + [numbers_of(other.table, n) for n in outside]
        elif outside:
            raise NtdeapError(f"the model also needs the history of {', '.join(outside)}; give it as inputs")
        table = Table([*targets, *outside], cells, source=source)
        reader = RecordingReader(table, table.names, len(targets), times, closures, _HINT, notes)
        recordings.append(reader.read(np.arange(table.n_rows)))
    for text in dict.fromkeys(notes):
        warnings.warn(text, stacklevel=5 if fitted else 3)
    return Given(recordings, targets, outside, own.flat, isinstance(parts[-1], pd.Series | pd.DataFrame))


def read_future(future: Any, names: Sequence[str], recording: Recording) -> Floats:
    """The outside inputs' values after a recording's end. Dates, if both have them, must carry on from it."""
    if not names:
        raise NtdeapError("future values are given, but the model has no outside inputs")
    found = _columns(future, "the future inputs", "u", names, [])
    if found.times is not None and found.times.dtype.kind not in "iuf" and recording.calendar:
        expected = recording.next_times(len(found.times))
        for time, wanted in zip(found.times, expected, strict=True):
            if time != wanted:
                raise NtdeapError(f"the future inputs have time {spell(time)} where {spell(wanted)} is due")
    return np.column_stack([numbers_of(found.table, name) for name in found.names])


def _columns(data: Any, source: str, stem: str, wanted: Sequence[str], notes: list[str]) -> Columns:
    """Named columns are matched with the `wanted` ones by name, and others by position."""
    flat, times = False, None
    if has_names(data):
        table = as_table(data, source)
        times, dated = find_times(table, wanted) if table.n_rows and len(table.names) > 1 else (None, [])
        names = list(wanted) or [name for name in table.names if name not in dated]
        flat = len(names) == 1 and (bool(dated) or isinstance(data, Mapping))
    else:
        array = np.asarray(unmasked(data)) if hasattr(data, "dtype") else np.array(data, dtype=object)
        if array.ndim not in (1, 2) or not array.size:
            raise NtdeapError(f"{source} must have shape (steps,) or (steps, columns), not {array.shape}")
        flat, array = array.ndim == 1, array.reshape(len(array), -1)
        label = getattr(data, "name", None)
        names = [stem] if array.shape[1] == 1 else [f"{stem}{k}" for k in range(array.shape[1])]
        names = list(wanted) or ([label] if isinstance(label, str) else names)
        if len(names) != array.shape[1]:
            raise NtdeapError(f"{source} must have {len(names)} columns, not {array.shape[1]}")
        table = Table(names, list(array.T), source=source)
    if not (names and table.n_rows):
        raise NtdeapError(f"{source} has no values")
    if any(table.cells(name).dtype.kind == "c" for name in names):
        raise NtdeapError(f"{source} holds complex numbers")
    if times is None and isinstance(data, pd.Series | pd.DataFrame):
        times = _index_times(data.index, source, notes)
    return Columns(tuple(names), table, times, flat)


def _index_times(index: pd.Index, source: str, notes: list[str]) -> pd.Index | None:
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if index.nlevels > 1 and (times := find_times(as_table(index.to_frame(), source))[0]) is not None:
        return times
    table = Table(["index"], [index.to_numpy()], source=source)
    # Without a name, whole numbers may be only the rows' old positions, from before a sort or a filter.
    is_whole = index.dtype.kind in "iu"
    steps = np.unique(np.diff(index)) if is_whole else np.zeros(1)
    counts_time = is_whole and (index.name is not None or (len(steps) < 2 and (steps > 0).all()))
    if index.dtype.kind == "f" or counts_time or is_spelt_as_times(table, "index"):
        return read_times(table, "index").rename(index.name)
    if not is_whole:
        check_order(table, ["index"], [], _HINT)
    elif (times := find_times(table)[0]) is not None:
        return times.rename(None)
    notes.append(f"the index of {source} does not read as times, so its rows are taken in their order")
    return None


def _shared_times(own: Columns, other: Columns) -> pd.Index | None:
    """Inputs go with the series row by row, and may run on past its end."""
    n_rows, source = own.table.n_rows, other.table.source
    if other.table.n_rows < n_rows:
        raise NtdeapError(f"{source} have {other.table.n_rows} rows, but it has {n_rows}")
    if set(own.names) & set(other.names):
        raise NtdeapError(f"{source} must not share a column's name with it")
    counts_rows = other.times is None or other.times.equals(pd.RangeIndex(other.table.n_rows))
    if own.times is not None and other.times is not None and other.times[:n_rows].equals(own.times):
        return other.times
    if own.times is not None and not (counts_rows and other.table.n_rows == n_rows):
        raise NtdeapError(f"{source} must have the same times as it, in the same order")
    return own.times
