"""What the scikit-learn estimators share: a thin layer over `make_toolbox` and `evolve`."""

import copy
import html
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from pandas import DataFrame
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ntdeap.core.problem import Floats, Problem
from ntdeap.core.score import FitnessVariant
from ntdeap.errors import NtdeapError, require_number
from ntdeap.estimators.fitting import Rows, Training
from ntdeap.estimators.informed import Informed
from ntdeap.export import formula, to_latex
from ntdeap.kernels.jit import running_seconds
from ntdeap.knowledge.known import Knowledge
from ntdeap.knowledge.report import COMPARED, cautions, comparison_of
from ntdeap.model.fitted import Model
from ntdeap.model.reading import describe_inputs, prediction_remarks
from ntdeap.model.statement import Constant, Statement
from ntdeap.search.answer import Result
from ntdeap.search.loop import evolve
from ntdeap.search.presets import load_preset
from ntdeap.search.toolbox import make_toolbox
from ntdeap.tables import Table, as_table
from ntdeap.tables.inputs import has_names, unmasked
from ntdeap.tables.remarks import listed
from ntdeap.uncertainty.derived import derived


class Estimate(NamedTuple):
    value: float
    std_error: float


def _frame(constants: dict[str, Constant]) -> DataFrame:
    rows = [(constant.value, constant.std_error) for constant in constants.values()]
    return DataFrame(rows, list(constants), Estimate._fields, float)


@dataclass(eq=False, repr=False)
class NeuralTreeEstimator(BaseEstimator):
    max_time: float | None = None
    max_weights: int | None = None
    generations: int | None = None
    n_jobs: int | None = 1
    random_state: int | np.random.RandomState | None = 0
    preset: str = "default"
    fitness: str | FitnessVariant | None = None
    activations: Sequence[str] | None = None
    _: KW_ONLY
    outliers: str = "keep"
    start: Sequence[str] | None = None
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None
    experiments: str | int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.max_time is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def formula(self, n_weights: int | None = None) -> str:
        """One line an output, in the columns' names and units."""
        check_is_fitted(self)
        return formula(self.model_.member(n_weights))

    @property
    def constants_(self) -> DataFrame:
        """The `value` and `std_error` of each constant, by its name in `model_.statement.formulas`.

        One that differs by experiment has a row for each, as in `V[3]`. Given `units`, each has a `unit` too.
        """
        check_is_fitted(self)
        if not (statement := self.model_.statement):
            return _frame({})
        own, levels = statement.groups.own if statement.groups else (), statement.by_group.values()
        rows = (
            constant
            for k, shared in enumerate(statement.constants)
            for constant in ([level[own.index(k)] for level in levels] if k in own else [shared])
        )
        frame = _frame({constant.name: constant for constant in rows})
        if units := self.model_.units:
            frame["unit"] = [units.get(name.partition("[")[0]) for name in frame.index]
        return frame

    @property
    def statistics_(self) -> dict[str, float]:
        """`chi2`, `dof`, `aic` and `bic`; with error bars, also `p_value`, the chance of a larger χ²."""
        return dict(self._statement().statistics)

    @property
    def correlations_(self) -> DataFrame:
        """The correlations between the constants."""
        names = [constant.name for constant in self._statement().constants]
        return DataFrame(self._statement().correlations, names, names)

    @property
    def comparison_(self) -> DataFrame:
        """Where `template` is a list: each one's `chi2`, `dof`, `aic`, `bic` and `weight`, the best first."""
        check_is_fitted(self)
        return DataFrame(comparison_of(self.model_), columns=["template", *COMPARED]).set_index("template")

    def derived(self, quantity: str) -> tuple[float, float] | DataFrame:
        """The value and the standard error of a `quantity` made of constants, such as "log(2)/k".

        If it differs by experiment, they are the columns of a frame with a row for each.
        """
        found = derived(statement := self._statement(), quantity)
        if len(found) == 1:
            return Estimate(found[0].value, found[0].std_error)
        return _frame(dict(zip(statement.by_group, found, strict=True)))

    def _statement(self) -> Statement:
        check_is_fitted(self)
        if self.model_.statement is None:
            raise AttributeError("this estimator was fitted by a version that kept no standard errors")
        return self.model_.statement

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        text = f"{self!r}\n{self.formula()}"
        wrapped = f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'
        return {"text/plain": text, "text/html": wrapped, "text/latex": f"$${to_latex(self.model_)}$$"}

    def _read_table(self, X: Any, y: Any) -> tuple[Table, Floats | None]:
        """`X` as a table, and as an array if it came as one."""
        self.__dict__.pop("model_", None)  # a failed fit must not leave the old model beside new columns
        if y is None:
            raise NtdeapError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if has_names(X):
            table, array = as_table(X), None
            self.n_features_in_, self.feature_names_in_ = len(table.names), np.array(table.names, object)
        else:
            array = validate_data(self, unmasked(X), dtype=np.float64, ensure_all_finite="allow-nan")
            table = Table([f"x{k}" for k in range(array.shape[1])], list(np.asfortranarray(array).T))
        check_consistent_length(np.empty(table.n_rows), y)
        if not table.n_rows:
            raise NtdeapError("X has no rows")
        return table, array

    def _search(self, training: Training, started: float, known: Knowledge, units: Any = None) -> Self:
        seed = self.random_state
        if not (seed is None or isinstance(seed, Integral)):
            seed = check_random_state(seed).randint(2**31)
        informed = Informed.of(training, known, units)
        training, seed = informed.training, None if seed is None else int(seed)
        _, rules, self.left_out_ = prepared = training.prepare()
        _warn(informed.remarks(prepared))
        fields: dict[str, Any] = {"seed": seed, "activations": self.activations}
        fields["n_jobs"] = 1 if self.n_jobs is None else self.n_jobs
        if self.max_weights is not None:
            fields["max_weights"] = self.max_weights
        if self.outliers not in ("keep", "drop"):
            raise NtdeapError(f"outliers must be 'keep' or 'drop', not {self.outliers!r}")
        if load_preset(self.preset).screen_outliers != (self.outliers == "drop"):
            fields["screen_outliers"] = self.outliers == "drop"
        if self.max_time is not None:
            require_number("max_time", self.max_time, 1e-6)

        def search(problem: Problem, share: float, steer: Any, **options: Any) -> Result:
            nonlocal started
            fitness = copy.deepcopy(self.fitness)  # it may keep state, and parameters must not change
            toolbox = make_toolbox(problem, preset=self.preset, fitness=fitness, **fields)
            if steer:
                steer(toolbox)
            if (max_time := self.max_time) is not None:
                # Preparing a large table is part of the budget, and assessing the answer takes half as long.
                max_time = max(share * max_time - 1.5 * (running_seconds() - started), share * max_time / 3)
            result = evolve(toolbox, generations=self.generations, max_time=max_time, **options)
            started = running_seconds()
            return result

        result = informed.solve(prepared, search, seed)
        self.model_ = training.finish(result, rules)
        self.outliers_ = np.sort(training.rows[list(result.outliers)])
        self.suspects_ = np.sort(training.rows[list(result.suspects)])
        self.columns_ = describe_inputs(self.model_)
        self.front_, self.n_weights_ = list(self.model_.front), self.model_.n_weights
        self.rivals_ = [r._replace(model=training.for_table(r.model, rules)) for r in result.rivals]
        self.interrupted_ = result.interrupted
        remarks = cautions(self.model_)
        if rows := self.outliers_.tolist():
            remarks.append(f"left out of the fit as gross errors: rows {listed(rows)}")
        if rows := self.suspects_.tolist():
            remarks.append(f"far from the formula, but kept: rows {listed(rows)} (see outliers='drop')")
        _warn(remarks + ["the search was interrupted; the model is the best so far"] * result.interrupted)
        return self

    def _outputs(self, X: Any, n_weights: int | None) -> tuple[Model, Floats, Table]:
        """The model of that size, its outputs and the rows, with the command's notes as warnings."""
        check_is_fitted(self)
        model, names = self.model_.member(n_weights), getattr(self, "feature_names_in_", None)
        if names is None or not has_names(X):
            kind, allowed = (np.float64, "allow-nan") if names is None else (None, False)
            X = validate_data(self, unmasked(X), reset=False, dtype=kind, ensure_all_finite=allowed)
            table = Table(model.columns if names is None else names, list(X.T))
        else:
            table = as_table(X)
        outputs = model.outputs(X if names is None else table)
        _warn(prediction_remarks(table, model, outputs))
        return model, outputs, table


def _warn(remarks: list[str]) -> None:
    for remark in remarks:
        warnings.warn(remark, stacklevel=4)  # at the user's call


def weighted_rows(weights: Floats) -> tuple[Rows, Floats | None]:
    """The rows that have any weight, and their weights, of which only the ratios matter."""
    rows = np.flatnonzero(weights)
    if not np.ptp(weights[rows]):
        return rows, None
    # Rounding hides the last bits, which a change of the weights' scale would disturb.
    mantissas, exponents = np.frexp(weights[rows] / weights[rows].min())
    return rows, np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents)
