"""The defaults on a measured table, beside the form that the textbooks give for it.

    python benchmarks/accepted_forms.py FOLDER [--only bode,Orange] [--checks rivals,beyond,units]

FOLDER holds accepted.json and its tables. `rivals` looks for the form among the answer and its
rivals; `beyond` fits the rows in the lower 70% of the first input, and counts the others that lie in the 95%
interval; `units` rescales every column in three ways, and compares the curves.

A table is {"file", "inputs", "target", "accepted"}. In a form, "column=level" in quotes is 1 on that level's
rows, and every name that is not an input is a constant.
"""

import argparse
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from business import fit_ntdeap
from scipy.optimize import leastsq

import ntdeap

N_STARTS, N_RESCALINGS, TOLERANCE, SECONDS = 150, 3, 1e-5, 10
AS_WELL = 1.25  # times the answer's residual variance


class Form:
    """It is fitted by scipy, so that no change to ntdeap moves the yardstick."""

    def __init__(self, text, inputs):
        self.levels = [level.split("=") for level in re.findall(r'"(.*?)"', text)]
        self.inputs = [name for name in inputs if name not in dict(self.levels)]
        flags = [f"level{k}" for k in range(len(self.levels))]
        for flag, level in zip(flags, self.levels, strict=True):
            text = text.replace('"{}={}"'.format(*level), flag)
        names = set(re.findall(r"\b[A-Za-z]\w*\b(?!\()", text))
        self.constants = sorted(names - {*inputs, *flags})
        symbols = {name: sympy.Symbol(name) for name in [*self.constants, *self.inputs, *flags]}
        expression = sympy.sympify(text, symbols | {"log10": lambda x: sympy.log(x, 10)})
        self.function = sympy.lambdify(list(symbols.values()), expression, "numpy")

    def columns(self, X):
        flags = [X[name] == level for name, level in self.levels]
        return [column.to_numpy(float) for column in (*(X[name] for name in self.inputs), *flags)]

    def fit(self, X, y, scale=1.0, start=None):
        """Least squares from `start`, or many at the data's scales. It returns a function of a frame."""
        random, columns = np.random.default_rng(0), self.columns(X)
        x_scale, count = np.abs(columns[0]).mean(), len(self.constants)
        scales = [1, x_scale, 1 / x_scale, np.abs(y).mean()]

        def misses(constants):
            return np.nan_to_num((self.function(*constants, *columns) - y) / scale, nan=1e50).clip(
                -1e50, 1e50
            )

        starts = random.choice(scales, (N_STARTS, count)) * random.lognormal(size=(N_STARTS, count))
        ends = [leastsq(misses, start, maxfev=300)[0] for start in (starts if start is None else [start])]
        self.fitted = best = leastsq(misses, min(ends, key=lambda end: np.sum(misses(end) ** 2)))[0]
        return lambda rows: self.function(*best, *self.columns(rows))


def measure(folder, table, seconds=None):
    """The form is found if the answer on all rows is a case of it, with as many constants. For the errors
    both are fitted again without every fourth row."""
    frame, form = pd.read_csv(folder / table["file"]), Form(table["accepted"], table["inputs"])
    X, y = frame[table["inputs"]], frame[table["target"]].to_numpy(float)
    held = np.arange(len(y)) % 4 == 2
    with warnings.catch_warnings(action="ignore"):
        whole, part = (fit_ntdeap(X[rows], y[rows], seconds=seconds) for rows in (slice(None), ~held))
        answer = whole.predict(X)
        is_a_case = np.abs(form.fit(X, answer)(X) - answer).max() < TOLERANCE * y.std()
        ours, accepted = (
            np.mean((predict(X[held]) - y[held]) ** 2) / y.var()
            for predict in (part.predict, form.fit(X[~held], y[~held]))
        )
    return {
        "found": is_a_case and whole.n_weights_ == len(form.constants),
        "ratio": ours / accepted,
        "error": ours,
        "accepted": accepted,
        "formula": whole.formula(),
        "truth": table["accepted"],
    }


def rivals(X, y, form, regressor):
    """`misfit` is the form's residual variance ÷ the answer's, with errors relative if the answer's are."""
    answer = regressor.predict(X)
    scale = np.abs(answer) ** (regressor.model_.loss.unit_power == 0)
    accepted, start = form.fit(X, y, scale)(X), form.fitted
    theirs, ours = (
        np.sum(((curve - y) / scale) ** 2) / (len(y) - size)
        for curve, size in [(accepted, len(start)), (answer, regressor.n_weights_)]
    )
    models = [rival.model for rival in regressor.rivals_] or [regressor.model_]
    curves = [model.predict(X) for model in models if model.n_weights <= len(start)]
    misses = (np.abs(form.fit(X, curve, scale, start)(X) - curve).max() for curve in curves)
    record = {"misfit": theirs / ours, "as well": theirs < AS_WELL * ours, "rivals": len(models) - 1}
    return record | {
        "listed": any(miss < TOLERANCE * y.std() for miss in misses),
        "formula": ntdeap.formula(regressor.model_, 3),
    }


def beyond(X, y, *_):
    x = X.iloc[:, 0].to_numpy()
    seen = x <= np.quantile(x, 0.7)
    lower, upper = fit_ntdeap(X[seen], y[seen], seconds=SECONDS).predict_interval(X[~seen], 0.95)
    return {"covered": np.mean((lower <= y[~seen]) & (y[~seen] <= upper))}


def units(X, y, form, first):
    """The share of the rescalings that give it."""
    same = []
    for *scales, unit in 10 ** np.random.default_rng(len(y)).uniform(-4, 4, (N_RESCALINGS, X.shape[1] + 1)):
        other = X.assign(
            **{name: X[name] * k for name, k in zip(X, scales, strict=True) if name in form.inputs}
        )
        second = fit_ntdeap(other, y * unit, seconds=SECONDS)
        same.append(np.abs(second.predict(other) / unit - first.predict(X)).max() < 1e-3 * y.std())
    return {"same curve": np.mean(same)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", help="some tables")
    parser.add_argument("--checks", default="rivals,beyond,units")
    args, records = parser.parse_args(), {}
    checks = [check for check in (rivals, beyond, units) if check.__name__ in args.checks.split(",")]
    for table in json.loads((args.folder / "accepted.json").read_text()):
        name, frame = Path(table["file"]).stem, pd.read_csv(args.folder / table["file"])
        if not args.only or name in args.only.split(","):
            X, y = frame[table["inputs"]], frame[table["target"]].to_numpy(float)
            form = Form(table["accepted"], table["inputs"])
            with warnings.catch_warnings(action="ignore"):
                given = X, y, form, fit_ntdeap(X, y, seconds=SECONDS)
                records[name] = {key: value for check in checks for key, value in check(*given).items()}
    found = pd.DataFrame.from_dict(records, orient="index")
    print(found.round(2).to_string(), found.mean(numeric_only=True).round(3).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
