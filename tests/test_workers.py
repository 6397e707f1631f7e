"""One seed gives one result on every back end, and a run can be cut short at any moment."""

import itertools
import multiprocessing
import os
import pickle
import random
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import outcome, run, table

import ntdeap
from ntdeap import NtdeapError
from ntdeap.engine import dispatch, objective
from ntdeap.parallel import workers
from ntdeap.search import island, islands, loop, single

PRESETS = list(ntdeap.PRESETS)


@pytest.fixture
def eager(monkeypatch):
    """Even the smallest batch is shared out."""
    for kind in "THREAD", "PROCESS", "EXTRA":
        monkeypatch.setattr(workers, f"{kind}_CHUNK_SECONDS", 1e-9)


@pytest.fixture(scope="module")
def spawned():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def clock(monkeypatch):
    """A clock on which a kernel takes a millisecond for each tree, and nothing else takes any time."""
    now, call = [0.0], dispatch.Job.__call__

    def timed(job, dataset, flats, seeds):
        now[0] += len(flats) / 1000
        return call(job, dataset, flats, seeds)

    monkeypatch.setattr(dispatch.Job, "__call__", timed)
    for module in workers, loop, single, objective, island, islands:
        monkeypatch.setattr(module, "running_seconds", lambda: now[0])
    return now


@given(st.integers(0, 99), st.integers(1, 500), st.integers(0, 500), st.sampled_from([1, 1.5]))
def test_chunks_cover_their_items_in_order(first, n_chunks, spare, taper):
    items = range(first + n_chunks + spare)
    parts = [items[span] for span in workers._spans(first, n_chunks + spare, n_chunks, taper)]
    assert len(parts) == n_chunks and all(parts)
    assert list(itertools.chain(*parts)) == list(items[first:])


@pytest.mark.parametrize("preset", PRESETS)
def test_threads_and_spawned_workers_give_the_serial_result(preset, eager, spawned):
    serial = outcome(run(preset=preset))
    assert outcome(run(preset=preset, n_jobs=2)) == serial
    assert outcome(run(preset=preset, n_jobs=5)) == serial
    assert outcome(run(preset=preset, map=spawned.map)) == serial


def test_a_plugin_problem_and_a_closure_for_fitness_work_on_spawned_workers(eager, spawned):
    def search(**back_end):
        problem = ntdeap.load_problem("parity", n_bits=4)
        return outcome(run(problem=problem, fitness=lambda s: s.error + s.n_weights / 100, **back_end))

    assert search(map=spawned.map) == search()


def test_a_pool_that_answers_out_of_order_gives_the_serial_result(eager):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert outcome(run(map=pool.imap_unordered)) == outcome(run())


def test_a_pool_is_sent_the_data_about_once_a_worker(eager, spawned):
    sent = []

    def counting(function, items):
        sent.extend(len(pickle.dumps(item)) for item in items)
        return spawned.map(function, items)

    run(4, table(20_000), map=counting, n_jobs=2)
    assert len(sent) > 50
    assert 1 <= sum(size > 20_000 * 16 for size in sent) <= 8


def test_work_too_small_to_gain_is_not_sent_away(monkeypatch):
    monkeypatch.setattr(workers, "running_seconds", itertools.count(0, 1e-6).__next__)
    result = run(problem=table(200), size=100, n_jobs=2, map=lambda *_: pytest.fail("it was sent"))
    assert outcome(result) == outcome(run(problem=table(200), size=100))


def test_runs_in_threads_and_noisy_callbacks_do_not_disturb_each_other():
    states = random.getstate(), pickle.dumps(np.random.get_state())
    alone = [outcome(run(seed=seed)) for seed in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda seed: outcome(run(seed=seed, n_jobs=2)), (1, 2))) == alone
    assert states == (random.getstate(), pickle.dumps(np.random.get_state()))
    assert outcome(run(callback=lambda _: random.random() + np.random.rand() < 0)) == alone[0] != alone[1]


def test_threads_open_no_port(eager):
    def look(progress):
        assert any(thread.name.startswith("ntdeap") for thread in threading.enumerate())
        assert psutil.Process().net_connections() == before

    before = psutil.Process().net_connections()
    run(2, n_jobs=2, callback=look)


def test_a_toolbox_with_threads_still_works_in_a_fork(eager):
    toolbox = ntdeap.make_toolbox(table(), seed=0, n_jobs=2)
    ntdeap.evolve(toolbox, 20, 2)
    child = multiprocessing.get_context("fork").Process(target=ntdeap.evolve, args=(toolbox, 20, 2))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


class Awkward(Exception):
    def __init__(self, two, arguments):
        super().__init__(f"{two} {arguments}")


def fail(kind):
    raise KeyError("planted") if kind == "plain" else Awkward("cannot", "be unpickled")


@pytest.mark.parametrize(("kind", "expected"), [("plain", KeyError), ("awkward", RuntimeError)])
def test_a_workers_error_arrives_with_its_traceback(kind, expected, spawned):
    toolbox = ntdeap.make_toolbox(table(), map=spawned.map, n_jobs=2)
    with pytest.raises(expected) as caught:
        toolbox.map(fail, [kind] * 4)
    assert ", in fail\n" in caught.value.__notes__[0]
    assert toolbox.map(pow, range(9), itertools.repeat(2)) == [k * k for k in range(9)]
    assert toolbox.map(pow, [], []) == []


def test_a_dead_pool_worker_is_an_error_and_the_checkpoint_is_whole(eager, tmp_path):
    def kill(progress):
        if progress.generation == 3:
            os.kill(pool.submit(os.getpid).result(), signal.SIGKILL)

    with (
        ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool,
        pytest.raises(BrokenProcessPool),
    ):
        run(500, map=pool.map, n_jobs=2, callback=kill, checkpoint=tmp_path / "run.json")
    assert outcome(run(30, checkpoint=tmp_path / "run.json")) == outcome(run(30))


def test_a_host_of_another_vector_width_is_refused(monkeypatch):
    copy = pickle.dumps(ntdeap.make_toolbox(table()).evaluator.workers)
    monkeypatch.setattr(workers, "BLOCK", 2 * workers.BLOCK)
    with pytest.raises(NtdeapError, match="vector width"):
        pickle.loads(copy)


@pytest.mark.parametrize(
    "back_end",
    [{"n_jobs": 0}, {"n_jobs": -2}, {"n_jobs": 1.5}, {"map": 4}, {"map": lambda *_: [], "n_jobs": 2}],
)
def test_a_bad_back_end_is_named(back_end, eager):
    with pytest.raises(NtdeapError, match=next(iter(back_end))):
        run(**back_end)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_ctrl_c_at_any_point_gives_the_best_so_far_and_a_checkpoint_that_resumes(preset, tmp_path):
    """The interrupt comes at a chosen Python call, which reaches every step of a generation, renewal too."""
    settings = {"preset": preset, "problem": table(1000), "sample_rows": 128, "restart_patience": 2}
    calls = [0]

    def interrupted_run(after, **more):
        def count(frame, event, argument):
            if frame.f_globals["__name__"].startswith("ntdeap.") and frame.f_code.co_name[0] != "<":
                calls[0] += 1
                if calls[0] == after:
                    raise KeyboardInterrupt

        calls[0] = 0
        try:
            return run(12, callback=lambda p: sys.settrace(count if p.generation < 12 else None), **more)
        finally:
            sys.settrace(None)

    whole = interrupted_run(None, **settings)
    for after in random.Random(0).sample(range(1, calls[0] // 2), 6):
        path = tmp_path / f"{after}.json"
        result = interrupted_run(after, checkpoint=path, **settings)
        assert result.interrupted and result.population and np.isfinite(result.train_error)
        assert '"finished": false' in path.read_text()
        assert outcome(run(12, checkpoint=path, **settings)) == outcome(whole)


def test_the_ctrl_c_signal_ends_a_threaded_run_that_has_no_other_end(eager):
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    result = run(10**9, n_jobs=2, callback=lambda progress: progress.generation == 1 and timer.start())
    assert result.interrupted
    assert result.train_error < table().y.var()


def test_a_ctrl_c_that_numba_disguises_is_still_an_interrupt():
    def renew(logbook):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as error:
            raise SystemError("returned a result with an exception set") from error

    toolbox = ntdeap.make_toolbox(table(), seed=0)
    toolbox.register("renew", renew)
    assert ntdeap.evolve(toolbox, 20, 5).interrupted


def test_a_deadline_inside_a_renewal_loses_no_tree():
    toolbox = ntdeap.make_toolbox(table(), seed=0)

    def found_too_late():
        if restarts and restarts.pop():
            raise workers.OutOfTime
        return founders()

    def renew(logbook):
        restarts.extend(["restart"] * (len(logbook) == 4))
        return restarts and "restart"

    restarts, founders = [], toolbox.founders
    toolbox.register("renew", renew)
    toolbox.register("founders", found_too_late)
    result = ntdeap.evolve(toolbox, 20, max_time=1000)
    assert result.stop_reason == "time"
    # A restart may first move the laws to more rows, so the uncut run is asked for the same renewals.
    uncut = ntdeap.make_toolbox(table(), seed=0)
    uncut.register("renew", lambda logbook: len(logbook) >= 4 and "restart")
    assert result.best == ntdeap.evolve(uncut, 20, generations=len(result.logbook) - 1).best


@pytest.mark.parametrize("size", [300, 3000])
def test_max_time_holds_inside_a_generation(size, clock):
    result = run(None, preset="paper", size=size, max_time=1.0, initial_layers=1)
    assert result.stop_reason == "time"
    assert 1 <= len(result.logbook) <= 3
    assert 0.9 < clock[0] < 1.15


def test_max_time_holds_inside_a_users_own_evaluation(clock):
    def slow(tree):
        clock[0] += 0.01
        return (len(tree),)

    toolbox = ntdeap.make_toolbox(table(), seed=0, max_weights=4, search_share=1)
    toolbox.register("evaluate", slow)
    assert ntdeap.evolve(toolbox, 100, max_time=2.0).stop_reason == "time"
    assert clock[0] < 2.4


@pytest.mark.parametrize("count", [1, 3])
def test_a_simulation_that_runs_out_of_time_keeps_and_counts_what_it_found(clock, count):
    def slow(f):
        clock[0] += 0.1
        costs.append(abs(f(1.0) - 2))
        return costs[-1]

    costs, toolbox = [], ntdeap.make_toolbox(ntdeap.Simulation(slow, 1), seed=0)
    result = ntdeap.evolve(toolbox, 4, max_time=6.0, islands=count)
    assert (result.stop_reason, result.train_error) == ("time", min(costs))
    assert sum(result.logbook.select("evals")) == result.n_evaluations >= 40
    assert clock[0] < 7


def test_a_million_rows_keep_to_the_budget_in_bounded_memory(clock):
    X = np.random.default_rng(0).normal(size=(1_000_000, 4))
    problem = ntdeap.Problem(X, X[:, 0] * X[:, 1] + X[:, 2] + 0.05 * np.sin(1e4 * X[:, 3]))
    run(1)  # loads the kernels
    clock[0] = 0
    tracemalloc.start()
    try:
        result = run(None, problem, max_time=1.0, max_weights=10)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.stop_reason == "time" and clock[0] < 1.1
    assert result.train_error < 0.01
    assert peak < 5 * X.nbytes
