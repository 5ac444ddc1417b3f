"""Analyses of an evaluation. Each reuses the engine and its matches."""

from .comparison import Comparison, Interval, compare, interval
from .dataset_checks import Check, check
from .error_analysis import Errors, errors
from .explanation import Explanation, explain
from .protocol_search import ProtocolSearch
from .regression import Regression, check_regression
from .score_thresholds import Thresholds, thresholds
from .slice_results import Slice, Slices, SliceScores
from .slice_search import find_weak_slices
from .slices import evaluate_slices

__all__ = [
    "Check",
    "Comparison",
    "Errors",
    "Explanation",
    "Interval",
    "ProtocolSearch",
    "Regression",
    "Slice",
    "SliceScores",
    "Slices",
    "Thresholds",
    "check",
    "check_regression",
    "compare",
    "errors",
    "evaluate_slices",
    "explain",
    "find_weak_slices",
    "interval",
    "thresholds",
]
