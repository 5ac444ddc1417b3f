"""Matplotlib plots of evaluation results and analyses.

Each function draws on `ax`, or on a new `Axes` if `ax` is None, and returns it. A new `Axes`
belongs to a `Figure` that is not registered with pyplot, so no display is needed.
"""

from .charts import ap_by_class, comparison, confusion, error_costs, explanation
from .curves import ap_by_iou, pr_curves, schemes, score_curves
from .export import save
from .slices import plot_slices

__all__ = [
    "ap_by_class",
    "ap_by_iou",
    "comparison",
    "confusion",
    "error_costs",
    "explanation",
    "plot_slices",
    "pr_curves",
    "save",
    "schemes",
    "score_curves",
]
