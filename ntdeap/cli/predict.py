"""`ntdeap predict`: one row of CSV for each row of a table."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ntdeap.cli.output import add_member_option, as_cell, check_output, write_csv
from ntdeap.cli.table_options import add_table_options, note, open_table
from ntdeap.errors import NtdeapError, count_of

if TYPE_CHECKING:
    from ntdeap.model.fitted import Model
    from ntdeap.tables import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model file")
    add("data", help="a table with the columns that the formula uses, in any order; - is standard input")
    add("--out", metavar="FILE", help="write here, not to standard output")
    add("--probabilities", action="store_true", help="add a column for each class")
    add(
        "--level",
        type=float,
        metavar="SHARE",
        help="add the ends of an interval that holds this share, as 0.9",
    )
    add("--sigma", metavar="COLUMN", help="the new rows' error bars, which --level then uses as their noise")
    add_member_option(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from ntdeap.model.file import load_model
    from ntdeap.model.reading import prediction_remarks

    check_output(args.out, args.model, args.data)
    if args.out and Path(args.out).suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".parquet"):
        raise NtdeapError(
            f"predictions are written as CSV, which {args.out} would not be; end its name in .csv"
        )
    if args.sigma and args.level is None:
        raise NtdeapError("--sigma is for intervals, so it needs --level")
    model = load_model(args.model).member(args.weights)
    table = open_table(args.data, args, model.used_columns)
    if "forecast" in model.sections and not set(model.used_columns) & set(table.names):
        raise NtdeapError(
            f"{args.model} holds a forecaster; continue a series with `ntdeap forecast --model`"
        )
    outputs = model.outputs(table)
    columns = _columns(model, outputs, args.probabilities)
    if args.level is not None:
        columns |= _interval_columns(model, table, args.level, args.sigma)
    for text in prediction_remarks(table, model, outputs):
        note(text)
    if len(table.empty_rows):
        first = table.empty_rows[0]
        note(f"no prediction for {count_of(len(table.empty_rows), 'empty row')} (the first is row {first})")
    gaps = np.searchsorted(table.row_numbers, table.empty_rows)  # each empty row keeps its place
    lined_up = {name: np.insert(cells, gaps, np.array(None)).tolist() for name, cells in columns.items()}
    write_csv(lined_up, args.out)


def _columns(model: "Model", outputs: Any, probabilities: bool) -> dict[str, Any]:
    """Arrays of cells, with None where the formula is undefined."""
    import numpy as np

    from ntdeap.model.metrics import winners

    defined = np.isfinite(outputs)
    if model.classes:
        defined = defined.all(axis=1, keepdims=True)
        labels = np.array(list(map(as_cell, model.classes)), object)
        names, cells = ["prediction"], labels[winners(outputs), None]
    else:
        several = len(model.output_names) > 1
        names, cells = ["prediction" + f"_{name}" * several for name in model.output_names], outputs
    if probabilities:
        cells = np.hstack([cells, model.probabilities(outputs)])
        names += [f"probability_{label}" for label in model.classes]
    return dict(zip(names, np.where(defined, cells, np.array(None)).T, strict=True))


def _interval_columns(model: "Model", table: "Table", level: float, sigma: str | None) -> dict[str, Any]:
    import numpy as np

    bars = None if sigma is None else table.numbers(sigma)
    if sigma is not None and bars is not None and not (bars > 0).all():
        raise table.fault(sigma, int((bars > 0).argmin()), "an error bar must be a number above 0")
    ends = np.reshape(model.predict_interval(table, level, bars), (2, table.n_rows, -1))
    cells, several = np.where(np.isfinite(ends), ends, np.array(None)), len(model.output_names) > 1
    return {
        end + f"_{name}" * several: cells[side, :, k]
        for k, name in enumerate(model.output_names)
        for side, end in enumerate(("lower", "upper"))
    }
