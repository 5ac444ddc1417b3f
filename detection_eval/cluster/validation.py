"""Select the validation rows of a Parquet table, and encode every other row from them.

`find_validation_rows` selects the rows on which validation and alignment depend. The client runs
the single-process code on this subset, so it raises the same errors and builds the same images and
classes. Every other row then gets the codes of the validation rows that share its image and class.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detection_eval._utils.arrays import Ints
from detection_eval.data.attribute_columns import Attributes, take_attributes
from detection_eval.formats.common import arrow
from detection_eval.formats.dataframe.keys import find_first_rows
from detection_eval.formats.dataframe.reader import ParsedRows, TableParser, find_validation_rows
from detection_eval.formats.dataframe.values import decode_dictionary
from detection_eval.formats.parquet.store import (
    Manifest,
    parse_stored_attributes,
    parse_stored_columns,
    translate_parquet_errors,
)
from detection_eval.geometry.base import RowLocator

from .attributes import find_level_rows, find_value_rows, select_attributes
from .partitions import ParquetFiles
from .tasks import ColumnBatch, SizedObject

_KEY_ROLES = ("image", "class")
_CODE_BITS = 32  # Two int32 codes are packed into one int64.


@dataclass(frozen=True)
class RawRows(SizedObject):
    """Rows as the files contain them, and their indices in the whole table."""

    table: pa.Table
    indices: Ints

    def take(self, rows: Ints) -> RawRows:
        return RawRows(self.table.take(arrow.from_numpy(rows)), self.indices.take(rows))

    @staticmethod
    def join(parts: list[RawRows]) -> RawRows:
        table = pa.concat_tables([part.table for part in parts]).combine_chunks()
        return RawRows(table, np.concatenate([part.indices for part in parts]))

    def get_columns(self) -> dict[str, pa.Array]:
        return {name: decode_dictionary(self.table[name]) for name in self.table.column_names}

    def factorize(self, column_names: list[str]) -> tuple[pa.Array, Ints, Ints]:
        """Return the distinct keys of the columns as text, their first rows, and each row's code.

        Without a column, every row has the same key.
        """
        columns = [decode_dictionary(self.table[name]) for name in column_names]
        columns = columns or [arrow.from_numpy(np.zeros_like(self.indices))]
        codes = _encode(columns[0])
        for column in columns[1:]:
            pairs: Ints = codes.astype(np.int64) << _CODE_BITS | _encode(column)
            codes = _encode(arrow.from_numpy(pairs))
        first_rows = find_first_rows(codes, np.arange(len(codes)))
        texts = [c.take(arrow.from_numpy(first_rows)).cast(pa.large_string()) for c in columns]
        separator = arrow.from_texts(["\0"])[0]
        keys = pc.binary_join_element_wise(*texts, separator, null_handling="replace")
        return keys, first_rows, codes


def _encode(column: pa.Array) -> Ints:
    return arrow.to_numpy(column.dictionary_encode(null_encoding="encode").indices, np.int32)


@dataclass(frozen=True)
class ValidationRows(SizedObject):
    """The validation rows of consecutive partitions, and counts over all rows of those."""

    rows: RawRows
    box_count: int
    inverted_count: int


@dataclass(frozen=True)
class PartitionReader:
    """Reads and parses any partition of one table. `manifest` is None unless it is a store."""

    files: ParquetFiles
    manifest: Manifest | None
    box_format: str | None
    attribute_keys: frozenset[str]

    def read(self, partition: range) -> RawRows:
        return RawRows(self.files.read(partition), np.arange(partition.start, partition.stop))

    def create_locator(self, rows: RawRows) -> RowLocator:
        return lambda row: self.files.locate_row(int(rows.indices[row]))

    def create_parser(self, rows: RawRows) -> TableParser:
        assert self.files.roles is not None
        return TableParser(rows.table, self.files.roles, self.create_locator(rows))

    def get_key_columns(self, role: str) -> list[str]:
        return [role] if self.files.roles is None else self.files.roles.get_key_columns(role)

    def parse_attributes(self, rows: RawRows) -> Attributes:
        if self.manifest is None:
            return self.create_parser(rows).read_attributes()
        columns = rows.get_columns() if self.attribute_keys else {}
        return parse_stored_attributes(columns, self.manifest.attributes, self.attribute_keys)

    def parse(self, rows: RawRows) -> ParsedRows:
        if self.manifest is None:
            return self.create_parser(rows).parse_values(self.box_format)
        locate = self.create_locator(rows)
        with translate_parquet_errors(self.files.source):
            values = parse_stored_columns(rows.get_columns(), self.manifest, locate)
        return ParsedRows(values, self.manifest.box_format, np.arange(len(rows.indices)))


def scan_partition(partition: range, reader: PartitionReader) -> ValidationRows:
    """Read a partition, and select its validation rows."""
    return _select_validation_rows(reader, reader.read(partition))


def merge_validation_rows(reader: PartitionReader, *parts: ValidationRows) -> ValidationRows:
    """Select the validation rows of consecutive partitions from those of each."""
    rows = RawRows.join([part.rows for part in parts])
    return ValidationRows(
        _select_validation_rows(reader, rows).rows,
        sum(part.box_count for part in parts),
        sum(part.inverted_count for part in parts),
    )


def _select_validation_rows(reader: PartitionReader, rows: RawRows) -> ValidationRows:
    parsed = reader.parse(rows)
    with translate_parquet_errors(reader.files.source):
        image, label = (rows.factorize(reader.get_key_columns(role))[2] for role in _KEY_ROLES)
    indices = find_validation_rows(parsed, image, label)
    for attribute in reader.parse_attributes(rows).values():
        attribute_rows = np.append(find_value_rows(attribute), find_level_rows(attribute, image))
        indices = np.union1d(indices, attribute_rows)
    selected = rows.take(indices)
    return ValidationRows(selected, len(parsed.box_rows), len(parsed.invalid_rows.inverted))


class CodeLookup(SizedObject):
    """Maps any row's image and class to the codes that alignment gave the validation rows."""

    def __init__(
        self, image: Ints, label: Ints, reader: PartitionReader, validation: ValidationRows
    ) -> None:
        rows = validation.rows.take(reader.parse(validation.rows).box_rows)
        self._mappings: dict[str, tuple[list[str], pa.Array, Ints]] = {}
        for role, codes in zip(_KEY_ROLES, (image, label), strict=True):
            column_names = reader.get_key_columns(role)
            keys, first_rows, _ = rows.factorize(column_names)
            self._mappings[role] = column_names, keys, codes.take(first_rows)
        value_rows = map(find_value_rows, reader.parse_attributes(validation.rows).values())
        self.value_rows = validation.rows.take(np.concatenate([np.zeros(0, int), *value_rows]))
        """Parsed together with these rows, a partition's attributes get the whole table's types."""

    def encode(self, rows: RawRows, role: str) -> Ints:
        """Return each row's code for `role`, or -1 if no validation row has its key."""
        column_names, table_keys, table_codes = self._mappings[role]
        keys, _, key_indices = rows.factorize(column_names)
        # In this direction, only the partition's keys are put in a hash table.
        matches = pc.index_in(table_keys, keys)
        codes = np.full(len(keys), -1, np.int32)
        matched_indices = arrow.to_numpy(matches.drop_null(), np.int32)
        codes[matched_indices] = table_codes[arrow.to_bools(matches.is_valid())]
        return codes.take(key_indices)


def read_boxes(
    partition: range, has_area: bool, reader: PartitionReader, lookup: CodeLookup
) -> ColumnBatch:
    """Read a partition's boxes. `has_area` is whether the whole table's areas were accepted."""
    rows = reader.read(partition)
    parsed = reader.parse(rows)
    image, label = (lookup.encode(rows, role).take(parsed.box_rows) for role in _KEY_ROLES)
    if (image < 0).any() or (label < 0).any():
        raise reader.files.build_changed_error()
    values = parsed.values if has_area else parsed.values | {"area": None}
    batch = ColumnBatch(image=image, label=label, row=rows.indices.take(parsed.box_rows), **values)
    if not reader.attribute_keys:
        return batch
    attributes = reader.parse_attributes(RawRows.join([rows, lookup.value_rows]))
    attributes = select_attributes(attributes, reader.attribute_keys)
    return batch.add_attributes(take_attributes(attributes, parsed.box_rows))
