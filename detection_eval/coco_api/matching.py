"""Run the engine's matcher under pycocotools' `params`."""

from copy import copy
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Ints, compute_offsets, find_run_offsets
from detection_eval._utils.sorting import (
    argsort_descending,
    argsort_stable,
    compute_indices_within_groups,
)
from detection_eval.data.catalogs import Classes, Images
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.engine.bitmasks import BitLayout
from detection_eval.engine.matching import match_detections
from detection_eval.engine.overlap_matrices import compute_overlap_matrices
from detection_eval.exceptions import InputError
from detection_eval.geometry.masks import Masks
from detection_eval.protocol.definition import Protocol

from .coco import load_columns
from .columns import SHAPE_KEYS, Columns
from .groups import Batch, DetectionRecords, GroupMatches, ObjectRecords, PairRecords, Ragged

MERGED_CATEGORY_ID = -1
"""The one category of an evaluation with `useCats=0`."""


class Evaluation(NamedTuple):
    """The inputs of one `evaluate` call, as they were at that time, and their matches."""

    ground_truth: GroundTruth
    detections: Detections
    batch: Batch

    def compute_ious(self) -> dict[tuple[Any, Any], Any]:
        """Compute `ious`, which has an empty list for a group without detections or objects."""
        image_ids, category_ids = self.batch.image_ids, self.batch.category_ids
        protocol = self.batch.matches.bit_layout.protocol
        matrices = compute_overlap_matrices(self.ground_truth, self.detections, protocol)
        ious: dict[tuple[Any, Any], Any] = {key: [] for key in product(image_ids, category_ids)}
        for (image, label), matrix in matrices.items():
            ious[image_ids[image], category_ids[label]] = matrix
        return ious


def evaluate_params(coco_gt: Any, coco_dt: Any, params: Any) -> Evaluation:
    """Match the detections. Raises `InputError` for what only pycocotools' code can evaluate."""
    image_ids, category_ids = (np.asarray(ids).tolist() for ids in (params.imgIds, params.catIds))
    iou_type, has_categories = params.iouType, bool(params.useCats)
    if not (image_ids and category_ids and len(params.areaRng) and iou_type in SHAPE_KEYS):
        raise InputError("params selects nothing to evaluate")
    if not has_categories and (
        iou_type == "keypoints" or len(set(category_ids)) < len(category_ids)
    ):
        raise InputError("useCats=0 requires boxes or masks, and distinct catIds")
    bit_layout, threshold_indices = _create_layout(
        iou_type,
        tuple(np.asarray(params.iouThrs, np.float64).tolist()),
        tuple((float(bounds[0]), float(bounds[1])) for bounds in params.areaRng),
        int(params.maxDets[-1]),
        tuple(np.ravel(params.kpt_oks_sigmas).tolist()) if iou_type == "keypoints" else (),
    )
    class_count = len(category_ids) if has_categories else 1
    catalogs = {"images": Images(tuple(image_ids)), "classes": Classes.from_ids(range(class_count))}

    def load_table(coco: Any, *, is_ground_truth: bool) -> tuple[dict[str, Any], Any, Ints]:
        """Return the table's fields, its other columns and its group ids, sorted by group."""
        columns = load_columns(
            coco, iou_type, image_ids, category_ids, is_ground_truth=is_ground_truth
        )
        rows, image, label = columns.find_rows(image_ids, category_ids)
        group_ids: Ints = np.multiply(image, len(category_ids), dtype=np.int64) + label
        if not has_categories:  # The order of `catIds` breaks ties.
            rows = rows.take(argsort_stable(group_ids))
            group_ids, label = image.astype(np.int64), np.zeros_like(label)
        if is_ground_truth:
            order = argsort_stable(group_ids)
        else:
            order = argsort_descending(group_ids, columns.values["score"].take(rows))
        # The rows are already sorted by image, so `image` is unchanged.
        fields, values = _take_rows(columns, rows.take(order))
        fields |= catalogs | {"image": image, "label": label.take(order)}
        return fields, values, group_ids.take(order)

    fields, objects, object_groups = load_table(coco_gt, is_ground_truth=True)
    difficult = objects["num_keypoints"] == 0 if iou_type == "keypoints" else None
    crowd, object_boxes = objects["iscrowd"] != 0, fields["coordinates"]
    ground_truth = GroundTruth(**fields, crowd=crowd, difficult=difficult)
    if iou_type == "keypoints" and ((objects["area"] < 0).any() or (object_boxes[:, 2:] < 0).any()):
        raise InputError("OKS requires an area, a width and a height that are not negative")
    fields, results, detection_groups = load_table(coco_dt, is_ground_truth=False)
    detections = Detections(**fields, score=results["score"])
    _check_mask_sizes(ground_truth, detections)
    matches = match_detections(ground_truth, detections, bit_layout.protocol)

    group_ids, object_offsets, detection_offsets = _merge_groups(object_groups, detection_groups)
    pairs = matches.pairs
    order = argsort_stable(pairs.detection)
    pair_counts = np.bincount(pairs.detection, minlength=len(detections))
    pair_offsets = compute_offsets(pair_counts).take(detection_offsets)
    first_objects = object_offsets[:-1].repeat(np.diff(pair_offsets))
    pair_records = PairRecords(
        pairs.rank_in_group.take(order),
        pairs.object.take(order) - first_objects,
        pairs.word_index.take(order),
        pairs.true_positive.take(order),
        pairs.ignored.take(order),
    )
    records = DetectionRecords(
        results["id"],
        detections.score,
        matches.detection_flags,
        detections.coordinates,
        results["area"],
    )
    object_records = ObjectRecords(
        objects["id"], matches.object_flags, object_boxes, objects["area"], crowd
    )
    counts, limit = np.diff(detection_offsets), params.maxDets[-1]
    if counts.max(initial=0) > limit:
        keep = np.flatnonzero(compute_indices_within_groups(detection_offsets) < limit)
        records = DetectionRecords._make(column.take(keep, axis=0) for column in records)
        detection_offsets = compute_offsets(np.minimum(counts, limit))
    image, label = np.divmod(group_ids, class_count)
    group_matches = GroupMatches(
        bit_layout,
        threshold_indices,
        label.astype(np.int32),
        image.astype(np.int32),
        Ragged(records, detection_offsets),
        Ragged(object_records, object_offsets),
        Ragged(pair_records, pair_offsets),
    )
    batch = Batch(
        group_matches,
        image_ids,
        category_ids if has_categories else [MERGED_CATEGORY_ID],
        list(map(copy, params.areaRng)),
        limit,
    )
    return Evaluation(ground_truth, detections, batch)


@lru_cache
def _create_layout(
    iou_type: str,
    thresholds: tuple[float, ...],
    area_ranges: tuple[tuple[float, float], ...],
    max_detections: int,
    sigmas: tuple[float, ...],
) -> tuple[BitLayout, tuple[int, ...]]:
    """Create the layout, in which size range `i` is `area_ranges[i]`, and `threshold_indices`."""
    protocol = Protocol.preset("coco").replace(
        geometry=iou_type,
        iou=thresholds,
        size_ranges={str(index or "all"): bounds for index, bounds in enumerate(area_ranges)},
        max_detections=max_detections,
        sigmas=sigmas,
        difficult="ignore-once",
    )
    return BitLayout(protocol), tuple(map(protocol.iou.index, thresholds))


def _take_rows(columns: Columns, rows: Ints) -> tuple[dict[str, Any], dict[str, Any]]:
    values = {key: column.take(rows, axis=0) for key, column in columns.values.items()}
    fields = {
        # Masks and detected keypoints are matched without their boxes.
        "coordinates": values["bbox"] if "bbox" in values else np.zeros((len(rows), 4)),
        "box_format": "xywh",
        "area": values["area"],
        "shapes": None if columns.shapes is None else columns.shapes.take(rows),
        "has_row_numbers": False,
    }
    return fields, values


def _check_mask_sizes(*tables: GroundTruth | Detections) -> None:
    masks = [
        (table.image, table.shapes.sizes) for table in tables if isinstance(table.shapes, Masks)
    ]
    sizes_by_image = np.zeros((len(tables[0].images), 2), np.int64)
    for image, sizes in masks:
        sizes_by_image[image] = sizes
    if any((sizes_by_image[image] != sizes).any() for image, sizes in masks):
        raise InputError("the masks of an image differ in size")


def _merge_groups(first: Ints, second: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the distinct ids of two sorted arrays, and the offset of each id in both arrays."""
    # A stable sort merges two sorted runs in linear time.
    ids = np.concatenate([first, second])
    order = np.argsort(ids, kind="stable")
    ids = ids.take(order)
    offsets = find_run_offsets(ids)
    first_offsets = compute_offsets(order < len(first)).take(offsets)
    return ids.take(offsets[:-1]), first_offsets, offsets - first_offsets
