"""DEAP's own loop, with its crossover, our local search as the mutation, and two objectives."""

import operator
import random

from deap import algorithms, base, creator, gp, tools

import ntdeap

creator.create("ErrorAndSize", base.Fitness, weights=(-1.0, -1.0))
creator.create("Individual", ntdeap.NeuralTree, fitness=creator.ErrorAndSize)

random.seed(0)  # for DEAP's operators; ours draw from the toolbox's generator
toolbox = ntdeap.make_toolbox(ntdeap.load_problem("polynomial"), seed=0, activations=["tanh"])


def error_and_size(tree):
    (score,) = toolbox.evaluator.score_all([tree])
    return score.error, score.n_weights


def grow_and_fit(tree):
    return toolbox.local_search(*toolbox.grow(tree))


toolbox.register("evaluate", error_and_size)
toolbox.register("select", tools.selNSGA2)
toolbox.register("mate", gp.cxOnePoint)
toolbox.register("mutate", grow_and_fit)
toolbox.decorate("mate", gp.staticLimit(operator.attrgetter("n_weights"), 12))
toolbox.decorate("mutate", gp.staticLimit(operator.attrgetter("n_weights"), 12))

population = [creator.Individual(gp.genHalfAndHalf(toolbox.pset, 1, 2)) for _ in range(40)]
front = tools.ParetoFront(similar=lambda a, b: a.fitness == b.fitness)
algorithms.eaMuPlusLambda(population, toolbox, 40, 40, 0.3, 0.7, 10, halloffame=front, verbose=False)
for tree in front:
    error, n_weights = tree.fitness.values
    print(f"{n_weights:3.0f} weights, error {error:.5f}")
