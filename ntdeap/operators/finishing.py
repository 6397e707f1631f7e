"""Copies of trees as a reader would be shown them, worked out on the evaluator's present sample."""

from collections.abc import Callable, Sequence

import numpy as np

from ntdeap.algebra.activations import LAW_ACTIVATIONS
from ntdeap.algebra.poles import has_cusp, is_defined, is_defined_between
from ntdeap.core.loss import Floats, Loss
from ntdeap.engine.archive import Entry
from ntdeap.engine.dataset import ROUNDING
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.risk import is_empirical
from ntdeap.engine.sample import Sample
from ntdeap.kernels.layout import activation_key
from ntdeap.laws import finishing
from ntdeap.laws.styles import compressed
from ntdeap.model.prediction import predict
from ntdeap.operators.local_search import polished
from ntdeap.trees import NeuralTree, Output, Unit, count_weights

Trees = Sequence[NeuralTree]
SHORTENING_ROWS = 4096  # enough to tell simple numbers from others
LAW_WEIGHTS, SHAPED_LAW_WEIGHTS = 12, 7  # a formula with more is no law
ROW_ROUNDING = 1e-7  # the share of a row's size by which an exact law may miss it
_EXACT = {"identity", *LAW_ACTIVATIONS} - {"tanh"}


def is_law(tree: NeuralTree) -> bool:
    """Whether it is free of the curves that only approximate, whose weights need a prior.

    A sigmoid or a bell is a part of some short laws, and a hidden unit in anything longer.
    """
    is_short = count_weights(tree) <= SHAPED_LAW_WEIGHTS
    return is_short or all(node.activation in _EXACT for node in tree if isinstance(node, Unit))


def as_shown(trees: Trees, evaluator: Evaluator) -> list[NeuralTree]:
    """With one free number for each constant that their formulas would show, unless that overflows."""
    return _finished(finishing.as_shown, trees, evaluator)


def shortened(trees: Trees, evaluator: Evaluator, activations: Sequence[str]) -> list[NeuralTree]:
    """Refitted, snapped to simple numbers, and in their shortest forms."""
    sample, keys = evaluator.sample, set(map(activation_key, activations))
    few = _resampled(evaluator, sample.view.loss)

    def finish(some: Trees) -> list[NeuralTree]:
        return as_shown(_finished(finishing.shorten, some, evaluator, keys), evaluator)

    with evaluator.serving(few):
        short = _true_to_small_rows(finish, trees, evaluator)
    return short if few.size == sample.size else polished(short, evaluator, 4, 0.0)


def published(tree: NeuralTree, evaluator: Evaluator, rounds: bool) -> NeuralTree:
    """In the data's own scale, and with its constants rounded if `rounds`."""

    def finish(some: Trees) -> list[NeuralTree]:
        raw = _finished(finishing.publish, some, evaluator, rounds)
        return [NeuralTree([Output(each[0].names), *each[1:]]) for each in raw]

    return (_true_to_small_rows(finish, [tree], evaluator) if rounds else finish([tree]))[0]


def fits_every_row(tree: NeuralTree, evaluator: Evaluator) -> bool:
    """Whether it is exact on each row of the present sample, relative to that row's size."""
    misses, sizes = _misses(tree, evaluator)
    return bool((misses <= ROW_ROUNDING * (sizes + _small(sizes))).all())


def hides_small_rows(evaluator: Evaluator) -> bool:
    """Whether a fit to the present sample could be exact in the mean, and still miss a row."""

    def work_out(_: object) -> list[bool]:
        sizes = np.abs(evaluator.dataset.raw_rows(evaluator.sample.size)[1])
        return [bool(sizes.max() * ROUNDING[True] > ROW_ROUNDING * _small(sizes))]

    return evaluator.sample.recall(hides_small_rows, [b""], work_out)[0]


def has_sound_domain(entry: Entry, evaluator: Evaluator) -> bool:
    """The better a formula is borne out, the less it must prove away from the rows.

    An empirical one is defined on the whole box of the inputs' ranges, and a short law that fits closely
    between the rows. An exact law may have a pole even there, or a cusp.
    """
    (_, score, tree), dataset = entry, evaluator.dataset
    if is_empirical(score, dataset):
        return is_defined(tree, dataset.input_reach)
    is_boxed = is_defined(tree, dataset.input_bounds)
    if is_boxed and all(node.sign == "plain" for node in tree[1:]):
        return True
    X = dataset.raw_rows(dataset.most_search_rows)[0]
    if fits_every_row(tree, evaluator):
        return (is_boxed or len(X) > 2 * score.n_weights) and bool(np.isfinite(predict(tree, X)).all())
    is_short = score.n_weights <= SHAPED_LAW_WEIGHTS
    return (is_boxed or (is_short and is_defined_between(tree, X))) and not has_cusp(tree, X)


def _misses(tree: NeuralTree, evaluator: Evaluator) -> tuple[Floats, Floats]:
    """The sizes of the residuals and of the targets, on the present sample."""
    X, y, _ = evaluator.dataset.raw_rows(evaluator.sample.size)
    kept = ~np.isin(np.arange(len(X)), evaluator.sample.view.outliers)
    with np.errstate(all="ignore"):
        return np.abs(predict(tree, X) - y)[kept], np.abs(y[kept])


def _small(sizes: Floats) -> float:
    """A row below this size is near a zero of the target, where the digits of its terms have cancelled."""
    return max(float(np.quantile(sizes[sizes > 0], 0.25)), 1e-100 * sizes.max()) if sizes.any() else 1.0


def _resampled(evaluator: Evaluator, loss: Loss | None) -> Sample:
    sample = evaluator.sample
    return Sample(evaluator.dataset, min(sample.size, SHORTENING_ROWS), True, loss, sample.view.outliers)


def _true_to_small_rows(
    finish: Callable[[Trees], Trees], trees: Trees, evaluator: Evaluator
) -> list[NeuralTree]:
    """If the largest rows' rounding hid what `finish` did to the rest, it is redone in relative errors."""
    root, results = evaluator.dataset.root, list[NeuralTree]()
    if any(root.centres) or not hides_small_rows(evaluator):
        return list(finish(trees))
    for tree, done in [(each, finished) for each in trees for finished in finish([each])]:
        (misses, sizes), redone = _misses(done, evaluator), list[NeuralTree]()
        if misses.max() < ROW_ROUNDING * sizes.max() / 100 and not fits_every_row(done, evaluator):
            with evaluator.serving(_resampled(evaluator, compressed(_small(sizes / root.scales)))):
                redone = [again for again in finish([tree]) if fits_every_row(again, evaluator)]
        results += redone or [done]
    return results


def _finished(
    task: Callable[..., list[bytes]], trees: Trees, evaluator: Evaluator, *settings: object
) -> list[NeuralTree]:
    if not trees:
        return []
    codec, dataset, view = evaluator.codec, evaluator.dataset, evaluator.sample.view
    flats = list(map(codec.encode, trees))
    flats = evaluator.dispatcher.run_here(task, view, flats, dataset.law_inputs, dataset.root, *settings)
    return [NeuralTree(codec.decode(flat)) for flat in flats if flat]
