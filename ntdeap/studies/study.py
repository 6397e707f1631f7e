"""Declaring a study: problems, methods, seeds, and what to report."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from ntdeap.core.loss import Loss
from ntdeap.core.problem import Problem, load_problem
from ntdeap.core.registry import load_plugin
from ntdeap.errors import NtdeapError, require_count
from ntdeap.studies.methods import AXES, Method, baselines

MOST_RUNS = 10_000
GRID_COLUMNS = ("study", "problem", "method", "seed")


class Data:
    """A problem plugin with its options. One that takes a `seed` gets each run's, unless it is given here."""

    def __init__(self, name: str, /, **options: Any) -> None:
        self.name, self.options = name, options

    def __call__(self, seed: int) -> Problem:
        takes_seed = "seed" in inspect.signature(load_plugin("problem", self.name)).parameters
        return load_problem(self.name, **({"seed": seed} if takes_seed else {}) | self.options)


class Cell(NamedTuple):
    """One run of the grid."""

    problem_label: str
    method_label: str
    seed: int
    problem: Problem
    method: Method


@dataclass(frozen=True)
class Study:
    """Every method on every problem, with the seeds 0 to `runs` − 1. `docs/studies.md` has the details.

    A problem is a plugin's name, a `Data`, a `Problem`, or a function of a seed that returns one. Where the
    methods depend on the problem, give a function of the `Problem` that returns them. The report tests
    each method against the first. `curves` names the measures to draw along each axis. A `loss` replaces
    that of every problem.
    """

    name: str
    problems: Mapping[str, str | Problem | Callable[[int], Problem]]
    methods: Mapping[str, Method] | Callable[[Problem], Mapping[str, Method]]
    _: KW_ONLY
    summary: str = ""
    runs: int = 20
    measures: Sequence[str] = ("test_error", "train_error", "n_weights")
    curves: Mapping[str, Sequence[str]] = field(
        default_factory=lambda: dict.fromkeys(AXES, ("train_error", "n_weights"))
    )
    baselines: bool = True
    loss: str | Loss | None = None

    def __post_init__(self) -> None:
        for name in self.name, *self.curves:  # they go into file names
            if not (isinstance(name, str) and re.fullmatch(r"[^\W_][\w-]{0,79}", name)):
                raise NtdeapError(f"name a study or an axis with letters, digits, - and _, not {name!r}")
        require_count("runs", self.runs, 1, MOST_RUNS)
        _check_labels("problem", self.problems)
        if not callable(self.methods):
            _check_labels("method", self.methods)
        for names in self.measures, *self.curves.values():
            if isinstance(names, str) or not names:
                raise NtdeapError(f"measures must be a list of one or more names, not {names!r}")

    def cells(self, generations: int | None = None) -> Iterator[Cell]:
        """The grid, seed by seed. `generations` caps every method that has `capped`."""
        for seed in range(self.runs):
            for problem_label, source in self.problems.items():
                problem = Data(source)(seed) if isinstance(source, str) else source
                problem = problem(seed) if callable(problem) else problem
                if not isinstance(problem, Problem):
                    raise NtdeapError(f"{problem_label!r} is a {type(problem).__name__}, not a Problem")
                problem = problem.with_loss(self.loss) if self.loss else problem
                for label, method in self._methods_for(problem).items():
                    if not callable(method):
                        raise NtdeapError(f"method {label!r} must be a function of a problem and a seed")
                    if generations is not None and hasattr(method, "capped"):
                        method = method.capped(generations)
                    yield Cell(problem_label, label, seed, problem, method)

    def _methods_for(self, problem: Problem) -> dict[str, Method]:
        declared = self.methods(problem) if callable(self.methods) else self.methods
        _check_labels("method", declared)
        added = baselines(declared.values(), problem) if self.baselines else {}
        return {**declared, **{label: added[label] for label in added if label not in declared}}


def _check_labels(what: str, labelled: object) -> None:
    if not isinstance(labelled, Mapping) or not labelled:
        raise NtdeapError(f"a study's {what}s must be a dict of one or more, each under its label")
    for label in labelled:
        # A spreadsheet would take a cell that starts with a sign for a formula.
        if not (isinstance(label, str) and label[:1].isalnum() and label.isprintable()):
            raise NtdeapError(f"a {what}'s label is a line that starts with a letter or digit: {label!r}")
