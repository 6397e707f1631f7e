"""Digests of the source code that a function, a module or a plugin can reach."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

OWN_PACKAGES = ("ntdeap", "ntdeap_plugins", "ntdeap_problems")


def forget_sources() -> None:
    """The files are read once for each study."""
    for reader in digest_of, _read, plugins_digest:
        reader.cache_clear()


@cache
def plugins_digest() -> bytes:
    """Of ntdeap and of every installed plugin, since any code may call for one by its name."""
    points = entry_points()
    groups = [group for group in points.groups if group.startswith("ntdeap.")]
    names = {point.module.partition(".")[0] for group in groups for point in points.select(group=group)}
    return b"".join(digest_of(place_of(name)) for name in sorted({*names, *OWN_PACKAGES}))


def place_of(module: str) -> Path | None:
    """The file or the folder of a module's whole package; None for Python's own."""
    name = module.partition(".")[0]
    if name in sys.stdlib_module_names:
        return None
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            place = next(iter(spec.submodule_search_locations or ()), spec.origin)
            return Path(place) if place else None
    return None


@cache
def digest_of(place: Path | None) -> bytes:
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
    is_library = {"site-packages", "dist-packages"} & {*place.parts} or place in map(place_of, OWN_PACKAGES)
    names = set() if is_library else set(_imports(texts))
    beside = {name: place.with_name(f"{name}.py") for name in names}
    imported = [path if path.is_file() else place_of(name) for name, path in beside.items()]
    return hashlib.sha256(b"\0".join(texts)).digest(), imported


def _imports(texts: Iterable[bytes]) -> Iterator[str]:
    for text in texts:
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module.partition(".")[0]
