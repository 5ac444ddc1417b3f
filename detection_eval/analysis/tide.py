"""Classify errors into the types of TIDE (Bolya et al., 2020), and compute AP with each fixed."""

from dataclasses import dataclass, replace

import numpy as np

from detection_eval._utils.arrays import (
    Bools,
    Floats,
    Ints,
    find_run_offsets,
    freeze_arrays,
    split_into_batches,
)
from detection_eval._utils.sorting import argsort_descending, argsort_stable
from detection_eval._utils.threads import map_threads
from detection_eval.engine.bitmasks import BitLayout
from detection_eval.engine.candidates import (
    CandidatePairs,
    GroupedRows,
    create_geometry,
    find_candidate_pairs,
)
from detection_eval.engine.matches import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE
from detection_eval.engine.ranking import (
    PairOutcomes,
    count_by_class,
    rank_detections,
    sort_detections,
)
from detection_eval.engine.scores import compute_ap
from detection_eval.evaluation.result import Result

ERROR_TYPES = {
    "class": "on an object of another class",
    "localisation": "correct class, insufficient overlap",
    "both": "wrong class and insufficient overlap",
    "duplicate": "on an object that is already matched",
    "background": "on no object",
    "missed": "an unmatched object with no class or localisation error",
}
CLASS, LOCALIZATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(ERROR_TYPES))
NO_ERROR = -1
_BOX_BATCH_SIZE = 1 << 15


@dataclass(frozen=True, eq=False)
class ErrorAssignments:
    """The outcome and error type of each row of the detections, or of the ground truth.

    Attributes
    ----------
    outcome : ndarray of shape (row_count,)
        1 for a true positive or a matched object, 0 for a false positive or a false negative,
        and -1 for an ignored row.
    error : ndarray of shape (row_count,)
        An index into the six error types, or -1. A false negative has the type of the class or
        localisation error that is assigned to it, and is otherwise "missed".
    partner : ndarray of shape (row_count,)
        The row of the other table that is matched or that the error refers to, or -1.
    overlap : ndarray of shape (row_count,)
        The IoU with that row, or NaN.
    """

    outcome: Ints
    error: Ints
    partner: Ints
    overlap: Floats

    def __post_init__(self) -> None:
        freeze_arrays(self)


def find_nearby_objects(result: Result, min_overlap: float) -> CandidatePairs:
    """Pair false positives with the evaluated objects of any class that they overlap.

    The pairs hold table rows, grouped by detection and sorted by descending overlap.
    """
    (ground_truth, detections, matches), protocol = result.evidence, result.protocol
    geometry = create_geometry(ground_truth, detections, protocol.replace(iou=min_overlap))
    is_target = matches.is_object_evaluated
    if ground_truth.crowd is not None and protocol.crowd == "group":
        is_target = is_target & ~ground_truth.crowd
    is_false_positive = result.outcomes().outcome == FALSE_POSITIVE
    groups, offsets = [], []
    for table, mask in ((detections, is_false_positive), (ground_truth, is_target)):
        rows = np.flatnonzero(mask)
        rows = rows.take(argsort_stable(table.image.take(rows)))
        groups.append(GroupedRows(rows, table.image.take(rows)))
        offsets.append(np.searchsorted(groups[-1].group_ids, np.arange(result.images + 1)))

    def find_pairs(images: slice) -> CandidatePairs:
        false_positives, objects = (
            GroupedRows._make(
                column[bounds[images.start] : bounds[images.stop]] for column in group
            )
            for group, bounds in zip(groups, offsets, strict=True)
        )
        pairs = find_candidate_pairs(geometry, false_positives, objects, min_overlap)
        pairs = pairs.take(argsort_stable(pairs.detection * len(objects.rows) + pairs.object))
        pairs = pairs.take(argsort_descending(pairs.detection, pairs.overlap))
        detection_rows = false_positives.rows.take(pairs.detection)
        return CandidatePairs(detection_rows, objects.rows.take(pairs.object), pairs.overlap)

    batches = split_into_batches(offsets[0] + offsets[1], _BOX_BATCH_SIZE)
    return CandidatePairs.join(list(map_threads(find_pairs, batches)))


def classify_errors(
    result: Result, pairs: CandidatePairs, background_iou: float
) -> tuple[ErrorAssignments, ErrorAssignments]:
    """Classify the detections and the objects, given the `pairs` of `find_nearby_objects`."""
    ground_truth, detections, matches = result.evidence
    outcome, partner, overlap = result.outcomes()
    partner, overlap = partner.copy(), overlap.copy()
    error = np.where(outcome == FALSE_POSITIVE, BACKGROUND, NO_ERROR).astype(np.int8)
    is_same_class = detections.label.take(pairs.detection) == ground_truth.label.take(pairs.object)
    same_class, other_class = (
        _select_best(pairs, is_same_class),
        _select_best(pairs, ~is_same_class),
    )
    min_overlap = BitLayout(result.protocol).min_overlaps[0]
    # TIDE assigns the first type that applies, so these are in reverse order of precedence.
    for error_type, best, applies in (
        (BOTH, other_class, other_class.overlap > background_iou),
        (DUPLICATE, same_class, same_class.overlap >= min_overlap),
        (CLASS, other_class, other_class.overlap >= min_overlap),
        (LOCALIZATION, same_class, same_class.overlap <= max(min_overlap, result.protocol.iou[0])),
    ):
        rows, object_rows, overlaps = best.take(np.flatnonzero(applies))
        error[rows], partner[rows], overlap[rows] = error_type, object_rows, overlaps

    # An object's partner is its true positive, or else its highest-scoring fixable error.
    object_outcome = np.where(matches.is_object_evaluated, FALSE_POSITIVE, IGNORED).astype(np.int8)
    object_partner = np.full(len(ground_truth), -1)
    fixable = np.flatnonzero((error == CLASS) | (error == LOCALIZATION))
    fixable = fixable.take(
        argsort_descending(partner.take(fixable), detections.score.take(fixable))
    )
    fixable = fixable.take(find_run_offsets(partner.take(fixable))[:-1])
    true_positives = np.flatnonzero(outcome == TRUE_POSITIVE)
    object_partner[partner.take(fixable)] = fixable
    object_partner[partner.take(true_positives)] = true_positives
    object_outcome[partner.take(true_positives)] = TRUE_POSITIVE
    # Index -1, for no partner, selects the appended value.
    object_error = np.append(error, np.int8(MISSED))[object_partner]
    object_error[object_outcome != FALSE_POSITIVE] = NO_ERROR
    object_overlap = np.append(overlap, np.nan)[object_partner]
    return (
        ErrorAssignments(outcome, error, partner, overlap),
        ErrorAssignments(object_outcome, object_error, object_partner, object_overlap),
    )


def _select_best(pairs: CandidatePairs, mask: Bools) -> CandidatePairs:
    """Select each detection's first pair within `mask`, which has the highest overlap."""
    pairs = pairs.take(np.flatnonzero(mask))
    return pairs.take(find_run_offsets(pairs.detection)[:-1])


def compute_corrected_ap(
    result: Result, detection_errors: ErrorAssignments, object_errors: ErrorAssignments
) -> dict[str, Floats]:
    """Compute per-class AP with one error type fixed, then with all FP and with all FN removed."""
    ground_truth, detections, _ = result.evidence
    protocol = result.protocol.replace(iou=result.protocol.iou[0], size_ranges=None)
    bit_layout = BitLayout(protocol)
    true_positives = np.flatnonzero(detection_errors.outcome == TRUE_POSITIVE)
    is_false_positive = detection_errors.outcome == FALSE_POSITIVE
    is_evaluated = object_errors.outcome != IGNORED

    def compute_class_ap(
        false_positive_mask: Bools, object_mask: Bools, recovered_objects: Ints | None = None
    ) -> Floats:
        labels, order, rows = detections.label, result.ranked_rows[0], true_positives
        if recovered_objects is not None:
            fixed_rows = object_errors.partner.take(recovered_objects)
            fixed_labels = ground_truth.label.take(recovered_objects)
            rows = np.concatenate([true_positives, fixed_rows])
            if (labels.take(fixed_rows) != fixed_labels).any():
                labels = labels.copy()
                labels[fixed_rows] = fixed_labels
                order = sort_detections(replace(detections, label=labels), protocol.ties)
        object_flags, flags = object_mask.view(np.uint8), false_positive_mask.view(np.uint8)
        counts = count_by_class(ground_truth.label, object_flags, bit_layout, len(result.classes))
        pairs = PairOutcomes.from_true_positives(rows)
        ranking = rank_detections(pairs, flags, labels, detections.score, order, counts, bit_layout)
        ap: Floats = compute_ap(*ranking.compute_curves(bit_layout), protocol)[0]
        return ap

    corrected = {}
    for error_type, name in enumerate(ERROR_TYPES):
        has_error = object_errors.error == error_type
        if error_type == MISSED:
            corrected[name] = compute_class_ap(is_false_positive, is_evaluated & ~has_error)
        else:
            remaining = is_false_positive & (detection_errors.error != error_type)
            corrected[name] = compute_class_ap(remaining, is_evaluated, np.flatnonzero(has_error))
    is_matched = object_errors.outcome == TRUE_POSITIVE
    corrected["false_positives"] = compute_class_ap(np.zeros_like(is_false_positive), is_evaluated)
    corrected["false_negatives"] = compute_class_ap(is_false_positive, is_matched)
    return corrected
