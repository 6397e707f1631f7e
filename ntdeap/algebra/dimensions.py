"""Physical units: read from text, and carried through an expression to the constants that need one."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, fold, number, value_of, walk
from ntdeap.errors import NtdeapError

LONGEST_UNIT = 100
_DEGREES = {"sqrt": 1 / 2, "cbrt": 1 / 3, "abs": 1, "relu": 1, "identity": 1}  # f(c·u) = c**degree · f(u)
_SIGNS = {"sum": " + ", "product": "*", "power": "**", "negate": "-", "invert": "/"}
_ONES = number(1), Expression("negate", (number(1),))


@dataclass(frozen=True)
class PhysicalUnit:
    """A product of powers of pint's units, and of unknown ones such as "[x]". A pure number has none.

    `zero` is the reading at absolute zero, such as -273.15 for °C.
    """

    powers: Mapping[str, float] = field(default_factory=dict)
    zero: float = 0.0

    def __mul__(self, other: "PhysicalUnit") -> "PhysicalUnit":
        sums = Counter(self.powers)
        sums.update(other.powers)
        return PhysicalUnit({key: power for key, power in sums.items() if abs(power) > 1e-9})

    def __pow__(self, exponent: float) -> "PhysicalUnit":
        return PhysicalUnit() * PhysicalUnit({key: power * exponent for key, power in self.powers.items()})

    def __truediv__(self, other: "PhysicalUnit") -> "PhysicalUnit":
        return self * other**-1

    @property
    def unknowns(self) -> list[str]:
        return [key for key in self.powers if key.startswith("[")]

    @property
    def dimension(self) -> Mapping[str, float]:
        """The powers of length, time and so on. An unknown unit is a dimension of its own."""
        factors = (_meaning(key)[0] ** power for key, power in self.powers.items())
        return math.prod(factors, start=PhysicalUnit()).powers

    @property
    def size(self) -> float:
        """In base units, so that it is 1000 for km/m."""
        return float(np.prod([np.power(_meaning(key)[1], power) for key, power in self.powers.items()]))

    def __str__(self) -> str:
        """As in "N*m**2/kg**2", which can be read again; "1" for a pure number."""
        if not self.dimension and math.isclose(self.size, 1):
            return "1"
        text = ""
        for key, power in sorted(self.powers.items(), key=lambda pair: (pair[1] < 0, _meaning(pair[0])[2])):
            text += "/*"[power > 0] + _meaning(key)[2] + f"**{abs(power):.4g}" * (f"{abs(power):.4g}" != "1")
        return f"1{text}".removeprefix("1*")


@cache
def _registry() -> Any:
    from pint import UnitRegistry

    return UnitRegistry()


@cache
def _meaning(key: str) -> tuple[PhysicalUnit, float, str]:
    """The dimension, the size and the symbol of one unit."""
    if key.startswith("["):
        return PhysicalUnit({key: 1}), 1.0, key
    registry = _registry()
    size = registry.get_root_units(key, check_nonmult=False)[0]
    return PhysicalUnit(dict(registry.get_dimensionality(key))), float(size), registry.get_symbol(key)


def parse_units(texts: Mapping[str, str]) -> dict[str, PhysicalUnit]:
    """Each column's unit, from text such as "m/s**2", "kg m-3" or "°C". A pure number has "1", "-" or ""."""
    return {column: _parsed(column, text) for column, text in texts.items()}


def _parsed(column: str, text: str) -> PhysicalUnit:
    if not isinstance(text, str) or len(text) > LONGEST_UNIT:
        raise NtdeapError(f"the unit of {column!r} must be text of at most {LONGEST_UNIT} characters")
    spelt = re.sub(r"(?<=[A-Za-z])(-?[1-9])\b", r"**\1", text.strip())
    spelt = re.sub(r"(?a)(?<![\w.])[\d_]+(?![\w.])", r"\g<0>.0", spelt)  # whole powers could grow without end
    try:
        one = _registry().Quantity(1.0, _registry().parse_units("" if spelt == "-" else spelt))
        unit = PhysicalUnit(dict(one.unit_items()))
        origin = _registry().Quantity(0.0, one.u).to_root_units().m
        if not 1e-100 < unit.size < 1e100 or any(abs(power) > 100 for power in unit.powers.values()):
            raise OverflowError
    except ImportError:
        raise
    except Exception:  # pint's parser lets errors of many kinds through
        raise NtdeapError(
            f"the unit of {column!r}, {text!r}, is not known. Write one such as 'm/s**2', or '1' for a pure "
            "number; a column may also be left without"
        ) from None
    if origin and list(unit.dimension) != ["[temperature]"]:
        raise NtdeapError(f"the unit of {column!r}, {text!r}, is logarithmic; give '1', or convert it")
    return PhysicalUnit(unit.powers, -round(origin / unit.size, 9))


def units_of(names: Iterable[str], units: Mapping[str, PhysicalUnit]) -> dict[str, PhysicalUnit]:
    """A unit for each of the `names`: an unknown one of its own where `units` has none."""
    return {name: units.get(name, PhysicalUnit({f"[{name}]": 1})) for name in names}


class Inference:
    """The units that a formula's constants must have, for sums to add like to like and functions to get pure
    numbers. A typed factor is pure, and so is a 1; any other number in a sum takes the sum's unit.

    Args:
        sides: An expression for each output. For a tree, `uncertainty.formulas.template_of` gives them.
        results: The unit of each.
        inputs: Each input's name and unit, in the order of their positions.
        constants: The constants' names, likewise.
        values: Their fitted values, on which the unit of `a` in `a*x**b` depends. Without them, any will do.

    Attributes:
        units: Each constant's unit, by name. One that the formula leaves open is taken to be pure.
        faults: A sentence for each part that no units can make consistent.
    """

    def __init__(
        self,
        sides: Sequence[Expression],
        results: Sequence[PhysicalUnit],
        inputs: Mapping[str, PhysicalUnit],
        constants: Sequence[str] = (),
        values: Any = None,
    ) -> None:
        self._names = {"input": list(inputs), "constant": list(constants)}
        self._open = [f"[[{k}]]" for k in range(len(constants))]
        self._leaves = {
            "input": list(inputs.values()),
            "constant": [PhysicalUnit({key: 1}) for key in self._open],
        }
        self._values = np.log(np.arange(len(constants)) + math.pi) if values is None else np.asarray(values)
        self._solved: dict[str, PhysicalUnit] = {}
        self._rather_pure: list[PhysicalUnit] = []
        self.faults: list[str] = []
        for side, result in zip(sides, results, strict=True):
            self._require(side, fold(side, self._visit), result, "the result is in {}")
        for unit in self._rather_pure + self._leaves["constant"]:
            if set(self._reduced(unit).powers) & set(self._open):
                self._solve(self._reduced(unit))
        self.units = dict(zip(constants, map(self._reduced, self._leaves["constant"]), strict=True))

    @property
    def n_dimensional(self) -> int:
        """How many constants need a unit. Each fault hides one more, whose value is 1."""
        return sum(bool(u.dimension and not u.unknowns) for u in self.units.values()) + len(self.faults)

    def checked(self, what: str = "the formula") -> dict[str, PhysicalUnit]:
        """`units`, or an error that names the first inconsistent part."""
        for fault in self.faults:
            raise NtdeapError(f"the units of {what} do not agree: {fault}")
        return self.units

    def _visit(self, term: Expression, found: list[PhysicalUnit | None]) -> PhysicalUnit | None:
        """A part's unit; None for a bare number or the outcome of a test."""
        operation, parts, label = term
        if operation in self._leaves:
            return self._leaves[operation][label]
        if not any(found) or label in ("step", "threshold", "sign"):
            return None
        units = [unit or PhysicalUnit() for unit in found]
        if operation == "sum" or label in ("min", "max"):
            return self._common(parts, found)
        if operation in ("product", "negate", "invert"):
            return math.prod(units, start=PhysicalUnit()) ** (-1 if operation == "invert" else 1)
        if label in _DEGREES:
            return units[0] ** _DEGREES[label]
        is_power = operation == "power" or label in ("pow", "signed_power")
        if is_power and all(part.operation not in ("input", "call") for part in walk(parts[1])):
            self._require(parts[1], found[1], PhysicalUnit(), "an exponent is a pure number")
            self._rather_pure += units[:1] * bool(found[1])
            return units[0] ** value_of(parts[1], self._values)
        name = "a varying power" if is_power else label
        for part, unit in zip(parts, found, strict=True):
            self._require(part, unit, PhysicalUnit(), f"{name} takes pure numbers")
        return PhysicalUnit()

    def _common(self, parts: Sequence[Expression], found: Sequence[PhysicalUnit | None]) -> PhysicalUnit:
        pairs = zip(parts, found, strict=True)
        alike = [(part, unit or PhysicalUnit()) for part, unit in pairs if unit or part in _ONES]
        (first, common), *others = sorted(alike, key=lambda pair: _has_typed_factor(pair[0]))
        for part, unit in others:
            self._require(part, unit, common, "it stands beside {1}, in {0}", first)
        self._rather_pure += [common] * (len(alike) < len(parts))
        return common

    def _require(
        self, part: Expression, unit: PhysicalUnit | None, wanted: PhysicalUnit, why: str, *beside: Any
    ) -> None:
        ratio = self._reduced((unit or wanted) / wanted)
        if ratio.unknowns:
            self._solve(ratio)
        elif ratio.dimension or not (math.isclose(ratio.size, 1) or _has_typed_factor(part)):
            reason = why.format(self._reduced(wanted), *map(self._spelt, beside)).removesuffix(", in 1")
            remedy = "give it a constant" if ratio.dimension else f"multiply it by {ratio.size:.12g}"
            found = f"in {text}" if (text := str(self._reduced(ratio * wanted))) != "1" else "a pure number"
            self.faults.append(f"{self._spelt(part)} is {found}, but {reason}; {remedy}")

    def _solve(self, pure: PhysicalUnit) -> None:
        """Eliminate one unknown, a constant's if there is any, given that this unit is a pure number's."""
        key = max(pure.unknowns, key=self._open.__contains__)
        self._solved[key] = pure ** (-1 / pure.powers[key])

    def _reduced(self, unit: PhysicalUnit) -> PhysicalUnit:
        for key, change in self._solved.items():
            unit = unit * change ** unit.powers[key] if key in unit.powers else unit
        return unit

    def _spelt(self, term: Expression) -> str:
        def visit(part: Expression, texts: list[str]) -> str:
            operation, parts, label = part
            if not parts:
                return f"{label:g}" if operation == "number" else self._names[operation][label]
            if operation not in _SIGNS:
                return f"{label}({', '.join(texts)})"
            loose = ("sum", "product") if operation in ("power", "invert") else ("sum",)
            texts = [f"({t})" if p.operation in loose else t for p, t in zip(parts, texts, strict=True)]
            return _SIGNS[operation].join(texts if texts[1:] else ["", *texts])

        return fold(term, visit).replace("*/", "/").replace("+ -", "- ")[:200]


def _has_typed_factor(term: Expression) -> bool:
    """Whether it holds a number that may convert between two units of one dimension."""
    products = (part for part in walk(term) if part.operation in ("product", "invert"))
    return any(f.operation == "number" and f.label != 1 for product in products for f in product.parts)
