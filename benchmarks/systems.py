"""Free-run errors on measured dynamic systems, beside a linear ARX model.

    python benchmarks/systems.py FOLDER [--seeds 5] [--seconds 60] [--jobs 2] [--states N] [--only NAME ...]

FOLDER holds NAME-train.csv and one or more NAME-test*.csv for each system, gzipped or not, with columns u
and y. A model is given a test record's first 50 outputs and all its inputs, and the error is the RMS of the
rest. Every system has the same settings, and the test records are read only after the fit.
The ARX model may read up to 20 lags, against our 10.

nonlinearbenchmark.org has the documented systems, with their splits: Silverbox (Wigren and Schoukens 2013),
Wiener-Hammerstein (Schoukens, Suykens and Ljung 2009) and the cascaded tanks (Schoukens and Noël 2017).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from peers import markdown
from scipy.signal import lfilter, lfiltic

from ntdeap import NeuralTreeForecaster

GIVEN = 50
SETTINGS = {"lags": 10, "season": 1, "max_weights": 60}
# The next state from the last two states (a, b) and inputs (u, v), and what the sensor makes of a state.
MADE_UP = {
    "saturating drive": (lambda a, b, u, v: 1.5 * a - 0.7 * b + np.tanh(2 * u) + 0.3 * v, np.positive),
    "saturating sensor": (lambda a, b, u, v: 1.2 * a - 0.5 * b + 0.5 * u + 0.2 * v, np.arctan),
    "stiffening spring": (lambda a, b, u, v: 1.6 * a - 0.85 * b - 0.1 * a**3 + 0.2 * u, np.positive),
    "heat exchanger": (lambda a, b, u, v: 0.8 * a - 0.15 * a * u + 0.4 * u + 0.1 * v, np.positive),
    "quadratic drag": (lambda a, b, u, v: a - 0.2 * a * abs(a) + 0.3 * u, np.positive),
}


def read_record(path):
    table = pd.read_csv(path)
    return table["y"].to_numpy(), table["u"].to_numpy()


def made_up_record(name, seed, length=2000):
    """y and u of a system of `MADE_UP`. The input is smoothed noise, and y has noise of 1% of its spread."""
    random = np.random.default_rng(seed)
    u, x = lfilter([0.7], [1, -0.5], random.normal(size=length)), np.zeros(length)
    step, sensor = MADE_UP[name]
    for t in range(2, length):
        x[t] = step(x[t - 1], x[t - 2], u[t - 1], u[t - 2])
    y = sensor(x)
    return y + random.normal(0, 0.01 * y.std(), length), u


def rms_error(simulate, y, u):
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.mean((simulate(u, y[:GIVEN]) - y[GIVEN:]) ** 2)))


def arx(y, u, order):
    """Least squares with a constant, as a function like `simulate`."""
    rows = np.arange(order, len(y))[:, None]
    design = np.hstack(
        [y[rows - np.arange(1, order + 1)], u[rows - np.arange(order + 1)], np.ones_like(rows)]
    )
    weights = np.linalg.lstsq(design, y[order:], rcond=None)[0]
    poles = np.append(1, -weights[:order])

    def simulate(inputs, history):
        drive = lfilter(weights[order:-1], 1, inputs)[len(history) :] + weights[-1]
        return lfilter([1], poles, drive, zi=lfiltic([1], poles, history[::-1]))[0]

    return simulate


def best_arx(y, u):
    """Of the order that runs freely best on the last fifth of the training record."""
    cut = int(0.8 * len(y))
    errors = [rms_error(arx(y[:cut], u[:cut], n), y[cut - GIVEN :], u[cut - GIVEN :]) for n in range(1, 21)]
    return arx(y, u, 1 + int(np.nanargmin(errors)))


def measure(folder, name, args):
    y, u = read_record(next(folder.glob(f"{name}-train.csv*")))
    budget = {"max_time": args.seconds, "n_jobs": args.jobs, "states": args.states}
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    fits = [NeuralTreeForecaster(**SETTINGS, **budget, random_state=seed).fit(y, u) for seed in seeds]
    sizes = [int(np.median([getattr(fit, size) for fit in fits])) for size in ("n_weights_", "n_states_")]
    linear = best_arx(y, u)
    for path in sorted(folder.glob(f"{name}-test*.csv*")):
        record = read_record(path)
        errors = 1000 * np.array([rms_error(fit.simulate, *record) for fit in fits])
        spread = f"{errors.min():.3g} to {errors.max():.3g}"
        yield [path.name.split(".")[0], np.median(errors), spread, 1000 * rms_error(linear, *record), *sizes]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="to share the seeds among several runs")
    parser.add_argument("--seconds", type=float, default=60, help="for each fit")
    parser.add_argument("--jobs", type=int, default=2, help="threads for each fit")
    parser.add_argument("--states", type=int, help="the most hidden states")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="systems whose names start with these")
    args = parser.parse_args()
    names = sorted(path.name.split("-train")[0] for path in args.folder.glob("*-train.csv*"))
    names = [name for name in names if name.startswith(tuple(args.only or [""]))]
    rows = [row for name in names for row in measure(args.folder, name, args)]
    print("RMS error in thousandths of the output's unit; the median of the seeds.\n")
    print(markdown(["Record", "ntdeap", "Over the seeds", "Linear ARX", "Weights", "Hidden states"], rows))


if __name__ == "__main__":
    main()
