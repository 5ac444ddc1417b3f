"""Stage 2: rank each class's detections by score, and accumulate true and false positives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import (
    Array,
    Floats,
    Ints,
    compute_offsets,
    divide_or_nan,
    find_run_offsets,
    get_group_indices,
)
from detection_eval._utils.sorting import argsort_descending, argsort_stable
from detection_eval.data.tables import Detections

from .average_precision import Curves
from .bitmasks import ALL_SIZES, BitLayout, has_range_flag
from .matches import MatchedPairs


class PairOutcomes(NamedTuple):
    """The columns of `MatchedPairs` that ranking reads."""

    detection: Ints
    rank_in_group: Ints
    word_index: Ints
    true_positive: Array
    ignored: Array

    @staticmethod
    def from_true_positives(rows: Ints) -> PairOutcomes:
        """Mark the detections `rows` as true positives at the first IoU threshold."""
        zeros: Array = np.zeros(len(rows), np.uint64)
        return PairOutcomes(rows, zeros, zeros, np.ones_like(zeros), zeros)


class CumulativeCounts(NamedTuple):
    """The precision-recall curves of all classes in one combination, as integer counts."""

    true_positives: Ints
    """At each true positive, the cumulative true positives of its class."""
    detections: Ints
    """At each true positive, the cumulative true and false positives of its class."""
    total_true_positives: Ints
    """Shape (class_count,)."""
    total_detections: Ints
    """Shape (class_count,)."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """The matched pairs in ranked order. Unmatched detections appear only as counts.

    A detection is flagged in a size range if it would be a false positive there when unmatched.
    """

    offsets: Ints
    """Shape (class_count + 1,): the offset of each class in the pairs."""
    word_index: Ints
    true_positive: Array
    ignored: Array
    rank_in_group: Ints
    flags: Array
    cumulative_flagged: Ints
    """Shape (range_count, pair_count): the class's cumulative flagged detections, inclusive."""
    flagged: Ints
    """Shape (range_count, class_count): the total flagged detections."""
    objects: Ints
    """Shape (range_count, class_count): the number of objects that count toward recall."""
    tie_ends: Ints | None
    """With `ties="grouped"`, the index of the last pair that has each pair's score."""

    def accumulate_counts(
        self, bit_layout: BitLayout, size_range: int
    ) -> Iterator[CumulativeCounts]:
        """Yield the cumulative counts of each IoU threshold in a size range."""
        for word_index in range(bit_layout.word_count):
            accumulator = _Accumulator(self, bit_layout, size_range, word_index)
            threshold_count = len(bit_layout.get_min_overlaps(word_index))
            yield from map(accumulator.compute_counts, range(threshold_count))

    def compute_curves(
        self, bit_layout: BitLayout, size_range: int = ALL_SIZES
    ) -> tuple[Curves, Ints]:
        """Compute a size range's curves, and false positives of shape (thresholds, classes)."""
        precision, true_positive_totals, detection_totals = [], [], []
        for counts in self.accumulate_counts(bit_layout, size_range):
            precision.append(counts.true_positives / counts.detections)
            true_positive_totals.append(counts.total_true_positives)
            detection_totals.append(counts.total_detections)
        true_positives, detections = np.array(true_positive_totals), np.array(detection_totals)
        curves = Curves(
            np.concatenate(precision),
            compute_offsets(true_positives.ravel()),
            self.objects[size_range],
            np.nan_to_num(divide_or_nan(true_positives, detections)),
        )
        return curves, detections - true_positives

    def count_true_positives_within(self, bit_layout: BitLayout, max_detections: int) -> Ints:
        """Count the true positives within `max_detections`, in shape (thresholds, classes)."""
        selected = np.flatnonzero(self.rank_in_group < max_detections)
        bitmasks, word_indices = self.true_positive.take(selected), self.word_index.take(selected)
        offsets = np.searchsorted(selected, self.offsets)
        counts = []
        for threshold_index in range(len(bit_layout.protocol.iou)):
            word_index, bit = bit_layout.locate_bit(threshold_index)
            is_true_positive = (bitmasks & np.uint64(1 << bit) != 0) & (word_indices == word_index)
            counts.append(np.diff(np.searchsorted(np.flatnonzero(is_true_positive), offsets)))
        return np.array(counts)


def sort_detections(detections: Detections, ties: str) -> Ints:
    """Return the rows sorted by class, then by descending score, then by the `ties` rule."""
    if ties == "image":
        image_ranks = detections.images.ranks.take(detections.image)
        if (image_ranks[1:] < image_ranks[:-1]).any():
            rows = argsort_stable(image_ranks)
            labels, scores = detections.label.take(rows), detections.score.take(rows)
            return rows.take(argsort_descending(labels, scores))
    return argsort_descending(detections.label, detections.score)


def count_by_class(labels: Ints, flags: Array, bit_layout: BitLayout, class_count: int) -> Ints:
    """Count the rows that have each size range's flag, in shape (range_count, class_count)."""
    masks = (has_range_flag(flags, size_range) for size_range in range(bit_layout.range_count))
    return np.array([np.bincount(labels.compress(mask), minlength=class_count) for mask in masks])


def rank_detections(
    pairs: MatchedPairs | PairOutcomes,
    detection_flags: Array,
    labels: Ints,
    scores: Floats,
    order: Ints,
    object_counts: Ints,
    bit_layout: BitLayout,
) -> Ranking:
    """Sort the matched pairs by rank, and count the flagged detections between them.

    Parameters
    ----------
    pairs : MatchedPairs or PairOutcomes
        The matched pairs, in any order.
    detection_flags, labels, scores : ndarray of shape (detection_count,)
        Each detection's size range flags, class index and score.
    order : ndarray of shape (detection_count,)
        The result of `sort_detections`.
    object_counts : ndarray of shape (range_count, class_count)
        The result of `count_by_class` for the ground truth.
    bit_layout : BitLayout
        The layout of the bitmasks in `pairs`.
    """
    class_count = object_counts.shape[1]
    is_matched = np.zeros(len(order), bool)
    is_matched[pairs.detection] = True
    matched_positions = np.flatnonzero(is_matched.take(order))
    positions_by_row = np.empty(len(order), np.int64)
    positions_by_row[order.take(matched_positions)] = matched_positions
    positions = positions_by_row.take(pairs.detection)
    pair_order = argsort_stable(positions)
    positions = positions.take(pair_order)

    classes = np.arange(class_count + 1, dtype=labels.dtype)
    class_offsets = np.searchsorted(labels, classes, sorter=order)
    pair_offsets = np.searchsorted(positions, class_offsets)
    flags = detection_flags.take(order)
    stops: Ints = positions + 1
    tie_ends = None
    if bit_layout.protocol.ties == "grouped":
        tie_offsets = np.union1d(find_run_offsets(scores.take(order)), class_offsets)
        stops = tie_offsets[np.searchsorted(tie_offsets, positions, "right")]
        tie_ends = np.searchsorted(positions, stops) - 1

    pair_labels = get_group_indices(pair_offsets)
    cumulative_flagged = np.empty((bit_layout.range_count, len(positions)), np.int64)
    flagged = np.empty((bit_layout.range_count, class_count), np.int64)
    cumulative: Ints = np.zeros(len(order) + 1, np.int32 if len(order) < 2**31 else np.int64)
    for size_range in range(bit_layout.range_count):
        np.cumsum(has_range_flag(flags, size_range), out=cumulative[1:], dtype=cumulative.dtype)
        class_baselines = cumulative.take(class_offsets)
        cumulative_flagged[size_range] = cumulative.take(stops) - class_baselines.take(pair_labels)
        flagged[size_range] = np.diff(class_baselines)
    return Ranking(
        offsets=pair_offsets,
        word_index=pairs.word_index.take(pair_order),
        true_positive=pairs.true_positive.take(pair_order),
        ignored=pairs.ignored.take(pair_order),
        rank_in_group=pairs.rank_in_group.take(pair_order),
        flags=flags.take(positions),
        cumulative_flagged=cumulative_flagged,
        flagged=flagged,
        objects=object_counts,
        tie_ends=tie_ends,
    )


class _Accumulator:
    """Computes the cumulative counts of one size range, for the thresholds of one word.

    The cumulative detections are the flagged ones, plus unflagged true positives (the object is
    in the size range and the detection is not), minus flagged ones that are ignored.
    """

    def __init__(
        self, ranking: Ranking, bit_layout: BitLayout, size_range: int, word_index: int
    ) -> None:
        shift = np.uint64(size_range * bit_layout.thresholds_per_word)
        threshold_bits = 2**bit_layout.thresholds_per_word - 1
        self.dtype = np.min_scalar_type(threshold_bits).type
        word_bits = (ranking.word_index == word_index) * self.dtype(threshold_bits)
        is_flagged = has_range_flag(ranking.flags, size_range)
        true_positive = (ranking.true_positive >> shift).astype(self.dtype) & word_bits
        ignored = (ranking.ignored >> shift).astype(self.dtype) & (word_bits * is_flagged)
        selected = np.flatnonzero((true_positive | ignored) != 0)
        self.true_positive, self.ignored = true_positive.take(selected), ignored.take(selected)
        self.unflagged = self.true_positive * ~is_flagged.take(selected)
        self.needs_correction = bool(self.unflagged.any() or self.ignored.any())
        self.cumulative_flagged = ranking.cumulative_flagged[size_range].take(selected)
        self.flagged = ranking.flagged[size_range]
        self.offsets = np.searchsorted(selected, ranking.offsets)
        self.labels = get_group_indices(self.offsets)
        self.tie_ends = None
        if ranking.tie_ends is not None:
            self.tie_ends = np.searchsorted(selected, ranking.tie_ends.take(selected), "right") - 1

    def compute_counts(self, bit_index: int) -> CumulativeCounts:
        bit = self.dtype(1 << bit_index)
        indices = np.flatnonzero(self.true_positive & bit != 0)
        offsets = np.searchsorted(indices, self.offsets)
        points, true_positives = indices, np.arange(1, len(indices) + 1)
        if self.tie_ends is not None:
            points = self.tie_ends.take(indices)
            true_positives = np.searchsorted(indices, points, "right")
        labels = self.labels.take(indices)
        true_positives -= offsets.take(labels)
        detections, totals = self.cumulative_flagged.take(points), self.flagged
        if self.needs_correction:
            added = (self.unflagged & bit != 0).view(np.int8)
            correction = compute_offsets(added - (self.ignored & bit != 0).view(np.int8))
            class_baselines = correction.take(self.offsets)
            detections += correction[1:].take(points) - class_baselines.take(labels)
            totals = totals + class_baselines[1:] - class_baselines[:-1]
        return CumulativeCounts(true_positives, detections, offsets[1:] - offsets[:-1], totals)
