"""The steps from each version of a checkpoint's state to the next."""

from typing import Any

from ntdeap.files.json_checks import LIST, OBJECT, WHOLE, checked, fields

State = dict[str, Any]


def upgraded_state(state: State, version: int, start: str | None) -> State:
    """Today's form. `start` is the digest of the starting trees that the run is now given."""
    state = state if version > 1 else _from_version_1(state, start)
    return state if version > 2 else _from_version_2(state)


def _from_version_1(state: State, start: str | None) -> State:
    """It had one lineage, and no record of what was evaluated. Its digest rests on that version's scaling."""
    sample: State = {"rows": state.get("rows"), "exact": False, "loss": None, "outliers": [], "power": None}
    lineage = {key: state.get(key) for key in ("population", "archive", "epoch")} | {"sample": sample}
    settings: State = {"fan_in_floor": 1, "exponents": False, "screen_outliers": False}
    settings |= fields(state, {"settings": OBJECT})["settings"]
    settings["start"] = settings.get("start") and (start or "some trees")
    added = {
        "settings": settings,
        "lineages": [lineage],
        "last": 0,
        "own_objective": False,
        "evaluated": None,
    }
    return state | added


def _from_version_2(state: State) -> State:
    """The default's fitness was the error alone, which was given the risk for the error."""
    settings, chosen = fields(state, {"settings": OBJECT, "chosen": LIST}).values()
    is_archive = settings.get("strategy") == "archive"
    if is_archive and settings.get("fitness") == "error-only" and not state.get("own_objective"):
        settings = settings | {"fitness": "description-length"}
        if "fitness_variant" not in chosen:
            settings["fitness_variant"] = "DescriptionLength{}"
    if "islands" in state:
        islands = [
            _with_breeders(checked(one, OBJECT, "an island"), is_archive) for one in _listed(state, "islands")
        ]
        return state | {"settings": settings, "islands": islands}
    return _with_breeders(state, is_archive) | {"settings": settings}


def _with_breeders(run: State, is_archive: bool) -> State:
    """Lineages were known by their places, and the default's hall was the last of them."""
    lineages = [checked(each, OBJECT, "a lineage") for each in _listed(run, "lineages")]
    logbook = [checked(row, OBJECT, "a row of the logbook") for row in _listed(run, "logbook")]
    is_own, (hall, last) = (
        run.get("own_objective"),
        fields(run, {"hall": LIST + WHOLE, "last": WHOLE}).values(),
    )
    names = ["by-value"] if is_own else ["networks", "laws"] if is_archive else ["papers"]
    rankings = [
        {"sample": each.get("sample"), "archive": each.get("archive")} for each in lineages[len(names) :]
    ]
    if not (rankings or is_own):
        rankings = [{"sample": each.get("sample"), "archive": hall} for each in lineages[:1]]
    named = [
        each | {"breeder": name, "n_restarts": each.get("epoch"), "risks": _risks(logbook, name, each)}
        for name, each in zip(names, lineages, strict=False)
    ]
    return run | {
        "lineages": named,
        "last": names[min(max(last, 0), len(names) - 1)],
        "hall": rankings,
        "fittest": hall if is_own else [],
        "objective": "own" if is_own else "built-in",
        "scheduler": {"accounts": {}, "progress": 0.0},
        "first_cost": None,
        "chance": [False, None],
        "moved": [False, False],
        "n_exact": logbook[-1].get("exact", 0) if logbook else 0,
    }


def _risks(logbook: list[State], name: str, lineage: State) -> list[Any]:
    rows = (row for row in logbook if row.get("laws", False) == (name == "laws"))
    return [row.get("risk") for row in rows if row.get("epoch") == lineage.get("epoch")]


def _listed(state: State, key: str) -> list[Any]:
    return fields(state, {key: LIST})[key]
