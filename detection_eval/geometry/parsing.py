"""Copy a caller's lists and arrays into validated `Shapes` columns."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import numpy as np

from detection_eval._utils.arrays import Array, Floats
from detection_eval._utils.validation import check_numbers, to_array
from detection_eval.exceptions import InputError

from .base import RowLocator, Shapes
from .keypoints import Keypoints
from .masks import Masks
from .polygons import Polygons, compute_rotated_corners
lazy from .rle import RunLengths, Segmentations

# A model's angle can exceed one full rotation, but not two. A larger value is in degrees.
_MAX_ANGLE_RADIANS = 4 * np.pi


class ShapeArguments(TypedDict, total=False):
    """The shape keywords of `from_arrays`. At most one is allowed, with one entry per row."""

    polygons: Any
    """A ring, as x, y, x, y, ... or as points, or a list of rings."""
    rotated_boxes: Any
    """cx, cy, width, height, and the angle in radians, clockwise on the screen."""
    masks: Any
    """A boolean image, or a COCO run-length encoding (RLE), compressed or not."""
    keypoints: Any
    """Points of x, y and optionally visibility, or COCO's flat list."""


def parse_shape_arguments(arguments: Mapping[str, Any]) -> Shapes | None:
    """Parse the one keyword of `ShapeArguments` that is not None, if any."""
    for name in arguments.keys() - SHAPE_PARSERS.keys():
        raise TypeError(f"from_arrays() got an unexpected keyword argument {name!r}")
    names = [name for name, values in arguments.items() if values is not None]
    if len(names) > 1:
        raise InputError(f"expected one kind of shape, but got {' and '.join(names)}")
    if not names:
        return None
    return SHAPE_PARSERS[names[0]](arguments[names[0]], lambda row: f"{names[0]}, row {row}")


def _parse_polygons(values: Any, locate_row: RowLocator) -> Polygons:
    if getattr(values, "ndim", 0) == 2 or getattr(values, "shape", ())[2:] == (2,):
        corners = to_array("polygons", values, np.float64)
        corners = corners.reshape(len(corners), np.prod(corners.shape[1:]))
        polygons = Polygons.from_corners(corners, locate_row)
    else:
        rows = [_parse_rings(value, locate_row(row)) for row, value in enumerate(values)]
        rings = [ring for row_rings in rows for ring in row_rings]
        lengths, counts = (np.array([*map(len, groups)], np.int64) for groups in (rings, rows))
        polygons = Polygons.from_rings(np.concatenate([[], *rings]), lengths, locate_row, counts)
    if (invalid_rows := np.flatnonzero(np.diff(polygons.point_offsets) < 3)).size:
        raise InputError(f"{locate_row(int(invalid_rows[0]))}: a polygon needs 3 points or more")
    return polygons


def _parse_rings(value: Any, location: str) -> list[Floats]:
    is_ring_list = np.iterable(value) and any(np.size(item) > 3 for item in value)
    rings = [to_array(location, ring, np.float64) for ring in (value if is_ring_list else [value])]
    for ring in rings:
        if ring.ndim > 1 and ring.shape[-1] != 2:
            raise InputError(f"{location} has shape {ring.shape}; expected (points, 2)")
    return [ring.ravel() for ring in rings]


def _parse_rotated_boxes(values: Any, locate_row: RowLocator) -> Polygons:
    boxes = to_array("rotated_boxes", values, np.float64)
    if boxes.size and boxes.shape[1:] != (5,):
        raise InputError(
            f"rotated_boxes has shape {boxes.shape}; expected (boxes, 5): cx, cy, width, height "
            "and the angle. Pass corners as polygons"
        )
    boxes = boxes.reshape(-1, 5)
    check_numbers(boxes, ("cx", "cy", "width", "height", "the angle"), locate_row)
    if (rows := np.flatnonzero((boxes[:, 2:4] < 0).any(axis=1))).size:
        raise InputError(f"{locate_row(int(rows[0]))}: the width or height is negative; correct it")
    if (rows := np.flatnonzero(np.abs(boxes[:, 4]) > _MAX_ANGLE_RADIANS)).size:
        raise InputError(
            f"{locate_row(int(rows[0]))}: the angle is {boxes[rows[0], 4]:g}, which looks like "
            "degrees. Expected radians, clockwise on the screen; convert with np.radians"
        )
    return Polygons.from_corners(compute_rotated_corners(boxes), locate_row)


def _parse_masks(values: Any, locate_row: RowLocator) -> Masks:
    if getattr(values, "ndim", 0) == 3:
        return _parse_bitmaps(np.asarray(values), locate_row)
    values = list(values)
    if values and all(isinstance(value, Mapping) for value in values):
        return _parse_rle(values, locate_row)
    parts: list[Masks] = []
    for row, value in enumerate(values):
        bitmap = to_array(locate_row(row), value, None)
        if bitmap.shape[:-2] not in ((), (1,)) or bitmap.ndim < 2:
            raise InputError(
                f"{locate_row(row)} has shape {bitmap.shape}; expected (height, width)"
            )
        bitmaps = bitmap.reshape(1, *bitmap.shape[-2:])
        parts.append(_parse_bitmaps(bitmaps, lambda _: locate_row(len(parts))))
    return Masks.join(parts)


def _parse_bitmaps(bitmaps: Array, locate_row: RowLocator) -> Masks:
    if bitmaps.dtype == bool:
        return Masks.from_bitmaps(bitmaps, locate_row)
    is_foreground = bitmaps != 0
    is_invalid = is_foreground & (bitmaps != 1) & (bitmaps != 255)
    if (rows := np.flatnonzero(is_invalid.any(axis=(1, 2)))).size:
        raise InputError(
            f"{locate_row(int(rows[0]))}: a mask contains values other than 0 and 1. Apply the "
            "model's threshold first, as in masks > 0.5"
        )
    return Masks.from_bitmaps(is_foreground, locate_row)


def _parse_rle(values: list[Any], locate_row: RowLocator) -> Masks:
    for row, value in enumerate(values):
        if np.shape(value.get("size")) != (2,) or "counts" not in value:
            raise InputError(
                f"{locate_row(row)}: expected `size`, as [height, width], and `counts`"
            )
    sizes = to_array("masks: `size`", [value["size"] for value in values], np.float64).tolist()
    segmentations = Segmentations(locate_row)
    segmentations.extend(
        [RunLengths(size, value["counts"]) for size, value in zip(sizes, values, strict=True)]
    )
    return segmentations.to_masks(np.zeros((len(values), 2)))


def _parse_keypoints(values: Any, locate_row: RowLocator) -> Keypoints:
    points = to_array("keypoints", values, np.float64)
    if points.shape[2:] == (2,):
        points = np.dstack([points, np.ones(points.shape[:2])])
    if points.size and points.ndim != 2 and points.shape[2:] != (3,):
        raise InputError(
            f"keypoints has shape {points.shape}; expected (objects, points, 3) for x, y and "
            "visibility, or (objects, points, 2)"
        )
    lengths = np.full(len(points), np.prod(points.shape[1:]), np.int64)
    return Keypoints.from_triples(points.ravel(), lengths, locate_row)


SHAPE_PARSERS: frozendict[str, Callable[[Any, RowLocator], Shapes]] = frozendict(
    polygons=_parse_polygons,
    rotated_boxes=_parse_rotated_boxes,
    masks=_parse_masks,
    keypoints=_parse_keypoints,
)
