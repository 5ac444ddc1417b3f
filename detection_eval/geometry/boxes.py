"""Axis-aligned boxes: formats, validation, area and IoU."""

from typing import Self

import numpy as np
lazy import shapely

from detection_eval._utils.arrays import Floats, Ints
from detection_eval.exceptions import build_choice_error

from .base import (
    Bounds,
    Geometry,
    IntersectingPairs,
    Regions,
    compute_overlap_ratio,
    divide_or_zero,
)

BOX_FIELDS = {
    "xyxy": ("xmin", "ymin", "xmax", "ymax"),
    "xywh": ("x", "y", "width", "height"),
    "cxcywh": ("cx", "cy", "width", "height"),
}
BOX_FORMATS = (*BOX_FIELDS, *(f"rel-{order}" for order in BOX_FIELDS))

# A detector's normalized coordinates can overshoot [0, 1], but not by a whole image, and not in
# most values. A larger ratio of negative values is the noise of an untrained model.
_MAX_NORMALIZED_COORDINATE, _MIN_RATIO_WITHIN_ONE, _MAX_NEGATIVE_RATIO = 2, 0.5, 0.2
# Pixel coordinates are nearly always evident from this many rows, which saves a full scan.
_SAMPLE_ROW_COUNT = 64


def check_box_format(box_format: str) -> str:
    """Return the canonical name of `box_format`, or raise `InputError`."""
    name = str(box_format).strip().lower()
    if name not in BOX_FORMATS:
        raise build_choice_error("box format", box_format, BOX_FORMATS)
    return name


def get_coordinate_order(box_format: str) -> str:
    """Return `box_format` without its units: xyxy, xywh or cxcywh."""
    return box_format.removeprefix("rel-")


def compute_corners(coordinates: Floats, box_format: str) -> tuple[Floats, Floats, Floats, Floats]:
    """Compute left, top, right and bottom from `coordinates` of shape (box_count, 4)."""
    x, y, width, height = coordinates.T
    match get_coordinate_order(box_format):
        case "xywh":
            return x, y, x + width, y + height
        case "cxcywh":
            return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    left, top, right, bottom = coordinates.T
    return left, top, right, bottom


def compute_width_height(coordinates: Floats, box_format: str) -> tuple[Floats, Floats]:
    """Compute width and height. Stored values are returned exactly, not via the corners."""
    if get_coordinate_order(box_format) != "xyxy":
        return coordinates[:, 2], coordinates[:, 3]
    left, top, right, bottom = coordinates.T
    return right - left, bottom - top


def convert_boxes(coordinates: Floats, box_format: str, target_order: str) -> Floats:
    """Convert boxes to the coordinate order `target_order`, keeping their units."""
    if target_order == get_coordinate_order(box_format):
        return coordinates
    left, top, right, bottom = compute_corners(coordinates, box_format)
    if target_order == "xyxy":
        return np.column_stack([left, top, right, bottom])
    origin = (left, top) if target_order == "xywh" else ((left + right) / 2, (top + bottom) / 2)
    return np.column_stack([*origin, *compute_width_height(coordinates, box_format)])


def looks_normalized(coordinates: Floats) -> bool:
    """Return whether `coordinates` lie in [0, 1], allowing for a detector's overshoot."""
    if not coordinates.size or coordinates[:_SAMPLE_ROW_COUNT].max() >= _MAX_NORMALIZED_COORDINATE:
        return False
    return bool(
        0 < coordinates.max() < _MAX_NORMALIZED_COORDINATE
        and np.mean(coordinates <= 1) >= _MIN_RATIO_WITHIN_ONE
        and np.mean(coordinates < 0) < _MAX_NEGATIVE_RATIO
    )


def compute_box_iou(first: Floats, second: Floats) -> Floats:
    """Compute the IoU of two xyxy arrays of shape (box_count, 4), row by row."""
    rows, geometry = np.arange(len(first)), BoxGeometry(first)
    bounds = geometry.compute_bounds(rows)
    intersection = geometry._intersect_boxes(bounds, second)
    return compute_overlap_ratio(intersection, bounds.area, BoxGeometry(second).measure_areas(rows))


class BoxGeometry(Geometry):
    """Box IoU."""

    @property
    def pixel_offset(self) -> float:
        return float(self.inclusive_pixels)

    def measure_areas(self, rows: Ints) -> Floats:
        return self._compute_box_areas(self.coordinates.take(rows, axis=0))

    def compute_bounds(self, rows: Ints) -> Bounds:
        coordinates = self.coordinates.take(rows, axis=0).astype(self.dtype, copy=False)
        corners = compute_corners(coordinates, self.box_format)
        left, top, right, bottom = map(np.ascontiguousarray, corners)
        return Bounds(rows, left, top, right, bottom, self._compute_box_areas(coordinates))

    def compute_search_radius(self, min_overlap: float) -> float:
        # IoU >= t requires an intersection width of t times the wider box, so that box is at
        # most 1/t times as wide as the other. The distance is greatest at that extreme.
        return (1 / min_overlap - 1) * max(0.5, min_overlap)

    def compute_overlaps(
        self, detections: Self, pairs: IntersectingPairs, min_overlap: float, is_crowd: bool
    ) -> Floats:
        return compute_overlap_ratio(pairs.intersection, *pairs.get_areas(), is_crowd)

    def compute_region_coverage(self, rows: Ints, regions: Regions, indices: Ints) -> Floats:
        bounds = self.compute_bounds(rows)
        intersection = self._intersect_boxes(bounds, regions.boxes.take(indices, axis=0))
        coverage = divide_or_zero(intersection, bounds.area)
        # A polygon has no inclusive pixels, so these pairs use continuous coordinates.
        if (pairs := np.flatnonzero(regions.is_polygon.take(indices) & (intersection > 0))).size:
            boxes = shapely.box(*bounds.take(pairs)[1:5])
            clipped = shapely.intersection(boxes, regions.get_shapely_geometries()[indices[pairs]])
            coverage[pairs] = divide_or_zero(shapely.area(clipped), shapely.area(boxes))
        return coverage

    def _compute_box_areas(self, coordinates: Floats) -> Floats:
        width, height = compute_width_height(coordinates, self.box_format)
        return (width + 1) * (height + 1) if self.inclusive_pixels else width * height
