"""Named columns of cells, from a file, a DataFrame or a dict, with errors that say where a cell is."""

import math
import reprlib
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import LARGEST_VALUE, Floats
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.tables.columns import FLAGS, NUMBER_BLANKS, text_of
from ntdeap.tables.dates import parse_dates, read_dates
from ntdeap.tables.spelling import (
    Level,
    Quantity,
    find_levels,
    folded,
    is_currency,
    is_quantity,
    parse_quantity,
)

UNNAMED = "Unnamed: "  # as pandas calls a column without a name
Cells = NDArray[Any]
Codes = NDArray[np.intp]


class Table:
    """Columns are found by name: exactly, or else regardless of letter case and spacing.

    `row_numbers` are those that a spreadsheet shows for a file, and positions from 0 otherwise; `empty_rows`
    are the numbers of the file's rows that hold nothing, and `notes` say what was assumed in reading it.
    `spelling(k)` gives a file's numeric column as it was written. `blanks` are further marks for a missing
    number, and `categories` name the columns that a frame declares to be levels.
    """

    def __init__(
        self,
        names: Sequence[str],
        columns: Sequence[Cells],
        *,
        source: str = "X",
        row_numbers: NDArray[np.intp] | None = None,
        decimal: str = ".",
        spelling: Callable[[int], Cells] | None = None,
        blanks: Collection[str] = (),
        categories: Collection[str] = (),
    ) -> None:
        self.names, self.columns, self.source, self.decimal = list(names), list(columns), source, decimal
        self.n_rows = len(columns[0]) if len(columns) else 0
        self.is_file = row_numbers is not None
        self.row_numbers = range(self.n_rows) if row_numbers is None else row_numbers
        self.empty_rows = np.zeros(0, np.intp)
        self.notes: list[str] = []
        self.date_format = ""
        self.origins: dict[str, dict[str, Any]] = {}  # each column's `header` and `cells`, for its rules
        self.blanks = tuple(sorted({mark.strip().lower() for mark in blanks}))
        self.categories = set(categories)
        self._spelling = spelling
        self._distinct: dict[int, tuple[Codes, list[Any]]] = {}
        self._quantities: dict[int, list[Quantity | None]] = {}
        self._texts: dict[int, list[str]] = {}
        self._units: dict[int, str] = {}
        self._exact, self._loose = defaultdict(list), defaultdict(list)
        for position, name in enumerate(self.names):
            self._exact[name].append(position)
            self._loose[folded(name)].append(position)

    def position(self, name: str) -> int:
        found = self._exact.get(name) or self._loose.get(folded(name)) or self._exact.get(name.lstrip("# "))
        if not found:
            raise NtdeapError(f"{self.source}: {unknown_name('column', name, self.names[:1000])}"[:500])
        if len(found) > 1:
            raise NtdeapError(f"{self.source}: {len(found)} columns are named {name!r}; rename all but one")
        return found[0]

    def cells(self, name: str) -> Cells:
        return self.columns[self.position(name)]

    def fault(self, name: str, position: int, cause: str) -> NtdeapError:
        """The error for one cell."""
        return NtdeapError(f"{self.source}, row {self.row_numbers[position]}, column {name!r}: {cause}")

    def distinct(self, name: str) -> tuple[Codes, list[Any]]:
        """Each row's position in a list of the column's different cells, and that list. A blank is ""."""
        import pandas as pd

        position = self.position(name)
        if position not in self._distinct:
            cells = self.columns[position]
            if self._spelling and cells.dtype.kind in "fiu":
                cells = self._spelling(position)
            try:
                codes, found = pd.factorize(cells)
            except TypeError as error:
                cause = f"holds neither numbers nor text: {error}"
                raise NtdeapError(f"{self.source}, column {name!r} {cause}") from None
            self._distinct[position] = np.where(codes < 0, len(found), codes), [*found.tolist(), ""]
        return self._distinct[position]

    def texts(self, name: str, rows: Any = slice(None)) -> tuple[list[str], NDArray[np.intp]]:
        """The text of each of the `distinct` cells, and in how many of `rows` it stands."""
        position, (codes, cells) = self.position(name), self.distinct(name)
        if position not in self._texts:
            self._texts[position] = list(map(text_of, cells))
        return self._texts[position], np.bincount(codes[rows], minlength=len(cells))

    def lowered(self, name: str) -> tuple[Codes, list[str]]:
        """What `distinct` gives, with each cell as its text in lower case."""
        return self.distinct(name)[0], list(map(str.lower, self.texts(name)[0]))

    def found_levels(self, name: str, rows: Any = slice(None)) -> list[Level]:
        """The levels in those rows, sorted, with their spellings and counts."""
        return find_levels(*self.texts(name, rows))

    def levels(self, name: str) -> tuple[Codes, list[str]]:
        """Each row's position in the sorted list of the column's levels, and that list. The first is ""."""
        levels = [level for level in self.found_levels(name) if level.name]
        return self.codes(name, levels), ["", *(level.name for level in levels)]

    def codes(self, name: str, levels: Sequence[Level]) -> Codes:
        """Each row's position among those levels, from 1; it is 0 for any other text."""
        positions = {text: at for at, level in enumerate(levels, 1) for text in level.typed}
        return np.array([positions.get(text, 0) for text in self.texts(name)[0]])[self.distinct(name)[0]]

    def quantities(self, name: str) -> list[Quantity | None]:
        """What each of the `distinct` cells spells: a number, NaN for a blank, or None for anything else."""
        position = self.position(name)
        if position not in self._quantities:
            self._quantities[position] = list(map(self._quantity_in, self.distinct(name)[1]))
        return self._quantities[position]

    def _quantity_in(self, cell: object) -> Quantity | None:
        if isinstance(cell, Real):
            return Quantity(float(cell))
        text = text_of(cell)
        if text.lower() in ("inf", "-inf", "infinity", "-infinity") and not self.is_blank(text):
            return Quantity(float(text))
        return Quantity(math.nan) if self.is_blank(text) else parse_quantity(text, self.decimal)

    def is_blank(self, text: str) -> bool:
        """Whether `text` marks a missing number."""
        return text.lower() in NUMBER_BLANKS or text.lower() in self.blanks

    def marks(self, blanks: Collection[str] = ()) -> list[float]:
        """The numbers among the table's marks for a blank, and among `blanks`."""
        return [found.value for mark in (*self.blanks, *blanks) if (found := parse_quantity(mark))]

    def numbers(self, name: str, blanks: Collection[str] = ()) -> Floats:
        """The column as floats, with NaN for a blank, of which `blanks` are further marks in lower case.

        True and false are 1 and 0. Any other cell that is no finite number is refused, as are mixed units.
        """
        cells = self.cells(name)
        if cells.dtype.kind in "fiub":
            values = cells.astype(np.float64, copy=False)
        elif cells.dtype.kind in "mM":
            raise NtdeapError(f"{self.source}, column {name!r} holds dates or times, not numbers")
        else:
            values = self._parsed(name, blanks)
        if marks := self.marks(blanks):
            values = np.where(np.isin(values, marks), np.nan, values)
        if (wild := (values > LARGEST_VALUE) | (values < -LARGEST_VALUE)).any():
            row = int(wild.argmax())
            raise self.fault(name, row, f"{values[row]:g} is not a finite number within ±1e40")
        return values

    def _parsed(self, name: str, blanks: Collection[str]) -> Floats:
        codes, (texts, _), unit = self.distinct(name)[0], self.texts(name), self.unit(name)
        pairs = zip(texts, self.quantities(name), strict=True)
        found = [Quantity(math.nan) if text.lower() in blanks else quantity for text, quantity in pairs]
        if all(not (quantity and quantity.value * (1 - quantity.value) < 0) for quantity in found):
            flags = {text: Quantity(FLAGS[text.lower()]) for text in texts if text.lower() in FLAGS}
            found = [flags.get(text, quantity) for text, quantity in zip(texts, found, strict=True)]
        bad = np.array([quantity is None or not _agrees(quantity, unit) for quantity in found])[codes]
        if bad.any():
            row = int(bad.argmax())
            raise self.fault(name, row, self._why_not(name, texts[codes[row]], found[codes[row]], unit))
        return np.array([quantity.value if quantity else math.nan for quantity in found])[codes]

    def _why_not(self, name: str, text: str, found: Quantity | None, unit: str) -> str:
        cause = f"{reprlib.repr(text)} is not a number"
        if found:
            return f"{cause} like the others, which {f'are in {unit}' if unit else 'have no unit'}"
        if is_quantity(text):
            return f"{cause} with the decimal mark {self.decimal!r}" + "; give --decimal" * self.is_file
        if self.is_file and folded(text) == folded(name):
            return f"{cause} but the column's name again; delete the repeated header"
        if not any(quantity and not math.isnan(quantity.value) for quantity in self.quantities(name)):
            return f"{cause}, nor is any other cell of the column"
        option = f"; if it marks a blank, give --blank {shlex.quote(text)}"
        return cause + option * (self.is_file and len(text) <= 20 and text.isprintable())

    def unit(self, name: str) -> str:
        """What stands beside most of the column's numbers, such as "%", "$" or "kg"."""
        if self.cells(name).dtype.kind in "fiubmM":
            return ""
        if (position := self.position(name)) not in self._units:
            counts: Counter[str] = Counter()
            for found, count in zip(self.quantities(name), self.texts(name)[1].tolist(), strict=True):
                if found and (found.unit or abs(found.value) > 0):
                    counts[found.unit] += count
            if any(map(is_currency, counts)):
                del counts[""]
            self._units[position] = max(sorted(counts), key=counts.__getitem__, default="")
        return self._units[position]

    def has_date_format(self, name: str) -> bool:
        """Whether `date_format` is given, and reads all the column's numbers or most of its texts."""
        import pandas as pd

        if not self.date_format:
            return False
        texts = [text for text in self.texts(name)[0][:1000] if not self.is_blank(text)]
        read = read_dates(pd.Series(texts, dtype=object), self.date_format).count()
        return 2 * read > len(texts) and (read == len(texts) or self.cells(name).dtype == object)

    def dates(self, name: str) -> Cells:
        """The column as datetime64 in UTC, NaT for a blank. Dates that can be read two ways are refused."""
        if self.cells(name).dtype.kind == "M":
            return self.cells(name)
        codes, (texts, _) = self.distinct(name)[0], self.texts(name)
        form = self.date_format if self.has_date_format(name) else ""
        dates, doubts = parse_dates([None if self.is_blank(text) else text for text in texts], form)
        for cause, cells in doubts.items():
            if len(rows := np.flatnonzero(cells[codes])):
                raise self.fault(name, rows[0], f"{reprlib.repr(texts[codes[rows[0]]])} {cause}")
        return dates[codes]


def _agrees(found: Quantity, unit: str) -> bool:
    """A blank and a zero need no unit, nor does a sum of money need its sign."""
    return found.unit == unit or (not found.unit and (is_currency(unit) or not abs(found.value) > 0))
