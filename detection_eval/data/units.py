"""Check coordinate units, and convert normalized coordinates to pixels where sizes are known."""

from dataclasses import replace

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints
from detection_eval.exceptions import InputError, format_count, format_option, format_value
from detection_eval.geometry.boxes import get_coordinate_order, looks_normalized
from detection_eval.geometry.polygons import Polygons

from .image_files import read_required_sizes
from .tables import Detections, GroundTruth, Table

# A normalized coordinate may overshoot the image, but by less than the image's size.
_MAX_NORMALIZED_COORDINATE = 2
# A detector's unclipped box may be several times the size of the image.
_MAX_NORMALIZED_DETECTION_SIZE = 8
# A box in pixels whose values are all below this lies within the image's first pixel or two.
_MAX_SUBPIXEL_COORDINATE = 1.5
# If more of the sampled values exceed the normalized range, the whole table is in pixels.
_MAX_PIXEL_VALUE_RATIO = 0.25
_SAMPLE_ROW_COUNT = 1000


def align_units(
    ground_truth: GroundTruth, detections: Detections
) -> tuple[GroundTruth, Detections]:
    """Convert both tables, which share their images, to pixels, or leave both normalized."""
    check_units(ground_truth)
    check_units(detections)
    if (images := read_required_sizes(ground_truth, detections)) is not ground_truth.images:
        ground_truth = replace(ground_truth, images=images)
        detections = replace(detections, images=images)
    tables = ground_truth, detections
    unsized = [table for table in tables if _find_unsized_row(table) is not None]
    if not unsized:
        return convert_to_pixels(ground_truth), convert_to_pixels(detections)
    if all(table.is_normalized or not len(table) for table in tables):
        return _mark_normalized(ground_truth), _mark_normalized(detections)
    table = unsized[0]
    row = _find_unsized_row(table) or 0
    directory = table.images.directory
    detail = "" if directory is None else f"{directory} has no readable image of that name. "
    raise InputError(
        f"{table.locate_row(row)}: cannot convert {table.box_format} to pixels, as the other input "
        f"requires: the size of image {format_value(table.images.get_name(table.image[row]))} is "
        f"not known. {detail}Set images (--images) to the image directory"
    )


def check_units(table: Table) -> None:
    """Reject normalized coordinates that are declared as pixels, and the reverse."""
    is_ground_truth = isinstance(table, GroundTruth)
    option = format_option("gt_box_format" if is_ground_truth else "box_format")
    if not table.is_normalized and looks_normalized(table.coordinates):
        raise InputError(
            f"{table.locate_row(0)}: the coordinates lie between 0 and 1, so they look normalized. "
            f"If they are, set {option} to rel-xyxy, rel-xywh or rel-cxcywh"
        )
    if not table.is_normalized or not len(table):
        return
    rows: Ints
    if _is_unclipped(table):
        rows = _find_unclipped_pixel_rows(table)
        ratio = len(rows) / len(table)
    else:
        is_large = table.coordinates[:_SAMPLE_ROW_COUNT] > _MAX_NORMALIZED_COORDINATE
        rows, ratio = np.flatnonzero(is_large.any(axis=1)), float(is_large.mean())
    if ratio > _MAX_PIXEL_VALUE_RATIO:
        row = int(rows[0])
        raise InputError(
            f"{table.locate_row(row)}: {table.coordinates[row].max():g} is not a normalized "
            f"coordinate, as {table.box_format} requires. For pixels, set {option} to "
            f"{get_coordinate_order(table.box_format)}"
        )


def find_unit_validation_rows(coordinates: Floats) -> Ints:
    """Return the rows on which `check_units` depends: the sample, and the largest coordinate."""
    rows = np.arange(min(len(coordinates), _SAMPLE_ROW_COUNT))
    return np.append(rows, coordinates.argmax() // 4) if len(rows) else rows


def _is_unclipped(table: Table) -> bool:
    """Return whether the rows are detected rotated boxes, which detectors do not clip."""
    return isinstance(table, Detections) and isinstance(table.shapes, Polygons)


def _find_unclipped_pixel_rows(table: Table) -> Ints:
    """Return the rows of the images whose detections all lie far outside, along both axes."""
    rows = np.flatnonzero((table.coordinates[:, :2] > _MAX_NORMALIZED_COORDINATE).all(axis=1))
    return rows[_covers_group(table.image, rows)]


def check_consistent_units(table: Table) -> None:
    """Reject a table that mixes rows in pixels with normalized rows.

    A single detection may overshoot the image or collapse into its corner, so detections need
    stronger evidence than ground truth.
    """
    values, is_ground_truth = table.coordinates, isinstance(table, GroundTruth)
    rows: Ints
    if table.is_normalized:
        if not values.size or not _MAX_NORMALIZED_COORDINATE < values.max() < np.inf:
            return  # `validate` rejects NaN and infinity, naming the field.
        is_large = values > _MAX_NORMALIZED_COORDINATE
        if is_ground_truth:
            rows = np.flatnonzero(is_large.any(axis=1))
        elif _is_unclipped(table):
            rows = _find_unclipped_pixel_rows(table)
        else:
            is_oversized = (values[:, 2:] > _MAX_NORMALIZED_DETECTION_SIZE).all(axis=1)
            rows = np.flatnonzero(is_large[:, :2].any(axis=1) | is_oversized)
    else:
        rows = np.flatnonzero(values[:, 2] < _MAX_SUBPIXEL_COORDINATE)
        small_boxes = values[rows]
        is_subpixel = (np.abs(small_boxes) < _MAX_SUBPIXEL_COORDINATE).all(axis=1)
        rows = rows[is_subpixel & (small_boxes[:, 2:] > 0).all(axis=1)]
        if rows.size and not is_ground_truth:
            rows = rows[_covers_group(table.image, rows) | _covers_group(table.label, rows)]
        rows = rows[(values[rows] % 1 != 0).any(axis=1)]
    if rows.size:
        row_unit, unit = "normalized", "in pixels"
        if table.is_normalized:
            row_unit, unit = "like pixels", "normalized"
        box = " ".join(f"{value:g}" for value in values[rows[0]])
        raise InputError(
            f"{table.locate_row(int(rows[0]))}: the box {box} looks {row_unit}, but the others are "
            f"{unit} ({format_count(len(rows), 'such box')} in all). Write every box in one unit"
        )


def _covers_group(codes: Ints, rows: Ints) -> Bools:
    """Return, for each of `rows`, whether every row of its image or class is in `rows`."""
    groups = codes[rows]
    is_covered: Bools = np.bincount(groups)[groups] == np.bincount(codes)[groups]
    return is_covered


def convert_to_pixels[AnyTable: Table](table: AnyTable) -> AnyTable:
    """Scale a table by its image sizes, or return it unchanged if one is unknown."""
    if not table.is_normalized or _find_unsized_row(table) is not None:
        return table
    image_sizes = table.images.sizes
    sizes = np.zeros((0, 2)) if image_sizes is None else image_sizes.take(table.image, axis=0)
    return replace(
        table,
        coordinates=table.coordinates * np.tile(sizes, 2),
        box_format=get_coordinate_order(table.box_format),
        shapes=None if table.shapes is None else table.shapes.scale(sizes),
    )


def _mark_normalized[AnyTable: Table](table: AnyTable) -> AnyTable:
    return replace(table, box_format=f"rel-{get_coordinate_order(table.box_format)}")


def _find_unsized_row(table: Table) -> int | None:
    """Find the first normalized row whose image size is unknown."""
    if not table.is_normalized or not len(table):
        return None
    if table.images.sizes is None:
        return 0
    unsized = np.isnan(table.images.sizes[:, 0]).take(table.image)
    return int(unsized.argmax()) if unsized.any() else None
