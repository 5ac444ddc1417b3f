"""Distinguish misread input from a poor detector, by testing hypotheses on a sample of images.

A hypothesis is reported only if it fits far better than the input as read. A poor detector fits
no hypothesis, so it gets no warning.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints, find_run_offsets
from detection_eval._utils.sorting import (
    argsort_descending,
    argsort_stable,
    compute_indices_within_groups,
)
from detection_eval.data.catalogs import Classes
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.engine.candidates import (
    CandidatePairs,
    GeometryPair,
    GroupedRows,
    find_candidate_pairs,
)
from detection_eval.exceptions import InputError, format_value
from detection_eval.geometry.boxes import (
    BOX_FIELDS,
    BoxGeometry,
    convert_boxes,
    get_coordinate_order,
)

# Enough to separate the hypotheses, and negligible next to the evaluation itself.
SAMPLE_OBJECT_COUNT = 300
# Misread input seldom reaches this mAP, so a higher one is not diagnosed.
_MAX_DIAGNOSED_MAP = 0.4
# Large boxes in the wrong format often still reach IoU 0.5, but seldom 0.75.
_IOU_THRESHOLDS = np.array([0.5, 0.75])
# At each threshold: the recall above which the boxes are taken to be read correctly, and the
# number of matches beyond twice the current number that rules out chance.
_PLAUSIBLE_RECALLS, _MIN_MATCH_GAINS = np.array([0.5, 0.2]), np.array([4, 10])
_MIN_MATCH_COUNT = int(_MIN_MATCH_GAINS[0])
# A hypothesis that explains fewer of the matchable objects than this is no explanation.
_MIN_HYPOTHESIS_RECALL = 0.25
# Hypotheses within this ratio of the best match count are tied, and the likeliest is reported.
_TIE_RATIO = 0.93
# Corner coordinates are seldom inverted, whereas xywh read as xyxy often is.
_MIN_ORDERED_RATIO = 0.95
# A poor classifier scatters its errors. An index offset explains most matched pairs, and several
# times as many as agree without it.
_MIN_OFFSET_RATIO, _MIN_OFFSET_GAIN = 0.7, 4
# Two classes are swapped only if the pair is frequent and accounts for most uses of both.
_MIN_SWAP_COUNT, _MIN_SWAP_RATIO = 6, 0.8
_MAX_EXAMPLES = 3
_SWAP_AXES = [1, 0, 3, 2]


class Cause(NamedTuple):
    """A likely reason that the detections do not match the ground truth."""

    kind: str
    """`layout`, `axes`, `scale` or `classes`: the suffix of the finding's name in `check`."""
    message: str
    is_error: bool = False
    """Whether it contradicts a box format that was assumed, not declared."""


class _Hypothesis(NamedTuple):
    """Another interpretation of the coordinates, with the xyxy boxes that it implies."""

    category: str
    problem: str
    hint: str
    object_boxes: Floats
    detection_boxes: Floats
    is_error: bool = False


def diagnose_low_ap(
    ground_truth: GroundTruth,
    detections: Detections,
    mean_ap: float | None,
    sampled_images: Bools | None = None,
) -> list[str]:
    """Return warnings that explain a low mAP of two aligned tables at their lowest IoU threshold.

    A caller that selected `sampled_images` with `sample_images` need pass only their rows.
    """
    if mean_ap is None or mean_ap >= _MAX_DIAGNOSED_MAP:
        return []
    causes = find_causes(ground_truth, detections, SAMPLE_OBJECT_COUNT, sampled_images)
    for cause in causes:
        if cause.is_error:
            raise InputError(cause.message)
    return [cause.message for cause in causes]


def find_causes(
    ground_truth: GroundTruth,
    detections: Detections,
    object_count: int,
    sampled_images: Bools | None = None,
) -> list[Cause]:
    """Find the causes of a mismatch of two aligned tables, from about `object_count` objects."""
    if min(len(ground_truth), len(detections)) < _MIN_MATCH_COUNT:
        return []
    sample = _Sample(ground_truth, detections, object_count, sampled_images)
    if sample.matchable_count < _MIN_MATCH_COUNT:
        return []
    pairs = sample.find_best_pairs(sample.object_boxes, sample.detection_boxes)
    current_counts = _count_matches(pairs)
    if (current_counts >= _PLAUSIBLE_RECALLS * sample.matchable_count).all():
        return _find_class_causes(sample, pairs)

    min_counts = np.maximum(
        2 * current_counts + _MIN_MATCH_GAINS, _MIN_HYPOTHESIS_RECALL * sample.matchable_count
    )
    fits = []
    for hypothesis in _generate_hypotheses(sample):
        other_pairs = sample.find_best_pairs(hypothesis.object_boxes, hypothesis.detection_boxes)
        if ((counts := _count_matches(other_pairs)) >= min_counts).any():
            fits.append((counts, other_pairs, hypothesis))
    if not fits:
        return _find_class_causes(sample, pairs)

    min_total = _TIE_RATIO * max(counts.sum() for counts, _, _ in fits)
    counts, pairs, hypothesis = next(fit for fit in fits if fit[0].sum() >= min_total)
    index = (counts >= min_counts).argmax()
    message = (
        f"{hypothesis.problem}. Read that way they match {counts[index]} of "
        f"{len(sample.ground_truth)} sampled objects at IoU {_IOU_THRESHOLDS[index]}, against "
        f"{current_counts[index]} now. {hypothesis.hint}"
    )
    cause = Cause(hypothesis.category, message, hypothesis.is_error)
    return [cause, *_find_class_causes(sample, pairs)]


def sample_images(object_counts: Ints, detected_images: Ints, max_objects: int) -> Bools:
    """Return a mask of evenly spaced images that have detections and about `max_objects` objects.

    `object_counts` has shape (image_count,), and `detected_images` holds image indices.
    """
    has_detections = np.zeros(len(object_counts), bool)
    has_detections[detected_images] = True
    eligible = np.flatnonzero(has_detections & (object_counts > 0))
    is_sampled = np.zeros(len(object_counts), bool)
    is_sampled[eligible[:: object_counts[eligible].sum() // max_objects + 1]] = True
    return is_sampled


class _Sample:
    """Evenly spaced images, each with as many top-scoring detections as it has objects."""

    def __init__(
        self,
        ground_truth: GroundTruth,
        detections: Detections,
        max_objects: int,
        is_sampled: Bools | None,
    ) -> None:
        object_counts = np.bincount(ground_truth.image, minlength=len(ground_truth.images))
        if is_sampled is None:
            is_sampled = sample_images(object_counts, detections.image, max_objects)

        rows = np.flatnonzero(is_sampled.take(detections.image))
        rows = rows[argsort_descending(detections.image[rows], detections.score[rows])]
        images = detections.image[rows]
        ranks = compute_indices_within_groups(find_run_offsets(images))
        self.detections = replace(detections, shapes=None).gather_rows(
            rows[ranks < object_counts[images]]
        )

        rows = np.flatnonzero(is_sampled.take(ground_truth.image))
        rows = rows[:: len(rows) // (2 * max_objects) + 1]  # One image may exceed `max_objects`.
        rows = rows[argsort_stable(ground_truth.image[rows])]
        self.ground_truth = replace(ground_truth, shapes=None).gather_rows(rows)

        self.object_boxes, self.detection_boxes = self.ground_truth.boxes, self.detections.boxes
        detection_counts = np.bincount(self.detections.image, minlength=len(object_counts))
        images = self.ground_truth.image
        # The expected number of sampled objects that a perfect detector would match.
        self.matchable_count = float((detection_counts[images] / object_counts[images]).sum())

    def find_best_pairs(self, object_boxes: Floats, detection_boxes: Floats) -> CandidatePairs:
        """Pair each object with the detection, of any class, that overlaps it most."""
        ground_truth, detections = self.ground_truth, self.detections
        geometries = BoxGeometry(object_boxes), BoxGeometry(detection_boxes)
        pairs = find_candidate_pairs(
            GeometryPair(*geometries, detections.image, ground_truth.images),
            GroupedRows(np.arange(len(detections)), detections.image),
            GroupedRows(np.arange(len(ground_truth)), ground_truth.image),
            float(_IOU_THRESHOLDS[0]),
        )
        pairs = pairs.take(argsort_descending(pairs.object, pairs.overlap))
        return pairs.take(find_run_offsets(pairs.object)[:-1])

    def estimate_scale(self, object_boxes: Floats) -> Floats:
        """Estimate the x and y ratios of the detections' coordinates to those of `object_boxes`."""
        detected_images, detection_means = _average_corners(self.detections, self.detection_boxes)
        images, object_means = _average_corners(self.ground_truth, object_boxes)
        ratios: Floats = detection_means[np.searchsorted(detected_images, images)] / object_means
        scale: Floats = np.median(ratios, axis=0)
        return scale


def _average_corners(table: Table, boxes: Floats) -> tuple[Ints, Floats]:
    """Return the table's sorted images, and the mean (xmax, ymax) of each, shape (n, 2)."""
    offsets = find_run_offsets(table.image)
    means: Floats = np.add.reduceat(boxes[:, 2:], offsets[:-1]) / np.diff(offsets)[:, None]
    return table.image[offsets[:-1]], np.maximum(means, 1e-9)


def _count_matches(pairs: CandidatePairs) -> Ints:
    """Count the pairs that reach each of `_IOU_THRESHOLDS`."""
    counts: Ints = (pairs.overlap >= _IOU_THRESHOLDS[:, None]).sum(axis=1)
    return counts


def _generate_hypotheses(sample: _Sample) -> Iterator[_Hypothesis]:
    """Yield the hypotheses in order of likelihood."""
    yield from _generate_format_hypotheses(sample)
    ground_truth, object_boxes = sample.ground_truth, sample.object_boxes
    prefix = f"{sample.detections.source}: the boxes seem to"

    def create(category: str, problem: str, hint: str, objects: Floats) -> _Hypothesis:
        return _Hypothesis(category, f"{prefix} {problem}", hint, objects, sample.detection_boxes)

    swapped = create("axes", "have x and y swapped", "Write x before y.", object_boxes)
    yield swapped._replace(detection_boxes=sample.detection_boxes[:, _SWAP_AXES])
    reordered = create("axes", "be xmin xmax ymin ymax", "Write xmin ymin xmax ymax.", object_boxes)
    yield reordered._replace(detection_boxes=sample.detections.coordinates[:, [0, 2, 1, 3]])

    scale_hint = "Scale them to the pixels of the original images."
    scale = sample.estimate_scale(object_boxes)
    problem = f"be scaled by about {scale[0]:.3g} in x and {scale[1]:.3g} in y"
    yield create("scale", problem, scale_hint, object_boxes * np.tile(scale, 2))

    if ground_truth.is_normalized or ground_truth.images.sizes is None:
        return
    sizes: Floats = np.tile(ground_truth.images.sizes.take(ground_truth.image, axis=0), 2)  # (n, 4)
    if not (sizes > 0).all():
        return
    normalized: Floats = object_boxes / sizes
    yield swapped._replace(object_boxes=normalized[:, _SWAP_AXES] * sizes)
    flipped: Floats = normalized[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1]
    problem = "measure y from the bottom of the image"
    yield create("axes", problem, "Measure it from the top.", flipped * sizes)

    max_sizes: Floats = sizes.max(axis=1, keepdims=True)
    padding: Floats = (max_sizes - sizes) / 2
    boxes_by_transform = {
        "stretched to a square": normalized,
        "resized to a longer side": object_boxes / max_sizes,
        "letterboxed in a square": (object_boxes + padding) / max_sizes,
    }
    for transform, boxes in boxes_by_transform.items():
        input_size = sample.estimate_scale(boxes).mean()
        problem = f"belong to images {transform} of about {input_size:.0f}"
        yield create("scale", problem, scale_hint, boxes * input_size)


def _generate_format_hypotheses(sample: _Sample) -> Iterator[_Hypothesis]:
    """Yield the other box formats of both tables, those of an assumed format first."""
    ground_truth, detections = sample.ground_truth, sample.detections
    for table in sorted((detections, ground_truth), key=lambda table: not table.box_format_assumed):
        is_ground_truth = table is ground_truth
        keyword = "gt_box_format" if is_ground_truth else "box_format"
        option = "--" + keyword.replace("_", "-")
        current = get_coordinate_order(table.box_format)
        for order in _list_other_orders(table, detections if is_ground_truth else ground_truth):
            hint = f"Set {keyword}={order!r} ({option} {order}), or "
            if table.box_format_assumed:
                hint += f"{keyword}={current!r} ({option} {current}) to evaluate them as they are"
            else:
                hint += f"rel-{order} for normalized coordinates, or convert the boxes."
            boxes = convert_boxes(table.coordinates, order, "xyxy")
            yield _Hypothesis(
                "layout",
                f"{table.source}: the boxes look like {order}, not {current}",
                hint,
                boxes if is_ground_truth else sample.object_boxes,
                sample.detection_boxes if is_ground_truth else boxes,
                table.box_format_assumed,
            )


def _list_other_orders(table: Table, other: Table) -> list[str]:
    """List the coordinate orders that `table` may have instead of its current one.

    Misreading both tables in the same way also fits, so one of two such hypotheses is excluded.
    """
    current = get_coordinate_order(table.box_format)
    excluded = {current}
    if not _may_be_xyxy(table.coordinates):
        excluded.add("xyxy")
    elif current == "xyxy" and _may_be_xyxy(other.coordinates):
        excluded.add(get_coordinate_order(other.box_format))
    return [order for order in BOX_FIELDS if order not in excluded]


def _may_be_xyxy(coordinates: Floats) -> bool:
    is_ordered = (coordinates[:, 2:] >= coordinates[:, :2]).all(axis=1)
    return bool(np.mean(is_ordered) > _MIN_ORDERED_RATIO)


def _find_class_causes(sample: _Sample, pairs: CandidatePairs) -> list[Cause]:
    """Find an index offset or swapped classes among the overlapping pairs."""
    classes, source = sample.ground_truth.classes, sample.detections.source
    predicted = sample.detections.label[pairs.detection]
    actual = sample.ground_truth.label[pairs.object]
    if len(predicted) < _MIN_HYPOTHESIS_RECALL * sample.matchable_count:
        return []

    def format_examples(class_pairs: Ints) -> str:
        return ", ".join(
            f"{format_value(classes.names[a])} is predicted for {format_value(classes.names[b])}"
            for a, b in class_pairs[:_MAX_EXAMPLES]
        )

    pair_ids: Ints = predicted.astype(np.int64) * len(classes) + actual
    pair_ids, counts = np.unique(pair_ids, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    class_pairs: Ints = np.column_stack(np.divmod(pair_ids[order], len(classes)))  # (n, 2)
    counts = counts[order]
    offsets: Ints = np.subtract(*_get_class_numbers(classes)[class_pairs.T])
    unique_offsets, offset_indices = np.unique(offsets, return_inverse=True)
    votes = np.bincount(offset_indices, counts).astype(int)
    offset, correct_count = unique_offsets[votes.argmax()], int((predicted == actual).sum())
    min_votes = max(
        _MIN_OFFSET_GAIN * correct_count + _MIN_MATCH_COUNT, _MIN_OFFSET_RATIO * len(predicted)
    )
    # A classifier that predicts one class for everything gives each offset a single class pair.
    if votes.max() >= min_votes and (offsets == offset).sum() > 1:
        message = (
            f"{source}: the class numbers seem to be {abs(offset)} too "
            f"{'high' if offset > 0 else 'low'} ({format_examples(class_pairs[offsets == offset])})"
            f". That offset fits {votes.max()} of {len(predicted)} sampled objects, against "
            f"{correct_count} now. Check for a background class or 1-based indices, and set names "
            "(--names) to the detector's class list."
        )
        return [Cause("classes", message)]

    class_counts: Ints = np.maximum(
        np.bincount(predicted)[class_pairs[:, 0]], np.bincount(actual)[class_pairs[:, 1]]
    )
    is_frequent = counts >= np.maximum(_MIN_SWAP_COUNT, _MIN_SWAP_RATIO * class_counts)
    if not len(swapped := class_pairs[(offsets != 0) & is_frequent]):
        return []
    message = (
        f"{source}: some classes seem to be mixed up, since nearly always "
        f"{format_examples(swapped)}. Check that both inputs use the same class names, and that "
        "names (--names) is in the detector's order."
    )
    return [Cause("classes", message)]


def _get_class_numbers(classes: Classes) -> Ints:
    """Return the number that a detector would write for each class. Ids beyond int32 are hashes."""
    numbers = list(map(int, classes.names)) if classes.is_numeric else classes.ids
    if numbers is None or max(map(abs, numbers)) > np.iinfo(np.int32).max:
        return np.arange(len(classes))
    return np.array(numbers)
