"""The checkpoint file: when it is written, and which runs may resume from it. See `docs/parallel.md`."""

import dataclasses
import errno
import hashlib
import json
import logging
import random
import reprlib
import time
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ntdeap.core.registry import load_fitness
from ntdeap.core.score import describe
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically
from ntdeap.files.json_checks import LIST, OBJECT, TEXT, WHOLE, fields, within
from ntdeap.files.locks import held_alone
from ntdeap.migrations.checkpoints import upgraded_state
from ntdeap.search.islands import Islands, IslandsSnapshot
from ntdeap.search.presets import PRESETS, suited_to
from ntdeap.search.settings import Stopping
from ntdeap.search.single import Single
from ntdeap.search.snapshot import Snapshot, variant_state

FORMAT, VERSION = "ntdeap-checkpoint", 3
MOST_BYTES = 1_000_000_000
SHORTEST_INTERVAL, WRITING_SHARE = 0.25, 0.03  # seconds between writes, and the time that writing may take
BUDGET = [field.name for field in dataclasses.fields(Stopping)]
_ORIGIN = {"data": TEXT, "preset": TEXT, "settings": OBJECT, "chosen": LIST}


class Checkpointer:
    """Resumes a search from the file on entry, and writes its last whole state at intervals and on exit."""

    def __init__(self, path: str | PathLike[str] | None, search: Single | Islands) -> None:
        if not (path is None or isinstance(path, str | PathLike)):
            raise NtdeapError(f"checkpoint must be the path of a file, not {path!r}")
        self.path, self.search, self.finished = None if path is None else Path(path), search, False
        self._origin = _origin(search) if self.path else {}
        self._snapshot: Snapshot | IslandsSnapshot | None = None
        self._due, self._global_random, self._fails = 0.0, random.getstate(), False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.path:
                stack.enter_context(held_alone(self.path))
                self._resume()
            self._lock = stack.pop_all()
        return self

    def _resume(self) -> None:
        if self.path and self.path.exists():
            with within(f"cannot resume from {self.path}"):
                state = _read(self.path, self._origin["settings"]["start"])
                self._check_origin(state)
                try:
                    self.search.restore(state)
                except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
                    cause = " ".join(str(error).split())[:300]
                    raise NtdeapError(f"its contents cannot be used ({cause})") from None
            if state.get("global_random"):
                self._global_random = ()
            self.note()

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            self._write()

    @property
    def is_empty(self) -> bool:
        return self._snapshot is None

    def note(self) -> None:
        """Call this after each generation."""
        if self.path:
            # DEAP's stock operators draw from the global generator. Unless something has, it is left alone.
            self._snapshot = self.search.snapshot(random.getstate() != self._global_random)
            if time.monotonic() >= self._due:
                self._write()

    def _write(self) -> None:
        if self.path is None or self._snapshot is None:
            return
        started = time.monotonic()
        try:
            body = json.dumps(self._origin | self._snapshot.values())
        except (TypeError, ValueError) as error:
            raise NtdeapError(f"a checkpoint cannot hold what was added to the logbook: {error}") from None
        head = {"format": FORMAT, "version": VERSION, "finished": self.finished}
        head |= {"generation": self._snapshot.n_generations - 1, "sha256": _checksum(body)}
        text = f'{json.dumps(head)[:-1]}, "state":\n{body}}}\n'
        try:
            if len(text) > MOST_BYTES:
                raise OSError(errno.EFBIG, f"the run has outgrown a checkpoint's {MOST_BYTES:,} bytes")
            write_atomically(self.path, text)
            self._fails = False
        except OSError as error:  # the run is worth more than its checkpoint
            if not self._fails:
                message = "ntdeap: the checkpoint %s cannot be written (%s); the run goes on without it"
                logging.getLogger("ntdeap").warning(message, self.path, error.strerror)
            self._fails = True
        self._due = time.monotonic() + max(SHORTEST_INTERVAL, (time.monotonic() - started) / WRITING_SHARE)

    def _check_origin(self, state: dict[str, Any]) -> None:
        """A setting that neither run chose may differ, since a release can change a preset."""
        then, now = fields(state, _ORIGIN), self._origin
        if then["data"] != now["data"]:
            raise NtdeapError("it was written for other data (rows, row weights, column names or loss)")
        changes = {
            name: f"{name} was {_brief(old)}, not {_brief(now['settings'][name])}"
            for name, old in then["settings"].items()
            if old != now["settings"].get(name, old)
        }
        if "islands" in then["settings"] and "islands" not in now["settings"]:
            changes["islands"] = f"islands was {_brief(then['settings']['islands'])}, not 1"
        changes |= {name: f"{name} was not set" for name in now["chosen"] if name not in then["settings"]}
        if changes and then["preset"] != now["preset"]:
            raise NtdeapError(
                f"it was written with the preset {_brief(then['preset'])}, not {now['preset']!r}"
            )
        if chosen := [text for name, text in changes.items() if name in then["chosen"] + now["chosen"]]:
            raise NtdeapError(f"it was written with other settings: {'; '.join(chosen)}")
        if changes:
            message = "ntdeap: the preset has changed since %s was written, and the run goes on with it: %s"
            logging.getLogger("ntdeap").warning(message, self.path, "; ".join(changes.values()))


def stored_fingerprint(path: str | PathLike[str]) -> str:
    """Of the data that a checkpoint was written for."""
    with within(f"cannot resume from {path}"):
        return fields(_read(Path(path)), _ORIGIN)["data"]


def _origin(search: Single | Islands) -> dict[str, Any]:
    """The data, all the settings, the nearest named preset, and the settings chosen on top of that."""
    toolbox, evaluator, size, start = search.toolbox, search.toolbox.evaluator, search.size, search.start
    variant_state(evaluator.fitness)  # refuses it before any work
    settings = dataclasses.asdict(toolbox.preset) | {"population_size": size}
    settings = {name: value for name, value in settings.items() if name not in BUDGET}
    suited = {name: named.replace(**suited_to(toolbox.problem, named)) for name, named in PRESETS.items()}
    departures = {
        preset: [name for name, value in settings.items() if value != getattr(defaults, name)]
        for preset, defaults in suited.items()
    }
    preset = min(departures, key=lambda name: len(departures[name]))
    chosen = [*departures[preset], "seed", "start"]
    if toolbox.fitness_description != describe(load_fitness(toolbox.preset.fitness)):
        chosen.append("fitness_variant")
    settings["seed"], settings["fitness_variant"] = toolbox.seed, toolbox.fitness_description
    settings |= dict(search.settings)
    chosen += dict(search.settings)
    settings["start"] = _checksum(repr([list(tree) for tree in start]))[:12] if start else None
    origin = {"data": evaluator.dataset.fingerprint, "preset": preset, "settings": settings, "chosen": chosen}
    return json.loads(json.dumps(origin))


def _read(path: Path, start: str | None = None) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise NtdeapError(f"it is not a file of at most {MOST_BYTES:,} bytes")
    with path.open("rb") as file:
        if f'"{FORMAT}"'.encode() not in file.read(100):
            raise NtdeapError("it is not an ntdeap checkpoint" if file.tell() else "it is empty")
    with within("it is damaged"):
        try:
            document = json.loads(path.read_bytes())
            version = fields(document, {"version": WHOLE})["version"]
            if 1 <= version <= VERSION:
                checksum, state = fields(document, {"sha256": TEXT, "state": OBJECT}).values()
                if _checksum(json.dumps(state)) != checksum:
                    raise NtdeapError("its checksum is wrong")
                return upgraded_state(state, version, start)
        except (ValueError, RecursionError) as error:
            raise NtdeapError(str(error)) from None
    raise NtdeapError(f"it has version {_brief(version)}, and this ntdeap reads up to version {VERSION}")


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _brief(value: Any) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring, shortener.maxlist = 200, 20
    return shortener.repr(value)
