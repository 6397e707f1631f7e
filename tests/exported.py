"""Running what the exports write."""

import atexit
import ctypes
import math
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import duckdb
import ironcalc
import numpy as np
import onnx
import pandas as pd
import pg8000.native
import pytest

from ntdeap.core.registry import installed, load_activation, load_plugin
from ntdeap.export import formula, to_c, to_python

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def python_of(model):
    namespace = {}
    exec(to_python(model), namespace)
    return namespace


def formula_values(model, X, digits=None):
    """The printed formula, read as Python. The inputs need plain names."""
    names = {name: load_activation(name).value for name in installed("activation")}
    names |= {"max": np.maximum, "min": np.minimum, "sin": np.sin, "log": np.log, "exp": np.exp}
    names |= {
        "sqrt": np.sqrt,
        "sign": np.sign,
        "where": np.where,
        "cos": np.cos,
        "asin": np.arcsin,
        "atan": np.arctan,
        "pi": np.pi,
    }
    names["signed_power"] = lambda base, exponent: np.sign(base) * np.abs(base) ** exponent
    names |= dict(zip(model.input_names, X.T, strict=True))
    sides = [line.partition(" = ")[2] for line in formula(model, digits).splitlines()]
    return np.column_stack([eval(side, names) + np.zeros(len(X)) for side in sides])


def compile_c(source, folder):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    stem = folder / f"model{len(list(folder.iterdir()))}"
    stem.with_suffix(".c").write_text(source)
    subprocess.run(["cc", *STRICT, "-shared", "-fPIC", f"{stem}.c", "-o", f"{stem}.so", "-lm"], check=True)
    return ctypes.CDLL(f"{stem}.so")


class CModel:
    """The C export behind the Python export's interface."""

    def __init__(self, model, folder, library=None, name="predict"):
        self.model, self.name = model, name
        self.library = library or compile_c(to_c(model, name), folder)

    def function(self, suffix, restype=ctypes.c_int):
        function = getattr(self.library, self.name + suffix)
        function.restype = restype
        return function

    def cells(self, row):
        text_columns = {rule.column for rule in self.model.rules if rule.level}
        values = []
        for position, column in enumerate(self.model.columns):
            cell = row.get(column)
            if column in text_columns:
                cell = self.function("_level", ctypes.c_double)(
                    position, None if cell is None else cell.encode()
                )
            values.append(math.nan if cell is None else cell)
        return (ctypes.c_double * len(values))(*values)

    def outputs(self, row):
        out = (ctypes.c_double * len(self.model.output_names))()
        return list(out) if self.function("_outputs")(self.cells(row), out) == 0 else None

    def checked(self, row):
        out = (ctypes.c_double * len(self.model.output_names))()
        return self.function("_checked")(self.cells(row), out), list(out)

    def predict(self, row):
        if self.model.classes:
            label = self.function("", ctypes.c_char_p)(self.cells(row))
            return label and label.decode()
        return self.function("", ctypes.c_double)(self.cells(row))

    def predict_proba(self, row):
        out = (ctypes.c_double * len(self.model.classes))()
        self.function("_proba")(self.cells(row), out)
        return list(out)


def rows_of(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def as_predictions(rows):
    """Rows of results in the shape that `predict` gives, with NaN for a missing one."""
    table = [[math.nan if cell is None else cell for cell in row] for row in rows]
    has_text = any(isinstance(cell, str) for row in table for cell in row)
    table = np.array(table, object if has_text else float)
    return table[:, 0] if table.shape[1] == 1 else table


def run_python(source, columns):
    namespace = {}
    exec(source, namespace)
    results = map(namespace["predict"], rows_of(columns))
    return as_predictions(result if isinstance(result, list) else [result] for result in results)


def run_sqlite(expression, columns):
    with closing(sqlite3.connect(":memory:")) as database:
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
        database.execute(f"CREATE TABLE t ({names})")
        marks = ", ".join("?" * len(columns))
        database.executemany(f"INSERT INTO t VALUES ({marks})", zip(*columns.values(), strict=True))
        return as_predictions(database.execute(f"SELECT {expression} FROM t").fetchall())


def run_duckdb(expression, columns):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("t", pd.DataFrame(columns))
        return as_predictions(database.execute(f"SELECT {expression} FROM t").fetchall())


@cache
def postgresql():
    """A connection to a new server, which listens only on a socket in a private folder and ends with us."""
    programs = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), *filter(None, [shutil.which("pg_ctl")])]
    if not programs:
        pytest.skip("needs PostgreSQL")
    folder, user = tempfile.mkdtemp(), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    if user:
        shutil.chown(folder, user)

    def control(*words):
        command = [programs[0], "--silent", "-D", f"{folder}/data", *words]
        subprocess.run(command, user=user, cwd=folder, check=True)

    atexit.register(shutil.rmtree, folder)
    control("initdb", "-o", "--username=test --auth=trust --encoding=UTF8 --no-locale --no-sync")
    control("start", "-l", f"{folder}/log", "-o", f"-c listen_addresses= -c jit=off -k {folder} -p 5432")
    atexit.register(control, "stop", "-m", "immediate")
    return pg8000.native.Connection("test", database="postgres", unix_sock=f"{folder}/.s.PGSQL.5432")


def run_postgresql(expression, columns):
    database, literal = postgresql(), pg8000.native.literal
    types = {str: "TEXT", bool: "BOOLEAN", int: "INTEGER"}
    definitions = [
        '"'
        + name.replace('"', '""')
        + '" '
        + types.get(type(next(c for c in [*cells, 0.0] if c is not None)), "FLOAT8")
        for name, cells in columns.items()
    ]
    rows = (
        ", ".join(literal(None if cell is None else str(cell)) for cell in row.values())
        for row in rows_of(columns)
    )
    database.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({', '.join(definitions)})")
    database.run(f"INSERT INTO t VALUES ({'), ('.join(rows)})")
    found = database.run(f"SELECT {expression} FROM t")
    return as_predictions(found)


def run_spreadsheet(formulas, columns):
    """Each row in turn is put in row 2, under the names and before the formulas."""
    book = ironcalc.create("book", "en", "UTC", "en")
    writers = {str: book.update_cell_with_text, bool: book.update_cell_with_bool}
    places = dict(enumerate(formulas.split("\t"), len(columns) + 1))
    for place, name in enumerate(columns, 1):
        book.update_cell_with_text(0, 1, place, name)
    for place, text in places.items():
        book.update_cell_with_formula(0, 2, place, text)
    results = []
    for cells in zip(*columns.values(), strict=True):
        for place, cell in enumerate(cells, 1):
            if pd.isna(cell):
                book.clear_cell_contents(0, 2, place)
            else:
                writers.get(type(cell), book.update_cell_with_number)(0, 2, place, cell)
        book.evaluate()
        failed = [book.get_cell_type(0, 2, place) == ironcalc.CellType.ErrorValue for place in places]
        values = [book.get_cell_value(0, 2, place) for place in places]
        results.append([None if fails else value for fails, value in zip(failed, values, strict=True)])
    return as_predictions(results)


def onnx_outputs(content, columns):
    onnx.checker.check_model(content, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")  # it comes late to a new Python
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    feeds = {
        column.name: np.array([cell or "" for cell in columns[column.name]], object)
        if column.type == "tensor(string)"
        else np.array(columns[column.name], float)
        for column in session.get_inputs()
    }
    return {
        out.name: values for out, values in zip(session.get_outputs(), session.run(None, feeds), strict=True)
    }


def run_onnx(content, columns):
    outputs = onnx_outputs(content, columns)
    if "probabilities" in outputs:
        return as_predictions([None if label == "" else label] for label in outputs["label"])
    return as_predictions(zip(*outputs.values(), strict=True))


# Each engine's export, and how to run what that gives.
ENGINES = {
    "python": ("python", run_python),
    "sqlite": ("sql", run_sqlite),
    "duckdb": ("sql", run_duckdb),
    "postgresql": ("sql", run_postgresql),
    "spreadsheet": ("excel", run_spreadsheet),
    "onnxruntime": ("onnx", run_onnx),
}


def predict_in(engine, model, columns, **options):
    export, run = ENGINES[engine]
    return run(load_plugin("export", export)(model, **options), columns)
