"""`ntdeap export`: a saved model as code, mathematics or a graph."""

import argparse
import sys
from pathlib import Path

from ntdeap.cli.output import add_member_option, check_output
from ntdeap.cli.settings import add_settings_option, parameters_of, parse_settings
from ntdeap.cli.table_options import add_table_options, open_table
from ntdeap.errors import NtdeapError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from importlib.metadata import entry_points  # the registry would import numpy, and slow `--help`

    formats = sorted(entry_points(group="ntdeap.exports").names)
    add = parser.add_argument
    add("model", help="a model file")
    add("--to", required=True, type=str.lower, choices=formats, help="the format")
    add("--out", metavar="FILE", help="write here instead of to standard output")
    add_member_option(parser)
    group = parser.add_argument_group("options of the formats (see `ntdeap list exports`)")
    add = group.add_argument
    add("--digits", type=int, metavar="N", help="text, latex: significant digits (default: as fitted, or 6)")
    add("--name", help="c: the function's name (default: predict)")
    add("--probabilities", action="store_true", default=None, help="excel, sql: one for each class")
    add("--data", metavar="FILE", help="refer to the columns as this table names and places them")
    add_settings_option(group, "--option", "-o", what="any other option")
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    from dataclasses import replace

    from ntdeap.core.registry import load_plugin
    from ntdeap.files.atomic import write_atomically
    from ntdeap.model.file import load_model

    export = load_plugin("export", args.to)
    options = parse_settings(args.option, export, f"{args.to} option")
    for flag in "digits", "name", "probabilities":
        if getattr(args, flag) is not None:
            if flag not in parameters_of(export):
                raise NtdeapError(f"--{flag} does not apply to --to {args.to}")
            options[flag] = getattr(args, flag)
    check_output(args.out, args.model, args.data)
    model = load_model(args.model).member(args.weights)
    if args.data:
        table = open_table(args.data, args, model.used_columns)
        names, places = list(table.names), {}
        for name in model.used_columns:
            own, names[table.position(name)] = table.names[table.position(name)], name
            origin = table.origins.get(own, {})
            places[name] = {"header": origin.get("header") or own, "cells": origin.get("cells", ())}
        rules = tuple(replace(rule, **places.get(rule.column, {})) for rule in model.rules)
        model = replace(model, rules=rules, sections={**model.sections, "fit": {"columns": names}})
        if "columns" in parameters_of(export) and not any(place["cells"] for place in places.values()):
            options["columns"] = names
    content = export(model, **options)
    if isinstance(content, str):
        if args.out and Path(args.out).suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise NtdeapError(
                f"--to {args.to} writes text to paste into a cell, not a workbook like {args.out}"
            )
        content = (content.rstrip("\n") + "\n").encode()  # UTF-8, whatever the terminal takes
    elif not args.out and sys.stdout.isatty():
        raise NtdeapError(f"--to {args.to} writes a binary file; name it with --out")
    if args.out:
        write_atomically(args.out, content)
    else:
        sys.stdout.buffer.write(content)
