"""A picture of runs beside the paths that equations give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.equations.model import RateModel
from ntdeap.equations.runs import MeasuredRun
from ntdeap.plots.style import MOST_DOTS, label, new_panels

MOST_RUNS = 10
POINTS = 2000  # of a path


def plot_runs(rates: RateModel, runs: Sequence[MeasuredRun]) -> Any:
    """Each variable against time, and the plane of the first two states, or of the only one and its rate."""
    names, n_states = rates.columns.variables, len(rates.states)
    *panels, plane = new_panels(len(names) + 1)
    for k, run in enumerate(runs[:MOST_RUNS]):
        times = np.linspace(run.times[0], run.times[-1], POINTS)
        path, shown = rates.follow(run, times), run.part(slice(None, None, 1 + len(run.times) // MOST_DOTS))
        dots: dict[str, Any] = {"color": f"C{k}", "marker": ".", "ls": "", "alpha": 0.5}
        dots["markersize"] = 8 if len(run.times) < 60 else 2
        for ax, values, line in zip(panels, shown.values.T, path.T, strict=False):
            ax.plot(shown.times, values, **dots)
            ax.plot(times, line, color=f"C{k}", linewidth=1)
        rows = np.hstack([path, run.inputs_at(times)])
        upwards = path[:, 1] if n_states > 1 else rates.function(*rows.T)
        plane.plot(path[:, 0], upwards, color=f"C{k}", linewidth=1)
        if len(names) > 1:
            plane.plot(*shown.values.T[:2], **dots)
    axes = [(rates.columns.time, name) for name in names] + [(*rates.states, *rates.model.output_names)[:2]]
    for ax, (across, up) in zip([*panels, plane], axes, strict=True):
        ax.set_xlabel(label(across), parse_math=False)
        ax.set_ylabel(label(up), parse_math=False)
    plane.figure.suptitle("Measurements, and free paths from each run's start", fontsize="medium")
    return plane.figure
