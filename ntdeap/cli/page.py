"""A model's report as one web page that needs no other file, no script and no network."""

import base64
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from importlib.metadata import version
from typing import Any

import matplotlib

from ntdeap import plots
from ntdeap.cli.front import front_section
from ntdeap.cli.output import Section, format_cell, picture_bytes
from ntdeap.cli.sections import VERDICT, sections_of
from ntdeap.errors import NtdeapError
from ntdeap.export import formula
from ntdeap.export.mathml import to_mathml
from ntdeap.export.text import printable
from ntdeap.files.atomic import write_atomically
from ntdeap.model.fitted import Model
from ntdeap.model.reading import stored
from ntdeap.plots.predictions import has_curve

MOST_OUTPUTS = 4  # that get pictures
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CAPTIONS = {
    "fit": "The data, the fitted curve in its 95% confidence band, and what it misses.",
    "effects": "The mean prediction as one column changes and the others stay as they are. "
    "A band holds 80% of the rows' predictions, and ticks show where rows lie.",
    "importance": "How much the formula relies on each column. This describes the formula, not a cause.",
    "predictions": "Predictions against the actual values. Rows that the model learnt from flatter it.",
    "residuals": "What the formula misses. A slope or a bend in an orange line is a pattern left over.",
    "front": "Past some size, a smaller training error only fits the noise.",
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a202c; background: white; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .5rem; border-bottom: 1px solid #cbd5e0 }
h2 small, summary, figcaption, footer { color: #596273; font-size: .9rem; font-weight: normal }
.verdict { padding: .3rem 1.2rem; margin: 1rem 0; border-left: 4px solid #2b6cb0; font-size: 1.1rem }
.formula { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: .5rem .3rem; background: #f3f7fc;
           align-items: baseline; font-size: 1.3rem; line-height: 1.8; padding: .8rem 1.2rem }
.formula > :nth-child(odd), .number { text-align: right }
.formula.long { font-size: 1rem }
mtd { text-align: left; text-align: -webkit-left }
.name { font-style: italic }
pre { white-space: pre-wrap; font-size: .85rem; user-select: all }
.table, .formula { overflow-x: auto; margin: .6rem 0 }
table { border-collapse: collapse }
th, td { padding: .15rem 1.2rem .15rem 0; text-align: left; vertical-align: top; overflow-wrap: break-word }
td.number { white-space: nowrap; font-variant-numeric: tabular-nums }
th { border-bottom: 1px solid #cbd5e0; vertical-align: bottom }
p { margin: .4rem 0 }
figure { margin: 1rem 0 2rem; break-inside: avoid }
img { max-width: 100% }
footer { margin-top: 3rem }
"""


def write_page(path: str, model: Model, X: Any = None, y: Any = None) -> None:
    """With rows `X` and their targets `y` it also shows predictions and residuals."""
    targets = map(str, stored(model, "targets", list) or model.output_names)
    summary, *sections = sections_of(model)
    has_verdict = sections[-1].heading == VERDICT
    verdict = sections.pop().lines if has_verdict else ["The formula is untested on new rows."]
    notes = [f"{summary.heading}.", *summary.lines]
    if model.input_ranges is not None and model.used_columns:
        notes.append("The data vouch for the formula only within the ranges of the columns below.")
    parts = [f'<div class="verdict">{_paragraphs(verdict)}</div>', _typeset(model)]
    parts += _paragraphs([" ".join(notes)]), _folded("As text", f"<pre>{escape(formula(model))}</pre>")
    shows_curve, several = y is not None and has_curve(model), len(model.used_columns) > 1
    parts += _figures(["fit"], model, X, y) if shows_curve else ()
    if several or (model.used_columns and not shows_curve):
        parts += "<h2>What each column does</h2>", *_figures(["importance"] * several + ["effects"], model, X)
    parts += (_section(section, model) for section in sections)
    if y is not None:
        kinds = ["predictions"] if model.classes else ["predictions", "residuals"]
        parts += "<h2>How well it fits</h2>", *_figures(kinds, model, X, y)
    if model.front:
        front = _section(front_section(model.front), model)
        parts.append(_folded("Other sizes", front, _figure(_CAPTIONS["front"], plots.plot_front, model)))
    _write(path, f"A formula for {', '.join(targets)}", parts)


def write_dynamics_page(path: str, model: Model, sections: list[Section], draw: Callable[[], Any]) -> None:
    """The equations, the picture that `draw` gives, and the `sections`."""
    parts = [_typeset(model), _figure("The runs, and the free path from each one's start.", draw)]
    _write(path, "Differential equations", parts + [_section(section, model) for section in sections])


def _write(path: str, title: str, parts: list[str]) -> None:
    title = escape(printable(title))
    parts.append(f"<footer>Written by ntdeap {version('ntdeap')}.</footer>")
    head = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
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


def _figures(kinds: list[str], model: Model, *rows: Any) -> list[str]:
    outputs = [None] if model.classes else model.output_names[:MOST_OUTPUTS]
    pictures = [(_CAPTIONS[kind], getattr(plots, f"plot_{kind}")) for kind in kinds]
    return [_figure(*picture, model, *rows, output) for output in outputs for picture in pictures]


@matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ntdeap"})
def _figure(caption: str, draw: Callable[..., Any], *arguments: Any) -> str:
    """A picture that cannot be drawn gives its reason, and the rest of the page stands."""
    try:
        with warnings.catch_warnings():  # the browser draws the text, in a font that has the letters
            warnings.filterwarnings("ignore", "Glyph .* missing")
            image = picture_bytes("svg", draw, *arguments, metadata={"Date": None, "Creator": None})
    except NtdeapError as error:
        return f"<p>No picture: {escape(str(error))}.</p>"
    source, caption = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}", escape(caption)
    return f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'


def _section(section: Section, model: Model) -> str:
    heading, bracket, detail = section.heading.partition(" (")
    parts = [f"<h2>{escape(heading)}{f' <small>({escape(detail)}</small>' if bracket else ''}</h2>"]
    parts += [_typeset(model, section.formula == "names")] if section.formula else []
    if section.rows:
        tags = ["th" if section.has_header else "td", *["td"] * (len(section.rows) - 1)]
        rows = "\n".join(_row(row, section.align, tag) for row, tag in zip(section.rows, tags, strict=True))
        parts.append(f'<div class="table"><table>\n{rows}\n</table></div>')
    return "\n".join([*parts, _paragraphs(section.lines)])


def _row(cells: Sequence[object], align: str, tag: str) -> str:
    kinds = (' class="number"' if side == ">" else "" for side in align)
    written = (f"<{tag}{kind}>{escape(format_cell(c))}</{tag}>" for c, kind in zip(cells, kinds, strict=True))
    return f"<tr>{''.join(written)}</tr>"
