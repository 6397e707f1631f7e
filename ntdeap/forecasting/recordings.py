"""From the rows of a table to an evenly spaced recording. Whatever is put right is noted."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.history import History, Indices
from ntdeap.forecasting.times.calendars import MOST_MISSING, Calendar, even_times, find_calendar, spell
from ntdeap.forecasting.times.closures import Closures
from ntdeap.forecasting.times.zones import clocks_went_back
from ntdeap.tables import Table

_ANSWERS = {"yes": 1.0, "y": 1.0, "on": 1.0, "no": 0.0, "n": 0.0, "off": 0.0}


class Recording(NamedTuple):
    """`values` has the targets and then the outside inputs. `future` has the inputs of any later rows."""

    values: Floats
    unmeasured: NDArray[np.bool_]
    future: Floats
    calendar: Calendar | None
    start: int  # the steps from the calendar's first time to the first row

    def times(self, offset: int, count: int) -> pd.Index:
        """Those of the rows from `offset` on; without a calendar, their positions."""
        first = self.start + offset
        return self.calendar.times(first, count) if self.calendar else pd.RangeIndex(first, first + count)

    def dates(self, count: int) -> pd.DatetimeIndex:
        """The first `count` times, as the clock on the wall shows them."""
        if not (self.calendar and self.calendar.days):
            raise NtdeapError("the model reads the calendar, so the history needs dates")
        times = self.times(0, count)
        return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times.tz_localize(None)

    def holidays(self, offset: int, count: int) -> NDArray[np.bool_]:
        return self.calendar.holidays(self.start + offset, count) if self.calendar else np.zeros(count, bool)

    def next_steps(self, count: int) -> Indices:
        """How far after the end, from 0, lie the next `count` steps that are not holidays."""
        spare = len(self.calendar.closures.get("holiday", ())) if self.calendar else 0
        while len(steps := np.flatnonzero(~self.holidays(len(self.values), count + spare))) < count:
            spare *= 2
        return steps[:count]

    def next_times(self, count: int) -> pd.Index:
        steps = self.next_steps(count)
        return self.times(len(self.values), int(steps[-1]) + 1)[steps if steps[-1] >= count else slice(None)]


def numbers_of(table: Table, name: str) -> Floats:
    """A column's numbers, with 1 for yes and 0 for no."""
    if table.cells(name).dtype.kind in "OUT":
        codes, cells = table.distinct(name)
        texts = [str(cell).strip().lower() for cell in cells]
        if all(text in _ANSWERS or table.is_blank(text) for text in texts):
            return np.array([_ANSWERS.get(text, np.nan) for text in texts])[codes]
    return table.numbers(name)


def join(recordings: Sequence[Recording], names: Sequence[str], n_targets: int) -> History:
    values, unmeasured = (np.concatenate(parts) for parts in zip(*(r[:2] for r in recordings), strict=True))
    return History(values, tuple(names), n_targets, tuple(len(r.values) for r in recordings), unmeasured)


def time_step(recordings: Sequence[Recording], expected: str = "") -> str:
    """The step that the recordings with dates share, with each other and with a model's `expected` one."""
    found = [r.calendar.description for r in recordings if r.calendar]
    steps = list(filter(None, [expected, *found]))
    for other in (step for step in steps if not _are_alike(steps[0], step)):
        first = "the model's times advance" if expected else "one recording advances"
        raise NtdeapError(f"{first} by {steps[0]}, but {'these do' if expected else 'another'} by {other}")
    return steps[0] if steps else ""


def _are_alike(step: str, other: str) -> bool:
    """A step in seconds is measured, and so varies a little from one stretch to the next."""
    one, two = (re.fullmatch(r"(\d+(?:\.\d+)?) seconds?", text) for text in (step, other))
    return math.isclose(float(one[1]), float(two[1]), rel_tol=0.01) if one and two else step == other


def read_recording(
    table: Table,
    names: Sequence[str],
    n_targets: int,
    times: pd.Index | None,
    notes: list[str],
    rows: Indices | None = None,
    hint: str = "",
    closures: Closures | None = None,
) -> Recording:
    """The named columns in some `rows`. `hint` says how to do without `times` if they are at fault.

    The calendar's `closures` are found from the times, unless a fitted model gives them.
    """
    rows = np.arange(table.n_rows) if rows is None else rows
    values, calendar = np.column_stack([numbers_of(table, name)[rows] for name in names]), None
    if times is not None and len(rows) > 1:
        values, calendar = _in_time_order(table, values, n_targets, times[rows], rows, notes, hint, closures)
    blank = np.isnan(values)
    whole, measured = np.flatnonzero(~blank.any(axis=1)), np.flatnonzero(~blank[:, :n_targets].any(axis=1))
    if not len(whole):
        raise NtdeapError(f"{table.source}: no row has a value for {' and '.join(map(repr, names))}")
    start, end = int(whole[0]), int(measured[-1]) + 1
    if start:
        notes.append(f"left out the first {start} of the rows, which have blanks")
    if end < len(values) and (n_targets == len(names) or not blank[end:, :n_targets].all()):
        notes.append(
            f"the last {len(values) - end} of the rows have blanks, so the forecast starts with them"
        )
    blank = blank[start:end]
    recording = Recording(values[start:end], blank, values[end:, n_targets:], calendar, start)
    if blank.any():
        _interpolate(recording, blank, table, rows, notes)
    return recording._replace(future=recording.future[~recording.holidays(end - start, len(values) - end)])


def _in_time_order(
    table: Table,
    values: Floats,
    n_targets: int,
    times: pd.Index,
    rows: Indices,
    notes: list[str],
    hint: str,
    closures: Closures | None,
) -> tuple[Floats, Calendar | None]:
    """One row for each step from the first time to the last, blank where there was none."""

    def fault(position: int, cause: str) -> NtdeapError:
        place = f"{table.source}, row {table.row_numbers[rows[position]]}"
        return NtdeapError(f"{place}, time {spell(times[position])}: {cause}{hint}")

    if times.hasnans:
        raise fault(int(times.isna().argmax()), "the time is blank")
    if not times.is_monotonic_increasing:
        order = times.argsort(kind="stable")
        values, times, rows = values[order], times[order], rows[order]
        notes.append("sorted the rows by time")
    repeats = np.flatnonzero(times.duplicated())
    if len(repeats):
        same = np.isclose(values[repeats], values[repeats - 1], rtol=0, atol=0, equal_nan=True).all(axis=1)
        if not (same.all() or clocks_went_back(times[repeats[~same]])):
            at = int(repeats[same.argmin()])
            raise fault(at, f"row {table.row_numbers[rows[at - 1]]} has the same time and other values")
        notes.append(f"dropped {len(repeats)} of the rows as repeats, from time {spell(times[repeats[0]])}")
        values, times, rows = np.delete(values, repeats, 0), times.delete(repeats), np.delete(rows, repeats)
    if len(times) < 2:
        return values, None
    measured = np.asarray(~np.isnan(values[:, :n_targets]).all(axis=1))
    try:
        ticks, calendar = find_calendar(times, measured, fault, closures)
    except NtdeapError:
        if not (even := even_times(times, measured)):
            raise
        times, values = even[0], np.column_stack([_resampled(column, even[1]) for column in values.T])
        measured = np.asarray(~np.isnan(values[:, :n_targets]).all(axis=1))
        ticks, calendar = find_calendar(times, measured, fault, closures)
        notes.append(
            f"the times are uneven, so the values were interpolated to steps of {times[1] - times[0]}"
        )
    if (strays := measured & (ticks < 0)).any():
        first = spell(times[strays.argmax()])
        notes.append(
            f"left out {strays.sum()} of the rows, at times that are usually closed, from time {first}"
        )
    spread = np.full((ticks.max() + 1, values.shape[1]), np.nan)
    spread[ticks[ticks >= 0]] = values[ticks >= 0]
    return spread, calendar


def _resampled(column: Floats, places: Floats) -> Floats:
    """At each whole step, from the values at some `places`; blank where none lies within a step."""
    steps, known = np.arange(int(places[-1]) + 1), ~np.isnan(column)
    near = np.isin(steps, [np.floor(places[known]), np.ceil(places[known])])
    return np.where(near, np.interp(steps, places[known], column[known]) if known.any() else 0, np.nan)


def _interpolate(
    recording: Recording, blank: NDArray[np.bool_], table: Table, rows: Indices, notes: list[str]
) -> None:
    missing = blank.any(axis=1) & ~recording.holidays(0, len(blank))
    count, first = int(missing.sum()), int(missing.argmax())
    where = f"row {table.row_numbers[rows[recording.start + first]]}" if not recording.calendar else ""
    where = where or f"time {spell(recording.times(first, 1)[0])}"
    if count > MOST_MISSING * len(blank):
        raise NtdeapError(
            f"{table.source}: {count} of {len(blank)} steps have no value, from {where}; too many to fill"
        )
    if count:
        notes.append(f"interpolated {count} of the steps, which had no value, from {where}")
    fill_gaps(recording.values, blank)


def fill_gaps(values: Floats, blank: NDArray[np.bool_]) -> None:
    for column, gaps in zip(values.T, blank.T, strict=True):
        column[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), column[~gaps])
