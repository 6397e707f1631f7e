"""A model's report as one web page that needs no other file, no script and no network."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.metadata import version
from typing import Any

import matplotlib
import matplotlib.pyplot as plt

from ntdeap import plots
from ntdeap.cli.output import format_cell, front_table
from ntdeap.cli.sections import VERDICT, Section, describe_output, named_lines, sections_of, stored
from ntdeap.cli.statistics import statistics_sections
from ntdeap.errors import NtdeapError
from ntdeap.export import formula
from ntdeap.export.mathml import to_mathml
from ntdeap.export.text import printable
from ntdeap.files.atomic import write_atomically
from ntdeap.model.fitted import Model
from ntdeap.plots.curve import has_curve

MOST_OUTPUTS = 4  # that get pictures
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a202c; background: white; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .5rem; border-bottom: 1px solid #cbd5e0 }
h2 small, figcaption, footer { color: #596273; font-size: .9rem; font-weight: normal }
.verdict { padding: .3rem 1.2rem; margin: 1rem 0; border-left: 4px solid #2b6cb0; font-size: 1.1rem }
.formula { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: .5rem .3rem; background: #f3f7fc;
           align-items: baseline; font-size: 1.3rem; line-height: 1.8; padding: .8rem 1.2rem }
.formula > :nth-child(odd) { text-align: right }
.formula.long { font-size: 1rem }
.formula > div { min-width: 0 }
math { margin: .15em 0 }
mtd { text-align: left; text-align: -webkit-left }
summary { cursor: pointer; color: #596273 }
.name { font-style: italic }
pre { white-space: pre-wrap; font-size: .85rem; user-select: all }
.table, .formula { overflow-x: auto; margin: .6rem 0 }
table { border-collapse: collapse }
th, td { padding: .15rem 1.2rem .15rem 0; text-align: left; vertical-align: top; overflow-wrap: break-word }
.number { text-align: right; font-variant-numeric: tabular-nums }
td.number { white-space: nowrap }
th { border-bottom: 1px solid #cbd5e0; vertical-align: bottom }
p { margin: .4rem 0 }
figure { margin: 1rem 0 2rem; break-inside: avoid }
img { max-width: 100% }
footer { margin-top: 3rem }
"""


def write_page(path: str, model: Model, X: Any = None, y: Any = None) -> None:
    """With rows `X` and their targets `y` it also shows predictions and residuals."""
    matplotlib.use("agg")
    targets = map(str, stored(model, "targets", list) or model.output_names)
    title = escape(f"A formula for {printable(', '.join(targets))}")
    summary, *sections = sections_of(model)
    sections[1:1] = statistics_sections(model)
    verdict = [line for section in sections if section.heading == VERDICT for line in section.lines]
    verdict = verdict or ["The formula has no verdict from rows that it has not seen."]
    notes = [f"{summary.heading}. {describe_output(model)}"]
    if model.input_ranges is not None and model.used_columns:
        notes.append("The data vouch for the formula only within the ranges of the columns below.")
    parts = [f"<h1>{title}</h1>", f'<div class="verdict">{_paragraphs(verdict)}</div>', _typeset(model)]
    parts += _paragraphs([" ".join(notes)]), _folded("As text", f"<pre>{escape(formula(model))}</pre>")
    # The browser draws the pictures' text, in whichever of its fonts has the letters.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ntdeap"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        parts += _effects(model, X, y)
        parts += (_section(section, model) for section in sections if section.heading != VERDICT)
        parts += _errors(model, X, y) if y is not None else ()
        if model.front:
            table = _section(
                Section("The best formula of each size (* chosen)", *front_table(model.front)), model
            )
            caption = "Past some size, a smaller training error only fits the noise."
            parts.append(_folded("Other sizes", table, *_figure(caption, plots.plot_front, model)))
    parts.append(f"<footer>Written by ntdeap {version('ntdeap')}.</footer>")
    head = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
    ]
    write_atomically(path, "\n".join([*head, *parts, "</body>\n</html>\n"]))


def _paragraphs(lines: Iterable[str]) -> str:
    return "\n".join(f"<p>{escape(line)}</p>" for line in lines).replace(" ± ", "&nbsp;±&nbsp;")


def _folded(summary: str, *parts: str) -> str:
    return "\n".join([f"<details><summary>{summary}</summary>", *parts, "</details>"])


def _typeset(model: Model, named: bool = False) -> str:
    """The left sides in one column, and their lines in another."""
    found = to_mathml(model, named=named)
    size = "formula long" if sum(len(lines) for _, lines in found) > 4 else "formula"
    cells = (f"<div>{left}</div><div>{'<br>'.join(lines)}</div>" for left, lines in found)
    return f'<div class="{size}">{"".join(cells)}</div>'


def _outputs(model: Model) -> Sequence[str | None]:
    return [None] if model.classes else model.output_names[:MOST_OUTPUTS]


def _effects(model: Model, X: Any, y: Any) -> Iterator[str]:
    if not model.used_columns:
        return
    if y is not None and has_curve(model):
        caption = "The data, the fitted curve in its 95% confidence band, and what it misses."
        for output in _outputs(model):
            yield from _figure(caption, plots.plot_fit, model, X, y, output)
        if len(model.used_columns) == 1:
            return
    yield "<h2>What each column does</h2>"
    for output in _outputs(model):
        caption = (
            "The mean prediction as one column changes and the others stay as they are. "
            "A band holds 80% of the rows' predictions, and ticks show where rows lie."
        )
        yield from _figure(caption, plots.plot_effects, model, X, output)
        if len(model.used_columns) > 1:
            caption = "How much the formula relies on each column. This describes the formula, not a cause."
            yield from _figure(caption, plots.plot_importance, model, X, output)


def _errors(model: Model, X: Any, y: Any) -> Iterator[str]:
    yield "<h2>How well it fits</h2>"
    for output in _outputs(model):
        caption = "Predictions against the actual values. Rows that the model learnt from flatter it."
        yield from _figure(caption, plots.plot_predictions, model, X, y, output)
        if not model.classes:
            caption = "What the formula misses. A slope or a bend in an orange line is a pattern left over."
            yield from _figure(caption, plots.plot_residuals, model, X, y, output)


def _figure(caption: str, draw: Any, *arguments: Any) -> Iterator[str]:
    """A picture that cannot be drawn gives its reason, and the rest of the page stands."""
    try:
        figure = draw(*arguments)
    except NtdeapError as error:
        yield f"<p>No picture: {escape(str(error))}.</p>"
        return
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    plt.close(figure)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    caption = escape(caption)
    yield f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'


def _section(section: Section, model: Model) -> str:
    """The formula with its constants by name is typeset, above the table."""
    named = set(named_lines(model)).intersection(section.lines)
    heading, bracket, detail = section.heading.partition(" (")
    parts = [f"<h2>{escape(heading)}{f' <small>({escape(detail)}</small>' if bracket else ''}</h2>"]
    parts += [_typeset(model, named=True)] if named else []
    if section.rows:
        # A table of figures has a header, and one that is all text has none.
        tags = ["th" if ">" in section.align else "td", *["td"] * (len(section.rows) - 1)]
        rows = "\n".join(_row(row, section.align, tag) for row, tag in zip(section.rows, tags, strict=True))
        parts.append(f'<div class="table"><table>\n{rows}\n</table></div>')
    return "\n".join([*parts, _paragraphs(line for line in section.lines if line not in named)])


def _row(cells: Sequence[object], align: str, tag: str) -> str:
    kinds = (' class="number"' if side == ">" else "" for side in align)
    written = (f"<{tag}{kind}>{escape(format_cell(c))}</{tag}>" for c, kind in zip(cells, kinds, strict=True))
    return f"<tr>{''.join(written)}</tr>"
