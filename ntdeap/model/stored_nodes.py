"""The stored form of inputs and units, in model files and in checkpoints.

It follows the nodes' constructors: each argument is stored under its name, and must have its annotated type.
"""

import inspect
from collections.abc import Container, Sequence
from functools import cache
from typing import Any, NamedTuple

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


class _Schema(NamedTuple):
    kinds: dict[str, Kinds]
    defaults: dict[str, Any]  # of the fields that may be left out


@cache
def _schema(node_type: Any) -> _Schema:
    arguments = dict(inspect.signature(node_type).parameters)
    arguments.pop("name", None)  # an input's name is its column's
    kinds = {key: _KINDS.get(argument.annotation, TEXT) for key, argument in arguments.items()}
    return _Schema(kinds, {key: arguments[key].default for key in kinds if key not in _ALWAYS[node_type]})


def _optional_fields(node: Input | Unit) -> dict[str, Any]:
    node_type: Any = type(node)
    defaults = _schema(node_type).defaults
    return {key: value for key, default in defaults.items() if (value := getattr(node, key)) != default}


def node_to_json(node: Input | Unit) -> dict[str, Any]:
    """An object with the node's fields by name."""
    return (
        {"kind": "input"} | {key: getattr(node, key) for key in _ALWAYS[type(node)]} | _optional_fields(node)
    )


def node_from_json(entry: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node. Its activation must be a plugin's, or one of `activations`."""
    node_type = Input if fields(entry, {"kind": TEXT})["kind"] == "input" else Unit
    return _build(node_type, entry, input_names, activations)


def node_to_row(node: Input | Unit) -> list[Any]:
    """The short form: "input" or "unit", the usual fields in order, and then any others as an object."""
    row, optional = [_ROW_TAGS[type(node)]], _optional_fields(node)
    return [*row, *(getattr(node, key) for key in _ALWAYS[type(node)]), *([optional] if optional else [])]


def node_from_row(row: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node from its short form. See `node_from_json`."""
    for node_type, keys in _ALWAYS.items():
        if checked(row, LIST, "a node")[:1] == [_ROW_TAGS[node_type]] and len(row) - len(keys) in (1, 2):
            optional = checked(row[-1], OBJECT, "a node's last item") if len(row) - len(keys) == 2 else {}
            return _build(
                node_type, optional | dict(zip(keys, row[1:], strict=False)), input_names, activations
            )
    raise NtdeapError('a node must be "input" or "unit" and then its fields')


def _build(
    node_type: Any, entry: Any, input_names: Sequence[str], activations: Container[str]
) -> Input | Unit:
    schema = _schema(node_type)
    arguments = fields(schema.defaults | entry, schema.kinds)
    arguments |= {key: value[:LONGEST_NAME] for key, value in arguments.items() if isinstance(value, str)}
    if node_type is Input:
        require_count("index", arguments["index"], 0, len(input_names) - 1)
        return Input(name=input_names[arguments["index"]], **arguments)
    if (activation := arguments["activation"]) not in activations:
        with within(f"the model needs the activation plugin {activation!r}"):
            load_activation(activation)
    return Unit(**arguments)
