"""A model as one C99 file that needs only the standard library.

Users' text goes only into escaped string literals, never into a name or a comment.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from string import Template

from ntdeap.export import c_parts
from ntdeap.export.c_names import check_name
from ntdeap.export.program import Program
from ntdeap.export.walk import Exportable, as_model, blank_numbers, bounds_of
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import DOTTED_I, InputRule, naming_only

_LAST_SPACE = 0x3000
_REFERENCE = -2  # the code of a level that has no input. Others have their input's position.


class _C(Program):
    nan = "NAN"

    def function(self, name: str) -> str:
        return "fabs" if name == "Abs" else name

    def conditional(self, condition: str, then: str, otherwise: str) -> str:
        return f"({condition} ? {then} : {otherwise})"


def to_c(source: Exportable, name: str = "predict") -> str:
    """One C99 file that needs only the standard library.

    Args:
        source: A model, a front member or a tree.
        name: The function that predicts. Everything else in the file has it as a prefix.

    Example:
        >>> code = ntdeap.export.to_c(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)), name="furnace")
        >>> "int furnace_checked(" in code
        True
    """
    check_name(name)
    model = as_model(source)
    model = replace(model, rules=naming_only(model.rules, model.used_inputs))
    positions = {column: position for position, column in enumerate(model.columns)}
    headers = {rule.column: rule.header or rule.column for rule in model.rules}
    levels = list(dict.fromkeys(_levels(model, positions)))
    has_levels = any(rule.level is not None for rule in model.rules)
    parts = [c_parts.HEADER, *[c_parts.LEVELS] * has_levels, c_parts.OUTPUTS]
    if model.classes:
        parts.append(c_parts.CLASSIFY)
    elif len(model.output_names) == 1:
        parts.append(c_parts.PREDICT)
    return Template("\n".join(parts)).substitute(
        name=name,
        NAME=name.upper(),
        n_columns=len(model.columns),
        n_outputs=len(model.output_names),
        n_classes=len(model.classes),
        first_logit=len(model.classes) - len(model.output_names),
        columns=_strings(headers.values(), "\n    "),
        classes=_strings(map(str, model.classes)),
        spaces=_strings(c for c in map(chr, range(_LAST_SPACE + 1)) if c.isspace()),
        capitals=_strings(_capitals("".join(text for _, _, text, _ in levels))),
        levels=",\n    ".join(
            f"{{{column}, {case:d}, {_literal(text)}, {code}}}" for column, case, text, code in levels
        )
        or '{-1, 0, "", 0}',  # C has no empty arrays
        body="\n    ".join([*_checks(model, positions, name.upper()), *_steps(model, positions)]),
    )


def _capitals(text: str) -> Iterator[str]:
    """Each capital beyond ASCII that may stand for a letter of the text, and then that letter."""
    for letter in sorted({c for c in text if not c.isascii()}):
        if letter.upper().lower() == letter or letter == "ς":  # sigma's final form has the same capital
            yield from (letter.upper(), letter)
    if DOTTED_I.lower() in text:
        yield from (DOTTED_I, DOTTED_I.lower())


def _levels(model: Model, positions: dict[str, int]) -> Iterator[tuple[int, bool, str, object]]:
    """Each spelling of each level: its column, whether its case counts, its text, and the level's code."""
    for index, rule in enumerate(model.rules):
        place = positions[rule.column], rule.match_case
        if rule.level is not None and index in model.used_inputs:
            yield from ((*place, text, index if rule.level else "NAN") for text in rule.stored_spellings)
        for level in rule.reference:
            spellings = InputRule(rule.column, level, match_case=rule.match_case).stored_spellings
            yield from ((*place, text, _REFERENCE) for text in spellings if level)


def _cell(rule: InputRule, positions: dict[str, int]) -> str:
    cell = f"row[{positions[rule.column]}]"
    marks = [f"{cell} == {mark!r}" for mark in blank_numbers(rule) if rule.level is None]
    return f"({' || '.join(marks)} ? NAN : {cell})" if marks else cell


def _checks(model: Model, positions: dict[str, int], prefix: str) -> list[str]:
    """Statements that flag the readings which the model uses. Older models' guards stand for their ranges."""
    ranges = model.input_bounds if model.input_ranges is None else model.input_ranges
    checks, all_named = [], {rule.column for rule in model.rules if rule.reference}
    for index in model.used_inputs:
        rule, (low, high) = model.rules[index], bounds_of(ranges, index)
        cell = _cell(rule, positions)
        checks.append((f"isnan({cell})", "BLANK"))
        if rule.level is not None:
            checks += [(f"{cell} == -1", "OUT_OF_RANGE")] * (rule.column in all_named)
            continue
        beyond = [f"{cell} {test} {end!r}" for test, end in (("<", low), (">", high)) if math.isfinite(end)]
        if beyond and not rule.flags_blank:
            checks.append((" || ".join(beyond), "OUT_OF_RANGE"))
        checks.append((f"!isfinite({cell})" if rule.fill is None else f"isinf({cell})", "REFUSED"))
    return [f"if ({test}) status |= {prefix}_{flag};" for test, flag in dict.fromkeys(checks)]


def _steps(model: Model, positions: dict[str, int]) -> list[str]:
    program = _C(model)
    inputs = []
    for index in model.used_inputs:
        rule = model.rules[index]
        value = cell = _cell(rule, positions)
        if rule.level is not None:
            value = f"({f'{cell} == {index}' if rule.level else f'isnan({cell})'} ? 1.0 : 0.0)"
        elif rule.fill is not None:
            value = f"(isnan({cell}) ? {float(rule.fill)!r} : {'0.0' if rule.flags_blank else cell})"
        inputs.append((f"x{index}", value))
    outputs = [f"outputs[{k}] = {output};" for k, output in enumerate(program.outputs)]
    steps = _needed([*inputs, *program.steps], outputs)
    return [*(f"const double {name} = {code};" for name, code in steps), *outputs]


def _needed(steps: list[tuple[str, str]], uses: list[str]) -> list[tuple[str, str]]:
    """The steps that `uses` depend on. Compilers warn of others, which an activation may leave."""
    wanted, kept = set(re.findall(r"\w+", " ".join(uses))), []
    for name, code in reversed(steps):
        if name in wanted:
            wanted.update(re.findall(r"\w+", code))
            kept.append((name, code))
    return kept[::-1]


def _strings(texts: Iterable[str], gap: str = " ") -> str:
    """The items of an array of strings that ends with NULL."""
    return f",{gap}".join([*map(_literal, texts), "NULL"])


def _literal(text: str) -> str:
    # `?` can start a trigraph.
    data = text.encode("utf-8", "surrogatepass")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'
