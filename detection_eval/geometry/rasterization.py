"""Rasterize polygons to exactly the pixels that pycocotools gives them.

pycocotools traces each edge on a grid five times finer than the pixels, and toggles the mask
wherever the trace crosses the center of a pixel column. This module computes each crossing
directly, with the same rounding. That is at least as fast as `pycocotools.mask.frPyObjects`
(0.10 s against 0.16 s for 10,000 polygons), and avoids a compiled dependency.
"""

import numpy as np

from detection_eval._utils.arrays import Floats, Ints, compute_offsets

from .base import gather_groups
from .polygons import Polygons

_SUBPIXELS = 5
# A toggle packs a ring index above a pixel index of this many bits.
_PIXEL_BITS = 31
_PIXEL_MASK = 2**_PIXEL_BITS - 1


def compute_polygon_runs(polygons: Polygons, sizes: Ints) -> tuple[Ints, Ints, Ints]:
    """Compute the start and stop of each foreground run, and the offset of each row's runs.

    `sizes` has shape (row_count, 2): the width and height of each row's image.
    """
    x, y = np.trunc(polygons.points.T * _SUBPIXELS + 0.5)
    next_points = _get_next_point_indices(polygons.ring_offsets)
    edges = np.array([x, y, x.take(next_points), y.take(next_points)])  # (4, edge_count)
    is_steep = np.abs(edges[3] - y) > np.abs(edges[2] - x)
    # An edge is traced in the ascending direction of its longer axis.
    edges = np.where(np.where(is_steep, y > edges[3], x > edges[2]), edges[[2, 3, 0, 1]], edges)
    width, height = sizes.repeat(np.diff(polygons.point_offsets), axis=0).T
    # The center of column c lies between the subpixels 5c + 2 and 5c + 3.
    start, stop = (
        np.clip(np.floor((end + 2) / _SUBPIXELS), 0, width)
        for end in (np.minimum(edges[0], edges[2]), np.maximum(edges[0], edges[2]))
    )
    crossing_counts = (stop - start).astype(np.int64)
    rings = np.arange(len(polygons.ring_offsets) - 1).repeat(np.diff(polygons.ring_offsets))

    toggles = []
    for is_selected, trace in ((~is_steep, _trace_shallow_edges), (is_steep, _trace_steep_edges)):
        selected = np.flatnonzero(is_selected & (crossing_counts > 0))
        counts = crossing_counts.take(selected)
        offsets = compute_offsets(counts)
        column = (start.take(selected) - offsets[:-1]).repeat(counts) + np.arange(offsets[-1])
        subpixel_y = trace(edges.take(selected, axis=1), counts, column * _SUBPIXELS + 2)
        heights = height.take(selected).astype(np.float64).repeat(counts)
        row = np.maximum((subpixel_y + 2.5) / _SUBPIXELS, 0)
        pixel = column * heights + np.minimum(row, heights)
        ring_bits = (rings.take(selected) << _PIXEL_BITS).repeat(counts)
        toggles.append(pixel.astype(np.int64) + ring_bits)
    return _merge_rings(np.sort(np.concatenate(toggles)), polygons.offsets)


def _get_next_point_indices(ring_offsets: Ints) -> Ints:
    """Return the index of each point's successor in its closed ring."""
    indices = np.arange(1, ring_offsets[-1] + 1)
    nonempty = np.flatnonzero(np.diff(ring_offsets))
    indices[ring_offsets.take(nonempty + 1) - 1] = ring_offsets.take(nonempty)
    return indices


def _trace_shallow_edges(edges: Floats, counts: Ints, x: Floats) -> Floats:
    """Compute the minimum of an edge's y at `x` and at `x + 1`."""
    x0, y0, x1, y1 = edges
    slope = (y1 - y0) / (x1 - x0)
    steps = x - (x0 - (slope < 0)).repeat(counts)
    y: Floats = np.trunc(y0.repeat(counts) + slope.repeat(counts) * steps + 0.5)
    return y


def _trace_steep_edges(edges: Floats, counts: Ints, x: Floats) -> Floats:
    """Compute the last y before an edge passes between `x` and `x + 1`."""
    x0, y0, x1, y1 = edges
    slope, start = ((x1 - x0) / (y1 - y0)).repeat(counts), x0.repeat(counts)
    steps = np.rint((x + 0.5 - start) / slope)
    has_passed = (start + slope * steps + 0.5 >= x + 1) == (slope > 0)
    y: Floats = y0.repeat(counts) + steps - has_passed
    return y


def _merge_rings(toggles: Ints, row_offsets: Ints) -> tuple[Ints, Ints, Ints]:
    """Convert the sorted `toggles` of all rings to the runs of each row's union."""
    starts, stops = toggles[::2], toggles[1::2]
    ring_offsets = np.searchsorted(starts, np.arange(row_offsets[-1] + 1) << _PIXEL_BITS)
    offsets = ring_offsets.take(row_offsets)
    starts, stops = starts & _PIXEL_MASK, stops & _PIXEL_MASK
    if (multipart_rows := np.flatnonzero(np.diff(row_offsets) > 1)).size:
        # Sorting a row's starts and stops separately, and then clipping each start to the
        # previous stop, gives the union.
        runs, run_offsets = gather_groups(offsets, multipart_rows)
        row_bits = (multipart_rows << _PIXEL_BITS).repeat(np.diff(run_offsets))
        sorted_starts = np.sort(starts.take(runs) + row_bits)
        sorted_stops = np.sort(stops.take(runs) + row_bits)
        np.maximum(sorted_starts[1:], sorted_stops[:-1], out=sorted_starts[1:])
        starts[runs], stops[runs] = sorted_starts - row_bits, sorted_stops - row_bits
    return starts, stops, offsets
