"""How networks and laws share the generations. It is all in the logbook, so a resumed run decides alike."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ntdeap.core.score import WORST
from ntdeap.engine.archive import Entry
from ntdeap.operators.control import EXACT_GENERATIONS, SMALL_GAIN, Logbook, gain_over
from ntdeap.operators.renewal import recent_rows
from ntdeap.search.strategies.hall import LAW_WEIGHTS, is_law

OPENING = 8  # generations of laws that find the simple ones, and after which the best go to the hall
ROUGH = 0.01  # a formula that leaves more of the variance is not about to be an exact law
OPENING_SPAN, OPENING_GAIN = 2, 0.3  # laws that gain this fast are not interrupted
WAIT = 5  # while the networks catch up, the laws have one generation in so many
CATCHING_SPAN, CATCHING_GAIN = 3, 0.05  # networks that gain this fast are not idle, whoever is ahead of them
PRECISE = 3e-3  # the further a misfit is below this share of the variance, the more it hints at an exact law
NEAR = 1.05  # a law whose risk is within this factor of the least counts as leading
AMPLE_ROWS, MOST_HASTE = 600, 2.5  # with fewer rows, an idle generation counts for up to so many
LEAST_PROMISE, MOST_PROMISE = 0.3, 20.0


class Standing(NamedTuple):
    """The hall of fame after a generation."""

    ranked: Sequence[Entry]  # the least risky first
    n_rows: int
    is_exact: bool
    variance: float  # the target's
    is_noise: bool  # whether the best tree leaves only noise

    @property
    def unexplained(self) -> float:
        """The best tree's share of the target's variance."""
        return (self.ranked[0].score.error if self.ranked else WORST) / self.variance


def is_laws_turn(logbook: Logbook, patience: int | None) -> bool:
    """Networks that gain fast on a rough fit go first.

    Otherwise the laws get about twice their promise for each generation of networks."""
    last, generation = logbook[-1], len(logbook)
    if generation == 1 or last.get("exact"):
        return True
    opening = last.get("law_generations", OPENING) < OPENING
    if last.get("unexplained", 0) > (ROUGH if opening else ROUGH / 10) and _networks_are_catching_up(logbook):
        is_climbing = (
            gain_over(recent_rows(logbook, True), OPENING_SPAN, "risk", within="epoch") > OPENING_GAIN
        )
        has_waited = not any(row.get("laws") for row in logbook[1 - WAIT :])
        return has_waited or (opening and last["laws"] and is_climbing)
    if opening:
        return True
    networks, laws = (last.get(name, 0) < (patience or math.inf) for name in ("idle_networks", "idle_laws"))
    if networks != laws:
        return laws
    share = 1 - 1 / (1 + 2 * last.get("promise", 1))
    return int(generation * share) > int((generation - 1) * share)


def _networks_are_catching_up(logbook: Logbook) -> bool:
    return gain_over(recent_rows(logbook, False), CATCHING_SPAN, "risk", within="epoch") > CATCHING_GAIN


def promise(standing: Standing) -> float:
    """How many times the patience the laws deserve: more, the more a small one explains."""
    hint = 0.0 if standing.is_noise else min(PRECISE / max(standing.unexplained, 1e-9), MOST_PROMISE)
    leaders = [entry for entry in standing.ranked if entry.risk < NEAR * standing.ranked[0].risk]
    law = next(
        (entry for entry in leaders if entry.score.n_weights <= LAW_WEIGHTS and is_law(entry.tree)), None
    )
    if law is None:
        return max(hint, LEAST_PROMISE)
    digits = -math.log10(max(standing.unexplained, 1e-9))
    # At the noise only a shorter form can still win, and a small law leaves few to try.
    deserved = 0.45 * min(law.score.n_parts, 8) * min(digits, 1.5) if standing.is_noise else 1.5 * digits
    return max(deserved, hint, LEAST_PROMISE)


def pace(logbook: Logbook, standing: Standing, laws: bool, seeks_laws: bool) -> dict[str, Any]:
    """The columns that steer the run, for the logbook's last row, in which the laws bred or the networks."""
    last = logbook[-2] if len(logbook) > 1 else {}
    risk = standing.ranked[0].risk if standing.ranked else WORST
    notes = {name: last.get(name, 0) for name in ("idle_networks", "idle_laws", "promise")}
    notes |= {"laws": laws, "rows": standing.n_rows, "mark": last.get("mark", WORST)}
    notes["law_generations"] = last.get("law_generations", 0) + laws
    own = logbook[-1]["risk"] / standing.variance  # the hall has yet to see the newest laws
    notes["unexplained"] = min(standing.unexplained, own, last.get("unexplained", WORST))
    if laws:
        notes["promise"] = promise(standing)
    # Few noisy rows can pay only for a short formula, and that is soon found.
    haste = min(max(math.sqrt(AMPLE_ROWS / standing.n_rows), 1), MOST_HASTE)
    if risk < (1 - SMALL_GAIN) * notes["mark"] or standing.n_rows != last.get("rows"):
        notes |= {"idle_laws" if laws else "idle_networks": 0, "mark": risk}
    elif laws:
        notes["idle_laws"] += (haste if standing.is_noise else 1) / notes["promise"]
    else:
        notes["idle_networks"] += haste * (not _networks_are_catching_up(logbook))
    notes["idle"] = min(notes["idle_networks"], notes["idle_laws"] if seeks_laws else WORST)
    notes["exact"] = (last.get("exact", 0) + 1) * standing.is_exact
    if standing.is_exact and (standing.ranked[0].score.n_parts < 2 or not seeks_laws):  # nothing to lose
        notes["exact"] = EXACT_GENERATIONS
    return notes
