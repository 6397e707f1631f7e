"""What the custom of the sciences adds to the price of a short formula. It decides only near-ties."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ntdeap.core.limits import Limits
from ntdeap.core.score import WORST, Score
from ntdeap.engine.archive import Archive, Entry
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.risk import charged, is_empirical
from ntdeap.fitting import costs
from ntdeap.operators.finishing import SHAPED_LAW_WEIGHTS
from ntdeap.trees import Input, NeuralTree, Unit

MOST_READING = 2.0  # nats for each weight of a law, on many rows
EXPONENTIAL_REBATE = costs.CHOICE * (costs.ACTIVATION - costs.exponent(-1))
USUAL_ON_BRACKETS, USUAL_WITHIN = (1, -1, 2, 0.5, -0.5), (1, -1, 2, -2)  # exponents


def customary_archive(evaluator: Evaluator, depth: int, limits: Limits) -> Archive:
    return replace(evaluator.new_archive(depth, limits), risks=partial(customary_risks, evaluator))


def customary_risks(
    evaluator: Evaluator, trees: Sequence[NeuralTree], scores: Sequence[Score]
) -> list[float]:
    sample, risks = evaluator.sample, evaluator.risks(trees, scores)
    reading = min(costs.READING * sample.count / 2, MOST_READING)
    for k, (tree, score) in enumerate(zip(trees, scores, strict=True)):
        nats = _nats(tree, sample.count) if score.n_weights <= SHAPED_LAW_WEIGHTS else 0.0
        if not is_empirical(score, evaluator.dataset):  # of many small corrections, one will fit by chance
            nats += reading * min(score.n_weights, SHAPED_LAW_WEIGHTS + 1)
        risks[k] = min(charged(risks[k], nats, sample), WORST) if risks[k] < WORST else WORST
    return risks


def weighed(evaluator: Evaluator, trees: Sequence[NeuralTree]) -> list[Entry]:
    scores = evaluator.measure_all(trees)
    return list(map(Entry, customary_risks(evaluator, trees, scores), scores, trees))


def _nats(tree: NeuralTree, n_rows: int) -> float:
    """An unusual exponent on or within a bracket was picked to suit the rows, and costs what a fitted one
    does. An exponential is as common as a reciprocal, and costs no more."""
    nats, waiting = 0.0, [False] * tree[0].arity  # whether each node to come is within a bracket
    for node in tree[1:]:
        is_within = waiting.pop()
        usual = USUAL_WITHIN if isinstance(node, Input) else USUAL_ON_BRACKETS
        if (is_within or node.arity) and not node.free_exponent and node.exponent not in (0, *usual):
            nats += costs.FREE_EXPONENT + costs.constant(n_rows)
        if isinstance(node, Unit):
            nats -= EXPONENTIAL_REBATE * (node.activation == "exponential")
            waiting += [is_within or node.activation != "identity" or node.exponent != 1] * node.arity
    return nats
