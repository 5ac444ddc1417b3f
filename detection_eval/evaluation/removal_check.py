"""Check tables from which `take` removed rows that the other table still has counterparts for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detection_eval.data.class_alignment import align_classes
from detection_eval.data.image_alignment import align_images
from detection_eval.data.removed_rows import NO_REMOVED_ROWS
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_count, format_list
from detection_eval.protocol.definition import Protocol

from .statistics import compute_statistics

_HINT = (
    "pass the entire tables and select with include_images, include_classes or where, which apply "
    "to both"
)


def check_removed_rows(
    ground_truth: GroundTruth, detectors: Sequence[Detections], protocol: Protocol
) -> tuple[GroundTruth, list[Detections]]:
    """Raise or add a warning where `take` changed the score, and clear the tables' records."""
    if not detectors or not any(table.removed.row_count for table in (ground_truth, *detectors)):
        return ground_truth, list(detectors)
    tables = []
    for table in detectors:
        aligned = align_images(ground_truth, table)
        objects, detections = aligned if protocol.class_agnostic else align_classes(*aligned)
        if warning := _check_ground_truth(objects, detections, protocol):
            ground_truth = ground_truth.add_warning(warning)
        if warning := _check_detections(objects, detections, protocol):
            table = table.add_warning(warning)
        tables.append(replace(table, removed=NO_REMOVED_ROWS))
    return replace(ground_truth, removed=NO_REMOVED_ROWS), tables


def _check_ground_truth(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> str | None:
    removed = ground_truth.removed
    if not removed.row_count:
        return None
    if removed.is_by_image:
        is_emptied = np.array([image in removed.image_ids for image in ground_truth.images.ids])
        if count := int(is_emptied.take(detections.image).sum()):
            raise InputError(
                f"{ground_truth.source}: take removed every object of "
                f"{format_count(len(removed.image_ids), 'image')}, so the "
                f"{format_count(count, 'detection')} on them would be false positives. "
                f"Instead, {_HINT}"
            )
    is_by_class = removed.has_emptied_class and not removed.is_by_image
    if not removed.is_partial and not (protocol.class_agnostic and is_by_class):
        return None  # The detections of a removed class are excluded from mAP, with a warning.
    return (
        f"{ground_truth.source}: take removed {format_count(removed.row_count, 'object')}, so "
        f"detections of them count as false positives. To leave those out, {_HINT}."
    )


def _check_detections(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> str | None:
    removed = detections.removed
    if not removed.row_count:
        return None
    parts = []
    # With one detection per image, every filter removes entire images.
    if removed.is_by_image and removed.row_count > len(removed.image_ids):
        statistics = compute_statistics(ground_truth, detections, protocol)
        is_undetected = (statistics.object_counts > 0) & (statistics.detection_counts == 0)
        image_count = min(len(removed.image_ids), int(is_undetected.sum()))
        if image_count and not statistics.skipped_image_count:  # That has its own warning.
            parts.append(format_count(image_count, "image"))
    if removed.has_emptied_class and not protocol.class_agnostic:
        undetected = np.setdiff1d(ground_truth.label, detections.label).tolist()
        if names := [ground_truth.classes.names[code] for code in undetected]:
            parts.append(f"the classes {format_list(names)}")
    if not parts:
        return None
    return (
        f"{detections.source}: after take removed {format_count(removed.row_count, 'detection')}, "
        f"none is left for {' and '.join(parts)}, whose objects count as missed. To leave those "
        f"out, {_HINT}."
    )
