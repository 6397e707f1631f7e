"""From a model and its training rows to its statement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.algebra.parser import parse
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.engine.dataset import Dataset
from ntdeap.errors import NtdeapError
from ntdeap.model.fitted import Model
from ntdeap.model.statement import INPUT_SHARES, SECTION, Constant, Noise, Statement
from ntdeap.templates.fit import Losses, some_rows
from ntdeap.templates.functions import expanded
from ntdeap.templates.template import Template
from ntdeap.uncertainty.covariance import Linearisation
from ntdeap.uncertainty.digits import deserved_digits
from ntdeap.uncertainty.formulas import named_formulas, template_of
from ntdeap.uncertainty.noise import learn_noise

Flags = NDArray[np.bool_]

MAX_ROWS = 20_000  # that a searched form is assessed on; a template has all of them
NOISE_ROWS = 100_000
FEWEST_COMPLETE = 5  # rows without a blank, beyond the constants, from which alone the noise is learnt
LOGIT_NOISE = 0.1  # a classifier's noise, as far as rounding goes
SEARCH_FREEDOM = 1.0  # degrees of freedom that the search spends for each constant, beyond the constant's own


def assessed(
    model: Model, problem: Problem, template: Template, values: Floats, n_typed: int | None, filled: Flags
) -> Model:
    """A copy of the model with its standard errors and its noise.

    Args:
        model: A fitted model.
        problem: The rows that it was fitted to.
        template: Its formula.
        values: Those of the template's constants.
        n_typed: How many constants the user named, beside those of the search; None if nothing was searched.
        filled: The rows in which an input was blank. Their errors are more than noise.
    """
    random = np.random.default_rng(0)
    searched = n_typed is not None
    rows = some_rows(problem, list(model.used_inputs), MAX_ROWS if searched else problem.n_rows, random)
    losses = replace(Losses.of(template.terms, problem, rows), loss=model.loss)
    thinning = len(rows) / _count_observations(problem, searched)  # above 1 if there are copies
    fit = Linearisation(losses, values, losses.outputs(values) if template.sides else model.outputs(losses.X))
    freedom = len(rows) - max(thinning, 1) * (len(rows) - fit.freedom)
    errors = fit.std_errors() * np.sqrt(thinning * (fit.freedom / freedom if freedom > 0 else 1))

    spent = (
        SEARCH_FREEDOM
        * (0 if n_typed is None else (len(values) or model.n_weights) - n_typed)
        / problem.n_outputs
    )
    complete = ~filled[rows] | (np.count_nonzero(~filled[rows]) < len(values) + FEWEST_COMPLETE)
    noise = (
        ()
        if model.loss.classifies or freedom <= 0
        else _noise(fit, complete, freedom, spent * thinning, thinning)
    )
    scales = np.full(fit.outputs.shape, LOGIT_NOISE * model.loss.classifies)
    for k, output in enumerate(noise):
        scales[:, k] = output.scale(fit.outputs[:, k])
    spread = fit.spread(fit.information * scales) * np.sqrt(thinning)
    if noise:
        scales = np.minimum(scales, np.sqrt(np.mean((fit.outputs - losses.targets) ** 2, axis=0)))
    some = slice(None, None, -(-len(rows) // MAX_ROWS))
    digits = (
        deserved_digits(template.terms, losses.X[some], values, errors, scales[some]) if len(values) else []
    )
    constants = tuple(map(Constant, template.constants, values.tolist(), errors.tolist(), digits))
    formulas = named_formulas(template, model)
    columns = {model.input_names[k]: losses.X[complete, k] for k in model.used_inputs if noise}
    quantiles: dict[str, Any] = {
        name: np.quantile(x, INPUT_SHARES, method="nearest") for name, x in columns.items()
    }
    spread = np.nan_to_num(spread)
    root = np.nan_to_num(fit.spread(np.sqrt(fit.information * fit.dispersion)) * np.sqrt(thinning))
    statement = Statement(
        formulas, constants, searched, spread, noise, model.input_names, quantiles, root, max(freedom, 1)
    )
    stated = replace(model, sections={**model.sections, SECTION: statement.to_json(model.tree)})
    return stated.with_run(model.front, model.logbook)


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
