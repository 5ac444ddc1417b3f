"""Decide which class each `category_id` of a COCO results list denotes.

A results list declares no categories. Against a YOLO dataset its ids are class indexes (YOLOv5),
indexes plus 1 (Ultralytics), or COCO's own ids (both, when they validate on COCO).
"""

from dataclasses import dataclass, replace

import numpy as np

from detection_eval._utils.arrays import Bools, Ints, compute_offsets, factorize, find_run_offsets
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.geometry.base import gather_groups
from detection_eval.geometry.boxes import compute_box_iou

from .catalogs import Classes, is_integer, normalize_name
from .tables import Detections, GroundTruth
from .units import align_units

_FROM_ZERO, _FROM_ONE = "the class index", "the class index plus 1"
_COCO, _LITERAL = "COCO's id, from 1 to 90", "the class name"
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
# Overlap selects a convention only if this many objects favor it, and this many times more than
# favor any other. A poor classifier scatters its errors, and so meets neither condition.
_MIN_VOTE_COUNT, _MIN_VOTE_RATIO = 5, 10
_VOTE_IOU = 0.5
# Bounds the memory of the vote to about 100 MB.
_MAX_PAIR_COUNT = 500_000

type Convention = dict[int, str]
"""Maps a category id to a class name."""


@dataclass(frozen=True)
class ResultClasses(Classes):
    """The categories of a results list, before they are joined to a ground truth.

    `names` are the records' `category_name`s, else their ids. `numbering` is the `names` option.
    """

    is_ultralytics: bool = False
    """Whether each `image_id` is the stem of a `file_name`, as current Ultralytics writes it."""


def resolve_category_ids(ground_truth: GroundTruth | None, detections: Detections) -> Detections:
    """Name the classes of a results list, or leave them as ids if no list of names applies.

    `ground_truth` must share its images with `detections`.
    """
    classes = detections.classes
    assert isinstance(classes, ResultClasses)
    ids = classes.ids or ()
    names, is_complete = dict(classes.numbering or ()), True
    if ground_truth is not None:
        dataset_names = dict(ground_truth.classes.numbering or ())
        # A YOLO dataset appends the index to a name that it repeats.
        if not names or (
            names.keys() == dataset_names.keys()
            and all(dataset_names[n] in (name, f"{name} ({n})") for n, name in names.items())
        ):
            names = dataset_names
        if not names and _has_unnamed_indices(ground_truth, classes):
            is_complete = False
            numbers = {*range(len(_COCO_IDS)), *ids, *(n - 1 for n in ids if n > 0)}
            names = {number: str(number) for number in sorted(numbers)}
    if not names or not ids:
        return replace(detections, classes=Classes.from_ids(ids))

    conventions = _list_conventions(names, is_complete=is_complete)
    candidates: dict[str, list[str]] = {}
    for description, convention in conventions.items():
        class_names = [normalize_name(convention[n]) for n in ids if n in convention]
        if len(class_names) == len(ids) and class_names not in candidates.values():
            candidates[description] = class_names
    if not candidates:
        raise _build_range_error(detections, conventions, names)
    selected = _select_convention(ground_truth, detections, classes, candidates)
    distinct, codes = factorize([*map(normalize_name, names.values()), *candidates[selected]])
    resolved = detections.remap_classes(
        Classes(tuple(distinct), is_declared=True), codes[len(names) :]
    )
    if selected == _FROM_ZERO and (classes.numbering or not is_complete):
        return resolved  # The ids are used as the user gave them.
    return resolved.add_warning(
        f"{detections.source}: category_id is read as {selected} in "
        f"{format_count(len(detections), 'detection')}, so {ids[0]} is "
        f"{format_value(candidates[selected][0])}."
    )


def _has_unnamed_indices(ground_truth: GroundTruth, classes: ResultClasses) -> bool:
    """Whether the ground truth is YOLO labels without a list of names."""
    is_yolo = ground_truth.box_format == "rel-cxcywh" or classes.is_ultralytics
    reference = ground_truth.classes
    return is_yolo and len(reference) > 0 and reference.is_numeric and reference.ids is None


def _list_conventions(names: dict[int, str], *, is_complete: bool) -> dict[str, Convention]:
    conventions = {_FROM_ZERO: names}
    if is_complete and list(names) != list(range(len(names))):
        return conventions  # Such a mapping declares the ids itself.
    conventions[_FROM_ONE] = {index + 1: name for index, name in names.items()}
    if len(names) == len(_COCO_IDS) or not is_complete:
        conventions[_COCO] = {n: names[index] for index, n in enumerate(_COCO_IDS)}
    if all(map(is_integer, names.values())):
        conventions[_LITERAL] = {int(name): name for name in names.values()}
    return conventions


def _select_convention(
    ground_truth: GroundTruth | None,
    detections: Detections,
    classes: ResultClasses,
    candidates: dict[str, list[str]],
) -> str:
    if len(candidates) == 1:
        return next(iter(candidates))
    votes = {} if ground_truth is None else _collect_votes(ground_truth, detections, candidates)
    if winner := _select_by_vote(votes):
        return winner
    if classes.is_ultralytics:
        # Every release that writes `file_name` counts from 1.
        if len(current := [key for key in (_FROM_ONE, _COCO) if key in candidates]) == 1:
            return current[0]
    elif classes.numbering and _FROM_ZERO in candidates:
        # `names` declares indices, which stand unless the boxes favor another convention.
        counts = {key: int(vote.sum()) for key, vote in votes.items()}
        if not counts or counts[_FROM_ZERO] == max(counts.values()):
            return _FROM_ZERO
    ids = classes.ids or ()
    columns = zip(*candidates.values(), strict=True)
    code = next(code for code, names in enumerate(columns) if len(set(names)) > 1)
    hypotheses = " or ".join(
        f"{format_value(names[code])} ({key})" for key, names in candidates.items()
    )
    has_class_list = ground_truth is not None and ground_truth.classes.numbering
    hint = ", and gt_names (--gt-names) to the dataset's own list" if has_class_list else ""
    raise InputError(
        f"{detections.locate_row(int((detections.label == code).argmax()))}: category_id "
        f"{ids[code]} could be {hypotheses}, and the boxes do not decide. Set names (--names) to a "
        f"YAML file that maps only the ids that occur to their classes, such as "
        f"`names: {{1: cat, 2: dog}}`{hint}"
    )


def _collect_votes(
    ground_truth: GroundTruth, detections: Detections, candidates: dict[str, list[str]]
) -> dict[str, Bools]:
    """Return, for each candidate, a mask of the sampled objects that it classifies correctly."""
    object_labels, detection_labels = _collect_label_pairs(ground_truth, detections)
    codes_by_name = {name: code for code, name in enumerate(ground_truth.classes.names)}
    return {
        key: np.array([codes_by_name.get(name, -1) for name in names])[detection_labels]
        == object_labels
        for key, names in candidates.items()
    }


def _select_by_vote(votes: dict[str, Bools]) -> str | None:
    """Return the candidate that classifies overwhelmingly more objects correctly, if any."""
    for key, first in votes.items():
        if all(
            int((first & ~second).sum())
            >= max(_MIN_VOTE_COUNT, _MIN_VOTE_RATIO * int((second & ~first).sum()))
            for second in votes.values()
            if second is not first
        ):
            return key
    return None


def _collect_label_pairs(ground_truth: GroundTruth, detections: Detections) -> tuple[Ints, Ints]:
    """Return the labels of sampled objects, and of the highest-scoring detection on each."""
    counts = np.bincount(detections.image, minlength=len(detections.images))
    step = int(counts[ground_truth.image].sum()) // _MAX_PAIR_COUNT + 1
    objects = replace(ground_truth, shapes=None).gather_rows(np.arange(0, len(ground_truth), step))
    objects, detections = align_units(objects, replace(detections, shapes=None))
    order = np.lexsort((-detections.score, detections.image))
    indices, pair_offsets = gather_groups(compute_offsets(counts), objects.image)
    object_rows, rows = np.arange(len(objects)).repeat(np.diff(pair_offsets)), order[indices]
    iou = compute_box_iou(objects.boxes[object_rows], detections.boxes[rows])
    pairs = np.flatnonzero(iou > _VOTE_IOU)
    best = pairs[find_run_offsets(object_rows[pairs])[:-1]]
    return objects.label[object_rows[best]], detections.label[rows[best]]


def _build_range_error(
    detections: Detections, conventions: dict[str, Convention], names: dict[int, str]
) -> InputError:
    ids = detections.classes.ids or ()
    closest = max(conventions.values(), key=lambda convention: len(convention.keys() & set(ids)))
    row = int(np.array([n not in closest for n in ids])[detections.label].argmax())
    return InputError(
        f"{detections.locate_row(row)}: category_id {ids[detections.label[row]]} has no name. The "
        f"ids run from {min(ids)} to {max(ids)}, and the class list has the indexes "
        f"{format_list(names, 3)}. Set names (--names) to the detector's class list"
    )
