"""Stage 3: collect the AP and the counts of every class, IoU threshold and size range."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from detection_eval._utils.arrays import Array, Floats, Ints, freeze_arrays
from detection_eval._utils.threads import map_threads
from detection_eval.protocol.definition import Protocol

from .average_precision import Curves, integrate_curves
from .bitmasks import ALL_SIZES, BitLayout
from .ranking import Ranking

REPORTED_SCHEMES = ("approximated", "11-point", "all-point")

# With fewer matched pairs, starting threads takes longer than the computation.
MIN_PARALLEL_PAIRS = 20_000


@dataclass(frozen=True, eq=False)
class Scores:
    """Per-class results. The class is the last axis, so separate classes can be concatenated.

    Attributes
    ----------
    ap : ndarray of shape (range_count, threshold_count, class_count)
        AP in the protocol's scheme, or NaN for a class without objects.
    schemes : mapping of str to ndarray of shape (threshold_count, class_count)
        AP in each of `REPORTED_SCHEMES`, in the size range `all`.
    objects : ndarray of shape (range_count, class_count)
        The number of objects that count toward recall.
    true_positives, false_positives : ndarray of shape (range_count, threshold_count, class_count)
        The final counts.
    capped_true_positives : ndarray of shape (len(max_detections), threshold_count, class_count)
        The true positives within each value of `max_detections`, in the size range `all`.
    """

    ap: Floats
    schemes: Mapping[str, Floats]
    objects: Ints
    true_positives: Ints
    false_positives: Ints
    capped_true_positives: Ints

    def __post_init__(self) -> None:
        freeze_arrays(self)


def compute_scores(ranking: Ranking, bit_layout: BitLayout) -> Scores:
    """Integrate the precision-recall curves of every size range."""
    protocol = bit_layout.protocol
    schemes = {}

    def score_range(size_range: int) -> tuple[Floats, Ints, Ints]:
        curves, false_positives = ranking.compute_curves(bit_layout, size_range)
        if size_range == ALL_SIZES:
            for name in REPORTED_SCHEMES:
                schemes[name] = integrate_curves(curves, name, protocol.grid)
            if protocol.scheme in REPORTED_SCHEMES:
                return schemes[str(protocol.scheme)], curves.lengths, false_positives
        ap = integrate_curves(curves, protocol.scheme, protocol.grid)
        return ap, curves.lengths, false_positives

    map_ranges = map_threads if len(ranking.true_positive) > MIN_PARALLEL_PAIRS else map
    results = map_ranges(score_range, range(bit_layout.range_count))
    ap, true_positives, false_positives = map(np.array, zip(*results, strict=True))
    capped = np.empty((len(protocol.max_detections), *ap.shape[1:]), np.int64)
    for index, max_detections in enumerate(protocol.max_detections[:-1]):
        capped[index] = ranking.count_true_positives_within(bit_layout, max_detections)
    capped[-1:] = true_positives[ALL_SIZES]  # Matching has already applied the largest value.
    return Scores(ap, schemes, ranking.objects, true_positives, false_positives, capped)


def fill_empty_classes(
    values: Floats, object_counts: Array, false_positives: Ints, empty_classes: str
) -> Floats:
    """Replace the NaN of classes without objects by 0, where `Protocol.empty_classes` says so.

    `values` and `false_positives` have shape (threshold_count, class_count), and `object_counts`
    has shape (class_count,). If no class has objects, all values stay NaN.
    """
    if empty_classes == "skip" or not object_counts.any():
        return values
    is_zero = True if empty_classes == "zero" else false_positives > 0
    return np.where(np.isnan(values) & is_zero, 0.0, values)


def compute_ap(curves: Curves, false_positives: Ints, protocol: Protocol) -> Floats:
    """Compute AP in shape (threshold_count, class_count), as `Result.ap_by_threshold` does."""
    ap = integrate_curves(curves, protocol.scheme, protocol.grid)
    return fill_empty_classes(ap, curves.objects, false_positives, protocol.empty_classes)
