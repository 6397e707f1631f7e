"""Finding a study by its name, its script or its module."""

import pkgutil
import runpy
import sys
from pathlib import Path

from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.studies.published import STUDIES
from ntdeap.studies.study import Study


def load_study(name: str) -> Study:
    """A built-in study, the one that `script.py` declares, `script.py:variable` or `package.module:variable`.

    Only a file that is named as a Python script is ever run.
    """
    if name in STUDIES:
        return STUDIES[name]
    source, _, variable = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not source:
        if Path(name).suffix:
            raise NtdeapError(f"a study is declared in a Python script that ends in .py, not in {name}")
        raise unknown_name("study", name, STUDIES)
    if source.endswith(".py") and not Path(source).is_file():
        raise NtdeapError(f"there is no script {source}")
    try:
        values = (
            _run_script(Path(source)) if source.endswith(".py") else {variable: pkgutil.resolve_name(name)}
        )
    except (Exception, SystemExit) as error:
        raise NtdeapError(f"cannot load the study {name}: {type(error).__name__}: {error}") from error
    studies = {key: value for key, value in values.items() if isinstance(value, Study)}
    if not studies:
        raise NtdeapError(f"{name} declares no Study")
    if variable and variable not in studies:
        raise unknown_name(f"study of {source}", variable, studies)
    if not variable and len(studies) > 1:
        raise NtdeapError(f"{source} declares several studies; choose one, as in {source}:{min(studies)}")
    return studies[variable or min(studies)]


def _run_script(path: Path) -> dict[str, object]:
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it, which the workers need too
    return runpy.run_path(str(path))
