"""Test error of the default search beside Operon, LightGBM and a linear model, on a folder of CSV files.

    python benchmarks/regression.py FOLDER --out results.csv [--seeds 3] [--jobs 1] [--plot error.png]

The target is the last column. Each seed makes its own 75/25 split, and every fit has one thread. An error is
test MSE ÷ test variance; a table's figure is the median over seeds. Every third table by name is reported
apart, as one that no setting was tuned on. Rows already in the results file are not run again.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
from sklearn import datasets
from sklearn.model_selection import train_test_split

import ntdeap
from ntdeap.kernels.jit import running_seconds

SMALL = 300
FRIEDMAN = {"friedman1": 1.0, "friedman2": 125.0, "friedman3": 0.1}  # the noise levels of the original study
METHODS = {
    "linear": ("linear", {}),
    "LightGBM": ("lightgbm", {}),
    "Operon 1 s": ("operon", {"seconds": 1}),
    "Operon 5 s": ("operon", {"seconds": 5}),
    "Operon 60 s": ("operon", {"seconds": 60}),
    "ntdeap 0.2 s": ("ntdeap", {"max_time": 0.2, "max_weights": 25}),
    "ntdeap 1 s": ("ntdeap", {"max_time": 1, "max_weights": 25}),
    "ntdeap 5 s": ("ntdeap", {"max_time": 5, "max_weights": 25}),
    "ntdeap 20 s, 100 w": ("ntdeap", {"max_time": 20, "max_weights": 100}),
    "ntdeap defaults": ("ntdeap", {}),
    "linear, 300 rows": ("linear", {"n_rows": SMALL}),
    "defaults, 300 rows": ("ntdeap", {"n_rows": SMALL}),
    "linear, 225 rows": ("linear", {"n_rows": SMALL, "test_on_rest": True}),
    "defaults, 225 rows": ("ntdeap", {"n_rows": SMALL, "test_on_rest": True}),
}
ONE_SEED = ["Operon 60 s"]
NOT_ON_FRIEDMAN = ["Operon 60 s", "ntdeap 20 s, 100 w"]
CONTESTS = [
    ("ntdeap 5 s", "Operon 5 s"),
    ("ntdeap 1 s", "Operon 60 s"),
    ("ntdeap 20 s, 100 w", "LightGBM"),
    ("ntdeap defaults", "linear"),
    ("defaults, 300 rows", "linear, 300 rows"),
    ("defaults, 225 rows", "linear, 225 rows"),  # the same fits, tested on all the other rows
]


class Job(NamedTuple):
    table: Path
    method: str
    seed: int
    tool: str
    settings: dict


def split(table, seed, n_rows=None, test_on_rest=False):
    if table.name in FRIEDMAN:
        X, y = getattr(datasets, f"make_{table.name}")(2000, noise=FRIEDMAN[table.name], random_state=0)
    else:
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
        ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(X[:50], y[:50]), seed=0), 4, 1)
    started = running_seconds()
    if job.tool == "ntdeap":
        max_time = settings.pop("max_time", None)
        toolbox = ntdeap.make_toolbox(ntdeap.Problem(X, y), seed=job.seed, **settings)
        model = ntdeap.evolve(toolbox, max_time=max_time).model
        predict, n_weights = model.predict, model.n_weights
    elif job.tool == "linear":
        predict = peers.linear(X, y)
    else:
        predict = getattr(peers, job.tool)(X, y, seed=job.seed, **settings)
    seconds = running_seconds() - started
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


def report(results, groups):
    errors, rows = medians(results), []
    for ours, peer in CONTESTS:
        # A peer that ran on one split is compared on that split alone.
        paired = medians(results[results.seed == 0]) if peer in ONE_SEED else errors
        ratios = (paired[ours] / paired[peer]).dropna()
        means = [ratios.reindex(names).dropna() for names in groups.values()]
        real = ratios[groups["all"]]
        cells = [peers.geometric_mean(mean) if len(mean) else "" for mean in means]
        rows.append([ours, peer, *cells, f"{real.max():.2f} ({real.idxmax()})"])
    print(peers.markdown(["Ours", "Peer", *groups, "worst"], rows), end="\n\n")
    shown = list(dict.fromkeys(method for contest in CONTESTS[:4] for method in contest))
    order = [*groups["tuned on"], *groups["untouched"], *groups["Friedman"]]
    print(peers.markdown(["Table", *shown], errors.loc[order, shown].itertuples()), end="\n\n")
    costs = results.groupby("method").agg({"seconds": ["median", "max"], "weights": "median"})
    print(peers.markdown(["Method", "median s", "longest s", "median weights"], costs.itertuples()))


def plot(results, tables, path):
    from matplotlib.figure import Figure

    first = results[(results.seed == 0) & results.table.isin(tables)]
    errors = np.exp(np.log(medians(first).div(medians(first)["linear"], axis=0)).mean())
    seconds = medians(first, "seconds").median()
    axes = Figure(figsize=(6.4, 3.8), layout="constrained").subplots()
    for tool, label in ("ntdeap", "ntdeap, 25 weights"), ("Operon", "Operon"):
        methods = [method for method in METHODS if method.startswith(tool) and method.endswith(" s")]
        axes.plot(seconds[methods], errors[methods], "o-", label=label)
    axes.plot(seconds["ntdeap 20 s, 100 w"], errors["ntdeap 20 s, 100 w"], "C0s", label="ntdeap, 100 weights")
    axes.plot(seconds["LightGBM"], errors["LightGBM"], "C2^", label="LightGBM, 400 trees")
    axes.set(xscale="log", xlabel="seconds on one thread", ylabel="test MSE ÷ a linear model's")
    axes.set_title(f"Geometric mean over {len(tables)} tables")
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.legend(loc="lower left")
    axes.grid(alpha=0.3)
    axes.figure.savefig(path, dpi=110)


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
    parser = parser_for(__doc__)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    tuned, untouched = tables_in(args.folder)
    tables = {"all": tuned + untouched, "tuned on": tuned, "untouched": untouched}
    tables["Friedman"] = list(map(Path, FRIEDMAN))
    jobs = [
        Job(table, method, seed, *METHODS[method])
        for seed in range(args.seeds)
        for table in tables["all"] + tables["Friedman"]
        for method in METHODS
        if not (seed and method in (*ONE_SEED, "Operon 1 s", "ntdeap 0.2 s"))
        and not (table.name in FRIEDMAN and method in NOT_ON_FRIEDMAN)
    ]
    results = run_all(jobs, args.out, args.jobs)
    groups = {group: [table.stem for table in members] for group, members in tables.items()}
    report(results, groups)
    if args.plot:
        plot(results, groups["all"], args.plot)


if __name__ == "__main__":
    main()
