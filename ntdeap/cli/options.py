"""The options of each command, which `of_COMMAND` adds to a parser. `--help` imports no more than this."""

from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from typing import Any

LISTS = "problems", "breeders", "fitness", "activations", "losses", "operators", "presets", "exports"
NEED_ROWS, TAKE_ROWS = ("fit", "predictions", "residuals"), ("importance", "effects", "report")
KINDS = ("tree", "front", "run", *NEED_ROWS, *TAKE_ROWS)
_COLUMNS: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}


def of_fit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="a table with a header row: text, a workbook or Parquet; - is standard input")
    add("--target", required=True, help="the column to predict; repeat for several numeric ones", **_COLUMNS)
    add("--out", metavar="FILE", help="save the model, with its front and its log")
    add("--report", metavar="FILE", help="write the report, with pictures, as one web page")
    add("--task", choices=["regression", "classification"], help="by default, judged from the target")
    _add_loss_options(parser)
    add("--class-weight", choices=["balanced"], help="make each class count as much as any other")
    add("--outliers", choices=["keep", "drop"], default="keep", help="what becomes of gross errors (keep)")
    add("--json", action="store_true", help="print one JSON object instead of the report")
    template = 'fit this, as in "Vmax*S/(Km + S)", or the best of several; f(a, b) is left to the search'
    add = _add_template_options(parser, template)
    _add_many(add, "--derived", "FORMULA", 'report this function of the constants, as in "log(2)/k"')
    _add_many(add, "--start", "FORMULA", "fit this, and let the search begin from it")
    add("--sigma", metavar="COLUMN", help="the target's error bars, as standard deviations")
    add("--experiments", metavar="COLUMN", help="find which constants differ between this column's levels")
    _add_many(add, "--rising", "COLUMN", "the target never falls as this column rises")
    _add_many(add, "--falling", "COLUMN", "the target never rises as this column rises")
    add("--positive", action="store_true", help="the target is never negative")
    add = parser.add_argument_group("columns (repeat each for more)").add_argument
    add("--ignore", help="leave this column out", **_COLUMNS)
    add("--text", help="use this column, as levels", **_COLUMNS)
    add("--number", help="use this column, as numbers", **_COLUMNS)
    group = parser.add_argument_group("the score (default: five folds; a fifth of a large or dated table)")
    add = group.add_argument
    add("--group", metavar="COLUMN", help="keep the rows that share this column's value together")
    add = group.add_mutually_exclusive_group().add_argument
    add("--holdout", type=float, metavar="SHARE", help="score on this share of the rows; 0 for no score")
    add("--folds", type=int, metavar="N", help="cross-validate in this many folds")
    _add_table_options(parser)
    _add_search_options(parser)


def of_predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model file")
    add("data", help="a table with the columns that the formula uses, in any order; - is standard input")
    add("--out", metavar="FILE", help="write here, not to standard output")
    add("--probabilities", action="store_true", help="add a column for each class")
    add("--level", type=float, metavar="SHARE", help="add the ends of an interval for this share, as 0.9")
    add("--sigma", metavar="COLUMN", help="the new rows' error bars, which --level then uses as their noise")
    _add_member_option(parser)
    _add_table_options(parser)


def of_forecast(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="a table with a header row, and a row for each time")
    add("--column", help="the column to forecast; repeat for several", **_COLUMNS)
    add("--horizon", type=int, metavar="N", help="the steps to forecast (default: a season, from 10 to 24)")
    add("--level", type=float, default=0.9, metavar="SHARE", help="the intervals' coverage (default: 0.9)")
    add = parser.add_argument_group("the series").add_argument
    add("--input", help="an outside input; last rows with no target hold its future values", **_COLUMNS)
    add("--lags", type=_lags, metavar="N|A,B", help="lags 1 to N, or a list like 1,2,12 (default: chosen)")
    add("--input-lags", type=_lags, metavar="N|A,B", help="the inputs' lags: 0 to N, or a list")
    add("--season", type=int, metavar="N", help="the steps in a season; 1 for none (default: found)")
    add("--states", type=int, metavar="N", help="the most hidden states, with inputs (default: 4)")
    add("--floor", metavar="X|none", help="the least forecast or bound (default: 0 if no value is below it)")
    add("--keep-outliers", action="store_const", const=True, help="do not replace outliers")
    add("--holidays", metavar="CODE", help="a country like US or a region like DE-BY, for its holidays")
    add("--time", metavar="COLUMN", help="the column of times (default: found)")
    add("--no-time", action="store_true", help="take the rows in their order")
    add("--group", metavar="COLUMN", help="a column that tells separate recordings apart")
    add = parser.add_argument_group("files").add_argument
    add("--out", metavar="FILE", help="write the forecast here, not to standard output")
    add("--save", metavar="FILE", help="save the model")
    add("--model", metavar="FILE", help="continue the series with a saved model, without fitting")
    add("--export", metavar="FILE", help="write the step with its state as code: .c or .py")
    add("--plot", metavar="FILE", help="draw the forecast: .png, .svg or .pdf")
    _add_table_options(parser)
    _add_budget_options(parser)


def of_dynamics(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="a table with a header row, and a row for each time")
    add("--time", metavar="COLUMN", help="the column of times (default: found)")
    add("--group", help="a column that tells runs apart; repeat for several", **_COLUMNS)
    add("--input", help="an outside input, or the time if rates depend on it; repeat for more", **_COLUMNS)
    add("--column", help="a variable; repeat for more (default: all other columns)", **_COLUMNS)
    add("--no-score", action="store_true", help="skip the search without a held-out run or stretch")
    add = _add_template_options(parser, 'one rate, as in "dx/dt = -k*x"')
    add("--order", type=int, choices=(1, 2), help="2 gives each variable a velocity (default: found)")
    add = parser.add_argument_group("files").add_argument
    add("--out", metavar="FILE", help="save the model, for `show` and `export`")
    add("--export", metavar="FILE", help="write the rates as a Python module for scipy's solve_ivp")
    add("--plot", metavar="FILE", help="draw the runs, their paths and the phase plane: .png, .svg or .pdf")
    add("--report", metavar="FILE", help="write the report with that picture as a web page")
    _add_table_options(parser)
    _add_budget_options(parser, shares_cores=False)


def of_show(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the report")
    _add_member_option(parser)


def of_list(parser: ArgumentParser) -> None:
    parser.add_argument("what", nargs="?", choices=LISTS, help="only these; `presets` shows every field")


def of_run(parser: ArgumentParser) -> None:
    parser.add_argument("problem", help="a problem's name (see `ntdeap list`), or a gymnasium environment's")
    _add_problem_options(parser)
    _add_loss_options(parser)
    parser.add_argument("--out", metavar="FILE", help="save the model, with its front and its log")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the report")
    _add_search_options(parser)


def of_export(parser: ArgumentParser) -> None:
    from importlib.metadata import entry_points  # the registry would import numpy, and slow `--help`

    formats = sorted(entry_points(group="ntdeap.exports").names)
    add = parser.add_argument
    add("model", help="a model file")
    add("--to", required=True, type=str.lower, choices=formats, help="the format")
    add("--out", metavar="FILE", help="write here instead of to standard output")
    _add_member_option(parser)
    group = parser.add_argument_group("options of the formats (see `ntdeap list exports`)")
    add = group.add_argument
    add("--digits", type=int, metavar="N", help="text, latex: significant digits (default: as fitted, or 6)")
    add("--name", help="c: the function's name (default: predict)")
    add("--probabilities", action="store_true", default=None, help="excel, sql: one for each class")
    add("--data", metavar="FILE", help="refer to the columns as this table names and places them")
    _add_settings_option(group, "--option", "-o", what="any other option")
    _add_table_options(parser)


def of_plot(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model file")
    add("--out", required=True, metavar="FILE", help="the picture: .png, .svg or .pdf; or a report, .html")
    add("--kind", choices=KINDS, help="default: fit or predictions with rows, else tree; report for .html")
    _add_member_option(parser)
    group = parser.add_argument_group("rows for fit, predictions, residuals, importance, effects and report")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--data", metavar="FILE", help="a table with the inputs and the target")
    source.add_argument("--problem", metavar="NAME", help="a problem's test rows, or else its training rows")
    _add_problem_options(group)
    group.add_argument("--target", metavar="NAME", help="which of several outputs, or a lone target's column")
    _add_table_options(parser)


def of_study(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a built-in study, `all` or your script.py; none lists them")
    add("--out", metavar="DIR", help="the folder for the results; the same command resumes there")
    add("--runs", type=int, metavar="N", help="seeds for each method (default: the study's own number)")
    add("--generations", type=int, metavar="N", help="cap every search, for a quick look")
    _add_loss_options(parser)
    add("--jobs", type=int, default=-1, metavar="N", help="processes to use (default: all cores)")
    add("--quiet", "-q", action="store_true", help="show no progress bar")


def _add_table_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table").add_argument
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the first that fits, or the longest)")
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark, where the file leaves it open")
    add("--encoding", metavar="NAME", help="the encoding, if not UTF-8, UTF-16 or Windows-1252")
    add("--skip", type=int, default=0, metavar="N", help="the number of lines above the header")
    add("--date-format", metavar="FORMAT", help="the form of the dates, like %%d/%%m/%%y, if it is in doubt")
    add("--blank", action="append", default=[], metavar="MARK", help="a mark for a missing number, like ND")


def _add_budget_options(parser: ArgumentParser, shares_cores: bool = True) -> Any:
    """Returns the group's `add_argument`, for a command to add its own."""
    add = parser.add_argument_group("budget").add_argument
    add("--max-time", type=float, metavar="SECONDS", help="stop after this long")
    add("--generations", type=int, metavar="N", help="stop after this many; alone, it gives a repeatable run")
    add("--max-weights", type=int, metavar="N", help="the most weights that a model may have")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    if shares_cores:
        add("--jobs", type=int, default=-1, metavar="N", help="the cores to use (default: all)")
    add("--quiet", "-q", action="store_true", help="show no progress bar")
    return add


def _add_search_options(parser: ArgumentParser) -> None:
    add = _add_budget_options(parser)
    add("--population", type=int, metavar="N", help="the population's size")
    add("--max-evaluations", type=int, metavar="N", help="stop after this many evaluations")
    add("--islands", type=int, default=1, metavar="N", help="populations that evolve side by side")
    add("--checkpoint", metavar="FILE", help="save the run here as it goes, and resume it if the file exists")
    group = parser.add_argument_group("method")
    add = group.add_argument
    add("--preset", default="default", metavar="NAME", help="default, paper, paper-1994 or a plugin")
    operator = "an operator plugin to add (see `ntdeap list`); repeat for more"
    add("--operator", action="append", metavar="NAME[:OPTION=VALUE]", help=operator)
    add("--fitness", metavar="NAME", help="a fitness variant (see `ntdeap list`)")
    add("--activations", type=_names, metavar="A,B", help="the activations that units may use")
    _add_settings_option(group, "--fitness-option", what="an option of the fitness variant")
    _add_settings_option(group, "--set", what="a field of the preset (see `ntdeap list presets`)")


def _add_loss_options(parser: Any) -> None:
    parser.add_argument("--loss", metavar="NAME", help="the loss to minimise (see `ntdeap list losses`)")
    _add_settings_option(parser, "--loss-option", what="an option of the loss, such as level=0.9")


def _add_problem_options(parser: Any) -> None:
    _add_settings_option(parser, "--option", "-o", what="an option of the problem")


def _add_member_option(parser: ArgumentParser) -> None:
    parser.add_argument("--weights", type=int, metavar="N", help="use the front's model of N weights instead")


def _add_settings_option(parser: Any, *flags: str, what: str) -> None:
    summary = f"{what}; repeat for more"
    parser.add_argument(*flags, action="append", default=[], type=_pair, metavar="NAME=VALUE", help=summary)


def _add_template_options(parser: ArgumentParser, template: str) -> Any:
    """`template` says what one is. Returns the group's `add_argument`, for a command to add its own."""
    add = parser.add_argument_group("what you know").add_argument
    _add_many(add, "--template", "FORMULA", template, default=None)
    _add_many(add, "--bound", "NAME=LOW:HIGH", "keep a constant within these, as in k=0:", type=_bound)
    units = 'as in "g=m/s**2"; the word headers reads names like "length [m]"'
    _add_many(add, "--units", "COLUMN=UNIT", units)
    return add


def _add_many(add: Any, option: str, metavar: str, text: str, **more: Any) -> None:
    more.setdefault("default", [])
    add(option, action="append", metavar=metavar, help=f"{text}; repeat for more", **more)


def _bound(text: str) -> tuple[str, tuple[float | None, ...]]:
    name, _, ends = text.rpartition("=")
    with suppress(ValueError):
        if name.strip() and ends.count(":") == 1:
            return name.strip(), tuple(float(end) if end.strip() else None for end in ends.split(":"))
    raise ArgumentTypeError(f"write NAME=LOW:HIGH, where one end may be left out, not {text!r}")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name.strip().replace("-", "_"), value.strip()


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _lags(text: str) -> int | list[int]:
    try:
        return [int(part) for part in text.rstrip(",").split(",")] if "," in text else int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is neither a count nor a list like 1,2,12") from None
