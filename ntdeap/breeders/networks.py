"""Networks: linear models that are grown where the residuals point, and pruned by saliency."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from ntdeap.breeders.base import LEAP, SPAN, Breeder, Edit, Trees
from ntdeap.engine.archive import Entry
from ntdeap.engine.lineage import Standing
from ntdeap.operators import initialisation, structure
from ntdeap.operators.collapse import collapse, without_idle_curves
from ntdeap.operators.control import Logbook
from ntdeap.operators.finishing import LAW_WEIGHTS, as_shown
from ntdeap.operators.interaction import add_interaction
from ntdeap.operators.local_search import polished
from ntdeap.trees import NeuralTree, count_weights

CLOSE = 1e-4  # of the variance; measured tables leave more


class Networks(Breeder):
    """Small networks, grown from linear models where the residuals point."""

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        grow = partial(structure.grow, evaluator=self.evaluator, growth=self.growth(), rng=self.rng)
        self.edits = [
            Edit("graft", partial(grow, substitution_rate=0.0), 1 - self.preset.substitution_rate),
            Edit("substitute", partial(grow, substitution_rate=1.0), self.preset.substitution_rate),
            Edit("collapse", self._collapse, 0.05, work=2000),
        ]
        dataset = self.evaluator.dataset
        if "pi" in self.preset.kinds and dataset.root.arity == 1 and not dataset.loss.classifies:
            self.edits.append(Edit("add_interaction", self._add_interaction, 0.02, work=1000))

    def _add_interaction(self, individual: NeuralTree, **changes: Any) -> tuple[NeuralTree]:
        (child,) = self.simplify(*add_interaction(self.toolbox.clone(individual), self.evaluator, self.rng))
        limits = self.toolbox.limits
        limits = limits._replace(max_weights=changes.get("max_weights", limits.max_weights))
        return (child if limits.allow(child) else individual,)

    def odds(self, edit: Edit) -> float:
        """A rough fit has little bloat to undo."""
        is_rough = self.evaluator.lineage.standing.unexplained > math.sqrt(CLOSE)
        return edit.odds / 5 if edit.function == self._collapse and is_rough else edit.odds

    def _collapse(self, individual: NeuralTree, **changes: Any) -> tuple[NeuralTree]:
        (child,) = collapse(self.toolbox.clone(individual), self.evaluator, self.preset.activations, self.rng)
        (child,) = self.simplify(child)
        return (child if count_weights(child) <= count_weights(individual) else individual,)

    def founders(self) -> list[NeuralTree]:
        """A constant, and fitted linear models of rising size."""
        preset = self.preset
        return initialisation.linear_trees(self.evaluator, preset.max_weights or 100, preset.weight_decay)

    def nominees(self, entries: Sequence[Entry]) -> list[Entry]:
        """Leaders give up redundant weights: near `max_weights` for a better use, or in a close fit."""
        archive, most = self.evaluator.lineage.archive, self.toolbox.answer_limits.max_weights
        leaders, many = set(map(id, archive.front())), 2 * most - self.toolbox.limits.max_weights
        full = [entry.tree for entry in entries if id(entry) in leaders and entry.score.n_weights >= many]
        tidied, best = as_shown(full, self.evaluator), archive.least_risky()
        if best and any(best is e for e in entries) and best.score.error < CLOSE**2 * best.score.error_unit:
            (tree,) = without_idle_curves(NeuralTree(best.tree), self.evaluator)
            tidied += polished(self.simplify(tree), self.evaluator, 20, 0.0)
        return [*entries, *self.evaluator.offer(archive, self.toolbox.allowed(tidied))]

    def renew(self, logbook: Logbook) -> str | None:
        """A large tree that fits very closely may imitate an exact one, which a new start could find."""
        lineage = self.evaluator.lineage
        is_stuck = _digits_of_imitation(lineage.standing) and lineage.gain_over(SPAN) < LEAP
        return "restart" if is_stuck and self.preset.restart_patience else super().renew(logbook)

    def prospect(self, standing: Standing) -> float:
        return super().prospect(standing) + _digits_of_imitation(standing)

    def welcome(self, laws: Trees) -> None:
        self.evaluator.offer(self.evaluator.lineage.archive, laws)


def _digits_of_imitation(standing: Standing) -> float:
    """How many digits past a close fit the best tree reaches, if it is too large to be a law."""
    is_large = standing.leader and standing.leader.score.n_weights > LAW_WEIGHTS
    return max(math.log10(CLOSE / max(standing.unexplained, 1e-12)), 0) if is_large else 0.0
