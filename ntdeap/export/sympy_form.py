"""A model as a sympy expression."""

import re
from collections.abc import Sequence
from typing import Any

import sympy

from ntdeap.core.registry import load_activation
from ntdeap.errors import NtdeapError
from ntdeap.export.textbook.exact import small_fraction
from ntdeap.export.textbook.printed import Printed
from ntdeap.export.walk import Exportable, Notation, as_model, guarded
from ntdeap.model.fitted import Model
from ntdeap.trees import Node, Unit, fold

MAX_DEPTH = 30  # sympy recurses through a dozen calls for each level
MAX_SIZE = 50_000


def to_sympy(source: Exportable, guards: bool = False) -> Any:
    """The expression of a tree, a front member or a model, or a list of them for several outputs.

    Its symbols are named as the inputs. Fitted numbers are floats, and simple fixed ones are exact.

    Args:
        source: A model, a front member or a tree.
        guards: Whether to clip inputs and outputs as `predict` does.

    Example:
        >>> ntdeap.to_sympy(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))).diff()
        2.50000000000000
    """
    model = as_model(source)
    _check_size(model)
    notation = _Sympy(model, guards)
    outputs = Printed(model).write(notation)
    if guards and not model.states_bounds:
        outputs = guarded(model, notation, outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def _check_size(model: Model) -> None:
    def visit(node: Node, children: list[tuple[int, int]]) -> tuple[int, int]:
        depth, size = max((d for d, _ in children), default=0), 1 + sum(s for _, s in children)
        if not isinstance(node, Unit) or (node.kind, node.activation) == ("sigma", "identity"):
            return depth, size
        mentions = re.findall(r"\bx\b", load_activation(node.activation).symbolic)
        return depth + 1, min(size * max(len(mentions), 1), MAX_SIZE + 1)

    depth, size = fold(model.tree, visit)
    advice = "the formula, LaTeX, Python and C exports have no such limit"
    if depth > MAX_DEPTH:
        raise NtdeapError(f"the tree has a depth of {depth}, and sympy takes at most {MAX_DEPTH}; {advice}")
    if size > MAX_SIZE:
        raise NtdeapError(f"written out at its full depth, the tree has over {MAX_SIZE:,} nodes; {advice}")


class _Sympy(Notation):
    def __init__(self, model: Model, guards: bool) -> None:
        self.names, self.bounds = model.input_names, model.input_bounds if guards else None

    def input(self, index: int) -> Any:
        return self.clip(sympy.Symbol(self.names[index]), self.bounds, index)

    def number(self, value: float, fitted: bool = False) -> Any:
        if value == int(value) and abs(value) < 1e6:
            return sympy.Integer(int(value))
        if not fitted and (fraction := small_fraction(value)):
            return sympy.Rational(fraction.numerator, fraction.denominator)
        # `lambdify` prints a float to its own precision, and 15 digits do not always hold it.
        return sympy.Float(value, 15 if float(f"{value:.15g}") == value else 17)

    def pi(self) -> Any:
        return sympy.pi

    def sum(self, terms: Sequence[Any]) -> Any:
        return sympy.Add(*terms)

    def negate(self, value: Any) -> Any:
        if value.is_Mul and value.args[0].is_Number:
            return self.operate("*", -value.args[0], sympy.Mul(*value.args[1:]))
        return -value

    def operate(self, operator: str, left: Any, right: Any) -> Any:
        if operator != "*":
            return left / right if operator == "/" else left**right
        # sympy would multiply out `weight * (x - centre)`, which loses the digits that centring keeps.
        return sympy.Mul(left, right, evaluate=not (left.is_Float and right.is_Add))

    def call(self, name: str, *arguments: Any) -> Any:
        return getattr(sympy, name)(*arguments, evaluate=False)

    def choose(self, left: Any, test: str, right: Any, then: Any, otherwise: Any) -> Any:
        if not (then.is_number and otherwise.is_number):
            return sympy.Piecewise((then, sympy.Rel(left, right, test)), (otherwise, True))
        # sympy multiplies out a Piecewise or a Heaviside within a condition, and `lambdify` then fails.
        side = self.call("sign", left - right if ">" in test else right - left)
        holds = self.call("sign", 2 * side + (1 if "=" in test else -1))
        return (then + otherwise) / 2 + (then - otherwise) / 2 * holds
