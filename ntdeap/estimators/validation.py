"""How the whole search, and a linear baseline, score on rows that they never saw."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.loss import Loss
from ntdeap.core.problem import Floats, Problem
from ntdeap.estimators.fitting import Prepared, Training
from ntdeap.estimators.splits import Codes, Held
from ntdeap.model import metrics
from ntdeap.model.baseline import linear_baseline
from ntdeap.search.answer import Result
from ntdeap.tables import encode

FLIPS, MOST_FLIPPED = 2000, 1000  # the sign-flip test's draws, and the sums that each one flips
SIGNIFICANCE = 0.05
ROUNDING = 1e-12  # of a constant's loss; two exact fits differ by less


class HeldOut(NamedTuple):
    """What the search, the linear baseline and the best constant predict for a fold's rows."""

    ours: Floats
    linear: Floats
    constant: Floats
    y: Floats
    units: Codes
    hurried: list[bool]


def validate(
    training: Training, folds: Iterable[Held], search: Callable[[Prepared], Result], loss: Loss
) -> dict[str, Any]:
    return pooled_scores([hold_out(training, fold, search) for fold in folds], loss)


def hold_out(training: Training, fold: Held, search: Callable[[Prepared], Result]) -> HeldOut:
    """Each fold learns its own column rule and model."""
    held, units = np.asarray(fold), getattr(fold, "units", None)
    problem, rules, _ = prepared = training.prepare(~held)
    by_name = {rule.name: rule for rule in rules}
    X = encode(training.table, [by_name[name] for name in problem.input_names], rows=training.rows[held])
    baselines = linear_baseline(problem).outputs(X), _constant(problem, len(X))
    if (result := search(prepared)).interrupted:
        raise KeyboardInterrupt
    units = np.flatnonzero(held) if units is None else units[held]
    hurried = result.stop_reason == "time"
    return HeldOut(result.model.outputs(X), *baselines, training.y[held], units, [hurried])


def pooled_scores(folds: Sequence[HeldOut], loss: Loss) -> dict[str, Any]:
    """The best constant stands in for a prediction that is undefined, so all are scored on every row."""
    ours, linear, constant, y, units, hurried = map(np.concatenate, zip(*folds, strict=True))
    units = np.unique(units, return_inverse=True)[1]
    record: dict[str, Any] = {"test_rows": len(y), "hurried": int(hurried.sum())}
    costs = {}
    for part, outputs in {"test": ours, "baseline": linear, "constant": constant}.items():
        undefined = ~np.isfinite(outputs).all(axis=1) | ~np.isfinite(loss.by_row(outputs, y))
        outputs = np.where(undefined[:, None], constant, outputs)
        errors = metrics.standard_errors(outputs, y, loss, units)
        record[part] = score(outputs, y, loss) | errors | {"undefined": int(undefined.sum())}
        costs[part] = loss.by_row(outputs, y)
    rounding = ROUNDING * abs(costs["constant"].mean())
    record["verdict"] = {
        rival: _verdict(costs[rival] - costs["test"], units, rounding) for rival in ("baseline", "constant")
    }
    return record


def _constant(problem: Problem, n_rows: int) -> Floats:
    """What the baseline predicts when it has no input to go by."""
    nothing = np.zeros((problem.n_rows, 1))
    blind = Problem(nothing, problem.targets, row_weights=problem.row_weights, loss=problem.loss)
    return linear_baseline(blind).outputs(np.zeros((n_rows, 1)))


def _verdict(gains: Floats, units: Codes, rounding: float) -> str:
    """By a sign-flip test of the units' gains, which holds for few rows and for heavy tails."""
    if not abs(gains.mean()) > rounding:
        return "equal"
    sums = np.bincount(units % MOST_FLIPPED, gains)
    flipped = np.random.default_rng(0).choice([-1.0, 1.0], (FLIPS, len(sums))) @ sums
    if np.mean(np.abs(flipped) >= (1 - 1e-9) * abs(sums.sum())) > SIGNIFICANCE:
        return "undecided"
    return "better" if gains.mean() > 0 else "worse"


def score(outputs: Floats, y: Floats, loss: Loss) -> dict[str, Any]:
    """`metrics.scores` and each class's recall, where the outputs are finite; `undefined` counts the rest."""
    defined = np.isfinite(outputs).all(axis=1)
    outputs, y = outputs[defined], y[defined]
    found = metrics.scores(outputs, y, loss) if len(y) else {}
    if found and loss.name not in ("squared", "log"):
        found["loss"] = loss.mean(outputs, y)
    found = {key: value if value is not None and np.isfinite(value) else None for key, value in found.items()}
    if loss.classifies and len(y):
        predicted, actual = metrics.winners(outputs), metrics.class_codes(y)
        hits = (predicted[actual == k] == k for k in range(max(y.shape[1], 2)))
        found["recall"] = [float(each.mean()) if len(each) else None for each in hits]
    return found | {"undefined": int((~defined).sum())}
