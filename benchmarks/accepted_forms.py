"""The defaults on a measured table, beside the form that the textbooks give for it.

A table is {"file", "inputs", "target", "accepted"}. In a form, "column=level" in quotes is 1 on that level's
rows, and every name that is not an input is a constant.
"""

import re
import warnings

import numpy as np
import pandas as pd
import sympy
from business import fit_ntdeap
from scipy.optimize import leastsq

N_STARTS, TOLERANCE = 150, 1e-5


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

    def fit(self, X, y):
        """Least squares from many starts at the data's scales. It returns a function of a frame."""
        random, columns = np.random.default_rng(0), self.columns(X)
        x_scale, count = np.abs(columns[0]).mean(), len(self.constants)
        scales = [1, x_scale, 1 / x_scale, np.abs(y).mean()]

        def misses(constants):
            return np.nan_to_num(self.function(*constants, *columns) - y, nan=1e50).clip(-1e50, 1e50)

        starts = random.choice(scales, (N_STARTS, count)) * random.lognormal(size=(N_STARTS, count))
        ends = [leastsq(misses, start, maxfev=300)[0] for start in starts]
        best = leastsq(misses, min(ends, key=lambda end: np.sum(misses(end) ** 2)))[0]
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
