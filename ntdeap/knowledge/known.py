"""What a user says of the formula, and what it means for one problem's inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ntdeap.core.problem import Problem, ranges_of
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.constraints import Claim, Constraints


@dataclass
class Knowledge:
    """A `template`; the columns in which the formula rises (+1) or falls (-1); whether it is `positive`.

    Of several templates the best is taken. `start` has formulas that a search begins from, `bounds` has lows
    and highs by a constant's name, and `experiments` is the column that marks them.
    """

    template: str | Sequence[str] | None = None
    monotonic: Any = None
    positive: bool = False
    start: str | Sequence[str] | None = None
    bounds: Any = None
    experiments: str | int | None = None

    def __post_init__(self) -> None:
        self.templates, self.starts = _formulas(self.template), _formulas(self.start)
        self.monotonic = _mapping("monotonic", self.monotonic, {"dose": 1})
        bounds = _mapping("bounds", self.bounds, {"k": (0, None)})
        self.limits = {str(name): _ends(name, ends) for name, ends in bounds.items()}
        for column, way in self.monotonic.items():
            if isinstance(way, bool) or not isinstance(way, Real) or way not in (-1, 0, 1):
                cause = f"must be 1 for rising or -1 for falling, not {way!r}"
                raise NtdeapError(f"monotonic[{column!r}] {cause}")
        if self.template is not None and not self.templates:
            raise NtdeapError("the list of templates is empty")
        if self.starts and self.templates:
            raise NtdeapError("start is for a search of the whole formula; it cannot go with a template")
        if self.limits and not self.templates:
            raise NtdeapError("bounds are for the constants of a template, and there is none")
        if self.positive not in (True, False):
            raise NtdeapError(f"positive must be True or False, not {self.positive!r}")
        self.positive = bool(self.positive)  # a grid of settings may hold numpy's

    def __bool__(self) -> bool:
        return bool(self.templates or self.monotonic or self.positive) or self.experiments is not None

    def constraints(self, problem: Problem) -> Constraints | None:
        """`monotonic` must by now be keyed by the problem's input names."""
        if self.monotonic and problem.loss.classifies and problem.n_outputs > 1:
            raise NtdeapError("rising and falling need a numeric target or two classes, but there are more")
        if self.positive and problem.loss.classifies:
            raise NtdeapError("positive is for a numeric target, not for classes")
        if self.positive and (problem.targets < 0).all(axis=0).any():
            raise NtdeapError("the formula is to be positive, but the target is negative in every row")
        claims = [Claim(problem.input_names.index(name), int(way)) for name, way in self.monotonic.items()]
        claims += [Claim(None)] * self.positive
        return Constraints(tuple(claims), ranges_of(problem.X)) if claims else None


def _formulas(given: Any) -> tuple[str, ...]:
    return () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)


def _mapping(name: str, given: Any, example: dict[str, Any]) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise NtdeapError(f"{name} must be a dict such as {example}, not {given!r}")
    return given or {}


def _ends(name: str, given: Any) -> tuple[float, float]:
    """A constant's bounds, with infinity for None."""
    pair = list(given) if isinstance(given, Iterable) else []
    if len(pair) != 2 or not all(isinstance(end, Real | None) for end in pair):
        raise NtdeapError(f"the bounds of {name} must be two numbers or None, not {given!r}")
    low = -math.inf if pair[0] is None else float(pair[0])
    high = math.inf if pair[1] is None else float(pair[1])
    if not low < high:
        raise NtdeapError(f"the lower bound of {name} must be below the upper; or type in its value")
    return low, high
