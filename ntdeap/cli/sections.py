"""What the report of a model says, apart from how it is laid out."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ntdeap.cli.output import format_cell
from ntdeap.errors import count_of
from ntdeap.export import guard_lines
from ntdeap.export.text import formula_lines, printable, terms_of_constants
from ntdeap.knowledge.report import notes
from ntdeap.model.fitted import Model
from ntdeap.model.reading import describe_inputs, stored
from ntdeap.model.statement import Constant
from ntdeap.tables.remarks import listed

HEADINGS = {"mse": "MSE", "r2": "R²", "log_loss": "log loss", "accuracy": "accuracy"}
HEADINGS |= {f"{key}_error": f"standard error of {heading}" for key, heading in HEADINGS.items()}
_VERDICTS = {
    "better": "predicts better than {}",
    "worse": "predicts worse than {}",
    "equal": "predicts as well as {}",
    "undecided": "cannot be told from {}",
}
_NOISES = {"squared": "additive: of one size throughout", "relative": "relative: in proportion to the value"}
VERDICT = "Verdict"
PARTS = "train", "test", "baseline"
_ALIKE = 0.5  # at this serial correlation, three rows tell as much of a mean as one independent row
_MOST_COLUMNS = 200  # beyond this, the inputs that the formula does not use are only counted


class Section(NamedTuple):
    """A table, with a `<` or `>` in `align` for each column, and sentences below it. Either may be empty."""

    heading: str
    rows: Sequence[Sequence[object]] = ()
    align: str = ""
    lines: Sequence[str] = ()


def sections_of(model: Model) -> list[Section]:
    """Those that have anything to say, in order."""
    outliers = "Outliers (left out of the fit as gross errors, but not out of the scores)"
    suspects = "Suspects (far from the formula, and kept; --outliers drop leaves them out)"
    size = count_of(model.n_weights, "weight")
    found = [
        Section(f"Model of {size}", lines=[*formula_lines(model), describe_output(model)]),
        _constants(model),
        Section("What was given", lines=notes(model)),
        Section("Guards", lines=guard_lines(model)),
        _columns(model),
        _scores(model),
        _recalls(model),
        Section(outliers, lines=_name_rows(stored(model, "outliers", list))),
        Section(suspects, lines=_name_rows(stored(model, "suspects", list))),
        _verdict(model),
    ]
    return [section for section in found if section.rows or section.lines]


def describe_output(model: Model) -> str:
    if len(model.classes) == 2:
        first, second = model.classes
        return f"The class is {second!r} where the logit is above 0, and {first!r} elsewhere."
    if model.classes:
        return "The class is the one with the largest logit."
    noise, statement = _NOISES.get(model.loss.name), model.statement
    if statement and "p_value" in statement.statistics:
        noise = "the error bars give it"
    elif noise and statement and statement.left:
        noise += ", on the scale of the template's left side"
    return f"Fitted by {model.loss} loss{f', which takes the noise as {noise}' if noise else ''}."


def _constants(model: Model) -> Section:
    """A long formula is not written again with names: each constant has its term beside it."""
    if not (model.statement and model.constants):
        return Section("Constants")
    rows = [("", "value", "standard error"), *((c.name, *c.texts()) for c in model.constants)]
    if model.statement.searched and (terms := terms_of_constants(model)):
        beside = [(*row, term) for row, term in zip(rows, ["in", *terms], strict=True)]
        return Section("Constants", beside, "<>><", [model.statement.caveat])
    return Section("Constants", rows, "<>>", [*named_lines(model), model.statement.caveat])


def named_lines(model: Model) -> list[str]:
    sides = zip(model.output_names, model.statement.formulas if model.statement else (), strict=False)
    return [f"{printable(name)} = {side}" for name, side in sides]


def describe_columns(model: Model) -> dict[str, str]:
    """How each column was read, in the table's order."""
    target = "the target" + f", as classes {listed(list(map(repr, model.classes)))}" * bool(model.classes)
    lines = dict.fromkeys(map(str, stored(model, "targets", list)), target) | describe_inputs(model)
    lines |= {name: f"left out: {holds}" for name, holds in stored(model, "left_out", dict).items()}
    order = [name for name in map(str, stored(model, "columns", list)) if name in lines]
    return {name: lines[name] for name in [*order, *lines]}


def _columns(model: Model) -> Section:
    lines, used = describe_columns(model), set(model.used_columns)
    idle = set(model.columns) - used if len(lines) > _MOST_COLUMNS else set()
    rows = [("*" * (name in used), repr(name), printable(lines[name])) for name in lines if name not in idle]
    more = [f"and {count_of(len(idle), 'more input')}, which --json describes"] if idle else []
    return Section("Columns (* in the formula)", rows, "<<<", more)


def _baseline(model: Model) -> str:
    return "logistic regression" if model.classes else "linear regression"


def _scores(model: Model) -> Section:
    headings = {key: HEADINGS[key] for key in (["log_loss", "accuracy"] if model.classes else ["mse", "r2"])}
    if "loss" in stored(model, "train", dict):
        headings["loss"] = model.loss.label
    scored = "this search" if stored(model, "split", dict) else "this model"  # a split has its own searches
    labels = "this model, training", f"{scored}, held out", f"{_baseline(model)}, held out"
    found = ([_score_text(model, part, key) for key in headings] for part in PARTS)
    rows = [[label, *row] for label, row in zip(labels, found, strict=True) if set(row) != {None}]
    table = rows and [["", *headings.values()], *rows]
    return Section(f"Scores ({_describe_split(model)})", table, "<" + ">" * len(headings), [*_caveats(model)])


def _caveats(model: Model) -> Iterator[str]:
    for part, name in ("test", "The formula"), ("baseline", _baseline(model).capitalize()):
        if undefined := stored(model, part, dict).get("undefined"):
            how = "which are scored as a constant" if stored(model, "verdict", dict) else "which are left out"
            yield f"{name} was undefined in {undefined!r} of the held-out rows, {how}."
    if hurried := stored(model, "hurried", int):
        yield f"Time ran out in {hurried} of the held-out searches; --generations gives each the same budget."
    if (likeness := stored(model, "serial_correlation", float)) > _ALIKE:
        yield f"Neighbouring rows have like errors (r = {likeness:.2f}), so standard errors are too small."
        if (split := stored(model, "split", dict)) and not split.get("by"):
            yield "The score is for rows among these. Dates or --group give one for later rows or new groups."


def _score_text(model: Model, part: str, key: str) -> str | float | None:
    """A score with its standard error, to the digits that this leaves it."""
    value, error = stored_score(model, part, key), stored_score(model, part, f"{key}_error")
    if not (value and error and 0 < error < math.inf and math.isfinite(value)):
        return value
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return " ± ".join(Constant(key, value, error, min(max(digits, 1), 6)).texts())


def _verdict(model: Model) -> Section:
    """How the held-out loss compares with the baseline's, and with a constant's unless it beats that."""
    found, lines = stored(model, "verdict", dict), []
    key = "loss" if "loss" in stored(model, "test", dict) else "log_loss" if model.classes else "mse"
    for rival, name in ("baseline", _baseline(model)), ("constant", "a constant"):
        verdict = str(found.get(rival))
        if verdict in _VERDICTS and (rival, verdict) != ("constant", "better"):
            ours, theirs = (format_cell(_score_text(model, part, key)) for part in ("test", rival))
            figures = f"{HEADINGS.get(key, model.loss.label)} {ours} against {theirs}"
            lines.append(f"On held-out rows this search {_VERDICTS[verdict].format(name)}: {figures}.")
    if lines and found.get("constant") != "better":
        lines.append("So the held-out rows do not show that the formula predicts anything.")
    return Section(VERDICT, lines=lines)


def _describe_split(model: Model) -> str:
    split, tested = stored(model, "split", dict), f"{stored(model, 'test_rows', int):,}"
    learnt = count_of(stored(model, "train_rows", int), "training row")
    if split.get("method") == "later rows":
        return f"{learnt}; a second search held out the latest {tested} by {split.get('by')!r}"
    whole = f", in whole groups of {split['by']!r}" if split.get("by") else ""
    if split.get("method") == "folds":
        return f"{learnt}; the search was cross-validated in {split.get('folds')!r} folds{whole}"
    return f"{learnt}; a second search held out {tested}{whole}" if split else f"{learnt}, {tested} held out"


def _recalls(model: Model) -> Section:
    names = zip(PARTS, ("training", "held out", _baseline(model)), strict=True)
    recalls = {name: shares for part, name in names if (shares := stored_recall(model, part))}
    rows = zip(map(repr, model.classes), *recalls.values(), strict=True)
    heading = "Recall (the share of each class's rows that is predicted as that class)"
    return Section(heading, [["", *recalls], *rows] if recalls else [], "<" + ">" * len(recalls))


def _name_rows(rows: Sequence[object]) -> list[str]:
    return [f"{count_of(len(rows), 'row')}: {listed(list(map(repr, rows)), 50)}"] if rows else []


def stored_score(model: Model, part: str, key: str) -> float | None:
    value = stored(model, part, dict).get(key)
    return value if isinstance(value, float) else None


def stored_recall(model: Model, part: str) -> Sequence[float | None] | None:
    shares = stored(model, part, dict).get("recall")
    if not isinstance(shares, list) or len(shares) != len(model.classes):
        return None
    return [share if isinstance(share, float) else None for share in shares]
