"""Islands give one result for a seed and their number, whatever runs them."""

import json
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from deap import gp, tools
from runs import outcome, table

import ntdeap
from ntdeap import NtdeapError
from ntdeap.search import island


def stock(toolbox):
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mate", gp.cxOnePoint)


def own_objective(toolbox):
    toolbox.register(
        "evaluate", lambda tree: (np.abs(toolbox.predict_all([tree]) - toolbox.problem.y).max(),)
    )


def balance(f, seed):
    x = np.random.default_rng(seed).normal()
    return abs(f(x, 1.0) - 0.3) + abs(f(-x, 0.5) + np.random.random())


SEARCHES = {
    "default": {},
    "paper": {"preset": "paper"},
    "binary": {"preset": "paper-1994", "problem": ntdeap.load_problem("parity", n_bits=4)},
    "stock operators": {"preset": "paper", "prepare": stock},
    "own objective": {"prepare": own_objective, "search_steps": 2},
    "simulation": {"problem": ntdeap.Simulation(balance, 2), "search_steps": 2},
}


def run(generations=6, problem=None, prepare=None, islands=3, options=(), **settings):
    toolbox = ntdeap.make_toolbox(problem or table(100), **{"seed": 1} | settings)
    if prepare:
        prepare(toolbox)
    return ntdeap.evolve(toolbox, 10, generations, islands=islands, migration_interval=3, **dict(options))


@pytest.fixture(scope="module")
def spawned():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_every_back_end_and_a_resumed_run_give_the_serial_result(search, spawned, tmp_path):
    before, serial = random.getstate(), outcome(run(**search))
    assert outcome(run(**search, n_jobs=2)) == serial
    assert outcome(run(**search, map=spawned.map, n_jobs=2)) == serial
    with ThreadPoolExecutor(2) as pool:
        assert outcome(run(**search, map=pool.map)) == serial
    stored = {"checkpoint": tmp_path / "run.json"}
    for generations in 1, 2, 4:  # before, at and after a migration
        run(generations, **search, options=stored)
    assert outcome(run(**search, options=stored)) == serial == outcome(run(**search, options=stored))
    assert random.getstate() == before


def test_the_result_depends_on_the_seed_and_the_number_of_islands():
    assert len({outcome(run(3)), outcome(run(3, seed=2)), outcome(run(3, islands=2))}) == 3


def test_each_islands_best_reaches_the_next_one(monkeypatch):
    sent, work = [], island.work

    def watched(blueprint, orders):
        reports = work(blueprint, orders)
        sent.extend(zip(orders, reports, strict=True))
        return reports

    monkeypatch.setattr(island, "work", watched)
    run(5, preset="paper")
    first, second = [report for _, report in sent[:3]], {order.state: order for order, _ in sent[3:]}
    assert len({report.leaders[0] for report in first}) == 3
    for k, report in enumerate(first):
        assert second[first[(k + 1) % 3].state].immigrants == report.emigrants
        assert report.emigrants["papers"][0] == report.leaders[0]


def test_the_answer_is_the_best_of_all_islands_and_the_log_counts_them_all():
    asked = []

    def prepare(toolbox):
        own_objective(toolbox)
        toolbox.decorate("evaluate", lambda usual: lambda tree: asked.append(usual(tree)) or asked[-1])

    result = run(None, prepare=prepare, search_steps=2, options={"max_evaluations": 900})
    assert result.best.fitness.values == min(asked)
    assert len(asked) == sum(result.logbook.select("evals")) == result.n_evaluations == 900
    assert result.stop_reason == "evaluations"


def test_a_callback_comes_before_each_migration_and_stops_the_run():
    seen = []
    result = run(50, options={"callback": lambda now: seen.append(now) or now.generation > 4})
    assert [now.generation for now in seen] == [2, 5]
    assert (result.stop_reason, result.logbook[-1]) == ("callback", seen[-1].record)


def test_one_island_that_reaches_the_goal_ends_the_run():
    result = run(500, preset="paper", fitness="error-only", min_fitness=0.01)
    assert result.stop_reason == "fitness"
    assert result.logbook[-1]["min"] <= 0.01 or min(result.logbook.select("min")[-3:]) <= 0.01


def test_no_time_still_gives_an_answer():
    result = run(None, options={"max_time": 1e-6})
    assert result.stop_reason == "time" and result.train_error < table(100).y.var()


def test_a_checkpoint_belongs_to_its_number_of_islands(tmp_path):
    stored, alone = {"checkpoint": tmp_path / "run.json"}, {"checkpoint": tmp_path / "alone.json"}
    run(1, options=stored), run(1, islands=1, options=alone)
    assert len(json.loads(stored["checkpoint"].read_text())["state"]["islands"]) == 3
    for islands, options in (1, stored), (2, stored), (3, alone):
        with pytest.raises(NtdeapError, match="islands was"):
            run(islands=islands, options=options)


@pytest.mark.parametrize("islands", [0, 1.5, 10**6])
def test_a_bad_number_of_islands_is_named(islands):
    with pytest.raises(NtdeapError, match="islands"):
        run(islands=islands)


def test_ctrl_c_inside_an_epoch_gives_the_last_migrations_best_and_a_checkpoint_that_resumes(tmp_path):
    def prepare(toolbox):
        def renew(logbook, usual=toolbox.renew):
            if len(logbook) == 4 and presses:
                raise presses.pop()
            return usual(logbook)

        toolbox.register("renew", renew)

    presses, stored = [KeyboardInterrupt], {"checkpoint": tmp_path / "run.json"}
    result = run(prepare=prepare, options=stored)
    assert result.interrupted and len(result.logbook) == 3
    assert outcome(run(prepare=prepare, options=stored)) == outcome(run(prepare=prepare))


def test_by_default_four_islands_each_have_half_the_presets_population():
    toolbox = ntdeap.make_toolbox(table(100), "paper", seed=0, population_size=24)
    assert len(ntdeap.evolve(toolbox, generations=0, islands=4).population) == 12
