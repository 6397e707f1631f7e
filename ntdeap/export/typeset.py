"""Mathematics in two dimensions: one set of rules, which LaTeX and MathML each spell in their own way."""

import re
import unicodedata
from collections import Counter
from functools import cached_property
from typing import Any

from ntdeap.export.infix import ATOM, POWER, PRODUCT, Text
from ntdeap.export.text import PLAIN_NAME, Readable

GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
GREEK |= {name.title(): letter.upper() for name, letter in GREEK.items() if letter.upper() in "ΓΔΘΛΞΠΣΦΨΩ"}
_SYMBOL = re.compile(rf"({'|'.join(GREEK)}|[A-Za-z{''.join(GREEK.values())}])(?:_?([0-9]+)|_([A-Za-z0-9]+))?")
# How tightly each construct binds, its LaTeX and its MathML. #0, #1 and #2 stand for its parts.
_LAYOUTS = {
    "pi": (ATOM, r"\pi", "<mn>π</mn>"),
    "number": (ATOM, "#0", "<mn>#0</mn>"),
    "scientific": (PRODUCT, r"#0 \times 10^{#1}", "<mn>#0</mn><mo>×</mo><msup><mn>10</mn><mn>#1</mn></msup>"),
    "subscript": (ATOM, "#0_{#1}", "<msub>#0<mrow>#1</mrow></msub>"),
    "level": (ATOM, r"\left[#0\right]", "<mrow><mo>[</mo>#0<mo>]</mo></mrow>"),
    "index": (ATOM, "[#0]", "<mrow><mo>[</mo>#0<mo>]</mo></mrow>"),
    "rate": (ATOM, r"\frac{d#0}{d#1}", "<mfrac><mrow><mi>d</mi>#0</mrow><mrow><mi>d</mi>#1</mrow></mfrac>"),
    "slash": (PRODUCT, "#0/#1", "#0<mo>/</mo>#1"),
    "fraction": (POWER, r"\frac{#0}{#1}", "<mfrac><mrow>#0</mrow><mrow>#1</mrow></mfrac>"),
    "power": (POWER, "#0^{#1}", "<msup><mrow>#0</mrow><mrow>#1</mrow></msup>"),
    "abs": (ATOM, r"\left|#0\right|", "<mrow><mo>|</mo>#0<mo>|</mo></mrow>"),
    "sqrt": (POWER, r"\sqrt{#0}", "<msqrt>#0</msqrt>"),
    "where": (
        PRODUCT,
        r"\begin{cases} #1 & \text{if } #0 \\ #2 & \text{otherwise} \end{cases}",
        "<mrow><mo>{</mo><mtable><mtr><mtd>#1</mtd><mtd><mtext>if&#xA0;</mtext>#0</mtd></mtr>"
        "<mtr><mtd>#2</mtd><mtd><mtext>otherwise</mtext></mtd></mtr></mtable></mrow>",
    ),
}


class Typeset(Readable):
    """A subclass has a `column` of the layouts, and writes a user's `word` and the name of a `function`."""

    column: int

    def word(self, text: str, is_symbol: bool = False) -> str:
        raise NotImplementedError

    def function(self, name: str) -> str:
        raise NotImplementedError

    def laid(self, construct: str, *parts: str) -> Text:
        layout: Any = _LAYOUTS[construct]
        return Text(re.sub(r"#(\d)", lambda place: parts[int(place[1])], layout[self.column]), layout[0])

    @cached_property
    def symbols(self) -> dict[str, tuple[str, str]]:
        """The letter and the subscript of each name like `x1`, `k_on` or `theta` that no other has too."""
        stems = (name.partition("[")[0] for name in (*self.names, *self.outputs))
        matches = (_SYMBOL.fullmatch(stem) for stem in stems if stem != "pi")
        found = {m[0]: (GREEK.get(m[1], m[1]), m[2] or m[3] or "") for m in matches if m}
        counts = Counter(found.values())
        return {name: symbol for name, symbol in found.items() if counts[symbol] == 1}

    def symbol(self, name: str) -> str:
        """A name with its subscript or its lag; an output like `dx/dt` is a fraction."""
        if name in self.outputs and (rate := re.fullmatch("d(.+)/d(.+)", name)) and rate[1] in self.names:
            return self.laid("rate", *map(self.symbol, rate.groups())).text
        plain = PLAIN_NAME.fullmatch(name)
        stem, index = self.symbols.get(name) or (plain.groups() if plain else (name, ""))
        letter = self.word(stem, name in self.symbols)
        return self.laid("subscript", letter, self.word(index, True)).text if index else letter

    def input(self, index: int) -> Text:
        """Square brackets keep a name like `a+b` or `2x` from reading as arithmetic."""
        name = self.names[index]
        if index < 0:
            return Text(self.constant(name))
        return Text(self.symbol(name)) if PLAIN_NAME.fullmatch(name) else self.laid("level", self.word(name))

    def constant(self, name: str) -> str:
        stem, _, level = name.partition("[")
        return self.symbol(stem) + (level and self.laid("index", self.word(level[:-1])).text)

    def digits(self, magnitude: float) -> Text:
        mantissa, _, exponent = super().digits(magnitude).text.partition("e")
        return self.laid("scientific" if exponent else "number", mantissa, exponent)

    def pi(self) -> Text:
        return self.laid("pi")

    def apply(self, function: str, *arguments: Text) -> Text:
        if function in ("abs", "sqrt", "where"):
            return self.laid(function, *(argument.text for argument in arguments))
        if function in ("log10", "log2"):
            base = self.laid("number", function[3:]).text
            return super().apply(self.laid("subscript", self.function("log"), base).text, *arguments)
        return super().apply(self.function(function), *arguments)

    def divide(self, left: Text, right: Text) -> Text:
        if left.value is not None and right.value is not None:  # as in an exponent
            return self.laid("slash", self.bound(left, PRODUCT), self.bound(right, POWER))
        return self.laid("fraction", left.text, right.text)

    def power(self, base: Text, exponent: Text) -> Text:
        return self.laid("power", self.bound(base, ATOM), exponent.text)
