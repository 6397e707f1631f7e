"""The report on differential equations."""

import math

from ntdeap.cli.sections import Section
from ntdeap.equations.model import RateModel
from ntdeap.equations.search import UNEXPLAINED
from ntdeap.export import formula
from ntdeap.export.text import printable


def dynamics_sections(rates: RateModel) -> list[Section]:
    """Those that have anything to say, in order."""
    found = [part(rates) for part in (_equations, _constants, _noise, _held_out, _rivals)]
    return [section for section in found if section.rows or section.lines]


def _equations(rates: RateModel) -> Section:
    columns = rates.columns
    unit = f" (time in {columns.tick}s)" * bool(columns.tick)
    return Section(f"Equations{unit}", lines=formula(rates.model).splitlines())


def _constants(rates: RateModel) -> Section:
    statement, units = rates.statement, rates.record.units
    if not statement.constants:
        return Section("")
    rows = [("", "value", "standard error", "unit" * bool(units))]
    rows += [(c.name, *c.texts(), printable(units.get(c.name, ""))) for c in statement.constants]
    lines = [
        f"{printable(n)} = {side}"
        for n, side in zip(rates.model.output_names, statement.formulas, strict=True)
    ]
    caveat = (
        "The standard errors take these equations as true" + ", though they were chosen" * statement.searched
    )
    return Section("Constants", rows, "<>><", [*lines, f"{caveat}."])


def _noise(rates: RateModel) -> Section:
    rows, lines = [("", "noise of a measurement", "changes unexplained")], []
    for name, noise, share in zip(
        rates.columns.variables, rates.record.noise, rates.record.unexplained, strict=False
    ):
        parts = [f"{noise[0]:.2g}"] * bool(noise[0]) + [f"{100 * noise[1]:.2g}% of the value"] * bool(
            noise[1]
        )
        rows.append((printable(name), " and ".join(parts) or "none", f"{share:.1%}"))
        if share > UNEXPLAINED:
            lines.append(
                f"Much of what {printable(name)} does is left to chance: a cause may not be measured."
            )
    return Section("Noise", rows, "<<>", lines)


def _held_out(rates: RateModel) -> Section:
    if not (errors := rates.record.errors):
        return Section("")
    rows = [("", "free path", "the mean")]
    rows += [(printable(name), *pair) for name, pair in zip(rates.columns.variables, errors, strict=False)]
    worst = max(math.inf if own is None else own / (mean or math.inf) for own, mean in errors)
    verdict = f"Its free paths miss by at most {worst:.1%} as much as the mean does."
    if worst >= 1:
        verdict = (
            "Its free paths blow up." if worst == math.inf else "Its free paths are no better than the mean."
        )
        verdict += " That is so of wrong equations, and over a long time of true chaotic ones too."
    lines = ["They are those of a search that saw none of it.", verdict]
    return Section(f"RMS error on {printable(rates.record.held_out)}", rows, "<>>", lines)


def _rivals(rates: RateModel) -> Section:
    rows = [(f"{chance:.0%}", printable(text.replace("\n", "; "))) for text, chance in rates.record.rivals]
    return Section("Other equations that the runs allow, with their probabilities", rows, "><")
