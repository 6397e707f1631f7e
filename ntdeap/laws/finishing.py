"""Tasks that turn a tree of the search into a formula for a reader."""

import copy
import math
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ntdeap.algebra.activations import EXP, RELU
from ntdeap.algebra.forms import Form, Slot, Sum, Term, base_of, read, slots, sums_in, terms_in, write
from ntdeap.algebra.fractions import cancel_fractions
from ntdeap.algebra.idioms import (
    complete_squares,
    harden_steps,
    join_logarithms,
    settle_logarithms,
    settle_phases,
    spell_bells,
    spell_switches,
    with_hinges,
)
from ntdeap.algebra.normal import absorb_into_logarithms, in_raw_scale, normalise
from ntdeap.algebra.tidying import finite_or, rescale, tidy
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evaluate import measure_trees
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, PLAIN
from ntdeap.kernels.rows import Rows
from ntdeap.laws.fitting import fitted
from ntdeap.laws.inputs import Inputs
from ntdeap.laws.snapping import REFIT, Snapper, assign, barred_numbers, free_numbers, is_noisy, set_free
from ntdeap.trees import Output

Flats = Sequence[bytes]
MOST_DIGITS = 250  # of a product in the raw scale
STEPS = 12  # on the way from a spare constant to a simple number


def _raw(form: Form, inputs: Inputs, root: Output) -> Form:
    """The root's centres count as part of the form, so that they are fitted too."""
    tidy(form, inputs.positive)
    return in_raw_scale(_shifted(form, root, 1), len(inputs.scales), root.scales)


def _shifted(form: Form, root: Output, direction: int) -> Form:
    for top, centre, scale in zip(form, root.centres, root.scales, strict=True):
        top.add(Sum([], direction * centre / scale, centre != 0))
    return form


def _in_fair_units(
    finish: Callable[..., Form], rows: Rows, form: Form, error: float, inputs: Inputs, root: Output
) -> Form:
    """Only a close fit can show that a number is 1 in the data's units. Any other is finished in the scaled
    columns, so that the result is the same in all units."""
    if not is_noisy(error, rows):
        return finish(inputs.dataset.unrounded(rows), form, inputs, root)
    scaled = copy.copy(inputs)
    scaled.scales = [1.0] * len(inputs.scales)
    rows = rows._replace(centres=rows.centres / inputs.scales, scales=rows.scales / inputs.scales)
    root = Output(root.names, np.divide(root.centres, root.scales).tolist())
    form = finish(rows, _in_units(form, inputs.scales, operator.truediv), scaled, root)
    return _in_units(form, inputs.scales, operator.mul)


def _in_units(form: Form, scales: list[float], convert: Callable[[float, float], float]) -> Form:
    for power in {power for term in terms_in(form) for power in term.powers}:
        power.scale = convert(power.scale, scales[power.column])
    return form


def as_shown(rows: Rows, flats: Flats, seeds: Sequence[int], inputs: Inputs, root: Output) -> list[bytes]:
    """Each tree with every constant that its formula would show counted as a free one.

    Under noise that includes a 1 that holds only in the data's units. It is empty where the raw scale
    would overflow.
    """
    results = []
    for flat, error in zip(flats, measure_trees(rows, *pack(flats))[0][:, 0].tolist(), strict=True):
        form = _in_fair_units(partial(_shown, error=error), rows, read(flat), error, inputs, root)
        results.append(finite_or(write(form), b"") if _fits_floats(form, inputs) else b"")
    return results


def _shown(rows: Rows, form: Form, inputs: Inputs, root: Output, error: float) -> Form:
    form = _raw(form, inputs, root)
    set_free(barred_numbers(form, error, rows, inputs))
    # In w·log(x) + b too the input is scaled, or else the price of b would go by the units.
    for total in sums_in(rescale(form, rows.scales.tolist())):
        absorb_into_logarithms(total)
    return _shifted(form, root, -1)


def _fits_floats(form: Form, inputs: Inputs) -> bool:
    def digits(term: Term) -> float:
        of_inputs = sum(abs(power.exponent) * inputs.digits[power.column] for power in term.powers)
        return of_inputs + abs(math.log10(abs(term.weight) or 1e-300))

    return all(digits(term) < MOST_DIGITS for term in terms_in(form))


def shorten(
    rows: Rows, flats: Flats, seeds: Sequence[int], inputs: Inputs, root: Output, keys: Collection[int]
) -> list[bytes]:
    """Each tree refitted, snapped, and in the shortest form that is found with those activations."""
    results, finish = [], partial(_shortest, keys=keys)
    for error, flat in fitted(rows, flats, REFIT):
        form = _in_fair_units(finish, rows, read(flat), error, inputs, root)
        results.append(finite_or(write(form), flat))
    return results


def _shortest(rows: Rows, form: Form, inputs: Inputs, root: Output, keys: Collection[int]) -> Form:
    def snapped(form: Form) -> Form:
        return Snapper(rows, inputs, rescale(tidy(form, inputs.positive), inputs.scales)).snap()

    widths = (np.ptp(inputs.scaled, axis=1) * inputs.scales / 2).tolist()
    form = _without_idle_parts(snapped(harden_steps(form, inputs)), rows, inputs)
    hinged = map(snapped, with_hinges(form) if RELU in keys else ())
    form = min([form, *hinged], key=lambda each: len(slots(each)))
    complete_squares(form, inputs)
    if EXP in keys:
        spell_bells(form)
        tidy(form, inputs.positive)
    for _ in range(len(slots(form)) + 1):
        settle_phases(form)
        settle_logarithms(form, inputs)
        cancel_fractions(form, inputs)
        snapper = Snapper(rows, inputs, form)
        snapper.snap()
        normalise(in_raw_scale(form, len(inputs.scales), root.scales), widths)
        snapper.snap_ones(root.scales)
        had_spare = _fix_spare_constant(snapper, root)
        rescale(tidy(form, inputs.positive) if had_spare else form, inputs.scales)
        snapper.snap()
        if not had_spare:
            break
    snapper.free_units()
    n_terms = len(terms_in(form))
    join_logarithms(form, inputs)
    if len(terms_in(form)) < n_terms:
        settle_logarithms(tidy(form, inputs.positive), inputs)
    return form


def _without_idle_parts(form: Form, rows: Rows, inputs: Inputs) -> Form:
    """Signs whose product is the same on all rows are a number, and a hinge that no row bends is a line."""
    for term in terms_in(form):
        signs = [factor for factor in term.factors if not (factor.exponent or factor.free_exponent)]
        sizes = [f for f in term.factors if f.sign == DROP and f.exponent % 2 == 1 and not f.free_exponent]
        hidden = [replace(size, exponent=0.0, sign=KEEP) for size in sizes]  # |u| is u times its sign
        if len(signs + hidden) > 1 and not np.ptp(product := base_of(Sum([Term(signs + hidden)]), inputs)):
            term.factors = [factor for factor in term.factors if factor not in signs]
            term.weight *= product[0]
            for size in sizes:
                size.sign = PLAIN
    for total in sums_in(tidy(form, inputs.positive)):
        if total.activation == RELU and base_of(total, inputs).all():
            before, total.activation = write(form), IDENTITY
            bent, straight = measure_trees(rows, *pack([before, write(form)]))[0][:, 0]
            total.activation = IDENTITY if straight <= bent else RELU
    return tidy(form, inputs.positive)


def _fix_spare_constant(snapper: Snapper, root: Output) -> bool:
    """Fix one constant of an exact fit at 0 or ±1, if the others can make up for that. Whether there was one.

    It goes there in steps, since the others may have to follow a curve that no linear model foresees.
    """

    def is_exact(*fixed: tuple[Slot, float]) -> bool:
        assign(fixed, free=False)
        return snapper.refit() <= snapper.rows.rounding

    if not is_exact():
        return False
    ones, values = snapper.raw_ones(root.scales), free_numbers(snapper.form)
    paths = [(slot, np.linspace(value, 0, STEPS)) for slot, value in values.items()]
    for slot, value in sorted(values.items(), key=lambda pair: pair[0].name != "exponent"):
        one = math.copysign(ones.get(slot.owner, 1), value)
        paths.append((slot, np.geomspace(value or one, one, STEPS)))
    for slot, path in paths:
        if all(is_exact((slot, step)) for step in path[1:].tolist()):
            return True
        assign(values.items())
    return False


def _as_typed(number: float) -> float:
    """A round number that was divided by the target's scale may come back a bit off."""
    typed = float(f"{number:.12g}")
    return typed if math.isclose(typed, number, rel_tol=5e-16) else number


def publish(
    rows: Rows, flats: Flats, seeds: Sequence[int], inputs: Inputs, root: Output, rounds: bool
) -> list[bytes]:
    """Each tree in the raw scale, for a root of centre 0 and scale 1. `rounds` rounds its constants."""
    results = []
    for flat in flats:
        form = _raw(read(flat), inputs, root)
        if rounds and not any(root.centres):
            Snapper(inputs.dataset.unrounded(rows), inputs, form).round_numbers(root.scales)
        spell_switches(form, inputs)
        for top, scale in zip(form, root.scales, strict=True):
            top.multiply(scale)
            top.bias = _as_typed(top.bias)
            for term in top.terms:
                term.weight = _as_typed(term.weight)
        results.append(write(form))
    return results
