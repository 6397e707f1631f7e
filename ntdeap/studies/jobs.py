"""Doing runs: here, on processes, on scoop's workers, or through any DEAP-style map."""

import builtins
import os
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import cloudpickle
import joblib
from threadpoolctl import threadpool_limits

from ntdeap.errors import NtdeapError
from ntdeap.parallel import scoop_link
from ntdeap.parallel.generators import borrowed_generators, seed_generators
from ntdeap.parallel.orphans import end_with
from ntdeap.parallel.workers import Map
from ntdeap.studies.measures import measure
from ntdeap.studies.methods import as_outcome
from ntdeap.studies.study import Cell

Record = dict[str, Any]  # {"measures": {name: number}, "curves": {axis: [{name: number}]}}
Answer = tuple[str, Record | BaseException]
SMALLEST_WAVE = 16


def run_cells(cells: Mapping[str, Cell], n_jobs: int, map: Map | None) -> Iterator[Answer]:
    """Each key with its record or its failure, as soon as the back end has it."""
    # Plain pickling, which most maps use, cannot carry a lambda or a function of the study's script.
    parcels = (cloudpickle.dumps(job) for job in cells.items())
    width = joblib.effective_n_jobs(n_jobs)
    if map is None and scoop_link.root_workers():
        map, width = scoop_link.share, scoop_link.root_workers()
    if map is not None:
        # A map may keep all its results until the last is in, and a stop would lose them.
        while wave := list(islice(parcels, max(SMALLEST_WAVE, 4 * width))):
            yield from map(run_parcel, wave)
    elif min(width, len(cells)) > 1:
        pool = joblib.Parallel(min(width, len(cells)), return_as="generator_unordered", batch_size=1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="joblib")  # it frets over the runs that a stop cancels
            yield from pool(joblib.delayed(run_parcel)(parcel, os.getpid()) for parcel in parcels)
    else:
        yield from builtins.map(run_cell, cells, cells.values())


def run_parcel(parcel: bytes, parent: int | None = None) -> Answer:
    if parent == os.getppid():
        end_with(parent)
    return run_cell(*cloudpickle.loads(parcel))


def run_cell(key: str, cell: Cell) -> Answer:
    try:
        return key, _record(cell)
    except KeyboardInterrupt:
        return key, KeyboardInterrupt()
    except Exception as error:  # scoop would lose the traceback, and not every error can be pickled
        cause = error if isinstance(error, NtdeapError) else f"{type(error).__name__}: {error}"
        if not isinstance(error, NtdeapError):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{cause} ({frame.filename}, line {frame.lineno})"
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
        if not name.isidentifier() or name in ("study", "problem", "method", "seed"):
            raise NtdeapError(f"a measure's name must be an identifier and no column of the grid: {name!r}")
    return {name: float(value) for name, value in measures.items()}
