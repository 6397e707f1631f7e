"""The best model of each size, as a table and in JSON."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ntdeap.cli.output import Section
from ntdeap.export import formula
from ntdeap.model.document import for_json
from ntdeap.model.fitted import FrontMember
from ntdeap.trees import NeuralTree, Output

_FORMULA_WIDTH, _FORMULA_OUTPUTS = 80, 12  # no more outputs fit in that width


def front_section(front: Sequence[FrontMember]) -> Section:
    label, expects = front[0].model.loss.label, any(m.expected_error is not None for m in front)
    errors = [f"training {label}", "leave-one-out"][: 1 + expects]
    rows: list[Sequence[object]] = [("", "weights", *errors, "formula")]
    for member in front:
        text = "; ".join(formula(_opening(member), digits=3).splitlines())
        text = text if len(text) <= _FORMULA_WIDTH else text[: _FORMULA_WIDTH - 4] + " ..."
        figures = [float(member.error), for_json(member.expected_error)][: len(errors)]
        rows.append(("*" if member.chosen else "", member.n_weights, *figures, text))
    return Section("Front (* chosen)", rows, "<>" + ">" * len(errors) + "<")


def _opening(member: FrontMember) -> FrontMember:
    """With only the outputs that its line can show, since hundreds would take seconds to lay out."""
    model, root, count, end = member.model, member.tree[0], _FORMULA_OUTPUTS, 1
    if root.arity <= count or model.classes:
        return member
    for _ in range(count):
        end = model.tree.searchSubtree(end).stop
    root = Output(root.names[:count], root.centres[:count], root.scales[:count])
    return member._replace(model=replace(model, tree=NeuralTree([root, *model.tree[1:end]])))


def print_json(summary: dict[str, Any], front: Sequence[FrontMember]) -> None:
    keys = "n_weights", "train_error", "expected_error", "chosen", "formula"
    rows = ((m.n_weights, m.error, m.expected_error, m.chosen, formula(m)) for m in front)
    print(json.dumps(for_json(summary | {"front": [dict(zip(keys, row, strict=True)) for row in rows]})))
