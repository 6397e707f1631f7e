"""A study's pictures, as PNG: a row of panels for each problem, and a column for each measure."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pandas import DataFrame, MultiIndex

from ntdeap.core.score import WORST
from ntdeap.studies.methods import AXES

MOST_COLUMNS = 3
LOG_SPAN = 20  # an axis is logarithmic where its values span more than this factor


def draw_scores(table: DataFrame, measures: Sequence[str]) -> bytes:
    """Each run as a dot, and each method's median as a bar."""
    everyone = list(table["method"].unique())
    figure, panels = _panels(table, measures, 1.1 + 0.3 * len(everyone), sharey="row")
    for runs, measure, ax in panels:
        methods = list(runs["method"].unique())
        for place, method in enumerate(methods):
            values = runs.loc[runs["method"] == method, measure].dropna().to_numpy()
            offsets = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            colour = f"C{everyone.index(method)}"
            ax.plot(_drawable(values), place + offsets, "o", color=colour, alpha=0.6, markersize=4)
            if len(values):
                ax.plot(_drawable(np.median(values)), place, "k|", markersize=16, markeredgewidth=1.5)
        ax.set_yticks(range(len(methods)), map(_literal, methods))
        ax.set(xlabel=measure, xscale=_scale(runs[measure]), ylim=(len(methods) - 0.5, -0.5))
        if ax.get_xscale() == "linear":
            ax.locator_params(axis="x", nbins=4)
    return _png(figure)


def draw_curves(curves: DataFrame, axis: str, measures: Sequence[str], methods: Sequence[str]) -> bytes:
    """Each method's median over its runs, in a band of their middle half and a paler one of all of them."""
    figure, panels = _panels(curves, measures, 2.9)
    lines = {}
    for runs, measure, ax in panels:
        medians: list[float] = []
        for place, method in enumerate(methods):
            own = runs[runs["method"] == method]
            own = held_to_the_end(own, axis) if axis in AXES else own
            values = own.assign(value=_drawable(own[measure])).dropna(subset="value").groupby(axis)["value"]
            if values.ngroups:
                median, colour = values.median(), f"C{place}"
                for share, alpha in (0, 0.07), (0.25, 0.2):
                    band = values.quantile(share), values.quantile(1 - share)
                    ax.fill_between(median.index, *band, color=colour, alpha=alpha, linewidth=0)
                (lines[_literal(method)],) = ax.plot(median.index, median, color=colour, linewidth=1.4)
                medians += list(median)
        ax.set(xlabel=axis, ylabel=measure, yscale=_scale(medians))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=min(len(measures) + 1, 4))
    return _png(figure)


def held_to_the_end(runs: DataFrame, axis: str = "generation") -> DataFrame:
    """A run keeps its last values until it has new ones; otherwise the median would jump as runs drop out."""
    grid = MultiIndex.from_product([np.unique(runs[key]) for key in ("seed", axis)], names=["seed", axis])
    return runs.groupby(grid.names).last().reindex(grid).groupby("seed").ffill().reset_index()


def _panels(
    table: DataFrame, measures: Sequence[str], height: float, **sharing: Any
) -> tuple[Figure, list[tuple[DataFrame, str, Axes]]]:
    problems = table.groupby("problem", sort=False)
    n_rows = -(-len(measures) // MOST_COLUMNS)
    n_columns = -(-len(measures) // n_rows)
    figure = Figure((1.5 + 3.3 * n_columns, 0.4 + height * n_rows * problems.ngroups), layout="constrained")
    parts, panels = figure.subfigures(problems.ngroups, squeeze=False).flat, []
    for part, (label, runs) in zip(parts, problems, strict=True):
        part.suptitle(_literal(str(label)))
        axes = list(part.subplots(n_rows, n_columns, squeeze=False, **sharing).flat)
        for ax in axes[len(measures) :]:
            ax.remove()
        for measure, ax in zip(measures, axes, strict=False):
            ax.grid(alpha=0.25)
            panels.append((runs, measure, ax))
    return figure, panels


def _drawable(values: Any) -> Any:
    return np.where(np.abs(values) < WORST, values, np.nan)


def _scale(values: Any) -> str:
    known = np.asarray(values)[np.abs(values) < WORST]
    return "log" if len(known) and 0 < LOG_SPAN * known.min() < known.max() else "linear"


def _literal(label: str) -> str:
    return label.replace("$", r"\$")


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
