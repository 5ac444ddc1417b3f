"""Divide the ranking of all detections into equal ranges, count within each, and integrate.

The ranking is sorted by class, descending score and tie-break key. A boundary may fall anywhere,
so neither a large class nor a common score makes a range large. A curve has one point per true
positive, so the object count bounds its size, and a large class is integrated for one IoU
threshold and size range at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import (
    Array,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    divide_or_nan,
    find_run_offsets,
    get_group_indices,
    split_into_batches,
)
from detection_eval._utils.sorting import argsort_descending, argsort_stable
from detection_eval.data.tables import Detections
from detection_eval.engine.average_precision import Curves, integrate_curves
from detection_eval.engine.bitmasks import ALL_SIZES, BitLayout
from detection_eval.engine.matches import Matches
from detection_eval.engine.ranking import CumulativeCounts, PairOutcomes, Ranking, rank_detections
from detection_eval.engine.scores import REPORTED_SCHEMES, Scores
from detection_eval.protocol.definition import Protocol

from .tasks import ColumnBatch, SizedObject, TaskOutputs

_SORT_KEYS = ("label", "score", "tie_break")


@dataclass(frozen=True)
class _PairColumn:
    """The matched pairs of each detection, as offsets into the columns that ranking reads."""

    offsets: Ints
    pairs: tuple[Array, ...]

    def take(self, rows: Ints) -> _PairColumn:
        first = self.offsets.take(rows)
        counts = self.offsets.take(rows + 1) - first
        indices = concatenate_ranges(first, counts)
        return _PairColumn(
            compute_offsets(counts).astype(np.int32), tuple(c.take(indices) for c in self.pairs)
        )

    @staticmethod
    def join(parts: Sequence[_PairColumn]) -> _PairColumn:
        offsets = compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts]))
        columns = zip(*(part.pairs for part in parts), strict=True)
        return _PairColumn(offsets, tuple(map(np.concatenate, columns)))


def build_ranking_records(detections: Detections, matches: Matches, tie_break: Ints) -> ColumnBatch:
    """Collect what ranking needs of each detection that is matched or counts in a size range."""
    pairs, order = matches.pairs, argsort_stable(matches.pairs.detection)
    counts = np.bincount(pairs.detection, minlength=len(detections))
    columns = (pairs.rank_in_group, pairs.word_index, pairs.true_positive, pairs.ignored)
    records = ColumnBatch(
        label=detections.label,
        score=detections.score,
        tie_break=tie_break,
        flags=matches.detection_flags,
        pairs=_PairColumn(compute_offsets(counts), tuple(column.take(order) for column in columns)),
    )
    return records.take(np.flatnonzero((counts > 0) | (matches.detection_flags != 0)))


def sample_ranking_keys(records: ColumnBatch, ratio: float, seed: int) -> ColumnBatch:
    """Return the sort keys of a random `ratio` of the records."""
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(records)) < ratio)
    return ColumnBatch(**{name: records[name].take(rows) for name in _SORT_KEYS})


class RangePartitioner:
    """Maps records to range indices, with boundaries at the quantiles of the sampled `keys`."""

    def __init__(self, keys: ColumnBatch, range_count: int) -> None:
        self.range_count = max(min(range_count, len(keys)), 1)
        ranks: Ints = np.arange(1, self.range_count) * len(keys) // self.range_count
        boundaries = keys.take(_argsort_records(keys)[ranks])
        self._labels: Ints = boundaries["label"]
        # Complex numbers sort by their real part first, so one search compares two keys.
        self._coarse = boundaries["label"] - 1j * boundaries["score"]
        self._fine = np.searchsorted(self._coarse, self._coarse) + 1j * boundaries["tie_break"]

    def __call__(self, records: ColumnBatch) -> Ints:
        coarse = records["label"] - 1j * records["score"]
        ranges: Ints = np.searchsorted(self._coarse, coarse)
        tied = np.flatnonzero(self._coarse.take(ranges, mode="clip") == coarse)
        fine = ranges.take(tied) + 1j * records["tie_break"].take(tied)
        ranges[tied] = np.searchsorted(self._fine, fine, "right")
        return ranges

    def find_ranges(self, classes: slice) -> range:
        """Return the ranges that may contain these classes."""
        first, last = np.searchsorted(self._labels, [classes.start, classes.stop]).tolist()
        return range(first, last + 1)


class IntegrationJob(NamedTuple):
    """Curves that are integrated together."""

    classes: slice
    size_range: int
    thresholds: slice


@dataclass(frozen=True)
class CurveSegments(SizedObject):
    """One range's part of a job's curves, in segments of one class each."""

    label: Ints
    score: Floats
    """Each segment's first score."""
    counts: list[CumulativeCounts]
    """For each threshold. They start from 0 in each segment."""


def count_range(
    protocol: Protocol, jobs: Sequence[IntegrationJob], *shards: ColumnBatch
) -> TaskOutputs:
    """Return `CurveSegments` for each job, then the counts under lower detection limits.

    The last item is each segment's class, and its true positives under each such limit.
    """
    records, bit_layout = ColumnBatch.join(*shards), BitLayout(protocol)
    order = _argsort_records(records)
    label, score = records["label"].take(order), records["score"].take(order)
    offsets = find_run_offsets(label)
    if protocol.ties == "grouped" and len(order):
        # The first and last runs of ties may continue in other ranges, so each becomes a segment.
        runs = np.union1d(offsets, find_run_offsets(score))
        offsets = np.union1d(offsets, runs[[1, -2]])
    label, score = label.take(offsets[:-1]), score.take(offsets[:-1])
    ranking = _rank_segments(records, order, offsets, bit_layout)

    outputs = {}
    for size_range in range(bit_layout.range_count):
        counts = list(ranking.accumulate_counts(bit_layout, size_range))
        for job_index, job in enumerate(jobs):
            if job.size_range == size_range:
                selected = slice(*np.searchsorted(label, [job.classes.start, job.classes.stop]))
                parts = [_slice_segments(row, selected) for row in counts[job.thresholds]]
                outputs[job_index] = CurveSegments(label[selected], score[selected], parts)
    limited_counts = [
        ranking.count_true_positives_within(bit_layout, limit)
        for limit in protocol.max_detections[:-1]
    ]
    return TaskOutputs(*(outputs[index] for index in range(len(jobs))), (label, limited_counts))


def _argsort_records(records: ColumnBatch) -> Ints:
    rows = argsort_stable(records["tie_break"])
    return rows.take(argsort_descending(records["label"].take(rows), records["score"].take(rows)))


def _rank_segments(
    records: ColumnBatch, order: Ints, offsets: Ints, bit_layout: BitLayout
) -> Ranking:
    """Rank with the engine, treating each segment as a class."""
    segment = np.empty(len(order), np.int32)
    segment[order] = get_group_indices(offsets)
    column = records["pairs"]
    outcomes = PairOutcomes(get_group_indices(column.offsets), *column.pairs)
    object_counts = np.zeros((bit_layout.range_count, len(offsets) - 1), np.int64)
    return rank_detections(
        outcomes, records["flags"], segment, records["score"], order, object_counts, bit_layout
    )


def _slice_segments(counts: CumulativeCounts, segments: slice) -> CumulativeCounts:
    indices = slice(*compute_offsets(counts.total_true_positives)[[segments.start, segments.stop]])
    true_positives, detections = (cumulative[indices].astype(np.int32) for cumulative in counts[:2])
    return CumulativeCounts(
        true_positives,
        detections,
        counts.total_true_positives[segments],
        counts.total_detections[segments],
    )


class Integrals(NamedTuple):
    """The results of a job. Each array has shape (thresholds, classes)."""

    ap: Floats
    schemes: dict[str, Floats]
    true_positives: Ints
    false_positives: Ints


def plan_jobs(object_counts: Ints, threshold_count: int, max_points: int) -> list[IntegrationJob]:
    """Plan jobs of about `max_points` points, from counts of shape (size ranges, classes)."""
    jobs = []
    for size_range, counts in enumerate(object_counts):
        for classes in split_into_batches(compute_offsets(counts), max_points):
            step = max(max_points // max(int(counts[classes].sum()), 1), 1)
            jobs += [
                IntegrationJob(classes, size_range, slice(first, first + step))
                for first in range(0, threshold_count, step)
            ]
    return jobs


def integrate_job(
    job: IntegrationJob, object_counts: Ints, protocol: Protocol, *ranges: CurveSegments
) -> Integrals:
    """Join the ranges' segments into the curves of a job, and integrate them."""
    label = np.concatenate([segments.label for segments in ranges])
    class_offsets = np.searchsorted(label, np.arange(job.classes.start, job.classes.stop + 1))
    ties = _find_split_ties(label, ranges) if protocol.ties == "grouped" else []
    by_threshold = list(zip(*(segments.counts for segments in ranges), strict=True))
    # Shape (thresholds, segments + 1): the counts before each segment, over all classes.
    tp_offsets: Ints = np.array(
        [compute_offsets(np.hstack([c.total_true_positives for c in row])) for row in by_threshold]
    )
    detection_offsets: Ints = np.array(
        [compute_offsets(np.hstack([c.total_detections for c in row])) for row in by_threshold]
    )
    true_positives = np.diff(tp_offsets[:, class_offsets])
    totals = np.diff(detection_offsets[:, class_offsets])

    precision = np.empty(true_positives.sum())
    outputs = np.split(precision, tp_offsets[:-1, -1].cumsum())
    first_segments = np.searchsorted(label, label)
    for arguments in zip(outputs, by_threshold, tp_offsets, detection_offsets, strict=True):
        _fill_precision(*arguments, first_segments, ties)
    last_precision = np.nan_to_num(divide_or_nan(true_positives, totals))
    curves = Curves(
        precision, compute_offsets(true_positives.ravel()), object_counts, last_precision
    )
    reported_schemes = REPORTED_SCHEMES if job.size_range == ALL_SIZES else ()
    ap = {
        name: integrate_curves(curves, name, protocol.grid)
        for name in {protocol.scheme, *reported_schemes}
    }
    return Integrals(
        ap[protocol.scheme],
        {name: ap[name] for name in reported_schemes},
        true_positives,
        totals - true_positives,
    )


def _fill_precision(
    precision: Floats,
    range_counts: Sequence[CumulativeCounts],
    tp_offsets: Ints,
    detection_offsets: Ints,
    first_segments: Ints,
    ties: Sequence[tuple[int, int]],
) -> None:
    """Write the precision at each true positive of one IoU threshold.

    `first_segments` is the first segment of each segment's class.
    """
    start = 0
    for counts in range_counts:
        stop = start + len(counts.total_true_positives)
        earlier_tp, earlier_detections = (
            (totals[start:stop] - totals[first_segments[start:stop]]).repeat(
                counts.total_true_positives
            )
            for totals in (tp_offsets, detection_offsets)
        )
        np.divide(
            counts.true_positives + earlier_tp,
            counts.detections + earlier_detections,
            out=precision[tp_offsets[start] : tp_offsets[stop]],
        )
        start = stop
    for start, stop in ties:
        first = first_segments[start]
        precision[tp_offsets[start] : tp_offsets[stop]] = divide_or_nan(
            tp_offsets[stop] - tp_offsets[first], detection_offsets[stop] - detection_offsets[first]
        )


def _find_split_ties(label: Ints, ranges: Sequence[CurveSegments]) -> list[tuple[int, int]]:
    """Return the start and stop segment of each run of equal scores that spans ranges."""
    score = np.concatenate([segments.score for segments in ranges])
    offsets = np.union1d(find_run_offsets(label), find_run_offsets(score))
    return [(offsets[run], offsets[run + 1]) for run in np.flatnonzero(np.diff(offsets) > 1)]


def join_scores(
    jobs: Sequence[IntegrationJob],
    integrals: Sequence[Integrals],
    limited_counts: Sequence[tuple[Ints, list[Ints]]],
    object_counts: Ints,
    protocol: Protocol,
) -> Scores:
    """Combine the jobs' integrals, and the last output of `count_range` for each range."""
    shape = (len(object_counts), len(protocol.iou), object_counts.shape[1])
    ap = np.empty(shape)
    true_positives, false_positives = np.empty(shape, int), np.empty(shape, int)
    schemes = {name: np.empty(shape[1:]) for name in REPORTED_SCHEMES}
    for job, part in zip(jobs, integrals, strict=True):
        indices = job.size_range, job.thresholds, job.classes
        ap[indices] = part.ap
        true_positives[indices] = part.true_positives
        false_positives[indices] = part.false_positives
        for name, values in part.schemes.items():
            schemes[name][indices[1:]] = values
    limited_totals = np.zeros((len(protocol.max_detections), *shape[1:]), np.int64)
    limited_totals[-1:] = true_positives[ALL_SIZES]
    for label, counts_by_limit in limited_counts:
        for total, counts in zip(limited_totals[:-1], counts_by_limit, strict=True):
            np.add.at(total.T, label, counts.T)
    return Scores(ap, schemes, object_counts, true_positives, false_positives, limited_totals)
