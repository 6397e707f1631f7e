"""The units of work that a back end runs: a kernel on a chunk of flat trees, with one result a tree.

A tree's result depends only on the tree, its seed and the settings, never on the chunk it came in.
"""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ntdeap.core.score import WORST, Score
from ntdeap.kernels.arrays import pack, unpack
from ntdeap.kernels.evaluate import measure_subtrees, measure_trees
from ntdeap.kernels.evidence import weigh_evidence
from ntdeap.kernels.grafts import Palette
from ntdeap.kernels.growth import GrowthRule, grow_trees
from ntdeap.kernels.marquardt import FitRule, fit_weights
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.saliency import prune_trees
from ntdeap.kernels.simplify import simplify_trees
from ntdeap.kernels.trials import TrialRule, try_weights

Flats = Sequence[bytes]
Seeds = Sequence[int]


def measure(rows: Rows, flats: Flats, seeds: Seeds, n_rows: int, error_unit: float) -> list[Score]:
    reals, counts = measure_trees(rows, *pack(flats))
    errors, squares = reals.T
    with np.errstate(over="ignore"):
        errors = np.minimum(np.maximum(errors * error_unit, 0.0), WORST)
    weights, units, layers, linear, parts = counts.T.tolist()
    fields = errors.tolist(), weights, units, layers, squares.tolist(), repeat(n_rows), repeat(error_unit)
    # As `Score._make` does, but with no Python code run for each tree.
    return list(map(tuple.__new__, repeat(Score), zip(*fields, linear, parts, repeat(WORST), strict=False)))


class Evidence(NamedTuple):
    left_out_error: float  # on the scaled target
    precision: float  # the nats that give its constants
    structure: float  # and those that give its form
    cycles: float = math.inf  # the fewest that any of its waves runs through in the rows


class Subtrees(NamedTuple):
    """One entry for each node below the root: entry k describes `tree[k + 1 : ends[k] + 1]`."""

    errors: np.ndarray  # on the scaled target
    complexities: np.ndarray
    ends: np.ndarray


def measure_parts(rows: Rows, flats: Flats, seeds: Seeds, rescaled: bool) -> list[Subtrees]:
    return [Subtrees(*measure_subtrees(rows, pack([flat])[0], rescaled)) for flat in flats]


def weigh(rows: Rows, flats: Flats, seeds: Seeds, decay: float) -> list[Evidence]:
    found = np.column_stack(weigh_evidence(rows, *pack(flats), decay, True)[:2])
    return list(map(Evidence._make, found.tolist()))


def try_steps(rows: Rows, flats: Flats, seeds: Seeds, rule: TrialRule) -> list[bytes]:
    nodes, starts = pack(flats)
    try_weights(rows, nodes, starts, np.array(seeds, np.uint64), rule)
    return unpack(nodes, starts)


def fit(
    rows: Rows, flats: Flats, seeds: Seeds, rule: FitRule, cutoffs: list[float], trials: TrialRule
) -> list[bytes]:
    """Levenberg-Marquardt, or derivative-free trials for the trees that have no slope to follow."""
    nodes, starts = pack(flats)
    errors = fit_weights(rows, nodes, starts, rule, np.array(cutoffs, np.float64))
    results = unpack(nodes, starts)
    for k in np.flatnonzero(np.isnan(errors)).tolist():
        (results[k],) = try_steps(rows, [flats[k]], [seeds[k]], trials)
    return results


def grow(rows: Rows, flats: Flats, seeds: Seeds, palette: Palette, rule: GrowthRule) -> list[bytes]:
    return unpack(*grow_trees(rows, *pack(flats), np.array(seeds, np.uint64), palette, rule))


def prune(rows: Rows, flats: Flats, seeds: Seeds, decay: float, spread: float) -> list[bytes]:
    nodes, starts = pack(flats)
    return unpack(nodes, prune_trees(rows, nodes, starts, np.array(seeds, np.uint64), decay, spread))


def simplify(rows: Rows, flats: Flats, seeds: Seeds) -> list[bytes]:
    nodes, starts = pack(flats)
    return unpack(nodes, simplify_trees(rows, nodes, starts))
