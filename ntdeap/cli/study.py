"""`ntdeap study`: run grids of problems, methods and seeds into a folder."""

import argparse
from dataclasses import replace
from pathlib import Path

from ntdeap.cli.output import print_table
from ntdeap.cli.settings import loss_option
from ntdeap.errors import NtdeapError
from ntdeap.studies import load_study, run_study
from ntdeap.studies.published import STUDIES


def run(args: argparse.Namespace) -> None:
    if not args.names and not args.out:
        print_table(((name, study.summary) for name, study in STUDIES.items()), "<<")
        return
    studies = [load_study(name) for given in args.names for name in (STUDIES if given == "all" else [given])]
    if not (studies and args.out):
        raise NtdeapError("give a study and a folder for its results: ntdeap study NAME --out DIR")
    if loss := loss_option(args):
        studies = [replace(study, loss=loss) for study in studies]
    options = {"generations": args.generations, "n_jobs": args.jobs, "quiet": args.quiet}
    for study in studies:
        run_study(study, args.out, args.runs, **options)
        print(Path(args.out) / f"{study.name}.md", flush=True)
