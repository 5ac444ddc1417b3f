"""Read the format of torchvision's `BoundingBoxes`, without importing torchvision."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval.exceptions import InputError
from detection_eval.geometry.boxes import BOX_FIELDS, convert_boxes, get_coordinate_order
from detection_eval.geometry.polygons import compute_rotated_corners

from .options import EvaluatorConfig
from .state import Role
from .tensors import convert_tensors

_ROTATED_FIELD_COUNTS = {"xywhr": 5, "cxcywhr": 5, "xyxyxyxy": 8}
_BOX_KEYS = ("boxes", "rotated_boxes", "polygons")


def find_formatted_boxes(batch: Sequence[Mapping[str, Any]]) -> list[tuple[int, str]]:
    """Return the image index and the key of each `BoundingBoxes` in a batch."""
    if (tv_tensors := sys.modules.get("torchvision.tv_tensors")) is None:
        return []
    return [
        (index, key)
        for index, entry in enumerate(batch)
        for key in _BOX_KEYS
        if key in entry and isinstance(entry[key], tv_tensors.BoundingBoxes)
    ]


def convert_formatted_boxes(
    entry: Mapping[str, Any], key: str, role: Role, config: EvaluatorConfig, location: str
) -> Mapping[str, Any]:
    """Return the dict with `entry[key]` as boxes in the evaluator's format, or as polygons."""
    declared = entry[key].format.name.lower()
    option = "box_format" if role == "preds" else "gt_box_format"
    box_format = get_coordinate_order(config.get_box_format(role))
    description = f"{location}: {key!r} is a BoundingBoxes of format {declared.upper()}"
    if key == "boxes" and declared != box_format and role in config.explicit_format_roles:
        hint = f", or set {option}={declared!r}" if declared in BOX_FIELDS else ""
        raise InputError(
            f"{description}, but the evaluator's format is {box_format!r}. "
            f"Remove box_format and gt_box_format{hint}"
        )
    values = convert_tensors(entry[key]).astype(np.float64)
    field_count = _ROTATED_FIELD_COUNTS.get(declared, 4)
    if values.size and values.shape[1:] != (field_count,):
        raise InputError(f"{description} and shape {values.shape}; expected (boxes, {field_count})")
    values = values.reshape(-1, field_count)
    if declared in BOX_FIELDS:
        return {**entry, key: convert_boxes(values, declared, box_format)}
    corners = _compute_corners(values, declared)
    if config.geometry == "polygon":
        return {name: entry[name] for name in entry if name != key} | {"polygons": corners}
    if key != "boxes":
        return entry
    if not config.is_geometry_explicit:
        raise InputError(
            f"{description}, which is rotated. Set geometry='polygon' to evaluate rotated boxes, "
            "or geometry='box' to evaluate their axis-aligned bounds"
        )
    bounds = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    return {**entry, "boxes": convert_boxes(bounds, "xyxy", box_format)}


def _compute_corners(values: Floats, box_format: str) -> Floats:
    """Return shape (boxes, 4, 2). torchvision's angle is in degrees, counterclockwise."""
    if box_format == "xyxyxyxy":
        return values.reshape(-1, 4, 2)
    x, y, width, height, degrees = values.T
    angle = -np.radians(degrees)
    if box_format == "xywhr":  # (x, y) is the rotated top-left corner.
        x = x + (width * np.cos(angle) - height * np.sin(angle)) / 2
        y = y + (width * np.sin(angle) + height * np.cos(angle)) / 2
    return compute_rotated_corners(np.column_stack([x, y, width, height, angle])).reshape(-1, 4, 2)
