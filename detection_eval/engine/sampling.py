"""Sample the precision-recall curves on a recall grid, as the arrays of pycocotools' `eval`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Array, Floats, Ints, compute_offsets, find_run_offsets
from detection_eval._utils.sorting import (
    argsort_descending,
    argsort_stable,
    compute_indices_within_groups,
)
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.protocol.definition import Protocol
from detection_eval.protocol.fields import NO_LIMIT

from .average_precision import Curves, compute_recall_points
from .bitmasks import BitLayout
from .matches import Matches
from .ranking import PairOutcomes, Ranking, count_by_class, rank_detections, sort_detections

UNDEFINED = -1
"""pycocotools' value for a class without objects."""


class SampledCurves(NamedTuple):
    """Arrays whose last axes are class, size range and detection limit."""

    precision: Floats
    """Shape (thresholds, recalls, classes, ranges, limits): the interpolated precision."""
    recall: Floats
    """Shape (thresholds, classes, ranges, limits): the final recall."""
    scores: Floats
    """The shape of `precision`: the score at which each recall is reached, or 0."""


class RankedDetections(NamedTuple):
    """The columns of the detections that sampling reads."""

    label: Ints
    score: Floats
    flags: Array
    rank_in_group: Ints
    order: Ints
    """The rows by class, then by descending score."""


def sample_matches(
    ground_truth: GroundTruth, detections: Detections, matches: Matches, protocol: Protocol
) -> SampledCurves:
    """Sample aligned tables at the recalls of the protocol's grid scheme, with per-class limits."""
    bit_layout, class_count = BitLayout(protocol), len(ground_truth.classes)
    group_ids = np.multiply(detections.image, class_count, dtype=np.int64) + detections.label
    rows, ranks = (
        argsort_descending(group_ids, detections.score),
        np.empty(len(group_ids), np.int64),
    )
    ranks[rows] = compute_indices_within_groups(find_run_offsets(group_ids.take(rows)))
    order = sort_detections(detections, protocol.ties)
    return sample_pairs(
        PairOutcomes._make(getattr(matches.pairs, name) for name in PairOutcomes._fields),
        RankedDetections(detections.label, detections.score, matches.detection_flags, ranks, order),
        count_by_class(ground_truth.label, matches.object_flags, bit_layout, class_count),
        bit_layout,
        compute_recall_points(protocol.scheme, protocol.grid),
        protocol.max_detections or (NO_LIMIT,),
    )


def sample_pairs(
    pairs: PairOutcomes,
    detections: RankedDetections,
    object_counts: Ints,
    bit_layout: BitLayout,
    recalls: Floats,
    limits: Sequence[int],
) -> SampledCurves:
    """Sample the curves at ascending `recalls`, for each of the positive detection `limits`."""
    labels, detection_scores, flags, ranks, order = detections
    class_count = object_counts.shape[1]
    # With the pairs in ranked order, their indices are also those of a `Ranking`.
    positions = np.empty(len(order), np.int64)
    positions[order] = np.arange(len(order))
    pair_order = argsort_stable(positions.take(pairs.detection))
    pair_ranks = pairs.rank_in_group.take(pair_order)

    shape = bit_layout.range_count, len(limits), len(bit_layout.protocol.iou), class_count
    precision, scores = np.empty((2, *shape, len(recalls)))
    recall = np.empty(shape)
    for index, limit in enumerate(limits):
        keep = pair_order.compress(pair_ranks < limit)
        limited = PairOutcomes._make(column.take(keep) for column in pairs)
        limited_flags = flags * (ranks < limit)
        ranking = rank_detections(
            limited, limited_flags, labels, detection_scores, order, object_counts, bit_layout
        )
        pair_scores = detection_scores.take(limited.detection)
        for size_range in range(bit_layout.range_count):
            key = size_range, index
            precision[key], scores[key], recall[key] = _sample_curves(
                ranking, bit_layout, size_range, pair_scores, recalls
            )
    # A recall of 0 is reached at the first detection, even if that is no true positive.
    offsets = np.searchsorted(labels, np.arange(class_count + 1, dtype=labels.dtype), sorter=order)
    top_scores, detected = np.zeros(class_count), np.flatnonzero(np.diff(offsets))
    top_scores[detected] = detection_scores.take(order.take(offsets.take(detected)))
    scores[..., recalls <= 0] = top_scores[:, None]
    ranges, classes = np.nonzero(object_counts == 0)
    for values in (precision, scores, recall):
        values[ranges, :, :, classes] = UNDEFINED
    return SampledCurves(
        precision.transpose(2, 4, 3, 0, 1).copy(),
        recall.transpose(2, 3, 0, 1).copy(),
        scores.transpose(2, 4, 3, 0, 1).copy(),
    )


def _sample_curves(
    ranking: Ranking, bit_layout: BitLayout, size_range: int, pair_scores: Floats, recalls: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return precision and score in shape (thresholds, classes, recalls), and the final recall."""
    precision_parts, score_parts, totals = [], [], []
    shift = size_range * bit_layout.thresholds_per_word
    for threshold_index, counts in enumerate(ranking.accumulate_counts(bit_layout, size_range)):
        word_index, bit = bit_layout.locate_bit(threshold_index)
        is_true_positive = ranking.true_positive & np.uint64(1 << (shift + bit)) != 0
        # pycocotools adds this epsilon, so that one true positive has a precision just below 1.
        precision_parts.append(counts.true_positives / (counts.detections + np.spacing(1)))
        score_parts.append(
            pair_scores.compress(is_true_positive & (ranking.word_index == word_index))
        )
        totals.append(counts.total_true_positives)
    lengths, objects = np.array(totals), ranking.objects[size_range]
    offsets = compute_offsets(lengths.ravel())
    # The final 0 keeps the end of the last curve a valid index.
    precision, scores = (np.concatenate([*parts, [0]]) for parts in (precision_parts, score_parts))
    curves = Curves(precision, offsets, objects, np.zeros(lengths.shape))
    # The extra sample, beyond a recall of 1, ends each curve's last segment.
    points = curves.count_points_below(np.append(np.minimum(recalls, 2), 2), objects)
    is_reached = points[:, :-1] < lengths[..., None]
    indices: Ints = np.minimum(points, lengths[..., None])
    indices += offsets[:-1].reshape(*lengths.shape, 1)
    # Non-negative floats have the order of their bit patterns, and integers compare faster.
    maxima = np.maximum.reduceat(precision.view(np.int64), indices.ravel()).reshape(indices.shape)
    reached_maxima: Ints = maxima[..., :-1] * is_reached
    envelope = np.maximum.accumulate(reached_maxima[..., ::-1], axis=2)[..., ::-1]
    sampled_scores = np.where(is_reached, scores.take(indices[..., :-1]), 0)
    return envelope.view(np.float64), sampled_scores, lengths / np.maximum(objects, 1)
