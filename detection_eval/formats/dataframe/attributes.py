"""Convert attributes from and to Arrow columns, and tell image from object attributes."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress

import numpy as np
import pyarrow as pa

from detection_eval._utils.arrays import Ints
from detection_eval.data.attribute_columns import (
    MISSING,
    Attribute,
    Attributes,
    group_by_image,
    take_attributes,
)
from detection_eval.data.attribute_levels import infer_level
from detection_eval.exceptions import InputError
from detection_eval.formats.common import arrow
from detection_eval.geometry.base import RowLocator

from .values import decode_dictionary, factorize_keys, find_blank_values, flatten_structs, is_text

_SEPARATED_DIGITS = r"^\s*[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)?\s*$"


def list_non_scalar_columns(schema: pa.Schema) -> set[str]:
    """Return the flattened columns that cannot be attributes, such as lists and image bytes."""
    fields = flatten_structs(pa.Table.from_batches([], schema)).schema
    return {field.name for field in fields if not _is_scalar(field.type)}


def _is_scalar(data_type: pa.DataType) -> bool:
    if isinstance(data_type, pa.DictionaryType):
        return _is_scalar(data_type.value_type)
    if isinstance(data_type, pa.BaseExtensionType):
        return isinstance(data_type, pa.UuidType) or _is_scalar(data_type.storage_type)
    return not pa.types.is_nested(data_type) and "binary" not in str(data_type)


def parse_attribute_column(
    column: pa.ChunkedArray, key: str, locate: RowLocator, *, is_strict: bool = True
) -> Attribute:
    """Parse a column. Unless `is_strict`, numbers with an ambiguous separator remain text."""
    values = decode_dictionary(column)
    if values.type == pa.float64():
        numbers = arrow.to_numpy(values, np.float64)
        return Attribute.from_numbers(np.where(arrow.to_bools(values.is_null()), np.nan, numbers))
    if pa.types.is_floating(values.type) or pa.types.is_temporal(values.type):
        values = values.cast(pa.large_string())  # The float32 0.1 must equal the text 0.1.
    elif is_text(values.type) and arrow.may_contain(values, ","):
        with nullcontext() if is_strict else suppress(InputError):
            if (arrow.match_pattern(values, _SEPARATED_DIGITS) | find_blank_values(values)).all():
                texts = arrow.normalize_decimal_separator(values, lambda n: f"{locate(n)}: {key}")
                if (attribute := Attribute.from_factorized(*factorize_keys(texts))).is_numeric:
                    return attribute
    return Attribute.from_factorized(*factorize_keys(values))


def encode_attribute(attribute: Attribute) -> pa.Array:
    """Return a float64, boolean or text column, with nulls for missing values."""
    if attribute.is_numeric:
        values = arrow.from_numpy(attribute.values)
    else:
        values = arrow.from_texts(attribute.values)
        values = values.cast(pa.bool_()) if attribute.is_boolean else values
    codes = attribute.codes.astype(np.int32)
    validity = pa.py_buffer(np.packbits(codes != MISSING, bitorder="little"))
    indices = pa.Array.from_buffers(pa.int32(), len(codes), [validity, pa.py_buffer(codes)])
    return values.take(indices)


def split_by_level(
    attributes: Mapping[str, Attribute], image: Ints, image_count: int, box_rows: Ints
) -> tuple[Attributes, Attributes, frozenset[str]]:
    """Return the image columns, the others for `box_rows`, and those others' ambiguous keys.

    `image` is each row's image, or -1 for an empty row.
    """
    rows = np.flatnonzero(image >= 0)
    image_attributes, remaining, ambiguous_keys = {}, {}, set()
    for key, attribute in attributes.items():
        column = attribute.take(rows)
        level = infer_level(key, column, image[rows], image_count, len(box_rows))
        if level == "image" and (grouped := group_by_image(column, image[rows], image_count)):
            image_attributes[key] = grouped
            continue
        remaining[key] = attribute
        if level == "ambiguous":
            ambiguous_keys.add(key)
    object_attributes = take_attributes(remaining, box_rows)
    return frozendict(image_attributes), object_attributes, frozenset(ambiguous_keys)
