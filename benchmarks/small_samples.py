"""Whether the default search stays honest on few rows: on drawn curves, and on a folder of small tables.

    python benchmarks/small_samples.py [FOLDER] [--draws 20] [--jobs 2]

A drawn curve counts as found if the formula has at most three constants and misses the truth by less than
the noise. Pure noise counts if no input is used. A table's figure is its five-fold error over a linear
model's; the target is the last column. The documented tables are PMLB's.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from sklearn.model_selection import KFold

import ntdeap

SIZES = 5, 8, 12, 20, 50
CURVES = {
    "line": lambda x: 2 + 0.7 * x,
    "parabola": lambda x: (x - 4) ** 2,
    "power": lambda x: 3 * x**1.5,
    "pure noise": None,
}


def fitted(X, y):
    return ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(X, y, loss="auto"), seed=0)).model


def is_found(job):
    name, n_rows, draw = job
    random, curve = np.random.default_rng([1000 + draw, n_rows]), CURVES[name]
    if curve is None:
        return not fitted(random.uniform(1, 5, (n_rows, 5)), random.normal(size=n_rows)).used_inputs
    x = random.uniform(0.5, 10, n_rows)
    noise, grid = curve(x).std() / 10, np.linspace(x.min(), x.max(), 50)
    model = fitted(x[:, None], curve(x) + random.normal(0, noise, n_rows))
    return model.n_weights <= 3 and np.mean((model.predict(grid[:, None]) - curve(grid)) ** 2) < noise**2


def over_linear(table):
    cells, errors = pd.read_csv(table).to_numpy(float), np.zeros(2)
    X, y = cells[:, :-1], cells[:, -1]
    for train, test in KFold(5, shuffle=True, random_state=100).split(X):
        rivals = fitted(X[train], y[train]).predict, peers.linear(X[train], y[train])
        errors += [np.sum((predict(X[test]) - y[test]) ** 2) for predict in rivals]
    return errors[0] / errors[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    jobs = [(name, n_rows, draw) for name in CURVES for n_rows in SIZES for draw in range(args.draws)]
    found = np.reshape(list(peers.in_processes(is_found, jobs, args.jobs)), (len(CURVES), len(SIZES), -1))
    rows = [[name, *counts] for name, counts in zip(CURVES, found.sum(axis=2), strict=True)]
    print(peers.markdown([f"Found, of {args.draws}", *(f"{n_rows} rows" for n_rows in SIZES)], rows))
    if args.folder:
        tables = sorted(args.folder.glob("*.csv"))
        ratios = pd.Series(peers.in_processes(over_linear, tables, args.jobs), [t.stem for t in tables])
        print(ratios.round(2).to_string())
        print(f"geometric mean {peers.geometric_mean(ratios):.2f}, median {ratios.median():.2f}")
