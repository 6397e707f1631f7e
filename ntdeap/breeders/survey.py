"""Laws that are reached without the lineage's edits: by a grammar, linear algebra or another side."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ntdeap.algebra.activations import EXP, RELU, SIN, THRESHOLD
from ntdeap.algebra.forms import Power, Sum, sums_in, terms_in, write
from ntdeap.algebra.tidying import finite_or, tidy
from ntdeap.breeders.base import Breeder, Trees
from ntdeap.core.limits import Limits
from ntdeap.core.loss import Loss
from ntdeap.core.problem import Problem
from ntdeap.core.registry import load_loss
from ntdeap.engine.archive import Entry
from ntdeap.engine.dataset import EXACT_ROWS, Dataset
from ntdeap.engine.dispatch import Task
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.sample import Sample
from ntdeap.kernels.layout import activation_key
from ntdeap.laws.edits import edit_laws, quick_edit
from ntdeap.laws.fitting import FORM_FIT, fit_forms, fit_laws, work_of
from ntdeap.laws.groups import grouped_forms
from ntdeap.laws.jumps import fast_waves, switches
from ntdeap.laws.rational import exact_ratios, ratios_of_waves
from ntdeap.laws.small_forms import small_forms
from ntdeap.laws.solving import solved
from ntdeap.laws.styles import STYLES, compressed, founding_laws
from ntdeap.laws.table import SurveyRows
from ntdeap.operators.custom import customary_archive
from ntdeap.operators.finishing import has_sound_domain
from ntdeap.operators.selection import select_by_parts
from ntdeap.trees import NeuralTree

FEW_ROWS = 128  # on which the many small forms are screened and fitted
PROPOSED = 4
BROOD, GENERATIONS, DEPTH = 40, 5, 3  # of a search from another side


_thread_pools = cache(ThreadpoolController)


@contextmanager
def _small_algebra() -> Iterator[None]:
    """Candidates may overflow. Threads would cost more than these matrices, above all on a busy machine."""
    with np.errstate(all="ignore"), _thread_pools().limit(limits=1, user_api="blas"):
        yield


class Survey:
    """The laws' tasks on one table, and the `work` that they take. A `side` has another column as target.

    Each survey gives fitted trees for a single target, as entries with the least risky first.
    """

    def __init__(self, toolbox: Any, side: Evaluator | None = None) -> None:
        self.toolbox, self.evaluator, self.work = toolbox, side or toolbox.evaluator, 0.0
        self.dataset, self.allowed = self.evaluator.dataset, list if side else toolbox.allowed
        self.activations = frozenset(map(activation_key, ("identity", *toolbox.preset.activations)))

    def small_forms(self, loss: Loss | None) -> list[Entry]:
        return self._best(self._small_forms(loss), FEW_ROWS, loss)

    def all_small_forms(self, loss: Loss | None) -> list[NeuralTree]:
        with self.evaluator.serving(self._sample(FEW_ROWS, loss)):
            return self.decoded(self._fitted(self._small_forms(loss)))

    @_small_algebra()
    def _small_forms(self, loss: Loss | None) -> list[Sum]:
        table = self._table(FEW_ROWS, loss)
        return small_forms(table, [[table.power(c)] for c in table.inputs.quantities], self.activations)

    @_small_algebra()
    def first(self) -> list[Entry]:
        """The small forms under each model of the noise, a switch, and fast waves."""
        table = self._table(self.dataset.most_search_rows)
        jumps = switches(table) if self.activations & {RELU, THRESHOLD} else []
        jumps += fast_waves(table) if SIN in self.activations else []
        losses = [None, *[load_loss("relative")] * self.dataset.may_be_relative]
        return [*self._best(jumps, EXACT_ROWS), *(e for loss in losses for e in self.small_forms(loss))]

    @_small_algebra()
    def grouped(self) -> list[Entry]:
        """A power law times a small form in one product of inputs."""
        return self._best(grouped_forms(self._table(EXACT_ROWS), self.activations), 2 * FEW_ROWS)

    @_small_algebra()
    def ratios(self) -> list[Entry]:
        exact = exact_ratios(self._table(EXACT_ROWS, unrounded=True), self.dataset.law_inputs.usable)
        return self._best(exact, FEW_ROWS, count=1)

    @_small_algebra()
    def waves(self) -> list[Entry]:
        """Only an exact law can come of it, so it may take the data's own units for radians."""
        cells = np.hstack(self.dataset.raw_rows(FEW_ROWS)[:2]).ravel().tolist()
        if SIN not in self.activations or all(float(f"{cell:.8g}") == cell for cell in cells):
            return []  # rounded numbers cannot hold a sine's values exactly
        return self._best(ratios_of_waves(self._table(EXACT_ROWS, unrounded=True)), FEW_ROWS, count=1)

    @_small_algebra()
    def from_side(self, column: int, rng: random.Random) -> list[Entry]:
        """An exact law, if a short search finds one for that input which can be solved for the target."""
        own, table = self.evaluator, self._table(EXACT_ROWS)
        X = table.columns.T.copy()
        X[:, column] = table.target
        dataset = Dataset(Problem(X, table.columns[column]), "uncentred")
        workers = own.workers.sibling(dataset)
        workers.alone, workers.deadline = True, own.workers.deadline
        evaluator = Evaluator(dataset, own.dispatcher.activations, own.fitness, workers, own.criterion, False)
        side, given = Survey(self.toolbox, evaluator), Power(column, dataset.root.scales[0])
        bred = map(evaluator.codec.encode, side._bred(rng))
        laws = [law for flat in bred if (law := solved(flat, dataset.law_inputs, given))]
        for power in {power for term in terms_in(laws) for power in term.powers}:
            power.scale *= table.inputs.scales[power.column]
        self.work += side.work
        return self._best(laws, FEW_ROWS, count=1)

    def _bred(self, rng: random.Random) -> list[NeuralTree]:
        """The exact laws of a few generations, the last of which is that of the surveys."""
        evaluator, sample = self.evaluator, self._sample(FEW_ROWS, compressed(self.dataset.median_size))
        archive, laws = evaluator.new_archive(DEPTH, Limits(), "n_parts"), self.founders(rng)
        with evaluator.serving(sample):
            for turn in range(GENERATIONS + 1):
                if turn == GENERATIONS:
                    laws = [entry.tree for entry in (*self.small_forms(None), *self.grouped())]
                elif archive.niches:
                    laws = list(map(NeuralTree, select_by_parts(archive.trees(), BROOD, evaluator, rng)))
                    self.rework(laws, edit_laws, quick_edit, self.activations, STYLES[0], rng=rng)
                self.rework(laws, fit_laws, archive.cutoffs(), 0.0, True, rng=rng)
                self.work += len(laws) * Breeder.overhead
                entries = evaluator.offer(archive, laws)
                if exact := [entry.tree for entry in entries if entry.score.error < sample.exact_error]:
                    return exact
        return []

    def founders(self, rng: random.Random) -> list[NeuralTree]:
        inputs, n_outputs = self.dataset.law_inputs, self.dataset.root.arity
        return self.decoded(founding_laws(inputs, n_outputs, EXP in self.activations, rng))

    @_small_algebra()
    def rework(self, laws: Trees, task: Task, *settings: Any, rng: Any) -> None:
        """Each law becomes the task's result for it."""
        codec, inputs = self.evaluator.codec, self.dataset.law_inputs
        results = self.evaluator.run(task, list(map(codec.encode, laws)), inputs, *settings, rng=rng)
        for law, (flat, work) in zip(laws, results, strict=True):
            codec.overwrite(law, flat)
            self.work += work

    def _sample(self, n_rows: int, loss: Loss | None = None) -> Sample:
        return Sample(self.dataset, n_rows, True, loss, self.evaluator.sample.view.outliers)

    def _table(self, n_rows: int, loss: Loss | None = None, unrounded: bool = False) -> SurveyRows:
        dataset, inputs = self.dataset, self.dataset.law_inputs
        (X, y), (raw_X, raw_y, weights) = dataset.own_rows(n_rows), dataset.raw_rows(n_rows)
        X, y = X / inputs.own_scales, dataset.scaled_targets(y)
        if unrounded:
            X, y = raw_X / inputs.scales, (raw_y - dataset.root.centres) / dataset.root.scales
        kept = ~np.isin(np.arange(len(X)), self.evaluator.sample.view.outliers)
        X, target, weights = X[kept], y[kept, 0], weights[kept]
        is_relative = (loss or self.dataset.loss).unit_power == 0 and target.all()
        weights = np.sqrt(weights) / np.abs(target) ** is_relative
        return SurveyRows(inputs, X.T, target, weights)

    def decoded(self, flats: Iterable[bytes]) -> list[NeuralTree]:
        return [NeuralTree(self.evaluator.codec.decode(flat)) for flat in flats]

    def _fitted(self, forms: Sequence[Sum]) -> list[bytes]:
        """Those that the activations allow, on the present sample."""
        allowed = (form for form in forms if all(s.activation in self.activations for s in sums_in([form])))
        tidied = (finite_or(write(tidy([form], self.dataset.law_inputs.positive)), b"") for form in allowed)
        flats, n_blocks = list(filter(None, dict.fromkeys(tidied))), self.evaluator.sample.view.n_blocks
        self.work += sum(Breeder.overhead + work_of(flat, n_blocks, FORM_FIT) for flat in flats)
        return self.evaluator.run(fit_forms, flats) if flats else []

    def _best(
        self, forms: Sequence[Sum], n_rows: int, loss: Loss | None = None, count: int = PROPOSED
    ) -> list[Entry]:
        """The `count` least risky that could be shown, and for the front the best of each other size."""
        evaluator, found = self.evaluator, list[Entry]()
        archive = customary_archive(evaluator, PROPOSED, self.toolbox.answer_limits)
        with evaluator.serving(self._sample(n_rows, loss)):
            evaluator.offer(archive, self.allowed(self.decoded(self._fitted(forms))))
            for entry in sorted(archive, key=attrgetter("risk")):
                is_new_size = all(entry.score.n_weights != each.score.n_weights for each in found)
                if (len(found) < count or is_new_size) and has_sound_domain(entry, evaluator):
                    found.append(entry)
        return found
