"""The model file's text: versioned JSON, checked in full before a kernel sees any of it.

A `Model` saves itself through this module, which therefore cannot import that class.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.core.loss import Loss
from ntdeap.core.registry import installed, load_loss
from ntdeap.errors import NtdeapError, require_count
from ntdeap.files import json_checks
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked, fields, within
from ntdeap.migrations.models import upgraded_model
from ntdeap.model.stored_nodes import LONGEST_NAME, node_from_json, node_to_json
from ntdeap.tables.columns import InputRule, naming_only, rule_from_json, rule_to_json
from ntdeap.trees import Input, NeuralTree, Node, Output, fold

FORMAT, VERSION = "ntdeap-model", 3
MAX_BYTES = 128_000_000
MAX_NODES = 100_000  # in one tree
MAX_DEPTH = 10_000
MAX_FRONT = 1_000

_FILE = {"inputs": LIST, "classes": LIST, "front": LIST, "logbook": LIST, "sections": OBJECT}
_BOUNDS = {"input_bounds": LIST + NULL, "output_bounds": LIST + NULL}
_UNBOUNDED = [[-np.inf], [np.inf]]
_RANGES = ("input_ranges", "output_ranges")
_LOSS = {"name": TEXT, "options": OBJECT, "parameter": NUMBER + NULL, "label": TEXT, "link": TEXT}
_OUTPUT = {"name": TEXT, "centre": NUMBER, "scale": NUMBER}
_SCORES = {"error": NUMBER, "chosen": FLAG, "expected_error": NUMBER + NULL}
Arguments = dict[str, Any]


def check_size(rules: Sequence[InputRule]) -> None:
    """The columns' names and levels are the only part of a model that a table can make too large to save."""
    size = sum(len(json.dumps([rule.name, rule.column, rule_to_json(rule)])) for rule in rules)
    if size > MAX_BYTES / 2:
        raise NtdeapError(f"the columns' names and levels take {size:,} bytes, too many for a model file")


def to_json(model: Any) -> str:
    """The file's text, which names only the levels that its trees read."""
    loss = {key: getattr(model.loss, key) for key in _LOSS}
    loss["parameter"] = None if callable(loss["parameter"]) else loss["parameter"]
    shown = zip(model.input_names, model.rules, naming_only(model.rules, model.read_inputs), strict=True)
    inputs = [(name if new.level == rule.level else new.name, new) for name, rule, new in shown]
    document = {
        "format": FORMAT,
        "version": VERSION,
        "loss": loss,
        "classes": list(model.classes),
        "inputs": [{"name": name, **rule_to_json(rule)} for name, rule in inputs],
        **_write_tree(model.tree),
        **{key: for_json(getattr(model, key)) for key in (*_BOUNDS, *_RANGES)},
        "sections": dict(model.sections),
        "front": [_write_member(member, model) for member in model.front],
        "logbook": for_json(model.logbook),
    }
    try:
        return "{\n" + ",\n".join(f' "{k}": {_one_item_a_line(v)}' for k, v in document.items()) + "\n}\n"
    except (TypeError, ValueError) as error:
        raise NtdeapError(f"the model holds something that JSON cannot: {error}") from None


def for_json(value: Any) -> Any:
    """Records as objects and arrays as lists, with null for a number that is not finite."""
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    if isinstance(entries := value._asdict() if hasattr(value, "_asdict") else value, Mapping):
        return {key: for_json(entry) for key, entry in entries.items()}
    return list(map(for_json, value)) if isinstance(value, tuple | list) else value


def read_document(data: bytes) -> tuple[Arguments, list[tuple[Arguments, Arguments]]]:
    """The arguments of `Model` but for its front; and each member's own arguments, and its scores."""
    if len(data) > MAX_BYTES:
        raise NtdeapError(f"a model file may have at most {MAX_BYTES:,} bytes")
    with within("not a model file"):
        document = json_checks.parse(data)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise NtdeapError(f'it lacks "format": "{FORMAT}"')
    version = fields(document, {"version": WHOLE})["version"]
    if not 1 <= version <= VERSION:
        raise NtdeapError(f"the file has version {version}, and this ntdeap reads versions 1 to {VERSION}")
    document = upgraded_model(document, version)
    inputs, classes, front, logbook, sections = fields(document, _FILE).values()
    with within("loss"):
        loss = _read_loss(fields(document, {"loss": OBJECT})["loss"])
    with within("inputs"):
        names = tuple(fields(entry, {"name": TEXT})["name"] for entry in inputs)
        rules = tuple(map(rule_from_json, inputs))
        if not names or len(set(names)) < len(names):
            raise NtdeapError("a model needs at least one, each with a name of its own")
    tree = _read_tree(document, names)
    _check_classes(classes, loss, len(tree[0].names))
    fields(document, _BOUNDS)
    model: Arguments = {"tree": tree, "input_names": names, "loss": loss, "rules": rules}
    for key in (*_BOUNDS, *_RANGES):
        model[key] = _read_bounds(document, key, len(names if key.startswith("input") else tree[0].names))
    require_count("the size of the front", len(front), 0, MAX_FRONT)
    members = []
    for position, entry in enumerate(front):
        with within(f"front[{position}]"):
            members.append(_read_member(entry, model))
    with within("logbook"):
        entries = (checked(row, OBJECT, "a row").items() for row in logbook)
        rows = tuple({key: math.nan if value is None else value for key, value in row} for row in entries)
    return model | {"classes": tuple(classes), "sections": sections, "logbook": rows}, members


def _write_tree(tree: Any) -> dict[str, Any]:
    root, *nodes = tree
    if not isinstance(root, Output):
        raise NtdeapError("its tree does not start with an Output node")
    outputs = zip(root.names, root.centres, root.scales, strict=True)
    entries = [dict(zip(_OUTPUT, output, strict=True)) for output in outputs]
    return {"outputs": entries, "nodes": list(map(node_to_json, nodes))}


def _write_member(member: Any, model: Any) -> dict[str, Any]:
    """Of a wide table's inputs a member reads few, and only their bounds are repeated."""
    entry = for_json({key: getattr(member, key) for key in _SCORES})
    entry |= {"chosen": bool(member.chosen), **_write_tree(member.tree)}
    for key in _BOUNDS:
        if np.array_equal(own := getattr(member.model, key), getattr(model, key)):
            continue
        if key == "input_bounds" and own is not None:
            key, own = "used_input_bounds", np.asarray(own)[:, list(member.model.used_inputs)]
        entry[key] = for_json(own)
    return entry


def _one_item_a_line(value: Any) -> str:
    dumps = json.JSONEncoder(allow_nan=False, default=_plain).encode
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return "[\n  " + ",\n  ".join(map(dumps, value)) + "\n ]"
    return dumps(value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__}")


def _read_loss(entry: dict[str, Any]) -> Loss:
    """Predictions do not need the loss's code, so one that is not installed keeps only its description."""
    stored = fields(entry, _LOSS)
    stored |= {key: value[:LONGEST_NAME] for key, value in stored.items() if isinstance(value, str)}
    if stored["parameter"] is None:
        del stored["parameter"]
    if stored["name"] not in installed("loss"):
        return Loss(_absent_loss, **stored)
    return replace(load_loss(stored["name"], **stored["options"]), **stored)


def _absent_loss(prediction: Any, target: Any, parameter: Any) -> Any:
    raise NtdeapError("the model's loss is not an installed plugin, and its file holds no code")


def _read_member(entry: Any, model: Arguments) -> tuple[Arguments, Arguments]:
    scores = fields(entry, _SCORES)
    n_inputs, tree = len(model["input_names"]), _read_tree(entry, model["input_names"])
    if tree[0].names != model["tree"][0].names:
        raise NtdeapError("its outputs are not the model's")
    used = sorted({node.index for node in tree if isinstance(node, Input)})
    widths = {"input_bounds": n_inputs, "used_input_bounds": len(used), "output_bounds": len(tree[0].names)}
    own = {key: _read_bounds(entry, key, width) for key, width in widths.items() if key in entry}
    if (used_bounds := own.pop("used_input_bounds", None)) is not None:
        shared = model["input_bounds"]
        own["input_bounds"] = np.tile(_UNBOUNDED, n_inputs) if shared is None else shared.copy()
        own["input_bounds"][:, used] = used_bounds
    return own | {"tree": tree}, scores | {"error": float(scores["error"])}


def _read_tree(entry: Any, input_names: tuple[str, ...]) -> NeuralTree:
    outputs, entries = fields(entry, {"outputs": LIST, "nodes": LIST}).values()
    require_count("the number of outputs", len(outputs), 1, MAX_NODES)
    require_count("the number of nodes", len(entries), 0, MAX_NODES)
    with within("outputs"):
        names, centres, scales = zip(*(fields(output, _OUTPUT).values() for output in outputs), strict=True)
    nodes: list[Node] = [Output(names, centres, scales, len(names) if entries else 0)]
    for position, node in enumerate(entries):
        with within(f"nodes[{position}]"):
            nodes.append(node_from_json(node, input_names))
    depth = fold(nodes, lambda node, depths: max(depths, default=-1) + 1)
    require_count("a tree's depth", depth, 0, MAX_DEPTH)
    return NeuralTree(nodes)


def _read_bounds(entry: dict[str, Any], key: str, count: int) -> Any:
    """None, or lows and highs. A guard may have an open end, and a range may not."""
    if (sides := entry.get(key)) is None:
        return None
    kinds = NUMBER if key in _RANGES else NUMBER + NULL
    with within(key):
        if [len(checked(side, LIST, "each side")) for side in checked(sides, LIST, "it")] != [count, count]:
            raise NtdeapError(f"it must be two lists, lows then highs, of length {count}")
        bounds = np.array([[checked(value, kinds, "a bound") for value in side] for side in sides], float)
        if (bounds[0] > bounds[1]).any():
            raise NtdeapError("a low bound is above its high bound")
    return np.where(np.isnan(bounds), _UNBOUNDED, bounds)


def _check_classes(classes: list[Any], loss: Loss, n_outputs: int) -> None:
    wanted = max(2, n_outputs) if loss.classifies else 0
    labels = {checked(label, TEXT + NUMBER + FLAG, "a class") for label in classes}
    if not len(classes) == len(labels) == wanted:
        raise NtdeapError(f"{loss} loss with {n_outputs} outputs needs {wanted} distinct classes")
