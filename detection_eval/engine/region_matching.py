"""Apply ignore regions to the detections that match no object.

The rule is that of KITTI's devkit: a detection is ignored if its intersection with one region,
divided by the detection's area, passes the IoU threshold.
"""

from functools import cache

import numpy as np

from detection_eval._utils.arrays import (
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    get_group_indices,
    split_into_batches,
)
from detection_eval._utils.sorting import argsort_stable
from detection_eval.data.ignore_regions import IgnoreRegions
from detection_eval.geometry.base import Regions

from .bitmasks import BitLayout
from .candidates import GeometryPair
from .matches import NO_OBJECT, MatchedPairs

# Temporary arrays of this many (detection, region) pairs fit in the processor's cache.
_PAIR_BATCH_SIZE = 1 << 16


class RegionMatcher:
    """Pairs detections with regions by image, so the cost does not depend on the class count."""

    def __init__(
        self, geometry: GeometryPair, regions: IgnoreRegions, bit_layout: BitLayout
    ) -> None:
        self._geometry, self._bit_layout = geometry, bit_layout
        polygons = regions.to_polygons()
        self._regions = Regions(
            regions.boxes, regions.is_polygon, polygons, cache(polygons.to_shapely)
        )
        self._order = argsort_stable(regions.image)
        self._counts = np.bincount(regions.image, minlength=len(geometry.images))
        self._offsets = compute_offsets(self._counts)

    def match_rows(
        self, rows: Ints, ranks: Ints, object_pairs: list[MatchedPairs]
    ) -> list[MatchedPairs]:
        """Match the detections `rows` to regions, in the combinations where they match no object.

        `ranks` is each row's rank toward `max_detections`. `object_pairs` has one entry per word.
        """
        coverage = self._compute_max_coverage(rows)
        covered = np.flatnonzero(coverage >= self._bit_layout.min_overlaps[0])
        covered = covered.take(np.argsort(rows.take(covered)))
        rows, ranks, coverage = rows.take(covered), ranks.take(covered), coverage.take(covered)
        region_pairs = []
        for word_index, pairs in enumerate(object_pairs):
            ignored = self._bit_layout.compute_threshold_bitmasks(coverage, word_index)
            is_covered = np.isin(pairs.detection, rows)
            np.bitwise_and.at(
                ignored,
                np.searchsorted(rows, pairs.detection[is_covered]),
                ~(pairs.true_positive | pairs.ignored)[is_covered],
            )
            indices = np.flatnonzero(ignored)
            region_pairs.append(
                MatchedPairs(
                    detection=rows.take(indices),
                    object=np.full(len(indices), NO_OBJECT),
                    overlap=coverage.take(indices),
                    rank_in_group=ranks.take(indices).astype(np.int32),
                    word_index=np.full(len(indices), word_index, np.int16),
                    true_positive=np.zeros(len(indices), np.uint64),
                    ignored=ignored.take(indices),
                )
            )
        return region_pairs

    def _compute_max_coverage(self, rows: Ints) -> Floats:
        detections, images = self._geometry.detections, self._geometry.detection_images.take(rows)
        starts, counts = self._offsets.take(images), self._counts.take(images)
        pair_offsets = compute_offsets(counts)
        coverage = np.zeros(len(rows), detections.dtype)
        for batch in split_into_batches(pair_offsets, _PAIR_BATCH_SIZE):
            indices = get_group_indices(pair_offsets[batch.start : batch.stop + 1]) + batch.start
            if indices.size:
                regions = self._order.take(concatenate_ranges(starts[batch], counts[batch]))
                ratios = detections.compute_region_coverage(rows[indices], self._regions, regions)
                np.maximum.at(coverage, indices, ratios.astype(coverage.dtype, copy=False))
        return coverage
