"""From a model and its training rows to its statement."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.algebra.parser import parse
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.engine.dataset import Dataset
from ntdeap.errors import NtdeapError
from ntdeap.fitting.levels import Codes
from ntdeap.model.fitted import Model
from ntdeap.model.groups import Groups
from ntdeap.model.statement import INPUT_SHARES, SECTION, Constant, Noise, Statement
from ntdeap.templates.experiments import Experiments
from ntdeap.templates.fit import Losses, some_rows
from ntdeap.templates.functions import expanded
from ntdeap.templates.template import Template
from ntdeap.uncertainty.covariance import Linearisation
from ntdeap.uncertainty.digits import deserved_digits
from ntdeap.uncertainty.formulas import constant_names, named_formulas, template_of
from ntdeap.uncertainty.levels import LevelLinearisation, typical
from ntdeap.uncertainty.noise import learn_noise
from ntdeap.uncertainty.statistics import profiles_of, statistics_of

Flags = NDArray[np.bool_]

MAX_ROWS = 20_000  # that a searched form is assessed on, or a template is profiled on
NOISE_ROWS = 100_000
FEWEST_COMPLETE = 5  # rows without a blank, beyond the constants, from which alone the noise is learnt
LOGIT_NOISE = 0.1  # a classifier's noise, as far as rounding goes
SEARCH_FREEDOM = 1.0  # degrees of freedom that the search spends for each constant, beyond the constant's own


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
    fit, rows, outputs = _linearised(model, data._replace(problem=problem), template, values, searched)
    losses = fit.losses
    # Above 1 if there are copies.
    thinning = len(rows) / _count_observations(problem, searched and not (template.own or data.sigma))
    freedom = len(rows) - max(thinning, 1) * (len(rows) - fit.freedom)
    root = fit.covariance_root() * np.sqrt(thinning * (fit.freedom / freedom if freedom > 0 else 1))
    errors, root = fit.std_errors(root), np.nan_to_num(root)
    is_known = data.sigma or model.loss.noise_power is None
    student = math.inf if is_known else max(freedom / thinning, 1)

    spent = (
        SEARCH_FREEDOM * (0 if n_typed is None else (count or model.n_weights) - n_typed) / problem.n_outputs
    )
    complete = ~data.filled[rows] | (np.count_nonzero(~data.filled[rows]) < count + FEWEST_COMPLETE)
    noise = (
        ()
        if model.loss.classifies or freedom <= 0
        else _noise(fit, complete, freedom, spent * thinning, thinning)
    )
    scales = np.full(fit.outputs.shape, LOGIT_NOISE * model.loss.classifies)
    for k, output in enumerate(noise):
        scales[:, k] = output.scale(fit.outputs[:, k])
    groups, profiles = None, {}
    if isinstance(fit, LevelLinearisation):
        roots, errors = fit.with_new_level(root, errors)
        levels = tuple(range(problem.n_inputs, len(model.input_names)))
        groups = Groups(
            data.column, levels, template.own, np.vstack([values, typical(values)]), errors, roots
        )
        values, errors, root, spread = groups.values[-1], errors[-1], roots[-1], roots[-1]
    else:
        spread = np.nan_to_num(fit.spread(fit.information * scales) * np.sqrt(thinning))
        if not searched and len(rows) <= MAX_ROWS:
            profiles = profiles_of(template, fit, root, student)
    if noise:
        scales = np.minimum(scales, np.sqrt(np.mean((fit.outputs - losses.targets) ** 2, axis=0)))
    some = slice(None, None, -(-len(rows) // MAX_ROWS))
    digits = deserved_digits(template.terms, losses.X[some], values, errors, scales[some]) if count else []
    columns = {model.input_names[k]: losses.X[complete, k] for k in inputs if noise}
    quantiles: dict[str, Any] = {
        name: np.quantile(x, INPUT_SHARES, method="nearest") for name, x in columns.items()
    }
    left = Template((template.left,), constant_names(1, model.input_names)) if template.left else None
    n_fitted = fit.rank if groups else count if template.sides else model.n_weights
    statement = Statement(
        named_formulas(template, model),
        tuple(map(Constant, template.constants, values.tolist(), errors.tolist(), digits)),
        *(searched, spread, noise, model.input_names, quantiles, root, student),
        statistics=statistics_of(problem, outputs, n_fitted, data.sigma, template),
        profiles=profiles,
        left=named_formulas(left, model)[0] if left else "",
        groups=groups,
    )
    stated = replace(model, sections={**model.sections, SECTION: statement.to_json(model.tree)})
    return stated.with_run(model.front, model.logbook)


def _linearised(
    model: Model, data: Measurements, template: Template, values: Floats, searched: bool
) -> tuple[Linearisation, np.ndarray, Floats]:
    """The fit on some rows, those rows, and the outputs on all."""
    problem = data.problem
    if template.own:
        experiments = Experiments(template, problem, data.codes)
        outputs = experiments.outputs(values)
        fit = LevelLinearisation(
            experiments.losses, values, outputs, data.sigma, codes=data.codes, own=experiments.own
        )
        return fit, np.arange(problem.n_rows), outputs
    inputs = [k for k in model.used_inputs if k < problem.n_inputs]
    rows = some_rows(problem, inputs, MAX_ROWS if searched else problem.n_rows, np.random.default_rng(0))
    outputs = (
        Losses.of(template.terms, problem).outputs(values) if template.sides else model.outputs(problem.X)
    )
    return (
        Linearisation(Losses.of(template.terms, problem, rows), values, outputs[rows], data.sigma),
        rows,
        outputs,
    )


def _count_observations(problem: Problem, searched: bool) -> int:
    """To the search, copies of a row are one observation. A template counts all, as the textbook does."""
    if searched and len(np.unique(problem.targets[:, 0])) < problem.n_rows:
        return Dataset(problem, "uncentred").n_rows
    return problem.n_rows if problem.row_weights is None else int(np.count_nonzero(problem.row_weights))


def printed_formula(model: Model, order: Sequence[str]) -> tuple[Template, Floats]:
    """The model's formula; none past the limits of a template, which leaves only the noise to state."""
    try:
        template, values = template_of(model, order)
        for text, side in zip(named_formulas(template, model), template.sides, strict=True):
            parse(text), expanded(side)  # as reading the statement will
        return template, values
    except NtdeapError:
        return Template((), ()), np.empty(0)


def _noise(
    fit: Linearisation, complete: Flags, whole_freedom: float, spent: float, thinning: float
) -> tuple[Noise, ...]:
    """Residuals are smaller than the noise: by each row's leverage, and by what the search has `spent`."""
    freedom = max(whole_freedom - spent, whole_freedom / 2)
    left = 1 - fit.leverages() * thinning
    errors = (fit.losses.targets - fit.outputs) * np.sqrt(whole_freedom / freedom / np.maximum(left, 1e-6))
    # A row that a constant serves alone says nothing.
    told = complete[:, None] & (left > min(1e-3, left[complete].max(axis=0).min() / 2))
    told[np.arange(len(told)) % -(-len(told) // NOISE_ROWS) > 0] = False
    if thinning > 1:  # copies lie side by side in this order
        order = np.lexsort((errors[:, 0], fit.outputs[:, 0]))
        told[order[np.diff(np.arange(-1, len(order)) // thinning) == 0]] = False
        freedom /= thinning
    loss, freedom = fit.losses.loss, freedom * complete.mean()
    power = 1 - loss.unit_power / 2 if loss.keeps_sign and loss.unit_power is not None else 0.0
    return tuple(
        learn_noise(p[t], e[t], freedom, power)
        for p, e, t in zip(fit.outputs.T, errors.T, told.T, strict=True)
    )
