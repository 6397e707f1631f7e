"""Finding the regular step in a series' times, and continuing it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntdeap.errors import NtdeapError
from ntdeap.forecasting.history import Indices

JITTER = 0.1  # the share of a step by which a time may be off
DAY = pd.Timedelta(days=1)
_MONTHLY = pd.offsets.MonthBegin, pd.offsets.MonthEnd, pd.offsets.BMonthBegin, pd.offsets.BMonthEnd
_CYCLES = {"month": (12,), "day": (7, 364), "business day": (5,), "second": (3600, 86_400, 604_800)}
Fault = Callable[[int, str], NtdeapError]


class Calendar(NamedTuple):
    """Times that advance by `step`, which is `size` of the `unit`. `periods` is a PeriodIndex's freq."""

    first: Any
    step: Any
    size: float
    unit: str = ""
    name: Any = None
    periods: Any = None

    @property
    def description(self) -> str:
        return f"{self.size:g} {self.unit}{'s' * (self.size != 1)}" if self.unit else ""

    @property
    def seasons(self) -> list[int]:
        """The periods that such times suggest: the year for months, the day and the week for hours."""
        periods = [cycle / self.size for cycle in _CYCLES.get(self.unit, ())]
        return [int(period) for period in periods if period > 1 and period % 1 == 0]

    def times(self, start: int, count: int) -> pd.Index:
        """`count` times, from `start` steps after the first."""
        if not isinstance(self.first, pd.Timestamp):
            times = pd.Index(self.first + self.step * np.arange(start, start + count), name=self.name)
            return times.map(lambda time: float(f"{time:.15g}")) if times.dtype.kind == "f" else times
        try:
            begin = self.first + start * self.step
            times = pd.date_range(begin, periods=count, freq=self.step, name=self.name)
        except (OverflowError, ValueError, NotImplementedError) as error:
            raise NtdeapError(f"the dates cannot be continued for {count} steps: {error}") from None
        return times if self.periods is None else times.to_period(self.periods)


def find_calendar(times: pd.Index, fault: Fault) -> tuple[Indices, Calendar]:
    """How many steps each of two or more rising times lies after the first, and what the step is."""
    if isinstance(times, pd.PeriodIndex):
        ticks, calendar = find_calendar(times.to_timestamp(), fault)
        return ticks, calendar._replace(periods=times.freq)
    first = times[0]
    if isinstance(times, pd.TimedeltaIndex):
        ticks, seconds = _ticks(times.total_seconds(), fault)
        return ticks, Calendar(first, pd.Timedelta(seconds=seconds), seconds, "second", times.name)
    if not isinstance(times, pd.DatetimeIndex):
        ticks, step = _ticks(times.to_numpy(), fault)
        whole = times.dtype.kind in "iu" and step % 1 == 0
        return ticks, Calendar(first, int(step) if whole else step, step, "", times.name)

    wall = times.tz_localize(None)  # days and months follow the clock on the wall through summer time
    days = np.asarray((wall - wall[0]) / DAY)
    gaps, months = np.diff(days), np.asarray(wall.year * 12 + wall.month)
    if gaps.min() >= 25 and np.diff(months).min() > 0:
        anchor = next((kind for kind in _MONTHLY if all(map(kind().is_on_offset, wall))), None)
        if anchor or wall.day.nunique() == 1 or (gaps % gaps.min()).any():
            ticks, count = _ticks(months, fault)
            step = anchor(round(count)) if anchor else pd.DateOffset(months=round(count))
            return ticks, Calendar(first, step, round(count), "month", times.name)
    if gaps.min() == 1 < gaps.max() and not (days % 1).any() and wall.day_of_week.max() < 5:
        dates = wall.to_numpy().astype("datetime64[D]")
        return np.busday_count(dates[0], dates), Calendar(
            first, pd.offsets.BDay(), 1, "business day", times.name
        )
    if np.median(gaps) > 1 - JITTER:
        ticks, count = _ticks(days, fault)
        if abs(count - round(count)) < 0.01:
            return ticks, Calendar(first, pd.DateOffset(days=round(count)), round(count), "day", times.name)
    ticks, seconds = _ticks((times - first).total_seconds(), fault)
    seconds = float(f"{seconds:.3g}") if seconds < 1 else round(seconds, 2)
    return ticks, Calendar(first, pd.Timedelta(seconds=seconds), seconds, "second", times.name)


def _ticks(places: Any, fault: Fault) -> tuple[Indices, float]:
    """Each gap must be about a whole number of the usual gap. The step is their mean."""
    gaps = np.diff(np.asarray(places)).astype(float)
    steps = gaps / np.quantile(gaps, 0.5, method="lower")
    counts = steps.round().clip(1, 1e12)
    uneven = np.abs(steps - counts) > JITTER * np.where(counts > 1, np.sqrt(counts), 1)
    if uneven.any():
        at = int(uneven.argmax())
        raise fault(at + 1, f"it comes {steps[at]:.3g} usual steps after the time before it")
    return np.append(0, counts.cumsum()).astype(np.intp), float(gaps.sum() / counts.sum())


def spell(time: Any) -> str:
    """A time as it reads in a message."""
    return str(time).removesuffix(" 00:00:00")
