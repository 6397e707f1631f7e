"""Laws that are reached without the lineage's edits: by a grammar, linear algebra or another side."""

import math
import random
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ntdeap.algebra.activations import EXP, RELU, SIN, THRESHOLD
from ntdeap.algebra.forms import Sum, read, sums_in, write
from ntdeap.algebra.tidying import finite_or, tidy
from ntdeap.breeders.base import Breeder
from ntdeap.core.loss import Loss
from ntdeap.core.registry import load_loss
from ntdeap.engine.archive import Entry
from ntdeap.engine.dataset import EXACT_ROWS
from ntdeap.engine.sample import Sample
from ntdeap.kernels.layout import activation_key
from ntdeap.laws.fitting import FORM_FIT, fit_forms, fit_reciprocals, work_of
from ntdeap.laws.founders import founding_laws
from ntdeap.laws.groups import grouped_forms
from ntdeap.laws.inputs import Inputs
from ntdeap.laws.jumps import fast_waves, switches
from ntdeap.laws.rational import rational_forms
from ntdeap.laws.small_forms import small_forms
from ntdeap.laws.solving import Swap, breed_swapped, solved
from ntdeap.laws.styles import compressed
from ntdeap.laws.table import SurveyRows
from ntdeap.operators.finishing import has_sound_domain
from ntdeap.trees import NeuralTree

FEW_ROWS = 128  # on which the many small forms are screened and fitted
BATCH = 32  # forms that are fitted between two looks at the deadline
PROPOSED = 4
BROOD, GENERATIONS, DEPTH = 40, 6, 3  # of a search from another side


class Survey:
    """Each method gives fitted trees for a single target, as entries with the least risky first."""

    def __init__(self, toolbox: Any) -> None:
        self.toolbox, self.evaluator, self.dataset = toolbox, toolbox.evaluator, toolbox.evaluator.dataset
        self.activations = frozenset(map(activation_key, ("identity", *toolbox.preset.activations)))

    def small_forms(self, loss: Loss | None) -> list[Entry]:
        return self._best(small_forms(self._table(FEW_ROWS, loss), self.activations), FEW_ROWS, loss)

    def all_small_forms(self, loss: Loss | None) -> list[Entry]:
        forms = small_forms(self._table(FEW_ROWS, loss), self.activations)
        return self._ranked(forms, FEW_ROWS, loss, len(forms))

    def first(self) -> list[Entry]:
        """The small forms under each model of the noise, a switch, and fast waves."""
        table = self._table(self.dataset.most_search_rows)
        with np.errstate(all="ignore"):
            jumps = switches(table) if self.activations & {RELU, THRESHOLD} else []
            jumps += fast_waves(table) if SIN in self.activations else []
        losses = [None, *[load_loss("relative")] * self.dataset.may_be_relative]
        return [*self._best(jumps, EXACT_ROWS), *(e for loss in losses for e in self.small_forms(loss))]

    def grouped(self) -> list[Entry]:
        """A power law times a small form in one product of inputs."""
        with np.errstate(all="ignore"):
            forms, reciprocals = grouped_forms(self._table(EXACT_ROWS), self.activations)
        with self.evaluator.serving(self._sample(FEW_ROWS)):
            flats = self.evaluator.run(fit_reciprocals, self._flats(reciprocals)) if reciprocals else []
        return self._best([*forms, *(read(flat)[0] for flat in flats)], 2 * FEW_ROWS)

    def ratios(self) -> list[Entry]:
        return self._best(rational_forms(self._table(EXACT_ROWS), self.activations), FEW_ROWS, count=1)

    def from_side(self, column: int, rng: random.Random) -> list[Entry]:
        """An exact law, if a short search finds one for that input which can be solved for the target."""
        dataset, root, n_rows = self.dataset, self.dataset.root, len(self.dataset.law_inputs.ones)
        (X, y, _), bounds = dataset.raw_rows(n_rows), dataset.input_bounds.copy()
        scale = dataset.law_inputs.scales[column] / dataset.median_size
        X[:, column] = (y[:, 0] - root.centres[0]) / root.scales[0]
        bounds[:, column] = (dataset.target_bounds[:, 0] - root.centres[0]) / root.scales[0]
        swap = Swap(column, scale, Inputs(X, bounds))
        sample = self._sample(FEW_ROWS, compressed(dataset.median_size))
        flats, cutoffs = founding_laws(swap.inputs, 1, EXP in self.activations, rng), list[float]()
        niches: dict[int, list[tuple[float, bytes]]] = {}
        for _ in range(GENERATIONS):
            with self.evaluator.serving(sample):
                brood = self.evaluator.run(breed_swapped, flats, swap, self.activations, cutoffs, rng=rng)
            self.evaluator.lineage.work += sum(Breeder.overhead + work for *_, work in brood)
            if exact := [flat for error, _, flat, _ in brood if error < dataset.rounding(sample.view)]:
                with np.errstate(all="ignore"):
                    return self._best(
                        [law for flat in exact if (law := solved(flat, swap))], FEW_ROWS, count=1
                    )
            for error, parts, flat, _ in brood:
                if all(not math.isclose(error, old, rel_tol=1e-3) for old, _ in niches.setdefault(parts, [])):
                    niches[parts] = sorted([*niches[parts], (error if error >= 0 else math.inf, flat)])[
                        :DEPTH
                    ]
            cutoffs = [niches[n][-1][0] if n in niches else math.inf for n in range(max(niches) + 1)]
            chosen = rng.choices(list(niches.values()), [1 / (1 + parts) for parts in niches], k=BROOD)
            flats = [niche[int(len(niche) * rng.random() ** 2)][1] for niche in chosen]
        return []

    def _sample(self, n_rows: int, loss: Loss | None = None) -> Sample:
        return Sample(self.dataset, n_rows, True, loss, self.evaluator.sample.view.outliers)

    def _table(self, n_rows: int, loss: Loss | None = None) -> SurveyRows:
        root, inputs, rows = self.dataset.root, self.dataset.law_inputs, self.dataset.raw_rows(n_rows)
        kept = ~np.isin(np.arange(len(rows[0])), self.evaluator.sample.view.outliers)
        X, y, weights = (part[kept] for part in rows)
        target = (y[:, 0] - root.centres[0]) / root.scales[0]
        is_relative = (loss or self.dataset.loss).unit_power == 0 and target.all()
        return SurveyRows(
            inputs, (X / inputs.scales).T, target, np.sqrt(weights) / np.abs(target) ** is_relative
        )

    def _flats(self, forms: Sequence[Sum]) -> list[bytes]:
        allowed = (
            form for form in forms if {total.activation for total in sums_in([form])} <= self.activations
        )
        tidied = (finite_or(write(tidy([form], self.dataset.law_inputs.positive)), b"") for form in allowed)
        return list(filter(None, dict.fromkeys(tidied)))

    def _ranked(self, forms: Sequence[Sum], n_rows: int, loss: Loss | None, depth: int) -> list[Entry]:
        """Fitted, and so many of each size."""
        evaluator, toolbox = self.evaluator, self.toolbox
        if not (flats := self._flats(forms)):
            return []
        archive = evaluator.new_archive(depth, toolbox.answer_limits)
        sample = self._sample(n_rows, loss)
        evaluator.lineage.work += sum(Breeder.overhead + work_of(f, sample.size, FORM_FIT) for f in flats)
        with evaluator.serving(sample):
            batches = (flats[k : k + BATCH] for k in range(0, len(flats), BATCH))
            fitted = (flat for batch in batches for flat in evaluator.run(fit_forms, batch))
            trees = [NeuralTree(evaluator.codec.decode(flat)) for flat in fitted]
            evaluator.offer(archive, toolbox.allowed(toolbox.within_static_limits(trees)))
        return sorted(archive, key=attrgetter("risk"))

    def _best(
        self, forms: Sequence[Sum], n_rows: int, loss: Loss | None = None, count: int = PROPOSED
    ) -> list[Entry]:
        """The `count` least risky that could be shown, and for the front the best of each other size."""
        found: list[Entry] = []
        ranked = self._ranked(forms, n_rows, loss, PROPOSED)
        with self.evaluator.serving(self._sample(n_rows, loss)):
            for entry in ranked:
                is_wanted = len(found) < count or all(
                    entry.score.n_weights != e.score.n_weights for e in found
                )
                if is_wanted and has_sound_domain(entry, self.evaluator):
                    found.append(entry)
        return found
