"""Select the geometry to evaluate, and load or convert the shapes that it needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval.data.tables import Detections, GroundTruth, SkippedShapes, Table
from detection_eval.exceptions import InputError, format_count, format_value
from detection_eval.geometry.base import Shapes
from detection_eval.geometry.keypoints import Keypoints
from detection_eval.geometry.masks import Masks
from detection_eval.geometry.polygons import Polygons

_PLURALS = {"box": "boxes", "polygon": "polygons", "mask": "masks", "keypoints": "keypoints"}


def get_geometry_name(table: Table) -> str:
    """Return the geometry of the shapes that `table` holds."""
    return "box" if table.shapes is None else table.shapes.kind


def select_geometry(
    ground_truth: GroundTruth, detectors: Sequence[Detections], default: str
) -> str:
    """Return the detections' geometry if the ground truth supports it, and otherwise "box"."""
    annotated = get_geometry_name(ground_truth)
    detected = {get_geometry_name(table) for table in detectors if len(table)}
    if not detected:
        return default
    if detected == {"polygon"}:
        if annotated == "mask":
            return "mask"
        return "polygon" if "polygon" in (annotated, default) else "box"
    if detected <= {"polygon", "mask"} and (
        annotated in ("polygon", "mask") or ground_truth.reread
    ):
        return "mask"
    if detected == {"keypoints"} and (annotated == "keypoints" or ground_truth.reread):
        return "keypoints"
    return "box"


def warn_about_unused_shapes(detections: Detections) -> Detections:
    """Add a warning if `detections` holds shapes that box evaluation does not use."""
    geometry = get_geometry_name(detections)
    if isinstance(detections.reread, SkippedShapes):
        geometry = detections.reread.geometry
    if geometry == "box" or not len(detections):
        return detections
    noun = _PLURALS[geometry]
    return detections.add_warning(
        f"{detections.source} holds {noun}, but only the bounding boxes of its "
        f"{format_count(len(detections), 'detection')} are scored. To score the {noun}, "
        f"set geometry (--geometry {geometry})."
    )


def load_shapes[AnyTable: Table](table: AnyTable, geometry: str) -> AnyTable:
    """Read the source again for shapes that were skipped when `table` was read."""
    if table.reread is None or geometry in ("box", get_geometry_name(table)):
        return table
    reloaded = table.reread(geometry)
    if not np.array_equal(reloaded.coordinates, table.coordinates):
        raise InputError(f"{table.source} has changed since it was read; read it again")
    names = ["shapes", "area"]
    if isinstance(table, GroundTruth):
        names.append("difficult")
    columns: dict[str, Any] = {name: getattr(reloaded, name) for name in names}
    return replace(table, **columns)


def convert_shapes[AnyTable: Table](
    ground_truth: GroundTruth, detections: AnyTable, geometry: str
) -> tuple[GroundTruth, AnyTable]:
    """Convert the shapes of two aligned tables to `geometry`. Idempotent."""
    if geometry == "box":
        return ground_truth, detections
    if geometry != "polygon" and ground_truth.is_normalized and len(ground_truth):
        alternative = ", or geometry (--geometry) to polygon" if geometry == "mask" else ""
        raise InputError(
            f"{ground_truth.source}: {_PLURALS[geometry]} are scored in pixels, and the image "
            f"sizes are unknown. Set images (--images) to the image directory{alternative}"
        )
    sizes = (
        _resolve_mask_sizes(ground_truth, detections) if geometry == "mask" else np.zeros((0, 2))
    )
    ground_truth = _convert_table(ground_truth, geometry, sizes)
    detections = _convert_table(detections, geometry, sizes)
    if isinstance(ground_truth.shapes, Keypoints):
        is_ignored = ground_truth.shapes.has_no_points
        if ground_truth.difficult is not None:
            is_ignored = is_ignored | ground_truth.difficult
        ground_truth = replace(ground_truth, difficult=is_ignored)
    return ground_truth, detections


def _convert_table[AnyTable: Table](table: AnyTable, geometry: str, sizes: Floats) -> AnyTable:
    shapes: Shapes
    if (current := get_geometry_name(table)) == geometry:
        return table
    if geometry == "polygon" and (table.shapes is None or not len(table)):
        shapes = Polygons.from_boxes(table.boxes)
        if len(table):
            boxes = format_count(len(table), "axis-aligned box")
            table = table.add_warning(f"{table.source}: {boxes} scored as polygons.")
    elif geometry == "mask" and isinstance(table.shapes, Polygons):
        shapes = Masks.from_polygons(
            table.shapes, sizes[table.image], lambda row: _format_location(table, row)
        )
    elif not len(table):
        shapes = Masks.join([]) if geometry == "mask" else Keypoints(np.zeros((0, 0, 3)))
    else:
        raise InputError(
            f"{table.source} holds {_PLURALS[current]}, not {_PLURALS[geometry]}. Provide "
            f"{_PLURALS[geometry]}, read or convert it with that geometry, or set geometry "
            f"(--geometry {current})"
        )
    return replace(table, shapes=shapes)


def _format_location(table: Table, row: int) -> str:
    image_name = table.images.get_name(table.image[row])
    return f"{table.locate_row(row)} (image {format_value(image_name)})"


def _resolve_mask_sizes(*tables: Table) -> Floats:
    """Return each image's (width, height), and check that all of its masks have that size."""
    images = tables[0].images
    sizes = np.full((len(images), 2), np.nan) if images.sizes is None else images.sizes.copy()
    masked = [(table, table.shapes) for table in tables if isinstance(table.shapes, Masks)]
    # Polygons are relative to the declared size. Masks alone need only agree with each other.
    is_fixed = ~np.isnan(sizes[:, 0]) & (len(masked) < len(tables))
    for table, masks in reversed(masked):
        rows = np.flatnonzero(~is_fixed[table.image])[::-1]
        sizes[table.image[rows]] = masks.sizes[rows]
    for table, masks in masked:
        if (invalid_rows := np.flatnonzero((masks.sizes != sizes[table.image]).any(axis=1))).size:
            row = int(invalid_rows[0])
            mask_size, image_size = masks.sizes[row], sizes[table.image[row]]
            raise InputError(
                f"{_format_location(table, row)}: the mask has height {mask_size[1]} and width "
                f"{mask_size[0]}, but the ground truth there has height {image_size[1]:g} and "
                f"width {image_size[0]:g}. Resize masks to the original image, and write `size` "
                "as [height, width]"
            )
    return sizes
