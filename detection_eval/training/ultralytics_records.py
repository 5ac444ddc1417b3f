"""Copy the boxes that an Ultralytics validator scores, and evaluate them."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Floats
from detection_eval.data.catalogs import Classes, Images, normalize_name
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.engine.matching import match_detections
from detection_eval.evaluation.pipeline import score_matches
from detection_eval.evaluation.result import Evidence, Result
from detection_eval.exceptions import format_count
from detection_eval.protocol.definition import Protocol

from .tensors import convert_tensors


class ImageRecord(NamedTuple):
    """One image's boxes as the validator scores them: original pixels * `scale` + `offset`."""

    path: str
    size: tuple[int, int]
    object_boxes: Array
    object_labels: Array
    detection_boxes: Array
    detection_labels: Array
    scores: Array
    box_format: str = "xyxy"
    scale: tuple[float, float] = (1, 1)
    offset: tuple[float, float] = (0, 0)
    crowd: Bools | None = None
    area: Floats | None = None


def read_image(detections: Mapping[str, Any], targets: Mapping[str, Any]) -> ImageRecord:
    """Read an image whose boxes are in the pixels of the network's input."""
    (scale_y, scale_x), (offset_x, offset_y) = targets["ratio_pad"]
    height, width = targets["ori_shape"]
    return ImageRecord(
        path=os.path.abspath(targets["im_file"]),
        size=(width, height),
        object_boxes=_copy_tensor(targets["bboxes"]),
        object_labels=_copy_tensor(targets["cls"]),
        detection_boxes=_copy_tensor(detections["bboxes"]),
        detection_labels=_copy_tensor(detections["cls"]),
        scores=_copy_tensor(detections["conf"]),
        scale=(scale_x, scale_y),
        offset=(offset_x, offset_y),
    )


def read_coco_image(
    entries: Sequence[Mapping[str, Any]],
    detections: Mapping[str, Any],
    targets: Mapping[str, Any],
    validator: Any,
) -> ImageRecord:
    """Read an image of COCO val2017, whose result `entries` are scored against COCO's own JSON."""
    annotations = validator.coco_labels[int(Path(targets["im_file"]).stem)]
    height, width = targets["ori_shape"]
    return ImageRecord(
        path=os.path.abspath(targets["im_file"]),
        size=(width, height),
        object_boxes=np.array([item["bbox"] for item in annotations]).reshape(-1, 4),
        object_labels=np.array(
            [validator.class_map.index(item["category_id"]) for item in annotations]
        ),
        detection_boxes=np.array([entry["bbox"] for entry in entries]).reshape(-1, 4),
        detection_labels=_copy_tensor(detections["cls"]),
        scores=np.array([entry["score"] for entry in entries]),
        box_format="xywh",
        crowd=np.array([item["iscrowd"] for item in annotations], bool),
        area=np.array([item.get("area", np.nan) for item in annotations], float),
    )


def evaluate_records(
    records: Sequence[ImageRecord], names: Mapping[int, str], protocol: Protocol
) -> Result:
    """Match the boxes as they are recorded, and return a result in the original images' pixels.

    Rescaling preserves an IoU except for rounding, which decides one that equals a threshold.
    """
    ground_truth, detections = _build_tables(records, names)
    matches = match_detections(ground_truth, detections, protocol)
    scales: Floats = np.tile(np.array([record.scale for record in records], float), 2)
    offsets: Floats = np.tile(np.array([record.offset for record in records], float), 2)

    def rescale_boxes[AnyTable: Table](table: AnyTable) -> AnyTable:
        coordinates: Floats = table.coordinates - offsets.take(table.image, axis=0)
        coordinates /= scales.take(table.image, axis=0)
        return replace(table, coordinates=coordinates)

    evidence = Evidence(rescale_boxes(ground_truth), rescale_boxes(detections), matches)
    return score_matches(evidence, protocol)


def _copy_tensor(tensor: Any) -> Array:
    return np.array(convert_tensors(tensor), np.float32)


def _build_tables(
    records: Sequence[ImageRecord], names: Mapping[int, str]
) -> tuple[GroundTruth, Detections]:
    def concatenate_field(name: str, dtype: type) -> Array:
        parts = [getattr(record, name) for record in records]
        joined: Array = np.concatenate(parts, dtype=dtype, casting="unsafe")
        return joined

    object_labels = concatenate_field("object_labels", np.int32)
    detection_labels = concatenate_field("detection_labels", np.int32)
    max_label = max(*names, object_labels.max(initial=0), detection_labels.max(initial=0))
    image_codes = np.arange(len(records), dtype=np.int32)
    shared_fields: dict[str, Any] = {
        "images": _build_images(records),
        "classes": _build_classes(names, int(max_label) + 1),
        "box_format": records[0].box_format,
        "has_row_numbers": False,
    }
    ground_truth = GroundTruth(
        **shared_fields,
        image=image_codes.repeat([len(record.object_labels) for record in records]),
        label=object_labels,
        coordinates=concatenate_field("object_boxes", float),
        crowd=None if records[0].crowd is None else concatenate_field("crowd", bool),
        area=None if records[0].area is None else concatenate_field("area", float),
    )
    # A diverged or overflowing model must not stop the training. Ultralytics matches no such box.
    boxes = concatenate_field("detection_boxes", float)
    is_invalid = ~np.isfinite(boxes).all(axis=1)
    boxes[is_invalid] = 0
    detections = Detections(
        **shared_fields,
        image=image_codes.repeat([len(record.scores) for record in records]),
        label=detection_labels,
        coordinates=boxes,
        score=concatenate_field("scores", float),
    )
    if invalid_count := int(is_invalid.sum()):
        detections = detections.add_warning(
            f"Found {format_count(invalid_count, 'detection')} with NaN or infinite coordinates. "
            "Each is scored as an empty box, which matches nothing."
        )
    return ground_truth, detections


def _build_images(records: Sequence[ImageRecord]) -> Images:
    paths = [record.path for record in records]
    directory = None
    if len({os.path.splitdrive(path)[0] for path in paths}) == 1:
        directory = os.path.commonpath([os.path.dirname(path) for path in paths])
        paths = [Path(path).relative_to(directory).as_posix() for path in paths]
    images = Images.from_files(paths, np.array([record.size for record in records], float))
    # Ultralytics scores a file as often as the dataset lists it.
    ids = images.ids if len(set(paths)) == len(paths) else tuple(range(len(paths)))
    return replace(images, ids=ids, directory=directory)


def _build_classes(names: Mapping[int, str], class_count: int) -> Classes:
    """Name each class index. Classes that share a name stay separate, as in Ultralytics."""
    texts = [normalize_name(str(names.get(index, index))) for index in range(class_count)]
    counts = Counter(texts)
    unique = [text if counts[text] == 1 else f"{text} ({i})" for i, text in enumerate(texts)]
    return Classes(tuple(unique), numbering=tuple(enumerate(unique)), is_declared=True)
