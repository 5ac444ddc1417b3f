"""Object-detection evaluation: the reference's number, from the files you already have."""

from ._version import __version__ as __version__
from .api import evaluate
from .data.tables import Detections, GroundTruth
from .engine.average_precision import average_precision
from .evaluation.result import Result
from .exceptions import InputError
from .formats.reading import read_detections, read_ground_truth
from .protocol.definition import Protocol
lazy from .analysis import (
    check,
    check_regression,
    compare,
    errors,
    evaluate_slices,
    explain,
    find_weak_slices,
    interval,
    thresholds,
)
lazy from .conversion import convert
lazy from .reporting import report
lazy from .runs import run
lazy from .training import Evaluator

__all__ = [
    "Detections",
    "Evaluator",
    "GroundTruth",
    "InputError",
    "Protocol",
    "Result",
    "average_precision",
    "check",
    "check_regression",
    "compare",
    "convert",
    "errors",
    "evaluate",
    "evaluate_slices",
    "explain",
    "find_weak_slices",
    "interval",
    "read_detections",
    "read_ground_truth",
    "report",
    "run",
    "thresholds",
]
