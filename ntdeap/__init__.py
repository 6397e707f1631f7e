"""Neural trees on DEAP. Names load on first use, so that importing the package costs nothing."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Activation": "activation",
    "Input": "trees",
    "Model": "model",
    "NeuralTree": "trees",
    "NeuralTreeClassifier": "estimators",
    "NeuralTreeForecaster": "forecasting.estimator",
    "NeuralTreeRegressor": "estimators",
    "NtdeapError": "errors",
    "Output": "trees",
    "PRESETS": "presets",
    "Preset": "presets",
    "Problem": "problem",
    "Result": "answer",
    "Score": "score",
    "Unit": "trees",
    "evolve": "loop",
    "formula": "export",
    "lag_windows": "lags",
    "load_fitness": "registry",
    "load_model": "model_file",
    "load_problem": "registry",
    "make_toolbox": "toolbox",
    "pi": "trees",
    "refit": "answer",
    "register_activation": "registry",
    "require_count": "errors",
    "require_number": "errors",
    "sigma": "trees",
    "to_sympy": "export.sympy_form",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ntdeap' has no attribute {name!r}")
    return getattr(import_module(f"ntdeap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
