"""Declaring, running, resuming and reporting a study."""

import json
import random
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from deap import gp
from scipy import stats

import ntdeap
from ntdeap import NtdeapError
from ntdeap.cli import main
from ntdeap.studies import Data, Evolution, Outcome, Study, figures, load_study, run_study
from ntdeap.studies.identity import key_of
from ntdeap.studies.report import median_interval

SCRIPT = """
import os
import numpy as np
import ntdeap
from deap import gp
from ntdeap.studies import Evolution, Outcome, Study, run_study

OFFSET = 0.5
ntdeap.register_activation("wave", ntdeap.Activation(lambda x: np.cos(x), lambda x, y: -np.sin(x), "cos(x)"))

def guess(problem, seed):
    return Outcome(lambda X: np.full(len(X), OFFSET), {"pid": os.getpid()})

own = Evolution("paper", activations="wave", population_size=8, generations=2,
                prepare=lambda toolbox: toolbox.register("mate", gp.cxOnePoint))
study = Study("mine", {"cubic": "polynomial"}, {"own": own, "guess": guess}, runs=2, baselines=False)
if __name__ == "__main__":
    run_study(study, "out")
"""


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    """Drawing takes most of a tiny study's time."""
    if "pictures" not in request.node.name:
        monkeypatch.setattr(figures, "draw_scores", lambda *arguments: b"")
        monkeypatch.setattr(figures, "draw_curves", lambda *arguments: b"")


@pytest.fixture
def script(tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    return tmp_path / "mine.py"


def constant(value):
    return lambda problem, seed: Outcome(lambda X: np.full(len(X), value + seed / 10), {"n_weights": 1})


def study_of(methods, problem="polynomial", **settings):
    return Study("trial", {"cubic": problem}, methods, **{"runs": 3, "baselines": False} | settings)


def numbers(table):
    return table.drop(columns=["cpu_seconds", "pid"], errors="ignore")


def test_the_csv_holds_one_row_a_run_with_errors_that_numpy_confirms(tmp_path):
    table = run_study(study_of({"low": constant(0), "high": constant(1)}), tmp_path)
    saved = pd.read_csv(tmp_path / "trial.csv")
    pd.testing.assert_frame_equal(saved, table, check_dtype=False, rtol=1e-12)
    assert sorted(zip(saved.method, saved.seed, strict=True)) == [
        (m, s) for m in ("high", "low") for s in range(3)
    ]
    for row in saved.itertuples():
        problem = ntdeap.load_problem("polynomial", seed=row.seed)
        guess = (row.method == "high") + row.seed / 10
        assert row.train_error == pytest.approx(np.mean((problem.y - guess) ** 2))
        assert row.test_nrmse == pytest.approx(
            np.mean((problem.y_test - guess) ** 2) ** 0.5 / problem.y_test.std()
        )
        assert row.test_hit_rate == np.mean(abs(problem.y_test - guess) <= 0.05 * np.ptp(problem.y))


def test_the_report_gives_the_median_its_interval_and_the_rank_test(tmp_path):
    table = run_study(study_of({"a|<b>": constant(1), "far": constant(1.35)}, runs=9), tmp_path)
    first, second = (table.test_error[table.method == name].to_numpy() for name in ("a|<b>", "far"))
    low, high = stats.bootstrap((first,), np.median, method="percentile", random_state=1).confidence_interval
    report = (tmp_path / "trial.md").read_text()
    assert rf"| a\|\<b\> | {np.median(first):.3g} [{low:.3g}, {high:.3g}] |" in report
    assert f"| far | {stats.mannwhitneyu(first, second).pvalue:.2g} |" in report


def test_an_infinite_error_counts_as_the_worst():
    assert median_interval(np.array([1.0] * 10 + [np.inf])) == (1, 1)
    assert median_interval(np.array([1.0, np.inf, np.inf])) == (1, np.inf)


def test_pictures_survive_odd_labels_and_overflow(tmp_path):
    from matplotlib.image import imread

    methods = {r"a $\bad{$": Evolution("paper", population_size=6, generations=1), "wild": constant(np.inf)}
    run_study(study_of(methods, runs=2), tmp_path)
    for name in "trial.scores.png", "trial.by-generation.png":
        assert imread(tmp_path / name).std() > 0.05
        assert f"({name})" in (tmp_path / "trial.md").read_text()


class Counted:
    calls, failure = 0, None

    def __call__(self, problem, seed):
        if seed == 2 and Counted.failure:
            raise Counted.failure
        Counted.calls += 1
        return constant(random.random() + np.random.rand())(problem, seed)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), ZeroDivisionError("oops")])
def test_a_stopped_study_resumes_and_ends_as_an_unbroken_one(tmp_path, failure):
    study = study_of({"counted": Counted()}, runs=4)
    Counted.calls, Counted.failure = 0, failure
    with pytest.raises((KeyboardInterrupt, NtdeapError)) as caught:
        run_study(study, tmp_path / "broken")
    if caught.type is NtdeapError:
        caught.match("'counted' on 'cubic', seed 2: ZeroDivisionError: oops .*test_studies.py, line")
    Counted.failure = None
    resumed = run_study(study, tmp_path / "broken")
    assert Counted.calls == 4
    pd.testing.assert_frame_equal(numbers(resumed), numbers(run_study(study, tmp_path / "whole")))


def test_a_search_cut_short_by_ctrl_c_is_not_kept(tmp_path):
    def interrupt(individual):
        raise KeyboardInterrupt

    method = Evolution(
        "paper", population_size=8, prepare=lambda toolbox: toolbox.register("mutate", interrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        run_study(study_of({"cut": method}), tmp_path)
    assert not list((tmp_path / "runs").iterdir())


def test_studies_share_runs_and_redo_damaged_ones(tmp_path):
    Counted.calls, Counted.failure = 0, None
    run_study(study_of({"one name": Counted()}), tmp_path)
    other = Study("other", {"same": Data("polynomial")}, {"another": Counted()}, runs=3, baselines=False)
    before = run_study(other, tmp_path)
    assert Counted.calls == 3
    damage = ["{", json.dumps({"measures": {"test_error": "=1"}, "curves": {}})]
    for path, text in zip((tmp_path / "runs").iterdir(), damage, strict=False):
        path.write_text(text)
    pd.testing.assert_frame_equal(numbers(run_study(other, tmp_path)), numbers(before))
    assert Counted.calls == 5


def test_whatever_decides_a_run_changes_its_key():
    def keys():
        methods = [
            Evolution(),
            Evolution(generations=7),
            Evolution(fitness="adaptive-occam"),
            Evolution(fitness=ntdeap.load_fitness("adaptive-occam", epsilon=0.1)),
            Evolution(prepare=lambda toolbox: toolbox.register("mate", gp.cxOnePoint)),
            Evolution(prepare=lambda toolbox: toolbox.register("mutate", gp.mutShrink)),
            constant(1),
            constant(2),
        ]
        problems = {"a": "polynomial", "b": Data("polynomial", n_test=9)}
        study = Study("keys", problems, {str(k): m for k, m in enumerate(methods)}, runs=2, baselines=False)
        return list(map(key_of, study.cells()))

    assert keys() == keys()
    assert len(set(keys())) == 32


def test_an_edited_script_is_run_afresh(script, tmp_path):
    def guesses():
        return run_study(str(script), tmp_path / "out", runs=1).query("method == 'guess'").test_error.item()

    before = guesses()
    script.write_text(SCRIPT.replace("OFFSET = 0.5", "OFFSET = 5.0"))
    assert guesses() > before + 10


def test_a_stock_operator_runs_as_it_does_directly(tmp_path):
    def prepare(toolbox):
        toolbox.register("mate", gp.cxOnePoint)

    method = Evolution("paper", population_size=20, generations=3, prepare=prepare)
    state = random.getstate()
    row = run_study(study_of({"stock": method}, runs=2), tmp_path).iloc[1]
    assert random.getstate() == state
    toolbox = ntdeap.make_toolbox(ntdeap.load_problem("polynomial", seed=1), "paper", seed=1)
    prepare(toolbox)
    random.seed(1)
    result = ntdeap.evolve(toolbox, 20, 3)
    assert (row.test_error, row.n_weights) == (result.test_error, result.best.n_weights)
    course = pd.read_csv(tmp_path / "curves" / "trial.by-generation.csv").query("seed == 1")
    assert list(course.best_fitness) == pytest.approx(result.logbook.select("min"))


def test_processes_and_a_map_give_the_serial_numbers(script, tmp_path):
    serial = run_study(str(script), tmp_path / "serial")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        mapped = run_study(str(script), tmp_path / "mapped", map=pool.map)
    for table in mapped, run_study(str(script), tmp_path / "pooled", n_jobs=2):
        assert not set(table.pid.dropna()) & set(serial.pid.dropna())
        pd.testing.assert_frame_equal(numbers(table), numbers(serial), check_exact=True)


def test_scoop_gives_the_serial_numbers(script, tmp_path):
    """scoop listens on every interface, so it runs in a network of its own that has only the loopback."""
    enter = ["unshare", "-rn", "timeout", "-k", "5", "120", sys.executable, "-c"]
    loopback = (
        "import fcntl, os, socket, struct, sys;"
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"
    )
    if not shutil.which("unshare") or subprocess.run([*enter, loopback], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    start = loopback + "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    scoop = ["-m", "scoop", "-n", "2", "--hosts", "127.0.0.1", "--external-hostname", "127.0.0.1", "mine.py"]
    done = subprocess.run([*enter, start, *scoop], cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "out" / "mine.md").exists(), done.stderr
    serial = run_study(str(script), tmp_path / "serial")
    found = pd.read_csv(tmp_path / "out" / "mine.csv")
    pd.testing.assert_frame_equal(numbers(found), numbers(serial), check_dtype=False)


def test_a_classification_without_test_rows_gets_its_baselines(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    problem = ntdeap.Problem(X, X[:, 0] > 0, loss="log")
    study = study_of({"small": Evolution(max_weights=3)}, problem, runs=1, baselines=True)
    table = run_study(study, tmp_path, generations=2)
    assert list(table.method) == ["small", "default preset", "linear"]
    assert table.train_hit_rate.min() > 0.9
    assert "cut to 2 generations" in (tmp_path / "trial.md").read_text()


def test_a_users_file_is_never_replaced(tmp_path):
    (tmp_path / "trial.csv").write_text("x,y\n1,2\n")
    with pytest.raises(NtdeapError, match="not from a study"):
        run_study(study_of({"a": constant(0)}), tmp_path)
    assert (tmp_path / "trial.csv").read_text() == "x,y\n1,2\n"


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Study("../up", {"a": "laser"}, {"a": constant(0)}), "letters, digits"),
        (lambda: study_of({}), "one or more"),
        (lambda: study_of({"=1+1": constant(0)}), "starts with a letter"),
        (lambda: study_of({"a": "paper"}), "must be a function"),
        (lambda: study_of({"a": constant(0)}, "lazer"), "did you mean 'laser'"),
        (lambda: study_of({"a": constant(0)}, runs=0), "runs must be"),
        (lambda: study_of({"a": constant(0)}, measures=["test_eror"]), "did you mean 'test_error'"),
        (lambda: study_of({"a": lambda problem, seed: 1}), "must return an Outcome"),
        (lambda: study_of({"a": lambda problem, seed: Outcome(lambda X: X[:3])}), "do not fit"),
        (lambda: study_of({"a": Evolution(max_time=1)}), "repeatable"),
        (lambda: study_of({"a": Evolution(generation=1)}), "did you mean 'generations'"),
    ],
)
def test_a_bad_declaration_names_its_cause(tmp_path, declare, message):
    with pytest.raises(NtdeapError, match=message):
        run_study(declare(), tmp_path)


def test_the_command_lists_runs_and_refuses(script, tmp_path, capsys):
    assert main(["study"]) == 0
    assert "parity-occam" in capsys.readouterr().out
    out = ["--out", str(tmp_path / "out"), "--jobs", "1"]
    assert main(["study", f"{script}:study", "--runs", "1", *out]) == 0
    assert capsys.readouterr().out.strip() == str(tmp_path / "out" / "mine.md")
    (tmp_path / "code.csv").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "empty.py").touch()
    for arguments, message in (
        (["lazer", *out], "did you mean 'laser'"),
        (["laser"], "--out DIR"),
        ([str(tmp_path / "code.csv"), *out], "ends in .py"),
        ([str(tmp_path / "empty.py"), *out], "declares no Study"),
        ([str(tmp_path / "absent.py"), *out], "no script"),
    ):
        assert main(["study", *arguments]) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_a_study_loads_from_a_module(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    assert load_study("mine:study").name == "mine"


def test_a_run_that_stopped_early_keeps_its_last_value_in_a_curve():
    runs = pd.DataFrame({"seed": [0, 0, 1, 1, 1], "generation": [0, 1, 0, 1, 2], "error": [4, 1, 6, 5, 3]})
    assert figures.held_to_the_end(runs).groupby("generation")["error"].median().tolist() == [5, 3, 2]


def test_baselines_get_the_methods_budget_and_evaluations_are_a_column_and_an_axis(tmp_path):
    methods = {"paper": Evolution("paper", max_evaluations=300)}
    problems = {"pole": Data("pole", steps=10, episodes=1)}
    table = run_study(Study("fair", problems, methods, runs=1), tmp_path, quiet=True)
    assert len(table) == 3 and table["evaluations"].between(270, 300).all()
    assert "`evaluations`" in (tmp_path / "fair.md").read_text()
    assert (tmp_path / "fair.by-evaluations.png").exists()


@pytest.mark.parametrize("reach", ["import", "plugin"])
def test_a_run_is_done_again_when_code_that_it_can_reach_has_changed(reach, tmp_path, monkeypatch):
    script = """
from ntdeap.studies import Outcome, Study

def method(problem, seed):
    level = {}
    return Outcome(lambda X: 0 * X[:, 0] + level)

study = Study("levels", {{"planets": "planets"}}, {{"flat": method}}, runs=1, baselines=False,
              measures=["train_error"])
"""
    by_name = "__import__('ntdeap').load_operator('levelled').rate"
    script = script.format(by_name if reach == "plugin" else "0; import levels_a; level = levels_a.LEVEL")
    (tmp_path / "script.py").write_text(script)
    plugin = "import ntdeap\nfrom levels_b import LEVEL\nmake = lambda: ntdeap.Operator('level', id, LEVEL)"
    (tmp_path / "levels_a.py").write_text(plugin)
    if reach == "plugin":
        (info := tmp_path / "levels-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: levels\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[ntdeap.operators]\nlevelled = levels_a:make\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    command = [sys.executable, "-m", "ntdeap", "study", "script.py", "--out", "out", "--jobs", "1", "-q"]
    for level, n_runs in (0.25, 1), (0.25, 1), (0.75, 2):
        (tmp_path / "levels_b.py").write_text(f"LEVEL = {level}")
        subprocess.run(command, cwd=tmp_path, check=True)
        assert len(list((tmp_path / "out" / "runs").iterdir())) == n_runs
