"""How many known laws the default search gives back, from 1,000 rows, on one thread, in at most 10 s.

    python benchmarks/laws.py LAWS --out runs.jsonl [--noise 0.01] [--part 0::3] [--jobs 2]

LAWS is `benchmarks/textbook_laws.txt`, or a JSON list of {"name", "formula", "ranges"}, such as the 120
Feynman laws of Udrescu and Tegmark. Noise is SRBench's: Gaussian, with a deviation of the level times the
target's RMS. Runs that the results file holds are not repeated. `law_peers.py` adds the peers' runs to that
file, and the report then covers them.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import sympy
import workloads
from law_checks import draw, expression_of, is_the_law, passes_srbench, read_laws, values_of

import ntdeap

N_ROWS, SECONDS = 1000, 10
load_kernels = cache(workloads.load_kernels)


def search(law, noise=0.0, seconds=SECONDS, seed=0, n_useless=0, by_sympy=False):
    random = np.random.default_rng(seed)
    X, y = draw(law, N_ROWS, random)
    y = y + random.normal(0, noise * np.sqrt(np.mean(y**2)), len(y))
    useless = random.uniform(1, 5, (len(y), n_useless)) - 3 * (np.arange(n_useless) % 2)
    names = [*law["ranges"], *(f"useless{k}" for k in range(n_useless))]
    load_kernels()
    started = time.process_time()
    problem = ntdeap.Problem(np.hstack([X, useless]), y, input_names=names, loss="auto")
    result = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=seed, max_time=seconds))
    spent = time.process_time() - started
    return {
        "name": law["name"],
        "tool": "ntdeap",
        "found": is_the_law(result.best, law, noise > 0, n_useless),
        "srbench": by_sympy and passes_srbench(ntdeap.to_sympy(result.model), law),
        "seconds": spent,
        "formula": ntdeap.formula(result.model, 4),
        "stop": f"{result.stop_reason} {len(result.logbook)}",
    }


def search_solved(law, seconds=SECONDS, seed=0):
    """The target changes places with the last input in which the law is monotonic, and if there is one, that
    stands in it only once. The answer is found if it is exact on other rows, and has at most two constants
    more than the law has numbers."""
    X, y = draw(law, 2 * N_ROWS, np.random.default_rng(seed))
    names, expression = list(law["ranges"]), expression_of(law)
    steps = (values_of(expression, law, X * (1 + 1e-6 * unit)) - y for unit in np.eye(len(names)))
    slopes = [step * column for step, column in zip(steps, X.T, strict=True)]
    columns = [k for k, slope in enumerate(slopes) if (slope > 0).all() or (slope < 0).all()]
    columns.sort(key=lambda k: expression.count(sympy.Symbol(names[k])) == 1)
    if not columns:
        return None
    target, X[:, columns[-1]], names[columns[-1]] = X[:, columns[-1]].copy(), y, "Y"
    load_kernels()
    started = time.process_time()
    problem = ntdeap.Problem(X[::2], target[::2], input_names=names, loss="auto")
    model = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=seed, max_time=seconds)).model
    misses = np.abs(model.predict(X[1::2]) - target[1::2]) / np.abs(target).mean()
    is_short = model.n_weights <= len(expression.atoms(sympy.Number)) + 2
    found = bool(is_short and np.quantile(misses, 0.99) < 1e-8)
    record = {"name": law["name"], "tool": "ntdeap", "found": found, "srbench": False}
    return record | {"seconds": time.process_time() - started, "formula": ntdeap.formula(model, 4)}


def run(job):
    law, args = job
    if args.solved:
        return search_solved(law, args.seconds, args.seed)
    return search(law, args.noise, args.seconds, args.seed, args.useless, args.sympy)


def report(runs):
    runs = pd.DataFrame(runs)
    for tool, own in runs.groupby("tool"):
        found = own[own.found]
        print(
            f"{tool}: {len(found)} of {len(own)} found ({own.found.mean():.1%}), in a median of "
            f"{found.seconds.median():.3g} s; by SRBench's test {own.srbench.mean():.1%}"
        )
    times = runs[runs.found].pivot(index="name", columns="tool", values="seconds")
    for peer in times.columns.drop("ntdeap"):
        both = times[["ntdeap", peer]].dropna()
        print(f"On the {len(both)} laws that both found, median seconds: {both.median().round(3).to_dict()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("laws", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--part", default="::", help="a slice of the laws, such as 0::3")
    parser.add_argument("--noise", type=float, default=0.0)
    parser.add_argument("--useless", type=int, default=0, help="inputs to add that the law does not read")
    parser.add_argument("--solved", action="store_true", help="solve each law for another of its variables")
    parser.add_argument("--seconds", type=float, default=SECONDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--no-sympy", dest="sympy", action="store_false", help="skip SRBench's slow test")
    args = parser.parse_args()
    laws = read_laws(args.laws)[slice(*(int(part) if part else None for part in args.part.split(":")))]
    runs = list(map(json.loads, args.out.read_text().splitlines())) if args.out.exists() else []
    done = {run["name"] for run in runs if run["tool"] == "ntdeap"}
    jobs = [(law, args) for law in laws if law["name"] not in done]
    for record in filter(None, peers.in_processes(run, jobs, args.jobs)):
        runs.append(record)
        with args.out.open("a") as file:
            print(json.dumps(record), file=file)
    report([run for run in runs if run["name"] in {law["name"] for law in laws}])


if __name__ == "__main__":
    main()
