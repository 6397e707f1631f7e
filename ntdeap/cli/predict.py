"""`ntdeap predict`: one row of CSV for each row of a table."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import ntdeap
from ntdeap.cli.output import check_outputs, note
from ntdeap.cli.tables import as_cell, error_bars, open_table, write_csv
from ntdeap.errors import NtdeapError, count_of
from ntdeap.model.metrics import winners
from ntdeap.model.reading import prediction_remarks


def run(args: argparse.Namespace) -> None:
    check_outputs(args.out, inputs=[args.model, args.data])
    if args.out and Path(args.out).suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".parquet"):
        raise NtdeapError(f"predictions are written as CSV, which {args.out} would not be; end it in .csv")
    if args.sigma and args.level is None:
        raise NtdeapError("--sigma is for intervals, so it needs --level")
    model = ntdeap.load_model(args.model).member(args.weights)
    table = open_table(args.data, args, model.used_columns)
    if "forecast" in model.sections and not set(model.used_columns) & set(table.names):
        raise NtdeapError(f"{args.model} holds a forecaster; continue a series by `ntdeap forecast --model`")
    outputs = model.outputs(table)
    suffixes = [f"_{name}" * (len(model.output_names) > 1) for name in model.output_names]
    columns: dict[str, Any] = {f"prediction{suffix}": outputs[:, k] for k, suffix in enumerate(suffixes)}
    if model.classes:
        defined, labels = np.isfinite(outputs).all(axis=1), np.array([*map(as_cell, model.classes)], object)
        columns = {"prediction": np.where(defined, labels[winners(outputs)], np.array(None))}
        outputs[~defined] = np.nan
    if args.probabilities:
        shares = model.probabilities(outputs)
        columns |= {f"probability_{label}": shares[:, k] for k, label in enumerate(model.classes)}
    if args.level is not None:
        bars = error_bars(table, args.sigma, np.arange(table.n_rows)) if args.sigma else None
        lower, upper = np.reshape(model.predict_interval(table, args.level, bars), (2, table.n_rows, -1))
        for k, suffix in enumerate(suffixes):
            columns |= {f"lower{suffix}": lower[:, k], f"upper{suffix}": upper[:, k]}
    note(*prediction_remarks(table, model, outputs))
    if len(empty := table.empty_rows):
        note(f"no prediction for {count_of(len(empty), 'empty row')} (the first is row {empty[0]})")
    gaps = np.searchsorted(table.row_numbers, empty)  # each empty row keeps its place
    for name, cells in columns.items():
        cells = cells if cells.dtype == object else np.where(np.isfinite(cells), cells, np.array(None))
        columns[name] = np.insert(cells, gaps, np.array(None)).tolist()
    write_csv(columns, args.out)
