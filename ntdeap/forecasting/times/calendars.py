"""The regular step of a series' times and their regular closures: finding them, and continuing them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
from scipy.special import bdtr

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.history import Indices, Mask

Closures = Mapping[str, Sequence[int]]  # for some of the PHASES, the values at which the series is closed
RARELY = 0.2  # the share of the usual rate at which a closed phase may still have values
FALSE_ALARMS = 0.01  # the chance that values which are missing at random pass for a closure
MOST_HOLIDAYS = 36  # more closed dates than this are a closed season
JITTER = 0.1  # the share of a step by which a time may be off
MOST_MISSING, MOST_STRAYS = 0.9, 0.05  # shares of the steps, and of the rows that fall in a closure
REGULAR_MISSING = 0.25  # the share of the steps that times may lack and still be taken for a pattern
_PARTS_OF_60, _PARTS_OF_24 = np.array([1, 2, 3, 5, 10, 15, 20, 30]), np.array([1, 2, 3, 4, 6, 8, 12, 24])
_ROUND_SECONDS = np.concatenate([_PARTS_OF_60, 60 * _PARTS_OF_60, 3600 * _PARTS_OF_24])
LARGEST_GRID, SPARSEST = 5_000_000, 1500  # the steps, closed or not, in all and for each row
DAY = pd.Timedelta(days=1)
_MONTHLY = pd.offsets.MonthBegin, pd.offsets.MonthEnd, pd.offsets.BMonthBegin, pd.offsets.BMonthEnd
_CYCLES = {"month": (12,), "day": (7, 364), "business day": (5,), "second": (3600, 86_400, 604_800)}


def _second(times: pd.DatetimeIndex) -> Any:
    return times.hour * 3600 + times.minute * 60 + times.second


def date_of(times: pd.DatetimeIndex) -> Any:
    return times.month * 100 + times.day


def day_of_month(times: pd.DatetimeIndex) -> Any:
    """Each month's last day counts as the 31st."""
    return np.where(times.day == times.days_in_month, 31, times.day)


# From the coarsest to the finest: the cycle, and a time's place in it.
PHASES: dict[str, tuple[str, Callable[[pd.DatetimeIndex], Any]]] = {
    "second of the day": ("D", _second),
    "day of the week": ("W", lambda times: times.day_of_week),
    "second of the week": ("W", lambda times: times.day_of_week * 86_400 + _second(times)),
    "month of the year": ("Y", lambda times: times.month),
    "week of the month": ("M", lambda times: (times.day - 1) // 7),
    "weeks left in the month": ("M", lambda times: (times.days_in_month - times.day) // 7),
    "day of the month": ("M", day_of_month),
    "date": ("Y", date_of),
    "holiday": ("Y", date_of),
}


def is_open(closures: Closures, times: pd.DatetimeIndex) -> Mask:
    """Whether each time is a step of the series. A holiday is, so that the weeks keep their length."""
    wall, found = times.tz_localize(None), np.ones(len(times), bool)
    for phase in closures.keys() - {"holiday"}:
        found &= ~np.isin(PHASES[phase][1](wall), closures[phase])
    return found


def find_closures(grid: pd.DatetimeIndex, measured: Mask) -> Closures:
    """From evenly spaced times, of which some were `measured`."""
    closures: dict[str, Sequence[int]] = {}
    wall = grid.tz_localize(None)
    # Closures without exceptions come first, lest a coarser phase take a pattern's odd times for strays.
    for share, phase in product((0, RARELY), [*PHASES][:-1]):
        if measured.all():
            break
        cycle, place = PHASES[phase]
        places = np.asarray(place(wall))
        if closed := _closed(places, wall.to_period(cycle).asi8, measured, share):
            daily = (wall[1:] - wall[:-1]).min() <= pd.Timedelta(days=1)
            few = len(closed) + len(closures.get("holiday", ())) <= MOST_HOLIDAYS
            kind = "holiday" if phase == "date" and daily and few else phase
            closures[kind] = sorted([*closures.get(kind, ()), *closed])
            kept = ~np.isin(places, closed)
            wall, measured = wall[kept], measured[kept]
    return closures


def _closed(places: Indices, cycles: Indices, measured: Mask, share: float) -> list[int]:
    """The places that lack values in more cycles than chance explains, and have not lately reopened."""
    cells = pd.Series(measured).groupby([places, cycles]).any()
    by_place = cells.groupby(level=0)
    counts, hits, lately = by_place.size(), by_place.sum(), by_place.tail(2).groupby(level=0).all()
    rates = hits / counts
    rare = rates <= share * np.average(rates, weights=hits)
    usual_rate = (hits[~rare].sum() + 0.5) / (counts[~rare].sum() + 1)
    unlikely = bdtr(hits, counts, usual_rate) * len(counts) < FALSE_ALARMS
    return counts.index[rare & unlikely & (counts > 1) & ~lately].tolist()


class TimeFault(Exception):
    """Its arguments are the position of the time that is at fault, and the cause."""


class Calendar(NamedTuple):
    """Times that advance by `step`, which is `size` of the `unit`, and skip the `closures`.

    `periods` is a PeriodIndex's freq. With a `zone`, the steps are those of its clocks. `fiscal` is a label
    to spell the years like. `cycles` are the steps that a day, week, month or year holds between closures.
    """

    first: Any
    step: Any
    size: float
    unit: str = ""
    name: Any = None
    periods: Any = None
    zone: Any = None
    fiscal: str = ""
    closures: Closures = {}  # noqa: RUF012
    cycles: tuple[int, ...] = ()

    @property
    def description(self) -> str:
        return f"{self.size:g} {self.unit}{'s' * (self.size != 1)}" if self.unit else ""

    @property
    def days(self) -> float:
        """The length of a step between dates that are less than a month apart; otherwise 0."""
        is_fine = isinstance(self.first, pd.Timestamp) and self.unit != "month"
        return self.size / (86_400 if self.unit == "second" else 1) if is_fine else 0.0

    @property
    def seasons(self) -> list[int]:
        """The periods that such times suggest: the year for months, the day and the week for hours."""
        periods = self.cycles or [cycle / self.size for cycle in _CYCLES.get(self.unit, ())]
        return [int(period) for period in periods if period > 1 and period % 1 == 0]

    def times(self, start: int, count: int) -> pd.Index:
        """`count` times, from `start` steps after the first."""
        if not isinstance(self.first, pd.Timestamp):
            times = pd.Index(self.first + self.step * np.arange(start, start + count))
            times = fiscal_labels(times, "/" in self.fiscal) if self.fiscal else times
            times = times.map(lambda time: float(f"{time:.15g}")) if times.dtype.kind == "f" else times
            return times.rename(self.name)
        try:
            times = self._open_dates(start + count)[start:] if self.closures else self.grid(start, count)
        except (OverflowError, ValueError, NotImplementedError) as error:
            raise NtdeapError(f"the dates cannot be continued for {count} steps: {error}") from None
        if self.zone is not None:
            times = times.tz_localize(self.zone, np.ones(count, bool), "shift_forward")
        return times if self.periods is None else times.to_period(self.periods)

    def grid(self, start: int, count: int) -> pd.DatetimeIndex:
        """Evenly spaced dates, closed or not."""
        return pd.date_range(self.first + start * self.step, periods=count, freq=self.step, name=self.name)

    def _open_dates(self, count: int) -> pd.DatetimeIndex:
        size = count
        while (found := is_open(self.closures, grid := self.grid(0, size))).sum() < count:
            if size > 10 * LARGEST_GRID:
                raise ValueError("too few of them are open")
            size = 2 * size if not found.any() else int(size * count / found.sum() * 1.05) + 8
        return grid[found][:count]


Placed = tuple[Indices, Calendar]  # how many steps each time lies after the first, or -1 in a closure


def find_calendar(times: pd.Index, measured: Mask, closures: Closures | None) -> Placed:
    """For two or more rising times. Closures that are not given are found from the `measured` ones."""
    if isinstance(times, pd.PeriodIndex):
        ticks, calendar = find_calendar(times.to_timestamp(), measured, closures)
        return ticks, calendar._replace(periods=times.freq)
    if times.dtype.kind in "OUT":
        ticks, calendar = find_calendar(fiscal_years(times), measured, None)
        return ticks, calendar._replace(fiscal=times[0])
    if isinstance(times, pd.TimedeltaIndex):
        ticks, seconds = _ticks(times.total_seconds())
        calendar = Calendar(times[0], pd.Timedelta(seconds=seconds), seconds, "second", times.name)
    elif isinstance(times, pd.DatetimeIndex):
        ticks, calendar = _dated_calendar(times, measured, closures)
    else:
        ticks, step = _ticks(times.to_numpy())
        whole = times.dtype.kind in "iu" and step % 1 == 0
        calendar = Calendar(times[0], int(step) if whole else step, step, "", times.name)
    if _missing(ticks) > MOST_MISSING * (ticks.max() + 1):
        gaps = np.diff(np.maximum.accumulate(ticks))
        missing = f"{_missing(ticks):,} times are missing, too many to fill, and {gaps.max() - 1:,} of them"
        raise TimeFault(gaps.argmax() + 1, f"{missing} come just before this one")
    return ticks, calendar


def is_regular(times: pd.Index) -> bool:
    """Whether the times, in order and without repeats, follow a calendar."""
    times = times.unique().sort_values()
    if times.hasnans or len(times) < 3:
        return False
    try:
        ticks, _ = find_calendar(times, np.ones(len(times), bool), None)
    except TimeFault:
        return False
    return _missing(ticks) <= REGULAR_MISSING * (ticks.max() + 1)


def evened(values: Floats, times: pd.Index, measured: Mask) -> tuple[Floats, pd.Index] | None:
    """The values at round steps through the last measured time, if the uneven `times` are dense enough."""
    if times.dtype.kind not in "fiumM" or not measured.any():
        return None
    last, is_timed = times[measured][-1], times.dtype.kind in "mM"
    places = np.asarray((times - last).total_seconds() if is_timed else times - last, float)
    step = float(f"{(gap := np.median(np.diff(places))):.2g}")
    if is_timed and gap >= 1:
        nearest = _ROUND_SECONDS[np.abs(np.log(_ROUND_SECONDS / gap)).argmin()]
        step = max(float(nearest), 86_400 * round(gap / 86_400))
    first, end = int(places[0] / step), int(places[-1] / step) + 1
    if end - first < 2 or len(times) < (1 - MOST_MISSING) * (end - first):
        return None
    steps, found = np.arange(first, end), np.full((end - first, values.shape[1]), np.nan)
    for column, new in zip(values.T, found.T, strict=True):
        known = places[~np.isnan(column)] / step
        if (near := np.isin(steps, [np.floor(known), np.ceil(known)])).any():  # the other steps stay blank
            new[near] = np.interp(steps[near], known, column[~np.isnan(column)])
    offsets = pd.to_timedelta(step * steps, "s") if is_timed else step * steps
    return found, pd.Index(last + offsets, name=times.name)


def _missing(ticks: Indices) -> int:
    return int(ticks.max() + 1 - np.count_nonzero(ticks >= 0))


def _dated_calendar(times: pd.DatetimeIndex, measured: Mask, closures: Closures | None) -> Placed:
    """That of the usual gap, unless the times keep closer to a pattern on the clock."""
    try:
        ticks, calendar = _by_usual_gap(times)
    except TimeFault:
        if pattern := _by_pattern(times, measured, closures):
            return pattern
        raise
    if ticks[-1] >= LARGEST_GRID:
        return ticks, calendar
    # Months only come near their first Mondays, say.
    exact = calendar.times(int(ticks[-1]), 1)[0] == times[-1]
    exact &= calendar.unit != "month" or (calendar.grid(0, ticks[-1] + 1)[ticks] == times).all()
    usual = _open_steps(ticks, calendar, measured, closures)
    pattern = None if exact and not usual[1].closures else _by_pattern(times, measured, closures)
    return pattern if pattern and _missing(pattern[0]) <= _missing(usual[0]) else usual


def _by_pattern(times: pd.DatetimeIndex, measured: Mask, closures: Closures | None) -> Placed | None:
    """The longest step that divides every gap, if closures account for most of the steps that are absent."""
    wall = times.tz_localize(None)
    counts = wall.asi8 - wall.asi8[0]
    common = int(np.gcd.reduce(counts))
    if np.diff(counts).min() <= 0 or counts[-1] // common >= min(LARGEST_GRID, SPARSEST * len(times)):
        return None
    step = pd.Timedelta(common, wall.unit)
    size, unit = (step.total_seconds(), "second") if step % DAY else (step.days, "day")
    calendar = Calendar(wall[0], step, size, unit, wall.name, zone=times.tz)
    ticks, calendar = _open_steps(counts // common, calendar, measured, closures)
    return (ticks, calendar) if _missing(ticks) <= REGULAR_MISSING * (ticks.max() + 1) else None


def _by_usual_gap(times: pd.DatetimeIndex) -> Placed:
    wall = times.tz_localize(None)  # days and months follow the clock on the wall through summer time
    first, days = times[0], np.asarray((wall - wall[0]) / DAY)
    gaps, months = np.diff(days), np.asarray(wall.year * 12 + wall.month)
    if gaps.min() >= 25 and np.diff(months).min() > 0:
        anchor = next((kind for kind in _MONTHLY if all(map(kind().is_on_offset, wall))), None)
        if anchor or wall.day.nunique() == 1 or (gaps % gaps.min()).any():
            ticks, count = _ticks(months)
            day = int(wall.day.to_series().mode().max())  # a short month must not pull the later ones back
            step = anchor(round(count)) if anchor else pd.DateOffset(months=round(count), day=day)
            return ticks, Calendar(first, step, round(count), "month", times.name)
    if gaps.min() == 1 < gaps.max() and not (days % 1).any() and wall.day_of_week.max() < 5:
        dates = wall.to_numpy().astype("datetime64[D]")
        ticks = np.busday_count(dates[0], dates)
        return ticks, Calendar(first, pd.offsets.BDay(), 1, "business day", times.name)
    if np.median(gaps) > 1 - JITTER:
        ticks, count = _ticks(days)
        if abs(count - round(count)) < 0.01:
            return ticks, Calendar(first, pd.DateOffset(days=round(count)), round(count), "day", times.name)
    ticks, seconds = _ticks((times - first).total_seconds())
    seconds = float(f"{seconds:.3g}") if seconds < 1 else round(seconds, 2)
    return ticks, Calendar(first, pd.Timedelta(seconds=seconds), seconds, "second", times.name)


def _open_steps(ticks: Indices, calendar: Calendar, measured: Mask, closures: Closures | None) -> Placed:
    hits = ticks[measured]
    complete = not len(hits) or len(hits) > hits[-1] - hits[0]
    if closures == {} or (closures is None and complete):
        return ticks, calendar
    grid = calendar.grid(0, ticks[-1] + 1)
    if closures is None:
        closures = find_closures(grid[hits[0] : hits[-1] + 1], np.bincount(hits - hits[0]) > 0)
    found = is_open(closures, grid)
    if not closures or np.mean(~found[hits]) > MOST_STRAYS:
        return ticks, calendar
    wall = grid[found].tz_localize(None)
    counts = [wall.to_period(cycle).value_counts(sort=False).iloc[1:-1] for cycle in "DWMY"]
    cycles = tuple(int(count.iloc[0]) for count in counts if count.nunique() == 1)
    steps = np.where(found, found.cumsum() - 1, -1)
    return steps[ticks], calendar._replace(closures=closures, cycles=cycles)


def _ticks(places: Any) -> tuple[Indices, float]:
    """Each gap must be about a whole number of the usual gap. The step is their rounded mean."""
    gaps = np.diff(np.asarray(places)).astype(float)
    for share in 0.5, 0.1:  # where most times are missing, the step is one of the shorter gaps
        steps = gaps / np.quantile(gaps, share, method="lower")
        counts = steps.round().clip(1, 1e12)
        if not (uneven := np.abs(steps - counts) > JITTER * np.sqrt(counts)).any():
            break
    else:
        at = int(uneven.argmax())
        raise TimeFault(at + 1, f"it comes {steps[at]:.3g} usual steps after the time before it")
    step = gaps.sum() / counts.sum()
    doubt = 2 * np.abs(gaps - step * counts).max() / counts.sum()  # a logger's 59.98 s are a minute
    roundings = (float(f"{step:.{digits}g}") for digits in range(1, 18))
    return np.append(0, counts.cumsum()).astype(np.intp), next(x for x in roundings if abs(x - step) <= doubt)


def clocks_went_back(times: pd.Index) -> bool:
    """Whether some zone's clocks showed all these times twice."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None or times.hour.max() > 3:
        return False
    walls = times.to_pydatetime()
    return not times.is_normalized and any(
        all(zone.utcoffset(wall) > zone.utcoffset(wall.replace(fold=1)) for wall in walls)  # type: ignore[operator]
        for zone in map(ZoneInfo, available_timezones())
    )


def fiscal_years(labels: pd.Index) -> pd.Index:
    """The first year that each label like 2023/24 or FY2024 names."""
    return pd.Index([int(label.removeprefix("FY")[:4]) for label in labels], name=labels.name)


def fiscal_labels(years: Sequence[int] | pd.Index, spans: bool) -> pd.Index:
    return pd.Index([f"{year}/{(year + 1) % 100:02}" if spans else f"FY{year}" for year in years])


def spell(time: Any) -> str:
    """A time as it reads in a message."""
    return str(time).removesuffix(" 00:00:00")
