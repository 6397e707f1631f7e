"""Templates against the certified results of NIST's 27 nonlinear regression problems.

python benchmarks/nist.py FOLDER [--seeds 5] [--jobs 1]

FOLDER holds the .dat files of NIST's Statistical Reference Datasets for nonlinear regression, which lmfit's
source also has, under NIST_STRD. Their starting values are not read.
"""

import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from contests import options
from peers import in_processes

from ntdeap import NeuralTreeRegressor


def read(path):
    """The formula, the rows, the certified residual sum, and the certified standard errors."""
    text = path.read_text()
    left, right = re.search(
        r"(log\[y\]|y)\s*=(.*?)\+\s*e\s", text[text.index("Model:") :], re.DOTALL
    ).groups()
    y, *columns = np.loadtxt(path, skiprows=60).T
    X = pd.DataFrame(dict(zip(["x1", "x2"] if columns[1:] else ["x"], columns, strict=True)))
    errors = [float(line.split()[-1]) for line in re.findall(r"^\s*b\d+ =.*", text, re.MULTILINE)]
    squares = float(re.search(r"Sum of Squares:\s*(\S+)", text)[1])
    return right, X, y if left == "y" else np.log(y), squares, errors


def digits(found, certified):
    return -np.log10(np.abs(np.divide(found, certified) - 1).max() + 1e-11)


def seconds_for_1000_rows(template, X, regressor):
    """On rows drawn within the problem's ranges, with noise of a hundredth of the spread."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.uniform(X.min(), X.max(), (1000, X.shape[1])), columns=X.columns)
    y = regressor.predict(rows)
    y += random.normal(0, y.std() / 100, len(y))
    started = time.process_time()
    NeuralTreeRegressor(template=template).fit(rows, y)
    return time.process_time() - started


def measure(job):
    """The digits of the residual sum for each seed, those of the standard errors, and the time."""
    path, seeds = job
    warnings.filterwarnings("ignore", "A twin|The rows do not determine")
    template, X, y, squares, errors = read(path)
    fits = [NeuralTreeRegressor(template=template, random_state=seed).fit(X, y) for seed in range(seeds)]
    found = np.array([digits(((fit.predict(X) - y) ** 2).sum(), squares) for fit in fits])
    # Terms of one kind may change places, so the errors are compared in order of size.
    agreed = digits(np.sort(fits[0].constants_["std_error"]), np.sort(errors))
    return found, agreed, seconds_for_1000_rows(template, X, fits[0])


def main():
    parser = options(__doc__, seeds=5)
    parser.add_argument("folder", type=Path)
    args, reached, times = parser.parse_args(), [], []
    jobs = [(path, args.seeds) for path in sorted(args.folder.glob("*.dat"))]
    print("problem    seeds at 6 digits   digits of the sum   of the errors   CPU seconds, 1,000 rows")
    for (path, _), (found, agreed, seconds) in zip(jobs, in_processes(measure, jobs, args.jobs), strict=True):
        reached.append(found >= 6)
        times.append(seconds)
        print(f"{path.stem:10} {reached[-1].sum():17} {found[0]:19.1f} {agreed:15.1f} {seconds:24.3f}")
    print("problems at 6 digits, for each seed:", *np.sum(reached, axis=0))
    print(f"seconds for 1,000 rows: median {np.median(times):.3f}, most {max(times):.3f}")


if __name__ == "__main__":
    main()
