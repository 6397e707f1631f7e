"""Evolve a small tree on the laser record and draw it into docs/images/, under the current folder."""

from pathlib import Path

import matplotlib.pyplot as plt

import ntdeap
from ntdeap import plots

problem = ntdeap.load_problem("laser", lags=8, step=1, n_train=1000, n_test=1000)
result = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=0, max_weights=12), generations=20)
print(ntdeap.formula(result.model))

figure = plt.figure(figsize=(9, 5.6))
tree = figure.add_axes((0.02, 0.55, 0.96, 0.44))
front, test = figure.add_axes((0.1, 0.09, 0.45, 0.39)), figure.add_axes((0.62, 0.09, 0.33, 0.39))
plots.plot_tree(result.model, ax=tree)
plots.plot_front(result, ax=front)
plots.plot_predictions(result.model, problem.X_test, problem.y_test, ax=test)

path = Path("docs/images/laser.png")
path.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(path, dpi=110)
