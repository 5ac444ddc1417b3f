"""Match the boxes of a bucket: every n-th image, with all of its objects and detections."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Ints
from detection_eval.data.catalogs import Images
from detection_eval.data.removed_rows import NO_REMOVED_ROWS
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.data.units import convert_to_pixels
from detection_eval.engine.bitmasks import BitLayout
from detection_eval.engine.matching import match_detections
from detection_eval.engine.ranking import count_by_class
from detection_eval.evaluation.detection_limit import count_dense_groups
from detection_eval.evaluation.geometry_selection import convert_shapes
from detection_eval.evaluation.inputs import merge_all_classes
from detection_eval.evaluation.statistics import InputStatistics, compute_statistics
from detection_eval.evaluation.threshold_sources import ClassThresholds
from detection_eval.protocol.definition import Protocol

from .ranking import build_ranking_records, sample_ranking_keys
from .tasks import ColumnBatch, TaskOutputs

_ROW_BITS = 32  # A tie-break key has the image's rank above this many bits of the row index.


@dataclass(frozen=True)
class TableTemplate[AnyTable: Table]:
    """Applies the decisions that `prepare_tables` made for a whole table to a subset of its rows.

    Calling `prepare_tables` on the subset would infer the units again, from too few rows.
    """

    empty_table: AnyTable
    prepared_format: str

    @classmethod
    def from_tables(
        cls, loaded: AnyTable, prepared: AnyTable, protocol: Protocol
    ) -> TableTemplate[AnyTable]:
        # `merge_all_classes` sorts the rows by their original classes, so it needs those.
        classes = loaded.classes if protocol.class_agnostic else prepared.classes
        table = clear_row_state(replace(loaded.take([]), images=Images(()), classes=classes))
        if isinstance(table, GroundTruth):
            table = replace(table, verified=None, partial=None, ignore_regions=None)
        return cls(table, prepared.box_format)

    def build_table(
        self, rows: ColumnBatch, images: Images, image: Ints, protocol: Protocol
    ) -> AnyTable:
        """Build a prepared table from `rows`, where `image` is each row's index in `images`."""
        columns: dict[str, Any] = rows.fields | {"image": image, "attributes": rows.attributes}
        columns["locate"] = lambda index: f"{self.empty_table.source}, row {rows['row'][index]}"
        table = replace(self.empty_table, images=images, **columns)
        if protocol.class_agnostic:
            table = merge_all_classes(table, protocol)
        if not self.prepared_format.startswith("rel-"):
            table = convert_to_pixels(table)
        return replace(table, box_format=self.prepared_format)


def clear_row_state[AnyTable: Table](table: AnyTable) -> AnyTable:
    """Remove the fields besides `COLUMNS` that describe the rows, which are to be replaced."""
    return replace(
        table,
        shapes=None,
        reread=None,
        removed=NO_REMOVED_ROWS,
        attributes=frozendict(),
        attribute_source=None,
    )


class Bucket(NamedTuple):
    """With n buckets, the image of rank r in order of id is image r // n of bucket r % n."""

    bucket_index: int
    bucket_count: int
    images: Images
    image_annotations: dict[str, Any]
    """The `verified`, `partial` and `ignore_regions` fields for these images."""
    is_sampled: Bools
    """Whether the diagnostics need each image's rows."""


class BucketSummary(NamedTuple):
    """The small results that the client receives from a bucket."""

    object_counts: Ints
    """Shape (size ranges, classes)."""
    record_count: int
    ranking_keys: ColumnBatch
    """A random sample of sort keys, from which the range boundaries are selected."""
    sampled_objects: ColumnBatch
    sampled_detections: ColumnBatch
    statistics: InputStatistics
    image_checksums: dict[str, tuple[int, float]]
    threshold_counts: Ints | None


def get_bucket_indices(bucket_count: int, rows: ColumnBatch) -> Ints:
    """Return the bucket of each row, whose `image` column is the image's rank."""
    indices: Ints = rows["image"] % bucket_count
    return indices


def create_buckets(ground_truth: GroundTruth, bucket_count: int, is_sampled: Bools) -> list[Bucket]:
    """Distribute the images, and the annotations that are not rows, over the buckets."""
    images = ground_truth.images
    order = np.argsort(images.ranks)
    local_indices, image_buckets = np.divmod(images.ranks, bucket_count)
    pairs = {
        name: (values, image_buckets.take(values[:, 0]))
        for name in ("verified", "partial")
        if (values := getattr(ground_truth, name)) is not None
    }
    buckets = []
    for index in range(bucket_count):
        annotations: dict[str, Any] = {}
        for name, (values, pair_buckets) in pairs.items():
            image, label = values[pair_buckets == index].T
            annotations[name] = np.column_stack([local_indices.take(image), label])
        if ground_truth.ignore_regions:
            new_indices = np.where(image_buckets == index, local_indices, -1)
            annotations["ignore_regions"] = ground_truth.ignore_regions.remap_images(new_indices)
        members = order[index::bucket_count]
        catalog = Images(
            tuple(map(images.ids.__getitem__, members.tolist())),
            images.files and tuple(map(images.files.__getitem__, members.tolist())),
            None if images.sizes is None else images.sizes[members],
            has_text_order=images.has_text_order,
        )
        buckets.append(Bucket(index, bucket_count, catalog, annotations, is_sampled.take(members)))
    return buckets


def count_objects(
    bucket_count: int,
    protocol: Protocol,
    template: TableTemplate[GroundTruth],
    objects: ColumnBatch,
) -> tuple[Ints, Ints]:
    """Return the object count of each image, and that of each group over the detection limit."""
    columns: dict[str, Any] = {name: objects.columns.get(name) for name in GroundTruth.COLUMNS}
    columns["image"] = image = objects["image"] // bucket_count
    ground_truth = replace(template.empty_table, **columns)
    return np.bincount(image), count_dense_groups(ground_truth, protocol)


def match_bucket(
    bucket: Bucket,
    protocol: Protocol,
    thresholds: ClassThresholds | None,
    key_ratio: float,
    templates: tuple[TableTemplate[GroundTruth], TableTemplate[Detections]],
    object_rows: ColumnBatch,
    *shards: ColumnBatch,
) -> TaskOutputs:
    """Match a bucket, and return its `BucketSummary` and its detections' ranking records."""
    detection_rows = ColumnBatch.join(*shards)
    object_image = object_rows["image"] // bucket.bucket_count
    detection_image = detection_rows["image"] // bucket.bucket_count
    ground_truth = templates[0].build_table(object_rows, bucket.images, object_image, protocol)
    ground_truth, detections = convert_shapes(
        replace(ground_truth, **bucket.image_annotations),
        templates[1].build_table(detection_rows, bucket.images, detection_image, protocol),
        protocol.geometry,
    )
    matches = match_detections(ground_truth, detections, protocol)

    tie_break = detection_rows["row"]
    if protocol.ties == "image":
        ranks = detections.image.astype(np.int64) * bucket.bucket_count + bucket.bucket_index
        tie_break = ranks << _ROW_BITS | np.arange(len(detections))
    records = build_ranking_records(detections, matches, tie_break)
    class_count = len(ground_truth.classes)
    threshold_counts = None
    if thresholds is not None:
        outcome = matches.compute_outcomes(BitLayout(protocol), 0).outcome
        threshold_counts = thresholds.count_outcomes(detections, outcome)
    summary = BucketSummary(
        count_by_class(ground_truth.label, matches.object_flags, BitLayout(protocol), class_count),
        len(records),
        sample_ranking_keys(records, key_ratio, seed=bucket.bucket_index),
        _select_boxes(object_rows, bucket.is_sampled[object_image]),
        _select_boxes(detection_rows, bucket.is_sampled[detection_image]),
        compute_statistics(ground_truth, detections, protocol),
        ground_truth.compute_checksums(with_shapes=protocol.geometry != "box"),
        threshold_counts,
    )
    return TaskOutputs(summary, records)


def _select_boxes(rows: ColumnBatch, mask: Bools) -> ColumnBatch:
    return ColumnBatch(**rows.columns | {"shapes": None}).take(np.flatnonzero(mask))
