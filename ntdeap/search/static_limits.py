"""The limits that `gp.staticLimit` has put on a toolbox's aliases.

DEAP's decorator checks only what its operator returns. The first trees and the last refit come from
elsewhere, so a run reads the limits off the aliases and holds all its trees to them.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from deap import gp

_WRAPPER_CODE = gp.staticLimit(len, 0)(len).__code__


def static_limits(operator: Any) -> Iterator[tuple[Callable[[Any], Any], Any]]:
    """The key and the greatest value of each limit on an operator."""
    if getattr(operator, "__code__", None) == _WRAPPER_CODE:
        closure = inspect.getclosurevars(operator).nonlocals
        yield closure["key"], closure["max_value"]
    if isinstance(operator, partial):
        yield from static_limits(operator.func)
    elif hasattr(operator, "__wrapped__"):
        yield from static_limits(operator.__wrapped__)
    elif inspect.isfunction(operator):  # a decorator without `functools.wraps` still holds what it wraps
        for cell in operator.__closure__ or ():
            if hasattr(cell.cell_contents, "__wrapped__"):
                yield from static_limits(cell.cell_contents)
