"""Where the table is in a file: its separator, its comments and its header, judged from the first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice, pairwise, takewhile
from typing import Any, NamedTuple

from ntdeap.errors import NtdeapError, count_of
from ntdeap.tables.columns import NUMBER_BLANKS, normalised
from ntdeap.tables.spelling import folded, is_date, is_number, is_quantity

SEPARATORS = "\t;|,"  # the comma is last, and so loses ties, because it is also a decimal mark
SAMPLE_ROWS, SAMPLE_CELLS = 1_000, 50_000
MAX_COLUMNS = 20_000
HEADER_ROWS = 5  # at most, under the names
HEADER_CHARACTERS = 1_000_000
_OPENING_COMMENTS = re.compile(rb'(?:(?:"?#(?![,;|] ?\w)|```|sep=).*\n|[ \t,;]*\n)*+')


class Layout(NamedTuple):
    data: bytes  # the file, with its comments emptied
    separator: str
    header: int  # the number of rows above it
    rows: list[list[str]]  # the sample, from the top of the file
    skipped: tuple[int, ...] = ()  # the numbers of the emptied rows below the header
    aligned: bool = False  # whether the file had spaces where `data` has tabs
    typed: tuple[str, ...] = ()  # the header's cells, with their own spaces and accents

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in self.rows[self.header]]

    @property
    def body(self) -> list[tuple[int, list[str]]]:
        """The sample's rows of data, numbered as a spreadsheet numbers them."""
        return list(enumerate(self.rows, 1))[self.header + 1 :]

    def sampled(self, position: int) -> list[str]:
        """The sample's cells of one column, in order, without the empty ones."""
        cells = (row[position].strip() for row in self.rows[self.header + 1 :] if position < len(row))
        return [cell for cell in cells if cell]


def split_rows(data: bytes, separator: str) -> Any:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def tabbed(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def is_empty(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def find_layout(text: str, skip: int, expected: Collection[str], separators: str, notes: list[str]) -> Layout:
    """`expected` has names that the header should hold, which tell it from other rows of words.

    The first `skip` lines are passed over.
    """
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise NtdeapError(f"line {line} holds a NUL byte, so this is not a text table or needs --encoding")
    data = normalised(text).encode(errors="replace").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = b"\n" * skip + b"".join(data.rstrip(b"\n ").split(b"\n", skip)[skip:])
    opening = _OPENING_COMMENTS.match(data).group()  # type: ignore[union-attr]
    rest = data[len(opening) :].removesuffix(b"\n```" * (b"```" in opening))
    if not rest.strip():
        raise NtdeapError("it is empty")
    layout = _best_layout(b"\n" * opening.count(b"\n") + rest, expected, separators)
    last = opening.rstrip(b"\n").rpartition(b"\n")[2]
    if b"#" in last[:2] and (_is_data(layout) or not _holds(layout.names, expected)):
        # The last comment may be the header, as numpy writes it; or its first name may start with #.
        comments = opening.rstrip(b"\n")
        above = comments.count(b"\n")
        lines = b"\n" * above + re.sub(rb"^#(?! *[,;|\t]| of )", b"", last) + opening[len(comments) :]
        other = _best_layout(lines + rest, expected, separators)
        fits = other.header == above and len(other.names) >= len(layout.names)
        if fits and (_is_data(layout) or _holds(other.names, expected)):
            layout = other
    if _lacks_names(layout.names):
        raise NtdeapError(f"row {layout.header + 1} holds numbers; add a header row that names the columns")
    if above := sum(not is_empty(row) for row in layout.rows[: layout.header]):
        notes.append(f"took row {layout.header + 1} as the header, and skipped {above} above it")
    header = islice(io.StringIO(text[:HEADER_CHARACTERS], newline=None), layout.header, layout.header + 1)
    typed = tuple(next(csv.reader(header, delimiter=layout.separator), []))
    return _without_units(_without_comments(layout._replace(typed=typed)), notes)


def _best_layout(data: bytes, expected: Collection[str], separators: str) -> Layout:
    """Take the separator that splits the header, and the most rows, into one number of cells."""
    best, most = None, 0
    for separator in separators:
        try:
            layout, count = _layout_for(data, separator, expected)
        except csv.Error:  # under the wrong separator, a closing quote may open a cell without end
            if len(separators) == 1:
                raise
            continue
        if len(separators) == 1:
            return layout
        if len(layout.names) > 1 and count > most and not _lacks_names(layout.names):
            best, most = layout, count
    if best is None:
        # One column, whose commas can only be decimal marks; or a comma is all that is left to try.
        best = _layout_for(data, ";", expected, width=1)[0]
        if len(best.names) == 1 and not any("," in cell for row in best.rows[best.header :] for cell in row):
            best = best._replace(separator=",")
        elif _lacks_names(cells := best.names[0].replace("\t", ",").split(",")):
            best.rows[best.header] = cells
    if _has_numbers_between_spaces(best):
        lines = re.sub(rb"(?m)^#( .*)?$", b"", data).rstrip().decode().split("\n")
        for rows in (split(lines) for split in (_split_at_spaces, _split_at_gaps)):
            first = next(filter(None, rows), [])
            if len(first) > 1 and not any(map(is_number, first)) and any(map(is_number, rows[-1])):
                aligned = tabbed(rows).encode().rstrip(b"\n")
                return _layout_for(aligned, "\t", expected)[0]._replace(aligned=True)
        if _lacks_names(cells := " ".join(best.names).split()):
            best.rows[best.header] = cells
        elif len(best.names) == 1:
            _refuse_ragged(best)
    return best


def _has_numbers_between_spaces(layout: Layout) -> bool:
    """Whether the last sampled row has a cell of several numbers, or is one cell of numbers and words."""
    rows = [row for row in layout.rows if not is_empty(row) and not row[0].startswith("#")] or [[]]
    counts = [sum(map(is_number, cell.split())) for cell in rows[-1] if not is_number(cell)]
    return max(counts, default=0) > (len(rows[-1]) > 1)


def _split_at_spaces(lines: list[str]) -> list[list[str]]:
    """Where no cell is blank, and those with a space are in quotes. The lines above the table are emptied."""
    spaced = (line.replace("\t", " ").strip() for line in lines)
    rows = [next(csv.reader([line], delimiter=" ", skipinitialspace=True), []) for line in spaced]
    width, start = len(rows[-1]), len(rows)
    while start and len(rows[start - 1]) in (0, width):
        start -= 1
    if start and len(rows[start - 1]) == width + 1 and rows[start - 1][0].endswith(":"):
        start -= 1  # a label in front of the names, as in "Data: y x"
        rows[start] = rows[start][1:]
    elif start and len(rows[start - 1]) == width - 1 and lines[start - 1].startswith('"'):
        start -= 1  # R gives no name to its column of row names
        rows[start] = ["", *rows[start]]
    return [[] for _ in range(start)] + rows[start:]


def _split_at_gaps(lines: list[str]) -> list[list[str]]:
    """Where a gap runs down all the lines, from the first two that follow one another."""
    import pandas as pd

    lines = [line.expandtabs().rstrip() for line in lines]
    start = next((at for at, pair in enumerate(pairwise(lines)) if all(pair)), len(lines))
    filled = [line for line in lines[start:] if line]
    if 2 * sum("  " in line for line in filled) <= len(filled):
        return []
    options = {"header": None, "dtype": str, "na_filter": False, "infer_nrows": len(filled)}
    cells = iter(pd.read_fwf(io.StringIO("\n".join(filled)), **options).to_numpy().tolist())
    return [next(cells, []) if line and at >= start else [] for at, line in enumerate(lines)]


def _refuse_ragged(layout: Layout) -> None:
    """Most rows have as many words as the header, so the rest are why the spaces did not give a table."""
    width = len(layout.names[0].split())
    counts = {row: len(" ".join(cells).split()) for row, cells in layout.body if not is_empty(cells)}
    ragged = [row for row, count in counts.items() if count != width]
    if width > 1 and ragged and 2 * len(ragged) <= len(counts):
        cells = count_of(counts[ragged[0]], "cell")
        raise NtdeapError(f"row {ragged[0]} has {cells} between spaces but the header has {width}")


def _layout_for(data: bytes, separator: str, expected: Collection[str], width: int = 0) -> tuple[Layout, int]:
    """The layout under one separator, and how many rows have the usual number of cells."""
    rows = _sample(data, separator)
    filled = [row for row in rows if not is_empty(row)]
    if not filled:
        raise NtdeapError("it is empty")
    widths = Counter(len(row) for row in filled if not row[0].startswith("# ") or row is filled[0])
    usual, count = widths.most_common(1)[0]
    width = width or usual
    header = _find_header(rows, width)
    if not _holds(rows[header], expected):
        named = (at for at, row in enumerate(rows[:-1]) if len(row) >= width and _holds(row, expected))
        header = next((at for at in named if not _has_numbers(rows[at : at + 1])), header)
    return Layout(data, separator, header, rows), count


def _sample(data: bytes, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    cells = filled = 0
    for row in split_rows(data, separator):
        if len(row) > MAX_COLUMNS:
            raise NtdeapError(f"row {len(rows) + 1} has {len(row):,} cells; the limit is {MAX_COLUMNS:,}")
        rows.append(row)
        cells, filled = cells + len(row), filled + (not is_empty(row))
        if filled >= SAMPLE_ROWS or (cells > SAMPLE_CELLS and filled > 10):
            break
    return rows


def _find_header(rows: list[list[str]], width: int) -> int:
    """The row with the most names, down to the first that fills the columns in use. Titles fill fewer."""
    filled = {at: {k for k, cell in enumerate(row) if cell.strip()} for at, row in enumerate(rows)}
    filled = {at: columns for at, columns in filled.items() if columns}
    uses = Counter(k for columns in filled.values() for k in columns)
    in_use = {k for k in range(width) if 2 * uses[k] > len(filled)}
    candidates = []
    for at, below in islice(pairwise(filled), 100):
        set_apart = below > at + 1 or rows[below][0].startswith("#")
        if set_apart and width <= 2 and _names_in(rows[below]) >= width and _has_numbers(rows[below + 1 :]):
            continue  # so narrow a table is filled by its title too
        candidates.append(at)
        if in_use <= filled[at] and len(rows[at]) >= width:
            break
    merits = {at: (_names_in(rows[at][:width]), len(rows[at]) == width) for at in candidates}
    return max(merits, key=merits.__getitem__, default=min(filled))


def _without_comments(layout: Layout) -> Layout:
    """Empty the comments among the data. A line whose cells fit the columns, like `#12,3.5`, is data."""
    if b"\n#" not in layout.data:
        return layout
    firsts = [cell for cell in layout.sampled(0) if not cell.startswith("#")]
    starts_with_text = not any(map(_is_value, firsts[:20]))
    lines, skipped, row, in_quotes = layout.data.split(b"\n"), [], 0, False
    for at, line in enumerate(lines):
        row += not in_quotes
        if not in_quotes and row > layout.header + 1 and line.startswith(b"#"):
            cells = next(split_rows(line, layout.separator))
            is_prose = line[:2] in (b"# ", b"#") and not any(map(is_number, cells))
            if (is_prose and not starts_with_text) or len(cells) != len(layout.names):
                lines[at] = b""
                skipped.append(row)
        in_quotes ^= lines[at].count(b'"') % 2 == 1
    return _emptied(layout, lines, skipped)


def _without_units(layout: Layout, notes: list[str]) -> Layout:
    """Empty the first rows that underline the names, or have words and only above numbers or dates."""
    rows = [(number, cells) for number, cells in layout.body[:100] if not is_empty(cells)]
    depth = len(list(takewhile(lambda row: not any(map(_is_value, row[1])), rows[:HEADER_ROWS])))
    lines, skipped = layout.data.split(b"\n", rows[depth - 1][0] if depth else 0), []
    below = layout._replace(header=-1, rows=[cells for _, cells in rows[depth:]])
    for number, cells in rows[:depth]:
        words = {k: cell.strip() for k, cell in enumerate(cells) if cell.strip().lower() not in NUMBER_BLANKS}
        is_rule = re.fullmatch(r"(?:[ :]*+[-=]{3,}+[ :]*+)+", " ".join(cells)) is not None
        are_units = words and all(_heads(word, below.sampled(k)) for k, word in words.items())
        is_one_line = next(split_rows(lines[number - 1], layout.separator), []) == cells
        if len(cells) < 2 or not (is_rule or are_units) or not is_one_line:
            break
        lines[number - 1] = b""
        skipped.append(number)
        notes.append(f"skipped row {number}, as part of the header: {', '.join(filter(None, cells))[:60]!r}")
    return _emptied(layout, lines, skipped) if skipped else layout


def _is_value(cell: str) -> bool:
    return is_quantity(cell) or is_date(cell.strip())


def _heads(word: str, below: list[str]) -> bool:
    if word[0].isdigit() or word[0] == "#" or word in below:
        return False
    return word[0] in "([" or (len(below) > 1 and all(map(_is_value, below[:3])))


def _emptied(layout: Layout, lines: list[bytes], rows: list[int]) -> Layout:
    data = b"\n".join(lines).rstrip(b"\n ")
    return layout._replace(data=data, rows=_sample(data, layout.separator), skipped=(*layout.skipped, *rows))


def _holds(cells: list[str], names: Collection[str]) -> bool:
    return not names or set(map(folded, names)) <= set(map(folded, cells))


def _is_data(layout: Layout) -> bool:
    """Whether the header is all numbers, or has them just where the row below it has."""
    below = next((row for _, row in layout.body if not is_empty(row)), layout.names)
    numbers = list(map(is_number, layout.names))
    return _lacks_names(layout.names) or (any(numbers) and numbers == list(map(is_number, below)))


def _names_in(cells: list[str]) -> int:
    return sum(bool(cell.strip()) and not is_number(cell) for cell in cells)


def _has_numbers(rows: list[list[str]]) -> bool:
    return any(is_number(cell) for row in rows for cell in row)


def _lacks_names(cells: list[str]) -> bool:
    """Are they all numbers, other than the 0, 1, 2, ... that pandas gives columns without names?"""
    named = [cell for cell in cells if cell.strip()]
    return not _names_in(cells) and (len(named) < 2 or named != [str(k) for k in range(len(named))])
