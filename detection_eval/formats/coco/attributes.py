"""The attributes of COCO records: their extra keys, and those of a nested `attributes` object."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import msgspec

from detection_eval.data.attribute_columns import Attributes, is_requested
from detection_eval.formats.common.attribute_records import build_attributes

NESTED_KEY = "attributes"
IMAGE_FIELDS = frozenset({
    "id", "file_name", "width", "height", "neg_category_ids", "not_exhaustive_category_ids",
})  # fmt: skip
ANNOTATION_FIELDS = frozenset({
    "id", "image_id", "category_id", "bbox", "area", "iscrowd", "ignore", "difficult",
    "segmentation", "keypoints", "num_keypoints", "poly", "rbox", "file_name", "category_name",
})  # fmt: skip
RESULT_FIELDS = ANNOTATION_FIELDS | {"score"}

type RawRecord = dict[str, msgspec.Raw]
"""Leaves the values undecoded, since most are not attributes."""


class RawImages(msgspec.Struct):
    images: list[RawRecord] | None = None


def parse_attributes(
    batches: Iterable[list[dict[str, Any]]], fields: frozenset[str], keys: frozenset[str]
) -> Attributes:
    """Read `keys` from records, other than the format's own `fields`. A nested value wins."""
    columns: dict[str, list[Any]] = {}
    row_count = 0
    for records in batches:
        names = [name for name in dict.fromkeys(chain.from_iterable(records)) if name not in fields]
        batch = {
            name: [_decode_value(record.get(name)) for record in records]
            for name in names
            if name == NESTED_KEY or is_requested(name, keys)
        }
        for row, nested in enumerate(batch.pop(NESTED_KEY, ())):
            for name, value in nested.items() if isinstance(nested, Mapping) else ():
                if value is not None and is_requested(name := str(name), keys):
                    if name not in batch:
                        batch[name] = [None] * len(records)
                    batch[name][row] = _decode_value(value)
        for name in batch:
            if name not in columns:
                columns[name] = [None] * row_count
        for name, values in columns.items():
            values += batch.get(name) or [None] * len(records)
        row_count += len(records)
    return build_attributes(columns)


def _decode_value(value: Any) -> Any:
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    return value.tolist() if hasattr(value, "tolist") else value  # A NumPy or torch scalar.
