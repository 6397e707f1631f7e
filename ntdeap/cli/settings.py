"""`NAME=VALUE` arguments, read as the types that a plugin or a preset declares."""

import argparse
import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ntdeap.core.loss import Loss
from ntdeap.core.problem import Problem, load_problem
from ntdeap.core.registry import installed, load_loss, load_plugin
from ntdeap.errors import NtdeapError, unknown_name

_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WANTED = {int: "a whole number", float: "a number", bool: "true or false", types.NoneType: "none"}


def open_problem(args: argparse.Namespace) -> Problem:
    is_environment = re.search(r"-v\d+$", args.problem) and args.problem not in installed("problem")
    name, given = ("gymnasium", {"id": args.problem}) if is_environment else (args.problem, {})
    options = plugin_options("problem", name, args.option)
    problem = load_problem(name, **given | options)
    problem.name = options.get("id", args.problem) if name == "gymnasium" else name
    return problem


def loss_option(args: argparse.Namespace) -> str | Loss | None:
    """The loss that the options name: a bare name where it has no options, and None where there is none."""
    if not args.loss_option:
        return args.loss
    if args.loss is None:
        raise NtdeapError("--loss-option needs --loss")
    return load_loss(args.loss, **plugin_options("loss", args.loss, args.loss_option))


def plugin_options(kind: str, name: str, pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    return parse_settings(pairs, load_plugin(kind, name), f"{name} option")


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
