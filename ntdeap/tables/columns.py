"""The column rule: how the cells of a user's table become a model's numeric inputs."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, TEXT, checked, fields

BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
# What programs and publishers write for a missing number, in lower case. In a column of text they are text.
NUMBER_BLANKS = BLANKS | {"n.a.", "missing", "\\n", "-", "--", "---", "–", "—", ".", "..", "...", "…", ":"}
DOTTED_I = "İ"  # the one capital that Python lowers to two characters, which other engines do not
FLAGS = {"false": 0.0, "true": 1.0}

_STORED = {"column": TEXT, "level": TEXT + NULL, "fill": NUMBER + NULL}
_OPTIONAL = {"spellings": LIST, "match_case": FLAG, "reference": LIST, "unit": TEXT, "flags_blank": FLAG}


def text_of(cell: object) -> str:
    """A cell's text without outer spaces; "" for None, NaN and pandas' missing values."""
    text = str(cell).strip()
    return "" if not isinstance(cell, str) and text in ("None", "nan", "<NA>", "NaT") else text


@dataclass(frozen=True)
class InputRule:
    """Where one input comes from: a `column`, as a number or as one `level` of its text.

    A number is the cell's, or `fill` for a blank; with no `fill`, a blank is refused. `spellings` are marks
    for a blank beyond `NUMBER_BLANKS`. `unit` stood beside the training numbers, and another is refused.
    Under `flags_blank` every number gives 0, so that a `fill` of 1 tells the blanks from the rest.

    A level's input is 1 where the cell's text, without outer spaces and in lower case unless `match_case`,
    is one of `spellings`, and 0 elsewhere. A blank's text is "". By default the spellings are the level with
    and without a final ".0", and those of the level "" are `BLANKS`. A column's first rule names in
    `reference` the levels that have no input, the commonest first. They and any unseen level are 0 in all.
    """

    column: str
    level: str | None = None
    fill: float | None = None
    spellings: tuple[str, ...] = ()
    match_case: bool = False
    reference: tuple[str, ...] = ()
    unit: str = ""
    flags_blank: bool = False

    def __post_init__(self) -> None:
        if self.level is not None and not self.spellings:
            level = self.level if self.match_case else self.level.lower()
            stems = [level] if level else sorted(BLANKS)
            whole = [stem for stem in stems if not stem.endswith(".0")]
            object.__setattr__(self, "spellings", (*whole, *(f"{stem}.0" for stem in stems)))

    @property
    def name(self) -> str:
        is_number = self.level is None and not self.flags_blank
        return self.column if is_number else f"{self.column}={self.level or '(blank)'}"

    def matches(self, cell: object) -> bool:
        """Whether the cell holds this rule's level."""
        text = text_of(cell)
        return (text if self.match_case else text.lower()) in self.spellings


def by_column(rules: Sequence[InputRule]) -> dict[str, list[int]]:
    """The positions of each column's rules."""
    positions: dict[str, list[int]] = {}
    for k, rule in enumerate(rules):
        positions.setdefault(rule.column, []).append(k)
    return positions


def naming_only(rules: Sequence[InputRule], read: Collection[int]) -> tuple[InputRule, ...]:
    """The rules, in their places, with no level's text but those of the inputs that are `read`.

    A column's last level stays where all its others are read, since the formula then tells it apart too.
    """
    kept = list(rules)
    for column, positions in by_column(rules).items():
        unread = [k for k in positions if rules[k].level is not None and k not in read]
        if unread or len(rules[positions[0]].reference) > 1:
            kept[positions[0]] = replace(rules[positions[0]], reference=())
        for k in unread:
            kept[k] = InputRule(column, f"(unused {k})")
    return tuple(kept)


def rule_to_json(rule: InputRule) -> dict[str, Any]:
    """The rule's fields in a model file. Optional ones are written only where they are set."""
    return {key: value for key, value in asdict(rule).items() if key in _STORED or value}


def rule_from_json(entry: Any) -> InputRule:
    """A checked rule. An optional field that is absent has its default."""
    found = fields(entry, _STORED)
    for key, value in fields(entry, {key: kinds for key, kinds in _OPTIONAL.items() if key in entry}).items():
        found[key] = tuple(checked(text, TEXT, key) for text in value) if isinstance(value, list) else value
    return InputRule(**found)
