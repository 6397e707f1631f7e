"""What the options of `ntdeap fit` make of a table: its targets, its inputs, and the rows that score it."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.cli.settings import loss_option
from ntdeap.cli.tables import error_bars, given_units, spelt
from ntdeap.errors import NtdeapError, count_of
from ntdeap.estimators import splits
from ntdeap.estimators.fitting import Prepared, Training, class_targets, classifies
from ntdeap.estimators.informed import Informed, with_error_bars
from ntdeap.estimators.splits import Split
from ntdeap.knowledge.known import Knowledge
from ntdeap.tables import Table
from ntdeap.tables.kinds import DATES
from ntdeap.tables.remarks import doubtful_nines, fraction_remarks, joined_spellings
from ntdeap.tables.targets import holds_classes, may_be_codes, read_classes

MAX_CLASSES = 100
OUTPUT_SECONDS = 0.01  # that each further output adds to the shortest search
Roles = dict[str, list[str]]


def roles_of(table: Table, args: argparse.Namespace) -> Roles:
    """The columns that each option names, spelt as the file spells them."""
    options: dict[str, str] = {}
    roles: Roles = {"target": [], "ignore": [], "text": [], "number": []}
    for option, names in roles.items():
        for name in spelt(table, *getattr(args, option)):
            if name in options:
                raise NtdeapError(f"column {name!r} is given to --{options[name]} and again to --{option}")
            options[name] = option
            names.append(name)
    roles["group"] = spelt(table, args.group or None)
    if set(roles["group"]) & set(roles["target"]):
        raise NtdeapError(f"column {args.group!r} is given to --target and again to --group")
    return roles


def read_training(table: Table, roles: Roles, args: argparse.Namespace, notes: list[str]) -> Training:
    """The rows that have a target. A column of groups is no input unless --text or --number names it too."""
    names, task, loss = roles["target"], args.task, loss_option(args)
    if loss is not None and loss != "auto":
        implied = "classification" if classifies(loss) else "regression"
        if task not in (None, implied):
            raise NtdeapError(f"{loss} loss is for {implied}, not {task}")
        task = implied
    what = f"{table.source}: the target {', '.join(map(repr, names))}"
    if task == "classification" and len(names) > 1:
        raise NtdeapError("a classifier has one target column")
    classify = task == "classification" if task else len(names) == 1 and holds_classes(table, names[0])
    blank: Any
    if classify:
        codes, classes = read_classes(table, names[0])
        are_words = any(isinstance(label, str) for label in classes)
        classify = bool(task) or are_words or _allows_classes(args, len(classes))
    if classify:
        blank = codes < 0
        notes += joined_spellings(table, names[0])
    else:
        values = np.column_stack([table.numbers(name) for name in names])
        classes, blank = [], np.isnan(values).any(axis=1)
        notes += fraction_remarks(table, names)
        notes += [text for name in names for text in doubtful_nines(table, name)]
        if not task and len(names) == 1 and may_be_codes(values[~blank]):
            notes.append(f"took {names[0]!r} as counts; if it holds classes, give --task classification")
    rows = np.flatnonzero(~blank)
    if len(rows) < 2:
        raise NtdeapError(f"{what} has a value in {count_of(len(rows), 'row')}, too few to learn from")
    if len(classes) > MAX_CLASSES or len(classes) == len(rows) > 2:
        raise NtdeapError(f"{what} has {len(classes):,} different values, too many to be classes")
    y, outputs = class_targets(codes[rows], classes, what) if classify else (values[rows], names)
    if blank.any():
        first = table.row_numbers[blank.argmax()]
        notes.append(f"left out {count_of(blank.sum(), 'row')} with a blank target, from row {first}")
    if classify and not task and not are_words:
        remedy = "if it is a quantity, give --task regression"
        notes.append(f"took {names[0]!r} as {len(classes)} classes; {remedy}")
    if args.class_weight and not classify:
        raise NtdeapError(f"{what} is a quantity, so --class-weight does not apply")
    weights = 1 / np.bincount(codes[rows])[codes[rows]] if args.class_weight else None
    weights = None if weights is None else weights / weights.mean()
    unused = {*names, *roles["ignore"], *roles["group"]} - {*roles["text"], *roles["number"]}
    columns = [name for name in table.names if name not in unused]
    loss = loss if loss not in (None, "auto") else "log" if classify else "auto"
    return Training(table, columns, rows, y, outputs, classes, loss, weights, roles["text"], roles["number"])


def _allows_classes(args: argparse.Namespace, count: int) -> bool:
    """Whether what the user knows makes sense for that many classes. If not, whole numbers are a quantity."""
    one_formula = any("\n" not in text.strip() for text in args.template or ())
    one_formula |= args.experiments is not None
    is_for_two = one_formula or args.rising or args.falling or args.units
    return not (args.positive or args.sigma or (count > 2 and is_for_two))


def with_knowledge(training: Training, args: argparse.Namespace) -> Informed:
    """The rows with their error bars, their units, and what is known of the formula."""
    for name in spelt(training.table, args.sigma or None):
        if name in (training.output_names or ()):
            raise NtdeapError(f"column {name!r} is given to --target and again to --sigma")
        training = replace(training, columns=[column for column in training.columns if column != name])
        training = with_error_bars(training, error_bars(training.table, name, training.rows))
    for name in set(args.rising) & set(args.falling):
        raise NtdeapError(f"column {name!r} is given to --rising and again to --falling")
    monotonic = dict.fromkeys(args.rising, 1) | dict.fromkeys(args.falling, -1)
    known = Knowledge(args.template, monotonic, args.positive, args.start, dict(args.bound), args.experiments)
    return Informed.of(training, known, given_units(args, training.table))


def choose_split(
    training: Training, prepared: Prepared, roles: Roles, args: argparse.Namespace, notes: list[str]
) -> tuple[Split, str | None]:
    """The rows that score the search, and the column of groups or dates that decided them."""
    if args.holdout == 0:
        return Split("held out", []), None
    table, rows, problem = training.table, training.rows, prepared.problem
    strata, column = splits.strata_of(problem), None
    if roles["group"]:
        (column,) = roles["group"]
        codes = table.levels(column)[0][rows]
        if not codes.all():
            raise table.fault(column, rows[codes.argmin()], "it is blank, so the row has no group")
        if not np.ptp(codes):
            raise NtdeapError(f"{table.source}: column {column!r} has one group, so none can be held out")
        units, strata = np.unique(codes, return_inverse=True)[1], strata * 0
    else:
        dated = [name for name, holds in prepared.left_out.items() if holds == DATES]
        if not args.folds and (found := _later_rows(training, dated, args.holdout, notes)):
            return found
        units = splits.units_of(problem)
    least_time = splits.FOLDS * (problem.n_outputs - 1) * OUTPUT_SECONDS
    has_time = args.max_time is None or least_time < args.max_time
    n_folds = args.folds or splits.FOLDS * (args.holdout is None and splits.is_small(problem) and has_time)
    split = splits.split_at_random(units, strata, args.seed, args.holdout or splits.SHARE, n_folds)
    if not split.folds:
        notes.append("there are too few different rows to score the search on any that it has not seen")
    return split, column


def _later_rows(
    training: Training, dated: list[str], share: float | None, notes: list[str]
) -> tuple[Split, str] | None:
    """Of several columns of dates, the one with the most different dates decides."""
    table = training.table
    for name in sorted(dated, key=lambda name: (-len(table.distinct(name)[1]), name)):
        try:
            times = splits.times_of(table, name)
        except NtdeapError as error:
            notes.append(f"{error}; took the last rows of the file as the latest")
            times = np.arange(table.n_rows, dtype=float)
        if times is not None and not np.isnan(times[training.rows]).all():
            split = splits.split_by_time(times[training.rows], share)
            if split.folds:
                return split, name
    return None
