"""The systems to start from, and the ways in which one may grow."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ntdeap.forecasting.dynamics.edits import Graft, Proposal
from ntdeap.forecasting.dynamics.objective import Stretches
from ntdeap.forecasting.dynamics.system import STATE_LAGS, Equation, Nodes, System, Variables, children_of
from ntdeap.forecasting.history import Lag, reach_of, spaced
from ntdeap.trees import Input, Unit, pi, sigma

T = TypeVar("T")
ACTIVATIONS = "tanh", "softplus", "relu"
N_GRAFTS = 48
MOST_POLES = 4
ORDERS, LINEAR_ROWS = (1, 2, 3, 4, 6, 8, 12), 10_000  # of the linear systems to start from


class Proposer:
    """Random proposals for one system."""

    def __init__(self, system: System, variables: Variables, random: np.random.Generator) -> None:
        self.system, self.variables, self.random = system, variables, random
        self.n_targets, used = variables.history.n_targets, {equation.column for equation in system}
        self.spare_columns = [column for column in variables.state_columns if column not in used]

    def links(self) -> Proposal:
        """Lags and biases for sums, and for the factors of products."""
        system = tuple(Equation(column, _with_open_factors(nodes)) for column, nodes in self.system)
        hosts, grafts = _sums(system), {}
        for _ in range(2 * N_GRAFTS):
            k, host = self._pick(hosts) if self.random.random() < 0.6 else (self._equation(), 0)
            nodes, term = system[k].nodes, self._term(system, k)
            if not nodes[host].free_bias and (host or k < self.n_targets or self.random.random() < 0.2):
                grafts[k, host, Lag(-1, 0)] = Graft(k, host, sigma(bias=1.0, free_bias=False, weight=0.0))
            if term not in self.variables.terms_in(nodes[at] for at in children_of(nodes, host)):
                grafts[k, host, term] = Graft(k, host, [self.variables.leaf(term, 0.0)])
        return Proposal(system, list(grafts.values())[: N_GRAFTS + 16], self._pick([1, 2, 4, 6]))

    def units(self) -> Proposal:
        """Products and activations."""
        hosts, grafts = _sums(self.system), []
        for _ in range(N_GRAFTS):
            k, host = self._pick(hosts) if self.random.random() < 0.2 else (self._equation(), 0)
            # A function of what the equation already bends is likelier to help.
            near = self.variables.terms_in(self.system[k].nodes)
            terms = [self._term(self.system, k) for _ in range(3)]
            terms = [self._pick(near) if near and self.random.random() < 0.5 else term for term in terms]
            grafts.append(Graft(k, host, self._unit(terms, weight=0.0)))
        return Proposal(self.system, grafts, self._pick([1, 1, 2, 3]))

    def static_state(self) -> Proposal:
        """A function of one value, which the equations may read at several lags."""
        column = self._pick(self._readable_columns(self.system))
        term = min(term for term in self.variables.terms if term.column == column)
        return self._offer(self._with_function(self.system, term, self.spare_columns[0]), self.n_targets)

    def filter_state(self) -> Proposal:
        """A linear filter of an input, or a function of one, as in a Wiener-Hammerstein system."""
        column, leaf = self.spare_columns[0], self.variables.leaf
        source = self._pick(range(self.n_targets, len(self.variables.history.names)))
        feedback, terms = -np.poly(self._poles()).real[1:], self.variables.terms
        drives = sorted(term for term in terms if term.column == source)[: len(feedback) + 1]
        gain = self._unit_gain(feedback, source)
        main = self._pick(drives)
        nodes = sigma(
            *(leaf(Lag(column, lag), weight) for lag, weight in enumerate(feedback, 1)),
            leaf(main).replace(weight=gain),  # the state's scale is arbitrary, so one weight is fixed
            *(leaf(term, 0.0) for term in drives if term != main and len(feedback) > 1),
        )
        system = (*self.system, Equation(column, nodes))
        if len(self.spare_columns) == 1 or self.random.random() < 0.25:
            return self._offer(system, len(system) - 1)
        return self._offer(self._with_function(system, Lag(column, 0), self.spare_columns[1]), self.n_targets)

    def latent_target(self) -> Proposal:
        """A state takes over a target's equation, and the target becomes a function of it."""
        k, column, variables = self._pick(range(self.n_targets)), self.spare_columns[0], self.variables
        system = [Equation(own, variables.renamed(nodes, {k: column})) for own, nodes in self.system]
        nodes, now, last = system[k].nodes, Lag(column, 0), min(t for t in variables.terms if t.column == k)
        # While the measured values last, their difference from the state corrects it, as in an observer.
        if last.lag <= STATE_LAGS and (gain := self._pick([0.0, 0.1, 0.5])):
            nodes = sigma(nodes, variables.leaf(last, gain), variables.leaf(Lag(column, last.lag), -gain))
        system[k] = Equation(k, sigma(variables.leaf(now)))
        system.insert(self.n_targets, Equation(column, nodes))
        grafts = [Graft(k, 0, self._unit([now] * 3, weight=0.0)) for _ in range(N_GRAFTS // 2)]
        return Proposal(variables.tidy(system), grafts, self._pick([1, 2]))

    def _with_function(self, system: System, term: Lag, column: int) -> System:
        equation = Equation(column, sigma(self._unit([term] * 3)))
        return (*system[: self.n_targets], equation, *system[self.n_targets :])

    def _offer(self, system: System, state: int) -> Proposal:
        """A new state's lags, for one of the other equations."""
        k = self._pick([k for k, equation in enumerate(system) if equation.column not in self.spare_columns])
        terms = [Lag(system[state].column, lag) for lag in range(k > state, STATE_LAGS + 1)]
        grafts = [Graft(k, 0, [self.variables.leaf(term, 0.0)]) for term in terms]
        if state == len(system) - 1 and len(system[state].nodes) > 1:
            grafts += [Graft(k, 0, self._unit([self._pick(terms[:2])] * 3, weight=0.0)) for _ in range(8)]
        return Proposal(system, grafts, self._pick([2, 4, STATE_LAGS]))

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

    def _poles(self) -> list[complex]:
        """Some of the stable poles of an equation's own linear feedback, or else one slow pole."""
        column, nodes = self._pick(self.system)
        polynomial = np.zeros(max(term.lag for term in self.variables.terms) + 1)
        for node in (nodes[at] for at in children_of(nodes, 0)):
            if isinstance(node, Input) and (term := self.variables.terms[node.index]).column == column:
                polynomial[term.lag] -= node.weight
        polynomial[0], poles = 1, list[complex]()
        for root in self.random.permutation(np.roots(np.trim_zeros(polynomial[: 4 * STATE_LAGS]))):
            pair = [root, root.conjugate()] if root.imag > 0 else [root] * int(root.imag == 0)
            if abs(root) < 1 and len(poles + pair) <= MOST_POLES and self.random.random() < 0.6:
                poles += pair
        return poles or [1 - 0.5 ** self.random.uniform(1, 6)]

    def _unit_gain(self, feedback: np.ndarray, source: int) -> float:
        """The weight of the input that gives a filter's output a deviation of 1."""
        from scipy.signal import lfilter

        centre, scale = self.variables.scaling[:, source]
        output = lfilter([1], [1, *-feedback], (self.variables.seen[:4096, source] - centre) / scale)
        return 1 / (float(output.std()) or 1.0)

    def _readable_columns(self, system: System) -> list[int]:
        return [*range(len(self.variables.history.names)), *(e.column for e in system[self.n_targets :])]

    def _term(self, system: System, k: int) -> Lag:
        """One that equation `k` may read, with short lags likelier."""
        column = self._pick(self._readable_columns(system))
        least = any(equation.column == column for equation in system[: k + 1])
        terms = [term for term in self.variables.terms if term.column == column and term.lag >= least]
        return terms[int(len(terms) * self.random.random() ** 2)]

    def _equation(self) -> int:
        return int(self.random.integers(len(self.system)))

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.random.integers(len(choices)))]


def linear_systems(stretches: Stretches) -> list[System]:
    """Least-squares fits of one step, on the first few lags of each column."""
    variables, cut = stretches.variables, stretches.end
    history, terms, systems = variables.history, variables.measured_terms, []
    rows, (centres, scales) = spaced(history.rows(reach_of(terms), end=cut), LINEAR_ROWS), variables.scaling
    y = (history.targets[rows] - centres[: history.n_targets]) / scales[: history.n_targets]
    ranks = [
        sum(other.column == term.column and 0 < other.lag <= term.lag for other in terms) for term in terms
    ]
    for order in sorted({min(order, max(ranks)) for order in ORDERS}):
        used = tuple(term for term, rank in zip(terms, ranks, strict=True) if rank <= order)
        columns = [term.column for term in used]
        X = np.column_stack(
            [(history.windows(used, rows) - centres[columns]) / scales[columns], np.ones(len(y))]
        )
        fits = np.linalg.lstsq(X, y, rcond=1e-10)[0].T
        systems.append(
            tuple(
                Equation(k, sigma(*map(variables.leaf, used, fit), bias=fit[-1]))
                for k, fit in enumerate(fits)
            )
        )
    return systems


def _sums(system: System) -> list[tuple[int, int]]:
    """The equation and position of every sigma unit."""
    places = ((k, at, node) for k, equation in enumerate(system) for at, node in enumerate(equation.nodes))
    return [(k, at) for k, at, node in places if isinstance(node, Unit) and node.kind == "sigma"]


def _with_open_factors(nodes: Nodes) -> Nodes:
    """With each leaf of a product inside a sum of its own, to which more can be added."""
    products = [at for at, node in enumerate(nodes) if isinstance(node, Unit) and node.kind == "pi"]
    leaves = {child for at in products for child in children_of(nodes, at) if not nodes[child].arity}
    return [part for at, node in enumerate(nodes) for part in (sigma([node]) if at in leaves else [node])]
