"""A function of a fit's constants, with its standard error by the delta method."""

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate, labels, rewritten, walk
from ntdeap.algebra.parser import parse
from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.fitting.levels import lengths_of
from ntdeap.model.statement import Constant, Statement
from ntdeap.templates.functions import is_function
from ntdeap.templates.template import is_free, resolve


def derived(statement: Statement, text: str) -> list[Constant]:
    """One quantity, named `text`; or one for each level, if it holds `V` where the fit has `V[Subject]`."""
    if not isinstance(text, str):
        raise NtdeapError(f"a derived quantity must be text, not a {type(text).__name__}")
    groups, constants = statement.groups, statement.constants
    if groups:
        values, errors, roots, own = groups.values, groups.std_errors, groups.roots, groups.own
    else:
        values, errors = (np.array([[c[field] for c in constants]]) for field in (1, 2))
        roots, own = statement.root[None], ()
    # Where each name's value is: its level, which is -1 for each in turn, and its position.
    places = {name: (-1, k) for k, c in enumerate(constants) for name in (c.name, c.name.partition("[")[0])}
    for level, row in enumerate(statement.by_group.values()):
        places |= {c.name: (level, k) for c, k in zip(row, own, strict=True)}
    side = rewritten(parse(text, is_function), _unquoted)
    names = [name for name in dict.fromkeys(n.text for n in labels([side], "name")) if name in places]
    for part in filter(is_free, walk(side)):
        raise NtdeapError(f"a derived quantity can hold no part left to the search, such as {part.label}")
    found = resolve([side], {name: Expression("constant", (), k) for k, name in enumerate(names)})
    for name in found.constants:
        raise unknown_name("constant", name, places)
    levels, positions = np.array([places[name] for name in names], np.intp).reshape(-1, 2).T
    labelled = list(statement.by_group) if np.isin(positions[levels < 0], own).any() else [None]
    levels = np.where(levels < 0, np.arange(len(labelled))[:, None], levels)
    results, slopes = evaluate(found.terms, np.zeros((1, 0)), values[levels, positions], range(len(names)))
    moves, n_shared = roots[levels, :, positions] * slopes, len(constants) - len(own)
    # A level's own sources of error add up only among that level's constants, and the common ones among all.
    together = (levels[:, :, None] == levels[:, None]).astype(float)
    apart = together @ moves[..., n_shared:] / np.sqrt(together.sum(axis=2, keepdims=True))
    parts = np.hstack([moves[..., :n_shared].sum(axis=1), apart.reshape(len(labelled), -1)])
    is_known = np.isfinite(np.hstack([results, errors[levels, positions]])).all(axis=1)
    doubts = np.where(is_known, lengths_of(parts.T), np.inf)
    return [
        Constant.of(text if label is None else f"{text} [{label}]", value, doubt)
        for label, value, doubt in zip(labelled, results[:, 0], doubts, strict=True)
    ]


def _unquoted(term: Expression) -> Expression:
    """`V["north east"]` names the constant `V[north east]`."""
    if term.operation != "name" or (name := term.label).by is None:
        return term
    return term._replace(label=name._replace(text=f"{name.text.partition('[')[0]}[{name.by}]"))
