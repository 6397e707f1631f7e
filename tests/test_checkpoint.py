"""A resumed run is the unbroken run, and a file that does not fit is refused and left alone."""

import errno
import hashlib
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from deap import gp
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import outcome, run, table

import ntdeap
from ntdeap import NtdeapError
from ntdeap.files.atomic import write_atomically
from ntdeap.search import checkpoint

STORED = Path(__file__).with_name("data") / "checkpoint-v1.json"
SEARCHES = {
    "default": {},
    "more rows and restarts": {"problem": table(500), "sample_rows": 128, "restart_patience": 2},
    "library and adaptive fitness": {"preset": "paper", "intense_generation": 14, "intense_steps": 40},
    "binary": {"preset": "paper-1994", "problem": ntdeap.load_problem("parity", n_bits=4)},
    "two outputs": {"problem": ntdeap.Problem(table().X, np.column_stack([table().y, table().y ** 2]))},
    "classes": {"problem": ntdeap.Problem(table().X, (table().y > 1.3) * 1.0, loss="log")},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def refusal(path, **changes):
    before = path.read_bytes()
    with pytest.raises(NtdeapError) as caught:
        run(checkpoint=path, **changes)
    assert path.read_bytes() == before
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


def resealed(document):
    checksum = hashlib.sha256(json.dumps(document["state"]).encode()).hexdigest()
    return json.dumps(document | {"sha256": checksum})


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_twenty_generations_equal_ten_and_ten(search, path):
    run(10, checkpoint=path, **search)
    seen = []
    resumed = run(20, checkpoint=path, n_jobs=2, callback=lambda p: seen.append(p.generation), **search)
    assert seen == list(range(11, 21))
    assert outcome(resumed) == outcome(run(20, **search)) == outcome(run(20, checkpoint=path, **search))


def test_a_run_killed_at_twenty_random_moments_ends_as_the_unbroken_one(path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "WRITING_SHARE", 1)  # so that many kills land inside a write
    context, chance = multiprocessing.get_context("fork"), random.Random(0)
    search, reached = SEARCHES["more rows and restarts"], [0]
    run(1, **search)  # the children inherit the kernels
    for _ in range(20):
        ours, theirs = context.Pipe()
        options = search | {"checkpoint": path, "callback": lambda p, end=theirs: end.send(p.generation)}
        child = context.Process(target=run, args=(10**6,), kwargs=options)
        child.start()
        try:
            assert ours.poll(120) and ours.recv() >= reached[-1]
            assert ours.poll(120)  # the first generation is written by now
            time.sleep(chance.uniform(0, 0.05))
        finally:
            child.kill()
            child.join()
        reached.append(json.loads(path.read_text())["generation"])
    assert reached[-1] >= 19
    total = reached[-1] + 3
    assert outcome(run(total, checkpoint=path, **search)) == outcome(run(total, **search))


def test_a_run_stopped_by_time_resumes_with_the_time_counted(path):
    first = run(None, max_time=0.4, checkpoint=path, callback=lambda _: time.sleep(0.1))
    total, clock = len(first.logbook) + 2, []
    spent = json.loads(path.read_text())["state"]["elapsed"] if path.exists() else 0
    assert outcome(run(total, checkpoint=path, callback=lambda p: clock.append(p.elapsed))) == outcome(
        run(total)
    )
    assert first.stop_reason == "time" and clock[0] > spent


def test_stock_operators_that_draw_from_the_global_generator_resume_alike(path):
    def search(generations, **options):
        random.seed(5)
        toolbox = ntdeap.make_toolbox(table(), "paper", seed=1)
        toolbox.register("mate", gp.cxOnePoint)
        toolbox.register("mutate", gp.mutNodeReplacement, pset=toolbox.pset)
        return outcome(ntdeap.evolve(toolbox, 20, generations, **options)), random.random()

    search(3, checkpoint=path)
    search(3, checkpoint=path)  # a resume that draws nothing must not forget the generator
    assert search(9, checkpoint=path) == search(9)


def test_a_resume_leaves_the_global_generator_alone_if_the_run_did(path):
    run(3, checkpoint=path)
    random.random()
    before = random.getstate()
    run(6, checkpoint=path)
    assert random.getstate() == before


def test_what_a_callback_does_to_the_population_is_kept(path):
    def cull(progress):
        del progress.population[::2]

    run(3, checkpoint=path, callback=cull, preset="paper")
    resumed = run(6, checkpoint=path, callback=cull, preset="paper")
    assert outcome(resumed) == outcome(run(6, callback=cull, preset="paper"))


def test_starting_trees_belong_to_the_run(path):
    def search(generations, **options):
        tree = ntdeap.NeuralTree.of(ntdeap.pi(ntdeap.Input(0), ntdeap.Input(1)))
        toolbox = ntdeap.make_toolbox(table(), seed=1, restart_patience=2)
        return outcome(ntdeap.evolve(toolbox, 20, generations, start=tree, **options))

    search(0, checkpoint=path)
    assert "start was" in refusal(path, restart_patience=2)
    assert search(12, checkpoint=path) == search(12)


def test_the_first_line_tells_whether_the_last_run_finished(path):
    def crash(progress):
        if progress.generation == 5:
            raise ZeroDivisionError

    run(2, checkpoint=path)
    assert '"finished": true, "generation": 2,' in path.read_text().splitlines()[0]
    with pytest.raises(ZeroDivisionError):
        run(9, checkpoint=path, callback=crash)
    assert '"finished": false, "generation": 5,' in path.read_text().splitlines()[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"problem": table(shift=1)}, "other data"),
        ({"problem": ntdeap.Problem(table().X, table().y, loss="absolute")}, "other data"),
        ({"seed": 2}, "seed was 1, not 2"),
        ({"size": 21}, "population_size was 20, not 21"),
        ({"max_weights": 7}, "max_weights was"),
        ({"preset": "paper"}, "preset 'default', not 'paper'"),
        ({"fitness": "fixed-occam"}, "fitness was"),
        ({"fitness": ntdeap.load_fitness("adaptive-occam", epsilon=0.5)}, "fitness_variant was"),
    ],
)
def test_other_data_or_settings_are_refused_by_name(changes, cause, path):
    run(1, checkpoint=path)
    assert cause in refusal(path, **changes)


def test_dropping_a_chosen_setting_is_refused(path):
    run(1, checkpoint=path, max_weights=7)
    assert "max_weights was 7" in refusal(path)


@pytest.mark.parametrize(
    "change",
    [{"max_weights": 5}, {"scaling": "logistic"}, {"activations": "asinh"}, {"fitness": "adaptive-occam"}],
)
def test_a_release_that_changes_a_default_still_resumes(change, path, monkeypatch, caplog):
    before = run(4, checkpoint=path)
    monkeypatch.setitem(ntdeap.PRESETS, "default", ntdeap.PRESETS["default"].replace(**change))
    after = run(checkpoint=path)
    assert after.logbook[:5] == before.logbook[:] and len(after.logbook) == 9
    assert after.best.n_weights <= ntdeap.PRESETS["default"].max_weights
    assert f"{next(iter(change))} was" in caplog.text


def test_a_release_that_adds_or_drops_a_field_still_resumes(path):
    run(4, checkpoint=path)
    document = json.loads(path.read_text())
    document["state"]["settings"]["dropped"] = document["state"]["settings"].pop("max_layers")
    path.write_text(resealed(document))
    assert "max_layers was not set" in refusal(path, max_layers=3)
    assert outcome(run(checkpoint=path)) == outcome(run())


def test_the_stored_version_1_file_resumes(path):
    """It was written by `run(3, table(40), size=8, max_weights=6)`. Never write it again."""
    shutil.copy(STORED, path)
    log = json.loads(path.read_text())["state"]["logbook"]
    population = run(3, table(40), size=8, max_weights=6, checkpoint=path).population
    again = ntdeap.make_toolbox(table(40)).evaluator.score_all(population)
    assert min(score.error for score in again) <= log[-1]["error"] * 1.01
    shutil.copy(STORED, path)
    result = run(12, table(40), size=8, max_weights=6, checkpoint=path)
    assert result.logbook[:4] == log and len(result.logbook) == 13
    assert result.train_error < table(40).y.var() / 2


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "empty"),
        (lambda text: "x,y\n1,2\n", "not an ntdeap checkpoint"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"epoch": 0', '"epoch": 1'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 9'), "version 9"),
        (lambda text: text[:160] + "[" * 100_000, "damaged"),
    ],
)
def test_a_damaged_file_is_refused_by_name(damage, cause, path):
    path.write_text(damage(STORED.read_text()))
    assert cause in refusal(path)


def test_a_file_past_the_size_limit_is_neither_read_nor_written(path, monkeypatch, caplog):
    run(1, checkpoint=path)
    monkeypatch.setattr(checkpoint, "MOST_BYTES", 1000)
    assert "at most 1,000 bytes" in refusal(path)
    run(1, checkpoint=path.with_name("other.json"))
    assert "outgrown" in caplog.text and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("state", [np.zeros(2), {1: 2}, (1, 2)])
def test_a_fitness_variant_whose_state_would_be_lost_is_refused(state, path):
    variant = ntdeap.load_fitness("error-only")
    variant.memory = state
    with pytest.raises(NtdeapError, match="'memory'"):
        run(checkpoint=path, fitness=variant)


def test_a_full_disk_leaves_the_old_checkpoint(path, monkeypatch, caplog):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run(3, checkpoint=path)
    before = path.read_bytes()
    with monkeypatch.context() as patch:
        result = run(checkpoint=path, callback=lambda _: patch.setattr(os, "fsync", full))
    assert caplog.text.count("No space left") == 1 and outcome(result) == outcome(run())
    assert json.loads(path.read_bytes())["state"] == json.loads(before)["state"]
    assert list(path.parent.iterdir()) == [path]
    assert outcome(run(checkpoint=path)) == outcome(run())


def test_a_missing_folder_is_named_after_one_generation_and_the_run_goes_on(path, caplog):
    seen = []
    run(2, checkpoint=path.parent / "nowhere" / "run.json", callback=lambda _: seen.append(caplog.text))
    assert len(seen) == 3 and "nowhere" in seen[1]


def test_a_second_run_on_one_file_is_refused_here_and_in_another_process(path):
    script = (
        "import sys, pathlib, ntdeap.files.locks as L; L.held_alone(pathlib.Path(sys.argv[1])).__enter__()"
    )

    def intrude(progress):
        assert "another run" in refusal(path)
        other = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
        assert "another run is using" in other.stderr

    run(1, checkpoint=path, callback=lambda progress: progress.generation and intrude(progress))
    assert outcome(run(checkpoint=path)) == outcome(run())
    assert list(path.parent.iterdir()) == [path]


def test_an_atomic_write_keeps_links_and_modes_and_takes_the_longest_name(tmp_path):
    target, link = tmp_path / ("n" * 255), tmp_path / "link"
    write_atomically(target, "old")
    target.chmod(0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_text() == "new" and target.stat().st_mode & 0o777 == 0o600


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A file of each strategy, with the search that it belongs to."""
    folder = tmp_path_factory.mktemp("fuzz")
    searches = [{"max_weights": 6}, {"preset": "paper", "initial_layers": 2, "library_threshold": 9.0}]
    for k, search in enumerate(searches):
        search |= {"problem": table(40), "size": 6, "checkpoint": folder / f"{k}.json"}
        run(3, **search)
    return [(search["checkpoint"].read_bytes(), search) for search in searches]


def resumes_or_says_one_line(content, search):
    search["checkpoint"].write_bytes(content)
    try:
        result = run(5, **search)
    except NtdeapError as error:
        assert "\n" not in str(error) and len(str(error)) < 1000
        assert search["checkpoint"].read_bytes() == content
        return None
    assert all(
        node.index < 3 for tree in result.population for node in tree if isinstance(node, ntdeap.Input)
    )
    return result


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_damaged_bytes_are_refused_or_harmless(samples, data):
    content, search = data.draw(st.sampled_from(samples))
    start = data.draw(st.integers(0, len(content)))
    stop = start + data.draw(st.sampled_from([0, 1, 2, 50, len(content)]))
    if result := resumes_or_says_one_line(
        content[:start] + data.draw(st.binary(max_size=3)) + content[stop:], search
    ):
        assert outcome(result) == outcome(run(5, **search | {"checkpoint": None}))


VALUES = st.recursive(
    st.sampled_from(
        [None, True, -1, 0, 1, 2, 3, 2**31, 2**63, 10**400, 1e308, "input", "unit", "output", "a\nb"]
    )
    | st.integers(-2, 60)
    | st.floats()
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_contents_under_a_repaired_checksum_resume_or_say_one_line(samples, data):
    content, search = data.draw(st.sampled_from(samples))
    document = json.loads(content)
    holder = document["state"]
    key = data.draw(st.sampled_from(["nodes", "trees", "logbook"] * 4 + list(holder)))
    while holder[key] and isinstance(holder[key], list | dict) and data.draw(st.integers(0, 5)) < 5:
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    if data.draw(st.integers(0, 5)) == 5:
        del holder[key]
    else:
        holder[key] = data.draw(VALUES)
    resumes_or_says_one_line(resealed(document).encode(), search)
