"""Real scoop workers, on loopback in a private network namespace."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from runs import outcome, run, under_scoop

import ntdeap

SCRIPT = Path(__file__).with_name("scoop_script.py")
ISLANDS = Path(__file__).parents[1] / "examples" / "islands.py"
COMMAND = Path(sysconfig.get_path("scripts")) / "ntdeap"


needs_workers = pytest.mark.skipif(sys.version_info >= (3, 15), reason="scoop's workers cannot start")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("scoop")


@pytest.fixture(scope="module")
def seen(folder):
    if needs_workers.args[0]:
        pytest.skip(needs_workers.kwargs["reason"])
    done = under_scoop(SCRIPT, "seen.json", workers=3, cwd=folder)
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return json.loads((folder / "seen.json").read_text())


def test_a_script_gives_the_same_results_with_and_without_scoop(seen, tmp_path):
    subprocess.run([sys.executable, SCRIPT, "seen.json"], cwd=tmp_path, check=True)
    assert seen["same"] == json.loads((tmp_path / "seen.json").read_text())["same"]


@pytest.mark.parametrize("part", ["default", "plugins", "stock", "stock on futures.map"])
def test_the_work_is_shared_and_the_data_reaches_each_worker_once(seen, part):
    assert set(seen[part]["jobs"]) - {seen["root"]}
    assert seen[part]["data"]
    assert len(seen[part]["data"]) == len(set(seen[part]["data"]))


@pytest.mark.parametrize("part", ["own local search", "simulation", "islands"])
def test_a_users_own_code_runs_on_the_workers(seen, part):
    assert set(seen[part]) - {seen["root"]}


def test_a_workers_error_keeps_its_type_and_traceback(seen):
    assert "In a worker" in seen["error"]
    assert "in fail_away_from" in seen["error"]


def test_a_run_outlives_a_worker_and_resumes_without_scoop(seen, folder):
    assert len(seen["survivors"]) == 2
    assert seen["same"]["after a death"] == outcome(run())
    assert outcome(run(12, checkpoint=folder / "run.json")) == outcome(run(12))


@needs_workers
def test_a_command_runs_under_scoop_and_leaves_evidence(tmp_path):
    options = ["--generations", "5", "--checkpoint", "run.json", "--out", "model.json", "--json", "--quiet"]
    done = under_scoop(COMMAND, "run", "laser", *options, cwd=tmp_path)
    assert "Traceback" not in done.stdout + done.stderr
    serial = ntdeap.evolve(ntdeap.make_toolbox(ntdeap.load_problem("laser"), seed=0), generations=5)
    assert json.loads(done.stdout)["formula"] == ntdeap.formula(serial.model)
    assert ntdeap.load_model(tmp_path / "model.json").tree == serial.best
    assert '"finished": true' in (tmp_path / "run.json").read_text().splitlines()[0]


@needs_workers
@pytest.mark.parametrize("mistake", [["lazer"], ["laser", "--no-such-option"]])
def test_a_failed_command_says_one_line_and_leaves_no_evidence(tmp_path, mistake):
    done = under_scoop(COMMAND, "run", *mistake, "--out", "model.json", cwd=tmp_path)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert mistake[-1] in line
    assert not list(tmp_path.iterdir())


def test_the_island_model_gives_one_result_with_and_without_scoop():
    shared = under_scoop(ISLANDS).stdout
    assert "test error" in shared
    assert shared == subprocess.check_output([sys.executable, ISLANDS], text=True)


STILLBORN = """
if __name__ != "__main__":
    raise ImportError("this host lacks a module")
import ntdeap

toolbox = ntdeap.make_toolbox(ntdeap.load_problem("planets"))
print(sum(toolbox.map(abs, range(-9, 0))))
"""


def test_workers_that_fail_to_arrive_are_reported_with_the_way_out(tmp_path):
    (tmp_path / "script.py").write_text(STILLBORN)
    done = under_scoop("script.py", cwd=tmp_path)
    cause = "cannot start on Python 3.15" if sys.version_info >= (3, 15) else "1 of scoop's 1 other workers"
    assert "45" in done.stdout.split() and done.stderr.count(cause) == 1 and "process pool" in done.stderr
