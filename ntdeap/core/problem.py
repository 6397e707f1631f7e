"""A checked data set to learn from."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.core.loss import Floats, Loss
from ntdeap.core.registry import as_loss, build_plugin
from ntdeap.errors import NtdeapError

LARGEST_VALUE = 1e40  # keeps every squared error below `score.WORST`
SMALLEST_RANGE = 1e-100  # of a target; keeps its squared errors from underflowing


class Problem:
    """Training rows, and optional test rows that no choice ever sees.

    Args:
        X: Shape (rows, inputs).
        y: Shape (rows,) or (rows, outputs). Under log loss the trees give logits, and it is one column of
            0 and 1, or one such column for each of three or more classes.
        X_test: Rows that are only scored, after the run. Between DataFrames, columns match by name.
        y_test: Their targets.
        row_weights: Scales each row's loss. Whole numbers up to 10 count as repeats, and any others are
            relative. A row of weight 0 is left out.
        input_names: By default a DataFrame's column names, or else `x0`, `x1`, ...
        output_names: One for each output.
        loss: A `Loss`, a plugin's name, a function of all the predictions and targets, or "auto" to let the
            default search decide between squared and relative loss.
        name: For reports.

    Example:
        >>> problem = ntdeap.Problem([[1, 2], [2, 1], [3, 5]], [2, 2, 15], input_names=["width", "height"])
        >>> problem.n_rows, problem.n_inputs, problem.loss.name
        (3, 2, 'squared')
    """

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_test: ArrayLike | None = None,
        y_test: ArrayLike | None = None,
        *,
        row_weights: ArrayLike | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        loss: str | Loss = "squared",
        name: str = "problem",
    ) -> None:
        self.name = name
        self.X, self.y = _checked_rows(X, y, "X", "y")
        if any(0 < span < SMALLEST_RANGE for span in np.ptp(self.targets, axis=0)):
            raise NtdeapError(f"y varies by less than {SMALLEST_RANGE}; give it in smaller units")
        self.X_test = self.y_test = None
        if (X_test is None) != (y_test is None):
            raise NtdeapError("give both X_test and y_test, or neither")
        if X_test is not None:
            self.X_test, self.y_test = _checked_rows(X_test, y_test, "X_test", "y_test")
            if self.X_test.shape[1] != self.n_inputs or self.y_test[0].size != self.n_outputs:
                raise NtdeapError("the test rows have other columns than the training rows")
            self.X_test = _in_training_order(self.X_test, X_test, X, "X_test")
            self.y_test = _in_training_order(self.y_test, y_test, y, "y_test").reshape(-1, *self.y.shape[1:])
        self.row_weights = None if row_weights is None else checked_weights(row_weights, self.n_rows)
        if input_names is None:
            input_names = _column_names(X)
        if output_names is None and self.n_outputs == 1:
            output_names = ["y"]
        self.input_names = _checked_names(input_names, self.n_inputs, "x", "input")
        self.output_names = _checked_names(output_names, self.n_outputs, "y", "output")
        self._set_loss(loss)

    def with_loss(self, loss: str | Loss) -> Self:
        """The same rows under another `loss`."""
        twin = copy.copy(self)
        twin._set_loss(loss)
        return twin

    def _set_loss(self, loss: str | Loss) -> None:
        given = as_loss("squared" if loss == "auto" else loss)
        given.check_targets(self.y, "y")
        if self.y_test is not None:
            given.check_targets(self.y_test, "y_test")
        seen = slice(None) if self.row_weights is None else self.row_weights > 0
        self.loss = given.for_targets(self.targets[seen])
        one_signed = ((self.targets > 0).all(axis=0) | (self.targets < 0).all(axis=0)).all()
        self.may_be_relative = loss == "auto" and bool(one_signed)

    @property
    def n_rows(self) -> int:
        return len(self.X)

    @property
    def n_inputs(self) -> int:
        return self.X.shape[1]

    @property
    def n_outputs(self) -> int:
        return self.targets.shape[1]

    @property
    def targets(self) -> Floats:
        """`y` with shape (rows, outputs)."""
        return self.y.reshape(len(self.y), -1)

    @property
    def weights(self) -> Floats:
        """`row_weights`, or else 1 for each row."""
        return np.ones(self.n_rows) if self.row_weights is None else self.row_weights

    def error(self, outputs: Floats) -> float:
        """The mean loss of those outputs on the training rows."""
        return self.loss.mean(outputs, self.targets, self.row_weights)

    def subset(self, rows: np.ndarray) -> Self:
        """Those training rows, under the loss that the problem has now."""
        part = copy.copy(self)
        part.X, part.y, part.may_be_relative = self.X[rows], self.y[rows], False
        part.row_weights = None if self.row_weights is None else self.row_weights[rows]
        return part

    def without(self, rows: Sequence[int]) -> Self:
        return self.subset(np.delete(np.arange(self.n_rows), list(rows))) if rows else self

    def __repr__(self) -> str:
        return f"<Problem {self.name}: {self.n_rows} rows, {self.n_inputs} inputs, {self.n_outputs} outputs>"


def load_problem(name: str, /, **options: Any) -> Problem:
    """Build the problem plugin `name` with its `options`.

    Example:
        >>> ntdeap.load_problem("laser", lags=2).input_names
        ('x[t-1]', 'x[t-2]')
    """
    problem = build_plugin("problem", name, options, Problem)
    problem.name = name
    return problem


def ranges_of(columns: Floats) -> Floats:
    """Their lows, and then their highs."""
    return np.stack([columns.min(axis=0), columns.max(axis=0)])


def checked_numbers(values: Any, name: str) -> Floats:
    """`values` as a C-ordered float64 array, or an error that names the first bad cell."""
    try:
        if np.iscomplexobj(values := np.asanyarray(values)):
            raise TypeError("it holds complex numbers")
        if np.ma.is_masked(values):
            raise TypeError("it has masked cells")
        array = np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        ragged = "inhomogeneous" in str(error)
        cause = "it is ragged: its rows differ in length" if ragged else error
        raise NtdeapError(f"{name} is not an array of numbers: {cause}") from None
    if array.size == 0:
        raise NtdeapError(f"{name} is empty: its shape is {array.shape}")
    if not -LARGEST_VALUE <= array.min() <= array.max() <= LARGEST_VALUE:
        cell = np.argwhere(~(np.abs(array) <= LARGEST_VALUE))[0]
        value = array[tuple(cell)]
        place = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), cell, strict=False))
        found = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
        raise NtdeapError(f"{name} holds {found} at {place}; values must be finite and within ±1e40")
    return array


def _checked_rows(X: Any, y: Any, x_name: str, y_name: str) -> tuple[Floats, Floats]:
    inputs, targets = checked_numbers(X, x_name), checked_numbers(y, y_name)
    if inputs.ndim != 2:
        raise NtdeapError(f"{x_name} must have shape (rows, inputs), not {inputs.shape}")
    if targets.ndim > 2:
        raise NtdeapError(f"{y_name} must have shape (rows,) or (rows, outputs), not {targets.shape}")
    if len(inputs) != len(targets):
        raise NtdeapError(f"{x_name} has {len(inputs)} rows but {y_name} has {len(targets)}")
    return inputs, targets


def _column_names(table: Any) -> list[str] | None:
    columns = list(getattr(table, "columns", ()))
    return columns if columns and all(isinstance(column, str) for column in columns) else None


def _in_training_order(values: Floats, test_table: Any, training_table: Any, name: str) -> Floats:
    """Where both tables name their columns, they match by name."""
    found, wanted = _column_names(test_table), _column_names(training_table)
    if found is None or wanted is None or found == wanted:
        return values
    places = {column: place for place, column in enumerate(found)}
    for column in wanted:
        if column not in places:
            raise NtdeapError(f"{name} lacks the column {column!r}")
    return np.ascontiguousarray(values[:, [places[column] for column in wanted]])


def checked_weights(values: ArrayLike | None, n_rows: int, name: str = "row_weights") -> Floats:
    """A weight for each row, which is 1 if none are given."""
    weights = np.ones(n_rows) if values is None else checked_numbers(values, name)
    if weights.shape != (n_rows,):
        raise NtdeapError(f"{name} must have shape ({n_rows},), not {weights.shape}")
    if weights.min() < 0 or weights.max() == 0:
        raise NtdeapError(f"{name} must not be negative or all zero")
    return weights


def _checked_names(names: Sequence[str] | None, count: int, prefix: str, what: str) -> tuple[str, ...]:
    if names is None:
        return tuple(f"{prefix}{k}" for k in range(count))
    if isinstance(names, str):
        names = [names]
    if len(names) != count:
        raise NtdeapError(f"there are {count} {what}s but {len(names)} {what} names")
    name, uses = Counter(map(str, names)).most_common(1)[0]
    if uses > 1:
        raise NtdeapError(f"the {what} name {name!r} is used {uses} times")
    return tuple(map(str, names))
