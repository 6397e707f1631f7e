"""How one column spells its times: as dates in a zone or none, periods, fiscal years or numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from ntdeap.core.problem import Floats
from ntdeap.tables import Table
from ntdeap.tables.dates import FIRST_YEAR, LAST_YEAR, numbered_dates
from ntdeap.tables.kinds import DATES, kind_of_text

_YEAR, _PART = r"(?:fy ?)?(?P<year>\d{4}|\d\d)", r"(?P<kind>[hsqtmw]|kw|cw|wk) ?(?P<part>\d\d?)"
_PERIODS = f"{_YEAR}[-/ :]*{_PART}", f"{_PART}[-/ ']+{_YEAR}", r"(?P<part>\d\d?)(?P<kind>\.)(?P<year>\d{4})"
_PERIOD_KINDS = {"h": "half", "s": "half", "q": "quarter", "t": "quarter", "m": "month", ".": "month"}
_MONTHS_IN = {"half": 6, "quarter": 3, "month": 1}
_FISCAL = r"(fy)?[ ']?(\d{4}|\d\d)(?: ?[-–/] ?(\d{4}|\d\d))?"
_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:z|utc|gmt|(?:utc|gmt)?([+-]\d\d):?(\d\d)?)$", re.IGNORECASE)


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


def within_years(years: Floats, kind: str, parts: Floats) -> pd.Index:
    """Each year's numbered half, quarter, month, ISO week (as its Monday) or day; NaT if it has none such."""
    if kind in _MONTHS_IN:
        months = {"year": years, "month": (parts - 1) * _MONTHS_IN[kind] + 1, "day": np.ones(len(years))}
        dates = pd.DatetimeIndex(pd.to_datetime(months, errors="coerce"))
        return dates if kind == "half" else dates.to_period(kind[0].upper())
    texts = [f"{year:.0f} {part:.0f} 1" for year, part in zip(years, parts, strict=True)]
    form = "%G %V %u" if kind == "week" else "%Y %j %H"
    dates = pd.to_datetime(texts, format=form, errors="coerce").normalize()
    return dates.where((dates.isocalendar().year.to_numpy(float) if kind == "week" else dates.year) == years)


def fiscal_years(labels: pd.Index) -> pd.Index:
    """The first year that each of `read_times`'s labels names."""
    return pd.Index([int(label.removeprefix("FY")[:4]) for label in labels], name=labels.name)


def fiscal_labels(years: Sequence[int] | pd.Index, spans: bool) -> pd.Index:
    return pd.Index([f"{year}/{(year + 1) % 100:02}" if spans else f"FY{year}" for year in years])


def _labelled(table: Table, name: str) -> pd.Index | None:
    """The column's times, if they are all periods like 2024Q1 and W05-2024, or all fiscal years."""
    codes, cells = table.distinct(name)
    texts = [str(cell).strip().lower() for cell in cells[:-1]]
    if not texts or codes.max() == len(texts):
        return None
    periods = _all_matches(texts, *_PERIODS)
    if len(kinds := {_PERIOD_KINDS.get(period["kind"], "week") for period in periods}) == 1:
        years, parts = np.array([(_full_year(p["year"]), int(p["part"])) for p in periods], float).T
        times = within_years(years, kind := kinds.pop(), parts)[codes]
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
        if is_plausible and not (dates := within_years(years, kind, parts)).hasnans:
            return dates
    return pd.Index(numbers if fractions.any() or abs(numbers).max() >= 2**63 else numbers.astype(np.int64))


def _zoned_dates(table: Table, name: str) -> pd.DatetimeIndex:
    """A column of dates, without a zone unless every one has an offset."""
    dates = pd.DatetimeIndex(table.dates(name), name=name)
    codes, cells = table.distinct(name)
    matches = [_OFFSET.search(str(cell).strip()) for cell in cells]
    parts = (match.groups("0") if match else ("nan", "0") for match in matches)
    minutes = np.array([np.copysign(60 * abs(float(h)) + int(m), float(h)) for h, m in parts])[codes]
    known = np.asarray(dates.notna())
    if np.isnan(minutes[known]).all():
        return dates
    if (bare := known & np.isnan(minutes)).any():
        raise table.fault(name, int(bare.argmax()), "it has no offset from UTC, but other times do")
    instants = dates.tz_localize(UTC)
    return instants.tz_convert(_zone(pd.Series(minutes[known], instants[known]).sort_index()))


def clocks_went_back(times: pd.Index) -> bool:
    """Whether some zone's clocks showed all these times twice."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None or times.hour.max() > 3:
        return False
    walls = times.to_pydatetime()
    return not times.is_normalized and any(
        all(zone.utcoffset(wall) > zone.utcoffset(wall.replace(fold=1)) for wall in walls)  # type: ignore[operator]
        for zone in map(ZoneInfo, available_timezones())
    )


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
