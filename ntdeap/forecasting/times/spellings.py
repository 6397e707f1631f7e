"""How one column spells its times: as dates, periods, fiscal years or numbers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ntdeap.core.problem import Floats
from ntdeap.forecasting.times.zones import zoned_dates
from ntdeap.tables import Table
from ntdeap.tables.dates import FIRST_YEAR, LAST_YEAR, numbered_dates
from ntdeap.tables.kinds import DATES, kind_of_text

_PERIOD = re.compile(r"(?:fy ?)?(?P<year>\d{4}|\d\d)[-/ :]*(?P<kind>[hsqtmw]|kw|cw|wk) ?(?P<part>\d\d?)")
_PERIOD_FIRST = re.compile(
    r"(?P<kind>[hsqtmw]|kw|cw|wk) ?(?P<part>\d\d?)[-/ ']+(?:fy ?)?(?P<year>\d{4}|\d\d)"
)
_DOTTED_MONTH = re.compile(r"(?P<part>\d\d?)(?P<kind>\.)(?P<year>\d{4})")
_PERIOD_KINDS = {
    "h": "half",
    "s": "half",
    "q": "quarter",
    "t": "quarter",
    "m": "month",
    ".": "month",
}  # the rest are weeks
_MONTHS_IN = {"half": 6, "quarter": 3, "month": 1}
_FISCAL = re.compile(r"(fy)?[ ']?(\d{4}|\d\d)(?: ?[-–/] ?(\d{4}|\d\d))?")


def read_times(table: Table, name: str) -> pd.Index:
    """Dates or periods; fiscal years, as text like 2023/24 or FY2024; or else the column's plain numbers."""
    cells = table.cells(name)
    if cells.dtype.kind in "mM" or isinstance(cells[0], pd.Period | pd.Timestamp):
        times = pd.Index(cells.tolist() if cells.dtype == object else cells, name=name)
        if times.dtype != object:  # as it is where offsets from UTC differ
            return times
    if table.has_date_format(name):
        return zoned_dates(table, name)
    if cells.dtype.kind not in "fiu":
        if (labelled := _labelled(table, name)) is not None:
            return labelled.rename(name)
        if kind_of_text(table, name) == DATES:
            return zoned_dates(table, name)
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
    periods = _all_matches(texts, _PERIOD, _PERIOD_FIRST, _DOTTED_MONTH)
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


def _all_matches(texts: list[str], *patterns: re.Pattern[str]) -> list[Any]:
    """A match for each text, or none at all."""
    for pattern in patterns:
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
    for years, months in (1e4 * fractions, units), (units, 100 * fractions):  # 01.2024 and 2024.01
        if np.allclose(both := [years, months], np.round(both), rtol=0, atol=1e-6):
            years, months = np.round(both)
            if (
                FIRST_YEAR <= years.min() <= years.max() < LAST_YEAR
                and 1 <= months.min() <= months.max() <= 12
            ):
                return within_years(years, "month", months)
    if (numbers % 1).any() or abs(numbers).max() >= 2**63:
        return pd.Index(numbers)
    for kind, shift in ("quarter", 10), ("week", 100):
        years, parts = np.divmod(numbers, shift)
        if (
            FIRST_YEAR <= years.min() <= years.max() < LAST_YEAR
            and not (dates := within_years(years, kind, parts)).hasnans
        ):
            return dates
    return pd.Index(numbers.astype(np.int64))
