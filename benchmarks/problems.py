"""The default search on the papers' series, beside a linear model: median test MSE over seeds.

python benchmarks/problems.py [--seconds 3] [--seeds 9] [--jobs 1]
"""

import numpy as np
import peers
from contests import options

import ntdeap

NAMES = ["mackey-glass", "mackey-glass-85", "laser"]


def search(name, seed, seconds, preset="default"):
    """Without `seconds`, the preset's own budget applies."""
    return ntdeap.evolve(ntdeap.make_toolbox(ntdeap.load_problem(name), preset, seed=seed), max_time=seconds)


def run(job):
    return search(*job).test_error


def linear_error(name):
    problem = ntdeap.load_problem(name)
    return np.mean((peers.linear(problem.X, problem.y)(problem.X_test) - problem.y_test) ** 2)


if __name__ == "__main__":
    parser = options(__doc__, seeds=9)
    parser.add_argument("--seconds", type=float, default=3)
    args, rows = parser.parse_args(), []
    jobs = [(name, seed, args.seconds) for name in NAMES for seed in range(args.seeds)]
    found = np.reshape(list(peers.in_processes(run, jobs, args.jobs)), (len(NAMES), -1))
    for name, errors in zip(NAMES, found, strict=True):
        rows.append([f"`{name}`", np.median(errors), errors.min(), errors.max(), linear_error(name)])
    print(peers.markdown(["Problem", "Median", "Best", "Worst", "Linear"], rows))
