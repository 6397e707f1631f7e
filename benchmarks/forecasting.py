"""Forecasts beside a linear autoregression, Operon, SysIdentPy's polynomial NARX and an echo state network.

python benchmarks/forecasting.py FOLDER [--jobs N] [--seeds N] [--seconds S] [--only NAME ...]

Each method learns from the start of a series, and then forecasts from every later origin without refitting.
All but the echo state network, which reads no lags, are offered the same ones. Both searches have the same
time. Operon runs with and without tanh and exp, and each series takes the better test error of the two. The
other peers' settings are picked on the training part.

FOLDER holds gas_furnace.csv, with columns gas_rate and co2: series J of Box and Jenkins (1970), which R's
package tfarima has as seriesJ. The laser (Hübner, Abraham and Weiss; the Santa Fe competition) and the
sunspots (NOAA) come with ntdeap, and the other real series with statsmodels.
"""

from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from contests import against_peers, options
from forecasting_peers import autoregression, echo_state, narx, operon_on_lags, outcomes
from peers import in_processes, markdown

from ntdeap import NeuralTreeForecaster, load_problem
from ntdeap_problems.systems import narma10_record

MOST_ORIGINS = 200
FLOOR = 1e-6  # below this a series is solved, and one ratio would swamp the others
OPERONS = {"Operon": "sin", "Operon, tanh": "sin,tanh,exp"}
METHODS = "ntdeap", "linear AR", *OPERONS, "SysIdentPy", "ESN"


class Task(NamedTuple):
    """`u` is an outside input, read at lags 1 to `lags`. Intervals are checked on `real` series."""

    x: np.ndarray
    n_train: int
    lags: int
    horizon: int
    u: np.ndarray | None = None
    real: bool = True

    @property
    def origins(self):
        origins = np.arange(self.n_train, len(self.x) - self.horizon + 1)
        return origins if self.horizon == 1 else origins[:: -(-len(origins) // MOST_ORIGINS)]


def series_of(name, **options):
    problem = load_problem(name, lags=1, **options)
    return np.concatenate([problem.X[0], problem.y, problem.y_test])


def load_tasks(folder):
    def table(name):
        return import_module(f"statsmodels.datasets.{name}").load_pandas().data

    def short(values, lags, horizon):
        return Task(np.asarray(values, float), int(0.75 * len(values)), lags, horizon)

    laser = 255 * series_of("laser", step=1, n_train=999, n_test=1000)
    furnace, (y, u) = pd.read_csv(Path(folder) / "gas_furnace.csv"), narma10_record(2000)
    sea = table("elnino").drop(columns="YEAR").to_numpy().ravel()
    return {
        "laser, one step": Task(laser, 1000, 8, 1, real=False),
        "laser, continuation": Task(laser[:1100], 1000, 8, 100, real=False),
        "Mackey-Glass": Task(series_of("mackey-glass", n_train=999, n_test=1000), 1000, 20, 85, real=False),
        "Lorenz": Task(series_of("lorenz", n_train=999, n_test=1000), 1000, 8, 20, real=False),
        "NARMA-10": Task(y, 1000, 10, 50, u, real=False),
        "sunspots": Task(series_of("sunspots"), 221, 12, 10),
        "gas furnace": Task(furnace["co2"].to_numpy(), 200, 6, 10, furnace["gas_rate"].to_numpy()),
        "CO2": short(table("co2")["co2"].resample("MS").mean().interpolate()[-240:], 25, 12),
        "electrical equipment": short(table("elec_equip").iloc[:, 0], 25, 12),
        "sea temperature": short(sea[-240:], 25, 12),
        "Nile": short(table("nile")["volume"], 8, 5),
        "US GDP": short(table("macrodata")["realgdp"], 8, 8),
        "US prices": short(table("macrodata")["cpi"], 8, 8),
    }


def neural_tree(task, seconds, seed, intervals=True):
    """The forecasts, the forecaster, and whether each outcome fell within its 90% interval."""
    given = {"lags": task.lags}
    if task.u is not None:
        given["input_lags"] = range(1, task.lags + 1)
    forecaster = NeuralTreeForecaster(horizon=task.horizon, max_time=seconds, random_state=seed, **given)
    forecaster.fit(task.x[: task.n_train], None if task.u is None else task.u[: task.n_train])
    paths, covered = [], []
    for origin, actual in zip(task.origins, outcomes(task, task.origins), strict=True):
        known = {"history": task.x[:origin], "inputs": None if task.u is None else task.u}
        paths.append(forecaster.predict(**known))
        if intervals and task.real:
            lower, upper = forecaster.predict_interval(**known)
            covered += list((lower <= actual) & (actual <= upper))
    return np.array(paths), forecaster, covered


def error_of(paths, task):
    error = np.mean((paths - outcomes(task, task.origins)) ** 2) / task.x[task.n_train :].var()
    return max(error, FLOOR) if np.isfinite(error) else np.inf


def measure(job):
    task, method, seconds, seed = job
    size = covered = None
    with np.errstate(all="ignore"):
        if method == "ntdeap":
            paths, forecaster, covered = neural_tree(task, seconds, seed)
            size = forecaster.n_weights_
        elif method in OPERONS:
            paths = operon_on_lags(task, seconds, seed, OPERONS[method])
        elif method == "ESN":
            paths = echo_state(task, seed)
        else:
            paths = (autoregression if method == "linear AR" else narx)(task)
        return error_of(paths, task), size, covered


def seeds_for(method, n_seeds):
    return range(1 if method in ("linear AR", "SysIdentPy") else n_seeds)


def report(tasks, found, seconds):
    errors = pd.Series({key: np.median([run[0] for run in runs]) for key, runs in found.items()})
    errors = errors.unstack().loc[list(tasks), list(METHODS)]
    errors["Operon"] = np.minimum(errors["Operon"], errors.pop("Operon, tanh"))
    rows, covered = [], []
    for name, task in tasks.items():
        _, sizes, hits = zip(*found[name, "ntdeap"], strict=True)
        ours, *rivals = errors.loc[name]
        own = ours / min(rivals), int(np.median(sizes)), f"{np.mean(hits):.0%}" if task.real else ""
        rows.append([name, task.n_train, task.lags, task.horizon, ours, *rivals, *own])
        covered += [hit for run in hits for hit in run]
    print("MSE ÷ the variance of the held-out part, over all steps and origins; the median of the seeds.")
    print(f"Searches had {seconds:g} s. Errors below {FLOOR:g} count as that.\n")
    header = ["Series", "Trained on", "Lags", "Steps", *errors, "÷ the best", "Weights", "In 90% interval"]
    print(markdown(header, rows), against_peers(errors), sep="\n\n")
    if covered:
        print(f"\nThe 90% intervals cover {np.mean(covered):.1%} of the real series' held-out values.")


def main():
    parser = options(__doc__, seeds=5)
    parser.add_argument("folder")
    parser.add_argument("--seconds", type=float, default=10, help="for each search")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="series whose names start with these")
    args = parser.parse_args()
    tasks = load_tasks(args.folder)
    tasks = {name: task for name, task in tasks.items() if name.startswith(tuple(args.only or [""]))}
    keys = [
        (name, method, seed)
        for name, task in tasks.items()
        for method in METHODS
        for seed in seeds_for(method, args.seeds)
    ]
    jobs = [(tasks[name], method, args.seconds, seed) for name, method, seed in keys]
    found = defaultdict(list)
    for (name, method, _), result in zip(keys, in_processes(measure, jobs, args.jobs), strict=True):
        found[name, method].append(result)
    report(tasks, found, args.seconds)


if __name__ == "__main__":
    main()
