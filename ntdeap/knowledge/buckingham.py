"""Dimensionless groups (Buckingham, 1914): target = a product of inputs × f(products that have no unit)."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.dimensions import PhysicalUnit
from ntdeap.algebra.expression import Expression, joined, number, raised_to, rewritten, values_of
from ntdeap.algebra.forms import read, write
from ntdeap.algebra.fractions import cancel_fractions
from ntdeap.algebra.tidying import tidy
from ntdeap.core.problem import Floats, Problem, ranges_of
from ntdeap.knowledge.candidates import Candidate
from ntdeap.laws.inputs import Inputs
from ntdeap.model.fitted import Model
from ntdeap.trees import NeuralTree
from ntdeap.trees.flat import flatten, unflatten

MOST_BASES = 300


class Buckingham:
    """A scale, which has the target's dimension, and the `groups`, all with the smallest exponents.

    A temperature counts from absolute zero, and a column without a unit as a pure number.
    """

    def __init__(self, problem: Problem, inputs: Sequence[PhysicalUnit], target: PhysicalUnit) -> None:
        self.problem, self.zero = problem, target.zero
        units = [PhysicalUnit() if unit.unknowns else unit for unit in (*inputs, target)]
        lows, highs = ranges_of(problem.X) - [unit.zero for unit in inputs]
        rows: list[Floats] = []
        for row in _pure_products(units):  # the scale comes first
            is_undefined = ((row[:-1] < 0) & (lows * highs <= 0)) | ((row[:-1] % 1 > 0) & (lows < 0))
            is_undefined |= (row[:-1] != 0) & (lows == 0) & (highs == 0)
            is_new = np.linalg.matrix_rank([*rows, row]) > len(rows)
            rows += [row] * bool(is_new and row[-1] == (not rows) and not is_undefined.any())
        products = []
        for row in rows:
            size = np.prod([unit.size**power for unit, power in zip(units, row[:-1], strict=False)])
            factors = [number(size)] * (not (row[-1] or np.isclose(size, 1)))
            for k in np.flatnonzero(row[:-1]).tolist():
                factors.append(raised_to(_plus(Expression("input", (), k), -units[k].zero), row[k]))
            products.append(joined("product", factors))
        self.scales = products[:1]  # none, if no product has the target's dimension
        values = values_of(products, problem.X)
        self.groups = [
            p for p, x in zip(products[1:], values[1:], strict=True) if x.std() > 1e-12 * abs(x[0])
        ]

    def rows(self) -> tuple[Floats, Floats, Floats]:
        """The groups, the target over its scale, and the weights that leave the loss as it was."""
        problem = self.problem
        values = values_of([*self.scales, *self.groups], problem.X).T
        seen, scales = values[:, 0] != 0, np.abs(values[:, 0])
        weights = (scales / scales.max()) ** problem.loss.unit_power * problem.weights
        return values[seen, 1:], (problem.targets[seen, 0] - self.zero) / values[seen, 0], weights[seen]

    def composed(self, candidate: Candidate) -> Model:
        """A formula of the groups, as a model of the problem's own inputs."""
        problem, (template, values) = self.problem, candidate
        side = rewritten(template.sides[0], lambda t: self.groups[t.label] if t.operation == "input" else t)
        side = _plus(joined("product", [*self.scales, side]), self.zero)
        model = Candidate(replace(template, sides=(side,)), values).member(problem).model
        domain = Inputs(problem.X[:2], ranges_of(problem.X))
        domain.scales = [1.0] * problem.n_inputs
        cancel_fractions(form := tidy(read(flatten(model.tree[1:])), domain.positive), domain)
        return replace(model, tree=NeuralTree(unflatten(write(form), model.tree[0], problem.input_names)))


def _pure_products(units: Sequence[PhysicalUnit]) -> list[Floats]:
    """Rows of exponents, the smallest first. The last is 1 in a scale for the last unit, and 0 in a group."""
    dimensions = [unit.dimension for unit in units]
    keys = "", *sorted(set().union(*dimensions))  # a matrix needs a row, even if all are pure
    matrix = np.array([[own.get(key, 0) for own in dimensions] for key in keys])
    bases = itertools.combinations(np.flatnonzero(matrix[:, :-1].any(axis=0)), np.linalg.matrix_rank(matrix))
    found = set[tuple[float, ...]]()
    for base in itertools.islice(bases, MOST_BASES):
        rows = np.eye(len(units))
        rows[:, base] -= np.linalg.lstsq(matrix[:, base], matrix)[0].T
        rows = (12 * rows).round().astype(int)
        if not np.abs(matrix @ rows.T).max() > 1e-6:
            whole = rows[:-1] // np.gcd.reduce(rows[:-1], axis=1, keepdims=True).clip(1)
            found |= {(*-rows[-1, :-1] / 12, 1), *map(tuple, whole), *map(tuple, -whole)}
    return sorted(np.array(sorted(found), float), key=lambda row: (-row[-1], abs(row).sum(), (row < 0).sum()))


def _plus(term: Expression, offset: float) -> Expression:
    return joined("sum", [term, number(offset)]) if offset else term
