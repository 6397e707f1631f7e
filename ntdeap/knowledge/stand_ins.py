"""Flexible stand-ins for a template's free parts, which give the constants outside them a first fit."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.expression import Expression, call, joined, number
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import rows_of
from ntdeap.knowledge.fillings import Filled, Filling, values_of
from ntdeap.templates.fit import RANKED_ROWS, fit_constants, some_rows
from ntdeap.templates.template import Template

RELATIVE_COST = 10.0  # nats
MAX_FEATURES = 40  # of the stand-ins together


def stand_in(template: Template, sample: Problem, random: np.random.Generator) -> Filled:
    """The best fit with a polynomial for each part: in its arguments, or in logarithms as power laws are."""
    room = max(min(MAX_FEATURES, sample.n_rows // 4) // len(template.free_parts), 2)
    level = Filling(Expression("constant", (), 0), np.ones(1))
    flat = Filled(template, np.ones(len(template.constants)), (level,) * len(template.free_parts))
    fits, faults = [], []
    for logarithms in False, True:
        features = [_features(part, sample, logarithms)[:room] for part in template.free_parts]
        counts = [min(len(part.parts), 4, room) for part in template.free_parts]
        filled = replace(
            flat,
            fillings=tuple(_polynomial(f[:n], logarithms) for f, n in zip(features, counts, strict=True)),
        )
        try:
            filled = filled.at(fit_constants(filled.whole().template, sample, random)[0])
        except NtdeapError as fault:
            faults.append(fault)
            continue
        for place, (_, values) in enumerate(filled.fillings):
            term, more = _polynomial(features[place], logarithms)
            filled = filled.with_filling(place, Filling(term, np.append(values, 0 * more[len(values) :])))
        fits.append(filled.refitted(sample))
    if not fits:
        raise faults[0]
    return min(fits, key=lambda fit: fit[1])[0]


def under_likelier_noise(template: Template, problem: Problem, random: np.random.Generator) -> Problem:
    """Where the data are to decide, the problem under relative loss if that makes the rows far likelier."""
    if not problem.may_be_relative:
        return problem
    sample = rows_of(problem, some_rows(problem, template.inputs, RANKED_ROWS, random))
    additive, relative = (
        stand_in(template, rows, random).whole().error(rows)
        for rows in (sample, sample.with_loss("relative"))
    )
    typical_square = np.exp(2 * np.log(np.abs(sample.y)).mean())
    is_relative = relative * typical_square * np.exp(2 * RELATIVE_COST / sample.y.size) < additive
    return problem.with_loss("relative") if is_relative else problem


def _features(part: Expression, sample: Problem, logarithms: bool) -> list[Expression]:
    """Products of the standardised arguments, the lowest degrees first."""
    plain, curved = [], []
    for term, values in zip(part.parts, values_of(part.parts, sample.X).T, strict=True):
        if logarithms and values.min() > 0:
            term, values = call("log", term), np.log(values)
        centred = joined("sum", [term, number(-values.mean())])
        plain.append(joined("product", [centred, number(1 / (values.std() or 1))]))
        curved += plain[-1:] * (len(np.unique(values)) > 2)
    squares = [(term, term) for term in curved]
    pairs = itertools.combinations(plain[:MAX_FEATURES], 2)
    higher = (group for n in range(3, 9) for group in itertools.combinations_with_replacement(curved, n))
    groups = itertools.islice(itertools.chain(squares, pairs, higher), MAX_FEATURES)
    return plain + [Expression("product", group) for group in groups]


def _polynomial(features: Sequence[Expression], logarithms: bool) -> Filling:
    level = Expression("constant", (), 0)
    terms = tuple(
        Expression("product", (Expression("constant", (), k + 1), term)) for k, term in enumerate(features)
    )
    growth = Expression("product", (level, call("exp", Expression("sum", terms))))
    return Filling(growth if logarithms else Expression("sum", (level, *terms)), np.ones(len(features) + 1))
