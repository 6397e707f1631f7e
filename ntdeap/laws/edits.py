"""Random edits of a law. Each adds one general part, whose exponents the fit then finds."""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from ntdeap.algebra.activations import ASIN, EXP, LOG, SIN
from ntdeap.algebra.forms import Power, Sum, Term, base_of, copied, sums_in, terms_in, write
from ntdeap.algebra.tidying import finite_or, tidy
from ntdeap.kernels.layout import DROP, KEEP
from ntdeap.kernels.rows import Rows
from ntdeap.laws.editor import CURVE_ODDS, DOUBT, OUTER_ODDS, Editor
from ntdeap.laws.inputs import NOTABLE_EXPONENT, WIDEST_PRODUCT, Inputs
from ntdeap.laws.jumps import strongest_wave
from ntdeap.laws.pursuit import pursue
from ntdeap.laws.styles import Style

ATTEMPTS = 8  # at an edit whose activations are all allowed


def multiply(editor: Editor) -> None:
    """One more factor in a term, perhaps in place of the powers of the inputs that it reads."""
    if not editor.terms:
        return add_term(editor)
    term, factor = editor.random.choice(editor.terms), editor.factor()
    taken = {p.column for inner in terms_in([factor]) for p in inner.powers if p.exponent}
    if editor.chance(0.3):
        for power in term.powers:
            power.exponent *= power.column not in taken
    absent = sorted(taken - {power.column for power in term.powers})
    term.factors += [Power(c, editor.inputs.scales[c], 0.0) for c in absent if editor.inputs.divisors[c]]
    term.factors.append(factor)
    editor.free(term)
    return None


def reshape(editor: Editor) -> None:
    """One input of a term, or the product of them all, goes through a curve that is a line near 0."""
    terms = [term for term in editor.terms if any(abs(p.exponent) > NOTABLE_EXPONENT for p in term.powers)]
    if not terms:
        return
    term = editor.random.choice(terms)
    powers = [power for power in term.powers if abs(power.exponent) > NOTABLE_EXPONENT]
    exponent = editor.pick(1, 1, -1)
    if editor.chance(0.65):
        powers = [editor.random.choice(powers)]
        exponent = round(powers[0].exponent) or exponent
    shares = [(power.column, round(power.exponent / exponent) or 1) for power in powers]
    argument = Term([editor.inputs.power(column, share) for column, share in shares])
    peak = np.abs(editor.values(argument)).max() or 1
    argument.weight = editor.pick(0.3, 0.9, 2, 4) / peak
    curve = editor.draw(CURVE_ODDS)(argument, editor)
    curve.exponent = exponent
    for power, (_, share) in zip(powers, shares, strict=True):
        power.exponent -= share * exponent
    editor.free(term)
    before = editor.values(argument) ** exponent
    after = base_of(curve, editor.inputs) ** exponent
    term.weight *= np.nan_to_num(np.median(before / after), nan=1.0, posinf=1.0, neginf=1.0) or 1.0
    term.factors.append(curve)


def multiply_sum(editor: Editor) -> None:
    """One more factor on a whole sum, which may first be raised to a power or put in a function."""
    total = editor.random.choice(editor.form)
    inner = Sum(total.terms, total.bias, total.free_bias)
    term = Term([inner], 1.0)
    if editor.chance(0.4):
        term.factors.append(editor.factor())
    elif editor.chance(0.5):
        inner.free_exponent, inner.sign = True, editor.pick(KEEP, DROP)
    else:
        inner.activation = editor.draw(OUTER_ODDS) or editor.curve()
        inner.multiply(0.2 if inner.activation == ASIN else 1.0)
    total.terms, total.bias, total.free_bias = [term], 0.0, False


def add_term(editor: Editor) -> None:
    """One more term in a sum: a constant, a product, or a multiple of a term that is there."""
    total = editor.random.choice(editor.sums)
    if not total.has_bias and total.activation != EXP and editor.chance(0.25):
        total.free_bias = True
        return
    term = editor.sized(editor.sign() * editor.pick(0.01, 0.2, 1.0), capped=editor.chance(0.5))
    if total.terms and editor.chance(0.4):
        like = editor.random.choice(total.terms)
        term.factors += copied(like).factors if editor.chance(0.3) else copied(like).powers
        term.weight *= like.weight
    if editor.chance(0.3):
        term.factors = [*term.factors * editor.chance(0.5), editor.factor()]
    for sibling in total.terms if editor.chance(0.5) else ():
        editor.free(sibling)
    total.terms.append(term)


def add_wave(editor: Editor) -> None:
    """The residuals' strongest cycle along one input. No derivative leads to a frequency from afar."""
    column = editor.random.choice(editor.inputs.usable)  # a fast wave raises no suspicion
    argument, total = Term([editor.inputs.power(column, 1)]), editor.random.choice(editor.form)
    _, argument.weight, phase = strongest_wave(editor.values(argument), editor.residuals)
    total.add(Sum([Term([Sum([argument], phase, True, SIN)], 1e-3)], 0.0, True))


def add_curve(editor: Editor) -> None:
    """A function of a weighted sum of inputs, or a wave of their product, as a term of its own."""
    columns = sorted({editor.column() for _ in range(editor.pick(3, 6))})
    terms = [Term([editor.inputs.power(column, 1)]) for column in columns]
    activation = editor.draw(OUTER_ODDS) or editor.curve()
    for term in terms:
        sign = 1 if activation == LOG else editor.sign()
        term.weight = sign / np.abs(editor.values(term)).max() / len(terms)
    curve = Sum(terms, activation=activation)
    if activation == SIN:
        argument = Term([power for term in terms for power in term.powers])
        _, argument.weight, curve.bias = strongest_wave(editor.values(argument), editor.residuals)
        curve.terms, curve.free_bias = [argument], True
    editor.random.choice(editor.form).add(Sum([Term([curve], 1e-2)], 0.0, True))


def vary_by_level(editor: Editor) -> None:
    """A term's weight, or a sum's bias, comes to depend on the 0-or-1 inputs that the residuals depend on."""
    inputs = editor.inputs
    flags = [column for column in inputs.usable if inputs.flags[column]]
    if not (flags and editor.terms):
        return multiply(editor)
    if len(flags) > WIDEST_PRODUCT:
        shares = dict(zip(inputs.usable, inputs.dependence(editor.residuals).tolist(), strict=True))
        flags = sorted(flags, key=lambda column: -shares[column] - DOUBT * editor.random.random())
    levels = [Term([inputs.power(column, 1)], 1e-3) for column in flags[:WIDEST_PRODUCT]]
    if editor.chance(0.6):
        term = editor.random.choice(editor.terms)
        term.factors.append(Sum(levels, 1.0))
        editor.free(term)
    else:
        total = editor.random.choice(editor.sums)
        total.add(Sum(levels, 0.0, total in editor.form))
    return None


def repeat_term(editor: Editor) -> None:
    """A term once more, with other inputs or at another rate."""
    if not (totals := [total for total in editor.sums if total.terms]):
        return
    total = editor.random.choice(totals)
    term = copied(editor.random.choice(total.terms))
    swaps: dict[int, int] = {}
    share, rate = editor.pick(0, 0.5, 1), editor.pick(-1, 0.2, 0.5, 2, 5)
    for inner in terms_in([Sum([term])]):
        inner.weight *= rate if share == 0 and inner is not term and inner.powers and inner.free_weight else 1
        for power in inner.powers:
            if abs(power.exponent) > NOTABLE_EXPONENT and editor.chance(share):
                column = swaps.setdefault(power.column, editor.random.choice(editor.inputs.usable))
                other = editor.inputs.power(column, round(power.exponent) or 1)
                inner.factors[inner.factors.index(power)] = other
    term.weight *= editor.sign() * editor.pick(0.1, 0.5)
    total.terms.append(term)


def change_function(editor: Editor) -> None:
    """Another kind of factor round the same terms."""
    if inner := editor.sums[len(editor.form) :]:
        total, model = editor.random.choice(inner), editor.factor()
        total.bias, total.free_bias, total.activation = model.bias, model.free_bias, model.activation
        total.exponent, total.free_exponent, total.sign = model.exponent, model.free_exponent, model.sign


def drop_part(editor: Editor) -> bool:
    """A term, a bracket or a bias goes, if there is one."""
    terms = [(total.terms, term) for total in editor.sums for term in total.terms if len(total.terms) > 1]
    brackets = [(term.factors, factor) for term in editor.terms for factor in term.sums]
    biased = [total for total in editor.sums if total.free_bias or (total.bias and len(total.terms) > 1)]
    choice = editor.random.randrange(len(terms) + len(brackets) + len(biased) or 1)
    if choice < len(terms) + len(brackets):
        holder, part = [*terms, *brackets][choice]
        holder.remove(part)  # type: ignore[attr-defined]
    elif biased:
        total = biased[choice - len(terms) - len(brackets)]
        total.bias, total.free_bias = 0.0, False
    return bool(terms or brackets or biased)


Change = Callable[[Editor], object]
EDIT_ODDS: dict[Change, float] = {
    multiply: 0.28,
    vary_by_level: 0.08,
    add_term: 0.24,
    add_wave: 0.04,
    add_curve: 0.03,
    reshape: 0.18,
    repeat_term: 0.06,
    change_function: 0.06,
    multiply_sum: 0.08,
    pursue: 1.5,
}


def quick_edit(editor: Editor) -> None:
    """Any of the edits but pursuit, or a drop."""
    editor.draw({**EDIT_ODDS, pursue: 0.0, drop_part: 0.15})(editor)


def edit_laws(
    rows: Rows,
    flats: Sequence[bytes],
    seeds: Sequence[int],
    inputs: Inputs,
    change: Change,
    activations: frozenset[int],
    style: Style,
) -> list[tuple[bytes, int]]:
    """A task: each tree after one change, which may add the activations of those keys; and its work."""
    most_parts, suspicions = style.most_parts * rows.n_outputs, dict[bytes, list[float]]()

    def edited(flat: bytes, seed: int) -> tuple[bytes, int]:
        for attempt in range(ATTEMPTS):
            editor = Editor(rows, inputs, flat, Random(seed + attempt), style.rigid, activations, suspicions)
            while change is not drop_part and editor.count_parts() > most_parts - 2 and drop_part(editor):
                editor.list_parts()
            allowed = {*activations, *(total.activation for total in editor.sums)}
            try:
                change(editor)
            except OverflowError:  # of a power of a far-fetched exponent
                continue
            if all(total.activation in allowed for total in sums_in(editor.form)):
                return finite_or(write(tidy(editor.form, inputs.positive)), flat), editor.work
        return flat, 0

    with np.errstate(all="ignore"):
        return list(map(edited, flats, seeds))
