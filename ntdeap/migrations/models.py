"""Steps from each version of the model file to the next. What is malformed is left for the reader to name."""

from typing import Any

from ntdeap.errors import unknown_name
from ntdeap.files.json_checks import LIST, OBJECT, TEXT, fields

# These describe stored files, so they must not follow today's losses or forecasters.
_LOSSES = {"squared": ("MSE", "identity"), "absolute": ("MAE", "identity"), "log": ("log loss", "softmax")}
_NO_STEPS = dict.fromkeys(("fills_by_season", "replaces_outliers", "scaled"), False)


def upgraded_model(document: dict[str, Any], version: int) -> dict[str, Any]:
    """The JSON of a model file of that `version`, in today's form."""
    for step in STEPS[version - 1 :]:
        document = step(document)
    return document


def _to_version_2(document: dict[str, Any]) -> dict[str, Any]:
    """The loss was a bare name."""
    if (name := fields(document, {"loss": TEXT})["loss"]) not in _LOSSES:
        raise unknown_name("loss", name[:40], _LOSSES)
    label, link = _LOSSES[name]
    loss = {"name": name, "options": {}, "parameter": 0.0, "label": label, "link": link}
    return document | {"version": 2, "loss": loss}


def _to_version_3(document: dict[str, Any]) -> dict[str, Any]:
    """Version 2 let these keys be absent, and saved a section of version 1 as it had found it."""
    front, sections = fields(document, {"front": LIST, "sections": OBJECT}).values()
    front = [{"expected_error": None} | entry if isinstance(entry, dict) else entry for entry in front]
    if isinstance(forecast := sections.get("forecast"), dict):
        steps = forecast.get("preprocessing", {"floors": [], "noise": [], "closures": {}, **_NO_STEPS})
        steps = steps | {"effects": []} if isinstance(steps, dict) else steps
        forecast = {"n_states": 0, "warm_up": 0} | forecast | {"preprocessing": steps}
        sections = sections | {"forecast": forecast}
    return document | {"version": 3, "front": front, "sections": sections}


STEPS = _to_version_2, _to_version_3
