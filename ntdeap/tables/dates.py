"""Dates in whichever one spelling a column has, as text or as numbers. `fit` and `forecast` share it."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import Floats
from ntdeap.tables.spelling import words_of

FIRST_YEAR, LAST_YEAR = 1500, 2200
FEWEST_DATES = 6  # fewer different numbers may all be valid dates by chance
# Spellings of a day or a month that pandas does not guess.
_DAYS = (
    *("%b-%y", "%b-%d", "%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%Y-%b", "%m/%Y", "%m-%Y", "%m.%Y", "%Y%m%d", ""),
    *("%d-%b-%y", "%d %b %y", "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%y-%m-%d", "%d-%m-%y", "%m-%d-%y"),
    *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y-%m-%d", "%Y/%m/%d", "%d-%b-%Y"),
)
_CLOCK = re.compile(r"(^|[ T_,]+|(?<=\d{8}):)\d\d?(:|(?<=\d{8}.\d\d))\d\d(:?\d\d)?(\.\d+)?( ?[AaPp][Mm])?$")
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DATE_NAME = re.compile(r"(?<!to )\b(date|datetime|timestamp|datum|fecha)\b|^(month|week)$")
_SPREADSHEET_DAYS, _UNIX_SECONDS = (10_000, 80_000), (1e8, 4.2e9)  # 1927 to 2119, and 1973 to 2103


def parse_dates(cells: list[str | None], form: str = "") -> tuple[NDArray[Any], dict[str, NDArray[np.bool_]]]:
    """The dates in UTC, NaT for None; and each cause of doubt, with the cells that it applies to."""
    import pandas as pd

    texts = pd.Series(cells, dtype=object)
    readings = [read_dates(texts, form) for form in ([form] if form else _forms_of(texts.dropna()[:1]))]
    most = max(map(pd.Series.count, readings))
    readings = [reading for reading in readings if reading.count() == most]
    # Monthly dates read the wrong way round are twelve days and then a year's jump.
    readings = [reading for reading in readings if _is_steady(reading)] or readings
    best, filled = readings[0], texts.notna().to_numpy()
    disputed = np.any([reading != best for reading in readings], axis=0)
    return best.dt.tz_localize(None).to_numpy(), {
        "is not a date like the others; --date-format gives their form": best.isna().to_numpy() & filled,
        "may have its day or its month first; give --date-format, such as %d/%m/%Y": disputed & filled,
    }


def _forms_of(sample: Any) -> list[str]:
    """The formats that may be that of a series of one text."""
    from pandas.tseries.api import guess_datetime_format

    first, clock = "".join(sample), ""
    if found := _CLOCK.search(first):
        gap, colon, seconds, fraction, half = found.groups("")
        clock = f"{gap}{'%I' if half else '%H'}{colon}%M" + f"{colon}%S" * bool(seconds)
        clock += ".%f" * bool(fraction) + re.sub(r"\w+", "%p", half)
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a hint does not fit
        hints = (False,) if first[:4].isdigit() else (False, True)
        guesses = [guess_datetime_format(first, dayfirst=hint) or "" for hint in hints]
    forms = [form for form in guesses if "%Y" in form and ("%I" in form or "%I" not in clock)]
    forms += [day + clock for day in _DAYS if day + clock and read_dates(sample, day + clock).count()]
    return list(dict.fromkeys(["ISO8601", *forms]))


def read_dates(texts: Any, form: str) -> Any:
    """A series of texts in one format. A year of two digits is taken to lie no more than ten years ahead."""
    import pandas as pd

    if "%d" in form and "%y" not in form.lower():  # Python 3.15 refuses a day without a year
        texts, form = texts.map("1904 {}".format), f"%Y {form}"
    dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    if "%y" not in form:
        return dates
    return dates.mask(dates.dt.year > pd.Timestamp.now().year + 10, dates - pd.DateOffset(years=100))


def _is_steady(dates: Any) -> bool:
    """Whether more than a dozen dates follow one another without a great jump."""
    gaps = dates.dropna().diff().abs()
    return len(gaps) > 12 and bool(gaps.max() <= 4 * gaps.median())


def numbered_dates(numbers: Floats, name: str, are_times: bool = False) -> Any:
    """The dates that numbers without blanks spell, or None.

    Digits like 20240131 and 202405 speak for themselves. Any number might count days or seconds, so that
    reading needs a name like `date`; for Unix time it is enough that the numbers `are_times`.
    """
    import pandas as pd

    low, high, is_named = numbers.min(), numbers.max(), _DATE_NAME.search(" ".join(words_of(name)))
    if is_named and _SPREADSHEET_DAYS[0] < low <= high < _SPREADSHEET_DAYS[1]:
        return pd.to_datetime(numbers, unit="D", origin="1899-12-30").round("s")
    is_whole, digits = 0 < low <= high < 2**63 and not (numbers % 1).any(), len(f"{high:.0f}")
    starts_with_year = is_whole and low / 10 ** (digits - 4) >= FIRST_YEAR and f"{high:.0f}" < str(LAST_YEAR)
    if starts_with_year and digits in _PACKED:
        codes, different = pd.factorize(numbers.astype(np.int64))
        dates = pd.to_datetime(different.astype(str), format=_PACKED[digits], errors="coerce")
        are_telling = len(dates) >= FEWEST_DATES and dates.min().year >= 1900
        if not dates.hasnans and (is_named or are_times or are_telling):
            return dates[codes]
    for power, unit in enumerate(("s", "ms", "us", "ns") if is_named or are_times else ()):
        if _UNIX_SECONDS[0] < low / 1000**power <= high / 1000**power < _UNIX_SECONDS[1]:
            counts = numbers.astype(np.int64) if is_whole else numbers
            return pd.to_datetime(counts, unit=unit, utc=True).round("us")
    return None
