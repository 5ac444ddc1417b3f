"""Stable sorts through `np.sort` on packed integers, several times faster than `np.argsort`."""

import numpy as np

from .arrays import Array, Floats, Ints, concatenate_ranges, find_run_offsets, get_group_indices

_KEY_BITS = 63  # The non-negative range of int64.


def argsort_stable(groups: Array) -> Ints:
    """Return the indices that sort non-negative integers, keeping equal ones in input order."""
    indices = np.arange(len(groups))
    if not (groups[1:] < groups[:-1]).any():
        return indices
    index_bits = _count_bits(len(groups) - 1)
    if _count_bits(groups.max()) + index_bits > _KEY_BITS:
        return np.argsort(groups, kind="stable")
    keys: Ints = np.left_shift(groups, index_bits, dtype=np.int64)
    keys |= indices
    keys.sort()
    keys &= (1 << index_bits) - 1
    return keys


def argsort_descending(groups: Array, scores: Floats) -> Ints:
    """Return the indices that sort by group, then descending score, then input order.

    One integer holds the group, the leading bits of the score, and the index. The few runs whose
    scores differ only in the truncated bits are then sorted again.
    """
    if not len(scores):
        return np.zeros(0, np.int64)
    index_bits = _count_bits(len(scores) - 1)
    score_bits = _KEY_BITS - index_bits - _count_bits(groups.max())
    if score_bits < 1:
        return np.lexsort((-scores, groups))
    keys = _encode_descending(scores, score_bits)
    keys |= np.left_shift(groups, score_bits, dtype=np.int64)
    keys <<= index_bits
    keys |= np.arange(len(keys))
    keys.sort()
    order: Ints = keys & ((1 << index_bits) - 1)
    keys >>= index_bits
    equals_previous = np.zeros(len(keys) + 1, bool)
    np.equal(keys[1:], keys[:-1], out=equals_previous[1:-1])
    tied = np.flatnonzero(equals_previous[1:] | equals_previous[:-1])
    tied_scores = scores.take(order.take(tied))
    ascents = tied.take(np.flatnonzero(tied_scores[:-1] < tied_scores[1:]))
    inversions = ascents[equals_previous.take(ascents + 1)]
    if inversions.size:
        run_keys = keys[inversions][find_run_offsets(keys[inversions])[:-1]]
        starts = np.searchsorted(keys, run_keys)
        indices = concatenate_ranges(starts, np.searchsorted(keys, run_keys, "right") - starts)
        rows: Ints = order[indices]
        order[indices] = rows[np.lexsort((-scores[rows], keys[indices]))]
    return order


def compute_indices_within_groups(offsets: Ints) -> Ints:
    """Compute each element's zero-based index within its group.

    >>> compute_indices_within_groups(np.array([0, 2, 5])).tolist()
    [0, 1, 0, 1, 2]
    """
    indices: Ints = np.arange(offsets[-1]) - offsets.take(get_group_indices(offsets))
    return indices


def _count_bits(max_value: int) -> int:
    return max(int(max_value), 0).bit_length()


def _encode_descending(scores: Floats, bit_count: int) -> Array:
    """Encode scores as integers of at most `bit_count` bits that are non-increasing in score."""
    # Adding 0 turns -0.0 into 0.0. Non-negative floats order as their bit patterns do.
    keys = np.add(scores, 0.0, dtype=np.float64).view(np.int64)
    if keys.min() < 0:
        keys ^= (keys >> _KEY_BITS) & np.int64(2**_KEY_BITS - 1)
    min_key, max_key = int(keys.min()), int(keys.max())
    unsigned = np.subtract(max_key, keys, out=keys).view(np.uint64)
    unsigned >>= np.uint64(max(_count_bits(max_key - min_key) - bit_count, 0))
    return keys
