"""A picture of a forecast."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.dates import ConciseDateFormatter

from ntdeap.export.text import printable
from ntdeap.forecasting.fitted import Fitted, Forecast
from ntdeap.plots.style import BLUE, ORANGE


def plot_forecast(fitted: Fitted, forecast: Forecast, level: float, axes: Any = None) -> Any:
    """The recent history, the forecast and its interval, on one axes for each target."""
    (n_steps, n_targets), (recording,) = forecast.values.shape, forecast.prepared.recordings
    if axes is None:
        figure = plt.figure(figsize=(8, 1.2 + 2.4 * n_targets), layout="constrained")
        axes = figure.subplots(n_targets, sharex=True, squeeze=False)[:, 0]
    shown = min(len(recording.values), max(5 * n_steps, 4 * fitted.season, 100))
    times = recording.times(len(recording.values) - shown, shown).append(recording.next_times(n_steps))
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    times = times.total_seconds() if isinstance(times, pd.TimedeltaIndex) else times
    (low, high), band = fitted.interval(forecast, level), f"{100 * level:g}% interval"
    for k, (ax, name) in enumerate(zip(axes, fitted.targets, strict=True)):
        past, ahead = recording.values[-shown:, k], times[shown - 1 :]
        ax.plot(times[:shown], past, color=BLUE, linewidth=1, label="history")
        middle, lower, upper = ([past[-1], *y[:, k]] for y in (forecast.values, low, high))
        ax.plot(ahead, middle, color=ORANGE, linewidth=1.5, label="forecast")
        ax.fill_between(ahead, lower, upper, color=ORANGE, alpha=0.2, lw=0, label=band)
        ax.set_ylabel(printable(name), parse_math=False)
        ax.grid(alpha=0.25)
    if isinstance(times, pd.DatetimeIndex):
        dates = axes[-1].xaxis
        dates.set_major_formatter(ConciseDateFormatter(dates.get_major_locator(), tz=times.tz))
    axes[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    axes[-1].set_xlabel(printable(str(times.name or "time")), parse_math=False)
    return axes[0].figure
