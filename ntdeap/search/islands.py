"""Several runs side by side, which pass their best trees round a ring at fixed generations."""

import logging
import math
import pickle
from dataclasses import replace
from typing import Any

from deap import tools

from ntdeap.errors import NtdeapError, require_number
from ntdeap.files.json_checks import LIST, NUMBER, fields, within
from ntdeap.kernels.jit import running_seconds
from ntdeap.search import island
from ntdeap.search.answer import Result, thinned
from ntdeap.search.island import LOCAL_REASONS, N_MIGRANTS, Blueprint, Migrant, Order, Report
from ntdeap.search.run import HEADER, Run
from ntdeap.search.single import Budget, Single
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree

MOST_ISLANDS = 4096
LAST_SHARE = 0.03  # of `max_time`, set aside for merging the islands and for the last fit


class Islands:
    """It has the members of `Single`. One step of it is an epoch: the generations up to a migration."""

    def __init__(
        self, toolbox: Toolbox, size: int, start: list[NeuralTree], count: int, interval: int
    ) -> None:
        self.toolbox, self.size, self.start, self.interval = toolbox, size, start, interval
        self.settings = ("islands", count), ("migration_interval", interval)
        self.elapsed, self.logbook = 0.0, tools.Logbook()
        self.logbook.header = HEADER
        self._seeds = [toolbox.rng.getrandbits(64) for _ in range(count)]
        self._reports: list[Report] = []
        self._n_merging = 0  # evaluations
        self._draw_up()

    def _draw_up(self) -> None:
        """Give the workers the toolbox as it is now."""
        toolbox = self.toolbox
        self._blueprint, self._era = Blueprint(toolbox, self.size, self.start), toolbox.era
        self._workers = toolbox.evaluator.workers.sibling(self._blueprint)
        if not self._workers.is_serial:
            try:
                self._blueprint.copy_toolbox()
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                logging.getLogger("ntdeap").warning("ntdeap: one worker runs all the islands: %s", error)
                self._workers.alone = True

    @property
    def population(self) -> list[NeuralTree]:
        """A copy of each island's answer so far. The rest stay in their bytes."""
        return [self._decoded(report.leaders[0]) for report in self._reports]

    @property
    def best(self) -> NeuralTree:
        return self._decoded(self._leading().leaders[0])

    @property
    def n_evaluations(self) -> int:
        return sum(report.n_evaluations for report in self._reports) + self._n_merging

    @property
    def cut_short(self) -> str | None:
        reasons = (report.cut_short or report.reason for report in self._reports)
        return next((reason for reason in reasons if reason in ("time", "evaluations")), None)

    def stop_reason(self, budget: Budget) -> str | None:
        """One island's success ends the run. Any other reason must hold for all of them."""
        if not self._reports:
            return None
        if self._reports[0].reason == _UNASKED:
            share = self._share_of(budget, math.inf)
            reasons = [self._opened(report).stop_reason(share) for report in self._reports]
            self._reports = [
                r._replace(reason=reason) for r, reason in zip(self._reports, reasons, strict=True)
            ]
        reasons = [report.reason for report in self._reports]
        decisive = [reason for reason in reasons if reason not in (None, "evaluations", *LOCAL_REASONS)]
        return decisive[0] if decisive else reasons[0] if all(reasons) else None

    def advance(self, budget: Budget, started: float) -> bool:
        time_left = (budget.max_time or math.inf) * (1 - LAST_SHARE) - (running_seconds() - started)
        if time_left <= 0 and self._reports:
            return False
        if self._era != self.toolbox.era:
            self._draw_up()
        done, share = len(self.logbook), self._share_of(budget, time_left)
        length = (done // self.interval + 1) * self.interval
        length = length if budget.generations is None else min(length, budget.generations + 1)
        arrivals = self._migrate() if done and done % self.interval == 0 else [{} for _ in self._seeds]
        states: list[Any] = [report.state for report in self._reports] or self._seeds
        is_own = any(report.is_own for report in self._reports)
        orders = [
            Order(state, length, share, new, is_own) for state, new in zip(states, arrivals, strict=True)
        ]
        costs = [report.seconds for report in self._reports] or [1.0] * len(orders)
        self._take(self._workers.run_long(island.work, orders, costs))
        return True

    def _share_of(self, budget: Budget, time_left: float) -> Budget:
        count = len(self._seeds)
        turns = math.ceil(count / self._workers.count)  # islands that one worker takes, one after another
        return budget._replace(
            max_time=budget.max_time and max(min(time_left, budget.max_time) / turns, 1e-6),
            max_evaluations=budget.max_evaluations and budget.max_evaluations // count,
        )

    def _migrate(self) -> list[dict[str, list[Migrant]]]:
        """Each island's immigrants, by breeder."""
        groups = [{name: list(group) for name, group in report.emigrants.items()} for report in self._reports]
        for name in {name for own in groups for name in own}:
            if ring := [own[name] for own in groups if own.get(name)]:
                tools.migRing(ring, N_MIGRANTS, lambda group, count: group[:count])
        return groups

    def _take(self, reports: list[Report]) -> None:
        """Keep the reports, and log each new generation as its leading island saw it, with all the counts."""
        merged: dict[int, list[dict[str, Any]]] = {}
        for row in (row for report in reports for row in report.rows):
            merged.setdefault(row["gen"], []).append(row)
        rows = [_merged(merged[generation]) for generation in sorted(merged)]
        late = sum(
            row["evals"] for row in rows if row["gen"] < len(self.logbook)
        )  # of islands that had stopped
        rows = [row for row in rows if row["gen"] >= len(self.logbook)]
        if rows:
            rows[0]["evals"] += late
        before = self._reports or reports
        self._reports = [
            new if new.rows else new._replace(rows=old.rows) for new, old in zip(reports, before, strict=True)
        ]
        self.logbook.extend(rows)

    def _leading(self) -> Report:
        return min(self._reports, key=lambda report: _rank(report.rows[-1]))

    def _decoded(self, migrant: Migrant) -> NeuralTree:
        return NeuralTree(self.toolbox.evaluator.codec.decode(migrant.flat))

    def _opened(self, report: Report) -> Single:
        return self._blueprint.open(self.toolbox, self.start, report.state)

    def conclude(self, reason: str) -> Result:
        """The leading island takes in the best trees of all the others, and chooses as any run does."""
        leading = self._leading()
        home = self._opened(leading)
        leaders = [migrant for report in self._reports if report is not leading for migrant in report.leaders]
        home.run.attempt(lambda: home.run.take_leaders(island.receive(home, leaders)))
        objective = home.run.objective
        if objective.is_random or objective.has_moved:  # the others' last shares go to the choice too
            objective.most_evaluations *= len(self._reports)
            objective.most_evaluations -= self.n_evaluations - leading.n_evaluations
        result = home.conclude(reason)
        self._n_merging = home.n_evaluations - leading.n_evaluations
        model = result.model.with_run(result.front, thinned(self.logbook))
        return replace(result, model=model, logbook=self.logbook)

    def snapshot(self, with_global_random: bool) -> "IslandsSnapshot":
        return IslandsSnapshot(self, self._reports, len(self.logbook), self.elapsed)

    def restore(self, state: dict[str, Any]) -> None:
        stored, elapsed = fields(state, {"islands": LIST, "elapsed": NUMBER}).values()
        require_number("elapsed", elapsed)
        if len(stored) != len(self._seeds):
            raise NtdeapError(f"it holds {len(stored)} islands, not {len(self._seeds)}")
        reports = []
        for k, values in enumerate(stored):
            single = Single(Run(self.toolbox), self.size, self.start)
            with within(f"island {k}"):
                single.restore(values)
            reports.append(island.report_on(single, 0, _UNASKED))
        self._take(reports)
        self.elapsed = elapsed


_UNASKED = "unasked"  # a resumed run may have another budget


class IslandsSnapshot:
    """The islands' bytes are opened only if it gets written."""

    def __init__(self, islands: Islands, reports: list[Report], n_generations: int, elapsed: float) -> None:
        self._islands, self._reports, self.n_generations, self._elapsed = (
            islands,
            reports,
            n_generations,
            elapsed,
        )

    def values(self) -> dict[str, Any]:
        states = [self._islands._opened(report).snapshot(False).values() for report in self._reports]
        return {"islands": states, "elapsed": self._elapsed, "global_random": None}


def _rank(row: dict[str, Any]) -> tuple[bool, float]:
    """An island that has found the objective to be the user's own knows better than one that has not."""
    return "by_value" not in row, row["least_risk"]


def _merged(rows: list[dict[str, Any]]) -> dict[str, Any]:
    def column(name: str) -> list[float]:
        return [row[name] for row in rows]

    def mean(values: list[float]) -> float:
        return math.fsum(values) / len(values)

    centre = mean(column("mean"))
    return min(rows, key=_rank) | {
        "evals": sum(column("evals")),
        "min": min(column("min")),
        "mean": centre,
        "max": max(column("max")),
        "variance": mean([row["variance"] + (row["mean"] - centre) ** 2 for row in rows]),
        "mean_weights": mean(column("mean_weights")),
    }
