"""Several templates on the same rows."""

from dataclasses import replace

import numpy as np
from scipy import special

from ntdeap.errors import NtdeapError
from ntdeap.knowledge.report import SECTION, stored
from ntdeap.search.answer import Result


def best_compared(results: list[Result]) -> Result:
    """The one of least AIC, whose model records the table of them all."""
    figures = [result.model.statement.statistics if result.model.statement else {} for result in results]
    if not all("aic" in found for found in figures):
        raise NtdeapError(
            "to compare templates takes more rows than constants, and squared, relative, Poisson or log loss"
        )
    weights = special.softmax([-found["aic"] / 2 for found in figures])
    rows = [
        {"template": stored(result.model, "template", str), **found, "weight": float(weight)}
        for result, found, weight in zip(results, figures, weights, strict=True)
    ]
    order = np.argsort([found["aic"] for found in figures], kind="stable")
    model = results[order[0]].model
    record = {**model.sections[SECTION], "comparison": [rows[k] for k in order]}
    model = replace(model, sections={**model.sections, SECTION: record})
    return replace(results[order[0]], model=model.with_run(model.front, model.logbook))
