"""COCO and LVIS JSON."""

import re

from detection_eval.exceptions import format_list
from detection_eval.formats.base import (
    HEAD_SIZE,
    Capability,
    Confidence,
    Format,
    SourceSample,
    Trait,
    Writer,
    build_unsupported_error,
)

lazy from . import reader, writer


def detect_coco(sample: SourceSample) -> Confidence:
    keys = sample.json_keys
    if "image_id" in keys and keys & {"category_id", "bbox"}:
        return Confidence.HIGH
    if keys >= {"LabelName", "Subcategory"}:  # The class hierarchy of Open Images.
        return Confidence.LOW
    is_truncated = sample.path.stat().st_size > HEAD_SIZE
    if "annotations" in keys or is_truncated or re.fullmatch(r"\s*\[\s*\]\s*", sample.head):
        return Confidence.MEDIUM
    return Confidence.LOW


def _reject_unrelated_json(sample: SourceSample) -> None:
    """Reject JSON without any COCO key. For other invalid files, the reader names the error."""
    coco_keys = {"image_id", "category_id"}
    if not sample.head.lstrip().startswith("["):
        coco_keys |= {"images", "annotations", "categories", "info", "licenses"}
    if sample.json_keys and coco_keys.isdisjoint(sample.json_keys):
        raise build_unsupported_error(
            sample.path,
            f"JSON with the keys {format_list(sample.json_keys)} is not from LabelMe or Label "
            "Studio, and lacks COCO's image_id and category_id",
        )


FORMAT = Format(
    name="coco",
    suffixes=(".json",),
    detect=detect_coco,
    read_ground_truth=lambda source, options: reader.read_ground_truth(source, options),
    read_detections=lambda source, options: reader.read_detections(source, options),
    writer=Writer(
        title="COCO",
        write=lambda tables, paths: writer.write_coco(tables, paths),
        suffix=".json",
        capabilities=Capability.ATTRIBUTES
        | Capability.DIFFICULT
        | Capability.CROWD
        | Capability.IGNORE_FLAG
        | Capability.AREA
        | Capability.SHAPES
        | Capability.IMAGE_SIZES
        | Capability.EMPTY_CLASSES
        | Capability.ROW_ORDER,
        convert_images=lambda images: writer.assign_image_ids(images),
    ),
    traits=Trait.UNIFORM_UNITS,
    reject_lookalikes=_reject_unrelated_json,
)
