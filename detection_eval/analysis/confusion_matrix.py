"""The confusion matrix at one score threshold, and a condensed form for display."""

from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Array, Floats, Ints, divide_or_nan, find_run_offsets
from detection_eval._utils.sorting import argsort_descending
from detection_eval.engine.assignment import ObjectRoles, assign_objects
from detection_eval.engine.bitmasks import ALL_BITS, BitLayout
from detection_eval.engine.candidates import CandidatePairs
from detection_eval.engine.matches import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE
from detection_eval.evaluation.result import Result
from detection_eval.protocol.definition import Protocol

from .tide import ErrorAssignments

# The dense matrix grows quadratically. At this class count, above LVIS's 1,203, its JSON is 45 MB.
_MAX_DENSE_CLASS_COUNT = 2_000


class ConfusionMatrix(NamedTuple):
    """A confusion matrix in coordinate (COO) format.

    Attributes
    ----------
    classes : tuple of str
        The class names. Index `len(classes)` is the background.
    true, predicted : ndarray of shape (entry_count,)
        The row and column index of each nonzero entry.
    counts : ndarray of shape (entry_count,)
        The value of each entry.
    """

    classes: tuple[str, ...]
    true: Ints
    predicted: Ints
    counts: Ints

    @property
    def matrix(self) -> Ints:
        """The dense [true, predicted] matrix, of shape (class_count + 1, class_count + 1)."""
        matrix = np.zeros((len(self.classes) + 1,) * 2, np.int64)
        matrix[self.true, self.predicted] = self.counts
        return matrix

    def to_dict(self) -> dict[str, Any]:
        """Return `labels` and `matrix`, or the nonzero `entries` if the matrix is too large."""
        labels = [*self.classes, "background"]
        if len(self.classes) <= _MAX_DENSE_CLASS_COUNT:
            return {"labels": labels, "matrix": self.matrix.tolist()}
        rows = np.column_stack([self.true, self.predicted, self.counts]).tolist()
        entries = [dict(zip(("true", "predicted", "count"), row, strict=True)) for row in rows]
        return {"labels": labels, "matrix": None, "entries": entries}


def compute_confusion_matrix(
    result: Result,
    pairs: CandidatePairs,
    detection_errors: ErrorAssignments,
    object_errors: ErrorAssignments,
    threshold: float | Floats,
) -> ConfusionMatrix:
    """Compute a matrix whose rows sum to the objects and whose columns sum to TP + FP.

    The diagonal is the protocol's matching. False positives are then matched to the remaining
    objects of other classes, by descending score. `threshold` is one score, or one per detection.
    """
    ground_truth, detections, _ = result.evidence
    is_retained = detections.score >= threshold
    true_positives = np.flatnonzero(is_retained & (detection_errors.outcome == TRUE_POSITIVE))
    is_false_positive = is_retained & (detection_errors.outcome == FALSE_POSITIVE)
    is_unmatched = object_errors.outcome != IGNORED
    is_unmatched[detection_errors.partner.take(true_positives)] = False

    mask = is_false_positive.take(pairs.detection) & is_unmatched.take(pairs.object)
    pairs = pairs.take(np.flatnonzero(mask))
    mask = detections.label.take(pairs.detection) != ground_truth.label.take(pairs.object)
    mask &= pairs.overlap >= BitLayout(result.protocol).min_overlaps[0]
    pairs = pairs.take(np.flatnonzero(mask))
    images, scores = detections.image.take(pairs.detection), detections.score.take(pairs.detection)
    confused = _match_greedily(pairs.take(argsort_descending(images, scores)), len(ground_truth))
    is_false_positive[confused.detection] = is_unmatched[confused.object] = False

    background = len(result.classes)
    flat_indices = [
        true.astype(np.int64) * (background + 1) + predicted
        for true, predicted in (
            (detections.label[true_positives], detections.label[true_positives]),
            (ground_truth.label[confused.object], detections.label[confused.detection]),
            (ground_truth.label[is_unmatched], np.array(background)),
            (np.array([background]), detections.label[is_false_positive]),
        )
    ]
    nonzero_indices, counts = np.unique(np.concatenate(flat_indices), return_counts=True)
    columns = (*np.divmod(nonzero_indices, background + 1), counts)
    for column in columns:
        column.flags.writeable = False
    return ConfusionMatrix(result.classes, *columns)


def _match_greedily(pairs: CandidatePairs, object_count: int) -> CandidatePairs:
    """Assign each detection, in the order of `pairs`, its best unassigned object."""
    pair_counts = np.diff(find_run_offsets(pairs.detection))
    ranked = pairs._replace(detection=np.repeat(np.arange(len(pair_counts)), pair_counts))
    all_bits, passed = np.full(object_count, ALL_BITS), np.ones(len(pairs.overlap), np.uint64)
    roles = ObjectRoles(all_bits, all_bits, ~all_bits)
    return pairs.take(assign_objects(ranked, passed, roles, Protocol(matcher="free")).pair_index)


def condense_confusion_matrix(
    confusion: ConfusionMatrix, max_classes: int
) -> tuple[list[str], Ints, Floats]:
    """Return the names, counts and row-normalized counts, with the background last.

    The `max_classes` classes with the highest confusion are retained, and the rest are merged.
    """
    classes, true, predicted, counts = confusion
    background = len(classes)

    def sum_by_class(values: Ints) -> Array:
        indices = np.concatenate([true, predicted])
        return np.bincount(indices, np.tile(values, 2), background + 1)[:background]

    is_error = true != predicted
    is_class_error = is_error & (np.maximum(true, predicted) < background)
    present = np.flatnonzero(sum_by_class(counts))
    order = np.lexsort(
        [-sum_by_class(counts * mask)[present] for mask in (is_error, is_class_error)]
    )
    # Merging a single class would save no row.
    limit = len(present) if len(present) == max_classes + 1 else max_classes
    retained = np.sort(present[order[:limit]])
    names = [classes[index] for index in retained]
    if merged_count := len(present) - len(retained):
        names.append(f"{merged_count:,} others")
    new_indices = np.full(background + 1, len(retained))
    new_indices[retained], new_indices[background] = np.arange(len(retained)), len(names)
    matrix = np.zeros((len(names) + 1,) * 2, np.int64)
    np.add.at(matrix, (new_indices[true], new_indices[predicted]), counts)
    ratios = np.nan_to_num(divide_or_nan(matrix, matrix.sum(axis=1)[:, None]))
    return [*names, "background"], matrix, ratios
