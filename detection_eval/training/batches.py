"""Copy a batch of per-image dicts into a `BatchRecord`. Errors name the image and the key."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Array, Floats, compute_offsets
from detection_eval._utils.validation import (
    factorize_ids,
    to_box_array,
    to_flag_array,
    to_float_array,
)
from detection_eval.data.catalogs import is_integer
from detection_eval.data.table_columns import check_values
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.geometry.base import Shapes
from detection_eval.geometry.boxes import convert_boxes, get_coordinate_order
from detection_eval.geometry.parsing import SHAPE_PARSERS

from .attributes import build_image_attributes, read_attributes
from .options import EvaluatorConfig
from .state import BatchRecord, BatchRows, ImageId, Role, check_all_or_no_ids, format_location
from .tensors import concatenate_values, convert_tensors, find_padding, remove_padding
from .tv_tensors import convert_formatted_boxes, find_formatted_boxes

type Batch = Sequence[Mapping[str, Any]]

# Each role's keys and their defaults. None indicates a required key.
_DEFAULTS: dict[Role, dict[str, Any]] = {
    "preds": {"boxes": None, "labels": None, "scores": None},
    "targets": {
        "boxes": None,
        "labels": None,
        "iscrowd": False,
        "difficult": False,
        "area": np.nan,
    },
}
_FLAG_KEYS = ("iscrowd", "difficult")
_SHAPE_KEYS = {
    "polygon": ("rotated_boxes", "polygons"),
    "mask": ("masks",),
    "keypoints": ("keypoints",),
}
_EMPTY_ENTRY = {"boxes": np.zeros((0, 4)), "labels": np.zeros(0, int), "scores": np.zeros(0)}
_MAX_EXACT_FLOAT32 = 2**24  # A larger id may have been rounded in a float32 tensor.


def read_batch(preds: Batch, targets: Batch | None, config: EvaluatorConfig) -> BatchRecord:
    """Copy a batch. If the evaluator has `truth=`, the boxes of `targets` are not read."""
    preds = _validate_batch("preds", preds)
    if targets is None and not config.splits:
        raise InputError("update requires targets, unless the evaluator is created with truth=")
    targets = preds if targets is None else _validate_batch("targets", targets)
    if len(preds) != len(targets):
        raise InputError(
            f"preds has {format_count(len(preds), 'image')} and targets has {len(targets)}; "
            "expected one dict per image in both"
        )
    ids = list(map(_resolve_image_id, preds, targets, range(len(preds)), strict=True))
    check_all_or_no_ids(ids)
    pred_rows = _read_entries("preds", preds, ids, config)
    if config.splits:
        rows = _read_columns("targets", [_EMPTY_ENTRY] * len(ids), ids)
        if config.attribute_keys:
            columns, _ = read_attributes(
                "targets", targets, ids, config.attribute_keys, has_boxes=False
            )
            rows = replace(rows, image_attributes=columns)
        return BatchRecord(ids, pred_rows, rows)
    return BatchRecord(ids, pred_rows, _read_entries("targets", targets, ids, config))


def check_record(record: BatchRecord, config: EvaluatorConfig) -> None:
    """Reject invalid scores, boxes, areas and attributes before the batch is added to the state."""
    preds, targets = record.preds.columns, record.targets.columns
    locate_pred = record.preds.create_locator("preds", record.ids)
    locate_target = record.targets.create_locator("targets", record.ids)
    check_values(
        preds["boxes"],
        config.box_format,
        lambda row, key: f"{locate_pred(row)}, {key!r}",
        scores=preds["scores"],
    )
    check_values(
        targets["boxes"],
        config.gt_box_format,
        lambda row, key: f"{locate_target(row)}, {key!r}",
        area=targets["area"],
        format_hint="box_format",
    )
    if config.attribute_keys:
        build_image_attributes(record)


def check_labels(record: BatchRecord, config: EvaluatorConfig) -> None:
    """Reject an integer label that is missing from `names` or `gt_names`."""
    if (config.names or config.gt_names) and all(map(_has_class_names, record[1:])):
        raise InputError(
            "names and gt_names have no effect, since 'labels' contains class names in both preds "
            "and targets; remove them"
        )
    for role, rows, names in zip(
        _DEFAULTS, record[1:], (config.names, config.gt_names), strict=True
    ):
        labels = rows.columns["labels"]
        if names is None or labels.dtype == object:
            continue
        if unnamed := set(labels.tolist()) - names.keys():
            label = min(unnamed)
            location = rows.create_locator(role, record.ids)(int(np.argmax(labels == label)))
            raise InputError(
                f"{location}: 'labels' contains {label}, but names covers {format_list(names, 3)}. "
                "Name every class that the model can predict, including its background class"
            )


def _has_class_names(rows: BatchRows) -> bool:
    labels = rows.columns["labels"]
    return labels.dtype == object and not all(is_integer(str(label)) for label in labels)


def _validate_batch(role: Role, batch: Any) -> Batch:
    if isinstance(batch, Sequence) and all(isinstance(entry, Mapping) for entry in batch):
        return batch
    raise InputError(
        f"{role} is {format_value(batch, 40)}; expected a list with a dict for each image"
    )


def _resolve_image_id(
    pred: Mapping[str, Any], target: Mapping[str, Any], index: int
) -> ImageId | None:
    target_id, pred_id = _read_image_id(target, index), _read_image_id(pred, index)
    if target_id is not None and pred_id is not None and str(target_id) != str(pred_id):
        raise InputError(
            f"preds[{index}] has 'image_id' {format_value(pred_id)}, but targets[{index}] has "
            f"{format_value(target_id)}; pass both lists in the same image order"
        )
    return pred_id if target_id is None else target_id


def _read_image_id(entry: Mapping[str, Any], index: int) -> ImageId | None:
    value = entry.get("image_id")
    if value is None or type(value) in (int, str):
        return value
    with suppress(ValueError, RuntimeError):  # `item` raises for more than one element.
        scalar = (value if hasattr(value, "item") else np.array(convert_tensors(value))).item()
        if isinstance(scalar, int | str):
            return scalar
        if isinstance(scalar, float) and scalar.is_integer() and abs(scalar) <= _MAX_EXACT_FLOAT32:
            return int(scalar)
    raise InputError(
        f"image {index} of the batch: 'image_id' is {format_value(value)}; "
        "expected one integer or string"
    )


def _read_entries(
    role: Role, batch: Batch, ids: Sequence[ImageId | None], config: EvaluatorConfig
) -> BatchRows:
    batch = list(batch)
    for index, key in find_formatted_boxes(batch):
        location = format_location(role, ids, index)
        batch[index] = convert_formatted_boxes(batch[index], key, role, config, location)
    rows = _read_rows(role, batch, ids, config)
    if not config.attribute_keys:
        return rows
    image_columns, box_columns = read_attributes(role, batch, ids, config.attribute_keys)
    return replace(rows, image_attributes=image_columns, box_attributes=box_columns)


def _read_rows(
    role: Role, batch: Batch, ids: Sequence[ImageId | None], config: EvaluatorConfig
) -> BatchRows:
    if config.geometry == "box" or not batch:
        return _read_columns(role, batch, ids)
    batch = [remove_padding(entry, has_scores=role == "preds") for entry in batch]
    shapes_by_image = []
    for index, entry in enumerate(batch):
        shapes = _read_shapes(entry, config.geometry, format_location(role, ids, index))
        shapes_by_image.append(shapes)
        if "boxes" not in entry:
            batch[index] = {**entry, "boxes": _compute_bounding_boxes(shapes, role, config)}
    rows = _read_columns(role, batch, ids)
    for index, (shapes, box_count) in enumerate(zip(shapes_by_image, rows.counts, strict=True)):
        if len(shapes) != box_count:
            raise InputError(
                f"{format_location(role, ids, index)}: {format_count(len(shapes), 'shape')} for "
                f"{format_count(box_count, 'box')}; expected one shape per box"
            )
    return replace(rows, shapes=shapes.join(shapes_by_image))


def _read_shapes(entry: Mapping[str, Any], geometry: str, location: str) -> Shapes:
    """Read one image's shapes. Masks are run-length encoded here, so no bitmap is retained."""
    key = next((key for key in _SHAPE_KEYS[geometry] if entry.get(key) is not None), None)
    if key is None:
        raise InputError(
            f"{location}: {' or '.join(map(repr, _SHAPE_KEYS[geometry]))} is missing, which "
            f"geometry={geometry!r} requires; the keys are {format_list(entry, 8) or 'none'}. "
            "Set geometry='box' to evaluate boxes"
        )
    if not np.iterable(entry[key]):
        raise InputError(f"{location}: {key!r} is {format_value(entry[key])}; expected one per box")
    try:
        return SHAPE_PARSERS[key](convert_tensors(entry[key]), lambda row: f"{key!r}, row {row}")
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def _compute_bounding_boxes(shapes: Shapes, role: Role, config: EvaluatorConfig) -> Floats:
    corners = shapes.ground_truth_boxes if role == "targets" else shapes.boxes
    return convert_boxes(corners, "xyxy", get_coordinate_order(config.get_box_format(role)))


def _read_columns(role: Role, batch: Batch, ids: Sequence[ImageId | None]) -> BatchRows:
    # The per-image path accepts irregular input, and reports the location of invalid input.
    with suppress(AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
        if (rows := _concatenate_columns(role, batch)) is not None:
            return rows
    batch = [remove_padding(entry, has_scores=role == "preds") for entry in batch]
    parts = [
        _read_image(role, entry, format_location(role, ids, index))
        for index, entry in enumerate(batch)
    ]
    return BatchRows.join(parts or [_read_image(role, _EMPTY_ENTRY, role).take(np.zeros(0, int))])


def _concatenate_columns(role: Role, batch: Batch) -> BatchRows | None:
    """Read a batch with one concatenation per key. Return None if shapes or dtypes differ."""
    boxes, counts = concatenate_values([entry["boxes"] for entry in batch])
    columns: dict[str, Array] = {}
    for key, default in _DEFAULTS[role].items():
        if default is not None and not any(key in entry for entry in batch):
            columns[key] = np.full(len(boxes), default)
            continue
        column, lengths = boxes, counts
        if key != "boxes":
            column, lengths = concatenate_values([entry[key] for entry in batch])
        if (
            lengths != counts
            or column.shape[1:] != ((4,) if key == "boxes" else ())
            or column.dtype.kind not in ("iu" if key == "labels" else "biuf")
        ):
            return None
        is_discrete = key in (*_FLAG_KEYS, "labels")
        columns[key] = column if is_discrete else column.astype(np.float64, copy=False)
    row_counts = np.array(counts)
    is_padding = find_padding(columns["labels"], columns["boxes"], columns.get("scores"))
    if is_padding.any():
        columns = {key: column[~is_padding] for key, column in columns.items()}
        offsets = np.searchsorted(np.flatnonzero(~is_padding), compute_offsets(row_counts))
        row_counts = np.diff(offsets)
    for key in _FLAG_KEYS:
        if key in columns and columns[key].dtype != bool:
            columns[key] = to_flag_array(key, columns[key], len(columns["boxes"]))
    return BatchRows(row_counts, columns)


def _read_image(role: Role, entry: Mapping[str, Any], location: str) -> BatchRows:
    columns: dict[str, Array] = {}
    for key, default in _DEFAULTS[role].items():
        name, value = f"{location}: {key!r}", convert_tensors(entry.get(key))
        if value is None and default is None:
            has_shapes = key == "boxes" and not SHAPE_PARSERS.keys().isdisjoint(entry)
            hint = ". To evaluate shapes, create the evaluator with geometry=" if has_shapes else ""
            raise InputError(
                f"{name} is missing; the keys are {format_list(entry, 8) or 'none'}{hint}"
            )
        if key == "boxes":
            columns[key] = to_box_array(name, value)
            row_count = len(columns[key])
        elif value is None:
            columns[key] = np.full(row_count, default)
        elif key == "labels":
            columns[key] = _read_labels(name, value, row_count)
        else:
            convert = to_flag_array if key in _FLAG_KEYS else to_float_array
            columns[key] = convert(name, value, row_count)
    return BatchRows(np.array([row_count]), columns)


def _read_labels(name: str, value: Any, row_count: int) -> Array:
    try:
        unique_labels, indices = factorize_ids(name, value, row_count)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{name} is ragged; expected one label per box") from None
    labels: Array = np.array(unique_labels, object if str in map(type, unique_labels) else np.int64)
    return labels.take(indices)
