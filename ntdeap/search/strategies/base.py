"""What sets one kind of search apart from another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ntdeap.core.limits import Limits
from ntdeap.core.score import WORST, safe_fitness
from ntdeap.engine.archive import Archive, Entry
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError
from ntdeap.search.settings import Part
from ntdeap.trees import NeuralTree

if TYPE_CHECKING:
    from ntdeap.search.presets import Preset
    from ntdeap.search.run import Run
    from ntdeap.search.toolbox import Toolbox


class Choice(NamedTuple):
    """The best tree of each size, smallest first, and the one among them to give as the answer."""

    leaders: list[Entry]
    chosen: Entry
    expected_errors: Sequence[float] | None = None  # of the leaders, on new rows
    sample: Sample | None = None  # that they were judged on, if it has a loss or outliers of its own


class Strategy(ABC):
    """It owns its wiring, its best so far and its final choice. All that changes is kept on the run."""

    reads: ClassVar[tuple[type[Part], ...]]
    bounds_formulas: ClassVar[bool] = False  # whether an answer that runs wild gets a bound

    def __init__(self, preset: "Preset", evaluator: Evaluator) -> None:
        self.preset, self.evaluator = preset, evaluator
        self.answer_limits = Limits(preset.max_weights or math.inf, preset.max_nodes, preset.max_layers)
        self.limits = self.answer_limits  # of the trees on the way there
        self.activations = preset.activations  # of the units in the primitive set
        self.widest_unit = 0  # that its operators make, if wider than a random one

    @abstractmethod
    def wire(self, toolbox: "Toolbox") -> None:
        """Register `founders`, `select`, `prune` and `survive`."""

    @abstractmethod
    def new_archive(self, limits: Limits, depth: int = 1) -> Archive:
        """An empty archive that ranks trees as this strategy does."""

    @abstractmethod
    def best_so_far(self, run: "Run") -> NeuralTree:
        """The tree that the log describes, after a generation."""

    @abstractmethod
    def choose(self, run: "Run", hurried: bool) -> Choice:
        """The end of a run. `hurried` leaves out whatever takes time."""

    def new_lineages(self) -> list[Lineage]:
        sample = Sample(self.evaluator.dataset, self.preset.sample_rows)
        return [Lineage(sample, self.new_archive(self.limits))]

    def restored_sample(self, state: Any) -> Sample:
        """The sample whose `state()` a checkpoint holds. Version 1 holds a count of rows."""
        return Sample.from_state(self.evaluator.dataset, state)

    def refill(self, run: "Run", archive: Archive, trees: Sequence[NeuralTree]) -> None:
        """Give an archive the trees that a checkpoint holds for it, while a lineage is being served."""
        archive.update(trees, self.evaluator.score_all(trees))

    def risks(self, run: "Run") -> dict[str, Any]:
        """What the logbook says of the answer so far: since the last restart, and in the whole run."""
        local, overall = (kept.preferred(self.evaluator.fitness) for kept in (run.lineage.archive, run.hall))
        return {"risk": local.risk if local else WORST, "least_risk": overall.risk if overall else WORST}

    def next_lineage(self, run: "Run") -> Lineage:
        """The one that breeds in the coming generation."""
        return run.lineages[0]

    def admit(self, run: "Run", trees: Sequence[NeuralTree]) -> None:
        """Offer new trees to the archive of the lineage in hand, and to the run's hall of fame."""
        for entry in run.lineage.archive.update(trees, self.evaluator.score_all(trees)):
            run.hall.add(entry)

    def renew(self, run: "Run", renewal: str) -> None:
        """Do to the lineage in hand what the alias `renew` asked for."""
        lineage, dataset = run.lineage, self.evaluator.dataset
        if renewal == "rows":
            lineage.sample = Sample(dataset, min(2 * lineage.sample.size, dataset.most_search_rows))
            lineage.archive, run.hall = (self.rescored(kept) for kept in (lineage.archive, run.hall))
        else:
            lineage.archive, lineage.population = lineage.archive.emptied(), []

    def rescored(self, archive: Archive) -> Archive:
        """A new archive of the same trees, ranked on the present sample."""
        trees, fresh = [entry.tree for entry in archive], archive.emptied()
        fresh.update(trees, self.evaluator.score_all(trees))
        return fresh

    def notes(self, run: "Run") -> dict[str, Any]:
        """Columns to add to the logbook's new row, or to replace in it."""
        return {}

    def seconds_to_choose(self, run: "Run") -> float:
        """A rough forecast of what `choose` will take."""
        return 0.0

    def _preferred(self, finalists: Archive, trees: Sequence[NeuralTree]) -> Choice:
        """The fitness variant's choice among `trees`, as the empty archive `finalists` ranks them."""
        finalists.update(trees, self.evaluator.score_all(trees))
        chosen = finalists.preferred(self.evaluator.fitness)
        if chosen is None:
            raise NtdeapError(f"the run found no tree with a finite error within the {finalists.limits}")
        if safe_fitness(self.evaluator.fitness, chosen.score) >= WORST:
            raise NtdeapError("the fitness variant gave no finite value for any tree")
        return Choice(finalists.leaders(), chosen)
