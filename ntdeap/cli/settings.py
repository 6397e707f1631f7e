"""`NAME=VALUE` arguments, read as the types that a plugin or a preset declares."""

import argparse
import inspect
import json
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ntdeap.errors import NtdeapError, unknown_name

_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WANTED = {int: "a whole number", float: "a number", bool: "true or false", types.NoneType: "none"}


def add_settings_option(parser: Any, *flags: str, what: str) -> None:
    summary = f"{what}; repeat for more"
    parser.add_argument(*flags, action="append", default=[], type=_pair, metavar="NAME=VALUE", help=summary)


def parse_settings(pairs: Iterable[tuple[str, str]], taker: Callable[..., Any], what: str) -> dict[str, Any]:
    """Keyword arguments for `taker`. A list is written with commas, and `none` is None."""
    parameters = parameters_of(taker)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    settings = {}
    for name, text in pairs:
        if name not in parameters and not takes_any:
            raise unknown_name(what, name, parameters)
        kind = parameters[name].annotation if name in parameters else Any
        try:
            settings[name] = _convert(text, kind)
        except (ValueError, KeyError):
            raise NtdeapError(f"{what} {name} must be {_describe(kind)}, not {text!r}") from None
    return settings


def parameters_of(taker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    for eval_str in True, False:  # an annotation may name a type that only type checkers import
        with suppress(NameError, AttributeError, ValueError):  # and a compiled callable has no signature
            return dict(inspect.signature(taker, eval_str=eval_str).parameters)
    return {}


def format_value(value: object) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name.strip().replace("-", "_"), value.strip()


def _convert(text: str, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        if text.lower() == "none" and types.NoneType in arguments:
            return None
        for member in arguments:
            with suppress(ValueError, KeyError):
                return _convert(text, member)
        raise ValueError(text)
    if origin in (tuple, list, Sequence, Iterable):
        parts = [part.strip() for part in text.strip("[]()").split(",") if part.strip()]
        items = [_convert(part, arguments[0] if arguments else Any) for part in parts]
        return items if origin is list else tuple(items)
    if kind is bool:
        return _WORDS[text.lower()]
    if kind is types.NoneType:
        raise ValueError(text)
    if kind in (int, float, str):
        return kind(text)
    with suppress(ValueError):
        return json.loads(text)
    return text


def _describe(kind: Any) -> str:
    arguments = typing.get_args(kind)
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    listed = arguments and f"a list with commas, each item {_describe(arguments[0])}"
    return listed or _WANTED.get(kind, "text")
