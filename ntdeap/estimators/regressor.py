"""`NeuralTreeRegressor`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from ntdeap.core.loss import Loss
from ntdeap.core.problem import Floats, checked_numbers, checked_weights
from ntdeap.errors import NtdeapError
from ntdeap.estimators.base import NeuralTreeEstimator, weighted_rows
from ntdeap.estimators.fitting import Training, classifies
from ntdeap.estimators.informed import with_error_bars
from ntdeap.kernels.jit import running_seconds
from ntdeap.knowledge.known import Knowledge
from ntdeap.tables.inputs import column_names, unmasked
from ntdeap.tables.remarks import listed
from ntdeap.tables.sentinels import overloads_in


@dataclass(eq=False, repr=False)
class NeuralTreeRegressor(RegressorMixin, NeuralTreeEstimator):
    """A scikit-learn regressor: a small formula for one or several numeric targets.

    After `fit`, `model_` is the chosen model, `n_weights_` its size, `constants_` its fitted numbers with
    their standard errors, and `front_` the best model of each size. docs/tables.md has the rest.

    Args:
        max_time: Seconds for the whole fit, apart from compiling kernels on first use.
        max_weights: The most free numbers over all outputs together; the preset's by default.
        generations: Generations to run. Without `max_time` the fit is then repeatable. With neither, the
            preset decides when to stop.
        n_jobs: Threads; -1 is all cores.
        random_state: An integer, a `RandomState`, or None for a fresh seed.
        preset: The search method's name.
        fitness: A fitness plugin's name, or a variant, which is copied for each fit; the preset's by default.
        activations: The names of the activations that units may use; the preset's by default.
        loss: A loss's name, an `ntdeap.Loss`, or "auto" to let the data decide between squared and relative
            loss. `model_.loss` is the one taken.
        template: A formula to fit, such as "Vmax*S/(Km + S)", in which `f(a, b)` is left to the search,
            and `Vmax[batch]` would have a value for each batch. Of a list, the one of least AIC is taken.
        monotonic: Maps a column to 1 if the target rises with it, or to -1 if it falls.
        positive: Whether the formula must never be negative.
        outliers: "keep" fits every row, and `suspects_` names those that look like gross errors. With "drop"
            a search leaves them out, and `outliers_` names them.
        start: Formulas, written as templates, that are fitted and that the search then begins from.
        bounds: Maps a template's constant to its lowest and highest value, either of which may be None.
        experiments: The column that marks them. The fit finds which constants differ between them.
        units: Maps columns, the target too, to units such as "m/s**2"; or "headers" to read them from names
            such as "length [m]". The search then works in dimensionless groups, and a template is checked.

    Example:
        >>> X = np.random.default_rng(0).uniform(1, 5, (50, 2))
        >>> regressor = ntdeap.NeuralTreeRegressor(generations=5).fit(X, 3 * X[:, 0] / X[:, 1] ** 2)
        >>> regressor.formula()
        'y = 3*x0/x1**2'
    """

    loss: str | Loss = "auto"
    template: str | Sequence[str] | None = None
    monotonic: Mapping[str | int, int] | None = None
    positive: bool = False
    units: Mapping[str | int, str] | str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sigma: Any = None) -> Self:
        """Search for a formula of `X`, an array or a frame, that predicts `y`.

        `sample_weight` scales each row's loss, and only its ratios matter. `sigma` has the targets' error
        bars instead: standard deviations in their units, one for each row or one for all.
        """
        started = running_seconds()
        table, array = self._read_table(X, y)
        rows, weights = weighted_rows(checked_weights(sample_weight, table.n_rows, "sample_weight"))
        labels = list(column_names(y)) or [getattr(y, "name", None)]
        names = labels if all(isinstance(label, str) and label for label in labels) else None
        targets = check_array(unmasked(y), ensure_2d=False, dtype=np.float64, input_name="y")
        if classifies(self.loss):
            raise NtdeapError(f"{self.loss} loss is for classes; use NeuralTreeClassifier")
        self._flat_target = targets.ndim == 1
        columns = targets[rows].reshape(len(rows), -1).T
        blank = np.any([np.isin(own, list(map(float, overloads_in(own)))) for own in columns], axis=0)
        if coded := rows[blank].tolist():
            warnings.warn(f"left out rows whose target is an overload code: {listed(coded)}", stacklevel=2)
            rows, weights = rows[~blank], None if weights is None else weights[~blank]
        targets = targets[rows]
        training = Training(table, table.names, rows, targets, names, (), self.loss, weights, array=array)
        if sigma is not None:
            training = with_error_bars(training, _checked_bars(sigma, table.n_rows)[rows])
        known = self.template, self.monotonic, self.positive, self.start, self.bounds, self.experiments
        return self._search(training, started, Knowledge(*known), self.units)

    def predict(self, X: Any, n_weights: int | None = None) -> Floats:
        """Values in the shape of `y`, from the chosen model or from the front's model of `n_weights`."""
        outputs = self._outputs(X, n_weights)[1]
        return outputs[:, 0] if self._flat_target else outputs

    def predict_interval(self, X: Any, level: float = 0.9, sigma: Any = None) -> tuple[Floats, Floats]:
        """Lower and upper ends, each in the shape of `y`, that hold a share `level` of new rows' targets.

        `sigma` has the new rows' error bars. Without it they scatter as the training rows did.
        """
        model, outputs, rows = self._outputs(X, None)
        bars = None if sigma is None else _checked_bars(sigma, len(outputs))
        return self._shaped(np.reshape(model.predict_interval(rows, level, bars), (2, *outputs.shape)))

    def predict_band(self, X: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """Ends, each in the shape of `y`, between which the true curve lies with confidence `level`."""
        model, outputs, rows = self._outputs(X, None)
        band = self._statement().band(model.inputs(rows), outputs, level)
        return self._shaped(model.signed(np.array(band)))

    def _shaped(self, ends: Floats) -> tuple[Floats, Floats]:
        return tuple(ends[..., 0] if self._flat_target else ends)


def _checked_bars(sigma: Any, n_rows: int) -> Floats:
    """One number stands for all the rows."""
    bars = checked_numbers(sigma, "sigma")
    if np.ndim(sigma) and bars.shape != (n_rows,):
        raise NtdeapError(f"sigma must be a number or have shape ({n_rows},), not {bars.shape}")
    if bars.min() <= 0:
        raise NtdeapError(f"error bars must be above 0, but sigma is {bars.min():g} at row {bars.argmin()}")
    return np.broadcast_to(bars, n_rows)
