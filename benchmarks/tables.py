"""How long a 100 MB table takes to read, a model to predict, and `ntdeap predict` to run on a small file.

python benchmarks/tables.py
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from ntdeap import Input, Model, NeuralTree, pi, sigma
from ntdeap.tables import read_table


def fastest(job):
    return min(timeit.repeat(job, number=1, repeat=3))


def model_of_25_weights(names):
    units = [
        sigma(*(Input(k + j, 0.3) for j in range(3)), activation="tanh", weight=1, bias=0.1) for k in range(4)
    ]
    tree = NeuralTree.of(sigma(*units, pi(Input(5), Input(6)), *map(Input, (0, 6, 7)), bias=0.5))
    assert tree.n_weights == 25
    return Model(tree, tuple(names), input_bounds=np.repeat([[-9.0], [9.0]], len(names), axis=1))


def main(folder):
    X = np.random.default_rng(0).normal(size=(1_320_000, 8)).round(6)
    frame = pd.DataFrame(X).add_prefix("x")
    model = model_of_25_weights(frame.columns)
    print(f"Model.predict: {len(X) / fastest(lambda: model.predict(X)) / 1e6:.1f} million rows a second")
    path = folder / "table.csv"
    for form, options in {"commas": {}, "semicolons": {"sep": ";", "decimal": ","}}.items():
        frame.to_csv(path, index=False, **options)
        print(f"{path.stat().st_size / 1e6:.0f} MB with {form}: {fastest(lambda: read_table(path)):.2f} s")
    frame.head(100).to_csv(path, index=False)
    model.save(folder / "model.json")
    command = [sys.executable, "-m", "ntdeap", "predict", folder / "model.json", path]
    seconds = fastest(lambda: subprocess.run(command, check=True, capture_output=True))
    print(f"ntdeap predict, 100 rows: {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
