"""What the estimators and `ntdeap fit` share: from inputs and a target to a problem, and on to a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.columns import InputRule
from ntdeap.errors import NtdeapError
from ntdeap.model import Label, Model
from ntdeap.problem import Floats, Problem

if TYPE_CHECKING:
    from ntdeap.answer import Result


def class_targets(codes: NDArray[np.intp], classes: Sequence[Label], what: str) -> tuple[Floats, list[str]]:
    """The columns of 0 and 1 that log loss takes, and the names of their logits."""
    found = len(np.unique(codes))
    if found < 2:
        raise NtdeapError(f"{what} has only {found} class; a classifier needs two or more")
    scored = range(len(classes) == 2, len(classes))  # two classes need only the second one's logit
    return (codes[:, None] == np.array(scored)).astype(np.float64), [f"logit({classes[k]})" for k in scored]


def make_problem(
    X: Floats,
    y: Floats,
    rules: Sequence[InputRule],
    output_names: Sequence[str] | None,
    classes: Sequence[Label],
    row_weights: Floats | None = None,
) -> Problem:
    """A problem whose rows are in an order set by their values, so a sorted table gives the same model."""
    X = np.ascontiguousarray(X)
    key = np.zeros(len(X), dtype=np.uint64)
    for part in (X, y, row_weights):
        if part is not None:
            bits = np.ascontiguousarray(part, dtype=np.float64).reshape(len(X), -1).view(np.uint64)
            for start in range(0, len(X), 4096):  # by blocks, which stay in the cache
                _stir(key[start : start + 4096], bits[start : start + 4096])
    order = np.argsort(key, kind="stable")
    return Problem(
        X.take(order, axis=0),
        y[order],
        row_weights=None if row_weights is None else row_weights[order],
        input_names=[rule.name for rule in rules],
        output_names=output_names,
        loss="log" if classes else "squared",
    )


def _stir(key: NDArray[np.uint64], bits: NDArray[np.uint64]) -> None:
    for column in bits.T:
        key ^= column
        key ^= key >> np.uint64(32)
        key *= np.uint64(0x9E3779B97F4A7C15)


def finished_model(
    result: "Result", rules: Sequence[InputRule], classes: Sequence[Label], **sections: Any
) -> Model:
    """The run's answer and its front, each able to read the user's own table."""
    model = replace(result.model, rules=tuple(rules), classes=tuple(classes), sections=sections)
    return model.with_run(model.front, model.logbook)
