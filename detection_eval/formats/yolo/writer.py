"""Write an Ultralytics dataset, and detections as its prediction files."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import yaml

from detection_eval._utils.arrays import Floats
from detection_eval.data.catalogs import Classes
from detection_eval.data.tables import GroundTruth, Table
from detection_eval.exceptions import format_count
from detection_eval.formats.base import Tables
from detection_eval.formats.common.writing import (
    build_missing_sizes_error,
    create_label_stems,
    format_numbers,
    get_flags,
    has_single_rings,
    iterate_rows,
    join_by_group,
    write_files,
)
from detection_eval.geometry.boxes import convert_boxes

# Class numbers up to this are kept as class indices. Larger ones are ids, and are renumbered.
_MAX_CLASS_INDEX = 99_999
# Ultralytics skips an image if any of its normalized values is outside this range.
_MIN_VALUE, _MAX_VALUE = -0.01, 1.01


def write_yolo(tables: Tables, paths: Sequence[Path]) -> list[str]:
    """Write the tables without crowds, and warn of images that Ultralytics will skip."""
    ground_truth = tables[0]
    stems = create_label_stems(ground_truth)
    split = (ground_truth.split or "").lower()
    split = split if split in ("train", "test") else "val"
    names, class_indices = _assign_class_indices(ground_truth.classes)

    def iterate_files(table: Table, *score: Floats) -> Iterator[tuple[str, str]]:
        columns = iterate_rows(np.array(class_indices, int)[table.label], *score)
        lines = [
            f"{index} {format_numbers(values + scores)}\n"
            for (index, *scores), values in zip(columns, _list_coordinates(table), strict=True)
        ]
        contents = join_by_group(lines, table.image, len(stems))
        return zip((f"{stem}.txt" for stem in stems), contents, strict=True)

    class_list = _dump_yaml({"names": names}) if names else ""
    # Ultralytics requires both keys, but training images must never be validated on.
    directories = {"train": "images/train", "val": None if split == "train" else f"images/{split}"}
    config = (
        f"# Copy the images into images/{split}.\n"
        f"# Before training, add other images as {'val' if split == 'train' else 'train'}.\n"
    ) + _dump_yaml(directories | {split: f"images/{split}"})
    objects = ground_truth.take(~get_flags(ground_truth, ground_truth.crowd))
    write_files(paths[0], [("data.yaml", config + class_list)])
    write_files(paths[0] / "labels" / split, iterate_files(objects))
    if len(tables) == 2:
        write_files(paths[1], iterate_files(tables[1], tables[1].score))
        if class_list:  # It also tells the reader that the score comes last.
            write_files(paths[1], [("data.yaml", class_list)])
    return _describe_skipped_images(objects)


def _dump_yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=math.inf)


def _assign_class_indices(classes: Classes) -> tuple[dict[int, str], list[int]]:
    """Return the `names` of data.yaml, and each class's index in it."""
    names = dict(classes.numbering or ())
    if classes.is_numeric and all(name.isdecimal() for name in classes.names):
        names = {int(name): name for name in classes.names}
    if max(names, default=0) > _MAX_CLASS_INDEX or min(names, default=0) < 0:
        names = {}
    indices = {name: index for index, name in reversed(names.items())}
    class_count = max(names, default=-1) + 1
    for name in classes.names:
        if name not in indices:
            indices[name], names[class_count] = class_count, name
            class_count += 1
    # Ultralytics rejects a class list with gaps.
    contiguous_names = {index: str(names.get(index, index)) for index in range(class_count)}
    return contiguous_names, [indices[name] for name in classes.names]


def _normalize_boxes(table: Table) -> Floats:
    boxes = convert_boxes(table.coordinates, table.box_format, "cxcywh")
    if table.is_normalized or not len(table):
        return boxes
    if table.images.sizes is None or np.isnan(sizes := table.images.sizes[table.image]).any():
        raise build_missing_sizes_error(table, "YOLO requires normalized coordinates")
    return boxes / np.tile(sizes, 2)


def _list_coordinates(table: Table) -> list[list[float]]:
    """Return each row's normalized polygon if all are single rings, or else its box."""
    boxes, shapes = _normalize_boxes(table), table.shapes
    if shapes is None or not has_single_rings(shapes):
        return list(boxes.tolist())
    if not table.is_normalized and table.images.sizes is not None:
        shapes = shapes.scale(1 / table.images.sizes[table.image])
    return [shapes.outlines(row)[0].ravel().tolist() for row in range(len(table))]


def _describe_skipped_images(objects: GroundTruth) -> list[str]:
    boxes = _normalize_boxes(objects)
    is_outside = ((boxes < _MIN_VALUE) | (boxes > _MAX_VALUE)).any(axis=1)
    if not (image_count := len(np.unique(objects.image[is_outside]))):
        return []
    return [
        f"Ultralytics will skip {format_count(image_count, 'image')} with a box that is centered "
        "outside the image or larger than it. The boxes are written unclipped."
    ]
