"""A run between two generations as JSON values, and back. Errors and risks are recomputed, never stored."""

import base64
import copy
import json
import math
import random
from dataclasses import asdict
from typing import Any

from ntdeap.breeders.controllers import TunedLineage
from ntdeap.core.registry import load_loss
from ntdeap.core.score import WORST
from ntdeap.engine.memory import KEY_BYTES
from ntdeap.engine.objective import KINDS, OWN
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked, fields, within
from ntdeap.laws.styles import compressed
from ntdeap.model.stored_nodes import node_from_row, node_to_row
from ntdeap.search.hall import Ranking
from ntdeap.search.run import Run
from ntdeap.search.scheduler import Account
from ntdeap.search.settings import MOST_INDIVIDUALS, MOST_NODES
from ntdeap.trees import NeuralTree, Node, Output, fold

_STATE = {"nodes": LIST, "trees": LIST, "lineages": LIST, "last": TEXT, "best": WHOLE, "hall": LIST}
_STATE |= {"fittest": LIST, "scheduler": OBJECT, "first_cost": NUMBER + NULL, "n_exact": WHOLE}
_STATE |= {"library": LIST, "fitness": OBJECT, "random": LIST, "global_random": LIST + NULL}
_STATE |= {"chance": LIST, "moved": LIST}
_STATE |= {"objective": TEXT, "evaluated": LIST + NULL, "elapsed": NUMBER, "logbook": LIST}
_RANKING = {"archive": LIST, "sample": OBJECT}
_LINEAGE = _RANKING | {
    "breeder": TEXT,
    "population": LIST,
    "epoch": WHOLE,
    "n_restarts": WHOLE,
    "risks": LIST,
}
_STEERING = ["gen", "evals", "min", "mean", "max", "variance", "error", "n_weights", "mean_weights"]
_STEERING += ["risk", "least_risk", "rows", "epoch"]
_OUTPUT = {"centres": LIST, "scales": LIST, "arity": WHOLE}


class Snapshot:
    """Cheap to take, as nodes are immutable. Only one that gets written is turned into JSON values."""

    def __init__(self, run: Run, elapsed: float, with_global_random: bool) -> None:
        toolbox = run.toolbox
        self._logbook, self.n_generations = run.logbook, len(run.logbook)
        self._trees: list[tuple[Node, ...]] = []
        self._places: dict[int, int] = {}
        self._evaluated = list(run.objective.memory.young), run.objective.memory.old
        self._state = {
            "lineages": [
                {
                    **self._ranking(lineage),
                    **{name: getattr(lineage, name) for name in ("breeder", "epoch", "n_restarts")},
                    "population": list(map(self._place, lineage.population)),
                    "risks": [min(risk, WORST) for risk in lineage.risks],
                    **(lineage.stored() if isinstance(lineage, TunedLineage) else {}),
                }
                for lineage in run.lineages
            ],
            "last": run.lineage.breeder,
            "best": self._place(run.best),
            "hall": list(map(self._ranking, run.hall.rankings)),
            "fittest": list(map(self._place, run.fittest)),
            "scheduler": asdict(run.scheduler),
            "first_cost": run.first_cost if run.first_cost < math.inf else None,
            "n_exact": run.n_exact,
            "library": [(fitness, self._place(block)) for fitness, block in toolbox.library.blocks],
            "fitness": variant_state(toolbox.evaluator.fitness),
            "random": toolbox.rng.getstate()[1:],
            "global_random": random.getstate()[1:] if with_global_random else None,
            "objective": run.objective.kind,
            "chance": [run.objective.is_random, run.objective.episode],
            "moved": [run.objective.has_moved, run.objective.is_stale],
            "elapsed": elapsed,
        }

    def _ranking(self, ranked: Any) -> dict[str, Any]:
        return {"archive": list(map(self._place, ranked.archive.trees())), "sample": ranked.sample.state()}

    def _place(self, tree: Any) -> int:
        if id(tree) not in self._places:
            self._places[id(tree)] = len(self._trees)
            self._trees.append(tuple(tree))
        return self._places[id(tree)]

    def values(self) -> dict[str, Any]:
        nodes = {id(node): node for tree in self._trees for node in tree}  # relatives share many
        places = {key: place for place, key in enumerate(nodes)}
        return self._state | {
            "nodes": list(map(_write_node, nodes.values())),
            "trees": [[places[id(node)] for node in tree] for tree in self._trees],
            "evaluated": [base64.b64encode(b"".join(keys)).decode() for keys in self._evaluated],
            "logbook": self._logbook[: self.n_generations],
        }


def variant_state(variant: Any) -> dict[str, Any]:
    """A copy of a fitness variant's attributes, if JSON can hold them."""
    state = {}
    for name, value in getattr(variant, "__dict__", {}).items():
        try:
            state[name] = json.loads(json.dumps(value))
            if state[name] != value and repr(state[name]) != repr(value):  # NaN is unequal to itself
                raise ValueError("it would come back changed")
        except (TypeError, ValueError) as error:
            raise NtdeapError(
                f"a checkpoint cannot hold the fitness variant's attribute {name!r} as JSON: {error}"
            ) from None
    return state


def restore(run: Run, values: Any) -> float:
    """Return the seconds that the run had taken. Every node and tree is checked before a kernel sees it."""
    toolbox, evaluator, state = run.toolbox, run.toolbox.evaluator, fields(values, _STATE)
    with within("nodes"):
        nodes = [_read_node(entry, run) for entry in state["nodes"]]
    with within("trees"):
        trees = [NeuralTree(_picked(nodes, places, MOST_NODES + 1)) for places in state["trees"]]
        for tree in trees:
            fold(tree, lambda node, children: None)
            if _outputs(tree[1:]):
                raise NtdeapError("an output node stands below the root")
    if state["objective"] not in KINDS:
        raise unknown_name("kind of objective", state["objective"], KINDS)
    if state["objective"] == OWN and not run.objective.is_own:
        run.attempt(run.go_over)
    run.objective.kind = OWN if run.objective.is_own else state["objective"]
    objective, (is_random, episode), (has_moved, is_stale) = run.objective, state["chance"], state["moved"]
    require_count("episode", episode or 0, 0, 2**31)
    objective.is_random, objective.episode, objective.has_moved = bool(is_random), episode, bool(has_moved)
    with within("lineages"):
        _refill(run, state, trees)
    with within("scheduler"):
        _restore_scheduler(run, state)
    with within("library"):
        blocks = [(float(value), tuple(_picked(trees, [place], 1)[0])) for value, place in state["library"]]
        if any(_outputs(block) for _, block in blocks):
            raise NtdeapError("a block has an output node")
    with within("logbook"):
        _check_logbook(state["logbook"])
    require_number("elapsed", state["elapsed"])
    evaluated = state["evaluated"] and list(map(_read_keys, state["evaluated"]))
    own_state = _generator_state(state["random"])
    global_state = None if state["global_random"] is None else _generator_state(state["global_random"])

    _restore_variant(
        evaluator.fitness, state["fitness"], run.attempt(lambda: evaluator.score_all([run.best]))[0]
    )
    toolbox.library.blocks = blocks[: toolbox.library.capacity]
    run.logbook.extend(state["logbook"])
    if evaluated:  # trees that were judged before must not count as new evidence on the objective
        run.objective.memory.reset(*evaluated)
    run.attempt(lambda: _rescore(run))
    if evaluated:
        run.objective.memory.reset(*evaluated)
    run.n_logged = run.objective.n_evaluations = int(sum(row["evals"] for row in run.logbook))
    objective.era -= bool(is_stale)
    objective.is_random |= evaluator.is_random
    toolbox.rng.setstate(own_state)
    if global_state:
        random.setstate(global_state)
    return state["elapsed"]


def _refill(run: Run, state: dict[str, Any], trees: list[NeuralTree]) -> None:
    """Give the lineages and the hall their trees. A breeder that the file does not know starts afresh."""
    evaluator, lineages = run.toolbox.evaluator, {lineage.breeder: lineage for lineage in run.lineages}
    losses = [load_loss("relative"), compressed(1.0)]

    def refilled(stored: dict[str, Any], old: Any) -> Ranking:
        sample = Sample.from_state(evaluator.dataset, stored["sample"], losses)
        with evaluator.serving(sample):
            evaluator.offer(old.archive, _whole_trees(trees, stored["archive"]))
        return Ranking(sample, old.archive)

    if "controllers" in lineages:  # it takes over from a breeder that goes by values alone
        lineages.setdefault("by-value", lineages["controllers"])
    for entry in state["lineages"]:
        stored = fields(entry, _LINEAGE)
        if lineage := lineages.get(stored["breeder"]):
            for name in "epoch", "n_restarts":
                require_count(name, stored[name], 0, 2**53)
                setattr(lineage, name, stored[name])
            lineage.sample, lineage.archive = refilled(stored, lineage)
            lineage.population = _whole_trees(trees, stored["population"])
            lineage.risks = tuple(float(checked(risk, NUMBER, "a risk")) for risk in stored["risks"])
            if isinstance(lineage, TunedLineage) and stored["breeder"] == lineage.breeder:
                lineage.restore(entry)
    rankings = [
        refilled(fields(entry, _RANKING), old)
        for entry, old in zip(state["hall"], run.hall.rankings, strict=False)
    ]
    run.hall.rankings[: len(rankings)] = rankings
    run.lineage, run.fittest = (
        lineages.get(state["last"], run.lineages[-1]),
        _whole_trees(trees, state["fittest"]),
    )
    (run.best,) = _whole_trees(trees, [state["best"]])
    if not any(lineage.population for lineage in run.lineages):
        raise NtdeapError("there is no population")


def _rescore(run: Run) -> None:
    run.assign_fitness(run.fittest)
    for lineage in sorted(run.lineages, key=lambda each: each is run.lineage):
        with run.toolbox.evaluator.serving(lineage):
            run.assign_fitness([*lineage.population, *[run.best] * (lineage is run.lineage)])


def _restore_scheduler(run: Run, state: dict[str, Any]) -> None:
    accounts, progress = fields(state["scheduler"], {"accounts": OBJECT, "progress": NUMBER}).values()
    for name in accounts.keys() & run.scheduler.accounts.keys():
        numbers = fields(accounts[name], dict.fromkeys(asdict(Account()), NUMBER))
        for field, value in numbers.items():
            require_number(field, value, 0)
        run.scheduler.accounts[name] = Account(**numbers)
    require_number("progress", progress, 0)
    require_count("n_exact", state["n_exact"], 0, 2**53)
    run.scheduler.progress, run.n_exact = progress, state["n_exact"]
    run.first_cost = math.inf if state["first_cost"] is None else float(state["first_cost"])


def _whole_trees(trees: list[NeuralTree], places: Any) -> list[NeuralTree]:
    picked = _picked(trees, places, 2 * MOST_INDIVIDUALS)
    if not all(_outputs(tree[:1]) for tree in picked):
        raise NtdeapError("a tree lacks its output node")
    return picked


def _read_keys(text: Any) -> list[bytes]:
    keys = base64.b64decode(checked(text, TEXT, "evaluated"))
    return [keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)]


def _write_node(node: Node) -> list[Any]:
    return (
        ["output", *(getattr(node, name) for name in _OUTPUT)]
        if isinstance(node, Output)
        else node_to_row(node)
    )


def _read_node(entry: Any, run: Run) -> Node:
    toolbox, usual = run.toolbox, run.toolbox.pset.output
    if checked(entry, LIST, "a node")[:1] != ["output"]:
        return node_from_row(entry, toolbox.problem.input_names, toolbox.pset.activations)
    root = Output(usual.names, **fields(dict(zip(_OUTPUT, entry[1:], strict=True)), _OUTPUT))
    if min(root.scales) <= 0:
        raise NtdeapError("an output's scale must be positive")
    return usual if root == usual else root


def _outputs(nodes: Any) -> bool:
    return any(isinstance(node, Output) for node in nodes)


def _picked(items: list[Any], places: Any, most: int) -> list[Any]:
    require_count("a list's length", len(checked(places, LIST, "an entry")), 0, most)
    if not all(type(place) is int and 0 <= place < len(items) for place in places):
        raise NtdeapError(f"a position is not a whole number below {len(items)}")
    return [items[place] for place in places]


def _check_logbook(rows: list[Any]) -> None:
    """The columns that steer a run must be numbers."""
    require_count("its length", len(rows))
    schema = dict.fromkeys(_STEERING, NUMBER) | {"breeds": FLAG}
    for generation, row in enumerate(rows):
        if not all(abs(value) < 1e300 for value in fields(row, schema).values()) or row["gen"] != generation:
            raise NtdeapError(f"row {generation} is out of place or out of range")


def _generator_state(stored: list[Any]) -> tuple[Any, ...]:
    words, spare_gaussian = stored
    state = random.Random.VERSION, tuple(words), checked(spare_gaussian, NUMBER + NULL, "a generator's spare")
    random.Random().setstate(state)
    return state


def _restore_variant(variant: Any, state: dict[str, Any], best: Any) -> None:
    if state:
        trial = copy.copy(variant)  # a state that it cannot work with should fail now, not in the run
        vars(trial).update(copy.deepcopy(state))
        if hasattr(trial, "update"):
            trial.update(best)
        float(trial(best))
        vars(variant).update(state)
