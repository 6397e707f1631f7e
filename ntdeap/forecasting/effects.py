"""What the calendar does to a series: tables of effects by time of day, weekday, date and holiday."""

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.times.calendars import DAY, day_of_month

# In the order of fitting: the days of the running median that an effect is measured from, and the days that
# the rows must span. Sharp effects come before the time of year, whose harmonics they would blur.
TABLES = {
    "time of day": (1, 3),
    "time of week": (7, 14),
    "holiday": (15, 0),
    "named holiday": (15, 0),
    "day of the month": (31, 90),
    "date": (15, 380),
    "time of year": (365, 550),
}
SHARP = {"named holiday", "day of the month", "date"}
MOST_SLOTS, MOST_ROWS, PASSES = 288, 50_000, 2  # the slots are those of a day
EVIDENCE = 2.0  # times its variance, which the square of a harmonic must pass
CLIP = 2.5  # times the 90th percentile of the cells' distances from their slot's median


class Effects(NamedTuple):
    """Those on one target, or with `multiplies` on its logarithm. A table has equal slots over its cycle.

    `names` are the slots of "named holiday". With `days_off`, a holiday has no effect of its weekday.
    """

    tables: dict[str, Sequence[float]]
    multiplies: bool
    country: str
    names: Sequence[str]
    days_off: bool

    def at(self, times: pd.DatetimeIndex) -> Floats:
        """With a row for each time, and a column for each table."""
        columns = [np.append(self.tables[kind], 0)[slots] for kind, (_, slots) in self.places(times).items()]
        return np.reshape(columns, (len(columns), len(times))).T

    def places(self, times: pd.DatetimeIndex) -> dict[str, tuple[Any, Any]]:
        """For each table, each time's cycle and its slot, or -1 if the table does not apply to it."""
        holidays, found = holiday_names(times, self.country), {}
        days, seconds = np.divmod(times.as_unit("s").asi8, 86_400)
        applies = {"holiday": holidays != "", "time of week": (holidays == "") | (not self.days_off)}
        for kind, table in self.tables.items():
            if kind in ("time of day", "holiday"):
                cycles, slots = days, seconds * len(table) // 86_400
            elif kind == "time of week":
                cycles, slots = (days + 3) // 7, ((days + 3) % 7 * 86_400 + seconds) * len(table) // 604_800
            elif kind == "named holiday":
                cycles, slots = times.year, pd.Index(self.names).get_indexer(holidays)
            elif kind == "day of the month":
                cycles, slots = times.year * 12 + times.month, day_of_month(times) - 1
            elif kind == "date":
                cycles, slots = times.year, 31 * (times.month - 1) + times.day - 1
            else:
                cycles, slots = times.year, (times.day_of_year - 1) * len(table) // (365 + times.is_leap_year)
            is_valid = applies.get(kind, True) & (slots < len(table))
            found[kind] = np.asarray(cycles), np.where(is_valid, slots, -1)
        return found


def holiday_names(times: pd.DatetimeIndex, country: str) -> Any:
    """Each time's public holiday in a country like "US" or a region like "DE-BY", or else ""."""
    if not country:
        return np.full(len(times), "")
    import holidays

    code, _, region = str(country).partition("-")
    try:
        if not re.fullmatch("[A-Z]{2,3}", code.upper()):
            raise NotImplementedError
        known = holidays.country_holidays(code.upper(), region or None, language="en_US")
    except (NotImplementedError, TypeError):
        raise NtdeapError(f"no holidays are known for {country!r}; give a code like US or DE-BY") from None
    codes, days = pd.factorize(times.normalize())
    return np.array([known.get(day, "") for day in days.date])[codes]


def find_effects(series: pd.Series, step: float, country: str) -> Effects:
    """From values indexed by recording and time, `step` days apart. They add or multiply, as fits best.

    Tables in which nothing stands out are dropped.
    """
    series, found = series.iloc[-MOST_ROWS:], []
    owners, times = map(series.index.get_level_values, (0, 1))
    span = times.to_series().groupby(owners).agg(np.ptp).max() / DAY + step
    daily = min(round(1 / step), MOST_SLOTS) if step <= 1 else 0
    names, yearly = sorted({*holiday_names(times, country).tolist()} - {""}), int(365.25 / max(step, 1))
    counts = daily * (daily > 1), 7 * daily, daily * bool(names), len(names), 31, 372, yearly
    tables: Any = {
        kind: [0.0] * count
        for kind, count in zip(TABLES, counts, strict=True)
        if count and span >= TABLES[kind][1] and (daily or kind not in SHARP)
    }
    for logs, days_off in product({False, bool(series.min() > 0)}, {False, bool(names)}):
        effects, rest = fit_effects(Effects(tables, logs, country, names, days_off), series)
        misses = np.abs(rest - _running_median(rest, 7 * max(step, 1)))
        found.append((misses.mean() * (np.exp(np.log(series).mean()) if logs else 1), effects))
    best = min(found, key=lambda pair: pair[0])[1]
    return best._replace(tables={kind: table for kind, table in best.tables.items() if any(table)})


def fit_effects(effects: Effects, series: pd.Series) -> tuple[Effects, pd.Series]:
    """Tables of the same kinds and sizes, by backfitting; and what they leave of the series."""
    series = series.iloc[-MOST_ROWS:]
    owners, times = map(series.index.get_level_values, (0, 1))
    rest = np.log(series) if effects.multiplies else series
    tables = {kind: np.zeros(len(table)) for kind, table in effects.tables.items()}
    for _, (kind, (cycles, slots)) in product(range(PASSES), effects.places(times).items()):
        level = _running_median(rest, TABLES[kind][0])
        rest = rest + np.append(tables[kind], 0)[slots]
        swings = (rest - level).to_numpy()
        rows = pd.Series(swings).groupby([owners, cycles, slots]).mean().unstack()
        cells = rows.reindex(columns=range(len(tables[kind]))).dropna(how="all")
        tables[kind] = _shrunk(cells, kind, float(np.median(np.abs(swings)) / 0.6745) ** 2)
        rest = rest - np.append(tables[kind], 0)[slots]
    return effects._replace(tables={kind: table.tolist() for kind, table in tables.items()}), rest


def _running_median(series: pd.Series, days: float) -> Floats:
    """Within each recording. Its drift is set aside, since the windows at the ends are one-sided."""
    levels = []
    for _, part in series.groupby(level=0):
        part = part.droplevel(0).sort_index(kind="stable")
        time, window = np.asarray((part.index - part.index[0]) / pd.Timedelta(days=days)), f"{days * 24:.0f}h"
        later = np.interp(time + 1, time, part, right=np.nan) - part
        drift = time * (later.median() if later.notna().any() else 0)
        levels.append(drift + (part - drift).rolling(window, center=True).median().to_numpy())
    return np.concatenate(levels)


def _shrunk(cells: pd.DataFrame, kind: str, variance: float) -> Floats:
    """The mean over the cycles, as far as each slot or each harmonic stands out from how they differ."""
    counts, medians = cells.count().to_numpy(), cells.median()
    errors = np.fmax(cells.var().to_numpy(), variance) / np.maximum(counts, 1)
    room = np.where(counts > 2, CLIP * (cells - medians).abs().stack().quantile(0.9), np.inf)
    cells = cells.clip(medians - room, medians + room, axis=1)
    means = cells.mean().fillna(0).to_numpy()
    if kind in SHARP:
        shares = 1 - 2 * math.log(len(means) + 1) * errors / (means**2 + 1e-300)
        return np.where(counts > (kind != "named holiday"), means * shares.clip(0), 0)
    if not (freedom := counts.sum() - np.count_nonzero(counts)):
        return np.zeros(len(means))
    misses = np.fft.rfft((cells - means).fillna(0).to_numpy() / np.sqrt(np.maximum(counts, 1)))
    noise = np.square(np.abs(misses)).sum(axis=0) * np.count_nonzero(counts) / freedom
    known = np.flatnonzero(counts)
    harmonics = np.fft.rfft(np.interp(np.arange(len(means)), known, means[known], period=len(means)))
    shares = 1 - EVIDENCE * uniform_filter1d(noise, 3) / (np.abs(harmonics) ** 2 + 1e-200)
    table = np.fft.irfft(harmonics * shares.clip(0), len(means))
    return table - table[known].mean() * (kind != "holiday")
