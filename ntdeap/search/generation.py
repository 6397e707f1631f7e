"""One generation, written against the toolbox's aliases."""

import math

from ntdeap.core.score import WORST
from ntdeap.engine.batching import batch_form
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.objective import BUILT_IN
from ntdeap.errors import NtdeapError
from ntdeap.operators.control import EXACT_GENERATIONS, relative_fall
from ntdeap.operators.selection import fitness_of, fittest
from ntdeap.search.formula_hall import FormulaHall
from ntdeap.search.run import Run, as_nats
from ntdeap.search.screening import screen
from ntdeap.search.shared_search import search_all
from ntdeap.trees import NeuralTree, sigma

SCREENING = 8  # generations from one look for outliers to the next
FOUNDINGS = 20  # first generations that are drawn, in search of a feasible tree


def advance(run: Run, size: int, start: list[NeuralTree]) -> None:
    """One generation. Under the user's own objective, it begins with the turns of those that propose."""

    def breed() -> None:
        with run.generation():
            run.refresh()
            is_due = len(run.logbook) % SCREENING == 1 and len(run.logbook) > 1
            if is_due or (run.objective.is_own and run.logbook):  # its generations hold many turns
                screen(run)
            while True:
                run.lineage = _next_lineage(run)
                with run.toolbox.evaluator.serving(run.lineage):
                    breeds = _take_turn(run, run.lineage, size, start)
                    if run.breeder_of(run.lineage).by_values or not run.objective.is_own:
                        return _record(run, breeds)

    run.attempt(breed)


def _next_lineage(run: Run) -> Lineage:
    """An exact fit is left to the laws, to lose its spare parts. After that nothing more is proposed."""
    lineages, objective = {each.breeder: each for each in run.lineages}, run.objective
    if objective.is_own and (objective.cut_short or run.n_exact >= EXACT_GENERATIONS):
        names = [name for name, each in lineages.items() if run.breeder_of(each).by_values]
    else:
        names = [name for name, each in lineages.items() if run.n_exact and run.breeder_of(each).finds_laws]
    return lineages[run.scheduler.turn(names or list(lineages), run.toolbox.preset.patience)]


def _take_turn(run: Run, lineage: Lineage, size: int, start: list[NeuralTree]) -> bool:
    """Return whether it bred, as it does unless the schedule calls for local search alone."""
    toolbox, breeder, n_before = run.toolbox, run.breeder_of(lineage), run.objective.n_evaluations
    run.gain, lineage.work, lineage.standing = 0.0, 1.0, run.hall.standing(breeder.finds_laws)
    if run.logbook and (renewal := toolbox.renew(run.logbook)):
        _renew(run, lineage, renewal)
    lineage.population = list(map(run.objective.as_individual, lineage.population))
    run.rescore()  # the fitness may have moved since this lineage bred, or a callback have added trees
    before = lineage.archive.least_risky()
    size, phase = breeder.rationed(size, toolbox.schedule(run.logbook))

    for _ in range(FOUNDINGS):
        offspring = _searched(run, _offspring(run, size, start, phase.breeds), phase.share, phase.steps)
        cells = sum(map(len, offspring)) * lineage.sample.size
        work = len(offspring) * breeder.overhead + cells * breeder.row_cost
        offspring = toolbox.allowed(_hopeful(run, offspring))
        if offspring or run.best or lineage.population:
            break
    else:
        offspring = _constant(run)
    run.assign_fitness(offspring)
    run.admit(offspring)
    if offspring:
        lineage.population = toolbox.survive(lineage.population, offspring)
    run.rescore()

    after = lineage.archive.least_risky()
    standing = run.hall.standing(with_noise=not (breeder.by_values or lineage.sample.loss.classifies))
    preferred = lineage.archive.preferred(toolbox.evaluator.fitness)
    lineage.note(
        run.cost(lineage.population) if breeder.by_values else preferred.risk if preferred else WORST
    )
    # Until its first restart, a lineage's own progress shows that it may yet take the lead.
    is_young = not lineage.n_restarts
    own_gain = as_nats(relative_fall(before.risk, after.risk)) if before and after and is_young else 0.0
    prospect = breeder.prospect(standing)
    if run.objective.is_own:  # its evaluations are the dear part, and a law is no likelier to suit it
        work, prospect = work + (run.objective.n_evaluations - n_before) * breeder.overhead, min(prospect, 1)
    run.scheduler.settle(lineage.breeder, work + lineage.work, run.gain, own_gain, prospect)
    run.n_exact = (run.n_exact + 1) * standing.is_exact
    has_laws = any(run.breeder_of(each).finds_laws for each in run.lineages)
    if standing.leader and run.n_exact and (standing.leader.score.n_parts < 2 or not has_laws):
        run.n_exact = max(run.n_exact, EXACT_GENERATIONS)  # it has nothing to lose
    return phase.breeds


def _renew(run: Run, lineage: Lineage, renewal: str) -> None:
    breeder = run.breeder_of(lineage)
    if breeder.finds_laws or renewal != "rows":
        run.nominate(breeder.finalists(), in_full=True)
        lineage.standing = run.hall.standing(breeder.finds_laws)
    run.restart(lineage, renewal)
    if not breeder.by_values and lineage.sample.size > run.hall.rankings[0].sample.size:
        run.hall.move(lineage.sample.size, run.hall.outliers)
        run.scheduler.accounts[lineage.breeder].idle = 0.0


def _offspring(run: Run, size: int, start: list[NeuralTree], breeds: bool) -> list[NeuralTree]:
    toolbox, parents = run.toolbox, run.population
    if parents and run.objective.is_own and run.objective.cut_short:  # no child could be evaluated
        return []
    if not parents:
        offspring = [*map(toolbox.clone, start), *toolbox.founders()]
        offspring += toolbox.population(n=max(size - len(offspring), 0))
    else:
        offspring = list(map(toolbox.clone, run.breeder_of(run.lineage).unfinished() if breeds else parents))
        offspring += toolbox.vary(toolbox.select(parents, size)) if breeds and size else []
    return list(map(run.objective.as_individual, toolbox.within_static_limits(offspring)))


def _searched(run: Run, offspring: list[NeuralTree], share: float, steps: int | None) -> list[NeuralTree]:
    """The offspring, after local search on the fittest `share` of them."""
    if run.objective.is_own and run.objective.cut_short:
        return offspring
    is_users = not batch_form(run.toolbox.local_search)  # it should know from the first what it is judged by
    is_replaced = run.toolbox.evaluate not in run.toolbox.made
    needs_values = run.breeder_of(run.lineage).by_values or is_users
    if share < 1 or (run.objective.is_own and needs_values) or (is_users and not run.logbook and is_replaced):
        run.assign_fitness(offspring)
    chosen = set(map(id, fittest(offspring, share) if share < 1 else offspring))
    places = [place for place, child in enumerate(offspring) if id(child) in chosen]
    searched = search_all(run.toolbox, run.objective, [offspring[place] for place in places], steps)
    for place, child in zip(places, searched, strict=True):
        offspring[place] = child
    return offspring


def _hopeful(run: Run, offspring: list[NeuralTree]) -> list[NeuralTree]:
    """Children that cannot survive are spared their risk, unless code of the user's would miss them."""
    toolbox, objective = run.toolbox, run.objective
    if not objective.is_own:
        judges = toolbox.evaluate, toolbox.evaluate_all, toolbox.survive
        if any(alias not in toolbox.made for alias in judges):
            return offspring
        objective.count(offspring)
    return run.breeder_of(run.lineage).worth_evaluating(offspring)


def _constant(run: Run) -> list[NeuralTree]:
    """The smallest tree that there is, for a run in which no other is allowed."""
    root = run.toolbox.pset.output
    if allowed := run.toolbox.allowed([NeuralTree([root, *sigma(bias=0.0) * root.arity])]):
        return allowed
    raise NtdeapError(
        "`feasible`, or a static limit on the toolbox, allows no first tree, not even a constant;"
        " give evolve one that it allows as `start`"
    )


def _record(run: Run, breeds: bool) -> None:
    """Log the generation, and let the fitness variant adapt to its best tree."""
    evaluator, objective, hall, lineage = run.toolbox.evaluator, run.objective, run.hall, run.lineage
    is_formula = isinstance(hall, FormulaHall) and not objective.is_own
    top = max(run.with_best(), key=fitness_of)
    fittest, kind, breeder = top.fitness.values[0], None, run.breeder_of(lineage)
    while kind != objective.kind:  # the answer may be the first tree whose value is not the built-in one
        kind, chosen = objective.kind, run.preferred(hall.leading)
        run.best = chosen.tree if chosen and is_formula else max(run.fittest or [top], key=fitness_of)
        run.best = breeder.champion() or run.best
        run.assign_fitness([run.best])
    sizes = evaluator.measure_all(run.population or [top])
    with evaluator.serving(hall.rankings[0].sample if is_formula else lineage):
        (best,) = evaluator.score_all([run.best])
    values = [value for tree in run.population if abs(value := tree.fitness.values[0]) < WORST] or [fittest]
    mean = math.fsum(values) / len(values)
    run.logbook.record(
        gen=len(run.logbook),
        evals=objective.n_evaluations - run.n_logged,
        min=min(fittest, *values),
        mean=mean,
        max=max(fittest, *values),
        variance=math.fsum((value - mean) ** 2 for value in values) / len(values),
        error=best.error,
        n_weights=best.n_weights,
        n_units=best.n_units,
        n_layers=best.n_layers,
        mean_weights=sum(score.n_weights for score in sizes) / len(sizes),
        risk=min(lineage.risks[-1], WORST),
        least_risk=run.cost([*run.fittest, top]) if objective.is_own else chosen.risk if chosen else WORST,
        rows=best.n_rows,
        epoch=lineage.epoch,
        breeds=breeds,
        breeder=list(run.toolbox.breeders).index(lineage.breeder),
        laws=breeder.finds_laws,
        idle=run.scheduler.idle([each.breeder for each in ([lineage] if run.n_exact else run.lineages)]),
        exact=0 if objective.is_own else run.n_exact,
    )
    if objective.is_own:
        run.logbook[-1].update(by_value=True, maximises=run.best.fitness.weights[0] > 0)
    run.n_logged = objective.n_evaluations
    # Any other objective is asked once a tree, so what it is built on must stand still.
    if hasattr(evaluator.fitness, "update") and objective.kind == BUILT_IN:
        evaluator.fitness.update(best)
        run.rescore()
