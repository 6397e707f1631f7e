"""MAP-Elites: the best formula for each set of inputs that it reads. Only `survive` and `select` change."""

import numpy as np

import ntdeap

X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
problem = ntdeap.Problem(X, 2 * X[:, 0] + X[:, 1] + 0.5 * X[:, 2])
toolbox = ntdeap.make_toolbox(problem, seed=0, breeders=["by-value"], fitness="error-only", max_weights=4)


def cell(tree):
    return frozenset(node.index for node in tree if isinstance(node, ntdeap.Input))


def survive(population, children):
    """The population is the map, so a checkpoint holds it."""
    elites = {}
    for tree in sorted([*population, *children], key=lambda tree: tree.fitness, reverse=True):
        elites.setdefault(cell(tree), tree)
    return list(elites.values())


toolbox.register("survive", survive)
toolbox.register("select", lambda elites, k: toolbox.rng.choices(elites, k=k))

if __name__ == "__main__":
    result = ntdeap.evolve(toolbox, population_size=30, generations=8, checkpoint="map_elites.json")
    for elite in result.population:
        print(sorted(cell(elite)), f"{elite.fitness.values[0]:.4f}", ntdeap.formula(elite, digits=3))
