"""`ntdeap run`: evolve a tree on a problem plugin, and report it beside a linear model."""

import argparse
from typing import Any

from ntdeap.cli import INTERRUPTED
from ntdeap.cli.front import front_section, print_json
from ntdeap.cli.output import check_outputs, print_table
from ntdeap.cli.search import search
from ntdeap.cli.settings import loss_option, open_problem
from ntdeap.core.problem import Problem
from ntdeap.core.simulation import Simulation
from ntdeap.export import formula, guard_lines
from ntdeap.model.baseline import linear_baseline
from ntdeap.model.fitted import Model
from ntdeap.model.metrics import mse, scored_parts
from ntdeap.search.answer import Result
from ntdeap.search.linear_search import MOST_EVALUATIONS, best_linear

_UNMEASURED = dict.fromkeys(("train_error", "train_mse", "test_error", "test_mse"))


def run(args: argparse.Namespace) -> int:
    check_outputs(args.checkpoint, args.out)
    problem = open_problem(args)
    if loss := loss_option(args):
        problem = problem.with_loss(loss)
    result = search(problem, args)
    if args.out:
        result.model.save(args.out)
    summary = _summarise(problem, result, args)
    if args.json:
        print_json(summary, result.front)
    else:
        _print_report(problem, result, summary)
    return INTERRUPTED if result.interrupted else 0


def _summarise(problem: Problem, result: Result, args: argparse.Namespace) -> dict[str, Any]:
    if isinstance(problem, Simulation):
        found, linear = _measure_search(result), {}
        if not result.interrupted:  # the baseline may cost a quarter of what the search did
            budget = min(result.n_evaluations // 4, MOST_EVALUATIONS)
            linear = _measure_search(best_linear(problem, args.seed, budget))
    else:
        found, linear = _measure(result.model, problem), _measure(linear_baseline(problem), problem)
    return {
        "problem": args.problem,
        "preset": args.preset,
        "seed": args.seed,
        "formula": formula(result.model),
        "loss": problem.loss.name,
        **found,
        **{f"baseline_{key}": value for key, value in linear.items()},
        "generations": result.logbook[-1]["gen"],
        "evaluations": result.n_evaluations,
        "stop_reason": result.stop_reason,
        "interrupted": result.interrupted,
    }


def _measure_search(result: Result) -> dict[str, Any]:
    errors = {"train_error": result.train_error, "test_error": result.test_error}
    return {"n_weights": result.best.n_weights, **_UNMEASURED, **errors}


def _measure(model: Model, problem: Problem) -> dict[str, Any]:
    """Its size, and its errors under the problem's loss and as mean squares."""
    measures: dict[str, Any] = {"n_weights": model.n_weights, **_UNMEASURED}
    for part, X, y, weights in scored_parts(problem):
        outputs = model.outputs(X)
        measures[f"{part}_error"] = problem.loss.mean(outputs, y, weights)
        if not problem.loss.classifies:
            measures[f"{part}_mse"] = mse(outputs, y, weights)
    return measures


def _print_report(problem: Problem, result: Result, summary: dict[str, Any]) -> None:
    if isinstance(problem, Simulation):
        print(f"{problem.name}: a simulation, run {result.n_evaluations:,} times")
    else:
        test_rows = 0 if problem.X_test is None else len(problem.X_test)
        print(f"{problem.name}: {problem.n_rows:,} training rows, {test_rows:,} test rows")
    course = "Preset {preset}, seed {seed}, {generations} generations (stop reason: {stop_reason})\n"
    print(course.format(**summary))
    print((front := front_section(result.front)).heading)
    print_table(front.rows, front.align)
    print("\nFormula", *summary["formula"].splitlines(), *guard_lines(result.model), sep="\n  ", end="\n\n")
    loss = problem.loss.label
    rows = [["", "weights", f"training {loss}", f"test {loss}"]]
    for label, prefix in ("neural tree", ""), ("linear baseline", "baseline_"):
        if prefix + "n_weights" in summary:
            rows.append([label, *(summary[prefix + k] for k in ("n_weights", "train_error", "test_error"))])
    print_table(rows, "<>>>")
