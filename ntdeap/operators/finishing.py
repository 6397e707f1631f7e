"""Copies of trees as a reader would be shown them, worked out on the evaluator's present sample."""

from collections.abc import Callable, Sequence

from ntdeap.algebra.activations import LAW_ACTIVATIONS
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.sample import Sample
from ntdeap.kernels.layout import activation_key
from ntdeap.laws import finishing
from ntdeap.operators.local_search import polished
from ntdeap.trees import NeuralTree, Output, Unit, count_weights

SHORTENING_ROWS = 4096  # enough to tell simple numbers from others
LAW_WEIGHTS, SHAPED_LAW_WEIGHTS = 12, 7  # a formula with more is no law
_EXACT = {"identity", *LAW_ACTIVATIONS} - {"tanh"}


def is_law(tree: NeuralTree) -> bool:
    """Whether it is free of the curves that only approximate, whose weights need a prior.

    A sigmoid or a bell is a part of some short laws, and a hidden unit in anything longer.
    """
    is_short = count_weights(tree) <= SHAPED_LAW_WEIGHTS
    return is_short or all(node.activation in _EXACT for node in tree if isinstance(node, Unit))


def as_shown(trees: Sequence[NeuralTree], evaluator: Evaluator) -> list[NeuralTree]:
    """With one free number for each constant that their formulas would show, unless that overflows."""
    return _finished(finishing.as_shown, trees, evaluator)


def shortened(
    trees: Sequence[NeuralTree], evaluator: Evaluator, activations: Sequence[str]
) -> list[NeuralTree]:
    """Refitted, snapped to simple numbers, and in their shortest forms."""
    sample, keys = evaluator.sample, set(map(activation_key, activations))
    few = Sample(
        evaluator.dataset, min(sample.size, SHORTENING_ROWS), True, sample.view.loss, sample.view.outliers
    )
    with evaluator.serving(few):
        short = as_shown(_finished(finishing.shorten, trees, evaluator, keys), evaluator)
    return short if few.size == sample.size else polished(short, evaluator, 4, 0.0)


def published(tree: NeuralTree, evaluator: Evaluator, rounds: bool) -> NeuralTree:
    """In the data's own scale, and with its constants rounded if `rounds`."""
    (tree,) = _finished(finishing.publish, [tree], evaluator, rounds)
    return NeuralTree([Output(tree[0].names), *tree[1:]])


def _finished(
    task: Callable[..., list[bytes]], trees: Sequence[NeuralTree], evaluator: Evaluator, *settings: object
) -> list[NeuralTree]:
    if not trees:
        return []
    codec, dataset = evaluator.codec, evaluator.dataset
    flats = evaluator.dispatcher.run_here(
        task,
        evaluator.sample.view,
        list(map(codec.encode, trees)),
        dataset.law_inputs,
        dataset.root,
        *settings,
    )
    return [NeuralTree(codec.decode(flat)) for flat in flats if flat]
