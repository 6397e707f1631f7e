"""`ntdeap export`: a saved model as code, mathematics or a graph."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from ntdeap.cli.output import check_outputs
from ntdeap.cli.settings import parameters_of, plugin_options
from ntdeap.cli.tables import open_table
from ntdeap.core.registry import load_plugin
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically
from ntdeap.model.file import load_model


def run(args: argparse.Namespace) -> None:
    export = load_plugin("export", args.to)
    options = plugin_options("export", args.to, args.option)
    for flag in "digits", "name", "probabilities":
        if getattr(args, flag) is not None:
            if flag not in parameters_of(export):
                raise NtdeapError(f"--{flag} does not apply to --to {args.to}")
            options[flag] = getattr(args, flag)
    check_outputs(args.out, inputs=[args.model, args.data])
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
