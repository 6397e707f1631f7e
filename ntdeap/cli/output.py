"""What several commands print and write."""

import argparse
import csv
import io
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import ntdeap
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically

if TYPE_CHECKING:
    from ntdeap.model.fitted import FrontMember, Label

_FORMULA_WIDTH, _FORMULA_OUTPUTS = 80, 12  # no more outputs fit in that width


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


def check_output(path: str | None, *inputs: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace one of `inputs`."""
    if path is None:
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise NtdeapError(f"{path} is a folder; name a file to write")
    if not target.parent.is_dir():
        raise NtdeapError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise NtdeapError(f"cannot write {path}: permission denied")
    if any(source is not None and Path(source).resolve() == target for source in inputs):
        raise NtdeapError(f"writing {path} would replace a file that this command reads")


def write_csv(columns: Mapping[str, Sequence[Any]], path: str | None) -> None:
    """To a file, or else to standard output."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    if path:
        write_atomically(path, text.getvalue())
    else:
        sys.stdout.buffer.write(text.getvalue().encode())  # UTF-8 in any locale, as a file is


def as_cell(label: "Label") -> "Label":
    """A spreadsheet would run a label such as `=A1`; behind an apostrophe it stays text."""
    from ntdeap.tables.spelling import is_number

    if isinstance(label, str) and label.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + label if label.strip("+- ") and not is_number(label) else label
    return label


def picture_format(path: str) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in ("png", "svg", "pdf"):
        raise NtdeapError(f"a picture's name must end in .png, .svg or .pdf, not {path!r}")
    return suffix


def save_picture(figure: Any, path: str) -> None:
    write_atomically(path, picture_bytes(figure, picture_format(path)))


def picture_bytes(figure: Any, form: str, **options: Any) -> bytes:
    """The figure's file, after which the figure is closed."""
    import matplotlib.pyplot as plt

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


def print_front(front: Sequence["FrontMember"]) -> None:
    print((section := front_section(front)).heading)
    print_table(section.rows, section.align)


def front_section(front: Sequence["FrontMember"]) -> Section:
    """The best model of each size."""
    label, expects = front[0].model.loss.label, any(m.expected_error is not None for m in front)
    errors = [f"training {label}", "leave-one-out"][: 1 + expects]
    rows: list[Sequence[object]] = [("", "weights", *errors, "formula")]
    for member in front:
        text = "; ".join(ntdeap.formula(_opening(member), digits=3).splitlines())
        text = text if len(text) <= _FORMULA_WIDTH else text[: _FORMULA_WIDTH - 4] + " ..."
        figures = [float(member.error), finite(member.expected_error)][: len(errors)]
        rows.append(("*" if member.chosen else "", member.n_weights, *figures, text))
    return Section("Front (* chosen)", rows, "<>" + ">" * len(errors) + "<")


def _opening(member: "FrontMember") -> "FrontMember":
    """With only the outputs that its line can show, since hundreds would take seconds to lay out."""
    model, root, count, end = member.model, member.tree[0], _FORMULA_OUTPUTS, 1
    if root.arity <= count or model.classes:
        return member
    for _ in range(count):
        end = model.tree.searchSubtree(end).stop
    root = ntdeap.Output(root.names[:count], root.centres[:count], root.scales[:count])
    return member._replace(model=replace(model, tree=ntdeap.NeuralTree([root, *model.tree[1:end]])))


def finite(value: float | None) -> float | None:
    """JSON has null for what is infinite."""
    return float(value) if value is not None and math.isfinite(value) else None


def summarise_front(front: Sequence["FrontMember"]) -> list[dict[str, Any]]:
    """The front for `--json`."""
    keys = "n_weights", "train_error", "expected_error", "chosen", "formula"
    rows = ((m.n_weights, m.error, finite(m.expected_error), m.chosen, ntdeap.formula(m)) for m in front)
    return [dict(zip(keys, row, strict=True)) for row in rows]


def add_member_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=int, metavar="N", help="use the front's model of N weights instead")
