"""Find candidate pairs: a detection and an object whose overlap reaches the lowest threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detection_eval._utils import limits
from detection_eval._utils.arrays import (
    Floats,
    Ints,
    compute_offsets,
    find_run_offsets,
    get_group_indices,
    split_into_batches,
)
from detection_eval._utils.sorting import argsort_stable
from detection_eval.data.catalogs import Images
from detection_eval.data.tables import Table
from detection_eval.exceptions import InputError
from detection_eval.geometry import GEOMETRIES
from detection_eval.geometry.base import Bounds, Geometry, IntersectingPairs
from detection_eval.protocol.definition import Protocol

# Temporary arrays of this many pairs fit in the processor's cache.
_PAIR_BATCH_SIZE = 1 << 17
# Relative margins for float32 rounding, so that a pair at the threshold stays in its window.
_RADIUS_MARGIN, _CENTER_MARGIN = 1e-4, 1e-6


class GeometryPair(NamedTuple):
    """The geometries to compare, and the images that an error message names."""

    ground_truth: Geometry
    detections: Geometry
    detection_images: Ints
    """Each detection's index in `images`."""
    images: Images


class GroupedRows(NamedTuple):
    """Table rows sorted by group. Only rows of the same group are compared."""

    rows: Ints
    group_ids: Ints
    """Ascending. A group is usually one class in one image."""


class CandidatePairs(NamedTuple):
    """Pairs of a detection and an object, with their overlap."""

    detection: Ints
    object: Ints
    overlap: Floats

    def take(self, indices: Ints) -> CandidatePairs:
        return CandidatePairs._make(column.take(indices) for column in self)

    @staticmethod
    def join(parts: Sequence[CandidatePairs]) -> CandidatePairs:
        if not parts:
            return CandidatePairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        return CandidatePairs._make(map(np.concatenate, zip(*parts, strict=True)))


def create_geometry(ground_truth: Table, detections: Table, protocol: Protocol) -> GeometryPair:
    """Create the protocol's geometry for two aligned tables, which may be the same table."""
    objects, detected = (
        GEOMETRIES[protocol.geometry](
            table.coordinates,
            table.box_format,
            table.shapes,
            table.area,
            is_ground_truth=is_ground_truth,
            inclusive_pixels=protocol.inclusive_pixels,
            single_precision=protocol.single_precision,
            sigmas=protocol.sigmas,
        )
        for table, is_ground_truth in ((ground_truth, True), (detections, False))
    )
    objects.check_compatible(detected, ground_truth.source, detections.source)
    return GeometryPair(objects, detected, detections.image, ground_truth.images)


def find_candidate_pairs(
    geometry: GeometryPair,
    detections: GroupedRows,
    objects: GroupedRows,
    min_overlap: float,
    *,
    is_crowd: bool = False,
) -> CandidatePairs:
    """Find the pairs in a common group whose overlap is at least `min_overlap`.

    The result is sorted by detection, and has indices into `detections` and `objects`. With
    `is_crowd`, overlap is the intersection divided by the detection's area.
    """
    # Most detections are in a group without objects, and are dropped first.
    object_offsets = find_run_offsets(objects.group_ids)
    group_ids = objects.group_ids.take(object_offsets[:-1])
    id_ranges = np.column_stack([group_ids, group_ids + 1])
    starts, stops = np.searchsorted(detections.group_ids, id_ranges).T
    if not (counts := stops - starts).any():
        return CandidatePairs.join([])
    offsets = compute_offsets(counts)
    groups = get_group_indices(offsets)
    selected = np.arange(len(groups)) + (starts - offsets[:-1]).take(groups)

    ground_truth, threshold = geometry.ground_truth, float(min_overlap)
    rows, pixel_offset = detections.rows.take(selected), ground_truth.pixel_offset
    detection_bounds = geometry.detections.compute_bounds(rows)
    object_bounds = ground_truth.compute_search_bounds(objects.rows, threshold)
    radius = np.inf if is_crowd else ground_truth.compute_search_radius(threshold)
    object_order, window_starts, window_stops = _find_windows(
        detection_bounds, groups, object_bounds, object_offsets, radius, pixel_offset
    )
    object_bounds = object_bounds.take(object_order)
    pair_offsets = compute_offsets(window_stops - window_starts)
    if pair_offsets[-1] > (limit := limits.MAX_NEARBY_PAIRS_PER_IMAGE):
        _check_pair_limit(geometry, rows, np.diff(pair_offsets), "lie near each other", limit)

    parts, unchecked_count = [], 0
    for batch in split_into_batches(pair_offsets, _PAIR_BATCH_SIZE):
        detection_indices = get_group_indices(pair_offsets[batch.start : batch.stop + 1])
        object_indices = np.arange(pair_offsets[batch.start], pair_offsets[batch.stop])
        object_indices += (window_starts[batch] - pair_offsets[batch]).take(detection_indices)
        detection_indices += batch.start
        pairs = _intersect_bounds(
            detection_bounds, object_bounds, detection_indices, object_indices, pixel_offset
        )
        overlaps = ground_truth.compute_overlaps(geometry.detections, pairs, threshold, is_crowd)
        keep_indices = np.flatnonzero(overlaps >= min_overlap)
        parts.append(CandidatePairs(pairs.detection, pairs.object, overlaps).take(keep_indices))
        unchecked_count += len(keep_indices)
        if unchecked_count > (limit := limits.MAX_OVERLAPPING_PAIRS):
            unchecked_count = 0
            paired = np.concatenate([part.detection for part in parts])
            pair_counts = np.bincount(paired, minlength=len(rows))
            _check_pair_limit(geometry, rows, pair_counts, "overlap", limit)
    candidates = CandidatePairs.join(parts)
    return candidates._replace(
        detection=selected.take(candidates.detection), object=object_order.take(candidates.object)
    )


def _find_windows(
    detections: Bounds,
    groups: Ints,
    objects: Bounds,
    offsets: Ints,
    radius: float,
    pixel_offset: float,
) -> tuple[Ints, Ints, Ints]:
    """Sort each group's objects by center x, and find the range within `radius` of each detection.

    A group of n objects is split into n bins of equal width, so a range takes two lookups.
    Returns the order of the objects, and the start and stop of each detection's range in it.
    """
    if radius == np.inf:
        return np.arange(offsets[-1]), offsets.take(groups), offsets.take(groups + 1)
    counts = np.diff(offsets)
    centers: Floats = np.add(objects.left, objects.right, dtype=np.float64) / 2
    min_centers = np.minimum.reduceat(centers, offsets[:-1])
    extents = np.maximum.reduceat(centers, offsets[:-1]) - min_centers
    bins_per_pixel = counts / np.maximum(extents, 1e-30)  # The floor avoids a division by zero.

    def compute_bins(group_indices: Ints, *x_values: Floats) -> list[Ints]:
        origin, scale, last_bin, first_bin = (
            column.take(group_indices)
            for column in (min_centers, bins_per_pixel, counts - 1, offsets)
        )
        positions = (np.maximum((x - origin) * scale, 0) for x in x_values)
        return [np.minimum(position, last_bin).astype(int) + first_bin for position in positions]

    (bins,) = compute_bins(get_group_indices(offsets), centers)
    bin_offsets = compute_offsets(np.bincount(bins, minlength=len(bins)))
    centers = np.add(detections.left, detections.right, dtype=np.float64) / 2
    widths: Floats = np.abs(detections.right - detections.left + pixel_offset)
    distances: Floats = widths * (radius + _RADIUS_MARGIN) + np.abs(centers) * _CENTER_MARGIN
    first_bins, last_bins = compute_bins(groups, centers - distances, centers + distances)
    return argsort_stable(bins), bin_offsets.take(first_bins), bin_offsets.take(last_bins + 1)


def _intersect_bounds(
    detections: Bounds, objects: Bounds, first: Ints, second: Ints, pixel_offset: float
) -> IntersectingPairs:
    """Select the pairs of detection `first[i]` and object `second[i]` whose bounds intersect."""
    # The vertical test rejects more pairs, since the windows already filter horizontally.
    height = np.minimum(detections.bottom.take(first), objects.bottom.take(second))
    height -= np.maximum(detections.top.take(first), objects.top.take(second))
    keep = np.flatnonzero(height > -pixel_offset)
    first, second, height = first.take(keep), second.take(keep), height.take(keep)
    width = np.minimum(detections.right.take(first), objects.right.take(second))
    width -= np.maximum(detections.left.take(first), objects.left.take(second))
    keep = np.flatnonzero(width > -pixel_offset)
    intersection = ((width + pixel_offset) * (height + pixel_offset)).take(keep)
    return IntersectingPairs(detections, objects, first.take(keep), second.take(keep), intersection)


def _check_pair_limit(
    geometry: GeometryPair, rows: Ints, pair_counts: Ints, relation: str, limit: int
) -> None:
    counts_by_image = np.bincount(geometry.detection_images[rows], pair_counts)
    if counts_by_image.max() > limit:
        raise InputError(
            f"image {geometry.images.get_name(int(counts_by_image.argmax()))}: more than the "
            f"limit of {limit:,} pairs of a detection and an object {relation}. Remove duplicate "
            "boxes, split the image into tiles, or set max_detections (--set max_detections=N)"
        )
