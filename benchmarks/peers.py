"""The peers at their best known settings, and what the benchmarks share. Everything runs on one thread."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

FLOOR = 0.01  # below this log loss a table is solved, and ratios of losses are noise


def linear(X, y):
    from sklearn.linear_model import LinearRegression

    return LinearRegression().fit(X, y).predict


def lightgbm(X, y, seed):
    import lightgbm

    settings = {"learning_rate": 0.05, "min_child_samples": 10, "num_threads": 1, "seed": seed, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(X, y), 400).predict


def elastic_net(X, y, folds):
    """On standardised data, with the kind and the strength of its penalty set by cross-validation.

    With thousands of levels, the weakest penalties are slow to fit and far from the best. So the columns are
    kept sparse, and a path ends once its error has been more than 1% above its least for a decade.
    """
    from scipy.sparse import csc_array
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.linear_model import ElasticNet
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    columns = make_pipeline(FunctionTransformer(csc_array), StandardScaler(with_mean=False))
    columns = columns if np.count_nonzero(X) < X.size / 10 else StandardScaler()
    Z, z, trials = columns.fit_transform(X), (y - y.mean()) / y.std(), []
    for l1_ratio in 0.02, 0.5, 1:
        nets, path = [ElasticNet(l1_ratio=l1_ratio, tol=1e-3, warm_start=True) for _ in folds], []
        for alpha in np.logspace(1, -4, 21):
            misses = (
                net.set_params(alpha=alpha).fit(Z[train], z[train]).predict(Z[test]) - z[test]
                for net, (train, test) in zip(nets, folds, strict=True)
            )
            path.append(np.mean([np.mean(part**2) for part in misses]))
            trials.append((path[-1], alpha, l1_ratio))
            if min(path[-4:]) > 1.01 * min(path):
                break
    _, alpha, l1_ratio = min(trials)
    model = make_pipeline(columns, ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-3))
    return TransformedTargetRegressor(model, transformer=StandardScaler()).fit(X, y)


def logistic(X, y, folds, strengths=(0.01, 0.1, 1, 10, 100, 1000)):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000))
    grid = {"logisticregression__C": strengths}
    return GridSearchCV(model, grid, scoring="neg_log_loss", cv=folds).fit(X, y)


def boosted(X, y, folds, classes=True, leaves=(31,)):
    """LightGBM with its number of trees, and of leaves, set by cross-validation; a fixed number overfits."""
    import lightgbm

    settings = {"learning_rate": 0.05, "min_child_samples": 10, "n_jobs": 1, "verbose": -1}
    task = {"objective": "multiclass", "num_class": y.max() + 1} if y.max() > 1 else {"objective": "binary"}
    task, trials = task if classes else {"objective": "regression"}, []
    for n_leaves in leaves:
        stop, tried = lightgbm.early_stopping(50, verbose=False), settings | task | {"num_leaves": n_leaves}
        curves = lightgbm.cv(tried, lightgbm.Dataset(X, y), 2000, folds=folds, callbacks=[stop])
        losses = next(iter(curves.values()))
        trials.append((losses[-1], len(losses), n_leaves))
    _, n_trees, n_leaves = min(trials)
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    return kind(n_estimators=n_trees, num_leaves=n_leaves, **settings).fit(X, y)


def ebm(X, y, classes, seed):
    """An explainable boosting machine, which bags and stops early by itself."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if classes else ExplainableBoostingRegressor
    return kind(n_jobs=1, random_state=seed).fit(X, y)


def operon(X, y, seconds, seed, functions="sin"):
    """Operon with weight tuning on, which its defaults leave off, and standardised data."""
    from pyoperon.sklearn import SymbolicRegressor

    centres, scales = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    population = 500 if seconds >= 30 else 200
    model = SymbolicRegressor(
        allowed_symbols=f"add,sub,mul,aq,{functions},constant,variable",
        optimizer_iterations=5,
        objectives=["r2", "length"],
        population_size=population,
        pool_size=population,
        max_length=50,
        model_selection_criterion="bayesian_information_criterion",
        generations=10**8,
        max_evaluations=10**12,
        max_time=max(round(seconds), 1),
        n_threads=1,
        random_state=seed,
    ).fit((X - centres) / scales, (y - y.mean()) / y.std())
    return lambda rows: model.predict((rows - centres) / scales) * y.std() + y.mean()


def in_processes(function, jobs, n_processes):
    """Yield `function(job)` for each job in order, with one thread in each process."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(n_processes, context) as pool:
        yield from pool.map(_on_one_thread, [function] * len(jobs), jobs)


def _on_one_thread(function, job):
    with threadpool_limits(1):
        return function(job)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def markdown(header, rows):
    """A table with three significant digits."""

    def text(cell):
        return str(cell) if not isinstance(cell, float) else "" if np.isnan(cell) else f"{cell:.3g}"

    cells = [list(map(text, row)) for row in rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in [header, ["---"] * len(header), *cells])
