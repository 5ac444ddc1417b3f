"""Compute the arrays of `COCOeval.eval` from the matches of each group."""

from collections.abc import Sequence

import numpy as np

from detection_eval._utils.arrays import Floats, get_group_indices
from detection_eval._utils.sorting import argsort_descending
from detection_eval.engine.ranking import PairOutcomes, count_by_class
from detection_eval.engine.sampling import RankedDetections, sample_pairs

from .groups import GroupMatches


def accumulate_matches(
    matches: GroupMatches, class_count: int, recalls: Floats, limits: Sequence[int]
) -> dict[str, Floats]:
    """Compute `precision`, `recall` and `scores` at ascending `recalls`, for each of `limits`."""
    bit_layout, (detections, offsets) = matches.bit_layout, matches.detections
    objects, object_offsets = matches.objects
    object_labels = matches.label.repeat(np.diff(object_offsets))
    groups = get_group_indices(offsets)
    labels, ranks = matches.label.take(groups), np.arange(len(groups)) - offsets.take(groups)
    order = argsort_descending(labels, detections.score)
    pairs, pair_offsets = matches.pairs
    rows = offsets[:-1].repeat(np.diff(pair_offsets)) + pairs.detection
    arrays = sample_pairs(
        PairOutcomes(rows, pairs.detection, pairs.word_index, pairs.true_positive, pairs.ignored),
        RankedDetections(labels, detections.score, detections.flags, ranks, order),
        count_by_class(object_labels, objects.flags, bit_layout, class_count),
        bit_layout,
        recalls,
        limits,
    )._asdict()
    if (thresholds := list(matches.threshold_indices)) == list(range(len(bit_layout.protocol.iou))):
        return arrays
    return {key: values[thresholds] for key, values in arrays.items()}
