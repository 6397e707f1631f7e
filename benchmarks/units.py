"""How many known laws the default search gives back when it is told the units, in at most 10 s in all.

    python benchmarks/units.py LAWS UNITS --out runs.jsonl [--noise 0.01] [--part 0::3]

LAWS, the rows and the noise are as for `laws.py`. UNITS is a JSON list of {"name", "base", "units",
"target_units"}, in which a unit is a list of the exponents of the base units. Runs that the results file
holds are not repeated.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from law_checks import draw, is_the_law, passes_srbench, read_laws
from laws import N_ROWS, SECONDS, report
from workloads import load_kernels

import ntdeap
from ntdeap.algebra.dimensions import parse_units
from ntdeap.knowledge.dimensionless import UnitSearch

TARGET = "target"


def units_in(entry):
    exponents = entry["units"] | {TARGET: entry["target_units"]}
    factors = {name: zip(entry["base"], powers, strict=True) for name, powers in exponents.items()}
    return parse_units({name: "*".join(f"{u}**{p}" for u, p in own if p) for name, own in factors.items()})


def search(law, units, noise=0.0, seconds=SECONDS, seed=0):
    def capped(problem, share, steer, **options):
        left = max(started + seconds - time.process_time(), 1e-3)
        toolbox = ntdeap.make_toolbox(problem, seed=seed, max_time=min(share * seconds, left))
        if steer:
            steer(toolbox)
        return ntdeap.evolve(toolbox, **options)

    random = np.random.default_rng(seed)
    X, y = draw(law, N_ROWS, random)
    y = y + random.normal(0, noise * np.sqrt(np.mean(y**2)), len(y))
    load_kernels()
    started = time.process_time()
    problem = ntdeap.Problem(X, y, input_names=list(law["ranges"]), output_names=[TARGET], loss="auto")
    model = UnitSearch(capped, units)(problem, 1.0, None).model
    return {
        "name": law["name"],
        "tool": "ntdeap",
        "seconds": time.process_time() - started,
        "found": is_the_law(model.tree, law, noise > 0),
        "srbench": passes_srbench(ntdeap.to_sympy(model), law),
        "formula": ntdeap.formula(model, 4),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("laws", type=Path)
    parser.add_argument("units", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--part", default="::", help="a slice of the laws, such as 0::3")
    parser.add_argument("--noise", type=float, default=0.0)
    parser.add_argument("--seconds", type=float, default=SECONDS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    laws = read_laws(args.laws)[slice(*(int(part) if part else None for part in args.part.split(":")))]
    entries = {entry["name"]: entry for entry in json.loads(args.units.read_text())}
    stored = map(json.loads, args.out.read_text().splitlines()) if args.out.exists() else ()
    runs = {run["name"]: run for run in stored}
    for law in laws:
        if (name := law["name"]) not in runs:
            runs[name] = search(law, units_in(entries[name]), args.noise, args.seconds, args.seed)
            with args.out.open("a") as file:
                print(json.dumps(runs[name]), file=file)
    report([runs[law["name"]] for law in laws])


if __name__ == "__main__":
    main()
