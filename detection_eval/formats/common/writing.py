"""Helpers for writers: columns as Python values, image file names, and text output."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Floats, Ints, compute_offsets
from detection_eval._utils.output_files import find_unsafe_file_name
from detection_eval._utils.progress import track_progress
from detection_eval.data.catalogs import Images, remove_image_suffix
from detection_eval.data.image_files import find_image_files
from detection_eval.data.tables import Table
from detection_eval.exceptions import InputError, format_value
from detection_eval.geometry.base import Shapes
from detection_eval.geometry.boxes import convert_boxes
from detection_eval.geometry.polygons import Polygons

_ROW_BATCH_SIZE = 20_000  # Bounds the number of Python objects in memory.


def iterate_rows(*columns: Array) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of equally long `columns` as Python values."""
    offsets = range(0, len(columns[0]), _ROW_BATCH_SIZE)
    for offset in track_progress(offsets, "Writing", len(offsets)):
        batch = (column[offset : offset + _ROW_BATCH_SIZE].tolist() for column in columns)
        yield from zip(*batch, strict=True)


def get_flags(table: Table, column: Bools | None) -> Bools:
    """Return an optional boolean `column` of `table`, all false if it is absent."""
    return np.zeros(len(table), bool) if column is None else column


def build_size_records(table: Table) -> list[dict[str, float]]:
    """Return each image's `width` and `height`, as integers if possible, or {} if unknown."""
    if table.images.sizes is None:
        return [{}] * len(table.images)
    return [
        {} if math.isnan(w) else {"width": w if w % 1 else int(w), "height": h if h % 1 else int(h)}
        for w, h in table.images.sizes.tolist()
    ]


def get_pixel_boxes(table: Table, box_format: str, format_title: str) -> Floats:
    """Return the boxes in `box_format`. A table that is still normalized lacks image sizes."""
    if table.is_normalized and len(table):
        raise build_missing_sizes_error(table, f"{format_title} requires pixel coordinates")
    return convert_boxes(table.coordinates, table.box_format, box_format)


def build_missing_sizes_error(table: Table, reason: str) -> InputError:
    return InputError(
        f"{table.source}: {reason}, but not every image's size is known. Set images (--images) "
        "to the image directory, or convert to parquet or csv"
    )


def has_single_rings(shapes: Shapes) -> bool:
    """Test whether every shape is a polygon with one ring of at least three points."""
    return isinstance(shapes, Polygons) and bool(
        (np.diff(shapes.offsets) == 1).all() and (np.diff(shapes.point_offsets) >= 3).all()
    )


def list_image_names(images: Images) -> list[str]:
    return [images.get_name(index) for index in range(len(images))]


def find_file_names(images: Images) -> tuple[list[str], int]:
    """Return each image's name with a suffix, which loaders need, and the count of assumed ones."""
    names = list_image_names(images)
    indices = [
        index for index, name in enumerate(names) if len(remove_image_suffix(name)) == len(name)
    ]
    paths = find_image_files(images) if indices else []
    for index in indices:
        path = paths[index]
        names[index] += os.path.splitext(path)[1] if path else ".jpg"
    return names, sum(paths[index] is None for index in indices)


def create_label_stems(table: Table) -> list[str]:
    """Return each image's stem, preceded by its directories if stems repeat."""
    stems = list(map(str, Images.from_files(list_image_names(table.images)).ids))
    if (unsafe_name := find_unsafe_file_name(stems)) is not None:
        raise InputError(
            f"{table.source}: image {format_value(unsafe_name)} has no safe file name that is "
            "unique. Rename it, or convert to parquet, coco or csv"
        )
    return stems


def format_number(value: float) -> str:
    """Format `value` exactly, and an integer without a decimal point, as many VOC parsers need."""
    return repr(value).removesuffix(".0")


def format_numbers(values: list[float]) -> str:
    return " ".join(map(format_number, values))


def join_by_group(lines: list[str], group_indices: Ints, group_count: int) -> Iterator[str]:
    """Yield the concatenated `lines` of each group, in their original order."""
    order = np.argsort(group_indices, kind="stable")
    offsets = compute_offsets(np.bincount(group_indices, minlength=group_count))
    for group in range(group_count):
        yield "".join(map(lines.__getitem__, order[offsets[group] : offsets[group + 1]].tolist()))


def write_files(directory: Path, files: Iterable[tuple[str, str]]) -> None:
    """Write (relative path, text) pairs as UTF-8."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files:
        if "/" in name:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode(errors="backslashreplace"))
