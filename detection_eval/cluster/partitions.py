"""Divide Parquet files of any size into partitions that fit a worker's memory."""

import socket
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detection_eval._utils.arrays import Ints, compute_offsets
from detection_eval._utils.progress import track_progress
from detection_eval.exceptions import InputError
from detection_eval.formats.dataframe.attributes import list_non_scalar_columns
from detection_eval.formats.dataframe.roles import ColumnRoles
from detection_eval.formats.dataframe.values import decode_dictionary
from detection_eval.formats.parquet.reader import ParquetPart, concatenate_parts, locate_row
from detection_eval.formats.parquet.store import translate_parquet_errors

_MAX_PARTITION_ROWS = 1 << 20
_BYTES_PER_ROW = 100  # Larger rows, such as those with masks, give smaller partitions.
_MAX_ROW_GROUPS = 500  # Bounds the time that one task spends on small files.
_READ_BUFFER_BYTES = 1 << 20


def compute_partition_rows(row_count: int, byte_count: int, memory_fraction: float) -> int:
    """Return the row count of a partition, given a table's size and the workers' memory."""
    divisor = byte_count // max(row_count, _MAX_PARTITION_ROWS) // _BYTES_PER_ROW + 1
    return max(int(_MAX_PARTITION_ROWS * memory_fraction) // divisor, 1)


class ParquetFiles:
    """The files of a table, described by their footers. A partition is a range of its rows.

    `assign_roles` receives the parts' column names, and those that are not scalar. If it is None,
    every column but `unused_columns` is read.
    """

    def __init__(
        self,
        source: Path,
        parts: Sequence[ParquetPart],
        assign_roles: Callable[..., ColumnRoles] | None,
        unused_columns: Collection[str] = (),
    ) -> None:
        self.source, self.parts = str(source), parts
        self._working_directory = Path.cwd()  # Workers may have other working directories.
        schemas: dict[str, tuple[ParquetPart, pa.Schema]] = {}
        self._row_group_sizes: list[list[int]] = []
        column_sizes: Counter[str] = Counter()
        for part in track_progress(parts, "Opening files", len(parts)):
            with translate_parquet_errors(part.path), pq.ParquetFile(part.path) as file:
                schema, footer = file.schema_arrow, file.metadata
                schemas.setdefault(f"{schema}{list(part.keys)}", (part, schema))
                groups = list(map(footer.row_group, range(footer.num_row_groups)))
                self._row_group_sizes.append([group.num_rows for group in groups])
                for chunk in (g.column(index) for g in groups for index in range(g.num_columns)):
                    column_sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
        part_columns = [part.list_columns(schema) for part, schema in schemas.values()]
        self.part_columns = part_columns
        self.non_scalar_columns = {
            name for _, schema in schemas.values() for name in list_non_scalar_columns(schema)
        }
        self.roles = None
        used_columns = [name for name in part_columns[0] if name not in unused_columns]
        if assign_roles is not None:
            self.roles = assign_roles(part_columns, non_scalar_columns=self.non_scalar_columns)
            used_columns = self.roles.used_columns
        prefixes = tuple(f"{name}." for name in used_columns)
        self.byte_count = sum(
            size for path, size in column_sizes.items() if f"{path}.".startswith(prefixes)
        )
        # Concatenated with this empty table, every partition gets the types of the whole table.
        with translate_parquet_errors(source):
            empty_tables = [
                part.select_columns(pa.Table.from_batches([], schema), used_columns)
                for part, schema in schemas.values()
            ]
        self._empty_table = concatenate_parts(empty_tables, source)
        self.offsets = compute_offsets(np.array(list(map(sum, self._row_group_sizes))))

    def list_partitions(self, max_rows: int) -> list[range]:
        """List partitions of whole row groups if possible, since decoding starts at a group."""
        boundaries, stop, group_count = [0], 0, 0
        for row_count in chain.from_iterable(self._row_group_sizes):
            is_full = stop + row_count - boundaries[-1] > max_rows or group_count >= _MAX_ROW_GROUPS
            if group_count and is_full:
                boundaries.append(stop)
                group_count = 0
            stop, group_count = stop + row_count, group_count + 1
            boundaries += range(boundaries[-1] + max_rows, stop, max_rows)
        return list(map(range, boundaries, [*boundaries[1:], stop], strict=True))

    def locate_row(self, row: int) -> str:
        return locate_row(self.parts, self.offsets, row)

    def read(self, partition: range) -> pa.Table:
        tables = [self._empty_table]
        for part_index, start, stop in _find_overlaps(self.offsets, partition):
            tables.append(self._read_part(part_index, range(start, stop)))
        table = concatenate_parts(tables, self.source)
        return pa.table(list(map(decode_dictionary, table.columns)), table.column_names)

    def build_changed_error(self) -> InputError:
        return InputError(
            f"{self.source} changed while it was read, or differs between the cluster's machines"
        )

    def _read_part(self, part_index: int, rows: range) -> pa.Table:
        part = self.parts[part_index]
        offsets = compute_offsets(np.array(self._row_group_sizes[part_index]))
        if not (path := self._working_directory / part.path).is_file():
            raise InputError(
                f"a worker on {socket.gethostname()} cannot access {path}. Every worker needs "
                "the files at the same path, as on a shared file system"
            )
        groups = [group for group, _, _ in _find_overlaps(offsets, rows)]
        with (
            translate_parquet_errors(part.path),
            pq.ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            if file.metadata.num_rows != offsets[-1]:
                raise self.build_changed_error()
            names = self._empty_table.column_names
            batches, offset = [], int(offsets[groups[0]])
            for batch in file.iter_batches(row_groups=groups, columns=names, use_threads=False):
                if offset + len(batch) > rows.start:
                    batches.append(batch[max(rows.start - offset, 0) : rows.stop - offset])
                if (offset := offset + len(batch)) >= rows.stop:
                    break
            return part.select_columns(pa.Table.from_batches(batches), names)


def _find_overlaps(offsets: Ints, rows: range) -> Iterator[tuple[int, int, int]]:
    """Yield each group that overlaps `rows`, and the overlap's start and stop in the group."""
    clipped = offsets.clip(rows.start, rows.stop)
    for group in np.flatnonzero(np.diff(clipped)).tolist():
        yield group, int(clipped[group] - offsets[group]), int(clipped[group + 1] - offsets[group])
