"""Estimate the sampling variance and the bias of AP by half-sampling the images.

The AP of a random half varies about the dataset's AP as much as that varies about the population's,
so its standard deviation is the standard error. Unlike a bootstrap this repeats no image: repeats
create tied scores that inflate interpolated AP, and they understate the variance of rare classes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from detection_eval._utils.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    divide_or_nan,
    get_group_indices,
)
from detection_eval._utils.sorting import argsort_stable, compute_indices_within_groups
from detection_eval._utils.threads import map_threads
from detection_eval.data.tables import Table
from detection_eval.engine.average_precision import Curves
from detection_eval.engine.bitmasks import BitLayout
from detection_eval.engine.ranking import rank_detections
from detection_eval.engine.scores import MIN_PARALLEL_PAIRS, compute_ap
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError

from .inputs import validate_integer, validate_number

MIN_RELIABLE_IMAGE_COUNT = 30  # The conventional minimum for a normal approximation.
_MIN_RESAMPLES = 20
_MIN_SAMPLE_COUNT = 3  # With fewer images or resamples the variance estimate is unusable.


class Resampling(NamedTuple):
    """The parameters of a confidence interval."""

    confidence: float
    resamples: int
    seed: int


def validate_resampling(confidence: float, resamples: int, seed: int) -> Resampling:
    if not 0 < (confidence := validate_number("confidence", confidence)) < 1:
        raise InputError(
            f"confidence (--confidence) is {confidence:g}; expected a ratio in (0, 1), such as 0.95"
        )
    resamples = validate_integer("resamples", resamples, _MIN_RESAMPLES)
    return Resampling(confidence, resamples, validate_integer("seed", seed))


class Groups(NamedTuple):
    """The combinations of a slice of images and a class that each have a curve."""

    image_slices: Ints
    """Each image's slice index, or -1 for an image in no slice."""
    keys: Ints
    """Each group's `slice_index * class_count + class_index`, in ascending order."""

    def find_indices(self, table: Table) -> Ints:
        """Return each row's group index, or the group count for a row in no group."""
        keys = compute_group_keys(table, self.image_slices)
        if (key_count := int(keys.max(initial=0)) + 2) > len(keys):
            indices = np.searchsorted(self.keys, keys)
            is_member: Bools = np.append(self.keys, key_count).take(indices) == keys
            return np.where(is_member, indices, len(self.keys))
        # A lookup table is several times faster, and here no larger than the rows.
        lookup = np.full(key_count, len(self.keys))
        retained_keys: Ints = self.keys[self.keys < key_count - 1]
        lookup[retained_keys] = np.arange(len(retained_keys))
        key_indices: Ints = lookup.take(np.maximum(keys, -1))
        return key_indices


def compute_group_keys(table: Table, image_slices: Ints) -> Ints:
    """Compute each row's key as in `Groups.keys`. It is negative for a row in no slice."""
    keys: Ints = (image_slices.astype(np.int64) * len(table.classes)).take(table.image)
    keys += table.label
    return keys


class SubsetScorer:
    """Computes AP on any subset of a result's images, without matching or sorting again.

    The engine treats each of `groups` as a class, so that one pass scores all slices. By default
    there is one slice with all images, and a group for each class.
    """

    def __init__(self, result: Result, groups: Groups | None = None) -> None:
        ground_truth, detections, matches = result.evidence
        if groups is None:
            groups = Groups(np.zeros(len(ground_truth.images), int), np.arange(len(result.classes)))
        self.result, self.groups = result, groups
        self.bit_layout = BitLayout(result.protocol)
        self.group_slices: Ints = groups.keys // max(len(result.classes), 1)
        group_count = len(groups.keys)
        object_groups = groups.find_indices(ground_truth)
        is_evaluated = matches.is_object_evaluated & (object_groups < group_count)
        self.object_images = ground_truth.image[is_evaluated]
        self.object_groups = object_groups[is_evaluated]

        # Rows in no group are ranked in an extra last group, which is then removed.
        detection_groups = groups.find_indices(detections)
        order = result.ranked_rows[0]
        order = order.take(argsort_stable(detection_groups.take(order)))
        ranking = rank_detections(
            matches.pairs,
            matches.detection_flags,
            detection_groups,
            detections.score,
            order,
            np.bincount(self.object_groups, minlength=group_count + 1)[None],
            BitLayout(result.protocol.replace(size_ranges=())),
        )
        pairs = slice(ranking.offsets[-2])
        self.ranking = ranking = replace(
            ranking,
            offsets=ranking.offsets[:-1],
            word_index=ranking.word_index[pairs],
            true_positive=ranking.true_positive[pairs],
            ignored=ranking.ignored[pairs],
            rank_in_group=ranking.rank_in_group[pairs],
            flags=ranking.flags[pairs],
            cumulative_flagged=ranking.cumulative_flagged[:, pairs],
            flagged=ranking.flagged[:, :-1],
            objects=ranking.objects[:, :-1],
            tie_ends=None if ranking.tie_ends is None else ranking.tie_ends[pairs],
        )
        images = detections.image.take(order).astype(np.intp)
        pair_counts = np.bincount(matches.pairs.detection, minlength=len(order))
        self.pair_images = np.repeat(images, pair_counts.take(order))[pairs]
        # The ranking's counts are indices into the flagged detections of each group.
        self.group_offsets = compute_offsets(ranking.flagged[0])
        flagged_images = images[matches.is_detection_evaluated.take(order)]
        self.flagged_images = flagged_images[: self.group_offsets[-1]]
        self.pair_starts = np.repeat(self.group_offsets[:-1], np.diff(ranking.offsets))
        self.pair_ends = self.pair_starts + ranking.cumulative_flagged[0]

    def compute_ap_by_threshold(self) -> Floats:
        """Return shape (threshold_count, group_count): the AP on all images."""
        return self._integrate_curves(*self.ranking.compute_curves(self.bit_layout))

    def compute_ap(self, image_mask: Bools) -> Floats:
        """Return shape (group_count,): the AP on the selected images, averaged over IoU."""
        cumulative = compute_offsets(image_mask.take(self.flagged_images))
        is_selected = image_mask.take(self.pair_images)
        object_groups = self.object_groups[image_mask.take(self.object_images)]
        cumulative_flagged = cumulative.take(self.pair_ends) - cumulative.take(self.pair_starts)
        ranking = replace(
            self.ranking,
            true_positive=self.ranking.true_positive * is_selected,
            ignored=self.ranking.ignored * is_selected,
            cumulative_flagged=cumulative_flagged[None],
            flagged=np.diff(cumulative.take(self.group_offsets))[None],
            objects=np.bincount(object_groups, minlength=len(self.groups.keys))[None],
        )
        ap: Floats = self._integrate_curves(*ranking.compute_curves(self.bit_layout)).mean(axis=0)
        return ap

    def compute_discounted_ap(self) -> Floats:
        """Compute each group's AP with the last true positive of each point discounted.

        AP samples precision at true positives, where the last detection is correct by construction.
        Its weight here is the mean precision over all classes of the slice.
        """
        curves, false_positives = self.ranking.compute_curves(self.bit_layout)
        threshold, group = np.divmod(get_group_indices(curves.offsets), len(curves.objects))
        pools: Ints = self.group_slices.take(group) * len(false_positives) + threshold
        weights = 1 / curves.objects.take(group)
        sums = np.bincount(pools, weights * curves.precision), np.bincount(pools, weights)
        mean_precision = divide_or_nan(*sums).take(pools)
        tp = compute_indices_within_groups(curves.offsets) + 1
        curves = replace(curves, precision=curves.precision * (tp - 1 + mean_precision) / tp)
        ap: Floats = self._integrate_curves(curves, false_positives).mean(axis=0)
        return ap

    def _integrate_curves(self, curves: Curves, false_positives: Ints) -> Floats:
        ap = compute_ap(curves, false_positives, self.result.protocol)
        # `empty_classes` does not apply to a slice without objects.
        ap[:, np.bincount(self.group_slices, curves.objects).take(self.group_slices) == 0] = np.nan
        return ap


def resample_groups(scorers: Sequence[SubsetScorer], resamples: int, seed: int) -> Floats:
    """Return shape (scorers, resamples, groups): AP on the same random halves of each slice."""
    groups, images = scorers[0].groups, scorers[0].result.evidence.truth.images
    strata: Ints = groups.image_slices.astype(np.int64) + 1
    counts = np.bincount(strata)
    indices = compute_indices_within_groups(compute_offsets(counts))
    is_first_half: Bools = indices < np.repeat(counts // 2, counts)
    rng = np.random.default_rng(seed)

    def sample_half() -> Bools:
        shuffled = rng.permutation(len(images)).take(images.ranks)  # Independent of the file order.
        mask = np.empty(len(images), bool)
        mask[argsort_stable(strata * len(images) + shuffled)] = is_first_half
        return mask

    def score_half(mask: Bools) -> list[Floats]:
        return [scorer.compute_ap(mask) for scorer in scorers]

    map_halves = map_threads if len(scorers[0].pair_images) > MIN_PARALLEL_PAIRS else map
    ap = np.array(list(map_halves(score_half, [sample_half() for _ in range(resamples)])))
    return ap.transpose(1, 0, 2)


def compute_resampled_map(ap: Floats, maps: Floats) -> Floats:
    """Average `ap`, of shape (results, resamples, classes), around each result's mAP in `maps`."""
    # A rare class is absent from many halves. Inverse-probability weighting restores the weight
    # that it has in the dataset's mAP.
    presence: Floats = np.mean(~np.isnan(ap), axis=1, keepdims=True)
    class_counts = np.count_nonzero(presence, axis=2, keepdims=True)
    centers = maps[:, None, None]
    deviations = divide_or_nan(ap - centers, presence * class_counts)
    resampled: Floats = centers + np.nansum(deviations, axis=2, keepdims=True)
    return resampled


def compute_resampled_ap(results: Sequence[Result], resamples: int, seed: int) -> Floats:
    """Return shape (results, resamples, classes + 1): AP, then mAP, on the same random halves."""
    ap = resample_groups(list(map(SubsetScorer, results)), resamples, seed)
    maps = np.array([result.map for result in results])
    return np.concatenate([ap, compute_resampled_map(ap, maps)], axis=2)


def estimate_bias(result: Result, resampled: Floats) -> Floats:
    """Estimate how much each AP, and the mAP, exceed their population values."""
    values = np.array([*result.ap.values(), result.map], float)
    ap = SubsetScorer(result).compute_discounted_ap()
    return sum_biases(values, np.append(ap, np.nanmean(ap)), resampled)


def sum_biases(values: Floats, discounted: Floats, resampled: Floats) -> Floats:
    """Sum the two biases of `values`, given their discounted and their resampled counterparts.

    The interpolation bias decays as 1 / sqrt(image_count), so it is extrapolated from the halves.
    The bias of counting a true positive in its own precision is computed directly, since it is the
    same in a half as in the dataset for a class with one object.
    """
    interpolation_bias = np.nan_to_num(_average_resamples(resampled) - values) / (np.sqrt(2) - 1)
    bias: Floats = values - discounted + interpolation_bias
    return bias


def compute_margins(result: Result, resampled: Floats, confidence: float) -> Floats:
    """Compute the margin of error of each AP, and of the mAP. Infinite for too few samples."""
    ground_truth, _, matches = result.evidence
    mask, class_count = matches.is_object_evaluated, max(len(result.classes), 1)
    group_ids = ground_truth.image[mask].astype(np.int64) * class_count + ground_truth.label[mask]
    images, labels = np.divmod(np.unique(group_ids), class_count)
    image_counts = np.bincount(labels, minlength=len(result.classes))
    image_counts = np.append(image_counts, len(np.unique(images)))
    return compute_t_margins(resampled, image_counts, result.images, confidence)


def compute_t_margins(
    resampled: Floats, image_counts: Ints | int, sampled_image_count: int, confidence: float
) -> Floats:
    """Compute the margin of error of each column of `resampled`.

    The halves were drawn from `sampled_image_count` images, of which `image_counts` have an object
    that affects the column.
    """
    resample_counts = np.sum(~np.isnan(resampled), axis=0)
    resample_freedom = np.maximum(resample_counts - 1, 1)
    squared_deviations: Floats = (resampled - _average_resamples(resampled)) ** 2
    variance = _average_resamples(squared_deviations) * resample_counts / resample_freedom
    half_count = sampled_image_count // 2
    variance *= half_count / max(sampled_image_count - half_count, 1)
    # The numbers of images and of resamples both limit the degrees of freedom.
    freedom: Floats = 1 / (1 / np.maximum(image_counts - 1, 1) + 1 / resample_freedom)
    margins: Floats = stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variance)
    margins[np.minimum(image_counts, resample_counts) < _MIN_SAMPLE_COUNT] = np.inf
    return margins


def compute_bounds(values: Floats, margins: Floats, bias: Floats | None) -> Floats:
    """Return shape (2, len(values)): the lower and upper confidence bounds.

    `bias` is None for a paired difference: two detectors on the same images have the same bias.
    """
    shifts: Floats = np.zeros((2, 1)) if bias is None else np.stack([bias, -bias]).clip(0)
    # The bias estimate is imprecise, so it also widens the margin of the bound that it shifts.
    below, above = shifts + np.hypot(shifts, margins)
    bounds: Floats = np.clip([values - below, values + above], -1 if bias is None else 0, 1)
    return bounds


def _average_resamples(resampled: Floats) -> Floats:
    return divide_or_nan(np.nansum(resampled, axis=0), np.sum(~np.isnan(resampled), axis=0))
