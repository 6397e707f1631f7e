"""Wall seconds of a whole `ntdeap fit` with its defaults and its score, beside another release. Run it alone.

    python benchmarks/whole_fit.py PYTHON FILE:ROWS ...

PYTHON has the other release. Each CSV file, whose target is last, gives so many random rows to fit, and the
saved model is tested on the rest. An error is test MSE ÷ variance. The kernels are compiled beforehand.
"""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from peers import geometric_mean, markdown


def measure(python, train, test, *options):
    with tempfile.TemporaryDirectory() as folder:

        def command(*words):
            line = [python, "-m", "ntdeap", *words]
            return subprocess.run(line, cwd=folder, capture_output=True, check=True).stdout

        train.to_csv(Path(folder, "train.csv"), index=False)
        test.to_csv(Path(folder, "test.csv"), index=False)
        started = time.perf_counter()
        command(
            "fit",
            "train.csv",
            "--target",
            train.columns[-1],
            "--task",
            "regression",
            "--out",
            "m.json",
            *options,
        )
        seconds = time.perf_counter() - started
        predictions = pd.read_csv(
            io.BytesIO(command("predict", "m.json", "test.csv")), skip_blank_lines=False
        )
    actual = test.iloc[:, -1].to_numpy()
    return seconds, ((predictions.iloc[:, -1].to_numpy() - actual) ** 2).mean() / actual.var()


def main(other, *cases):
    rows = []
    for case in cases:
        path, count = case.rsplit(":", 1)
        frame = pd.read_csv(path).sample(frac=1, random_state=0)
        parts = frame[: int(count)], frame[int(count) :]
        for python in () if rows else (other, sys.executable):
            measure(python, *parts, "--generations", "10")
        (before, old_error), (now, error) = (measure(python, *parts) for python in (other, sys.executable))
        alone, _ = measure(sys.executable, *parts, "--jobs", "1")
        rows.append([Path(path).stem, int(count), before, now, before / now, alone / now, error / old_error])
    rows.append(
        ["geometric mean", "", *(geometric_mean(column) for column in [*zip(*rows, strict=True)][2:])]
    )
    header = [
        "Table",
        "Rows",
        "Other, s",
        "This, s",
        "Times as fast",
        "Gain from all cores",
        "Error ÷ the other's",
    ]
    print(markdown(header, rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
