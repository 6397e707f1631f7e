"""What the report of a model says, apart from how it is laid out."""

import itertools
import math
from collections.abc import Iterator, Sequence

from ntdeap.cli.output import Section, format_cell
from ntdeap.errors import count_of
from ntdeap.export import guard_lines
from ntdeap.export.text import printable, terms_of_constants
from ntdeap.files.json_checks import LIST, checked
from ntdeap.knowledge.report import COMPARED, comparison_of, describe_error_bars, notes, stored_keys
from ntdeap.model.estimates import Constant, plain_number, told_apart
from ntdeap.model.fitted import Model
from ntdeap.model.groups import Groups
from ntdeap.model.reading import describe_inputs, stored
from ntdeap.model.rivalry import stored_rivals
from ntdeap.model.statement import Statement
from ntdeap.tables.remarks import listed
from ntdeap.uncertainty.derived import derived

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
_MOST_COLUMNS = 30  # beyond this, the inputs that the formula does not use are only counted
_MOST_PAIRS, _MOST_LEVELS, _MOST_RIVALS = 10, 100, 8
_CORRELATED, _UNLIKELY = 0.5, 0.001  # weaker correlations are not listed, nor are less probable forms
_GOODNESS = {"chi2": "χ²", "dof": "degrees of freedom", "aic": "AIC", "bic": "BIC"}


def sections_of(model: Model, quantities: Sequence[str] = ()) -> list[Section]:
    """Those that have anything to say, in order."""
    outliers = "Outliers (left out of the fit as gross errors, but not out of the scores)"
    suspects = "Suspects (far from the formula, and kept; --outliers drop leaves them out)"
    found = [
        Section(f"Model of {count_of(model.n_weights, 'weight')}", lines=[*_legend(model)], formula="values"),
        *(_of_the_constants(model, model.statement, quantities) if model.statement else ()),
        Section("What was given", lines=notes(model)),
        Section("Guards", lines=[] if model.states_bounds else guard_lines(model)),
        _columns(model),
        _scores(model),
        _recalls(model),
        Section(outliers, lines=_name_rows(stored(model, "outliers", list))),
        Section(suspects, lines=_name_rows(stored(model, "suspects", list))),
        _verdict(model),
    ]
    return list(filter(None, found))


def _legend(model: Model) -> Iterator[str]:
    """What it takes to read the formula."""
    if levels := [model.input_names[k] for k in model.used_inputs if model.rules[k].level is not None]:
        yield f"A name such as {printable(min(levels, key=len))} is 1 in the rows where that holds, else 0."
    if len(model.classes) == 2:
        yield "The class is {1!r} where the logit is above 0, and {0!r} elsewhere.".format(*model.classes)
    elif model.classes:
        yield "The class is the one with the largest logit."
    else:
        noise, statement = _NOISES.get(model.loss.name), model.statement
        if statement and "p_value" in statement.statistics:
            noise = "the error bars give it"
        elif noise and statement and statement.left:
            noise += ", on the scale of the template's left side"
        yield f"Fitted by {model.loss} loss{f', which takes the noise as {noise}' if noise else ''}."


def _of_the_constants(model: Model, statement: Statement, quantities: Sequence[str]) -> Iterator[Section]:
    """A long formula is not written again with names: each constant has its term beside it."""
    rows = [("", "value", "standard error"), *((c.name, *c.texts()) for c in model.constants)]
    if statement.searched and (terms := terms_of_constants(model)):
        beside = [(*row, term) for row, term in zip(rows, ["in", *terms], strict=True)]
        yield Section("Constants", beside, "<>><", [statement.caveat])
    elif model.constants:
        yield Section("Constants", rows, "<>>", [statement.caveat], formula="names")
    if model.units:
        yield _units(model)
    yield _rivals(model)
    if statement.groups:
        yield _experiments(statement, statement.groups)
    found = [(printable(c.name), _cell(c)) for text in quantities for c in derived(statement, text)]
    yield Section("Derived quantities", found, "<>", bare=True)
    if "error" in stored_keys(model) or "p_value" in statement.statistics:
        yield _goodness(model, statement)
        spans = [(printable(name), *ends) for name, ends in statement.profiles.items()]
        yield Section("Lopsided errors (95% profile intervals)", [("", "from", "to"), *spans], "<>>")
        yield from (_correlations(statement), _compared(model))


def _cell(constant: Constant) -> str:
    return " ± ".join(constant.texts()) if math.isfinite(constant.value) else "undefined"


def _units(model: Model) -> Section:
    units = model.units
    rows = [(c.name, _cell(c), printable(units.get(c.name.partition("[")[0], ""))) for c in model.constants]
    columns = *model.output_names, *model.used_columns
    rows += [(printable(name), "", printable(units.get(name, "?"))) for name in columns]
    faults = checked(model.sections["units"].get("faults", []), LIST, "the units' faults")
    causes = (printable(str(fault).partition(";")[0]) for fault in faults[:3])
    lines = [f"The formula holds only in these units: {cause}." for cause in causes]
    return Section("Units", rows, "<><", lines, bare=True)


def _experiments(statement: Statement, groups: Groups) -> Section:
    own, levels = [statement.constants[k] for k in groups.own], statement.by_group
    rows = [(printable(groups.column), *(c.name.partition("[")[0] for c in own))]
    rows += [(printable(level), *map(_cell, row)) for level, row in list(levels.items())[:_MOST_LEVELS]]
    lines = [f"and {len(levels) - _MOST_LEVELS:,} more, which --json lists"] * (len(levels) > _MOST_LEVELS)
    lines.append("A new level gets the median, and the scatter between the levels as its error.")
    rows.append(("(new)", *map(_cell, own)))
    return Section("Constants by experiment", rows, "<" + ">" * len(own), lines)


def _goodness(model: Model, statement: Statement) -> Section:
    found = statement.statistics
    total = "residual sum of squares" if model.loss.name == "squared" else "deviance"
    total = total if "aic" in found else "summed loss"
    names = _GOODNESS if "p_value" in found else _GOODNESS | {"chi2": total}
    rows = [(name, format_cell(found[key], 7)) for key, name in names.items() if key in found]
    return Section("Goodness of fit", rows, "<>", describe_error_bars(model), bare=True)


def _correlations(statement: Statement) -> Section:
    matrix, names = statement.correlations, [constant.name for constant in statement.constants]
    pairs = itertools.combinations(range(len(names)), 2)
    strong = [pair for pair in pairs if abs(matrix[pair]) >= _CORRELATED]
    strong.sort(key=lambda pair: -abs(matrix[pair]))
    rows = [(names[a], names[b], f"{matrix[a, b]:.4f}") for a, b in strong[:_MOST_PAIRS]]
    return Section("Strongest correlations", rows, "<<>", bare=True)


def _compared(model: Model) -> Section:
    rows: list[tuple[str, ...]] = [("χ²", "freedom", "AIC", "BIC", "weight", "template")]
    for row in comparison_of(model):
        cells = (format_cell(row.get(key), 2 if key == "weight" else 6) for key in COMPARED)
        rows.append((*cells, printable(row["template"])))
    lines = ["The first is the model. A weight is that template's share of the evidence, by AIC."]
    return Section("Templates compared", rows, ">>>>><", lines if rows[1:] else ())


def _rivals(model: Model) -> Section:
    (forms, partings), rows = stored_rivals(model.sections), [("probability", "weights", "formula")]
    shown = [form for form in forms[:_MOST_RIVALS] if form["chosen"] or form["probability"] >= _UNLIKELY]
    for form in shown:
        text = printable(form["formula"]) + "  (chosen)" * form["chosen"]
        rows.append((f"{form['probability']:.1%}", form["n_weights"], text))
    lines = [f"--json lists {count_of(len(forms) - len(shown), 'more form')}."] * (forms != shown)
    for name, at, low, high in map(dict.values, partings):
        place, (least, most) = f"{printable(name)} = {format_cell(at, 3)}", told_apart(low, high, 3)
        lines.append(f"They part at {place}, predicting from {least} to {most}: measure there.")
    return Section("Forms that the rows allow", rows, ">><", lines)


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
    more = f"and {count_of(len(idle), 'more input')} outside the formula, which --json describes"
    return Section("Columns (* in the formula)", rows, "<<<", [more] if idle else [])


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
    heading, align = f"Scores ({_describe_split(model)})", "<" + ">" * len(headings)
    return Section(heading, [["", *headings.values()], *rows], align, [*_caveats(model)])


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
        return round(value, 12) if value and key == "r2" else value  # a constant's is 0 but for rounding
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
    return Section(VERDICT, lines=lines and [*_in_plain_words(model), *lines])


def _in_plain_words(model: Model) -> Iterator[str]:
    opening = "On rows that it had not seen, the search"
    right, share, error = (stored_score(model, "test", key) for key in ("accuracy", "r2", "mse"))
    if right is not None:
        yield f"{opening} named the right class for {right:.1%}."
    elif share is not None and error is not None:
        percent = "none" if share < 0.001 else "over 99.9%" if share > 0.999 else f"{share:.1%}"
        miss = f", and typically missed by {plain_number(abs(error) ** 0.5, 3)} (root mean square)"
        yield f"{opening} explained {percent} of the variance{miss * (len(model.output_names) == 1)}."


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
