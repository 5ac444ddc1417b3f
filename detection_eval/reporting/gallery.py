"""Select the gallery's images, and build the overlays of their objects and detections."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from math import ceil
from typing import Any, NamedTuple

import numpy as np
lazy import shapely

from detection_eval._utils.arrays import Floats, Ints, find_run_offsets
from detection_eval._utils.files import PathLike
from detection_eval._utils.text_tables import escape_control_characters
from detection_eval.analysis import Comparison
from detection_eval.analysis.tide import ErrorAssignments
from detection_eval.data.tables import GroundTruth, Table
from detection_eval.engine.matches import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE
from detection_eval.evaluation.score_curves import ScoreCurve

from .thumbnails import Thumbnail, create_thumbnails
from .view_model import DetectorView, compute_operating_points, round_values

# The longer dimension of an SVG viewport, whose coordinates are integers.
_VIEWPORT_SIZE = 1000
# For an image of unknown size: the aspect ratio, or the scale of the boxes' extent.
_DEFAULT_ASPECT_RATIO, _EXTENT_SCALE = (4.0, 3.0), 1.04
# These limits per image bound the size of the page. An image's counts still include every box.
_MAX_OVERLAYS = 300
_MAX_LOW_SCORE_OVERLAYS = 30
_MAX_IMAGE_VERTICES = 1500
_MIN_SHAPE_VERTICES, _MAX_SHAPE_VERTICES = 8, 80
_TOLERANCE_GROWTH_FACTOR = 1.6
# The ratio of the gallery that is reserved for the images with the most errors overall.
_WORST_IMAGES_RATIO = 1 / 3


class _Viewport(NamedTuple):
    size: list[int]
    scale: Floats
    """The x and y factors from table coordinates to viewport coordinates."""

    def transform_points(self, points: Floats) -> Ints:
        """Scale and round `points` of shape (n, 2), clipping those far outside the viewport."""
        clipped: Floats = np.clip(points * self.scale, -_VIEWPORT_SIZE, 2 * _VIEWPORT_SIZE)
        return np.rint(clipped).astype(int)


def select_gallery_images(
    detectors: Sequence[DetectorView], comparisons: Sequence[Comparison], size: int
) -> list[int]:
    """Select the `size` images with the most errors: overall, per error type and per class."""
    worst = list(
        _interleave(
            [image.image_index for image in detector.errors.worst_images] for detector in detectors
        )
    )
    worst_by_type, worst_by_class = zip(*map(_find_worst_images, detectors), strict=True)
    tables = detectors[0].result.evidence[:2]
    candidates = chain(
        list(dict.fromkeys(worst))[: ceil(size * _WORST_IMAGES_RATIO)],
        _interleave(worst_by_type),
        _interleave(
            [image.image_index for image in comparison.changed_images] for comparison in comparisons
        ),
        _interleave(worst_by_class),
        worst,
        *(np.flatnonzero(np.bincount(table.image))[:size].tolist() for table in tables),
    )
    return list(islice(dict.fromkeys(candidates), size))


def describe_images(
    detectors: Sequence[DetectorView], image_indices: list[int], image_directory: PathLike | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the JSON data of each image, and warnings about the image files."""
    ground_truth = detectors[0].result.evidence.truth
    thumbnails, warnings = create_thumbnails(ground_truth, image_indices, image_directory)
    tables = [ground_truth, *(detector.result.evidence.detections for detector in detectors)]
    rows_by_image = zip(*(_group_rows(table, image_indices) for table in tables), strict=True)
    images = []
    for image_index, thumbnail, rows in zip(image_indices, thumbnails, rows_by_image, strict=True):
        subsets = [table.gather_rows(indices) for table, indices in zip(tables, rows, strict=True)]
        viewport, object_rows = _compute_viewport(subsets, image_index, thumbnail), rows[0]
        miss_counts = sum(
            detector.errors.objects.outcome[object_rows] == FALSE_POSITIVE for detector in detectors
        )
        visible = np.argsort(-np.asarray(miss_counts), kind="stable")[:_MAX_OVERLAYS]
        image = {
            "index": image_index,
            "name": _format_image_name(ground_truth.images.get_name(image_index)),
            "size": viewport.size,
            "thumbnail": thumbnail and thumbnail.data_url,
            "ignoreRegions": _encode_ignore_regions(ground_truth, image_index, viewport),
            "objects": _encode_geometry(subsets[0].gather_rows(visible), viewport),
            "results": [
                _describe_result(detector, object_rows, object_rows[visible], indices, viewport)
                for detector, indices in zip(detectors, rows[1:], strict=True)
            ],
        }
        images.append(image)
    return images, warnings


def _interleave(lists: Iterable[list[int]]) -> Iterator[int]:
    return (index for indices in zip_longest(*lists) for index in indices if index is not None)


def _find_worst_images(detector: DetectorView) -> tuple[list[int], list[int]]:
    """Find the image with the most errors of each error type, and of each class."""
    errors, (ground_truth, detections, _) = detector.errors, detector.result.evidence
    assignments, is_retained = (
        errors.detections,
        errors.score_thresholds.select_detections(detections),
    )
    is_false_positive = is_retained & (assignments.outcome == FALSE_POSITIVE)
    is_missed = errors.objects.outcome != IGNORED
    is_missed[assignments.partner[is_retained & (assignments.outcome == TRUE_POSITIVE)]] = False
    images = np.concatenate([detections.image[is_false_positive], ground_truth.image[is_missed]])
    types = np.concatenate([assignments.error[is_false_positive], errors.objects.error[is_missed]])
    labels = np.concatenate([detections.label[is_false_positive], ground_truth.label[is_missed]])
    # An error type of -1 means none, and groups must be non-negative.
    return _find_most_frequent_images(types + 1, images), _find_most_frequent_images(labels, images)


def _find_most_frequent_images(groups: Ints, images: Ints) -> list[int]:
    """Find the most frequent image of each group, in descending order of group size."""
    stride = int(images.max(initial=0)) + 1
    keys, counts = np.unique(groups.astype(np.int64) * stride + images, return_counts=True)
    group, image = np.divmod(keys, stride)
    order = np.lexsort((-counts, group, -np.bincount(groups)[group]))
    return list(map(int, image[order][find_run_offsets(group[order])[:-1]]))


def _group_rows(table: Table, image_indices: list[int]) -> list[Ints]:
    rows = np.flatnonzero(np.isin(table.image, image_indices))
    images = table.image.take(rows)
    return [rows[images == index] for index in image_indices]


def _compute_viewport(
    tables: Sequence[Table], image_index: int, thumbnail: Thumbnail | None
) -> _Viewport:
    """Fit the viewport to the image file, else to the declared size, else to the boxes."""
    is_normalized, sizes = tables[0].is_normalized, tables[0].images.sizes
    size: Floats = np.full(2, np.nan) if sizes is None else sizes[image_index]
    if thumbnail is not None:
        size = np.array(thumbnail.image_size, float)
    elif np.isnan(size).any():
        corners = np.concatenate([table.boxes.reshape(-1, 2) for table in tables])
        extent = corners.max(axis=0, initial=1) * _EXTENT_SCALE
        size = np.array(_DEFAULT_ASPECT_RATIO) if is_normalized else extent
    scaled_size: Floats = np.maximum(np.rint(size * _VIEWPORT_SIZE / size.max()), 1)
    scale = scaled_size if is_normalized else scaled_size / size
    return _Viewport(scaled_size.astype(int).tolist(), scale)


def _describe_result(
    detector: DetectorView,
    object_rows: Ints,
    visible_object_rows: Ints,
    rows: Ints,
    viewport: _Viewport,
) -> dict[str, Any]:
    """Return the JSON data of one detector on one image, whose detections are `rows`."""
    errors, (ground_truth, detections, _) = detector.errors, detector.result.evidence
    rows = rows[np.argsort(-detections.score[rows], kind="stable")]
    scores, outcomes = detections.score[rows], errors.detections.outcome[rows]
    is_evaluated, is_true_positive = outcomes != IGNORED, outcomes == TRUE_POSITIVE
    curve = ScoreCurve(
        scores[is_evaluated],
        is_true_positive[is_evaluated].cumsum(),
        is_evaluated.cumsum()[is_evaluated],
        int(np.count_nonzero(errors.objects.outcome[object_rows] != IGNORED)),
    )

    # Detections beyond max_detections are ignored and have no IoU.
    is_within_limit = is_evaluated | ~np.isnan(errors.detections.overlap[rows])
    min_scores = errors.score_thresholds.values.take(detections.label[rows])
    is_low_score = is_within_limit & ~is_true_positive & (scores < min_scores)
    is_excess = is_low_score & (is_low_score.cumsum() > _MAX_LOW_SCORE_OVERLAYS)
    visible = np.flatnonzero(is_within_limit & ~is_excess)[:_MAX_OVERLAYS]
    is_omitted = is_within_limit.copy()
    is_omitted[visible] = False
    max_omitted_score = float(scores[is_omitted].max(initial=-np.inf))
    if len(visible_object_rows) < len(object_rows):
        max_omitted_score = np.inf

    matched_rows = errors.objects.partner[visible_object_rows]
    matched_scores = np.full(len(matched_rows), np.nan)
    matched_scores[matched_rows >= 0] = detections.score[matched_rows[matched_rows >= 0]]
    slider_scores = detector.slider_scores
    return {
        "operatingPoints": compute_operating_points(curve, slider_scores, include_rates=False),
        "detections": _encode_geometry(detections.gather_rows(rows[visible]), viewport),
        "detectionOutcomes": _encode_outcomes(
            errors.detections, rows[visible], scores[visible], slider_scores, ground_truth
        ),
        "objectOutcomes": _encode_outcomes(
            errors.objects, visible_object_rows, matched_scores, slider_scores, detections
        ),
        # From this slider index up, no box of the image is omitted.
        "minCompleteIndex": int(np.searchsorted(slider_scores, max_omitted_score, "right")),
    }


def _encode_outcomes(
    assignments: ErrorAssignments,
    rows: Ints,
    scores: Floats,
    slider_scores: Floats,
    matched_table: Table,
) -> list[Any]:
    """Return rows of outcome, error type, slider cutoff, score, IoU and matched class.

    The slider cutoff is the lowest slider index whose threshold excludes the score.
    """
    matched_class = assignments.partner[rows]
    is_matched = matched_class >= 0
    matched_class[is_matched] = matched_table.label[matched_class[is_matched]]
    cutoffs = np.searchsorted(slider_scores, np.nan_to_num(scores, nan=-np.inf), side="right")
    columns = [
        assignments.outcome[rows].tolist(),
        assignments.error[rows].tolist(),
        cutoffs.tolist(),
    ]
    columns += [round_values(scores, 3), round_values(assignments.overlap[rows], 2)]
    return list(zip(*columns, matched_class.tolist(), strict=True))


def _encode_geometry(table: Table, viewport: _Viewport) -> list[list[Any]]:
    """Return rows of class index and box corners, followed by an SVG path for shapes."""
    corners = viewport.transform_points(table.boxes.reshape(-1, 2)).reshape(-1, 4)
    rows: list[list[Any]] = np.column_stack([table.label, corners]).tolist()
    if table.shapes is not None:
        max_vertices = _MAX_IMAGE_VERTICES // max(len(table), 1)
        max_vertices = min(max(max_vertices, _MIN_SHAPE_VERTICES), _MAX_SHAPE_VERTICES)
        for index, row in enumerate(rows):
            row.append(_encode_path(table.shapes.outlines(index), viewport, max_vertices))
    return rows


def _encode_ignore_regions(
    ground_truth: GroundTruth, image_index: int, viewport: _Viewport
) -> list[str]:
    """Return the SVG path of each ignore region of an image."""
    if not (regions := ground_truth.ignore_regions):
        return []
    rows = np.flatnonzero(regions.image == image_index)[:_MAX_OVERLAYS]
    polygons = regions.take(rows).to_polygons()
    return [
        _encode_path(polygons.outlines(row), viewport, _MAX_SHAPE_VERTICES)
        for row in range(len(polygons))
    ]


def _encode_path(contours: Iterable[Floats], viewport: _Viewport, max_vertices: int) -> str:
    """Return an SVG path: zero-length strokes for keypoints, or else simplified polygons."""
    rings = list(map(viewport.transform_points, contours))
    if all(len(ring) <= 1 for ring in rings):
        return "".join(f"M{x} {y}h0" for ring in rings for x, y in ring.tolist())
    rings = [ring for ring in rings if len(ring) > 1]
    rings.sort(key=lambda ring: -np.ptp(ring, axis=0).sum())
    rings, tolerance = rings[: max_vertices // _MIN_SHAPE_VERTICES], 1.0
    while sum(map(len, rings)) > max_vertices:
        lines = [shapely.linestrings(ring) for ring in rings]
        lines = shapely.simplify(lines, tolerance, preserve_topology=False)
        rings = [shapely.get_coordinates(line).astype(int) for line in lines if not line.is_empty]
        tolerance *= _TOLERANCE_GROWTH_FACTOR
    moves = (np.diff(ring, axis=0, prepend=0).ravel().tolist() for ring in rings)
    return "".join(f"M{x} {y}l{' '.join(map(str, deltas))}z" for x, y, *deltas in moves)


def _format_image_name(name: str) -> str:
    """Reduce a path outside the dataset, which annotation tools record, to its base name."""
    parts = re.split(r"[\\/]", name)
    is_external = parts[0] in ("", "~") or parts[0].endswith(":") or ".." in parts
    return escape_control_characters(parts[-1] if is_external else name)
