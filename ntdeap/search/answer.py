"""From a finished run to its answer: a last fit in float64, the choice of model, its bound and the front."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from deap import tools

from ntdeap.core.loss import Loss
from ntdeap.core.problem import Problem
from ntdeap.core.score import WORST, safe_fitness
from ntdeap.engine.archive import Entry
from ntdeap.errors import NtdeapError
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.model.prediction import predict
from ntdeap.operators.local_search import polished
from ntdeap.search.bounds import with_bound, with_logit_bound
from ntdeap.search.formula_hall import FormulaHall
from ntdeap.search.hall import Ranking
from ntdeap.search.rivals import Rival, find_rivals
from ntdeap.search.run import Run
from ntdeap.search.screening import screen
from ntdeap.search.toolbox import make_toolbox
from ntdeap.trees import NeuralTree

CHECKING_GENERATIONS = 3  # take about as long as the checks on a front
LOGGED_GENERATIONS = 500  # the most that a model keeps of its run


@dataclass(frozen=True, eq=False)
class Result:
    """What `evolve` returns. Errors are means of `model.loss`, in float64 on all the rows.

    Attributes:
        model: The chosen model, which can `predict` and `save`.
        logbook: DEAP's logbook, with a row for each generation.
        population: The last generation. Under `default`, that of the networks, and the chosen tree.
        stop_reason: Why the run ended, such as "generations", "time", "exact" or "stalled".
        train_error: The model's error on the training rows.
        test_error: Its error on the test rows; None without any.
        n_evaluations: The distinct trees that `evaluate` was asked about.
        pareto: Under several objectives, the trees that no other beats in all.
        outliers: The positions of the training rows that the fit left out as gross errors.
        suspects: Those of the rows that look like gross errors, but were kept.

    Example:
        >>> result = ntdeap.evolve(ntdeap.make_toolbox(ntdeap.load_problem("planets"), seed=0), generations=3)
        >>> result.stop_reason, result.best.n_weights
        ('generations', 1)
    """

    model: Model
    logbook: tools.Logbook
    population: list[Any]
    stop_reason: str
    train_error: float
    test_error: float | None
    _: KW_ONLY
    n_evaluations: int = 0
    pareto: tuple[NeuralTree, ...] = ()
    outliers: tuple[int, ...] = ()
    suspects: tuple[int, ...] = ()
    find_rivals: Callable[[], list[Rival]] = field(default=list, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"find_rivals": list}  # it holds the whole run

    @cached_property
    def rivals(self) -> list[Rival]:
        """The forms that the rows allow, the answer among them, each with `model` and `probability`.

        They are sought when this is first read. An exact law has none, and nor has a long formula.
        """
        return self.find_rivals()

    @property
    def best(self) -> NeuralTree:
        """The chosen tree."""
        return self.model.tree

    @property
    def front(self) -> list[FrontMember]:
        """The lowest error found at each size that beats all smaller sizes, with the chosen model marked."""
        return list(self.model.front)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C ended the run."""
        return self.stop_reason == "interrupted"


def final_ranking(run: Run, hurried: bool) -> Ranking:
    """The hall of fame, after the breeders' last proposals. `hurried` leaves out what is slow."""
    toolbox, is_settled = run.toolbox, hurried or run.n_exact
    extra = [] if isinstance(run.hall, FormulaHall) else [run.best]
    for lineage in run.lineages:
        breeder, lineage.standing = run.breeder_of(lineage), run.hall.standing()
        with toolbox.evaluator.serving(lineage):
            if not (hurried and breeder.finds_laws and run.hall.trees()):
                run.nominate(breeder.finalists(), in_full=True)
            if not (is_settled or breeder.finds_laws or breeder.by_values):
                extra += toolbox.founders()  # float32 may have dropped a line that it could not resolve
    if not is_settled or (run.hall.outliers and not hurried):  # an exact law may have explained them since
        screen(run, is_last=True)
    return run.hall.final(extra, hurried)


def conclude(run: Run, reason: str, hurried: bool = False) -> Result:
    toolbox, problem = run.toolbox, run.toolbox.problem
    sample, _ = ranking = final_ranking(run, hurried)
    if (chosen := run.preferred(ranking)) is None:
        raise NtdeapError(f"the run found no tree with a finite error within the {toolbox.answer_limits}")
    if safe_fitness(toolbox.evaluator.fitness, chosen.score._replace(risk=chosen.risk)) >= WORST:
        raise NtdeapError("the fitness variant gave no finite value for any tree")
    loss, flagged = sample.loss, toolbox.evaluator.dataset.positions(run.hall.outliers)
    outliers, suspects = (flagged, ()) if sample.view.outliers else ((), flagged)
    members = [
        _member(run, entry._replace(tree=tree), loss, optimism)._replace(chosen=entry is chosen)
        for entry, tree, optimism in run.hall.presented(ranking, chosen, hurried)
    ]
    answer = next(member for member in members if member.chosen)
    front: list[FrontMember] = []
    for member in sorted(members, key=lambda member: member.n_weights):  # tidying may have saved a weight
        beaten = member.error >= front[-1].error if front else False
        beats_answer = member.n_weights < answer.n_weights and member.error <= answer.error
        is_taken = any(member.n_weights == other.n_weights for other in (answer, *front))
        if member.chosen or not (beaten or beats_answer or is_taken):
            front.append(member)
    run.assign_fitness([answer.tree])
    model = answer.model.with_run(front, thinned(run.logbook))
    test_error = None
    if problem.X_test is not None and problem.y_test is not None:
        test_error = loss.mean(model.outputs(problem.X_test), problem.y_test)
    population = _last_population(run, answer.tree)
    reason = "stalled" if suspects and reason == "exact" else reason  # it was so only without them
    return Result(
        *(model, run.logbook, population, reason, answer.error, test_error),
        outliers=outliers,
        suspects=suspects,
        find_rivals=lambda: find_rivals(run, ranking, chosen, lambda entry: _member(run, entry, loss).model),
    )


def _last_population(run: Run, answer: NeuralTree) -> list[NeuralTree]:
    """The first lineage's. Another may be bred for a power of the target, so only its answer can join."""
    first, *others = run.lineages
    if not others:
        return first.population
    with run.toolbox.evaluator.serving(first):
        run.assign_fitness([tree for tree in first.population if not tree.fitness.valid])
    return first.population + [run.toolbox.clone(answer)] * (answer not in first.population)


def seconds_to_conclude(run: Run, pace: float) -> float:
    """A rough forecast of what `conclude` will take, where a generation of networks takes `pace`."""
    problem, sizes = run.toolbox.problem, [e.score.n_weights for e in run.hall.leading.archive.front()]
    errors = problem.n_rows * (sum(sizes) * 0.4 + len(sizes) * (12 + problem.n_inputs / 2))
    finalists = [entry.score.n_weights for entry in run.lineages[0].archive.thinned_front()]
    checks = CHECKING_GENERATIONS * pace * isinstance(run.hall, FormulaHall)
    models = max(len(sizes), len(finalists)) * (3e-4 + 5e-6 * problem.n_inputs)
    return max(run.hall.seconds_to_finish(finalists), checks) + errors * 1e-9 + models


def refit(tree: Any, problem: Problem, **settings: Any) -> NeuralTree:
    """A copy of a tree with its free weights fitted to a problem.

    Args:
        tree: A tree, a front member or a model. The fit starts from its weights.
        problem: The rows and the loss.
        settings: Arguments of `make_toolbox`.

    Example:
        >>> line = ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0), bias=0.0))
        >>> fitted = ntdeap.refit(line, ntdeap.Problem([[0], [1], [2]], [1, 3, 5]))
        >>> ntdeap.formula(fitted, digits=3)
        'y = 2*x0 + 1'
    """
    settings = {"weight_decay": 0.0, "smoothing": 0.0, "seed": 0} | settings
    toolbox, twin = make_toolbox(problem, **settings), NeuralTree(tree)
    evaluator = toolbox.evaluator
    evaluator.codec.adopt(twin)
    if toolbox.has_own_objective:
        return toolbox.local_search(twin, steps=500)[0]
    with evaluator.serving(evaluator.search_sample):
        return polished([twin], evaluator, 200, toolbox.preset.weight_decay)[0]


def _member(run: Run, entry: Entry, loss: Loss, optimism: float | None = None) -> FrontMember:
    """A tree with its errors, and with a bound if it is to have one."""
    problem, dataset = run.toolbox.problem, run.toolbox.evaluator.dataset
    bounds: dict[str, Any] = {"input_ranges": dataset.input_bounds, "output_ranges": dataset.target_bounds}
    bounds["output_bounds"] = problem.loss.sign_bounds(problem.y)  # the user asked for a loss of one sign
    model = Model(NeuralTree(entry.tree), problem.input_names, loss, **bounds)
    outputs, weights = predict(model.tree, problem.X), problem.row_weights
    seen = outputs if weights is None else outputs[weights > 0]
    if isinstance(run.hall, FormulaHall) and loss.classifies:
        model = with_logit_bound(model, dataset, seen)
    elif isinstance(run.hall, FormulaHall):
        model = with_bound(model, entry.score, dataset, seen)
    error = loss.mean(model.guarded(outputs), problem.y, weights)
    return FrontMember(model, error, False, None if optimism is None else error + optimism)


def thinned(logbook: tools.Logbook) -> list[dict[str, Any]]:
    places = np.unique(np.linspace(0, len(logbook) - 1, LOGGED_GENERATIONS).round().astype(int))
    return [logbook[place] for place in places]
