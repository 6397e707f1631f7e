"""A model's printed formula as a template, and a template as text."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.parser import MAX_NESTING
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.export.text import Readable
from ntdeap.export.textbook.printed import Printed, write_parts
from ntdeap.export.textbook.stated import parts_of, terms_of
from ntdeap.model.fitted import Model
from ntdeap.templates.functions import MAX_TERMS
from ntdeap.templates.template import Template

MAX_CONSTANTS = 300


def template_of(model: Model, order: Sequence[str] = ()) -> tuple[Template, Floats]:
    """The formula that a reader sees, and its fitted numbers; an error if it is past a template's limits."""
    printed = Printed(replace(model, sections={}), order=order)
    depths: dict[object, int] = {}
    sizes: dict[object, int] = {}
    for part in printed.parts:
        depths[part] = max((depths[operand] for operand in part.operands), default=0) + (part.kind != "*")
        sizes[part] = sum(sizes[operand] for operand in part.operands) + 1
    too_large = max(depths.values()) > 2 * MAX_NESTING or max(sizes.values()) > MAX_TERMS // 10
    if too_large or len(printed.fitted) > MAX_CONSTANTS:
        raise NtdeapError("the formula is too large for its constants to be named")
    terms = terms_of(printed.parts, {part: k for k, part in enumerate(printed.fitted)})
    names = constant_names(len(printed.fitted), model.input_names)
    return Template(tuple(terms[output] for output in printed.outputs), names), np.array(printed.constants)


def constant_names(count: int, taken: Collection[str]) -> tuple[str, ...]:
    """c1, c2 and so on, under another stem if a column or a constant has one of those names."""
    stems = itertools.chain("ckw", ("c" * n for n in itertools.count(2)))
    choices = (tuple(f"{stem}{k + 1}" for k in range(count)) for stem in stems)
    return next(names for names in choices if set(names).isdisjoint(taken))


def named_formulas(template: Template, model: Model) -> tuple[str, ...]:
    """Each side as text, with its constants by name."""
    outputs, _ = parts_of(template, None)
    notation = Readable(model)
    notation.names = (*model.input_names, *reversed(template.constants))
    return tuple(side.text for side in write_parts(outputs, notation))
