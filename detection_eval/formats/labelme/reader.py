"""Read LabelMe and X-AnyLabeling annotations: one JSON file per image, with the same stem."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval._utils.files import list_files_by_stem
from detection_eval._utils.progress import track_progress
from detection_eval.data.image_files import contains_images
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.exceptions import InputError, format_count, format_value
from detection_eval.formats.base import ReadOptions, create_rereader
from detection_eval.formats.common import bitmaps
from detection_eval.formats.common.annotation_builder import AnnotationBuilder, Ring, build_ellipse
from detection_eval.formats.common.json_parser import JsonFile

_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip", "cuboid")
_POLYGON_TYPES = ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral")
# LabelMe reserves these labels for the class ids -1 and 0 of its exports.
_IGNORE_LABEL, _BACKGROUND_LABEL = "__ignore__", "_background_"
_NO_GROUP = (None, "", "null", "None", -1)


class _Point(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    x: float
    y: float


class _Flags(msgspec.Struct, gc=False):
    difficult: bool | None = None


class _Shape(msgspec.Struct, gc=False):
    label: str | int
    points: list[_Point]
    shape_type: str | None = None
    group_id: int | str | None = None
    score: float | None = None
    confidence: float | None = None
    difficult: bool | None = None
    mask: str | None = None
    flags: _Flags | list[Any] | None = None


class _File(msgspec.Struct, gc=False, rename="camel"):
    shapes: list[_Shape] | None
    image_width: float | None = None
    image_height: float | None = None


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    ground_truth = _read_shapes(source).build_ground_truth(
        options.geometry, create_rereader(read_ground_truth, source, options)
    )
    return _attach_image_directory(ground_truth, source)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    detections = _read_shapes(source).build_detections(
        options.geometry,
        create_rereader(read_detections, source, options),
        'Add a "score" to each shape',
    )
    return _attach_image_directory(detections, source)


def _attach_image_directory[AnyTable: Table](table: AnyTable, source: Path) -> AnyTable:
    """Record `source` as the image directory if it contains images, LabelMe's default."""
    if not contains_images(source):
        return table
    return replace(table, images=replace(table.images, directory=str(source.absolute())))


def _read_shapes(source: Path) -> AnnotationBuilder:
    files = list_files_by_stem(source, (".json",))
    paths: list[str] = []
    background_count = 0
    builder = AnnotationBuilder(source, lambda image, shape: f"{paths[image]}, shapes[{shape}]")
    for name, path in track_progress(files.items(), "Reading JSON files", len(files)):
        try:
            file = JsonFile(path).decode(_File)
        except InputError:
            if source.is_dir() and _is_unrelated(JsonFile(path).decode(object)):
                continue
            raise
        paths.append(path)
        image = builder.add_image(name, file.image_width, file.image_height)
        for index, shape in enumerate(file.shapes or ()):
            if shape.label == _BACKGROUND_LABEL:
                background_count += 1
            else:
                _add_shape(builder, image, index, shape)
    if background_count:
        builder.warnings.append(
            f"{source}: skipped {format_count(background_count, 'shape')} with LabelMe's "
            f"reserved label {_BACKGROUND_LABEL}."
        )
    if files and not paths:
        raise InputError(
            f"{source}: no JSON file has LabelMe's `shapes`; pass the annotation directory"
        )
    return builder


def _is_unrelated(document: object) -> bool:
    """Test whether valid JSON has none of LabelMe's keys, and so belongs to another tool."""
    keys = ("shapes", "imagePath", "imageData")
    return not isinstance(document, dict) or document.keys().isdisjoint(keys)


def _add_shape(builder: AnnotationBuilder, image: int, index: int, shape: _Shape) -> None:
    if (shape_type := (shape.shape_type or "polygon").strip().lower()) in _TYPES_WITHOUT_AREA:
        builder.skipped_types.append(shape_type)
        return
    if (ring := _build_ring(shape_type, shape.points)) is None:
        raise InputError(
            f"{builder.describe(image, index)}: {len(shape.points)} points do not form a "
            f"supported shape of type {format_value(shape.shape_type)}; correct or remove it"
        )
    decode_mask = partial(_decode_mask, shape.mask or "", ring) if shape_type == "mask" else None
    if shape.label == _IGNORE_LABEL:
        builder.add_ignore_region(image, index, ring, decode_mask)
        return
    builder.add_shape(
        image,
        index,
        str(shape.label),
        ring,
        shape.confidence if shape.score is None else shape.score,
        group=None if shape.group_id in _NO_GROUP else str(shape.group_id),
        difficult=_is_difficult(shape),
        decode_mask=decode_mask,
    )


def _decode_mask(text: str, box: Ring) -> Floats:
    """Decode the base64 PNG `text`, which covers `box`."""
    boxes = bitmaps.compute_run_boxes(bitmaps.decode_png(text, channel="R"))
    return boxes + np.array([*box[:2], *box[:2]], np.float64)


def _is_difficult(shape: _Shape) -> bool:
    return bool(shape.difficult or (type(shape.flags) is _Flags and shape.flags.difficult))


def _compute_bounds(points: list[_Point]) -> Ring:
    """Return the box (xyxy) around `points`, since a rectangle may start at any corner."""
    xs, ys = [point.x for point in points], [point.y for point in points]
    return [min(xs), min(ys), max(xs), max(ys)]


def _build_ring(shape_type: str, points: list[_Point]) -> Ring | None:
    if len(points) > 2 and shape_type in _POLYGON_TYPES:
        # Some tools save a rectangle's four corners, and not always in perimeter order.
        if (
            shape_type == "rectangle"
            and len({p.x for p in points}) == len({p.y for p in points}) == 2
        ):
            return _compute_bounds(points)
        return [value for point in points for value in (point.x, point.y)]
    if len(points) == 4 and shape_type == "ellipse":  # X-AnyLabeling stores its rotated frame.
        first, second, third, fourth = ((point.x, point.y) for point in points)
        angle = math.degrees(math.atan2(second[1] - first[1], second[0] - first[0]))
        x, y = (first[0] + third[0]) / 2, (first[1] + third[1]) / 2
        return build_ellipse(
            x, y, math.dist(first, second) / 2, math.dist(first, fourth) / 2, angle
        )
    if len(points) != 2:
        return None
    if shape_type == "circle":
        center, perimeter_point = points
        radius = math.hypot(perimeter_point.x - center.x, perimeter_point.y - center.y)
        return build_ellipse(center.x, center.y, radius, radius, 0)
    if shape_type not in ("rectangle", "rotation", "polygon", "mask"):
        return None
    if shape_type == "mask":  # LabelMe truncates the corners to pixels, and includes both.
        return list(np.trunc(_compute_bounds(points)) + np.array([0, 0, 1, 1]))
    return _compute_bounds(points)
