"""The default search's hall of fame: the least risky formula of each size, for each model of the noise."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

import numpy as np

from ntdeap.core.registry import load_loss
from ntdeap.engine.archive import Entry
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.lineage import Standing
from ntdeap.engine.residuals import is_noise
from ntdeap.engine.risk import is_empirical
from ntdeap.engine.sample import Sample
from ntdeap.operators.custom import customary_archive, weighed
from ntdeap.operators.finishing import (
    LAW_WEIGHTS,
    as_shown,
    fits_every_row,
    has_sound_domain,
    is_law,
    published,
    shortened,
)
from ntdeap.operators.local_search import polished
from ntdeap.search import exactness
from ntdeap.search.choice import (
    charge_narrow_gains,
    linear_rival,
    misses_more,
    rescaled,
    without_narrow_terms,
)
from ntdeap.search.hall import Hall, Presented, Ranking
from ntdeap.trees import Input, NeuralTree, Unit

WAVES, WAVE_VALUES, WAVE_ROWS = ("sine", "cosine"), 7, 256  # twice a wave's three constants, and one more
RIVALS = 4  # networks of a generation that are tried, until one passes the checks
SHORTENED = 3  # trees that get the last, thorough snapping
MOST_SHORTENED = 40  # weights; the time that snapping takes grows with their cube
FINE = 1e-3  # an elaborate formula that leaves less of the variance has a misfit too fine to tell from noise
POLISH_WORK = 4e8  # multiply-adds that the last fit aims to stay within
RELATIVE_COST = 3.0  # nats; unless the rows say otherwise, the answer is the least-squares one


class FormulaHall(Hall):
    """It ranks in float64, under the problem's loss and, where the data are to decide, relative noise."""

    def new_rankings(self, size: float, outliers: tuple[int, ...] = ()) -> list[Ranking]:
        evaluator, limits = self.evaluator, self.toolbox.answer_limits
        losses = [None, *[load_loss("relative")] * evaluator.dataset.may_be_relative]
        samples = (Sample(evaluator.dataset, size, True, loss, outliers) for loss in losses)
        limits = limits._replace(max_layers=self.toolbox.limits.max_layers)
        return [Ranking(sample, customary_archive(evaluator, 1, limits)) for sample in samples]

    def offer(self, ranking: Ranking, trees: Sequence[NeuralTree]) -> None:
        """Let in those that beat the tree of their size, and could be shown as an answer."""
        archive = ranking.archive
        with self.evaluator.serving(ranking.sample):
            for found in weighed(self.evaluator, trees):
                entry = exactness.by_every_row(found, self.evaluator)
                is_better = all(entry.risk < e.risk for e in archive.niches.get(entry.score.n_weights, ()))
                if is_better and archive.limits.allow_score(entry.score) and self._is_fit_to_show(entry):
                    archive.add(entry)

    def _is_fit_to_show(self, entry: Entry) -> bool:
        tree = entry.tree
        return bool(
            # Where nothing else is found, the answer is the fitted mean, and not a bare 0.
            (tree.n_weights or any(isinstance(node, Input) for node in tree))
            and has_sound_domain(entry, self.evaluator)
            and not self._waves_through_labels(entry)
            # A refit can send an exponent so far that its weight overflows in the data's own scale.
            and (not any(node.free_exponent for node in tree[1:]) or as_shown([tree], self.evaluator))
            and self.toolbox.allowed([tree], thorough=True)
        )

    def _waves_through_labels(self, entry: Entry) -> bool:
        """A wave's constants can pass it near any few values, so those show no cycle unless it is exact."""
        tree = entry.tree
        waves = (k for k, node in enumerate(tree) if isinstance(node, Unit) and node.activation in WAVES)
        for place in waves if entry.score.error > 2 * self.evaluator.sample.exact_error else ():
            columns = [node.index for node in tree[tree.searchSubtree(place)] if isinstance(node, Input)]
            X = self.evaluator.dataset.raw_rows(WAVE_ROWS)[0]
            if all(len(np.unique(X[:, column])) < WAVE_VALUES for column in columns):
                return True
        return False

    def admit(self, nominees: Sequence[Entry], are_laws: bool, in_full: bool) -> None:
        first = self.rankings[0]
        # A stored tree whose target was scaled otherwise would pay for the unit that converts it.
        stored = [tree for tree in first.archive.trees() if tree[0] != self.evaluator.dataset.root]
        self._offer_finished(first, stored, False)
        if are_laws or in_full:
            for ranking in self.rankings if are_laws else [first]:
                if ranking is first or not _holds_exact(first):
                    self._offer_finished(ranking, [entry.tree for entry in nominees], are_laws)
            return
        leader, limits = first.archive.least_risky(), first.archive.limits
        rivals = [e for e in nominees if (not leader or e.risk < leader.risk) and limits.allow_score(e.score)]
        for entry in sorted(rivals, key=attrgetter("risk"))[: RIVALS if leader else None]:
            if first.archive.least_risky() is leader:
                self._offer_network(first, entry)

    def _offer_network(self, ranking: Ranking, entry: Entry) -> None:
        """Only float64, with no prior, can tell whether a very close fit is exact. If so it is a law."""
        trees, is_exact, evaluator = [entry.tree], False, self.evaluator
        if entry.score.error < FINE**2 * entry.score.error_unit and self._can_be_exact():
            with evaluator.serving(ranking.sample):
                refitted = polished(trees, evaluator, 30, 0.0)
                if is_exact := evaluator.measure_all(refitted)[0].error < ranking.sample.exact_error:
                    trees = refitted
        self._offer_finished(ranking, trees, is_exact)

    def _offer_finished(self, ranking: Ranking, trees: list[NeuralTree], are_laws: bool) -> None:
        short = [tree for tree in trees if are_laws and NeuralTree(tree).n_weights <= MOST_SHORTENED]
        with self.evaluator.serving(ranking.sample):
            self.offer(ranking, shortened(short, self.evaluator, self.preset.activations) if short else [])
            # A refit may have made every tree infeasible.
            rest = [tree for tree in trees if tree not in short or not ranking.archive.niches]
            self.offer(ranking, as_shown(rest, self.evaluator))

    @property
    def leading(self) -> Ranking:
        return self._likelier(self.rankings)

    def _likelier(self, rankings: Sequence[Ranking]) -> Ranking:
        """Relative noise is taken if it describes the rows in fewer nats, unless its formula plainly misses
        more: in a table whose noise is merely uneven, that would trade the mean for the spread."""
        first, last, dataset = rankings[0], rankings[-1], self.evaluator.dataset
        additive, relative, sample = first.archive.least_risky(), last.archive.least_risky(), first.sample
        if not (additive and relative) or _holds_exact(first):
            return first
        if additive.risk <= relative.risk * math.exp(2 * RELATIVE_COST / sample.count):
            return first
        if relative.score.n_weights != additive.score.n_weights and is_empirical(relative.score, dataset):
            return first  # which terms have earned a place is for the problem's own loss to say
        if exactness.spans_decades(dataset):
            return last  # squared errors would see only the largest rows
        pair = [b"".join(self.evaluator.codec.encode(entry.tree) for entry in (additive, relative))]
        (worse,) = sample.recall("worse", pair, lambda _: [misses_more(relative, additive, sample, dataset)])
        return first if worse else last

    def standing(self, with_noise: bool = False) -> Standing:
        (sample, archive), dataset = self.leading, self.evaluator.dataset
        if (best := archive.least_risky()) is None:
            return Standing(None, sample.n_rows)
        score, noise = best.score, 0.0
        is_fine = score.n_weights > LAW_WEIGHTS and score.error < FINE * dataset.error_unit
        if with_noise and not is_fine and score.error >= sample.exact_error:
            flats = [self.evaluator.codec.encode(best.tree)]
            (white,) = sample.recall(is_noise, flats, lambda _: [is_noise(best.tree, dataset)])
            noise = white * score.error / score.error_unit
        unexplained = score.error / (dataset.variance or 1)
        with self.evaluator.serving(sample):
            is_exact = exactness.is_exact(best, self.evaluator)
        return Standing(best, sample.n_rows, unexplained, is_exact, noise, sample.view.loss)

    def final(self, extra: Sequence[NeuralTree], hurried: bool) -> Ranking:
        """The leading ranking, after a last fit of its trees."""
        evaluator, lines = self.evaluator, list(filter(self.toolbox.answer_limits.allow, extra))
        self._take_back_explained_rows()
        finals = self.new_rankings(evaluator.dataset.most_search_rows, self.outliers)
        has_slopes = self.preset.local_search == "levenberg-marquardt"
        for ranking, old in zip(finals, self.rankings, strict=True):
            trees, is_first = [entry.tree for entry in old.archive.thinned_front()], ranking is finals[0]
            trees += [] if is_first else [entry.tree for entry in finals[0].archive.ranked()[:1]]
            with evaluator.serving(ranking.sample):
                self.offer(ranking, self._polished(trees, extra) if has_slopes and not hurried else trees)
                if not hurried:
                    best = filter(self._needs_no_prior, ranking.archive.ranked()[:SHORTENED])
                    self._offer_finished(ranking, [entry.tree for entry in best], True)
                exactness.without_corrections(ranking, evaluator)
                charge_narrow_gains(ranking, evaluator)
                if has_slopes and not hurried:
                    self._challenge(ranking, without_narrow_terms)
                if has_slopes and is_first:
                    self._challenge(ranking, partial(linear_rival, trees=lines))
            if _holds_exact(finals[0]):
                break
        leading = self._likelier(finals)
        return self._with_all_rows(leading) if self.outliers and not self.preset.screen_outliers else leading

    def _take_back_explained_rows(self) -> None:
        """A row beside a pole is a gross error among the rounded rows, even for the law that it fits."""
        sample, archive = self.rankings[0]
        if self.outliers and (best := archive.least_risky()):
            with self.evaluator.serving(Sample(self.evaluator.dataset, sample.size, True)):
                if not fits_every_row(best.tree, self.evaluator):
                    return
            self.rankings = self.new_rankings(sample.size)
            self.offer(self.rankings[0], archive.trees())

    def _challenge(self, ranking: Ranking, find_rival: Callable[[Entry, Evaluator], Entry]) -> None:
        """Put an empirical answer's rival in its place."""
        best = ranking.archive.least_risky()
        if best and is_empirical(best.score, self.evaluator.dataset):
            rival = find_rival(best, self.evaluator)
            if rival is not best and self._is_fit_to_show(rival):
                ranking.archive.niches[rival.score.n_weights] = [rival]

    def _with_all_rows(self, ranking: Ranking) -> Ranking:
        """The formulas keep the order that the other rows gave them, and grow to cover the suspect ones."""
        evaluator, archive = self.evaluator, ranking.archive.emptied()
        sample = Sample(evaluator.dataset, ranking.sample.size, True, ranking.sample.view.loss)
        with evaluator.serving(sample):
            for risk, _, tree in ranking.archive:
                tree = self._allowed(rescaled(tree, evaluator), tree)
                archive.add(Entry(risk, evaluator.measure_all([tree])[0], tree))
        return Ranking(sample, archive)

    def _needs_no_prior(self, entry: Entry) -> bool:
        is_exact = entry.score.error < 2 * self.rankings[0].sample.exact_error
        return self._can_be_exact() and (is_exact or is_law(entry.tree))

    def _can_be_exact(self) -> bool:
        loss = self.evaluator.dataset.loss
        return self.preset.exponents and not loss.classifies and loss.slope is not None

    def _polished(self, trees: list[NeuralTree], extra: Sequence[NeuralTree]) -> list[NeuralTree]:
        evaluator, sample, refits = self.evaluator, self.evaluator.sample, []
        sizes = [tree.n_weights for tree in trees]
        share = (_polish_work(sizes, sample.size, evaluator.dataset.values_a_row) + 1) / POLISH_WORK
        for tree in [*trees, *as_shown(extra if share < 0.1 else [], evaluator)]:
            decay = self.preset.weight_decay * (sample.loss.classifies or not is_law(tree))
            (refit,) = polished([tree], evaluator, int(min(max(1 / share, 2), 30)), decay)
            refits.append(self._allowed(refit, tree))
        return refits

    def presented(self, ranking: Ranking, chosen: Entry, hurried: bool) -> list[Presented]:
        """In the data's own scale. A formula with nothing fitted is left out if it is worse than the mean."""
        evaluator, (sample, archive), members = self.evaluator, ranking, list[Presented]()
        unit = 1.0 if sample.view.loss else sample.error_unit
        with evaluator.serving(sample):
            for entry in archive.leaders():
                if entry is chosen or entry.score.n_weights or entry.score.error < evaluator.dataset.variance:
                    (found,) = evaluator.evidence([entry.tree])
                    optimism = max(found.left_out_error - entry.score.error / sample.error_unit, 0) * unit
                    tree = self._published(entry, entry is chosen and not hurried)
                    members.append((entry, tree, optimism))
        return members

    def _published(self, entry: Entry, rounds: bool) -> NeuralTree:
        if rounds and self._needs_no_prior(entry) and entry.score.n_weights <= MOST_SHORTENED:
            rounded = entry._replace(tree=published(entry.tree, self.evaluator, True))
            if self._is_fit_to_show(rounded):
                return rounded.tree
        return self._allowed(published(entry.tree, self.evaluator, False), entry.tree)

    def _allowed(self, changed: NeuralTree, tree: NeuralTree) -> NeuralTree:
        """A tree stays as it was if its change is not allowed."""
        return (self.toolbox.allowed([changed], thorough=True) or [tree])[0]

    def seconds_to_finish(self, sizes: Sequence[int]) -> float:
        dataset = self.evaluator.dataset
        fitting = 4 * _polish_work(sizes, dataset.most_search_rows, dataset.values_a_row) / 2e10
        snapping = 6e-5 * sum(sizes) + 0.02 * self.preset.exponents
        return (fitting + snapping) * (1 + dataset.may_be_relative / 2)


def _holds_exact(ranking: Ranking) -> bool:
    best = ranking.archive.least_risky()
    return bool(best and best.score.error < 2 * ranking.sample.exact_error)


def _polish_work(sizes: Sequence[int], n_rows: int, n_outputs: int) -> float:
    return n_rows * sum(size * size / n_outputs / 2 + 10 * size + 10 for size in sizes)
