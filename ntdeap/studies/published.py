"""The papers' experiments. `docs/reproduction.md` sets their results beside the published ones."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ntdeap.core.problem import Floats, Problem
from ntdeap.errors import NtdeapError
from ntdeap.model.fitted import Model
from ntdeap.search.presets import PRESETS
from ntdeap.studies.methods import Evolution, Method, Outcome, Point, sizes_of
from ntdeap.studies.rivals import Backpropagation, Stroganoff
from ntdeap.studies.study import Data, Study

FEWEST_TREES = 6  # the paper draws a size only if it has more than five trees
TREES_FOR_A_GENERATION = 100
SIZES = ("n_weights", "n_hidden", "n_layers")
LASER_SIZES = ("n_weights", "mean_weights", "n_layers")
PARITY_MEASURES = ("test_hit_rate", "train_hit_rate", "n_units", "n_weights")
PARITY_COURSE = {"generation": ("train_hit_rate", "test_hit_rate", "n_units")}
# What the 1997 paper states of each experiment. All else is the preset's.
PROTOCOLS: dict[str, dict[str, Any]] = {
    "laser": {"population_size": 250, "generations": 150, "search_steps": 20},
    "mackey-glass": {"population_size": 200, "generations": 80},
    "mackey-glass-85": {"population_size": 100, "generations": 80},
    "polynomial": {"population_size": 100, "generations": 80},  # none is stated, so its smallest budget
}


@dataclass(frozen=True)
class Landscape:
    """The errors of random threshold trees by size, hill-climbed if `climb`. It predicts with the best."""

    n_trees: int = 20_000
    climb: bool = False

    def __call__(self, problem: Problem, seed: int) -> Outcome:
        if problem.X_test is None or problem.y_test is None:
            raise NtdeapError("a landscape needs test rows")
        recipe = Evolution("paper-1994")
        toolbox = recipe.toolbox(problem, seed)
        trees = toolbox.population(n=self.n_trees)
        if self.climb:
            trees = [tree for (tree,) in toolbox.map(toolbox.local_search, trees)]
        clean = Problem(problem.X_test, problem.y_test, input_names=problem.input_names)
        scores = toolbox.evaluator.score_all(trees)
        # A wrong ±1 output has a squared error of 4.
        train = np.array([score.error for score in scores]) / 4
        test = np.array([score.error for score in recipe.toolbox(clean, seed).evaluator.score_all(trees)]) / 4
        sizes = {
            "weights": np.array([round(score.squared_weights) for score in scores]),  # each is ±1
            "units": np.array([score.n_units for score in scores]),
        }
        curves = {axis: _means_by_size(axis, size, train, test) for axis, size in sizes.items()}
        trends = {f"gap_trend_by_{axis}": _trend(axis, points) for axis, points in curves.items()}
        best = trees[int(train.argmin())]
        return Outcome(Model(best, problem.input_names).outputs, sizes_of(best) | trends, curves)

    def capped(self, generations: int) -> Self:
        return replace(self, n_trees=min(self.n_trees, generations * TREES_FOR_A_GENERATION))


def _means_by_size(axis: str, sizes: np.ndarray, train: Floats, test: Floats) -> list[Point]:
    points: list[Point] = []
    for size in np.flatnonzero(np.bincount(sizes) >= FEWEST_TREES).tolist():
        learning, generalising = train[sizes == size].mean(), test[sizes == size].mean()
        misses = {"train_miss_rate": learning, "test_miss_rate": generalising}
        points.append({axis: size, **misses, "gap": generalising - learning})
    return points


def _trend(axis: str, points: list[Point]) -> float:
    """Spearman's correlation of the mean gap with the size."""
    from scipy.stats import spearmanr

    gaps = [point["gap"] for point in points]
    return spearmanr([point[axis] for point in points], gaps).statistic if len(set(gaps)) > 1 else 0.0


def paper(problem: Problem, **settings: Any) -> Evolution:
    """The 1997 algorithm. As on the laser, the last third of a run is intense local search."""
    protocol = PROTOCOLS[problem.name]
    return Evolution("paper", intense_generation=2 * protocol["generations"] // 3, **protocol | settings)


def paper_1994(problem: Problem, max_nodes: int = 100, **settings: Any) -> Evolution:
    """The paper gives no limit of size. Sigma units alone can write 8-bit parity in 73 nodes."""
    budget: dict[str, Any] = {"population_size": 50 * problem.n_inputs, "generations": 10 * problem.n_inputs}
    return Evolution("paper-1994", max_nodes=max_nodes, **budget, **settings)


def with_and_without_penalty(problem: Problem) -> dict[str, Method]:
    """A tight limit, or choosing the smallest among equals, would do the penalty's work for the control."""
    unpruned: dict[str, Any] = {"max_nodes": PRESETS["paper-1994"].max_nodes, "last_fittest": True}
    return {
        "fixed Occam": paper_1994(problem, **unpruned),
        "error only": paper_1994(problem, fitness="error-only", **unpruned),
    }


_STUDIES = [
    Study(
        "mackey-glass",
        {"Mackey-Glass, one step ahead": "mackey-glass"},
        lambda problem: {"neural tree": paper(problem), "STROGANOFF": Stroganoff()},
        summary="The Mackey-Glass series one step ahead, against STROGANOFF (1997, Table 1).",
        measures=("test_error", "train_error", *SIZES),
    ),
    Study(
        "mackey-glass-85",
        {"Mackey-Glass, 85 steps ahead": "mackey-glass-85"},
        lambda problem: {
            "neural tree": paper(problem),
            "backpropagation, 601 weights": Backpropagation(100),
            "backpropagation, 1,801 weights": Backpropagation(300),
            "STROGANOFF": Stroganoff(),
        },
        summary="The Mackey-Glass series 85 steps ahead, against backpropagation (1997, Table 2).",
        measures=("test_nrmse", "train_nrmse", "n_weights"),
    ),
    Study(
        "laser",
        {"Laser": "laser"},
        lambda problem: {"neural tree": paper(problem), "STROGANOFF": Stroganoff()},
        summary="The course of fitness, error, size and hit rate on the laser (1997, Figures 9, 10 and 12).",
        measures=("test_error", "train_error", "test_hit_rate", *SIZES),
        curves={"generation": ("best_fitness", "train_error", "train_hit_rate", *LASER_SIZES)},
    ),
    Study(
        "occam",
        {
            "Laser": "laser",
            "Mackey-Glass, 85 steps ahead from 3 lags": Data("mackey-glass-85", lags=(0, 6, 12)),
        },
        lambda problem: {
            "adaptive Occam": paper(problem),
            "error only": paper(problem, fitness="error-only"),
        },
        summary="Size and generalisation with and without the penalty (1997, Figure 11).",
        measures=("test_error", "train_error", "n_units", "n_hidden"),
        curves={"generation": ("train_error", "test_error", "n_units")},
    ),
    Study(
        "library",
        {"Laser": "laser", "Noisy cubic": "polynomial"},
        lambda problem: {
            "with the library": paper(problem),
            "without": paper(problem, library_size=0, injection_rate=0),
        },
        summary="Fitness with and without the library of building blocks (1997, Figures 13 and 14).",
        runs=40,
        measures=("train_error", "best_fitness", "mean_fitness", "test_error", "n_weights"),
        curves={"generation": ("best_fitness", "mean_fitness", "n_weights")},
    ),
    Study(
        "fitness",
        {"Laser": "laser"},
        lambda problem: {
            "adaptive Occam": paper(problem),
            "pure MDL": paper(problem, fitness="mdl"),
            "error only": paper(problem, fitness="error-only"),
        },
        summary="Adaptive Occam, pure MDL and error only, under the laser's protocol.",
    ),
    Study(
        "noisy-parity",
        {"8 bits, half the rows, 5% noise": Data("parity", n_bits=8, noise=0.05, share=0.5)},
        lambda problem: {"neural tree": paper_1994(problem)},
        summary="Learning and generalisation on noisy parity (1994, Figure 2).",
        measures=PARITY_MEASURES,
        curves=PARITY_COURSE,
    ),
    Study(
        "parity-scaling",
        {f"{n} bits": Data("parity", n_bits=n) for n in (2, 4, 6, 8)},
        lambda problem: {
            "sigma and pi": paper_1994(problem),
            "sigma only": paper_1994(problem, kinds="sigma"),
        },
        summary="Sigma-pi trees against sigma units alone, on clean parity (1994, Figure 3).",
        measures=PARITY_MEASURES[1:],
        curves={"generation": ("train_hit_rate", "n_units")},
    ),
    Study(
        "landscape",
        {"7 bits, 5% noise": Data("parity", n_bits=7, noise=0.05)},
        {"20,000 random trees": Landscape(), "5,000 hill-climbed trees": Landscape(5000, climb=True)},
        summary="The gap between test and training error of random trees, by size (1994, Figure 4).",
        measures=("test_hit_rate", "train_hit_rate", "gap_trend_by_weights", "gap_trend_by_units"),
        curves=dict.fromkeys(("weights", "units"), ("train_miss_rate", "test_miss_rate", "gap")),
    ),
    Study(
        "parity-occam",
        {
            f"{n} bits, half the rows, 5% noise": Data("parity", n_bits=n, noise=0.05, share=0.5)
            for n in (6, 7, 9)
        },
        with_and_without_penalty,
        summary="Noisy parity with and without the penalty (1994, Figure 5).",
        measures=PARITY_MEASURES,
        curves=PARITY_COURSE,
    ),
]
STUDIES = {study.name: study for study in _STUDIES}
