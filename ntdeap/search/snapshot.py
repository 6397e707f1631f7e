"""A run between two generations as JSON values, and back. Errors and risks are recomputed, never stored."""

import base64
import copy
import json
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from ntdeap.breeders.controllers import TunedLineage
from ntdeap.core.registry import load_loss
from ntdeap.core.score import WORST
from ntdeap.engine.memory import KEY_BYTES
from ntdeap.engine.objective import KINDS, OWN
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError, require_count, require_number, unknown_name
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked, fields
from ntdeap.laws.styles import compressed
from ntdeap.model.stored_nodes import node_from_row, node_to_row
from ntdeap.search.hall import Ranking
from ntdeap.search.presets import MOST_INDIVIDUALS, MOST_NODES
from ntdeap.search.run import Run
from ntdeap.search.scheduler import Account
from ntdeap.trees import NeuralTree, Node, Output, fold

State = dict[str, Any]
_STATE = {"nodes": LIST, "trees": LIST, "lineages": LIST, "last": TEXT, "best": WHOLE, "hall": LIST}
_STATE |= {"fittest": LIST, "scheduler": OBJECT, "first_cost": NUMBER + NULL, "n_exact": WHOLE}
_STATE |= {"library": LIST, "fitness": OBJECT, "random": LIST, "objective": TEXT, "chance": LIST}
_STATE |= {"moved": LIST, "evaluated": LIST + NULL, "logbook": LIST}
_STEERING = ["gen", "evals", "min", "mean", "max", "variance", "error", "n_weights", "mean_weights"]
_STEERING += ["risk", "least_risk", "rows", "epoch"]
_OUTPUT = {"centres": LIST, "scales": LIST, "arity": WHOLE}


def snapshot(run: Run) -> Callable[[], State]:
    """Cheap to take, as nodes are immutable. Only one that gets written is called, for its JSON values."""
    toolbox, objective, n_generations = run.toolbox, run.objective, len(run.logbook)
    evaluated = list(objective.memory.young), objective.memory.old
    trees: dict[int, tuple[int, tuple[Node, ...]]] = {}  # the place and the nodes of each, by its id

    def placed(group: Sequence[Any]) -> list[int]:
        return [trees.setdefault(id(tree), (len(trees), tuple(tree)))[0] for tree in group]

    def ranking(ranked: Any) -> State:
        return {"archive": placed(ranked.archive.trees()), "sample": ranked.sample.state()}

    state = {
        "lineages": [
            {name: getattr(lineage, name) for name in ("breeder", "epoch", "n_restarts")}
            | {"population": placed(lineage.population), "risks": [min(r, WORST) for r in lineage.risks]}
            | ranking(lineage)
            | (lineage.stored() if isinstance(lineage, TunedLineage) else {})
            for lineage in run.lineages
        ],
        "last": run.lineage.breeder,
        "best": placed([run.best])[0],
        "hall": list(map(ranking, run.hall.rankings)),
        "fittest": placed(run.fittest),
        "scheduler": asdict(run.scheduler),
        "first_cost": run.first_cost if run.first_cost < math.inf else None,
        "n_exact": run.n_exact,
        "library": [(fitness, *placed([block])) for fitness, block in toolbox.library.blocks],
        "fitness": variant_state(toolbox.evaluator.fitness),
        "random": toolbox.rng.getstate()[1:],
        "objective": objective.kind,
        "chance": [objective.is_random, objective.episode],
        "moved": [objective.has_moved, objective.is_stale],
    }

    def values() -> State:
        nodes = {id(node): node for _, tree in trees.values() for node in tree}  # relatives share many
        places = {key: place for place, key in enumerate(nodes)}
        return state | {
            "nodes": list(map(_write_node, nodes.values())),
            "trees": [[places[id(node)] for node in tree] for _, tree in trees.values()],
            "evaluated": [base64.b64encode(b"".join(keys)).decode() for keys in evaluated],
            "logbook": run.logbook[:n_generations],
        }

    return values


def variant_state(variant: Any) -> dict[str, Any]:
    """A copy of a fitness variant's attributes, if JSON can hold them."""
    state = {}
    for name, value in getattr(variant, "__dict__", {}).items():
        try:
            state[name] = json.loads(json.dumps(value))
            if state[name] != value and repr(state[name]) != repr(value):  # NaN is unequal to itself
                raise ValueError("it would come back changed")
        except (TypeError, ValueError) as error:
            raise NtdeapError(f"the fitness variant's attribute {name!r} is no JSON value: {error}") from None
    return state


def restore(run: Run, values: Any) -> None:
    """Every node and tree is checked before a kernel sees it."""
    toolbox, evaluator, objective = run.toolbox, run.toolbox.evaluator, run.objective
    state = fields(values, _STATE)
    nodes = [_read_node(entry, run) for entry in state["nodes"]]
    trees = [NeuralTree(_picked(nodes, places, MOST_NODES + 1)) for places in state["trees"]]
    for tree in trees:
        fold(tree, lambda node, children: None)
        if _outputs(tree[1:]):
            raise NtdeapError("an output node stands below the root")
    if state["objective"] not in KINDS:
        raise unknown_name("kind of objective", state["objective"], KINDS)
    if state["objective"] == OWN and not objective.is_own:
        run.attempt(run.go_over)
    objective.kind = OWN if objective.is_own else state["objective"]
    (is_random, objective.episode), (has_moved, is_stale) = state["chance"], state["moved"]
    require_count("episode", objective.episode or 0, 0, 2**31)
    objective.is_random, objective.has_moved = bool(is_random), bool(has_moved)
    _refill(run, state, trees)
    _restore_course(run, state)
    blocks = [(float(value), tuple(_picked(trees, [place], 1)[0])) for value, place in state["library"]]
    if any(_outputs(block) for _, block in blocks):
        raise NtdeapError("a block has an output node")
    toolbox.library.blocks = blocks[: toolbox.library.capacity]
    _restore_variant(run, state["fitness"])

    evaluated = list(map(_read_keys, state["evaluated"] or ()))
    if evaluated:  # trees that were judged before must not count as new evidence on the objective
        objective.memory.reset(*evaluated)
    run.attempt(lambda: _rescore(run))
    if evaluated:
        objective.memory.reset(*evaluated)
    run.n_logged = objective.n_evaluations = int(sum(row["evals"] for row in run.logbook))
    objective.era -= bool(is_stale)
    objective.is_random |= evaluator.is_random
    toolbox.rng.setstate(generator_state(state["random"]))


def _refill(run: Run, state: State, trees: list[NeuralTree]) -> None:
    """Give the lineages and the hall their trees. A breeder that the file does not know starts afresh."""
    evaluator, lineages = run.toolbox.evaluator, {lineage.breeder: lineage for lineage in run.lineages}

    def refilled(stored: State, old: Any) -> Ranking:
        losses = load_loss("relative"), compressed(1.0)
        sample = Sample.from_state(evaluator.dataset, stored["sample"], losses)
        with evaluator.serving(sample):
            evaluator.offer(old.archive, _whole_trees(trees, stored["archive"]))
        return Ranking(sample, old.archive)

    if "controllers" in lineages:  # it takes over from a breeder that goes by values alone
        lineages.setdefault("by-value", lineages["controllers"])
    for stored in state["lineages"]:
        if lineage := lineages.get(stored["breeder"]):
            lineage.epoch, lineage.n_restarts = _count(stored, "epoch"), _count(stored, "n_restarts")
            lineage.sample, lineage.archive = refilled(stored, lineage)
            lineage.population = _whole_trees(trees, stored["population"])
            lineage.risks = tuple(map(float, stored["risks"]))
            if isinstance(lineage, TunedLineage) and stored["breeder"] == lineage.breeder:
                lineage.restore(stored)
    rankings = list(map(refilled, state["hall"], run.hall.rankings))
    run.hall.rankings[: len(rankings)] = rankings
    run.lineage = lineages.get(state["last"], run.lineages[-1])
    run.best, *run.fittest = _whole_trees(trees, [state["best"], *state["fittest"]])
    if not any(lineage.population for lineage in run.lineages):
        raise NtdeapError("there is no population")


def _restore_course(run: Run, state: State) -> None:
    """The numbers that steer a run: its scheduler's, and its log."""
    accounts, progress = fields(state["scheduler"], {"accounts": OBJECT, "progress": NUMBER}).values()
    for name in accounts.keys() & run.scheduler.accounts.keys():
        numbers = fields(accounts[name], dict.fromkeys(asdict(Account()), NUMBER))
        for field, value in numbers.items():
            require_number(field, value, 0)
        run.scheduler.accounts[name] = Account(**numbers)
    require_number("progress", progress, 0)
    run.scheduler.progress, run.n_exact = progress, _count(state, "n_exact")
    run.first_cost = math.inf if state["first_cost"] is None else float(state["first_cost"])
    require_count("the log's length", len(state["logbook"]))
    for generation, row in enumerate(state["logbook"]):
        numbers = fields(row, dict.fromkeys(_STEERING, NUMBER) | {"breeds": FLAG})
        if not all(abs(value) < 1e300 for value in numbers.values()) or row["gen"] != generation:
            raise NtdeapError(f"row {generation} of the log is out of place or out of range")
    run.logbook.extend(state["logbook"])


def _restore_variant(run: Run, state: State) -> None:
    evaluator = run.toolbox.evaluator
    (best,) = run.attempt(lambda: evaluator.score_all([run.best]))
    if state:
        trial = copy.copy(evaluator.fitness)  # a state that it cannot work with should fail now, not later
        vars(trial).update(copy.deepcopy(state))
        if hasattr(trial, "update"):
            trial.update(best)
        float(trial(best))
        vars(evaluator.fitness).update(state)


def _rescore(run: Run) -> None:
    run.assign_fitness(run.fittest)
    for lineage in sorted(run.lineages, key=lambda each: each is run.lineage):
        with run.toolbox.evaluator.serving(lineage):
            run.assign_fitness([*lineage.population, *[run.best] * (lineage is run.lineage)])


def _count(stored: State, name: str) -> int:
    require_count(name, stored[name], 0, 2**53)
    return stored[name]


def _whole_trees(trees: list[NeuralTree], places: Any) -> list[NeuralTree]:
    picked = _picked(trees, places, 2 * MOST_INDIVIDUALS)
    if not all(_outputs(tree[:1]) for tree in picked):
        raise NtdeapError("a tree lacks its output node")
    return picked


def _read_keys(text: Any) -> list[bytes]:
    keys = base64.b64decode(checked(text, TEXT, "evaluated"))
    return [keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)]


def _write_node(node: Node) -> list[Any]:
    if isinstance(node, Output):
        return ["output", node.centres, node.scales, node.arity]
    return node_to_row(node)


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


def generator_state(stored: list[Any]) -> tuple[Any, ...]:
    words, spare_gaussian = stored
    return random.Random.VERSION, tuple(words), checked(spare_gaussian, NUMBER + NULL, "a generator's spare")
