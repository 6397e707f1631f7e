"""What several commands print and write."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically


class Section(NamedTuple):
    """A part of a report: the model's formula, a table, and sentences below it. Any may be empty.

    `align` has a `<` or `>` for each column. A table of figures begins with a header, unless it is `bare`.
    """

    heading: str
    rows: Sequence[Sequence[object]] = ()
    align: str = ""
    lines: Sequence[str] = ()
    formula: Literal["", "values", "names"] = ""  # what stands for its constants
    bare: bool = False

    @property
    def has_header(self) -> bool:
        return ">" in self.align and not self.bare

    def __bool__(self) -> bool:
        return bool(self.formula or self.rows[self.has_header :] or self.lines)


def note(*texts: str) -> None:
    """Tell the user of choices made for them, without disturbing standard output."""
    for text in texts:
        print(f"note: {text}", file=sys.stderr)


def check_outputs(*outputs: str | None, inputs: Iterable[str | None] = ()) -> None:
    """Refuse, before any work, an output that cannot be written, or would replace an input or another."""
    taken = {Path(path).resolve() for path in inputs if path is not None}
    for path in (path for path in outputs if path is not None):
        target = Path(path).resolve()
        if target.is_dir():
            raise NtdeapError(f"{path} is a folder; name a file to write")
        if not target.parent.is_dir():
            raise NtdeapError(f"cannot write {path}: there is no folder {target.parent}")
        if not os.access(target if target.exists() else target.parent, os.W_OK):
            raise NtdeapError(f"cannot write {path}: permission denied")
        if target in taken:
            raise NtdeapError(f"writing {path} would replace a file that this command reads")
        taken.add(target)


def picture_format(path: str) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in ("png", "svg", "pdf"):
        raise NtdeapError(f"a picture's name must end in .png, .svg or .pdf, not {path!r}")
    return suffix


def save_picture(path: str, draw: Callable[..., Any], *arguments: Any) -> None:
    write_atomically(path, picture_bytes(picture_format(path), draw, *arguments))


def picture_bytes(form: str, draw: Callable[..., Any], *arguments: Any, **options: Any) -> bytes:
    """The file of the figure that `draw` makes of the arguments, which needs no screen."""
    import matplotlib
    import matplotlib.pyplot as plt

    matplotlib.use("agg")
    figure = draw(*arguments)
    figure.savefig(image := io.BytesIO(), format=form, dpi=130, **options)
    plt.close(figure)
    return image.getvalue()


def print_table(rows: Iterable[Sequence[object]], align: str) -> None:
    """Print rows in columns; `align` has one `<` or `>` for each."""
    cells = [[format_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True))
        print("  " + "  ".join(padded).rstrip())


def format_cell(value: object, digits: int = 4) -> str:
    if isinstance(value, float):
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.{digits}g}")
    return "-" if value is None else str(value)
