"""A model as MathML, which browsers typeset with no script."""

import re
from html import escape

from ntdeap.export.infix import Text
from ntdeap.export.text import printable
from ntdeap.export.typeset import Typeset
from ntdeap.export.walk import Exportable, as_model


def to_mathml(source: Exportable, named: bool = False) -> list[tuple[str, list[str]]]:
    """The left side of each output and part, and the lines of its right. `named` is as for `equations`."""
    notation = _MathML(as_model(source))
    return [
        (_math(notation.symbol(name)), list(map(_math, [f"<mo>=</mo>{first}", *rest])))
        for name, (first, *rest) in notation.equations(source, named=named)
    ]


def _math(markup: str) -> str:
    """Brackets take no space, and grow only round a fraction. An exponent has a true minus."""
    tight = f'<mo lspace="0" rspace="0" stretchy="{str("<mfrac>" in markup).lower()}">'
    markup = re.sub("<mo>(?=[][()|/−])", tight, markup).replace("<mn>-", "<mn>−")
    return f'<math displaystyle="true">{markup}</math>'


class _MathML(Typeset):
    column, one = 2, Text("<mn>1.0</mn>")
    plus, minus, times = (f'<mo form="infix">{sign}</mo>' for sign in "+−⋅")
    negative, comma = "<mo>−</mo>", "<mo>,</mo>"
    brackets = "<mrow><mo>(</mo>", "<mo>)</mo></mrow>"
    tests = "<mo>≥</mo>", "<mo>&lt;</mo>", "<mo>≤</mo>", "<mo>&gt;</mo>"

    def word(self, text: str, is_symbol: bool = False) -> str:
        text = escape(printable(text.replace("-", "−") if is_symbol else text))
        return f"<mn>{text}</mn>" if text.isdigit() else f'<mtext class="name">{text}</mtext>'

    def function(self, name: str) -> str:
        return f'<mi mathvariant="normal">{escape(name)}</mi>'
