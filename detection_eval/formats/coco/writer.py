"""Write a COCO dataset file and a COCO results file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detection_eval._utils.arrays import Array
from detection_eval.data.catalogs import Classes, Images, is_integer
from detection_eval.data.tables import GroundTruth, Table
from detection_eval.exceptions import format_count
from detection_eval.formats.base import Tables
from detection_eval.formats.common.attribute_records import iterate_attribute_records
from detection_eval.formats.common.writing import (
    build_size_records,
    find_file_names,
    get_flags,
    get_pixel_boxes,
    iterate_rows,
)
from detection_eval.geometry import GEOMETRIES
from detection_eval.geometry.base import Shapes
from detection_eval.geometry.boxes import compute_width_height
from detection_eval.geometry.keypoints import Keypoints
from detection_eval.geometry.masks import Masks
from detection_eval.geometry.rle import encode_rle

from .attributes import IMAGE_FIELDS, NESTED_KEY
from .schema import GENERATOR

_MAX_ID_DIGITS = 18  # Any such integer fits in int64.


def write_coco(tables: Tables, paths: Sequence[Path]) -> list[str]:
    """Write the tables, and warn of image file names whose suffix had to be assumed."""
    ground_truth = tables[0]
    image_ids = assign_image_ids(ground_truth.images).ids
    category_ids = _assign_category_ids(ground_truth.classes)
    file_names, assumed_count = find_file_names(ground_truth.images)

    def iterate_records(table: Table, columns: dict[str, Array]) -> Iterator[dict[str, Any]]:
        boxes = get_pixel_boxes(table, "xywh", "COCO")
        columns = {"bbox": boxes, **columns, **_build_shape_columns(table.shapes)}
        if table is not ground_truth and _has_shape_area(table):
            del columns["bbox"]  # pycocotools takes a result's area from its box, if it has one.
        if table.attributes:
            records = iterate_attribute_records(table.attributes, len(table))
            columns[NESTED_KEY] = np.fromiter(records, object, len(table))
        for image, label, *values in iterate_rows(table.image, table.label, *columns.values()):
            keys = {"image_id": image_ids[image], "category_id": category_ids[label]}
            yield keys | dict(zip(columns, values, strict=True))

    attributes = iterate_attribute_records(ground_truth.images.attributes, len(image_ids))
    images = zip(image_ids, file_names, build_size_records(ground_truth), attributes, strict=True)
    categories = zip(category_ids, ground_truth.classes.names, strict=True)
    dataset = {
        "info": {"generator": GENERATOR},
        "images": [
            {"id": image_id, "file_name": name, **size, **_nest_reserved_keys(values)}
            for image_id, name, size, values in images
        ],
        "categories": [{"id": category_id, "name": name} for category_id, name in categories],
        "annotations": list(iterate_records(ground_truth, _build_object_columns(ground_truth))),
    }
    paths[0].write_bytes(msgspec.json.encode(dataset))
    if len(tables) == 2:
        with paths[1].open("wb") as file:
            file.write(b"[")
            for index, record in enumerate(iterate_records(tables[1], {"score": tables[1].score})):
                file.write((b",\n" if index else b"") + msgspec.json.encode(record))
            file.write(b"]\n")
    if not assumed_count:
        return []
    return [
        f"file_name ends in .jpg for {format_count(assumed_count, 'image')} of unknown suffix. "
        "To use the actual suffixes, set images (--images) to the image directory."
    ]


def _nest_reserved_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Keep keys such as `license` at an image's top level, unless COCO gives them a meaning."""
    nested = {key: values[key] for key in values if key in IMAGE_FIELDS or key == NESTED_KEY}
    return {key: values[key] for key in values if key not in nested} | (
        {NESTED_KEY: nested} if nested else {}
    )


def assign_image_ids(images: Images) -> Images:
    """Return a catalog of COCO ids that sort like `images`, so tied scores keep their order."""
    ids = images.ids
    if not images.has_text_order and not all(isinstance(image, int) for image in ids):
        texts = list(map(str, ids))
        is_numeric = all(is_integer(text) and len(text) <= _MAX_ID_DIGITS for text in texts)
        if is_numeric and len(set(map(int, texts))) == len(texts):
            ids = tuple(map(int, texts))
        else:
            ids = tuple((images.ranks + 1).tolist())
    return Images(ids, has_text_order=images.has_text_order)


def _assign_category_ids(classes: Classes) -> Sequence[object]:
    ids = classes.ids or (tuple(map(int, classes.names)) if classes.is_numeric else None)
    return ids if ids and len(set(ids)) == len(ids) else range(1, len(classes) + 1)


def _build_object_columns(table: GroundTruth) -> dict[str, Array]:
    rows, shapes = np.arange(len(table)), table.shapes
    geometry_type = GEOMETRIES["box" if shapes is None else shapes.kind]
    geometry = geometry_type(table.coordinates, table.box_format, shapes, table.area)
    columns: dict[str, Array] = {"id": rows + 1, "area": geometry.compute_areas(rows)}
    if isinstance(shapes, Keypoints):
        is_difficult = get_flags(table, table.difficult)
        columns["num_keypoints"] = np.where(is_difficult, 0, shapes.is_visible.sum(axis=1))
    for name, flags in (("difficult", table.difficult), ("ignore", table.ignore)):
        if flags is not None and flags.any():
            columns[name] = flags.astype(int)
    return columns | {"iscrowd": get_flags(table, table.crowd).astype(int)}


def _build_shape_columns(shapes: Shapes | None) -> dict[str, Array]:
    if shapes is None:
        return {}
    if isinstance(shapes, Keypoints):
        return {"keypoints": shapes.points.reshape(len(shapes), 3 * shapes.point_count)}
    column = np.empty(len(shapes), object)
    if isinstance(shapes, Masks):
        masks = zip(shapes.sizes.tolist(), encode_rle(shapes), strict=True)
        for row, ((width, height), counts) in enumerate(masks):
            column[row] = {"size": [height, width], "counts": counts}
    else:
        for row in range(len(shapes)):
            column[row] = [ring.ravel().tolist() for ring in shapes.outlines(row)]
    return {"segmentation": column}


def _has_shape_area(detections: Table) -> bool:
    """Test whether the detections' areas come from their masks or keypoints, not their boxes."""
    if not isinstance(detections.shapes, Masks | Keypoints):
        return False
    width, height = compute_width_height(detections.coordinates, detections.box_format)
    return detections.area is None or not np.array_equal(detections.area, width * height)
