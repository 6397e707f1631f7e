"""A model as LaTeX mathematics, in commands that amsmath and MathJax share."""

import re
import unicodedata
from itertools import pairwise

from ntdeap.export.infix import ATOM, POWER, PRODUCT, Text
from ntdeap.export.text import PLAIN_NAME, Readable, guards_of, printable
from ntdeap.export.textbook.printed import Digits, Printed
from ntdeap.export.walk import Exportable, as_model

LINE_WIDTH = 70  # in printed characters, roughly
_OWN_COMMAND = {"exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "Max", "Min"}
_OWN_COMMAND |= {"arcsin", "arccos", "arctan"}
_ESCAPES = {c: "\\" + c for c in " _%$#&{}"} | {c: rf"\text{{{c}}}" for c in "-'`\""}
_ESCAPES |= {c: f"{{{c}}}" for c in "=<>+*,:;"}  # in braces, they are not spaced as operators
_ESCAPES |= {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "°": r"{{}^{\circ}}"}
_GREEK = {
    c: "{\\" + unicodedata.name(c).split()[-1].lower().replace("lamda", "lambda") + "}"
    for c in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {c: _GREEK[c.lower()].title() for c in "ΓΔΘΛΞΠΣΦΨΩ"}


def to_latex(source: Exportable, digits: Digits = None, guards: bool = True) -> str:
    r"""The formula for LaTeX's math mode, without dollar signs.

    Several outputs, a long sum or a model with guards make an `aligned` environment.

    Args:
        source: A model, a front member or a tree.
        digits: As for `formula`.
        guards: Whether to add a line for each of the model's guards.

    Example:
        >>> print(ntdeap.export.to_latex(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5, exponent=0.5))))
        y = 2.5 \cdot \sqrt{x_{0}}
    """
    model = as_model(source)
    printed, latex = Printed(source), _Latex(model)
    rows = []
    for name, side in zip(model.output_names, printed.write(latex, printed.rounded(digits)), strict=True):
        first, *rest = _wrap(side.text)
        rows += [f"{_symbol(name, bare=True)} &= {first}", *(rf"&\quad{line}" for line in rest)]
    for name, low, high in guards_of(model) if guards else ():
        start = r"(-\infty" if low is None else "[" + latex.number(low).text
        end = r"\infty)" if high is None else latex.number(high).text + "]"
        rows.append(rf"&\quad {_symbol(name, bare=True)} \text{{ is held in }} {start}, {end}")
    if len(rows) == 1:
        return rows[0].replace(" &= ", " = ", 1)
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _wrap(side: str) -> list[str]:
    """Lines that break between terms, and within a term that is too long, between its factors."""
    pieces = [
        piece
        for term in _split(side, (" + ", " - "))
        for piece in (_split(term, (_Latex.times,)) if _width(term) > LINE_WIDTH else [term])
    ]
    lines, room = [], -1
    for piece in pieces:
        if _width(piece) > room:
            lines.append("")
            room = LINE_WIDTH
        lines[-1] += piece
        room -= _width(piece)
    return lines


def _split(text: str, signs: tuple[str, ...]) -> list[str]:
    """Its parts that start at those signs, outside braces and `\\left` to `\\right`."""
    depth, starts = 0, [0]
    for token in re.finditer(r"\\left|\\right| \\cdot |\\.|[{}]| [-+] ", text):
        depth += (token[0] in (r"\left", "{")) - (token[0] in (r"\right", "}"))
        if depth == 0 and token[0] in signs:
            starts.append(token.start())
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _width(text: str) -> int:
    """Roughly, and only up to well past a line, so that deep nesting is not measured again and again."""
    return len(re.sub(r"\\[a-z]+|[{}_^]", "", text[: 20 * LINE_WIDTH]))


def _fenced(text: str, opening: str = "(", closing: str = ")") -> str:
    """Brackets that stretch cannot be on different lines, so a long pair has a fixed size."""
    left, right = (r"\left", r"\right") if _width(text) < LINE_WIDTH else (r"\bigl", r"\bigr")
    return f"{left}{opening}{text}{right}{closing}"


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

    def input(self, index: int) -> Text:
        return Text(_symbol(self.names[index]))

    def digits(self, magnitude: float) -> Text:
        mantissa, _, exponent = super().digits(magnitude).text.partition("e")
        return Text(rf"{mantissa} \times 10^{{{exponent}}}", PRODUCT) if exponent else Text(mantissa)

    def pi(self) -> Text:
        return Text(r"\pi")

    def bound(self, part: Text, binding: int) -> str:
        return part.text if part.binding >= binding else _fenced(part.text)

    def call(self, name: str, *arguments: Text) -> Text:
        if name == "Abs":
            return Text(_fenced(arguments[0].text, "|", "|"))
        if name == "sqrt" and _width(arguments[0].text) < LINE_WIDTH:
            return Text(rf"\sqrt{{{arguments[0].text}}}", POWER)
        name = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}.get(name, name)
        escaped = name.replace("_", r"\_")
        command = "\\" + name.lower() if name in _OWN_COMMAND else rf"\operatorname{{{escaped}}}"
        return Text(command + _fenced(self.comma.join(argument.text for argument in arguments)))

    def divide(self, left: Text, right: Text) -> Text:
        are_numbers = left.value is not None and right.value is not None  # as in an exponent
        if are_numbers or max(_width(left.text), _width(right.text)) >= LINE_WIDTH:
            return super().divide(left, right)
        return Text(rf"\frac{{{left.text}}}{{{right.text}}}", POWER)

    def power(self, base: Text, exponent: Text) -> Text:
        return Text(f"{self.bound(base, ATOM)}^{{{exponent.text}}}", POWER)
