"""The stored form of inputs and units, in model files and in checkpoints.

It follows the nodes' constructors: each argument is stored under its name, and must have its annotated type.
"""

import inspect
from collections.abc import Container, Sequence
from functools import cache
from typing import Any

from ntdeap.core.registry import load_activation
from ntdeap.errors import NtdeapError, require_count
from ntdeap.files.json_checks import FLAG, LIST, NUMBER, OBJECT, TEXT, WHOLE, Kinds, checked, fields, within
from ntdeap.trees import Input, Unit

# Any other field is left out at its default, and has that default where it is absent.
_ALWAYS = {
    Input: ("index", "weight", "centre", "scale", "free_weight"),
    Unit: ("kind", "arity", "activation", "weight", "bias", "free_weight", "free_bias"),
}
_ROW_TAGS = {Input: "input", Unit: "unit"}
_KINDS = {int: WHOLE, float: NUMBER, bool: FLAG}
LONGEST_NAME = 200  # the search for close matches should not have to read a longer one


@cache
def _schema(node_type: Any) -> tuple[dict[str, Kinds], dict[str, Any]]:
    """The kinds of its fields, and the defaults of those that may be left out."""
    arguments = dict(inspect.signature(node_type).parameters)
    arguments.pop("name", None)  # an input's name is its column's
    kinds = {key: _KINDS.get(argument.annotation, TEXT) for key, argument in arguments.items()}
    return kinds, {key: arguments[key].default for key in kinds if key not in _ALWAYS[node_type]}


def _fields_of(node: Input | Unit) -> tuple[dict[str, Any], dict[str, Any]]:
    """The usual fields, and those of the others that are not at their defaults."""
    node_type: Any = type(node)
    defaults = _schema(node_type)[1].items()
    others = {key: value for key, default in defaults if (value := getattr(node, key)) != default}
    return {key: getattr(node, key) for key in _ALWAYS[node_type]}, others


def node_to_json(node: Input | Unit) -> dict[str, Any]:
    """An object with the node's fields by name."""
    usual, others = _fields_of(node)
    return {"kind": "input"} | usual | others


def node_from_json(entry: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node. Its activation must be a plugin's, or one of `activations`."""
    node_type = Input if fields(entry, {"kind": TEXT})["kind"] == "input" else Unit
    return _build(node_type, entry, input_names, activations)


def node_to_row(node: Input | Unit) -> list[Any]:
    """The short form: "input" or "unit", the usual fields in order, and then any others as an object."""
    usual, others = _fields_of(node)
    return [_ROW_TAGS[type(node)], *usual.values(), *([others] if others else [])]


def node_from_row(row: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node from its short form. See `node_from_json`."""
    for node_type, keys in _ALWAYS.items():
        if checked(row, LIST, "a node")[:1] == [_ROW_TAGS[node_type]] and len(row) - len(keys) in (1, 2):
            optional = checked(row[-1], OBJECT, "a node's last item") if len(row) - len(keys) == 2 else {}
            entry = optional | dict(zip(keys, row[1:], strict=False))
            return _build(node_type, entry, input_names, activations)
    raise NtdeapError('a node must be "input" or "unit" and then its fields')


def _build(
    node_type: Any, entry: Any, input_names: Sequence[str], activations: Container[str]
) -> Input | Unit:
    kinds, defaults = _schema(node_type)
    arguments = fields(defaults | entry, kinds)
    arguments |= {key: value[:LONGEST_NAME] for key, value in arguments.items() if isinstance(value, str)}
    if node_type is Input:
        require_count("index", arguments["index"], 0, len(input_names) - 1)
        return Input(name=input_names[arguments["index"]], **arguments)
    if (activation := arguments["activation"]) not in activations:
        with within(f"the model needs the activation plugin {activation!r}"):
            load_activation(activation)
    return Unit(**arguments)
