"""Checkpoints: all that a run needs in order to go on, as one JSON file. `docs/parallel.md` has the format."""

import base64
import copy
import dataclasses
import hashlib
import json
import time
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ntdeap.archive import Entry
from ntdeap.atomic import write_atomically
from ntdeap.errors import NtdeapError
from ntdeap.run import Run
from ntdeap.trees import NeuralTree
from ntdeap.trees.nodes import remember_activation

FORMAT, VERSION = "ntdeap-checkpoint", 1
MOST_BYTES = 1_000_000_000
SHORTEST_INTERVAL, WRITING_SHARE = 0.25, 0.03  # seconds between writes, and the time that writing may take
BUDGET = (
    "generations",
    "max_time",
    "patience",
    "min_fitness",
    "min_variance",
)  # a resumed run may change these


class Checkpointer:
    """Resumes `run` from the file on entry, and writes its last whole generation at intervals and on exit."""

    def __init__(self, path: str | PathLike[str] | None, run: Run, population_size: int) -> None:
        self.path, self.run = None if path is None else Path(path), run
        toolbox = run.toolbox
        settings = dataclasses.asdict(toolbox.preset) | {
            "population_size": population_size,
            "seed": toolbox.seed,
        }
        settings["fitness"] = toolbox.fitness_description
        self.settings = {name: value for name, value in settings.items() if name not in BUDGET}
        self._unwritten: dict[str, Any] | None = None
        self._due = 0.0

    def __enter__(self) -> Self:
        if self.path and self.path.exists():
            try:
                _restore(self.run, self._read(self.path))
            except NtdeapError as error:
                raise NtdeapError(f"cannot resume from {self.path}: {error}") from None
            except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
                raise NtdeapError(f"cannot resume from {self.path}: it is damaged ({error})") from None
        return self

    def __exit__(self, *failure: object) -> None:
        self._write()

    def note(self) -> None:
        """Call this after each generation."""
        if self.path:
            self._unwritten = _capture(self.run)
            if time.monotonic() >= self._due:
                self._write()

    def _write(self) -> None:
        if self.path is None or self._unwritten is None:
            return
        started, flatten = time.monotonic(), self.run.toolbox.evaluator.flatten
        state = self._unwritten | {"logbook": self.run.logbook[: self._unwritten["logbook"]]}
        state["trees"] = [base64.b64encode(flatten(tree)).decode() for tree in state["trees"]]
        state |= {"data": self.run.toolbox.evaluator.dataset.fingerprint, "settings": self.settings}
        try:
            body = json.dumps(state)
        except TypeError as error:
            raise NtdeapError(
                f"a checkpoint needs the fitness variant's attributes to be JSON: {error}"
            ) from None
        head = {"format": FORMAT, "version": VERSION, "sha256": hashlib.sha256(body.encode()).hexdigest()}
        write_atomically(self.path, f'{json.dumps(head)[:-1]}, "state":\n{body}}}')
        self._unwritten = None
        self._due = time.monotonic() + max(SHORTEST_INTERVAL, (time.monotonic() - started) / WRITING_SHARE)

    def _read(self, path: Path) -> dict[str, Any]:
        if not path.is_file() or path.stat().st_size > MOST_BYTES:
            raise NtdeapError(f"it is not a file of at most {MOST_BYTES:,} bytes")
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise NtdeapError("it is not an ntdeap checkpoint")
        if document["version"] != VERSION:
            raise NtdeapError(
                f"it has version {document['version']!r}, and this ntdeap reads version {VERSION}"
            )
        state = document["state"]
        if hashlib.sha256(json.dumps(state).encode()).hexdigest() != document["sha256"]:
            raise NtdeapError("it is damaged (its checksum is wrong)")
        if state["data"] != self.run.toolbox.evaluator.dataset.fingerprint:
            raise NtdeapError("it was written for other data")
        then, now = state["settings"], json.loads(json.dumps(self.settings))
        if changes := [
            f"{name} was {then[name]!r}, not {now[name]!r}" for name in then if then[name] != now[name]
        ]:
            raise NtdeapError(f"it was written with other settings: {'; '.join(changes)}")
        return state


def _capture(run: Run) -> dict[str, Any]:
    """A cheap snapshot. The trees are not copied, since a later generation edits only its own clones."""
    toolbox, evaluator = run.toolbox, run.toolbox.evaluator
    trees: list[Any] = []
    places: dict[int, int] = {}

    def place(tree: Any) -> int:
        if id(tree) not in places:
            places[id(tree)] = len(trees)
            trees.append(tree)
        return places[id(tree)]

    root = evaluator.dataset.root
    return {
        "population": list(map(place, run.population)),
        "best": place(run.best),
        "archive": [(entry.risk, place(entry.tree)) for entry in toolbox.archive],
        "hall": [(entry.risk, place(entry.tree)) for entry in toolbox.hall],
        "library": [(fitness, place([root, *block])) for fitness, block in toolbox.library.blocks],
        "trees": trees,
        "activations": evaluator.activations,
        "fitness": copy.deepcopy(getattr(evaluator.fitness, "__dict__", {})),
        "random": toolbox.rng.getstate()[1],
        "rows": evaluator.sample_size,
        "epoch": run.epoch,
        "elapsed": run.elapsed,
        "logbook": len(run.logbook),
    }


def _restore(run: Run, state: dict[str, Any]) -> None:
    toolbox, evaluator = run.toolbox, run.toolbox.evaluator
    for name in state["activations"]:
        remember_activation(name)
    # Going through the constructors checks every number, which the kernels' fast decoding does not.
    decoded = (evaluator.unflatten(base64.b64decode(text, validate=True)) for text in state["trees"])
    trees = [NeuralTree([root, *(node.replace() for node in nodes)]) for root, *nodes in decoded]
    if state["rows"] < 1 or not state["population"] or not state["logbook"]:
        raise ValueError("it holds no generation")
    evaluator.use_rows(state["rows"])
    for archive, entries in ((toolbox.archive, state["archive"]), (toolbox.hall, state["hall"])):
        archive.take()
        for (risk, place), score in zip(
            entries, evaluator.score_all([trees[p] for _, p in entries]), strict=True
        ):
            archive.shelves.setdefault(score.n_weights, []).append(Entry(float(risk), score, trees[place]))
    toolbox.library.blocks = [
        (float(fitness), tuple(trees[place][1:])) for fitness, place in state["library"]
    ]
    getattr(evaluator.fitness, "__dict__", {}).update(state["fitness"])
    toolbox.rng.setstate((toolbox.rng.VERSION, tuple(state["random"]), None))
    run.population, run.best = [trees[place] for place in state["population"]], trees[state["best"]]
    run.epoch, run.elapsed = int(state["epoch"]), float(state["elapsed"])
    run.logbook.extend(map(dict, state["logbook"]))
    run.rescore()
