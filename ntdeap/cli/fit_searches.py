"""How the searches of `ntdeap fit`, for the model and for its score, share the time and the cores."""

import argparse
import gc
import math
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from ntdeap.cli.search import search
from ntdeap.core.loss import Loss
from ntdeap.core.problem import Problem
from ntdeap.engine.precompile import finish_compiling
from ntdeap.errors import NtdeapError
from ntdeap.estimators.fitting import Prepared
from ntdeap.estimators.informed import Informed
from ntdeap.estimators.splits import Held, is_small
from ntdeap.estimators.validation import HeldOut, hold_out, pooled_scores
from ntdeap.kernels.jit import running_seconds
from ntdeap.parallel import scoop_link
from ntdeap.parallel.forks import CAN_FORK, HeadStart
from ntdeap.parallel.workers import count_cores
from ntdeap.search.answer import Result

SMALL_SECONDS, LARGE_SECONDS = 5.0, 30.0  # with no budget, that the scoring searches may take together
# A larger table's searches keep several threads busy, and take so much memory that they go one at a time.
MOST_SHARED_CELLS = 2_000_000


class Searches:
    """Spare cores score the folds while the model is sought. With none, the scoring has half the time."""

    def __init__(
        self, informed: Informed, problem: Problem, folds: list[Held], args: Any, deadline: float | None
    ) -> None:
        self.informed, self.folds, self.args, self.deadline = informed, folds, args, deadline
        self.seconds = SMALL_SECONDS if is_small(problem) else LARGE_SECONDS
        self.is_large = problem.X.size > MOST_SHARED_CELLS
        cores = count_cores() if args.jobs == -1 else args.jobs
        has_spare = CAN_FORK and args.islands == 1 and not (self.is_large or scoop_link.is_running())
        self.n_copies = max(min(cores - 1, len(folds)), 0) if has_spare else 0
        self.threads = cores // (self.n_copies + 1) if self.n_copies else args.jobs
        self.scoring = HeadStart(self._hold_out, len(folds))

    def answer(self, prepared: Prepared) -> Result:
        """For all the rows."""
        return self._solve(prepared, self.args, 0.5 if self.folds and not self.n_copies else 1)

    def scores(self, loss: Loss) -> dict[str, Any]:
        """On the held-out rows of all the folds."""
        bar = "{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}  scoring on unseen rows"
        results = self.scoring.results()
        with tqdm(results, total=len(self.folds), bar_format=bar, disable=self.args.quiet) as ends:
            found = dict(iter(ends))
        return pooled_scores([found[place] for place in sorted(found)], loss)

    def close(self) -> None:
        self.scoring.close()

    def _hold_out(self, place: int) -> HeldOut:
        training, part = self.informed.training, ~np.asarray(self.folds[place])
        silent = argparse.Namespace(**vars(self.args) | {"quiet": True, "checkpoint": None})
        turns_left = math.ceil((len(self.folds) - place) / max(self.n_copies, 1))

        def search_fold(prepared: Prepared) -> Result:
            rows = training.prepare(part) if training.experiments else prepared
            return self._solve(rows, silent, 1 / turns_left, part)

        if self.is_large:
            gc.collect()  # a finished run holds its rows in cycles
        return hold_out(replace(training, spelt_out=True), self.folds[place], search_fold)

    def _solve(self, prepared: Prepared, args: Any, time_share: float, fold: Any = None) -> Result:
        """It may take several searches, which together have that share of the time left."""
        budget = self.deadline and max(time_share * (self.deadline - running_seconds()), 1e-3)

        def run_search(problem: Problem, share: float, steer: Any, start: Any = ()) -> Result:
            def begin(toolbox: Any) -> None:
                if self.n_copies:
                    finish_compiling()  # or else each copy would compile the same kernels
                    self.scoring.start(self.n_copies)
                if steer:
                    steer(toolbox)

            if share < 1 and args.checkpoint:
                raise NtdeapError("this fit needs several searches, and --checkpoint can hold only one")
            limit = [] if fold is None else [("max_time", str(share * self.seconds / len(self.folds)))]
            own = {"max_time": budget and share * budget, "set": args.set + limit, "jobs": self.threads}
            return search(problem, argparse.Namespace(**vars(args) | own), begin, start)

        return self.informed.solve(prepared, run_search, args.seed, fold)
