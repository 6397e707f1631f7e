"""A model as LaTeX mathematics, in commands that amsmath and MathJax share."""

import re
import unicodedata
from itertools import pairwise

from ntdeap.export.infix import ATOM, POWER, PRODUCT, Text
from ntdeap.export.text import PLAIN_NAME, Readable, printable
from ntdeap.export.walk import Exportable, as_model, expressions

LINE_WIDTH = 70  # in printed characters, roughly
_OWN_COMMAND = {"exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "Max", "Min"}
_ESCAPES = {c: "\\" + c for c in " _%$#&{}"} | {c: rf"\text{{{c}}}" for c in "-'`\""}
_ESCAPES |= {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "°": r"{{}^{\circ}}"}
_GREEK = {
    c: "{\\" + unicodedata.name(c).split()[-1].lower().replace("lamda", "lambda") + "}"
    for c in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {c: _GREEK[c.lower()].title() for c in "ΓΔΘΛΞΠΣΦΨΩ"}


def to_latex(source: Exportable, digits: int | None = None) -> str:
    """The formula for math mode, without dollar signs. Several outputs, or a long sum, are `aligned`."""
    model = as_model(source)
    sides = expressions(model, _Latex(model, digits))
    names = [_symbol(name, bare=True) for name in model.output_names]
    wrapped = [_wrap(side.text) for side in sides]
    if len(wrapped) == len(wrapped[0]) == 1:
        return f"{names[0]} = {sides[0].text}"
    rows = []
    for name, (first, *rest) in zip(names, wrapped, strict=True):
        rows += [f"{name} &= {first}", *(rf"&\quad{line}" for line in rest)]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _wrap(side: str) -> list[str]:
    """Lines that break between the terms of the outermost sum."""
    depth, starts = 0, [0]
    for token in re.finditer(r"\\left|\\right|\\.|[{}]| [-+] ", side):
        depth += (token[0] in (r"\left", "{")) - (token[0] in (r"\right", "}"))
        if depth == 0 and token[0] in (" + ", " - "):
            starts.append(token.start())
    lines, room = [], 0
    for start, end in pairwise([*starts, len(side)]):
        width = len(re.sub(r"\\[a-z]+|[{}_^]", "", side[start:end]))
        if width > room:
            lines.append("")
            room = LINE_WIDTH
        lines[-1] += side[start:end]
        room -= width
    return lines


def _symbol(name: str, bare: bool = False) -> str:
    """A name as one symbol. Square brackets keep one like `a+b` or `2x` from reading as arithmetic."""
    if numbered := re.fullmatch(r"([A-Za-z])([0-9]+)", name):
        return f"{numbered[1]}_{{{numbered[2]}}}"
    plain = PLAIN_NAME.fullmatch(name)
    if plain is None:
        return _upright(name) if bare else rf"\left[{_upright(name)}\right]"
    stem = plain["stem"] if re.fullmatch("[A-Za-z]", plain["stem"]) else _upright(plain["stem"])
    return f"{stem}_{{{plain['time']}}}" if plain["time"] else stem


def _upright(name: str) -> str:
    known = _ESCAPES | _GREEK
    letters = (known.get(c, c if c.isascii() else rf"\text{{{c}}}") for c in printable(name))
    return rf"\mathrm{{{''.join(letters)}}}"


class _Latex(Readable):
    times = r" \cdot "
    brackets = r"\left(", r"\right)"

    def input(self, index: int) -> Text:
        return Text(_symbol(self.names[index]))

    def digits(self, magnitude: float, scale: float) -> Text:
        mantissa, _, exponent = super().digits(magnitude, scale).text.partition("e")
        return Text(rf"{mantissa} \times 10^{{{exponent}}}", PRODUCT) if exponent else Text(mantissa)

    def call(self, name: str, *arguments: Text) -> Text:
        if name == "Abs":
            return Text(rf"\left|{arguments[0].text}\right|")
        if name == "sqrt":
            return Text(rf"\sqrt{{{arguments[0].text}}}", POWER)
        escaped = name.replace("_", r"\_")
        command = "\\" + name.lower() if name in _OWN_COMMAND else rf"\operatorname{{{escaped}}}"
        return super().call(command, *arguments)

    def operate(self, operator: str, left: Text, right: Text) -> Text:
        if operator == "/":
            return Text(rf"\frac{{{left.text}}}{{{right.text}}}", POWER)
        if operator == "**":
            return Text(f"{self.bound(left, ATOM)}^{{{right.text}}}", POWER)
        return super().operate(operator, left, right)
