"""A real Dask cluster, on loopback in a private network namespace. This file is also its script."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from runs import confined, outcome, table

import ntdeap


def searches(pids, **back_end):
    def cost(f, seed):
        with pids.open("a") as file:
            print(os.getpid(), file=file)
        time.sleep(0.002)  # long enough to be worth sending
        x = np.random.default_rng(seed).uniform(-1, 1, 5)
        return np.mean((f(x) - x * x) ** 2)

    islands = ntdeap.make_toolbox(table(), seed=1, **back_end)
    simulation = ntdeap.make_toolbox(ntdeap.Simulation(cost, 1), seed=1, **back_end)
    return {
        "islands": outcome(ntdeap.evolve(islands, 12, 4, islands=3, migration_interval=2)),
        "simulation": outcome(ntdeap.evolve(simulation, max_evaluations=300)),
    }


def test_islands_and_a_simulation_give_the_serial_result(tmp_path):
    done = confined([sys.executable, __file__], tmp_path)
    assert done.stdout, done.stderr
    assert json.loads(done.stdout) == searches(tmp_path / "serial")
    assert len(set((tmp_path / "pids").read_text().split())) > 1


if __name__ == "__main__":
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        print(json.dumps(searches(Path("pids").resolve(), map=client.get_executor(pure=False).map, n_jobs=2)))
