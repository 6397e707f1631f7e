"""A forecaster's section of the model file."""

from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked
from ntdeap.forecasting.effects import TABLES, Effects
from ntdeap.forecasting.history import MAX_HORIZON, Lag
from ntdeap.forecasting.intervals import Spread
from ntdeap.forecasting.preprocessing import Preprocessing
from ntdeap.forecasting.recursion import Recursion
from ntdeap.forecasting.times.closures import MOST_HOLIDAYS, PHASES
from ntdeap.model.fitted import Model

SECTION = "forecast"
MAX_LAG = 1_000_000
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


def written_section(recursion: Recursion, spread: Spread, **others: Any) -> dict[str, Any]:
    """From the fields of a `Fitted`."""
    wiring = {"terms": recursion.terms, "n_states": recursion.n_states, "warm_up": recursion.warm_up}
    return _as_json(others | wiring | {"spread": spread._asdict() | {"logged": recursion.logged}})


def _as_json(value: Any) -> Any:
    value = value._asdict() if isinstance(value, Preprocessing | Effects) else value
    if isinstance(value, dict):
        return {key: _as_json(part) for key, part in value.items()}
    return list(map(_as_json, value)) if isinstance(value, list | tuple) else np.asarray(value).tolist()


def read_section(model: Model) -> dict[str, Any]:
    """The fields of a `Fitted`. A section that does not fit the model is refused."""
    found = _read(model.sections[SECTION], _SCHEMA, "it")
    require_count("n_states", n_states := found.pop("n_states"), 0, len(model.output_names) - 1)
    require_count("warm_up", warm_up := found.pop("warm_up"), 0, MAX_LAG)
    require_count("horizon", found["horizon"], 1, MAX_HORIZON)
    require_count("season", found["season"])
    n_targets = len(model.output_names) - n_states
    steps = _preprocessing(found["preprocessing"], n_targets)
    states = (name.removesuffix("[t]") for name in model.output_names[n_targets:])
    variables = *steps.variables(found["names"], n_targets), *states
    terms = tuple(_term(entry, len(variables), n_targets) for entry in found.pop("terms"))
    if tuple(term.name(variables) for term in terms) != model.input_names or len(found["names"]) < n_targets:
        raise NtdeapError("its lags are not the model's inputs")
    rows, trials, growth, logged = found["spread"].values()
    spread = Spread(_table(rows, n_targets), *_table([trials], len(rows)), *_table([growth], n_targets))
    backtest = {name: _table(rows, n_targets) for name, rows in found["backtest"].items()}
    if len({len(rows) for rows in backtest.values()}) != 1:
        raise NtdeapError("the backtest's methods must have the same steps")
    recursion = Recursion(model, terms, n_states, warm_up, logged)
    return found | {"recursion": recursion, "spread": spread, "backtest": backtest, "preprocessing": steps}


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


def _term(entry: list[int], n_columns: int, n_targets: int) -> Lag:
    if len(entry) != 2:
        raise NtdeapError("a term must be a column and a lag")
    require_count("a term's column", entry[0], 0, n_columns - 1)
    require_count("a term's lag", entry[1], int(entry[0] < n_targets), MAX_LAG)
    return Lag(*entry)


def _table(rows: list[list[float]], width: int) -> Floats:
    if {len(row) for row in rows} != {width} or min(map(min, rows)) < 0:
        raise NtdeapError(f"a table must have rows of {width} numbers, none of them negative")
    return np.array(rows, float)
