"""Array type aliases, and operations on groups stored as one flat array plus offsets."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Bools = NDArray[np.bool_]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]


def compute_offsets(counts: Array) -> Ints:
    """Compute the start offset of each group from the group sizes, followed by the total."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def find_run_offsets(values: Array) -> Ints:
    """Find the start offset of each run of equal values, followed by the length."""
    is_start = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:-1])
    return np.flatnonzero(is_start)


def get_group_indices(offsets: Ints) -> Ints:
    """Return each element's group index. This is faster than `np.repeat` on short groups."""
    return np.bincount(offsets[1:] - offsets[0], minlength=1)[:-1].cumsum()


def concatenate_ranges(starts: Array, counts: Array) -> Ints:
    """Concatenate the ranges `starts[i] : starts[i] + counts[i]`."""
    offsets = compute_offsets(counts)
    shifts: Ints = starts - offsets[:-1]
    indices: Ints = shifts.take(get_group_indices(offsets)) + np.arange(offsets[-1])
    return indices


def split_into_batches(offsets: Array, batch_size: int) -> list[slice]:
    """Split groups into slices of complete groups, each with about `batch_size` elements."""
    cuts = np.searchsorted(offsets, np.arange(batch_size, offsets[-1], batch_size)).tolist()
    bounds = sorted({0, *cuts, len(offsets) - 1})
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def factorize[Key](values: Sequence[Key]) -> tuple[list[Key], Ints]:
    """Return the distinct values in order of first appearance, and each value's index in them."""
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return list(codes), np.fromiter(map(codes.__getitem__, values), np.int32, len(values))


def divide_or_nan(numerator: Any, denominator: Any) -> Floats:
    """Divide, giving NaN where the denominator is 0."""
    quotient: Floats = numerator / np.where(denominator == 0, np.nan, denominator)
    return quotient


def freeze_arrays(instance: object) -> None:
    """Make the arrays among an object's attributes read-only."""
    for value in vars(instance).values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
