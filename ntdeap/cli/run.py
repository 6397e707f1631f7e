"""`ntdeap run`: evolve a tree on a problem plugin, and report it beside a linear model."""

import argparse
import json
import math
import re
from typing import TYPE_CHECKING, Any

from ntdeap.cli import INTERRUPTED
from ntdeap.cli.output import check_output, print_front, print_table, summarise_front
from ntdeap.cli.search import add_loss_options, add_search_options, loss_option, search
from ntdeap.cli.settings import add_settings_option, parse_settings

if TYPE_CHECKING:
    from ntdeap.core.problem import Problem
    from ntdeap.model.fitted import Model
    from ntdeap.search.answer import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", help="a problem's name (see `ntdeap list`), or a gymnasium environment's")
    add_problem_options(parser)
    add_loss_options(parser)
    parser.add_argument("--out", metavar="FILE", help="save the model, with its front and its log")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the report")
    add_search_options(parser)


def add_problem_options(parser: Any) -> None:
    add_settings_option(parser, "--option", "-o", what="an option of the problem")


def open_problem(args: argparse.Namespace) -> "Problem":
    from ntdeap.core.problem import load_problem
    from ntdeap.core.registry import installed, load_plugin

    is_environment = re.search(r"-v\d+$", args.problem) and args.problem not in installed("problem")
    name, given = ("gymnasium", {"id": args.problem}) if is_environment else (args.problem, {})
    options = parse_settings(args.option, load_plugin("problem", name), f"{name} option")
    problem = load_problem(name, **given | options)
    problem.name = options.get("id", args.problem) if name == "gymnasium" else name
    return problem


def run(args: argparse.Namespace) -> int:
    check_output(args.out, args.checkpoint)
    check_output(args.checkpoint)
    problem = open_problem(args)
    if loss := loss_option(args):
        problem = problem.with_loss(loss)
    result = search(problem, args)
    if args.out:
        result.model.save(args.out)
    summary = _summarise(problem, result, args)
    if args.json:
        # JSON has no infinity, which is the error of a model that overflows on a test row.
        finite = {key: None if value == math.inf else value for key, value in summary.items()}
        print(json.dumps(finite | {"front": summarise_front(result.front)}))
    else:
        _print_report(problem, result, summary)
    return INTERRUPTED if result.interrupted else 0


def _summarise(problem: "Problem", result: "Result", args: argparse.Namespace) -> dict[str, Any]:
    from ntdeap.core.simulation import Simulation
    from ntdeap.export import formula
    from ntdeap.model.baseline import linear_baseline
    from ntdeap.search.linear_search import MOST_EVALUATIONS, best_linear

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


def _measure_search(result: "Result") -> dict[str, Any]:
    errors = {"train_error": result.train_error, "test_error": result.test_error}
    return {"n_weights": result.best.n_weights, **errors, "train_mse": None, "test_mse": None}


def _measure(model: "Model", problem: "Problem") -> dict[str, Any]:
    """Its size, and its errors under the problem's loss and as mean squares."""
    from ntdeap.model.metrics import mse

    measures: dict[str, Any] = {"n_weights": model.n_weights}
    parts = {
        "train": (problem.X, problem.y, problem.row_weights),
        "test": (problem.X_test, problem.y_test, None),
    }
    for part, (X, y, weights) in parts.items():
        measures[f"{part}_error"] = measures[f"{part}_mse"] = None
        if X is not None and y is not None:
            outputs = model.outputs(X)
            measures[f"{part}_error"] = problem.loss.mean(outputs, y, weights)
            if not problem.loss.classifies:
                measures[f"{part}_mse"] = mse(outputs, y, weights)
    return measures


def _print_report(problem: "Problem", result: "Result", summary: dict[str, Any]) -> None:
    from ntdeap.core.simulation import Simulation
    from ntdeap.export import guard_lines

    if isinstance(problem, Simulation):
        print(f"{problem.name}: a simulation, run {result.n_evaluations:,} times")
    else:
        test_rows = 0 if problem.X_test is None else len(problem.X_test)
        print(f"{problem.name}: {problem.n_rows:,} training rows, {test_rows:,} test rows")
    course = "Preset {preset}, seed {seed}, {generations} generations (stop reason: {stop_reason})\n"
    print(course.format(**summary))
    print_front(result.front)
    print("\nFormula", *summary["formula"].splitlines(), *guard_lines(result.model), sep="\n  ", end="\n\n")
    loss = problem.loss.label
    rows = [["", "weights", f"training {loss}", f"test {loss}"]]
    for label, prefix in ("neural tree", ""), ("linear baseline", "baseline_"):
        if prefix + "n_weights" in summary:
            rows.append([label, *(summary[prefix + k] for k in ("n_weights", "train_error", "test_error"))])
    print_table(rows, "<>>>")
