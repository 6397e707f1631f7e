"""The report on differential equations."""

import math
from itertools import compress

from ntdeap.cli.output import Section
from ntdeap.equations.model import RateModel
from ntdeap.equations.search import UNEXPLAINED
from ntdeap.export import formula
from ntdeap.export.text import printable


def dynamics_sections(rates: RateModel) -> list[Section]:
    """Those that have anything to say, in order."""
    heading = "Equations" + f" (time in {rates.columns.tick}s)" * bool(rates.columns.tick)
    found = [Section(heading, lines=formula(rates.model).splitlines())]
    found += [part(rates) for part in (_constants, _noise, _held_out, _rivals)]
    return [section for section in found if section.rows or section.lines]


def _constants(rates: RateModel) -> Section:
    statement, units = rates.statement, rates.model.units
    if not statement.constants:
        return Section("")
    rows = [("", "value", "standard error", "unit" * bool(units))]
    rows += [(c.name, *c.texts(), printable(units.get(c.name, ""))) for c in statement.constants]
    sides = zip(map(printable, rates.model.output_names), statement.formulas, strict=True)
    caveat = statement.caveat if statement.searched else "The standard errors take the template as true."
    return Section("Constants", rows, "<>><", [*map(" = ".join, sides), caveat])


def _noise(rates: RateModel) -> Section:
    rows, lines = [("", "noise of a measurement", "changes unexplained")], []
    for name, additive, relative, share, *_ in map(dict.values, rates.variables):
        parts = compress([f"{additive:.2g}", f"{100 * relative:.2g}% of the value"], [additive, relative])
        rows.append((printable(name), " and ".join(parts) or "none found", f"{share:.1%}"))
        if share > UNEXPLAINED:
            lines.append(f"Much of what {printable(name)} does is left to chance: a cause may be unmeasured.")
    return Section("Noise", rows, "<<>", lines)


def _held_out(rates: RateModel) -> Section:
    if not rates.held_out:
        return Section("")
    rows = [(printable(each["name"]), each["error"], each["error_of_mean"]) for each in rates.variables]
    worst = max(math.inf if own is None else own / (mean or math.inf) for _, own, mean in rows)
    verdict = f"The error of its free paths is at most {worst:.1%} of the error of predicting the mean."
    if worst >= 1:
        verdict = f"Its free paths {'blow up' if worst == math.inf else 'are no better than the mean'}."
        verdict += " That is so of wrong equations, and over a long time of true chaotic ones too."
    lines = ["These are the errors of a second search, which saw none of it.", verdict]
    heading = f"RMS error on {printable(rates.held_out)}"
    return Section(heading, [("", "free path", "the mean"), *rows], "<>>", lines)


def _rivals(rates: RateModel) -> Section:
    rows = [(f"{p:.0%}", printable(text.replace("\n", "; "))) for p, text in map(dict.values, rates.rivals)]
    return Section("Other equations that the runs allow, with their probabilities", rows, "<<")
