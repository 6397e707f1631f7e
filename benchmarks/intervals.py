"""How many unseen rows the 90% prediction intervals hold, on a folder of CSV files.

python benchmarks/intervals.py FOLDER [--seconds 2] [--seeds 3] [--jobs 1]

The target is the last column, and each seed makes its own 75/25 split. Test rows are put in thirds by
prediction. `moved` is the most that the printed formula, pasted back as a template, misses a test
prediction, in % of the noise. `linear` is the coverage of least squares with its textbook interval, and
`width` our mean width in % of that interval's. `regression.py` says where the tables can be had.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from contests import options
from peers import in_processes
from sklearn.model_selection import train_test_split
from statsmodels.api import OLS, add_constant

from ntdeap import NeuralTreeRegressor


def coverage(job):
    path, seconds, seed = job
    warnings.simplefilter("ignore")
    table = pd.read_csv(path)
    X, X_test, y, y_test = train_test_split(table.iloc[:, :-1], table.iloc[:, -1], random_state=seed)
    regressor = NeuralTreeRegressor(max_time=seconds, random_state=seed).fit(X, y)
    lower, upper = regressor.predict_interval(X_test, 0.9)
    held = ((lower <= y_test) & (y_test <= upper)).to_numpy()
    thirds = np.array_split(np.argsort(regressor.predict(X_test)), 3)
    printed = NeuralTreeRegressor(template=regressor.formula()).fit(X, y).predict(X_test)
    moved = np.abs(printed - regressor.predict(X_test)).max() / (regressor.predict(X) - y).std()
    line = OLS(y, add_constant(X, has_constant="add")).fit()
    low, high = line.get_prediction(add_constant(X_test, has_constant="add")).conf_int(obs=True, alpha=0.1).T
    textbook = y_test.between(low, high).mean(), np.mean(upper - lower) / np.mean(high - low)
    return [held.mean(), *(held[rows].mean() for rows in thirds), moved, *textbook]


def main():
    parser = options(__doc__, seeds=3)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=2, help="for each fit")
    args = parser.parse_args()
    jobs = [(path, args.seconds, k) for path in sorted(args.folder.glob("*.csv")) for k in range(args.seeds)]
    names = ["all", "small", "middle", "large", "moved", "linear", "width"]
    runs = pd.DataFrame(in_processes(coverage, jobs, args.jobs), [job[0].stem for job in jobs], names)
    shares = 100 * runs.groupby(level=0).mean()
    print(pd.concat([shares, shares.agg(["mean", "median", "min", "max"])]).round(1))


if __name__ == "__main__":
    main()
