"""The client's side of an evaluation: submit each stage, and combine its small results."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Bools, Ints
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.engine.scores import Scores
from detection_eval.evaluation.detection_limit import fit_detection_limit, has_default_limit
from detection_eval.evaluation.diagnostics import SAMPLE_OBJECT_COUNT, sample_images
from detection_eval.evaluation.inputs import load_inputs, prepare_tables
from detection_eval.evaluation.options import SELECTION_OPTIONS
from detection_eval.evaluation.pipeline import build_result
from detection_eval.evaluation.result import Result
from detection_eval.evaluation.selection_stage import parse_selection
from detection_eval.evaluation.statistics import InputStatistics
from detection_eval.evaluation.threshold_sources import ClassThresholds, ThresholdSet
from detection_eval.protocol.definition import Protocol

from .matching import (
    BucketSummary,
    TableTemplate,
    clear_row_state,
    count_objects,
    create_buckets,
    get_bucket_indices,
    match_bucket,
)
from .ranking import (
    IntegrationJob,
    RangePartitioner,
    count_range,
    integrate_job,
    join_scores,
    plan_jobs,
)
from .selection import select_sources
from .sources import RowSource, TableSource
from .tasks import (
    ColumnBatch,
    Runner,
    Task,
    create_constant_task,
    create_priority_task,
    create_task,
    gather_results,
    shuffle_rows,
    unpack_outputs,
)

_KEYS_PER_RANGE = 256  # With this many sampled keys, the ranges' sizes differ by about 6%.
_THRESHOLDS_PER_TASK = 10  # More IoU thresholds give more output per row, so tasks take fewer rows.
_POINTS_PER_ROW = 4  # This many points of a curve take the memory of one box.


def evaluate_in_stages(
    runner: Runner,
    ground_truth: Any,
    detections: Any,
    protocol: str | Protocol | None,
    options: Mapping[str, Any],
    thresholds: ThresholdSet | None,
) -> Result:
    """Validate, select, match, rank and integrate, with the tasks of `runner`."""
    request = parse_selection(options)
    keys = request.attribute_keys
    sources = (
        TableSource(runner, ground_truth, keys, is_detections=False),
        TableSource(runner, detections, keys, is_detections=True),
    )
    # The client has only some of the rows, so the selection and the detection limit come later.
    object_table, (detection_table,), resolved_protocol = load_inputs(
        sources[0].source,
        [sources[1].source],
        protocol,
        {key: value for key, value in options.items() if key not in SELECTION_OPTIONS},
        fit_limit=False,
        attribute_keys=keys,
    )
    tables = sources[0].set_table(object_table), sources[1].set_table(detection_table)
    selected = select_sources(runner, sources, tables, request, resolved_protocol)
    evaluation = _Evaluation(runner, *selected, resolved_protocol)
    return evaluation.run(thresholds, is_default_limit=has_default_limit(protocol, options))


class _Evaluation:
    """The state that the stages share. In each pair, the ground truth comes first."""

    def __init__(
        self,
        runner: Runner,
        sources: tuple[RowSource, RowSource],
        loaded: tuple[GroundTruth, Detections],
        protocol: Protocol,
    ) -> None:
        self.runner, self.protocol = runner, protocol
        self.object_source, self.detection_source = sources
        # With `ties="input"`, the prepared rows keep the order of the loaded ones.
        self.ground_truth, self.detections = prepare_tables(*loaded, protocol.replace(ties="input"))
        self.templates = (
            TableTemplate.from_tables(loaded[0], self.ground_truth, protocol),
            TableTemplate.from_tables(loaded[1], self.detections, protocol),
        )
        divisor = math.ceil(len(protocol.iou) / _THRESHOLDS_PER_TASK)
        self.task_rows = max(min(source.partition_rows for source in sources) // divisor, 1)
        task_count = math.ceil(sum(source.box_count for source in sources) / self.task_rows)
        self.bucket_count = max(min(task_count, len(self.ground_truth.images)), 1)

    def run(self, thresholds: ThresholdSet | None, *, is_default_limit: bool) -> Result:
        objects, object_counts, dense_counts = self._group_objects()
        self.protocol = fit_detection_limit(
            self.protocol, dense_counts, is_default=is_default_limit
        )
        is_sampled = sample_images(object_counts, self.detections.image, SAMPLE_OBJECT_COUNT)
        # Only the warnings and errors depend on the detected classes, which are not yet known.
        names, iou = self.ground_truth.classes.names, self.protocol.iou[0]
        by_class = thresholds and thresholds.resolve(names, np.zeros(len(names), bool), iou)
        summaries, records = self._match(objects, is_sampled, by_class)
        del objects  # Workers keep a result for as long as its future is referenced.
        scores = self._compute_scores(summaries, records)
        object_samples = [summary.sampled_objects for summary in summaries]
        detection_samples = [summary.sampled_detections for summary in summaries]
        result = build_result(
            self._join_samples(self.ground_truth, self.templates[0], object_samples),
            self._join_samples(self.detections, self.templates[1], detection_samples),
            scores,
            self.protocol,
            InputStatistics.interleave([summary.statistics for summary in summaries]),
            sampled_images=is_sampled,
        )
        checksums = {key: value for s in summaries for key, value in s.image_checksums.items()}
        result = replace(result, image_checksums=checksums)
        if thresholds is None:
            return result
        counts = [s.threshold_counts for s in summaries if s.threshold_counts is not None]
        return replace(result.apply_thresholds(thresholds), threshold_counts=np.sum(counts, axis=0))

    def _shuffle_into_buckets(
        self, source: RowSource, prepared: Table
    ) -> tuple[list[Task], list[list[Task]]]:
        """Return a progress task for each partition, and the shards of each bucket."""
        label = source.table.label if self.protocol.class_agnostic else prepared.label
        partitions = source.create_read_tasks(prepared.images.ranks.take(prepared.image), label)
        partitioner = partial(get_bucket_indices, self.bucket_count)
        shards = shuffle_rows(partitions, range(self.bucket_count), partitioner)
        return [create_priority_task(len, partition) for partition in partitions], shards

    def _group_objects(self) -> tuple[list[Task], Ints, Ints]:
        """Return each bucket's objects, and the object counts of images and of dense groups."""
        reads, shards = self._shuffle_into_buckets(self.object_source, self.ground_truth)
        objects = [create_task(ColumnBatch.join, after=bucket_shards) for bucket_shards in shards]
        template = create_constant_task(self.templates[0])
        counts = [
            create_task(count_objects, self.bucket_count, self.protocol, after=[template, batch])
            for batch in objects
        ]
        reads, objects, counts = self.runner.submit(reads, objects, counts)
        gather_results(reads, "Reading objects")
        image_counts, dense_counts = zip(*gather_results(counts, "Grouping objects"), strict=True)
        images = self.ground_truth.images
        counts_by_rank = np.zeros(len(images), np.int64)
        for index, bucket_counts in enumerate(image_counts):
            counts_by_rank[index :: self.bucket_count][: len(bucket_counts)] = bucket_counts
        return objects, counts_by_rank.take(images.ranks), np.concatenate(dense_counts)

    def _match(
        self, objects: list[Task], is_sampled: Bools, thresholds: ClassThresholds | None
    ) -> tuple[list[BucketSummary], list[Task]]:
        """Return each bucket's summary, and the future of its ranking records."""
        reads, shards = self._shuffle_into_buckets(self.detection_source, self.detections)
        templates = create_constant_task(self.templates)
        key_ratio = _KEYS_PER_RANGE / self.task_rows
        buckets = create_buckets(self.ground_truth, self.bucket_count, is_sampled)
        outputs = []
        for bucket, batch, bucket_shards in zip(buckets, objects, shards, strict=True):
            inputs = [templates, batch, *bucket_shards]
            task = create_task(
                match_bucket, bucket, self.protocol, thresholds, key_ratio, after=inputs
            )
            outputs.append(unpack_outputs(task, 2))
        reads, summaries, records = self.runner.submit(reads, *zip(*outputs, strict=True))
        gather_results(reads, "Reading detections")
        return gather_results(summaries, "Matching"), records

    def _compute_scores(self, summaries: list[BucketSummary], records: list[Task]) -> Scores:
        """Rank and integrate. `records` is emptied, so that workers can free each after its use."""
        object_counts: Ints = np.sum([summary.object_counts for summary in summaries], axis=0)
        jobs = plan_jobs(object_counts, len(self.protocol.iou), self.task_rows * _POINTS_PER_ROW)
        partitioner = RangePartitioner(
            ColumnBatch.join(*(summary.ranking_keys for summary in summaries)),
            math.ceil(sum(summary.record_count for summary in summaries) / self.task_rows),
        )
        limited_counts, integrals = self.runner.submit(
            *self._create_ranking_tasks(records, partitioner, jobs, object_counts)
        )
        records.clear()
        limited_counts = gather_results(limited_counts, "Ranking")
        integrals = gather_results(integrals, "Integrating")
        return join_scores(jobs, integrals, limited_counts, object_counts, self.protocol)

    def _create_ranking_tasks(
        self,
        records: list[Task],
        partitioner: RangePartitioner,
        jobs: list[IntegrationJob],
        object_counts: Ints,
    ) -> tuple[list[Task], list[Task]]:
        """Create tasks for each range's counts under lower limits, and for each job's integrals."""
        job_segments: list[list[Task]] = [[] for _ in jobs]
        job_ranges = [partitioner.find_ranges(job.classes) for job in jobs]
        limited_counts = []
        shuffled = shuffle_rows(records, range(partitioner.range_count), partitioner)
        for range_index, shards in enumerate(shuffled):
            indices = [index for index, ranges in enumerate(job_ranges) if range_index in ranges]
            task = create_task(count_range, self.protocol, [jobs[i] for i in indices], after=shards)
            *outputs, counts = unpack_outputs(task, len(indices) + 1)
            for index, segments in zip(indices, outputs, strict=True):
                job_segments[index].append(segments)
            limited_counts.append(counts)
        integrals = []
        for job, inputs in zip(jobs, job_segments, strict=True):
            job_counts = object_counts[job.size_range, job.classes]
            integrals.append(
                create_task(integrate_job, job, job_counts, self.protocol, after=inputs)
            )
        return limited_counts, integrals

    def _join_samples[AnyTable: Table](
        self, prepared: AnyTable, template: TableTemplate[AnyTable], samples: list[ColumnBatch]
    ) -> AnyTable:
        """Return `prepared` with the rows of the sampled images, for the diagnostics."""
        rows, images = ColumnBatch.join(*samples), self.ground_truth.images
        rows = rows.take(np.argsort(rows["row"]))
        image = np.argsort(images.ranks).take(rows["image"])
        sample = template.build_table(rows, images, image, self.protocol)
        columns = {name: getattr(sample, name) for name in (*sample.COLUMNS, "locate")}
        return replace(clear_row_state(prepared), **columns)
