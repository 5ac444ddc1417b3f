"""Stage 1: match detections to objects by overlap, within each image and class."""

import numpy as np

from detection_eval._utils.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    find_run_offsets,
    split_into_batches,
)
from detection_eval._utils.sorting import (
    argsort_descending,
    argsort_stable,
    compute_indices_within_groups,
)
from detection_eval._utils.threads import map_threads
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.exceptions import InputError
from detection_eval.geometry.base import Geometry
from detection_eval.geometry.boxes import BoxGeometry
from detection_eval.protocol.definition import PROTOCOL_FIELDS, Protocol

from .assignment import ObjectRoles, assign_objects
from .bitmasks import ALL_BITS, BitLayout
from .candidates import CandidatePairs, GroupedRows, create_geometry, find_candidate_pairs
from .matches import MatchedPairs, Matches
from .region_matching import RegionMatcher

# Threads match batches of complete images with about this many rows, which bounds memory.
_ROW_BATCH_SIZE = 1 << 17
POST_MATCHING_FIELDS = ("ties", "scheme", "grid", "empty_classes")


def match_detections(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> Matches:
    """Match two aligned tables at every IoU threshold and size range of `protocol`."""
    matcher = _Matcher(ground_truth, detections, protocol)
    object_rows, object_offsets = _group_by_image(ground_truth)
    detection_rows, detection_offsets = _group_by_image(detections)

    def match_batch(images: slice) -> list[MatchedPairs]:
        return matcher.match_rows(
            detection_rows[detection_offsets[images.start] : detection_offsets[images.stop]],
            object_rows[object_offsets[images.start] : object_offsets[images.stop]],
        )

    batches = split_into_batches(object_offsets + detection_offsets, _ROW_BATCH_SIZE)
    parts = [part for batch in map_threads(match_batch, batches or [slice(0, 0)]) for part in batch]
    return Matches(MatchedPairs.join(parts), matcher.detection_flags, matcher.object_flags)


def get_matching_protocol(protocol: Protocol) -> Protocol:
    """Reset the fields that do not affect matching, so that equal results imply equal matches."""
    defaults = {field: PROTOCOL_FIELDS[field].default for field in POST_MATCHING_FIELDS}
    # Class-agnostic evaluation orders the rows by `ties` before matching.
    ties = protocol.ties if protocol.class_agnostic else "input"
    return protocol.replace(name="", **defaults | {"ties": ties})


def _group_by_image(table: Table) -> tuple[Ints, Ints]:
    """Return the table's rows sorted by image, and the offset of each image in them."""
    rows = argsort_stable(table.image)
    images = np.arange(len(table.images) + 1, dtype=table.image.dtype)
    return rows, np.searchsorted(table.image.take(rows), images)


def _compute_group_ids(table: Table, rows: Ints) -> Ints:
    """Compute one integer per combination of image and class."""
    group_ids: Ints = np.multiply(table.image.take(rows), len(table.classes), dtype=np.int64)
    group_ids += table.label.take(rows)
    return group_ids


def _is_in_sorted(values: Ints, sorted_values: Ints) -> Bools:
    """Test membership. This is faster than `np.isin` when `values` is also sorted."""
    if not len(sorted_values):
        return np.zeros(len(values), bool)
    nearest = sorted_values.take(np.searchsorted(sorted_values, values), mode="clip")
    is_member: Bools = nearest == values
    return is_member


class _Matcher:
    """Matches batches of images. Batches share no row, so threads can write the flags together."""

    def __init__(
        self, ground_truth: GroundTruth, detections: Detections, protocol: Protocol
    ) -> None:
        self.ground_truth, self.detections, self.protocol = ground_truth, detections, protocol
        self.geometry = create_geometry(ground_truth, detections, protocol)
        self.bit_layout = BitLayout(protocol)
        self.detection_flags = np.zeros(len(detections), self.bit_layout.flag_type)
        self.object_flags = np.zeros(len(ground_truth), self.bit_layout.flag_type)
        self.verified_groups = self._compute_federated_groups(ground_truth.verified)
        self.partial_groups = self._compute_federated_groups(ground_truth.partial)
        self.region_matcher = None
        if ground_truth.ignore_regions:
            if detections.is_normalized and len(detections):
                raise InputError(
                    f"{ground_truth.source}: the ignore regions are in pixels, the detections are "
                    "normalized, and the image sizes are unknown. Set images (--images) to the "
                    "image directory"
                )
            regions = ground_truth.ignore_regions
            self.region_matcher = RegionMatcher(self.geometry, regions, self.bit_layout)

    def match_rows(self, detection_rows: Ints, object_rows: Ints) -> list[MatchedPairs]:
        """Match the rows of complete images."""
        objects = self._select_objects(object_rows)
        detections, ranks = self._select_detections(detection_rows, objects.group_ids)
        roles, is_crowd = self._compute_roles(objects.rows)
        candidates = self._find_candidates(detections, objects, is_crowd)
        parts = []
        for word_index in range(self.bit_layout.word_count):
            passed = self.bit_layout.compute_threshold_bitmasks(candidates.overlap, word_index)
            assignment = assign_objects(candidates, passed, roles, self.protocol)
            pairs = candidates.take(assignment.pair_index)
            parts.append(
                MatchedPairs(
                    detection=detections.rows.take(pairs.detection),
                    object=objects.rows.take(pairs.object),
                    overlap=pairs.overlap,
                    rank_in_group=ranks.take(pairs.detection).astype(np.int32),
                    word_index=np.full(len(pairs.overlap), word_index, np.int16),
                    true_positive=assignment.true_positive,
                    ignored=assignment.ignored,
                )
            )
        if self.region_matcher:
            parts += self.region_matcher.match_rows(detections.rows, ranks, parts)
        return parts

    def _compute_federated_groups(self, image_class_pairs: Ints | None) -> Ints:
        if image_class_pairs is None or not self.protocol.federated:
            return np.zeros(0, np.int64)
        images, labels = image_class_pairs.T
        group_ids: Ints = images.astype(np.int64) * len(self.ground_truth.classes) + labels
        return np.sort(group_ids)

    def _select_objects(self, rows: Ints) -> GroupedRows:
        if self.protocol.empty_shapes == "drop":
            rows = rows[self._compute_areas(self.geometry.ground_truth, rows) > 0]
        if self.protocol.duplicate_objects == "drop":
            rows = self._drop_duplicates(rows)
        group_ids = _compute_group_ids(self.ground_truth, rows)
        order = argsort_stable(group_ids)
        return GroupedRows(rows.take(order), group_ids.take(order))

    def _drop_duplicates(self, rows: Ints) -> Ints:
        """Keep the first of the objects that have equal image, class, box and shape."""
        table = self.ground_truth
        keys = np.column_stack([_compute_group_ids(table, rows), table.coordinates[rows]])
        _, codes, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        is_first, seen = np.ones(len(rows), bool), set()
        for index in np.flatnonzero(counts.take(codes) > 1):
            shape = table.shapes and table.shapes.take(rows[index : index + 1])
            arrays = vars(shape).values() if shape else ()
            key = (codes[index], *(array.tobytes() for array in arrays))
            is_first[index] = key not in seen
            seen.add(key)
        return rows.compress(is_first)

    def _select_detections(self, rows: Ints, object_groups: Ints) -> tuple[GroupedRows, Ints]:
        """Select and flag the detections to evaluate, sorted by group and descending score.

        Also returns each detection's rank toward `max_detections`.
        """
        protocol, table, geometry = self.protocol, self.detections, self.geometry.detections
        if protocol.min_score is not None:
            rows = rows[table.score.take(rows) >= protocol.min_score]
        group_ids = _compute_group_ids(table, rows)
        if not len(rows):
            return GroupedRows(rows, group_ids), rows
        scores = table.score.take(rows)
        order = argsort_descending(group_ids - group_ids.min(), scores)
        group_ids = group_ids.take(order)
        if not protocol.max_detections:
            ranks: Ints = np.zeros(len(rows), np.int64)
        elif protocol.cap_per == "class":
            ranks = compute_indices_within_groups(find_run_offsets(group_ids))
        else:
            images, ranks = table.image.take(rows), np.empty(len(rows), np.int64)
            image_order = argsort_descending(images - images[0], scores)
            ranks[image_order] = compute_indices_within_groups(find_run_offsets(images))
            ranks = ranks.take(order)
        is_selected = ranks < max(protocol.max_detections, default=len(rows))
        if protocol.federated:
            has_objects = _is_in_sorted(group_ids, object_groups)
            is_selected &= has_objects | _is_in_sorted(group_ids, self.verified_groups)
        if protocol.empty_shapes != "keep":
            is_selected &= self._compute_areas(geometry, rows.take(order)) > 0
        if not is_selected.all():
            keep = np.flatnonzero(is_selected)
            order, group_ids, ranks = order.take(keep), group_ids.take(keep), ranks.take(keep)
        rows = rows.take(order)
        flags = self._compute_range_flags(table, geometry, rows)
        if self.partial_groups.size:
            flags[_is_in_sorted(group_ids, self.partial_groups)] = 0
        self.detection_flags[rows] = flags
        return GroupedRows(rows, group_ids), ranks

    def _compute_areas(self, geometry: Geometry, rows: Ints) -> Floats:
        """Compute the areas that the protocol's `size_from` selects."""
        if self.protocol.size_from == "box":
            is_inclusive = bool(geometry.pixel_offset)
            geometry = BoxGeometry(
                geometry.coordinates, geometry.box_format, inclusive_pixels=is_inclusive
            )
        return geometry.compute_areas(rows)

    def _compute_range_flags(self, table: Table, geometry: Geometry, rows: Ints) -> Array:
        if table.is_normalized or not self.protocol.size_ranges:
            flags = np.ones(len(rows), self.bit_layout.flag_type)  # Only `all` is defined.
        else:
            flags = self.bit_layout.compute_range_flags(self._compute_areas(geometry, rows))
        if table.unselected is not None:
            flags[table.unselected.take(rows)] = 0
        return flags

    def _compute_roles(self, rows: Ints) -> tuple[ObjectRoles, Bools]:
        """Flag the objects, and return their roles and which ones use the crowd overlap."""
        protocol, table = self.protocol, self.ground_truth
        all_false = np.zeros(len(rows), bool)
        crowd = all_false if table.crowd is None else table.crowd.take(rows)
        difficult = all_false if table.difficult is None else table.difficult.take(rows)
        if protocol.crowd == "difficult":
            difficult = difficult | crowd
        if protocol.difficult == "count":
            difficult = all_false
        if protocol.ignore_flag == "ignore" and table.ignore is not None:
            difficult = difficult | table.ignore.take(rows)
        is_crowd = crowd if protocol.crowd in ("region", "group") else all_false
        is_ignored = difficult | crowd if protocol.crowd == "region" else difficult

        flags = self._compute_range_flags(table, self.geometry.ground_truth, rows)
        flags *= ~is_ignored
        self.object_flags[rows] = flags
        evaluated = self.bit_layout.expand_range_flags(flags)
        is_reusable = is_crowd | difficult if protocol.difficult == "ignore" else is_crowd
        reusable = is_reusable * ALL_BITS
        if protocol.matcher == "best":
            reusable |= ~evaluated * ~difficult  # Objects outside the range act as difficult.
        return ObjectRoles(evaluated * ~is_crowd, evaluated, reusable), is_crowd

    def _find_candidates(
        self, detections: GroupedRows, objects: GroupedRows, is_crowd: Bools
    ) -> CandidatePairs:
        """Find all candidate pairs, sorted by detection and then by `iou_ties`."""
        parts, min_overlap = [], self.bit_layout.min_overlaps[0]
        for crowd_value in (False, True):
            if (indices := np.flatnonzero(is_crowd == crowd_value)).size:
                subset = GroupedRows(objects.rows.take(indices), objects.group_ids.take(indices))
                pairs = find_candidate_pairs(
                    self.geometry, detections, subset, min_overlap, is_crowd=crowd_value
                )
                parts.append(pairs._replace(object=indices.take(pairs.object)))
        pairs = CandidatePairs.join(parts)
        sign = 1 if self.protocol.iou_ties == "first" else -1
        sort_keys = (pairs.detection + 1) * len(is_crowd) + sign * pairs.object
        return pairs.take(argsort_stable(sort_keys))
