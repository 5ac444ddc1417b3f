"""Read the `attributes` table, which has one row per image, and join it to the ground truth."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pyarrow as pa

from detection_eval._utils.arrays import Ints
from detection_eval._utils.files import translate_os_errors
from detection_eval.data.attribute_columns import (
    ALL_KEYS,
    MISSING,
    Attribute,
    is_named,
    is_requested,
)
from detection_eval.data.catalogs import Images, is_integer
from detection_eval.data.image_alignment import join_image_rows
from detection_eval.data.tables import GroundTruth
from detection_eval.exceptions import InputError, format_list, format_option, format_value
from detection_eval.geometry.base import RowLocator

from . import csv
from .common.headers import ROLES, get_role
from .common.sniffing import Header
from .dataframe.roles import ColumnRoles
lazy from .dataframe.attributes import parse_attribute_column
lazy from .dataframe.keys import FactorizedColumn, build_table_images
lazy from .dataframe.reader import convert_frame
lazy from .dataframe.values import decode_dictionary, factorize_keys
lazy from .parquet.reader import find_parts, read_parts

_OPTION = format_option("attributes")
_IMAGE_COLUMN_HINT = "Name the column that identifies the image `image`, `file_name` or `image_id`"


class _ImageRoles(ColumnRoles):
    """Only the image has a role, so columns such as `label` and `width` are attributes."""

    def __init__(
        self, column_names: Sequence[str], source: str, non_scalar_columns: Iterable[str] = ()
    ) -> None:
        super().__init__(
            column_names,
            None,
            source,
            detections=False,
            attribute_keys=ALL_KEYS,
            non_scalar_columns=non_scalar_columns,
        )
        if "image" not in self.by_role:
            raise InputError(
                f"{source}: no image column among {format_list(column_names, 20)}. "
                f"{_IMAGE_COLUMN_HINT}"
            )

    def get_unused_roles(self) -> frozenset[str]:
        return frozenset(ROLES) - {"image", "directory"}

    def format_selection_hint(self, role: str) -> str:
        return "Rename or remove one"


def attach_image_attributes(
    ground_truth: GroundTruth, source: Any, keys: Iterable[str]
) -> GroundTruth:
    """Add the columns of the table `source` to the images, replacing attributes of the same name.

    Only the columns `keys` must be valid. The others are added if they are, so that the error for
    a misspelled key can list them.
    """
    keys = frozenset(keys)
    table, roles, locate = _read_table(source)
    roles.check_unique_attributes(keys)
    images, image = _read_images(table, roles, locate)
    if not len(images):
        raise InputError(f"{roles.source}: the table has no rows; add one for each image")
    columns = {
        key: parse_attribute_column(table[name], key, locate, is_strict=is_named(key, keys))
        for key, name in roles.attribute_columns.items()
    }
    for key, column in columns.items():
        if (rows := np.flatnonzero((image < 0) & (column.codes != MISSING))).size:
            raise InputError(f"{locate(int(rows[0]))}: {key} has a value but no image; add it")
    ground_truth, image = join_image_rows(ground_truth, images, image, locate, roles.source)
    attributes = {}
    for key, column in columns.items():
        attribute, conflicts = _merge_rows(column, image, len(ground_truth.images))
        if not conflicts.size:
            attributes[key] = attribute
        elif is_requested(key, keys):
            row = int(conflicts[0])
            codes = [attribute.codes[image[row]], column.codes[row]]
            raise InputError(
                f"{locate(row)}: image {format_value(ground_truth.images.get_name(image[row]))} "
                f"has the values {format_list(column.list_values()[code] for code in codes)} for "
                f"{format_value(key)}. Keep one row per image"
            )
    names = frozenset(attributes)
    stored = ground_truth.images.attributes.items()
    merged = frozendict(
        {key: value for key, value in stored if not is_named(key, names)} | attributes
    )
    return replace(ground_truth, images=replace(ground_truth.images, attributes=merged))


def _read_table(source: Any) -> tuple[pa.Table, ColumnRoles, RowLocator]:
    if not isinstance(source, str | os.PathLike):
        if not any(hasattr(type(source), name) for name in ("__arrow_c_stream__", "columns")):
            raise InputError(
                f"{_OPTION} is a {type(source).__name__}; expected a data frame, or the path of a "
                "CSV or Parquet file"
            )
        table, roles = convert_frame(
            source,
            "attributes",
            lambda names, non_scalar: _ImageRoles(names, "attributes", non_scalar),
            lambda _: True,
        )
        return table, roles, lambda row: f"attributes, row {row}"
    path = Path(source).expanduser()
    with translate_os_errors(path):
        path.stat()
    if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
        parts, _ = find_parts(path, None, {"split": ""}, detections=False)
        return read_parts(
            parts, path, lambda names, non_scalar: _ImageRoles(names[0], str(path), non_scalar)
        )
    data = csv.read_utf8(path)
    header = _find_header(data, path)
    roles = _ImageRoles(header.column_names, str(path))
    table, locate = csv.parse_table(path, data, header, roles)
    return table, roles, locate


def _find_header(data: bytes, path: Path) -> Header:
    """Return the first line with several fields, of which one names an image column."""
    for line in csv.split_head(data):
        if len(line.column_names) > 1 and "image" in map(get_role, line.column_names):
            return line
    raise InputError(
        f"{path}: no header with an image column and an attribute, such as image,weather. "
        f"{_OPTION} takes a CSV or Parquet table. {_IMAGE_COLUMN_HINT}"
    )


def _read_images(table: pa.Table, roles: ColumnRoles, locate: RowLocator) -> tuple[Images, Ints]:
    columns = {
        name: FactorizedColumn(*factorize_keys(decode_dictionary(table[name]))).normalize_integers()
        for name in roles.get_key_columns("image")
    }
    images, image = build_table_images(columns, roles, locate)
    texts = list(map(str, images.ids))
    if images.files is None and all(is_integer(t) and str(int(t)) == t for t in texts):
        # A spreadsheet saves 000009 as 9, which as an integer still matches that stem.
        images = replace(images, ids=tuple(map(int, texts)))
    return images, image


def _merge_rows(column: Attribute, image: Ints, image_count: int) -> tuple[Attribute, Ints]:
    """Return each image's first value, and the rows that have another one."""
    rows = np.flatnonzero((image >= 0) & (column.codes != MISSING))
    codes = np.full(image_count, MISSING, np.int32)
    codes[image[rows[::-1]]] = column.codes[rows[::-1]]
    return Attribute(codes, column.values), rows[codes[image[rows]] != column.codes[rows]]
