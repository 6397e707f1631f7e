"""A model as an ONNX graph in float64, with one input for each column that it uses."""

import math
import re
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ntdeap.errors import NtdeapError
from ntdeap.export.symbolic import spell
from ntdeap.export.walk import Exportable, Notation, as_model, class_logits, guarded
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import DOTTED_I, NO_BREAK_SPACES, SPACES, InputRule

OPSET, IR_VERSION = 20, 9  # the first with RegexFullMatch
_OPERATORS = {"*": "Mul", "/": "Div", "**": "Pow"}
_TESTS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
# onnxruntime has these only in float32, so they are built from those that it has in float64.
_COMPOSED = {
    "cos": "1 - 2*sin(x/2)**2",
    "tan": "sin(x)/cos(x)",
    "sinh": "tanh(x)*cosh(x)",
    "cosh": "(exp(x) + exp(-x))/2",
    "asinh": "Piecewise((x - x**3/6, Abs(x) < 1e-3), (sign(x)*log(Abs(x) + sqrt(x**2 + 1)), True))",
    "acosh": "log(x + sqrt(x - 1)*sqrt(x + 1))",
    "atanh": "log((1 + x)/(1 - x))/2",
    "asin": "2*atan(x/(1 + sqrt((1 - x)*(1 + x))))",
    "acos": "pi/2 - asin(x)",
    "erfc": "1 - erf(x)",
}


def to_onnx(source: Exportable) -> bytes:
    """The bytes of an ONNX file. It needs the package `onnx`.

    Each used column is an input of that name and of shape (rows,): float64 with NaN for a blank, or strings.
    A regression model has one such output for each of its own, NaN where a row has no prediction. A
    classifier has "label" and "probabilities".

    Args:
        source: A model, a front member or a tree.

    Example:
        >>> import onnxruntime
        >>> graph = ntdeap.export.to_onnx(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)))
        >>> onnxruntime.InferenceSession(graph).run(None, {"x0": np.array([4.0])})
        [array([10.])]
    """
    try:
        import onnx
    except ImportError:
        raise NtdeapError("the ONNX export needs the package onnx: pip install onnx") from None
    model = as_model(source)
    if not model.used_columns and not model.columns:
        raise NtdeapError("an ONNX graph needs a column to tell the number of rows, and the tree reads none")
    graph, helper = _Graph(model, onnx), onnx.helper
    results = graph.classify() if model.classes else graph.regress()
    built = helper.make_graph(graph.nodes, "neural_tree", graph.inputs, results, graph.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    proto = helper.make_model(built, opset_imports=opsets, ir_version=IR_VERSION, producer_name="ntdeap")
    return proto.SerializeToString()


class _Graph(Notation):
    """A value is the name of a tensor. Those of the inputs and the outputs are taken first."""

    def __init__(self, model: Model, onnx: Any) -> None:
        self.model, self.onnx, self.types = model, onnx, onnx.TensorProto
        self.nodes, self.constants, self.taken = list[Any](), list[Any](), set[str]()
        # A constant still has a value a row.
        rules = {model.rules[k].column: model.rules[k] for k in model.used_inputs or [0]}
        self.names = {column: self.fresh(rule.title) for column, rule in rules.items()}
        results = ("label", "probabilities") if model.classes else model.output_names
        self.results = list(map(self.fresh, results))
        self.inputs = [self.declared(self.names[c], rule.level is not None) for c, rule in rules.items()]
        cells = {k: self.cell(model.rules[k]) for k in model.used_inputs}
        self.values = {k: self.clip(cell, model.input_bounds, k) for k, cell in cells.items()}

    def fresh(self, name: str) -> str:
        while name in self.taken or not name:
            name += "_"
        self.taken.add(name)
        return name

    def declared(self, name: str, is_text: bool, *widths: int) -> Any:
        kind = self.types.STRING if is_text else self.types.DOUBLE
        return self.onnx.helper.make_tensor_value_info(name, kind, ["rows", *widths])

    def node(self, operator: str, *operands: str, result: str = "", **attributes: Any) -> str:
        result = result or self.fresh(f"t{len(self.nodes)}")
        self.nodes.append(self.onnx.helper.make_node(operator, operands, [result], **attributes))
        return result

    def constant(self, array: Any) -> str:
        name = self.fresh(f"c{len(self.constants)}")
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def cell(self, rule: InputRule) -> str:
        column = self.names[rule.column]
        if rule.level is not None:
            spellings = "|".join(map(re.escape, rule.stored_spellings))
            spellings = spellings.replace(r"\ ", f"[ {NO_BREAK_SPACES}]")
            if not rule.match_case:
                spellings = "(?i)" + spellings.replace(DOTTED_I.lower(), f"(?:{DOTTED_I.lower()}|{DOTTED_I})")
            matches = self.node("RegexFullMatch", column, pattern=f"[{SPACES}]*(?:{spellings})[{SPACES}]*")
            return self.node("Cast", matches, to=self.types.DOUBLE)
        for mark in rule.blank_numbers:
            column = self.unless(self.node("Equal", column, self.number(mark)), column)
        value = self.finite(column)
        value = self.subtract(value, value) if rule.flags_blank else value
        if rule.fill is None:
            return value
        return self.node("Where", self.node("IsNaN", column), self.number(rule.fill), value)

    def unless(self, condition: str, value: str, result: str = "") -> str:
        """The value, or NaN where the condition holds."""
        return self.node("Where", condition, self.number(math.nan), value, result=result)

    def finite(self, value: str) -> str:
        return self.unless(self.node("IsInf", value), value)

    def by_row(self, value: str, result: str = "") -> str:
        return self.node("Expand", self.finite(value), self.node("Shape", self.inputs[0].name), result=result)

    def regress(self) -> list[Any]:
        outputs = map(self.by_row, guarded(self.model, self), self.results)
        return [self.declared(name, False) for name in outputs]

    def classify(self) -> list[Any]:
        classes, (label, probabilities) = self.model.classes, self.results
        logits, axis = list(map(self.by_row, class_logits(self.model, self))), self.constant([np.int64(1)])
        table = self.node("Concat", *(self.node("Unsqueeze", logit, axis) for logit in logits), axis=1)
        is_text = any(isinstance(label, str) for label in classes)
        labels = np.array([*map(str, classes), ""], object) if is_text else np.array([*classes, math.nan])
        undefined = self.node("IsNaN", self.sum(logits))
        winners = self.node("ArgMax", table, axis=1, keepdims=0)
        picks = self.node("Where", undefined, self.constant(np.int64(len(classes))), winners)
        self.node("Gather", self.constant(labels), picks, result=label)
        undefined_rows = self.node("Unsqueeze", undefined, axis)
        self.unless(undefined_rows, self.node("Softmax", table, axis=1), probabilities)
        return [self.declared(label, is_text), self.declared(probabilities, False, len(classes))]

    def input(self, index: int) -> str:
        return self.values[index]

    def number(self, value: float, fitted: bool = False) -> str:
        return self.constant(np.float64(value))

    def sum(self, terms: Sequence[str]) -> str:
        return reduce(partial(self.node, "Add"), terms)

    def negate(self, value: str) -> str:
        return self.node("Neg", value)

    def operate(self, operator: str, left: str, right: str) -> str:
        return self.node(_OPERATORS[operator], left, right)

    def call(self, name: str, *arguments: str) -> str:
        if name in ("Max", "Min"):
            return self.extreme(name, *arguments)
        (x,) = arguments
        if name in _COMPOSED:
            return spell(_COMPOSED[name], x, self)
        if name not in ("atan", "erf"):
            return self.node(name.capitalize(), x)
        single = self.node(name.capitalize(), self.node("Cast", x, to=self.types.FLOAT))
        rough = self.node("Cast", single, to=self.types.DOUBLE)
        if name == "erf":
            return rough
        # The tangent of the float32 angle's error is that error, to float64's precision.
        sine, cosine = self.call("sin", rough), self.call("cos", rough)
        rise = self.subtract(self.operate("*", x, cosine), sine)
        return self.sum([rough, self.operate("/", rise, self.sum([cosine, self.operate("*", x, sine)]))])

    def choose(self, left: str, test: str, right: str, then: str, otherwise: str) -> str:
        chosen = self.node("Where", self.node(_TESTS[test], left, right), then, otherwise)
        return self.unless(self.node("Or", self.node("IsNaN", left), self.node("IsNaN", right)), chosen)
