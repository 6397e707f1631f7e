"""`NeuralTreeForecaster`."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Integral
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ntdeap.errors import NtdeapError
from ntdeap.forecasting.arguments import Given, read_future, read_series
from ntdeap.forecasting.fitted import Fitted, Forecast
from ntdeap.forecasting.patterns import Lags
from ntdeap.forecasting.plan import FitSettings
from ntdeap.forecasting.preprocessing import Outlier
from ntdeap.forecasting.recordings import Recording, time_step
from ntdeap.forecasting.training import train


class NeuralTreeForecaster(BaseEstimator):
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

    def __init__(
        self,
        lags: Lags | None = None,
        *,
        horizon: int | None = None,
        season: int | None = None,
        input_lags: Lags | Mapping[str, Lags] | None = None,
        states: int | None = None,
        floor: float | str | None = "auto",
        keep_outliers: bool = False,
        holidays: str | None = None,
        max_time: float | None = None,
        max_weights: int | None = None,
        generations: int | None = None,
        n_jobs: int | None = 1,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.lags = lags
        self.horizon = horizon
        self.season = season
        self.input_lags = input_lags
        self.states = states
        self.floor = floor
        self.keep_outliers = keep_outliers
        self.holidays = holidays
        self.max_time = max_time
        self.max_weights = max_weights
        self.generations = generations
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, series: Any, inputs: Any = None) -> Self:
        """`series` has shape (steps,) or (steps, variables), or is a list of separate such recordings.

        `inputs` are outside inputs, row by row beside it. Any further rows are their future values.
        """
        self.__dict__.pop("_fitted", None)  # a failed fit must not leave the old model in use
        options = self.get_params(deep=False) | {"n_jobs": 1 if self.n_jobs is None else self.n_jobs}
        if not isinstance(self.random_state, Integral | None):
            options["random_state"] = check_random_state(self.random_state).randint(2**31)
        settings, given = FitSettings(**options), read_series(series, inputs)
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
            given = read_series(history, inputs, fitted)
            if len(given.recordings) > 1:
                raise NtdeapError("history must be one recording, not a list of them")
            time_step(given.recordings, fitted.time_step)
        elif inputs is not None:
            raise NtdeapError("inputs go beside a history; give the values over the horizon as future=")
        if given is None:
            raise NtdeapError("a loaded forecaster holds no values; give the series so far as history=")
        recording = given.recordings[-1]
        if future is not None:
            recording = recording._replace(future=read_future(future, fitted.inputs, recording))
        return given, recording

    def _forecast(self, horizon: Any, future: Any, history: Any, inputs: Any) -> tuple[Given, Forecast]:
        (given, recording), fitted = self._recording(future, history, inputs), self._fitted
        horizon = fitted.horizon if horizon is None else horizon
        forecast = fitted.forecast(recording, horizon, is_new=history is not None)
        for text in forecast.notes:
            warnings.warn(text, stacklevel=3)
        return given, forecast
