"""A set of equations as the free-run search edits it: one tree for each target and each hidden state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.core.registry import load_activation
from ntdeap.forecasting.history import History, Lag, Terms, reach_of
from ntdeap.forecasting.recursion import Recursion
from ntdeap.model.fitted import Model
from ntdeap.trees import Input, NeuralTree, Node, Output, Unit, fold, sigma
from ntdeap.trees.flat import under_root

STATE_LAGS = 8
WINDOW = 50  # the rows of history that set the hidden states, unless the lags need more
GUARD_ROOM = 100.0  # in ranges of the values seen; it only keeps a run finite, as an integrator may go far
SATURATION = 0.01  # a target that spends this share of its time at its extreme value is limited to it
Nodes = list[Any]  # in prefix order


class Equation(NamedTuple):
    """The standardised value of a column. Its top is a plain sum."""

    column: int
    nodes: Nodes


System = tuple[Equation, ...]  # the targets' first. One may read at lag 0 the states that come after it.


def n_weights(system: System) -> int:
    """Of a product's links at most one is free, so they can simply be counted."""
    nodes = [node for equation in system for node in equation.nodes]
    return sum(node.free_weight + (isinstance(node, Unit) and node.free_bias) for node in nodes)


def is_sum(node: Node) -> bool:
    return isinstance(node, Unit) and (node.kind, node.activation) == ("sigma", "identity")


def subtree_end(nodes: Nodes, index: int) -> int:
    wanted = 1
    while wanted:
        wanted, index = wanted + nodes[index].arity - 1, index + 1
    return index


def children_of(nodes: Nodes, index: int) -> list[int]:
    found = [index + 1]
    for _ in range(nodes[index].arity):
        found.append(subtree_end(nodes, found[-1]))
    return found[:-1]


@dataclass(frozen=True, eq=False)
class Variables:
    """The history's columns and then `n_states` hidden ones. `seen` are the rows that set their scales."""

    history: History
    measured_terms: Terms
    n_states: int
    seen: Floats

    @cached_property
    def state_columns(self) -> range:
        return range(len(self.history.names), len(self.history.names) + self.n_states)

    @cached_property
    def outputs(self) -> list[int]:
        """The columns that may have an equation."""
        return [*range(self.history.n_targets), *self.state_columns]

    @cached_property
    def terms(self) -> Terms:
        hidden = (Lag(column, lag) for column in self.state_columns for lag in range(STATE_LAGS + 1))
        return (*self.measured_terms, *hidden)

    @cached_property
    def warm_up(self) -> int:
        reach = reach_of(self.terms)
        return max(WINDOW - reach, min(reach, WINDOW // 2)) if self.n_states else 0

    @cached_property
    def scaling(self) -> Floats:
        """Each column's centre and scale."""
        deviations = self.seen.std(axis=0)
        scales = np.where(deviations > 0, deviations, 1)
        return np.array([np.pad(self.seen.mean(axis=0), (0, self.n_states)), [*scales, *[1] * self.n_states]])

    @cached_property
    def bounds(self) -> Floats:
        """Each column's lowest and highest value."""
        ends, n_targets = np.array([self.seen.min(axis=0), self.seen.max(axis=0)]), self.history.n_targets
        room = GUARD_ROOM * np.maximum(ends[1] - ends[0], self.scaling[1, : ends.shape[1]]) * [[-1], [1]]
        saturated = np.mean(self.seen[:, None] == ends, axis=0) > max(SATURATION, 3 / len(self.seen))
        saturated &= [len(np.unique(column)) > 1 / SATURATION for column in self.seen.T]
        bounds = np.where(saturated & (np.arange(ends.shape[1]) < n_targets), ends, ends + room)
        return np.hstack([bounds, np.full((2, self.n_states), 1e9) * [[-1], [1]]])

    @cached_property
    def _leaves(self) -> dict[Lag, Input]:
        centres, scales = self.scaling
        return {
            term: Input(index, 1.0, None, centres[term.column], scales[term.column], free_weight=False)
            for index, term in enumerate(self.terms)
        }

    def leaf(self, term: Lag, weight: float | None = None) -> Input:
        """A standardised value. Its weight is free if one is given."""
        leaf = self._leaves[term]
        return leaf if weight is None else leaf.replace(weight=weight, free_weight=True)

    def terms_in(self, nodes: Iterable[Node]) -> list[Lag]:
        return [self.terms[node.index] for node in nodes if isinstance(node, Input)]

    def root(self, columns: Sequence[int], names: Sequence[str] = ()) -> Output:
        return Output(names or list(map(str, columns)), *self.scaling[:, list(columns)])

    def adopt(self, model: Model) -> System:
        """A model of the measured terms, in standardised values."""

        def visit(node: Node, children: list[Nodes]) -> Any:
            if isinstance(node, Output):
                return children
            if isinstance(node, Unit):
                return [node, *(part for child in children for part in child)]
            own = self.leaf(self.terms[node.index])
            gain, offset = own.scale / node.scale, (own.centre - node.centre) / own.scale
            link = {"weight": node.weight * gain, "free_weight": node.free_weight}
            return sigma(own, bias=offset, free_bias=False, **link)

        subtrees = fold(under_root(model.tree, self.root(range(self.history.n_targets))), visit)
        return self.tidy(Equation(column, sigma(nodes, bias=0.0)) for column, nodes in enumerate(subtrees))

    def tree_of(self, system: System) -> NeuralTree:
        """An output for each equation, in their order, and one of 0 for each state that is not in use."""
        moved = dict(zip((equation.column for equation in system), self.outputs, strict=False))
        equations = (self.renamed(nodes, moved) for _, nodes in system)
        return NeuralTree.of(*equations, *[sigma()] * (len(self.outputs) - len(system)))

    def system_of(self, tree: Sequence[Node]) -> System:
        """The reverse of `tree_of`. It takes any tree, whatever has edited it."""
        nodes = under_root(tree, Output(list(map(str, self.outputs))))
        used = {*range(self.history.n_targets), *(term.column for term in self.terms_in(nodes))}
        bodies = (nodes[at : subtree_end(nodes, at)] for at in children_of(nodes, 0))
        return self.tidy(
            Equation(k, _as_sum(body)) for k, body in zip(self.outputs, bodies, strict=True) if k in used
        )

    def renamed(self, nodes: Nodes, moved: dict[int, int]) -> Nodes:
        """Reading other columns, wherever those have the lag."""

        def reread(leaf: Input) -> Input:
            column, lag = self.terms[leaf.index]
            term = Lag(moved.get(column, column), lag)
            return (
                self.leaf(term).with_link_of(leaf) if term.column != column and term in self._leaves else leaf
            )

        return [reread(node) if isinstance(node, Input) else node for node in nodes]

    def is_causal(self, system: System) -> bool:
        """Whether no equation reads a value before it has been computed."""
        columns = [equation.column for equation in system]
        reads = ((k, term) for k, (_, nodes) in enumerate(system) for term in self.terms_in(nodes))
        return all(term.lag or term.column not in columns[: k + 1] for k, term in reads)

    def tidy(self, equations: Iterable[Equation]) -> System:
        """The same outputs, without sums inside sums, and without states that are constant or unused."""
        system = [Equation(column, fold(nodes, _merged)) for column, nodes in equations]
        for _ in system:
            hidden = (e for e in system if e.column in self.state_columns)
            if not (constants := {column: nodes[0] for column, nodes in hidden if len(nodes) == 1}):
                break
            system = [
                Equation(column, fold([self._read_from(constants, node) for node in nodes], _merged))
                for column, nodes in system
                if column not in constants
            ]
        needed = set(range(self.history.n_targets))
        for _ in system:
            needed |= {term.column for e in system if e.column in needed for term in self.terms_in(e.nodes)}
        return tuple(equation for equation in system if equation.column in needed)

    def _read_from(self, constants: dict[int, Unit], node: Node) -> Node:
        """The node, or the value of the constant state that it reads."""
        if not (isinstance(node, Input) and (state := constants.get(self.terms[node.index].column))):
            return node
        return _constant(node.weight * state.weight * state.bias)

    def recursion(self, system: System) -> Recursion:
        """The system as a model of raw values. Its states are numbered in their order of computing."""
        history, columns = self.history, [equation.column for equation in system]
        hidden = columns[history.n_targets :]
        free_names = (name for k in count(1) if (name := f"s{k}") not in history.names)
        names = [*history.names, *reversed(list(islice(free_names, len(hidden))))]
        moved = dict(zip(hidden, self.state_columns, strict=False))
        read = {term for equation in system for term in self.terms_in(equation.nodes) if term.column in moved}
        old_terms = [*self.measured_terms, *sorted(read)]
        terms = tuple(Lag(moved.get(column, column), lag) for column, lag in old_terms)
        nodes = [node for equation in system for node in equation.nodes]
        for at, node in enumerate(nodes):
            if isinstance(node, Input):
                index = old_terms.index(self.terms[node.index])
                nodes[at] = node.replace(index=index, name=terms[index].name(names))
        root = self.root(columns, [f"{names[moved.get(column, column)]}[t]" for column in columns])
        model = Model(NeuralTree([root, *nodes]), tuple(term.name(names) for term in terms))
        model = replace(model, output_bounds=self.bounds[:, columns])
        return Recursion(model, terms, len(hidden), self.warm_up * bool(hidden))


def _as_sum(nodes: Nodes) -> Nodes:
    top = nodes[0]
    return nodes if is_sum(top) and top.weight == 1 and not top.free_weight else sigma(nodes)


def _constant(value: float) -> Unit:
    return Unit("sigma", 0, bias=value, free_weight=False, free_bias=bool(value))


def _merged(node: Any, children: list[Nodes]) -> Nodes:
    if not isinstance(node, Unit):
        return [node]
    kept: list[Nodes] = []
    bias, free_bias = node.bias, node.free_bias
    for child in children:
        top, parts = child[0], [child[at : subtree_end(child, at)] for at in children_of(child, 0)]
        # A free weight can be handed down to one part, or to several that are free themselves.
        mergeable = is_sum(top) and (
            not top.free_weight or len(parts) <= 1 or all(p[0].free_weight for p in parts)
        )
        if mergeable and (node.kind == "sigma" or (len(parts) == 1 and not (top.bias or top.free_bias))):
            kept += [
                [
                    p[0].replace(
                        weight=p[0].weight * top.weight, free_weight=p[0].free_weight or top.free_weight
                    ),
                    *p[1:],
                ]
                for p in parts
            ]
            bias += top.weight * top.bias
            free_bias |= top.free_bias or (top.free_weight and not parts)
        else:
            kept.append(child)
    if not kept and node.kind == "sigma" and not is_sum(node):  # all that it read has been pruned
        return [_constant(node.weight * float(load_activation(node.activation).value(np.float64(bias))))]
    if node.kind == "pi":  # only the product of its weights matters, and of its own too if it adds no bias
        spare = not (node.free_weight and node.activation == "identity" and not (node.bias or node.free_bias))
        for child in kept:
            if child[0].free_weight and not spare:
                child[0] = child[0].replace(free_weight=False)
            spare &= not child[0].free_weight
    if (len(kept), bias, free_bias) != (node.arity, node.bias, node.free_bias):
        node = node.replace(arity=len(kept), bias=bias, free_bias=free_bias)
    return [node, *(part for child in kept for part in child)]
