"""A model as LaTeX mathematics, in commands that amsmath and MathJax share."""

import math
import re
from decimal import Decimal
from itertools import chain, pairwise

from ntdeap.export.infix import ATOM, POWER, PRODUCT, Text
from ntdeap.export.text import GREEK, PLAIN_NAME, Readable, equations, guards_of, printable
from ntdeap.export.textbook.printed import Digits
from ntdeap.export.walk import Exportable, as_model
from ntdeap.model.statement import Constant

LINE_WIDTH = 70  # in printed characters, roughly
_COMMANDS = {name: "\\" + name for name in ("exp", "log", "max", "min", "sinh", "cosh", "tanh")}
_COMMANDS |= {arc[:1] + name: f"\\{arc}{name}" for arc in ("", "arc") for name in ("sin", "cos", "tan")}
_COMMANDS |= {"gamma": r"\Gamma", "log10": r"\log_{10}", "log2": r"\log_{2}"}
_CASES = r"\begin{{cases}} {1} & \text{{if }} {0} \\ {2} & \text{{otherwise}} \end{{cases}}"
_LAYOUTS = {"abs": (r"\left|{0}\right|", ATOM), "sqrt": (r"\sqrt{{{0}}}", POWER), "where": (_CASES, PRODUCT)}
_ESCAPES = {c: "\\" + c for c in " _%$#&{}"} | {c: rf"\text{{{c}}}" for c in "-'`\""}
_ESCAPES |= {c: f"{{{c}}}" for c in "=<>+*,:;"}  # in braces, they are not spaced as operators
_ESCAPES |= {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "°": r"{{}^{\circ}}"}
_GREEK = {letter: "{\\" + name + "}" for name, letter in GREEK.items()}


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
    rows = latex.rows(equations(source, latex, digits))
    for name, low, high in guards_of(model) if guards else ():
        start = r"(-\infty" if math.isinf(low) else "[" + latex.number(low).text
        end = r"\infty)" if math.isinf(high) else latex.number(high).text + "]"
        rows.append(rf"&\quad {latex.symbol(name, bare=True)} \text{{ is held in }} {start}, {end}")
    if (statement := model.statement) and constants is None:
        constants = bool(statement.groups or not statement.searched)
    if constants and statement and statement.constants:
        rows += latex.rows(equations(source, latex, named=True))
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


def _wrap(line: str) -> list[str]:
    """A product that no line holds breaks between factors, outside braces and `\\left` to `\\right`."""
    depth, starts = 0, [0]
    for token in re.finditer(r"\\left|\\right|\\begin|\\end| \\cdot |\\.|[{}]", line):
        depth += (token[0] in (r"\left", r"\begin", "{")) - (token[0] in (r"\right", r"\end", "}"))
        if depth == 0 and token[0] == _Latex.times and _width(line[starts[-1] : token.start()]) > LINE_WIDTH:
            starts.append(token.start())
    return [line[start:end] for start, end in pairwise([*starts, len(line)])]


def _width(text: str) -> int:
    """Roughly, and only up to well past a line, so that deep nesting is not measured again and again."""
    return len(re.sub(r"\\[a-z]+|[{}_^]", "", text[: 20 * LINE_WIDTH]))


def _upright(name: str) -> str:
    known = _ESCAPES | _GREEK
    letters = (known.get(c, c if c.isascii() else rf"\text{{{c}}}") for c in printable(name))
    return rf"\mathrm{{{''.join(letters)}}}"


class _Latex(Readable):
    times, brackets = r" \cdot ", (r"\left(", r"\right)")
    tests = r" \ge ", " < ", r" \le ", " > "

    def rows(self, equations: list[tuple[str, list[str]]]) -> list[str]:
        rows = []
        for name, lines in equations:
            first, *rest = (piece for line in lines for piece in _wrap(line))
            rows += [f"{self.symbol(name, bare=True)} &= {first}", *(rf"&\quad{line}" for line in rest)]
        return rows

    def symbol(self, name: str, bare: bool = False) -> str:
        """A name as one symbol. Square brackets keep one like `a+b` or `2x` from reading as arithmetic."""
        if name in self.symbols:
            letter, index = self.symbols[name]
            index = index if len(index) < 2 or index.isdigit() else _upright(index)
            return _GREEK.get(letter, letter).strip("{}") + (index and f"_{{{index}}}")
        if rate := self.rate(name):
            return r"\frac{{d{}}}{{d{}}}".format(*map(self.symbol, rate))
        plain = PLAIN_NAME.fullmatch(name)
        if plain is None:
            return _upright(name) if bare else rf"\left[{_upright(name)}\right]"
        stem = plain["stem"] if re.fullmatch("[A-Za-z]", plain["stem"]) else _upright(plain["stem"])
        return f"{stem}_{{{plain['time']}}}" if plain["time"] else stem

    def input(self, index: int) -> Text:
        return Text((self.constant if index < 0 else self.symbol)(self.names[index]))

    def constant(self, name: str) -> str:
        stem, _, index = name.partition("[")
        return self.symbol(stem, bare=True) + (index and f"[{_upright(index[:-1])}]")

    def digits(self, magnitude: float) -> Text:
        mantissa, _, exponent = super().digits(magnitude).text.partition("e")
        return Text(rf"{mantissa} \times 10^{{{exponent}}}", PRODUCT) if exponent else Text(mantissa)

    def pi(self) -> Text:
        return Text(r"\pi")

    def apply(self, function: str, *arguments: Text) -> Text:
        if function in _LAYOUTS:
            layout, binding = _LAYOUTS[function]
            return Text(layout.format(*(argument.text for argument in arguments)), binding)
        other = r"\operatorname{" + function.replace("_", r"\_") + "}"
        return super().apply(_COMMANDS.get(function, other), *arguments)

    def divide(self, left: Text, right: Text) -> Text:
        are_numbers = left.value is not None and right.value is not None  # as in an exponent
        if are_numbers or max(_width(left.text), _width(right.text)) >= LINE_WIDTH:
            return super().divide(left, right)
        return Text(rf"\frac{{{left.text}}}{{{right.text}}}", POWER)

    def power(self, base: Text, exponent: Text) -> Text:
        return Text(f"{self.bound(base, ATOM)}^{{{exponent.text}}}", POWER)
