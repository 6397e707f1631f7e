"""From a search's best trials to models, with their standard errors and their scores."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, rewritten
from ntdeap.algebra.forms import read, slots, write
from ntdeap.core.problem import Floats
from ntdeap.equations.known import Known
from ntdeap.equations.model import SECTION, RateModel
from ntdeap.equations.paths import CLEAN, FINEST, Grid, PathFit, System, first_estimate, fitted
from ntdeap.equations.problem import LAST_ROUNDS, Trial
from ntdeap.equations.runs import FEWEST_VALUES, MeasuredRun, RunColumns, held_out
from ntdeap.equations.search import SEARCH_ROWS, EquationSearch, Request, search_equations
from ntdeap.export import formula
from ntdeap.fitting.marquardt import RIDGE
from ntdeap.model import statement
from ntdeap.model.estimates import Constant
from ntdeap.model.fitted import Model
from ntdeap.parallel.blas import one_blas_thread
from ntdeap.search.rivals import Rival
from ntdeap.templates.template import Template
from ntdeap.templates.trees import as_tree
from ntdeap.trees import NeuralTree, Output
from ntdeap.trees.flat import unflatten
from ntdeap.uncertainty.digits import deserved_digits
from ntdeap.uncertainty.formulas import constant_names, named_formulas, template_of

Rivals = list[Rival]
LEAST_ODDS = 0.01  # of a rival against the answer
SAME_RATES = 0.1  # of their sizes, on the runs and at twice their values
FINER = 4  # parts of a step, where the integration rule's error stands out from the noise


def find_equations(runs: Sequence[MeasuredRun], columns: RunColumns, request: Request) -> tuple[Rivals, bool]:
    """The systems that the runs allow, the answer first; and whether Ctrl-C cut the search short."""
    with one_blas_thread():
        search = search_equations(runs, columns, request)
        odds = np.exp([search.trials[0].cost - trial.cost for trial in search.trials])
        printed = [_as_printed(search.known, t) for t in search.trials[: np.count_nonzero(odds > LEAST_ODDS)]]
        printed[0] = printed[0][0], _on_all_rows(printed[0][1], runs, search.known)
    record = {"time": columns.time, "tick": columns.tick, "variables": _variables(search), "held_out": ""}
    best, *models = (_noting(_model(search.known, *each), **record, rivals=[]) for each in printed)
    kept = _distinct([best, *models], printed[0][1].rows)
    chance, *chances = (odds[kept] / odds[kept].sum()).tolist()
    rivals = [Rival(models[k - 1], share, False) for k, share in zip(kept[1:], chances, strict=True)]
    listed = [{"probability": rival.probability, "formula": formula(rival.model)} for rival in rivals]
    return [Rival(_noting(best, rivals=listed), chance, True), *rivals], search.interrupted


def _distinct(models: Sequence[Model], rows: Floats) -> list[int]:
    """The places of those that are no likelier one in disguise, as a sine of a tiny angle is a line."""
    rates, kept = [model.outputs(np.vstack([rows, 2 * rows])) for model in models], [0]
    for k in range(1, len(models)):
        room = SAME_RATES * np.abs(rates[k]).mean(axis=0)
        if not any((np.abs(rates[k] - rates[j]).mean(axis=0) <= room).all() for j in kept):
            kept.append(k)
    return kept


def _on_all_rows(fit: PathFit, runs: Sequence[MeasuredRun], known: Known) -> PathFit:
    """The search may have seen only some rows, or have taken steps that were too long."""
    is_coarse = (fit.truncation > fit.parts[1].sum(axis=0) + (fit.tolerance * fit.spreads) ** 2).any()
    if not is_coarse and fit.grid.count >= sum(np.count_nonzero(~np.isnan(run.values)) for run in runs):
        return fit
    grid = Grid(runs, FINER if is_coarse and len(fit.path) <= SEARCH_ROWS else 1)
    start = replace(first_estimate(grid, known.second_order), system=fit.system, tolerance=fit.tolerance)
    return whole if (whole := fitted(start, 2 * LAST_ROUNDS)).misfit < math.inf else fit


def with_score(model: Model, runs: Sequence[MeasuredRun], request: Request) -> Model:
    """With the misses of a whole new search on a part that it has not seen, if the runs can spare one."""
    rates, (seen, unseen) = RateModel(model), held_out(runs)
    if any((np.isfinite(run.values).sum(axis=0) < FEWEST_VALUES).any() for run in seen + unseen):
        return model
    (answer, *_), interrupted = find_equations(seen, rates.columns, request)
    if interrupted:
        return model
    errors = RateModel(answer.model).errors(unseen) ** 0.5
    means = np.nanmean(np.vstack([run.values for run in seen]), axis=0)
    baselines = np.nanmean((np.vstack([run.values for run in unseen]) - means) ** 2, axis=0) ** 0.5
    for variable, error, baseline in zip(rates.variables, errors.tolist(), baselines.tolist(), strict=True):
        variable |= {"error": error if error < math.inf else None, "error_of_mean": baseline}
    part = f"the last {len(unseen)} of {len(runs)} runs" if runs[1:] else "the last quarter of the run"
    return _noting(model, variables=rates.variables, held_out=part)


def _noting(model: Model, **record: Any) -> Model:
    return replace(model, sections={**model.sections, SECTION: model.sections.get(SECTION, {}) | record})


def _variables(search: EquationSearch) -> list[dict[str, Any]]:
    """What the closest fit says of each. A part of the noise is named only where it counts."""
    fit, names = search.closest, search.known.columns.variables
    scatter = fit.parts[1].sum(axis=0) + fit.drift * len(names) / fit.grid.count
    counts = fit.parts[1] > np.maximum(scatter / 20, (CLEAN * fit.spreads) ** 2)
    noise, shares = (np.sqrt(fit.variances[1]) * counts).T.tolist(), search.unexplained(fit)
    shares[search.known.second_order] = shares[len(names) :]
    return [
        {"name": name, "noise": additive, "relative_noise": relative, "unexplained": share}
        | dict.fromkeys(["error", "error_of_mean"])
        for name, (additive, relative), share in zip(names, noise, shares.tolist(), strict=False)
    ]


def _as_printed(known: Known, trial: Trial) -> tuple[Template, PathFit]:
    """Refitted in its normal form, so that the standard errors are those of the printed constants."""
    given, fit, form = known.template, trial.estimate, read(trial.flat)
    if not known.sought:
        return given, fit
    for owner, name in slots(form) if fit.is_exact.all() and fit.is_clean else ():
        if abs(abs(getattr(owner, name)) - 1) < 10 * FINEST:
            setattr(owner, name, round(getattr(owner, name)))
            setattr(owner, f"free_{name}", False)
    tree = NeuralTree(unflatten(write(form), Output([known.states[k] for k in known.sought]), known.names))
    own, values = template_of(_with_ranges(Model(tree, known.names), fit))

    def moved(term: Expression) -> Expression:
        is_constant = term.operation == "constant"
        return term._replace(label=term.label + len(given.constants)) if is_constant else term

    sides = dict(enumerate(given.sides))
    sides |= {k: rewritten(side, moved) for k, side in zip(known.sought, own.sides, strict=True)}
    names = given.constants + constant_names(len(values), [*known.names, *given.constants])
    template = replace(given, sides=tuple(sides.values()), constants=names)
    constants = np.append(fit.system.constants[: len(given.constants)], values)
    system = System(template.terms, constants, template.bounds)
    return template, fitted(replace(fit, system=system), LAST_ROUNDS)


def _with_ranges(model: Model, fit: PathFit) -> Model:
    inputs, outputs = (np.quantile(rows, [0, 1], axis=0) for rows in (fit.rows, model.outputs(fit.rows)))
    return replace(model, input_ranges=inputs, output_ranges=outputs)


def _model(known: Known, template: Template, fit: PathFit) -> Model:
    values, names = fit.system.constants, known.names
    outputs = [f"d{state}/d{known.columns.time}" for state in known.states]
    tree = as_tree(template.terms, values, names, outputs)
    model = _with_ranges(Model(tree, names), fit)
    freedom = max(fit.grid.count - len(values) - fit.path[fit.grid.steps == 0].size, 1)
    root = fit.covariance_root * math.sqrt(fit.memory * fit.grid.count / freedom)
    errors = np.linalg.norm(root, axis=0)
    inflation = np.square(fit.covariance_root).sum(axis=0) * fit.curvature.diagonal()
    errors[(inflation == 0) | (inflation > 0.01 / RIDGE)] = np.inf
    rates, shown = model.outputs(fit.rows), np.maximum(errors, CLEAN * np.abs(values))
    doubt = np.clip(np.min(errors / (np.abs(values) + 1e-300), initial=1), 0.01, 0.1)  # of the rates
    noise = np.broadcast_to(np.abs(rates).mean(axis=0) * doubt, rates.shape)
    digits = deserved_digits(template.terms, fit.rows, values, shown, noise) if len(values) else []
    constants = tuple(map(Constant, template.constants, values.tolist(), errors.tolist(), digits))
    formulas, searched = named_formulas(template, model), bool(known.sought)
    stated = statement.Statement(formulas, constants, searched, root, (), names, {}, root, freedom)
    sections = {statement.SECTION: stated.to_json(tree)}
    if known.units:
        units = known.inference(template.sides, template.constants, values).units
        sections["units"] = {"constants": {name: str(unit) for name, unit in units.items()}}
    return replace(model, sections=sections)
