"""An island model: four searches that pass their best trees round a ring, with DEAP's `migRing`.

python examples/islands.py                    # one island after another
python -m scoop -n 4 examples/islands.py      # an island a worker, with the same result
"""

from deap import tools

import ntdeap

ISLANDS, EPOCHS, GENERATIONS, MIGRANTS = 4, 3, 5, 3
problem = ntdeap.load_problem("laser")  # at the top, so that every worker has it


def evolve_island(population, seed):
    """One epoch. It depends only on its arguments, so it does not matter which worker runs it."""
    toolbox = ntdeap.make_toolbox(problem, seed=seed, max_weights=20)
    return ntdeap.evolve(toolbox, 30, GENERATIONS, start=population).population


def main():
    toolbox = ntdeap.make_toolbox(problem, seed=0, max_weights=20)
    islands = [[] for _ in range(ISLANDS)]
    for epoch in range(EPOCHS):
        islands = toolbox.map(evolve_island, islands, range(epoch * ISLANDS, (epoch + 1) * ISLANDS))
        bests = [tools.selBest(island, 1)[0].fitness.values[0] for island in islands]
        print(f"epoch {epoch}, best fitness of each island:", *(f"{value:.1f}" for value in bests))
        tools.migRing(islands, MIGRANTS, tools.selBest, replacement=tools.selWorst)
    result = ntdeap.evolve(toolbox, 30, 0, start=[tree for island in islands for tree in island])
    print(ntdeap.formula(result.model))
    print(f"{result.best.n_weights} weights, test error {result.test_error:.4g}")


if __name__ == "__main__":
    main()
