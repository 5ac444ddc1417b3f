"""The ground truth or the detections: Parquet that workers read, or a table on the client."""

import sys
import typing
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Ints
from detection_eval.data.alignment import drop_unannotated_images
from detection_eval.data.attribute_columns import ALL_KEYS, is_requested
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.formats.base import ReadOptions
from detection_eval.formats.common.headers import ATTRIBUTE_PREFIX
from detection_eval.formats.parquet.reader import (
    ParquetPart,
    assign_roles,
    find_parts,
    open_store,
    read_detections,
)
from detection_eval.formats.parquet.store import translate_parquet_errors
from detection_eval.formats.reading import DelegatedSource
from detection_eval.geometry.base import RowLocator

from .attributes import select_attributes
from .partitions import ParquetFiles, compute_partition_rows
from .tasks import (
    ColumnBatch,
    Runner,
    Task,
    create_constant_task,
    create_merge_task,
    create_priority_task,
    create_task,
    gather_results,
)
from .validation import (
    CodeLookup,
    PartitionReader,
    ValidationRows,
    merge_validation_rows,
    read_boxes,
    scan_partition,
)


class _Scan(NamedTuple):
    """The result of scanning a Parquet table, and the futures that later tasks need."""

    source: str
    partition_rows: int
    partitions: list[range]
    validation_rows: ValidationRows
    locate_box: RowLocator
    reader: PartitionReader
    reader_future: Task
    validation_future: Task


class RowSource(typing.Protocol):
    """Rows that workers read, and a `table` of at least one row of each of their images."""

    table: Table
    box_count: int
    partition_rows: int

    def create_read_tasks(self, image: Ints, label: Ints) -> list[Task]:
        """Create a task for each partition's boxes. `image` and `label` encode `table`'s rows."""


class TableSource:
    """One input of an evaluation.

    Pass `source` to `load_inputs`, which receives only the validation rows of a Parquet table.
    Then pass the loaded table to `set_table`, which sets `table`, `box_count` and `partition_rows`.
    """

    def __init__(
        self, runner: Runner, source: Any, attribute_keys: frozenset[str], *, is_detections: bool
    ) -> None:
        self.source = source if isinstance(source, Table) else DelegatedSource(source, self._read)
        self._runner, self._is_detections = runner, is_detections
        self._attribute_keys = attribute_keys
        self._scan: _Scan | None = None

    def set_table[AnyTable: Table](self, loaded: AnyTable) -> AnyTable:
        """Keep the loaded table, and return it with messages that describe the whole input."""
        table: Any = loaded
        # Split selection may scan one split's Parquet, and then select another's CSV.
        if (scan := self._scan) is None or scan.source != loaded.source:
            self._scan, self.box_count = None, len(loaded)
            self.partition_rows = compute_partition_rows(
                len(loaded), sys.getsizeof(_to_batch(loaded)), self._runner.memory_fraction
            )
        else:
            self.box_count = scan.validation_rows.box_count
            self.partition_rows = scan.partition_rows
            table = replace(loaded, locate=loaded.locate or scan.locate_box)
            if isinstance(table, Detections) and scan.validation_rows.inverted_count:
                table = _set_inverted_count(table, scan.validation_rows.inverted_count)
        result: AnyTable = table
        self.table: Table = result
        return result

    def create_read_tasks(self, image: Ints, label: Ints) -> list[Task]:
        """As in `RowSource`. The rows also have the attributes of `attribute_keys`."""
        if (scan := self._scan) is None:
            batch = _to_batch(replace(self.table, image=image, label=label)).add_attributes(
                select_attributes(self.table.attributes, self._attribute_keys)
            )
            offsets = range(self.partition_rows, len(batch), self.partition_rows)
            partitions = np.split(batch["row"], offsets)
            return [create_constant_task(batch.take(rows)) for rows in partitions]
        reader, has_area = scan.reader_future, self.table.area is not None
        lookup = create_task(CodeLookup, image, label, after=[reader, scan.validation_future])
        return [
            create_task(read_boxes, partition, has_area, after=[reader, lookup])
            for partition in scan.partitions
        ]

    def locate_row(self, row: int) -> str:
        """Format the location of a value of the column `row`."""
        if self._scan is None:
            return self.table.locate_row(row)
        files = self._scan.reader.files
        return f"{files.source}, row {row}" if files.roles is None else files.locate_row(row)

    def list_attribute_keys(self) -> list[str]:
        """List every attribute of the source, including those that were not requested."""
        if self._scan is None:
            return list(self.table.attributes)
        files, manifest = self._scan.reader.files, self._scan.reader.manifest
        if manifest is not None:
            return manifest.attributes + manifest.image_attributes
        roles = self._assign_roles(
            files.part_columns, non_scalar_columns=files.non_scalar_columns, attribute_keys=ALL_KEYS
        )
        return list(roles.attribute_columns)

    def _read(self, path: Path, options: ReadOptions) -> GroundTruth | Detections:
        """Scan a Parquet table on the workers, and build a table of its validation rows."""
        self._scan = None
        ground_truth, is_detections = options.ground_truth, self._is_detections
        if ground_truth is not None and ground_truth.unannotated_images:
            # The workers cannot drop rows, since each validation row represents others.
            return drop_unannotated_images(ground_truth, read_detections(path, options))
        split = options.split if ground_truth is None else ground_truth.split
        keys = options.attribute_keys
        if store := open_store(path, options, detections=is_detections):
            parts = [ParquetPart(part, {}) for part in store.parts]
            unused = [
                ATTRIBUTE_PREFIX + key
                for key in store.manifest.attributes
                if not is_requested(key, keys)
            ]
            files = ParquetFiles(store.directory, parts, None, unused)
            for index, row_count in enumerate(np.diff(files.offsets).tolist()):
                store.check_row_count(index, row_count)
        else:
            parts, split = find_parts(path, split, options.columns, detections=is_detections)
            self._assign_roles = partial(
                assign_roles, columns=options.columns, source=path, detections=is_detections
            )
            files = ParquetFiles(path, parts, partial(self._assign_roles, attribute_keys=keys))
        reader = PartitionReader(files, store.manifest if store else None, options.box_format, keys)
        self._scan = self._scan_partitions(reader)
        rows = self._scan.validation_rows.rows
        if store:
            with translate_parquet_errors(files.source):
                fields = store.parse_columns(rows.get_columns(), reader.create_locator(rows))
                return replace(store.build_table([fields]), locate=self._scan.locate_box)
        parser = reader.create_parser(rows)
        if is_detections:
            return parser.build_detections(options)
        return replace(parser.build_ground_truth(options), split=split)

    def _scan_partitions(self, reader: PartitionReader) -> _Scan:
        scan_partition(range(0), reader)  # Reports invalid columns before the cluster starts.
        files = reader.files
        partition_rows = compute_partition_rows(
            int(files.offsets[-1]), files.byte_count, self._runner.memory_fraction
        )
        partitions = files.list_partitions(partition_rows)
        ((reader_future,),) = self._runner.submit([create_constant_task(reader)])
        tasks = [create_task(scan_partition, rows, after=[reader_future]) for rows in partitions]
        progress = [create_priority_task(attrgetter("box_count"), task) for task in tasks]
        merged = create_merge_task(merge_validation_rows, reader_future, tasks)
        progress, (future,) = self._runner.submit(progress, [merged])
        description = "Checking detections" if self._is_detections else "Checking objects"
        result: ValidationRows = gather_results([*progress, future], description)[-1]
        box_rows = result.rows.indices.take(reader.parse(result.rows).box_rows)

        def locate_box(index: int) -> str:
            return f"{files.source}, row {box_rows[index]}"

        return _Scan(
            files.source,
            partition_rows,
            partitions,
            result,
            locate_box,
            reader,
            reader_future,
            future,
        )


def _set_inverted_count(detections: Detections, count: int) -> Detections:
    """Replace the count in the warning about inverted boxes by that of the whole table."""
    rows = detections.find_invalid_rows().inverted
    old, new = (detections.format_inverted_warning(rows[0], n) for n in (len(rows), count))
    return replace(detections, warnings=tuple(new if w == old else w for w in detections.warnings))


def _to_batch(table: Table) -> ColumnBatch:
    columns = {name: getattr(table, name) for name in (*table.COLUMNS, "shapes")}
    return ColumnBatch(**columns, row=np.arange(len(table)))
