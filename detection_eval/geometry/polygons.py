"""Polygons and rotated boxes: storage, and area and IoU through Shapely."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy import shapely

from detection_eval._utils import limits
from detection_eval._utils.arrays import Array, Floats, Ints, compute_offsets, get_group_indices
from detection_eval._utils.threads import map_threads
from detection_eval._utils.validation import check_numbers
from detection_eval.exceptions import InputError

from .base import (
    AreaGeometry,
    Regions,
    RowLocator,
    Shapes,
    concatenate_offsets,
    find_group,
    gather_groups,
    hash_segments,
    reduce_groups,
)

# Shapely releases the GIL, so batches of these sizes run in parallel threads.
_CONVERSION_BATCH_SIZE, _PAIR_BATCH_SIZE = 2_000, 200


@dataclass(frozen=True, eq=False)
class Polygons(Shapes):
    """A column of polygons. Each row is the union of its rings, in either winding order.

    A self-intersecting ring is filled by the even-odd rule.

    Attributes
    ----------
    points : ndarray of shape (point_count, 2)
        The vertices of all rings.
    ring_offsets : ndarray of shape (ring_count + 1,)
        The offset of each ring in `points`, followed by the point count.
    offsets : ndarray of shape (row_count + 1,)
        The offset of each row in the rings, followed by the ring count.
    """

    points: Floats
    ring_offsets: Ints
    offsets: Ints

    kind = "polygon"

    @classmethod
    def from_rings(
        cls, values: Floats, lengths: Ints, locate_row: RowLocator, ring_counts: Ints | None = None
    ) -> Self:
        """Create from flat `values` (x, y, x, ...), the values per ring and the rings per row."""
        offsets = (
            np.arange(len(lengths) + 1) if ring_counts is None else compute_offsets(ring_counts)
        )
        if (invalid := np.flatnonzero(lengths % 2)).size:
            raise InputError(
                f"{locate_row(find_group(offsets, invalid[0]))}: a polygon has "
                f"{lengths[invalid[0]]} numbers, which are not pairs of x and y; correct or "
                "remove it"
            )
        polygons = cls(values.reshape(-1, 2), compute_offsets(lengths // 2), offsets)
        check_numbers(
            polygons.points,
            ("a polygon's x", "a polygon's y"),
            lambda point: locate_row(find_group(polygons.point_offsets, point)),
            limits.MAX_COORDINATE,
        )
        return polygons

    @classmethod
    def from_corners(cls, corners: Floats, locate_row: RowLocator) -> Self:
        """Create from one ring per row, of shape (row_count, 2 * point_count)."""
        return cls.from_rings(corners.ravel(), np.full(len(corners), corners.shape[1]), locate_row)

    @classmethod
    def from_boxes(cls, boxes: Floats) -> Self:
        """Create axis-aligned rectangles from xyxy `boxes`."""
        return cls.from_corners(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]], str)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def point_offsets(self) -> Ints:
        """The offset of each row in `points`, followed by the point count."""
        return self.ring_offsets.take(self.offsets)

    def take(self, rows: Ints) -> Self:
        rings, offsets = gather_groups(self.offsets, rows)
        points, ring_offsets = gather_groups(self.ring_offsets, rings)
        return type(self)(self.points.take(points, axis=0), ring_offsets, offsets)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.points for part in parts]),
            concatenate_offsets([part.ring_offsets for part in parts]),
            concatenate_offsets([part.offsets for part in parts]),
        )

    def scale(self, sizes: Floats) -> Self:
        return replace(self, points=self.points * sizes.repeat(np.diff(self.point_offsets), axis=0))

    @cached_property
    def boxes(self) -> Floats:
        top_left = reduce_groups(np.minimum, self.points, self.point_offsets)
        return np.hstack([top_left, reduce_groups(np.maximum, self.points, self.point_offsets)])

    def compute_hashes(self, scale: int) -> Ints:
        return hash_segments(np.rint(self.points * scale), self.ring_offsets.take(self.offsets))

    def outlines(self, row: int) -> list[Floats]:
        rings = range(self.offsets[row], self.offsets[row + 1])
        return [
            self.points[self.ring_offsets[ring] : self.ring_offsets[ring + 1]] for ring in rings
        ]

    def to_shapely(self) -> Array:
        """Convert each row to a valid Shapely geometry."""
        rings = np.flatnonzero(np.diff(self.ring_offsets) >= 3)
        points, ring_offsets = gather_groups(self.ring_offsets, rings)
        parts = shapely.polygons(
            shapely.linearrings(self.points[points], indices=get_group_indices(ring_offsets))
        )
        # make_valid applies the even-odd rule, and buffer removes the line segments it leaves.
        is_invalid = ~shapely.is_valid(parts)
        parts[is_invalid] = shapely.buffer(shapely.make_valid(parts[is_invalid]), 0)
        offsets = np.searchsorted(rings, self.offsets)
        counts = np.diff(offsets)
        geometries = np.full(len(self), shapely.Polygon(), object)
        geometries[counts == 1] = parts[offsets[:-1][counts == 1]]
        for row in np.flatnonzero(counts > 1):
            geometries[row] = shapely.union_all(parts[offsets[row] : offsets[row + 1]])
        return geometries


def compute_rotated_corners(boxes: Floats) -> Floats:
    """Convert rows of cx, cy, width, height and angle to corners of shape (row_count, 8).

    The angle is in radians and rotates the x axis toward the y axis: clockwise on the screen.
    """
    cx, cy, width, height, angle = boxes.T[..., None]
    dx, dy = width * [-0.5, 0.5, 0.5, -0.5], height * [-0.5, -0.5, 0.5, 0.5]
    cos, sin = np.cos(angle), np.sin(angle)
    x, y = cx + dx * cos - dy * sin, cy + dx * sin + dy * cos
    return np.stack([x, y], axis=-1).reshape(-1, 8)


@dataclass(eq=False)
class PolygonGeometry(AreaGeometry):
    """Polygon IoU."""

    def __post_init__(self) -> None:
        # Not cached on first use, since each matching thread would repeat the conversion.
        self._geometries = _map_batches(
            lambda rows: self.shapes.take(rows).to_shapely(),
            len(self.shapes),
            _CONVERSION_BATCH_SIZE,
        )
        self._areas: Floats = shapely.area(self._geometries)

    def measure_areas(self, rows: Ints) -> Floats:
        return self._areas.take(rows)

    def _intersect_detections(self, rows: Ints, detections: Self, detection_rows: Ints) -> Floats:
        def intersect_batch(pairs: Ints) -> Array:
            detected = detections._geometries[detection_rows[pairs]]
            return _intersect_geometries(detected, self._geometries[rows[pairs]])

        return _map_batches(intersect_batch, len(rows), _PAIR_BATCH_SIZE)

    def _intersect_regions(self, rows: Ints, regions: Regions, indices: Ints) -> Floats:
        region_geometries = regions.get_shapely_geometries()[indices]
        return _intersect_geometries(self._geometries[rows], region_geometries)


def _intersect_geometries(first: Array, second: Array) -> Floats:
    return np.asarray(shapely.area(shapely.intersection(first, second)))


def _map_batches(function: Callable[[Ints], Array], count: int, batch_size: int) -> Array:
    batches = np.array_split(np.arange(count), count // batch_size + 1)
    return np.concatenate(list(map_threads(function, batches)))
