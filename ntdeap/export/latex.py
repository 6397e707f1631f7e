"""A model as LaTeX mathematics, in commands that amsmath and MathJax share."""

import math
import re
from decimal import Decimal
from itertools import chain

from ntdeap.export.text import guards_of, printable
from ntdeap.export.textbook.printed import Digits
from ntdeap.export.typeset import GREEK, Typeset
from ntdeap.export.walk import Exportable, as_model
from ntdeap.model.estimates import Constant, told_apart

_COMMANDS = {name: "\\" + name for name in ("exp", "log", "max", "min", "sinh", "cosh", "tanh")}
_COMMANDS |= {arc[:1] + name: f"\\{arc}{name}" for arc in ("", "arc") for name in ("sin", "cos", "tan")}
_COMMANDS |= {"gamma": r"\Gamma"}
_ESCAPES = {c: "\\" + c for c in " _%$#&{}"} | {c: rf"\text{{{c}}}" for c in "-'`\""}
_ESCAPES |= {c: f"{{{c}}}" for c in "=<>+*,:;"}  # in braces, they are not spaced as operators
_ESCAPES |= {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "°": r"{{}^{\circ}}"}
_ESCAPES |= {letter: "{\\" + name + "}" for name, letter in GREEK.items()}


def to_latex(
    source: Exportable, digits: Digits = None, guards: bool = True, constants: bool | None = None
) -> str:
    r"""The formula for LaTeX's math mode, without dollar signs.

    Several outputs, guards, constants or the named parts of a long formula make an `aligned` environment.

    Args:
        source: A model, a front member or a tree.
        digits: As for `formula`.
        guards: Whether to add a line for each of the model's guards.
        constants: Whether to add the formula with its constants by name, and each one's value ± its standard
            error. By default it is added where a template named them, or where some differ by experiment.

    Example:
        >>> print(ntdeap.export.to_latex(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5, exponent=0.5))))
        y = 2.5 \cdot \sqrt{x_{0}}
    """
    model = as_model(source)
    latex = _Latex(model)
    rows = latex.rows(source, digits)
    for name, least, most in guards_of(model) if guards else ():
        low, high = map(float, told_apart(least, most))
        start = r"(-\infty" if math.isinf(low) else "[" + latex.number(low).text
        end = r"\infty)" if math.isinf(high) else latex.number(high).text + "]"
        rows.append(rf"&\quad {latex.symbol(name)} \text{{ is held in }} {start}, {end}")
    if (statement := model.statement) and constants is None:
        constants = bool(statement.groups or not statement.searched)
    if constants and statement and statement.constants:
        rows += latex.rows(source, named=True)
        shared = [c for k, c in enumerate(model.constants) if k not in statement.form.own]
        listed = chain(shared, *statement.by_group.values())
        rows += [f"{latex.constant(c.name)} &= {_with_error(c)}" for c in listed]
    if len(rows) == 1:
        return rows[0].replace(" &= ", " = ", 1)
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _with_error(constant: Constant) -> str:
    """As in `212.7 \\pm 6.9`, or with one power of ten for both."""
    value, error = constant.texts()
    mantissa, _, exponent = value.partition("e")
    power = rf" \times 10^{{{exponent}}}" if exponent else ""
    if not math.isfinite(constant.std_error):
        return rf"{mantissa}{power} \quad \text{{({error})}}"
    pair = rf"{mantissa} \pm {Decimal(error).scaleb(-int(exponent or 0)):f}"
    return f"({pair}){power}" if power else pair


class _Latex(Typeset):
    column, times, brackets = 1, r" \cdot ", (r"\left(", r"\right)")
    tests = r" \ge ", " < ", r" \le ", " > "

    def rows(self, source: Exportable, digits: Digits = None, named: bool = False) -> list[str]:
        rows = []
        for name, (first, *rest) in self.equations(source, digits, named):
            rows += [f"{self.symbol(name)} &= {first}", *(rf"&\quad{line}" for line in rest)]
        return rows

    def word(self, text: str, is_symbol: bool = False) -> str:
        if re.fullmatch(r"[A-Za-z]|[0-9]+|t[-+][0-9]+" if is_symbol else "[A-Za-z]", text):
            return text
        letters = "".join(_ESCAPES.get(c, c if c.isascii() else rf"\text{{{c}}}") for c in printable(text))
        return letters.strip("{}") if is_symbol and text in GREEK.values() else rf"\mathrm{{{letters}}}"

    def function(self, name: str) -> str:
        return _COMMANDS.get(name, r"\operatorname{" + name.replace("_", r"\_") + "}")
