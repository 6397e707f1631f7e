"""Pictures of a run and of its front."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ntdeap.core.loss import Loss
from ntdeap.core.score import WORST
from ntdeap.errors import NtdeapError, count_of
from ntdeap.plots.style import BLUE, GREY, ORANGE, new_axes


def plot_front(run: Any, ax: Axes | None = None) -> Any:
    """Training error and leave-one-out error against size.

    Args:
        run: A `Result`, a fitted estimator, or a model that carries its run.
        ax: Axes to draw on.

    Example:
        >>> result = ntdeap.evolve(ntdeap.make_toolbox(ntdeap.load_problem("planets"), seed=0), generations=3)
        >>> figure = ntdeap.plots.plot_front(result)
    """
    front, ax = _record(run, "front"), ax or new_axes()
    sizes, errors = [member.n_weights for member in front], [member.error for member in front]
    ax.plot(sizes, errors, "o-", drawstyle="steps-post", color=BLUE, markersize=4, linewidth=1)
    for member in (member for member in front if member.chosen):
        label = f"chosen: {count_of(member.n_weights, 'weight')}"
        ax.plot(member.n_weights, member.error, "*", color=ORANGE, markersize=15, label=label)
    if expected := [(m.n_weights, m.expected_error) for m in front if m.expected_error is not None]:
        ax.plot(*zip(*expected, strict=True), "x", color=GREY, label="leave-one-out")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper right")
    ax.set(title="The best model of each size", xlabel="weights")
    _error_axis(ax, errors, front[0].model.loss)
    return ax.figure


def plot_run(run: Any, axes: Sequence[Axes] | None = None) -> Any:
    """Error and size by generation.

    Args:
        run: A `Result`, a fitted estimator, or a model that carries its run.
        axes: Two axes to draw on.

    Example:
        >>> result = ntdeap.evolve(ntdeap.make_toolbox(ntdeap.load_problem("planets"), seed=0), generations=3)
        >>> figure = ntdeap.plots.plot_run(result)
    """
    run = getattr(run, "model_", run)
    log = _record(run, "logbook")
    try:
        rows = [(row["gen"], row["error"], row["n_weights"], row["mean_weights"]) for row in log]
        generation, error, size, mean_size = np.array(rows, float).T
    except (KeyError, TypeError, ValueError) as fault:
        raise NtdeapError(f"the run's log lacks a column of numbers: {fault}") from None
    if axes is None:
        axes = plt.subplots(2, sharex=True, figsize=(6.4, 5.6), layout="constrained")[1]
    upper, lower = axes
    style: dict[str, Any] = {"marker": "o" if len(log) < 20 else None, "markersize": 3}
    error[error >= WORST] = np.nan
    upper.plot(generation, error, color=BLUE, **style)
    upper.set_title("The fittest tree of each generation")
    _error_axis(upper, error, getattr(run, "model", run).loss)
    lower.plot(generation, size, color=BLUE, label="fittest tree", **style)
    lower.plot(generation, mean_size, "--", color=GREY, label="population mean", **style)
    lower.set(xlabel="generation", ylabel="weights", ylim=(0, None))
    lower.grid(alpha=0.25)
    lower.legend()
    return upper.figure


def _record(run: Any, part: str) -> Any:
    if not (found := getattr(getattr(run, "model_", run), part, None)):
        raise NtdeapError(f"there is no {part} to draw; give a result, or a model saved with its run")
    return found


def _error_axis(ax: Axes, errors: ArrayLike, loss: Loss) -> None:
    """Logarithmic where the errors span more than a decade, with room for an exact fit at 0."""
    values = np.asarray(errors)
    positive = values[values > 0]
    if len(positive) and positive.max() > 10 * positive.min():
        if (values == 0).any():
            ax.set_yscale("symlog", linthresh=positive.min())
        else:
            ax.set_yscale("log")
    ax.set_ylabel(f"training {loss.label}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(alpha=0.25)
