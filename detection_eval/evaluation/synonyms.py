"""Reject input in which a detector has another name for a class of the ground truth.

Counts of disjoint images can be added, so a cluster calls the three steps of `check_synonyms`.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Ints
from detection_eval._utils.sorting import argsort_stable
from detection_eval.data.catalogs import Classes
from detection_eval.data.selection_record import Selection
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.data.units import align_units
from detection_eval.engine.candidates import GeometryPair, GroupedRows, find_candidate_pairs
from detection_eval.exceptions import InputError, format_value
from detection_eval.geometry.boxes import BoxGeometry

from .class_options import format_class_map

# Another class may cover a few objects by chance.
_MIN_OBJECT_COUNT = 10
_COVER_IOU = 0.5


class Coverage(NamedTuple):
    """How an unknown class covers the objects of a class. The keys are pairs of their codes."""

    object_counts: Counter[tuple[int, int]]
    score_sums: dict[tuple[int, int], float]
    """The sum of the highest score on each object."""

    @staticmethod
    def join(parts: Sequence[Coverage]) -> Coverage:
        score_sums = defaultdict[tuple[int, int], float](float)
        for part in parts:
            for pair, score_sum in part.score_sums.items():
                score_sums[pair] += score_sum
        return Coverage(sum((part.object_counts for part in parts), Counter()), score_sums)


def check_synonyms(
    ground_truth: GroundTruth,
    detectors: Sequence[Detections],
    known_names: Collection[str],
    class_mask: Bools,
) -> None:
    """Raise if an unknown class covers most objects of an undetected class of `class_mask`."""
    classes, object_counts = ground_truth.classes, count_regular_objects(ground_truth)
    for table in detectors:
        detection_counts = np.bincount(table.label, minlength=len(classes))
        is_undetected, is_unknown = find_synonym_candidates(
            classes, object_counts, detection_counts, known_names, ground_truth.selection
        )
        if (is_undetected & class_mask).any() and is_unknown.any():
            tables = align_units(ground_truth, table)
            coverage = compute_coverage(*tables, is_undetected & class_mask, is_unknown)
            reject_synonyms(ground_truth, table.source, object_counts, coverage)


def list_known_names(classes: Classes, selection: Selection) -> set[str]:
    """Return the names that the ground truth's own `classes` have after the class map."""
    class_map = dict(selection.class_map)
    return {class_map.get(name, name) for name in classes.names}


def count_regular_objects(ground_truth: GroundTruth) -> Ints:
    """Count each class's objects, except those that a detector is not expected to find."""
    labels = ground_truth.label[_find_regular_objects(ground_truth)]
    return np.bincount(labels, minlength=len(ground_truth.classes))


def _find_regular_objects(ground_truth: GroundTruth) -> Bools:
    is_regular = np.ones(len(ground_truth), bool)
    for flags in (ground_truth.crowd, ground_truth.difficult, ground_truth.unselected):
        if flags is not None:
            is_regular &= ~flags
    return is_regular


def find_synonym_candidates(
    classes: Classes,
    object_counts: Ints,
    detection_counts: Ints,
    known_names: Collection[str],
    selection: Selection,
) -> tuple[Bools, Bools]:
    """Return the masks of the undetected and of the unknown classes, unless mapped to itself."""
    accepted = {old for old, new in selection.class_map if old == new}
    is_checked = np.array([name not in accepted for name in classes.names], bool)
    is_unknown = np.array([name not in known_names for name in classes.names], bool)
    is_undetected = (object_counts >= _MIN_OBJECT_COUNT) & (detection_counts == 0)
    return is_checked & is_undetected, is_checked & is_unknown & (detection_counts > 0)


def compute_coverage(
    ground_truth: GroundTruth, detections: Detections, is_undetected: Bools, is_unknown: Bools
) -> Coverage:
    """Find which unknown classes overlap the objects of undetected classes, in aligned tables."""
    is_candidate = is_undetected.take(ground_truth.label) & _find_regular_objects(ground_truth)
    objects = _group_by_image(ground_truth, is_candidate)
    detected = _group_by_image(detections, is_unknown.take(detections.label))
    if not len(objects.rows) or not len(detected.rows):
        return Coverage(Counter(), {})
    geometry = GeometryPair(
        BoxGeometry(ground_truth.coordinates, ground_truth.box_format),
        BoxGeometry(detections.coordinates, detections.box_format),
        detections.image,
        ground_truth.images,
    )
    pairs = find_candidate_pairs(geometry, detected, objects, _COVER_IOU)
    order = np.argsort(-detections.score.take(detected.rows.take(pairs.detection)))
    rows = detected.rows.take(pairs.detection.take(order))
    object_rows, class_count = objects.rows.take(pairs.object.take(order)), len(is_unknown)
    labels = detections.label.take(rows)
    best = np.unique(object_rows.astype(np.int64) * class_count + labels, return_index=True)[1]
    object_labels = ground_truth.label.take(object_rows[best]).astype(np.int64)
    pair_ids, indices, counts = np.unique(
        object_labels * class_count + labels[best], return_inverse=True, return_counts=True
    )
    score_sums = np.bincount(indices, detections.score.take(rows[best]))
    keys = [divmod(pair_id, class_count) for pair_id in pair_ids.tolist()]
    return Coverage(
        Counter(dict(zip(keys, counts.tolist(), strict=True))),
        dict(zip(keys, score_sums.tolist(), strict=True)),
    )


def _group_by_image(table: Table, mask: Bools) -> GroupedRows:
    rows = np.flatnonzero(mask)
    rows = rows.take(argsort_stable(table.image.take(rows)))
    return GroupedRows(rows, table.image.take(rows))


def reject_synonyms(
    ground_truth: GroundTruth, source: str, object_counts: Ints, coverage: Coverage
) -> None:
    """Raise with the class map for every class whose objects are mostly covered by another."""
    names, counts = ground_truth.classes.names, coverage.object_counts
    covering = [pair for pair, count in counts.items() if 2 * count > object_counts[pair[0]]]
    # At a low score threshold several classes cover an object, and the most confident one wins.
    synonyms = sorted(dict(sorted(covering, key=coverage.score_sums.__getitem__)).items())
    if not synonyms:
        return
    usage = Counter(unknown for _, unknown in synonyms)
    earlier, renames = dict(ground_truth.selection.class_map), {}
    for code, unknown in synonyms:
        # Classes are merged into a coarser class of the detector, and into a name the user chose.
        if usage[unknown] > 1 or names[unknown] in earlier.values():
            renames[names[code]] = names[unknown]
        else:
            renames[names[unknown]] = names[code]
    # The printed map replaces the user's, so it includes that one, with its targets renamed.
    class_map = renames | {old: renames.get(new, new) for old, new in earlier.items()}
    details = "; ".join(
        f"{format_value(names[unknown])} covers {counts[code, unknown]:,} of the "
        f"{object_counts[code]:,} objects of {format_value(names[code])}"
        for code, unknown in synonyms
    )
    example = names[synonyms[0][1]]
    raise InputError(
        f"{source} seems to have other names for classes that it never detects: {details}. "
        f"Rename them with class_map (--class-map {shlex.quote(format_class_map(class_map))}), "
        "or score the classes as they are by mapping each name to itself, as in "
        f"{format_class_map({example: example})}"
    )
