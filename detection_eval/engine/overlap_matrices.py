"""The overlap of every detection with every object of its image and class."""

import numpy as np

from detection_eval._utils.arrays import Floats, Ints, compute_offsets, find_run_offsets
from detection_eval._utils.sorting import (
    argsort_descending,
    argsort_stable,
    compute_indices_within_groups,
)
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.protocol.definition import Protocol
from detection_eval.protocol.fields import NO_LIMIT

from .candidates import GroupedRows, create_geometry, find_candidate_pairs

# The search needs a positive bound. Overlaps below this one, the rounding error of 1, are 0.
_MIN_OVERLAP = float(np.finfo(np.float64).eps)


def compute_overlap_matrices(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> dict[tuple[int, int], Floats]:
    """Compute pycocotools' `ious` for aligned tables, by image index and class index.

    A matrix has a row per detection, by descending score up to the largest `max_detections`, and
    a column per object in table order. Groups without detections or without objects are absent.
    """
    class_count = len(ground_truth.classes)
    object_groups, detection_groups = (
        np.multiply(table.image, class_count, dtype=np.int64) + table.label
        for table in (ground_truth, detections)
    )
    object_rows = argsort_stable(object_groups)
    object_groups = object_groups.take(object_rows)
    rows = argsort_descending(detection_groups, detections.score)
    ranks = compute_indices_within_groups(find_run_offsets(detection_groups.take(rows)))
    rows = rows.compress(ranks < max(protocol.max_detections, default=NO_LIMIT))
    ranked = GroupedRows(rows, detection_groups.take(rows))
    # The matrices are consecutive in one array, in which each detection has a range.
    first_objects = np.searchsorted(object_groups, ranked.group_ids)
    widths: Ints = np.searchsorted(object_groups, ranked.group_ids, "right") - first_objects
    offsets = compute_offsets(widths)
    overlaps = np.zeros(offsets[-1])
    geometry = create_geometry(ground_truth, detections, protocol)
    crowd = np.zeros(len(ground_truth), bool) if ground_truth.crowd is None else ground_truth.crowd
    for is_crowd in (False, True):
        if (indices := np.flatnonzero(crowd.take(object_rows) == is_crowd)).size:
            objects = GroupedRows(object_rows.take(indices), object_groups.take(indices))
            pairs = find_candidate_pairs(geometry, ranked, objects, _MIN_OVERLAP, is_crowd=is_crowd)
            columns = indices.take(pairs.object) - first_objects.take(pairs.detection)
            overlaps[offsets.take(pairs.detection) + columns] = pairs.overlap
    group_offsets = find_run_offsets(ranked.group_ids)
    starts, stops = group_offsets[:-1], group_offsets[1:]
    bounds = np.column_stack(
        [ranked.group_ids[starts], offsets[starts], offsets[stops], widths[starts]]
    )
    return {
        divmod(group_id, class_count): overlaps[start:stop].reshape(-1, width)
        for group_id, start, stop, width in bounds[bounds[:, 3] > 0].tolist()
    }
