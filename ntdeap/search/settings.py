"""The parts of a preset. Each holds the settings that one part of a search reads, and checks them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name

MOST_WEIGHTS, MOST_NODES, MOST_INDIVIDUALS = 4000, 10_000, 100_000


def between(default: Any, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def share(default: float | None) -> Any:
    return between(default, 0, 1)


def one_of(default: Any, choices: Iterable[str]) -> Any:
    return field(default=default, metadata={"choices": choices})


@dataclass(frozen=True, kw_only=True)
class Part:
    """Unless a field says otherwise, a whole number is at least 1 and any other number at least 0."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, kind, value = setting.name, setting.type, getattr(self, setting.name)
            if kind == tuple[str, ...]:
                value = _names(name, value) if value or setting.default else ()
            elif value is None and isinstance(None, kind):  # type: ignore[arg-type]
                continue
            elif kind is bool and not isinstance(value, bool):
                raise NtdeapError(f"{name} must be True or False, not {value!r}")
            elif kind in (int, int | None):
                require_count(name, value, *setting.metadata.get("range", (1,)))
                value = int(value)
            elif kind in (float, float | None):
                require_number(name, value, *setting.metadata.get("range", (0,)))
                value = float(value)
            if choices := list(setting.metadata.get("choices", ())):
                for item in value if isinstance(value, tuple) else [value]:
                    if item not in choices:
                        raise unknown_name(name, item, choices)
            object.__setattr__(self, name, value)


def _names(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable) or not all(isinstance(item, str) for item in value):
        raise NtdeapError(f"{name} must be a list of names, not {value!r}")
    if not value:
        raise NtdeapError(f"{name} must not be empty")
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value))


@dataclass(frozen=True, kw_only=True)
class Trees(Part):
    activations: tuple[str, ...] = ("logistic",)
    kinds: tuple[str, ...] = one_of(("sigma", "pi"), ("sigma", "pi"))
    scaling: str = one_of("logistic", ("uncentred", "standard", "logistic", "threshold", "none"))
    binary_weights: bool = False
    initial_layers: int = 3
    max_fan_in: int | None = None
    fan_in_floor: int = 3
    max_weights: int | None = between(None, 1, MOST_WEIGHTS)
    max_nodes: int = between(300, 2, MOST_NODES)
    max_layers: int = 30


@dataclass(frozen=True, kw_only=True)
class Stopping(Part):
    """A resumed run may change these."""

    generations: int = between(150, 0)
    max_time: float | None = None
    min_fitness: float | None = between(None, -math.inf)
    min_variance: float | None = None
    patience: int | None = None


@dataclass(frozen=True, kw_only=True)
class Population(Part):
    fitness: str = "adaptive-occam"
    population_size: int = between(250, 2, MOST_INDIVIDUALS)
    restart_patience: int | None = None
    sample_rows: int = 16_384
    smoothing: float = 0.0
    breeders: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Rates(Part):
    crossover_rate: float = share(1.0)
    mutation_rate: float = share(0.5)
    injection_rate: float = share(0.1)
    pruning_rate: float = share(0.1)
    growth_rate: float = share(0.0)
    operators: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Crossover(Part):
    local_error: str = one_of("rescaled", ("raw", "rescaled"))
    crossover_choice: str = one_of("ranked", ("literal", "ranked", "uniform"))
    library_size: int = between(30, 0)
    library_threshold: float = 0.8


@dataclass(frozen=True, kw_only=True)
class Grafts(Part):
    growth_candidates: int = between(48, 1, 1000)
    substitution_rate: float = share(0.15)


@dataclass(frozen=True, kw_only=True)
class Schedule(Part):
    search_share: float = share(0.5)
    search_steps: int = between(100, 0, 10**9)
    intense_share: float = share(0.1)
    intense_steps: int = between(1000, 0, 10**9)
    intense_generation: int | None = between(100, 0)
    intense_fitness: float | None = between(None, -math.inf)


@dataclass(frozen=True, kw_only=True)
class Trials(Part):
    gene_rate: float | None = share(None)


@dataclass(frozen=True, kw_only=True)
class TrialSteps(Part):
    step_range: float = 8.0
    step_precision: float = 16.0


@dataclass(frozen=True, kw_only=True)
class Prior(Part):
    weight_decay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Truncation(Part):
    truncation: float = between(0.5, 1e-9, 1)


@dataclass(frozen=True, kw_only=True)
class Risk(Part):
    choice_cost: float = 1.0
    exponents: bool = False
    screen_outliers: bool = False
