"""A table's times: which columns hold them, and whether as dates, periods, fiscal years or numbers."""

import calendar
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, timezone, tzinfo
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.times.calendars import fiscal_labels, fiscal_years, is_regular
from ntdeap.tables import Table
from ntdeap.tables.dates import FIRST_YEAR, LAST_YEAR, numbered_dates
from ntdeap.tables.kinds import DATES, NUMBER, kind_of_text
from ntdeap.tables.spelling import folded, words_of

_WORDS = {
    "time": {"t", "time", "date", "datetime", "timestamp", "epoch"},
    "year": {"year", "yr", "fy", "jahr", "année", "annee", "año", "ano", "anno", "jaar"},
    "quarter": {"quarter", "qtr", "q", "quartal", "trimestre", "kwartaal"},
    "month": {"month", "mon", "mo", "mth", "monat", "mois", "mes", "mês", "mese", "maand"},
    "week": {"week", "wk", "woche", "kw", "semaine", "semana", "settimana"},
    "day": {"day", "doy", "tag", "jour", "día", "dia", "giorno", "dag"},
    "hour": {"hour", "hr", "stunde", "heure", "hora", "ora", "uur"},
    "minute": {"minute", "min", "minuto"},
    "step": {"step", "period"},
}
_FINER = {"year": ["month", "quarter", "week", "day"], "month": ["day"], "day": ["hour"], "hour": ["minute"]}
_PARTS_OF_A_YEAR = {12: "month", 52: "week", 53: "week"}  # by their count, under any name
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
_CLOCK = r"(\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?|(?= ?[ap])) ?(?:([ap])\.?m\.?)?"
_YEAR, _PART = r"(?:fy ?)?(?P<year>\d{4}|\d\d)", r"(?P<kind>[hsqtmw]|kw|cw|wk) ?(?P<part>\d\d?)"
_PERIODS = f"{_YEAR}[-/ :]*{_PART}", f"{_PART}[-/ ']+{_YEAR}", r"(?P<part>\d\d?)(?P<kind>\.)(?P<year>\d{4})"
_PERIOD_KINDS = {"h": "half", "s": "half", "q": "quarter", "t": "quarter", "m": "month", ".": "month"}
_MONTHS_IN = {"half": 6, "quarter": 3, "month": 1}
_FISCAL = r"(fy)?[ ']?(\d{4}|\d\d)(?: ?[-–/] ?(\d{4}|\d\d))?"
_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:z|utc|gmt|(?:utc|gmt)?([+-]\d\d):?(\d\d)?)$")
Found = tuple[pd.Index | None, list[str]]  # times, and the columns that hold them


def find_times(table: Table, taken: Collection[str] = (), n_recordings: int = 1) -> Found:
    """The times, or None. A time may recur in each of `n_recordings`.

    A column that plainly holds dates comes first, then one that is named as a time, then any whose numbers
    are regular years or dates.
    """
    names = [name for name in table.names if name not in taken]
    fallback: Found = None, []
    for name, certain in _candidates(table, names):
        times, used = with_finer_parts(table, name, names, n_recordings)
        if _tells_rows_apart(times, n_recordings) and (certain or _is_orderly(times, n_recordings)):
            return times, used
        if certain and not fallback[1]:
            fallback = times, used  # its repeats are dropped or reported later
    return fallback


def check_order(table: Table, names: Collection[str], notes: list[str], hint: str) -> None:
    """For rows without times. Unread labels put their order in doubt, and ones that count down refute it."""
    for name in names:
        counts = [_numbers(table, name)]
        if is_label := not holds_numbers(table, name) and len(table.levels(name)[1]) > 3:
            counts += [steps[np.diff(steps, prepend=np.nan) != 0] for steps in _numbers_within(table, name).T]
        if any(_counts_down(numbers, 1 if k else 3) for k, numbers in enumerate(counts)):
            cause = f"column {name!r} counts down, so time may run either way"
            raise NtdeapError(f"{table.source}: {cause}{hint}")
        if is_label:
            notes.append(f"column {name!r} does not read as times, so rows are taken in their order{hint}")


def holds_numbers(table: Table, name: str) -> bool:
    """Whether most of a column's cells are numbers."""
    kind = table.cells(name).dtype.kind
    return kind in "fiu" or (kind in "OUT" and kind_of_text(table, name) == NUMBER)


def with_finer_parts(table: Table, name: str, others: Collection[str], n_recordings: int) -> Found:
    """A column's times, with the month, the week, the time of day and so on that `others` add to them."""
    if not (holds_numbers(table, name) or is_spelt_as_times(table, name) or _is_named(name, "year")):
        counts = _numbers_within(table, name)
        if counts.shape[1] == 1 and np.isfinite(counts).all():  # as in "Sprint 12"
            return pd.Index(counts[:, 0].astype(np.int64), name=name), [name]
    times, used = read_times(table, name), [name]
    unit = _unit_of(times)
    while unit in _FINER and not times.hasnans:
        found = _finer_part(table, unit, [other for other in others if other not in used])
        # Beside times that are complete, a month or an hour that varies only describes them.
        if not found or (_tells_rows_apart(times, n_recordings) and np.ptp(found[2]) != 0):
            break
        times, unit = _refined(table, times, unit, *found), found[1]
        used.append(found[0])
    return times.rename(name if len(used) == 1 else "date"), used


def _candidates(table: Table, names: list[str]) -> Iterator[tuple[str, bool]]:
    """Columns that may hold the times, and whether they must."""
    spelt = [name for name in names if is_spelt_as_times(table, name)]
    yield from ((name, True) for name in spelt if _clock(table, name) is None)
    numeric = [name for name in names if name not in spelt and holds_numbers(table, name)]
    bare = {name: folded(re.sub(r"[(\[].*", "", name)) for name in numeric}  # as in "Time (s)"
    yield from ((name, True) for name in numeric if bare[name] in _WORDS["time"] | {"year"})
    yield from ((name, True) for name in spelt if _clock(table, name) is not None)
    for name in numeric:
        if table.cells(name).dtype.kind in "OUT" and _is_named(name, "year"):
            yield name, True  # a year like "2024 (est.)" is to be reported, not passed over
        with suppress(NtdeapError):
            times = read_times(table, name)
            if times.dtype.kind not in "fiu" or _unit_of(times) or any(_is_named(name, k) for k in _WORDS):
                yield name, False


def _is_orderly(times: pd.Index, n_recordings: int) -> bool:
    """Readings that happen to fill a range of whole numbers repeat themselves, and in no order."""
    in_order = times.is_monotonic_increasing or times.is_monotonic_decreasing
    return (in_order or times.value_counts().max() <= n_recordings) and is_regular(times)


def _counts_down(numbers: Floats, fewest: int) -> bool:
    """Nearly always by one and the same whole step; it may start again, as months do."""
    step = np.median(gaps) if len(gaps := np.diff(numbers)) >= fewest else 0
    return bool(step < 0 and step % 1 == 0 and np.mean(gaps == step) > 0.7)


def _is_named(name: str, unit: str) -> bool:
    return not _WORDS[unit].isdisjoint(words_of(name)) or folded(name) in _WORDS[unit]


def _tells_rows_apart(times: pd.Index, n_recordings: int) -> bool:
    """A few rows may have been entered twice."""
    return times.nunique() * n_recordings > 0.75 * len(times)


def _unit_of(times: pd.Index) -> str:
    """What the times are whole numbers of, if another column could add to them."""
    if isinstance(times, pd.PeriodIndex):
        return "month" if times.freqstr == "M" else ""
    if isinstance(times, pd.DatetimeIndex):
        return "day" if times.is_normalized else ""
    if times.dtype.kind == "i":
        return "year" if FIRST_YEAR <= times.min() <= times.max() < LAST_YEAR else ""
    return "year" if times.dtype.kind in "OUT" else ""


def _finer_part(table: Table, unit: str, names: list[str]) -> tuple[str, str, Floats] | None:
    """A column that divides the unit, the unit that it counts, and its numbers."""
    for name in names if unit == "day" else ():
        if (hours := _clock(table, name)) is not None:
            return name, "hour", hours
    for finer, name in product(_FINER[unit], names):
        is_weekday = _is_named(name, "day") and _is_named(name, "week")
        if _is_named(name, finer) and not is_weekday and np.isfinite(numbers := _numbers(table, name)).any():
            return name, finer, numbers
    for name in names if unit == "year" else ():
        numbers = _numbers(table, name)
        count = len(levels := np.unique(numbers))
        kind = "quarter" if table.levels(name)[1][-1].lower() == "q4" else _PARTS_OF_A_YEAR.get(count)
        if kind and np.array_equal(levels, np.arange(1, count + 1)):
            return name, kind, numbers
    return None


def _refined(table: Table, times: pd.Index, unit: str, name: str, finer: str, parts: Floats) -> pd.Index:
    if unit == "year":
        years = np.asarray(times if times.dtype.kind == "i" else fiscal_years(times), float)
        steps = np.diff(parts)[np.diff(years) != 0]
        if finer == "month" and len(steps) and (np.abs(steps) == 1).all():
            row = int(np.flatnonzero(np.diff(years))[0]) + 1
            raise table.fault(name, row, "the year turns here, not in January; give the calendar year")
        dates = _within_years(years, finer, parts)
    elif unit == "month":
        dates = times.to_timestamp() + pd.to_timedelta(parts - 1, "D")
        dates = dates.where(dates.month == times.month)
    else:
        parts = np.where((parts >= 0) & (parts <= (24 if finer == "hour" else 59)), parts, np.nan)
        dates = times + pd.to_timedelta(parts, finer).round("us")
    if dates.hasnans:
        raise table.fault(name, int(dates.isna().argmax()), f"its {unit} has no such {finer}")
    return dates


def _numbers(table: Table, name: str) -> Floats:
    """NaN for a cell that counts nothing. Months may be spelt out, and others written as Q1 or W05."""
    if table.cells(name).dtype.kind in "fiu":
        return table.cells(name).astype(float)
    codes, levels = table.levels(name)
    texts = [level.lower() for level in levels]
    found = [_MONTHS.get(text[:3], re.sub(r"^(week|wk|kw|w|q|m) ?", "", text)) for text in texts]
    return pd.to_numeric(pd.Series(found), errors="coerce").to_numpy(float)[codes]


def _numbers_within(table: Table, name: str) -> Floats:
    """The first few whole numbers in each cell, as columns."""
    codes, texts = table.lowered(name)
    found = [dict(enumerate(re.findall(r"\d{1,15}", text)[:6])) for text in texts]
    return pd.DataFrame(found).to_numpy(float)[codes]


def _clock(table: Table, name: str) -> Floats | None:
    """The hours since midnight, if the column holds times of day like 14:30 or 2:30 PM."""
    if table.cells(name).dtype.kind == "m":
        return np.asarray(table.cells(name) / np.timedelta64(1, "h"))
    if table.cells(name).dtype.kind not in "OUT":
        return None
    (codes, texts), hours = table.lowered(name), []
    for match in _all_matches(texts[:-1], _CLOCK):
        hour, minute, second = (float(part or 0) for part in match.groups()[:3])
        hours.append((hour % 12 + 12 * (match[4] == "p") if match[4] else hour) + minute / 60 + second / 3600)
    return np.array([*hours, np.nan])[codes] if hours else None


def read_times(table: Table, name: str) -> pd.Index:
    """Dates or periods; fiscal years, as text like 2023/24 or FY2024; or else the column's plain numbers."""
    cells = table.cells(name)
    if cells.dtype.kind in "mM" or isinstance(cells[0], pd.Period | pd.Timestamp):
        times = pd.Index(cells.tolist() if cells.dtype == object else cells, name=name)
        if times.dtype != object:  # as it is where offsets from UTC differ
            return times
    is_text, has_format = cells.dtype.kind not in "fiu", table.has_date_format(name)
    if is_text and not has_format and (labelled := _labelled(table, name)) is not None:
        return labelled.rename(name)
    if has_format or (is_text and kind_of_text(table, name) == DATES):
        return _zoned_dates(table, name)
    return _numbered(table.numbers(name), name).rename(name)


def is_spelt_as_times(table: Table, name: str) -> bool:
    """Whether the cells are plainly times, whatever their column is called."""
    kind = table.cells(name).dtype.kind
    if kind not in "OUT":
        return kind in "mM" or table.has_date_format(name)
    return kind_of_text(table, name) == DATES or _labelled(table, name) is not None


def _within_years(years: Floats, kind: str, parts: Floats) -> pd.Index:
    """Each year's numbered half, quarter, month, ISO week (as its Monday) or day; NaT if it has none such."""
    if kind in _MONTHS_IN:
        months = {"year": years, "month": (parts - 1) * _MONTHS_IN[kind] + 1, "day": np.ones(len(years))}
        dates = pd.DatetimeIndex(pd.to_datetime(months, errors="coerce"))
        return dates if kind == "half" else dates.to_period(kind[0].upper())
    texts = [f"{year:.0f} {part:.0f} 1" for year, part in zip(years, parts, strict=True)]
    form = "%G %V %u" if kind == "week" else "%Y %j %H"
    dates = pd.to_datetime(texts, format=form, errors="coerce").normalize()
    return dates.where((dates.isocalendar().year.to_numpy(float) if kind == "week" else dates.year) == years)


def _labelled(table: Table, name: str) -> pd.Index | None:
    """The column's times, if they are all periods like 2024Q1 and W05-2024, or all fiscal years."""
    codes, (*texts, _) = table.lowered(name)
    if not texts or codes.max() == len(texts):
        return None
    periods = _all_matches(texts, *_PERIODS)
    if len(kinds := {_PERIOD_KINDS.get(period["kind"], "week") for period in periods}) == 1:
        years, parts = np.array([(_full_year(p["year"]), int(p["part"])) for p in periods], float).T
        times = _within_years(years, kind := kinds.pop(), parts)[codes]
        if times.hasnans:
            raise table.fault(name, int(times.isna().argmax()), f"its year has no such {kind}")
        return times
    fiscal = [match.groups() for match in _all_matches(texts, _FISCAL)]
    spans = all(end and (int(end) - int(start)) % 100 == 1 for _, start, end in fiscal)
    if fiscal and (spans or all(prefix and not end for prefix, _, end in fiscal)):
        return fiscal_labels([_full_year(start) for _, start, _ in fiscal], spans)[codes]
    return None


def _all_matches(texts: list[str], *patterns: str) -> list[Any]:
    """A match for each text, or none at all."""
    for pattern in map(re.compile, patterns):
        if all(map(pattern.fullmatch, texts)):
            return list(map(pattern.fullmatch, texts))
    return []


def _full_year(digits: str) -> int:
    """A year of two digits lies at most ten years ahead."""
    latest = pd.Timestamp.now().year + 10
    return int(digits) if len(digits) == 4 else latest - (latest - int(digits)) % 100


def _numbered(numbers: Floats, name: str) -> pd.Index:
    """Dates written as 20240131, 202405 or 20241, as Unix time or as a spreadsheet's day numbers."""
    if np.isnan(numbers).any():
        return pd.Index(numbers)
    if (dates := numbered_dates(numbers, name, are_times=True)) is not None:
        return dates
    units, fractions = np.divmod(numbers, 1)
    readings = [("month", 1e4 * fractions, units), ("month", units, 100 * fractions)]  # 01.2024 and 2024.01
    readings += [("quarter", *np.divmod(numbers, 10)), ("week", *np.divmod(numbers, 100))]
    for kind, *both in readings:
        (years, parts), is_whole = np.round(both), np.allclose(both, np.round(both), 0, 1e-6)
        is_plausible = is_whole and FIRST_YEAR <= years.min() <= years.max() < LAST_YEAR and parts.min() >= 1
        if is_plausible and not (dates := _within_years(years, kind, parts)).hasnans:
            return dates
    return pd.Index(numbers if fractions.any() or abs(numbers).max() >= 2**63 else numbers.astype(np.int64))


def _zoned_dates(table: Table, name: str) -> pd.DatetimeIndex:
    """A column of dates, without a zone unless every one has an offset."""
    dates = pd.DatetimeIndex(table.dates(name), name=name)
    codes, texts = table.lowered(name)
    parts = (match.groups("0") if match else ("nan", "0") for match in map(_OFFSET.search, texts))
    minutes = np.array([np.copysign(60 * abs(float(h)) + int(m), float(h)) for h, m in parts])[codes]
    known = np.asarray(dates.notna())
    if np.isnan(minutes[known]).all():
        return dates
    if (bare := known & np.isnan(minutes)).any():
        raise table.fault(name, int(bare.argmax()), "it has no offset from UTC, but other times do")
    instants = dates.tz_localize(UTC)
    return instants.tz_convert(_zone(pd.Series(minutes[known], instants[known]).sort_index()))


def _zone(offsets: pd.Series) -> tzinfo:
    """Offsets that change belong to a zone with summer time. Of those that fit, most agree on the future."""
    changes = np.flatnonzero(np.diff(offsets))
    fixed = timezone(pd.Timedelta(minutes=offsets.iloc[-1]))
    if not len(changes):
        return fixed
    marks = offsets.iloc[np.unique([0, *changes[-20:], *changes[-20:] + 1, len(offsets) - 1])]
    seen = [(time.to_pydatetime(warn=False), pd.Timedelta(minutes=size)) for time, size in marks.items()]
    zones = map(ZoneInfo, sorted(available_timezones(), key=lambda name: (len(name), name)))
    fitting = [zone for zone in zones if all(t.astimezone(zone).utcoffset() == size for t, size in seen)]
    year = pd.date_range(offsets.index[-1], periods=4 * 366, freq="6h")
    futures = [year.tz_convert(zone).tz_localize(None).to_numpy().tobytes() for zone in fitting]
    return fitting[futures.index(Counter(futures).most_common(1)[0][0])] if fitting else fixed
