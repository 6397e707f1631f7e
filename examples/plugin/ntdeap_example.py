"""Plugins of six kinds. `pyproject.toml` gives them their names."""

import math

import numpy as np
from deap import gp

import ntdeap

softsign = ntdeap.Activation(
    value=lambda x: x / (1 + np.abs(x)),
    slope=lambda x, y: (1 - np.abs(y)) ** 2,
    symbolic="x/(1 + Abs(x))",
)


class Akaike:
    """Akaike's information criterion."""

    def __init__(self, cost: float = 2.0) -> None:
        ntdeap.require_number("cost", cost)
        self.cost = cost

    def __call__(self, score: ntdeap.Score) -> float:
        error = max(score.error / score.error_unit, 1e-14)
        return score.n_rows * math.log(error) + self.cost * score.n_weights


def shrink(rate: float = 0.2) -> ntdeap.Operator:
    """DEAP's shrink mutation, as one more way to vary a child."""
    return ntdeap.Operator("shrink", gp.mutShrink, rate)


class PowerLaws(ntdeap.Breeder):
    """Sums of powers of single inputs."""

    def __init__(self, toolbox: "ntdeap.Toolbox") -> None:
        super().__init__(toolbox)
        self.edits = [ntdeap.Edit("add_power", self.add_power)]

    def add_power(self, tree: ntdeap.NeuralTree) -> tuple[ntdeap.NeuralTree]:
        leaf = self.rng.choice(self.toolbox.pset.inputs).replace(weight=0.1, free_exponent=True, sign="keep")
        return self.simplify(ntdeap.NeuralTree([tree[0], *ntdeap.sigma(tree[1:], leaf)]))

    def applies(self) -> bool:
        return super().applies() and self.toolbox.problem.n_outputs == 1


def soft() -> ntdeap.Preset:
    """The paper's algorithm with softsign units, Akaike's criterion and shrinking."""
    return ntdeap.load_preset("paper").replace(activations=["softsign"], fitness="aic", operators=["shrink"])


def henon(a: float = 1.4, b: float = 0.3, n_train: int = 200) -> ntdeap.Problem:
    """The next value of the Hénon map."""
    ntdeap.require_count("n_train", n_train)
    series = [0.1, 0.1]
    for _ in range(2 * n_train):
        series.append(1 - a * series[-1] * series[-1] + b * series[-2])
    X, y, input_names, output_name = ntdeap.lag_windows(series, lags=2)
    return ntdeap.Problem(
        X[:n_train],
        y[:n_train],
        X[n_train:],
        y[n_train:],
        input_names=input_names,
        output_names=[output_name],
    )
