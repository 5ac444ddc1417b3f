"""Statistics of the input, and the warnings about correct but surprising numbers that use them.

Statistics of disjoint images can be merged, so a cluster gives the warnings of one process.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Floats, Ints
from detection_eval.data.selection import find_other_class_images
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import format_count
from detection_eval.geometry.boxes import compute_width_height
from detection_eval.protocol.definition import Protocol

from .detection_limit import count_dense_groups

# A mask fills at most its box, give or take rounding, and even a thin diagonal one fills more
# than a thousandth of it.
_MIN_AREA_RATIO, _MAX_AREA_RATIO, _AREA_TOLERANCE_PIXELS = 1e-3, 2, 100
# Boxes whose areas differ by this factor do not all have one `area`.
_MIN_BOX_AREA_SPREAD = 1.5
# Fewer images without detections than this are no evidence of an incomplete run.
_MIN_UNDETECTED_IMAGES = 3
# How improbable it must be that chance put the images without detections at one end.
_MAX_TRUNCATION_PROBABILITY = 1e-6
# A detector that leaves images empty also leaves others with one or two detections. Skipped
# images show as this many times more empty ones.
_MAX_SPARSE_DETECTIONS, _MIN_EMPTY_TO_SPARSE_RATIO = 2, 5


class InputStatistics(NamedTuple):
    """The counts that the warnings depend on."""

    object_counts: Ints
    """Shape (images,), in the order of ascending image id."""
    detection_counts: Ints
    """Shape (images,), in the same order."""
    other_class_counts: Ints
    """Shape (images,), in the same order: 1 where only unselected classes were detected."""
    dense_group_count: int
    ignore_flag_count: int
    implausible_area_count: int
    area_bounds: Floats
    """Shape (2, 2): the minima and the maxima of `area` and of the box areas."""

    @staticmethod
    def interleave(parts: Sequence[InputStatistics]) -> InputStatistics:
        """Merge statistics of which part k covers the images k, k + n, k + 2n, and so on."""
        counts = np.zeros((3, sum(len(part.object_counts) for part in parts)), np.int64)
        for index, part in enumerate(parts):
            counts[:, index :: len(parts)] = part[:3]
        bounds = np.array([part.area_bounds for part in parts])
        return InputStatistics(
            counts[0],
            counts[1],
            counts[2],
            sum(part.dense_group_count for part in parts),
            sum(part.ignore_flag_count for part in parts),
            sum(part.implausible_area_count for part in parts),
            np.array([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)]),
        )

    @property
    def skipped_image_count(self) -> int:
        """The images with objects but no detections, if the detector seems to have skipped them."""
        counts = (self.detection_counts + self.other_class_counts)[self.object_counts > 0]
        detected = np.flatnonzero(counts)
        empty_count = len(counts) - len(detected)
        if not detected.size:
            return empty_count
        if empty_count < _MIN_UNDETECTED_IMAGES:
            return 0
        end_length = max(int(detected[0]), len(counts) - 1 - int(detected[-1]))
        sparse_count = np.count_nonzero(counts[detected] <= _MAX_SPARSE_DETECTIONS)
        is_incomplete = (
            empty_count > len(detected)
            or (empty_count / len(counts)) ** end_length < _MAX_TRUNCATION_PROBABILITY
            or empty_count >= _MIN_EMPTY_TO_SPARSE_RATIO * (sparse_count + 1)
        )
        return empty_count if is_incomplete else 0


def compute_statistics(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> InputStatistics:
    """Compute the statistics of two aligned tables."""
    counts = np.empty((3, len(ground_truth.images)), np.int64)
    for row, table in zip(counts[:2], (ground_truth, detections), strict=True):
        row[ground_truth.images.ranks] = np.bincount(table.image, minlength=len(row))
    counts[2, ground_truth.images.ranks] = find_other_class_images(detections)
    areas: Floats = np.zeros(0)
    box_areas = areas
    uses_area = protocol.size_from == "area" and protocol.size_ranges
    if ground_truth.area is not None and uses_area and not ground_truth.is_normalized:
        width, height = compute_width_height(ground_truth.coordinates, ground_truth.box_format)
        is_declared = ~np.isnan(ground_truth.area)
        areas, box_areas = ground_truth.area[is_declared], (width * height)[is_declared]
    is_implausible = (areas < _MIN_AREA_RATIO * (box_areas - _AREA_TOLERANCE_PIXELS)) | (
        areas > _MAX_AREA_RATIO * box_areas + _AREA_TOLERANCE_PIXELS
    )
    is_flagged = np.zeros(len(ground_truth), bool)
    if ground_truth.ignore is not None and protocol.ignore_flag == "count":
        is_flagged |= ground_truth.ignore
        if ground_truth.crowd is not None and protocol.crowd != "count":
            is_flagged &= ~ground_truth.crowd
        if ground_truth.difficult is not None and protocol.difficult != "count":
            is_flagged &= ~ground_truth.difficult
    both = np.array([areas, box_areas])
    return InputStatistics(
        counts[0],
        counts[1],
        counts[2],
        len(count_dense_groups(ground_truth, protocol)),
        int(is_flagged.sum()),
        int(is_implausible.sum()),
        np.array([both.min(axis=1, initial=np.inf), both.max(axis=1, initial=-np.inf)]),
    )


def generate_warnings(statistics: InputStatistics, protocol: Protocol) -> Iterator[str]:
    """Yield a counted warning for each property of the input that lowers or voids a metric."""
    if skipped_count := statistics.skipped_image_count:
        image_count = int(np.count_nonzero(statistics.object_counts))
        yield (
            f"There are no detections in {skipped_count:,} of {format_count(image_count, 'image')} "
            "with objects, so their objects count as missed. Check that the detector ran on "
            "every image, or score only the others with skip_undetected_images "
            "(--skip-undetected-images)."
        )
    if statistics.dense_group_count:
        noun = "image" if protocol.cap_per == "image" else "(image, class) group"
        groups = format_count(statistics.dense_group_count, noun)
        yield (
            f"max_detections={protocol.max_detections[-1]} is below the object count of {groups}, "
            "so even a perfect detector misses objects. To remove the limit, set "
            "max_detections=none (--set max_detections=none)."
        )
    if statistics.ignore_flag_count:
        objects = format_count(statistics.ignore_flag_count, "object")
        yield (
            f"The `ignore` or `difficult` flag of {objects} is not used, as in pycocotools. "
            "To honor it, set ignore_flag=ignore (--set ignore_flag=ignore)."
        )
    (min_area, min_box_area), (max_area, max_box_area) = statistics.area_bounds
    is_constant = min_area == max_area and max_box_area > _MIN_BOX_AREA_SPREAD * min_box_area
    if is_constant or statistics.implausible_area_count:
        count = statistics.object_counts.sum() if is_constant else statistics.implausible_area_count
        problem = f"is {min_area:g} for all" if is_constant else "does not fit the box of"
        problem += " " + format_count(int(count), "object")
        yield (
            f"`area` {problem}, so the metrics by object size are unreliable. To use the box "
            "areas, set size_from=box (--set size_from=box)."
        )
