"""Test error of the default search beside Operon, LightGBM and a linear model, on a folder of CSV files.

    python benchmarks/regression.py FOLDER --out results.csv [--seeds 3] [--jobs 1]

The target is the last column. Each seed makes its own 75/25 split, and every fit has one thread. An error is
test MSE ÷ test variance; a table's figure is the median over seeds. Every third table by name is reported
apart, as one that no setting was tuned on. Rows already in the results file are not run again.
Operon runs for 5 s with and without tanh and exp, and each table takes the better test error of the two.
That better one then gets 60 s on the first split, and is compared with our run on that split.

The documented tables are in the UCI Machine Learning Repository, in PMLB, and in Operon's own data folder.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
from contests import SUMMARY, summary
from sklearn.model_selection import train_test_split

import ntdeap

SMALL = 300
METHODS = {
    "linear": ("linear", {}),
    "LightGBM": ("lightgbm", {}),
    "Operon, sin": ("operon", {"seconds": 5}),
    "Operon, tanh": ("operon", {"seconds": 5, "functions": "sin,tanh,exp"}),
    "ntdeap 0.3 s": ("ntdeap", {"max_time": 0.3, "max_weights": 25}),
    "ntdeap 5 s": ("ntdeap", {"max_time": 5, "max_weights": 25}),
    "ntdeap defaults": ("ntdeap", {}),
    "linear, 225 rows": ("linear", {"n_rows": SMALL, "test_on_rest": True}),
    "defaults, 225 rows": ("ntdeap", {"n_rows": SMALL, "test_on_rest": True}),
}
OPERONS = ["Operon, sin", "Operon, tanh"]
PEERS = ["Operon 5 s", "LightGBM", "linear"]
CONTESTS = [
    ("ntdeap 5 s", "Operon 5 s"),
    ("ntdeap 0.3 s", "Operon 5 s"),
    ("ntdeap defaults", "Operon 5 s"),
    ("ntdeap defaults", "LightGBM"),
    ("ntdeap defaults", "the best peer"),
    ("ntdeap defaults", "linear"),
    ("defaults, 225 rows", "linear, 225 rows"),  # tested on all the other rows
]


class Job(NamedTuple):
    table: Path
    method: str
    seed: int
    tool: str
    settings: dict


def split(table, seed, n_rows=None, test_on_rest=False):
    cells = pd.read_csv(table).to_numpy(float)
    X, y = cells[:, :-1], cells[:, -1]
    rows = np.random.default_rng(seed).permutation(len(y))
    train, test = train_test_split(rows[:n_rows], test_size=0.25, shuffle=False)
    test = rows[len(train) :] if test_on_rest else test
    return X[train], X[test], y[train], y[test]


def run(job):
    settings, n_weights = dict(job.settings), np.nan
    sample = {name: settings.pop(name) for name in ("n_rows", "test_on_rest") if name in settings}
    X, X_test, y, y_test = split(job.table, job.seed, **sample)
    if job.tool == "ntdeap":  # loads the kernels, as importing a peer loads its library
        ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(X[:50], y[:50]), seed=0), 16, 14)
    started = time.process_time()
    if job.tool == "ntdeap":
        max_time = settings.pop("max_time", None)
        toolbox = ntdeap.make_toolbox(ntdeap.Problem(X, y), seed=job.seed, **settings)
        model = ntdeap.evolve(toolbox, max_time=max_time).model
        predict, n_weights = model.predict, model.n_weights
    elif job.tool == "linear":
        predict = peers.linear(X, y)
    else:
        predict = getattr(peers, job.tool)(X, y, seed=job.seed, **settings)
    seconds = time.process_time() - started
    error = np.mean((predict(X_test) - y_test) ** 2) / y_test.var()
    record = {"table": job.table.stem, "method": job.method, "seed": job.seed}
    return record | {"error": error, "seconds": seconds, "weights": n_weights}


def run_all(jobs, out, n_processes):
    """The results of all the jobs, which are appended to `out` as they come."""
    done = (
        set(pd.read_csv(out)[["table", "method", "seed"]].itertuples(index=False)) if out.exists() else set()
    )
    waiting = [job for job in jobs if (job.table.stem, job.method, job.seed) not in done]
    for record in peers.in_processes(run, waiting, n_processes):
        pd.DataFrame([record]).to_csv(out, mode="a", header=not out.exists(), index=False)
    return pd.read_csv(out)


def medians(results, column="error"):
    return results.pivot_table(column, "table", "method", "median")


def report(results, untouched):
    errors, first = medians(results), medians(results[results.seed == 0])
    errors["Operon 5 s"] = errors[OPERONS].min(axis=1)
    errors["the best peer"] = errors[PEERS].min(axis=1)
    contests = [(ours, peer, errors[ours] / errors[peer]) for ours, peer in CONTESTS]
    contests += [
        (ours, "Operon 60 s", first[ours] / first["Operon 60 s"]) for ours in ("ntdeap 0.3 s", "ntdeap 5 s")
    ]
    rows = [
        [*names, *summary(ratios), peers.geometric_mean(ratios[untouched])] for *names, ratios in contests
    ]
    print(peers.markdown(["Ours", "Peer", *SUMMARY, "Untouched"], rows), end="\n\n")
    shown = ["ntdeap 0.3 s", "ntdeap 5 s", "ntdeap defaults", *PEERS]
    print(peers.markdown(["Table", *shown], errors[shown].itertuples()), end="\n\n")
    costs = results.groupby("method").agg({"seconds": ["median", "max"], "weights": "median"})
    print(peers.markdown(["Method", "median s", "longest s", "median weights"], costs.itertuples()))


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a CSV file of the runs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time; at most one for each core")
    return parser


def tables_in(folder):
    """The tables to tune on, and the untouched ones."""
    tables = sorted(folder.glob("*.csv"))
    if len(tables) < 3:
        raise SystemExit(f"{folder} must hold at least three CSV files")
    return [table for table in tables if table not in tables[2::3]], tables[2::3]


def main():
    args = parser_for(__doc__).parse_args()
    tuned, untouched = tables_in(args.folder)
    jobs = [
        Job(table, method, seed, *METHODS[method])
        for seed in range(args.seeds)
        for table in tuned + untouched
        for method in METHODS
    ]
    stronger = medians(run_all(jobs, args.out, args.jobs))[OPERONS].idxmin(axis=1)
    jobs = [
        Job(table, "Operon 60 s", 0, "operon", METHODS[stronger[table.stem]][1] | {"seconds": 60})
        for table in tuned + untouched
    ]
    report(run_all(jobs, args.out, args.jobs), [table.stem for table in untouched])


if __name__ == "__main__":
    main()
