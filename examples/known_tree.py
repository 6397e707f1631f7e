"""Fit the weights of a tree written by hand, then let a search find the term that it lacks."""

import numpy as np

import ntdeap
from ntdeap import Input, NeuralTree, pi, sigma

X = np.random.default_rng(0).uniform(-2, 2, (300, 4))
problem = ntdeap.Problem(X, 3 * np.tanh(1.5 * X[:, 0]) - 2 * X[:, 1] * X[:, 2] + 0.5 * X[:, 3])

guess = NeuralTree.of(sigma(sigma(Input(0), activation="tanh", weight=1.0), pi(Input(1), Input(2))))
fitted = ntdeap.refit(guess, problem)
print("refitted:", ntdeap.formula(fitted))

result = ntdeap.evolve(
    ntdeap.make_toolbox(problem, seed=0, activations=["tanh"]), generations=20, start=[fitted]
)
print("evolved: ", ntdeap.formula(result.model))
