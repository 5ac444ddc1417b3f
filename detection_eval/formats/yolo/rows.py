"""Parse YOLO rows: a class, then a box, polygon or pose, then an optional score and track id."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    find_run_offsets,
)
from detection_eval.data.catalogs import concatenate_factorized
from detection_eval.data.tables import GroundTruth
from detection_eval.exceptions import InputError, format_count
from detection_eval.formats.base import build_missing_score_error
from detection_eval.formats.common import arrow
from detection_eval.formats.common.annotation_builder import PolygonRings
from detection_eval.formats.common.text_parser import (
    SAMPLE_ROW_COUNT,
    RowLocations,
    TokenRows,
    are_inside_image,
    map_rows,
)
from detection_eval.geometry.boxes import BOX_FIELDS, convert_boxes
from detection_eval.geometry.keypoints import Keypoints
from detection_eval.geometry.polygons import Polygons

_FIELDS = ("class", "cx", "cy", "width", "height", "score")
_SAVE_CONF_HINT = "Save the predictions again with save_conf=True (--save-conf)"
# One duplicated detection can come from a detector. Files that repeat more come from a rerun.
_MIN_RERUN_ROW_COUNT = 2
# Without kpt_shape or visibility flags, the keypoints' positions distinguish poses from polygons.
_MIN_KEYPOINT_COUNT = 12  # Fewer points can lie near a box by chance.
_MAX_CENTER_OFFSET = 0.65  # In box sizes: the box, and a margin for limbs that extend past it.
_MIN_NEAR_RATIO = 0.8  # A detector misplaces some keypoints.
_MAX_VERTEX_SPACING = 0.05  # A traced polygon's first two vertices are closer than this.

type _Poses = tuple[Floats, Floats, Keypoints | None]
"""Boxes, scores and keypoints."""
type KeypointShape = tuple[int, int]
"""`kpt_shape`: the number of keypoints, and 2 or 3 values for each."""


class YoloRows(NamedTuple):
    """Parsed rows. Row `i` has `counts[i]` consecutive `values` after its class."""

    class_tokens: list[str]
    class_codes: Ints
    values: Floats
    counts: Ints
    locations: RowLocations

    @staticmethod
    def read(paths: Sequence[str], coordinate_order: str, *, with_scores: bool) -> YoloRows:
        fields = ("class", *BOX_FIELDS[coordinate_order], *(["score"] if with_scores else []))
        parts = map_rows(paths, _parse_rows, fields)
        return YoloRows(
            *concatenate_factorized([(part.class_tokens, part.class_codes) for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.counts for part in parts]),
            RowLocations.join([part.locations for part in parts]),
        )

    def to_matrix(self) -> Floats | None:
        """Return `values` with one matrix row per row, or None if the rows differ in length."""
        is_regular = len(self.counts) and self.counts.min() == self.counts.max()
        return self.values.reshape(len(self.counts), -1) if is_regular else None

    def parse_shapes(
        self, keypoint_shape: KeypointShape | None, geometry: str | None, *, with_scores: bool
    ) -> tuple[Floats, Floats, Polygons | None]:
        """Return the boxes, scores and polygons. The scores are undefined unless `with_scores`.

        A polygon's box is its bounding box. With `keypoint_shape`, the rows are poses, and their
        keypoints are skipped.
        """
        offsets = compute_offsets(self.counts)
        row_starts, last_values = offsets[:-1], self.values.take(offsets[1:] - 1)
        if keypoint_shape:
            trailing_counts = self.counts - 4 - math.prod(keypoint_shape)
            shape_lengths = np.full(len(row_starts), 4)
        else:
            trailing_counts = self._count_trailing_values(last_values, with_scores=with_scores)
            shape_lengths = self.counts - trailing_counts
        if with_scores and not trailing_counts.all():
            raise build_missing_score_error(
                self.locations(int(trailing_counts.argmin())), _SAVE_CONF_HINT
            )
        score = self.values.take(offsets[1:] - trailing_counts) if with_scores else last_values
        if with_scores and len(score) and score.max() > 1 and (score == np.round(score)).all():
            raise build_missing_score_error(
                self.locations(0), f"The last field looks like a track id. {_SAVE_CONF_HINT}"
            )
        boxes = np.column_stack([self.values.take(row_starts + column) for column in range(4)])
        if not (is_polygon := shape_lengths > 4).any():
            return boxes, score, None
        points = self.values.take(concatenate_ranges(row_starts, shape_lengths)).reshape(-1, 2)
        with np.errstate(all="ignore"):
            corners = convert_boxes(boxes[~is_polygon], "cxcywh", "xyxy")
            points[~is_polygon.repeat(shape_lengths // 2)] = corners.reshape(-1, 2)
            rings = PolygonRings(points, shape_lengths // 2)
            boxes[is_polygon] = convert_boxes(rings.compute_bounds()[is_polygon], "xyxy", "cxcywh")
        return boxes, score, rings.to_polygons(geometry, self.locations)

    def _count_trailing_values(self, last_values: Floats, *, with_scores: bool) -> Ints:
        """Count the values after each box or polygon, which itself has an even number of values."""
        is_odd: Bools = self.counts % 2 == 1
        is_integer: Bools = last_values == np.round(last_values)
        if with_scores:
            has_track_id: Bools = ~is_odd & (self.counts > 4) & is_integer & (last_values >= 1)
            return np.where(has_track_id, 2, is_odd)
        if (scored_rows := np.flatnonzero(is_odd & ~is_integer)).size:
            raise InputError(
                f"{self.locations(int(scored_rows[0]))}: the row ends in "
                f"{last_values[scored_rows[0]]:g}, which looks like a score. Ground truth comes "
                "first, and its rows are `class cx cy w h`"
            )
        return is_odd.astype(np.int64)

    def check_single_run(self, boxes: Floats, score: Floats) -> None:
        """Reject files that repeat one block of rows, as `yolo predict` leaves after a rerun."""
        file_offsets = find_run_offsets(self.locations.file)
        first_row = np.repeat(file_offsets[:-1], np.diff(file_offsets))
        rows = np.flatnonzero((score == score[first_row]) & (first_row != np.arange(len(score))))
        is_same_box = (boxes[rows] == boxes[first_row[rows]]).all(axis=1)
        rows = rows[is_same_box & (self.class_codes[rows] == self.class_codes[first_row[rows]])]
        files, indices = np.unique(
            np.searchsorted(file_offsets, rows, "right") - 1, return_index=True
        )
        periods = {}
        for file, repeat_start in zip(files.tolist(), rows[indices].tolist(), strict=True):
            start, stop = file_offsets[file : file + 2]
            period = repeat_start - start
            if (stop - start) % period == 0 and all(
                np.array_equal(column[repeat_start:stop], column[start : stop - period])
                for column in (self.class_codes, score, boxes)
            ):
                periods[repeat_start] = period
        if sum(periods.values()) >= _MIN_RERUN_ROW_COUNT:
            raise InputError(
                f"{self.locations(min(periods))}: from this line on, the file duplicates its "
                f"earlier rows ({format_count(len(periods), 'such file')} in all). A second run "
                "into the same directory appends to the first. Predict again into an empty "
                "directory, or remove the duplicate lines"
            )


def _parse_rows(rows: TokenRows) -> YoloRows:
    rows.require(_FIELDS[:5])
    number_pattern = f"^(?:{arrow.NUMBER_PATTERN})$"
    class_tokens, class_codes = arrow.factorize_texts(rows.get_column(0))
    counts = rows.width - 1
    # A class may be a name, and a name may hold spaces.
    is_name = np.array([not arrow.is_number(token) for token in class_tokens], bool)
    row_ends: Ints = rows.first + rows.width
    if (named_rows := np.flatnonzero(is_name[class_codes])).size:
        while named_rows.size:
            tokens = rows.tokens.take(arrow.from_numpy((row_ends - counts)[named_rows]))
            is_text = ~arrow.match_pattern(tokens, number_pattern)
            named_rows = named_rows[is_text & (counts[named_rows] > 4)]
            counts[named_rows] -= 1
        class_tokens, class_codes = arrow.factorize_texts(rows.get_leading_text(counts))
    offsets = compute_offsets(counts)

    def describe(index: int) -> str:
        row = int(np.searchsorted(offsets, index, "right")) - 1
        field = _FIELDS[1 + index - offsets[row]] if counts[row] <= 5 else "a value"
        return f"{rows.locations(row)}: {field}"

    value_tokens = rows.tokens.take(arrow.from_numpy(concatenate_ranges(row_ends - counts, counts)))
    values = arrow.parse_numbers(value_tokens, describe)
    return YoloRows(class_tokens, class_codes, values, counts, rows.locations)


def infer_keypoint_shape(rows: YoloRows, *, with_scores: bool) -> KeypointShape | None:
    """Return the keypoint shape if the values show poses. YOLO's default is a polygon."""
    if (matrix := rows.to_matrix()) is None or matrix.shape[1] < 4 + 3:  # A box and a keypoint.
        return None
    matrix = matrix[:SAMPLE_ROW_COUNT]
    has_track_id = (matrix[:, -1] == np.round(matrix[:, -1])).all() and matrix[:, -1].max() > 1
    for trailing_count in (1 + has_track_id, 0) if with_scores else (0,):
        values = matrix[:, 4 : matrix.shape[1] - trailing_count]
        if values.shape[1] > 1 and (values[:, -2:] == matrix[:, :2]).all():
            return None  # Closed polygons.
        for point_size in (3, 2):
            is_divisible = values.size and values.shape[1] % point_size == 0
            if is_divisible and _is_pose(
                matrix[:, :4], values.reshape(len(matrix), -1, point_size)
            ):
                return values.shape[1] // point_size, point_size
    return None


def _is_pose(boxes: Floats, points: Floats) -> bool:
    """Test whether `points` lie near `boxes`, which a polygon's first two vertices rarely bound."""
    if points.shape[2] == 3 and points.shape[1] > 1 and np.isin(points[..., 2], (0, 1, 2)).all():
        return True
    if points.shape[1:] == (2, 2) or points[..., 0].size < _MIN_KEYPOINT_COUNT:
        return False  # Four corners are a rotated box.
    xy = points[..., :2]
    with np.errstate(all="ignore"):
        is_near = np.abs(xy - boxes[:, None, :2]) <= _MAX_CENTER_OFFSET * boxes[:, None, 2:]
        is_polygon = np.median(np.abs(boxes[:, :2] - boxes[:, 2:])) < _MAX_VERTEX_SPACING
    is_visible = xy.any(axis=2)
    return (
        bool((is_near.all(axis=2) & is_visible).sum() >= _MIN_NEAR_RATIO * is_visible.sum())
        and are_inside_image(boxes, "cxcywh")
        and not is_polygon
    )


def parse_ground_truth_poses(rows: YoloRows, keypoint_shape: KeypointShape | None) -> _Poses:
    """Parse poses. Without `keypoint_shape`, visibility flags are detected from the values."""
    matrix = _to_pose_matrix(rows)
    points = matrix[:, 4:]
    has_flags = points.shape[1] % 3 == 0 and np.isin(points[:, 2::3], (0, 1, 2)).all()
    point_size = keypoint_shape[1] if keypoint_shape else 3 if has_flags else 2
    if points.shape[1] % point_size:
        raise InputError(
            f"{rows.locations(0)}: the {points.shape[1]} numbers after the box are not points of "
            f"{point_size} numbers. Correct the row, or `kpt_shape` in data.yaml"
        )
    return matrix[:, :4].copy(), matrix[:, 0], _build_keypoints(rows, points, point_size)


def parse_predicted_poses(rows: YoloRows, ground_truth: GroundTruth | None) -> _Poses:
    """Parse poses with the ground truth's keypoint count. The row length determines the rest."""
    matrix = _to_pose_matrix(rows)
    if not len(matrix):
        return matrix[:, :4], matrix[:, 0], None
    value_count = matrix.shape[1] - 4
    reference = ground_truth.shapes if ground_truth is not None and len(ground_truth) else None
    if isinstance(reference, Keypoints):
        keypoint_count = reference.point_count
    else:
        keypoint_count = (value_count - 1) // 3
    declared_shape = ground_truth.keypoint_shape if ground_truth is not None else None
    point_sizes = (2, 3) if declared_shape and declared_shape[1] == 2 else (3, 2)
    if (declared_shape and value_count == point_sizes[0] * keypoint_count) or (
        value_count in (2 * keypoint_count, 3 * keypoint_count) and keypoint_count > 2
    ):
        raise build_missing_score_error(rows.locations(0), _SAVE_CONF_HINT)
    # A track id may follow the score.
    candidates = [
        (point_size, trailing_count)
        for trailing_count in (1, 2)
        for point_size in point_sizes
        if point_size * keypoint_count + trailing_count == value_count
    ]
    if not candidates or not keypoint_count:
        raise InputError(
            f"{rows.locations(0)}: the {value_count} numbers after the box are not "
            f"{keypoint_count or 'any'} keypoints and a score. Predict the same keypoints as the "
            "ground truth has"
        )
    point_size, trailing_count = candidates[0]
    keypoints = _build_keypoints(rows, matrix[:, 4:-trailing_count], point_size)
    return matrix[:, :4].copy(), matrix[:, -trailing_count].copy(), keypoints


def _to_pose_matrix(rows: YoloRows) -> Floats:
    if not len(rows.counts):
        return np.zeros((0, 4))
    modal_count = np.bincount(rows.counts).argmax()
    if (invalid_rows := np.flatnonzero((rows.counts != modal_count) | (rows.counts < 6))).size:
        raise InputError(
            f"{rows.locations(int(invalid_rows[0]))}: the row has {rows.counts[invalid_rows[0]]} "
            "numbers after its class. Every row needs a box and the same keypoints; otherwise "
            "set geometry (--geometry) to box"
        )
    return rows.values.reshape(-1, modal_count)


def _build_keypoints(rows: YoloRows, values: Floats, point_size: int) -> Keypoints:
    points = values.reshape(len(values), values.shape[1] // point_size, point_size)
    if point_size == 2:
        # Without visibility flags, an unlabeled keypoint is stored at (0, 0) or outside the image.
        points = np.dstack([points, (points >= 0).all(axis=2) & points.any(axis=2)])
    lengths = np.full(len(points), 3 * points.shape[1])
    return Keypoints.from_triples(points.ravel(), lengths, rows.locations)
