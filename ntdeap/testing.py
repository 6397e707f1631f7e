"""Conformance checks for plugin authors. Each raises an AssertionError that says what is wrong."""

import json
import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from typing import Any

import numpy as np

from ntdeap.breeders.base import Breeder
from ntdeap.core.activation import Activation
from ntdeap.core.loss_checks import check_loss, is_slope
from ntdeap.core.operator import Operator
from ntdeap.core.problem import Floats, Problem
from ntdeap.core.registry import GROUPS, load_activation, load_plugin
from ntdeap.core.score import Score, choose
from ntdeap.core.simulation import Simulation
from ntdeap.engine.costs import Cost
from ntdeap.errors import NtdeapError
from ntdeap.export.symbolic import spell
from ntdeap.model.fitted import Model
from ntdeap.parallel.generators import borrowed_generators, seed_generators
from ntdeap.search.loop import evolve
from ntdeap.search.presets import Preset
from ntdeap.search.toolbox import Toolbox, make_toolbox
from ntdeap.tables.columns import InputRule
from ntdeap.trees import Input, NeuralTree, pi, sigma

_SIZES = np.concatenate([np.geomspace(1e-4, 30, 60), np.arange(1, 65) / 16])
POINTS = np.concatenate([-_SIZES, [0], _SIZES]).astype(np.float32).astype(np.float64)
KERNEL_TOLERANCES = {np.float64: 1e-10, np.float32: 2e-5}
_SCORES = [
    Score(error, size, size + 1, 1 + size // 10, size / 2, n_rows=100, error_unit=4.0, risk=error * 1.1**size)
    for size in (1, 5, 60)
    for error in (0.0, 1e-12, 0.01, 4.0, 1e6)
]
_TOWN = 'town\'s "name" */ ]'
_RULES = (
    InputRule("T (°C)", fill=20.5),
    InputRule(_TOWN, "l'été"),
    InputRule(_TOWN, ""),
    InputRule("select"),
    InputRule("T (°C)", fill=1.0, flags_blank=True),
)
_ROWS: dict[str, list[Any]] = {
    "T (°C)": [12.0, None, 31.5, -400.0, 25.0, 18.0],
    _TOWN: ["l'été", " L'ÉTÉ ", None, "unseen", "", "unseen"],
    "select": [1.0, 2.5, -3.0, 0.0, 900.0, -0.5],
}


def check_package(name: str) -> None:
    """Check every plugin of the installed package `name`, with its default options.

    Example:
        >>> ntdeap.testing.check_package("ntdeap-example")  # doctest: +SKIP
    """
    checks: dict[str, Any] = {"activation": check_activation, "fitness": check_fitness, "loss": check_loss}
    checks |= {"problem": check_problem, "export": check_export, "operator": check_operator}
    checks |= {"preset": check_preset, "breeder": check_breeder}
    entries = distribution(name).entry_points
    plugins = [(kind, entry.name) for kind, group in GROUPS.items() for entry in entries.select(group=group)]
    require(plugins, f"{name} has no entry point in {', '.join(GROUPS.values())}")
    for kind, plugin in plugins:
        try:
            checks[kind](plugin)
        except AssertionError as error:
            raise AssertionError(f"{kind} plugin {plugin!r}: {error}") from None


def check_activation(activation: Activation | str) -> None:
    """Its value, slope and symbolic form agree from -30 to 30, in Python and in the kernels.

    Args:
        activation: An `Activation`, or a plugin's name.

    Example:
        >>> ntdeap.testing.check_activation("tanh")
    """
    if isinstance(activation, str):
        activation = load_activation(activation)
    with np.errstate(all="ignore"):
        values = _on_points(activation.value, POINTS)
        _require_everywhere(np.isfinite(values) | (not activation.finite), "its value is not finite")
        slopes = None if activation.slope is None else _on_points(activation.slope, POINTS, values)
        if slopes is not None:
            _check_slopes(activation, values, slopes)
        symbolic_values = _symbolic_values(activation.symbolic)
        _require_close(symbolic_values, values, 1e-10, "its symbolic form and its value")
    for dtype, tolerance in KERNEL_TOLERANCES.items():
        compiled_values, compiled_slopes = _in_kernels(activation, dtype)
        where = f"in the {dtype.__name__} kernels and in Python"
        _require_close(compiled_values, values, tolerance, f"its values {where}")
        if slopes is not None:
            _require_close(compiled_slopes, slopes, tolerance, f"its slopes {where}")


def check_fitness(factory: Callable[..., Any] | str, **options: Any) -> None:
    """It is finite and pure, never prefers a larger error, and keeps a state that checkpoints can save.

    Args:
        factory: What builds the variant, or a plugin's name.
        options: Its options.

    Example:
        >>> ntdeap.testing.check_fitness("adaptive-occam", epsilon=0.02)
    """
    variant = (load_plugin("fitness", factory) if isinstance(factory, str) else factory)(**options)
    require(callable(variant), f"it must build a callable, not a {type(variant).__name__}")
    for best in [None, *reversed(_SCORES)]:
        if best is not None and hasattr(variant, "update"):
            variant.update(best)
        values = {score: float(variant(score)) for score in _SCORES}
        for score, value in values.items():
            require(math.isfinite(value), f"it gives {value} for {score}")
            require(variant(score) == value, f"it gives two different values for {score}")
            rivals = (other for other in _SCORES if other.n_weights == score.n_weights)
            worse = [values[other] for other in rivals if other.error > score.error]
            require(value <= min(worse, default=value), "it prefers a larger error; lower must be fitter")
        for name, state in getattr(variant, "__dict__", {}).items():
            require(_survives_json(state), f"its attribute {name!r} is not a JSON value: {state!r}")
    for scores in _SCORES, _SCORES[-1:]:
        require(0 <= choose(variant, scores) < len(scores), "`choose` must return a position in its list")


def check_problem(factory: Callable[..., Any] | str, **options: Any) -> None:
    """It builds the same `Problem` each time, and leaves the global random generators alone.

    Args:
        factory: What builds the problem, or a plugin's name.
        options: Its options.

    Example:
        >>> ntdeap.testing.check_problem("polynomial", noise=0.1)
    """
    build = load_plugin("problem", factory) if isinstance(factory, str) else factory
    before = _random_states()
    first, second = build(**options), build(**options)
    require(isinstance(first, Problem), f"it must return a Problem, not a {type(first).__name__}")
    require(_random_states() == before, "it uses a global random generator; make one from a `seed` option")
    if isinstance(first, Simulation) and isinstance(second, Simulation):
        tree = NeuralTree.of(*[sigma(Input(0, 0.5), bias=0.1)] * first.n_outputs)
        costs = [Cost(each, 0)([tree]) for each in (first, first, second)]
        require(costs[0] == costs[1] == costs[2], "its cost is not repeatable; draw only from its `seed`")
    for part in "X", "y", "X_test", "y_test", "row_weights":
        same = np.array_equal(getattr(first, part), getattr(second, part))
        require(same, f"its {part} differs from one call to the next, so a run could not be resumed")


def check_operator(operator: Operator | str) -> None:
    """Short runs with it, under the default preset and the paper's, end well and repeat for a seed.

    Args:
        operator: An `Operator`, or a plugin's name.

    Example:
        >>> ntdeap.testing.check_operator("tournament")
    """

    def toolbox(preset: str) -> Toolbox:
        built = make_toolbox(_small_problem(), preset, seed=0, search_steps=2)
        n_usual = len(built.variation)
        built.add(operator)
        # A rate of 1 makes sure that it is called.
        built.variation[n_usual:] = [variation._replace(rate=1.0) for variation in built.variation[n_usual:]]
        return built

    _require_repeatable(toolbox, "default", "paper")


def check_breeder(breeder: Callable[[Toolbox], Breeder] | str) -> None:
    """Short runs with it, alone and beside the default's breeders, end well and repeat for a seed.

    Args:
        breeder: A subclass of `Breeder`, or a plugin's name.

    Example:
        >>> ntdeap.testing.check_breeder("laws")
    """

    def toolbox(alone: bool) -> Toolbox:
        built = make_toolbox(_small_problem(), seed=0, search_steps=2)
        own = (load_plugin("breeder", breeder) if isinstance(breeder, str) else breeder)(built)
        if own.applies():
            built.breeders = {"checked": own} if alone else built.breeders | {"checked": own}
        return built

    _require_repeatable(toolbox, True, False)


def check_preset(preset: Preset | str) -> None:
    """A short run with it ends well and repeats for a seed, so all the plugins that it names exist.

    Args:
        preset: A `Preset`, or a plugin's name.

    Example:
        >>> ntdeap.testing.check_preset("paper-1994")
    """
    _require_repeatable(partial(make_toolbox, _small_problem(), seed=0), preset)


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
    for what, model in _sample_models():
        try:
            content = function(model, **options)
        except NtdeapError:
            continue  # a format need not hold every model, if it says so
        except Exception as error:
            raise AssertionError(f"it fails on {what} with {error!r}; refuse by NtdeapError") from error
        kind = type(content).__name__
        require(isinstance(content, str | bytes), f"it must return str or bytes, not {kind}")
        require(function(model, **options) == content, f"it gives two different results for {what}")
        require(content not in exported, f"it gives the same result for {what} as for another model")
        exported.add(content)
        if run is not None:
            found, expected = np.asarray(run(content, _ROWS)), model.predict(_ROWS)
            same = found.shape == expected.shape and (
                (found == expected).all() if model.classes else np.allclose(found, expected, 1e-9, 1e-9)
            )
            require(same, f"for {what} it predicts {found.tolist()}, not {expected.tolist()}")
    require(exported, "it refuses every model")


def _sample_models() -> Iterator[tuple[str, Model]]:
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


def _small_problem() -> Problem:
    X = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    return Problem(X, X[:, 0] * X[:, 1] + np.sin(9 * X[:, 2]))


def _require_repeatable(build: Callable[[Any], Toolbox], *cases: Any) -> None:
    def population(case: Any) -> list[NeuralTree]:
        try:
            with borrowed_generators():
                seed_generators(0)
                return evolve(build(case), 8, 3).population
        except (NtdeapError, TypeError, LookupError, AttributeError) as error:
            raise AssertionError(f"a run with it fails: {type(error).__name__}: {error}") from error

    repeats = all(population(case) == population(case) for case in cases)
    require(repeats, "two runs with one seed differ; draw from `toolbox.rng` or from `random`")


def _check_slopes(activation: Activation, values: Floats, slopes: Floats) -> None:
    step = 1e-6 * np.maximum(np.abs(POINTS), 0.01)
    left = (values - _on_points(activation.value, POINTS - step)) / step
    right = (_on_points(activation.value, POINTS + step) - values) / step
    between = is_slope(slopes, [left, right], 1e-15 * np.abs(values) / step)
    undefined = ~np.isfinite(left + right) & (not activation.finite)
    _require_everywhere(between | undefined, "its slope is not the derivative of its value")


def _symbolic_values(text: str) -> Floats:
    import sympy

    class Silent:
        def __getattr__(self, operation: str) -> Callable[..., None]:
            return lambda *operands: None

    try:
        spell(text, None, Silent())
    except SyntaxError as error:
        raise AssertionError(f"its symbolic form cannot be exported: {error.msg}") from None
    return _on_points(sympy.lambdify(sympy.Symbol("x"), sympy.sympify(text), ["scipy", "numpy"]), POINTS)


def _in_kernels(activation: Activation, dtype: type) -> tuple[Floats, Floats]:
    from numba.core.errors import NumbaError

    from ntdeap.kernels.activations import compile_activation, run_activation

    try:
        address = compile_activation(activation.value, activation.slope, dtype)
    except (NumbaError, TypeError) as error:
        raise AssertionError("numba cannot compile it; write it as a function of numpy calls on x") from error
    return run_activation(address, POINTS.astype(dtype))


def _on_points(function: Callable[..., Any], *columns: Floats) -> Floats:
    try:
        return np.broadcast_to(np.asarray(function(*columns), dtype=np.float64), POINTS.shape)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"it must take an array, as numpy's calls and np.where do: {error}") from error


def _survives_json(state: object) -> bool:
    try:
        return bool(json.loads(json.dumps(state, allow_nan=False)) == state)
    except (TypeError, ValueError):
        return False


def _random_states() -> tuple[Any, str]:
    return random.getstate(), repr([np.asarray(part).tolist() for part in np.random.get_state()])


def require(condition: object, fault: str) -> None:
    if not condition:  # `assert` would vanish under `python -O`
        raise AssertionError(fault)


def _require_close(found: Floats, expected: Floats, tolerance: float, what: str) -> None:
    is_close = np.isclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    _require_everywhere(is_close, f"{what} differ")


def _require_everywhere(holds: Any, fault: str) -> None:
    nearest_one = np.argmin(np.where(holds, np.inf, np.abs(np.abs(POINTS) - 1)))
    require(holds.all(), f"{fault} at x = {POINTS[nearest_one]:.6g}")
