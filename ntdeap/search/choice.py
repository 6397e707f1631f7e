"""What is done to the front before it gives the answer, so that the answer rests on many rows."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from ntdeap.core.score import Score
from ntdeap.engine import tasks
from ntdeap.engine.archive import Entry
from ntdeap.engine.dataset import Dataset
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.risk import charged, is_empirical, n_nonlinear
from ntdeap.engine.sample import Sample
from ntdeap.fitting import costs
from ntdeap.model.prediction import predict
from ntdeap.operators.local_search import polished
from ntdeap.search.hall import Ranking
from ntdeap.trees import NeuralTree, Unit

DECAYS = 4.0, 16.0, 64.0, 256.0  # that a linear rival is fitted under
BULK = 0.99  # of the rows. The others' gains are cut to theirs, or one huge gain would hide a broad one
N_LINES = 5  # sizes of it


def charge_narrow_gains(ranking: Ranking, evaluator: Evaluator) -> None:
    """From small to large, raise each empirical formula's risk by the part of its gain that few rows give.

    The gain is over the best smaller formula, and counts as far as its t-statistic bears it out. Many
    rows bear out gains too small to matter, so each nonlinear weight also costs a share of the error.
    """
    (sample, archive), dataset = ranking, evaluator.dataset
    X, y, weights = dataset.raw_rows(sample.size)
    weights = np.where(np.isin(np.arange(len(X)), sample.view.outliers), 0, weights)
    best: Entry | None = None
    best_losses, carried = np.empty(0), 0.0
    for entry in archive.leaders():
        doubted, is_judged = carried, is_empirical(entry.score, dataset)
        if is_judged:
            entry = entry._replace(risk=entry.risk * (1 + costs.READING * n_nonlinear(entry.score, dataset)))
        if not best or charged(entry.risk, doubted, sample) < best.risk:
            losses = sample.loss.by_row(predict(entry.tree, X), y)
            if best and is_judged:
                most = np.quantile(np.abs(gains := best_losses - losses), BULK)
                gains = gains.clip(-most, most)
                mean = np.average(gains, weights=weights)
                variance = np.average((gains - mean) ** 2, weights=weights) + 1e-300
                borne_out = costs.SQUARED_T * sample.count * max(mean, 0) ** 2 / variance
                gain = _misfit(best.score.error, sample) - _misfit(entry.score.error, sample)
                doubted += max(0.0, float(gain - borne_out))
        entry = entry._replace(risk=charged(entry.risk, doubted, sample))
        archive.niches[entry.score.n_weights] = [entry]
        if not best or entry.risk < best.risk:
            best, best_losses, carried = entry, losses, doubted


def linear_rival(ranking: Ranking, evaluator: Evaluator, trees: Sequence[NeuralTree]) -> Entry | None:
    """A ridge fit of one of the linear `trees`, if it should do better on new rows than the best formula.

    It was not picked from very many, so its leave-one-out error needs little added to it.
    """
    (sample, archive), dataset, best = ranking, evaluator.dataset, ranking.archive.least_risky()
    if not best or not is_empirical(best.score, dataset):
        return None
    with evaluator.serving(sample):
        (found,) = evaluator.evidence([best.tree])

        def length(found: tasks.Evidence, entry: Entry) -> float:
            choices = evaluator.criterion.choices(found, entry.score, sample, dataset)
            error = found.left_out_error * sample.error_unit
            return _misfit(error, sample) + choices + _selection(entry.score, best.score, dataset)

        rival, shortest = None, length(found, best) - costs.RIVAL
        lines = [
            tree
            for tree, score in zip(trees, evaluator.measure_all(trees), strict=True)
            if 0 < score.n_linear >= score.n_weights - dataset.root.arity
            and archive.limits.allow_score(score)
            and _misfit(score.error, sample) + _selection(score, best.score, dataset) < shortest
        ]
        lines, to_beat = lines[:: -math.ceil(len(lines) / N_LINES) or 1], shortest
        for decay in DECAYS if lines else ():
            lines = polished(lines, evaluator, 6, decay)
            evidence = evaluator.run(tasks.weigh, list(map(evaluator.codec.encode, lines)), decay)
            for tree, score, found in zip(lines, evaluator.measure_all(lines), evidence, strict=True):
                if (nats := length(found, Entry(0.0, score, tree))) < shortest:
                    rival, shortest = Entry(charged(best.risk, nats - to_beat, sample), score, tree), nats
    return rival


def rescaled(tree: NeuralTree, evaluator: Evaluator) -> NeuralTree:
    """Refitted in its intercepts and its terms' sizes only, so that no term can bend towards a row."""
    nodes, waiting = list(tree), [True] * tree[0].arity  # whether a node's weight is a term's size
    for place, node in enumerate(tree[1:], 1):
        is_outer = waiting.pop()
        is_sum = is_outer and isinstance(node, Unit) and node.activation == "identity" and node.exponent == 1
        waiting += [is_sum and node.kind == "sigma"] * node.arity
        held = {"free_weight": node.free_weight and is_outer, "free_exponent": False}
        held |= {"free_bias": node.free_bias and is_sum} if isinstance(node, Unit) else {}
        nodes[place] = node if node.tie else node.replace(**held)
    (fitted,) = polished([nodes], evaluator, 20, 0.0)
    flags = "free_weight", "free_bias", "free_exponent"
    return NeuralTree(
        new.replace(**{flag: True for flag in flags if getattr(old, flag, False)})
        if old is not tree[0]
        else old
        for old, new in zip(tree, fitted, strict=True)
    )


def _misfit(error: float, sample: Sample) -> float:
    return costs.misfit(max(error, 1e-300), sample.count, sample.loss.noise_power)


def _selection(score: Score, best: Score, dataset: Dataset) -> float:
    """What picking a tree's linear terms, beyond as many as the best has, would gain if they were noise."""
    n_picked, normal = score.n_linear - best.n_linear, NormalDist()
    n_left = max(len(dataset.inputs) * dataset.root.arity - best.n_linear, n_picked)
    least = normal.inv_cdf(1 - n_picked / n_left / 2) if n_picked > 0 else 0.0  # of their t-statistics
    return n_left * least * normal.pdf(least)
