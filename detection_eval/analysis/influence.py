"""Split AP into additive contributions of objects and images.

AP is not a mean over images, and is biased upward on few of them. Its derivative with respect to
the weight of each detection is additive, and has the same expectation in a subset of any size.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.linalg import lsqr

from detection_eval._utils.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    find_run_offsets,
    get_group_indices,
)
from detection_eval.engine.matches import IGNORED, TRUE_POSITIVE
from detection_eval.evaluation.result import Result


class Influence(NamedTuple):
    """Contributions to the sum, over classes, of non-interpolated AP times the object count.

    Both arrays are averaged over the IoU thresholds.
    """

    object_gains: Floats
    """Shape (object_count,): what each object's true positive adds. 0 for a false negative."""
    image_losses: Floats
    """Shape (image_count,): what each image's false positives subtract."""


def compute_influence(result: Result) -> Influence:
    """Compute the gain of each object and the loss of each image from the result's matches."""
    ground_truth, detections, _ = result.evidence
    gains, losses = np.zeros(len(ground_truth)), np.zeros(len(ground_truth.images))
    ranked_rows, class_offsets = result.ranked_rows
    for iou in result.protocol.iou:
        outcome, matched_objects, _ = result.outcomes(iou)
        positions = np.flatnonzero(outcome.take(ranked_rows) != IGNORED)
        rows = ranked_rows.take(positions)
        is_true_positive = outcome.take(rows) == TRUE_POSITIVE
        derivatives = _differentiate_precision_sum(
            is_true_positive, detections.score.take(rows), np.searchsorted(positions, class_offsets)
        )
        gains[matched_objects.take(rows[is_true_positive])] += derivatives[is_true_positive]
        losses -= np.bincount(
            detections.image.take(rows), derivatives * ~is_true_positive, len(losses)
        )
    threshold_count = len(result.protocol.iou)
    return Influence(gains / threshold_count, losses / threshold_count)


def _differentiate_precision_sum(
    is_true_positive: Bools, scores: Floats, class_offsets: Ints
) -> Floats:
    """Differentiate the sum of precision at true positives by each ranked detection's weight.

    Equal scores share one precision under every protocol. Otherwise an attribute that follows the
    order of the input would appear to affect AP.
    """
    if not len(scores):
        return np.zeros(0)
    is_tie_offset = np.zeros(len(scores) + 1, bool)
    is_tie_offset[find_run_offsets(scores)] = is_tie_offset[class_offsets] = True
    tie_offsets = np.flatnonzero(is_tie_offset)
    tie_class_offsets = np.searchsorted(tie_offsets, class_offsets)
    labels = get_group_indices(tie_class_offsets)
    class_starts, class_ends = class_offsets.take(labels), tie_class_offsets.take(labels + 1)
    cumulative = compute_offsets(is_true_positive)
    detection_counts = tie_offsets[1:] - class_starts
    precision = (
        cumulative.take(tie_offsets[1:]) - cumulative.take(class_starts)
    ) / detection_counts
    weights = np.diff(cumulative.take(tie_offsets)) / detection_counts

    def sum_to_class_end(values: Floats) -> Floats:
        prefix_sums = np.append(0.0, np.cumsum(values))
        sums: Floats = prefix_sums.take(class_ends) - prefix_sums[:-1]
        return sums

    # A detection adds to the denominator of every later precision, and a true positive also to
    # the numerator.
    losses, gains = sum_to_class_end(weights * precision), precision + sum_to_class_end(weights)
    ties = get_group_indices(tie_offsets)
    derivatives: Floats = gains.take(ties) * is_true_positive - losses.take(ties)
    return derivatives


def compute_excess_losses(result: Result, image_losses: Floats) -> Floats:
    """Subtract from `image_losses` a linear fit on each image's object counts, in all and by class.

    False positives arise both per image and per object, so the fit also has an intercept.
    """
    ground_truth = result.evidence.truth
    image_count, class_count = len(image_losses), len(result.classes)
    rows = np.concatenate([ground_truth.image, ground_truth.image, np.arange(image_count)])
    shared_columns = np.repeat([class_count, class_count + 1], [len(ground_truth), image_count])
    columns = np.concatenate([ground_truth.label, shared_columns])
    design = csr_array((np.ones(len(rows)), (rows, columns)), (image_count, class_count + 2))
    # A ridge penalty worth one image keeps a rare class from fitting its images exactly.
    coefficients = lsqr(design, image_losses - image_losses.mean(), damp=1)[0]
    excess: Floats = image_losses - image_losses.mean() - design @ coefficients
    return excess
