"""Align the images, classes and units of ground truth and detections."""

from dataclasses import replace

import numpy as np

from detection_eval.exceptions import format_count

from .catalogs import Images
from .class_alignment import align_classes
from .image_alignment import align_images
from .tables import Detections, GroundTruth
from .units import align_units


def align_tables(
    ground_truth: GroundTruth, detections: Detections
) -> tuple[GroundTruth, Detections]:
    """Return both tables with shared catalogs, and in pixels where the image sizes are known.

    Rows keep their order, and the ground truth keeps its codes. The operation is idempotent.
    """
    ground_truth, detections = align_units(*align_classes(*align_images(ground_truth, detections)))
    return ground_truth, replace(detections, locate=None)


def drop_unannotated_images(ground_truth: GroundTruth, detections: Detections) -> Detections:
    """Return `detections` without the rows on `ground_truth.unannotated_images`."""
    if not ground_truth.unannotated_images:
        return detections
    files = [*(ground_truth.images.files or ()), *sorted(ground_truth.unannotated_images)]
    _, aligned = align_images(replace(ground_truth, images=Images.from_files(files)), detections)
    rows = np.flatnonzero(aligned.image < len(ground_truth.images))
    if len(rows) == len(detections):
        return detections
    reread = detections.reread
    return replace(
        detections.take(rows),
        removed=detections.removed,
        locate=lambda row: detections.locate_row(int(rows[row])),
        reread=reread and (lambda geometry: reread(geometry).take(rows)),
    ).add_warning(
        f"{detections.source}: left out {format_count(len(detections) - len(rows), 'detection')} "
        f"on images that {ground_truth.source} has not annotated."
    )
