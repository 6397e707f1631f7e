"""Pictures of a model and of the run that found it. Each `plot_` function returns its Matplotlib figure."""

from ntdeap.plots.charts import plot_front, plot_run
from ntdeap.plots.effects import effect, importance, plot_effects, plot_importance
from ntdeap.plots.predictions import plot_fit, plot_predictions, plot_residuals
from ntdeap.plots.tree_drawing import plot_tree

__all__ = [
    "effect",
    "importance",
    "plot_effects",
    "plot_fit",
    "plot_front",
    "plot_importance",
    "plot_predictions",
    "plot_residuals",
    "plot_run",
    "plot_tree",
]
