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
_KINDS = {int: WHOLE, float: NUMBER, bool: FLAG}
LONGEST_NAME = 200  # the search for close matches should not have to read a longer one


@cache
def _schema(node_type: Any) -> tuple[dict[str, Kinds], dict[str, Any]]:
    """The kinds of its fields, and the defaults of those that may be left out."""
    arguments = dict(inspect.signature(node_type).parameters)
    arguments.pop("name", None)  # an input's name is its column's
    kinds = {key: _KINDS.get(argument.annotation, TEXT) for key, argument in arguments.items()}
    return kinds, {key: arguments[key].default for key in kinds if key not in _ALWAYS[node_type]}


def node_to_json(node: Input | Unit) -> dict[str, Any]:
    """An object with the node's usual fields by name, and then those others that have left their defaults."""
    node_type: Any = type(node)
    others = [key for key, default in _schema(node_type)[1].items() if getattr(node, key) != default]
    return {"kind": "input"} | {key: getattr(node, key) for key in (*_ALWAYS[node_type], *others)}


def node_from_json(entry: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node. Its activation must be a plugin's, or one of `activations`."""
    is_input = fields(entry, {"kind": TEXT})["kind"] == "input"
    kinds, defaults = _schema(Input if is_input else Unit)
    arguments = fields(defaults | entry, kinds)
    arguments |= {key: value[:LONGEST_NAME] for key, value in arguments.items() if isinstance(value, str)}
    if is_input:
        require_count("index", arguments["index"], 0, len(input_names) - 1)
        return Input(name=input_names[arguments["index"]], **arguments)
    if (activation := arguments["activation"]) not in activations:
        with within(f"the model needs the activation plugin {activation!r}"):
            load_activation(activation)
    return Unit(**arguments)


def node_to_row(node: Input | Unit) -> list[Any]:
    """The short form: "input" or "unit", the usual fields in order, and then any others as an object."""
    others = node_to_json(node)
    usual = [others.pop(key) for key in _ALWAYS[type(node)]]
    return [others.pop("kind", "unit"), *usual, *([others] if others else [])]


def node_from_row(row: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node from its short form. See `node_from_json`."""
    tag, *values = checked(row, LIST, "a node") or [None]
    keys = _ALWAYS[Input if tag == "input" else Unit]
    if tag not in ("input", "unit") or len(values) - len(keys) not in (0, 1):
        raise NtdeapError('a node must be "input" or "unit" and then its fields')
    others = checked(values.pop(), OBJECT, "a node's last item") if len(values) > len(keys) else {}
    entry = others | {"kind": tag} | dict(zip(keys, values, strict=True))
    return node_from_json(entry, input_names, activations)
