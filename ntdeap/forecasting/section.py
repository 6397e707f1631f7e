"""A forecaster's section of the model file."""

from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked, fields
from ntdeap.forecasting.effects import TABLES, Effects
from ntdeap.forecasting.history import Lag
from ntdeap.forecasting.intervals import Spread
from ntdeap.forecasting.preprocessing import Preprocessing
from ntdeap.forecasting.times.closures import MOST_HOLIDAYS, PHASES
from ntdeap.model.fitted import Model

SECTION = "forecast"
MAX_HORIZON, MAX_LAG = 1_000_000, 1_000_000
_FIELDS = {"names": LIST, "terms": LIST, "season": WHOLE, "horizon": WHOLE, "spread": OBJECT}
_FIELDS |= {"backtest": OBJECT, "linear": FLAG, "time_step": TEXT, "n_states": WHOLE, "warm_up": WHOLE}
_SPREAD = {"deviations": LIST, "trials": LIST, "growth": LIST, "logged": FLAG}
_PREPROCESSING = {"floors": LIST, "fills_by_season": FLAG, "replaces_outliers": FLAG, "scaled": FLAG}
_PREPROCESSING |= {"noise": LIST, "closures": OBJECT + NULL}
_EFFECTS = {"tables": OBJECT, "multiplies": FLAG, "country": TEXT, "names": LIST, "days_off": FLAG}


def as_json(value: Any) -> Any:
    """Records become objects, and other tuples and arrays lists."""
    if isinstance(value, Spread | Preprocessing | Effects):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: as_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(as_json, value))
    return np.asarray(value).tolist() if isinstance(value, tuple | np.ndarray) else value


def read_section(model: Model) -> dict[str, Any]:
    """The fields of a `Fitted`. A section that does not fit the model is refused."""
    section = checked(model.sections[SECTION], OBJECT, "it")
    found = fields(section, _FIELDS | {"preprocessing": OBJECT})
    require_count("n_states", found["n_states"], 0, len(model.output_names) - 1)
    require_count("warm_up", found["warm_up"], 0, MAX_LAG)
    n_targets = len(model.output_names) - found["n_states"]
    states = [name.removesuffix("[t]") for name in model.output_names[n_targets:]]
    steps = _read_preprocessing(found["preprocessing"], n_targets)
    names = tuple(checked(name, TEXT, "a name") for name in found["names"])
    terms = tuple(_read_term(entry, len(names) + len(states), n_targets) for entry in found["terms"])
    variables = (*steps.variables(names, n_targets), *states)
    if tuple(term.name(variables) for term in terms) != model.input_names or len(names) < n_targets:
        raise NtdeapError("its lags are not the model's inputs")
    require_count("horizon", found["horizon"], 1, MAX_HORIZON)
    require_count("season", found["season"])
    deviations, trials, growth, logged = fields(found["spread"], _SPREAD).values()
    deviations = _read_rows(deviations, n_targets)
    spread = Spread(
        deviations, _read_rows([trials], len(deviations))[0], _read_rows([growth], n_targets)[0], logged
    )
    backtest = {name: _read_rows(rows, n_targets) for name, rows in found["backtest"].items()}
    if len({len(rows) for rows in backtest.values()}) != 1:
        raise NtdeapError("the backtest's methods must have the same steps")
    return found | {
        "names": names,
        "terms": terms,
        "spread": spread,
        "backtest": backtest,
        "preprocessing": steps,
    }


def _read_preprocessing(entry: Any, n_targets: int) -> Preprocessing:
    effects = list(map(_read_effects, checked(entry.get("effects", []), LIST, "effects")))
    steps = Preprocessing(**fields(entry, _PREPROCESSING), effects=effects)
    if not {len(steps.floors), len(steps.noise), len(effects)} <= {0, n_targets}:
        raise NtdeapError("the floors, the noise and the effects must have one entry for each target")
    for floor in steps.floors:
        checked(floor, NUMBER + NULL, "a floor")
    for noise in steps.noise:
        require_number("the noise", noise, 1e-300)
    for phase, places in (steps.closures or {}).items():
        if phase not in PHASES:
            raise unknown_name("kind of closure", phase, PHASES)
        for place in checked(places, LIST, phase):
            require_count(f"a closed {phase}", place, 0, 10**6)
    if len((steps.closures or {}).get("holiday", ())) > MOST_HOLIDAYS:
        raise NtdeapError(f"there are more than {MOST_HOLIDAYS} holidays")
    return steps


def _read_effects(entry: Any) -> Effects:
    effects = Effects(**fields(entry, _EFFECTS))
    for kind, table in effects.tables.items():
        if kind not in TABLES:
            raise unknown_name("table of effects", kind, TABLES)
        for effect in checked(table, LIST, kind):
            checked(effect, NUMBER, "an effect")
    if len({checked(name, TEXT, "a holiday") for name in effects.names}) < len(effects.names):
        raise NtdeapError("a holiday is named twice")
    return effects


def _read_term(entry: Any, n_columns: int, n_targets: int) -> Lag:
    if len(checked(entry, LIST, "a term")) != 2:
        raise NtdeapError("a term must be a column and a lag")
    require_count("a term's column", entry[0], 0, n_columns - 1)
    require_count("a term's lag", entry[1], int(entry[0] < n_targets), MAX_LAG)
    return Lag(*entry)


def _read_rows(rows: Any, width: int) -> Floats:
    cells = [
        [checked(x, NUMBER, "a cell") for x in checked(r, LIST, "a row")] for r in checked(rows, LIST, "it")
    ]
    if {len(row) for row in cells} != {width} or min(map(min, cells)) < 0:
        raise NtdeapError(f"a table must have rows of {width} numbers, none of them negative")
    return np.array(cells, float)
