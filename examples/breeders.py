"""Breeders: run one alone, change its odds, add an edit, borrow it, or write another."""

import random

import numpy as np
from deap import algorithms, tools

import ntdeap
from ntdeap import NeuralTree, pi, sigma

X = np.random.default_rng(0).uniform(0.5, 3, (200, 3))
problem = ntdeap.Problem(X, X[:, 0] * X[:, 1] / (1 + X[:, 2] ** 2))


def laws_alone():
    """With no waves, and with one more edit: a Lorentzian factor."""
    toolbox = ntdeap.make_toolbox(problem, seed=0, breeders=["laws"])
    laws = toolbox.breeders["laws"]

    def lorentzian(tree):
        square = toolbox.rng.choice(toolbox.pset.inputs).replace(exponent=2)
        return (NeuralTree([tree[0], *pi(tree[1:], sigma(square, bias=1.0, free_bias=False, exponent=-1))]),)

    next(edit for edit in laws.edits if edit.name == "add_wave").odds = 0
    laws.edits.append(ntdeap.Edit("lorentzian", lorentzian, odds=0.2))
    return ntdeap.evolve(toolbox, generations=20).best


def laws_in_a_stock_loop():
    toolbox = ntdeap.make_toolbox(problem, seed=0)
    laws = toolbox.breeders["laws"]
    toolbox.register("mutate", lambda tree: laws.local_search(*laws.grow(tree)))
    toolbox.register("select", tools.selBest)
    founders = [laws.local_search(tree)[0] for tree in laws.founders()]
    random.seed(0)
    population, _ = algorithms.eaMuPlusLambda(
        founders, toolbox, 10, 40, cxpb=0, mutpb=1, ngen=8, verbose=False
    )
    return population[0]


class Polynomials(ntdeap.Breeder):
    """Sums of products of inputs."""

    def __init__(self, toolbox):
        super().__init__(toolbox)
        self.edits = [ntdeap.Edit("add_product", self.add_product)]

    def founders(self):
        return [NeuralTree([self.toolbox.pset.output, *sigma(bias=0.0)])]

    def population(self, n):
        return []

    def add_product(self, tree):
        leaves = self.rng.choices(self.toolbox.pset.inputs, k=self.rng.randint(1, 3))
        product = pi(*(leaf.replace(free_weight=False) for leaf in leaves), weight=0.01)
        return self.simplify(NeuralTree([tree[0], *sigma(tree[1:], product)]))


def own_breeder():
    toolbox = ntdeap.make_toolbox(problem, seed=0, max_weights=8, mutation_rate=0)
    toolbox.breeders = {"polynomials": Polynomials(toolbox)}
    return ntdeap.evolve(toolbox, 30, generations=12).best


if __name__ == "__main__":
    for search in laws_alone, laws_in_a_stock_loop, own_breeder:
        print(f"{search.__name__}: {ntdeap.formula(search(), digits=3)}")
