"""The steps from each version of a checkpoint's state to the next."""

from typing import Any

State = dict[str, Any]


def upgraded_state(state: State, version: int, start: str | None) -> State:
    """Today's form. `start` is the digest of the starting trees that the run is now given."""
    state = state if version > 1 else _from_version_1(state, start)
    return state if version > 2 else _from_version_2(state)


def _from_version_1(state: State, start: str | None) -> State:
    """It had one lineage, and no record of what was evaluated. Its digest rests on that version's scaling."""
    sample: State = {"rows": state["rows"], "exact": False, "loss": None, "outliers": [], "power": None}
    lineage = {key: state[key] for key in ("population", "archive", "epoch")} | {"sample": sample}
    settings = {"fan_in_floor": 1, "exponents": False, "screen_outliers": False} | state["settings"]
    settings["start"] = settings.get("start") and (start or "some trees")
    return state | {"settings": settings, "lineages": [lineage], "last": 0, "evaluated": None}


def _from_version_2(state: State) -> State:
    """The default's fitness was the error alone, which was given the risk for the error."""
    settings = state["settings"]
    is_archive = settings["strategy"] == "archive"
    if is_archive and settings["fitness"] == "error-only" and not state.get("own_objective"):
        settings["fitness"] = "description-length"
        if "fitness_variant" not in state["chosen"]:
            settings["fitness_variant"] = "DescriptionLength{}"
    if "islands" in state:
        return state | {"islands": [_with_breeders(island, is_archive) for island in state["islands"]]}
    return _with_breeders(state, is_archive)


def _with_breeders(run: State, is_archive: bool) -> State:
    """Lineages were known by their places, and the default's hall was the last of them."""
    lineages, logbook, is_own = run["lineages"], run["logbook"], run.get("own_objective")
    names = ["by-value"] if is_own else ["networks", "laws"] if is_archive else ["papers"]
    for name, lineage in zip(names, lineages, strict=False):
        rows = (row for row in logbook if row.get("laws", False) == (name == "laws"))
        risks = [row["risk"] for row in rows if row["epoch"] == lineage["epoch"]]
        lineage |= {"breeder": name, "n_restarts": lineage["epoch"], "risks": risks}
    return run | {
        "lineages": lineages[: len(names)],
        "last": names[min(run["last"], len(names) - 1)],
        "hall": lineages[len(names) :] or ([] if is_own else [lineages[0] | {"archive": run["hall"]}]),
        "fittest": run["hall"] if is_own else [],
        "objective": "own" if is_own else "built-in",
        "scheduler": {"accounts": {}, "progress": 0.0},
        "first_cost": None,
        "chance": [False, None],
        "moved": [False, False],
        "n_exact": logbook[-1].get("exact", 0),
    }
