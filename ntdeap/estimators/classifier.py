"""`NeuralTreeClassifier`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ntdeap.core.problem import Floats, checked_numbers, checked_weights
from ntdeap.errors import NtdeapError
from ntdeap.estimators.base import NeuralTreeEstimator, weighted_rows
from ntdeap.estimators.fitting import Training, class_targets
from ntdeap.kernels.jit import running_seconds
from ntdeap.knowledge.known import Knowledge
from ntdeap.model.fitted import Label
from ntdeap.model.metrics import winners
from ntdeap.tables.inputs import unmasked


@dataclass(eq=False, repr=False)
class NeuralTreeClassifier(ClassifierMixin, NeuralTreeEstimator):
    """A scikit-learn classifier: a small formula for the logit of each class, tuned on log loss.

    Its other arguments and its attributes are those of `NeuralTreeRegressor`, with `classes_` besides.

    Args:
        class_weight: Multiplies the weight of each class's rows: a dict by label, or "balanced" for classes
            that count alike.

    Example:
        >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
        >>> labels = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
        >>> classifier = ntdeap.NeuralTreeClassifier(generations=3).fit(X, labels)
        >>> classifier.predict([[0.5, 0.5], [0.5, -0.5]]).tolist()
        ['same', 'opposite']
    """

    class_weight: Mapping[Label, float] | str | None = None
    template: str | Sequence[str] | None = None
    monotonic: Mapping[str | int, int] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for formulas of `X`, an array or a frame, that tell the labels `y` apart.

        `sample_weight` scales each row's loss, and only its ratios matter.
        """
        started = running_seconds()
        table, array = self._read_table(X, y)
        column = column_or_1d(unmasked(y), warn=True)
        labels = check_array(column, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        classes, given = self.classes_.tolist(), checked_weights(sample_weight, table.n_rows, "sample_weight")
        given = given * self._class_weights(classes, np.bincount(codes, given))[codes]
        rows, weights = weighted_rows(checked_weights(given, table.n_rows, "class_weight"))
        targets, names = class_targets(codes[rows], classes, "y")
        training = Training(table, table.names, rows, targets, names, classes, "log", weights, array=array)
        known = Knowledge(self.template, self.monotonic, False, self.start, self.bounds, self.experiments)
        return self._search(training, started, known)

    def _class_weights(self, classes: list[Label], totals: NDArray[Any]) -> NDArray[Any]:
        if self.class_weight == "balanced":
            return 1 / np.where(totals > 0, totals, 1)
        weights = {} if self.class_weight is None else self.class_weight
        if not isinstance(weights, Mapping):
            raise NtdeapError(f"class_weight must be a dict, 'balanced' or None, not {weights!r}")
        # A fold may lack a class; but a label that is not there, beside a class with no weight, is a slip.
        if (strays := weights.keys() - set(classes)) and set(classes) - weights.keys():
            raise NtdeapError(
                f"class_weight names {strays.pop()!r}, which is not among the classes {classes}"
            )
        return checked_numbers([weights.get(label, 1) for label in classes], "class_weight")

    def predict(self, X: Any, n_weights: int | None = None) -> NDArray[Any]:
        """Labels from the chosen model, or from the front's model of `n_weights`."""
        outputs = self._outputs(X, n_weights)[1]
        return self.classes_[winners(outputs)]

    def predict_proba(self, X: Any, n_weights: int | None = None) -> Floats:
        """One column for each of `classes_`."""
        model, outputs, _ = self._outputs(X, n_weights)
        return model.probabilities(outputs)
