"""`ntdeap study`: run grids of problems, methods and seeds into a folder."""

import argparse
from dataclasses import replace
from pathlib import Path

from ntdeap.cli.output import print_table
from ntdeap.cli.search import add_loss_options, loss_option
from ntdeap.errors import NtdeapError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a built-in study, `all` or your script.py; none lists them")
    add("--out", metavar="DIR", help="the folder for the results; the same command resumes there")
    add("--runs", type=int, metavar="N", help="seeds for each method (default: the study's own number)")
    add("--generations", type=int, metavar="N", help="cap every search, for a quick look")
    add_loss_options(parser)
    add("--jobs", type=int, default=-1, metavar="N", help="processes to use (default: all cores)")
    add("--quiet", "-q", action="store_true", help="show no progress bar")


def run(args: argparse.Namespace) -> None:
    from ntdeap.studies import load_study, run_study
    from ntdeap.studies.published import STUDIES

    if not args.names and not args.out:
        print_table(((name, study.summary) for name, study in STUDIES.items()), "<<")
        return
    studies = [load_study(name) for given in args.names for name in (STUDIES if given == "all" else [given])]
    if not (studies and args.out):
        raise NtdeapError("give a study and a folder for its results: ntdeap study NAME --out DIR")
    if loss := loss_option(args):
        studies = [replace(study, loss=loss) for study in studies]
    for study in studies:
        run_study(
            study, args.out, args.runs, generations=args.generations, n_jobs=args.jobs, quiet=args.quiet
        )
        print(Path(args.out) / f"{study.name}.md", flush=True)
