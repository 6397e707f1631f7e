"""The times at which paths are worked out, and the rule that integrates rates between them."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import block_diag, csr_array

from ntdeap.core.loss import Floats
from ntdeap.equations.runs import MeasuredRun

FEWEST_TIMES = 128  # sparse measurements get times between them
RULE, ROUGH_RULE = (10, 7), (8, 5)  # the times that a rule reads, and the degree to which it is exact
HOLE = 50  # a gap this many times those beside it parts a run in two


class Grid:
    """All the runs, end to end. A step of 0 begins a run, and `measured` is NaN where there is no value.

    A usual gap between the runs' times is divided into at least so many `parts`.
    """

    def __init__(self, runs: Sequence[MeasuredRun], parts: int = 1) -> None:
        count = sum(len(run.times) for run in runs)
        pieces = [_refined(piece, max(FEWEST_TIMES / count, parts)) for run in runs for piece in _parted(run)]
        self.times, self.measured, self.inputs = map(np.concatenate, zip(*pieces, strict=True))
        self.steps = np.concatenate([np.diff(piece.times, prepend=piece.times[0]) for piece in pieces])
        sizes = RULE, ROUGH_RULE, (*RULE, True)
        rules = (block_diag([_rule(piece.times, *size) for piece in pieces], "csr") for size in sizes)
        self.rule, rough, self.derivative = rules
        self.truncation = self.rule - rough
        self.is_measured = ~np.isnan(self.measured)
        self.count = int(self.is_measured.sum())

    def of_variable(self, k: int) -> "Grid":
        """The same times, with one variable's measurements alone."""
        twin = copy.copy(self)
        twin.measured, twin.is_measured = self.measured[:, [k]], self.is_measured[:, [k]]
        return twin

    def changes(self, path: Floats) -> Floats:
        """How far a path moves in each step."""
        return np.diff(path, axis=0, prepend=path[:1]) * (self.steps > 0)[:, None]


def _parted(run: MeasuredRun) -> list[MeasuredRun]:
    gaps = np.pad(np.diff(run.times), 1, constant_values=np.nan)
    cuts = [0, *np.flatnonzero(gaps[1:-1] > HOLE * np.fmax(gaps[:-2], gaps[2:])) + 1, len(run.times)]
    return [run.part(slice(start, end)) for start, end in pairwise(cuts) if end - start > 1]


def _refined(run: MeasuredRun, least_parts: float) -> MeasuredRun:
    """With long gaps divided into about the usual step. Outside inputs go in straight lines."""
    gaps = np.diff(run.times)
    step = max(np.quantile(gaps, 0.25), gaps.mean() / 3) / max(least_parts, RULE[0] / len(gaps), 1)
    places = np.append(0, np.maximum(np.round(gaps / step), 1).cumsum()).astype(int)
    times = np.interp(np.arange(places[-1] + 1), places, run.times)
    measured = np.full((len(times), run.values.shape[1]), np.nan)
    measured[places] = run.values
    return MeasuredRun(times, measured, run.inputs_at(times))


def _rule(times: Floats, width: int, degree: int, differentiates: bool = False) -> Any:
    """From values to their integrals over the steps, or their slopes. Spare times make close ones safe."""
    width = min(width, len(times))
    ends, orders = np.arange(len(times)), np.arange(min(degree + 1, width))
    near = np.clip(ends - width // 2, 0, len(times) - width)[:, None] + np.arange(width)
    centres, halves = (times[near[:, -1:]] + times[near[:, :1]]) / 2, np.ptp(times[near], axis=1)[:, None] / 2
    places = ends.clip(1)[:, None] - 1, ends[:, None], near
    begin, end, read = ((times[k] - centres) / halves for k in places)
    if differentiates:
        wanted = orders * end ** (orders - 1).clip(0) / halves
    else:
        wanted = (end ** (orders + 1) - begin ** (orders + 1)) / (orders + 1) * halves
    basis, triangle = np.linalg.qr(read[..., None] ** orders)
    weights = basis @ np.linalg.solve(triangle.transpose(0, 2, 1), wanted[..., None])
    return csr_array((weights.ravel(), near.ravel(), np.arange(len(times) + 1) * width))
