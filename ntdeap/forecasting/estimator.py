"""`NeuralTreeForecaster`, and how its arrays and pandas objects become recordings."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Integral
from os import PathLike
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.fitted import Fitted, Forecast
from ntdeap.forecasting.plan import FitSettings, ForecastParameters
from ntdeap.forecasting.preprocessing import Outlier
from ntdeap.forecasting.recordings import Recording, RecordingReader, numbers_of, time_step
from ntdeap.forecasting.times.calendars import spell
from ntdeap.forecasting.times.columns import check_order, find_times, is_spelt_as_times, read_times
from ntdeap.forecasting.training import train
from ntdeap.tables import Table, as_table
from ntdeap.tables.inputs import has_names, unmasked

_HINT = "; pass the bare values to take the rows in their order"


class Columns(NamedTuple):
    names: tuple[str, ...]
    table: Table
    times: pd.Index | None
    flat: bool


class Given(NamedTuple):
    """Recordings, and how the last was given, so that a forecast can take the same shape."""

    recordings: list[Recording]
    targets: tuple[str, ...]
    inputs: tuple[str, ...]
    flat: bool
    pandas: bool

    def shaped(self, forecast: Floats) -> Any:
        if not self.pandas:
            return forecast[:, 0] if self.flat else forecast
        frame = pd.DataFrame(forecast, self.recordings[-1].next_times(len(forecast)), self.targets)
        return frame.iloc[:, 0] if self.flat else frame


class NeuralTreeForecaster(ForecastParameters, BaseEstimator):
    """A small formula of past values, chosen for its error some steps ahead. See docs/forecasting.md.

    `max_time`, `max_weights`, `generations`, `n_jobs` and `random_state` are those of `NeuralTreeRegressor`.

    Args:
        lags: A count n for lags 1 to n, or a list. They are found from the series if None.
        horizon: The steps ahead that it is chosen for. Without one, a system with outside inputs is chosen
            for `simulate`.
        season: The steps in a season; 1 for none. It is found from the series if None.
        input_lags: For outside inputs, a count n for lags 0 to n, a list, or a dict of those by name.
        states: The most hidden states of a system with outside inputs; 4 if None.
        floor: No forecast or bound falls below it. "auto" is 0 for a series that was never negative, and
            None is no floor.
        keep_outliers: Unless true, outliers are replaced and named in a warning.
        holidays: A country like "US" or a region like "DE-BY", whose public holidays join the calendar.

    Example:
        >>> sales = np.tile([10.0, 14.0, 12.0, 20.0], 10)
        >>> ntdeap.NeuralTreeForecaster(generations=1).fit(sales).predict(4).round(1)
        array([10., 14., 12., 20.])
    """

    def fit(self, series: Any, inputs: Any = None) -> Self:
        """`series` has shape (steps,) or (steps, variables), or is a list of separate such recordings.

        `inputs` are outside inputs, row by row beside it. Any further rows are their future values.
        """
        self.__dict__.pop("_fitted", None)  # a failed fit must not leave the old model in use
        options = self.get_params(deep=False) | {"n_jobs": 1 if self.n_jobs is None else self.n_jobs}
        if not isinstance(self.random_state, Integral | None):
            options["random_state"] = check_random_state(self.random_state).randint(2**31)
        settings, given = FitSettings(**options), _read_series(series, inputs)
        fitted, prepared, self.interrupted_ = train(given.recordings, given.targets, given.inputs, settings)
        count = len(given.recordings)
        for text in prepared.notes([f"recording {k}" * (count > 1) for k in range(count)]):
            warnings.warn(text, stacklevel=2)
        self.outliers_ = pd.DataFrame(prepared.outliers, columns=Outlier._fields)
        if self.interrupted_:
            warnings.warn("the search was interrupted; the model is the best so far", stacklevel=2)
        return self._adopt(fitted, given._replace(recordings=given.recordings[-1:]))

    def predict(
        self, horizon: int | None = None, *, future: Any = None, history: Any = None, inputs: Any = None
    ) -> Any:
        """The next `horizon` values, in the form that the series had.

        It continues the last recording of `fit`, or else `history` with its outside `inputs`. `future` has
        the outside inputs' values over the horizon.
        """
        given, forecast = self._forecast(horizon, future, history, inputs)
        return given.shaped(forecast.values)

    def predict_interval(
        self,
        horizon: int | None = None,
        level: float = 0.9,
        *,
        future: Any = None,
        history: Any = None,
        inputs: Any = None,
    ) -> tuple[Any, Any]:
        """The lower and upper limits between which a share `level` of the values should fall."""
        given, forecast = self._forecast(horizon, future, history, inputs)
        lower, upper = self._fitted.interval(forecast, level)
        return given.shaped(lower), given.shaped(upper)

    def simulate(self, inputs: Any, history: Any = None) -> Any:
        """The system's free response to `inputs`, in the form that the series had.

        Args:
            inputs: The outside inputs, row by row beside the `history` and then on past its end.
            history: The first measured values, taken as they are. They set the lags and the hidden states,
                for which 50 are enough unless the lags reach further. If None, the run carries on from the
                end of `fit`'s last recording, and `inputs` are only those that follow it.

        Returns:
            A value for each row of `inputs` after the history.
        """
        check_is_fitted(self)
        if not self._fitted.inputs:
            raise NtdeapError("the model has no outside inputs; predict(horizon) runs it freely")
        future, inputs = (inputs, None) if history is None else (None, inputs)
        given, recording = self._recording(future, history, inputs)
        if not len(recording.future):
            raise NtdeapError("the inputs must run on past the end of the history")
        forecast = self._fitted.forecast(recording, len(recording.future), cleans=history is None)
        return given.shaped(forecast.values)

    def export(self, to: Literal["c", "python"], name: str = "model") -> str:
        """Source code of one step with its state, which needs only the language's standard library.

        Args:
            to: The language.
            name: The prefix of everything in the C file.
        """
        from ntdeap.forecasting.stepping import to_step

        check_is_fitted(self)
        return to_step(self._fitted, to, name)

    def plot(
        self,
        horizon: int | None = None,
        level: float = 0.9,
        *,
        future: Any = None,
        history: Any = None,
        inputs: Any = None,
        axes: Sequence[Any] | None = None,
    ) -> Any:
        """A Matplotlib figure of the recent history, the forecast and its interval."""
        from ntdeap.forecasting.plot import plot_forecast

        _, forecast = self._forecast(horizon, future, history, inputs)
        return plot_forecast(self._fitted, forecast, level, axes)

    def formula(self, digits: int | None = None) -> str:
        """One line for each variable, in terms of `x[t-1]` and the like."""
        check_is_fitted(self)
        return self._fitted.formula(digits)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file. It holds none of the series' values."""
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """A saved forecaster, ready for `predict(horizon, history=...)`."""
        return cls()._adopt(Fitted.load(path), None)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _adopt(self, fitted: Fitted, given: Given | None) -> Self:
        self._fitted, self._given, self.model_ = fitted, given, fitted.as_model()
        self.n_weights_, self.front_ = self.model_.n_weights, list(self.model_.front)
        self.season_, self.horizon_, self.linear_ = fitted.season, fitted.horizon, fitted.linear
        self.n_states_ = fitted.recursion.n_states
        self.calendar_, self.lags_ = {}, {name: list[int]() for name in fitted.names}
        for name, each in zip(fitted.targets, fitted.preprocessing.effects, strict=False):
            labels = {"named holiday": each.names}
            self.calendar_[name] = {kind: pd.Series(x, labels.get(kind)) for kind, x in each.tables.items()}
        for column, lag in fitted.used_terms:
            self.lags_[fitted.names[column]].append(lag)
        pairs = product(enumerate(fitted.targets), fitted.backtest.items())
        table = pd.DataFrame({(name, method): errors[:, k] for (k, name), (method, errors) in pairs})
        table.index = pd.RangeIndex(1, len(table) + 1, name="step")
        self.backtest_ = table if len(fitted.targets) > 1 else table[fitted.targets[0]]
        return self

    def _recording(self, future: Any, history: Any, inputs: Any) -> tuple[Given, Recording]:
        check_is_fitted(self)
        fitted, given = self._fitted, self._given
        if history is not None:
            given = _read_series(history, inputs, fitted)
            if len(given.recordings) > 1:
                raise NtdeapError("history must be one recording, not a list of them")
            time_step(given.recordings, fitted.time_step)
        elif inputs is not None:
            raise NtdeapError("inputs go beside a history; give the values over the horizon as future=")
        if given is None:
            raise NtdeapError("a loaded forecaster holds no values; give the series so far as history=")
        recording = given.recordings[-1]
        if future is not None:
            recording = recording._replace(future=_read_future(future, fitted.inputs, recording))
        return given, recording

    def _forecast(self, horizon: Any, future: Any, history: Any, inputs: Any) -> tuple[Given, Forecast]:
        (given, recording), fitted = self._recording(future, history, inputs), self._fitted
        horizon = fitted.horizon if horizon is None else horizon
        forecast = fitted.forecast(recording, horizon, is_new=history is not None)
        for text in forecast.notes:
            warnings.warn(text, stacklevel=3)
        return given, forecast


def _read_series(series: Any, inputs: Any, fitted: Fitted | None = None) -> Given:
    """One recording or a list of them, with a warning for each repair. A model's columns are looked for."""
    targets, outside = (fitted.targets, fitted.inputs) if fitted else ((), ())
    closures, notes = fitted.preprocessing.closures if fitted else None, list[str]()
    several = isinstance(series, list | tuple) and len(series) > 0 and np.iterable(series[0])
    several = several and not isinstance(series[0], str)
    parts = series if several else [series]
    extras = [None] * len(parts) if inputs is None else inputs if several else [inputs]
    if not isinstance(extras, list | tuple) or len(extras) != len(parts):
        raise NtdeapError(f"with {len(parts)} recordings, the inputs must be a list of as many")
    recordings = []
    for number, (part, extra) in enumerate(zip(parts, extras, strict=True)):
        source = f"recording {number}" if several else "the series"
        own = _columns(part, source, "x", targets, notes)
        targets, cells, times = own.names, [own.table.numbers(name) for name in own.names], own.times
        if extra is not None:
            other = _columns(extra, f"the inputs of {source}", "u", outside, [])
            outside, times = other.names, _shared_times(own, other)
            blanks = np.full(other.table.n_rows - own.table.n_rows, np.nan)
            cells = [np.append(x, blanks) for x in cells] + [numbers_of(other.table, n) for n in outside]
        elif outside:
            raise NtdeapError(f"the model also needs the history of {', '.join(outside)}; give it as inputs")
        table = Table([*targets, *outside], cells, source=source)
        reader = RecordingReader(table, table.names, len(targets), times, closures, _HINT, notes)
        recordings.append(reader.read(np.arange(table.n_rows)))
    for text in dict.fromkeys(notes):
        warnings.warn(text, stacklevel=5 if fitted else 3)
    return Given(recordings, targets, outside, own.flat, isinstance(parts[-1], pd.Series | pd.DataFrame))


def _read_future(future: Any, names: Sequence[str], recording: Recording) -> Floats:
    """The outside inputs' values after a recording's end. Dates, if both have them, must carry on from it."""
    if not names:
        raise NtdeapError("future values are given, but the model has no outside inputs")
    found = _columns(future, "the future inputs", "u", names, [])
    if found.times is not None and found.times.dtype.kind not in "iuf" and recording.calendar:
        expected = recording.next_times(len(found.times))
        for time, wanted in zip(found.times, expected, strict=True):
            if time != wanted:
                raise NtdeapError(f"the future inputs have time {spell(time)} where {spell(wanted)} is due")
    return np.column_stack([numbers_of(found.table, name) for name in found.names])


def _columns(data: Any, source: str, stem: str, wanted: Sequence[str], notes: list[str]) -> Columns:
    """Named columns are matched with the `wanted` ones by name, and others by position."""
    flat, times = False, None
    if has_names(data):
        table = as_table(data, source)
        times, dated = find_times(table, wanted) if table.n_rows and len(table.names) > 1 else (None, [])
        names = list(wanted) or [name for name in table.names if name not in dated]
        flat = len(names) == 1 and (bool(dated) or isinstance(data, Mapping))
    else:
        array = np.asarray(unmasked(data)) if hasattr(data, "dtype") else np.array(data, dtype=object)
        if array.ndim not in (1, 2) or not array.size:
            raise NtdeapError(f"{source} must have shape (steps,) or (steps, columns), not {array.shape}")
        flat, array = array.ndim == 1, array.reshape(len(array), -1)
        label = getattr(data, "name", None)
        names = [stem] if array.shape[1] == 1 else [f"{stem}{k}" for k in range(array.shape[1])]
        names = list(wanted) or ([label] if isinstance(label, str) else names)
        if len(names) != array.shape[1]:
            raise NtdeapError(f"{source} must have {len(names)} columns, not {array.shape[1]}")
        table = Table(names, list(array.T), source=source)
    if not (names and table.n_rows):
        raise NtdeapError(f"{source} has no values")
    if any(table.cells(name).dtype.kind == "c" for name in names):
        raise NtdeapError(f"{source} holds complex numbers")
    if times is None and isinstance(data, pd.Series | pd.DataFrame):
        times = _index_times(data.index, source, notes)
    return Columns(tuple(names), table, times, flat)


def _index_times(index: pd.Index, source: str, notes: list[str]) -> pd.Index | None:
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if index.nlevels > 1 and (times := find_times(as_table(index.to_frame(), source))[0]) is not None:
        return times
    table = Table(["index"], [index.to_numpy()], source=source)
    # Without a name, whole numbers may be only the rows' old positions, from before a sort or a filter.
    is_whole = index.dtype.kind in "iu"
    steps = np.unique(np.diff(index)) if is_whole else np.zeros(1)
    counts_time = is_whole and (index.name is not None or (len(steps) < 2 and (steps > 0).all()))
    if index.dtype.kind == "f" or counts_time or is_spelt_as_times(table, "index"):
        return read_times(table, "index").rename(index.name)
    if not is_whole:
        check_order(table, ["index"], [], _HINT)
    elif (times := find_times(table)[0]) is not None:
        return times.rename(None)
    notes.append(f"the index of {source} does not read as times, so its rows are taken in their order")
    return None


def _shared_times(own: Columns, other: Columns) -> pd.Index | None:
    """Inputs go with the series row by row, and may run on past its end."""
    n_rows, source = own.table.n_rows, other.table.source
    if other.table.n_rows < n_rows:
        raise NtdeapError(f"{source} have {other.table.n_rows} rows, but it has {n_rows}")
    if set(own.names) & set(other.names):
        raise NtdeapError(f"{source} must not share a column's name with it")
    counts_rows = other.times is None or other.times.equals(pd.RangeIndex(other.table.n_rows))
    if own.times is not None and other.times is not None and other.times[:n_rows].equals(own.times):
        return other.times
    if own.times is not None and not (counts_rows and other.table.n_rows == n_rows):
        raise NtdeapError(f"{source} must have the same times as it, in the same order")
    return own.times
