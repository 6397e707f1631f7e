"""Running a study into a folder, which keeps each finished run so that a stopped study resumes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from ntdeap.errors import NtdeapError, require_count, unknown_name
from ntdeap.files.atomic import write_atomically
from ntdeap.parallel.workers import Map
from ntdeap.studies.identity import key_of
from ntdeap.studies.jobs import Record, run_cells
from ntdeap.studies.loading import load_study
from ntdeap.studies.report import MARK, write_report
from ntdeap.studies.sources import forget_sources
from ntdeap.studies.study import Cell, Study

if TYPE_CHECKING:
    from pandas import DataFrame

GRID_COLUMNS = ("study", "problem", "method", "seed")


def run_study(
    study: Study | str,
    out: str | PathLike[str],
    runs: int | None = None,
    *,
    generations: int | None = None,
    n_jobs: int = 1,
    map: Map | None = None,
    quiet: bool = False,
) -> "DataFrame":
    """Do the runs that the folder `out` lacks, write the results there, and return the table of runs.

    `n_jobs` processes (-1: all cores), or `map`, or scoop if it is running, share the runs.
    `generations` caps every search, for a quick look.
    """
    study = study if isinstance(study, Study) else load_study(study)
    study = study if runs is None else replace(study, runs=runs)
    if generations is not None:
        require_count("generations", generations)
    if n_jobs != -1:
        require_count("the number of jobs, unless it is -1 for all cores,", n_jobs, 1, 4096)
    folder, cells = Path(out), list(study.cells(generations))
    _check_folder(folder, study.name)
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    forget_sources()
    keys = [key_of(cell) for cell in cells]
    records = {key: _read(folder / "runs" / f"{key}.json") for key in keys}
    missing = {key: cell for key, cell in zip(keys, cells, strict=True) if records[key] is None}
    done = len(records) - len(missing)
    with tqdm(
        desc=study.name, total=len(records), initial=done, unit="run", mininterval=1, disable=quiet
    ) as bar:
        for key, record in run_cells(missing, n_jobs, map):
            if isinstance(record, BaseException):
                raise record
            write_atomically(folder / "runs" / f"{key}.json", json.dumps(record))
            records[key] = record
            bar.update()
    return _publish(study, cells, [records[key] for key in keys], folder, generations)


def _check_folder(folder: Path, name: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise NtdeapError(f"{folder} is a file; name a folder for the study")
    for path, opening in (folder / f"{name}.csv", ",".join(GRID_COLUMNS)), (folder / f"{name}.md", MARK):
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(opening)) != opening.encode():
                    raise NtdeapError(
                        f"{path} is not from a study and would be replaced; name another folder"
                    )


def _read(path: Path) -> Record | None:
    """A kept run. One that is absent or damaged is done again."""
    try:
        record = json.loads(path.read_bytes())
        points = [record["measures"], *(point for curve in record["curves"].values() for point in curve)]
        is_whole = all(name.isidentifier() and type(v) is float for p in points for name, v in p.items())
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return record if is_whole else None


def _publish(
    study: Study, cells: Sequence[Cell], records: Sequence[Any], folder: Path, generations: int | None
) -> "DataFrame":
    import pandas as pd

    from ntdeap.studies.figures import draw_curves, draw_scores

    places = [dict(zip(GRID_COLUMNS, (study.name, *cell[:3]), strict=True)) for cell in cells]
    rows = list(zip(places, records, strict=True))
    table = pd.DataFrame([place | record["measures"] for place, record in rows])
    _write_table(folder / f"{study.name}.csv", table)
    measures = [name for name in study.measures if name in table]
    for name in study.measures:
        if name not in table and name.replace("test_", "train_") not in table:  # test rows are optional
            raise unknown_name("measure", name, table.columns[len(GRID_COLUMNS) :])
    measures = measures or ["train_error"]
    counted = ["evaluations"] * ("evaluations" in table and "evaluations" not in measures)
    figures = {f"{study.name}.scores.png": draw_scores(table, measures)}
    for axis, names in study.curves.items():
        curves = pd.DataFrame([at | point for at, record in rows for point in record["curves"].get(axis, ())])
        if len(curves):
            for name in {axis, *names} - set(curves.columns):
                raise unknown_name(f"measure by {axis}", name, curves.columns[len(GRID_COLUMNS) :])
            (folder / "curves").mkdir(exist_ok=True)
            _write_table(folder / "curves" / f"{study.name}.by-{axis}.csv", curves)
            figures[f"{study.name}.by-{axis}.png"] = draw_curves(
                curves, axis, names, table["method"].unique()
            )
    for name, picture in figures.items():
        write_atomically(folder / name, picture)
    write_atomically(
        folder / f"{study.name}.md", write_report(study, table, measures + counted, figures, generations)
    )
    return table


def _write_table(path: Path, table: "DataFrame") -> None:
    text = table.to_csv(index=False, lineterminator="\n", float_format=lambda v: str(v).removesuffix(".0"))
    write_atomically(path, text)
