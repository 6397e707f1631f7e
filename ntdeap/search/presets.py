"""Presets: the settings of a search, as plain data to copy and change."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from ntdeap.core.problem import Problem
from ntdeap.core.registry import build_plugin, installed
from ntdeap.core.simulation import Simulation
from ntdeap.engine.costs import has_own_cost
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.operators.random_edits import defined_everywhere
from ntdeap.search import settings as parts

BREEDERS = {"generational": ("papers",), "archive": ("networks", "laws")}  # of each strategy, unless given
LOCAL_SEARCHES: dict[str, tuple[type[parts.Part], ...]] = {  # with the settings that each reads
    "bga": (parts.Trials, parts.TrialSteps),
    "hill-climb": (parts.Trials,),
    "levenberg-marquardt": (parts.Prior,),
}


@dataclass(frozen=True, kw_only=True)
class Preset(
    parts.Risk,
    parts.Prior,
    parts.TrialSteps,
    parts.Trials,
    parts.Schedule,
    parts.Grafts,
    parts.Crossover,
    parts.Rates,
    parts.Truncation,
    parts.Population,
    parts.Stopping,
    parts.Trees,
):
    """The settings of all the parts, as keywords. The defaults are the 1997 paper's algorithm.

    `docs/presets.md` describes each field.

    Example:
        >>> ntdeap.Preset(activations=("tanh",)).replace(population_size=50).population_size
        50
    """

    strategy: str = parts.one_of("generational", BREEDERS)
    local_search: str = parts.one_of("bga", LOCAL_SEARCHES)

    def replace(self, **changes: Any) -> "Preset":
        """A copy with some fields changed."""
        known = [field.name for field in dataclasses.fields(self)]
        for name in changes.keys() - known:
            raise unknown_name("setting", name, known)
        return dataclasses.replace(self, **changes)

    @property
    def chosen_breeders(self) -> tuple[str, ...]:
        return self.breeders or BREEDERS[self.strategy]

    def unread(self) -> set[str]:
        """The fields that none of the chosen parts reads."""
        read = [parts.Trees, parts.Stopping, parts.Population, parts.Rates, parts.Crossover, parts.Schedule]
        read += [*LOCAL_SEARCHES[self.local_search], *[parts.Truncation] * ("papers" in self.chosen_breeders)]
        read += [parts.Risk, parts.Prior] * (
            self.strategy == "archive" or self.fitness == "description-length"
        )
        read += [parts.Grafts, parts.Prior] * bool(self.growth_rate)
        names = {field.name for part in read for field in dataclasses.fields(part)}
        return {field.name for field in dataclasses.fields(self)} - names - {"strategy", "local_search"}


PRESETS = {
    "default": Preset(
        activations=("tanh", "softplus", "gaussian", "sine", "exponential", "relu", "logarithm", "arcsine"),
        scaling="uncentred",
        initial_layers=1,
        max_fan_in=3,
        fan_in_floor=1,
        max_weights=40,
        max_nodes=parts.MOST_NODES,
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
    if preset not in installed("preset"):
        return PRESETS[preset]
    if not isinstance(built := build_plugin("preset", preset, {}), Preset):
        raise NtdeapError(f"preset plugin {preset!r} returned a {type(built).__name__}, not a Preset")
    return built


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
        changes["max_weights"] = max(preset.max_weights, min(each * problem.n_outputs, parts.MOST_WEIGHTS))
    if isinstance(problem, Simulation):
        changes["crossover_choice"] = "uniform"  # there is no target to rank subtrees by
        if problem.max_weights is not None:
            changes["max_weights"] = min(problem.max_weights, preset.max_weights or problem.max_weights)
    return changes
