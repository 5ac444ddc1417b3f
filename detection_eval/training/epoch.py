"""Combine the records of all ranks into two tables in which each image occurs once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Ints, compute_offsets
from detection_eval._utils.sorting import argsort_stable, compute_indices_within_groups
from detection_eval.data.attribute_columns import Attribute, take_attributes
from detection_eval.data.catalogs import Classes, Images
from detection_eval.data.selection import select_images
from detection_eval.data.table_columns import build_common_columns
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.engine.candidates import create_geometry
from detection_eval.evaluation.geometry_selection import convert_shapes
from detection_eval.exceptions import InputError, format_count, format_list, format_value
lazy from detection_eval.formats.attribute_table import attach_image_attributes

from .attributes import build_image_attributes, check_attribute_keys
from .ground_truth import declare_unused_ids, select_ground_truth
from .options import EvaluatorConfig
from .selection import excludes_missing_images
from .state import BatchRecord, BatchRows, Epoch, ImageId, Role, build_target_mismatch_error


def assemble_epoch(records: Sequence[BatchRecord], config: EvaluatorConfig) -> Epoch:
    """Join one record per rank. Every rank obtains the same tables, or the same error."""
    record, owner_ranks, warnings = _deduplicate_images(records, config.dataset_size)
    images = Images(tuple(image_id for image_id in record.ids if image_id is not None))
    detections = _build_detections(record, images, config)
    if config.splits:
        ground_truth, indices = select_ground_truth(config.splits, images)
        ground_truth = declare_unused_ids(ground_truth, detections.classes)
    else:
        ground_truth, indices = _build_ground_truth(record, images, config), np.arange(len(images))
    if (source := config.selection.attributes) is not None:
        ground_truth = attach_image_attributes(ground_truth, source, config.attribute_keys)
    expected_count = config.dataset_size or len(ground_truth.images)
    # The diagnostics sample images in table order, which must not depend on the batching.
    order = np.argsort(indices if config.splits else images.ranks)
    ground_truth = select_images(ground_truth, indices.take(order))
    if len(images) != expected_count and not excludes_missing_images(
        config.selection, ground_truth
    ):
        split = f" in the {format_value(ground_truth.split)} split" if ground_truth.split else ""
        warnings.append(
            f"Received {format_count(len(images), 'image')} of {expected_count:,}{split}. "
            "The others are not evaluated."
        )
    if config.attribute_keys:
        ground_truth = _add_image_attributes(ground_truth, record, order, config)
        check_attribute_keys(config.attribute_keys, record, ground_truth, detections)
    new_indices = np.argsort(order).astype(np.int32)
    detections = replace(
        detections,
        images=ground_truth.images,
        image=new_indices.take(detections.image),
        classes=_extend_classes(detections.classes, ground_truth.classes, not config.splits),
        warnings=(*detections.warnings, *warnings),
    )
    return Epoch(ground_truth, detections, owner_ranks.take(order))


def _add_image_attributes(
    ground_truth: GroundTruth, record: BatchRecord, order: Ints, config: EvaluatorConfig
) -> GroundTruth:
    """Add the scalars of the dicts, unless `truth` or the `attributes` table has their key."""
    attributes = take_attributes(build_image_attributes(record), order)
    if not record.ids:  # Without a batch, no key is known to be misspelled.
        attributes = frozendict.fromkeys(config.attribute_keys, Attribute.from_numbers(np.zeros(0)))
    images = ground_truth.images
    return replace(ground_truth, images=replace(images, attributes=attributes | images.attributes))


def check_shapes(record: BatchRecord, config: EvaluatorConfig) -> None:
    """Reject mismatched mask sizes or keypoint counts before the batch is added to the state."""
    if config.geometry not in ("mask", "keypoints") or config.splits:
        return
    ids = (index if image_id is None else image_id for index, image_id in enumerate(record.ids))
    images = Images(tuple(ids))
    ground_truth = _build_ground_truth(record, images, config)
    detections = _build_detections(record, images, config)
    tables = convert_shapes(ground_truth, detections, config.geometry)
    for protocol in config.protocols.values():
        create_geometry(*tables, protocol)


def _build_ground_truth(
    record: BatchRecord, images: Images, config: EvaluatorConfig
) -> GroundTruth:
    columns = record.targets.columns
    table = GroundTruth(
        **_build_columns("targets", record.targets, images, config.gt_box_format),
        crowd=columns["iscrowd"].copy(),
        difficult=columns["difficult"].copy(),
        area=columns["area"].copy(),
    )
    return table.apply_names(config.gt_names)


def _build_detections(record: BatchRecord, images: Images, config: EvaluatorConfig) -> Detections:
    table = Detections(
        **_build_columns("preds", record.preds, images, config.box_format),
        score=record.preds.columns["scores"].copy(),
        may_have_image_attributes=False,
    )
    return table.validate().apply_names(config.names)


def _build_columns(role: Role, rows: BatchRows, images: Images, box_format: str) -> dict[str, Any]:
    image = np.arange(len(images), dtype=np.int32).repeat(rows.counts)
    columns = build_common_columns(image, rows.columns["labels"], rows.columns["boxes"], box_format)
    return columns | {
        "images": images,
        "image": image,
        "shapes": rows.shapes,
        "attributes": rows.box_attributes.factorize(),
        "locate": rows.create_locator(role, images.ids),
    }


def _extend_classes(predicted: Classes, annotated: Classes, has_targets: bool) -> Classes:
    """Append the annotated classes, so that a model that predicts none of them is accepted."""
    if has_targets and not annotated.is_numeric and not predicted.is_numeric:
        return Classes(tuple(dict.fromkeys([*predicted.names, *annotated.names])))
    if predicted.ids is None or not annotated.is_numeric:
        return predicted
    return Classes.from_ids(dict.fromkeys([*predicted.ids, *map(int, annotated.names)]))


def compute_sampler_order(records: Sequence[BatchRecord]) -> Ints:
    """Return the indices that sort the joined images of one record per rank as in the dataset."""
    counts = np.array([len(record.ids) for record in records])
    # A DistributedSampler assigns images round-robin, and pads by repeating the first ones.
    return argsort_stable(compute_indices_within_groups(compute_offsets(counts)))


def _deduplicate_images(
    records: Sequence[BatchRecord], dataset_size: int | None
) -> tuple[BatchRecord, Ints, list[str]]:
    """Return each image's last occurrence, its rank, and a warning if occurrences differ."""
    record, counts = BatchRecord.join(records), np.array([len(part.ids) for part in records])
    owner_ranks = np.arange(len(records)).repeat(counts)
    sampler_order = compute_sampler_order(records)
    has_ids = None not in record.ids
    if not has_ids:
        positions = np.argsort(sampler_order)
        record = record._replace(ids=(positions % (dataset_size or len(positions))).tolist())
    last_indices: dict[str, int] = {}
    changed_ids: dict[ImageId | None, None] = {}
    for index in sampler_order.tolist():
        image_id = record.ids[index]
        if (previous := last_indices.get(str(image_id))) is not None:
            if record.targets.serialize_image(previous) != record.targets.serialize_image(index):
                if has_ids:
                    raise build_target_mismatch_error(image_id)
                raise InputError(
                    f"received {counts.sum():,} images, but those past dataset_size={dataset_size} "
                    "do not repeat the first ones, as a DistributedSampler's padding does. "
                    "Set 'image_id' in each target"
                )
            if record.preds.serialize_image(previous) != record.preds.serialize_image(index):
                changed_ids[image_id] = None
        last_indices[str(image_id)] = index
    if len(last_indices) < len(sampler_order):
        keep_indices = np.sort(list(last_indices.values()))
        record, owner_ranks = record.take(keep_indices), owner_ranks.take(keep_indices)
    warning = (
        f"Received {format_count(len(changed_ids), 'image')} again with different detections, and "
        f"only the last are evaluated: {format_list(changed_ids)}. Call reset() between epochs."
    )
    return record, owner_ranks, [warning] if changed_ids else []
