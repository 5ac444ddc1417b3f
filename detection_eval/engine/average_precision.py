"""Integrate precision-recall curves into average precision (AP), in each interpolation scheme."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from detection_eval._utils.arrays import (
    Array,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    divide_or_nan,
    find_run_offsets,
    get_group_indices,
)
from detection_eval._utils.validation import to_float_array
from detection_eval.exceptions import InputError
from detection_eval.protocol.fields import Scheme, parse_scheme

_TRAPEZOID_POINT_COUNT = 101  # As in Ultralytics.


@dataclass(frozen=True, eq=False)
class Curves:
    """Concatenated precision-recall curves, each with one point per true positive.

    Recall increases only at a true positive, and precision only decreases until the next one.
    These points therefore determine AP in every scheme.
    """

    precision: Floats
    offsets: Ints
    """The offset of each curve, by threshold and then by class, followed by the point count."""
    objects: Array
    """Shape (class_count,): the number of objects that count toward recall."""
    last_precision: Floats
    """Shape (threshold_count, class_count): the precision after the last detection."""

    @cached_property
    def lengths(self) -> Ints:
        """The number of points, of shape (threshold_count, class_count)."""
        return np.diff(self.offsets).reshape(self.last_precision.shape)

    def sum_precision(self) -> Floats:
        """Sum each curve's precision, weighted by the increase in true positives."""
        sums = np.zeros(self.lengths.size)
        nonempty = np.flatnonzero(self.lengths)
        sums[nonempty] = np.add.reduceat(self.precision, self.offsets[nonempty])
        return sums.reshape(self.lengths.shape)

    def compute_steps(self, points: Ints) -> Array:
        """Compute the increase in true positives at each of `points` since the previous one."""
        return np.diff(points, prepend=-1)

    def count_points_below(self, recalls: Floats, objects: Array) -> Ints:
        """Count the points below each recall, in shape (len(objects), recall_count)."""
        object_counts = np.maximum(objects, 1)[:, None]
        true_positives = np.ceil(recalls * object_counts)
        # The product can round either way, so it is corrected against the recall quotient.
        true_positives -= (true_positives - 1) / object_counts >= recalls
        true_positives += true_positives / object_counts < recalls
        counts: Ints = np.maximum(true_positives, 1).astype(np.int64) - 1
        return counts


@dataclass(frozen=True, eq=False)
class _ExplicitCurve(Curves):
    """One curve with explicit recall values, in steps of any size."""

    recall: Floats

    def sum_precision(self) -> Floats:
        return np.full((1, 1), self.precision @ np.diff(self.recall, prepend=0))

    def compute_steps(self, points: Ints) -> Array:
        return np.diff(self.recall[points], prepend=0)

    def count_points_below(self, recalls: Floats, objects: Array) -> Ints:
        return np.searchsorted(self.recall, recalls)[None]


def compute_recall_points(scheme: Scheme, grid: str = "multiplied") -> Floats:
    """Compute the recalls at which a grid scheme samples the interpolated precision."""
    if not isinstance(scheme, str):
        return np.array(scheme)
    is_trapezoid = scheme.startswith("trapezoid")
    count = _TRAPEZOID_POINT_COUNT if is_trapezoid else int(scheme.removesuffix("-point"))
    return np.linspace(0, 1, count) if grid == "multiplied" else np.arange(count) / (count - 1)


def integrate_curves(curves: Curves, scheme: Scheme, grid: str = "multiplied") -> Floats:
    """Compute AP in shape (threshold_count, class_count), with NaN for a class without objects."""
    if scheme == "approximated":
        return divide_or_nan(curves.sum_precision(), curves.objects)
    if scheme == "all-point":
        return divide_or_nan(_sum_at_peaks(curves), curves.objects)
    recalls = compute_recall_points(scheme, grid)
    if scheme in ("trapezoid", "trapezoid-ramp"):
        ap = _integrate_trapezoids(curves, recalls, has_ramp=scheme == "trapezoid-ramp")
    else:
        ap = _sum_on_grid(curves, recalls, np.ones(len(recalls))) / len(recalls)
    return np.where(curves.objects > 0, ap, np.nan)


def _sum_envelope(curves: Curves, precision: Floats, curve_indices: Ints, weights: Array) -> Floats:
    """Compute each curve's weighted sum of the maximum precision at or after each point."""
    # Complex numbers compare by their real part first, so the maximum restarts with each curve.
    envelope = np.empty(len(curve_indices), complex)
    envelope.real, envelope.imag = -curve_indices[::-1], precision[::-1]
    np.maximum.accumulate(envelope, out=envelope)
    sums = np.zeros(curves.lengths.size)
    starts = find_run_offsets(curve_indices)[:-1]
    sums[curve_indices.take(starts)] = np.add.reduceat(envelope.imag[::-1] * weights, starts)
    return sums.reshape(curves.lengths.shape)


def _sum_at_peaks(curves: Curves) -> Floats:
    """Sum the envelope from the local maxima of precision, between which it is constant."""
    precision = curves.precision
    is_peak = np.ones(len(precision), bool)
    is_peak[:-1] = precision[:-1] > precision[1:]
    is_peak[curves.offsets[1:][curves.lengths.ravel() > 0] - 1] = True
    peaks = np.flatnonzero(is_peak)
    curve_indices = get_group_indices(np.searchsorted(peaks, curves.offsets))
    return _sum_envelope(curves, precision.take(peaks), curve_indices, curves.compute_steps(peaks))


def _sum_on_grid(curves: Curves, recalls: Floats, weights: Floats) -> Floats:
    """Compute the weighted sum, over `recalls`, of the maximum precision at or above each."""
    # Recalls that map to the same point form one sample. Each curve also has one at its start.
    # Samples depend only on the object count, which repeats among many classes or slices.
    class_count = len(curves.objects)
    objects, count_indices = np.unique(curves.objects, return_inverse=True)
    points = curves.count_points_below(recalls, objects)
    points = np.column_stack([np.zeros(len(objects), np.int64), points])
    is_sample = np.ones(points.shape, bool)
    is_sample[:, 1:] = points[:, 1:] != points[:, :-1]
    distinct_samples = np.flatnonzero(is_sample)
    sample_weights = np.add.reduceat(np.tile(np.append(0, weights), len(objects)), distinct_samples)
    distinct_offsets = compute_offsets(np.count_nonzero(is_sample, axis=1))
    sample_counts: Ints = np.diff(distinct_offsets).take(count_indices)
    samples = concatenate_ranges(distinct_offsets.take(count_indices), sample_counts)
    labels = get_group_indices(compute_offsets(sample_counts))
    points = points.take(distinct_samples).take(samples)
    sample_weights = sample_weights.take(samples)

    reached = np.flatnonzero(points < curves.lengths.take(labels, axis=1))  # (thresholds, samples)
    threshold_indices = reached // max(len(samples), 1)
    sample_indices = reached - threshold_indices * len(samples)
    curve_indices = threshold_indices * class_count + labels.take(sample_indices)
    # The maximum precision from each sample to the next. Non-negative floats have the order of
    # their bit patterns, and integers compare faster.
    starts = curves.offsets.take(curve_indices) + points.take(sample_indices)
    maxima = np.maximum.reduceat(curves.precision.view(np.int64), starts).view(np.float64)
    return _sum_envelope(curves, maxima, curve_indices, sample_weights.take(sample_indices))


def _integrate_trapezoids(curves: Curves, recalls: Floats, *, has_ramp: bool) -> Floats:
    """Apply Ultralytics' scheme: interpolate the envelope linearly, then sum trapezoids.

    Between two true positives, the interpolated envelope is constant at the value of the second.
    Each recall therefore samples the first point strictly above it.
    """
    weights = np.convolve(np.diff(recalls), [0.5, 0.5])
    area = _sum_on_grid(curves, np.nextafter(recalls, 2), weights)
    if has_ramp:
        last_recall = divide_or_nan(curves.lengths, curves.objects)
        ramp_areas = np.append(np.cumsum((weights * (1 - recalls))[::-1])[::-1], 0)
        slope = np.nan_to_num(divide_or_nan(curves.last_precision, 1 - last_recall))
        area += slope * ramp_areas[np.searchsorted(recalls, last_recall)]
    return area


def average_precision(
    *, precision: ArrayLike, recall: ArrayLike, scheme: str | ArrayLike = "all-point"
) -> float:
    """Compute the average precision (AP) of one precision-recall curve.

    The arguments are keyword-only, since libraries disagree on their order.

    Parameters
    ----------
    precision : array-like of shape (detection_count,)
        The precision P(k) after the k-th detection, in order of descending score.
    recall : array-like of shape (detection_count,)
        The recall r(k) after the k-th detection. It must not decrease.
    scheme : str or array-like of float, default "all-point"
        The interpolation scheme:

        - "approximated": the sum of P(k) (r(k) - r(k-1)), without interpolation, as in
          scikit-learn.
        - "all-point": the same sum, with P(k) replaced by the maximum precision at or after k,
          as in VOC2012.
        - "11-point" (VOC2007), "101-point" (COCO), any other "N-point", or a list of recalls:
          the mean, over those recalls, of the maximum precision at or above each.

        Aliases are accepted, such as "every-point" and "area" for "all-point",
        "non-interpolated" for "approximated", and "11point".

    Returns
    -------
    float
        AP in [0, 1]. An empty curve gives 0.

    Raises
    ------
    InputError
        If the lengths differ, a value is outside [0, 1], `recall` decreases, or `scheme` is
        unknown or a trapezoid scheme.

    Examples
    --------
    >>> average_precision(precision=[1, 1 / 2, 2 / 3], recall=[0.5, 0.5, 1], scheme="all-point")
    0.8333333333333333
    """
    point_count = np.size(recall)
    recalls = to_float_array("recall", recall, point_count)
    precisions = to_float_array("precision", precision, point_count)
    for name, values in (("precision", precisions), ("recall", recalls)):
        if (invalid := np.flatnonzero(~((values >= 0) & (values <= 1)))).size:
            raise InputError(
                f"{name}[{invalid[0]}] is {values[invalid[0]]:g}; expected a value from 0 to 1"
            )
    if (decreases := np.flatnonzero(np.diff(recalls) < 0)).size:
        raise InputError(
            f"recall decreases at index {decreases[0] + 1}. Order the curve by descending score; "
            "scikit-learn's precision_recall_curve returns the reverse order"
        )
    parsed_scheme = parse_scheme(scheme)
    if str(parsed_scheme).startswith("trapezoid"):
        raise InputError(f"scheme={parsed_scheme!r} requires the detections; use evaluate()")
    # np.abs clears the sign bit of -0.0, since `_sum_on_grid` compares bit patterns.
    curve = _ExplicitCurve(
        np.abs(precisions), np.array([0, point_count]), np.ones(1), np.zeros((1, 1)), recalls
    )
    return float(integrate_curves(curve, parsed_scheme)[0, 0])
