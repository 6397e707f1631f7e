"""A long formula in named parts, with a term on each line and the largest effects first."""

import itertools

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate, fold, labels, parts_of, rewritten
from ntdeap.export.textbook.cases import TESTS, as_cases
from ntdeap.export.textbook.printed import PROBES, Printed
from ntdeap.templates.functions import checked_call, expanded

LONGEST_SIDE, LONGEST_TERM = 80, 60  # in characters, roughly
MOST_FACTORS = 6  # on a line that they do not fit
_Sized = tuple[Expression, int]


class Outline:
    """The `definitions` of the outputs, and then those of the parts in the order of their first mention.

    Each is a name and its summands, which have a line each; a short side is its own only one. A part stands
    in a term as one more input, and `names` has the names of both, and then the constants' in reverse.
    """

    def __init__(self, printed: Printed) -> None:
        model, statement = printed.model, printed.model.statement
        self._inputs, self._parts = model.input_names, list[Expression]()
        sides = list(map(as_cases, statement.form.sides if statement and statement.groups else printed.sides))
        self.is_long = max(fold(side, self._width) for side in sides) > LONGEST_SIDE
        self.definitions = [(name, [side]) for name, side in zip(model.output_names, sides, strict=True)]
        self.names = (*model.input_names, *(constant.name for constant in reversed(model.constants)))
        if not self.is_long:
            return
        sides = [fold(side, self._shortened)[0] for side in sides]
        if model.states_bounds:  # they go round a name, and not round many lines
            sides = list(map(self._named, sides))
        sums = [*map(self._lines, self._parts), *(list(parts_of(side, "sum")) for side in sides)]
        if not statement or statement.searched:  # a user's own order stands
            self._sort(sums, printed)
        first, count = len(self._inputs), len(self._parts)
        listed = sums[count:]
        places: dict[Expression, Expression] = {}
        for terms in listed:
            for label in (k for k in labels(terms, "input") if k >= first):
                places[Expression("input", (), label)] = Expression("input", (), first + len(places))
                listed.append(sums[label - first])
        taken = {*model.columns, *model.output_names, *self.names}
        free = (name for k in itertools.count(1) if (name := f"part{k}") not in taken)
        names = list(itertools.islice(free, count))
        self.names = (*self.names[:first], *names, *self.names[first:])
        self.definitions = [
            (name, [rewritten(term, lambda t: t if t.parts else places.get(t, t)) for term in terms])
            for name, terms in zip((*model.output_names, *names), listed, strict=True)
        ]

    def _width(self, term: Expression, widths: list[int]) -> int:
        if term.operation == "input" and term.label < len(self._inputs):
            return len(self._inputs[term.label])
        if not widths:
            return 2 if term.operation == "number" else 5
        between = {"sum": 3, "product": 1}.get(term.operation, 0)
        return sum(widths) + between * len(widths) + 5 * (term.operation in ("call", "activate", "power"))

    def _shortened(self, term: Expression, parts: list[_Sized]) -> _Sized:
        """Names the widest operands until the term fits its line. A sum's terms have a line each."""
        for k in sorted(range(len(parts)), key=lambda k: -parts[k][1]):
            fits = self._width(term, [width for _, width in parts]) <= LONGEST_TERM
            if fits or term.operation in ("sum", "negate", "invert"):
                break
            part, width = parts[k]
            inner = part.parts[0] if part.operation == "invert" else part
            if width > LONGEST_TERM / 4 and any(p.parts or inner.operation == "sum" for p in inner.parts):
                name = self._named(inner)
                parts[k] = name if inner is part else part._replace(parts=(name,)), self._width(name, [])
        operands, width = tuple(part for part, _ in parts), self._width(term, [width for _, width in parts])
        if term.operation == "product" and width > LONGEST_TERM and len(parts) > MOST_FACTORS:
            name = self._named(term._replace(parts=operands[:MOST_FACTORS]))
            return self._shortened(term, [(name, self._width(name, [])), *parts[MOST_FACTORS:]])
        return term._replace(parts=operands), width

    def _lines(self, part: Expression) -> list[Expression]:
        """A part such as `1 + u` keeps to one line."""
        terms = parts_of(part, "sum")
        return list(terms) if sum(bool(labels([term], "input")) for term in terms) > 1 else [part]

    def _named(self, part: Expression) -> Expression:
        self._parts.append(part)
        return Expression("input", (), len(self._inputs) + len(self._parts) - 1)

    def _sort(self, sums: list[list[Expression]], printed: Printed) -> None:
        """By a term's mean distance from its median. The parts come first, each after those that it holds."""
        X = np.hstack([printed.probes, np.empty((PROBES, len(sums)))])
        for k, terms in enumerate(sums):
            runnable = [expanded(rewritten(term, _in_steps)) for term in terms]
            found = evaluate(runnable, X, np.array([printed.constants]))[0]
            values = np.nan_to_num(found.reshape(len(terms), -1), posinf=0, neginf=0)
            with np.errstate(all="ignore"):
                X[:, len(self._inputs) + k] = values.sum(axis=0)
                effects = np.abs(values - np.median(values, axis=1, keepdims=True)).mean(axis=1)
            order = sorted(range(len(terms)), key=lambda j: (not labels([terms[j]], "input"), -effects[j]))
            terms[:] = [terms[j] for j in order]


def _in_steps(term: Expression) -> Expression:
    return checked_call(term) if term.operation == "call" and term.label in ("where", *TESTS) else term
