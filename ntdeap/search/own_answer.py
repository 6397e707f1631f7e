"""The answer of a run under the user's own objective: the fittest tree, just as the objective saw it."""

from deap import tools

from ntdeap.core.score import WORST
from ntdeap.core.simulation import Simulation
from ntdeap.engine.costs import CostedDataset
from ntdeap.engine.objective import LAST_SHARE
from ntdeap.errors import NtdeapError
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.model.prediction import predict
from ntdeap.operators.by_value import improving
from ntdeap.operators.racing import FEWEST_EPISODES, race, race_and_prune
from ntdeap.operators.selection import fitness_of
from ntdeap.search.answer import Result, final_ranking, thinned
from ntdeap.search.run import Run
from ntdeap.trees import NeuralTree, count_weights


def conclude(run: Run, reason: str) -> Result:
    """Nothing is refitted or bounded once it is judged, since that would change what was optimised."""
    toolbox, problem, dataset = run.toolbox, run.toolbox.problem, run.toolbox.evaluator.dataset
    proposes = any(lineage.archive.niches for lineage in run.lineages)
    if proposes and run.objective.n_left and reason != "interrupted":
        ranking = final_ranking(run, hurried=False)
        if best := ranking.archive.least_risky():
            run.judge([tree for _, tree, _ in run.hall.presented(ranking, best, False)])
    means = _choose_on_new_episodes(run, reason) if run.objective.is_random else {}
    leaders = list(filter(_is_finite, run.fittest))
    if not leaders:
        raise NtdeapError(
            f"the objective gave no finite value for any tree within the {toolbox.answer_limits}"
        )
    trees = improving(sorted(leaders, key=lambda tree: (count_weights(tree), [-v for v in fitness_of(tree)])))
    if means:
        errors = [means[id(tree)] for tree in trees]
    elif isinstance(dataset, CostedDataset):
        errors = [score.error for score in toolbox.evaluator.score_all(trees)]
    else:
        errors = [problem.loss.mean(predict(t, problem.X), problem.y, problem.row_weights) for t in trees]
    front = [
        FrontMember(_model(run, tree), error, tree is trees[-1])
        for tree, error in zip(trees, errors, strict=True)
    ]
    model, test_error = front[-1].model.with_run(front, thinned(run.logbook)), None
    if isinstance(problem, Simulation) and isinstance(dataset, CostedDataset) and problem.test:
        test_error = dataset.cost([model.tree], True)[0].objectives[0]
    elif problem.X_test is not None and problem.y_test is not None:
        test_error = problem.loss.mean(model.outputs(problem.X_test), problem.y_test)
    pareto = tools.ParetoFront(similar=lambda one, other: fitness_of(one) == fitness_of(other))
    others = [] if means else run.population  # only those of the last race have their mean values
    pareto.update([*leaders, *(t for t in others if _is_finite(t) and toolbox.answer_limits.allow(t))])
    return Result(model, run.logbook, run.population, reason, errors[-1], test_error, pareto=tuple(pareto))


def _choose_on_new_episodes(run: Run, reason: str) -> dict[int, float]:
    """Make the run's `fittest` those that do best on average. Returns their mean errors, by their ids."""
    toolbox, objective = run.toolbox, run.objective
    share = LAST_SHARE / (1 - LAST_SHARE) * objective.n_evaluations * (reason != "interrupted")
    allowance = objective.n_left if reason == "evaluations" else min(objective.n_left, share)
    trees = [run.best, *sorted([*run.population, *run.fittest], key=fitness_of, reverse=True)]
    trees = list({tuple(t): toolbox.clone(t) for t in trees if toolbox.answer_limits.allow(t)}.values())
    objective.most_evaluations = objective.n_evaluations + int(allowance)
    if not (trees and objective.n_left):
        run.fittest = list(filter(_is_finite, trees[:1])) or run.fittest
        return {}
    if len(run.best.fitness.weights) > 1:
        entrants = race(trees[: max(int(allowance) // FEWEST_EPISODES, 1)], objective, allowance)
    else:
        entrants = race_and_prune(trees, objective, allowance)
    for entrant in entrants:
        entrant.tree.fitness = run.fitness_type(entrant.expected(entrants[0], "values"))
    run.fittest = [entrant.tree for entrant in entrants]
    return {id(each.tree): each.expected(entrants[0], "errors")[0] for each in entrants}


def _is_finite(tree: NeuralTree) -> bool:
    return tree.fitness.valid and max(map(abs, tree.fitness.values)) < WORST


def _model(run: Run, tree: NeuralTree) -> Model:
    problem, dataset, twin = run.toolbox.problem, run.toolbox.evaluator.dataset, NeuralTree(tree)
    twin.fitness = type(tree.fitness)(tree.fitness.values)
    ranges = {"input_ranges": dataset.input_bounds, "output_ranges": dataset.target_bounds}
    return Model(twin, problem.input_names, problem.loss, **ranges)  # type: ignore[arg-type]
