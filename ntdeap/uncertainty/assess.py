"""From a model and its training rows to its statement."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.algebra.parser import parse
from ntdeap.core.problem import Floats, Problem
from ntdeap.engine.dataset import Dataset
from ntdeap.errors import NtdeapError
from ntdeap.fitting.levels import Codes
from ntdeap.fitting.marquardt import RIDGE, solve
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.model.groups import Groups
from ntdeap.model.statement import INPUT_SHARES, SECTION, Constant, Noise, Statement, blocks
from ntdeap.model.weights import WeightVector, jacobian
from ntdeap.templates.functions import expanded
from ntdeap.templates.losses import Losses, some_rows, telling
from ntdeap.templates.template import Template
from ntdeap.uncertainty.covariance import Linearisation, slopes_and_curvatures
from ntdeap.uncertainty.digits import deserved_digits
from ntdeap.uncertainty.formulas import constant_names, named_formulas, template_of
from ntdeap.uncertainty.noise import learn_noise
from ntdeap.uncertainty.statistics import profiles_of, statistics_of

Flags = NDArray[np.bool_]

MAX_ROWS = 20_000  # that a searched form is assessed on, or a template is profiled on
MAX_CELLS = 2**22  # of a searched form's slopes
NOISE_ROWS = 100_000
FEWEST_COMPLETE = 5  # rows without a blank, beyond the constants, from which alone the noise is learnt
LOGIT_NOISE = 0.1  # a classifier's noise, as far as rounding goes
NEWTON_STEPS = 3
SETTLED = 1.0  # nats; after a step that gains less, the next would gain next to nothing


def on_all_rows(model: Model, problem: Problem) -> Model:
    """After Newton's steps on every row, as far as they lower the loss.

    A search tunes its weights on a sample of a large table. They earn the errors of all rows only by this.
    """
    loss, X, y, count = model.loss, problem.X, problem.targets, model.n_weights
    weights = problem.weights[:, None]
    best, outputs = model, model.outputs(X)
    error = loss.mean(outputs, y, problem.row_weights)
    for _ in range(NEWTON_STEPS if count and loss.slope and 0 < error < np.inf else 0):
        pulls, curvatures = (part * weights for part in slopes_and_curvatures(loss, outputs, y, count))
        hessian, gradient, vector = np.zeros((count, count)), np.zeros(count), WeightVector(best.tree)
        for rows in blocks(len(X), max(count * y.shape[1], X.shape[1])):
            slopes: Floats = jacobian(best.tree, X[rows]).reshape(-1, y.shape[1], count)
            slopes = telling(loss, slopes, outputs[rows]).reshape(-1, count)
            hessian += (slopes.T * curvatures[rows].ravel()) @ slopes
            gradient += pulls[rows].ravel() @ slopes
        (step,) = solve(hessian[None], gradient[None], 1e3 * RIDGE)
        trial = replace(best, tree=vector.tree(vector.values - step))
        if not (found := loss.mean(outputs := trial.outputs(X), y, problem.row_weights)) < error:
            break
        best, error, gain = trial, found, len(y) * (1 - found / error)
        if gain < SETTLED * count:
            break
    if best is model:
        return model
    chosen = FrontMember(replace(best, front=()), error, True)
    front = [chosen._replace(expected_error=m.expected_error) if m.chosen else m for m in model.front]
    return best.with_run(front, model.logbook)


class Measurements(NamedTuple):
    """The rows that a model was fitted to.

    Attributes:
        problem: The rows, with the targets on the scale of a template's left side.
        filled: Those in which an input was blank. Their errors are more than noise.
        sigma: The error bar of a row of weight 1, if there are error bars.
        column: The column that marks the experiments, if any.
        levels: The names of the model's inputs for the experiments, which follow those of the problem.
        codes: Each row's experiment.
    """

    problem: Problem
    filled: Flags = np.empty(0, bool)
    sigma: float | None = None
    column: str = ""
    levels: tuple[str, ...] = ()
    codes: Codes = np.empty(0, np.intp)


def assessed(
    model: Model, data: Measurements, template: Template, values: Floats, n_typed: int | None
) -> Model:
    """A copy of the model with its standard errors and its noise.

    Args:
        model: A fitted model.
        data: What it was fitted to.
        template: Its formula.
        values: Those of the template's constants; a row for each experiment, if it has `own` constants.
        n_typed: How many constants the user named, beside those of the search; None if nothing was searched.
    """
    problem, searched, count = data.problem.with_loss(model.loss), n_typed is not None, values.shape[-1]
    inputs = [k for k in model.used_inputs if k < problem.n_inputs]
    is_sampled = searched and not template.own
    most = min(MAX_ROWS, MAX_CELLS // (problem.n_outputs * count + 1)) if is_sampled else problem.n_rows
    rows = some_rows(problem, most, inputs)
    everything = Losses(template, problem, data.codes)
    outputs = everything.outputs(values) if template.sides else model.outputs(problem.X)
    losses = Losses(template, problem.subset(rows)) if is_sampled else everything
    fit = Linearisation(losses, np.atleast_2d(values), outputs[rows], data.sigma)
    # To the search, copies of a row are one observation. A template counts all, as the textbook does.
    has_copies = is_sampled and not data.sigma and len(np.unique(problem.targets[:, 0])) < problem.n_rows
    thinning = len(rows) / (Dataset(problem, "uncentred").n_rows if has_copies else problem.n_rows)
    freedom = len(rows) - max(thinning, 1) * (len(rows) - fit.freedom)
    roots = fit.covariance_roots() * np.sqrt(thinning * (fit.freedom / freedom if freedom > 0 else 1))
    errors, roots = fit.std_errors(roots), np.nan_to_num(roots)
    student = math.inf if data.sigma or model.loss.noise_power is None else max(freedom / thinning, 1)

    # The search spends a degree of freedom for each constant, beyond the constant's own.
    spent = 0 if n_typed is None else ((count or model.n_weights) - n_typed) / problem.n_outputs
    complete = ~data.filled[rows] | (np.count_nonzero(~data.filled[rows]) < count + FEWEST_COMPLETE)
    has_noise = freedom > 0 and not model.loss.classifies
    noise = tuple(_noise(fit, complete, freedom, spent * thinning, thinning)) if has_noise else ()
    scales = np.full(fit.outputs.shape, LOGIT_NOISE * model.loss.classifies)
    for k, output in enumerate(noise):
        scales[:, k] = output.scale(fit.outputs[:, k])
    groups = None
    if template.own:
        levels = tuple(range(problem.n_inputs, len(model.input_names)))
        groups = Groups(data.column, levels, template.own, *fit.with_new_level(roots, errors))
        values, errors, roots = groups.values[-1], groups.std_errors, groups.roots
    spread = roots if groups else np.nan_to_num(fit.spread(fit.information * scales) * np.sqrt(thinning))
    if noise:
        scales = np.minimum(scales, np.sqrt(np.mean((fit.outputs - losses.targets) ** 2, axis=0)))
    some = slice(None, None, -(-len(rows) // MAX_ROWS))
    digits = deserved_digits(losses.terms, losses.X[some], values, errors[-1], scales[some]) if count else []
    for k in template.own:  # these are printed by name, so their rounding moves nothing
        digits[k] = Constant.of("", values[k], errors[-1, k]).digits
    typical = np.quantile(losses.X[:, inputs][complete], INPUT_SHARES, axis=0, method="nearest")
    quantiles = {model.input_names[k]: column for k, column in zip(inputs, typical.T, strict=True) if noise}
    left = Template((template.left,), constant_names(1, model.input_names)) if template.left else None
    n_fitted = fit.rank if groups else count if template.sides else model.n_weights
    statement = Statement(
        named_formulas(template, model),
        tuple(map(Constant, template.constants, values.tolist(), errors[-1].tolist(), digits)),
        *(searched, spread[-1], noise, model.input_names, quantiles, roots[-1], student),
        statistics=statistics_of(problem, outputs, n_fitted, data.sigma, template),
        profiles={} if searched or groups or len(rows) > MAX_ROWS else profiles_of(fit, roots[0], student),
        left=named_formulas(left, model)[0] if left else "",
        groups=groups,
    )
    stated = replace(model, sections={**model.sections, SECTION: statement.to_json(model.tree)})
    return stated.with_run(model.front, model.logbook)


def printed_formula(model: Model, order: Sequence[str]) -> tuple[Template, Floats]:
    """The model's formula; none past the limits of a template, which leaves only the noise to state."""
    try:
        template, values = template_of(model, order)
        for text, side in zip(named_formulas(template, model), template.sides, strict=True):
            parse(text), expanded(side)  # as reading the statement will
        return template, values
    except NtdeapError:
        return Template((), ()), np.empty(0)


def _noise(fit: Linearisation, complete: Flags, whole: float, spent: float, thinning: float) -> list[Noise]:
    """Residuals are smaller than the noise: by each row's leverage, and by the freedom that was `spent`."""
    freedom = max(whole - spent, whole / 2)
    left = 1 - fit.leverages() * thinning
    errors = (fit.losses.targets - fit.outputs) * np.sqrt(whole / freedom / np.maximum(left, 1e-6))
    # A row that a constant serves alone says nothing.
    told = complete[:, None] & (left > min(1e-3, left[complete].max(axis=0).min() / 2))
    told[np.arange(len(told)) % -(-len(told) // NOISE_ROWS) > 0] = False
    if thinning > 1:  # copies lie side by side in this order
        order = np.lexsort((errors[:, 0], fit.outputs[:, 0]))
        told[order[np.diff(np.arange(-1, len(order)) // thinning) == 0]] = False
        freedom /= thinning
    loss, freedom = fit.losses.loss, freedom * complete.mean()
    power = 1 - loss.unit_power / 2 if loss.keeps_sign and loss.unit_power is not None else 0.0
    columns = zip(fit.outputs.T, errors.T, told.T, strict=True)
    return [learn_noise(outputs[rows], misses[rows], freedom, power) for outputs, misses, rows in columns]
