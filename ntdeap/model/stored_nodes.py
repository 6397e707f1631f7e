"""The stored form of inputs and units, in model files and in checkpoints."""

from collections.abc import Container, Sequence
from typing import Any

from ntdeap.core.registry import load_activation
from ntdeap.errors import NtdeapError, require_count
from ntdeap.files.json_checks import FLAG, LIST, NUMBER, OBJECT, TEXT, WHOLE, checked, fields, within
from ntdeap.trees import Input, Unit

_INPUT = {"index": WHOLE, "weight": NUMBER, "centre": NUMBER, "scale": NUMBER, "free_weight": FLAG}
_UNIT = {"kind": TEXT, "arity": WHOLE, "activation": TEXT, "weight": NUMBER, "bias": NUMBER}
_UNIT |= {"free_weight": FLAG, "free_bias": FLAG}
# Either may have these too. They are left out at their defaults.
_LINK = {"exponent": NUMBER, "free_exponent": FLAG, "sign": TEXT, "tie": WHOLE, "tied": TEXT}
_DEFAULTS = {key: getattr(Input(0), key) for key in _LINK}
LONGEST_NAME = 200  # the search for close matches should not have to read a longer one


def node_to_json(node: Input | Unit) -> dict[str, Any]:
    """An object with the node's usual fields by name, and then those others that have left their defaults."""
    usual = {key: getattr(node, key) for key in (_INPUT if isinstance(node, Input) else _UNIT)}
    return {"kind": "input"} | usual | {k: v for k in _LINK if (v := getattr(node, k)) != _DEFAULTS[k]}


def node_from_json(entry: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node. Its activation must be a plugin's, or one of `activations`."""
    is_input = fields(entry, {"kind": TEXT})["kind"] == "input"
    arguments = fields(_DEFAULTS | entry, (_INPUT if is_input else _UNIT) | _LINK)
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
    usual = [others.pop(key) for key in (_INPUT if isinstance(node, Input) else _UNIT)]
    return [others.pop("kind", "unit"), *usual, *([others] if others else [])]


def node_from_row(row: Any, input_names: Sequence[str], activations: Container[str] = ()) -> Input | Unit:
    """A checked node from its short form. See `node_from_json`."""
    tag, *values = checked(row, LIST, "a node") or [None]
    keys = _INPUT if tag == "input" else _UNIT
    if tag not in ("input", "unit") or len(values) - len(keys) not in (0, 1):
        raise NtdeapError('a node must be "input" or "unit" and then its fields')
    others = checked(values.pop(), OBJECT, "a node's last item") if len(values) > len(keys) else {}
    entry = others | {"kind": tag} | dict(zip(keys, values, strict=True))
    return node_from_json(entry, input_names, activations)
