"""What is done to a series before a model sees it, and to the forecast afterwards."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.effects import Effects, factors_and_offsets
from ntdeap.forecasting.forms import Space
from ntdeap.forecasting.history import History, Terms, reach_of, spaced
from ntdeap.forecasting.intervals import forecast_errors
from ntdeap.forecasting.linear import fit_line, linear_forms
from ntdeap.forecasting.outliers import Cleaned, clean
from ntdeap.forecasting.patterns import find_season
from ntdeap.forecasting.recordings import Recording, fill_gaps
from ntdeap.forecasting.recursion import Recursion
from ntdeap.forecasting.times.calendars import spell
from ntdeap.forecasting.times.closures import Closures

SIZE_RATIO = 1.5  # recordings whose sizes or steps differ by more are scaled, unless that fits clearly worse
SCALING_MARGIN = 0.05  # in log RMS error
NOISE_ROWS, BORROWED_ROWS = 512, 2  # that measure a recording's noise, and that the others' noise counts as
NAMED_OUTLIERS = 10


class Preprocessing(NamedTuple):
    """The defaults do nothing.

    `floors` has one entry for each target, as has `noise`: the usual one-step error, if there were several
    recordings. With `scaled`, each recording's targets are divided by their mean size. `closures` are None
    if the recordings differed in them. The calendar's `effects` on each target, if any, are taken out first.
    """

    floors: Sequence[float | None] = ()
    fills_by_season: bool = False
    replaces_outliers: bool = False
    scaled: bool = False
    noise: Sequence[float] = ()
    closures: Closures | None = {}  # noqa: RUF012
    effects: Sequence[Effects] = ()

    def variables(self, names: Sequence[str], n_targets: int) -> tuple[str, ...]:
        """What the model calls the columns."""
        prefix = "scaled_" * self.scaled + "adjusted_" * bool(self.effects)
        return (*(prefix + name for name in names[:n_targets]), *names[n_targets:])

    def calendar_at(self, recordings: Sequence[Recording], n_targets: int, ahead: int = 0) -> Floats:
        """The factors and the offsets of each recording's rows, and of some steps `ahead`."""
        counts = [len(recording.values) + ahead for recording in recordings]
        if not self.effects:
            return np.stack([np.ones((sum(counts), n_targets)), np.zeros((sum(counts), n_targets))])
        parts = zip(recordings, counts, strict=True)
        return np.hstack([factors_and_offsets(self.effects, recording.dates(n)) for recording, n in parts])

    def floors_for(self, targets: Floats) -> Floats:
        """A history that has been below a floor lifts it."""
        floors = np.array([-np.inf if floor is None else floor for floor in self.floors or [None]])
        return np.where((targets >= floors).all(axis=0), floors, -np.inf)


def clean_with_season(
    history: History, season: int | None, likely: Collection[int], outliers: bool
) -> tuple[Cleaned, int]:
    """A gross outlier hides the season, and the season hides lesser ones, so each is found twice."""
    found = find_season(history, likely) if season is None else season
    cleaned = clean(history, found, outliers)
    if season is None and cleaned.outliers.any() and (again := find_season(cleaned.history, likely)) != found:
        return clean(history, again, outliers), again
    return cleaned, found


def outlier_notes(recordings: Sequence[Recording], cleaned: Cleaned, labels: Sequence[str]) -> list[str]:
    """A note that names the outliers of each recording that has any."""
    notes = []
    for recording, rows, label in zip(recordings, cleaned.history.recordings, labels, strict=True):
        places, columns = np.nonzero(cleaned.outliers[rows])
        if len(places):
            kind, times = "time" if recording.calendar else "position", recording.times(0, places[-1] + 1)
            named = [
                f"{recording.values[row, column]:g} at {kind} {spell(times[row])}"
                + f" in {cleaned.history.names[column]!r}" * (cleaned.history.n_targets > 1)
                for row, column in zip(places[:NAMED_OUTLIERS], columns, strict=False)
            ]
            count = f"{len(places)} outlier" + "s" * (len(places) > 1) + f" of {label}" * bool(label)
            more = " and more" * (len(places) > NAMED_OUTLIERS)
            notes.append(f"replaced {count} by what the trend and season suggest: {', '.join(named)}{more}")
    return notes


def choose_floors(history: History, floor: Any) -> list[float | None]:
    """Under "auto", 0 for each target that was never negative in most recordings."""
    measured = np.where(history.filled[:, None], np.inf, history.targets)
    if isinstance(floor, str) and floor == "auto":
        shares = np.mean([measured[rows].min(axis=0) >= 0 for rows in history.recordings], axis=0)
        return [0.0 if share >= 0.5 else None for share in shares]
    if floor is not None and not (
        isinstance(floor, Real) and not isinstance(floor, bool) and math.isfinite(floor)
    ):
        raise NtdeapError(f'floor must be "auto", None or a number, not {floor!r}')
    if floor is not None and measured.min() < floor:
        raise NtdeapError(f"the series falls to {measured.min():g}, below the floor of {floor:g}")
    return [None if floor is None else float(floor)] * history.n_targets


def shared_closures(recordings: Sequence[Recording]) -> Closures | None:
    first, *others = (recording.calendar.closures if recording.calendar else {} for recording in recordings)
    return first if all(other == first for other in others) else None


def sizes_of(history: History) -> Floats:
    """The mean magnitudes, with shape (recordings, targets)."""
    return np.array([np.abs(history.targets[rows]).mean(axis=0) for rows in history.recordings])


def adjusted(history: History, factors: Floats, offsets: Floats) -> History:
    """Without the calendar's effects, and with the gaps drawn anew."""
    values = history.values.copy()
    values[:, : history.n_targets] = (history.targets - offsets) / factors
    for rows in history.recordings:
        fill_gaps(values[rows], history.unmeasured[rows])
    return replace(history, values=values)


def scaled(history: History) -> History:
    """With each recording's targets divided by their mean size."""
    sizes, values = sizes_of(history), history.values.copy()
    values[:, : history.n_targets] /= np.repeat(np.where(sizes > 0, sizes, 1), history.lengths, axis=0)
    return replace(history, values=values)


def needs_scaling(history: History, terms: Terms, season: int, driven: bool) -> bool:
    """Shops of different sizes do. Runs of one machine, driven gently and hard, do not.

    A `driven` system is simulated from a short history, so it is scaled only if a few values tell the largest
    recording from the smallest, and if that fits clearly better.
    """
    sizes, rows = sizes_of(history), spaced(history.rows(reach_of(terms)), 20_000)
    if not any((x.max(axis=0) > SIZE_RATIO * x.min(axis=0)).any() for x in (sizes, history.swings)):
        return False
    owners, ends = (
        history.owner[rows],
        np.array([np.quantile(history.targets[r], [0.1, 0.9], axis=0) for r in history.recordings]),
    )
    if driven and (ends[:, 0].max(axis=0) <= np.abs(ends).max(axis=1).min(axis=0)).all():
        return False

    def log_error(space: Space, units: Floats | float) -> float:
        """The mean over the recordings, so that the small count as much as the large."""
        X, y = space.table(rows)
        lines = (
            fit_line(form, X, y, season, space.history.precision[rows])
            for form in linear_forms(space, season)
        )
        squares = [np.square((y - X @ line.slopes - line.constant) * units) for line in lines]
        return (
            min(np.mean([np.log(s[owners == k].mean(axis=0) + 1e-300) for k in set(owners)]) for s in squares)
            / 2
        )

    plain = log_error(Space(history, terms), 1.0)
    return log_error(Space(scaled(history), terms), sizes[owners]) < plain + (
        -SCALING_MARGIN if driven else SCALING_MARGIN
    )


def own_noise(recursion: Recursion, history: History, logged: bool) -> tuple[Floats, Floats]:
    """Each recording's recent one-step RMS errors, with shape (recordings, targets), and their counts."""
    rows = history.rows(max(reach_of(recursion.used_terms), 1))
    rows = rows[history.length[rows] - history.before[rows] <= NOISE_ROWS]
    errors = forecast_errors(recursion.run(history, rows, 1)[:, 0], history.targets[rows], logged)
    squares = np.zeros((len(history.lengths), history.n_targets))
    np.add.at(squares, history.owner[rows], np.square(errors))
    counts = np.bincount(history.owner[rows], minlength=len(squares))[:, None].astype(float)
    return np.sqrt(squares / np.maximum(counts, 1) + 1e-200), counts


def noise_factors(noise: Floats, counts: Floats, usual: Floats) -> Floats:
    """How many times the usual errors to expect of each recording; near 1 for one that is short."""
    return np.asarray((noise / usual) ** (counts / (counts + BORROWED_ROWS)))
