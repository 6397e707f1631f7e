"""What the user asks for, and the rows and the errors by which every candidate is judged."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.lags import checked_lags
from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.forecasting.history import MAX_HORIZON, History, Lag, Terms, Windows, spaced
from ntdeap.forecasting.recursion import Recursion
from ntdeap.kernels.jit import running_seconds
from ntdeap.model.fitted import Model
from ntdeap.search.presets import load_preset
from ntdeap.trees import Input, NeuralTree, Node, Output, sigma

Lags = int | Iterable[int]
InputLags = Lags | Mapping[str, Lags]
MOST_STATES, FEWEST_ROWS, MAX_TERMS, MOST_RECENT = 16, 4, 500, 25
TREND_SHARE = 0.5  # of the variance
HELD_SHARE, HELD_ROWS = 0.2, 1000
DEFAULT_HORIZONS = 10, 24  # the season, kept within these
JUDGED_STEPS, SIMULATED_STEPS = 200, 1000
ORIGINS, FEWEST_ORIGINS, MOST_STEPS = 256, 32, 50_000  # the last is for all the origins together
MARGIN = 0.02  # a clear gain in log RMS error, however many trials there are
FREE_STEPS, LONGEST_RUN, FREE_RUNS = 500, 5000, 64
ESCAPES = 0.05  # the share of free runs that a guard may have to stop
EXACT = 1e-7  # errors below this share of the series' spread are all equally good
LARGEST_ERROR = 1e3  # an error counts as at most this many spreads


@dataclass(eq=False, repr=False)
class ForecastParameters:
    """`NeuralTreeForecaster` describes them."""

    lags: Lags | None = None
    _: KW_ONLY
    horizon: int | None = None
    season: int | None = None
    input_lags: InputLags | None = None
    states: int | None = None
    floor: float | str | None = "auto"
    keep_outliers: bool = False
    holidays: str | None = None
    max_time: float | None = None
    max_weights: int | None = None
    generations: int | None = None
    n_jobs: Any = 1
    random_state: Any = 0


@dataclass(kw_only=True)
class FitSettings(ForecastParameters):
    """Those of one fit, checked, with a callback for each generation and the time at which the fit began."""

    callback: Callable[[Any], Any] | None = None
    started: float = field(default_factory=running_seconds)

    def __post_init__(self) -> None:
        if self.max_time is not None:
            require_number("max_time", self.max_time, 1e-6)
        spans: dict[str, Any] = {"horizon": (1, MAX_HORIZON), "states": (0, MOST_STATES), "season": (1,)}
        for name, span in (spans | {"generations": (0,), "random_state": (0,)}).items():
            if (count := getattr(self, name)) is not None:
                require_count("the seed" if name == "random_state" else name, count, *span)

    @property
    def seconds(self) -> float | None:
        """With no budget at all, the preset's."""
        return self.max_time or (load_preset("default").max_time if self.generations is None else None)

    def deadline(self, share: float) -> float:
        """When this share of the time that is left will be over."""
        now = running_seconds()
        return now + share * (self.started + (self.seconds or math.inf) - now)

    def report(self, progress: Any) -> None:
        """A search's progress, as a part of the whole fit's."""
        if self.callback:
            spent = {"elapsed": running_seconds() - self.started, "max_time": self.seconds}
            self.callback(progress._replace(generations=self.generations, **spent))


class Contender(NamedTuple):
    """One forecaster, as it was fitted on the rows before each of some shares. That of 1 is shipped."""

    stages: dict[float, Recursion]
    linear: bool = False
    is_bold: bool = False  # whether it foresees growth that speeds up or levels off
    finals: Callable[[], Sequence[Recursion]] = tuple  # a tree's forms for all the rows, the best first
    optimism: float = 0.0  # what to add to its log RMS error on the earlier rows, if it was fitted to that


@dataclass(frozen=True, eq=False)
class Plan(Windows):
    """Rows are held out from the share `cut` of each recording on.

    With `log_units`, targets are modelled as `log(x / unit)`, by fixed units of a tree that reads raw lags.
    """

    log_units: tuple[float, ...]
    season: int
    horizon: int
    steps: int  # those of the horizon that the held-out part is long enough to judge
    cut: float
    max_weights: int
    simulates: bool  # whether `steps` are those of long runs, since no horizon was given

    @cached_property
    def seen(self) -> Floats:
        """The rows before the cut."""
        return self.history.values[self.share < self.cut]

    @cached_property
    def spreads(self) -> Floats:
        seen = self.seen[:, : self.history.n_targets]
        return np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), np.abs(seen[0]) + (seen[0] == 0))

    @cached_property
    def trending(self) -> bool:
        """Whether a straight line explains much of some target, in the first part of each recording."""
        recordings = (self.history.targets[rows] for rows in self.history.recordings)
        parts = (part for own in recordings if len(part := own[: math.ceil(self.cut * len(own))]) > 2)
        shares = [[_trend_share(column) for column in part.T] for part in parts]
        return bool(shares) and np.mean(shares, axis=0).max() > TREND_SHARE

    @cached_property
    def margin(self) -> float:
        """The gain in log RMS error that is clear on the held-out rows: MARGIN, and 1 / √trials."""
        n_rows = len(self.rows(self.cut))
        return MARGIN + 1 / math.sqrt(n_rows / math.sqrt(min(self.steps, n_rows)))

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(term.name(self.history.names) for term in self.terms)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(f"{name}[t]" for name in self.history.names[: self.history.n_targets])

    def table(self, rows: np.ndarray) -> tuple[Floats, Floats]:
        """The lags and the targets of some rows, after any logarithm."""
        X, y = self.lags(rows), self.history.targets[rows]
        for column, unit in enumerate(self.log_units):
            own = [term.column == column for term in self.terms]
            X[:, own], y[:, column] = np.log(X[:, own] / unit), np.log(y[:, column] / unit)
        return X, y

    def leaves(self, weights: Floats, free: bool = False) -> list[Input | list[Node]]:
        """A subtree for each lag that has a weight."""
        found: list[Input | list[Node]] = []
        for index in np.flatnonzero(weights).tolist():
            column, name, weight = self.terms[index].column, self.input_names[index], weights[index]
            if column < len(self.log_units):
                leaf = Input(index, 1.0, name, 0.0, self.log_units[column], free_weight=False)
                found.append(sigma(leaf, activation="log", weight=weight, free_weight=free))
            else:
                found.append(Input(index, weight, name, free_weight=free))
        return found

    def recursion(self, outputs: list[list[Node]]) -> Recursion:
        """From a subtree for each target, before the logarithm is undone."""
        if self.log_units:
            outputs = [sigma(subtree, activation="exp") for subtree in outputs]
        root = Output(self.output_names, scales=self.log_units or None)
        tree = NeuralTree([root, *(node for nodes in outputs for node in nodes)])
        return Recursion(Model(tree, self.input_names), self.terms, logged=bool(self.log_units))

    def rms_by_step(self, paths: Floats, outcomes: Floats) -> Floats:
        """The RMS error in spreads, with shape (steps, targets); NaN for a step that is never reached."""
        known = ~np.isnan(outcomes)
        with np.errstate(all="ignore"):
            errors = np.where(known, np.fmin(np.abs(paths - outcomes) / self.spreads, LARGEST_ERROR), 0)
            return np.sqrt(np.square(errors).sum(axis=0) / known.sum(axis=0))

    def log_error(self, paths: Floats, outcomes: Floats) -> float:
        """The mean log of those, lest far steps drown near ones. Each counts by the runs that reach it."""
        counts = np.count_nonzero(~np.isnan(outcomes), axis=0)
        errors = np.fmax(self.rms_by_step(paths, outcomes), EXACT)
        return float(np.sum(counts * np.log(errors)) / max(counts.sum(), 1))

    def gains(self, recursions: Sequence[Recursion], line: Recursion, held_out: bool = True) -> Floats:
        """By how much each one beats the line, in a row for all the steps and a row for the first."""
        start, end = (self.cut, 1.0) if held_out else (0.0, self.cut)
        origins = self.rows(start, end, np.clip(MOST_STEPS // self.steps, FEWEST_ORIGINS, ORIGINS))
        outcomes = self.outcomes(origins, self.steps, end)
        runs = (recursion.run(self.history, origins, self.steps) for recursion in (line, *recursions))
        errors = [(self.log_error(x, outcomes), self.log_error(x[:, :1], outcomes[:, :1])) for x in runs]
        return np.subtract(errors[0], errors[1:]).T

    def is_within_reach(self, trees: Sequence[Contender], line: Recursion) -> bool:
        """Whether any has half the margin in hand on the held-out rows."""
        return bool(self.gains([tree.stages[self.cut] for tree in trees], line).max() >= self.margin / 2)

    def diverges(self, recursion: Recursion, end: float = 1.0) -> bool:
        """Whether free runs hit the model's guards or far outpace the series before `end`.

        The run from the last value is long. Those from all over the series last for a few horizons.
        """
        history, rows, length = self.history, self.rows(end=end), max(self.history.lengths)
        seen = np.array([history.targets[rows].min(axis=0), history.targets[rows].max(axis=0)])
        (low, high), most = recursion.bounds, min(FREE_STEPS, 10 * length)

        def escapes(origins: np.ndarray, steps: int) -> bool:
            paths, ends = recursion.run(history, origins, steps), seen
            # A guard at the extreme of the values seen is only a saturation.
            inside = ((paths > low) | (low >= ends[0])) & ((paths < high) | (high <= ends[1]))
            if recursion.logged:
                paths, ends = np.log(np.maximum(paths, np.finfo(float).tiny)), np.log(ends)
            room = (ends[1] - ends[0] + EXACT * np.abs(ends).max(axis=0)) * (1 + 3 * steps / length) + 1e-300
            inside &= (paths > ends[0] - room) & (paths < ends[1] + room)
            return 1 - inside.all(axis=(1, 2)).mean() > ESCAPES

        last = np.array([len(history.values) if end == 1 else rows[-1] + 1])
        long, short = np.clip(self.horizon, most, LONGEST_RUN), min(max(3 * self.horizon, 50), most)
        return escapes(last, long) or escapes(spaced(rows, FREE_RUNS), short)


def _trend_share(column: Floats) -> float:
    return np.corrcoef(np.arange(len(column)), column / np.ptp(column))[0, 1] ** 2 if np.ptp(column) else 0.0


def make_plan(history: History, season: int, settings: FitSettings) -> Plan:
    """Unless a horizon is given, a driven series is judged as a simulation, by long runs."""
    windows = Windows(history, _chosen_terms(history, season, settings.lags, settings.input_lags))
    max_weights: Any = settings.max_weights
    max_weights = load_preset("default").max_weights if max_weights is None else max_weights
    require_count("max_weights", max_weights, history.n_targets)
    simulates, reach = settings.horizon is None and history.is_driven, windows.reach
    horizon = int(settings.horizon or np.clip(season, *DEFAULT_HORIZONS))
    judged, shares = SIMULATED_STEPS if simulates else horizon, np.sort(windows.share[windows.rows()])
    held = min(math.ceil(HELD_SHARE * len(shares)), max(HELD_ROWS, 5 * judged))
    if len(shares) < FEWEST_ROWS or (cut := float(shares[-held])) == shares[0]:
        parts = f" in {len(history.lengths)} recordings" * (len(history.lengths) > 1)
        raise NtdeapError(f"{len(history.values)} values{parts} are too few for a lag of {reach}")
    steps = min(max(held, horizon) if simulates else JUDGED_STEPS, judged, max(history.lengths) - reach)
    return Plan(history, windows.terms, (), int(season), horizon, steps, cut, max_weights, simulates)


def _chosen_terms(history: History, season: int, lags: Lags | None, input_lags: InputLags | None) -> Terms:
    """The lags that were asked for; otherwise as many recent and seasonal ones as the length supports."""
    names, shortest = history.names[: history.n_measured], min(history.lengths)
    recent = 2 * len(history.values) ** (1 / 3) + 0.5 if season <= MOST_RECENT else MOST_RECENT
    recent = max(1, int(min(recent, shortest / 5, MOST_RECENT, 2 * MOST_RECENT / len(names))))
    if lags is None:
        years = range(1, min(max(int(0.4 * shortest / season), 1), 3) + 1) if season > 1 else ()
        seasonal = {year * season + after for year in years for after in range(min(recent, 3) + 1)}
        own = sorted({*range(1, recent + 1), *(lag for lag in seasonal if lag < shortest - 3)})
    else:
        own = sorted(checked_lags(lags, shortest))
    terms = [Lag(column, lag) for column in range(history.n_targets) for lag in own]
    outside = names[history.n_targets :]
    if input_lags is not None and not outside:
        raise NtdeapError("input lags are given, but there are no outside inputs")
    given: Any = input_lags if isinstance(input_lags, Mapping) else dict.fromkeys(outside, input_lags)
    for name in given.keys() - set(outside):
        raise unknown_name("outside input", name, outside)
    for column, name in enumerate(outside, history.n_targets):
        if (wanted := given.get(name)) is None:
            wanted = range(min(recent if lags is None else max(own), MOST_RECENT) + 1)
        terms += [Lag(column, lag) for lag in sorted(checked_lags(wanted, shortest, least=0))]
    require_count("the number of lags, over all columns,", len(terms), 1, MAX_TERMS)
    return *terms, *(Lag(column, 0) for column in range(len(names), len(history.names)))
