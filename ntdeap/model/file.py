"""Loading a model from its file."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from ntdeap.files.json_checks import within
from ntdeap.model.document import MAX_BYTES, read_document
from ntdeap.model.fitted import FrontMember, Model


def load_model(path: str | PathLike[str]) -> Model:
    """Read the file at `path`, which `Model.save` wrote. Nothing in the file is run.

    Example:
        >>> ntdeap.Model(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.0)), ("length",)).save("model.json")
        >>> ntdeap.load_model("model.json").predict([[4.0]])
        array([8.])
    """
    with Path(path).open("rb") as file, within(str(path)):
        return from_json(file.read(MAX_BYTES + 1))


def from_json(data: bytes) -> Model:
    arguments, front = read_document(data)
    model = Model(**arguments)
    members = (FrontMember(replace(model, logbook=(), **own), **scores) for own, scores in front)
    return replace(model, front=tuple(members))
