"""What a search does when it slows down: take more rows or, with all rows in use, start afresh."""

from ntdeap.engine.dataset import EXACT_ROWS
from ntdeap.engine.evaluation import Evaluator
from ntdeap.operators.control import SMALL_GAIN, Logbook, gain_over

RECENT = 1000  # generations that a decision may look back on
LAW_SPAN, NOISY_SPAN = 12, 3  # generations without gain, after which laws restart or take more rows
LAW_GAIN = 0.25
SAMPLE_SPAN = 4  # generations over which progress on a sample is judged


def recent_rows(logbook: Logbook, laws: bool) -> Logbook:
    """Those of the laws' generations, or else of the networks'."""
    return [row for row in logbook[-RECENT:] if row.get("laws", False) == laws]


def renew(logbook: Logbook, evaluator: Evaluator, restart_patience: int | None = None) -> str | None:
    """Return "rows" to double the sample, "restart" to begin afresh, or None."""
    sample, laws = evaluator.sample, evaluator.lineage.laws
    logbook = recent_rows(logbook, laws)
    if not logbook or logbook[-1].get("exact"):
        return None
    if laws:
        return _renew_laws(logbook, evaluator)
    if sample.size < evaluator.dataset.most_search_rows:
        # Fitting p weights to n rows gains p/n by chance; progress much below that needs more rows to show.
        resolution = 2 * logbook[-1]["n_weights"] / sample.n_rows
        return "rows" if gain_over(logbook, SAMPLE_SPAN, "risk", within="epoch") <= resolution else None
    if restart_patience and gain_over(logbook, restart_patience, "risk", within="epoch") < SMALL_GAIN:
        return "restart"
    return None


def _renew_laws(logbook: Logbook, evaluator: Evaluator) -> str | None:
    """Without noise a better law gains much at once, and the rows are enough. With it, a few nats count."""
    sample, noisy = evaluator.sample, evaluator.lineage.noise > 0
    gain = 6 / sample.count if noisy else LAW_GAIN
    if noisy and sample.size < min(EXACT_ROWS, evaluator.dataset.most_search_rows):
        return "rows" if gain_over(logbook, NOISY_SPAN, "risk", within="epoch") < gain else None
    span = LAW_SPAN // 2 if noisy else LAW_SPAN
    return "restart" if gain_over(logbook, span, "risk", within="epoch") < gain else None
