"""Networks: linear models that are grown where the residuals point, and pruned by saliency."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ntdeap.breeders.base import Breeder, Edit, Trees
from ntdeap.engine.archive import Entry
from ntdeap.operators import initialisation, structure
from ntdeap.operators.finishing import as_shown
from ntdeap.trees import NeuralTree


class Networks(Breeder):
    """Small networks, grown from linear models where the residuals point."""

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        grow = partial(structure.grow, evaluator=self.evaluator, growth=self.growth(), rng=self.rng)
        self.edits = [
            Edit("graft", partial(grow, substitution_rate=0.0), 1 - self.preset.substitution_rate),
            Edit("substitute", partial(grow, substitution_rate=1.0), self.preset.substitution_rate),
        ]

    def founders(self) -> list[NeuralTree]:
        """A constant, and fitted linear models of rising size."""
        preset = self.preset
        return initialisation.linear_trees(self.evaluator, preset.max_weights or 100, preset.weight_decay)

    def nominees(self, entries: Sequence[Entry]) -> list[Entry]:
        """Near `max_weights`, a leader that holds a redundant weight gives it up for a better use."""
        archive, most = self.evaluator.lineage.archive, self.toolbox.answer_limits.max_weights
        leaders, many = set(map(id, archive.front())), 2 * most - self.toolbox.limits.max_weights
        full = [entry.tree for entry in entries if id(entry) in leaders and entry.score.n_weights >= many]
        tidied = self.toolbox.allowed(as_shown(full, self.evaluator))
        return [*entries, *self.evaluator.offer(archive, tidied)]

    def welcome(self, laws: Trees) -> None:
        self.evaluator.offer(self.evaluator.lineage.archive, laws)
