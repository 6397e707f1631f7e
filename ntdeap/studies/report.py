"""A study's files: tables, figures, and a report with medians, bootstrap intervals and a rank test."""

import re
from math import ceil, floor
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame
from scipy import stats

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.files.atomic import write_atomically
from ntdeap.studies import figures
from ntdeap.studies.study import GRID_COLUMNS, Cell, Study

MARK = "<!-- Written by `ntdeap study`, which replaces this file. -->"
FEWEST_FOR_INTERVAL = 3


def check_folder(folder: Path, name: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise NtdeapError(f"{folder} is a file; name a folder for the study")
    for path, opening in (folder / f"{name}.csv", ",".join(GRID_COLUMNS)), (folder / f"{name}.md", MARK):
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(opening)) != opening.encode():
                    raise NtdeapError(f"{path} is not from a study, and would be lost; name another folder")


def publish(study: Study, runs: list[tuple[Cell, Any]], folder: Path, generations: int | None) -> DataFrame:
    """Write all the files of these cells and their records, and return the table of runs."""
    rows = [(dict(zip(GRID_COLUMNS, (study.name, *cell[:3]), strict=True)), record) for cell, record in runs]
    table = DataFrame([place | record["measures"] for place, record in rows])
    _write_table(folder / f"{study.name}.csv", table)
    for name in study.measures:
        if name not in table and name.replace("test_", "train_") not in table:  # test rows are optional
            raise unknown_name("measure", name, table.columns[len(GRID_COLUMNS) :])
    measures = [name for name in study.measures if name in table] or ["train_error"]
    pictures = {"scores": figures.draw_scores(table, measures)}
    for axis, names in study.curves.items():
        curves = DataFrame([at | point for at, record in rows for point in record["curves"].get(axis, ())])
        if len(curves):
            for name in {axis, *names} - set(curves.columns):
                raise unknown_name(f"measure by {axis}", name, curves.columns[len(GRID_COLUMNS) :])
            (folder / "curves").mkdir(exist_ok=True)
            _write_table(folder / "curves" / f"{study.name}.by-{axis}.csv", curves)
            pictures[f"by-{axis}"] = figures.draw_curves(curves, axis, names, table["method"].unique())
    measures += ["evaluations"] * ("evaluations" in table and "evaluations" not in measures)
    parts = _paragraphs(study, table, measures, generations)
    for name, picture in pictures.items():
        write_atomically(folder / f"{study.name}.{name}.png", picture)
        parts.append(f"![{name}]({study.name}.{name}.png)")
    write_atomically(folder / f"{study.name}.md", "\n\n".join(filter(None, parts)) + "\n")
    return table


def _write_table(path: Path, table: DataFrame) -> None:
    text = table.to_csv(index=False, lineterminator="\n", float_format=lambda v: str(v).removesuffix(".0"))
    write_atomically(path, text)


def _paragraphs(study: Study, table: DataFrame, measures: list[str], generations: int | None) -> list[str]:
    seeds = f"Seeds 0 to {study.runs - 1}" if study.runs > 1 else "Seed 0"
    parts = [
        MARK,
        f"# {_text(study.name)}",
        _text(study.summary),
        f"**A quick look: searches were cut to {generations} generations.**" if generations else "",
        f"{seeds}; every run is in [{study.name}.csv]({study.name}.csv). A cell holds the median and, from "
        f"{FEWEST_FOR_INTERVAL} runs on, its 95% bootstrap interval. The p-values are from two-sided "
        "Mann-Whitney tests, with no correction for their number.",
    ]
    header = [f"`{name}`" for name in measures]
    word, extreme = ("highest", max) if measures[0].endswith("hit_rate") else ("lowest", min)
    for label, runs in table.groupby("problem", sort=False):
        samples = {
            _text(str(method)): [rows[name].dropna().to_numpy() for name in measures]
            for method, rows in runs.groupby("method", sort=False)
        }
        medians = [
            [method, *map(_summary, columns), _number(extreme(columns[0])) if len(columns[0]) else "-"]
            for method, columns in samples.items()
        ]
        parts += [f"## {_text(str(label))}", _table(["method", *header, f"{word} {header[0]}"], medians)]
        (first, reference), *others = samples.items()
        if study.runs > 1 and others:
            tests = [[method, *map(_p_value, reference, columns)] for method, columns in others]
            parts.append(_table([f"p against {first}", *header], tests))
    return parts


def median_interval(values: Floats) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of the median."""
    # Ranks are resampled in place of the values, since a run that overflowed has an infinite error.
    ranks, ordered = np.arange(len(values), dtype=float), np.sort(values)
    found = stats.bootstrap((ranks,), np.median, batch=1000, method="percentile", random_state=0)
    low, high = (float(ordered[[floor(at), ceil(at)]].mean()) for at in found.confidence_interval)
    return low, high


def _summary(values: Floats) -> str:
    if not len(values):
        return "-"
    median = _number(float(np.median(values)))
    if len(values) < FEWEST_FOR_INTERVAL or values.min() == values.max():
        return median
    return f"{median} [{', '.join(map(_number, median_interval(values)))}]"


def _p_value(first: Floats, second: Floats) -> str:
    if not (len(first) and len(second)):
        return "-"
    return "1" if len({*first, *second}) == 1 else f"{stats.mannwhitneyu(first, second).pvalue:.2g}"


def _number(value: float) -> str:
    if 100 <= abs(value) < 1e6:
        return f"{value:.0f}"
    return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.3g}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _text(text: str) -> str:
    """A user's words, kept from being read as markup."""
    return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", " ".join(text.split()))
