"""Finding plugins through entry points. Each is imported only when it is asked for."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ntdeap.core.activation import Activation
from ntdeap.core.loss import Loss
from ntdeap.core.operator import Operator
from ntdeap.core.score import FitnessVariant
from ntdeap.core.whole_loss import WholeLoss
from ntdeap.errors import NtdeapError, unknown_name

GROUPS = {
    "problem": "ntdeap.problems",
    "fitness": "ntdeap.fitness",
    "activation": "ntdeap.activations",
    "loss": "ntdeap.losses",
    "export": "ntdeap.exports",
    "operator": "ntdeap.operators",
    "preset": "ntdeap.presets",
    "breeder": "ntdeap.breeders",
}
_registered_activations: dict[str, Activation] = {}


@cache
def installed(kind: str) -> dict[str, list[EntryPoint]]:
    """Every entry point of a kind of plugin, by name. A name with several is a duplicate."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUPS[kind]):
        found.setdefault(entry.name, []).append(entry)
    return found


def package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def load_plugin(kind: str, name: str) -> Any:
    """The object behind a plugin's entry point, or an error that names the plugin and its package."""
    entries = installed(kind).get(name)
    if not entries:
        raise unknown_name(f"{kind} plugin", name, installed(kind))
    if len(entries) > 1:
        packages = " and ".join(sorted(map(package_of, entries)))
        raise NtdeapError(f"{kind} plugin {name!r} is a duplicate: {packages} provide it; uninstall one")
    try:
        plugin = entries[0].load()
        if not (isinstance(plugin, Activation) if kind == "activation" else callable(plugin)):
            raise TypeError(f"its entry point is a {type(plugin).__name__}")
    except (Exception, SystemExit) as error:
        package, cause = package_of(entries[0]), f"{type(error).__name__}: {error}"
        raise NtdeapError(f"{kind} plugin {name!r} from {package} is broken: {cause}") from error
    return plugin


def load_fitness(name: str, /, **options: Any) -> FitnessVariant:
    """Build the fitness plugin `name` with its `options`.

    Example:
        >>> variant = ntdeap.load_fitness("adaptive-occam", epsilon=0.02)
        >>> toolbox = ntdeap.make_toolbox(ntdeap.load_problem("laser"), "paper", fitness=variant)
    """
    return build_plugin("fitness", name, options, Callable)


def load_loss(name: str, /, **options: Any) -> Loss:
    """Build the loss plugin `name` with its `options`.

    Example:
        >>> ntdeap.load_loss("quantile", level=0.9).mean(np.array([0.0]), np.array([10.0]))
        9.0
    """
    return replace(build_plugin("loss", name, options, Loss), name=name, options=options)


def as_loss(loss: str | Loss | Callable[..., float]) -> Loss:
    """A loss as it is, the plugin of that name with its default options, or a function of all the rows."""
    if callable(loss):
        return WholeLoss.of(loss)
    if not isinstance(loss, str | Loss):
        raise NtdeapError(f"a loss must be a name, an ntdeap.Loss or a function, not a {type(loss).__name__}")
    return load_loss(loss) if isinstance(loss, str) else loss


def load_operator(name: str, /, **options: Any) -> Operator:
    """Build the operator plugin `name` with its `options`.

    Example:
        >>> ntdeap.load_operator("tournament", size=5).alias
        'select'
    """
    return build_plugin("operator", name, options, Operator)


def parse_operator(text: str) -> Operator:
    """The operator plugin of a text such as "tournament" or "jiggle:rate=0.5:size=0.1"."""
    name, *pairs = text.split(":")
    options = {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}
    for key, value in options.items():
        with suppress(ValueError):
            options[key] = json.loads(value)
    return load_operator(name.strip(), **options)


def load_activation(name: str) -> Activation:
    return _registered_activations.get(name) or load_plugin("activation", name)


def register_activation(name: str, activation: Activation) -> None:
    """Give an `activation` a `name` without packaging it. Call this at a script's top, so workers do too.

    Example:
        >>> ntdeap.register_activation("cube", ntdeap.Activation(lambda x: x**3, None, symbolic="x**3"))
        >>> ntdeap.formula(ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0), activation="cube")))
        'y = x0**3'
    """
    if not name.isidentifier():
        raise NtdeapError(f"an activation's name must be an identifier, not {name!r}")
    if not isinstance(activation, Activation):
        raise NtdeapError(f"activation {name!r} must be an Activation, not a {type(activation).__name__}")
    if name in installed("activation"):
        raise NtdeapError(f"an installed activation plugin is already named {name!r}")
    _registered_activations[name] = activation


def build_plugin(kind: str, name: str, options: dict[str, Any], wanted: Any = object) -> Any:
    """Call a plugin with its options for a `wanted` type, or say which of them it does not take."""
    factory: Callable[..., Any] = load_plugin(kind, name)
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        for option in sorted(options.keys() - signature.parameters.keys()):
            raise unknown_name(f"{name} option", option, signature.parameters) from None
        raise NtdeapError(f"{kind} plugin {name!r}: {error}") from None
    if not isinstance(built := factory(**options), wanted):
        noun = {Callable: "a callable", Operator: "an Operator"}.get(wanted, f"a {wanted.__name__}")
        raise NtdeapError(f"{kind} plugin {name!r} returned a {type(built).__name__}, not {noun}")
    return built
