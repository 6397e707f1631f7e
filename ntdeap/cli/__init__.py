"""The `ntdeap` command.

Each command has its options in `options.py`, and a module here with `run(args)`, which may return an exit
status. Only the module of the command in hand is imported, once its options are read.
"""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ntdeap.cli import options
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.kernels.collector import rarer_collections
from ntdeap.parallel import scoop_link

COMMANDS = {
    "fit": "fit a formula to a table, and score it on unseen rows",
    "predict": "apply a saved model to a table",
    "forecast": "forecast a series in a table, with intervals and a backtest",
    "dynamics": "find the differential equations behind measured runs",
    "show": "print a saved model",
    "list": "list the installed plugins and the presets",
    "run": "evolve a neural tree on a problem plugin",
    "export": "write a saved model as code, a spreadsheet formula, SQL, ONNX or LaTeX",
    "plot": "draw a saved model, its front, its run or its predictions",
    "study": "rerun the experiments of the papers, or your own",
}
FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. As the script of `python -m scoop`, it exits instead."""
    if argv is not None:
        return _run(argv)
    # Its matrices are small, and BLAS's idle threads would spin on the cores that the searches need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if not scoop_link.is_running():
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` does what Ctrl-C does
        return _run(argv)
    try:
        scoop_link.leave(_run(argv))
    except SystemExit as request:  # after --help, or a misused option
        scoop_link.leave(int(request.code or 0))


@rarer_collections()  # imports make many objects, and no garbage
def _run(argv: Sequence[str] | None) -> int:
    atexit.register(gc.freeze)  # skips a last, slow collection over all that numba and pandas imported
    if isinstance(sys.stdout, io.TextIOWrapper):
        if isinstance(sys.stdout.buffer, io.FileIO):  # unbuffered, where a short write would pass unnoticed
            sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        run = _print_version if args.version else import_module(f"ntdeap.cli.{args.command}").run
        status = run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on the way out, and would report the same pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _fail("out of memory")
    except NtdeapError as error:
        return _fail(error)
    return status or 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_fail(f"{message} (see `{self.prog} --help`)", MISUSED))


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="ntdeap", description="Evolve neural trees: small networks that read as a formula.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    wanted = argv[0] if argv else "--help"
    if wanted not in COMMANDS and not wanted.startswith("-"):
        parser.error(str(unknown_name("command", wanted, COMMANDS)))
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == wanted:
            getattr(options, f"of_{name}")(command)
    args = parser.parse_args(argv or ["--help"])
    if not (args.version or args.command):
        parser.error("give a command")
    return args


def _print_version(args: argparse.Namespace) -> None:
    from importlib.metadata import version

    print("ntdeap", version("ntdeap"))


def _fail(cause: object, status: int = FAILED) -> int:
    print("ntdeap:", *str(cause).splitlines(), file=sys.stderr)
    return status
