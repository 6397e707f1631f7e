"""Learn the Lorenz system from its x alone, forecast it, and continue later readings from a saved model."""

import tempfile
from pathlib import Path

from ntdeap import NeuralTreeForecaster, load_problem

problem = load_problem("lorenz", n_train=500, n_test=100)
series, later = problem.y, problem.y_test

forecaster = NeuralTreeForecaster(lags=3, horizon=5, max_weights=15, generations=25).fit(series)
print(forecaster.formula(digits=3))
print(forecaster.backtest_.round(3))
for row in zip(later, forecaster.predict(5), *forecaster.predict_interval(5), strict=False):
    print("actual {:7.3f}, forecast {:7.3f}, from {:7.3f} to {:7.3f}".format(*row))

with tempfile.TemporaryDirectory() as folder:
    forecaster.save(Path(folder) / "lorenz.json")
    print(NeuralTreeForecaster.load(Path(folder) / "lorenz.json").predict(5, history=later))
