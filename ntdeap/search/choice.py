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
from ntdeap.engine.risk import charged, is_empirical, reading_charge
from ntdeap.engine.sample import Sample
from ntdeap.fitting import costs
from ntdeap.model.prediction import predict
from ntdeap.operators.finishing import SHORTENING_ROWS, as_shown
from ntdeap.operators.local_search import polished
from ntdeap.search.hall import Ranking
from ntdeap.trees import NeuralTree, Unit

DECAYS, N_LINES = (4.0, 16.0, 64.0, 256.0), 5  # that a linear rival is fitted under, and its sizes
BULK = 0.99  # of the rows. One huge gain among the others could hide a broad one among these
NEGLIGIBLE = 0.05  # the share of a narrow term's squared effects that may fall on the bulk
SIGNIFICANT = 2.0  # standard errors


def charge_narrow_gains(ranking: Ranking, evaluator: Evaluator) -> None:
    """From small to large, raise each empirical formula's risk by its doubted gain over the best so far."""
    (sample, archive), best, carried = ranking, None, 0.0
    for entry in archive.leaders():
        doubted = carried
        if is_empirical(entry.score, evaluator.dataset):
            entry = _as_judged(entry.tree, evaluator)
            if best and charged(entry.risk, doubted, sample) < best.risk:
                doubted += _doubted(entry, best, evaluator, (1, BULK))
        entry = entry._replace(risk=charged(entry.risk, doubted, sample))
        archive.niches[entry.score.n_weights] = [entry]
        if not best or entry.risk < best.risk:
            best, carried = entry, doubted


def without_narrow_terms(best: Entry, evaluator: Evaluator) -> Entry:
    """A term that moves few rows may have come in with a broad one, so it must also pay by itself."""
    sample, decay, whole = evaluator.sample, evaluator.criterion.decay, _as_judged(best.tree, evaluator)
    X = evaluator.dataset.raw_rows(sample.size)[0]
    outputs = predict(best.tree, X)
    for place in (k for k, node in enumerate(best.tree) if k and node.free_weight):
        cut = NeuralTree(best.tree)
        cut[place] = cut[place].replace(weight=0.0, free_weight=False)
        shifts = np.nan_to_num(predict(cut, X) - outputs).clip(-1e100, 1e100)
        moves = np.square(shifts - np.median(shifts, axis=0)).sum(axis=1)
        is_narrow = moves[moves <= np.quantile(moves, BULK)].sum() < NEGLIGIBLE * moves.sum()
        for tree in polished(as_shown([cut], evaluator), evaluator, 10, decay) if is_narrow else ():
            rest = _as_judged(tree, evaluator)
            share = rest.risk / charged(whole.risk, _doubted(whole, rest, evaluator, (1,)), sample)
            if share < 1 and rest.score.n_weights < best.score.n_weights:
                return without_narrow_terms(rest._replace(risk=best.risk * share), evaluator)
    return best


def _as_judged(tree: NeuralTree, evaluator: Evaluator) -> Entry:
    """Without the dispersion, which would reward a term for fitting the few rows that cause it."""
    (score,), (found,), dataset = evaluator.measure_all([tree]), evaluator.evidence([tree]), evaluator.dataset
    risk = evaluator.criterion._replace(wariness=0).risk(found, score, evaluator.sample, dataset)
    return Entry(risk, score, tree)


def _doubted(entry: Entry, smaller: Entry, evaluator: Evaluator, shares: Sequence[float]) -> float:
    """The nats of a gain that its t-statistic does not bear out. k rows give a t² of about k at most.

    It is the best of those that result once the rows' gains are cut to each of the quantiles `shares`.
    """
    sample, t_squared = evaluator.sample, 0.0
    X, y, weights = evaluator.dataset.raw_rows(sample.size, sample.view.outliers)
    gains = sample.loss.by_row(predict(smaller.tree, X), y) - sample.loss.by_row(predict(entry.tree, X), y)
    for values in (gains.clip(-most, most) / (most or 1) for most in np.quantile(np.abs(gains), shares)):
        mean = np.average(values, weights=weights)
        variance = np.average((values - mean) ** 2, weights=weights) + 1e-30  # all rows may gain alike
        t_squared = max(t_squared, float(sample.count * max(mean, 0) ** 2 / variance))
    gain = _misfit(smaller.score.error, sample) - _misfit(entry.score.error, sample)
    return max(gain - costs.SQUARED_T * t_squared, 0)


def linear_rival(best: Entry, evaluator: Evaluator, trees: Sequence[NeuralTree]) -> Entry:
    """A ridge fit of one of the linear `trees` if it should do better on new rows, or else the `best`.

    It was not picked from very many, so its leave-one-out error needs little added to it.
    """
    sample, dataset = evaluator.sample, evaluator.dataset

    def length(found: tasks.Evidence, score: Score) -> float:
        misfit = _misfit(found.left_out_error * sample.error_unit, sample)
        choices = evaluator.criterion.choices(found, score, sample, dataset)
        return misfit + choices + _selection(score, best.score, dataset)

    to_beat, rivals = length(evaluator.evidence([best.tree])[0], best.score) - costs.RIVAL, []
    lines = [
        tree
        for tree, score in zip(trees, evaluator.measure_all(trees), strict=True)
        if 0 < score.n_linear >= score.n_weights - dataset.root.arity
        and _misfit(score.error, sample) + _selection(score, best.score, dataset) < to_beat
    ]
    lines = lines[:: -math.ceil(len(lines) / N_LINES) or 1]
    for decay in DECAYS if lines else ():
        lines = polished(lines, evaluator, 6, decay)
        evidence = evaluator.run(tasks.weigh, list(map(evaluator.codec.encode, lines)), decay)
        for tree, score, found in zip(lines, evaluator.measure_all(lines), evidence, strict=True):
            if (excess := length(found, score) - to_beat) < 0:
                rivals.append(Entry(charged(best.risk, excess, sample), score, tree))
    return min(rivals, key=lambda rival: rival.risk * reading_charge(rival.score, dataset), default=best)


def misses_more(entry: Entry, rival: Entry, sample: Sample, dataset: Dataset) -> bool:
    """Whether its squared errors are plainly larger than those of a rival that was fitted to them."""
    X, y, weights = dataset.raw_rows(min(sample.size, SHORTENING_ROWS), sample.view.outliers)
    own, other = (np.square(predict(e.tree, X) - y).mean(axis=1) * weights for e in (entry, rival))
    n_weights = rival.score.n_weights
    excess = own - other / (1 - n_weights / max(len(own), n_weights + 1)) ** 2  # its fit flatters it so much
    return not excess.mean() <= SIGNIFICANT * excess.std() / math.sqrt(len(excess))


def rescaled(tree: NeuralTree, evaluator: Evaluator) -> NeuralTree:
    """Refitted in its intercepts and its terms' sizes only, so that no term can bend towards a row."""
    held, waiting = [], [True] * tree[0].arity  # whether a node's weight is a term's size
    for node in tree[1:]:
        is_outer = waiting.pop()
        is_sum = is_outer and isinstance(node, Unit) and node.activation == "identity" and node.exponent == 1
        waiting += [is_sum and node.kind == "sigma"] * node.arity
        moves = {"free_weight": is_outer, "free_bias": is_sum, "free_exponent": False}
        held.append([flag for flag in moves if getattr(node, flag, False) and not (moves[flag] or node.tie)])

    def freed(nodes: NeuralTree, is_free: bool) -> NeuralTree:
        pairs = zip(nodes[1:], held, strict=True)
        return NeuralTree(
            [nodes[0], *(node.replace(**dict.fromkeys(flags, is_free)) for node, flags in pairs)]
        )

    return freed(polished([freed(tree, False)], evaluator, 20, 0.0)[0], True)


def _misfit(error: float, sample: Sample) -> float:
    return costs.misfit(max(error, 1e-300), sample.count, sample.loss.noise_power)


def _selection(score: Score, best: Score, dataset: Dataset) -> float:
    """What picking a tree's linear terms, beyond as many as the best has, would gain if they were noise."""
    n_picked, normal = score.n_linear - best.n_linear, NormalDist()
    n_left = max(len(dataset.inputs) * dataset.root.arity - best.n_linear, n_picked)
    least = normal.inv_cdf(1 - n_picked / n_left / 2) if n_picked > 0 else 0.0  # of their t-statistics
    return n_left * least * normal.pdf(least)
