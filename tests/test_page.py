import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ntdeap import Input, Model, NeuralTree, NeuralTreeClassifier, Output, load_model, pi, sigma
from ntdeap.cli import main
from ntdeap.export import formula, to_latex
from ntdeap.export.mathml import to_mathml

ODD = "<script>$^{</math> 温度"


def read(path):
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
    pictures = [base64.b64decode(image["src"].partition(";base64,")[2]) for image in page("img")]
    return page, ["".join(ElementTree.fromstring(picture).itertext()) for picture in pictures]


def test_fit_writes_a_page_that_stands_alone_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({ODD: rng.uniform(1, 9, 60), "site": ["<b>north", "south", "south"] * 20})
    table["<i>y"] = 2.5 * table[ODD] + 6 * (table["site"] != "south") + rng.normal(0, 0.3, 60)
    table.to_csv("t.csv", index=False)
    options = ["--generations", "1", "--holdout", "0.2", "--quiet", "--out", "m.json", "--report", "p.html"]
    assert main(["fit", "t.csv", "--target", "<i>y", *options]) == 0
    page, pictures = read(tmp_path / "p.html")
    model = load_model("m.json")
    assert not page(["script", "b", "i", "link", "a"]) and all(
        i["src"].startswith("data:") for i in page("img")
    )
    assert page.h1.text == "A formula for <i>y" and page.pre.text == formula(model)
    assert ODD in [name.text for name in page("mtext")]
    rows = [[cell.text for cell in row(["td", "th"])] for row in page("tr")]
    assert model.constants and all([c.name, *c.texts()] in rows for c in model.constants)
    assert any(row[0] == "this search, held out" for row in rows)
    assert (
        len(pictures) == 6
        and "data − fit" in pictures[0]
        and ODD in pictures[0]
        and "<b>north" in pictures[0]
    )
    assert [tag.get("class") for tag in page.body(recursive=False)[1:3]] == [["verdict"], ["formula"]]
    assert "linear regression" in page.find(class_="verdict").text


def test_a_saved_model_gets_the_pictures_that_need_no_rows(tmp_path):
    ranges = np.array([[0.0], [1.0]])
    models = {
        1: Model(NeuralTree.of(Input(0, 2.0)), ("x",), "log", input_ranges=ranges),
        0: Model(NeuralTree([Output(["y"], [2.5], arity=0)]), ("x",), input_ranges=ranges),
    }
    for count, model in models.items():
        model.save(tmp_path / "m.json")
        assert main(["plot", str(tmp_path / "m.json"), "--out", str(tmp_path / "p.html")]) == 0
        assert len(read(tmp_path / "p.html")[1]) == count


def test_a_report_may_not_replace_the_table(tmp_path, capsys):
    (table := tmp_path / "t.csv").write_text("x,y\n1,2\n")
    assert main(["fit", str(table), "--target", "y", "--report", str(table)]) == 1
    assert "would replace" in capsys.readouterr().err


def test_mathml_is_well_formed_and_breaks_into_short_pieces():
    inner = sigma(*(Input(k, 1.2345 + k) for k in range(12)), activation="gaussian")
    ratio = pi(Input(0, 2.5), Input(1, exponent=-2), Input(2, exponent=0.5))
    found = to_mathml(NeuralTree.of(sigma(inner, ratio)))
    pieces = [
        ElementTree.fromstring(p) for left, lines in found for s in (left, *lines) for p in s.split("<wbr>")
    ]
    texts = ["".join(piece.itertext()) for piece in pieces]
    assert max(map(len, texts)) < 30 and sum(piece.find("mfrac//msqrt") is not None for piece in pieces) == 1
    assert [len(lines) for _, lines in found] == [2, 12]
    assert "".join(texts).startswith("y=2.5⋅x0⋅x2x12+exp(−part12)part1=12.2345⋅x11+11.2345⋅x10")


def test_a_classifier_from_python_is_drawn_once_its_column_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"size": np.arange(20.0), "kind": np.repeat(["small", "large"], 10)})
    frame.to_csv("t.csv", index=False)
    NeuralTreeClassifier(generations=1).fit(frame[["size"]], frame["kind"].to_numpy()).model_.save("m.json")
    command = ["plot", "m.json", "--data", "t.csv", "--out", "p.svg"]
    assert main(command) == 1 and "name it with --target" in capsys.readouterr().err
    assert main([*command, "--target", "kind"]) == 0 and "large" in (tmp_path / "p.svg").read_text()


def test_constants_by_experiment_stand_by_name_and_are_listed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    t, plot = np.tile(np.arange(1.0, 9), 3), np.repeat(["n_1", "south", "west"], 8)
    y = np.repeat([2.0, 3, 5], 8) * np.exp(-0.3 * t) + np.random.default_rng(0).normal(0, 0.01, 24)
    pd.DataFrame({"t": t, "plot": plot, "y": y}).to_csv("t.csv", index=False)
    options = "--template A[plot]*exp(-lambda_d*t) --holdout 0 -q --out m.json --report p.html"
    assert main(f"fit t.csv --target y {options}".split()) == 0
    assert re.search(r"y = A\[plot\]\*exp\(-0\.\d+\*t\)", capsys.readouterr().out)
    page, pictures = read(tmp_path / "p.html")
    assert "plot = south" in pictures[0] and "west" in [cell.text for cell in page("td")]
    latex = to_latex(load_model("m.json"))
    assert r"A[\mathrm{plot}] \cdot \exp\left(-\lambda_{d}" in latex and latex.count(r"\pm") == 4
    assert float(re.search(r"A\[\\mathrm\{n\\_1\}\] &= (\S+)", latex)[1]) == pytest.approx(2, abs=0.1)
