"""Finding a study and running it into a folder, which keeps each finished run so that it can resume."""

import json
import os
import pkgutil
import runpy
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import joblib
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ntdeap.errors import NtdeapError, require_count, unknown_name
from ntdeap.files.atomic import write_atomically
from ntdeap.parallel import scoop_link
from ntdeap.parallel.generators import borrowed_generators, seed_generators
from ntdeap.parallel.orphans import end_with
from ntdeap.parallel.workers import Map
from ntdeap.studies.identity import forget_sources, key_of
from ntdeap.studies.methods import as_outcome, measure
from ntdeap.studies.published import STUDIES
from ntdeap.studies.study import GRID_COLUMNS, Cell, Study

if TYPE_CHECKING:
    from pandas import DataFrame

Record = dict[str, Any]  # {"measures": {name: number}, "curves": {axis: [{name: number}]}}
Answer = tuple[str, Record | BaseException]
SMALLEST_WAVE = 16


def run_study(
    study: Study | str,
    out: str | os.PathLike[str],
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
    from ntdeap.studies.report import check_folder, publish  # workers are spared its libraries

    study = study if isinstance(study, Study) else load_study(study)
    study = study if runs is None else replace(study, runs=runs)
    if generations is not None:
        require_count("generations", generations)
    if n_jobs != -1:
        require_count("the number of jobs, unless it is -1 for all cores,", n_jobs, 1, 4096)
    folder, cells = Path(out), list(study.cells(generations))
    check_folder(folder, study.name)
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    forget_sources()
    keys = [key_of(cell) for cell in cells]
    records = {key: _read(folder / "runs" / f"{key}.json") for key in keys}
    missing = {key: cell for key, cell in zip(keys, cells, strict=True) if records[key] is None}
    done = len(records) - len(missing)
    with tqdm(desc=study.name, total=len(records), initial=done, mininterval=1, disable=quiet) as bar:
        for key, record in _run_cells(missing, n_jobs, map):
            if isinstance(record, BaseException):
                raise record
            write_atomically(folder / "runs" / f"{key}.json", json.dumps(record))
            records[key] = record
            bar.update()
    return publish(study, list(zip(cells, (records[key] for key in keys), strict=True)), folder, generations)


def load_study(name: str) -> Study:
    """A built-in study, the one that `script.py` declares, `script.py:variable` or `package.module:variable`.

    Only a file that is named as a Python script is ever run.
    """
    if name in STUDIES:
        return STUDIES[name]
    source, _, variable = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not source:
        if Path(name).suffix:
            raise NtdeapError(f"a study is declared in a Python script that ends in .py, not in {name}")
        raise unknown_name("study", name, STUDIES)
    if (is_script := source.endswith(".py")) and not Path(source).is_file():
        raise NtdeapError(f"there is no script {source}")
    folder = str(Path(source).resolve().parent)
    if is_script and folder not in sys.path:
        sys.path.append(folder)  # for the modules beside it, which the workers need too
    try:
        values = (
            runpy.run_path(os.path.realpath(source)) if is_script else {variable: pkgutil.resolve_name(name)}
        )
    except (Exception, SystemExit) as error:
        raise NtdeapError(f"cannot load the study {name}: {type(error).__name__}: {error}") from error
    studies = {key: value for key, value in values.items() if isinstance(value, Study)}
    if not studies:
        raise NtdeapError(f"{name} declares no Study")
    if variable and variable not in studies:
        raise unknown_name(f"study of {source}", variable, studies)
    if not variable and len(studies) > 1:
        raise NtdeapError(f"{source} declares several studies; choose one, as in {source}:{min(studies)}")
    return studies[variable or min(studies)]


def _read(path: Path) -> Record | None:
    """A kept run. One that is absent or damaged is done again."""
    try:
        record = json.loads(path.read_bytes())
        points = [record["measures"], *(point for curve in record["curves"].values() for point in curve)]
        is_whole = all(name.isidentifier() and type(v) is float for p in points for name, v in p.items())
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return record if is_whole else None


def _run_cells(cells: Mapping[str, Cell], n_jobs: int, map: Map | None) -> Iterator[Answer]:
    """Each key with its record or its failure, as soon as the back end has it."""
    # Plain pickling, which most maps use, cannot carry a lambda or a function of the study's script.
    parcels = (cloudpickle.dumps(job) for job in cells.items())
    width = joblib.effective_n_jobs(n_jobs)
    if map is None and scoop_link.root_workers():
        map, width = scoop_link.share, scoop_link.root_workers()
    if map is not None:
        # A map may keep all its results until the last is in, and a stop would lose them.
        while wave := list(islice(parcels, max(SMALLEST_WAVE, 4 * width))):
            yield from map(_run_parcel, wave)
    elif min(width, len(cells)) > 1:
        pool = joblib.Parallel(min(width, len(cells)), return_as="generator_unordered", batch_size=1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="joblib")  # it frets over the runs that a stop cancels
            yield from pool(joblib.delayed(_run_parcel)(parcel, os.getpid()) for parcel in parcels)
    else:
        yield from starmap(_run_cell, cells.items())


def _run_parcel(parcel: bytes, parent: int | None = None) -> Answer:
    if parent == os.getppid():
        end_with(parent)
    return _run_cell(*cloudpickle.loads(parcel))


def _run_cell(key: str, cell: Cell) -> Answer:
    try:
        return key, _record(cell)
    except KeyboardInterrupt:
        return key, KeyboardInterrupt()
    except Exception as error:  # scoop would lose the traceback, and not every error can be pickled
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
        cause = str(error) if isinstance(error, NtdeapError) else cause
        failure = NtdeapError(f"{cell.method_label!r} on {cell.problem_label!r}, seed {cell.seed}: {cause}")
        failure.add_note(traceback.format_exc())
        return key, failure


def _record(cell: Cell) -> Record:
    with borrowed_generators(), threadpool_limits(1):
        seed_generators(cell.seed)
        started = time.process_time()
        outcome = as_outcome(cell.method(cell.problem, cell.seed))
        seconds = time.process_time() - started
        measures = {**measure(outcome.predict, outcome.tree, cell.problem, cell.seed), **outcome.measures}
    return {
        "measures": _plain(measures | {"cpu_seconds": seconds}),
        "curves": {axis: list(map(_plain, points)) for axis, points in outcome.curves.items()},
    }


def _plain(measures: Mapping[str, Any]) -> dict[str, float]:
    for name in measures:
        if not name.isidentifier() or name in GRID_COLUMNS:
            raise NtdeapError(f"a measure's name must be an identifier and no column of the grid: {name!r}")
    return {name: float(value) for name, value in measures.items()}
