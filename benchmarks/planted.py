"""How often the default search recovers a noise-free random tree of up to 15 weights among 20 inputs.

python benchmarks/planted.py [--runs 30] [--jobs 1]
"""

import time

import numpy as np
import pandas as pd
import peers
from contests import options

import ntdeap
from ntdeap import Input, NeuralTree, pi, sigma

N_INPUTS, N_ROWS = 20, 1000


def plant(seed):
    """A sum of linear terms, products, tanh units and gated tanh units, and a problem that it generates."""
    generator = np.random.default_rng(seed)

    def weight():
        return generator.choice([-1, 1]) * generator.uniform(0.5, 2)

    def inputs(most, least=1):
        return generator.choice(N_INPUTS, generator.integers(least, most + 1), replace=False).tolist()

    def factors(most, least):
        return [Input(k, free_weight=False) for k in inputs(most, least)]

    def curve(**link):
        leaves = (Input(k, weight()) for k in inputs(3))
        return sigma(*leaves, activation="tanh", bias=weight() / 3, **link)

    makers = [
        lambda: Input(inputs(1)[0], weight()),
        lambda: pi(*factors(3, 2), weight=weight()),
        lambda: curve(weight=weight()),
        lambda: pi(*factors(1, 1), curve(), weight=weight()),
    ]
    while True:
        terms = [makers[k]() for k in generator.integers(len(makers), size=generator.integers(2, 6))]
        tree = NeuralTree.of(sigma(*terms, bias=weight()))
        if 6 <= tree.n_weights <= 15:
            break
    X = generator.uniform(-2, 2, (2 * N_ROWS, N_INPUTS))
    y = ntdeap.TreeFunction(tree, N_INPUTS)(*X.T)
    return tree, ntdeap.Problem(X[:N_ROWS], y[:N_ROWS], X[N_ROWS:], y[N_ROWS:])


def measure(seed):
    """Our test MSE and a line's are divided by the variance."""
    tree, problem = plant(seed)
    started = time.process_time()
    result = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=seed))
    seconds = time.process_time() - started
    wanted = {node.index for node in tree if isinstance(node, Input)}
    linear = np.mean((peers.linear(problem.X, problem.y)(problem.X_test) - problem.y_test) ** 2)
    return {
        "found": result.test_error < 1e-10 and set(result.model.used_inputs) == wanted,
        "seconds": seconds,
        "error": result.test_error / problem.y_test.var(),
        "linear": linear / problem.y_test.var(),
        "stop": f"{result.stop_reason} {len(result.logbook)}",
        "formula": ntdeap.formula(result.model, 4),
        "truth": ntdeap.formula(tree, 4),
    }


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--runs", type=int, default=30)
    args = parser.parse_args()
    runs = pd.DataFrame(peers.in_processes(measure, range(args.runs), args.jobs))
    hits, seconds, ours, linear = runs.found, runs.seconds, runs.error, runs.linear
    print(f"recovered {hits.sum():.0f} of {args.runs}; a run took {np.median(seconds):.1f} CPU s (median)")
    print(f"test MSE ÷ variance: at worst {ours.max():.2g}; a linear model's median {np.median(linear):.2g}")
