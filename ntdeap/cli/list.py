"""`ntdeap list`: each plugin with its package and its options, and the presets."""

import argparse
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any

import ntdeap
from ntdeap.cli.options import LISTS
from ntdeap.cli.output import print_table
from ntdeap.cli.settings import format_value, parameters_of
from ntdeap.core.registry import installed, load_plugin, package_of
from ntdeap.errors import NtdeapError

_SINGULARS = {"fitness": "fitness", "losses": "loss"}


def run(args: argparse.Namespace) -> None:
    for position, heading in enumerate([args.what] if args.what else LISTS):
        print("\n" * bool(position) + heading.capitalize())
        print_table(_plugin_rows(_SINGULARS.get(heading, heading[:-1])), "<<<")
    if args.what == "presets":
        _print_presets()


def _plugin_rows(kind: str) -> Iterator[tuple[str, str, str]]:
    for name, entries in sorted(installed(kind).items()):
        try:
            plugin = load_plugin(kind, name)
            skipped = int(kind in ("export", "breeder"))  # its first argument is the model, or the toolbox
            summary, *more = [plugin.symbolic] if kind == "activation" else _describe(plugin, skipped)
        except NtdeapError as error:
            summary, more = "UNUSABLE: " + " ".join(str(error).split()), []
        yield name, ", ".join(sorted(map(package_of, entries))), summary
        yield from (("", "", line) for line in more)


def _describe(factory: Any, skipped: int = 0) -> list[str]:
    """The first line of its docstring, and its options with their defaults."""
    options = [
        name if option.default is option.empty else f"{name}={format_value(option.default)}"
        for name, option in list(parameters_of(factory).items())[skipped:]
    ]
    summary = (inspect.getdoc(factory) or "").partition("\n")[0]
    return [summary, "options: " + " ".join(options)] if options else [summary]


def _print_presets() -> None:
    presets = {}
    for name in sorted(installed("preset")):
        with suppress(NtdeapError):  # the list of plugins names the cause
            presets[name] = ntdeap.load_preset(name)
    rows = [["field", *presets]]
    for field in fields(ntdeap.Preset):
        rows.append([field.name, *(format_value(getattr(preset, field.name)) for preset in presets.values())])
    print()
    print_table(rows, "<" * len(rows[0]))
