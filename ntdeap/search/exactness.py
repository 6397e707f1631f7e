"""What the hall of fame makes of fits that are exact or all but exact, and of small targets."""

import copy

import numpy as np

from ntdeap.engine.archive import Entry
from ntdeap.engine.dataset import EXACT_ROWS, Dataset, UnroundedView
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.residuals import is_noise
from ntdeap.engine.risk import charged, is_empirical
from ntdeap.operators.custom import weighed
from ntdeap.operators.finishing import SHAPED_LAW_WEIGHTS, fits_every_row, hides_small_rows
from ntdeap.search.hall import Ranking

NEARLY = 4  # times the error of an exact fit
MAGNIFIED = 1e10  # times that error may come from the rounded rows, in a fast wave or near a pole
METHOD_ERROR = 1e-6  # the share of the variance that differencing, or a solver's steps, may leave
# The nats in favour of a law whose error is this many times smaller, if it has the rows to show that.
MISFIT, CLOSER, ROWS_A_WEIGHT = 3.0, 3, 4


def is_exact(entry: Entry, evaluator: Evaluator) -> bool:
    """On the present sample. The mean error alone would let the largest rows hide a miss on the rest."""
    return entry.score.error < 2 * evaluator.sample.exact_error and not _misses_a_row(entry, evaluator)


def _misses_a_row(entry: Entry, evaluator: Evaluator) -> bool:
    return hides_small_rows(evaluator) and not fits_every_row(entry.tree, evaluator)


def spans_decades(dataset: Dataset) -> bool:
    """Whether a tenth of the targets are lost beside the largest tenth, even at an error of 1%."""
    small, large = np.quantile(np.abs(dataset.raw_rows(EXACT_ROWS)[1]), [0.1, 0.9])
    return bool(large > 100 * small)


def by_every_row(entry: Entry, evaluator: Evaluator) -> Entry:
    """A close fit is weighed on the unrounded rows. One that is exact only in the mean then ranks behind any
    that is exact on every row."""
    if entry.score.error < MAGNIFIED * evaluator.sample.exact_error:
        sample = copy.copy(evaluator.sample)
        sample.view = UnroundedView(*sample.view)
        with evaluator.serving(sample):
            (entry,) = weighed(evaluator, [entry.tree])
    error, exact = entry.score.error, evaluator.sample.exact_error
    if error >= NEARLY * exact or not exact or not _misses_a_row(entry, evaluator):
        return entry
    return entry._replace(risk=entry.risk * NEARLY * exact / max(error, exact))


def without_corrections(ranking: Ranking, evaluator: Evaluator) -> None:
    """A short law goes ahead of the best formula, if that only corrects it, or plainly approximates it."""
    (sample, archive), dataset = ranking, evaluator.dataset
    best = archive.least_risky()
    if not best or dataset.loss.classifies or best.score.error < sample.exact_error:
        return
    short = [entry for entry in archive.leaders() if entry.score.n_weights <= SHAPED_LAW_WEIGHTS]
    # On few rows a sigmoid's constants cost as much as a line's plain misfit, though no reader would agree.
    for risk, score, tree in short:
        is_closer = CLOSER * score.error < best.score.error and not is_empirical(score, dataset)
        if is_closer and ROWS_A_WEIGHT * score.n_weights <= sample.count:
            archive.niches[score.n_weights] = [Entry(charged(risk, -MISFIT, sample), score, tree)]
    # The error of a method is smooth, so more terms always shrink it. They must leave nothing, or noise.
    fine = METHOD_ERROR * dataset.target_variance * dataset.error_unit
    laws = [e for e in short if e.score.error < fine and 2 * e.score.n_weights <= best.score.n_weights]
    if laws and not is_noise(best.tree, dataset):
        for size, niche in archive.niches.items():
            least = laws[0].risk * (1 + max(size - laws[0].score.n_weights, 0) / sample.count)
            archive.niches[size] = [entry._replace(risk=max(entry.risk, least)) for entry in niche]
