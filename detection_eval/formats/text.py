"""Plain text: one file per image, named after it.

Ground truth has rows of `class box [difficult]`, detections `class score box`.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from detection_eval.data.catalogs import (
    Images,
    factorize_classes,
    fold_name,
    is_integer,
    parse_class_names,
    remove_image_suffix,
)
from detection_eval.data.tables import Detections, GroundTruth, Names
from detection_eval.exceptions import InputError, format_option, format_value
from detection_eval.geometry.boxes import BOX_FIELDS, get_coordinate_order

from .base import Confidence, Format, ReadOptions, SourceSample, Trait, build_unsupported_error
from .common.class_names import find_names_file, read_names
from .common.file_filters import list_label_files
from .common.sniffing import UNSIGNED_NUMBER, has_box_fields
lazy from .common.arrow import is_number
lazy from .common.text_parser import KeyedRows, check_score_is_first, read_keyed_rows

# A row has at most a class index, a score and a box. Up to two more count as extra columns.
_MAX_ROW_NUMBERS = 8


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    files, dataset_names = list_label_files(source), _read_dataset_names(source)
    box_format = options.box_format or "xyxy"
    rows = read_keyed_rows(
        list(files.values()), ("class", *_get_box_fields(box_format)), flag="difficult"
    )
    _check_names(rows, _collect_known_names(options, dataset_names), "class box [difficult]")
    classes, label = factorize_classes(rows.keys, rows.key)
    return GroundTruth(
        images=Images.from_files(list(files)),
        classes=classes,
        image=rows.locations.file,
        label=label,
        coordinates=rows.numbers,
        box_format=box_format,
        box_format_assumed=options.box_format is None,
        difficult=rows.flagged if rows.flagged.any() else None,
        default_protocol="voc2012",
        source=str(source),
        locate=rows.locations,
    ).apply_names(options.names or dataset_names)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    files, dataset_names = list_label_files(source), _read_dataset_names(source)
    box_format = options.box_format or "xyxy"
    fields = ("class", "score", *_get_box_fields(box_format))
    rows = read_keyed_rows(list(files.values()), fields)
    _check_names(rows, _collect_known_names(options, dataset_names), " ".join(fields))
    if options.format is None:
        check_score_is_first(rows.numbers, rows.locations, box_format, source, "text")
    classes, label = factorize_classes(rows.keys, rows.key)
    return Detections(
        images=Images.from_files(list(files)),
        classes=classes,
        image=rows.locations.file,
        label=label,
        coordinates=np.ascontiguousarray(rows.numbers[:, 1:]),
        score=rows.numbers[:, 0].copy(),
        box_format=box_format,
        box_format_assumed=options.box_format is None,
        source=str(source),
        locate=rows.locations,
    ).apply_names(options.names or dataset_names)


def _read_dataset_names(source: Path) -> Names | None:
    return read_names(find_names_file(source)) if source.is_dir() else None


def _get_box_fields(box_format: str) -> tuple[str, ...]:
    return BOX_FIELDS[get_coordinate_order(box_format)]


def _collect_known_names(options: ReadOptions, dataset_names: Names | None) -> set[str]:
    names = list(parse_class_names(options.names or dataset_names or ()).values())
    names += options.ground_truth.classes.names if options.ground_truth is not None else ()
    return set(map(fold_name, names))


def _check_names(rows: KeyedRows, known_names: Collection[str], row_format: str) -> None:
    """Reject a row with an extra field, but allow a name that ends in a number (`limit 30`)."""
    for index, name in enumerate(rows.keys):
        prefix, space, last_token = name.rpartition(" ")
        if not space or not is_number(last_token) or fold_name(name) in known_names:
            continue
        class_rows = np.flatnonzero(rows.key == index)
        ends_in_flag_or_score = (np.abs(rows.numbers[class_rows, -1]) <= 1).all()
        if (
            not is_integer(last_token)
            or is_number(prefix.rpartition(" ")[2])
            or ends_in_flag_or_score
            or fold_name(prefix) in known_names
        ):
            raise InputError(
                f"{rows.locations(int(class_rows[0]))}: too many numbers for `{row_format}`; the "
                f"class would be {format_value(name)}. Remove the extra column, check that ground "
                "truth and detections are not swapped, or list the class in names (--names) if "
                "that is its name"
            )


def _reject_other_text_formats(sample: SourceSample) -> None:
    """Reject the text formats of other tools, such as MOT's and WIDER FACE's, or Darknet's log."""
    path = sample.path
    if path.is_file() and sample.has_mostly(lambda row: remove_image_suffix(row[0]) != row[0]):
        option = format_option("columns" if sample.is_detections else "gt_columns")
        raise InputError(
            f"{path}: the rows start with image files, but no CSV header names the columns. List "
            f"every column in {option}, such as image,class,xmin,ymin,xmax,ymax"
        )
    if sample.has_mostly(lambda row: _count_numbers(row) > _MAX_ROW_NUMBERS):
        raise build_unsupported_error(path, f"text rows of {len(sample.text_rows[0])} fields")
    if path.is_file() and sample.has_mostly(
        lambda row: not has_box_fields(row) and ":" in "".join(row)
    ):
        raise build_unsupported_error(path, "text with `key: value` pairs, such as a log")


def _count_numbers(tokens: list[str]) -> int:
    return sum(UNSIGNED_NUMBER.search(token) is not None for token in tokens)


FORMAT = Format(
    name="text",
    suffixes=(".txt",),
    detect=lambda sample: Confidence.LOW,  # Any text that no other format claims.
    read_ground_truth=read_ground_truth,
    read_detections=read_detections,
    traits=Trait.FILE_PER_IMAGE | Trait.NAMES_AID_PARSING | Trait.OPTIONAL_IMAGE_SIZES,
    reject_lookalikes=_reject_other_text_formats,
)
