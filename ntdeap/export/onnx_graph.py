"""A model as an ONNX graph in float64, with one input for each column that it uses."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ntdeap.errors import NtdeapError
from ntdeap.export.symbolic import spell
from ntdeap.export.walk import (
    Exportable,
    Notation,
    as_model,
    blank_numbers,
    class_logits,
    expressions,
    guarded,
)
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import DOTTED_I, InputRule

OPSET, IR_VERSION = 20, 9  # the first with RegexFullMatch
_OPERATORS = {"*": "Mul", "/": "Div", "**": "Pow"}
_TESTS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
_SPACES = r"[\s\v\x{1c}-\x{1f}\x{85}\pZ]*"  # what `str.strip` removes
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
    graph = _Graph(model, onnx)
    if model.classes:
        graph.classify(class_logits(model, graph))
    else:
        outputs = guarded(model, graph, expressions(model, graph))
        for name, output in zip(model.output_names, outputs, strict=True):
            graph.output(name, graph.by_row(output), onnx.TensorProto.DOUBLE)
    built = onnx.helper.make_graph(graph.nodes, "neural_tree", graph.inputs, graph.outputs, graph.constants)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    proto = onnx.helper.make_model(built, opset_imports=opsets, ir_version=IR_VERSION, producer_name="ntdeap")
    return proto.SerializeToString()


class _Graph(Notation):
    """A value is the name of a tensor."""

    def __init__(self, model: Model, onnx: Any) -> None:
        self.model, self.onnx, self.types = model, onnx, onnx.TensorProto
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.taken: set[str] = set()
        rules = [model.rules[k] for k in model.used_inputs or [0]]  # a constant still has a value a row
        self.columns = {rule.column: rule for rule in rules}
        self.names = {
            column: self.fresh(rule.header or column or "_") for column, rule in self.columns.items()
        }
        results = ("label", "probabilities") if model.classes else model.output_names
        self.reserved = {name: self.fresh(name or "_") for name in results}
        for column, rule in self.columns.items():
            kind = self.types.DOUBLE if rule.level is None else self.types.STRING
            self.inputs.append(onnx.helper.make_tensor_value_info(self.names[column], kind, ["rows"]))
        self.values = {
            k: self.clip(self.cell(model.rules[k]), model.input_bounds, k) for k in model.used_inputs
        }

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def node(self, operator: str, *operands: str, **attributes: Any) -> str:
        result = self.fresh(f"t{len(self.nodes)}")
        self.nodes.append(self.onnx.helper.make_node(operator, operands, [result], **attributes))
        return result

    def constant(self, array: Any) -> str:
        name = self.fresh(f"c{len(self.constants)}")
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def output(self, name: str, value: str, kind: int, *widths: int) -> None:
        name = self.reserved[name]
        self.nodes.append(self.onnx.helper.make_node("Identity", [value], [name]))
        self.outputs.append(self.onnx.helper.make_tensor_value_info(name, kind, ["rows", *widths]))

    def cell(self, rule: InputRule) -> str:
        column = self.names[rule.column]
        if rule.level is not None:
            spellings = "|".join(map(_escaped, rule.stored_spellings))
            spellings = spellings.replace(_escaped(" "), r"[ \x{a0}\x{202f}]")
            if not rule.match_case:
                dotted = _escaped(DOTTED_I.lower())
                spellings = spellings.replace(dotted, f"(?:{dotted}|{DOTTED_I})")
            pattern = f"{_SPACES}(?{'' if rule.match_case else 'i'}:{spellings}){_SPACES}"
            matches = self.node("RegexFullMatch", column, pattern=pattern)
            return self.node("Cast", matches, to=self.types.DOUBLE)
        for mark in blank_numbers(rule):
            is_mark = self.node("Equal", column, self.number(mark))
            column = self.node("Where", is_mark, self.number(math.nan), column)
        value = self.finite(column)
        value = self.subtract(value, value) if rule.flags_blank else value
        if rule.fill is None:
            return value
        return self.node("Where", self.node("IsNaN", column), self.number(rule.fill), value)

    def finite(self, value: str) -> str:
        """NaN in place of an infinity."""
        tame = self.node("Less", self.call("Abs", value), self.number(math.inf))
        return self.node("Where", tame, value, self.number(math.nan))

    def by_row(self, value: str) -> str:
        return self.node("Expand", self.finite(value), self.node("Shape", self.inputs[0].name))

    def classify(self, logits: Sequence[str]) -> None:
        logits, axis = [self.by_row(logit) for logit in logits], self.constant(np.array([1], np.int64))
        table = self.node("Concat", *(self.node("Unsqueeze", logit, axis) for logit in logits), axis=1)
        classes = self.model.classes
        is_text = any(isinstance(label, str) for label in classes)
        labels = np.array([*map(str, classes), ""], object) if is_text else np.array([*classes, math.nan])
        undefined = self.node("IsNaN", self.sum(logits))
        winners = self.node("ArgMax", table, axis=1, keepdims=0)
        picks = self.node("Where", undefined, self.constant(np.int64(len(classes))), winners)
        kind = self.types.STRING if is_text else self.types.DOUBLE
        self.output("label", self.node("Gather", self.constant(labels), picks), kind)
        shares = self.node("Softmax", table, axis=1)
        shares = self.node("Where", self.node("Unsqueeze", undefined, axis), self.number(math.nan), shares)
        self.output("probabilities", shares, self.types.DOUBLE, len(classes))

    def input(self, index: int) -> str:
        return self.values[index]

    def number(self, value: float, fitted: bool = False) -> str:
        return self.constant(np.float64(value))

    def sum(self, terms: Sequence[str]) -> str:
        return reduce(lambda left, right: self.node("Add", left, right), terms)

    def negate(self, value: str) -> str:
        return self.node("Neg", value)

    def operate(self, operator: str, left: str, right: str) -> str:
        return self.node(_OPERATORS[operator], left, right)

    def call(self, name: str, *arguments: str) -> str:
        if name in ("Max", "Min"):  # runtimes differ on what their own make of NaN
            left, right = arguments
            return self.choose(left, "<" if name == "Max" else ">", right, right, left)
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
        undefined = self.node("Or", self.node("IsNaN", left), self.node("IsNaN", right))
        return self.node("Where", undefined, self.number(math.nan), chosen)


def _escaped(text: str) -> str:
    """The text in RE2's syntax."""
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)
