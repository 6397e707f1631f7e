"""One line of figures for each kind of problem, beside those stored in `scorecard.json`.

    python benchmarks/scorecard.py DATA [--only clean,planted] [--jobs 2] [--details] [--store]

DATA holds laws/feynman.json, measured/accepted.json with its tables, business.json, and the folders
regression, classification, series and systems, as the other benchmarks describe them. All seconds are CPU
seconds. A ratio is our test error ÷ a peer's, as a geometric mean. After ± comes the noise: 1.5 standard
errors, over the cases, of the change from the stored figure. A figure that is worse by more is marked WORSE,
and the exit status is then 1, as it is if a case fails.

To add a line, write a function under `@line` that yields its cases.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import accepted_forms
import business as tables
import forecasting
import laws
import numpy as np
import pandas as pd
import peers
import planted as planted_trees
import regression
import systems
import workloads
from composed_laws import composed
from contests import options
from episodes import mean_return
from figures import Figure, count, median, ratio, worst
from forecasting_peers import autoregression
from law_checks import read_laws

import ntdeap
import problems

HERE = Path(__file__).parent
STORE = HERE / "scorecard.json"
LINES = {}


def line(*figures):
    """The function takes DATA, and yields each case as its name, a function, and that function's arguments.

    A case returns a dict, which the figures read by their keys. `--details` prints all of it.
    """

    def register(cases):
        LINES[cases.__name__] = cases, figures
        return cases

    return register


@line(count("laws found"), Figure("mean seconds", "seconds", np.mean, least_share=0.1))
def clean(data):
    feynman, textbook = read_laws(data / "laws/feynman.json"), read_laws(HERE / "textbook_laws.txt")
    for law in *feynman[::3], *textbook[1::4], *map(composed, range(1000, 1012)):
        yield law["name"], law_case, law, 0.0, 3


@line(count("laws found"), median("seconds", "seconds"))
def noisy(data):
    for k, law in enumerate(read_laws(data / "laws/feynman.json")[1::4]):
        noise = (0.01, 0.1)[k % 2]
        yield f"{law['name']} at {noise}", law_case, law, noise, 2.5


def law_case(law, noise, seconds):
    record = laws.search(law, noise, seconds)
    return {key: record[key] for key in ("found", "seconds", "stop", "formula")} | {"truth": law["formula"]}


@line(count("trees found"), median("seconds", "seconds"))
def planted(data):
    for seed in range(30):
        yield f"seed {seed}", planted_trees.measure, seed


@line(count("accepted forms found"), ratio("÷ the accepted form"))
def measured(data):
    for table in json.loads((data / "measured/accepted.json").read_text()):
        yield Path(table["file"]).stem, accepted_forms.measure, data / "measured", table, 1.5


@line(
    ratio("÷ linear"),
    worst(),
    median("weights", "weights"),
    count("with a wave", "waves", False),
    count("with impossible values", "is_impossible", False),
)
def business(data):
    for table in json.loads((data / "business.json").read_text()):
        yield table["name"], table_case, partial(tables.split_table, table), 0, 5


@line(ratio("÷ linear"), worst())
def large(data):
    for path in sorted((data / "regression").glob("*.csv")):
        yield path.stem, table_case, partial(split_numbers, path), 0, 3


@line(ratio("÷ logistic"), worst())
def classes(data):
    for path in sorted((data / "classification").glob("*.csv")):
        yield path.stem, table_case, partial(split_classes, path), 0, 4


def split_numbers(path, seed):
    X, X_test, y, y_test = regression.split(path, seed)
    return tables.Split(pd.DataFrame(X).add_prefix("x"), pd.DataFrame(X_test).add_prefix("x"), y, y_test)


def split_classes(path, seed):
    frame = pd.read_csv(path)
    return tables.split_frame(frame, frame.columns[-1], True, seed)


def table_case(make_split, seed, seconds):
    split = make_split(seed)
    ours, linear = (tables.assess(method, split, seed, seconds) for method in ("ntdeap", "linear"))
    del ours["predictions"]
    return {"ratio": ours["error"] / linear["error"], "is_impossible": ours["impossible"] > 0} | ours


@line(ratio("÷ linear AR"), worst())
def series(data):
    for name, task in forecasting.load_tasks(data / "series").items():
        yield name, series_case, task, 2


def series_case(task, seconds):
    paths, forecaster, _ = forecasting.neural_tree(task, seconds, 0, intervals=False)
    ours, linear = (forecasting.error_of(each, task) for each in (paths, autoregression(task)))
    return {"ratio": ours / linear, "error": ours, "formula": forecaster.formula(4)}


@line(ratio("measured ÷ linear ARX"), ratio("made-up ÷ linear ARX", "made_up_ratio"))
def driven(data):
    for path in sorted((data / "systems").glob("*-train.csv*")):
        name = path.name.split("-train")[0]
        train = [column[-10_000:] for column in systems.read_record(path)]
        test = systems.read_record(min(path.parent.glob(f"{name}-test*.csv*")))
        for seed in range(2):
            yield f"{name}, seed {seed}", system_case, "ratio", train, test, seed, 5
    for name in systems.MADE_UP:
        yield name, system_case, "made_up_ratio", *(systems.made_up_record(name, k) for k in (0, 1)), 0, 3


def system_case(key, train, test, seed, seconds):
    model = ntdeap.NeuralTreeForecaster(**systems.SETTINGS, max_time=seconds, random_state=seed).fit(*train)
    ours, linear = (systems.rms_error(each, *test) for each in (model.simulate, systems.best_arx(*train)))
    return {key: ours / linear, "error": ours, "weights": model.n_weights_, "formula": model.formula(4)}


@line(
    Figure("pole's return", "pole", np.mean, True, 0.01),
    Figure("pendulum's", "pendulum", np.mean, True, 0.02),
)
def control(data):
    for task, evaluations in ("pole", 2000), ("pendulum", 4000):
        for seed in range(3):
            yield f"{task}, seed {seed}", control_case, task, seed, evaluations


def control_case(task, seed, evaluations):
    toolbox = ntdeap.make_toolbox(ntdeap.load_problem(task), seed=seed)
    tree = ntdeap.evolve(toolbox, max_evaluations=evaluations).best
    return {task: mean_return(task, tree), "formula": ntdeap.formula(tree, 4)}


@line(ratio("default ÷ linear"), ratio("paper preset ÷ linear", "paper_ratio"))
def papers(data):
    for seed in range(3):
        for name in problems.NAMES:
            yield f"{name}, seed {seed}", paper_case, "ratio", name, seed, 1.5, "default"
    for seed in range(2):
        yield f"laser, paper, seed {seed}", paper_case, "paper_ratio", "laser", seed, None, "paper"


def paper_case(key, name, *settings):
    result = problems.search(name, *settings)
    error = result.test_error
    return {
        key: error / problems.linear_error(name),
        "error": error,
        "formula": ntdeap.formula(result.model, 4),
    }


@line(
    median("evaluate_all, billion node-rows a second", "rate", True),
    median("seconds for `ntdeap fit`", "command"),
    Figure("two threads' gain", "gain", np.median, True, 0.05),
)
def speed(data):
    for name, case in ("evaluate_all", rate_case), ("fit", command_case), ("threads", threads_case):
        for turn in range(3):
            yield f"{name} {turn}", case


def rate_case(n_rows=1000):
    """Each batch is of new trees, since a toolbox remembers those that it has scored."""
    toolbox, *_ = workloads.error_only_toolbox(n_rows, ["tanh"])
    rates = []
    for _ in range(8):
        trees, started = workloads.draw_trees(toolbox, workloads.N_TREES, 20, 60), time.process_time()
        toolbox.evaluate_all(trees)
        rates.append(sum(len(tree) - 1 for tree in trees) * n_rows / (time.process_time() - started))
    return {"rate": max(rates) / 1e9}


def command_case():
    X, y = workloads.three_terms(100, 10)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(Path(folder, "table.csv"), index=False)
        command, before = [sys.executable, "-m", "ntdeap", "fit", "table.csv", "--target", "y"], os.times()
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return {"command": seconds, "seconds": seconds}


def threads_case():
    """The one figure that needs wall time, so it counts only while two cores are idle."""
    case, free = (20_000, "paper", 1, None, 4), [free_cores()]
    if free[0] > 1.8:
        workloads.timed((200, "paper", 1, 20, 2))
        seconds = []
        for n_jobs in 1, 2:
            seconds.append(workloads.timed(case, n_jobs=n_jobs)[0])
            free.append(free_cores())
    return {"free cores": min(free)} | ({"gain": seconds[0] / seconds[1]} if min(free) > 1.8 else {})


def free_cores():
    """How many cores two threads get just now. Hashing releases the interpreter lock."""
    wall, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(hashlib.md5, [bytes(10**7)] * 24))
    return (time.process_time() - cpu) / (time.perf_counter() - wall)


def run(case):
    """ntdeap reads `max_time` off `time.monotonic`. With CPU time there, the load leaves budgets alone."""
    _, function, *arguments = case
    with mock.patch("time.monotonic", time.process_time), warnings.catch_warnings(action="ignore"):
        workloads.load_kernels()
        started = time.process_time()
        try:
            record = function(*arguments)
        except Exception:
            record = {"failure": traceback.format_exc()}
    return {"seconds": time.process_time() - started} | record


def describe(name, record):
    texts = {key: record[key] for key in ("formula", "truth", "failure") if key in record}
    cells = [
        f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in record.items() if k not in texts
    ]
    return f"    {name}: {', '.join(cells)}" + "".join(f"\n        {k}: {v}" for k, v in texts.items())


def results(names, data, n_processes):
    """Each line's name and its records by case, as they come. Speed is measured last, and alone."""
    for group, n_jobs in ([n for n in names if n != "speed"], n_processes), ({"speed"} & {*names}, 1):
        cases = {name: list(LINES[name][0](data)) for name in group}
        records = peers.in_processes(run, [case for own in cases.values() for case in own], n_jobs)
        for name, own in cases.items():
            yield name, dict(zip((case[0] for case in own), islice(records, len(own)), strict=True))
        records.close()


def read_store():
    return json.loads(STORE.read_text()) if STORE.exists() else {}


def write_store(values):
    """A row for each figure, with its value in each case. Figures that were not measured stay."""
    rows = [
        f"{json.dumps(key)}: {json.dumps(cases)}" for key, cases in sorted((read_store() | values).items())
    ]
    STORE.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def main():
    parser = options(__doc__)
    parser.set_defaults(jobs=2)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default=",".join(LINES), help="some of %(default)s")
    parser.add_argument("--details", action="store_true", help="print each case too")
    parser.add_argument("--store", action="store_true", help="make this run's figures the stored ones")
    args = parser.parse_args()
    names, stored, is_bad = args.only.split(","), read_store(), False
    if unknown := [name for name in names if name not in LINES]:
        parser.error(f"there is no line {unknown[0]!r}; the lines are {', '.join(LINES)}")
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    for name, records in results(names, args.data, args.jobs):
        values, cells = {}, []
        for figure in LINES[name][1]:
            key, own = f"{name}.{figure.key}", figure.values(records)
            text, is_worse = figure.compare(own, stored.get(key, {}))
            cells.append(text)
            values |= {key: own} if own else {}
            is_bad |= is_worse
        if failed := [case for case, record in records.items() if "failure" in record]:
            cells.append(f"FAILED: {'; '.join(failed)}")
            print(records[failed[0]]["failure"], file=sys.stderr)
            is_bad = True
        seconds = sum(record["seconds"] for record in records.values())
        print(f"{name:9}{seconds:4.0f} s | {' | '.join(cells)}", flush=True)
        if args.details:
            print(*(describe(*case) for case in records.items()), sep="\n", flush=True)
        if args.store and not failed:
            write_store(values)
    return int(is_bad)


if __name__ == "__main__":
    sys.exit(main())
