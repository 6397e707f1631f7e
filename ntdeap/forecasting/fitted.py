"""A trained forecaster, and its section of the model file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked, within
from ntdeap.forecasting.effects import TABLES, Effects
from ntdeap.forecasting.history import MAX_HORIZON, History, Indices, Lag, reach_of
from ntdeap.forecasting.preprocessing import Adjusted, Preprocessing, adjusted
from ntdeap.forecasting.recordings import Recording, join
from ntdeap.forecasting.recursion import Recursion, Spread, noise_factors, own_noise
from ntdeap.forecasting.times.calendars import MOST_HOLIDAYS, PHASES
from ntdeap.model.file import load_model
from ntdeap.model.fitted import Model

SECTION, MAX_LAG = "forecast", 1_000_000
# A list stands for a list of such entries, and the key "*" for every key of an object.
_EFFECTS = {"tables": {"*": [NUMBER]}, "multiplies": FLAG, "country": TEXT, "names": [TEXT], "days_off": FLAG}
_STEPS = {"floors": [NUMBER + NULL], "fills_by_season": FLAG, "replaces_outliers": FLAG, "scaled": FLAG}
_SCHEMA = {
    **{"names": [TEXT], "terms": [[WHOLE]], "linear": FLAG, "time_step": TEXT},
    **dict.fromkeys(("season", "horizon", "n_states", "warm_up"), WHOLE),
    "spread": {"deviations": [[NUMBER]], "trials": [NUMBER], "growth": [NUMBER], "logged": FLAG},
    "backtest": {"*": [[NUMBER]]},
    "preprocessing": _STEPS | {"noise": [NUMBER], "closures": OBJECT + NULL, "effects": [_EFFECTS]},
}


class Forecast(NamedTuple):
    """`values` has shape (horizon, targets). The rest is what their intervals are drawn from."""

    values: Floats
    steps: Indices  # how far each lies after the history's end, from 0
    prepared: Adjusted
    floors: Floats
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Fitted:
    recursion: Recursion
    names: Sequence[str]  # the targets, and then the outside inputs
    season: int
    horizon: int
    spread: Spread
    backtest: dict[str, Floats]  # each method's RMS errors, with shape (steps, targets)
    linear: bool
    time_step: str  # like "1 month", or empty for a series without times
    preprocessing: Preprocessing

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.names[: self.recursion.n_targets])

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.names[self.recursion.n_targets :])

    @property
    def used_terms(self) -> list[Lag]:
        """Those of the measured columns."""
        return [term for term in self.recursion.used_terms if term.column < len(self.names)]

    def forecast(
        self, recording: Recording, horizon: int, label: str = "", cleans: bool = True, is_new: bool = True
    ) -> Forecast:
        """Continue a recording with its own future inputs. Notes give its `label`; outliers if `is_new`."""
        require_count("horizon", horizon, 1, MAX_HORIZON)
        steps, ahead = self.preprocessing, recording.next_steps(horizon)
        raw = join([recording], self.names, len(self.targets))
        prepared = adjusted([recording], raw, steps.effects, int(ahead[-1]) + 1)
        if steps.fills_by_season and cleans:
            prepared = prepared.cleaned(self.season, steps.replaces_outliers)
        prepared, notes = prepared.scaled() if steps.scaled else prepared, prepared.notes([label]) * is_new
        path = prepared.restored(self._run(prepared, recording.future, ahead), len(raw.values) + ahead)
        floors = np.where(prepared.lowest[0] >= self.floors, self.floors, -np.inf)  # a history may lift one
        for k in np.flatnonzero((path < floors).any(axis=0)).tolist():
            name = repr(self.names[k]) + f" of {label}" * bool(label)
            notes.append(
                f"the forecast of {name} is held at its floor of {floors[k]:g}, first at step "
                f"{(path < floors)[:, k].argmax() + 1}; fit with floor=None (--floor none) to lift it"
            )
        return Forecast(np.maximum(path, floors), ahead, prepared, floors, notes)

    @property
    def floors(self) -> list[float]:
        floors = self.preprocessing.floors or [None] * len(self.targets)
        return [-np.inf if floor is None else float(floor) for floor in floors]

    def _run(self, prepared: Adjusted, future: Floats, ahead: Indices) -> Floats:
        past, reach, n_targets = prepared.history.values, reach_of(self.used_terms), len(self.targets)
        if len(past) < reach:
            raise NtdeapError(f"the model looks {reach} steps back, but the history has only {len(past)}")
        later = np.full((len(ahead), len(self.names)), np.nan)
        later[: len(future), n_targets:] = future[: len(ahead)]
        for column, lag in sorted(term for term in self.used_terms if term.column >= n_targets):
            check_future(later[:, column], self.names[column], len(ahead), lag)
        if self.recursion.logged and (past[len(past) - reach :, :n_targets] <= 0).any():
            raise NtdeapError("the model takes logarithms, but the history ends with a value of 0 or less")
        later = later[np.searchsorted(ahead, np.arange(ahead[-1] + 1))]  # a holiday takes the next inputs
        values = np.vstack([past, np.hstack([later, prepared.effects[len(past) :]])])
        whole = History(values, prepared.history.names, n_targets, (len(values),), np.isnan(values))
        path = self.recursion.run(whole, np.array([len(past)]), len(later))[0, ahead]
        if not np.isfinite(path).all():
            raise NtdeapError(f"the forecast overflows at step {np.isfinite(path).all(axis=1).argmin() + 1}")
        return path

    def interval(self, forecast: Forecast, level: float) -> Floats:
        """The lower limits and the upper ones."""
        recursion, history = self.recursion, forecast.prepared.history
        moves = np.multiply.outer([-1, 1], self.spread.widths(level, forecast.steps))
        if usual := self.preprocessing.noise:
            moves *= noise_factors(*own_noise(recursion, history), np.array(usual))[0]
        factors, offsets = forecast.prepared.conversion(len(history.values) + forecast.steps)
        centres = (forecast.values - offsets) / np.where(factors > 0, factors, 1)
        limits = centres * np.exp(moves.clip(-100, 100)) if recursion.logged else centres + moves
        return np.maximum(limits.clip(*recursion.bounds) * factors + offsets, forecast.floors)

    def formula(self, digits: int | None = None) -> str:
        """One line a target or hidden state, without the guards and the limits inside `log` and `exp`."""
        from ntdeap.export import formula
        from ntdeap.export.text import printable

        lines = [
            f"{name}[t] = adjusted_{name}[t]{'*exp(calendar[t])' if each.multiplies else ' + calendar[t]'}"
            for name, each in zip(map(printable, self.targets), self.preprocessing.effects, strict=False)
        ]
        unguarded = replace(self.recursion.model, output_bounds=None)
        return "\n".join([*lines, formula(unguarded, digits, clamps=False)])

    def as_model(self) -> Model:
        """The model, carrying all the rest in a section that its file keeps."""
        section = vars(self) | self.recursion._asdict()
        section["spread"] = self.spread._asdict() | {"logged": self.recursion.logged}
        return replace(section["model"], sections={SECTION: {key: _as_json(section[key]) for key in _SCHEMA}})

    @staticmethod
    def load(path: str | PathLike[str]) -> "Fitted":
        """The reverse of `as_model().save`. A section that does not fit the model is refused."""
        model = load_model(path)
        if SECTION not in model.sections:
            raise NtdeapError(f"{path}: it holds a model, but not a forecaster")
        with within(f"{path}: the {SECTION} section"):
            return _from_section(model)


def check_future(values: Floats, name: str, horizon: int, lag: int) -> None:
    """An outside input that is read `lag` steps back must be known until that long before the horizon."""
    if (given := int(np.append(np.isnan(values), True).argmax())) < horizon - lag:
        needed = f"{horizon - lag} future values of the outside input {name!r}"
        raise NtdeapError(f"a horizon of {horizon} needs {needed}, but {given} are given")


def _as_json(value: Any) -> Any:
    value = value._asdict() if isinstance(value, Preprocessing | Effects) else value
    if isinstance(value, dict):
        return {key: _as_json(part) for key, part in value.items()}
    return list(map(_as_json, value)) if isinstance(value, list | tuple) else np.asarray(value).tolist()


def _from_section(model: Model) -> Fitted:
    found = _read(model.sections[SECTION], _SCHEMA, "it")
    require_count("n_states", n_states := found.pop("n_states"), 0, len(model.output_names) - 1)
    require_count("warm_up", warm_up := found.pop("warm_up"), 0, MAX_LAG)
    require_count("horizon", found["horizon"], 1, MAX_HORIZON)
    require_count("season", found["season"])
    n_targets = len(model.output_names) - n_states
    steps = found["preprocessing"] = _preprocessing(found["preprocessing"], n_targets)
    states = (name.removesuffix("[t]") for name in model.output_names[n_targets:])
    variables = *steps.variables(found["names"], n_targets), *states
    for entry in found["terms"]:
        require_count("the length of a term", len(entry), 2, 2)
        require_count("a term's column", entry[0], 0, len(variables) - 1)
        require_count("a term's lag", entry[1], int(entry[0] < n_targets), MAX_LAG)
    terms = tuple(Lag(*entry) for entry in found.pop("terms"))
    if tuple(term.name(variables) for term in terms) != model.input_names or len(found["names"]) < n_targets:
        raise NtdeapError("its lags are not the model's inputs")
    rows, trials, growth, logged = found.pop("spread").values()
    spread = Spread(_table(rows, n_targets), *_table([trials], len(rows)), *_table([growth], n_targets))
    found["backtest"] = {name: _table(rows, n_targets) for name, rows in found["backtest"].items()}
    if len({len(rows) for rows in found["backtest"].values()}) != 1:
        raise NtdeapError("the backtest's methods must have the same steps")
    return Fitted(Recursion(model, terms, n_states, warm_up, logged), spread=spread, **found)


def _read(value: Any, schema: Any, name: str) -> Any:
    if isinstance(schema, list):
        return [_read(entry, schema[0], f"an entry of {name}") for entry in checked(value, LIST, name)]
    if not isinstance(schema, dict):
        return checked(value, schema, name)
    checked(value, OBJECT, name)
    schema = dict.fromkeys(value, schema["*"]) if "*" in schema else schema
    for key in sorted(schema.keys() - value.keys()):
        raise NtdeapError(f'"{key}" is missing')
    return {key: _read(value[key], part, key) for key, part in schema.items()}


def _preprocessing(entry: dict[str, Any], n_targets: int) -> Preprocessing:
    steps = Preprocessing(**entry)._replace(effects=[Effects(**each) for each in entry["effects"]])
    if not {len(steps.floors), len(steps.noise), len(steps.effects)} <= {0, n_targets}:
        raise NtdeapError("the floors, the noise and the effects must have one entry for each target")
    for noise in steps.noise:
        require_number("the noise", noise, 1e-300)
    closures = _read(steps.closures or {}, {"*": [WHOLE]}, "closures")
    for phase, places in closures.items():
        if phase not in PHASES:
            raise unknown_name("kind of closure", phase, PHASES)
        for place in places:
            require_count(f"a closed {phase}", place, 0, 10**6)
    require_count("the number of holidays", len(closures.get("holiday", ())), 0, MOST_HOLIDAYS)
    for effects in steps.effects:
        for kind in effects.tables.keys() - TABLES.keys():
            raise unknown_name("table of effects", kind, TABLES)
        if len({*effects.names}) < len(effects.names):
            raise NtdeapError("a holiday is named twice")
    return steps


def _table(rows: list[list[float]], width: int) -> Floats:
    if {len(row) for row in rows} != {width} or min(map(min, rows)) < 0:
        raise NtdeapError(f"a table must have rows of {width} numbers, none of them negative")
    return np.array(rows, float)
