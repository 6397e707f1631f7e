"""Resuming a `fit --checkpoint` that version 0.1.0 began.

Such a checkpoint holds a fingerprint of its rows and no names, so its trees mean nothing without the inputs
that 0.1.0 made of the table. They are made again here, and the run goes on with them.
"""

import argparse
import re
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Problem
from ntdeap.engine.dataset import Dataset
from ntdeap.errors import NtdeapError
from ntdeap.estimators.fitting import Prepared, Training, class_targets
from ntdeap.estimators.splits import Held
from ntdeap.estimators.validation import validate
from ntdeap.model.metrics import class_codes
from ntdeap.search.answer import Result
from ntdeap.search.checkpoint import stored_fingerprint
from ntdeap.tables import Table, encode
from ntdeap.tables.columns import BLANKS, InputRule
from ntdeap.tables.kinds import DATES, EMPTY, IDENTIFIERS, NUMBER, TEXT
from ntdeap.tables.spelling import is_date, is_number, words_of
from ntdeap.tables.table import UNNAMED

# These describe stored files, so they must not follow today's column rule or split.
_SHARE, _FEWEST_ROWS, _MOST_LEVELS, _MOST_CLASSES, _FEW = 0.2, 20, 50, 100, 12
_ROW_COUNT = "row numbers"
_ID_NAME = re.compile(r"|index|idx|row ?(id)?|key|no|nr|serial|(.* )?(id|uuid|guid|identifier)( .*)?")


class Begun(NamedTuple):
    """All the rows, under the column rule of 0.1.0, and those that it kept back for the score."""

    whole: Training
    held: Held

    @property
    def training(self) -> Training:
        return replace(self.whole, rows=self.whole.rows[~self.held], y=self.whole.y[~self.held])

    def scores(self, result: Result) -> dict[str, Any]:
        if result.interrupted or not self.held.any():
            return {}
        return validate(self.whole, [self.held], lambda _: result, result.model.loss)


def as_begun(
    training: Training, problem: Problem, args: argparse.Namespace, notes: list[str]
) -> Begun | None:
    """None unless the checkpoint is of the rows that 0.1.0 took, and not of today's `problem`."""
    if not (args.checkpoint and Path(args.checkpoint).exists()) or training.weights is not None:
        return None
    stored = stored_fingerprint(args.checkpoint)
    if stored == Dataset(problem, "none").fingerprint:
        return None
    share = _SHARE if args.holdout is None else args.holdout
    table = copy(training.table)
    table.blanks = ()  # -999 was a number
    whole: Training = replace(_Training(**vars(training)), table=table)
    # Counts may have been classes.
    for with_target in [_with_classes] if training.classes else [_with_numbers, _with_classes]:
        with suppress(NtdeapError):  # 0.1.0 would have refused this table
            read = with_target(whole, args.target)
            strata = class_codes(read.y) if read.classes else np.zeros(len(read.y))
            begun = Begun(read, _held_out(strata, share, args.seed))
            if stored == Dataset(begun.training.prepare().problem, "none").fingerprint:
                notes.append(f"0.1.0 began {args.checkpoint}, so the run keeps its inputs and held-out rows")
                return begun
    return None


def _with_numbers(training: Training, targets: list[str]) -> Training:
    values = np.column_stack([training.table.numbers(name) for name in targets])
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    loss = "squared" if training.loss == "auto" else training.loss
    return replace(training, rows=rows, y=values[rows], loss=loss)


def _with_classes(training: Training, targets: list[str]) -> Training:
    """`007` was the class 7, and `NA` a blank. Any other label had its commonest spelling."""
    table, target = training.table, targets[0]
    levels = _levels(table, target)
    rows = np.flatnonzero(levels != "")
    if all(map(is_number, set(levels[rows]))):
        values, codes = np.unique(table.numbers(target)[rows], return_inverse=True)
        classes = [int(value) if value.is_integer() else value for value in values.tolist()]
    else:
        kept, codes = np.unique(levels[rows], return_inverse=True)
        texts, counts = table.texts(target)
        spellings = {_level(texts[at]): texts[at] for at in np.argsort(counts, kind="stable")}
        classes = [spellings[level] for level in kept]
    if len(classes) > _MOST_CLASSES:
        raise NtdeapError(f"{target!r} has too many values to be classes")
    y, names = class_targets(codes, classes, target)
    return replace(training, rows=rows, y=y, output_names=names, classes=classes, loss="log")


def _held_out(strata: np.ndarray, share: float, seed: int) -> Held:
    held, generator = np.zeros(len(strata), dtype=bool), np.random.default_rng(seed)
    for stratum in np.unique(strata) if len(strata) >= _FEWEST_ROWS else ():
        rows = generator.permutation(np.flatnonzero(strata == stratum))
        held[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    return held


class _Training(Training):
    def prepare(self, part: Any = slice(None)) -> Prepared:
        table, rows = self.table, self.rows[part]
        kinds = {
            name: TEXT if name in self.as_text else NUMBER if name in self.as_number else _kind(table, name)
            for name in self.columns
        }
        if NUMBER not in kinds.values():
            kinds = {name: NUMBER if kind == _ROW_COUNT else kind for name, kind in kinds.items()}
        left_out = {name: kind for name, kind in kinds.items() if kind not in (NUMBER, TEXT)}
        rules = tuple(rule for name, kind in kinds.items() for rule in _rules(table, name, kind, rows))
        X, names = encode(table, rules, rows=rows), [rule.name for rule in rules]
        problem = Problem(X, self.y[part], input_names=names, output_names=self.output_names, loss=self.loss)
        return Prepared(problem, rules, left_out)


def _rules(table: Table, name: str, kind: str, rows: np.ndarray) -> list[InputRule]:
    if kind == NUMBER:
        values = table.numbers(name)[rows]
        return [InputRule(name, fill=0.0 if np.isnan(values).all() else float(np.nanmedian(values)))]
    if kind != TEXT:
        return []
    levels, counts = np.unique(_levels(table, name)[rows], return_counts=True)
    return [InputRule(name, levels[at]) for at in sorted(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])]


def _levels(table: Table, name: str) -> np.ndarray:
    """Each row's level."""
    return np.array(list(map(_level, table.texts(name)[0])), object)[table.distinct(name)[0]]


def _level(text: str) -> str:
    level = text.lower().removesuffix(".0")
    return "" if level in BLANKS else level


def _kind(table: Table, name: str) -> str:
    levels, words = _levels(table, name), words_of(name)
    filled = levels[levels != ""]
    if not len(filled):
        return EMPTY
    different = len(set(filled))
    are_labels = 2 * different > len(filled) and (different > _FEW or different == len(levels))
    text_kind = IDENTIFIERS if are_labels else TEXT
    names_labels = name.startswith(UNNAMED) or _ID_NAME.fullmatch(" ".join(words))
    sample = filled[:: len(filled) // 2000 + 1]
    if 2 * sum(map(is_date, sample)) > len(sample):
        return DATES
    kind = table.cells(name).dtype.kind
    if 2 * sum(map(is_number, sample)) <= len(sample) or (names_labels and kind not in "fiu"):
        return text_kind
    values = table.numbers(name)
    known = values[~np.isnan(values)]
    if {"date", "datetime", "timestamp"}.intersection(words) and known.min() > 10_000:
        return DATES
    if names_labels and not (known % 1).any():
        return text_kind
    counts_rows = kind in "iu" and len(known) > _FEW and (np.diff(known) == 1).all()
    return _ROW_COUNT if counts_rows else NUMBER
