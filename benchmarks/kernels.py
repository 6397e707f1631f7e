"""Evaluation rates of the same trees in ntdeap, Operon and DEAP's `gp.compile`, and the rate of BGA trials.

    python benchmarks/kernels.py [--activations tanh] [--avx2] [--rows 256 1000]

A rate is billions of node-rows a second on one thread, counting the nodes of the neural tree. ntdeap and
DEAP also sum the squared error; Operon's `EvaluateTrees` only writes the outputs. Times are CPU times.
Operon's wheel has no AVX-512 code, and `--avx2` holds ntdeap to the same instructions.
"""

import argparse
import os
import sys
from functools import partial

import numpy as np
import pyoperon as op
from deap import gp
from peers import markdown
from workloads import N_TREES, draw_trees, error_only_toolbox, seconds

import ntdeap
from ntdeap.engine import tasks
from ntdeap.engine.codec import Codec
from ntdeap.engine.sample import Sample
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evaluate import measure_trees
from ntdeap.kernels.trials import TrialRule
from ntdeap.trees import fold

N_TRIALS = 200
FUNCTIONS = {"tanh": "Tanh", "sine": "Sin", "cosine": "Cos", "exponential": "Exp", "logarithm": "Log"}
AVX2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": ""}


def trial_speed_up(rows, flats):
    """BGA trials that compute the changed paths, against the same trials computing the whole tree."""
    rule = TrialRule(N_TRIALS, N_TRIALS, 2.0, 16.0, 0.0)
    jobs = [
        partial(tasks.try_steps, rows, flats, range(len(flats)), variant)
        for variant in (rule._replace(most_stored=0), rule)
    ]
    whole_trees, paths = seconds(jobs)
    return whole_trees / paths


def as_operon(tree, hashes):
    """Node by node, with weights in the nodes and n-ary sums and products: Operon's shortest form."""

    def joined(node, parts):
        node.Arity = len(parts)
        return parts[0] if len(parts) == 1 else [*(n for part in reversed(parts) for n in part), node]

    def visit(node, children):
        if isinstance(node, ntdeap.Output):
            return children[0]
        if isinstance(node, ntdeap.Input):
            leaf = op.Node.Variable(node.weight)
            leaf.HashValue = hashes[node.index]
            return [leaf]
        terms = children if node.kind == "sigma" else [joined(op.Node.Mul(), children)]
        nodes = joined(op.Node.Add(), [*terms, [op.Node.Constant(node.bias)]])
        if node.activation != "identity":
            nodes.append(getattr(op.Node, FUNCTIONS[node.activation])())
        nodes[-1].Value = node.weight
        return nodes

    return op.Tree(fold(tree, visit)).UpdateNodes()


def tamed(tree):
    """Small links and a bias of 1 keep the net inputs near 1, where unbounded units stay finite."""
    links = (node.replace(weight=node.weight / 20) for node in tree[1:])
    return ntdeap.NeuralTree([tree[0], *(node.replace(bias=1.0) if node.arity else node for node in links)])


def measure(n_rows, activations):
    toolbox, X, y = error_only_toolbox(n_rows, activations)
    trees, evaluator = draw_trees(toolbox, N_TREES, 20, 60), toolbox.evaluator
    if {"identity", "exponential", "logarithm"} & set(activations):
        trees = list(map(tamed, trees))
    rows = evaluator.dataset.rows(evaluator.sample.view.n_blocks, evaluator.dispatcher.activations)
    flats = list(map(evaluator.codec.encode, trees))
    nodes, starts = pack(flats)

    table = np.asfortranarray(X, np.float32)
    dataset, outputs = op.Dataset(table), np.empty(N_TREES * n_rows, np.float32)
    hashes = [variable.Hash for variable in sorted(dataset.Variables, key=lambda variable: variable.Index)]
    theirs, columns = [as_operon(tree, hashes) for tree in trees], X.T.copy()

    def operon():
        op.EvaluateTrees(theirs, dataset, op.Range(0, n_rows), outputs, 1)

    def unseen():
        evaluator.codec = Codec(evaluator.codec.root, toolbox.problem.input_names)  # it remembers trees too
        with evaluator.serving(Sample(evaluator.dataset)):
            return toolbox.evaluate_all(trees)

    def deap():
        return [np.mean((gp.compile(tree, toolbox.pset)(*columns) - y) ** 2) for tree in trees]

    operon()
    np.testing.assert_allclose(np.ravel(unseen()), deap(), rtol=1e-5)
    np.testing.assert_allclose(((outputs.reshape(N_TREES, -1) - y) ** 2).mean(axis=1), deap(), rtol=1e-3)
    jobs = [lambda: measure_trees(rows, nodes, starts), unseen, operon, deap]
    kernel, whole, peer, plain = len(nodes) * n_rows / seconds(jobs) / 1e9
    count = 20 if n_rows <= 10_000 else 5
    large = list(map(evaluator.codec.encode, draw_trees(toolbox, count, 100, 300)))
    trials = [trial_speed_up(rows, some) for some in (flats[:count], large)]
    return [f"{n_rows:,}", kernel, whole, peer, plain, kernel / peer, whole / peer, *trials]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--activations", nargs="+", default=["tanh"], choices=["identity", *FUNCTIONS])
    parser.add_argument("--avx2", action="store_true", help="compile for AVX2, whatever else the CPU has")
    parser.add_argument("--rows", nargs="+", type=int, default=[256, 1000, 10_000, 100_000])
    args = parser.parse_args()
    if args.avx2 and not AVX2.items() <= os.environ.items():  # numba reads them when it is imported
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | AVX2)
    header = ["Rows", "Kernel", "`evaluate_all`", "Operon", "`gp.compile`", "Kernel ÷ Operon"]
    header += ["`evaluate_all` ÷ Operon", "BGA gain, 20–60 nodes", "BGA gain, 100–300 nodes"]
    print(markdown(header, [measure(n_rows, args.activations) for n_rows in args.rows]))
