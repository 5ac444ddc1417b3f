"""The result of matching. Later stages read these records, never the coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Floats, Ints, freeze_arrays

from .bitmasks import ALL_SIZES, BitLayout, has_range_flag

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1
NO_OBJECT = -1


class MatchedPairs(NamedTuple):
    """The pairs of a detection and an object that match in at least one combination.

    A combination is an IoU threshold in a size range. A detection has at most one pair in each.
    """

    detection: Ints
    object: Ints
    """The ground-truth row, or `NO_OBJECT` for an ignore region."""
    overlap: Floats
    rank_in_group: Ints
    """The number of detections that precede this one toward `max_detections`."""
    word_index: Ints
    """The word of the `BitLayout` to which the two bitmasks belong."""
    true_positive: Array
    """The bitmask in which the detection is a true positive."""
    ignored: Array
    """The bitmask in which the detection is ignored."""

    @staticmethod
    def join(parts: Sequence[MatchedPairs]) -> MatchedPairs:
        return MatchedPairs._make(map(np.concatenate, zip(*parts, strict=True)))


class Outcomes(NamedTuple):
    """The outcome of each detection at one IoU threshold.

    Attributes
    ----------
    outcome : ndarray of shape (detection_count,)
        1 for a true positive, 0 for a false positive, and -1 for an ignored detection, which
        includes those that `max_detections` or `min_score` excludes.
    partner : ndarray of shape (detection_count,)
        The ground-truth row that the detection matched, or -1.
    overlap : ndarray of shape (detection_count,)
        The overlap with that object or with the covering ignore region, or NaN.

    Examples
    --------
    >>> import detection_eval as de
    >>> ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[0, 0, 10, 10]])
    >>> detections = de.Detections.from_arrays(["a"], ["cat"], [[0, 0, 10, 8]], [0.9])
    >>> outcomes = de.evaluate(ground_truth, detections, "coco").outcomes()
    >>> outcomes.outcome.tolist(), outcomes.partner.tolist(), outcomes.overlap.tolist()
    ([1], [0], [0.8])
    """

    outcome: Ints
    partner: Ints
    overlap: Floats


@dataclass(frozen=True, eq=False)
class Matches:
    """All matches of two tables. Images are independent, so their matches can be concatenated.

    Attributes
    ----------
    pairs : MatchedPairs
        The matched pairs, at every IoU threshold and size range.
    detection_flags : ndarray of shape (detection_count,)
        One bit per size range in which the detection is a false positive if unmatched.
    object_flags : ndarray of shape (object_count,)
        One bit per size range in which the object counts toward recall.
    """

    pairs: MatchedPairs
    detection_flags: Array
    object_flags: Array

    def __post_init__(self) -> None:
        freeze_arrays(self)
        for column in self.pairs:
            column.flags.writeable = False

    @property
    def is_detection_evaluated(self) -> Bools:
        """Whether each detection is a false positive if unmatched, in the size range `all`."""
        return has_range_flag(self.detection_flags, ALL_SIZES)

    @property
    def is_object_evaluated(self) -> Bools:
        """Whether each object counts toward recall, in the size range `all`."""
        return has_range_flag(self.object_flags, ALL_SIZES)

    @staticmethod
    def join(parts: Sequence[Matches]) -> Matches:
        """Combine the matches of several tables into those of their concatenation."""
        shifted_pairs, detection_offset, object_offset = [], 0, 0
        for part in parts:
            pairs = part.pairs
            objects = pairs.object + object_offset * (pairs.object != NO_OBJECT)
            shifted_pairs.append(
                pairs._replace(detection=pairs.detection + detection_offset, object=objects)
            )
            detection_offset += len(part.detection_flags)
            object_offset += len(part.object_flags)
        return Matches(
            MatchedPairs.join(shifted_pairs),
            np.concatenate([part.detection_flags for part in parts]),
            np.concatenate([part.object_flags for part in parts]),
        )

    def compute_outcomes(self, bit_layout: BitLayout, threshold_index: int) -> Outcomes:
        """Compute each detection's outcome at one IoU threshold, in the size range `all`."""
        pairs, row_count = self.pairs, len(self.detection_flags)
        word_index, bit = bit_layout.locate_bit(threshold_index)
        bitmask = np.uint64(1 << bit)
        is_matched: Bools = (pairs.true_positive | pairs.ignored) & bitmask != 0
        indices = np.flatnonzero(is_matched & (pairs.word_index == word_index))
        rows = pairs.detection[indices]
        outcome = np.where(self.is_detection_evaluated, np.int8(FALSE_POSITIVE), np.int8(IGNORED))
        outcome[rows] = np.where(pairs.true_positive[indices] & bitmask, TRUE_POSITIVE, IGNORED)
        objects, overlaps = np.full(row_count, NO_OBJECT), np.full(row_count, np.nan)
        objects[rows], overlaps[rows] = pairs.object[indices], pairs.overlap[indices]
        return Outcomes(outcome, objects, overlaps)
