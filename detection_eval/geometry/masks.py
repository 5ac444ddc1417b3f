"""Masks, stored as runs of foreground pixels. Area and IoU never require a bitmap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np

from detection_eval._utils import limits
from detection_eval._utils.arrays import (
    Array,
    Floats,
    Ints,
    compute_offsets,
    find_run_offsets,
    split_into_batches,
)
from detection_eval._utils.threads import map_threads
from detection_eval.exceptions import InputError

from .base import (
    AreaGeometry,
    Regions,
    RowLocator,
    Shapes,
    concatenate_offsets,
    gather_groups,
    hash_segments,
    reduce_groups,
)
from .polygons import Polygons
from .rasterization import compute_polygon_runs

# Temporary arrays for this many runs, or polygon vertices, fit in the processor's cache.
RUN_BATCH_SIZE, _POINT_BATCH_SIZE = 1 << 16, 1 << 13


@dataclass(frozen=True, eq=False)
class Masks(Shapes):
    """A column of masks. Pixel indices are column-major, as in COCO's run-length encoding (RLE).

    Attributes
    ----------
    runs : ndarray of shape (run_count, 2)
        The start and the exclusive stop of each foreground run, ascending within a row.
    offsets : ndarray of shape (row_count + 1,)
        The offset of each row in `runs`, followed by the run count.
    sizes : ndarray of shape (row_count, 2)
        The width and height of each mask's image.
    """

    runs: Ints
    offsets: Ints
    sizes: Ints

    kind = "mask"

    @classmethod
    def from_runs(cls, starts: Array, stops: Array, offsets: Ints, sizes: Ints) -> Self:
        """Create from runs, omitting the empty ones."""
        runs = np.empty((len(starts), 2), np.int32)
        runs[:, 0], runs[:, 1] = starts, stops
        if (empty := np.flatnonzero(starts >= stops)).size:
            runs = runs.compress(starts < stops, 0)
            offsets = offsets - np.searchsorted(empty, offsets)
        return cls(runs, offsets, sizes)

    @classmethod
    def from_bitmaps(cls, bitmaps: Array, locate_row: RowLocator) -> Self:
        """Create from booleans of shape (row_count, height, width)."""
        row_count, height, width = bitmaps.shape
        sizes = validate_mask_sizes(np.tile([width, height], (row_count, 1)), locate_row)
        runs = [np.zeros((0, 2), np.int32)]
        for bitmap in bitmaps:
            # Transposing is the slow step, so it is limited to the range of nonempty columns.
            columns = np.flatnonzero(bitmap.any(axis=0))
            left, right = (columns[0], columns[-1] + 1) if columns.size else (0, 0)
            changes = np.diff(bitmap[:, left:right].T.ravel(), prepend=False, append=False)
            runs.append((np.flatnonzero(changes) + left * height).astype(np.int32).reshape(-1, 2))
        offsets = compute_offsets(np.array([*map(len, runs[1:])], int))
        return cls(np.concatenate(runs), offsets, sizes)

    @classmethod
    def from_polygons(cls, polygons: Polygons, sizes: Array, locate_row: RowLocator) -> Masks:
        """Rasterize `polygons` as pycocotools does, given each row's image width and height."""
        sizes = validate_mask_sizes(sizes, locate_row)

        def rasterize_batch(rows: slice) -> Masks:
            batch = polygons.take(np.arange(rows.start, rows.stop))
            return cls.from_runs(*compute_polygon_runs(batch, sizes[rows]), sizes[rows])

        batches = split_into_batches(polygons.point_offsets, _POINT_BATCH_SIZE)
        return Masks.join(list(map_threads(rasterize_batch, batches)))

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, rows: Ints) -> Self:
        runs, offsets = gather_groups(self.offsets, rows)
        return type(self)(self.runs.take(runs, axis=0), offsets, self.sizes.take(rows, axis=0))

    def slice_rows(self, start: int, stop: int) -> Self:
        """Select consecutive rows without copying their runs."""
        offsets = self.offsets[start : stop + 1]
        runs = self.runs[offsets[0] : offsets[-1]]
        return type(self)(runs, offsets - offsets[0], self.sizes[start:stop])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([np.zeros((0, 2), np.int32), *(part.runs for part in parts)]),
            concatenate_offsets([np.zeros(1, int), *(part.offsets for part in parts)]),
            np.concatenate([np.zeros((0, 2), int), *(part.sizes for part in parts)]),
        )

    def scale(self, sizes: Floats) -> Self:
        return self  # A mask is always in pixels.

    @property
    def boxes(self) -> Floats:
        return self._boxes_and_areas[:, :4]

    @property
    def areas(self) -> Floats:
        return self._boxes_and_areas[:, 4]

    @cached_property
    def _boxes_and_areas(self) -> Floats:
        parts = map_threads(self._measure_batch, split_into_batches(self.offsets, RUN_BATCH_SIZE))
        return np.concatenate([np.zeros((0, 5)), *parts])

    def _measure_batch(self, rows: slice) -> Floats:
        batch = self.slice_rows(rows.start, rows.stop)
        starts, stops = batch.runs.T
        offsets, heights = batch.offsets, batch.sizes[:, 1].astype(np.int32)
        lengths, y = stops - starts, starts % heights.repeat(np.diff(offsets))
        top = reduce_groups(np.minimum, y, offsets)
        bottom = reduce_groups(np.maximum, y + lengths, offsets)
        top[bottom > heights] = 0  # A run continues into the next column.
        left, right = np.zeros((2, len(heights)))
        nonempty = np.flatnonzero(bottom)
        left[nonempty] = starts[offsets[nonempty]] // heights[nonempty]
        right[nonempty] = (stops[offsets[nonempty + 1] - 1] - 1) // heights[nonempty] + 1
        areas = reduce_groups(np.add, lengths, offsets, np.int32)
        return np.column_stack([left, top, right, np.minimum(bottom, heights), areas])

    def compute_hashes(self, scale: int) -> Ints:
        return hash_segments(self.runs, self.offsets)

    def outlines(self, row: int) -> list[Floats]:
        height = int(self.sizes[row, 1])
        starts, stops = self.runs[self.offsets[row] : self.offsets[row + 1]].astype(np.int64).T
        # Split the runs into one segment per column.
        column_counts = (stops - 1) // height - starts // height + 1
        run = np.arange(len(starts)).repeat(column_counts)
        x = starts[run] // height + np.arange(len(run)) - find_run_offsets(run)[run]
        y_limits = [np.clip(end[run] - x * height, 0, height) for end in (starts, stops)]
        # The contour has a vertex where an odd number of segments have a corner. Consecutive
        # vertices form vertical edges in column-major order, and horizontal ones in row-major.
        keys, counts = np.unique(
            [column * (height + 1) + y for column in (x, x + 1) for y in y_limits],
            return_counts=True,
        )
        vertices = np.column_stack(np.divmod(keys[counts % 2 == 1], height + 1))
        left, right = np.lexsort(vertices.T).reshape(-1, 2).T.tolist()
        horizontal_neighbors = dict(zip(left + right, right + left, strict=True))
        rings = []
        for vertex in filter(horizontal_neighbors.__contains__, left):
            ring = []
            while vertex in horizontal_neighbors:
                del horizontal_neighbors[neighbor := horizontal_neighbors.pop(vertex)]
                ring += [vertex, neighbor]
                vertex = neighbor ^ 1  # The other end of its vertical edge.
            rings.append(vertices[ring].astype(float))
        return rings


def validate_mask_sizes(sizes: Array, locate_row: RowLocator) -> Ints:
    """Return widths and heights as integers, or raise `InputError`."""
    sizes = np.asarray(sizes, np.float64)
    is_in_range = (sizes >= 1) & (sizes <= limits.MAX_MASK_DIMENSION)
    is_valid = (is_in_range & (sizes == np.floor(sizes))).all(axis=1)
    is_valid[is_valid] = sizes[is_valid].prod(axis=1) <= limits.MAX_MASK_PIXELS
    if is_valid.all():
        return sizes.astype(np.int64)
    row = int(is_valid.argmin())
    if np.isnan(sizes[row]).any():
        raise InputError(
            f"{locate_row(row)}: the image's size is needed to rasterize a polygon, and is "
            "unknown. Declare its width and height, set images (--images) to the image "
            "directory, or set geometry (--geometry polygon)"
        )
    raise InputError(
        f"{locate_row(row)}: a mask of width {sizes[row, 0]:g} and height {sizes[row, 1]:g} "
        f"cannot be scored. Width and height must be integers from 1 to "
        f"{limits.MAX_MASK_DIMENSION:,}, with at most {limits.MAX_MASK_PIXELS:,} pixels in total"
    )


class MaskGeometry(AreaGeometry):
    """Mask IoU."""

    shapes: Masks

    def measure_areas(self, rows: Ints) -> Floats:
        return self.shapes.areas[rows]

    def _intersect_detections(self, rows: Ints, detections: Self, detection_rows: Ints) -> Floats:
        return _intersect_masks(detections.shapes, detection_rows, self.shapes, rows)

    def _intersect_regions(self, rows: Ints, regions: Regions, indices: Ints) -> Floats:
        # The masks of an image share one size, so each region is rasterized once.
        distinct, first, inverse = np.unique(indices, return_index=True, return_inverse=True)
        polygons = cast(Polygons, regions.polygons).take(distinct)
        masks = Masks.from_polygons(polygons, self.shapes.sizes[rows[first]], str)
        intersection = np.zeros(len(rows))
        if (pairs := np.flatnonzero(_count_runs(masks, inverse))).size:
            intersection[pairs] = _intersect_masks(self.shapes, rows[pairs], masks, inverse[pairs])
        return intersection


def _count_runs(masks: Masks, rows: Ints) -> Ints:
    return masks.offsets.take(rows + 1) - masks.offsets.take(rows)


def _intersect_masks(first: Masks, first_rows: Ints, second: Masks, second_rows: Ints) -> Floats:
    def intersect_batch(pairs: slice) -> Floats:
        return count_intersection_pixels(
            first.take(first_rows[pairs]), second.take(second_rows[pairs])
        )

    run_counts = _count_runs(first, first_rows) + _count_runs(second, second_rows)
    batches = split_into_batches(compute_offsets(run_counts), RUN_BATCH_SIZE)
    return np.concatenate(list(map_threads(intersect_batch, batches)))


def count_intersection_pixels(first: Masks, second: Masks) -> Floats:
    """Count the pixels that two columns of masks share, row by row."""
    # With the images concatenated, the cumulative foreground count of `second` is piecewise
    # linear in the pixel index. Its increase along a run of `first` is that run's intersection.
    origins = compute_offsets(first.sizes.prod(axis=1))[:-1].astype(np.float64)
    run_ends, knots = (
        masks.runs.ravel() + origins.repeat(2 * np.diff(masks.offsets)) for masks in (first, second)
    )
    knot_counts = np.zeros(len(knots))
    np.cumsum(knots[1::2] - knots[::2], out=knot_counts[1::2])
    knot_counts[2::2] = knot_counts[1:-1:2]
    counts = np.interp(run_ends, knots, knot_counts)
    return reduce_groups(np.add, counts[1::2] - counts[::2], first.offsets)
