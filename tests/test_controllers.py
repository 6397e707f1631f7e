"""Simulations on a budget, under chance, with several values, and objectives that change."""

import json
import multiprocessing
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numpy as np
import pytest
from runs import outcome, table

import ntdeap
from ntdeap import Input, NeuralTree, NtdeapError, Simulation, evolve, make_toolbox, pi, sigma
from ntdeap.cli import main
from ntdeap.operators.random_edits import without_weights


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as executor:
        yield executor


@pytest.mark.parametrize("preset", ntdeap.PRESETS)
def test_a_small_budget_lasts_for_many_generations_and_leaves_a_checkpoint(preset, tmp_path):
    problem, file = ntdeap.load_problem("pole", episodes=1, steps=20), tmp_path / "run.json"
    result = evolve(make_toolbox(problem, preset, seed=0), max_evaluations=1000, checkpoint=file)
    assert len(result.logbook) > 7 and 900 <= result.n_evaluations <= 1000
    assert json.loads(file.read_text())["finished"]


def scattered_goal(f, seed):
    """Each episode has a goal of its own. The best answer on average is 2*x0, whatever x1 and x2 are."""
    x, luck = np.random.default_rng(seed).uniform(-1, 1, (3, 4)), np.random.default_rng(seed + 1).normal()
    return np.mean((f(*x) - 2 * x[0] - luck) ** 2)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_simulation_is_judged_by_its_expected_cost(seed):
    calls = []
    problem = Simulation(lambda f, seed: calls.append(seed) or scattered_goal(f, seed), 3, test=lambda f: 0)
    result = evolve(make_toolbox(problem, seed=seed), max_evaluations=2000)
    X = np.random.default_rng(0).uniform(-1, 1, (100, 3))
    assert np.mean((result.model.predict(X) - 2 * X[:, 0]) ** 2) < 0.25  # one episode's best has 1
    assert len(calls) == result.n_evaluations <= 2000
    n_bred = sum(result.logbook.select("evals"))
    assert n_bred < len(calls) and not set(calls[:n_bred]) & set(calls[n_bred:])
    assert np.median(list(Counter(calls).values())) >= 2


def test_a_cost_that_draws_from_the_global_generator_gets_new_episodes_too():
    draws = []
    problem = Simulation(lambda f: draws.append(random.random()) or (f(1.0) - draws[-1]) ** 2, 1)
    evolve(make_toolbox(problem, seed=0), max_evaluations=300)
    assert len(set(draws)) > 20


@pytest.mark.parametrize("islands", [1, 2])
@pytest.mark.parametrize("cost", [scattered_goal, lambda f: scattered_goal(f, 0)], ids=["random", "fixed"])
def test_a_run_resumed_with_more_evaluations_on_workers_is_the_unbroken_one(cost, islands, pool, tmp_path):
    def search(budget, checkpoint=None, **back_end):
        toolbox, options = make_toolbox(Simulation(cost, 3), seed=1, **back_end), {"migration_interval": 2}
        return evolve(toolbox, max_evaluations=budget, checkpoint=checkpoint, islands=islands, **options)

    search(500 * islands, tmp_path / "run.json", map=pool.map, n_jobs=2)
    result = search(800 * islands, tmp_path / "run.json")
    assert outcome(result) == outcome(search(800 * islands)) and result.n_evaluations <= 800 * islands


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_any_budget_gives_an_answer_and_is_kept(preset):
    for budget in 2, 5, 11, 30, 64, 90, 150:
        calls = []
        problem = Simulation(lambda f, seed, log=calls: log.append(1) or scattered_goal(f, seed), 3, test=id)
        result = evolve(make_toolbox(problem, preset, seed=budget), max_evaluations=budget)
        assert len(calls) == result.n_evaluations <= budget and result.train_error < 1e50


def aiming(goal):
    return Simulation(lambda f: np.sum((f(np.array([0.5, -0.5])) - goal[0]) ** 2), 1, max_weights=4)


@pytest.mark.parametrize("on_workers", [False, True])
def test_no_value_outlives_a_run_or_stays_in_a_stock_loop(on_workers, pool):
    goal = [1.0]
    toolbox = make_toolbox(aiming(goal), seed=0, **{"map": pool.map, "n_jobs": 2} if on_workers else {})
    first, goal[0] = evolve(toolbox, 12, 3), -1.0
    assert toolbox.evaluate(first.best)[0] == pytest.approx(8, abs=0.1)
    second = evolve(toolbox, 12, 3, start=[first.best])
    assert second.model.predict([[0.5], [-0.5]]) == pytest.approx(-1, abs=0.02)


@pytest.mark.parametrize("islands", [1, 2])
@pytest.mark.parametrize("how", ["forget", "moving", "evaluate"])
def test_a_run_follows_an_objective_that_moves(how, islands, pool):
    goal, back_end = [1.0], {"map": pool.map, "n_jobs": 2}
    problem = aiming(goal)
    toolbox = make_toolbox(
        ntdeap.Problem([[0.5], [-0.5]], [0, 1]) if how == "evaluate" else problem, seed=0, **back_end
    )
    if how == "evaluate":
        toolbox.register("evaluate", lambda tree: (problem.cost(ntdeap.TreeFunction(tree, 1)),))

    def move(progress):
        if progress.generation in (1, 7):  # the second time, no generation is left to breed
            goal[0] = -1.0 if progress.generation == 1 else -1.5
            if how != "moving":
                toolbox.forget()

    options = {"callback": move, "moving": how == "moving", "islands": islands, "migration_interval": 2}
    result = evolve(toolbox, 10, 7, **options)
    assert result.best.fitness.values[0] == pytest.approx(problem.cost(ntdeap.TreeFunction(result.best, 1)))
    assert result.best.fitness.values[0] < 0.6


@pytest.mark.parametrize("is_random", [False, True])
def test_a_simulation_with_two_objectives_gives_their_front(is_random):
    def cost(f, seed=0):
        level = f(1.0) + 0.01 * np.random.default_rng(seed).normal()
        return level**2, (level - 1) ** 2

    problem = Simulation(cost if is_random else lambda f: cost(f), 1, max_weights=2)
    result = evolve(make_toolbox(problem, seed=0), max_evaluations=1000)
    levels = sorted(ntdeap.TreeFunction(tree, 1)(1.0) for tree in result.pareto)
    assert len(levels) >= 4 and -0.1 < levels[0] < 0.15 and 0.85 < levels[-1] < 1.1


def test_lexicase_goes_by_the_objectives_cases_or_refuses():
    trees = [NeuralTree.of(sigma(bias=level)) for level in (0.0, 5.0, 10.0, 40.0, 41.0)]
    problem = Simulation(lambda f: [abs(f(0.0)), abs(f(0.0) - 10)], 1)
    toolbox = make_toolbox(problem, seed=0, operators=["lexicase"])
    assert toolbox.cases(trees[:2]).tolist() == [[0, 10], [5, 5]] and toolbox.evaluate(trees[0]) == (5,)
    assert max(tree[1].bias for tree in toolbox.select(trees, 30)) <= 10
    assert evolve(toolbox, 10, 3).train_error == pytest.approx(5)
    toolbox = make_toolbox(table(), "paper", seed=0, operators=["lexicase"], search_steps=1)
    toolbox.register("evaluate", lambda tree: (-len(tree),))
    with pytest.raises(NtdeapError, match="not the cases of this objective"):
        evolve(toolbox, 10, 2)
    toolbox.register("cases", lambda trees: [[-len(tree)] for tree in trees])
    assert len(evolve(toolbox, 10, 2).logbook) == 3


def test_dropping_weights_is_setting_them_to_nothing():
    inner = sigma(Input(1, 0.7), bias=0.2, activation="tanh", weight=1.5)
    tree = NeuralTree.of(
        sigma(Input(0, 2.0), pi(Input(0, 3.0), Input(1, free_weight=False)), inner, bias=0.5)
    )
    X, weights = np.random.default_rng(0).normal(size=(2, 5)), ntdeap.get_weights(tree)
    for dropped in [[k] for k in range(6)] + [[1, 3], list(range(6))]:
        zeroed = ntdeap.set_weights(NeuralTree(tree), np.where(np.isin(range(6), dropped), 0, weights))
        smaller = NeuralTree(without_weights(tree, dropped))
        assert ntdeap.TreeFunction(smaller, 2)(*X) == pytest.approx(ntdeap.TreeFunction(zeroed, 2)(*X))
        assert smaller.n_weights <= 6 - len(dropped)


def test_the_primitive_set_says_how_to_add_a_function():
    with pytest.raises(NtdeapError, match="register_activation"):
        make_toolbox(table()).pset.addPrimitive(max, [float, float], float)


@pytest.mark.parametrize(("name", "n_outputs"), [("Acrobot-v1", 3), ("Pendulum-v1", 1), ("FrozenLake-v1", 4)])
def test_an_environment_is_a_problem_whose_actions_are_legal(name, n_outputs):
    problem, environment = ntdeap.load_problem("gymnasium", id=name), gymnasium.make(name)
    f = ntdeap.TreeFunction(NeuralTree.of(*[sigma(Input(0, 50.0))] * n_outputs), problem.n_inputs)
    assert problem.policy(f)(environment.reset(seed=0)[0]) in environment.action_space
    assert problem.n_outputs == n_outputs and problem.score(f, 3) == problem.score(f, 3)


def test_the_command_takes_an_environments_name(capsys):
    options = "-o max_episode_steps=30 -o test_episodes=3 --max-evaluations 200 --json -q"
    assert main(["run", "CartPole-v1", *options.split()]) == 0
    assert json.loads(capsys.readouterr().out)["test_error"] == -30
    assert main(["run", "Nowhere-v0"]) == 1
    assert "gymnasium cannot make 'Nowhere-v0'" in capsys.readouterr().err


def test_starting_trees_count_against_the_budget():
    calls = []
    problem = Simulation(lambda f: calls.append(1) or abs(f(1.0) - 2), 1)
    start = [NeuralTree.of(sigma(bias=float(level))) for level in range(8)]
    result = evolve(make_toolbox(problem, seed=0), max_evaluations=5, start=start)
    assert len(calls) == result.n_evaluations == 5 and result.train_error == 0


def test_a_simulation_begins_as_the_linear_policy_and_is_challenged_only_once_that_is_tuned():
    seen = []
    problem = Simulation(lambda f, seed: seen.append(len(f.tree)) or scattered_goal(f, seed), 3, test=id)
    evolve(make_toolbox(problem, seed=0), max_evaluations=1000)
    assert set(seen[:150]) == {5} and max(seen) > 5  # the root, a sum and three inputs


def gamble(f, seed):
    """A level above 1 gains a little in most episodes, and loses much more in the rest."""
    level = f(1.0)
    is_ruined = np.random.default_rng(seed).random() < 0.25 * (level - 1)
    return 20.0 if is_ruined else abs(level - 2)


def test_a_gamble_that_mostly_pays_loses_to_the_safe_policy():
    problem = Simulation(gamble, 1, output_ranges=(-4, 4), max_weights=2)
    answers = [evolve(make_toolbox(problem, seed=seed), max_evaluations=1500).model for seed in range(20)]
    assert 0.7 < np.median([model.predict([[1.0]]) for model in answers]) < 1.2


def test_an_inputs_range_is_that_of_usual_states():
    class Drifting(gymnasium.Env):
        """A size that blows up in the last steps, a rare contact, a level far from 0, and a dead sensor."""

        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            self.time = 0
            return self.step(0)[0], {}

        def step(self, action):
            self.time += 1
            sign, is_late = (-1) ** self.time, self.time > 90
            state = [sign * (500 if is_late else 0.5), is_late, 300 + sign, 0]
            return np.array(state, float), 0.0, self.time > 100, False, {}

    X = ntdeap.load_problem("gymnasium", id=Drifting).X
    assert X.min(axis=0).tolist() == [-1, -2, 298, -1] and X.max(axis=0).tolist() == [1, 2, 302, 1]
