"""Presets: the settings of a search, as plain data to copy and change."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from ntdeap.core.problem import Problem
from ntdeap.core.registry import build_plugin, installed
from ntdeap.core.simulation import Simulation
from ntdeap.engine.costs import has_own_cost
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.operators.random_edits import defined_everywhere

MOST_WEIGHTS, MOST_NODES, MOST_INDIVIDUALS = 4000, 10_000, 100_000
BREEDERS = {"generational": ("papers",), "archive": ("networks", "laws")}  # of each strategy, unless given


def _between(default: Any, low: float, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def _one_of(default: Any, choices: Iterable[str]) -> Any:
    return dataclasses.field(default=default, metadata={"choices": list(choices)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset:
    """The settings of a search, as keywords. The defaults are the 1997 paper's algorithm.

    `docs/presets.md` describes each field.

    Example:
        >>> ntdeap.Preset(activations=("tanh",)).replace(population_size=50).population_size
        50
    """

    activations: tuple[str, ...] = ("logistic",)
    kinds: tuple[str, ...] = _one_of(("sigma", "pi"), ("sigma", "pi"))
    scaling: str = _one_of("logistic", ("uncentred", "standard", "logistic", "threshold", "none"))
    exponents: bool = False
    binary_weights: bool = False
    initial_layers: int = 3
    max_fan_in: int | None = None
    fan_in_floor: int = 3
    max_weights: int | None = _between(None, 1, MOST_WEIGHTS)
    max_nodes: int = _between(300, 2, MOST_NODES)
    max_layers: int = 30

    strategy: str = _one_of("generational", BREEDERS)
    breeders: tuple[str, ...] = ()
    fitness: str = "adaptive-occam"
    population_size: int = _between(250, 2, MOST_INDIVIDUALS)
    generations: int = _between(150, 0)
    max_time: float | None = None
    patience: int | None = None
    min_fitness: float | None = _between(None, -math.inf)
    min_variance: float | None = None
    restart_patience: int | None = None
    sample_rows: int = 16_384
    truncation: float = _between(0.5, 1e-9, 1)

    crossover_rate: float = _between(1.0, 0, 1)
    mutation_rate: float = _between(0.5, 0, 1)
    injection_rate: float = _between(0.1, 0, 1)
    pruning_rate: float = _between(0.1, 0, 1)
    growth_rate: float = _between(0.0, 0, 1)
    operators: tuple[str, ...] = ()
    local_error: str = _one_of("rescaled", ("raw", "rescaled"))
    crossover_choice: str = _one_of("ranked", ("literal", "ranked", "uniform"))
    library_size: int = _between(30, 0)
    library_threshold: float = 0.8
    growth_candidates: int = _between(48, 1, 1000)
    substitution_rate: float = _between(0.15, 0, 1)

    local_search: str = _one_of("bga", ("bga", "hill-climb", "levenberg-marquardt"))
    search_share: float = _between(0.5, 0, 1)
    search_steps: int = _between(100, 0, 10**9)
    intense_generation: int | None = _between(100, 0)
    intense_fitness: float | None = _between(None, -math.inf)
    intense_share: float = _between(0.1, 0, 1)
    intense_steps: int = _between(1000, 0, 10**9)
    step_range: float = 8.0
    step_precision: float = 16.0
    gene_rate: float | None = _between(None, 0, 1)
    weight_decay: float = 0.0
    smoothing: float = 0.0

    choice_cost: float = 1.0
    screen_outliers: bool = False

    def __post_init__(self) -> None:
        for setting in dataclasses.fields(self):
            object.__setattr__(self, setting.name, _checked(setting, getattr(self, setting.name)))

    def replace(self, **changes: Any) -> "Preset":
        """A copy with some fields changed."""
        for name in changes.keys() - vars(self).keys():
            raise unknown_name("setting", name, vars(self))
        return dataclasses.replace(self, **changes)

    @property
    def chosen_breeders(self) -> tuple[str, ...]:
        return self.breeders or BREEDERS[self.strategy]

    def unread(self) -> set[str]:
        """The fields that nothing reads, given the others."""
        has_risk = self.strategy == "archive" or self.fitness == "description-length"
        has_slopes, grows = self.local_search == "levenberg-marquardt", self.growth_rate > 0
        are_read = {
            ("truncation",): "papers" in self.chosen_breeders,
            ("growth_candidates", "substitution_rate"): grows,
            ("step_range", "step_precision"): self.local_search == "bga",
            ("gene_rate",): not has_slopes,
            ("weight_decay",): has_slopes or has_risk or grows,
            ("choice_cost", "exponents", "screen_outliers"): has_risk,
        }
        return {name for names, is_read in are_read.items() if not is_read for name in names}


def _checked(setting: Any, value: Any) -> Any:
    """Unless its field says otherwise, a whole number is at least 1 and any other number at least 0."""
    name, kind, rules = setting.name, setting.type, setting.metadata
    if kind == tuple[str, ...]:
        value = _names(name, value) if value or setting.default else ()
    elif value is None and isinstance(None, kind):
        return None
    elif kind is bool and not isinstance(value, bool):
        raise NtdeapError(f"{name} must be True or False, not {value!r}")
    elif kind in (int, int | None):
        require_count(name, value, *rules.get("range", ()))
        return int(value)
    elif kind in (float, float | None):
        require_number(name, value, *rules.get("range", ()))
        return float(value)
    for item in value if isinstance(value, tuple) else [value]:
        if "choices" in rules and item not in rules["choices"]:
            raise unknown_name(name, item, rules["choices"])
    return value


def _names(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable) or not all(isinstance(item, str) for item in value):
        raise NtdeapError(f"{name} must be a list of names, not {value!r}")
    if not value:
        raise NtdeapError(f"{name} must not be empty")
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value))


PRESETS = {
    "default": Preset(
        activations=("tanh", "softplus", "gaussian", "sine", "exponential", "relu", "logarithm", "arcsine"),
        scaling="uncentred",
        initial_layers=1,
        max_fan_in=3,
        fan_in_floor=1,
        max_weights=40,
        max_nodes=MOST_NODES,
        strategy="archive",
        fitness="description-length",
        population_size=120,
        generations=3000,
        max_time=30.0,
        patience=24,
        restart_patience=25,
        sample_rows=1024,
        crossover_rate=0.03,
        mutation_rate=0.03,
        injection_rate=0.02,
        pruning_rate=0.25,
        growth_rate=0.85,
        local_search="levenberg-marquardt",
        search_share=1.0,
        search_steps=16,
        intense_generation=None,
        weight_decay=0.8,
        exponents=True,
        smoothing=1.0,
    ),
    "paper": Preset(),
    "paper-1994": Preset(
        activations=("threshold",),
        scaling="threshold",
        binary_weights=True,
        fan_in_floor=1,
        fitness="fixed-occam",
        population_size=300,
        generations=60,
        truncation=0.4,
        injection_rate=0.0,
        pruning_rate=0.0,
        crossover_choice="uniform",
        library_size=0,
        local_search="hill-climb",
        search_share=0.4,
        search_steps=100,
        intense_generation=None,
    ),
}


def load_preset(preset: str | Preset) -> Preset:
    """The `Preset` that `preset` names, among the plugins and `PRESETS`. A `Preset` is returned as it is.

    Example:
        >>> ntdeap.load_preset("paper").activations
        ('logistic',)
    """
    if isinstance(preset, Preset):
        return preset
    if not isinstance(preset, str) or preset not in {*PRESETS, *installed("preset")}:
        raise unknown_name("preset", preset, {*PRESETS, *installed("preset")})
    return build_plugin("preset", preset, {}, Preset) if preset in installed("preset") else PRESETS[preset]


def suited_to(problem: Problem, preset: Preset) -> dict[str, Any]:
    """What a problem changes in a preset, unless the caller sets it.

    A cost is to be optimised as it is, and many outputs need room for a linear model each.
    """
    changes: dict[str, Any] = {}
    if has_own_cost(problem) and any(preset.fitness == named.fitness for named in PRESETS.values()):
        changes["fitness"] = "error-only"
    if has_own_cost(problem) and (safe := defined_everywhere(preset.activations)):
        changes["activations"] = safe
    is_default = preset.max_weights == PRESETS["default"].max_weights and preset.strategy == "archive"
    if is_default and preset.max_weights and not (has_own_cost(problem) or problem.loss.classifies):
        each = min(problem.n_inputs + 2, preset.max_weights)  # an output's linear model, and one weight more
        changes["max_weights"] = max(preset.max_weights, min(each * problem.n_outputs, MOST_WEIGHTS))
    if isinstance(problem, Simulation):
        changes["crossover_choice"] = "uniform"  # there is no target to rank subtrees by
        if problem.max_weights is not None:
            changes["max_weights"] = min(problem.max_weights, preset.max_weights or problem.max_weights)
    return changes
