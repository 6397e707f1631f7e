"""What `kill` leaves behind of a command with several processes."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

import ntdeap


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_workers_end_with_their_parent_and_a_plain_kill_saves_the_model(name, tmp_path):
    options = "--islands 2 --jobs 2 --population 8 --generations 100000 --checkpoint run.json --out m.json -q"
    command = [sys.executable, "-m", "ntdeap", "run", "laser", *options.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        try:
            while not (tmp_path / "run.json").exists():
                assert process.poll() is None
                time.sleep(0.1)
            workers = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(getattr(signal, name))
            status = process.wait(120)
        finally:
            process.kill()
    _, left = psutil.wait_procs(workers, timeout=10)
    left = [each for each in left if each.status() != psutil.STATUS_ZOMBIE]
    for worker in left:
        worker.kill()
    assert len(workers) >= 2 and not left
    if name == "SIGTERM":
        assert status == 130 and ntdeap.load_model(tmp_path / "m.json").n_weights
