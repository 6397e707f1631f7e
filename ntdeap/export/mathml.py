"""A model as MathML, which browsers typeset with no script but never break into lines."""

import re
from html import escape

from ntdeap.export.infix import ATOM, POWER, PRODUCT, Text
from ntdeap.export.text import PLAIN_NAME, Readable, equations, printable
from ntdeap.export.textbook.printed import Digits
from ntdeap.export.walk import Exportable, as_model

_INFIX = '<mo form="infix">'


def to_mathml(source: Exportable, digits: Digits = None, named: bool = False) -> list[tuple[str, list[str]]]:
    """The left side of each output and part, and its lines: runs of `<math>` between which a page may break.

    Args:
        source: A model, a front member or a tree.
        digits: As for `formula`.
        named: Whether the statement's constants stand by their names.
    """
    notation = _MathML(as_model(source))
    return [
        (_in_pieces(notation.symbol(name)), list(map(_in_pieces, [f"<mo>=</mo>{first}", *rest])))
        for name, (first, *rest) in equations(source, notation, digits, named)
    ]


def _in_pieces(markup: str) -> str:
    pieces, depth = [""], 0
    for token in re.split("(<[^>]*>)", markup):
        if depth == 0 and token == _INFIX and pieces[-1]:
            pieces.append("")
        if token.startswith("<"):
            depth += -1 if token.startswith("</") else 1
        pieces[-1] += token
    return "<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces)


def _name(name: str) -> str:
    plain = PLAIN_NAME.fullmatch(name)
    if plain and plain["time"]:
        return f"<msub>{_name(plain['stem'])}<mtext>{plain['time'].replace('-', '−')}</mtext></msub>"
    return f'<mtext class="name">{escape(printable(name))}</mtext>'


def _fenced(text: str, opening: str = "(", closing: str = ")") -> str:
    stretchy = f'stretchy="{str("<mfrac>" in text).lower()}" lspace="0" rspace="0"'
    return f"<mrow><mo {stretchy}>{opening}</mo>{text}<mo {stretchy}>{closing}</mo></mrow>"


class _MathML(Readable):
    plus, minus, times = (f"{_INFIX}{sign}</mo>" for sign in "+−⋅")
    negative = '<mo form="prefix" lspace="0" rspace="0">−</mo>'
    comma = "<mo>,</mo>"
    tests = "<mo>≥</mo>", "<mo>&lt;</mo>", "<mo>≤</mo>", "<mo>&gt;</mo>"
    one = Text("<mn>1.0</mn>")

    def symbol(self, name: str) -> str:
        if rate := self.rate(name):
            return f"<mfrac>{''.join(f'<mrow><mi>d</mi>{self.symbol(part)}</mrow>' for part in rate)}</mfrac>"
        letter, index = self.symbols.get(name, (name, ""))
        return f"<msub>{_name(letter)}<mn>{index}</mn></msub>" if index else _name(letter)

    def input(self, index: int) -> Text:
        name = self.names[index]
        is_plain = index < 0 or PLAIN_NAME.fullmatch(name)
        return Text(self.symbol(name) if is_plain else _fenced(_name(name), "[", "]"))

    def digits(self, magnitude: float) -> Text:
        mantissa, _, exponent = super().digits(magnitude).text.partition("e")
        if not exponent:
            return Text(f"<mn>{mantissa}</mn>")
        power = f"<msup><mn>10</mn><mn>{exponent.replace('-', '−')}</mn></msup>"
        return Text(f"<mn>{mantissa}</mn><mo>×</mo>{power}", PRODUCT)

    def pi(self) -> Text:
        return Text("<mn>π</mn>")

    def bound(self, part: Text, binding: int) -> str:
        return part.text if part.binding >= binding else _fenced(part.text)

    def apply(self, function: str, *arguments: Text) -> Text:
        inside = self.comma.join(argument.text for argument in arguments)
        if function == "where":
            test, then, otherwise = (argument.text for argument in arguments)
            cases = (then, f"<mtext>if&#160;</mtext>{test}"), (otherwise, "<mtext>otherwise</mtext>")
            rows = "".join(f"<mtr><mtd>{value}</mtd><mtd>{when}</mtd></mtr>" for value, when in cases)
            return Text(f"<mrow><mo>{{</mo><mtable>{rows}</mtable></mrow>", PRODUCT)
        if function == "abs":
            return Text(_fenced(inside, "|", "|"))
        if function == "sqrt":
            return Text(f"<msqrt>{inside}</msqrt>", POWER)
        if function in ("log10", "log2"):
            return Text(f"<msub><mi>log</mi><mn>{function[3:]}</mn></msub>{_fenced(inside)}")
        return Text(f'<mi mathvariant="normal">{escape(function)}</mi>{_fenced(inside)}')

    def divide(self, left: Text, right: Text) -> Text:
        if left.value is not None and right.value is not None:  # as in an exponent
            slash = '<mo lspace="0" rspace="0">/</mo>'
            return Text(self.bound(left, PRODUCT) + slash + self.bound(right, POWER), PRODUCT)
        return Text(f"<mfrac><mrow>{left.text}</mrow><mrow>{right.text}</mrow></mfrac>", POWER)

    def power(self, base: Text, exponent: Text) -> Text:
        return Text(f"<msup><mrow>{self.bound(base, ATOM)}</mrow><mrow>{exponent.text}</mrow></msup>", POWER)
