"""Read Parquet: a store that `convert` wrote, or any table in a file or a directory of parts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detection_eval._utils.arrays import Ints, compute_offsets
from detection_eval._utils.files import list_files
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_list
from detection_eval.formats.base import Columns, ReadOptions, choose_split
from detection_eval.formats.common import arrow
from detection_eval.formats.dataframe.attributes import list_non_scalar_columns
from detection_eval.formats.dataframe.reader import TableParser, build_missing_split_error
from detection_eval.formats.dataframe.roles import ColumnRoles
from detection_eval.formats.dataframe.values import (
    concatenate_tables,
    flatten_structs,
    list_columns,
    normalize_types,
)
from detection_eval.geometry.base import RowLocator

from .store import IMAGES_FILE_NAME, Store, translate_parquet_errors

_HIVE_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # Older DuckDB releases write the second.
# These formats keep deleted and superseded rows in their Parquet files.
_TRANSACTION_LOGS = {
    "_delta_log": "a Delta Lake",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}


class ParquetPart(NamedTuple):
    """One file of a table, and the Hive partition keys (`key=value` directories) in its path."""

    path: Path
    keys: dict[str, str]

    def list_columns(self, schema: pa.Schema) -> list[str]:
        names = list_columns(schema)
        return names + [key for key in self.keys if key not in names]

    def select_columns(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        """Select the columns `names` from rows of this file, including its partition keys."""
        table = flatten_structs(table)
        for key, value in self.keys.items():
            if key in names and key not in table.column_names:
                column = pa.repeat(arrow.from_texts([value])[0], len(table))
                table = table.append_column(key, column)
        for name in set(names) - set(table.column_names):  # An attribute of other parts.
            table = table.append_column(name, pa.nulls(len(table)))
        return normalize_types(table.select(names), self.path)


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    if (store := open_store(source, options, detections=False)) is not None:
        return cast(GroundTruth, store.read())
    parser, split = _create_parser(source, options.split, options, detections=False)
    ground_truth = parser.build_ground_truth(options)
    return replace(ground_truth, split=split or ground_truth.split)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    if (store := open_store(source, options, detections=True)) is not None:
        return cast(Detections, store.read())
    split = None if options.ground_truth is None else options.ground_truth.split
    return _create_parser(source, split, options, detections=True)[0].build_detections(options)


def open_store(source: Path, options: ReadOptions, *, detections: bool) -> Store | None:
    """Open and check a store. Return None if `convert` did not write `source`."""
    directory = source if source.is_dir() else source.parent
    if not (directory / IMAGES_FILE_NAME).is_file():
        return None
    store = Store(directory, options.attribute_keys)
    if source != directory and [source] != store.parts:
        raise InputError(f"{source} is only a part of a table; pass {directory}")
    if store.manifest.kind != ("detections" if detections else "ground_truth"):
        raise InputError(
            f"{source} contains {store.manifest.kind.replace('_', ' ')}. "
            "Ground truth comes first, then detections"
        )
    if options.columns is not None:
        raise InputError(
            f"{source} was written by convert and has fixed columns; omit columns (--columns) "
            "or gt_columns (--gt-columns)"
        )
    if not detections and options.split and store.manifest.split:
        choose_split([store.manifest.split], options.split, source)
    return store


def find_parts(
    source: Path, requested_split: str | None, columns: Columns | None, *, detections: bool
) -> tuple[list[ParquetPart], str | None]:
    """Return the files of a table in row order, and the split that they contain."""
    directory = source if source.is_dir() else source.parent
    names = list_files(source, (".parquet",)) if source.is_dir() else [source.name]
    parts = [
        ParquetPart(directory / name, _parse_partition_keys(name))
        for name in sorted(names, key=lambda name: (name.rpartition("/")[0], len(name), name))
        # Hadoop reserves names such as _temporary, but a partition key may start with _.
        if name == source.name or not any(p[0] == "_" and "=" not in p for p in name.split("/"))
    ]
    if not parts:
        raise InputError(f"{source}: no .parquet files in the directory")
    _reject_transactional_table(parts)
    if isinstance(columns, dict) and columns.get("split", "split") != "split":
        return parts, None
    splits = {part.keys.get("split", "") for part in parts} - {""}
    if not splits:
        return parts, None
    if detections and requested_split is None and len(splits) > 1:
        raise InputError(
            f"{source} has the splits {format_list(sorted(splits))}, and the ground truth has "
            "none. Pass one split=NAME directory, or set columns (--columns) to split= to score all"
        )
    unassigned = [part for part in parts if not part.keys.get("split")]
    if unassigned and not detections and len(splits) > 1:
        raise build_missing_split_error(unassigned[0].path, splits)
    split = choose_split(splits, requested_split, source)
    return [
        ParquetPart(part.path, {key: value for key, value in part.keys.items() if key != "split"})
        for part in parts
        if part.keys.get("split", "") in (split, "")
    ], split


def _parse_partition_keys(name: str) -> dict[str, str]:
    pairs = (directory.split("=", 1) for directory in name.split("/")[:-1] if "=" in directory)
    return {unquote(key): "" if value in _HIVE_NULLS else unquote(value) for key, value in pairs}


def _reject_transactional_table(parts: Sequence[ParquetPart]) -> None:
    directories = {part.path.absolute().parent for part in parts}
    for directory in sorted(directories.union(*(leaf.parents for leaf in directories))):
        for pattern, name in _TRANSACTION_LOGS.items():
            if any(directory.glob(pattern)):
                raise InputError(
                    f"{directory} is {name} table ({pattern}), which is not supported: its Parquet "
                    "files may contain deleted rows. Export the current version as Parquet to "
                    "another directory, or load it with that format's library and pass a data frame"
                )


def assign_roles(
    part_columns: Sequence[list[str]],
    columns: Columns | None,
    source: Path,
    *,
    detections: bool,
    attribute_keys: frozenset[str] = frozenset(),
    non_scalar_columns: Iterable[str] = (),
) -> ColumnRoles:
    """Assign roles to the parts' columns. The parts may differ only in columns without a role."""
    union = part_columns[0] + list(
        dict.fromkeys(
            name for names in part_columns for name in names if name not in part_columns[0]
        )
    )
    roles = ColumnRoles(
        union,
        columns,
        str(source),
        detections=detections,
        attribute_keys=attribute_keys,
        non_scalar_columns=non_scalar_columns,
    )
    if missing := [
        name for name in roles.role_columns if any(name not in names for names in part_columns)
    ]:
        raise InputError(
            f"{source}: the files have different columns (only some have {format_list(missing)})"
            ", so they are not parts of one table. Pass one file"
        )
    return roles


def concatenate_parts(tables: Sequence[pa.Table], source: object) -> pa.Table:
    with translate_parquet_errors(source):
        table = concatenate_tables(tables)
        table.validate(full=True)
    return table


def locate_row(parts: Sequence[ParquetPart], part_offsets: Ints, row: int) -> str:
    """Return the file and row number of a row of the whole table."""
    part = int(np.searchsorted(part_offsets, row, "right")) - 1
    return f"{parts[part].path}, row {row - part_offsets[part]}"


def _create_parser(
    source: Path, requested_split: str | None, options: ReadOptions, *, detections: bool
) -> tuple[TableParser, str | None]:
    parts, split = find_parts(source, requested_split, options.columns, detections=detections)
    assign = partial(
        assign_roles,
        columns=options.columns,
        source=source,
        detections=detections,
        attribute_keys=options.attribute_keys,
    )
    table, roles, locate = read_parts(
        parts, source, lambda names, non_scalar: assign(names, non_scalar_columns=non_scalar)
    )
    return TableParser(table, roles, locate), split


def read_parts(
    parts: Sequence[ParquetPart],
    source: Path,
    assign: Callable[[list[list[str]], set[str]], ColumnRoles],
) -> tuple[pa.Table, ColumnRoles, RowLocator]:
    """Read the used columns. `assign` receives each part's columns, and the non-scalar ones."""
    footers, tables, non_scalar_columns = [], [], set[str]()
    for part in parts:
        with translate_parquet_errors(part.path), pq.ParquetFile(part.path) as file:
            footers.append((file.metadata, part.list_columns(schema := file.schema_arrow)))
            non_scalar_columns |= list_non_scalar_columns(schema)
    roles = assign([names for _, names in footers], non_scalar_columns)
    used_columns = roles.used_columns
    for part, (metadata, _) in zip(parts, footers, strict=True):
        with (
            translate_parquet_errors(part.path),
            pq.ParquetFile(part.path, metadata=metadata) as file,
        ):
            tables.append(part.select_columns(file.read(used_columns), used_columns))
    locate = partial(locate_row, parts, compute_offsets(np.array([len(table) for table in tables])))
    return concatenate_parts(tables, source), roles, locate
