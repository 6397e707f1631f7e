"""A set of equations as the free-run search edits it: one subtree for each target and each hidden state."""

from collections.abc import Callable, Iterable
from itertools import chain, count, islice
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.engine.tasks import simplify
from ntdeap.forecasting.history import Lag, reach_of
from ntdeap.forecasting.plan import Plan
from ntdeap.forecasting.recursion import Recursion
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import CompiledTree
from ntdeap.trees import Input, NeuralTree, Node, Output, sigma
from ntdeap.trees.flat import flatten, under_root, unflatten

STATE_LAGS = 8
WINDOW = 50  # the rows of history that set the hidden states, unless the lags need more
GUARD_ROOM = 100.0  # in ranges of the values seen; it only keeps a run finite, as an integrator may go far
SATURATION = 0.01  # a target that spends this share of its time at its extreme value is limited to it
Nodes = list[Any]  # in prefix order
System = list[Nodes]  # of standardised values, the targets' first. Each may read later states at lag 0.
subtree_at = NeuralTree.searchSubtree  # it takes any list of nodes


def children_of(nodes: Nodes, index: int) -> list[int]:
    found = [index + 1]
    for _ in range(nodes[index].arity):
        found.append(subtree_at(nodes, found[-1]).stop)
    return found[:-1]


def branches(nodes: Nodes) -> list[Nodes]:
    """The subtrees beneath the top."""
    return [nodes[subtree_at(nodes, at)] for at in children_of(nodes, 0)]


def with_leaves(nodes: Iterable[Node], subtree_for: Callable[[Input], Nodes]) -> Nodes:
    return [part for node in nodes for part in (subtree_for(node) if isinstance(node, Input) else [node])]


class Variables:
    """The columns of a plan's history and then `n_states` hidden ones, scaled by the rows before its cut."""

    def __init__(self, plan: Plan, n_states: int) -> None:
        self.plan, self.n_targets, self.n_columns = plan, plan.history.n_targets, len(plan.history.names)
        self.states = range(self.n_columns, self.n_columns + n_states)
        self.outputs = [*range(self.n_targets), *self.states]  # the column of each equation
        hidden = (Lag(column, lag) for column in self.states for lag in range(STATE_LAGS + 1))
        self.terms = *plan.terms, *hidden
        self.reach = reach_of(self.terms)
        self.warm_up = max(WINDOW - self.reach, min(self.reach, WINDOW // 2)) if n_states else 0
        seen = np.pad(plan.seen, ((0, 0), (0, n_states)))
        self.centres, self.scales = seen.mean(axis=0), np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), 1)
        limits = _limits(plan.seen[:, : self.n_targets], self.scales[: self.n_targets])
        self.bounds = np.hstack([limits, np.full((2, n_states), 1e9) * [[-1], [1]]])  # of the equations
        self._leaves = {
            term: Input(k, 1.0, None, self.centres[term.column], self.scales[term.column], free_weight=False)
            for k, term in enumerate(self.terms)
        }

    def leaf(self, term: Lag, weight: float | None = None) -> Input:
        """A standardised value. Its weight is free if one is given."""
        leaf = self._leaves[term]
        return leaf if weight is None else leaf.replace(weight=weight, free_weight=True)

    def unit_gain(self, poles: Floats, source: int) -> float:
        """A filter's scale is arbitrary, so its input's weight is fixed, at what makes its deviation 1."""
        from scipy.signal import lfilter

        signal = (self.plan.seen[:4096, source] - self.centres[source]) / self.scales[source]
        return float(1 / (lfilter([1], poles, signal).std() or 1))

    def terms_in(self, nodes: Iterable[Node]) -> list[Lag]:
        return [self.terms[node.index] for node in nodes if isinstance(node, Input)]

    def root(self, n_equations: int) -> Output:
        columns = self.outputs[:n_equations]
        return Output(list(map(str, columns)), [*self.centres[columns]], [*self.scales[columns]])

    def joined(self, system: System) -> Nodes:
        """As one tree of raw values."""
        return [self.root(len(system)), *chain(*system)]

    def split(self, flat: bytes, n_equations: int) -> System:
        """From the records of such a tree."""
        return branches(unflatten(flat, self.root(n_equations), [f"x{k}" for k in range(len(self.terms))]))

    def tree_of(self, system: System) -> NeuralTree:
        """As the toolbox breeds it, with an output of 0 for each state that is not in use."""
        return NeuralTree.of(*system, *[sigma()] * (len(self.outputs) - len(system)))

    def system_of(self, tree: Nodes) -> System:
        """The reverse of `tree_of`. It takes any tree, whatever has edited it."""
        last = max((term.column for term in self.terms_in(tree)), default=0)
        equations = branches(under_root(tree, Output(list(map(str, self.outputs)))))
        return equations[: self.n_targets + max(last + 1 - self.n_columns, 0)]

    def adopt(self, model: Model) -> System:
        """A model of the plan's terms, in standardised values."""

        def standardised(leaf: Input) -> Nodes:
            own, gain = self.leaf(self.terms[leaf.index]), leaf.weight / leaf.scale
            linked = own.replace(weight=gain * own.scale, free_weight=leaf.free_weight)
            return sigma(linked, bias=gain * (own.centre - leaf.centre), free_bias=False)

        nodes = with_leaves(under_root(model.tree, self.root(self.n_targets)), standardised)
        return self.tidy([sigma(equation, bias=0.0) for equation in branches(nodes)])

    def renamed(self, nodes: Nodes, moved: dict[int, int]) -> Nodes:
        """Reading other columns, wherever those have the lag."""

        def reread(leaf: Input) -> Nodes:
            column, lag = self.terms[leaf.index]
            term = Lag(moved.get(column, -1), lag)
            return [self.leaf(term).with_link_of(leaf) if term in self._leaves else leaf]

        return with_leaves(nodes, reread)

    def is_causal(self, system: System) -> bool:
        """Whether no equation reads a value before it has been computed."""
        reads = ((k, term) for k, nodes in enumerate(system) for term in self.terms_in(nodes))
        return all(term.lag or term.column not in self.outputs[: k + 1] for k, term in reads)

    def tidy(self, system: System) -> System:
        """The same targets, simplified, and without states that are constant or unused."""
        nodes = self.joined(system)
        (flat,) = simplify(CompiledTree(nodes, len(self.terms)).rows, [flatten(nodes)], ())
        equations = dict(zip(self.outputs, self.split(flat, len(system)), strict=False))
        reads = {own: {term.column for term in self.terms_in(nodes)} for own, nodes in equations.items()}
        needed = set(range(self.n_targets))
        for _ in system:
            needed.update(*(reads[column] for column in needed & reads.keys()))
        constants = {own: equations[own] for own in needed & {*self.states} if not reads[own]}

        def inlined(leaf: Input) -> Nodes:
            nodes = constants.get(self.terms[leaf.index].column)
            return sigma(nodes, weight=leaf.weight, free_weight=leaf.free_weight) if nodes else [leaf]

        if constants:
            return self.tidy([with_leaves(nodes, inlined) for nodes in system])
        moved = dict(zip(sorted(needed & reads.keys()), self.outputs, strict=False))
        return [self.renamed(equations[column], moved) for column in moved]

    def recursion(self, system: System) -> Recursion:
        """The system as a model of raw values. Its states are numbered in their order of computing."""
        n_states, names = len(system) - self.n_targets, self.plan.history.names
        free_names = (name for k in count(1) if (name := f"s{k}") not in names)
        names += tuple(islice(free_names, n_states))[::-1]
        terms = *self.plan.terms, *sorted({*self.terms_in(chain(*system))} - {*self.plan.terms})

        def named(leaf: Input) -> Nodes:
            term = self.terms[leaf.index]
            return [leaf.replace(index=terms.index(term), name=term.name(names))]

        root, *nodes = with_leaves(self.joined(system), named)
        root = root.replace(names=[f"{names[column]}[t]" for column in self.outputs[: len(system)]])
        inputs, bounds = tuple(term.name(names) for term in terms), self.bounds[:, : len(system)]
        model = Model(NeuralTree([root, *nodes]), inputs, output_bounds=bounds)
        return Recursion(model, terms, n_states, self.warm_up * bool(n_states))


def _limits(seen: Floats, scales: Floats) -> Floats:
    """The targets' lowest and highest values."""
    ends = np.array([seen.min(axis=0), seen.max(axis=0)])
    saturated = np.mean(seen[:, None] == ends, axis=0) > max(SATURATION, 3 / len(seen))
    saturated &= [len(np.unique(column)) > 1 / SATURATION for column in seen.T]
    return np.where(saturated, ends, ends + GUARD_ROOM * np.maximum(ends[1] - ends[0], scales) * [[-1], [1]])
