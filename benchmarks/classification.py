"""Test log loss of ntdeap, logistic regression and LightGBM on every CSV file in a folder.

    python benchmarks/classification.py FOLDER [--max-time 10] [--max-weights 60] [--seeds 3] [--jobs 1]

The target is the last column unless `--target` names one. Each seed makes its own stratified 75/25 split.
Every tool gets the same inputs and one thread, and the peers tune themselves on the training rows alone.
A table's figure is the median over seeds. Losses below 0.01 count as 0.01.

The documented tables are public. The UCI Machine Learning Repository has banknote (Lohweg), ionosphere
(Sigillito and others), vehicle (Siebert) and segment (UMass Vision Group). PMLB has the last two as well, and
phoneme (Van Cappel, the ELENA project) and pima (Smith and others).
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from contests import against_peers, options
from peers import FLOOR, boosted, in_processes, logistic, markdown
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from ntdeap import NeuralTreeClassifier
from ntdeap.estimators.splits import split_at_random
from ntdeap.tables import encode, learn_rules, read_table
from ntdeap.tables.targets import read_classes


def measure(job):
    path, seed, args = job
    table = read_table(path)
    target = table.names[table.position(args.target) if args.target else -1]
    y, classes = read_classes(table, target)
    rows = np.flatnonzero(y >= 0)
    (held,) = split_at_random(np.arange(len(rows)), y[rows], seed, 0.25).folds
    train, test = rows[~held], rows[held]
    rules, _ = learn_rules(table, [name for name in table.names if name != target], train)
    X = encode(table, rules)
    folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(train, y[train]))
    ours = NeuralTreeClassifier(max_time=args.max_time, max_weights=args.max_weights, random_state=seed)
    clone(ours).set_params(max_time=None, generations=1).fit(X[train], y[train])  # compiles the kernels
    fits = {
        "ntdeap": ours.fit,
        "logistic": partial(logistic, folds=folds),
        "LightGBM": partial(boosted, folds=folds),
    }
    runs = []
    for method, fit in fits.items():
        started = time.perf_counter()
        model = fit(X[train], y[train])
        seconds = time.perf_counter() - started
        loss = max(FLOOR, log_loss(y[test], model.predict_proba(X[test]), labels=range(len(classes))))
        runs.append((path.stem, len(classes), ours.n_weights_, method, loss, seconds))
    return pd.DataFrame(runs, columns=["table", "classes", "weights", "method", "loss", "seconds"])


def main():
    parser = options(__doc__, seeds=3)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target")
    parser.add_argument("--max-time", type=float, default=10)
    parser.add_argument("--max-weights", type=int, default=60)
    args = parser.parse_args()
    paths = sorted(args.folder.glob("*.csv"))
    if not paths:
        parser.error(f"there is no CSV file in {args.folder}")
    jobs = [(path, seed, args) for path in paths for seed in range(args.seeds)]
    runs = pd.concat(in_processes(measure, jobs, args.jobs))
    losses = runs.pivot_table("loss", "table", "method", "median", sort=False)
    shown = losses.join(runs.groupby("table")[["classes", "weights"]].median())
    print(markdown(["Table", *shown], shown.itertuples()), against_peers(losses), sep="\n\n")
    seconds = runs.groupby("method").seconds.median()
    print("\nMedian seconds, with tuning:", ", ".join(f"{k} {v:.2g}" for k, v in seconds.items()))


if __name__ == "__main__":
    main()
