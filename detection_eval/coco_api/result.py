"""Build a `Result` from the tables of one `evaluate` call, or from merged batches."""

from dataclasses import replace
from typing import Any

import numpy as np

from detection_eval._utils.arrays import get_group_indices
from detection_eval.data.catalogs import Classes, Images
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.evaluation.pipeline import match_and_score
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError
from detection_eval.formats.coco.schema import (
    Catalogs,
    Category,
    Image,
    build_classes,
    build_images,
)
from detection_eval.formats.common.json_parser import convert_records
from detection_eval.geometry.boxes import convert_boxes
from detection_eval.protocol.definition import Protocol

from .groups import GroupMatches, Ragged


def restore_box_tables(matches: GroupMatches) -> tuple[GroundTruth, Detections]:
    """Create tables of the matched boxes. `build_result` adds their catalogs."""

    def get_fields(ragged: Ragged[Any]) -> dict[str, Any]:
        groups = get_group_indices(ragged.offsets)
        return {
            "images": Images(()),
            "classes": Classes(()),
            "image": matches.image.take(groups),
            "label": matches.label.take(groups),
            "coordinates": ragged.records.box,
            "box_format": "xywh",
            "area": ragged.records.area,
            "has_row_numbers": False,
        }

    objects, detections = matches.objects, matches.detections
    return (
        GroundTruth(**get_fields(objects), crowd=objects.records.crowd),
        Detections(**get_fields(detections), score=detections.records.score),
    )


def build_result(
    ground_truth: GroundTruth, detections: Detections, matched: Protocol, params: Any, dataset: Any
) -> Result:
    """Evaluate the tables under `params`, with the image and category names of `dataset`."""
    image_ids, category_ids = (np.asarray(ids).tolist() for ids in (params.imgIds, params.catIds))
    if len(set(image_ids)) < len(image_ids):
        raise InputError("params.imgIds repeats an image; keep one entry of evalImgs per image")
    lists = {key: dataset.get(key) for key in ("images", "categories")}
    catalogs = convert_records(lists, Catalogs, "ground truth")
    entries = {image.id: image for image in catalogs.images or ()}
    images = build_images([entries.get(i) or Image(i) for i in image_ids], "ground truth")
    codes: Any = np.arange(len(category_ids) if params.useCats else 1)
    classes = Classes(("object",))
    if params.useCats:
        categories = {category.id: category for category in catalogs.categories or ()}
        selected = [categories.get(i) or Category(i) for i in category_ids]
        classes, codes = build_classes(selected, category_ids, codes, "ground truth", str)

    def complete_table[AnyTable: Table](table: AnyTable) -> AnyTable:
        if table.shapes is not None and not table.coordinates.any():
            table = replace(table, coordinates=convert_boxes(table.shapes.boxes, "xyxy", "xywh"))
        return replace(table.remap_classes(classes, codes), images=images)

    protocol = _create_protocol(matched, params)
    return match_and_score(complete_table(ground_truth), complete_table(detections), protocol)


def _create_protocol(matched: Protocol, params: Any) -> Protocol:
    """Add the fields that matching does not use, and keep the preset's values where they agree."""
    labels = dict(enumerate(params.areaRngLbl))
    changes: dict[str, Any] = {
        "iou": matched.iou,
        "max_detections": params.maxDets,
        "size_ranges": [
            (labels.get(index, name), *bounds)
            for index, (name, *bounds) in enumerate(matched.size_ranges)
        ],
        "class_agnostic": not params.useCats,
    }
    if not np.array_equal(params.recThrs, np.linspace(0, 1, 101)):
        changes["scheme"] = params.recThrs
    if matched.geometry == "keypoints":
        changes |= {"sigmas": matched.sigmas, "difficult": matched.difficult}
    return Protocol.preset("coco").replace(geometry=matched.geometry, **changes)
