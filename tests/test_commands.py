import json
import os
import runpy
import signal
import subprocess
import sys
from collections.abc import Sequence

import numpy as np
import pytest
from exported import CModel, python_of

import ntdeap
from ntdeap.cli import COMMANDS, main
from ntdeap.cli.settings import parse_settings

SMALL = ["--generations", "4", "--population", "30", "--jobs", "1"]
NTDEAP = [sys.executable, "-m", "ntdeap"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "model.json"
    assert main(["run", "laser", "-o", "lags=2", *SMALL, "--out", str(path)]) == 0
    return str(path)


def modules_after(*commands):
    script = f"""
import contextlib, sys
from ntdeap.cli import main
for command in {commands!r}:
    with contextlib.suppress(SystemExit):
        assert main(command) == 0
print(*sys.modules, file=sys.stderr)
"""
    return set(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr.split())


def test_help_imports_nothing_heavy():
    loaded = modules_after(["--help"], [], ["--version"], *([name, "--help"] for name in COMMANDS))
    assert b"ntdeap.cli.options" in loaded and not loaded & {b"numpy", b"deap", b"tqdm"}


def test_export_and_list_import_nothing_slow(saved):
    exports = (["export", saved, "--to", to] for to in ("python", "c", "latex", "dot", "text"))
    assert not modules_after(["list"], *exports) & {b"numba", b"sympy", b"pandas", b"sklearn", b"matplotlib"}


def test_list_shows_plugins_with_their_package_and_options(capsys):
    assert main(["list"]) == main(["list", "presets"]) == 0
    out = capsys.readouterr().out
    starts = [line.split()[:2] for line in out.splitlines()]
    assert all([name, "ntdeap"] in starts for name in ("laser", "mdl", "tanh"))
    assert "lags=0,6,12,18" in out and "paper-1994" in out and "max_weights" in out


def test_run_reports_the_errors_of_the_model_that_it_saves(tmp_path, capsys):
    path = tmp_path / "model.json"
    arguments = ["run", "laser", "-o", "n-train=200", "--set", "max_weights=9", *SMALL, "--json"]
    assert main([*arguments, "--out", str(path)]) == 0
    out, err = capsys.readouterr()
    report, model, problem = (
        json.loads(out),
        ntdeap.load_model(path),
        ntdeap.load_problem("laser", n_train=200),
    )
    assert "100%" in err
    assert report["n_weights"] == model.n_weights <= 9 and report["formula"] == ntdeap.formula(model)
    assert report["train_mse"] == pytest.approx(np.mean((model.predict(problem.X) - problem.y) ** 2))
    assert report["test_mse"] == pytest.approx(np.mean((model.predict(problem.X_test) - problem.y_test) ** 2))
    line = np.linalg.lstsq(np.c_[problem.X, np.ones(200)], problem.y, rcond=None)[0]
    linear_error = np.mean((problem.X_test @ line[:3] + line[3] - problem.y_test) ** 2)
    assert report["baseline_test_mse"] == pytest.approx(linear_error)
    assert [member["n_weights"] for member in report["front"] if member["chosen"]] == [model.n_weights]
    assert main([*arguments, "--quiet"]) == 0
    assert capsys.readouterr() == (out, "")


def test_run_prints_the_front_the_formula_and_the_baseline(capsys):
    assert main(["run", "polynomial", "--preset", "paper", "--fitness", "mdl", *SMALL]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("  *") for line in lines) == 1
    assert lines[lines.index("Formula") + 1].startswith("  y = ")
    assert lines[-1].split()[:3] == ["linear", "baseline", "2"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run lazer", "did you mean 'laser'"),
        ("run laser -o lag=3", "did you mean 'lags'"),
        ("run laser -o lags=many", "lags must be a whole number"),
        ("run laser --preset papers", "did you mean 'paper'"),
        ("run laser --set max_wieghts=3", "did you mean 'max_weights'"),
        ("run laser --generations -1", "generations"),
        ("run laser --activations tanhh", "did you mean 'tanh'"),
        ("run laser --preset paper --fitness-option epsilom=1", "did you mean 'epsilon'"),
        ("run laser --out nowhere/model.json", "no folder"),
        ("export absent.json --to c", "absent.json"),
        ("export MODEL --to c --weights 999", "no model of 999 weights"),
        ("export MODEL --to c --digits 3", "does not apply"),
        ("export MODEL --to c --out MODEL", "would replace"),
        ("plot MODEL --out tree.doc", "must end in"),
        ("plot MODEL --out a.png --kind predictions", "needs --data"),
        ("plot MODEL --out a.png --problem laser", "options of its run"),
    ],
)
def test_bad_input_is_one_line(command, cause, saved, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([saved if word == "MODEL" else word for word in command.split()]) == 1
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and cause in err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["rnu", "run", "run laser -o lags", "export m.json --to java", "--what"])
def test_misuse_is_one_line(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert capsys.readouterr().err.count("\n") == 1


def test_settings_take_their_declared_types():
    def plugin(a: float, b: bool, c: Sequence[int], d: int | None, e: str, f: "tuple[str, ...]", g=None): ...

    texts = {"a": "1", "b": "No", "c": "6", "d": "none", "e": "12", "f": "x, y", "g": "[1, 2]"}
    expected = {"a": 1.0, "b": False, "c": (6,), "d": None, "e": "12", "f": ("x", "y"), "g": [1, 2]}
    assert repr(parse_settings(texts.items(), plugin, "option")) == repr(expected)


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*NTDEAP, "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_reports_and_saves_the_best_so_far(tmp_path):
    command = [
        *NTDEAP,
        "run",
        "laser",
        "--max-time",
        "60",
        "--jobs",
        "1",
        "--json",
        "--out",
        tmp_path / "m.json",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit "ignore"
    ) as process:
        while process.stderr.read(1) not in (b"%", b""):
            pass
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 130 and b"Traceback" not in err and json.loads(out)["interrupted"]
    assert ntdeap.load_model(tmp_path / "m.json").n_weights == json.loads(out)["n_weights"]


def test_export_writes_any_member_of_the_front(saved, tmp_path):
    member = ntdeap.load_model(saved).front[1]
    path = tmp_path / "laser.py"
    assert (
        main(["export", saved, "--to", "python", "--weights", str(member.n_weights), "--out", str(path)]) == 0
    )
    namespace = runpy.run_path(path)
    expected = member.model.predict([[0.2, 0.4]])[0]
    assert namespace["predict"]({"x[t-2]": 0.4, "x[t-1]": 0.2}) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("options", "name", "mark"),
    [
        ("", "tree.png", b"\x89PNG"),
        ("--kind front", "front.svg", b"chosen"),
        ("--kind run", "run.PDF", b"%PDF"),
        ("--problem laser -o lags=2", "test.svg", b"500 rows"),
        ("--data rows.csv", "rows.svg", b"2 rows"),
    ],
)
def test_plot_writes_each_kind(saved, options, name, mark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("x[t],x[t-1],x[t-2]\n0.1,0.2,0.3\n,0.5,0.1\n0.4,0.1,0.2\n")
    assert main(["plot", saved, "--out", name, *options.split()]) == 0
    assert mark in (tmp_path / name).read_bytes()


def test_a_fitted_table_exports_with_its_column_rule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [{"T (°C)": rng.normal(), "a b": str(rng.choice(["Red", "été", ""]))} for _ in range(120)]
    lines = [
        f"{r['T (°C)']},{r['a b']},{3 * r['T (°C)'] + 2 * len(r['a b']) + (r['a b'] == 'Red')}" for r in rows
    ]
    (tmp_path / "data.csv").write_text("\n".join(["T (°C),a b,y", *lines]), "utf-8")
    assert main(["fit", "data.csv", "--target", "y", "--out", "m.json", *SMALL]) == 0
    model = ntdeap.load_model("m.json")
    assert len(model.used_columns) == 2
    rows += [{"T (°C)": None, "a b": "unseen"}, {"T (°C)": 1e30, "a b": " ÉTÉ"}]
    expected = model.predict({column: [row[column] for row in rows] for column in rows[0]})
    for predict in python_of(model)["predict"], CModel(model, tmp_path).predict:
        np.testing.assert_allclose(list(map(predict, rows)), expected, rtol=1e-9, atol=1e-9)
