"""The hours, weekdays, dates and months at which a series regularly has no value."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from ntdeap.forecasting.history import Indices, Mask

Closures = Mapping[str, Sequence[int]]  # for some of the PHASES, the values at which the series is closed
RARELY = 0.2  # the share of the usual rate at which a closed phase may still have values
FALSE_ALARMS = 0.01  # the chance that values which are missing at random pass for a closure
MOST_HOLIDAYS = 36  # more closed dates than this are a closed season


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
