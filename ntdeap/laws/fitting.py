"""Fitting a law: with the exponents that it was given and then, if it comes near the best, with all free."""

import math
import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.algebra.activations import COS, SIN
from ntdeap.algebra.forms import Form, Power, read, slots, sums_in, terms_in, write
from ntdeap.algebra.tidying import finite_or, is_odd, is_simple, tidy
from ntdeap.kernels.arrays import pack, unpack
from ntdeap.kernels.evaluate import measure_trees
from ntdeap.kernels.evidence import weigh_evidence
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, NODE
from ntdeap.kernels.marquardt import FitRule, fit_weights
from ntdeap.kernels.rows import Rows
from ntdeap.laws.inputs import Inputs, notable_inputs
from ntdeap.laws.snapping import Snapper, nats_of

FIRST_FIT = FitRule(40, 0.0, 2e-3, 1e-2, restraint=0.1)
FULL_FIT = FitRule(150, 0.0, 3e-4, 1e-3, restraint=0.1, by_parts=True)
STIFF_FIT = FitRule(25, 0.0, 3e-4, 1e-3, restraint=0.1)
FORM_FIT = FitRule(60, 0.0, 1e-4, 1e-4)
TRIAL_FIT = FitRule(20, 0.0, 1e-2, 1e-5)
NEAR_HALF = 0.12
HOPEFUL = 30  # how many times the error to beat a first fit may leave
NEAR_NOISE = 2  # within this factor of the noise, simple numbers decide between laws
Fit = tuple[float, bytes]  # a law's error, and the law


def loosen(form: Form, inputs: Inputs, chance: random.Random) -> Form:
    """Offer each product every input, and free all exponents and all weights but a bracket's scale."""
    sums = sums_in(form)
    known = notable_inputs(form)
    for position, total in enumerate(sums):
        is_bracket = position >= len(form) and total.activation == IDENTITY
        needs_scale = is_bracket and (total.free_bias or not total.bias)
        for term in total.terms:
            if (term.free_weight or term.powers) and not inputs.is_level(term):
                if needs_scale and not term.free_weight:
                    needs_scale = False
                    continue
                term.free_weight = True
                inputs.fill(term, known, chance)
        if (is_bracket or total.activation in (SIN, COS)) and not total.free_exponent:
            total.free_exponent, total.sign = True, KEEP if is_odd(total) else DROP
    return form


def stiffen(form: Form, inputs: Inputs, reach: float) -> Form:
    """Fix each exponent at a half if it is very near one, or else at a whole number within `reach`."""
    for factor in (f for term in terms_in(form) for f in term.factors if f.free_exponent):
        whole, half = round(factor.exponent), round(2 * factor.exponent) / 2
        nearest = half if abs(factor.exponent - half) < NEAR_HALF else whole
        is_allowed = is_simple(nearest) and (nearest or isinstance(factor, Power))
        if is_allowed and abs(nearest - factor.exponent) <= reach:
            factor.exponent, factor.free_exponent = float(nearest), False
    return tidy(form, inputs.positive)


def fitted(rows: Rows, flats: Sequence[bytes], rule: FitRule, cutoffs: ArrayLike = ()) -> list[Fit]:
    nodes, starts = pack(flats)
    errors = fit_weights(rows, nodes, starts, rule, np.array(cutoffs, np.float64))
    return list(zip(errors.tolist(), unpack(nodes, starts), strict=True))


def work_of(flat: bytes, n_blocks: int, rule: FitRule) -> int:
    """About the microseconds of a fit: each step follows every node and pair of constants on every row."""
    nodes = np.frombuffer(flat, NODE)
    n_free = sum(np.count_nonzero(nodes[f"free_{name}"]) for name in ("weight", "bias", "exponent"))
    return int(20 * len(nodes) + rule.n_steps * n_blocks * BLOCK * (len(nodes) + n_free**2 / 16) / 400)


def fit_forms(rows: Rows, flats: Sequence[bytes], seeds: Sequence[int]) -> list[bytes]:
    """A task: each tree fitted as it stands."""
    return [flat for _, flat in fitted(rows, flats, FORM_FIT)]


def fit_laws(
    rows: Rows,
    flats: Sequence[bytes],
    seeds: Sequence[int],
    inputs: Inputs,
    cutoffs: list[float],
    noise: float,
    rigid: bool,
) -> list[tuple[bytes, int]]:
    """A task: each law, and its work. `cutoffs[n]` is the error to beat with n parts.

    No law gets below `noise`. If `rigid`, exponents are freed only to find which simple ones fit best.
    """
    limits = np.array(cutoffs, np.float64) * (1 + 20 / rows.n_values)
    work = [0] * len(flats)

    def fit(laws: dict[int, bytes], rule: FitRule, cutoffs: ArrayLike = ()) -> dict[int, Fit]:
        for k, flat in laws.items():
            work[k] += work_of(flat, len(rows.blocks), rule)
        return dict(zip(laws, fitted(rows, list(laws.values()), rule, cutoffs), strict=True))

    best = fit(dict(enumerate(flats)), FIRST_FIT)
    parts = measure_trees(rows._replace(blocks=rows.blocks[:1]), *pack(flats))[1][:, -1].tolist()
    to_beat = [limits[count] if count < len(limits) else math.inf for count in parts]
    hopeful = [k for k in best if rows.rounding < best[k][0] < noise + HOPEFUL * (to_beat[k] - noise)]
    options, stiff = [[found] for found in best.values()], {}
    loose = {k: write(loosen(read(best[k][1]), inputs, random.Random(seeds[k]))) for k in hopeful}
    for k, freed in fit(loose, FULL_FIT, limits).items():
        chance = 3 + len(freed[1]) / NODE.itemsize / 2  # each exponent gains half a nat, and costs several
        if is_better := freed[0] < min(to_beat[k], best[k][0] * math.exp(-2 * chance / rows.n_values)):
            options[k].append(freed)
        error, flat = options[k][-1]
        if rows.rounding < error < to_beat[k] and (error < NEAR_NOISE * noise or (rigid and is_better)):
            stiff[k] = finite_or(write(stiffen(read(flat), inputs, 0.5 if rigid else NEAR_HALF)), flats[k])
    for k, found in fit(stiff, STIFF_FIT).items():
        options[k][1 : None if rigid and not noise else 1] = [found]
    return [(_shortest(rows, found, inputs), spent) for found, spent in zip(options, work, strict=True)]


def _shortest(rows: Rows, fits: list[Fit], inputs: Inputs) -> bytes:
    error, flat = min(fits)
    if error < rows.rounding and len(slots(read(flat))) < rows.n_values:  # more would fit any rows
        return finite_or(write(Snapper(rows, inputs, tidy(read(flat), inputs.positive)).snap()), flat)
    if len(fits) == 1:
        return flat
    found = weigh_evidence(rows, *pack([flat for _, flat in fits]), 0.0, True)[0].tolist()
    lengths = [nats_of(error, rows) + precision + structure for error, precision, structure in found]
    return fits[lengths.index(min(lengths))][1]
