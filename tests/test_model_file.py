"""The model file keeps everything, and its reader survives anything."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ntdeap import Input, Loss, Model, NeuralTree, NtdeapError, Output, Unit, load_model, pi, sigma
from ntdeap.core.registry import load_loss
from ntdeap.export import formula
from ntdeap.migrations.models import STEPS, upgraded_model
from ntdeap.model import document as model_file
from ntdeap.model.document import to_json
from ntdeap.model.file import from_json
from ntdeap.model.fitted import FrontMember
from ntdeap.model.stored_nodes import node_from_row, node_to_row

*OLD_FIXTURES, FIXTURE = (Path(__file__).parent / "data" / f"model-v{k}.json" for k in (1, 2, 3))
ROWS = {"size": [2, None, 100, 8], "colour": ["red", "blue", "blue", "red"]}


def edited(path, value, file=FIXTURE):
    document = json.loads(file.read_text())
    reduce(getitem, path[:-1], document)[path[-1]] = value
    return json.dumps(document).encode()


def chain(depth):
    return Model(NeuralTree([Output(), *[Unit("sigma", 1, bias=1.0)] * (depth - 1), Input(0)]), ("x",))


@pytest.mark.parametrize("path", [*OLD_FIXTURES, FIXTURE])
def test_each_version_means_what_the_manual_says(path):
    model = load_model(path)
    size, red = np.array([2, 4, 8, 8]), np.array([1, 0, 0, 1])
    expected = 10 + 2 * (0.25 + 1.5 * (size - 4) / 2 + 3 * np.tanh(0.5 * size * red))
    np.testing.assert_allclose(model.predict(ROWS), np.minimum(expected, 18), rtol=1e-12)
    assert [(m.n_weights, m.error, m.chosen) for m in model.front] == [(2, 2.5, False), (4, 0.5, True)]
    np.testing.assert_allclose(model.member(2).predict(ROWS), [7.5, 10.5, 16.5, 16.5])
    assert model.logbook[1] == {"gen": 1, "error": 0.5}


def test_the_present_version_is_written_as_the_fixture_is():
    assert to_json(load_model(FIXTURE)) == FIXTURE.read_text()


def test_the_steps_lead_from_each_version_to_the_next():
    first, second, third = (json.loads(path.read_text()) for path in (*OLD_FIXTURES, FIXTURE))
    assert [step(first)["version"] for step in STEPS] == list(range(2, model_file.VERSION + 1))
    assert STEPS[0](first)["loss"] == second["loss"]
    assert STEPS[1](second) == third == upgraded_model(third, 3)


@pytest.mark.parametrize("name", ["squared", "absolute", "log"])
def test_a_loss_that_version_1_only_named_is_the_plugin(name):
    document = json.loads(edited(["loss"], name, OLD_FIXTURES[0])) | {"classes": [0, 1] * (name == "log")}
    assert from_json(json.dumps(document).encode()).loss == load_loss(name)


@pytest.mark.parametrize("version", [1, 2])
def test_an_early_forecaster_gains_the_later_fields(version):
    """0.2.0 could load such a model and save it with its section unchanged."""
    document = json.loads(FIXTURE.with_name("forecaster-v1-tree.json").read_text())
    section = upgraded_model(document if version == 1 else STEPS[0](document), version)["sections"][
        "forecast"
    ]
    assert (section["n_states"], section["warm_up"]) == (0, 0)
    assert not any(section["preprocessing"].values()) and len(section["preprocessing"]) == 7
    assert section.items() > document["sections"]["forecast"].items()


def test_a_file_of_0_1_0_predicts_as_it_did():
    stored = json.loads(FIXTURE.with_name("fitted-v1-predictions.json").read_text())
    model = load_model(FIXTURE.with_name("fitted-v1.json"))
    for member, expected in zip(model.front, stored["front"], strict=True):
        for each in member.model, from_json(to_json(model).encode()).member(member.n_weights):
            np.testing.assert_allclose(each.predict(stored["rows"]), expected, rtol=1e-12)


def test_a_wide_model_repeats_only_the_bounds_that_a_member_reads():
    names, bounds = tuple(f"x{k}" for k in range(2000)), np.repeat([[-1.0], [1.0]], 2000, axis=1)
    model = Model(NeuralTree.of(Input(7)), names, input_bounds=bounds, input_ranges=bounds / 2)
    front = [FrontMember(replace(model, input_bounds=bounds * k), 1.0, False) for k in range(2, 30)]
    text = to_json(model.with_run(front, []))
    assert len(text) < 1.1 * len(to_json(model))
    loaded = from_json(text.encode()).front[1].model
    assert loaded.predict({"x7": [9.0]}) == [3.0] and loaded.input_ranges[1, 0] == 0.5


def test_a_model_predicts_without_the_code_of_its_loss():
    loss = Loss(lambda p, y, _: (p - y) ** 4, name="quartic", label="mean fourth power")
    loaded = from_json(to_json(Model(NeuralTree.of(Input(0)), ("x",), loss)).encode())
    assert (loaded.loss.name, loaded.loss.label, loaded.predict([[2.0]])) == ("quartic", loss.label, [2.0])
    with pytest.raises(NtdeapError, match="not an installed plugin"):
        loaded.loss.mean(np.ones(1), np.ones(1))


numbers = st.floats(allow_nan=False, allow_infinity=False)
POWERS = {
    "exponent": st.sampled_from([1.0, -0.37]),
    "free_exponent": st.booleans(),
    "sign": st.sampled_from(["plain", "keep", "drop"]),
}
leaves = st.builds(
    Input, st.integers(0, 2), numbers, st.none(), numbers, st.floats(1e-300, 1e300), st.booleans(), **POWERS
)
subtrees = st.recursive(
    leaves,
    lambda children: st.builds(
        lambda kind, below, activation, bias: kind(*below, activation=activation, bias=bias),
        st.sampled_from([sigma, pi]),
        st.lists(children, max_size=3),
        st.sampled_from(["identity", "tanh"]),
        numbers,
    ),
    max_leaves=8,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(subtrees, min_size=1, max_size=3))
def test_any_tree_comes_back_bit_for_bit(outputs):
    tree = NeuralTree.of(*outputs)
    assert list(from_json(to_json(Model(tree, ("x0", "x1", "x2"))).encode()).tree) == list(tree)
    rows = json.loads(json.dumps(list(map(node_to_row, tree[1:]))))
    assert [node_from_row(row, ("x0", "x1", "x2")) for row in rows] == tree[1:]


@pytest.mark.parametrize("classes", [("no", 'y"es\n'), (False, True), (-1, 1)])
def test_labels_keep_their_type(classes, tmp_path):
    Model(NeuralTree.of(Input(0)), ("x",), "log", classes=classes).save(tmp_path / "m.json")
    labels = load_model(tmp_path / "m.json").predict([[-1], [1]]).tolist()
    assert list(map(repr, labels)) == list(map(repr, classes))


def test_sections_a_members_own_bounds_and_a_logbook_of_numpy_values_are_kept():
    model = load_model(FIXTURE)
    free = model.front[0]._replace(model=replace(model.front[0].model, input_bounds=None))
    logbook = [{"gen": np.int64(k), "error": np.inf} for k in range(3)]
    model = replace(model, sections={"forecast": {"lags": np.arange(2)}}).with_run([free], logbook)
    loaded = from_json(to_json(model).encode())
    assert loaded.sections == {"forecast": {"lags": [0, 1]}}
    assert loaded.front[0].model.input_bounds is None and loaded.input_bounds is not None
    assert [row["gen"] for row in loaded.logbook] == [0, 1, 2] and np.isnan(loaded.logbook[0]["error"])


def test_a_deep_chain_works_and_a_deeper_one_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "m.json"
    chain(1000).save(path)
    with pytest.raises(NtdeapError, match=r"cannot save.*depth"):
        chain(model_file.MAX_DEPTH + 1).save(path)
    assert load_model(path).predict([[1.0]]) == [1000]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"x,y\n1,2\n", "not a model file: it is not JSON"),
        (b"[1]", "not a model file"),
        (b"[" * 100_000, "nests more than"),
        (edited(["sections", "deep"], json.loads("[" * 40 + "]" * 40)), "nests more than"),
        (edited(["version"], 4), "has version 4"),
        (edited(["loss"], "huber", OLD_FIXTURES[0]), "unknown loss"),
        (edited(["front", 0], 3, OLD_FIXTURES[1]), r"front\[0\]: an entry must be an object"),
        (edited(["nodes", 1, "tie"], 70_000), "a tie must be a whole number"),
        (edited(["nodes", 1, "tied"], "bias"), "no bias to tie"),
        (edited(["nodes", 0, "tied"], "scale"), "unknown number to tie"),
        (edited(["nodes", 1, "index"], 2), r"nodes\[1\]: index must be a whole number from 0 to 1"),
        (edited(["nodes", 1, "weight"], float("nan")), "not a finite number"),
        (edited(["nodes", 1, "weight"], 10**400), "not a finite number"),
        (edited(["nodes", 1, "scale"], 0), "scale must be positive"),
        (edited(["nodes", 0, "arity"], 3), "lacks children"),
        (edited(["nodes", 0, "arity"], 1), "2 trees"),
        (edited(["nodes", 2, "activation"], "wavelet"), "needs the activation plugin 'wavelet'"),
        (edited(["front", 0, "nodes", 1, "index"], -1), r"front\[0\]: nodes\[1\]: index"),
        (edited(["input_bounds"], [[0], [1]]), "input_bounds: .* of length 2"),
        (edited(["output_bounds"], [[1], [0]]), "low bound is above"),
        (edited(["loss", "link"], "softmax"), "needs 2 distinct classes"),
        (edited(["loss", "options"], {"level": 1}), "loss: unknown squared option"),
        (edited(["inputs", 0, "name"], "\ud800"), "not valid Unicode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(data, cause, tmp_path):
    (tmp_path / "m.json").write_bytes(data)
    with pytest.raises(NtdeapError, match=f"m.json: .*{cause}"):
        load_model(tmp_path / "m.json")


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "m.json").open("wb") as file:
        file.truncate(model_file.MAX_BYTES + 1)
    with pytest.raises(NtdeapError, match="at most 128,000,000 bytes"):
        load_model(tmp_path / "m.json")


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, inner in items for place in [(*path, key), *places(inner, (*path, key))]]


scalars = st.none() | st.booleans() | st.integers(-2, 3) | st.integers() | st.floats() | st.text(max_size=3)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)
changed_value = st.builds(edited, st.sampled_from(places(json.loads(FIXTURE.read_text()))), scalars | values)
changed_bytes = st.builds(
    lambda data, at, cut, new: data[:at] + new + data[at + cut :],
    st.just(FIXTURE.read_bytes()),
    st.integers(0, FIXTURE.stat().st_size),
    st.integers(0, 200),
    st.binary(max_size=3),
)


@settings(max_examples=500, deadline=None, derandomize=True)
@given(changed_value | changed_bytes)
def test_a_damaged_file_works_or_gets_a_one_line_error(data):
    try:
        model = from_json(data)
    except NtdeapError as error:
        assert "\n" not in str(error) and len(str(error)) < 500
        return
    for each in model, *(member.model for member in model.front):
        assert len(each.predict(np.ones((3, len(each.columns))))) == 3
        assert formula(each)
    assert list(from_json(to_json(model).encode()).tree) == list(model.tree)


def test_a_new_process_in_another_folder_predicts_without_heavy_libraries(tmp_path):
    script = f"""
import sys, ntdeap
model = ntdeap.load_model({str(FIXTURE)!r})
assert not {{"numba", "pandas"}} & set(sys.modules)
print(model.predict({ROWS!r}).tolist())
assert not {{"sklearn", "sympy", "matplotlib"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == load_model(FIXTURE).predict(ROWS).tolist()
