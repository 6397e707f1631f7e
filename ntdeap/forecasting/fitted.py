"""A trained forecaster."""

from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count
from ntdeap.files.json_checks import within
from ntdeap.forecasting.history import History, Indices, Lag, Terms, reach_of
from ntdeap.forecasting.intervals import Spread
from ntdeap.forecasting.outliers import clean
from ntdeap.forecasting.preprocessing import (
    Preprocessing,
    adjusted,
    noise_factors,
    outlier_notes,
    own_noise,
    scaled,
    sizes_of,
)
from ntdeap.forecasting.recordings import Recording, join
from ntdeap.forecasting.recursion import Recursion
from ntdeap.forecasting.section import MAX_HORIZON, SECTION, as_json, read_section
from ntdeap.model.file import load_model
from ntdeap.model.fitted import Model


class Forecast(NamedTuple):
    """`values` has shape (horizon, targets). The rest is what their intervals are drawn from."""

    values: Floats
    steps: Indices  # how far each lies after the history's end, from 0
    history: History  # as the model saw it
    sizes: Floats  # what the model's values were multiplied by
    offsets: Floats  # and what was then added
    floors: Floats
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Fitted:
    """`names` are the targets and then the outside inputs, and `terms` say what the model's inputs are.

    `backtest` has each method's RMS errors, with shape (steps, targets). `time_step` is like "1 month", or
    empty for a series without times. `n_states` and `warm_up` are those of a `Recursion`.
    """

    model: Model
    names: tuple[str, ...]
    terms: Terms
    season: int
    horizon: int
    spread: Spread
    backtest: dict[str, Floats]
    linear: bool
    time_step: str = ""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    n_states: int = 0
    warm_up: int = 0

    @property
    def recursion(self) -> Recursion:
        return Recursion(self.model, self.terms, self.n_states, self.warm_up)

    @property
    def targets(self) -> tuple[str, ...]:
        return self.names[: self.recursion.n_targets]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.names[len(self.targets) :]

    @property
    def used_terms(self) -> list[Lag]:
        """Those of the measured columns."""
        return [term for term in self.recursion.used_terms if term.column < len(self.names)]

    def forecast(
        self, recording: Recording, horizon: int, label: str = "", cleans: bool = True, is_new: bool = True
    ) -> Forecast:
        """Continue a recording with its own future inputs. Notes give its `label`; outliers if `is_new`."""
        require_count("horizon", horizon, 1, MAX_HORIZON)
        history, notes, steps = join([recording], self.names, len(self.targets)), [], self.preprocessing
        ahead, n_rows = recording.next_steps(horizon), len(recording.values)
        factors, offsets = steps.calendar_at([recording], history.n_targets, int(ahead[-1]) + 1)
        history = adjusted(history, factors[:n_rows], offsets[:n_rows]) if steps.effects else history
        if steps.fills_by_season and cleans:
            cleaned = clean(history, self.season, steps.replaces_outliers)
            history, notes = cleaned.history, outlier_notes([recording], cleaned, [label]) * is_new
        measured = np.where(history.filled[:, None], np.inf, recording.values[:, : history.n_targets])
        floors, factors, offsets = (
            steps.floors_for(measured),
            factors[n_rows + ahead],
            offsets[n_rows + ahead],
        )
        if steps.scaled:
            history, factors = scaled(history), factors * sizes_of(history)[0]
        path = self._run(history.values, recording.future, ahead) * factors + offsets
        for k in np.flatnonzero((path < floors).any(axis=0)):
            name = repr(self.names[k]) + f" of {label}" * bool(label)
            notes.append(
                f"the forecast of {name} is held at its floor of {floors[k]:g}, first at step "
                f"{(path < floors)[:, k].argmax() + 1}; fit with floor=None (--floor none) to lift it"
            )
        return Forecast(np.maximum(path, floors), ahead, history, factors, offsets, floors, notes)

    def _run(self, past: Floats, future: Floats, ahead: Indices) -> Floats:
        reach, n_targets, horizon = reach_of(self.used_terms), len(self.targets), len(ahead)
        if len(past) < reach:
            raise NtdeapError(f"the model looks {reach} steps back, but the history has only {len(past)}")
        later = np.full((horizon, len(self.names)), np.nan)
        later[: len(future), n_targets:] = future[:horizon]
        for column, lag in sorted(term for term in self.used_terms if term.column >= n_targets):
            check_future(later[:, column], self.names[column], horizon, lag)
        if self.spread.logged and (past[len(past) - reach :, :n_targets] <= 0).any():
            raise NtdeapError("the model takes logarithms, but the history ends with a value of 0 or less")
        n_steps = int(ahead[-1]) + 1  # a holiday takes the inputs of the step after it
        values = np.vstack([past, later[np.searchsorted(ahead, np.arange(n_steps))]])
        whole = History(values, self.names, n_targets, (len(values),), np.zeros(values.shape, bool))
        path = self.recursion.run(whole, np.array([len(past)]), n_steps)[0, ahead]
        if not np.isfinite(path).all():
            raise NtdeapError(f"the forecast overflows at step {np.isfinite(path).all(axis=1).argmin() + 1}")
        return path

    def interval(self, forecast: Forecast, level: float) -> tuple[Floats, Floats]:
        factors, sizes, bounds = np.ones(len(self.targets)), forecast.sizes, self.model.output_bounds
        if usual := self.preprocessing.noise:
            noise = own_noise(self.recursion, forecast.history, self.spread.logged)
            factors = noise_factors(*noise, np.array(usual))[0]
        centres = (forecast.values - forecast.offsets) / np.where(sizes > 0, sizes, 1)
        limits = self.spread.around(centres, level, forecast.steps, factors)
        low, high = (
            np.maximum(x * sizes + forecast.offsets, forecast.floors)
            for x in (limits if bounds is None else np.clip(limits, *bounds[:, : len(self.targets)]))
        )
        return low, high

    def formula(self, digits: int | None = None) -> str:
        """One line a target or hidden state, without the guards and the limits inside `log` and `exp`."""
        from ntdeap.export import formula
        from ntdeap.export.text import printable

        lines = [
            f"{name}[t] = adjusted_{name}[t]{'*exp(calendar[t])' if each.multiplies else ' + calendar[t]'}"
            for name, each in zip(map(printable, self.targets), self.preprocessing.effects, strict=False)
        ]
        return "\n".join([*lines, formula(replace(self.model, output_bounds=None), digits, clamps=False)])

    def as_model(self) -> Model:
        """The model, carrying all the rest in a section that its file keeps."""
        section = {key.name: getattr(self, key.name) for key in fields(self)[1:]}
        return replace(self.model, sections={SECTION: as_json(section)})

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Fitted":
        model = load_model(path)
        with within(str(path)):
            return cls.of(model)

    @classmethod
    def of(cls, model: Model) -> "Fitted":
        """The reverse of `as_model`. A section that does not fit the model is refused."""
        if SECTION not in model.sections:
            raise NtdeapError("it holds a model, but not a forecaster")
        with within(f"the {SECTION} section"):
            return cls(model, **read_section(model))


def check_future(values: Floats, name: str, horizon: int, lag: int) -> None:
    """An outside input that is read `lag` steps back must be known until that long before the horizon."""
    given = int(np.append(np.isnan(values), True).argmax())
    if given < horizon - lag:
        raise NtdeapError(
            f"a horizon of {horizon} needs {horizon - lag} future values of the outside input {name!r}, "
            f"but {given} are given"
        )
