"""The hall of fame: the best tree of each size in a whole run. This one goes by the training error."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ntdeap.engine.archive import Archive, Entry
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.lineage import Standing
from ntdeap.engine.sample import Sample
from ntdeap.operators.local_search import polished
from ntdeap.trees import NeuralTree


class Ranking(NamedTuple):
    """An archive, and the rows and the loss that it ranks by."""

    sample: Sample
    archive: Archive


Presented = tuple[Entry, NeuralTree, float | None]


class Hall:
    """It outlives restarts. It has a ranking for each model of the noise, the problem's own first."""

    def __init__(self, toolbox: Any) -> None:
        self.toolbox, self.preset = toolbox, toolbox.preset
        self.evaluator: Evaluator = toolbox.evaluator
        self.rankings = self.new_rankings(self.preset.sample_rows)

    def new_rankings(self, size: float, outliers: tuple[int, ...] = ()) -> list[Ranking]:
        return [Ranking(Sample(self.evaluator.dataset, size), Archive(1, self.toolbox.answer_limits))]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.rankings = [Ranking(sample, archive.copy()) for sample, archive in self.rankings]
        return twin

    @property
    def leading(self) -> Ranking:
        """The ranking that the answer would come from."""
        return self.rankings[0]

    @property
    def outliers(self) -> tuple[int, ...]:
        return self.rankings[0].sample.view.outliers

    def trees(self) -> list[NeuralTree]:
        return [tree for ranking in self.rankings for tree in ranking.archive.trees()]

    def standing(self, with_noise: bool = False) -> Standing:
        """Telling noise from a misfit takes time, so it is done only `with_noise`."""
        return Standing(self.leading.archive.least_risky(), self.leading.sample.n_rows)

    def offer(self, ranking: Ranking, trees: Sequence[NeuralTree]) -> None:
        """Let in those that beat the tree of their size, as they are."""
        with self.evaluator.serving(ranking.sample):
            self.evaluator.offer(ranking.archive, trees)

    def admit(self, nominees: Sequence[Entry], are_laws: bool, in_full: bool) -> None:
        """Take a breeder's proposals. Unless `in_full`, only those that could be the answer need a place."""
        self.offer(self.rankings[0], [entry.tree for entry in nominees])

    def move(self, size: float, outliers: tuple[int, ...]) -> None:
        """Rank the trees on other rows. They are refitted if other rows are set aside."""
        old, refits, decay = self.rankings, outliers != self.outliers, self.preset.weight_decay
        self.rankings = self.new_rankings(size, outliers)
        for ranking, (_, archive) in zip(self.rankings, old, strict=True):
            with self.evaluator.serving(ranking.sample):
                trees = archive.trees()
                self.offer(ranking, polished(trees, self.evaluator, 15, decay) if refits else trees)

    def final(self, extra: Sequence[NeuralTree], hurried: bool) -> Ranking:
        """The candidates for the answer, on all the rows that a search uses. `extra` trees compete too."""
        (ranking,) = self.new_rankings(self.evaluator.dataset.most_search_rows)
        self.offer(ranking, [*(entry.tree for entry in self.leading.archive.front()), *extra])
        return ranking

    def presented(self, ranking: Ranking, chosen: Entry, hurried: bool) -> list[Presented]:
        """The front's entries, the tree to show for each, and what leaving rows out adds to its error."""
        return [(entry, entry.tree, None) for entry in ranking.archive.leaders()]

    def seconds_to_finish(self, sizes: Sequence[int]) -> float:
        """A rough forecast of what `final` will take with trees of these sizes."""
        return 0.0
