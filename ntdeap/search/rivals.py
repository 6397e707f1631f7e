"""The distinct forms that the rows allow beside the answer, their probabilities, and where they part."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ntdeap.breeders.survey import Survey
from ntdeap.core.problem import Floats, Problem
from ntdeap.engine.archive import Entry
from ntdeap.fitting import costs
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import predict
from ntdeap.operators.custom import weighed
from ntdeap.operators.finishing import LAW_WEIGHTS, as_shown, has_sound_domain, published, shortened
from ntdeap.operators.local_search import polished
from ntdeap.search.exactness import is_exact
from ntdeap.search.hall import Ranking
from ntdeap.search.run import Run
from ntdeap.trees import Input, Unit

LISTED, BRED = 30, 6  # candidates from the small forms, besides the best of each kind, and from a lineage
LIKELY = 0.01  # the odds against the answer that make any form a rival
# So is the best plain form of each kind, with at most these weights and further nats of misfit.
MOST_WEIGHTS, MORE_MISFIT = 4, 2.0
SAME_CURVE, SAME_PARTS = 0.01, 0.1  # of the answer's residuals: for any two forms, and if their parts agree
REACH, N_PLACES = 1.0, 100  # how many times its range an input is followed beyond each end, and in what steps
_NO_KIND: tuple[object, ...] = ()


class Rival(NamedTuple):
    """A form that the rows allow, fitted to them. `probability` is among the forms that are listed."""

    model: Model
    probability: float
    chosen: bool  # whether it is the answer

    @property
    def n_weights(self) -> int:
        return self.model.n_weights


class Parting(NamedTuple):
    """A value of an input at which the rivals differ by more than the noise, and their extremes there."""

    input: str
    at: float
    low: float
    high: float


def find_rivals(run: Run, ranking: Ranking, chosen: Entry, model_of: Callable[[Entry], Model]) -> list[Rival]:
    """The answer and its rivals, likeliest first. Only a short formula for one noisy target has any.

    A form's probability is exp(−nats) of its description. `model_of` makes a model of an entry.
    """
    evaluator, sample = run.toolbox.evaluator, ranking.sample
    has_laws = any(run.breeder_of(lineage).finds_laws for lineage in run.lineages)
    if not (has_laws and sample.loss.noise_power) or run.objective.is_own or evaluator.dataset.root.arity > 1:
        return []
    with evaluator.serving(sample), np.errstate(all="ignore"):
        if chosen.score.n_weights > LAW_WEIGHTS or is_exact(chosen, evaluator):
            return []

        def nats(value: float, answer: float) -> float:
            return costs.misfit(max(value, 1e-300) / answer, sample.count, sample.loss.noise_power)

        X, y, _ = evaluator.dataset.raw_rows(min(sample.size, 256))
        probes, noise = np.vstack([X, 2 * X, X / 2]), np.abs(predict(chosen.tree, X) - y).mean()
        kept, curves, kinds = [chosen], [predict(chosen.tree, probes)], {_NO_KIND, _kind(chosen)}

        def differ(entry: Entry, curve: Floats, place: int) -> bool:
            """On the rows or beyond them. Two fits of one form differ a little, as neither is perfect."""
            gaps = np.nan_to_num(np.abs(curve - curves[place]) / noise)
            blur = SAME_PARTS if _parts(entry) == _parts(kept[place]) else SAME_CURVE
            return bool(gaps[: len(X)].mean() > blur or np.quantile(gaps, 0.9) > 1)

        most = min(max(MOST_WEIGHTS, chosen.score.n_weights), sample.count / 2)
        for entry in sorted(_candidates(run, ranking), key=attrgetter("risk")):
            is_likely = nats(entry.risk, chosen.risk) < -math.log(LIKELY)
            fits = nats(entry.score.error, max(chosen.score.error, sample.exact_error)) < MORE_MISFIT
            if is_likely or (fits and entry.score.n_weights <= most and _kind(entry) not in kinds):
                curve = predict(entry.tree, probes)
                is_new = all(differ(entry, curve, place) for place in range(len(kept)))
                if is_new and has_sound_domain(entry, evaluator):
                    curves.append(curve)
                    kept.append(entry)
                    kinds.add(_kind(entry))
        # A form whose root or logarithm just reaches a row may lose that row to rounding as it is rewritten.
        shown = [(entry, published(entry.tree, evaluator, False)) for entry in kept]
        rows = run.toolbox.problem.X
        shown = [(e, tree) for e, tree in shown if e is chosen or np.isfinite(predict(tree, rows)).all()]
        kept, models = [entry for entry, _ in shown], [model_of(e._replace(tree=tree)) for e, tree in shown]
        lengths = np.array([nats(entry.risk, chosen.risk) for entry in kept])
        odds = np.exp(lengths.min() - lengths)
    rivals = map(Rival, models, (odds / odds.sum()).tolist(), (entry is chosen for entry in kept))
    return sorted(rivals, key=lambda rival: -rival.probability)


def _parts(entry: Entry) -> tuple[object, ...]:
    """What a form is made of, however its constants are arranged."""
    curves = [u.activation for u in entry.tree if isinstance(u, Unit) and u.activation != "identity"]
    powers = [node.exponent for node in entry.tree[1:] if node.exponent != 1 and not node.free_exponent]
    return entry.score.n_weights, sorted(curves), sorted(powers)


def _kind(entry: Entry) -> tuple[object, ...]:
    """A plain form's size and curves. One with fixed powers, or an input in unlike places, has none."""
    leaves = [node for node in entry.tree if isinstance(node, Input)]
    sums = [node for node in entry.tree if isinstance(node, Unit) and node.kind == "sigma"]
    curves = sorted(curve for u in sums if (curve := (u.activation, u.exponent)) != ("identity", 1))
    n_repeats = len(leaves) - len({leaf.index for leaf in leaves})
    is_plain = all(node.free_exponent or abs(node.exponent) == 1 for node in entry.tree[1:])
    if not is_plain or n_repeats > 1 or (n_repeats and len(set(curves)) > 1):
        return _NO_KIND
    powers = sorted(0 if leaf.free_exponent else leaf.exponent for leaf in leaves)
    return entry.score.n_weights, entry.score.n_units, entry.score.n_layers, *powers, *curves


def _candidates(run: Run, ranking: Ranking) -> list[Entry]:
    """The hall's formulas, the laws that were being bred and the small forms, on the ranking's rows."""
    toolbox, evaluator = run.toolbox, run.toolbox.evaluator
    bred = []
    for lineage in (lineage for lineage in run.lineages if run.breeder_of(lineage).finds_laws):
        with evaluator.serving(lineage):
            best = sorted(lineage.archive, key=attrgetter("risk"))[:BRED]
            short = [entry.tree for entry in best if entry.score.n_weights <= LAW_WEIGHTS]
            bred += run.breeder_of(lineage).as_answers(short)
    small = weighed(evaluator, Survey(toolbox).all_small_forms(ranking.sample.view.loss))
    listed, kinds = [], {_NO_KIND}
    for rank, entry in enumerate(sorted(small, key=attrgetter("risk"))):
        if rank < LISTED or (entry.score.n_weights <= MOST_WEIGHTS and _kind(entry) not in kinds):
            listed.append(entry.tree)
            kinds.add(_kind(entry))
    trees = shortened(bred, evaluator, toolbox.preset.activations)
    trees += polished(as_shown(listed, evaluator), evaluator, 10, 0.0)
    leaders = ranking.archive.leaders()
    entries = weighed(evaluator, [*(entry.tree for entry in leaders), *toolbox.allowed(trees, thorough=True)])
    # What the hall has added to the risk of a size goes for the other forms of that size too.
    sizes = [entry.score.n_weights for entry in leaders]
    surcharges = [leader.risk / plain.risk for leader, plain in zip(leaders, entries, strict=False)]
    return [
        entry._replace(risk=entry.risk * float(np.interp(entry.score.n_weights, sizes, surcharges)))
        for entry in entries
        if toolbox.answer_limits.allow_score(entry.score)
    ]


def find_partings(rivals: Sequence[Rival], problem: Problem) -> list[Parting]:
    """Where to measure next: for each input, the places nearest its rows, on either side, at which the
    rivals spread by more than the noise. The other inputs stay at their medians."""
    if len(rivals) < 2:
        return []
    answer, odds = next(r.model for r in rivals if r.chosen), np.array([r.probability for r in rivals])

    def scale(predicted: Floats) -> Floats:
        return np.abs(predicted) ** (answer.loss.unit_power == 0)

    fitted = answer.outputs(problem.X)[:, 0]
    noise, partings = np.sqrt(np.mean(((problem.targets[:, 0] - fitted) / scale(fitted)) ** 2)), []
    for column in sorted({column for rival in rivals for column in rival.model.used_inputs}):
        for places in _paths_beyond(problem.X[:, column]):
            points = np.tile(np.quantile(problem.X, 0.5, axis=0, method="nearest"), (len(places), 1))
            points[:, column] = places
            with np.errstate(all="ignore"):
                curves = np.array([rival.model.outputs(points)[:, 0] for rival in rivals])
                mean = odds @ curves
                apart = np.flatnonzero(np.sqrt(odds @ (curves - mean) ** 2) > noise * scale(mean))
            for k in apart[:1]:
                likely = curves[odds >= min(LIKELY, np.sort(odds)[-2]), k]
                name = problem.input_names[column]
                partings.append(Parting(name, float(places[k]), float(likely.min()), float(likely.max())))
    return partings


def _paths_beyond(values: Floats) -> list[Floats]:
    """From an input's median outwards, past each end. It keeps its sign, and one of two values has none."""
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    if np.isin(values, [low, high]).all():
        return []
    reach = REACH * (high - low)
    least = max(low - reach, low / 10) if low >= 0 else low - reach
    most = min(high + reach, high / 10) if high <= 0 else high + reach
    return [np.linspace(middle, end, N_PLACES) for end in (least, most)]
