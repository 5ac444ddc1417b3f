"""Reject a detector's other name for a class, as `check_synonyms` does, from workers' counts."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Bools, Ints
from detection_eval.data.catalogs import Images
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.data.units import align_units
from detection_eval.evaluation.synonyms import (
    Coverage,
    compute_coverage,
    count_regular_objects,
    find_synonym_candidates,
    reject_synonyms,
)
from detection_eval.protocol.definition import PRESETS

from .matching import TableTemplate, get_bucket_indices
from .sources import RowSource, TableSource
from .tasks import (
    ColumnBatch,
    Runner,
    create_constant_task,
    create_task,
    gather_results,
    shuffle_rows,
)

_PROTOCOL = PRESETS["coco"]  # With any protocol that has classes, a template keeps them.

type _Context = tuple[list[TableTemplate[Any]], Images]


def check_synonyms_on_cluster(
    runner: Runner,
    sources: tuple[RowSource, RowSource],
    tables: tuple[GroundTruth, Detections],
    known_names: Collection[str],
    class_mask: Bools,
) -> None:
    """Raise if an unknown class covers an undetected one. `tables` are the sources', aligned."""
    ground_truth, detections = tables
    classes = ground_truth.classes

    def find_candidates(object_counts: Ints, detection_counts: Ints) -> tuple[Bools, Bools] | None:
        is_undetected, is_unknown = find_synonym_candidates(
            classes, object_counts, detection_counts, known_names, ground_truth.selection
        )
        is_undetected &= class_mask
        return (is_undetected, is_unknown) if is_undetected.any() and is_unknown.any() else None

    # Validation rows have every class, so they rule out most inputs without another read.
    if all(isinstance(source, TableSource) for source in sources):
        counts = [np.bincount(table.label, minlength=len(classes)) for table in tables]
        if not find_candidates(counts[0] * sources[0].box_count, counts[1]):
            return
    scaled = align_units(*tables)
    templates = [
        TableTemplate.from_tables(*pair, _PROTOCOL) for pair in zip(tables, scaled, strict=True)
    ]
    context = create_constant_task((templates, scaled[0].images))

    def create_tasks(index: int, function: Any, *arguments: Any) -> list[Any]:
        partitions = sources[index].create_read_tasks(tables[index].image, tables[index].label)
        return [create_task(function, *arguments, after=[rows]) for rows in partitions]

    futures = runner.submit(
        create_tasks(0, _count_objects, templates[0]), create_tasks(1, _count_rows, len(classes))
    )
    counts = [np.sum(gather_results(group, "Counting classes"), axis=0) for group in futures]
    if not (candidates := find_candidates(*counts)):
        return
    row_count = sum(int(each[mask].sum()) for each, mask in zip(counts, candidates, strict=True))
    bucket_count = math.ceil(row_count / min(source.partition_rows for source in sources))
    objects, detected = (
        shuffle_rows(
            create_tasks(index, _select_boxes, mask),
            range(bucket_count),
            partial(get_bucket_indices, bucket_count),
        )
        for index, mask in enumerate(candidates)
    )
    tasks = []
    for shards in zip(objects, detected, strict=True):
        rows = [create_task(ColumnBatch.join, after=parts) for parts in shards]
        tasks.append(create_task(_compute_coverage, candidates, after=[context, *rows]))
    coverage = Coverage.join(gather_results(runner.submit(tasks)[0], "Comparing classes"))
    reject_synonyms(ground_truth, detections.source, counts[0], coverage)


def _count_objects(template: TableTemplate[GroundTruth], rows: ColumnBatch) -> Ints:
    return count_regular_objects(replace(template.empty_table, **rows.fields))


def _count_rows(class_count: int, rows: ColumnBatch) -> Ints:
    return np.bincount(rows["label"], minlength=class_count)


def _select_boxes(class_mask: Bools, rows: ColumnBatch) -> ColumnBatch:
    boxes = ColumnBatch(**rows.fields | {"shapes": None}, row=rows["row"])
    return boxes.take(np.flatnonzero(class_mask.take(rows["label"])))


def _compute_coverage(
    candidates: tuple[Bools, Bools], context: _Context, *batches: ColumnBatch
) -> Coverage:
    templates, images = context
    ground_truth, detections = (
        template.build_table(rows, images, rows["image"], _PROTOCOL)
        for template, rows in zip(templates, batches, strict=True)
    )
    return compute_coverage(ground_truth, detections, *candidates)
