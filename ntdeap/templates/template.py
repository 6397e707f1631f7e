"""A typed formula whose names are resolved into inputs, constants and parts left to the search."""

import difflib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ntdeap.algebra.expression import Expression, labels, number, rewritten, walk
from ntdeap.algebra.parser import MAX_CHARACTERS, Name, parse
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.templates.functions import FREE_PART, applied, checked_call, expanded, is_function
from ntdeap.templates.links import TARGET, solved

MAX_CONSTANTS = 100
MAX_FREE_PARTS = 4
_LEFT_SIDE = re.compile(r"""((?:[^"`=~]|`[^`]*`|"(?:[^"\\]|\\.)*")*+)(?<![<>!])[=~](?!=)""")
_LOGIT = re.compile(r"logit\(.*\)")


@dataclass(frozen=True)
class Template:
    """`sides` has one term for each output, as typed. Its constants are positions in `constants`.

    `limits` has the position, the low and the high of each bounded constant. The `own` constants have a value
    for each experiment. With a `left` side, the one side is to equal that and not the target. `text` is what
    the user typed, if anything.
    """

    sides: tuple[Expression, ...]
    constants: tuple[str, ...]
    limits: tuple[tuple[int, float, float], ...] = ()
    own: tuple[int, ...] = ()
    left: Expression | None = None
    text: str | None = None

    @cached_property
    def bounds(self) -> Floats | None:
        """Every constant's low and then every high; None if there are no limits."""
        bounds = np.repeat([[-np.inf], [np.inf]], len(self.constants), axis=1)
        for position, *ends in self.limits:
            bounds[:, position] = ends
        return bounds if self.limits else None

    def within(self, bounds: Mapping[str, tuple[float, float]]) -> "Template":
        """With those limits. `V` names `V[Subject]` too."""
        found = [bounds.get(name) or bounds.get(name.partition("[")[0]) for name in self.constants]
        return replace(self, limits=tuple((k, *ends) for k, ends in enumerate(found) if ends))

    @cached_property
    def explicit(self) -> "Template":
        """The same formula, solved for the target."""
        return replace(self, sides=(solved(self.left, self.sides[0]),), left=None) if self.left else self

    @cached_property
    def terms(self) -> tuple[Expression, ...]:
        """The sides in the operations that can be evaluated. There must be no free part."""
        return tuple(map(expanded, self.sides))

    @cached_property
    def free_parts(self) -> tuple[Expression, ...]:
        """The distinct calls of `f`, `g` and so on."""
        return tuple(dict.fromkeys(part for side in self.sides for part in walk(side) if is_free(part)))

    @cached_property
    def inputs(self) -> list[int]:
        return labels(self.sides, "input")


def is_free(term: Expression) -> bool:
    return term.operation == "call" and bool(FREE_PART.fullmatch(term.label))


def read_template(text: str, outputs: Sequence[str]) -> Template:
    """With its names unresolved. `outputs` are spelt as a formula prints them."""
    if not isinstance(text, str):
        raise NtdeapError(f"a template must be text, not a {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise NtdeapError(f"a template may have at most {MAX_CHARACTERS:,} characters")
    lines = [text.strip()] if len(outputs) == 1 else [s.strip() for s in text.splitlines() if s.strip()]
    if len(lines) != len(outputs):
        raise NtdeapError(f"the template needs one line for each of {', '.join(outputs)}, not {len(lines)}")
    named = [_split(line, outputs) for line in lines]
    lefts = [left for left, _ in named]
    if set(lefts) == set(outputs):
        named.sort(key=lambda pair: outputs.index(pair[0]))
    elif len(outputs) > 1 and set(lefts) & set(outputs):
        raise NtdeapError(f"the template's lines must start with {', '.join(f'{o} =' for o in outputs)}")
    sides = tuple(parse(right, is_function) for _, right in named)
    is_transformed = len(outputs) == 1 and not (lefts[0] in outputs or _is_plain(lefts[0]))
    return Template(sides, (), left=_left_side(lefts[0], outputs[0]) if is_transformed else None, text=text)


def _left_side(left: str, output: str) -> Expression | None:
    side = parse(left, is_function)
    target = output if output in names_in([side]) else "y"
    if target not in names_in([side]):
        if _LOGIT.fullmatch(left):  # of a class, under another spelling
            return None
        raise NtdeapError(f"the left side of the template, {left[:40]!r}, lacks the target {output!r}")

    def with_target(term: Expression) -> Expression:
        if term.operation == "call" and term.label == "logit" and len(term.parts) == 1:
            return applied(parse("-log(1/u - 1)"), *term.parts)
        return TARGET if term.operation == "name" and term.label.text == target else term

    return rewritten(side, with_target)


def _is_plain(left: str) -> bool:
    return not re.search(r"\w[(\[]|[-+*/^<>!]", left)


def _split(line: str, outputs: Sequence[str]) -> tuple[str, str]:
    for name in sorted(outputs, key=len, reverse=True):
        if match := re.match(re.escape(name) + r"\s*[=~]", line):
            return name, line[match.end() :]
    if not (match := _LEFT_SIDE.match(line)):
        return "", line
    left = match[1].strip()
    left = left[1:-1] if re.fullmatch(r'"[^"]*"|`[^`]*`', left) else left
    if len(outputs) == 1 and not _is_plain(left):
        return left, line[match.end() :]
    unnamed = all(re.fullmatch(r"y\d*", name) for name in outputs)  # as the outputs of an array are
    if not (left in outputs or ((_is_plain(left) or _LOGIT.fullmatch(left)) and (unnamed or left == "y"))):
        wanted = " or ".join(map(repr, outputs))
        raise NtdeapError(f"the left side of a template can only be the target, {wanted}, not {left[:40]!r}")
    return left, line[match.end() :]


def names_in(sides: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name.text for name in labels(list(sides), "name")))


def resolve(
    sides: Sequence[Expression], known: dict[str, Expression], columns: Iterable[str] = ()
) -> Template:
    """Give each name its meaning in `known`, and make the rest constants.

    A name that looks like a slip for one of `columns` is refused. A column of text means a name whose
    parts are its levels' inputs, labelled with its own name and theirs. Only a free part can take one.
    """
    used, columns = set(names_in(sides)), list(columns)
    parts = [part for side in sides for part in walk(side)]
    letter_e = Expression("name", (), Name("e", False))
    euler = parts.count(letter_e) == sum(p.operation == "power" and p.parts[0] == letter_e for p in parts)
    constants: dict[str, Expression] = {}
    own = []

    def meaning(term: Expression) -> Expression:
        if is_free(term):
            spread = (p.parts if p.operation == "name" else (p,) for p in term.parts)
            return term._replace(parts=tuple(dict.fromkeys(itertools.chain(*spread))))
        for part in term.parts:
            _refuse_text(part)
        if term.operation == "call":
            return checked_call(term)
        if term.operation == "power" and term.parts[0] == number(math.e):
            return Expression("call", term.parts[1:], "exp")
        if term.operation != "name":
            return term
        name, quoted, index = term.label
        if name in known:
            return known[name]
        if quoted:
            raise unknown_name("column", name[:200], known)
        if name in ("pi", "π", "np.pi", "math.pi") or (name == "e" and euler):
            return number(math.e if name == "e" else math.pi)
        if name not in constants:
            if len(constants) == MAX_CONSTANTS:
                raise NtdeapError(f"a template may have at most {MAX_CONSTANTS} constants to fit")
            if index is None:
                _refuse_slip(name, columns, used)
            elif (stem := name.partition("[")[0]) in used:
                raise NtdeapError(f"the template has both {stem} and {name[:60]}; give one another name")
            else:
                own.append(len(constants))
            constants[name] = Expression("constant", (), len(constants))
        return constants[name]

    resolved = tuple(_refuse_text(rewritten(side, meaning)) for side in sides)
    template = Template(resolved, tuple(constants), own=tuple(own))
    _check_free_parts(template)
    return template


def _refuse_text(term: Expression) -> Expression:
    if term.operation == "name":
        column, *levels = term.label
        choices = ", ".join(f'"{level}"' for level in levels[:5])
        raise NtdeapError(f"column {column!r} holds text; in a template, name a level in quotes: {choices}")
    return term


def _refuse_slip(name: str, columns: Sequence[str], used: set[str]) -> None:
    if close := [column for column in columns if _resembles(name, column, column in used)]:
        matches = " or ".join(map(repr, close[:3]))
        quotes = "" if all(column.isidentifier() for column in close[:3]) else ", in quotes"
        raise NtdeapError(
            f"the template's {name[:60]!r} is not a column; did you mean {matches}{quotes}? "
            "If it is a constant, give it a name that is less like a column's"
        )


def _resembles(name: str, column: str, column_is_used: bool) -> bool:
    """Beside the column `T`, both `T0` and `t` are natural constants, but only if `T` itself appears too."""
    short, long = name.casefold(), column.casefold()
    stem = long.rstrip("0123456789")
    if stem != long and stem == short.rstrip("0123456789") and (short != stem or not column_is_used):
        return name[0] == column[0] or short == long  # x3 beside x1 and x2
    if column_is_used and (len(long) <= 2 or re.fullmatch(re.escape(long) + r"(\d+|[_.].+|\w{3,})", short)):
        return False
    if column_is_used and (short.endswith(f"_{long}") or len(short) <= 2):
        return False
    words = re.findall(r"[^\W_]+", long)
    if "".join(words) == short.replace("_", "") or sorted(short) == sorted(long):
        return True
    is_start = re.match(re.escape(name) + r"\s*[(\[]", column) or (short[2:] and long.startswith(short))
    if is_start and not column_is_used:  # T for "T (°C)", and temp for temperature
        return True
    heads = {long, words[0]} if words and not column_is_used else {long}
    return any(_one_slip_apart(short, head) for head in heads if len(head) > 2 and len(short) > 1)


def _one_slip_apart(name: str, column: str) -> bool:
    if len(name) == len(column) and sum(a != b for a, b in zip(name, column, strict=True)) <= 1:
        return True
    matcher = difflib.SequenceMatcher(None, name, column)
    return matcher.real_quick_ratio() >= 0.75 and matcher.ratio() >= 0.75


def _check_free_parts(template: Template) -> None:
    names = [part.label for part in template.free_parts]
    if len(names) > MAX_FREE_PARTS:
        raise NtdeapError(f"a template may leave at most {MAX_FREE_PARTS} parts to the search")
    for _, arguments, name in template.free_parts:
        if names.count(name) > 1:
            raise NtdeapError(f"the template calls {name} with different arguments; give each its own name")
        for constant in (template.constants[k] for k in labels(arguments, "constant")):
            raise NtdeapError(f"the arguments of {name} must be made of columns, and {constant!r} is not one")
        if any(is_free(inner) for argument in arguments for inner in walk(argument)):
            raise NtdeapError(f"the arguments of {name} must not hold another part left to the search")
