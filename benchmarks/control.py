"""Controllers evolved on our own dynamics, and judged in gymnasium over 100 episodes that they never saw.

python benchmarks/control.py [--seeds 5] [--evaluations 30000] [--preset default] [--jobs 1]

`linear` is the median return of the same search held to sums of the inputs, for 10,000 evaluations.
"""

import time

import numpy as np
from contests import options
from episodes import TASKS, mean_return
from peers import in_processes, markdown

import ntdeap
from ntdeap.search.linear_search import best_linear


def scalar_call(tree, n_inputs, n_calls=200_000):
    """Microseconds of CPU time for one call from Python."""
    f, inputs, started = ntdeap.TreeFunction(tree, n_inputs), [0.1] * n_inputs, time.process_time()
    for _ in range(n_calls):
        f(*inputs)
    return (time.process_time() - started) / n_calls * 1e6


def measure(job):
    task, seed, args = job
    problem = ntdeap.load_problem(task)
    linear = mean_return(task, best_linear(problem, seed).best)
    started = time.process_time()
    toolbox = ntdeap.make_toolbox(problem, args.preset, seed=seed)
    tree = ntdeap.evolve(toolbox, max_evaluations=args.evaluations).best
    seconds = time.process_time() - started
    return mean_return(task, tree), linear, tree.n_weights, seconds, scalar_call(tree, problem.n_inputs)


def main():
    parser = options(__doc__, seeds=5)
    parser.add_argument("--evaluations", type=int, default=30_000)
    parser.add_argument("--preset", default="default")
    args, rows = parser.parse_args(), []
    jobs = [(task, seed, args) for task in TASKS for seed in range(args.seeds)]
    found = np.reshape(list(in_processes(measure, jobs, args.jobs)), (len(TASKS), args.seeds, -1))
    for (task, (_, _, passing)), runs in zip(TASKS.items(), found, strict=True):
        returns, linear, *costs = runs.T
        passed = f"{np.sum(returns >= passing)}/{args.seeds}"
        rows.append([task, passed, np.median(returns), min(returns), np.median(linear), *map(max, costs)])
    header = ["task", "passed", "median return", "worst", "linear", "most weights", "most CPU s", "µs a call"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
