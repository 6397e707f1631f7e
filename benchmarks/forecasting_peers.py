"""The forecasting peers. Each takes a task and returns forecasts of shape (origins, steps)."""

import warnings
from itertools import product

import numpy as np
from peers import operon


def outcomes(task, origins):
    return task.x[origins[:, None] + np.arange(task.horizon)]


def windows(task, rows):
    """Lags 1 to `task.lags` of the series, and then of its outside input."""
    past = rows[:, None] - np.arange(1, task.lags + 1)
    return np.hstack([column[past] for column in (task.x, task.u) if column is not None])


def tamed(forecasts, task):
    """Kept within one range of the training values, so that a peer's one runaway does not swamp the rest."""
    seen = task.x[: task.n_train]
    return np.nan_to_num(forecasts, nan=seen.mean()).clip(
        seen.min() - np.ptp(seen), seen.max() + np.ptp(seen)
    )


def recursively(predict, task, origins):
    own, paths = windows(task, origins)[:, : task.lags], []
    for step in range(task.horizon):
        rows = np.hstack([own, windows(task, origins + step)[:, task.lags :]])
        paths.append(tamed(predict(rows), task))
        own = np.column_stack([paths[-1], own[:, :-1]])
    return np.column_stack(paths)


def tuned(forecast, task, settings):
    """Forecasts with the setting that does best on the last fifth of the training part."""
    early = task._replace(x=task.x[: task.n_train], n_train=int(0.8 * task.n_train))
    actual = outcomes(early, early.origins)
    errors = [np.mean((forecast(early, *setting) - actual) ** 2) for setting in settings]
    return forecast(task, *settings[int(np.nanargmin(errors))])


def training_rows(task):
    rows = np.arange(task.lags, task.n_train)
    return windows(task, rows), task.x[rows]


def autoregression(task):
    """Least squares with a constant, of the order that AIC prefers."""
    X, y = training_rows(task)

    def fit(order):
        used = np.arange(X.shape[1]) % task.lags < order
        design = np.column_stack([X[:, used], np.ones(len(X))])
        weights = np.linalg.lstsq(design, y, rcond=None)[0]
        return len(y) * np.log(np.mean((design @ weights - y) ** 2)) + 2 * len(weights), used, weights

    _, used, weights = min(map(fit, range(1, task.lags + 1)), key=lambda found: found[0])
    return recursively(lambda rows: rows[:, used] @ weights[:-1] + weights[-1], task, task.origins)


def operon_on_lags(task, seconds, seed, functions):
    return recursively(operon(*training_rows(task), seconds, seed, functions), task, task.origins)


def narx(task):
    """FROLS on standardised values, with the degree and the number of terms tuned."""
    n_lags = task.lags * (1 + (task.u is not None))
    degrees = (1, 2, 3) if n_lags <= 12 else (1, 2)
    sizes = [
        (degree, size)
        for degree, size in product(degrees, (3, 5, 10, 20, 40))
        if degree > 1 or size <= n_lags
    ]
    return tuned(_narx, task, sizes)


def _narx(task, degree, n_terms):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    columns = [column[: task.n_train, None] for column in (task.x, task.u) if column is not None]
    centres, scales = np.mean(columns, axis=(1, 2)), np.std(columns, axis=(1, 2))
    y, *u = (
        (column - centre) / scale for column, centre, scale in zip(columns, centres, scales, strict=True)
    )
    settings = {
        "ylag": task.lags,
        "xlag": task.lags,
        "model_type": "NARMAX" if u else "NAR",
        "n_terms": n_terms,
    }
    model = FROLS(
        order_selection=False, estimator=LeastSquares(), basis_function=Polynomial(degree), **settings
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(X=u[0] if u else None, y=y)
    # Its own predict runs one origin at a time. A code is 1000 × the variable + the lag, or 0 for no factor.
    codes = model.final_model
    places = np.where(codes > 0, (codes // 1000 - 1) * task.lags + codes % 1000 - 1, -1)

    def predict(rows):
        scaled = (rows - centres.repeat(task.lags)) / scales.repeat(task.lags)
        factors = np.column_stack([scaled, np.ones(len(rows))])[:, places]
        return factors.prod(axis=2) @ model.theta[:, 0] * scales[0] + centres[0]

    return recursively(predict, task, task.origins)


def echo_state(task, seed):
    """300 units, with the leak, the spectral radius, the input's scale and the ridge penalty tuned."""
    grid = list(product((0.3, 1.0), (0.6, 1.0), (0.1, 0.5), (1e-8, 1e-4, 1e-1)))
    reservoirs = {}

    def forecast(part, leak, radius, scale, ridge):
        if (leak, radius, scale) not in reservoirs:
            reservoirs[leak, radius, scale] = _reservoir(task, seed, leak, radius, scale)
        return _read_out(part, *reservoirs[leak, radius, scale], ridge)

    return tuned(forecast, task, grid)


def _reservoir(task, seed, leak, radius, scale):
    from reservoirpy.nodes import Reservoir

    columns = np.column_stack([column for column in (task.x, task.u) if column is not None])
    centres, scales = columns[: task.n_train].mean(axis=0), columns[: task.n_train].std(axis=0)
    inputs, bias = (columns - centres) / scales, np.random.default_rng(seed).uniform(-0.5, 0.5, 300)
    settings = {"lr": leak, "sr": radius, "input_scaling": scale, "input_connectivity": 1.0, "bias": bias}
    reservoir = Reservoir(300, rc_connectivity=0.03, seed=seed, **settings)
    return reservoir, inputs, reservoir.run(inputs), centres[0], scales[0]


def _read_out(task, reservoir, inputs, states, centre, scale, ridge):
    """reservoirpy fits; its update rule is applied here to all the origins at once."""
    from reservoirpy.nodes import Ridge

    origins, rows, paths = task.origins, np.arange(min(50, task.n_train // 10), task.n_train - 1), []
    readout = Ridge(ridge=ridge).fit(np.hstack([states, inputs])[rows], inputs[rows + 1, :1])
    state, fed = states[origins - 1], inputs[origins - 1]
    for step in range(task.horizon):
        paths.append((np.hstack([state, fed]) @ readout.Wout + readout.bias)[:, 0])
        fed = np.column_stack([paths[-1], inputs[origins + step, 1:]])
        net = (reservoir.W @ state.T + reservoir.Win @ fed.T).T + reservoir.bias
        state = (1 - reservoir.lr) * state + reservoir.lr * np.tanh(net)
    return tamed(np.column_stack(paths) * scale + centre, task)
