"""What a breeder is, and what it does unless it says otherwise."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ntdeap.core.simulation import Simulation
from ntdeap.engine.archive import Entry
from ntdeap.engine.batching import Batched, batch_form
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.lineage import Lineage, Standing
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError, require_number
from ntdeap.operators import basics, local_search, mutation, selection, structure
from ntdeap.operators.control import SMALL_GAIN, Logbook, Phase
from ntdeap.operators.finishing import LAW_WEIGHTS
from ntdeap.trees import NeuralTree

Trees = Sequence[NeuralTree]
Edited = list[tuple[NeuralTree]]
SAMPLE_SPAN = 4  # generations over which progress on a sample is judged
SPAN, LEAP = 12, 0.25  # without noise, a start ends after so many generations that lack such a gain
LEAST_LENGTH = 1 / 3  # of the longest law; a shorter formula is sought for no less long
AMPLE_ROWS, FEW_ROWS = 600, 100  # between them, patience shrinks as a mean's precision does


@dataclass(eq=False)
class Edit:
    """An entry of a breeder's `edits`. Calling it calls its function.

    Args:
        name: What it is known by.
        function: A mutation in DEAP's convention: it is given a tree, and returns `(tree,)`.
        odds: How often it is drawn, relative to the breeder's other edits.
        work: What a call of a dear edit counts for when turns are shared out: about its microseconds.

    Example:
        >>> toolbox = ntdeap.make_toolbox(ntdeap.load_problem("planets"))
        >>> edits = {edit.name: edit for edit in toolbox.breeders["laws"].edits}
        >>> edits["add_wave"].odds = 0
    """

    name: str
    function: Callable[..., Any]
    odds: float = 1.0
    work: float = 0.0

    def __call__(self, tree: NeuralTree) -> tuple[NeuralTree]:
        return self.function(tree)


class Breeder:
    """One way to make trees. A run gives each breeder a population, and they take turns.

    While it has the turn, the toolbox's aliases `founders`, `population`, `select`, `mutate`, `grow`,
    `prune`, `simplify`, `local_search`, `survive` and `renew` are its methods of those names. They also
    work outside a run. A subclass needs only some `edits`, and keeps nothing that changes on itself.

    Args:
        toolbox: The toolbox that it belongs to.

    Attributes:
        edits: The list of `Edit` entries that `grow` draws from.

    Example:
        >>> toolbox = ntdeap.make_toolbox(ntdeap.load_problem("planets"), seed=0)
        >>> laws = toolbox.breeders["laws"]
        >>> (law,) = laws.local_search(laws.founders()[0])
        >>> round(law[1].exponent, 1)
        1.5
    """

    by_values = False  # whether it goes by the values of `evaluate` alone, and not by the table's risk
    proposes = True  # whether it can go on by that risk while an objective of the user's own judges
    finds_laws = False  # whether the hall should snap its trees' numbers to simple ones
    overhead, row_cost = 200.0, 0.02  # its work for a child, and for each node and row of one

    def __init__(self, toolbox: Any) -> None:
        self.toolbox, self.preset, self.rng = toolbox, toolbox.preset, toolbox.rng
        self.evaluator: Evaluator = toolbox.evaluator
        self.edits: list[Edit] = []

    def applies(self) -> bool:
        """Whether it has anything to do on this problem."""
        return not isinstance(self.toolbox.problem, Simulation)

    # The aliases.

    def founders(self) -> list[NeuralTree]:
        """The trees that it starts from. `population` fills the rest of a first generation."""
        return []

    def population(self, n: int) -> list[NeuralTree]:
        """Random trees."""
        return basics.population(n, self.toolbox)

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """Parents of all sizes, and most near the size of the fittest."""
        return selection.select_by_size(individuals, k, self.evaluator, rng=self.rng)

    def mutate(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """Another unit type or input."""
        return mutation.mutate(individual, self.toolbox.pset, self.rng)

    @Batched
    def grow(self, individuals: Trees, **changes: Any) -> Edited:
        """One of the `edits`, drawn by their odds. It is given any `changes` as keywords."""
        odds, results = self._checked_odds(), [(individual,) for individual in individuals]
        batches: dict[Edit, dict[int, int]] = {}
        for place, individual in enumerate(individuals if any(odds) else ()):
            edit = self.draw_edit(odds)
            self.evaluator.lineage.work += edit.work
            if batch_form(edit.function):  # its seed is drawn now, as it would be were it called alone
                batches.setdefault(edit, {})[place] = self.rng.getrandbits(64)
                continue
            results[place] = result = edit.function(individual, **changes)
            if not (isinstance(result, tuple) and len(result) == 1):
                kind = type(result).__name__
                raise NtdeapError(f"the edit {edit.name!r} must return (tree,), not a {kind}")
        for edit, seeds in batches.items():
            on_all: Any = batch_form(edit.function)
            on_all([individuals[place] for place in seeds], rng=_Drawn(iter(seeds.values())), **changes)
        return results

    @Batched
    def prune(self, individuals: Trees) -> Edited:
        """The least salient term or bias goes."""
        decay = self.preset.weight_decay
        return structure.prune_by_saliency.on_all(individuals, self.evaluator, decay, rng=self.rng)

    @Batched
    def simplify(self, individuals: Trees) -> Edited:
        """Sums and products merge."""
        return structure.simplify.on_all(individuals, self.evaluator)

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """The fit that the setting `local_search` names."""
        preset, rng = self.preset, rng or self.rng
        given = individuals, self.evaluator, preset.search_steps if steps is None else steps
        if preset.local_search == "levenberg-marquardt":
            return local_search.levenberg_marquardt.on_all(*given, preset.weight_decay, rng)
        if preset.local_search == "hill-climb":
            return local_search.hill_climb.on_all(*given, preset.gene_rate, rng)
        return local_search.bga.on_all(*given, **self.trial_settings(), rng=rng)

    def survive(self, population: Trees, offspring: Trees) -> list[NeuralTree]:
        """The few least risky trees of each size."""
        return selection.keep_archive(population, offspring, self.evaluator)

    def renew(self, logbook: Logbook) -> str | None:
        """Return "rows" for a larger sample, "restart" to begin afresh, or None."""
        lineage, patience = self.evaluator.lineage, self.preset.restart_patience
        if lineage.sample.size < self.evaluator.dataset.most_search_rows:
            # Fitting p weights to n rows gains p/n by chance; progress much below that needs more rows.
            resolution = 2 * logbook[-1]["n_weights"] / lineage.sample.n_rows
            return "rows" if lineage.risks and lineage.gain_over(SAMPLE_SPAN) <= resolution else None
        return "restart" if patience and lineage.gain_over(patience) < SMALL_GAIN else None

    # What the loop asks besides. The lineage in hand is `self.evaluator.lineage`.

    def new_lineage(self, name: str) -> Lineage:
        sample = Sample(self.evaluator.dataset, self.preset.sample_rows)
        return Lineage(sample, self.evaluator.new_archive(2, self.toolbox.limits), name)

    def begin_epoch(self, renewal: str) -> None:
        """Do what the alias `renew` asked for."""
        lineage, dataset = self.evaluator.lineage, self.evaluator.dataset
        if renewal == "rows":
            size = min(2 * lineage.sample.size, dataset.most_search_rows)
            self.move(Sample(dataset, size, outliers=lineage.sample.view.outliers))
        else:
            lineage.archive, lineage.population = lineage.archive.emptied(), []

    def move(self, sample: Sample, refits: bool = False) -> None:
        """Rank the lineage's trees on other rows."""
        lineage, trees = self.evaluator.lineage, self.evaluator.lineage.archive.trees()
        trees = trees if sample.view.power is not None else self.as_answers(trees)
        lineage.sample, lineage.archive = sample, lineage.archive.emptied()
        if refits:
            decay = 0.0 if self.finds_laws else self.preset.weight_decay
            refitted = local_search.polished(trees, self.evaluator, 15, decay)
            trees = self.toolbox.allowed(refitted)
            lineage.population = trees if lineage.population else []
        self.evaluator.offer(lineage.archive, trees)

    def rationed(self, size: int, phase: Phase) -> tuple[int, Phase]:
        """The number of children and the steps of their search, should it have to spend less on them."""
        return size, phase

    def unfinished(self) -> list[NeuralTree]:
        """Members of the population whose copies join the children, for more local search."""
        return []

    def champion(self) -> NeuralTree | None:
        """The answer so far, if it knows better than the last values do."""
        return None

    def worth_evaluating(self, children: Trees) -> list[NeuralTree]:
        """Those whose training error leaves them a chance under this breeder's `survive`."""
        archive, scores = self.evaluator.lineage.archive, self.evaluator.measure_all(children)
        return [child for child, score in zip(children, scores, strict=True) if archive.has_chance(score)]

    def nominees(self, entries: Sequence[Entry]) -> list[Entry]:
        """What it proposes to the hall of fame, after these have been offered to its archive."""
        return list(entries)

    def finalists(self) -> list[Entry]:
        """What it proposes before it starts afresh, and at the end."""
        return self.evaluator.lineage.archive.thinned_front()

    def as_answers(self, trees: Trees) -> list[NeuralTree]:
        """Its trees as formulas for the target, should it breed them for something else."""
        return list(trees)

    def welcome(self, laws: Trees) -> None:
        """Other breeders' laws have entered the hall of fame."""

    def prospect(self, standing: Standing) -> float:
        """Multiplies its share of the work, and its patience. Few rows pay only for a short formula.

        Where a formula leaves only noise, all that remains is to shorten it.
        """
        length = standing.leader.score.n_weights / LAW_WEIGHTS if standing.leader and standing.noise else 1
        rows = math.sqrt(min(max(standing.n_rows, FEW_ROWS), AMPLE_ROWS) / AMPLE_ROWS)
        return rows * min(max(length, LEAST_LENGTH), 1)

    def odds(self, edit: Edit) -> float:
        return edit.odds

    def draw_edit(self, odds: Sequence[float]) -> Edit:
        return self.rng.choice(self.edits) if len(set(odds)) == 1 else self.rng.choices(self.edits, odds)[0]

    def trial_settings(self) -> dict[str, Any]:
        """Of the BGA's steps. With a range of 0 they flip signs, which is the hill climb."""
        preset = self.preset
        step_range = preset.step_range if preset.local_search == "bga" else 0
        return {"step_range": step_range, "precision": preset.step_precision, "rate": preset.gene_rate}

    def growth(self) -> structure.Growth:
        """What growth that is guided by the residuals may add."""
        preset, limits = self.preset, self.toolbox.limits
        return structure.Growth(
            preset.activations,
            products="pi" in preset.kinds,
            candidates=preset.growth_candidates,
            substitution_rate=preset.substitution_rate,
            max_weights=int(min(limits.max_weights, 2 * limits.max_nodes)),
            max_nodes=int(limits.max_nodes),
            decay=preset.weight_decay,
            exponents=preset.exponents and preset.strategy == "archive",
        )

    def _checked_odds(self) -> list[float]:
        for edit in self.edits:
            if not isinstance(edit, Edit):
                raise NtdeapError(f"a breeder's edits must be ntdeap.Edit entries, not {edit!r}")
            require_number(f"the odds of {edit.name}", edit.odds, 0)
        return list(map(self.odds, self.edits))


class _Drawn(NamedTuple):
    """Stands for a generator, and gives out seeds that were drawn before."""

    seeds: Iterator[int]

    def getrandbits(self, n_bits: int) -> int:
        return next(self.seeds)
