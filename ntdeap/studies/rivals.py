"""The 1997 paper's rivals: a network trained by backpropagation, and STROGANOFF on the toolkit's loop."""

import warnings
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from ntdeap.core.problem import Floats, Problem
from ntdeap.core.registry import load_fitness, load_loss
from ntdeap.core.score import Score
from ntdeap.errors import NtdeapError, require_count
from ntdeap.search.loop import evolve
from ntdeap.search.toolbox import Toolbox, make_toolbox
from ntdeap.studies.methods import Outcome, as_outcome, sizes_of
from ntdeap.trees import Input, NeuralTree, Node, Unit, fold, rewrite, sigma

Shape = int | tuple["Shape", "Shape"]  # an input's position, or a unit's children
REMEMBERED_VALUES = 4_000_000


@dataclass(frozen=True)
class Backpropagation:
    """One hidden layer of tanh units on standardised data. L-BFGS follows the gradient."""

    n_hidden: int
    iterations: int = 500

    def __post_init__(self) -> None:
        require_count("n_hidden", self.n_hidden)
        require_count("iterations", self.iterations)

    def __call__(self, problem: Problem, seed: int) -> Outcome:
        from sklearn.compose import TransformedTargetRegressor
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPRegressor
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        _require_plain_regression(problem, "the backpropagation network")
        network = MLPRegressor(
            hidden_layer_sizes=(self.n_hidden,),
            activation="tanh",
            solver="lbfgs",
            max_iter=self.iterations,
            random_state=seed,
        )
        scaled = make_pipeline(StandardScaler(), network)
        model = TransformedTargetRegressor(scaled, transformer=StandardScaler())
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the budget is the stop
            model.fit(problem.X, problem.y)
        sizes = {
            "n_weights": self.n_hidden * (problem.n_inputs + 2) + 1,
            "n_units": problem.n_inputs + self.n_hidden + 1,
            "n_hidden": self.n_hidden,
            "n_layers": 2,
        }
        return Outcome(model.predict, sizes)

    def capped(self, generations: int) -> Self:
        return replace(self, iterations=min(self.iterations, generations))


def _require_plain_regression(problem: Problem, rival: str) -> None:
    if problem.loss != load_loss("squared") or problem.n_outputs != 1 or problem.row_weights is not None:
        raise NtdeapError(f"{rival} needs squared loss, one output and no row weights")


@dataclass(frozen=True)
class Stroganoff:
    """Binary trees of six-coefficient quadratics, under pure MDL (Iba, Kurita, de Garis and Sato, 1993).

    A neural tree of two-input units serves as the genome, and only its shape counts. Each unit stands for
    a quadratic of its two children, fitted to the target by least squares from the leaves up.
    """

    population_size: int = 60
    generations: int = 100

    def __call__(self, problem: Problem, seed: int) -> Outcome:
        _require_plain_regression(problem, "STROGANOFF")
        polynomials = Polynomials(problem.X, problem.targets[:, 0])
        toolbox = make_toolbox(
            problem,
            "paper",
            "mdl",
            seed,
            max_nodes=127,
            crossover_choice="uniform",
            crossover_rate=0.6,
            mutation_rate=0.3,
            injection_rate=0,
            pruning_rate=0,
            library_size=0,
            search_share=0,
            intense_generation=None,
        )
        toolbox.register("individual", binary_tree, toolbox)
        toolbox.register("mutate", regrow, toolbox=toolbox)
        toolbox.register("evaluate", description_length, polynomials=polynomials, mdl=load_fitness("mdl"))
        result = evolve(toolbox, self.population_size, self.generations)
        as_outcome(result)  # refuses an interrupted run
        sizes = sizes_of(result.best) | {"n_weights": _count_coefficients(result.best)}
        return Outcome(partial(polynomials.predict, shape_of(result.best)), sizes)

    def capped(self, generations: int) -> Self:
        return replace(self, generations=min(self.generations, generations))


class Polynomials:
    """The fit of any shape, on standardised data. Children share most subtrees, so fits are remembered."""

    def __init__(self, X: Floats, y: Floats) -> None:
        self.centres, self.scales = X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        self.mean, self.deviation = y.mean(), y.std() or 1.0
        self.inputs, self.target = (X - self.centres) / self.scales, (y - self.mean) / self.deviation
        self.fit = lru_cache(max(REMEMBERED_VALUES // len(y), 256))(self._fit)

    def _fit(self, shape: Shape) -> tuple[Floats, Floats]:
        """The top unit's coefficients, and its values on the training rows."""
        if isinstance(shape, int):
            return np.empty(0), self.inputs[:, shape]
        terms = _quadratic_terms(*(self.fit(child)[1] for child in shape))
        coefficients = np.linalg.lstsq(terms, self.target, rcond=None)[0]
        return coefficients, terms @ coefficients

    def predict(self, shape: Shape, X: Floats) -> Floats:
        inputs = (X - self.centres) / self.scales

        def values(part: Shape) -> Floats:
            if isinstance(part, int):
                return inputs[:, part]
            return _quadratic_terms(*map(values, part)) @ self.fit(part)[0]

        with np.errstate(over="ignore", invalid="ignore"):  # nested squares can overflow on a new row
            return self.mean + self.deviation * values(shape)


def binary_tree(toolbox: Toolbox) -> NeuralTree:
    return NeuralTree([toolbox.pset.output, *_subtree(toolbox.rng.randint(1, 4), toolbox)])


def regrow(tree: NeuralTree, toolbox: Toolbox) -> tuple[NeuralTree]:
    """Put a fresh leaf or subtree in place of any node."""
    span = tree.searchSubtree(toolbox.rng.randrange(1, len(tree)))
    rewrite(tree, _subtree(toolbox.rng.randrange(3), toolbox), span)
    return (tree,)


def _subtree(layers: int, toolbox: Toolbox) -> list[Node]:
    if layers == 0:
        return [toolbox.rng.choice(toolbox.pset.inputs)]
    return sigma(_subtree(layers - 1, toolbox), _subtree(toolbox.rng.randrange(layers), toolbox))


def description_length(tree: NeuralTree, polynomials: Polynomials, mdl: Any) -> tuple[float]:
    error = float(np.mean((polynomials.fit(shape_of(tree))[1] - polynomials.target) ** 2))
    score = Score(error, _count_coefficients(tree), len(tree) - 1, 0, 0.0, len(polynomials.target), 1.0)
    return (mdl(score),)


def shape_of(tree: NeuralTree) -> Shape:
    def visit(node: Node, children: list[Shape]) -> Shape:
        return node.index if isinstance(node, Input) else (children[0], children[1])

    return fold(tree[1:], visit)


def _count_coefficients(tree: NeuralTree) -> int:
    return 6 * sum(isinstance(node, Unit) for node in tree)


def _quadratic_terms(a: Floats, b: Floats) -> Floats:
    return np.array([np.ones_like(a), a, b, a * b, a * a, b * b]).T
