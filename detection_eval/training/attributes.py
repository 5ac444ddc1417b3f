"""Read the requested attributes from a batch: a scalar describes the image, an array each box."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Array
from detection_eval.data.attribute_columns import MISSING, Attribute, Attributes, is_requested
from detection_eval.data.attributes import ALL_KEYS, DERIVED_KEYS, load_attributes
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, describe_nearest_names, format_count, format_value

from .state import AttributeColumns, BatchRecord, ImageId, Role, format_location
from .tensors import convert_tensors, find_unpadded_rows

_SCALAR_TYPES = str | int | float | np.generic | None


def read_attributes(
    role: Role,
    batch: Sequence[Mapping[str, Any]],
    ids: Sequence[ImageId | None],
    keys: frozenset[str],
    *,
    has_boxes: bool = True,
) -> tuple[AttributeColumns, AttributeColumns]:
    """Return the attributes of the images and of the boxes. The boxes must have been validated."""
    image_parts, box_parts = [], []
    for index, entry in enumerate(batch):
        location = format_location(role, ids, index)
        values = {
            key: _convert_value(value, f"{location}: {key!r}")
            for key, value in entry.items()
            if value is not None and is_requested(str(key), keys) and not _is_reserved(key, value)
        }
        scalars = {key: value.reshape(1) for key, value in values.items() if not value.ndim}
        image_parts.append(AttributeColumns(1, scalars, frozenset(map(str, entry))))
        if has_boxes:
            arrays = {key: value for key, value in values.items() if value.ndim}
            box_parts.append(_read_box_attributes(role, entry, arrays, location))
    return AttributeColumns.join(image_parts), AttributeColumns.join(box_parts)


def _is_reserved(key: str, value: Any) -> bool:
    """Whether `key` names a derived attribute. DETR's targets store the image's size as `size`."""
    return key == "area" or (key == "size" and _convert_value(value, key).dtype.kind in "iuf")


def _convert_value(value: Any, name: str) -> Array:
    with suppress(ValueError):  # A ragged list.
        array: Array = np.array(convert_tensors(value))
        if array.dtype == object:
            is_valid = all(isinstance(item, _SCALAR_TYPES) for item in array.flat)
        else:
            is_valid = array.dtype.kind in "biufUT"
        if is_valid and array.ndim <= 1:
            # Through its shortest decimal, the float32 0.1 equals the 0.1 of a condition.
            is_single = array.dtype in (np.float16, np.float32)
            return array.astype(str).astype(np.float64) if is_single else array
    raise InputError(
        f"{name} is {format_value(value, 40)}; expected a number, a boolean or a string for the "
        "image, or one for each box"
    )


def _read_box_attributes(
    role: Role, entry: Mapping[str, Any], arrays: Mapping[str, Array], location: str
) -> AttributeColumns:
    box_count = len(entry["labels"])
    for key, array in arrays.items():
        if len(array) != box_count:
            raise InputError(
                f"{location}: {key!r} has {format_count(len(array), 'value')} for "
                f"{format_count(box_count, 'box')}; expected one for each box, or a scalar for "
                "the image"
            )
    columns = AttributeColumns(box_count, arrays)
    rows = find_unpadded_rows(entry, has_scores=role == "preds")
    return columns if rows is None else columns.take(rows)


def build_image_attributes(record: BatchRecord) -> Attributes:
    """Merge the scalars of preds and targets, which must agree where both have one."""
    merged = AttributeColumns.join([record.preds.image_attributes, record.targets.image_attributes])
    attributes = {}
    for key, attribute in merged.factorize().items():
        if (
            key in record.preds.box_attributes.columns
            or key in record.targets.box_attributes.columns
        ):
            raise InputError(
                f"{key!r} is a scalar in some dicts and an array in others; expected a scalar for "
                "every image, or a value for every box"
            )
        pred_codes, target_codes = np.split(attribute.codes, 2)
        is_conflict = (pred_codes != target_codes) & (
            np.minimum(pred_codes, target_codes) != MISSING
        )
        if is_conflict.any():
            location = format_location("preds", record.ids, int(is_conflict.argmax()))
            raise InputError(f"{location}: {key!r} differs from that of targets; set it in one")
        attributes[key] = Attribute(np.maximum(pred_codes, target_codes), attribute.values)
    return frozendict(attributes)


def check_attribute_keys(
    keys: Collection[str], record: BatchRecord, ground_truth: GroundTruth, detections: Detections
) -> None:
    """Reject a requested key that neither the batches nor the other sources have."""
    known = {*ground_truth.images.attributes, *ground_truth.attributes, *detections.attributes}
    for key in sorted(keys):
        if key in DERIVED_KEYS or any(is_requested(name, frozenset({key})) for name in known):
            continue
        loaded = load_attributes(ground_truth, ALL_KEYS)
        available = {*known, *loaded.attributes, *loaded.images.attributes, *DERIVED_KEYS}
        for rows in (record.preds, record.targets):
            available |= rows.image_attributes.available_keys
        hint = describe_nearest_names(key, sorted(available))
        if key in available:
            hint = "With truth=, the attributes of objects come from there, not from targets"
        raise InputError(f"no image, object or detection has the attribute {key!r}. {hint}")
