"""What is done to a series before a model sees it, in a fit and in a forecast alike."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import count_of
from ntdeap.forecasting.effects import Effects
from ntdeap.forecasting.history import History, Indices
from ntdeap.forecasting.outliers import clean
from ntdeap.forecasting.recordings import Recording, fill_gaps
from ntdeap.forecasting.times.calendars import spell
from ntdeap.forecasting.times.closures import Closures

NAMED_OUTLIERS = 10


class Outlier(NamedTuple):
    recording: int
    time: Any
    column: str
    value: float
    replacement: float


class Prepared(NamedTuple):
    """The `history` that a model sees. The calendar's three arrays may run on past its end."""

    recordings: Sequence[Recording]
    history: History
    factors: Floats
    offsets: Floats
    effects: Floats
    sizes: Floats  # that each recording's targets were divided by
    outliers: Sequence[Outlier] = ()

    def conversion(self, rows: Indices) -> tuple[Floats, Floats]:
        """The targets of these rows, times the first and plus the second, are the series' own."""
        sizes = self.sizes[self.history.owner.take(rows, mode="clip")]
        return sizes * self.factors.take(rows, 0, mode="clip"), self.offsets.take(rows, 0, mode="clip")

    def restored(self, targets: Floats, rows: Indices) -> Floats:
        factors, offsets = self.conversion(rows)
        return targets * factors + offsets

    @property
    def lowest(self) -> Floats:
        """Each recording's least measured targets."""
        history = self.history
        parts = zip(self.recordings, history.recordings, strict=True)
        measured = (own.values[~history.filled[rows], : history.n_targets] for own, rows in parts)
        return np.array([values.min(axis=0, initial=np.inf) for values in measured])

    def cleaned(self, season: int, finds_outliers: bool) -> "Prepared":
        """With the gaps and any outliers filled along the trend and the season."""
        history, found = clean(self.history, season, finds_outliers), []
        for number, (own, rows) in enumerate(zip(self.recordings, history.recordings, strict=True)):
            places = np.argwhere(history.unmeasured[rows] & ~self.history.unmeasured[rows])
            times = own.times(0, places[-1, 0] + 1) if len(places) else ()
            for place, k in places:
                new = self.restored(history.targets[rows.start + place], rows.start + place)[k]
                found.append(Outlier(number, times[place], history.names[k], own.values[place, k], new))
        return self._replace(history=history, outliers=found)

    def scaled(self) -> "Prepared":
        """With each recording's targets divided by their mean size."""
        history, values = self.history, self.history.values.copy()
        sizes = np.array([np.abs(history.targets[rows]).mean(axis=0) for rows in history.recordings])
        values[:, : history.n_targets] /= np.where(sizes > 0, sizes, 1)[history.owner]
        return self._replace(history=replace(history, values=values), sizes=sizes)

    def notes(self, labels: Sequence[str]) -> list[str]:
        """One that names the outliers of each recording that has any."""
        notes, several = [], self.history.n_targets > 1
        for number, group in groupby(self.outliers, lambda outlier: outlier.recording):
            kind = "time" if self.recordings[number].calendar else "position"
            named = [f"{x.value:g} at {kind} {spell(x.time)}" + f" in {x.column!r}" * several for x in group]
            count = count_of(len(named), "outlier") + f" of {labels[number]}" * bool(labels[number])
            listed = ", ".join(named[:NAMED_OUTLIERS]) + " and more" * (len(named) > NAMED_OUTLIERS)
            notes.append(f"replaced {count} by what the trend and season suggest: {listed}")
        return notes


class Preprocessing(NamedTuple):
    """The steps that a fitted model asks for.

    `floors` has one entry for each target, as has `noise`: the usual one-step error, if there were several
    recordings. With `scaled`, each recording's targets are divided by their mean size. `closures` are None
    if the recordings differed in them. The calendar's `effects` on each target, if any, are taken out first.
    """

    floors: Sequence[float | None]
    fills_by_season: bool
    replaces_outliers: bool
    scaled: bool
    noise: Sequence[float]
    closures: Closures | None
    effects: list[Effects]

    def variables(self, names: Sequence[str], n_targets: int) -> tuple[str, ...]:
        """What the model calls the measured columns, and then the calendar's."""
        prefix = "scaled_" * self.scaled + "adjusted_" * bool(self.effects)
        targets = (prefix + name for name in names[:n_targets])
        return *targets, *names[n_targets:], *_effect_names(self.effects, names)


def adjusted(recordings: Sequence[Recording], raw: History, effects: list[Effects], ahead: int) -> Prepared:
    """With the calendar's effects taken out of the targets, and given columns of their own."""
    shape, sizes = (len(raw.values) + ahead, raw.n_targets), np.ones((len(recordings), raw.n_targets))
    if not effects:
        return Prepared(recordings, raw, np.ones(shape), np.zeros(shape), np.zeros((shape[0], 0)), sizes)
    first, *others = (recording.dates(len(recording.values) + ahead) for recording in recordings)
    tables, multiplies = [each.at(first.append(others)) for each in effects], [e.multiplies for e in effects]
    sums, columns = np.column_stack([table.sum(axis=1) for table in tables]), np.hstack(tables)
    factors, offsets = np.exp(np.where(multiplies, sums, 0)), np.where(multiplies, 0, sums)
    known, count = slice(len(raw.values)), columns.shape[1]
    values = np.hstack([raw.values, columns[known]])
    values[:, : raw.n_targets] = (raw.targets - offsets[known]) / factors[known]
    unmeasured, names = np.pad(raw.unmeasured, ((0, 0), (0, count))), _effect_names(effects, raw.names)
    for rows in raw.recordings:
        fill_gaps(values[rows], unmeasured[rows])
    history = replace(raw, values=values, names=(*raw.names, *names), unmeasured=unmeasured, n_effects=count)
    return Prepared(recordings, history, factors, offsets, columns, sizes)


def _effect_names(effects: list[Effects], targets: Sequence[str]) -> list[str]:
    suffixes = [f"_on_{target}" * (len(effects) > 1) for target in targets]
    parts = zip(effects, suffixes, strict=False)
    return [f"{kind.replace(' ', '_')}_effect{suffix}" for each, suffix in parts for kind in each.tables]
