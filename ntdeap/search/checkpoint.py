"""The checkpoint file: when it is written, and which runs may resume from it. See `docs/parallel.md`."""

import errno
import hashlib
import json
import logging
import random
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

from ntdeap.core.registry import load_fitness
from ntdeap.core.score import describe
from ntdeap.errors import NtdeapError, require_number
from ntdeap.files.atomic import write_atomically
from ntdeap.files.json_checks import LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, fields, within
from ntdeap.files.locks import held_alone
from ntdeap.migrations.checkpoints import upgraded_state
from ntdeap.search.islands import Islands
from ntdeap.search.presets import PRESETS, suited_to
from ntdeap.search.single import Single
from ntdeap.search.snapshot import State, generator_state, variant_state

FORMAT, VERSION = "ntdeap-checkpoint", 3
MOST_BYTES = 1_000_000_000
SHORTEST_INTERVAL, WRITING_SHARE = 0.25, 0.03  # seconds between writes, and the time that writing may take
BUDGET = "generations", "max_time", "patience", "min_fitness", "min_variance"  # free to change on resuming
_ORIGIN = {"data": TEXT, "preset": TEXT, "settings": OBJECT, "chosen": LIST}
_BAD_CONTENTS = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError
_log = logging.getLogger("ntdeap")


class Checkpointer:
    """Keeps the last whole state of a search, and writes it at intervals. Without a path it does nothing."""

    def __init__(self, path: Path | None, search: Single | Islands, origin: State) -> None:
        self.path, self.search, self.origin = path, search, origin
        self.latest: tuple[int, Callable[[], State], State] | None = None
        self.elapsed, self.finished = 0.0, False  # the seconds are those before this call
        self._due, self._global_random, self._fails = 0.0, random.getstate(), False

    def resume(self, path: Path) -> None:
        state = _read(path, self.origin["settings"]["start"])
        _check_origin(fields(state, _ORIGIN), self.origin, path)
        self.elapsed, drawn = fields(state, {"elapsed": NUMBER, "global_random": LIST + NULL}).values()
        try:
            require_number("elapsed", self.elapsed)
            self.search.restore(state)
            if drawn:
                random.setstate(generator_state(drawn))
                self._global_random = ()
        except _BAD_CONTENTS as error:
            raise NtdeapError(f"its contents cannot be used ({' '.join(str(error).split())[:300]})") from None
        self.note(self.elapsed)

    def note(self, elapsed: float) -> None:
        """Call this after each generation."""
        if self.path:
            # DEAP's stock operators draw from the global generator. Unless something has, it is left alone.
            drawn = random.getstate()
            more = {"elapsed": elapsed, "global_random": None if drawn == self._global_random else drawn[1:]}
            self.latest = len(self.search.logbook) - 1, self.search.snapshot(), more
            if time.monotonic() >= self._due:
                self.write()

    def write(self) -> None:
        if not (self.path and self.latest):
            return
        started, (generation, snapshot, more) = time.monotonic(), self.latest
        try:
            body = json.dumps(self.origin | snapshot() | more)
        except (TypeError, ValueError) as error:
            raise NtdeapError(f"a checkpoint cannot hold what was added to the logbook: {error}") from None
        head = {"format": FORMAT, "version": VERSION, "finished": self.finished, "generation": generation}
        text = f'{json.dumps(head)[:-1]}, "sha256": "{_checksum(body)}", "state":\n{body}}}\n'
        try:
            if len(text) > MOST_BYTES:
                raise OSError(errno.EFBIG, f"the run has outgrown a checkpoint's {MOST_BYTES:,} bytes")
            write_atomically(self.path, text)
            self._fails = False
        except OSError as error:  # the run is worth more than its checkpoint
            if not self._fails:
                message = "ntdeap: the checkpoint %s cannot be written (%s); the run goes on without it"
                _log.warning(message, self.path, error.strerror)
            self._fails = True
        self._due = time.monotonic() + max(SHORTEST_INTERVAL, (time.monotonic() - started) / WRITING_SHARE)


@contextmanager
def checkpointing(file: Any, search: Single | Islands, ring: dict[str, int]) -> Iterator[Checkpointer]:
    """Resume a search from the file on entry, and write it on exit. `ring` has the settings of islands."""
    if not (file is None or isinstance(file, str | PathLike)):
        raise NtdeapError(f"checkpoint must be the path of a file, not {file!r}")
    path = None if file is None else Path(file)
    checkpointer = Checkpointer(path, search, _origin(search, ring) if path else {})
    with held_alone(path) if path else nullcontext():
        if path and path.exists():
            with within(f"cannot resume from {path}"):
                checkpointer.resume(path)
        try:
            yield checkpointer
        finally:
            checkpointer.write()


def _check_origin(then: State, now: State, path: Path) -> None:
    """A setting that neither run chose may differ, since a release can change a preset."""
    if then["data"] != now["data"]:
        raise NtdeapError("it was written for other data (rows, row weights, column names or loss)")
    before, after = ({"islands": 1} | each["settings"] for each in (then, now))
    changes = {name: f"{name} was not set" for name in now["chosen"] if name not in before}
    for name, old in before.items():
        if old != after.get(name, old):
            changes[name] = f"{name} was {_brief(old)}, not {_brief(after[name])}"
    if changes and then["preset"] != now["preset"]:
        raise NtdeapError(f"it was written with the preset {_brief(then['preset'])}, not {now['preset']!r}")
    if chosen := [text for name, text in changes.items() if name in then["chosen"] + now["chosen"]]:
        raise NtdeapError(f"it was written with other settings: {'; '.join(chosen)}")
    if changes:
        message = "ntdeap: the preset has changed since %s was written, and the run goes on with it: %s"
        _log.warning(message, path, "; ".join(changes.values()))


def stored_fingerprint(path: str | PathLike[str]) -> str:
    """Of the data that a checkpoint was written for."""
    with within(f"cannot resume from {path}"):
        return fields(_read(Path(path)), _ORIGIN)["data"]


def _origin(search: Single | Islands, ring: dict[str, int]) -> State:
    """The data, all the settings, the nearest named preset, and the settings chosen on top of that."""
    toolbox, evaluator, size, start = search.toolbox, search.toolbox.evaluator, search.size, search.start
    variant_state(evaluator.fitness)  # refuses it before any work
    settings = vars(toolbox.preset) | {"population_size": size}
    settings = {name: value for name, value in settings.items() if name not in BUDGET}
    suited = {name: named.replace(**suited_to(toolbox.problem, named)) for name, named in PRESETS.items()}
    departures = {
        preset: [name for name, value in settings.items() if value != getattr(defaults, name)]
        for preset, defaults in suited.items()
    }
    preset = min(departures, key=lambda name: len(departures[name]))
    chosen = [*departures[preset], "seed", "start", *ring]
    if toolbox.fitness_description != describe(load_fitness(toolbox.preset.fitness)):
        chosen.append("fitness_variant")
    settings |= {"seed": toolbox.seed, "fitness_variant": toolbox.fitness_description} | ring
    settings["start"] = _checksum(repr([list(tree) for tree in start]))[:12] if start else None
    origin = {"data": evaluator.dataset.fingerprint, "preset": preset, "settings": settings, "chosen": chosen}
    return json.loads(json.dumps(origin))


def _read(path: Path, start: str | None = None) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise NtdeapError(f"it is not a file of at most {MOST_BYTES:,} bytes")
    with path.open("rb") as file:
        if f'"{FORMAT}"'.encode() not in file.read(100):
            raise NtdeapError("it is not an ntdeap checkpoint" if file.tell() else "it is empty")
    try:
        document = json.loads(path.read_bytes())
        if 1 <= (version := fields(document, {"version": WHOLE})["version"]) <= VERSION:
            checksum, state = fields(document, {"sha256": TEXT, "state": OBJECT}).values()
            if _checksum(json.dumps(state)) != checksum:
                raise NtdeapError("its checksum is wrong")
            return upgraded_state(state, version, start)
    except _BAD_CONTENTS as error:
        raise NtdeapError(f"it is damaged: {error}") from None
    raise NtdeapError(f"it has version {_brief(version)}, and this ntdeap reads up to version {VERSION}")


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _brief(value: Any) -> str:
    return textwrap.shorten(repr(value), 200)
