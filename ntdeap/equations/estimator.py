"""`NeuralTreeDynamics`."""

import warnings
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ntdeap.core.problem import checked_numbers
from ntdeap.equations.answer import find_equations
from ntdeap.equations.code import to_scipy
from ntdeap.equations.model import RateModel
from ntdeap.equations.runs import MeasuredRun, RunColumns, find_time, read_runs
from ntdeap.equations.search import DynamicsParameters, Request
from ntdeap.errors import NtdeapError
from ntdeap.export import formula
from ntdeap.model.file import load_model
from ntdeap.tables.inputs import as_table
from ntdeap.tables.table import Table


class NeuralTreeDynamics(DynamicsParameters, BaseEstimator):
    """A formula for each variable's rate of change, from measured runs. See docs/dynamics.md.

    Args:
        inputs: The columns that drive the system from outside. The time may be one of them.
        order: 1 or 2, or a dict of those by variable. The second order adds a velocity, such as `x_dot`.
            If None, it is tried where the first explains little.
        template: Lines like `dx/dt = a*x - b*x*y` for some or all rates; their constants are shared by name.
        bounds: `(low, high)` for a template's constants, by name. None leaves an end open.
        units: The unit of each column as text, the time's too.
        max_time: Seconds, not counting compilation; 10 unless `generations` is given.
        generations: Alone, it gives a repeatable run.
        max_weights: The most constants of the searched rates together; 8 for each if None.
        random_state: A seed.

    Attributes:
        model_: The `Model` from the states and the inputs to the rates.
        constants_: A table of the constants, with their standard errors and any units.
        rivals_: The systems that the runs allow, the answer first, each with `model` and `probability`.

    Example:
        >>> import pandas as pd
        >>> t = np.linspace(0, 5, 50)
        >>> run = pd.DataFrame({"x": 3 * np.exp(-0.5 * t)}, index=t)
        >>> ntdeap.NeuralTreeDynamics(generations=2).fit(run).formula(digits=3)
        'dx/dt = -0.5*x'
    """

    def fit(self, runs: Any, y: None = None) -> Self:
        """`runs` is a DataFrame indexed by time, or a list of them. NaN is a value that was not measured."""
        self.__dict__.pop("_rates", None)  # a failed fit must not leave the old model in use
        request = Request(**self.get_params())
        if not isinstance(self.random_state, Integral | None):
            request.random_state = check_random_state(self.random_state).randint(2**31)
        tables = _tables(runs)
        time, *names = tables[0].names
        inputs = [self.inputs] if isinstance(self.inputs, str) else self.inputs
        inputs = tuple(tables[0].names[tables[0].position(name)] for name in inputs)
        read, columns = _read(tables, RunColumns(time, tuple(n for n in names if n not in inputs), inputs))
        self.rivals_, interrupted = find_equations(read, columns, request)
        if interrupted:
            warnings.warn("the search was interrupted; the model is the best so far", stacklevel=2)
        return self._adopt(RateModel(self.rivals_[0].model))

    def _adopt(self, rates: RateModel) -> Self:
        self._rates, self.model_ = rates, rates.model
        constants = pd.DataFrame(rates.model.constants, columns=["name", "value", "std_error", "digits"])
        self.constants_ = constants.set_index("name").drop(columns="digits")
        if units := rates.model.units:
            self.constants_["unit"] = pd.Series(units)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_rates" in vars(self)

    def formula(self, digits: int | None = None) -> str:
        """A line for each state's rate, with so many significant digits or else those that are deserved."""
        check_is_fitted(self)
        return formula(self.model_, digits)

    def simulate(self, start: Any, times: Any, inputs: Any = None) -> pd.DataFrame:
        """The states at each of the `times`, or an error that says where the path blows up.

        Args:
            start: Each state's value at the first time: by name, or in the order of `formula`.
            times: Numbers that rise, or that fall.
            inputs: A DataFrame of the outside inputs, indexed by time. They go straight between its rows.
        """
        check_is_fitted(self)
        states, columns, times = self._rates.states, self._rates.columns, checked_numbers(times, "times")
        if hasattr(start, "keys") and all(isinstance(name, str) for name in start.keys()):  # noqa: SIM118
            start = [start[name] for name in states if name in start]
        if (start := checked_numbers(start, "start").ravel()).shape != (len(states),):
            raise NtdeapError(f"start needs a value for each of {', '.join(states)}")
        if times.ndim != 1 or not len(times) or abs(np.sign(np.diff(times)).sum()) < len(times) - 1:
            raise NtdeapError("times must be a list of numbers that rise, or that fall")
        driving = None
        if columns.inputs:
            if inputs is None and columns.inputs != (columns.time,):
                raise NtdeapError(f"the rates need inputs: a frame of {', '.join(columns.inputs)} by time")
            frame = pd.DataFrame(index=times) if inputs is None else inputs
            (driving,), _ = _read(_tables(frame, columns.time), columns._replace(variables=()))
            if driving.times[0] > times.min() or driving.times[-1] < times.max():
                raise NtdeapError("the inputs must cover all the times")
        path = np.tile(start, (len(times), 1))
        self._rates.simulate(path, times, driving)
        return pd.DataFrame(path, pd.Index(times, name=columns.time), list(states))

    def score(self, runs: Any, y: None = None) -> float:
        """The mean of the variables' R² along free paths from the runs' own starts, which are estimated."""
        runs = self._runs(runs)
        misses, variances = self._rates.errors(runs), np.nanvar(np.vstack([r.values for r in runs]), axis=0)
        return float(1 - np.mean(misses[variances > 0] / variances[variances > 0]))

    def plot(self, runs: Any) -> Any:
        """A matplotlib figure of the runs with their free paths, and of the phase plane."""
        from ntdeap.equations.plot import plot_runs

        return plot_runs(self._rates, self._runs(runs))

    def to_scipy(self) -> str:
        """A Python module with `rates(t, states)`, which `scipy.integrate.solve_ivp` takes."""
        check_is_fitted(self)
        return to_scipy(self._rates)

    def _runs(self, runs: Any) -> list[MeasuredRun]:
        check_is_fitted(self)
        return _read(_tables(runs, self._rates.columns.time), self._rates.columns)[0]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file, which `load` and the commands `show` and `export` read."""
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The fitted equations in that file. Nothing in it is run."""
        rates = RateModel(load_model(path))
        return cls(rates.columns.inputs)._adopt(rates)


def _tables(runs: Any, time: str | None = None) -> list[Table]:
    """Each with its times first. A frame that has only row numbers for an index may have them in a column."""
    tables = []
    for k, run in enumerate(runs if isinstance(runs, list | tuple) and runs else [runs]):
        if not isinstance(run, pd.DataFrame | pd.Series):
            raise NtdeapError(f"a run must be a DataFrame indexed by time, not a {type(run).__name__}")
        frame = run.to_frame(run.name or "x") if isinstance(run, pd.Series) else run
        frame = frame.rename(columns=lambda name: name if isinstance(name, str) else f"x{name}")
        frame = frame.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame
        if frame.index.name is None and frame.index.dtype.kind == "i" and (own := find_time(as_table(frame))):
            frame = frame.set_index(own)
        time = time or str(frame.index.name or "t")
        if frame.index.nlevels > 1 or time in frame:
            raise NtdeapError(f"a run's only index must be its time, and no column may be called {time!r}")
        tables.append(as_table(frame.reset_index(names=time), f"run {k}"))
    return tables


def _read(tables: list[Table], columns: RunColumns) -> tuple[list[MeasuredRun], RunColumns]:
    return read_runs([(table, np.arange(table.n_rows)) for table in tables], columns)
