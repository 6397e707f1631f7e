"""What a model's file records of the other forms that its rows allow, and how they widen its intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate, number
from ntdeap.algebra.parser import parse
from ntdeap.core.loss import Floats
from ntdeap.errors import require_number
from ntdeap.files.json_checks import FLAG, LIST, NUMBER, OBJECT, TEXT, WHOLE, checked, fields, within
from ntdeap.templates.functions import is_function
from ntdeap.templates.template import resolve

SECTION = "rivals"
_FORM = {"formula": TEXT, "named": TEXT, "constants": OBJECT, "n_weights": WHOLE, "probability": NUMBER}
_PARTING = {"input": TEXT, "at": NUMBER, "low": NUMBER, "high": NUMBER}


def stored_rivals(sections: Mapping[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The checked forms, likeliest first, and the places where they part."""
    with within(f"the model's {SECTION}"):
        section = sections.get(SECTION, {"forms": [], "partings": []})
        forms, partings = fields(section, {"forms": LIST, "partings": LIST}).values()
        forms = [fields(form, _FORM | {"chosen": FLAG}) for form in forms]
        for form in forms:
            require_number("a probability", form["probability"], 0, 1)
        return forms, [fields(parting, _PARTING) for parting in partings]


def widened_for_rivals(
    ends: Floats, centres: Floats, level: float, sections: Any, inputs: Floats, used: Mapping[str, int]
) -> Floats:
    """`ends` of shape (2, rows, 1), each further off, in quadrature, by how far that share of the rivals lie.

    A rival that reads more than the `used` inputs has no say, since new rows need not have the others.
    """
    known, moves, odds = {name: Expression("input", (), k) for name, k in used.items()}, [], []
    for form in stored_rivals(sections)[0]:
        with within(f"the model's {SECTION}"):
            values = {name: number(checked(v, NUMBER, "a constant")) for name, v in form["constants"].items()}
            found = resolve([parse(form["named"], is_function)], known | values)
        if not (found.constants or found.free_parts):
            move = evaluate(found.terms, inputs, np.empty((1, 0)))[0][0] - centres[:, 0]
            moves.append(np.where(np.isfinite(move), move, 0) * (not form["chosen"]))
            odds.append(form["probability"])
    if not sum(odds):
        return ends
    order = np.argsort(moves, axis=0)
    ranked, shares = np.sort(moves, axis=0), np.cumsum(np.array(odds)[order], 0) / sum(odds)
    below, above = (ranked[(shares >= (1 + s * level) / 2).argmax(0), range(len(inputs))] for s in (-1, 1))
    reach = np.hypot(ends - centres, np.array([np.minimum(below, 0), np.maximum(above, 0)])[..., None])
    return centres + reach * [[[-1]], [[1]]]
