"""A run's key: a digest of all that decides its result, so that no stale result is ever reused."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from ntdeap.core.loss import Loss
from ntdeap.core.registry import GROUPS
from ntdeap.studies.study import Cell

OWN_PACKAGES = ("ntdeap", "ntdeap_plugins", "ntdeap_problems")


def key_of(cell: Cell) -> str:
    """Labels are no part of it, so studies in one folder share the runs that they have in common."""
    return _digest((_plugins_digest(), cell.problem, cell.method, cell.seed), ()).hex()[:32]


def forget_sources() -> None:
    """The files are read once for each study."""
    for reader in _source_digest, _read, _plugins_digest:
        reader.cache_clear()


def _digest(value: object, above: tuple[int, ...]) -> bytes:
    """Of a value's content, free of addresses. `above` holds the values that contain it."""
    if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
        content = repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        content = f"{value.dtype} {value.shape}".encode() + value.tobytes()
    else:
        members = [] if id(value) in above else _members(value)
        content = b"".join(_digest(member, (*above, id(value))) for member in members)
    return hashlib.sha256(type(value).__qualname__.encode() + content).digest()


def _members(value: object) -> list[object]:
    match value:
        case list() | tuple() | np.ndarray():
            return list(value)
        case Mapping() | Loss():
            return list((value if isinstance(value, Mapping) else vars(value)).items())
        case set() | frozenset():
            return sorted(value, key=repr)
        case MethodType():
            return [value.__func__, value.__self__]
        case ModuleType():
            return [value.__name__, _source_digest(_place_of(value.__name__))]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType() | type():
            is_own = str(value.__module__).partition(".")[0] in OWN_PACKAGES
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
    used, code, module = inspect.getclosurevars(value), value.__code__, str(value.__module__)
    kinds = str, int, float, tuple, FunctionType, ModuleType
    constants = [pair for pair in sorted(used.globals.items()) if isinstance(pair[1], kinds)]
    sources = map(_source_digest, [Path(code.co_filename), _place_of(module) if "." in module else None])
    return [*sources, code, value.__defaults__, value.__kwdefaults__, used.nonlocals, constants]


@cache
def _plugins_digest() -> list[bytes]:
    """Of ntdeap and of every installed plugin, since any code may call for one by its name."""
    points = (point for group in GROUPS.values() for point in entry_points(group=group))
    names = {point.module.partition(".")[0] for point in points}
    return [_source_digest(_place_of(name)) for name in sorted({*names, *OWN_PACKAGES})]


def _place_of(module: str) -> Path | None:
    """The file or the folder of a module's whole package; None for Python's own."""
    with suppress(ImportError, ValueError):
        if (name := module.partition(".")[0]) not in sys.stdlib_module_names and (spec := find_spec(name)):
            place = next(iter(spec.submodule_search_locations or ()), spec.origin)
            return Path(place) if place else None
    return None


@cache
def _source_digest(place: Path | None) -> bytes:
    """Of a file or a package and, unless that is an installed library, of all that it imports."""
    todo, found = [place], {}
    while todo:
        if (next_place := todo.pop()) and next_place not in found:
            found[next_place], imported = _read(next_place)
            todo += imported
    return hashlib.sha256(b"".join(sorted(found.values()))).digest()


@cache
def _read(place: Path) -> tuple[bytes, list[Path | None]]:
    texts = [path.read_bytes() for path in (sorted(place.rglob("*.py")) or [place]) if path.is_file()]
    is_library = {"site-packages", "dist-packages"} & {*place.parts} or place in map(_place_of, OWN_PACKAGES)
    names = () if is_library else {name for text in texts for name in _imports(text)}
    beside = {name: place.with_name(f"{name}.py") for name in names}
    imported = [path if path.is_file() else _place_of(name) for name, path in beside.items()]
    return hashlib.sha256(b"\0".join(texts)).digest(), imported


def _imports(text: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
