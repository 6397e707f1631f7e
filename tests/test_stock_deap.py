import copy
import operator
import pickle
from functools import partial

import numpy as np
import pytest
from deap import algorithms, base, creator, gp, tools
from reference import compiled_by_deap, error_of, make_box, make_problem, outputs_of, stock_variations

from ntdeap import PRESETS, Input, NeuralTree, Unit, evolve, pi, sigma

creator.create("ErrorAndSize", base.Fitness, weights=(-1.0, -1.0))
creator.create("PlainIndividual", gp.PrimitiveTree, fitness=creator.ErrorAndSize)
creator.create("NeuralIndividual", NeuralTree, fitness=creator.ErrorAndSize, notes=list)
VARIATIONS = stock_variations(None)


def evaluated(toolbox, n=30):
    population = toolbox.population(n=n)
    for tree in population:
        tree.fitness.values = toolbox.evaluate(tree)
    return population


def assert_sound(tree, toolbox):
    X = toolbox.problem.X
    assert tree[0].names == toolbox.problem.output_names
    np.testing.assert_allclose(compiled_by_deap(tree, toolbox.pset, X), outputs_of(tree, X), atol=1e-9)
    assert np.isfinite(toolbox.evaluate(tree))


@pytest.mark.parametrize("generate", [gp.genFull, gp.genGrow, gp.genHalfAndHalf])
@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_generators_make_sound_trees_with_fresh_weights(generate, preset, n_outputs):
    toolbox = make_box(preset, make_problem(n_outputs))
    trees = [NeuralTree(generate(toolbox.pset, 0, 3)) for _ in range(20)]
    for tree in trees:
        assert tree.height <= 3
        assert_sound(tree, toolbox)
    weights = [node.weight for tree in trees for node in tree[1:]]
    assert len(set(weights)) == (2 if toolbox.preset.binary_weights else len(weights))


@pytest.mark.parametrize("name", VARIATIONS)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_crossovers_and_mutations_change_only_their_clones(name, n_outputs):
    toolbox = make_box("paper", make_problem(n_outputs))
    vary, n_parents = stock_variations(toolbox.pset)[name]
    changes = 0
    for _ in range(15):
        parents = toolbox.population(n=n_parents)
        before = pickle.dumps(parents)
        children = vary(*map(toolbox.clone, parents))
        assert pickle.loads(before) == parents
        changes += children[0] != parents[0]
        for child in children:
            assert_sound(child, toolbox)
    assert (changes > 0) == (name != "mutEphemeral")  # weights are not DEAP's ephemerals


@pytest.mark.parametrize("preset", PRESETS)
def test_wide_units_can_be_replaced_but_are_never_inserted(preset):
    toolbox = make_box(preset)
    pset, tops = toolbox.pset, set()
    wide = NeuralTree.of(sigma(*map(Input, [0, 1, 2, 3] * 2)))
    for _ in range(80):
        (tree,) = gp.mutNodeReplacement(toolbox.clone(wide), pset)
        tops.add(tree[1])
        assert pickle.loads(pickle.dumps(tree)) == tree
    assert len(tops) > 1
    for _ in range(15):
        (tree,) = gp.mutInsert(toolbox.individual(), pset)
        assert max(node.arity for node in tree) <= pset.max_fan_in


SELECTIONS = {
    "selRandom": {},
    "selBest": {},
    "selWorst": {},
    "selRoulette": {},
    "selStochasticUniversalSampling": {},
    "selTournament": {"tournsize": 3},
    "selDoubleTournament": {"fitness_size": 3, "parsimony_size": 1.4, "fitness_first": True},
    "selLexicase": {},
    "selEpsilonLexicase": {"epsilon": 0.01},
    "selAutomaticEpsilonLexicase": {},
    "selNSGA2": {},
    "selSPEA2": {},
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selections_pick_members(name):
    population = evaluated(make_box("paper"))
    chosen = getattr(tools, name)(population, 8, **SELECTIONS[name])
    assert len(chosen) == 8
    assert set(map(id, chosen)) <= set(map(id, population))


def test_static_limit_holds_for_our_operators_and_stock_ones():
    toolbox = make_box("paper", initial_layers=2)
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genFull, min_=1, max_=3), pset=toolbox.pset)
    for alias in ("mate", "mutate", "grow"):
        toolbox.decorate(alias, gp.staticLimit(operator.attrgetter("height"), 3))
    population = toolbox.population(n=20)
    for _ in range(5):
        population = [toolbox.grow(tree)[0] for tree in algorithms.varAnd(population, toolbox, 1.0, 1.0)]
    assert max(tree.height for tree in population) == 3


def test_hall_of_fame_keeps_distinct_copies():
    population, hall = evaluated(make_box("paper")), tools.HallOfFame(3)
    hall.update(population + copy.deepcopy(population))
    assert list(hall) == sorted(population, key=lambda tree: tree.fitness.values)[:3]


def test_ring_migration_moves_the_best():
    toolbox = make_box("paper")
    islands = [evaluated(toolbox, 8) for _ in range(3)]
    best = [tools.selBest(island, 1)[0] for island in islands]
    tools.migRing(islands, 1, tools.selBest, tools.selWorst)
    assert all(best[k - 1] in islands[k] and len(islands[k]) == 8 for k in range(3))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("loop", [algorithms.eaSimple, partial(algorithms.eaMuPlusLambda, mu=30, lambda_=30)])
def test_stock_loops_improve(preset, stock, loop):
    toolbox, hall = make_box(preset, fitness="error-only"), tools.HallOfFame(1)
    if stock:
        toolbox.register("mate", gp.cxOnePoint)
        toolbox.register("mutate", stock_variations(toolbox.pset)["mutUniform"][0])
        toolbox.register("select", tools.selTournament, tournsize=3)
    population = evaluated(toolbox)
    first = np.median([tree.fitness.values for tree in population])
    population, _ = loop(population, toolbox, cxpb=0.5, mutpb=0.4, ngen=8, halloffame=hall, verbose=False)
    assert [tree.fitness.values for tree in population] == toolbox.evaluate_all(population)
    assert min(tree.fitness.values[0] for tree in population) < first
    error = hall[0].fitness.values[0] * toolbox.evaluator.dataset.error_unit
    assert error == pytest.approx(error_of(hall[0], toolbox.problem), rel=1e-4)


@pytest.mark.parametrize("kind", [creator.PlainIndividual, creator.NeuralIndividual])
def test_own_creator_classes_with_two_objectives(kind):
    toolbox, front = make_box("paper", fitness="error-only"), tools.ParetoFront()
    error = toolbox.evaluate
    toolbox.register("evaluate", lambda tree: (*error(tree), len(tree)))
    toolbox.register("select", tools.selNSGA2)
    population = [kind(gp.genHalfAndHalf(toolbox.pset, 1, 3)) for _ in range(20)]
    population, _ = algorithms.eaMuPlusLambda(population, toolbox, 20, 20, 0.5, 0.4, 5, None, front, False)
    points = [tree.fitness.values for tree in front]
    assert not any(a != b and a[0] <= b[0] and a[1] <= b[1] for a in points for b in points)
    tree = max(population, key=len)
    for alias in ("local_search", "prune", "inject", "grow", "simplify"):
        (child,) = getattr(toolbox, alias)(toolbox.clone(tree))
        assert (type(child), child.fitness.weights) == (kind, (-1.0, -1.0))
        assert child == tree or not child.fitness.valid
    twin = pickle.loads(pickle.dumps(tree))
    assert (twin, twin.fitness.values) == (tree, tree.fitness.values)


@pytest.mark.parametrize("preset", PRESETS)
def test_evolve_breeds_own_individuals_with_stock_operators(preset):
    toolbox = make_box(preset)
    toolbox.register("individual", lambda: NeuralTree(gp.genHalfAndHalf(toolbox.pset, 0, 2)))
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutNodeReplacement, pset=toolbox.pset)
    toolbox.register("select", tools.selTournament, tournsize=2)
    result = evolve(toolbox, 20, 4)
    assert result.train_error == pytest.approx(error_of(result.best, toolbox.problem))


def test_graph():
    tree = NeuralTree.of(sigma(Input(0, name="speed"), pi(Input(1), [Unit("sigma", 0)], activation="tanh")))
    nodes, edges, labels = gp.graph(tree)
    assert edges == [(0, 1), (1, 2), (1, 3), (3, 4), (3, 5)]
    assert [labels[k] for k in nodes] == [
        "output",
        "sigma identity",
        "speed",
        "pi tanh",
        "x1",
        "sigma identity",
    ]
