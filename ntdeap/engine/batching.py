"""Operators that DEAP calls with one individual, and that run faster and in parallel on many."""

import pkgutil
from collections.abc import Callable, Iterable
from functools import partial
from types import MethodType
from typing import Any

from ntdeap.parallel.portable import Portable


class Batched:
    """Decorates a function of a list of individuals. A call with one individual gives its one result."""

    __slots__ = ("on_all",)

    def __init__(self, on_all: Callable[..., list[Any]]) -> None:
        self.on_all = on_all

    def __call__(self, individual: Any, *args: Any, **kwargs: Any) -> Any:
        return self.on_all([individual], *args, **kwargs)[0]

    def __get__(self, owner: Any, kind: type | None = None) -> "Batched":
        """It may decorate a method too."""
        return self if owner is None else Batched(MethodType(self.on_all, owner))

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.on_all, MethodType):
            return getattr, (self.on_all.__self__, self.on_all.__name__)
        return pkgutil.resolve_name, (f"{self.on_all.__module__}:{self.on_all.__name__}",)


class BreederAlias:
    """An alias that stands for the method of its name on whichever breeder has the turn."""

    __slots__ = ("name", "toolbox")  # a toolbox would copy a function's attributes into the alias

    def __init__(self, toolbox: Any, name: str) -> None:
        self.toolbox, self.name = toolbox, name

    def chosen(self) -> Callable[..., Any]:
        return getattr(self.toolbox.breeder, self.name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.chosen()(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Any pool's map can take it, though the toolbox holds functions that plain pickle cannot."""
        return partial, (Portable(self.chosen()),)

    def reduce_whole(self) -> tuple[Any, ...]:
        return BreederAlias, (self.toolbox, self.name)


def batch_form(operator: Any) -> Callable[..., list[Any]] | None:
    """The batch form of a toolbox alias; None once a user has replaced or decorated it."""
    if isinstance(operator, partial) and not operator.args and (on_all := batch_form(operator.func)):
        return partial(on_all, **operator.keywords)
    if isinstance(operator, BreederAlias):
        return batch_form(operator.chosen())
    return operator.on_all if isinstance(operator, Batched) else None


def apply_all(operator: Callable[..., Any], individuals: Iterable[Any], **kwargs: Any) -> list[Any]:
    """An operator's result for each individual. Ours give the same in a batch as one by one."""
    if on_all := batch_form(operator):
        return on_all(list(individuals), **kwargs)
    return [operator(individual, **kwargs) for individual in individuals]
