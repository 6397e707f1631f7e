"""Edits of a system, each guided by the Gauss-Newton model of its free-run error.

To grow, many parts are joined to the system with a weight of 0, which leaves its runs as they are. One pass
then gives the derivatives of them all, and forward selection takes those that would help most.
"""

import math
from collections.abc import Sequence
from itertools import chain, product
from typing import NamedTuple, TypeVar

import numpy as np

from ntdeap.fitting.surgeon import Surgeon, inverse_root, normalised
from ntdeap.forecasting.dynamics.objective import RIDGE, FreeRun, FreeRunProblem, size_of
from ntdeap.forecasting.dynamics.system import STATE_LAGS, Nodes, System, Variables, children_of, subtree_at
from ntdeap.forecasting.history import Lag
from ntdeap.trees import Input, Unit, pi, sigma

PRUNING_TRIALS = 3
T = TypeVar("T")
ACTIVATIONS = "tanh", "softplus", "relu"
N_GRAFTS, MOST_POLES = 48, 4


class Graft(NamedTuple):
    """A subtree, with a free weight of 0, for the sum at position `host` of an equation."""

    equation: int
    host: int
    nodes: Nodes


Proposal = tuple[list[Graft], int]  # with the most of them to take


def grafted(system: System, grafts: list[Graft]) -> System:
    system = [list(nodes) for nodes in system]
    for k, host, nodes in sorted(grafts, key=lambda graft: -graft.host):
        system[k][host : host + 1] = system[k][host].replace(arity=system[k][host].arity + 1), *nodes
    return system


def screen(system: System, grafts: list[Graft], most: int, problem: FreeRunProblem) -> tuple[float, System]:
    """The log error and weight costs to expect of the system with its `most` best grafts, and that system."""
    loaded = grafted(system, grafts)
    places = {id(node): at for at, node in enumerate(chain(*loaded))}
    tops = [places[id(graft.nodes[0])] for graft in grafts]
    inner = [top + k for top, graft in zip(tops, grafts, strict=True) for k in range(1, len(graft.nodes))]
    run = FreeRun(loaded, problem, inner, tops)
    if not grafts or (error := run.error(run.weights)) == math.inf:
        return math.inf, system
    (hessian,), (gradient,) = run.parabolas()
    matrix, sizes = normalised(hessian)
    gradient, new = gradient / sizes, np.searchsorted(run.owners, tops)
    old = np.setdiff1d(np.arange(len(sizes)), new)
    # What is left of the grafts' derivatives, and of the error, once the old weights have done their best.
    root = inverse_root(matrix[np.ix_(old, old)], RIDGE)
    shared, gained = matrix[np.ix_(new, old)] @ root, gradient[old] @ root
    floor, error = error * 1e-6, error - float(gained @ gained)
    left = matrix[np.ix_(new, new)] - shared @ shared.T + 100 * RIDGE * np.eye(len(new))
    selection = Surgeon(gradient[new] - shared @ gained, left, 100 * RIDGE)
    costs = problem.weight_cost * np.array([size_of(graft.nodes) for graft in grafts])
    taken: list[int] = []
    for _ in range(min(most, len(grafts))):
        gains = selection.saliencies()
        scores = np.log(np.maximum(error - gains, floor)) + costs
        scores[taken] = math.inf
        if taken and scores.min() >= math.log(max(error, floor)):
            break
        taken.append(best := int(scores.argmin()))
        error -= gains[best]
        selection.pin(best)
    price = problem.weight_cost * len(old) + costs[taken].sum()
    return math.log(max(error, floor)) + price, grafted(system, [grafts[k] for k in taken])


def prune(system: System, problem: FreeRunProblem, count: int, random: np.random.Generator) -> System:
    """Drop `count` links or biases by Optimal Brain Surgeon, if it has so many."""
    run, nodes = FreeRun(system, problem), list(chain(*system))
    if not len(run.weights) or run.error(run.weights) == math.inf:
        return system
    root = inverse_root(run.parabolas()[0][0], RIDGE)
    surgeon = Surgeon(run.weights, root @ root.T)
    links = [child for at in sums_in(nodes) if nodes[at].arity > 1 for child in children_of(nodes, at)]
    allowed, dropped = run.is_bias | np.isin(run.owners, links), np.zeros(len(root), bool)
    ends = [subtree_at(nodes, at).stop for at in run.owners.tolist()]
    # Dropping a link also frees the weights beneath it.
    savings = np.where(run.is_bias, 1, np.searchsorted(run.owners, ends) - np.arange(len(ends)))
    while allowed.any() and savings[dropped].sum() < count:
        saliencies = surgeon.saliencies() / savings * random.lognormal(0, 0.5, len(ends))
        least = np.argsort(np.where(allowed, saliencies, math.inf))[: min(PRUNING_TRIALS, allowed.sum())]
        # The quadratic model may be far off, so the least salient are run, with its correction and without.
        trials = product(least, [0.0], [1.0, 0.0])
        slot, target, share = min(trials, key=lambda trial: run.error(surgeon.followed(*trial)))
        surgeon.pin(slot, target, share)
        allowed[slot : slot + savings[slot]], dropped[slot] = False, True
    run.nodes["free_bias"][run.owners[dropped & run.is_bias]] = False
    return run.system_at(np.where(dropped, 0, surgeon.values))


def sums_in(nodes: Nodes) -> list[int]:
    return [at for at, node in enumerate(nodes) if isinstance(node, Unit) and node.kind == "sigma"]


class Proposer:
    """Makes one random proposal. That may change its `system`, to which the grafts then belong."""

    def __init__(self, system: System, variables: Variables, random: np.random.Generator) -> None:
        self.system = [nodes if _is_plain_sum(nodes[0]) else sigma(nodes) for nodes in system]
        self.variables, self.random, self.n_targets = variables, random, variables.n_targets

    def links(self) -> Proposal:
        """Lags and biases for sums, and for the factors of products."""
        self.system, grafts = list(map(_with_open_factors, self.system)), {}
        for k, host in self._hosts(2 * N_GRAFTS, 0.6):
            nodes, term = self.system[k], self._term(k)
            if not nodes[host].free_bias and (host or k < self.n_targets or self.random.random() < 0.2):
                grafts[k, host, Lag(-1, 0)] = Graft(k, host, sigma(bias=1.0, free_bias=False, weight=0.0))
            if term not in self.variables.terms_in(nodes[at] for at in children_of(nodes, host)):
                grafts[k, host, term] = Graft(k, host, [self.variables.leaf(term, 0.0)])
        return list(grafts.values())[: N_GRAFTS + 16], self._pick([1, 2, 4, 6])

    def units(self) -> Proposal:
        """Products and activations. A function of what the equation already bends is likelier to help."""
        grafts = []
        for k, host in self._hosts(N_GRAFTS, 0.2):
            near = self.variables.terms_in(self.system[k]) or [self._term(k)]
            terms = [self._pick(near if self.random.random() < 0.5 else [self._term(k)]) for _ in range(3)]
            grafts.append(Graft(k, host, self._unit(terms, weight=0.0)))
        return grafts, self._pick([1, 1, 2, 3])

    def static_state(self) -> Proposal:
        """A function of one value, which the equations may read at several lags."""
        return self._offer(self._add_function(self._column()))

    def filter_state(self) -> Proposal:
        """A linear filter of an input, or a function of one, as in a Wiener-Hammerstein system."""
        variables, leaf = self.variables, self.variables.leaf
        column, poles = variables.outputs[len(self.system)], self._poles()
        source = self._pick(range(self.n_targets, variables.plan.history.n_measured))
        drives = sorted(term for term in variables.terms if term.column == source)[: len(poles)]
        main, gain = self._pick(drives), variables.unit_gain(poles, source)
        feedback = (leaf(Lag(column, lag), -weight) for lag, weight in enumerate(poles[1:], 1))
        others = (leaf(term, 0.0) for term in drives if term != main and len(poles) > 2)
        self.system.append(sigma(*feedback, leaf(main).replace(weight=gain), *others))
        if len(self.system) == len(variables.outputs) or self.random.random() < 0.25:
            return self._offer(len(self.system) - 1)
        return self._offer(self._add_function(column), len(self.system) - 1)

    def latent_target(self) -> Proposal:
        """A state takes over a target's equation, and the target becomes a function of it."""
        k, variables, column = self._pick(range(self.n_targets)), self.variables, self._make_room()
        self.system = system = [variables.renamed(nodes, {k: column}) for nodes in self.system]
        now, last = Lag(column, 0), min(term for term in variables.terms if term.column == k)
        # While the measured values last, their difference from the state corrects it, as in an observer.
        if last.lag <= STATE_LAGS and (gain := self._pick([0.0, 0.1, 0.5])):
            correction = variables.leaf(last, gain), variables.leaf(Lag(column, last.lag), -gain)
            system[k] = sigma(system[k], *correction)
        system[self.n_targets], system[k] = system[k], sigma(variables.leaf(now))
        grafts = [Graft(k, 0, self._unit([now] * 3, weight=0.0)) for _ in range(N_GRAFTS // 2)]
        return grafts, self._pick([1, 2])

    def _make_room(self) -> int:
        """The column of a new state that is computed last. The others move up."""
        moved = {column: column + 1 for column in self.variables.states}
        self.system = [self.variables.renamed(nodes, moved) for nodes in self.system]
        self.system.insert(self.n_targets, sigma())
        return self.variables.states[0]

    def _add_function(self, column: int) -> int:
        """As a state, of the column's latest value. It gives the equation's place."""
        column += column >= self._make_room()
        latest = min(term for term in self.variables.terms if term.column == column)
        self.system[self.n_targets] = sigma(self._unit([latest] * 3))
        return self.n_targets

    def _offer(self, state: int, *unread: int) -> Proposal:
        """The lags of the state with that equation, for one of the older equations."""
        k = self._pick([k for k in range(len(self.system)) if k not in (state, *unread)])
        terms = [Lag(self.variables.outputs[state], lag) for lag in range(k > state, STATE_LAGS + 1)]
        grafts = [Graft(k, 0, [self.variables.leaf(term, 0.0)]) for term in terms]
        if state == len(self.system) - 1:
            grafts += [Graft(k, 0, self._unit([self._pick(terms[:2])] * 3, weight=0.0)) for _ in range(8)]
        return grafts, self._pick([2, 4, STATE_LAGS])

    def _unit(self, terms: Sequence[Lag], **link: float) -> Nodes:
        """A product of some of three terms, or an activation of the first and perhaps the second."""
        leaf, random = self.variables.leaf, self.random
        if random.random() < 0.4:
            factors = [terms[0] if random.random() < 0.5 else term for term in terms[: self._pick([2, 3])]]
            return pi(*map(leaf, factors), **link)
        activation, slope = self._pick(ACTIVATIONS), self._pick([-1, 1]) * random.lognormal(0.3, 0.6)
        # The scale of relu's input is that of its output.
        parts = [leaf(terms[0]).replace(weight=slope) if activation == "relu" else leaf(terms[0], slope)]
        if terms[1] != terms[0] and random.random() < 0.3:
            parts.append(leaf(terms[1], slope * random.normal()))
        return sigma(*parts, activation=activation, bias=slope * random.normal(), **link)

    def _poles(self) -> np.ndarray:
        """The polynomial of some stable poles of an equation's own linear feedback, or of a slow pole."""
        column, nodes = self._pick(list(zip(self.variables.outputs, self.system, strict=False)))
        polynomial = np.zeros(self.variables.reach + 1)
        for node in (nodes[at] for at in children_of(nodes, 0)):
            if isinstance(node, Input) and (term := self.variables.terms[node.index]).column == column:
                polynomial[term.lag] -= node.weight
        polynomial[0], poles = 1, list[complex]()
        for root in self.random.permutation(np.roots(np.trim_zeros(polynomial[: 4 * STATE_LAGS]))):
            pair = [root, root.conjugate()] if root.imag > 0 else [root] * int(root.imag == 0)
            if abs(root) < 1 and len(poles + pair) <= MOST_POLES and self.random.random() < 0.6:
                poles += pair
        return np.poly(poles or [1 - 0.5 ** self.random.uniform(1, 6)]).real

    def _hosts(self, count: int, inner_share: float) -> list[tuple[int, int]]:
        """Equations and positions of sums: a share from among them all, and the rest from their tops."""
        every = [(k, at) for k, nodes in enumerate(self.system) for at in sums_in(nodes)]
        tops = [(k, 0) for k in range(len(self.system))]
        return [self._pick(every if self.random.random() < inner_share else tops) for _ in range(count)]

    def _column(self) -> int:
        return self._pick(range(self.variables.n_columns + len(self.system) - self.n_targets))

    def _term(self, k: int) -> Lag:
        """One that equation `k` may read, with short lags likelier."""
        least = (column := self._column()) in self.variables.outputs[: k + 1]
        terms = [term for term in self.variables.terms if term.column == column and term.lag >= least]
        return terms[int(len(terms) * self.random.random() ** 2)]

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.random.integers(len(choices)))]


def _is_plain_sum(node: Input | Unit) -> bool:
    is_sum = isinstance(node, Unit) and (node.kind, node.activation) == ("sigma", "identity")
    return is_sum and node.weight == 1 and not node.free_weight


def _with_open_factors(nodes: Nodes) -> Nodes:
    """With each leaf of a product inside a sum of its own, to which more can be added."""
    products = [at for at, node in enumerate(nodes) if isinstance(node, Unit) and node.kind == "pi"]
    leaves = {child for at in products for child in children_of(nodes, at) if not nodes[child].arity}
    return [part for at, node in enumerate(nodes) for part in (sigma([node]) if at in leaves else [node])]
