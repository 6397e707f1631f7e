"""Conformance checks for operator, breeder and preset plugins, which `ntdeap.testing` offers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ntdeap.breeders.base import Breeder
from ntdeap.core.operator import Operator
from ntdeap.core.problem import Problem
from ntdeap.core.registry import load_plugin
from ntdeap.errors import NtdeapError
from ntdeap.parallel.generators import borrowed_generators, seed_generators
from ntdeap.search.loop import evolve
from ntdeap.search.presets import Preset, load_preset
from ntdeap.search.toolbox import Toolbox, make_toolbox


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

    _require_repeatable(lambda: toolbox("default"))
    _require_repeatable(lambda: toolbox("paper"))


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

    _require_repeatable(lambda: toolbox(True))
    _require_repeatable(lambda: toolbox(False))


def check_preset(preset: Preset | str) -> None:
    """A short run with it ends well and repeats for a seed, so all the plugins that it names exist.

    Args:
        preset: A `Preset`, or a plugin's name.

    Example:
        >>> ntdeap.testing.check_preset("paper-1994")
    """
    _require_repeatable(lambda: make_toolbox(_small_problem(), load_preset(preset), seed=0))


def _small_problem() -> Problem:
    X = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    return Problem(X, X[:, 0] * X[:, 1] + np.sin(9 * X[:, 2]))


def _require_repeatable(build: Callable[[], Toolbox]) -> None:
    def populations() -> list[Any]:
        with borrowed_generators():
            seed_generators(0)
            return evolve(build(), 8, 3).population

    try:
        first, second = populations(), populations()
    except (NtdeapError, TypeError, LookupError, AttributeError) as error:
        raise AssertionError(f"a run with it fails: {type(error).__name__}: {error}") from error
    if first != second:
        raise AssertionError("two runs with one seed differ; draw from `toolbox.rng` or from `random`")
