"""Normalize the Arrow types of a table's columns, and parse them as keys, numbers and flags.

In each parser, `locate(row)` returns the location and column name of a value, for error messages.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detection_eval._utils.arrays import Bools, Floats, Ints, factorize
from detection_eval._utils.text_tables import escape_formula
from detection_eval.exceptions import InputError, format_value
from detection_eval.formats.common import arrow
from detection_eval.geometry.base import RowLocator

_NULL_PATTERN = r"(?i:nan|<?na>?|#?n/a|null|none|-|\\N)?"
_BLANK_PATTERN = rf"^[\s\[(]*(?:{_NULL_PATTERN}[\s,]*)*[\s\])]*$"
_UUID_STORAGE = pa.binary(16)
_TEXT = pa.large_string()
is_null_text = re.compile(_NULL_PATTERN).fullmatch


def decode_dictionary(column: pa.ChunkedArray) -> pa.Array:
    """Return one array without dictionary encoding. Text becomes `large_string`, null text ""."""
    if pa.types.is_dictionary(column.type):
        if is_text(column.type.value_type):
            column = column.cast(pa.dictionary(column.type.index_type, _TEXT))
        column = column.cast(column.type.value_type)
    if is_text(column.type) or pa.types.is_null(column.type):
        column = column.cast(_TEXT)
        if column.null_count:
            column = column.fill_null(arrow.from_texts([""])[0])
    return arrow.combine_chunks(column)


def is_text(data_type: pa.DataType) -> bool:
    return str(data_type) in ("string", "large_string", "string_view")


def find_blank_values(column: pa.Array) -> Bools:
    """Return a mask of the values that are null, NaN, empty, or text such as `NA`."""
    if is_text(column.type):
        return arrow.match_pattern(column, _BLANK_PATTERN) | arrow.to_bools(column.is_null())
    return arrow.to_bools(column.is_null(nan_is_null=True))


def factorize_keys(column: pa.Array) -> tuple[list[int | str], Ints]:
    """Return the distinct ids or names, with "" for a missing one, and each row's index there."""
    encoded = column.dictionary_encode(null_encoding="encode")
    values, codes = factorize(list(map(_normalize_key, encoded.dictionary.to_pylist())))
    return values, codes.take(arrow.to_numpy(encoded.indices, np.int32))


def _normalize_key(value: object) -> int | str:
    if isinstance(value, str):
        # The CSV writer escapes text that a spreadsheet would evaluate as a formula.
        is_escaped = value.startswith("'") and escape_formula(value[1:]) == value
        return (value[1:] if is_escaped else value).strip()
    if isinstance(value, float) and value.is_integer():
        return int(value)  # pandas converts an integer column with a missing value to floats.
    if value is None or value != value:
        return ""
    return value if type(value) is int else str(value)


def parse_number_column(column: pa.Array, locate: RowLocator) -> Floats:
    """Parse a column as floats. Raise `InputError` for a missing or non-numeric value."""
    if column.null_count:
        row = int(arrow.to_bools(column.is_null()).argmax())
        raise InputError(f"{locate(row)} is missing or NaN; correct or remove it")
    if is_text(column.type):
        return arrow.parse_numbers(column, locate)
    return arrow.to_numpy(column.cast(pa.float64(), safe=False), np.float64).copy()


def parse_optional_numbers(column: pa.Array, locate: RowLocator) -> Floats:
    """Parse a column as floats, with NaN for a blank value."""
    values, rows = np.full(len(column), np.nan), np.flatnonzero(~find_blank_values(column))
    values[rows] = parse_number_column(
        column.take(arrow.from_numpy(rows)), lambda index: locate(int(rows[index]))
    )
    return values


def parse_numbers_leniently(column: pa.Array, locate: RowLocator) -> Floats:
    """Parse a column as floats, with NaN for a blank value and -inf for a non-numeric one."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return parse_optional_numbers(column, locate)
    values = np.where(find_blank_values(column), np.nan, -np.inf)
    if is_text(column.type):
        rows = np.flatnonzero(arrow.match_pattern(column, rf"^\s*(?:{arrow.NUMBER_PATTERN})\s*$"))
        texts = column.take(arrow.from_numpy(rows))
        values[rows] = parse_number_column(texts, lambda index: locate(int(rows[index])))
    return values


def parse_flag_column(column: pa.Array, locate: RowLocator) -> Bools:
    tokens, codes = factorize_keys(column)
    # Open Images writes -1 for "unknown", which its evaluator treats as true.
    texts = ["" if is_null_text(text) else text.removeprefix("-") for text in map(str, tokens)]
    return arrow.parse_flags(texts, codes, locate)


def parse_box_column(column: pa.Array, locate: RowLocator) -> Floats:
    """Parse lists of four numbers, or text such as `[10, 20, 30, 40]`, to shape (rows, 4)."""
    lists, is_valid = _split_boxes(column)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(
            f"{locate(row)} is {format_value(column[row].as_py())}; expected four numbers"
        )
    return parse_number_column(lists.flatten(), lambda index: locate(index // 4)).reshape(-1, 4)


def parse_boxes_leniently(column: pa.Array, locate: RowLocator) -> Floats:
    """Parse as `parse_box_column` does, with non-finite coordinates for an invalid value."""
    values = np.full((len(column), 4), np.nan)
    if is_text(column.type) or pa.types.is_large_list(column.type):
        lists, is_valid = _split_boxes(column)
        rows = np.flatnonzero(is_valid)
        items = lists.take(arrow.from_numpy(rows)).flatten()
        values[rows] = parse_numbers_leniently(
            items, lambda index: locate(int(rows[index // 4]))
        ).reshape(-1, 4)
    return values


def _split_boxes(column: pa.Array) -> tuple[pa.Array, Bools]:
    """Return each value as a list, and a mask of the lists that have four elements."""
    if is_text(column.type):
        column = pc.split_pattern_regex(pc.utf8_trim(column, "[]() "), r"\s*[,;]\s*|\s+")
    lengths = pc.list_value_length(column).cast(pa.int64())
    return column, arrow.to_bools(column.is_valid()) & (arrow.to_numpy(lengths, np.int64) == 4)


def flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column by its fields, named as in `bbox.xmin`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def list_columns(schema: pa.Schema) -> list[str]:
    """Return the column names that `flatten_structs` gives a table with this schema."""
    names: list[str] = flatten_structs(pa.Table.from_batches([], schema)).column_names
    return names


def normalize_types(table: pa.Table, source: object) -> pa.Table:
    """Convert the types of Spark, DuckDB, Polars and pandas losslessly to canonical ones.

    The resulting types depend on the schema alone, so all partitions of a table agree.
    """
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            columns.append(_normalize_column(column))
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{source}: cannot read the column {format_value(name)} of type {column.type}: "
                f"{format_value(str(error), 200)}. Store it as a number or as UTF-8 text"
            ) from None
    return pa.table(columns, table.column_names)


def _normalize_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([c.storage for c in column.chunks], column.type.storage_type)
    if column.type == _UUID_STORAGE:
        return _format_uuids(column)
    try:
        return column.cast(_get_canonical_type(column.type))
    except pa.ArrowInvalid:
        # Not UTF-8. Polars has no UUID type, and loads UUIDs as binary values of 16 bytes.
        with suppress(pa.ArrowException):
            return _format_uuids(column.cast(pa.large_binary()).cast(_UUID_STORAGE))
        raise


def _format_uuids(column: pa.ChunkedArray) -> pa.ChunkedArray:
    encoded = arrow.combine_chunks(column).dictionary_encode()
    texts = arrow.from_texts(str(UUID(bytes=raw)) for raw in encoded.dictionary.to_pylist())
    return pa.chunked_array([texts.take(encoded.indices)])


def _get_canonical_type(data_type: pa.DataType) -> pa.DataType:
    if isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(_get_canonical_type(data_type.value_type))
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(pa.int32(), _get_canonical_type(data_type.value_type))
    # Arrow's cast from decimal to float is not correctly rounded, but its parser of text is.
    if str(data_type).startswith(("decimal", "binary", "large_binary", "fixed_size_binary")):
        return _TEXT
    return data_type


def concatenate_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate normalized tables with the same column names, whose types may differ."""
    schemas = {tuple(table.schema): table.schema for table in tables}.values()
    if len(schemas) > 1:
        names = tables[0].column_names
        schema = pa.schema((n, _unify_types({s.field(n).type for s in schemas})) for n in names)
        tables = [table.select(names).cast(schema) for table in tables]
    return pa.concat_tables(tables)


def _unify_types(data_types: set[pa.DataType]) -> pa.DataType:
    data_types = data_types - {pa.null()} or data_types
    if len(data_types) == 1:
        return next(iter(data_types))
    if all(map(pa.types.is_large_list, data_types)):
        return pa.large_list(_unify_types({data_type.value_type for data_type in data_types}))
    if all(map(pa.types.is_integer, data_types)) and pa.uint64() not in data_types:
        return pa.int64()
    is_numeric = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in data_types)
    return pa.float64() if is_numeric and any(map(pa.types.is_floating, data_types)) else _TEXT
