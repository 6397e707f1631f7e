"""Compiled code on disk is reused where it is right, and only there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ntdeap
from ntdeap.core.registry import installed, load_activation
from ntdeap.engine import precompile
from ntdeap.kernels import cache, lanes, plugin_code
from ntdeap.kernels.activations import compile_activation, run_activation
from ntdeap.kernels.losses import compile_loss
from ntdeap.kernels.rows import hash_rows

SCRIPT = """
import numpy as np, gains
from ntdeap.kernels.activations import compile_activation, run_activation
from ntdeap.kernels.lanes import BLOCK
address = compile_activation(lambda x: gains.inner.GAIN * x, None, np.float64)
values, _ = run_activation(address, np.ones(3 * BLOCK))
print(values[0], (values != 1).all())
"""


def run(folder, gain, script=SCRIPT, **environment):
    """What the activation gives for 1, and whether it had to be compiled."""
    (folder / "gains.py").write_text("import inner")
    (folder / "inner.py").write_text(f"import gains\nGAIN = {gain}")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    done = subprocess.run(
        [sys.executable, "-Bc", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    value, whole_block = done.stdout.split()
    assert whole_block == "True"
    return float(value), "compiling" in done.stderr


def test_the_cache_follows_content_and_cpu_and_survives_damage(tmp_path):
    assert run(tmp_path, 2.0) == (2.0, True)
    (file,) = (tmp_path / "cache").iterdir()
    shutil.copytree(Path(ntdeap.__file__).parent, tmp_path / "ntdeap", copy_function=shutil.copyfile)
    assert run(tmp_path, 2.0) == (2.0, False)  # another copy of the package
    assert run(tmp_path, 5.0) == (5.0, True)
    assert run(tmp_path, 2.0, NUMBA_CPU_NAME="generic") == (2.0, True)
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    assert run(tmp_path, 2.0) == (2.0, True)
    assert file.stat().st_size > len(whole) // 2


def test_every_built_in_plugin_is_kept_on_disk():
    for name in installed("activation"):
        activation = load_activation(name)
        address = compile_activation(activation.value, activation.slope, np.float32)
        assert isinstance(dict(plugin_code._compiled.values())[address]._cache, cache.KernelCache), name
    for loss in map(ntdeap.load_loss, installed("loss")):
        address = compile_loss(loss.value, loss.slope, loss.curvature, np.float32)
        assert isinstance(dict(plugin_code._compiled.values())[address]._cache, cache.KernelCache), loss


def test_a_plugin_with_no_vector_form_is_not_tried_again(tmp_path):
    script = SCRIPT.replace("GAIN * x", "GAIN * x if x > 0 else x")
    assert [run(tmp_path, 2.0, script) for _ in range(2)] == [(2.0, True), (2.0, False)]


def test_one_second_compiler_is_started_for_a_new_cache(tmp_path, monkeypatch):
    commands, start = [], subprocess.Popen

    def noted(command, **streams):
        commands.append(command)
        return start([sys.executable, "-c", ""], **streams)

    monkeypatch.setattr(precompile, "count_cores", lambda: 2)
    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    monkeypatch.setattr(subprocess, "Popen", noted)
    for _ in range(2):
        precompile.start_second_compiler(["tanh", "a_scripts_own"])
    monkeypatch.undo()
    precompile.finish_compiling()
    (command,) = commands
    assert command[-2:] == [precompile.__name__, "tanh"]
    subprocess.run(command, check=True)


def test_float64_exp_and_log_follow_numpy_at_their_ends():
    x = np.resize([0.0, np.inf, -np.inf, 1e3, -1e3, -1.0, np.nan], lanes.BLOCK)
    for function in lambda x: np.exp(x), lambda x: np.log(x):
        found, _ = run_activation(compile_activation(function, None, np.float64), x)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(found, function(x), rtol=1e-12)


def test_the_block_size_is_in_the_key(monkeypatch):
    def path():
        return hash_rows._cache._path((), hash_rows.targetctx.codegen())

    before = path()
    monkeypatch.setattr(cache, "BLOCK", lanes.BLOCK // 2)
    assert path() != before


@pytest.mark.parametrize("values", [(2.0, 3.0), (np.array([2.0]), np.array([3.0])), ((2.0,), (3.0,))])
def test_functions_that_differ_only_in_a_constant_get_their_own_code(values):
    def address(constant):
        if isinstance(constant, float):
            return compile_activation(lambda x, gain=constant: gain * x, None, np.float32)
        return compile_activation(lambda x: constant[0] * x, None, np.float32)

    assert address(values[0]) == address(values[0]) != address(values[1])


def test_kernels_free_all_that_they_allocate():
    script = """
import gc, numpy as np, ntdeap
from numba.core.runtime import rtsys
X = np.random.default_rng(0).normal(size=(100, 2))
ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(X, np.tanh(X[:, 0] * X[:, 1] + 1)), seed=0), generations=4)
gc.collect()
counts = rtsys.get_allocation_stats()
print(counts.mi_alloc, counts.mi_alloc - counts.mi_free)
"""
    environment = os.environ | {"NUMBA_NRT_STATS": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    made, kept = map(int, done.stdout.split())
    assert made > 1000
    assert kept < 10


def test_ctrl_c_while_a_kernel_loads_is_neither_lost_nor_printed():
    script = """
import signal, numpy as np, ntdeap
from numba.core.codegen import JITCodeLibrary
from ntdeap.kernels.rows import hash_rows
stored = JITCodeLibrary._object_getbuffer_hook
def interrupted(module):
    signal.raise_signal(signal.SIGINT)
    return stored(module)
ntdeap.kernels.cache.rtsys.initialize(hash_rows.targetctx)
hash_rows.targetctx.codegen()._engine.set_object_cache(JITCodeLibrary._object_compiled_hook, interrupted)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    hash_rows(*np.zeros((2, 1, 1), np.uint64))
except KeyboardInterrupt:
    print("stopped")
"""
    hash_rows(*np.zeros((2, 1, 1), np.uint64))  # so that it is on disk
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("stopped\n", "")
