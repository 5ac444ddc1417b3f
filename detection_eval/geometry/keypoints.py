"""Keypoints: storage, and object keypoint similarity (OKS) as pycocotools computes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
lazy import shapely

from detection_eval._utils import limits
from detection_eval._utils.arrays import Bools, Floats, Ints
from detection_eval._utils.validation import check_numbers
from detection_eval.exceptions import InputError

from .base import Bounds, Geometry, IntersectingPairs, Regions, RowLocator, Shapes, hash_segments
from .boxes import BoxGeometry, convert_boxes

# The nose, then the left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
COCO_SIGMAS = np.array([0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)]) / 10
# The mean ratio of a person's area to their box's, used where no area is declared.
_PERSON_AREA_RATIO = 0.53
# Temporary arrays of this many pairs fit in the processor's cache.
_PAIR_BATCH_SIZE = 1 << 11
# Added to the bounds (in pixels) and to the exponent, so that rounding excludes no candidate pair.
_BOUNDS_PADDING, _EXPONENT_PADDING = 1e-3, 1e-6
# Beyond this, exp(-x) is a subnormal number, which is slow and effectively 0.
_MAX_EXPONENT = 700


@dataclass(frozen=True, eq=False)
class Keypoints(Shapes):
    """A column of keypoints, with the same number of points in every row.

    Attributes
    ----------
    points : ndarray of shape (row_count, point_count, 3)
        x, y and visibility. A ground-truth point is labeled if its visibility is positive.
    """

    points: Floats

    kind = "keypoints"

    @classmethod
    def from_triples(cls, values: Floats, lengths: Ints, locate_row: RowLocator) -> Self:
        """Create from flat `values` (x, y, visibility, x, ...) and each row's value count."""
        modal_length = int(np.bincount(lengths, minlength=1).argmax())
        is_invalid = (lengths != modal_length) | (lengths % 3 > 0) | (lengths == 0)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            detail = "" if lengths[row] == modal_length else f", and most rows have {modal_length}"
            raise InputError(
                f"{locate_row(row)}: keypoints has {lengths[row]} numbers{detail}. Expected x, y "
                "and visibility for each point, with 0, 0, 0 for an unlabeled point"
            )
        point_count = modal_length // 3
        check_numbers(
            values.reshape(-1, 3),
            ("a keypoint's x", "a keypoint's y", "a keypoint's visibility"),
            lambda point: locate_row(point // point_count),
            limits.MAX_COORDINATE,
        )
        return cls(values.reshape(len(lengths), point_count, 3))

    def __len__(self) -> int:
        return len(self.points)

    @property
    def point_count(self) -> int:
        return int(self.points.shape[1])

    @cached_property
    def is_visible(self) -> Bools:
        """Whether each point is labeled, of shape (row_count, point_count)."""
        return self.points[..., 2] > 0

    @cached_property
    def has_no_points(self) -> Bools:
        """Whether each row lacks labeled points."""
        return np.asarray(~self.is_visible.any(axis=1))

    def take(self, rows: Ints) -> Self:
        return type(self)(self.points.take(rows, axis=0))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        nonempty = [part for part in parts if len(part)] or parts[:1]
        if len(counts := sorted({part.point_count for part in nonempty})) > 1:
            raise InputError(
                f"some rows have {counts[0]} keypoints and others {counts[-1]}; every row must "
                "have the same keypoints"
            )
        return cls(np.concatenate([part.points for part in nonempty]))

    def scale(self, sizes: Floats) -> Self:
        return type(self)(self.points * np.column_stack([sizes, np.ones(len(sizes))])[:, None])

    @cached_property
    def boxes(self) -> Floats:
        """The bounds of all points, labeled or not, as pycocotools computes for a detection."""
        return self._compute_boxes(True)

    @cached_property
    def ground_truth_boxes(self) -> Floats:
        return np.where(self.has_no_points[:, None], 0, self._compute_boxes(self.is_visible))

    def compute_hashes(self, scale: int) -> Ints:
        row_count, point_count, _ = self.points.shape
        indices = np.tile(np.arange(point_count), row_count)
        points = np.column_stack([indices, np.rint(self.points.reshape(-1, 3) * scale)])
        return hash_segments(points, np.arange(row_count + 1) * point_count)

    def outlines(self, row: int) -> list[Floats]:
        # Some detectors write a visibility of 0 for every point.
        points = self.points[row]
        return list(points[(points[:, 2] > 0) | points[:, :2].any(axis=1), None, :2])

    def _compute_boxes(self, is_included: Bools | bool) -> Floats:
        return np.column_stack(
            [
                operation.reduce(self.points[..., axis], axis=1, where=is_included, initial=initial)
                for operation, initial in ((np.minimum, np.inf), (np.maximum, -np.inf))
                for axis in (0, 1)
            ]
        )


class KeypointGeometry(Geometry):
    """Object keypoint similarity (OKS)."""

    shapes: Keypoints

    @cached_property
    def _variances(self) -> Floats:
        return (2 * (np.array(self.sigmas) if self.sigmas else COCO_SIGMAS)) ** 2

    @cached_property
    def _scales(self) -> Floats:
        scales: Floats = self.compute_areas(np.arange(len(self.shapes))) + np.spacing(1)
        return scales

    @cached_property
    def _target_boxes(self) -> Floats:
        """The bounds of an object's labeled points or, without any, its box tripled in size."""
        boxes = convert_boxes(self.coordinates, self.box_format, "xyxy")
        sizes: Floats = boxes[:, 2:] - boxes[:, :2]
        expanded: Floats = boxes + np.hstack([-sizes, sizes])
        shapes = self.shapes
        return np.where(shapes.has_no_points[:, None], expanded, shapes.ground_truth_boxes)

    def check_compatible(self, detections: Self, source: str, detection_source: str) -> None:
        if not len(self.shapes):
            return
        point_count, sigma_count = self.shapes.point_count, len(self._variances)
        if len(detections.shapes) and detections.shapes.point_count != point_count:
            raise InputError(
                f"{detection_source} has {detections.shapes.point_count} keypoints in a row, and "
                f"{source} has {point_count}. Both must have the same keypoints in the same order"
            )
        if sigma_count not in (1, point_count):
            origin = "were given" if self.sigmas else "are COCO's"
            raise InputError(
                f"{source} has {point_count} keypoints in a row, but {sigma_count} sigmas "
                f"{origin}. Set sigmas (--set sigmas=0.05) to one value per keypoint, or to one "
                "value for all"
            )

    def measure_areas(self, rows: Ints) -> Floats:
        if not self.is_ground_truth:
            return BoxGeometry(self.shapes.boxes).measure_areas(rows)
        box_areas = BoxGeometry(self.coordinates, self.box_format).measure_areas(rows)
        return box_areas * _PERSON_AREA_RATIO

    def compute_bounds(self, rows: Ints) -> Bounds:
        bounds = super().compute_bounds(rows)
        # Pairing requires a positive width and height, which collinear points do not have.
        return bounds._replace(
            right=bounds.right + _BOUNDS_PADDING, bottom=bounds.bottom + _BOUNDS_PADDING
        )

    def compute_search_bounds(self, rows: Ints, min_overlap: float) -> Bounds:
        # OKS is a mean, so it reaches `min_overlap` only if one point does. That limits the
        # distance of that point.
        scales = self._scales.take(rows)
        exponent = _EXPONENT_PADDING - np.log(min_overlap)
        margin = np.sqrt(2 * exponent * self._variances.max() * scales) + _BOUNDS_PADDING
        left, top, right, bottom = self._target_boxes.take(rows, axis=0).T
        return Bounds(rows, left - margin, top - margin, right + margin, bottom + margin, scales)

    def compute_overlaps(
        self, detections: Self, pairs: IntersectingPairs, min_overlap: float, is_crowd: bool
    ) -> Floats:
        similarity = np.empty(len(pairs.object), self.dtype)
        for start in range(0, len(similarity), _PAIR_BATCH_SIZE):
            batch = slice(start, start + _PAIR_BATCH_SIZE)
            detection_rows, rows = pairs.get_rows(batch)
            points = detections.shapes.points.take(detection_rows, axis=0)
            similarity[batch] = self._compute_similarity(rows, points)
        return similarity

    def compute_region_coverage(self, rows: Ints, regions: Regions, indices: Ints) -> Floats:
        # Keypoints have no area, so the ratio is that of the points inside the region.
        x, y = np.moveaxis(self.shapes.points[rows, :, :2], 2, 0)
        is_inside = shapely.intersects_xy(regions.get_shapely_geometries()[indices, None], x, y)
        return np.asarray(np.mean(is_inside, axis=1))

    def _compute_similarity(self, rows: Ints, detected_points: Floats) -> Floats:
        """Compute the OKS of object `rows[i]` and `detected_points[i]`."""
        deltas: Floats = detected_points - self.shapes.points.take(rows, axis=0)
        is_included = self.shapes.is_visible.take(rows, axis=0)  # (pair_count, point_count)
        if (unlabeled := np.flatnonzero(self.shapes.has_no_points.take(rows))).size:
            points = detected_points[unlabeled, :, :2]
            boxes = self._target_boxes[rows[unlabeled], None]
            nearest: Floats = np.clip(points, boxes[..., :2], boxes[..., 2:])
            deltas[unlabeled, :, :2] = points - nearest
            is_included[unlabeled] = True
        squared_distances: Floats = deltas[..., 0] ** 2 + deltas[..., 1] ** 2
        exponents: Floats = squared_distances / self._variances / self._scales[rows, None] / 2
        terms: Floats = np.exp(-np.minimum(exponents, _MAX_EXPONENT)) * is_included
        similarity: Floats = terms.sum(axis=1) / is_included.sum(axis=1)
        return similarity
