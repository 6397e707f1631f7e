"""From the rows of a table to an evenly spaced recording. Whatever is put right is noted."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.history import History, Indices, Mask
from ntdeap.forecasting.times import calendars
from ntdeap.forecasting.times.calendars import MOST_MISSING, Calendar, Closures, TimeFault, spell
from ntdeap.tables import Table

_ANSWERS = {"yes": 1.0, "y": 1.0, "on": 1.0, "no": 0.0, "n": 0.0, "off": 0.0}
Spaced = tuple[Floats, Calendar | None]


class Recording(NamedTuple):
    """`values` has the targets and then the outside inputs. `future` has the inputs of any later rows."""

    values: Floats
    unmeasured: Mask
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

    def holidays(self, offset: int, count: int) -> Mask:
        """Which of those rows count as steps, but have no value and get no forecast."""
        days = self.calendar.closures.get("holiday") if self.calendar else None
        return np.isin(calendars.date_of(self.times(offset, count)), days) if days else np.zeros(count, bool)

    def next_steps(self, count: int) -> Indices:
        """How far after the end, from 0, lie the next `count` steps that are not holidays."""
        spare = 0
        while len(steps := np.flatnonzero(~self.holidays(len(self.values), count + spare))) < count:
            spare = 2 * spare + count - len(steps)
        return steps[:count]

    def next_times(self, count: int) -> pd.Index:
        steps = self.next_steps(count)
        return self.times(len(self.values), int(steps[-1]) + 1)[steps if steps[-1] >= count else slice(None)]


class RecordingReader(NamedTuple):
    """For the named columns of a table. `hint` says how to do without the `times`, if they are at fault."""

    table: Table
    names: Sequence[str]
    n_targets: int
    times: pd.Index | None
    closures: Closures | None  # they are found from the times, unless a fitted model gives them
    hint: str
    notes: list[str]

    def read(self, rows: Indices) -> Recording:
        table, n_targets, note, calendar = self.table, self.n_targets, self.notes.append, None
        values = np.column_stack([numbers_of(table, name)[rows] for name in self.names])
        if self.times is not None and len(rows) > 1:
            values, calendar = self._in_time_order(values, self.times[rows], rows)
        blank = np.isnan(values)
        if not len(whole := np.flatnonzero(~blank.any(axis=1))):
            raise NtdeapError(f"{table.source}: no row has a value for {' and '.join(map(repr, self.names))}")
        start, end = int(whole[0]), int(np.flatnonzero(~blank[:, :n_targets].any(axis=1))[-1]) + 1
        late = len(values) - end
        if start:
            note(f"left out the first {start} of the rows, which have blanks")
        if late and (n_targets == len(self.names) or not blank[end:, :n_targets].all()):
            note(f"the last {late} of the rows have blanks, so the forecast starts with them")
        recording = Recording(values[start:end], blank[start:end], values[end:, n_targets:], calendar, start)
        gaps = np.flatnonzero(recording.unmeasured.any(axis=1) & ~recording.holidays(0, end - start))
        if len(gaps):
            first = recording.times(gaps[0], 1)[0] if calendar else table.row_numbers[rows[start + gaps[0]]]
            where = f"from {'time' if calendar else 'row'} {spell(first)}"
            if len(gaps) > MOST_MISSING * (end - start):
                count = f"{len(gaps)} of {end - start} steps"
                raise NtdeapError(f"{table.source}: {count} have no value, {where}; too many to fill")
            note(f"interpolated {len(gaps)} of the steps, which had no value, {where}")
        fill_gaps(recording.values, recording.unmeasured)
        return recording._replace(future=recording.future[~recording.holidays(end - start, late)])

    def _in_time_order(self, values: Floats, times: pd.Index, rows: Indices) -> Spaced:
        """One row for each step from the first time to the last, blank where there was none."""
        numbers, note = self.table.row_numbers, self.notes.append
        try:
            if times.hasnans:
                raise TimeFault(int(times.isna().argmax()), "the time is blank")
            if not times.is_monotonic_increasing:
                order = times.argsort(kind="stable")
                values, times, rows = values[order], times[order], rows[order]
                note("sorted the rows by time")
            if len(repeats := np.flatnonzero(again := times.duplicated())):
                differ = repeats[~np.isclose(values[repeats], values[repeats - 1], 0, 0, True).all(axis=1)]
                if len(differ) and not calendars.clocks_went_back(times[differ]):
                    other = numbers[rows[differ[0] - 1]]
                    raise TimeFault(differ[0], f"row {other} has the same time and other values")
                note(f"dropped {len(repeats)} of the rows as repeats, from time {spell(times[repeats[0]])}")
                values, times, rows = values[~again], times[~again], rows[~again]
            return self._on_calendar(values, times) if len(times) > 1 else (values, None)
        except TimeFault as fault:
            at, cause = fault.args
            place = f"{self.table.source}, row {numbers[rows[at]]}, time {spell(times[at])}"
            raise NtdeapError(f"{place}: {cause}{self.hint}") from None

    def _on_calendar(self, values: Floats, times: pd.Index, may_resample: bool = True) -> Spaced:
        measured = np.asarray(~np.isnan(values[:, : self.n_targets]).all(axis=1))
        try:
            ticks, calendar = calendars.find_calendar(times, measured, self.closures)
        except TimeFault:
            if not (may_resample and (even := calendars.evened(values, times, measured))):
                raise
            step = even[1][1] - even[1][0]
            self.notes.append(f"the times are uneven, so the values were interpolated to steps of {step}")
            return self._on_calendar(*even, may_resample=False)
        if len(strays := times[measured & (ticks < 0)]):
            where = f"at times that are usually closed, from time {spell(strays[0])}"
            self.notes.append(f"left out {len(strays)} of the rows, {where}")
        spread = np.full((ticks.max() + 1, values.shape[1]), np.nan)
        spread[ticks[ticks >= 0]] = values[ticks >= 0]
        return spread, calendar


def numbers_of(table: Table, name: str) -> Floats:
    """A column's numbers, with 1 for yes and 0 for no."""
    if table.cells(name).dtype.kind in "OUT":
        codes, texts = table.lowered(name)
        if all(text in _ANSWERS or table.is_blank(text) for text in texts):
            return np.array([_ANSWERS.get(text, np.nan) for text in texts])[codes]
    return table.numbers(name)


def join(recordings: Sequence[Recording], names: Sequence[str], n_targets: int) -> History:
    values, unmeasured = (np.concatenate(parts) for parts in zip(*(r[:2] for r in recordings), strict=True))
    return History(values, tuple(names), n_targets, tuple(len(r.values) for r in recordings), unmeasured)


def time_step(recordings: Sequence[Recording], expected: str = "") -> str:
    """The step that the recordings with dates share, with each other and with a model's `expected` one."""
    steps = list(filter(None, [expected, *(r.calendar.description for r in recordings if r.calendar)]))
    for other in (step for step in steps if not _are_alike(steps[0], step)):
        first = "the model's times advance" if expected else "one recording advances"
        raise NtdeapError(f"{first} by {steps[0]}, but {'these do' if expected else 'another'} by {other}")
    return steps[0] if steps else ""


def _are_alike(step: str, other: str) -> bool:
    """A step in seconds is measured, and so varies a little from one stretch to the next."""
    one, two = (re.fullmatch(r"(\d+(?:\.\d+)?) seconds?", text) for text in (step, other))
    return math.isclose(float(one[1]), float(two[1]), rel_tol=0.01) if one and two else step == other


def fill_gaps(values: Floats, blank: Mask) -> None:
    for column, gaps in zip(values.T, blank.T, strict=True):
        column[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), column[~gaps])
