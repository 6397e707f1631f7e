"""A run's key: a digest of all that decides its result, so that no stale result is ever reused."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from ntdeap.core.loss import Loss
from ntdeap.studies.sources import OWN_PACKAGES, digest_of, place_of, plugins_digest
from ntdeap.studies.study import Cell

VERSION = version("ntdeap")


def key_of(cell: Cell) -> str:
    """Labels are no part of it, so studies in one folder share the runs that they have in common."""
    digest = hashlib.sha256()
    for part in _parts((VERSION, plugins_digest(), cell.problem, cell.method, cell.seed), ()):
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:32]


def _parts(value: object, above: tuple[int, ...]) -> Iterator[str | bytes]:
    """The content of a value, free of addresses. `above` holds the values that contain it."""
    if id(value) in above:
        return
    yield type(value).__qualname__
    if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
        yield repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype} {value.shape}", value.tobytes())
    else:
        for member in _members(value):
            yield from _parts(member, (*above, id(value)))
        yield "end"


def _members(value: object) -> list[object]:
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Loss):
        return list(vars(value).items())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType):
        return [value.__name__, digest_of(place_of(value.__name__))]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType | type):
        is_own = value.__module__ and value.__module__.partition(".")[0] in OWN_PACKAGES
        return [value.__qualname__, *([] if is_own else _definition(value))]
    try:
        reduced = value.__reduce_ex__(4)  # the state that a copy would be made from
    except TypeError:  # such as a lock or an open file, which holds no setting
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in reduced[1:])]


def _definition(value: FunctionType | type) -> list[object]:
    """A function's whole file counts, and all that this imports, since it may call anything there."""
    if isinstance(value, type):
        return [*value.__bases__, *(each for each in vars(value).values() if isinstance(each, FunctionType))]
    used, source = inspect.getclosurevars(value), Path(value.__code__.co_filename)
    constants = {
        name: constant
        for name, constant in sorted(used.globals.items())
        if isinstance(constant, str | int | float | tuple | FunctionType | ModuleType)
    }
    text = digest_of(source) if source.is_file() else None
    package = digest_of(place_of(value.__module__)) if "." in (value.__module__ or "") else None
    return [
        text,
        package,
        value.__code__,
        value.__defaults__,
        value.__kwdefaults__,
        used.nonlocals,
        constants,
    ]
