"""Breeding systems for their free-run error, over stretches that grow as the fit settles."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
from joblib import effective_n_jobs

from ntdeap.fitting import costs
from ntdeap.forecasting.autoregression import Plan
from ntdeap.forecasting.dynamics.edits import Proposal, prune, screen
from ntdeap.forecasting.dynamics.objective import Member, Stretches, tune
from ntdeap.forecasting.dynamics.proposals import Proposer
from ntdeap.forecasting.dynamics.system import Equation, System, Variables, n_weights
from ntdeap.forecasting.history import reach_of, spaced
from ntdeap.forecasting.recursion import EXACT
from ntdeap.kernels.jit import running_seconds
from ntdeap.trees import sigma

SEARCH_STEPS, POLISH_STEPS = 10_000, 200_000  # in all the stretches together
FIRST_LENGTH, GROWTH, LONGEST_SEARCHED = 4, 4, 256
UNPREDICTABLE = 0.25  # stretches stop growing at this share of the variance, if the error grows with them
ORDERS = 1, 2, 3, 4, 6, 8, 12  # of the linear systems to start from
RUNG = 3  # the generations between attempts to lengthen the stretches
PROGRESS = 3  # a gain counts once it is worth this many weights
CARRIED = 8  # the members of the front that move on to longer stretches
BROOD = 8  # the children of a generation
TUNING_STEPS = 40
# Each edit's odds, the hidden states that it needs to spare, and how many proposals are screened for it.
EDITS: dict[Callable[[Proposer], Proposal] | None, tuple[float, int, int]] = {
    Proposer.links: (3, 0, 1),
    Proposer.units: (3, 0, 1),
    Proposer.static_state: (0.5, 1, 4),
    Proposer.filter_state: (1.5, 1, 6),
    Proposer.latent_target: (0.5, 1, 1),
    None: (3, 0, 0),  # pruning
}


class FreeRunSearch:
    """Keeps the best system of each size. It sees only the rows before the plan's cut."""

    def __init__(self, variables: Variables, plan: Plan, seed: int | None) -> None:
        self.variables, self.steps, self.cut, self.max_weights = (
            variables,
            plan.steps,
            plan.cut,
            plan.max_weights,
        )
        self.balances = not plan.simulates  # a simulation is judged by its plain error
        self.seeds, self.deadline = np.random.SeedSequence(seed), math.inf
        self.weight_cost = costs.free_run_weight(len(variables.seen))
        self.stretches = self.first_stretches = Stretches(
            variables, min(FIRST_LENGTH, plan.steps), plan.cut, SEARCH_STEPS // GROWTH
        )
        self.archive: dict[int, Member] = {}
        self.interrupted = False

    def score(self, member: Member) -> float:
        return math.log(max(member.risk, EXACT**2)) + self.weight_cost * member.n_weights

    @property
    def front(self) -> list[Member]:
        """The members that beat every smaller one, smallest first."""
        front: list[Member] = []
        for _, member in sorted(self.archive.items()):
            if not front or self.score(member) < self.score(front[-1]):
                front.append(member)
        return front

    @property
    def is_exact(self) -> bool:
        return any(member.error < EXACT**2 for member in self.archive.values())

    @property
    def safe_length(self) -> int:
        """All the steps, unless the stretches had to stop short."""
        return self.steps if self.stretches.length >= LONGEST_SEARCHED else self.stretches.length

    def run(
        self, starts: Sequence[System], n_jobs: int, deadline: float, stops: Callable[[int], bool]
    ) -> None:
        """Breed afresh until the `deadline`, or until `stops(generations since the last gain)`."""
        self.deadline, self.stretches, self.archive = deadline, self.first_stretches, {}
        with ThreadPoolExecutor(effective_n_jobs(n_jobs)) as pool:
            self._map = pool.map
            try:
                self._admit(self._map(self._fitted, [*starts, *linear_systems(self.variables, self.cut)]))
                self._breed(stops)
                while self._lengthen():
                    pass
            except KeyboardInterrupt:
                self.interrupted, self.deadline = True, -math.inf

    def polished(self, system: System, length: int, deadline: float) -> System:
        """With weights that have learnt from all the rows."""
        stretches = Stretches(self.variables, length, 1.0, POLISH_STEPS)
        if self.balances:
            stretches.balance(system)
        return tune(system, stretches, TUNING_STEPS, deadline).system

    def _breed(self, stops: Callable[[int], bool]) -> None:
        best, idle = math.inf, 0
        for generation in count():
            if generation % RUNG == RUNG - 1 and self._lengthen():
                best, idle = math.inf, 0
            front = self.front
            if not front or self.is_exact or running_seconds() > self.deadline or stops(idle):
                return
            self._admit(self._map(self._child, [front] * BROOD, self.seeds.spawn(BROOD)))
            score = self.score(self.front[-1])
            best, idle = (score, 0) if score < best - PROGRESS * self.weight_cost else (best, idle + 1)

    def _lengthen(self) -> bool:
        """Move to longer stretches, unless the best system would lose track of the series, as in chaos."""
        length, front = min(GROWTH * self.stretches.length, self.steps, LONGEST_SEARCHED), self.front
        if length == self.stretches.length or not front or running_seconds() > self.deadline:
            return False
        longer = Stretches(self.variables, length, self.cut, SEARCH_STEPS)
        if self.balances:
            longer.balance(front[-1].system)
        kept = [front[-1 - k] for k in spaced(np.arange(len(front)), CARRIED)]
        tuned = list(self._map(lambda member: self._tuned(member.system, longer), kept))
        if min(member.error for member in tuned) > max(UNPREDICTABLE, 2 * front[-1].error):
            return False
        self.stretches, self.archive = longer, {}
        self._admit(tuned)
        return True

    def _admit(self, members: Iterable[Member]) -> None:
        for member in list(members):
            rival = self.archive.get(member.n_weights)
            if member.n_weights <= self.max_weights and member.risk < (rival.risk if rival else math.inf):
                self.archive[member.n_weights] = member

    def _child(self, front: list[Member], seed: np.random.SeedSequence) -> Member:
        random = np.random.default_rng(seed)
        parent = front[-1 - int(len(front) * random.random() ** 2)]
        if running_seconds() > self.deadline:
            return parent
        proposer = Proposer(parent.system, self.variables, random)
        odds = np.array(
            [odds * (states <= len(proposer.spare_columns)) for odds, states, _ in EDITS.values()]
        )
        edit = list(EDITS)[random.choice(len(odds), p=odds / odds.sum())]
        if edit is None:
            child = prune(parent.system, self.stretches, int(random.choice([1, 2, 4])), random)
        else:
            screened = (
                screen(edit(proposer), self.stretches, self.weight_cost) for _ in range(EDITS[edit][2])
            )
            child = min(screened, key=lambda pair: pair[0])[1]
        return self._fitted(child, random, front)

    def _fitted(
        self, system: System, random: np.random.Generator | None = None, front: Sequence[Member] = ()
    ) -> Member:
        """Tuned, and pruned to the limit. A system that is not catching up with the `front` is left early."""
        size = n_weights(system)
        cutoff = min((member.risk for member in front if member.n_weights <= size), default=math.inf)
        member = self._tuned(system, self.stretches, cutoff)
        if size > self.max_weights and member.error < cutoff:
            pruned = prune(
                member.system, self.stretches, size - self.max_weights, random or np.random.default_rng(0)
            )
            return self._tuned(pruned, self.stretches, cutoff)
        return member

    def _tuned(self, system: System, stretches: Stretches, cutoff: float = math.inf) -> Member:
        return tune(system, stretches, TUNING_STEPS, self.deadline, cutoff)


def linear_systems(variables: Variables, cut: float) -> list[System]:
    """Least-squares fits of one step, on the first few lags of each column."""
    history, terms, systems = variables.history, variables.measured_terms, []
    rows, (centres, scales) = spaced(history.rows(reach_of(terms), end=cut), SEARCH_STEPS), variables.scaling
    y = (history.targets[rows] - centres[: history.n_targets]) / scales[: history.n_targets]
    ranks = [
        sum(other.column == term.column and 0 < other.lag <= term.lag for other in terms) for term in terms
    ]
    for order in sorted({min(order, max(ranks)) for order in ORDERS}):
        used = tuple(term for term, rank in zip(terms, ranks, strict=True) if rank <= order)
        columns = [term.column for term in used]
        X = np.column_stack(
            [(history.windows(used, rows) - centres[columns]) / scales[columns], np.ones(len(y))]
        )
        fits = np.linalg.lstsq(X, y, rcond=1e-10)[0].T
        systems.append(
            tuple(
                Equation(k, sigma(*map(variables.leaf, used, fit), bias=fit[-1]))
                for k, fit in enumerate(fits)
            )
        )
    return systems
