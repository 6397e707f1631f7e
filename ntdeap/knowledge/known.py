"""What a user says of the formula, and what it means for one problem's inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import ranges_of
from ntdeap.knowledge.constraints import Claim, Constraints


@dataclass(frozen=True)
class Knowledge:
    """A `template`; the columns in which the formula rises (+1) or falls (-1); whether it is `positive`.

    Of several templates the best is taken. `start` has formulas that a search begins from, `bounds` has lows
    and highs by a constant's name, and `experiments` is the column that marks them.
    """

    template: str | Sequence[str] | None = None
    monotonic: Mapping[Any, Any] = field(default_factory=dict)
    positive: bool = False
    start: Sequence[str] = ()
    bounds: Mapping[str, Any] = field(default_factory=dict)
    experiments: str | int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.monotonic, Mapping):
            raise NtdeapError(f"monotonic must be a dict such as {{'dose': 1}}, not {self.monotonic!r}")
        for column, way in self.monotonic.items():
            if isinstance(way, bool) or not isinstance(way, Real) or way not in (-1, 0, 1):
                cause = f"must be 1 for rising or -1 for falling, not {way!r}"
                raise NtdeapError(f"monotonic[{column!r}] {cause}")
        if not isinstance(self.start, str | list | tuple):
            raise NtdeapError(f"start must be a list of formulas, not a {type(self.start).__name__}")
        if self.start and self.template is not None:
            raise NtdeapError("start is for a search of the whole formula; it cannot go with a template")
        if not isinstance(self.bounds, Mapping):
            raise NtdeapError(f"bounds must be a dict such as {{'k': (0, None)}}, not {self.bounds!r}")
        if self.limits and self.template is None:
            raise NtdeapError("bounds are for the constants of a template, and there is none")
        if self.template is not None and not self.templates:
            raise NtdeapError("the list of templates is empty")
        if self.positive not in (True, False):
            raise NtdeapError(f"positive must be True or False, not {self.positive!r}")

    def __bool__(self) -> bool:
        return bool(self.templates or self.monotonic or self.positive) or self.experiments is not None

    @property
    def templates(self) -> tuple[Any, ...]:
        is_list = isinstance(self.template, list | tuple)
        return () if self.template is None else tuple(self.template) if is_list else (self.template,)

    @property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The bounds, with infinity for None."""
        limits = {}
        for name, ends in self.bounds.items():
            pair = list(ends) if isinstance(ends, Iterable) else []
            if len(pair) != 2 or not all(end is None or isinstance(end, Real) for end in pair):
                raise NtdeapError(f"the bounds of {name} must be two numbers or None, not {ends!r}")
            low = -math.inf if pair[0] is None else float(pair[0])
            high = math.inf if pair[1] is None else float(pair[1])
            if not low < high:
                raise NtdeapError(f"the lower bound of {name} must be below the upper; or type in its value")
            limits[str(name)] = low, high
        return limits

    @property
    def starts(self) -> tuple[str, ...]:
        return (self.start,) if isinstance(self.start, str) else tuple(self.start)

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
