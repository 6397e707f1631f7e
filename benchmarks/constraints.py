"""What constraints cost the default search, in time and in test error, on tables whose trends are known.

python benchmarks/constraints.py FOLDER [--generations N] [--seeds 3] [--jobs 1]

FOLDER has the tables of `regression.py`, which says where they can be had. Each seed makes its own 75/25
split, and a table's figure is the mean over seeds. An error is test MSE ÷ test variance. `broken` counts
wrong steps and negative values among 20,000 probes. scikit-learn's boosting has the same trends, untuned.
"""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from contests import against_peers, options
from peers import in_processes, markdown
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

from ntdeap import NeuralTreeRegressor

TRENDS = {  # by the column's position
    "airfoil": {2: -1, 3: 1},  # chord, speed
    "auto_mpg": {1: -1, 2: -1, 3: -1, 5: 1},  # displacement, power, weight, year
    "ccpp": {0: -1, 1: -1},  # temperature, vacuum
    "concrete": {0: 1, 1: 1, 3: -1, 7: 1},  # cement, slag, water, age
    "energy": {4: 1, 6: 1},  # height, glazing
    "yacht": {5: 1},  # Froude number
}


def broken(model, X, trends):
    random = np.random.default_rng(0)
    points = random.uniform(X.min(axis=0), X.max(axis=0), (20_000, X.shape[1]))
    values = model.predict(points)
    wrong = values < 0
    for column, way in trends.items():
        moved = points.copy()
        moved[:, column] = np.minimum(points[:, column] + np.ptp(X[:, column]) / 100, X[:, column].max())
        wrong |= way * (model.predict(moved) - values) < -1e-9 * np.abs(values)
    return wrong.sum()


def measure(job):
    name, seed, args = job
    warnings.simplefilter("ignore")
    table, trends = pd.read_csv(args.folder / f"{name}.csv").to_numpy(float), TRENDS[name]
    X, X_test, y, y_test = train_test_split(table[:, :-1], table[:, -1], random_state=seed)
    budget = {"generations": args.generations, "random_state": seed}
    models = {
        "constrained": NeuralTreeRegressor(monotonic=trends, positive=True, **budget),
        "free": NeuralTreeRegressor(**budget),
        "boosting": HistGradientBoostingRegressor(
            monotonic_cst=[trends.get(k, 0) for k in range(X.shape[1])]
        ),
        "linear": LinearRegression(),
    }
    NeuralTreeRegressor(generations=3).fit(X, y)  # loads the kernels
    rows = []
    for method, model in models.items():
        started = time.process_time()
        model.fit(X, y)
        seconds = time.process_time() - started
        rows.append((name, method, 1 - model.score(X_test, y_test), seconds, broken(model, X, trends)))
    return pd.DataFrame(rows, columns=["table", "method", "error", "seconds", "broken"])


def main():
    parser = options(__doc__, seeds=3)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--generations", type=int, help="without it the search stops by itself")
    args = parser.parse_args()
    jobs = [(name, seed, args) for name in TRENDS for seed in range(args.seeds)]
    found = pd.concat(in_processes(measure, jobs, args.jobs))
    for name in "broken", "seconds", "error":
        means = found.pivot_table(name, "table", "method", sort=False)
        print(markdown([name, *means], means.itertuples()), end="\n\n")
    print(against_peers(means, "constrained"))


if __name__ == "__main__":
    main()
