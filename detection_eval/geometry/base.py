"""Base classes for shape storage and overlap, and helpers for ragged arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from detection_eval._utils.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    compute_offsets,
    freeze_arrays,
)

type RowLocator = Callable[[int], str]
"""Returns the source location of a row, for error messages."""

# Relative tolerance, so that rounding in an upper bound on IoU rejects no pair at the threshold.
_UPPER_BOUND_TOLERANCE = 1e-6
# 2**64 divided by the golden ratio, as in Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Shapes(ABC):
    """An immutable column of polygons, masks or keypoints, with one shape per table row.

    Attributes
    ----------
    kind : {"polygon", "mask", "keypoints"}
        The `Protocol.geometry` that evaluates these shapes.
    boxes : ndarray of shape (row_count, 4)
        Bounding boxes as xyxy, in the table's units. An empty shape has zeros.

    Examples
    --------
    >>> import detection_eval as de
    >>> table = de.GroundTruth.from_arrays(["a"], ["cat"], polygons=[[0, 0, 8, 0, 8, 6]])
    >>> table.shapes.kind, table.shapes.boxes.tolist()
    ('polygon', [[0.0, 0.0, 8.0, 6.0]])
    >>> table.shapes.outlines(0)[0].tolist()
    [[0.0, 0.0], [8.0, 0.0], [8.0, 6.0]]
    """

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        freeze_arrays(self)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """Select rows.

        Parameters
        ----------
        rows : ndarray of shape (selected_count,)
            Row indices, in any order and possibly repeated.

        Returns
        -------
        Shapes
        """

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate columns.

        Parameters
        ----------
        parts : sequence of Shapes
            One or more columns of the same `kind`.

        Returns
        -------
        Shapes

        Raises
        ------
        InputError
            If keypoint columns differ in their number of points.
        """

    @abstractmethod
    def scale(self, sizes: Floats) -> Self:
        """Convert normalized coordinates to pixels, given each row's image width and height."""

    @property
    @abstractmethod
    def boxes(self) -> Floats:
        """Bounding boxes as xyxy, of shape (row_count, 4)."""

    @property
    def ground_truth_boxes(self) -> Floats:
        """Same as `boxes`, except that unlabeled keypoints are excluded."""
        return self.boxes

    @abstractmethod
    def compute_hashes(self, scale: int) -> Ints:
        """Hash each shape, with its coordinates rounded to multiples of 1 / `scale`."""

    @abstractmethod
    def outlines(self, row: int) -> list[Floats]:
        """Return the contours of one shape, for drawing with the even-odd fill rule.

        Parameters
        ----------
        row : int
            Row index.

        Returns
        -------
        list of ndarray of shape (point_count, 2)
            Rings of (x, y), implicitly closed. Each keypoint is a ring of one point.
        """


def hash_segments(points: Array, offsets: Ints) -> Ints:
    """Hash the points between consecutive `offsets`, in any order, to 32 bits each.

    `points` has shape (point_count, coordinate_count), and is truncated to integers.
    """
    hashes = np.zeros(len(points), np.uint64)
    for column in points.T:
        hashes = (hashes + column.astype(np.int64).view(np.uint64)) * _HASH_MULTIPLIER
        hashes ^= hashes >> 32  # Without this the hash is linear, and opposite shifts cancel.
    sums = np.append(np.uint64(0), hashes.cumsum()).take(offsets)
    segment_hashes: Ints = (np.diff(sums) >> 32).astype(np.int64)
    return segment_hashes


class Bounds(NamedTuple):
    """The bounding boxes of selected rows, and the areas of their shapes."""

    rows: Ints
    left: Floats
    top: Floats
    right: Floats
    bottom: Floats
    area: Floats

    def take(self, indices: Ints) -> Bounds:
        return Bounds._make(column.take(indices) for column in self)


class IntersectingPairs(NamedTuple):
    """Pairs of a detection and an object whose `Bounds` intersect."""

    detection_bounds: Bounds
    object_bounds: Bounds
    detection: Ints
    """Indices into `detection_bounds`."""
    object: Ints
    """Indices into `object_bounds`."""
    intersection: Floats
    """The intersection area of the two bounding boxes."""

    def get_areas(self) -> tuple[Floats, Floats]:
        """Return the areas of each pair's detection and object."""
        detection_area = self.detection_bounds.area.take(self.detection)
        return detection_area, self.object_bounds.area.take(self.object)

    def get_rows(self, indices: Ints | slice) -> tuple[Ints, Ints]:
        """Return the table rows of the detection and the object of the pairs at `indices`."""
        detection_rows = self.detection_bounds.rows.take(self.detection[indices])
        return detection_rows, self.object_bounds.rows.take(self.object[indices])


class Regions(NamedTuple):
    """Ignore regions, in pixels."""

    boxes: Floats
    """Shape (region_count, 4): xyxy."""
    is_polygon: Bools
    """False where the region is exactly its box."""
    polygons: Shapes
    """Every region as a polygon."""
    get_shapely_geometries: Callable[[], Array]
    """Deferred, since box regions against box detections do not need to import Shapely."""


@dataclass(eq=False)
class Geometry(ABC):
    """Computes areas and overlaps from the columns of one table."""

    coordinates: Floats
    """Shape (row_count, 4), in `box_format`."""
    box_format: str = "xyxy"
    shapes: Any = None
    """The `Shapes` subclass that the geometry requires."""
    declared_areas: Floats | None = None
    """Shape (row_count,): the `area` column, with NaN where it is missing."""
    _: KW_ONLY
    is_ground_truth: bool = True
    inclusive_pixels: bool = False
    single_precision: bool = False
    sigmas: Sequence[float] = ()

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.single_precision else np.float64

    @property
    def pixel_offset(self) -> float:
        """The amount added to each width and height."""
        return 0.0

    def check_compatible(self, detections: Self, source: str, detection_source: str) -> None:  # noqa: B027
        """Raise `InputError` if this ground truth cannot be compared with `detections`."""

    def compute_areas(self, rows: Ints) -> Floats:
        """Return the declared areas of `rows`, and measure those that are missing."""
        if self.declared_areas is None:
            return self.measure_areas(rows)
        areas = self.declared_areas.take(rows)
        if (missing := np.flatnonzero(np.isnan(areas))).size:
            areas[missing] = self.measure_areas(rows.take(missing))
        return areas

    @abstractmethod
    def measure_areas(self, rows: Ints) -> Floats:
        """Compute the areas of `rows` from their coordinates."""

    def compute_bounds(self, rows: Ints) -> Bounds:
        left, top, right, bottom = np.ascontiguousarray(self.shapes.boxes[rows].T)
        return Bounds(rows, left, top, right, bottom, self.measure_areas(rows))

    def compute_search_bounds(self, rows: Ints, min_overlap: float) -> Bounds:
        """Compute bounds that a detection must intersect to reach `min_overlap` with an object."""
        return self.compute_bounds(rows)

    def compute_search_radius(self, min_overlap: float) -> float:
        """Compute the maximum horizontal distance of matching centers, in detection widths."""
        return np.inf  # Thin shapes can match although their bounding boxes barely overlap.

    @abstractmethod
    def compute_overlaps(
        self, detections: Self, pairs: IntersectingPairs, min_overlap: float, is_crowd: bool
    ) -> Floats:
        """Compute the overlap of each pair of a detection and one of these objects.

        A pair that cannot reach `min_overlap` may get 0. With `is_crowd`, the intersection is
        divided by the detection's area instead of the union.
        """

    @abstractmethod
    def compute_region_coverage(self, rows: Ints, regions: Regions, indices: Ints) -> Floats:
        """Compute the ratio of each detection `rows[i]` that lies in region `indices[i]`."""

    def _intersect_boxes(self, bounds: Bounds, boxes: Floats) -> Floats:
        """Compute the intersection area of `bounds` and xyxy `boxes`, row by row."""
        left, top, right, bottom = boxes.astype(self.dtype, copy=False).T
        width: Floats = np.minimum(bounds.right, right) - np.maximum(bounds.left, left)
        height: Floats = np.minimum(bounds.bottom, bottom) - np.maximum(bounds.top, top)
        offset = self.pixel_offset
        intersection: Floats = np.maximum(width + offset, 0) * np.maximum(height + offset, 0)
        return intersection


class AreaGeometry(Geometry):
    """IoU from exact intersections, computed only where the bounding boxes allow a match."""

    @abstractmethod
    def _intersect_detections(self, rows: Ints, detections: Self, detection_rows: Ints) -> Floats:
        """Compute the intersection area of object `rows[i]` and detection `detection_rows[i]`."""

    @abstractmethod
    def _intersect_regions(self, rows: Ints, regions: Regions, indices: Ints) -> Floats:
        """Compute the intersection area of detection `rows[i]` and region `indices[i]`."""

    def compute_overlaps(
        self, detections: Self, pairs: IntersectingPairs, min_overlap: float, is_crowd: bool
    ) -> Floats:
        areas = pairs.get_areas()
        max_intersection = np.minimum(pairs.intersection, np.minimum(*areas))
        max_overlap = compute_overlap_ratio(max_intersection, *areas, is_crowd)
        feasible = np.flatnonzero(max_overlap >= min_overlap * (1 - _UPPER_BOUND_TOLERANCE))
        intersection = np.zeros(len(max_overlap))
        if feasible.size:
            detection_rows, rows = pairs.get_rows(feasible)
            intersection[feasible] = self._intersect_detections(rows, detections, detection_rows)
        overlaps: Floats = np.minimum(compute_overlap_ratio(intersection, *areas, is_crowd), 1)
        return overlaps.astype(self.dtype)

    def compute_region_coverage(self, rows: Ints, regions: Regions, indices: Ints) -> Floats:
        bounds = self.compute_bounds(rows)
        intersection = self._intersect_boxes(bounds, regions.boxes.take(indices, axis=0))
        if (pairs := np.flatnonzero((intersection > 0) & (bounds.area > 0))).size:
            intersection[pairs] = self._intersect_regions(rows[pairs], regions, indices[pairs])
        return divide_or_zero(intersection, bounds.area)


def compute_overlap_ratio(
    intersection: Floats, detection_area: Floats, object_area: Floats, is_crowd: bool = False
) -> Floats:
    """Compute IoU, or with `is_crowd` the intersection over the detection's area."""
    # The reference evaluators use this order of operations, so exact ties stay exact.
    union = detection_area if is_crowd else detection_area + object_area - intersection
    return divide_or_zero(intersection, union)


def divide_or_zero(intersection: Floats, area: Floats) -> Floats:
    """Divide, giving 0 where `area` is not positive."""
    return np.divide(intersection, area, out=np.zeros_like(intersection), where=area > 0)


def gather_groups(offsets: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """Return the element indices of the selected `groups`, and the offsets of the selection."""
    starts = offsets.take(groups)
    counts = offsets.take(groups + 1) - starts
    new_offsets = compute_offsets(counts)
    return np.arange(new_offsets[-1]) + (starts - new_offsets[:-1]).repeat(counts), new_offsets


def concatenate_offsets(parts: Sequence[Ints]) -> Ints:
    """Compute the offsets of concatenated ragged arrays from the offsets of each."""
    return compute_offsets(np.concatenate([np.diff(offsets) for offsets in parts]))


def reduce_groups(operation: np.ufunc, values: Array, offsets: Ints, dtype: Any = None) -> Array:
    """Reduce each group along the first axis. An empty group gives 0."""
    nonempty = np.flatnonzero(np.diff(offsets))
    reduced = np.zeros((len(offsets) - 1, *values.shape[1:]), dtype or values.dtype)
    reduced[nonempty] = operation.reduceat(values, offsets.take(nonempty), dtype=dtype)
    return reduced


def find_group(offsets: Ints, index: Any) -> int:
    """Find the group that contains the element at `index`."""
    return int(np.searchsorted(offsets, index, "right")) - 1
