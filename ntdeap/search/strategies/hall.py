"""The default strategy's hall of fame: the least risky formula of each size, for each model of the noise."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ntdeap.algebra.activations import LAW_ACTIVATIONS
from ntdeap.algebra.poles import is_defined
from ntdeap.core.limits import Limits
from ntdeap.core.loss import Loss
from ntdeap.core.registry import load_loss
from ntdeap.engine.archive import Archive, Entry
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.residuals import is_noise
from ntdeap.engine.risk import DescriptionLength
from ntdeap.engine.sample import Sample
from ntdeap.kernels.layout import activation_key
from ntdeap.laws import finishing
from ntdeap.model.prediction import predict
from ntdeap.operators.local_search import polished
from ntdeap.trees import Input, NeuralTree, Output, Unit

if TYPE_CHECKING:
    from ntdeap.search.presets import Preset

SHORTENING_ROWS = 4096  # enough to tell simple numbers from others
SHORTENED = 3  # trees that get the last, thorough snapping
MOST_SHORTENED = 40  # weights; the time that snapping takes grows with their cube
FRONT_WEIGHTS = 10_000  # in all the trees of a front together
LAW_WEIGHTS = 12  # a formula with more is no law
SHAPED_LAW_WEIGHTS = 7
FINE = 1e-3  # an elaborate formula that leaves less of the variance has a misfit too fine to tell from noise
POLISH_WORK = 4e8  # multiply-adds that the last fit aims to stay within
RELATIVE_COST = 3.0  # nats; unless the rows say otherwise, the answer is the least-squares one
SIGNIFICANT = 2.0  # standard errors


def is_law(tree: NeuralTree) -> bool:
    """Whether it is free of the curves that only approximate, whose weights need a prior.

    A sigmoid or a bell is a part of some short laws, and a hidden unit in anything longer.
    """
    exact, shapes = {"identity", *LAW_ACTIVATIONS}, {"tanh", "gaussian"}
    exact = exact | shapes if tree.n_weights <= SHAPED_LAW_WEIGHTS else exact - shapes
    return all(node.activation in exact for node in tree if isinstance(node, Unit))


class Hall:
    """Its wings are lineages that never breed, on float64 rows: one for the problem's loss and, where the
    data are to decide, one for relative noise."""

    def __init__(self, preset: "Preset", evaluator: Evaluator, limits: Limits) -> None:
        self.preset, self.evaluator, self.limits = preset, evaluator, limits
        self.criterion = DescriptionLength(evaluator, preset.weight_decay, preset.choice_cost)
        self.losses: list[Loss | None] = [None, *[load_loss("relative")] * evaluator.dataset.may_be_relative]
        self.checks: list[Callable[[NeuralTree], bool]] = [
            self._is_defined,
            self._can_be_written,
            _says_something,
        ]  # that an answer must pass

    def _is_defined(self, tree: NeuralTree) -> bool:
        return is_defined(tree, self.evaluator.dataset.input_bounds)

    def _can_be_written(self, tree: NeuralTree) -> bool:
        """A refit can send an exponent so far that its weight overflows in the data's own units."""
        is_free = any(node.free_exponent for node in tree[1:])
        return not is_free or bool(self.as_shown(self.evaluator.sample, [tree]))

    def new_wings(self, size: float, outliers: tuple[int, ...] = ()) -> list[Lineage]:
        samples = (Sample(self.evaluator.dataset, size, True, loss, outliers) for loss in self.losses)
        return [Lineage(sample, Archive(1, self.limits, self.criterion.risks)) for sample in samples]

    def offer(self, wing: Lineage, trees: Sequence[NeuralTree]) -> None:
        """Let in those that beat the tree of their size, and pass the checks."""
        with self.evaluator.serving(wing):
            scores = self.evaluator.score_all(trees)
            for entry in map(Entry, self.criterion.risks(trees, scores), scores, trees):
                rivals = wing.archive.niches.get(entry.score.n_weights, ())
                is_better = all(entry.risk < rival.risk for rival in rivals) and self.limits.allow_score(
                    entry.score
                )
                if is_better and all(check(entry.tree) for check in self.checks):
                    wing.archive.add(entry)

    def offer_networks(self, wing: Lineage, trees: Sequence[NeuralTree]) -> None:
        self.offer(wing, self.as_shown(wing.sample, trees))

    def offer_laws(self, wings: Sequence[Lineage], trees: Sequence[NeuralTree]) -> None:
        short = [tree for tree in trees if tree.n_weights <= MOST_SHORTENED]
        for wing in wings:
            self.offer(wing, self._shortened(wing.sample, short))
            self.offer_networks(wing, [tree for tree in trees if tree.n_weights > MOST_SHORTENED])

    def as_shown(self, sample: Sample, trees: Sequence[NeuralTree]) -> list[NeuralTree]:
        """The trees with one free number for each constant that their formulas would show."""
        return self._finished(finishing.as_shown, sample, trees)

    def _shortened(self, sample: Sample, trees: Sequence[NeuralTree]) -> list[NeuralTree]:
        view = sample.view
        few = Sample(
            self.evaluator.dataset, min(sample.size, SHORTENING_ROWS), True, view.loss, view.outliers
        )
        keys = set(map(activation_key, self.preset.activations))
        short = self.as_shown(few, self._finished(finishing.shorten, few, trees, keys))
        if few.size == sample.size:
            return short
        with self.evaluator.serving(sample):
            return polished(short, self.evaluator, 4, 0.0)

    def _finished(
        self, task: Callable[..., list[bytes]], sample: Sample, trees: Sequence[NeuralTree], *settings: object
    ) -> list[NeuralTree]:
        codec, dataset = self.evaluator.codec, self.evaluator.dataset
        flats = list(map(codec.encode, trees))
        flats = self.evaluator.dispatcher.run_here(
            task, sample.view, flats, dataset.law_inputs, dataset.root, *settings
        )
        return [NeuralTree(codec.decode(flat)) for flat in flats if flat]

    def leading(self, wings: Sequence[Lineage]) -> Lineage:
        """Relative noise is taken if it describes the rows in fewer nats, unless its formula plainly misses
        more: in a table whose noise is merely uneven, that would trade the mean for the spread."""
        additive, relative = (
            wing.archive.preferred(self.evaluator.fitness) for wing in (wings[0], wings[-1])
        )
        if not (additive and relative) or additive.score.error < 2 * wings[0].sample.exact_error:
            return wings[0]
        if additive.risk <= relative.risk * math.exp(2 * RELATIVE_COST / wings[0].sample.count):
            return wings[0]
        flats = [b"".join(self.evaluator.codec.encode(entry.tree) for entry in (additive, relative))]
        (worse,) = wings[0].sample.recall(
            "worse", flats, lambda _: [self._misses_more(relative.tree, additive.tree, wings[0].sample)]
        )
        return wings[0] if worse else wings[-1]

    def _misses_more(self, tree: NeuralTree, rival: NeuralTree, sample: Sample) -> bool:
        X, y, weights = self.evaluator.dataset.raw_rows(min(sample.size, SHORTENING_ROWS))
        kept = ~np.isin(np.arange(len(X)), sample.view.outliers)
        own, other = (
            np.square(predict(one, X) - y).mean(axis=1)[kept] * weights[kept] for one in (tree, rival)
        )
        # The rival was fitted to these very errors, which flatters it by about this much.
        excess = own - other / (1 - rival.n_weights / max(len(own), rival.n_weights + 1)) ** 2
        return not excess.mean() <= SIGNIFICANT * excess.std() / math.sqrt(len(excess))

    def noise(self, wings: Sequence[Lineage]) -> float:
        """The scaled error of the best tree, if that is all noise, and otherwise 0."""
        wing = self.leading(wings)
        best = min(wing.archive, key=lambda entry: entry.risk, default=None)
        if best is None or best.score.error < wing.sample.exact_error:
            return 0.0
        flats, dataset = [self.evaluator.codec.encode(best.tree)], self.evaluator.dataset
        if best.score.n_weights > LAW_WEIGHTS and best.score.error < FINE * dataset.error_unit:
            return 0.0
        (white,) = wing.sample.recall(is_noise, flats, lambda _: [is_noise(best.tree, dataset)])
        return best.score.error / best.score.error_unit * white

    def final(self, wings: Sequence[Lineage], extra: Sequence[NeuralTree], hurried: bool) -> Lineage:
        """The leading wing, on all the rows that a search uses, after a last fit of its trees."""
        size, outliers = self.evaluator.dataset.most_search_rows, wings[0].sample.view.outliers
        finals = self.new_wings(size, outliers)
        for wing, old in zip(finals, wings, strict=True):
            trees = front_trees(old.archive)
            if old is not wings[0] and (best := finals[0].archive.preferred(self.evaluator.fitness)):
                trees.append(best.tree)
            self.offer(wing, trees if hurried else self._polished(wing, trees, extra))
            if not hurried:
                ranked = sorted(wing.archive, key=lambda entry: entry.risk)[:SHORTENED]
                self.offer_laws([wing], [entry.tree for entry in ranked if self._needs_no_prior(entry.tree)])
        return self.leading(finals)

    def _needs_no_prior(self, tree: NeuralTree) -> bool:
        loss = self.evaluator.dataset.loss
        return self.preset.exponents and is_law(tree) and not loss.classifies and loss.slope is not None

    def _polished(
        self, wing: Lineage, trees: list[NeuralTree], extra: Sequence[NeuralTree]
    ) -> list[NeuralTree]:
        if self.preset.local_search != "levenberg-marquardt":
            return trees
        sizes = [tree.n_weights for tree in trees]
        work = polish_work(sizes, wing.sample.size, self.evaluator.dataset.values_a_row) + 1
        if work < POLISH_WORK / 10:
            trees = [*trees, *self.as_shown(wing.sample, extra)]
        steps, classifies = int(min(max(POLISH_WORK / work, 2), 30)), wing.sample.loss.classifies
        with self.evaluator.serving(wing):
            return [
                polished(
                    [tree], self.evaluator, steps, self.preset.weight_decay * (classifies or not is_law(tree))
                )[0]
                for tree in trees
            ]

    def published(self, wing: Lineage, entry: Entry, rounds: bool) -> Entry:
        """The entry with its tree in raw units."""
        rounds = rounds and self._needs_no_prior(entry.tree) and entry.score.n_weights <= MOST_SHORTENED
        (tree,) = self._finished(finishing.publish, wing.sample, [entry.tree], rounds)
        tree = NeuralTree([Output(tree[0].names), *tree[1:]])
        if rounds and not all(check(tree) for check in self.checks):
            return self.published(wing, entry, False)
        return entry._replace(tree=tree)


def front_trees(archive: Archive) -> list[NeuralTree]:
    """Those of its front or, if they are too large to finish quickly, the least risky and every so manyth."""
    front = archive.front()
    stride = math.ceil(sum(entry.score.n_weights for entry in front) / FRONT_WEIGHTS) or 1
    best = min(front, key=lambda entry: entry.risk, default=None)
    return [entry.tree for place, entry in enumerate(front) if place % stride == 0 or entry is best]


def _says_something(tree: NeuralTree) -> bool:
    """Where nothing else is found, the answer is the fitted mean, and not a bare 0."""
    return tree.n_weights > 0 or any(isinstance(node, Input) for node in tree)


def polish_work(sizes: Sequence[int], n_rows: int, n_outputs: int) -> float:
    return n_rows * sum(size * size / n_outputs / 2 + 10 * size + 10 for size in sizes)
