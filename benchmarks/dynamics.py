"""Differential equations on ODEBench (d'Ascoli et al. 2024), beside PySINDy.

    python benchmarks/dynamics.py odebench.json [--systems odd|even|all|1,2,3] [--only ntdeap] [--out FILE]

A system is fitted to its first trajectory. It passes if the integrated model has a variance-weighted R² over
0.9 against the clean trajectory, from the same start (reconstruction) or from the second (generalisation).
"""

import argparse
import itertools
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import odeint

import ntdeap

TIMES = np.linspace(0, 10, 512)
CONDITIONS = {"clean": (0.0, 0.0), "noisy": (0.05, 0.0), "sparse": (0.05, 0.5)}  # noise, and rows dropped


def flow(rates, start, times=TIMES, tolerance=1e-8, steps=500):
    path, said = odeint(
        lambda x, _: rates(x),
        start,
        times,
        rtol=tolerance,
        atol=tolerance / 100,
        mxstep=steps,
        full_output=True,
    )
    return path if said["message"].startswith("Integration successful") else np.full_like(path, np.nan)


def r2(truth, path):
    return float(
        np.nan_to_num(1 - np.square(truth - path).sum() / np.square(truth - truth.mean(0)).sum(), nan=-1)
    )


def fit_ntdeap(run):
    dynamics = ntdeap.NeuralTreeDynamics(max_time=10).fit(run)
    function = ntdeap.TreeFunction(dynamics.model_.tree, len(dynamics.model_.input_names))
    if len(dynamics.model_.input_names) > run.shape[1]:  # a second order, whose start the test does not give
        return lambda x: x * np.nan, dynamics.formula(4).splitlines()
    return lambda x: np.atleast_1d(function(*x.tolist())), dynamics.formula(4).splitlines()


def fit_pysindy(run):
    """The weak form and smoothed differences, three libraries, a range of thresholds, and ensembles.

    Of all those it takes the model whose own trajectory has the least BIC on the measured rows.
    """
    import pysindy

    values = np.column_stack([np.interp(TIMES, run.index, run[name]) for name in run])
    scale, best = np.abs(run.to_numpy()) + 0.05 * run.abs().mean().to_numpy(), None
    libraries = [lambda degree=degree: pysindy.PolynomialLibrary(degree) for degree in (2, 3)]
    libraries.append(
        lambda: (
            pysindy.PolynomialLibrary(1)
            + pysindy.FourierLibrary()
            + pysindy.PolynomialLibrary(
                2, interaction_only=False, include_bias=False, include_interaction=False
            )
        )
    )
    for make, is_weak in itertools.product(libraries, (True, False)):
        library = make().fit(values)
        names = library.get_feature_names(list(run))
        terms = [sympy.sympify(name.replace("^", "**").replace(" ", "*")) for name in names]
        features = sympy.lambdify([sympy.symbols(list(run))], terms, "math")
        if is_weak:
            weak = pysindy.WeakPDELibrary(
                function_library=make(), spatiotemporal_grid=TIMES, K=200, H_xt=0.25
            )
            columns = np.asarray(weak.fit_transform(values))
            rates = np.asarray(weak.convert_u_dot_integral(values))
        else:
            is_clean = np.abs(np.diff(values, 4, axis=0)).mean() < 1e-2 * values.std()
            rates = (pysindy.FiniteDifference(4) if is_clean else pysindy.SmoothedFiniteDifference())(
                values, TIMES
            )
            columns = np.asarray(library.transform(values))
        seen = set()
        for threshold, bagged in itertools.product(np.geomspace(1e-3, 3, 12), (False, True)):
            optimizer = pysindy.STLSQ(threshold, alpha=1e-6)
            optimizer = (
                pysindy.EnsembleOptimizer(optimizer, bagging=True, n_models=10) if bagged else optimizer
            )
            weights = np.atleast_2d(optimizer.fit(columns, np.asarray(rates)).coef_)
            if (support := (weights != 0).tobytes()) in seen:
                continue
            seen.add(support)

            def model(x, weights=weights, features=features):
                return weights @ features(x.tolist()) if np.abs(x).max() < 1e9 else x * np.nan

            start = (
                values[0] if not is_weak else values[:3].mean(axis=0) * 4 / 3 - values[3:6].mean(axis=0) / 3
            )
            misses = min(
                np.nan_to_num(
                    np.mean(np.square((flow(model, x, run.index, 1e-6, 100) - run.to_numpy()) / scale)),
                    nan=np.inf,
                )
                for x in (run.to_numpy()[0], start)
            )
            bic = run.size * np.log(misses + 1e-12) + np.count_nonzero(weights) * np.log(run.size)
            if best is None or bic < best[0]:
                best = (
                    bic,
                    model,
                    [f"d = {sympy.N(sympy.Matrix(terms).dot(row.tolist()), 4)}" for row in weights],
                )
    return best[1:]


def is_true(found, sides):
    """Whether the rates have the true terms: the same once multiplied out, but for their numbers."""

    def shape(term):
        if not term.free_symbols:
            return ()
        if term.is_Add:
            return "+", frozenset(map(shape, term.args))
        if term.is_Mul:
            factors = frozenset(map(shape, term.args)) - {()}
            return next(iter(factors)) if len(factors) == 1 else ("*", factors)
        if term.is_Pow:
            return shape(term.base), round(float(term.exp), 1) if term.exp.is_number else shape(term.exp)
        return (term.func.__name__, *map(shape, term.args)) if term.args else term

    def shapes(text):
        rate = sympy.sympify(text)
        forms = (
            sympy.expand_mul(sympy.expand_multinomial(rate), deep=False),
            sympy.expand(rate, power_exp=False),
        )
        return {shape(form) for form in forms}

    return len(found) == len(sides) and all(
        shapes(line.partition("=")[2]) & shapes(side) for line, side in zip(found, sides, strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--systems", default="all")
    parser.add_argument("--conditions", default=",".join(CONDITIONS))
    parser.add_argument("--only", default="ntdeap,pysindy")
    parser.add_argument("--seed", type=int, default=0, help="of the noise")
    parser.add_argument("--out", help="each result is added to this file, and those in it are not run again")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    systems = json.loads(Path(args.file).read_text())
    named = {"all": systems, "odd": systems[::2], "even": systems[1::2]}
    systems = named.get(args.systems) or [systems[int(k) - 1] for k in args.systems.split(",")]
    out = Path(args.out) if args.out else None
    rows = [json.loads(line) for line in out.read_text().splitlines()] if out and out.exists() else []
    for condition, system, method in itertools.product(
        args.conditions.split(","), systems, args.only.split(",")
    ):
        row = {"method": method, "condition": condition, "id": system["id"]}
        if any(row.items() <= old.items() for old in rows):
            continue
        names = [f"x_{k}" for k in range(system["dimension"])]
        true = sympy.lambdify([sympy.symbols(names)], sympy.sympify(system["rhs"]))
        paths = [flow(true, start, TIMES, 1e-10, 10_000) for start in system["initial_conditions"]]
        random, (noise, dropped) = np.random.default_rng([args.seed, system["id"]]), CONDITIONS[condition]
        run = pd.DataFrame(paths[0] * (1 + noise * random.normal(size=paths[0].shape)), TIMES, names)
        run = run.iloc[np.sort(random.permutation(len(run))[: round(len(run) * (1 - dropped))])]
        began = time.process_time()
        rates, found = {"ntdeap": fit_ntdeap, "pysindy": fit_pysindy}[method](run)
        row["seconds"] = round(time.process_time() - began, 1)
        for test, path in zip(("reconstruction", "generalisation"), paths, strict=True):
            row[test] = r2(path, flow(rates, path[0])) > 0.9
        rows.append(row | {"true": is_true(found, system["rhs"]), "found": found})
        print(*rows[-1].values(), flush=True)
        if out:
            out.write_text("".join(json.dumps(each) + "\n" for each in rows))
    table = pd.DataFrame(rows).assign(half=lambda rows: np.where(rows["id"] % 2, "odd", "even"))
    figures = ["reconstruction", "generalisation", "true", "seconds"]
    for keys in ["method", "condition", "half"], ["method", "condition"]:
        print(table.groupby(keys)[figures].mean().round(2))


if __name__ == "__main__":
    main()
