"""The score curves and per-image counts of a `Result`, and curves for plotting."""

import numpy as np

from detection_eval._utils.arrays import Floats, Ints, compute_offsets, find_run_offsets
from detection_eval.engine.matches import FALSE_POSITIVE, TRUE_POSITIVE
from detection_eval.evaluation.result import Curve, Result
from detection_eval.evaluation.score_curves import (
    ScoreCurve,
    compute_score_curve,
)


def compute_class_curve(result: Result, class_index: int) -> ScoreCurve:
    scores, is_true_positive = result.get_ranked_outcomes(class_index)
    ends = find_run_offsets(scores)[1:]
    tp = compute_offsets(is_true_positive).take(ends)
    return ScoreCurve(scores.take(ends - 1), tp, ends, int(result.scores.objects[0, class_index]))


def compute_overall_curve(result: Result) -> ScoreCurve:
    """Compute the micro-averaged curve, with one threshold for all classes."""
    scores, outcome = result.evidence.detections.score, result.outcomes().outcome
    return compute_score_curve(scores, outcome, int(result.scores.objects[0].sum()))


def find_default_threshold(result: Result) -> float:
    """Return the threshold of the best overall F1, or without true positives one that keeps all."""
    if (best := compute_overall_curve(result).find_best()) is not None:
        return best.threshold
    return float(result.evidence.detections.score.min(initial=0))


def count_outcomes_by_image(result: Result, threshold: float | Floats) -> tuple[Ints, Ints, Ints]:
    """Count each image's TP, FP and FN at a score threshold: one, or one per detection."""
    (ground_truth, detections, matches), outcome = result.evidence, result.outcomes().outcome
    is_retained = detections.score >= threshold
    tp, fp = (
        np.bincount(detections.image[is_retained & (outcome == value)], minlength=result.images)
        for value in (TRUE_POSITIVE, FALSE_POSITIVE)
    )
    object_images = ground_truth.image[matches.is_object_evaluated]
    return tp, fp, np.bincount(object_images, minlength=result.images) - tp


def select_largest(counts: Ints, top: int) -> list[int]:
    """Return the indices of the `top` largest positive counts."""
    order = np.argsort(-counts, kind="stable")[:top]
    return list(map(int, order[counts[order] > 0]))


def find_bin_endpoints(values: Floats, bin_count: int) -> Ints:
    """Return the first and last index in each equal-width bin of the sorted `values`.

    Along recall these are a local maximum and minimum of precision, which preserve a curve's shape.
    """
    if not len(values) or not (span := abs(values[-1] - values[0])) > 0:
        return np.unique([0, len(values) - 1])[: len(values)]
    offsets = find_run_offsets(np.floor((values - values[0]) / span * bin_count))
    return np.union1d(offsets[:-1], offsets[1:] - 1)


def simplify_curve(recall: Floats, precision: Floats, bin_count: int) -> tuple[Floats, Floats]:
    """Reduce a precision-recall curve to about `2 * bin_count` points, starting at recall 0."""
    # Recall is NaN for a class without objects, whose curve becomes empty.
    indices = find_bin_endpoints(recall[~np.isnan(recall)], bin_count)
    recall, precision = recall[indices], precision[indices]
    return np.append(0, recall)[: 2 * len(indices)], np.append(precision[:1], precision)


def interpolate_precision(curve: Curve, recalls: Floats) -> Floats:
    """Return the interpolated precision: the maximum at each of `recalls` or any higher recall."""
    envelope = np.maximum.accumulate(np.append(curve.precision, 0)[::-1])[::-1]
    return envelope.take(np.searchsorted(curve.recall, recalls))
