"""Recording a search's rivals with its model."""

from collections.abc import Sequence
from dataclasses import replace

from ntdeap.core.problem import Problem
from ntdeap.export import formula
from ntdeap.model.rivalry import SECTION
from ntdeap.search.answer import Result
from ntdeap.search.rivals import Rival, find_partings
from ntdeap.tables.columns import InputRule
from ntdeap.uncertainty.formulas import named_formulas, template_of

MOST_INPUTS = 2  # with more, the forms that the rows allow are too many to list


def with_rivals(result: Result, problem: Problem, rules: Sequence[InputRule]) -> Result:
    """Those that read other levels than the answer does are left out, so that the file does not name them."""
    model = result.model
    if not 0 < len(model.used_inputs) <= MOST_INPUTS or result.interrupted:
        return replace(result, find_rivals=list)
    names = model.input_names
    unread = {rule.name for rule in rules if rule.level is not None} - {names[k] for k in model.used_inputs}
    rivals = [r for r in result.rivals if unread.isdisjoint(names[k] for k in r.model.used_inputs)]
    total = sum(rival.probability for rival in rivals)
    rivals = [rival._replace(probability=rival.probability / total) for rival in rivals]
    partings = [parting._asdict() for parting in find_partings(rivals, problem)]
    section = {"forms": list(map(_stored, rivals)), "partings": partings}
    model = replace(model, sections={**model.sections, SECTION: section}) if len(rivals) > 1 else model
    return replace(result, model=model, find_rivals=rivals.copy)


def _stored(rival: Rival) -> dict[str, object]:
    template, values = template_of(rival.model)
    return {
        "formula": formula(rival.model, 4),
        "named": named_formulas(template, rival.model)[0],
        "constants": dict(zip(template.constants, values.tolist(), strict=True)),
        "n_weights": rival.n_weights,
        "probability": rival.probability,
        "chosen": rival.chosen,
    }
