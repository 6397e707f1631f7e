"""The papers' algorithms: truncation selection, and children who replace their parents."""

from functools import partial
from typing import Any

from ntdeap.breeders.base import Breeder, Edit, Edited, Trees
from ntdeap.engine.archive import Archive
from ntdeap.engine.batching import Batched
from ntdeap.engine.lineage import Lineage, Standing
from ntdeap.engine.sample import Sample
from ntdeap.operators import mutation, selection, structure, subtrees
from ntdeap.trees import NeuralTree


class Papers(Breeder):
    """The algorithms of 1994 and 1997. Its edits are their mutations, and `mutate` draws from them."""

    proposes = False

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        self.edits = [
            Edit("unit_type", partial(mutation.mutate_unit_type, pset=toolbox.pset, rng=self.rng)),
            Edit("input_label", partial(mutation.mutate_input_label, pset=toolbox.pset, rng=self.rng)),
        ]

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """Truncation."""
        return selection.select_truncation(individuals, k, self.preset.truncation, self.rng)

    def mutate(self, individual: NeuralTree) -> tuple[NeuralTree]:
        """One of the `edits`."""
        return super().grow(individual)

    @Batched
    def grow(self, individuals: Trees, **changes: Any) -> Edited:
        """An edit that the residuals guide, which the papers do not have."""
        return structure.grow.on_all(individuals, self.evaluator, self.growth(), self.rng, **changes)

    @Batched
    def prune(self, individuals: Trees) -> Edited:
        """A fitter descendant moves up."""
        local_fitness = subtrees.LocalFitness(self.evaluator, self.preset.local_error == "rescaled")
        return [subtrees.prune_to_descendant(tree, local_fitness, self.rng) for tree in individuals]

    def survive(self, population: Trees, offspring: Trees) -> list[NeuralTree]:
        """The children, with the best so far."""
        return selection.replace_worst(population, offspring)

    def new_lineage(self, name: str) -> Lineage:
        sample = Sample(self.evaluator.dataset, self.preset.sample_rows)
        return Lineage(sample, Archive(1, self.toolbox.limits), name)

    def worth_evaluating(self, children: Trees) -> list[NeuralTree]:
        return list(children)

    def prospect(self, standing: Standing) -> float:
        return 1.0
