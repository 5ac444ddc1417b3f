"""Greedy assignment of objects to detections, in all combinations of a bitmask at once."""

from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Ints
from detection_eval._utils.sorting import argsort_descending, argsort_stable
from detection_eval.protocol.definition import Protocol

from .candidates import CandidatePairs

# Conflicting candidates resolve sequentially, so an iteration examines only a multiple of the
# number that the previous one resolved. The maximum keeps temporary arrays in the CPU cache.
_WINDOW_GROWTH, _MIN_WINDOW_SIZE, _MAX_WINDOW_SIZE = 16, 512, 1 << 16


class ObjectRoles(NamedTuple):
    """For each object, the bitmask of the combinations in which it has each role."""

    ordinary: Array
    """It is neither ignored nor a crowd."""
    evaluated: Array
    """It counts toward recall."""
    reusable: Array
    """Any number of detections may match it."""


class Assignment(NamedTuple):
    """The candidate pairs that match in at least one combination."""

    pair_index: Ints
    true_positive: Array
    """The bitmask in which the pair makes its detection a true positive."""
    ignored: Array
    """The bitmask in which the pair makes its detection ignored."""


def assign_objects(
    pairs: CandidatePairs, passed: Array, roles: ObjectRoles, protocol: Protocol
) -> Assignment:
    """Assign objects to detections greedily.

    Detection indices follow descending score within a group, and the `pairs` of one detection are
    in tie-break order. `passed` is the bitmask of the thresholds that each pair reaches.
    """
    indices, eligible = _order_candidates(pairs, passed, roles, protocol)
    objects = pairs.object.take(indices)
    matched = _resolve_matches(pairs.detection.take(indices), objects, eligible, roles.reusable)
    keep = np.flatnonzero(matched != 0)
    indices, objects, matched = indices.take(keep), objects.take(keep), matched.take(keep)
    true_positive = matched & roles.evaluated.take(objects)
    # A group annotation counts as one object: only its first match is a true positive.
    if (shared := np.flatnonzero(true_positive & roles.reusable.take(objects))).size:
        shared = shared[argsort_stable(objects[shared])]
        true_positive[shared] &= ~_accumulate_earlier_bits(objects[shared], true_positive[shared])
    return Assignment(indices, true_positive, matched ^ true_positive)


def _order_candidates(
    pairs: CandidatePairs, passed: Array, roles: ObjectRoles, protocol: Protocol
) -> tuple[Ints, Array]:
    """Return pair indices in priority order, each with the bitmask in which it is eligible."""
    rule, pair_count = protocol.ignored_objects, len(passed)
    indices, bitmasks = np.arange(pair_count), passed
    is_deferred: Bools = np.zeros(pair_count, bool)
    if rule != "compete":
        # An object can be ordinary in one size range and ignored in another. Its pair then
        # becomes two candidates, unless it is the only pair of its detection.
        is_same_detection = np.zeros(pair_count + 1, bool)
        is_same_detection[1:-1] = pairs.detection[1:] == pairs.detection[:-1]
        has_alternative = is_same_detection[1:] | is_same_detection[:-1]
        deferred = (passed & ~roles.ordinary.take(pairs.object)) * has_alternative
        bitmasks = np.concatenate([passed ^ deferred, deferred])
        nonzero = np.flatnonzero(bitmasks != 0)
        is_deferred, bitmasks = nonzero >= pair_count, bitmasks.take(nonzero)
        indices = nonzero - is_deferred * pair_count
    detections = pairs.detection.take(indices)
    tiers = 2 * detections + is_deferred
    sort_keys = detections if rule == "lose-ties" else tiers
    order = argsort_descending(sort_keys, pairs.overlap.take(indices))
    indices, bitmasks = indices.take(order), bitmasks.take(order)
    if protocol.matcher == "best":
        # There is no fallback: a candidate is eligible only in combinations where it is first.
        groups = tiers if rule == "if-unmatched" else detections
        bitmasks &= ~_accumulate_earlier_bits(groups.take(order), bitmasks)
    elif rule == "if-no-overlap":
        is_deferred = is_deferred.take(order)
        ordinary = _accumulate_earlier_bits(detections.take(order), bitmasks * ~is_deferred)
        bitmasks &= ~(ordinary * is_deferred)
    return indices, bitmasks


def _accumulate_earlier_bits(groups: Array, bitmasks: Array) -> Array:
    """Compute the exclusive prefix OR of `bitmasks` within each run of equal `groups`."""
    earlier = np.zeros_like(bitmasks)
    earlier[1:] = bitmasks[:-1] * (groups[1:] == groups[:-1])
    step = 1
    while (is_same_group := groups[step:] == groups[:-step]).any():
        earlier[step:] |= earlier[:-step] * is_same_group
        step *= 2
    return earlier


def _resolve_matches(detections: Ints, objects: Ints, eligible: Array, reusable: Array) -> Array:
    """Compute the bitmask in which each candidate matches, as if they were tried sequentially.

    A candidate depends only on earlier ones with the same detection or object. Each iteration
    resolves all candidates that are first for both, and drops those that can no longer match.
    A few iterations suffice for any number of images, or for one very dense image.
    """
    matched = np.zeros_like(eligible)
    if not len(eligible):
        return matched
    detection_matched = np.zeros(detections[-1] + 1, np.uint64)
    object_matched = np.zeros_like(reusable)
    first_candidates = np.empty(len(reusable), np.int64)
    queue, start, window_size = np.arange(len(eligible)), 0, _MAX_WINDOW_SIZE
    while start < len(queue):
        window: Ints = queue[start : start + window_size]
        stop = start + len(window)
        window_detections, window_objects = detections.take(window), objects.take(window)
        blocked = detection_matched.take(window_detections) | object_matched.take(window_objects)
        bitmasks = eligible.take(window) & ~blocked
        keep = np.flatnonzero(bitmasks != 0)
        window, bitmasks = window.take(keep), bitmasks.take(keep)
        window_detections, window_objects = window_detections.take(keep), window_objects.take(keep)
        exclusive = bitmasks & ~reusable.take(window_objects)
        first_candidates[window_objects] = len(eligible)
        np.minimum.at(first_candidates, window_objects, window)
        # A candidate that does not consume its object need not be the object's first.
        is_ready = (first_candidates.take(window_objects) == window) | (exclusive == 0)
        is_ready[1:] &= window_detections[1:] != window_detections[:-1]
        ready = np.flatnonzero(is_ready)
        matched[window.take(ready)] = ready_bitmasks = bitmasks.take(ready)
        detection_matched[window_detections.take(ready)] |= ready_bitmasks
        ready = ready.compress(exclusive.take(ready) != 0)
        object_matched[window_objects.take(ready)] |= exclusive.take(ready)

        pending = window.compress(~is_ready)
        resolved_count = stop - len(pending) - start
        start += resolved_count
        queue[start:stop] = pending
        window_size = min(max(_WINDOW_GROWTH * resolved_count, _MIN_WINDOW_SIZE), _MAX_WINDOW_SIZE)
    return matched
