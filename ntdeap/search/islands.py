"""Several runs side by side, which pass their best trees round a ring at fixed generations."""

import logging
import math
import pickle
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

from deap import tools

from ntdeap.errors import NtdeapError
from ntdeap.files.json_checks import LIST, fields, within
from ntdeap.kernels.jit import running_seconds
from ntdeap.search import island
from ntdeap.search.answer import Result, thinned
from ntdeap.search.island import LOCAL_REASONS, N_MIGRANTS, Migrant, Order, Report
from ntdeap.search.island_pickles import Blueprint, dump_island, load_island
from ntdeap.search.run import HEADER
from ntdeap.search.single import Budget, Single
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree

MOST_ISLANDS = 4096
LAST_SHARE = 0.03  # of `max_time`, set aside for merging the islands and for the last fit


class Islands:
    """It has the members of `Single`. One step of it is an epoch: the generations up to a migration."""

    def __init__(
        self, toolbox: Toolbox, size: int, start: list[NeuralTree], budget: Budget, ring: dict[str, int]
    ) -> None:
        self.toolbox, self.size, self.start, self.budget = toolbox, size, start, budget
        self.logbook, self._interval = tools.Logbook(), ring["migration_interval"]
        self.logbook.header = HEADER
        new, self._reports = Single(toolbox, size, start, budget), list[Report]()
        for seed in [toolbox.rng.getrandbits(64) for _ in range(ring["islands"])]:
            toolbox.rng.seed(seed)
            self._reports.append(Report(dump_island(new), [], {}, []))
        self._n_merging = 0  # evaluations
        self._draw_up()

    def _draw_up(self) -> None:
        """Give the workers the toolbox as it is now."""
        blueprint, self._era = Blueprint(self.toolbox), self.toolbox.era
        self._workers = self.toolbox.evaluator.workers.sibling(blueprint)
        if not self._workers.is_serial:
            try:
                blueprint.copy_toolbox()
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

    def stop_reason(self) -> str | None:
        """One island's success ends the run. Any other reason must hold for all of them."""
        reasons = [report.reason for report in self._reports]
        decisive = [reason for reason in reasons if reason not in (None, "evaluations", *LOCAL_REASONS)]
        return decisive[0] if decisive else reasons[0] if all(reasons) else None

    def advance(self, started: float) -> bool:
        time_left = (self.budget.max_time or math.inf) * (1 - LAST_SHARE) - (running_seconds() - started)
        if time_left <= 0 and self.logbook:
            return False
        if self._era != self.toolbox.era:
            self._draw_up()
        done, share = len(self.logbook), self._share(time_left)
        length = (done // self._interval + 1) * self._interval
        length = length if share.generations is None else min(length, share.generations + 1)
        arrivals = self._migrate() if done % self._interval == 0 else [{} for _ in self._reports]
        states, is_own = [each.state for each in self._reports], any(each.is_own for each in self._reports)
        orders = [Order(old, length, share, new, is_own) for old, new in zip(states, arrivals, strict=True)]
        costs = [report.seconds for report in self._reports]
        self._take(self._workers.run_long(island.work, orders, costs))
        return True

    def _share(self, time_left: float = math.inf) -> Budget:
        budget, count = self.budget, len(self._reports)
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
        done, generations = len(self.logbook), dict[int, list[dict[str, Any]]]()
        for row in (logged := [row for report in reports for row in report.rows]):
            generations.setdefault(row["gen"], []).append(row)
        rows = [_merged(generations[gen]) for gen in sorted(generations) if gen >= done]
        if rows:  # islands that had stopped are behind
            rows[0]["evals"] += sum(row["evals"] for row in logged if row["gen"] < done)
        pairs = zip(reports, self._reports, strict=True)
        self._reports = [new._replace(rows=new.rows or old.rows) for new, old in pairs]
        self.logbook.extend(rows)

    def _leading(self) -> Report:
        return min(self._reports, key=lambda report: _rank(report.rows[-1]))

    def _decoded(self, migrant: Migrant) -> NeuralTree:
        return NeuralTree(self.toolbox.evaluator.codec.decode(migrant.flat))

    def conclude(self, reason: str) -> Result:
        """The leading island takes in the best trees of all the others, and chooses as any run does."""
        leading = self._leading()
        home = load_island(leading.state, self.toolbox)
        leaders = [migrant for report in self._reports if report is not leading for migrant in report.leaders]
        home.attempt(lambda: home.take_leaders(island.receive(home, leaders)))
        objective = home.objective
        if objective.is_random or objective.has_moved:  # the others' last shares go to the choice too
            objective.most_evaluations *= len(self._reports)
            objective.most_evaluations -= self.n_evaluations - leading.n_evaluations
        result = home.conclude(reason)
        self._n_merging = home.n_evaluations - leading.n_evaluations
        model = result.model.with_run(result.front, thinned(self.logbook))
        return replace(result, model=model, logbook=self.logbook)

    def snapshot(self) -> Callable[[], dict[str, Any]]:
        """The islands' bytes are opened only if it gets written."""
        states = [report.state for report in self._reports]
        return lambda: {"islands": [load_island(each, self.toolbox).snapshot()() for each in states]}

    def restore(self, state: dict[str, Any]) -> None:
        stored, reports = fields(state, {"islands": LIST})["islands"], []
        if len(stored) != len(self._reports):
            raise NtdeapError(f"it holds {len(stored)} islands, not {len(self._reports)}")
        for k, values in enumerate(stored):
            single = Single(self.toolbox, self.size, self.start, self._share())
            with within(f"island {k}"):
                single.restore(values)
            reports.append(island.report_on(single, 0, single.stop_reason()))
        self._take(reports)


def _rank(row: dict[str, Any]) -> tuple[bool, float]:
    """An island that has found the objective to be the user's own knows better than one that has not."""
    return "by_value" not in row, row["least_risk"]


def _merged(rows: list[dict[str, Any]]) -> dict[str, Any]:
    centre = fmean(row["mean"] for row in rows)
    return min(rows, key=_rank) | {
        "evals": sum(row["evals"] for row in rows),
        "min": min(row["min"] for row in rows),
        "mean": centre,
        "max": max(row["max"] for row in rows),
        "variance": fmean(row["variance"] + (row["mean"] - centre) ** 2 for row in rows),
        "mean_weights": fmean(row["mean_weights"] for row in rows),
    }
