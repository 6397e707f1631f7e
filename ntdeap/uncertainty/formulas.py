"""A model's printed formula as a template, and a template as text."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.expression import fold, walk
from ntdeap.algebra.parser import MAX_NESTING
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.export.text import Readable
from ntdeap.export.textbook.printed import Printed, written
from ntdeap.model.fitted import Model
from ntdeap.templates.functions import MAX_TERMS
from ntdeap.templates.template import Template

MAX_CONSTANTS = 300


def template_of(model: Model, order: Sequence[str] = ()) -> tuple[Template, Floats]:
    """The formula that a reader sees, and its fitted numbers; an error if it is past a template's limits."""
    printed = Printed(replace(model, sections={}), order=order)
    for side in printed.sides:
        depth: int = fold(side, lambda term, depths: max(depths, default=0) + (term.operation != "product"))
        is_long = len(list(walk(side))) > MAX_TERMS // 10 or len(printed.constants) > MAX_CONSTANTS
        if is_long or depth > 2 * MAX_NESTING:
            raise NtdeapError("the formula is too large for its constants to be named")
    names = constant_names(len(printed.constants), model.input_names)
    return Template(printed.sides, names), np.array(printed.constants)


def constant_names(count: int, taken: Collection[str]) -> tuple[str, ...]:
    """c1, c2 and so on, under another stem if a column or a constant has one of those names."""
    stems = itertools.chain("ckw", ("c" * n for n in itertools.count(2)))
    choices = (tuple(f"{stem}{k + 1}" for k in range(count)) for stem in stems)
    return next(names for names in choices if set(names).isdisjoint(taken))


def named_formulas(template: Template, model: Model) -> tuple[str, ...]:
    """Each side as text, with its constants by name."""
    notation = Readable(model, (*model.input_names, *reversed(template.constants)))
    return tuple(written(side, notation, {}).text for side in template.explicit.sides)
