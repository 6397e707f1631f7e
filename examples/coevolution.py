"""Coevolution: formulas against the points that test them. The objective moves with every generation."""

import numpy as np

import ntdeap

generator = np.random.default_rng(0)
points = generator.uniform(-0.2, 0.2, 12)  # at first they cover only the middle


def misses(f, x):
    return (f(x) - np.abs(x)) ** 2


problem = ntdeap.Simulation(lambda f: misses(f, points).mean(), n_inputs=1, max_weights=4)
toolbox = ntdeap.make_toolbox(problem, seed=0)


def breed_points(progress):
    """In each pair of a point and its child, the one that the best formula misses by more lives on."""
    f = toolbox.compile(progress.best)
    children = np.clip(points + generator.normal(0, 0.3, len(points)), -1, 1)
    points[:] = np.where(misses(f, children) > misses(f, points), children, points)


if __name__ == "__main__":
    result = ntdeap.evolve(toolbox, max_evaluations=4000, callback=breed_points, moving=True)
    print(ntdeap.formula(result.model, digits=3))
    print(f"mean squared miss {result.train_error:.5f} on the points {np.sort(points).round(2)}")
