"""Dates that are written with an offset from UTC, in the zone that they were written in."""

import re
from collections import Counter
from datetime import UTC, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from ntdeap.tables import Table

_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:z|utc|gmt|(?:utc|gmt)?([+-])(\d\d):?(\d\d)?)$", re.IGNORECASE)


def zoned_dates(table: Table, name: str) -> pd.DatetimeIndex:
    """A column of dates, without a zone unless every one has an offset."""
    dates = pd.DatetimeIndex(table.dates(name), name=name)
    codes, cells = table.distinct(name)
    matches = [_OFFSET.search(str(cell).strip()) for cell in cells]
    minutes = np.array([_minutes(match) if match else np.nan for match in matches])[codes]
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


def _minutes(match: re.Match[str]) -> int:
    sign, hours, minutes = match.groups("0")
    return (60 * int(hours) + int(minutes)) * (-1 if sign == "-" else 1)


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
