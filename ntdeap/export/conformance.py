"""The check of an export plugin, on small models that have what exports tend to get wrong."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ntdeap.core.registry import load_plugin
from ntdeap.errors import NtdeapError
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import InputRule
from ntdeap.trees import Input, NeuralTree, pi, sigma

_TOWN = 'town\'s "name" */ ]'
_RULES = (
    InputRule("T (°C)", fill=20.5),
    InputRule(_TOWN, "l'été"),
    InputRule(_TOWN, ""),
    InputRule("select"),
    InputRule("T (°C)", fill=1.0, flags_blank=True),
)
ROWS: dict[str, list[Any]] = {
    "T (°C)": [12.0, None, 31.5, -400.0, 25.0, 18.0],
    _TOWN: ["l'été", " L'ÉTÉ ", None, "unseen", "", "unseen"],
    "select": [1.0, 2.5, -3.0, 0.0, 900.0, -0.5],
}


def check_export(
    export: Callable[..., Any] | str,
    run: Callable[[Any, dict[str, list[Any]]], Any] | None = None,
    **options: Any,
) -> None:
    """It gives the same text or bytes each time, and others for other weights, or else an `NtdeapError`.

    The sample models have blanks, a text column, awkward names, guards, two outputs and classes.

    Args:
        export: The plugin, or its name.
        run: Takes what the plugin gave and a dict of columns, with None for a blank, and returns what the
            exported model predicts for them. That must then equal `Model.predict`.
        options: Options for the plugin.

    Example:
        >>> ntdeap.testing.check_export("latex", digits=3)
    """
    function = load_plugin("export", export) if isinstance(export, str) else export
    exported = set()
    for what, model in _samples():
        try:
            content = function(model, **options)
        except NtdeapError:
            continue  # a format need not hold every model, if it says so
        except Exception as error:
            raise AssertionError(f"it fails on {what} with {error!r}; refuse by NtdeapError") from error
        require(
            isinstance(content, str | bytes), f"it must return str or bytes, not {type(content).__name__}"
        )
        require(function(model, **options) == content, f"it gives two different results for {what}")
        require(content not in exported, f"it gives the same result for {what} as for another model")
        exported.add(content)
        if run is not None:
            found, expected = np.asarray(run(content, ROWS)), model.predict(ROWS)
            same = found.shape == expected.shape and (
                (found == expected).all() if model.classes else np.allclose(found, expected, 1e-9, 1e-9)
            )
            require(same, f"for {what} it predicts {found.tolist()}, not {expected.tolist()}")
    require(exported, "it refuses every model")


def _samples() -> Iterator[tuple[str, Model]]:
    def model(*weights: float, **settings: Any) -> Model:
        heat = Input(0, 0.7, centre=20.0, scale=8.0)
        curve = sigma(heat, Input(3, 0.4), activation="tanh", bias=0.1)
        outputs = (
            sigma(pi(curve, Input(3, w)), Input(1, -w), Input(2, 0.3), Input(4, -0.6), heat, bias=0.2)
            for w in weights
        )
        return Model(NeuralTree.of(*outputs), tuple(rule.name for rule in _RULES), rules=_RULES, **settings)

    yield "a regression model", model(1.5)
    yield "a model with other weights", model(-2.5)
    guards = np.array([[0.0, 0, 0, -5, 0], [30, 1, 1, 5, 1]])
    yield "a model with guards", model(0.5, input_bounds=guards, output_bounds=np.array([[-1.0], [2.0]]))
    yield "a model of two outputs", model(1.5, -0.5)
    yield "a classifier of two classes", model(0.75, loss="log", classes=("no", '=it\'s "so"'))
    yield "a classifier of three classes", model(1.5, -0.5, 0.25, loss="log", classes=(3, 7, 9))


def require(condition: object, fault: str) -> None:
    if not condition:  # `assert` would vanish under `python -O`
        raise AssertionError(fault)
