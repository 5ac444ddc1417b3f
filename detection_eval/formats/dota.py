"""DOTA: one label file per image, and one results file per class.

Labels have rows of four corners, a class and an optional difficult flag. `Task1_<class>.txt` has
rows of an image, a score and four corners, and `Task2_<class>.txt` has axis-aligned boxes.
Results may also have the structure of labels, with the score instead of the flag.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval._utils.files import read_head
from detection_eval._utils.validation import check_numbers
from detection_eval.data.catalogs import Images, factorize_classes
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_list
from detection_eval.geometry.boxes import BOX_FIELDS, get_coordinate_order
from detection_eval.geometry.polygons import Polygons

from .base import Confidence, Format, ReadOptions, SourceSample, Trait, build_missing_score_error
from .common.file_filters import list_label_files
lazy from .common import arrow
lazy from .common.text_parser import KeyedRows, TokenRows, map_rows, read_keyed_rows
lazy from .voc.devkit import add_bare_class_files, has_class_files
lazy from .yolo.names import restore_leading_zeros, restore_spaces

_CORNERS = tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy")
_RESULT_FIELDS = ("image", "score", *_CORNERS)
_RESULTS_STEM = re.compile(r"Task(?P<task>[12])_(?P<name>.+)", re.IGNORECASE)
_HEADER = r"(?i:imagesource|gsd|acquisition)\b"
_MAX_SAMPLE_FILES = 20  # Bounds the cost of detection in a directory of empty label files.


def detect_dota(sample: SourceSample) -> Confidence:
    is_dota = _has_dota_files(sample.text_files.values()) or (
        sample.has_mostly(lambda row: len(row) == len(_RESULT_FIELDS)) and has_class_files(sample)
    )
    return Confidence.HIGH if is_dota else Confidence.NONE


def _has_dota_files(paths: Iterable[str]) -> bool:
    """Test whether the first nonempty text file has DOTA's labels, or is named like its results."""
    for path in islice(paths, _MAX_SAMPLE_FILES):
        if _RESULTS_STEM.fullmatch(Path(path).stem):
            return True
        if re.search(r"\d|:", text := read_head(path, 1024).strip()):
            label_row = rf"(?:(?:{arrow.NUMBER_PATTERN})[\s,]+){{{len(_CORNERS)}}}[^\W\d]"
            return re.match(f"{_HEADER}|{label_row}", text) is not None
    return False


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    files = list_label_files(source)
    if any(_RESULTS_STEM.fullmatch(Path(path).stem) for path in files.values()):
        raise InputError(
            f"{source} contains DOTA results. Ground truth comes first, then detections"
        )
    columns, flags = _read_by_image(files, source, options)
    flags = np.nan_to_num(flags)
    if (invalid_rows := np.flatnonzero((flags < 0) | (flags != np.floor(flags)))).size:
        raise InputError(
            f"{columns['locate'](invalid_rows[0])}: difficult is {flags[invalid_rows[0]]:g}, not "
            "a non-negative integer. Ground truth comes first, then detections"
        )
    return GroundTruth(**columns, difficult=flags > 0, default_protocol="dota")


def read_detections(source: Path, options: ReadOptions) -> Detections:
    files = list_label_files(source)
    task_files, other_files, task = _group_class_files(files, options.geometry)
    if not task and _has_dota_files(files.values()):
        columns, score = _read_by_image(files, source, options)
        if len(score) and (np.isnan(score).any() or np.isin(score, (0, 1, 2)).all()):
            location = columns["locate"](np.isnan(score).argmax())
            raise build_missing_score_error(
                location, "End each row in a score, instead of the difficult flag"
            )
        return Detections(**columns, score=score)
    files = add_bare_class_files(task_files, other_files)
    box_format = (options.box_format or "xyxy") if task == "2" else _get_box_format(options)
    fields = BOX_FIELDS[get_coordinate_order(box_format)] if task == "2" else _CORNERS
    rows = read_keyed_rows(list(files.values()), ("image", "score", *fields))
    numbers = np.ascontiguousarray(rows.numbers[:, 1:])
    shapes = None if task == "2" else Polygons.from_corners(numbers, rows.locations)
    image_names, class_names = rows.keys, list(files)
    if (ground_truth := options.ground_truth) is not None:
        image_names = restore_leading_zeros(image_names, ground_truth.images)
        class_names = restore_spaces(class_names, ground_truth.classes.names)
    classes, label = factorize_classes(class_names, rows.locations.file)
    return Detections(
        images=Images.from_files(image_names),
        classes=classes,
        image=rows.key,
        label=label,
        coordinates=numbers if shapes is None else shapes.boxes,
        box_format=box_format,
        shapes=shapes,
        score=rows.numbers[:, 0].copy(),
        source=str(source),
        locate=rows.locations,
    )


def _get_box_format(options: ReadOptions) -> str:
    """Return the format of the polygons' boxes. `box_format` can only declare them normalized."""
    return "rel-xyxy" if (options.box_format or "").startswith("rel-") else "xyxy"


def _read_by_image(
    files: dict[str, str], source: Path, options: ReadOptions
) -> tuple[dict[str, Any], Floats]:
    """Return a table's columns, and the number that ends each row, or NaN if there is none."""
    rows = KeyedRows.join(map_rows(list(files.values()), _parse_labels))
    shapes = Polygons.from_corners(rows.numbers[:, :8], rows.locations)
    classes, label = factorize_classes(rows.keys, rows.key)
    columns = {
        "images": Images.from_files(list(files)),
        "classes": classes,
        "image": rows.locations.file,
        "label": label,
        "coordinates": shapes.boxes,
        "box_format": _get_box_format(options),
        "shapes": shapes,
        "source": str(source),
        "locate": rows.locations,
    }
    return columns, rows.numbers[:, 8].copy()


def _parse_labels(rows: TokenRows) -> KeyedRows:
    rows = rows.take(~arrow.match_pattern(rows.get_column(0), f"^{_HEADER}"))
    rows.require((*_CORNERS, "class"))
    numbers = np.column_stack([rows.parse_numbers(0, _CORNERS), np.full(len(rows), np.nan)])
    ends_in_number = (rows.width > 9) & arrow.match_pattern(
        rows.get_column(-1), f"^(?:{arrow.NUMBER_PATTERN})$"
    )
    numbered_rows = rows.take(ends_in_number)
    numbers[ends_in_number, 8:] = last_fields = numbered_rows.parse_numbers(-1, ("the last field",))
    check_numbers(last_fields, ("the last field",), numbered_rows.locations)
    names = replace(
        rows, first=rows.first + 8, width=rows.width - 8 - ends_in_number
    ).get_leading_text(0)
    return KeyedRows(*arrow.factorize_texts(names), numbers, ends_in_number, rows.locations)


def _group_class_files(
    files: dict[str, str], geometry: str | None
) -> tuple[dict[str, str], list[tuple[str, str]], str]:
    """Return one task's files by class name, the files with other names, and the task or ""."""
    tasks: dict[str, dict[str, str]] = {"1": {}, "2": {}}
    other_files = []
    for key, path in files.items():
        stem = key.rpartition("/")[2]
        if not (match := _RESULTS_STEM.fullmatch(stem)):
            other_files.append((stem, path))
        elif (other_path := tasks[match["task"]].setdefault(match["name"], path)) != path:
            raise InputError(
                f"{format_list([path, other_path])} are for the same class; pass one directory"
            )
    task = next((task for task in ("21" if geometry == "box" else "12") if tasks[task]), "")
    return tasks.get(task, {}), other_files, task


FORMAT = Format(
    name="dota",
    suffixes=(".txt",),
    detect=detect_dota,
    read_ground_truth=read_ground_truth,
    read_detections=read_detections,
    traits=Trait.FILE_PER_IMAGE | Trait.OPTIONAL_IMAGE_SIZES | Trait.LIMITED_BOX_FORMAT,
)
