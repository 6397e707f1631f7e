"""Which rows to set aside as gross errors: those that are cheaper to state outright than to fit.

No form is bred to suit them. Unless `screen_outliers` is set, they count in the last fit.
"""

import math
from collections.abc import Sequence

import numpy as np

from ntdeap.core.loss import Loss
from ntdeap.engine.archive import Entry
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.residuals import gross_errors, without_peaks
from ntdeap.engine.sample import Sample
from ntdeap.operators.local_search import polished
from ntdeap.search.hall import Hall, Ranking
from ntdeap.search.run import Run
from ntdeap.trees import NeuralTree

Rows = tuple[int, ...]
WITNESSES = 4  # trees of each ranking that are asked for their outliers
ROW_NATS = math.log(2 * math.pi * math.e) / 2  # what a row of normal noise costs at an error of 1


def screen(run: Run, is_last: bool = False) -> None:
    """Set aside the rows that the best trees show to be gross errors, and take back those they explain."""
    hall, evaluator, before = run.hall, run.toolbox.evaluator, run.hall.outliers
    rows = _outliers(hall) if run.toolbox.preset.strategy == "archive" else ()
    if is_last and rows:
        standing = hall.standing(with_noise=True)
        if standing.leader and not (standing.noise or standing.is_exact):
            rows = without_peaks(rows, standing.leader.tree, evaluator.dataset)
    if rows == before:
        return
    hall.move(hall.rankings[0].sample.size, rows)
    for lineage in run.lineages:
        breeder, (_, exact, loss, _, power) = run.breeder_of(lineage), lineage.sample.view
        if breeder.by_values:
            continue
        if breeder.finds_laws and not set(before) & set(rows):  # its forms were bred to suit other rows
            lineage.archive, lineage.population = lineage.archive.emptied(), []
        lineage.risks = ()
        with evaluator.serving(lineage):
            breeder.move(Sample(evaluator.dataset, lineage.sample.size, exact, loss, rows, power), True)


def _outliers(hall: Hall) -> Rows:
    """Smaller trees are asked besides the best, since a term of that one may have chased them."""
    first, evaluator = hall.rankings[0], hall.evaluator
    if not (first.archive.niches and _can_screen(first.sample.loss)):
        return ()
    bests, proposals = list[Entry](), dict[Rows, list[NeuralTree]]()
    for sample, archive in (ranking for ranking in hall.rankings if ranking.archive.niches):
        best, *others = archive.ranked()
        bests.append(best)
        for entry in [best, *(e for e in others if e.score.n_weights < best.score.n_weights)][:WITNESSES]:
            rows = _gross_errors(evaluator, sample, entry.tree)
            if rows != hall.outliers and (rows or entry is best):
                proposals.setdefault(rows, []).append(entry.tree)
    if not proposals:
        return hall.outliers
    lengths = {hall.outliers: _length(hall, first.sample, min(best.risk for best in bests))}
    for rows, witnesses in proposals.items():
        trees = [*witnesses[:2], *(best.tree for best in bests)]
        lengths[rows] = min(_length_without(hall, ranking, rows, trees) for ranking in hall.rankings)
    return min(lengths, key=lengths.__getitem__)


def _can_screen(loss: Loss) -> bool:
    """A lopsided loss, such as a quantile's, is about the tail, and keeps it."""
    if loss.unit_power == 0:
        return True
    above, below = loss.by_row(np.array([1.0, -1.0]), np.zeros(2))
    return loss.centred and above == below


def _gross_errors(evaluator: Evaluator, sample: Sample, tree: NeuralTree) -> Rows:
    flats, relative = [evaluator.codec.encode(tree)], sample.loss.unit_power == 0
    return sample.recall(gross_errors, flats, lambda _: [gross_errors(tree, evaluator.dataset, relative)])[0]


def _length_without(hall: Hall, ranking: Ranking, rows: Rows, trees: Sequence[NeuralTree]) -> float:
    """The shortest description that one of the trees gives, once it is refitted without `rows`."""
    evaluator = hall.evaluator

    def work_out(flats: list[bytes]) -> list[float]:
        sample = Sample(evaluator.dataset, ranking.sample.size, True, ranking.sample.view.loss, rows)
        with evaluator.serving(sample):
            refitted = polished([evaluator.codec.decode(flat) for flat in flats], evaluator, 10, 0.0)
            risks = evaluator.risks(refitted, evaluator.measure_all(refitted))
        return [_length(hall, sample, risk) for risk in risks]

    return min(ranking.sample.recall(rows, list(map(evaluator.codec.encode, trees)), work_out))


def _length(hall: Hall, sample: Sample, risk: float) -> float:
    """An outlier costs its position, and a value anywhere in the target's range."""
    dataset = hall.evaluator.dataset
    bounds = dataset.target_bounds if dataset.loss.unit_power != 0 else np.log(np.abs(dataset.target_bounds))
    n_rows = dataset.count_rows(sample.view._replace(outliers=()))
    n_outliers = n_rows - sample.n_rows
    price = math.log(math.e * n_rows / max(n_outliers, 1)) + np.log(np.ptp(bounds, axis=0) + 1e-300).sum()
    return sample.count * (math.log(risk) / (sample.loss.noise_power or 2) + ROW_NATS) + n_outliers * price
