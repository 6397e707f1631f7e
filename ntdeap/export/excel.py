"""A model as a spreadsheet formula, in functions that Excel has had since 2007."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from ntdeap.errors import NtdeapError
from ntdeap.export.infix import PRODUCT, Text
from ntdeap.export.program import Inline
from ntdeap.export.walk import Exportable, as_model
from ntdeap.model.fitted import Label, Model
from ntdeap.model.reading import stored
from ntdeap.tables.columns import NUMBER_BLANKS, SPACES, InputRule
from ntdeap.tables.spelling import letters_of

LONGEST, DEEPEST, LONGEST_TEXT, MOST_COLUMNS = 8192, 64, 255, 16384  # Excel's limits
WRONG_HEADER = "the columns' names are not where this formula expects them"
_PLACE = re.compile(r"([A-Z]{1,3})([0-9]+) \1([0-9]+)")
_FUNCTIONS = {"log": "LN", "floor": "INT"}


def to_excel(source: Exportable, columns: Sequence[str] | None = None, probabilities: bool = False) -> str:
    """A spreadsheet formula for the first row of data, under the columns' names, to be filled down.

    Several results are formulas with tabs between them, which paste into neighbouring cells. A row that has
    no prediction gives an error value.

    Args:
        source: A model, a front member or a tree.
        columns: The names in the sheet's row 1, from A on. By default the columns are where
            `ntdeap fit` found them, or else the model's `columns` from A1 on.
        probabilities: Give each class's probability instead of the likeliest class.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))
        >>> "B2" in ntdeap.export.to_excel(tree, columns=["id", "x0"])
        True
    """
    model = as_model(source)
    sheet = _Sheet(model, columns)
    return "\t".join(sheet.formula(result) for _, result in sheet.results(probabilities))


class _Sheet(Inline):
    plus, minus, comma = "+", "-", ","
    longest = LONGEST
    too_long = (
        f"a spreadsheet formula holds at most {LONGEST:,} characters and {DEEPEST} nested functions, "
        "and this model needs more; export a smaller one"
    )

    def __init__(self, model: Model, columns: Sequence[str] | None) -> None:
        super().__init__(model)
        fitted = list(map(str, stored(model, "columns", list)))
        names = (fitted or model.columns) if columns is None else columns
        positions = {name: k for k, name in reversed(list(enumerate(names[:MOST_COLUMNS])))}
        self.headers, self.cells = [], {}
        for rule in self.rules:
            if columns is None and (place := _PLACE.fullmatch(" ".join(rule.cells))):
                letters, header, first = place.groups()
            elif rule.column in positions:
                letters, header, first = letters_of(positions[rule.column]), "1", "2"
            else:
                raise NtdeapError(f"the model needs a column {rule.column!r}, which is not among the sheet's")
            self.cells[rule.column], header = f"${letters}{first}", f"${letters}${header}"
            found = f"TRIM({header})" if rule.title.isprintable() else _cleaned(header)
            self.headers.append(f"{found}={_quoted(_clean(rule.title))}")

    def formula(self, result: Text) -> str:
        """The result, unless a column is not in its place or a cell is neither a number nor a blank."""
        filled = [rule for rule in self.rules if rule.level is None and rule.fill is not None]
        trimmed = [_is_trimmed(self.cells[rule.column]) for rule in self.rules if rule.level is not None]
        # Where there is no room for the words that stand for a blank, they give an error value.
        for with_words in True, False:
            tests = [self._is_readable(rule, with_words) for rule in filled] + trimmed
            text = _provided(tests, result.text, "#VALUE!")
            text = "=" + _provided(self.headers, text, _quoted(WRONG_HEADER))
            if len(text) <= LONGEST and _depth(text) <= DEEPEST:
                return text
        raise NtdeapError(self.too_long)

    def _is_readable(self, rule: InputRule, with_words: bool) -> str:
        cell, words = self.cells[rule.column], _array(sorted({*NUMBER_BLANKS, *rule.spellings}))
        is_blank = f"LOWER(TRIM({cell}))={words}" if with_words else f'{cell}=""'
        return f"IFERROR(OR(ISNUMBER({cell}*1),{is_blank}),ISNA({cell}))"

    def digits(self, magnitude: float) -> Text:
        return Text(f"{magnitude:.15G}")  # all that a spreadsheet reads

    def input(self, index: int) -> Text:
        return self.clip(self.cell(self.model.rules[index]), self.model.input_bounds, index)

    def cell(self, rule: InputRule) -> Text:
        cell = self.cells[rule.column]
        if rule.level is not None:
            text = _cleaned(cell) if rule.match_case else f"LOWER({_cleaned(cell)})"
            test = f"OR(EXACT({text},{_array(map(_clean, rule.stored_spellings))}))"
            if rule.match_case and " " in rule.level:  # TRIM would join it to one with other inner spaces
                found = (f"ISNUMBER(FIND({_quoted(it)},{_spaced(cell)}))" for it in rule.stored_spellings)
                test = f"AND({test},OR({','.join(found)}))"
            return Text(f"IF({test},1,0)")
        # An error for a blank, where 0 or a mark's number would be read.
        marks = [self.number(mark).text for mark in rule.blank_numbers]
        filled = "*".join(f"({cell}<>{mark})" for mark in ['""', *marks])
        number = Text(f"{cell}/({filled})" if marks else f"{cell}/{filled}", PRODUCT)
        number = Text(f"0*{number.text}", PRODUCT) if rule.flags_blank else number
        return number if rule.fill is None else self.apply("IFERROR", number, self.number(rule.fill))

    def power(self, base: Text, exponent: Text) -> Text:
        if exponent.value is not None and exponent.value % 1:
            # POWER would take an odd root of a negative number, which the model leaves undefined.
            base, exponent = self.call("sqrt", base), self.number(2 * exponent.value)
        return base if exponent.value == 1 else self.apply("POWER", base, exponent)

    def call(self, name: str, *arguments: Text) -> Text:
        return self.keep(self.apply(_FUNCTIONS.get(name, name.upper()), *arguments))

    def choose(self, left: Text, test: str, right: Text, then: Text, otherwise: Text) -> Text:
        return self.apply("IF", Text(left.text + test + right.text), then, otherwise)

    def largest(self, values: Sequence[Text]) -> Text:
        return self.call("Max", *values) if len(values) > 1 else values[0]

    def label(self, logits: Sequence[Text]) -> Text:
        """A class wins if no later one beats it, since each earlier one has been beaten."""
        *labels, winner = (Text(_label(label)) for label in self.model.classes)
        for k in reversed(range(len(labels))):
            winner = self.keep(self.choose(logits[k], ">=", self.largest(logits[k + 1 :]), labels[k], winner))
        return winner


def _provided(tests: Sequence[str], result: str, failure: str) -> str:
    return f"IF(AND({','.join(dict.fromkeys(tests))}),{result},{failure})" if tests else result


def _spaced(cell: str) -> str:
    return f'SUBSTITUTE(SUBSTITUTE({cell},"\xa0"," "),"\u202f"," ")'


def _cleaned(cell: str) -> str:
    return f"TRIM({_spaced(f'CLEAN({cell})')})"


def _is_trimmed(cell: str) -> str:
    """TRIM leaves the spaces of other widths, and beside one a level would be taken for the base level."""
    wide = "".join(space for space in SPACES if unicodedata.category(space) == "Zs" and space > "\xa0")
    ends = (
        f"FIND({end}({text}),{_quoted(wide)})"
        for end, text in [("LEFT", f'{_cleaned(cell)}&"x"'), ("RIGHT", f'"x"&{_cleaned(cell)}')]
    )
    return f"COUNT({','.join(ends)})=0"


def _clean(text: str) -> str:
    """What `_cleaned` makes of a cell's text."""
    return re.sub("[ \xa0\u202f]+", " ", re.sub("[\0-\x1f]", "", text)).strip(" ")


def _label(label: Label) -> str:
    if not isinstance(label, str):
        return repr(label).upper()
    pieces = re.split("([\0-\x1f])", label)  # a tab or a line break would split the pasted formula
    return "&".join(f"CHAR({ord(piece)})" if k % 2 else _quoted(piece) for k, piece in enumerate(pieces))


def _array(texts: Iterable[str]) -> str:
    first, *rest = map(_quoted, dict.fromkeys(texts))
    return "{" + ",".join([first, *rest]) + "}" if rest else first


def _quoted(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise NtdeapError(f"a text in a formula holds at most {LONGEST_TEXT} characters: {text[:40]!r}...")
    return '"' + text.replace('"', '""') + '"'


def _depth(formula: str) -> int:
    """How deep its functions nest."""
    depths, deepest = [0], 0
    for token in re.findall(r'"[^"]*"|[A-Z]?\(|\)', formula):
        if token == ")":
            depths.pop()
        elif not token.startswith('"'):
            depths.append(depths[-1] + (token != "("))
            deepest = max(deepest, depths[-1])
    return deepest
