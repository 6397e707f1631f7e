"""Every small form in one or two variables, from a grammar. Each is screened on a grid of its constants.

form  = term [+ term] [+ constant]
term  = constant * multiplier * shape
shape = power | curve(power) | curve(curve(power))
"""

from collections import Counter
from itertools import product
from operator import itemgetter

import numpy as np

from ntdeap.algebra.forms import Power, Sum, Term
from ntdeap.laws import shapes
from ntdeap.laws.shapes import Shapes, brackets, curves, exponential, powers_of
from ntdeap.laws.table import Pairs, SurveyRows, weighted_sum

MOST_VARIABLES = 2
KEPT = Counter({1: 8, 2: 60, 3: 100, 4: 70, 5: 20})  # forms of each number of constants that are fitted


def small_forms(
    table: SurveyRows, variables: list[list[Power]], activations: frozenset[int], share: float = 1.0
) -> list[Sum]:
    """The most promising forms of each size, or a `share` of them. A variable is a product of inputs."""
    if len(variables) > MOST_VARIABLES:
        return []
    if not (lines := [u for powers in variables for u in shapes.monomial(table.values(powers), powers)]):
        return []
    plain, deeper, multipliers, summands = _grammar(lines, activations)
    columns = table.inputs.usable if len(table.inputs.usable) <= MOST_VARIABLES else []
    for flag in (column for column in columns if table.inputs.flags[column]):
        for u in shapes.monomial(table.columns[flag], [table.power(flag)]):
            multipliers += [*(steps := shapes.steps(u)), *(step.times(lines[0]) for step in steps)]
    n_plain = len(plain) + len(deeper) * (len(lines) == 1)
    sums = [summands, *([each.times(line) for each in summands] for line in lines if len(lines) > 1)]
    sides = [([multipliers, plain + deeper], False), *(([each, each], True) for each in sums)]
    found, level = [], table.weights[None] / np.linalg.norm(table.weights)
    for has_bias, (both, adds) in product((False, True), sides):
        pairs = Pairs(both, adds, table.weights, level[:has_bias], table.target * table.weights)
        for (i, j), misfit in np.ndenumerate(pairs.misfits):
            size = 1 + adds + has_bias + both[0][i].n_constants + both[1][j].n_constants
            # A grid may flatter one shape and miss another, so the plainest forms are all fitted.
            is_plain = (i == j and not has_bias and share == 1) if adds else (i == 0 and j < n_plain)
            if misfit < pairs.total and (i <= j or not adds):
                found.append((misfit, 0 if is_plain else size, pairs, i, j, has_bias))
    forms, counts = [], Counter[int]()
    for _, size, pairs, i, j, has_bias in sorted(found, key=itemgetter(0)):
        if not size or counts[size] < int(share * KEPT[size]):
            counts[size] += 1
            terms = pairs.terms(i, j)
            values = np.vstack([*(term.values for term in terms), *[level**0] * has_bias])
            forms.append(weighted_sum([Term(term.factors(0)) for term in terms], table.solve(values)))
    return forms


def _grammar(lines: list[Shapes], activations: frozenset[int]) -> tuple[list[Shapes], ...]:
    """The shapes of a bare variable, the other shapes, the multipliers, and the shapes that may be added."""
    plain, deeper, multipliers, summands = [], [], powers_of(lines[0], 0), []
    for u, other in zip(lines, reversed(lines), strict=True):
        powers = powers_of(u, -1, 2, 0.5) + shapes.free_power(u)
        logarithm, decay = shapes.logarithm(u, activations), exponential(u, activations)
        own = [u, *powers, *logarithm, *curves(u, activations)]
        summands += own
        plain += own + shapes.placed_curves(u, activations, [1, 2])
        deeper += [each for power in powers for each in curves(power, activations)]
        for inner in *decay, *brackets(u, -1, 2), *logarithm:
            deeper += brackets(inner, -1) + exponential(inner, activations)
        if other is u:
            multipliers += powers_of(u, 1, -1, 2, 0.5, 3) + decay
        else:
            multipliers += curves(u, activations)[:2] + brackets(u, -1) + [d.times(other) for d in decay]
    if len(lines) == 2:
        for exponents in filter(any, product((0, 1, -1, 2, -2), repeat=2)):
            both = [one.times(other) for one, other in product(*map(powers_of, lines, exponents))]
            multipliers += both
            deeper += [each for u in both if set(exponents) <= {1, -1} for each in curves(u, activations)]
    return plain, deeper, multipliers, summands
