"""What the commands share that read recordings over time."""

import argparse
from typing import Any

import ntdeap
from ntdeap.cli.output import check_output, picture_format


def check_files(args: argparse.Namespace, outputs: list[str | None], *inputs: str | None) -> None:
    """No output may replace the table, another input or another output."""
    for k, path in enumerate(outputs):
        check_output(path, args.data, *inputs, *outputs[:k])
    if args.plot:
        picture_format(args.plot)


def spelt(table: "ntdeap.tables.Table", names: Any) -> list[str]:
    """As the file spells them."""
    return [table.names[table.position(name)] for name in names if name is not None]


def grouped_rows(table: "ntdeap.tables.Table", names: list[str]) -> list[Any]:
    """The rows of each recording that those columns tell apart, in the order of their first rows."""
    import numpy as np
    import pandas as pd

    codes = [table.levels(name)[0] for name in names]
    for name, own in zip(names, codes, strict=True):
        for row in np.flatnonzero(own == 0).tolist():
            raise table.fault(name, row, "it is blank")
    rows = np.arange(table.n_rows)
    return sorted(pd.Series(rows).groupby(codes).indices.values(), key=min) if codes and len(rows) else [rows]
