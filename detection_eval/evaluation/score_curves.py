"""Precision, recall and F1 as functions of the confidence score threshold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import (
    Floats,
    Ints,
    divide_or_nan,
    find_run_offsets,
    freeze_arrays,
)
from detection_eval.engine.matches import IGNORED, TRUE_POSITIVE

from .class_results import compute_rates

# A printed threshold has at least the decimals of the other columns, and at most float64's.
_THRESHOLD_DECIMALS = range(4, 16)


class OperatingPoint(NamedTuple):
    """The metrics of the detections with a score of at least `threshold`.

    Attributes
    ----------
    threshold : float
        The score threshold.
    precision, recall, f1 : float or None
        None if undefined: precision without detections, recall and F1 without objects.
    tp, fp, fn : int
        The numbers of true positives, false positives and false negatives.
    """

    threshold: float
    precision: float | None
    recall: float | None
    f1: float | None
    tp: int
    fp: int
    fn: int


@dataclass(frozen=True, eq=False)
class ScoreCurve:
    """Metrics at each distinct score, so that no threshold separates tied detections.

    Attributes
    ----------
    score : ndarray of shape (point_count,)
        The distinct scores, in descending order.
    tp : ndarray of shape (point_count,)
        The number of true positives with at least that score.
    detection_count : ndarray of shape (point_count,)
        The number of true and false positives with at least that score.
    objects : int
        The number of evaluated objects.
    """

    score: Floats
    tp: Ints
    detection_count: Ints
    objects: int

    def __post_init__(self) -> None:
        freeze_arrays(self)

    @property
    def precision(self) -> Floats:
        """The precision at each score, of shape (point_count,)."""
        return divide_or_nan(self.tp, self.detection_count)

    @property
    def recall(self) -> Floats:
        """The recall at each score, of shape (point_count,). NaN without objects."""
        return divide_or_nan(self.tp, self.objects)

    @property
    def f1(self) -> Floats:
        """The F1 at each score, of shape (point_count,). NaN without objects."""
        totals = self.detection_count + self.objects if self.objects else 0
        return divide_or_nan(2 * self.tp, totals)

    def at(self, score: float) -> OperatingPoint:
        """Return the metrics at a score threshold.

        Parameters
        ----------
        score : float
            The threshold, which is inclusive. It need not be a point of the curve.

        Returns
        -------
        OperatingPoint
        """
        index = np.count_nonzero(self.score >= score) - 1
        tp, count = (
            (int(self.tp[index]), int(self.detection_count[index])) if index >= 0 else (0, 0)
        )
        rates = compute_rates(self.objects, tp, count - tp)
        return OperatingPoint(score, *rates, tp, count - tp, self.objects - tp)

    def find_best(
        self, *, min_precision: float | None = None, min_recall: float | None = None
    ) -> OperatingPoint | None:
        """Find the optimal operating point, as `thresholds` does.

        Parameters
        ----------
        min_precision, min_recall : float, optional
            With only one constraint the other metric is maximized, and otherwise F1.

        Returns
        -------
        OperatingPoint or None
            None if no threshold with a true positive satisfies the constraints.
        """
        precision, recall = self.precision, self.recall
        is_feasible = (self.tp > 0) & (precision >= (min_precision or 0))
        is_feasible &= recall >= (min_recall or 0)
        if not is_feasible.any():
            return None
        if (min_precision is None) == (min_recall is None):
            objective, tie_break = self.f1, precision
        else:
            objective, tie_break = (
                (recall, precision) if min_recall is None else (precision, recall)
            )
        best = np.flatnonzero(is_feasible & (objective == objective[is_feasible].max()))
        return self.at(float(self.score[best[tie_break[best].argmax()]]))

    def simplify(self, threshold: float) -> float:
        """Round `threshold` down to the fewest decimals that select the same detections."""
        return _simplify_threshold(threshold, self.score)


def compute_score_curve(scores: Floats, outcome: Ints, object_count: int) -> ScoreCurve:
    """Compute the micro-averaged curve of the detections with `scores` and `outcome`."""
    evaluated_scores = np.sort(scores[outcome != IGNORED])
    tp_scores = np.sort(scores[outcome == TRUE_POSITIVE])
    offsets = find_run_offsets(evaluated_scores)[-2::-1]
    distinct_scores = evaluated_scores.take(offsets)
    tp = len(tp_scores) - np.searchsorted(tp_scores, distinct_scores)
    return ScoreCurve(distinct_scores, tp, len(evaluated_scores) - offsets, object_count)


def find_best_f1_threshold(scores: Floats, outcome: Ints, object_count: int) -> float | None:
    """Find the simplified threshold of the best micro-averaged F1; None without true positives.

    F1 rises only at a true positive, so the rest of the curve is not computed.
    """
    evaluated_scores = np.sort(scores[outcome != IGNORED])
    tp_scores = np.sort(scores[outcome == TRUE_POSITIVE])
    offsets = find_run_offsets(tp_scores)[-2::-1]
    candidates = tp_scores.take(offsets)
    detection_counts = len(evaluated_scores) - np.searchsorted(evaluated_scores, candidates)
    best = ScoreCurve(
        candidates, len(tp_scores) - offsets, detection_counts, object_count
    ).find_best()
    return None if best is None else _simplify_threshold(best.threshold, evaluated_scores)


def _simplify_threshold(threshold: float, scores: Floats) -> float:
    next_score = scores[scores < threshold].max(initial=-np.inf)
    for decimals in _THRESHOLD_DECIMALS:
        rounded = round(threshold, decimals)
        if rounded > threshold:
            rounded = round(rounded - 10**-decimals, decimals)
        if next_score < rounded <= threshold:
            return rounded
    return threshold
