"""Between a model and its file's text."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from ntdeap.files.json_checks import within
from ntdeap.model.document import MAX_BYTES, read_document, write_document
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


def to_json(model: Model) -> str:
    return write_document(model._stored())


def from_json(data: bytes) -> Model:
    stored = read_document(data)
    model = Model(**stored.model)
    front = (FrontMember(replace(model, **own), **scores) for own, scores in stored.front)
    return replace(model, front=tuple(front), logbook=stored.logbook)
