"""Templates beside lmfit: CPU seconds, and the digits on which the two agree.

python benchmarks/templates.py [FOLDER] [--repeats 5]

lmfit starts from the true constants, and ntdeap from nothing. FOLDER holds tables and an `accepted.json` that
lists each one's `file`, `inputs`, `target` and `accepted` formula; there lmfit starts a twentieth off ours.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import lmfit
import numpy as np
import pandas as pd

from ntdeap import NeuralTreeRegressor

CURVES = {
    "a*x + b": [2, 1],
    "V*x/(K + x)": [5, 2],
    "A*exp(-k*x) + c": [4, 0.5, 1],
    "A*exp(-((x - m)/w)**2) + c": [4, 5, 1.5, 1],
    "A*exp(-a*x) + B*exp(-b*x)": [6, 2, 3, 0.2],
}


def by_lmfit(curve, y, start, **options):
    parameters = lmfit.create_params(**{f"p{k}": float(value) for k, value in enumerate(start)})
    found = lmfit.minimize(
        lambda p: curve(np.array(list(p.valuesdict().values()))) - y, parameters, **options
    )
    return np.array([(p.value, p.stderr) for p in found.params.values()], float)


def curve_of(template, names, table):
    columns = {name: column.to_numpy() for name, column in table.items()} | {"exp": np.exp, "log10": np.log10}
    code = compile(re.sub(r'"(\w+)=(\w+)"', r'(\1 == "\2")', template), "template", "eval")
    return lambda values: eval(code, columns | dict(zip(names, values, strict=True)))


def timed(function, repeats):
    """Its result, and its least CPU time."""
    times = []
    for _ in range(repeats):
        started, result = time.process_time(), function()
        times.append(time.process_time() - started)
    return result, min(times)


def compare(label, template, table, y, curve, start, repeats):
    ours, seconds = timed(lambda: NeuralTreeRegressor(template=template).fit(table, y).constants_, repeats)
    line = f"{label:44} {seconds:8.3f}"
    if curve:
        others = timed(lambda: by_lmfit(curve, y, start), repeats)[1]
        theirs = by_lmfit(curve, y, start, ftol=1e-14, xtol=1e-14, epsfcn=1e-15)  # its defaults stop sooner
        line += f" {others:8.3f}" + "".join(
            f"{d:8.1f}" for d in -np.log10(abs(ours / theirs - 1).max() + 1e-12)
        )
    print(line)


def experiments(count, random, repeats):
    group, x = np.arange(count).repeat(12), np.tile(np.linspace(0.5, 10, 12), count)
    truth = np.concatenate([random.uniform(5, 15, count), random.uniform(0.2, 0.8, count), [1]])

    def curve(p):
        return p[group] * (1 - np.exp(-p[count + group] * x)) + p[-1]

    table, y = pd.DataFrame({"g": group, "x": x}), curve(truth) + random.normal(0, 0.1, len(x))
    template = "A[g]*(1 - exp(-k[g]*x)) + c"
    compare(f"{template}, {count:,} groups", template, table, y, count <= 100 and curve, truth, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=5)
    args, random = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore")
    print(f"{'':44} {'ntdeap':>8} {'lmfit':>8}  values  errors")
    for template, truth in CURVES.items():
        table = pd.DataFrame({"x": random.uniform(0, 10, 1000)})
        curve = curve_of(template, dict.fromkeys(re.findall(r"\b[^\Wx\d]\b", template)), table)
        y = curve(truth) + random.normal(0, 0.05, 1000)
        compare(f"{template}, 1,000 rows", template, table, y, curve, truth, args.repeats)
    for count in 100, 1000:
        experiments(count, random, min(args.repeats, 2))
    for case in json.loads((args.folder / "accepted.json").read_text()) if args.folder else ():
        table, template = pd.read_csv(args.folder / case["file"]), case["accepted"]
        X, y = table[case["inputs"]], table[case["target"]].to_numpy()
        found = NeuralTreeRegressor(template=template).fit(X, y).constants_["value"]
        compare(case["file"], template, X, y, curve_of(template, found.index, X), 1.05 * found, 1)


if __name__ == "__main__":
    main()
