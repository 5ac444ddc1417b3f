"""Read a source into a table: find its labels, detect their format, read and validate them."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.files import PathLike, cache_listings, translate_os_errors
from detection_eval.data.alignment import align_tables, drop_unannotated_images
from detection_eval.data.attributes import load_attributes
from detection_eval.data.catalogs import normalize_name, parse_class_names
from detection_eval.data.category_ids import ResultClasses
from detection_eval.data.image_files import find_image_directory
from detection_eval.data.tables import AttributeSource, Detections, GroundTruth, Names, Table
from detection_eval.data.units import check_consistent_units, check_units
from detection_eval.exceptions import (
    InputError,
    build_choice_error,
    format_list,
    format_option,
    format_value,
)
from detection_eval.geometry.boxes import check_box_format

from . import parquet
from .base import Columns, ColumnsOption, Format, ReadOptions, Trait, find_split
from .common.class_names import read_names
from .common.file_filters import check_subdirectories
from .common.headers import ROLES, get_role
from .discovery import check_text_directory, find_labels
from .registry import DETECTION_FORMATS, GROUND_TRUTH_FORMATS, detect_format, detect_loaded_format
lazy from .yolo.names import make_names_unique

# `Path` collapses the slashes of `s3://bucket`, and a config prepends its directory.
_URL = re.compile(r"(?:^|[/\\])([A-Za-z][A-Za-z\d+.-]+):[/\\]")
_COLUMN_OPTIONS = "columns (--columns) or gt_columns (--gt-columns)"


class ReadResult[AnyTable: Table](NamedTuple):
    """A table, and the options that had no effect on it."""

    table: AnyTable
    unused_options: dict[str, str]
    """The reason, by field of `ReadOptions`."""


class DelegatedSource(NamedTuple):
    """A source that `read_parquet` reads if it is detected as Parquet."""

    source: Any
    read_parquet: Callable[[Path, ReadOptions], GroundTruth | Detections]


def read_ground_truth(
    source: Any,
    *,
    format: str | None = None,
    box_format: str | None = None,
    names: PathLike | Names | None = None,
    split: str | None = None,
    geometry: str | None = None,
    images: PathLike | None = None,
    columns: ColumnsOption | None = None,
    attribute_keys: Iterable[str] = (),
) -> GroundTruth:
    """Read ground truth annotations from a path or from data in memory.

    Parameters
    ----------
    source : path, GroundTruth, DataFrame or parsed COCO JSON
        A dataset root, a label directory, a file, or data in memory.
    format : str, optional
        The file format, such as "voc", "coco" or "yolo". Default: detected from the content.
    box_format : str, optional
        "xyxy", "xywh" or "cxcywh", with the prefix "rel-" for normalized coordinates.
        Default: that of the file format.
    names : path, sequence of str or dict of int to str, optional
        Class names by index. A file has one name per line, or is a YOLO data.yaml.
    split : str, optional
        The dataset split to read. Default: the test or validation split.
    geometry : {"box", "polygon", "mask", "keypoints"}, optional
        The shapes to read from a source that has several types.
    images : path, optional
        The image directory, for formats without image sizes. Default: inferred from `source`.
    columns : str, sequence of str or dict of str to str, optional
        For a table: the column of each role, or all column names if it has no header.
    attribute_keys : iterable of str, optional
        The attributes to read now, or "*" for all. A path is read again when another is needed.

    Returns
    -------
    GroundTruth
        One row per object.

    Raises
    ------
    InputError
        If the source is invalid or ambiguous, or an option has no effect on it.

    Examples
    --------
    >>> ground_truth = read_ground_truth("datasets/shapes")
    >>> ground_truth.split, len(ground_truth.images)
    ('test', 60)
    """
    options = parse_read_options(
        format, box_format, names, split, geometry, images, columns, attribute_keys
    )
    ground_truth, unused_options = read_ground_truth_source(source, options)
    reject_unused_options(unused_options)
    return ground_truth


def read_detections(
    source: Any,
    truth: GroundTruth | None = None,
    *,
    format: str | None = None,
    box_format: str | None = None,
    names: PathLike | Names | None = None,
    geometry: str | None = None,
    images: PathLike | None = None,
    columns: ColumnsOption | None = None,
    attribute_keys: Iterable[str] = (),
) -> Detections:
    """Read a detector's output from a path or from data in memory.

    Parameters
    ----------
    source : path, Detections, DataFrame or parsed COCO JSON
        A results directory, a file, or data in memory.
    truth : GroundTruth, optional
        The ground truth to align with. Its image sizes scale normalized coordinates, and a
        detection that does not match it is rejected with its file and line.
    format, box_format, names, geometry, images, columns, attribute_keys : optional
        As in `read_ground_truth`.

    Returns
    -------
    Detections
        One row per detection, with its confidence score.

    Raises
    ------
    InputError
        If the source is invalid or ambiguous, does not match `truth`, or an option has no effect.

    Examples
    --------
    >>> ground_truth = read_ground_truth("datasets/shapes")
    >>> detections = read_detections("datasets/shapes/results/careful", ground_truth)
    >>> detections.classes.names == ground_truth.classes.names
    True
    """
    options = parse_read_options(
        format, box_format, names, None, geometry, images, columns, attribute_keys
    )
    detections, unused_options = read_detection_source(source, replace(options, ground_truth=truth))
    reject_unused_options(unused_options)
    return replace(detections, locate=None) if truth is None else align_tables(truth, detections)[1]


def read_ground_truth_source(source: Any, options: ReadOptions) -> ReadResult[GroundTruth]:
    """Return validated ground truth."""
    if isinstance(source, GroundTruth):
        return _apply_options(source, options)
    table, unused_options = _read_source(source, options, is_detections=False)
    if options.split is not None and table.split is None:
        unused_options["split"] = (
            f"{table.source} has no splits to choose {format_value(options.split)} from"
        )
    table = table.validate().apply_names(options.names)
    return ReadResult(replace(table, locate=None), unused_options)


def read_detection_source(source: Any, options: ReadOptions) -> ReadResult[Detections]:
    """Return validated detections that keep their row locations, for errors during alignment."""
    if isinstance(source, Detections):
        return _apply_options(_drop_unannotated(source, options), options)
    table, unused_options = _read_source(source, options, is_detections=True)
    return ReadResult(table.validate().apply_names(options.names), unused_options)


def reject_unused_options(reasons: Mapping[str, str]) -> None:
    """Raise for the first keyword in `reasons`, which says why each has no effect."""
    for keyword, reason in reasons.items():
        raise InputError(f"{format_option(keyword)} has no effect: {reason}. Remove it")


def parse_read_options(
    format: str | None,
    box_format: str | None,
    names: PathLike | Names | None,
    split: str | None,
    geometry: str | None,
    images: PathLike | None,
    columns: ColumnsOption | None,
    attribute_keys: Iterable[str] = (),
) -> ReadOptions:
    for path in (names, images):
        _reject_url(path)
    return ReadOptions(
        format=format and format.strip().lower(),
        box_format=box_format and check_box_format(box_format),
        names=read_names(names),
        split=split,
        geometry=geometry,
        images=None if images is None else Path(images),
        columns=None if columns is None else parse_columns(columns),
        attribute_keys=frozenset(
            [attribute_keys] if isinstance(attribute_keys, str) else attribute_keys
        ),
    )


def parse_columns(value: ColumnsOption) -> Columns:
    """Validate what does not depend on the table. Parsing the result again does not change it."""
    if isinstance(value, Mapping):
        return _parse_assignments([(str(role), name) for role, name in value.items()])
    items = value.split(",") if isinstance(value, str) else value
    if isinstance(items, Sequence) and all(isinstance(item, str) for item in items):
        if items and all("=" in item for item in items):
            return _parse_assignments([item.partition("=")[::2] for item in items])
        if len(items) > 1 and not any("=" in item for item in items):
            return tuple(item.strip() for item in items)
    raise InputError(
        f"{_COLUMN_OPTIONS} is {format_value(value)}; expected either assignments such as "
        "score=confidence,image=path, or the name of every column of a table without a header, "
        "such as image,xmin,ymin,xmax,ymax,class"
    )


def _parse_assignments(pairs: Sequence[tuple[str, object]]) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for key, value in pairs:
        name = "" if value is None else str(value).strip()
        if (role := get_role(key)) is None:
            raise build_choice_error(
                f"role in {_COLUMN_OPTIONS}:", key, (name.replace(" ", "_") for name in ROLES)
            )
        if role in map(get_role, assignments):
            raise InputError(
                f"{_COLUMN_OPTIONS} assigns the role {format_value(role)} twice; keep one"
            )
        if name and name in assignments.values():
            raise InputError(
                f"{_COLUMN_OPTIONS} gives the column {format_value(name)} two roles; keep one"
            )
        assignments[key.strip()] = name
    return assignments


def _read_source(source: Any, options: ReadOptions, *, is_detections: bool) -> ReadResult[Any]:
    source, read_parquet = source if isinstance(source, DelegatedSource) else (source, None)
    role = "detections" if is_detections else "ground truth"
    if isinstance(source, GroundTruth | Detections):
        raise InputError(
            f"expected {role}, not {source!r}. Ground truth comes first, then detections"
        )
    formats = DETECTION_FORMATS if is_detections else GROUND_TRUTH_FORMATS
    if options.format is not None and options.format not in formats:
        raise build_choice_error(f"format of {role}", options.format, formats)
    if isinstance(source, str | os.PathLike):
        _reject_url(source)
        with cache_listings():
            table, unused = _read_path(
                path := Path(source).expanduser(), options, is_detections, read_parquet
            )
        if read_parquet is None:
            read = partial(_reread_source, path.absolute(), options, is_detections)
            attribute_source = AttributeSource(read, options.attribute_keys, table.coordinates)
            table = replace(table, attribute_source=attribute_source)
    else:
        source_format = detect_loaded_format(source)
        table = _call_reader(source_format, source, options, is_detections)
        check_units(table)
        unused = _find_unused_options(table, options, source_format, is_store=False)
        if options.format not in (None, source_format.name):
            unused["format"] = f"a {type(source).__name__} is data in memory, not a file"
        table = _drop_unannotated(table, options)
    return ReadResult(_set_image_directory(table, options.images), unused)


def _reread_source(
    path: Path, options: ReadOptions, is_detections: bool, attribute_keys: frozenset[str]
) -> Table:
    options = replace(options, attribute_keys=attribute_keys)
    table: Table = _read_source(path, options, is_detections=is_detections).table
    return table


def _read_path(
    source: Path,
    options: ReadOptions,
    is_detections: bool,
    read_parquet: Callable[[Path, ReadOptions], Table] | None,
) -> ReadResult[Any]:
    with translate_os_errors(source):
        source.stat()
    path, suffix, split, _ = find_labels(source, options, is_detections=is_detections)
    if split is not None:
        options = replace(options, split=None)
    if options.format is None:
        options = replace(options, check_label_directory=check_text_directory)
    source_format = detect_format(path, suffix, options, is_detections=is_detections)
    traits, is_parquet = source_format.traits, source_format is parquet.FORMAT
    if is_parquet and read_parquet is not None:
        table: Any = read_parquet(path, options)
    else:
        table = _drop_unannotated(
            _call_reader(source_format, path, options, is_detections), options
        )
    if not is_detections and Trait.OPTIONAL_IMAGE_SIZES in traits and options.images is None:
        sizes = table.images.sizes
        if sizes is None or np.isnan(sizes).any():
            table = _set_image_directory(table, find_image_directory(path))
    is_store = is_parquet and parquet.is_store(path)
    unused = _find_unused_options(table, options, source_format, is_store=is_store)
    if options.ground_truth is not None:
        check_subdirectories(path, table.images, options.ground_truth)
    check_units(table)
    if Trait.UNIFORM_UNITS not in traits:
        check_consistent_units(table)
    if Trait.NAMED_CLASSES in traits:
        listed_names = set(parse_class_names(options.names or ()).values())
        if listed_names.issuperset(table.classes.names):
            table = replace(table, classes=replace(table.classes, is_declared=bool(listed_names)))
    if not is_detections and table.split is None:
        table = replace(table, split=split)
    return ReadResult(table, unused)


def _call_reader(
    source_format: Format, source: Any, options: ReadOptions, is_detections: bool
) -> Any:
    read = source_format.read_detections if is_detections else source_format.read_ground_truth
    assert read is not None, "detection considers only the formats that have this reader"
    return read(source, options)


def _apply_options[AnyTable: Table](table: AnyTable, options: ReadOptions) -> ReadResult[AnyTable]:
    """Apply `names`, `images` and `attribute_keys` to a table that has already been read."""
    reason = f"{table.source} is a table that has already been read"
    fields = ("format", "box_format", "columns", "split")
    unused = {field: reason for field in fields if getattr(options, field) is not None}
    split = table.split if isinstance(table, GroundTruth) else None
    if options.split and split and find_split([split], options.split):
        del unused["split"]
    if options.names is not None and not table.classes.is_numeric:
        unused["names"] = _describe_named_classes(table)
    table = load_attributes(table, options.attribute_keys)
    return ReadResult(
        _set_image_directory(table.apply_names(options.names), options.images), unused
    )


def _find_unused_options(
    table: Table, options: ReadOptions, source_format: Format, *, is_store: bool
) -> dict[str, str]:
    """Find the options that had no effect on a reader's `table`. `is_store` marks our Parquet."""
    unused, traits = {}, source_format.traits
    subject = f"the format of {table.source} ({source_format.name})"
    if options.box_format and (
        is_store
        or Trait.FIXED_BOX_FORMAT in traits
        or (Trait.LIMITED_BOX_FORMAT in traits and table.box_format != options.box_format)
    ):
        unused["box_format"] = f"{subject} defines its boxes"
    if options.columns is not None and (is_store or Trait.TABULAR not in traits):
        unused["columns"] = f"{subject} defines its fields"
    if options.names is not None and not table.classes.is_numeric:
        names = set(map(normalize_name, parse_class_names(options.names).values()))
        names |= set(make_names_unique(options.names).values())
        classes = table.classes
        was_applied = classes.is_declared and not is_store and names.issuperset(classes.names)
        if isinstance(classes, ResultClasses):
            was_applied = bool(classes.numbering)  # They are applied during alignment.
        is_needed = Trait.NAMES_AID_PARSING in traits and any(name[-1:].isdigit() for name in names)
        if not was_applied and not is_needed:
            unused["names"] = _describe_named_classes(table)
    return unused


def _describe_named_classes(table: Table) -> str:
    names = format_list(table.classes.names, 3)
    return f"the classes of {table.source} already have names ({names})"


def _reject_url(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        return
    if (match := _URL.search(os.fspath(path))) and not os.path.exists(path):
        raise InputError(
            f"{path}: URLs ({match[1]}://) are not supported. Download the data or mount the "
            "storage, and pass a local path"
        )


def _drop_unannotated(table: Any, options: ReadOptions) -> Any:
    """Drop detections on unannotated images. `options.ground_truth` is set only for detections."""
    if options.ground_truth is None:
        return table
    return drop_unannotated_images(options.ground_truth, table)


def _set_image_directory[AnyTable: Table](table: AnyTable, directory: PathLike | None) -> AnyTable:
    if directory is None:
        return table
    if not (path := Path(directory).expanduser()).is_dir():
        raise InputError(f"images (--images) {directory}: no such directory")
    return replace(table, images=replace(table.images, directory=str(path.absolute())))
