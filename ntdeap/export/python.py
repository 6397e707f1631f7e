"""A model as a Python module that needs only the standard library."""

from ntdeap.export.infix import Text
from ntdeap.export.program import Program
from ntdeap.export.walk import Exportable, as_model
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import FLAGS, NUMBER_BLANKS, InputRule

_HEADER = '''"""A neural tree exported by ntdeap. A row is a dict of raw cells by column name."""

import math
'''
_NUMBER = '''
def cell_of(row, column):
    """The row's cell under that name, or under the name as the training file spelt it."""
    return row[column if column in row else HEADERS.get(column, column)]


def text_of(cell):
    """A cell's text with one kind of space, and none outside; "" for None, NaN and pandas' missing values."""
    text = str(cell).replace("\\xa0", " ").replace("\\u202f", " ").strip()
    return "" if not isinstance(cell, str) and text in ("None", "nan", "<NA>", "NaT") else text


def number(row, column, fill=None, marks=(), flags_blank=False):
    """A cell's number, or `fill` for a blank, of which `marks` are further texts and numbers."""
    cell = cell_of(row, column)
    text = text_of(cell).lower()
    try:
        value = float(FLAGS.get(text, cell))
    except (TypeError, ValueError):
        value = math.nan
    if text in BLANKS or text in marks or value in marks:
        if fill is None:
            raise ValueError(f"column {column!r} is blank, and the model has no value to fill it with")
        return fill
    if not math.isfinite(value):
        raise ValueError(f"column {column!r} holds {cell!r}, which is not a finite number")
    return 0.0 if flags_blank else value
'''
_TOTAL = '''
def total(function):
    """The function, but NaN where it is undefined and infinite where it overflows."""

    def call(*arguments):
        try:
            return function(*arguments)
        except OverflowError:
            return math.inf if arguments[0] > 0 else math.nan
        except ValueError:
            return math.nan

    return call
'''
# At a pole these give an infinity, as floating point does, so that 1/(1 + 1/x) is 0 at 0.
_AT_POLES = {
    "divide": "lambda a, b: a / b if b else a * math.inf",
    "log": "lambda x: math.log(x) if x else -math.inf",
    "pow": "lambda x, p: math.pow(x, p) if x or p >= 0 else math.inf",
}
_OUTPUTS = '''
def outputs(row):
    """The value of each of OUTPUTS."""
{steps}    values = [{values}]
    return [value if math.isfinite(value) else math.nan for value in values]
'''
_PREDICT = '''
def predict(row):
    """The predicted value, or a list of several in the order of OUTPUTS; NaN where one is undefined."""
    return {values}
'''
_CLASSIFY = '''
def predict(row):
    """The likeliest of CLASSES; None where a logit is undefined."""
    logits = {logits}
    return None if any(map(math.isnan, logits)) else CLASSES[logits.index(max(logits))]


def predict_proba(row):
    """The probability of each of CLASSES."""
    logits = {logits}
    odds = [math.exp(logit - max(logits)) for logit in logits]
    return [share / sum(odds) for share in odds]
'''


class _Python(Program):
    nan = "math.nan"

    def __init__(self, model: Model) -> None:
        self.functions: dict[str, str] = {}  # those that can raise, to be defined by `total`
        super().__init__(model)

    def function(self, name: str) -> str:
        if name != "Abs":
            self.functions[name] = _AT_POLES.get(name, f"math.{name}")
        return name.lower()

    def divide(self, left: Text, right: Text) -> Text:
        return super().divide(left, right) if right.value else self.call("divide", left, right)

    def conditional(self, condition: str, then: str, otherwise: str) -> str:
        return f"({then} if {condition} else {otherwise})"


def to_python(source: Exportable) -> str:
    """A Python module that imports only `math`.

    It defines `predict(row)`, and `predict_proba(row)` for a classifier.

    Args:
        source: A model, a front member or a tree.

    Example:
        >>> module = {}
        >>> exec(ntdeap.export.to_python(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))), module)
        >>> module["predict"]({"x0": 4})
        10.0
    """
    model = as_model(source)
    program, several = _Python(model), len(model.output_names) > 1
    constants = {
        "COLUMNS": model.used_columns,
        "OUTPUTS": model.output_names,
        "CLASSES": model.classes,
        "BLANKS": tuple(sorted(NUMBER_BLANKS)),
        "FLAGS": FLAGS,
        "HEADERS": {r.column: r.header for r in model.rules if r.header and r.column in model.used_columns},
    }
    parts = ["\n".join([_HEADER, *(f"{name} = {value!a}" for name, value in constants.items())]), _NUMBER]
    if program.functions:
        parts += [_TOTAL, "\n".join(f"{name} = total({code})" for name, code in program.functions.items())]
    inputs = [(f"x{index}", _cell(model.rules[index])) for index in model.used_inputs]
    steps = "".join(f"    {name} = {code}\n" for name, code in inputs + program.steps)
    parts.append(_OUTPUTS.format(steps=steps, values=", ".join(program.outputs)))
    if model.classes:
        parts.append(_CLASSIFY.format(logits="outputs(row)" if several else "[0.0, *outputs(row)]"))
    else:
        parts.append(_PREDICT.format(values="outputs(row)" if several else "outputs(row)[0]"))
    return "\n\n\n".join(part.strip() for part in parts) + "\n"


def _cell(rule: InputRule) -> str:
    if rule.level is not None:
        text = f"text_of(cell_of(row, {rule.column!a})){'' if rule.match_case else '.lower()'}"
        return f"float({text} in {rule.stored_spellings!a})"
    fill = "" if rule.fill is None else f", {float(rule.fill)!r}"
    marks = f", marks={(*rule.spellings, *rule.blank_numbers)!a}" if rule.spellings else ""
    return f"number(row, {rule.column!a}{fill}{marks}{', flags_blank=True' * rule.flags_blank})"
