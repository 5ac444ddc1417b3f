"""Score given slices. The slices of a partition share one matching and one ranking."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import isnan
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints, compute_offsets, concatenate_ranges
from detection_eval._utils.progress import track_progress
from detection_eval.data.selection import ignore_objects
from detection_eval.engine.matching import match_detections
from detection_eval.evaluation.result import Evidence, Result, compute_nan_mean, nan_to_none
from detection_eval.exceptions import format_count

from .comparison import describe_coverage_mismatch
from .inputs import require_map
from .resampling import (
    MIN_RELIABLE_IMAGE_COUNT,
    Groups,
    Resampling,
    SubsetScorer,
    compute_bounds,
    compute_group_keys,
    compute_resampled_map,
    compute_t_margins,
    resample_groups,
    sum_biases,
)
from .slice_results import AttributeValue, Bounds, Slice, Slices, SliceScores


class Partition(NamedTuple):
    """Slices with disjoint images and the same objects. Overlapping slices need one each."""

    attributes: Sequence[Mapping[str, AttributeValue]]
    """The attribute values of each slice."""
    image_slices: Ints
    """Each image's index in `attributes`, or -1 for an image in no slice."""
    object_mask: Bools | None = None
    """The objects that count. The others are ignored."""
    detection_mask: Bools | None = None
    """The detections that are false positives if unmatched, of all detectors in sequence."""


def evaluate_partitions(
    results: Sequence[Result], partitions: Sequence[Partition], resampling: Resampling | None
) -> Slices:
    """Evaluate one or two aligned results on every slice of `partitions`, in their order."""
    require_map(first := results[0])
    class_sets = [labels for each in partitions for labels in _list_classes(first, each)]
    shared_labels = reduce(np.intersect1d, class_sets) if class_sets else np.zeros(0, int)
    slices = tuple(
        each
        for partition in track_progress(partitions, "Evaluating slices", len(partitions))
        for each in _PartitionScorer(results, partition, resampling).score_slices(shared_labels)
    )
    warnings = [warning for result in results for warning in result.warnings]
    small_count = sum(
        each.image_count < MIN_RELIABLE_IMAGE_COUNT for each in slices if each.interval
    )
    if small_count:
        warnings.append(
            f"The confidence intervals are approximate in {format_count(small_count, 'slice')} "
            f"with fewer than {MIN_RELIABLE_IMAGE_COUNT} images."
        )
    return Slices(
        slices=slices,
        shared_classes=tuple(first.classes[label] for label in shared_labels.tolist()),
        results=tuple(results),
        resampling=resampling,
        has_object_slices=any(each.object_mask is not None for each in partitions),
        coverage_mismatch=describe_coverage_mismatch(*results) if len(results) > 1 else None,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _find_object_keys(result: Result, partition: Partition) -> Ints:
    """Find the keys of the groups in which an object counts."""
    ground_truth, _, matches = result.evidence
    keys = compute_group_keys(ground_truth, partition.image_slices)
    mask = matches.is_object_evaluated & (keys >= 0)
    if partition.object_mask is not None:
        mask &= partition.object_mask
    return np.unique(keys[mask])


def _list_classes(result: Result, partition: Partition) -> list[Ints]:
    """List the classes with objects, for each slice that has any."""
    slice_indices, labels = np.divmod(_find_object_keys(result, partition), len(result.classes))
    starts = np.flatnonzero(np.diff(slice_indices, prepend=-1))
    return list(np.split(labels, starts)[1:])


def _match_again(results: Sequence[Result], partition: Partition) -> Iterator[Result]:
    """Yield the results with the matches of an object slice. Only their `evidence` changes."""
    offset = 0
    for result in results:
        ground_truth, detections, matches = result.evidence
        if partition.object_mask is not None:
            ground_truth = ignore_objects(ground_truth, partition.object_mask)
            matches = match_detections(ground_truth, detections, result.protocol)
        if partition.detection_mask is not None:
            mask = partition.detection_mask[offset : (offset := offset + len(detections))]
            matches = replace(matches, detection_flags=matches.detection_flags * mask)
        yield replace(result, match_data=Evidence(ground_truth, detections, matches))


class _PartitionScorer:
    """Holds the AP of every group of a partition. The first axis of each array is the detector."""

    def __init__(
        self, results: Sequence[Result], partition: Partition, resampling: Resampling | None
    ) -> None:
        self.partition, self.resampling, self.classes = partition, resampling, results[0].classes
        slice_count, class_count = len(partition.attributes), len(self.classes)
        if results[0].protocol.empty_classes == "skip":
            keys = _find_object_keys(results[0], partition)
        else:
            keys = np.arange(slice_count * class_count)
        groups = Groups(partition.image_slices, keys)
        scorers = [SubsetScorer(result, groups) for result in _match_again(results, partition)]
        self.labels: Ints = keys % class_count
        self.offsets = np.searchsorted(keys, np.arange(slice_count + 1) * class_count)
        self.object_counts: Ints = scorers[0].ranking.objects[0]
        self.ap = np.array([scorer.compute_ap_by_threshold() for scorer in scorers])
        self.image_counts = np.bincount(partition.image_slices + 1, minlength=slice_count + 1)[1:]
        self.object_images = scorers[0].object_images.take(np.argsort(scorers[0].object_groups))
        self.object_offsets = compute_offsets(self.object_counts)
        if resampling:
            self.resampled = resample_groups(scorers, resampling.resamples, resampling.seed)
            self.discounted = np.array([scorer.compute_discounted_ap() for scorer in scorers])

    def score_slices(self, shared_labels: Ints) -> Iterator[Slice]:
        is_shared = np.isin(self.labels, shared_labels) & (self.object_counts > 0)
        for index, attributes in enumerate(self.partition.attributes):
            groups = np.arange(*self.offsets[index : index + 2])
            names = [self.classes[label] for label in self.labels[groups].tolist()]
            ap: Floats = self.ap[:, :, groups].mean(axis=1)
            own, shared = (
                self._estimate_maps(index, g) for g in (groups, groups[is_shared[groups]])
            )
            first, *paired = (
                SliceScores(
                    map=own_map,
                    map_shared_classes=shared_map,
                    interval=own_bounds,
                    interval_shared_classes=shared_bounds,
                    ap=frozendict((n, v) for n, v in zip(names, row, strict=True) if not isnan(v)),
                )
                for (own_map, own_bounds), (shared_map, shared_bounds), row in zip(
                    own, shared, _append_difference(ap).tolist(), strict=True
                )
            )
            counts = self.object_counts[groups].tolist()
            image_count = int(self.image_counts[index])
            if self.partition.object_mask is not None:
                image_count = self._count_object_images(groups)
            yield Slice(
                **vars(first),
                attributes=frozendict(attributes),
                image_count=image_count,
                object_count=sum(counts),
                class_object_counts=frozendict(
                    (name, count) for name, count in zip(names, counts, strict=True) if count
                ),
                b=paired[0] if paired else None,
                difference=paired[1] if paired else None,
            )

    def _count_object_images(self, groups: Ints) -> int:
        rows = concatenate_ranges(self.object_offsets[groups], self.object_counts[groups])
        return len(np.unique(self.object_images[rows]))

    def _estimate_maps(self, index: int, groups: Ints) -> list[tuple[float | None, Bounds | None]]:
        """Estimate the mAP over `groups` of slice `index`: of A, or of A, B and B minus A."""
        maps = np.array([compute_nan_mean(ap[:, groups]) for ap in self.ap], float)
        values = _append_difference(maps)
        if not self.resampling or np.isnan(maps).any():
            return [(nan_to_none(value), None) for value in values]
        resampled_maps = compute_resampled_map(self.resampled[:, :, groups], maps)[:, :, 0]
        resampled = _append_difference(resampled_maps).T
        image_counts = self._count_object_images(groups), int(self.image_counts[index])
        margins = compute_t_margins(resampled, *image_counts, self.resampling.confidence)
        bias = sum_biases(maps, np.nanmean(self.discounted[:, groups], axis=1), resampled_maps.T)
        bounds = compute_bounds(maps, margins[:2], bias).T.tolist()
        bounds += compute_bounds(values[2:], margins[2:], None).T.tolist()
        return [(v, (low, high)) for v, (low, high) in zip(values.tolist(), bounds, strict=True)]


def _append_difference(values: Floats) -> Floats:
    """Append B minus A along the first axis, if it has two detectors."""
    return np.concatenate([values, np.diff(values, axis=0)])
