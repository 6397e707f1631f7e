"""The forms that few rows allow, and where they part."""

import numpy as np
import pytest

import ntdeap
from ntdeap import Model, Problem
from ntdeap.operators.finishing import published
from ntdeap.search.answer import final_ranking
from ntdeap.search.generation import advance
from ntdeap.search.rivals import find_partings, find_rivals
from ntdeap.search.run import Run


def rivals_of(problem, seed=0):
    run = Run(ntdeap.make_toolbox(problem, seed=seed))
    for _ in range(16):
        advance(run, 60, [])
    ranking = final_ranking(run, False)
    return find_rivals(run, ranking, run.preferred(ranking), lambda e: Model(e.tree, problem.input_names))


def saturation(seed, noise, n_rows=14):
    x = np.linspace(0.3, 4, n_rows)
    return x, 6 * (1 - np.exp(-0.5 * x)) + np.random.default_rng(seed).normal(0, noise, n_rows)


@pytest.mark.parametrize("seed", range(3))
def test_few_rows_allow_several_saturations_that_part_beyond_them(seed):
    x, y = saturation(seed, 0.06)
    problem = Problem(x[:, None], y, input_names=["dose"])
    rivals = rivals_of(problem, seed)
    odds, texts = [r.probability for r in rivals], [ntdeap.formula(r.model) for r in rivals]
    assert sum(odds) == pytest.approx(1)
    assert odds == sorted(odds, reverse=True)
    assert sum(rival.chosen for rival in rivals) == 1
    assert len(set(texts)) == len(texts) > 2
    assert any("exp(-0." in text and r.n_weights == 2 for r, text in zip(rivals, texts, strict=True))
    farthest = find_partings(rivals, problem)[-1]
    assert farthest.input == "dose"
    assert 4 < farthest.at < 8
    assert farthest.high - farthest.low > 0.06


def test_a_rival_that_loses_a_row_as_it_is_rewritten_is_left_out(monkeypatch):
    x, y = saturation(0, 0.06)
    problem, trees = Problem(x[:, None], y), []
    before = rivals_of(problem)
    undefined = ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0), bias=-0.31, activation="logarithm"))

    def second_is_undefined(*given):
        trees.append(undefined if len(trees) == 1 else published(*given))
        return trees[-1]

    monkeypatch.setattr("ntdeap.search.rivals.published", second_is_undefined)
    after = rivals_of(problem)
    assert len(after) == len(before) - 1
    assert sum(rival.probability for rival in after) == pytest.approx(1)
    assert all(np.isfinite(rival.model.predict(problem.X)).all() for rival in after)


def test_precise_rows_single_out_one_form_and_exact_ones_have_no_rivals():
    x, y = saturation(0, 1e-3, 100)
    first = rivals_of(Problem(x[:, None], y))[0]
    assert (first.chosen, first.n_weights) == (True, 2)
    assert first.probability > 0.9
    assert rivals_of(Problem(x[:, None], 3 * x**2)) == []
