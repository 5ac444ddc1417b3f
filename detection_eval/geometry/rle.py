"""COCO's `segmentation` field: run-length encoding (RLE), compressed or not, and polygons.

`pycocotools.mask` is not used, because it accepts damaged `counts`: for "52" on a 170 x 200 mask
it returns an area of 2. This decoder raises an error, at a similar speed.
"""

import struct
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from detection_eval._utils.arrays import (
    Array,
    Floats,
    Ints,
    compute_offsets,
    factorize,
    find_run_offsets,
    split_into_batches,
)
from detection_eval._utils.threads import map_threads
from detection_eval._utils.validation import to_float_array
from detection_eval.exceptions import InputError

from .base import RowLocator, find_group, reduce_groups
from .masks import RUN_BATCH_SIZE, Masks, validate_mask_sizes
from .polygons import Polygons

# Compressed RLE writes a signed integer as base-32 digits, least significant first. A character
# is "0" plus the digit, plus the continuation bit in all digits but the last.
_ASCII_OFFSET, _DIGIT_BITS, _DIGIT_MASK, _CONTINUATION_BIT = 48, 5, 31, 32
_MAX_DIGITS = 7  # Enough for any 32-bit count.


def decode_compressed_rle(texts: Sequence[str], sizes: Array, locate_row: RowLocator) -> Masks:
    """Decode `counts` strings, given each mask's width and height."""
    sizes = validate_mask_sizes(sizes, locate_row)
    offsets = compute_offsets(np.fromiter(map(len, texts), np.int64, len(texts)))

    def decode_batch(rows: slice) -> Masks:
        def locate_batch_row(row: int) -> str:
            return locate_row(rows.start + row)

        if not all(map(str.isascii, texts[rows])):
            row = [*map(str.isascii, texts[rows])].index(False)
            raise _create_counts_error(locate_batch_row(row), "is not ASCII")
        characters = np.frombuffer("".join(texts[rows]).encode("ascii"), np.uint8)
        batch_offsets = offsets[rows.start : rows.stop + 1] - offsets[rows.start]
        counts = _decode_integers(characters, batch_offsets, locate_batch_row)
        return _build_masks(*counts, sizes[rows], locate_batch_row, is_delta_encoded=True)

    batches = split_into_batches(offsets, 2 * RUN_BATCH_SIZE)
    return Masks.join(list(map_threads(decode_batch, batches)))


def decode_uncompressed_rle(
    counts: Sequence[ArrayLike], sizes: Array, locate_row: RowLocator
) -> Masks:
    """Decode `counts` lists, given each mask's width and height."""
    arrays = [
        to_float_array(f"{locate_row(row)}: `counts`", row_counts, None)
        for row, row_counts in enumerate(counts)
    ]
    offsets, values = compute_offsets(np.array([*map(len, arrays)])), np.concatenate(arrays)
    if (invalid := np.flatnonzero(~(np.abs(values) < 2**32) | (values != np.floor(values)))).size:
        location = locate_row(find_group(offsets, invalid[0]))
        raise _create_counts_error(location, f"contains {values[invalid[0]]:g}")
    sizes = validate_mask_sizes(sizes, locate_row)
    return _build_masks(values.astype(np.int64), offsets, sizes, locate_row, is_delta_encoded=False)


def encode_rle(masks: Masks) -> list[str]:
    """Encode each mask as a compressed `counts` string."""
    texts = []
    for row, pixel_count in enumerate(masks.sizes.prod(axis=1).tolist()):
        run_ends = masks.runs[masks.offsets[row] : masks.offsets[row + 1]].ravel()
        counts = np.diff(np.concatenate([[0], run_ends, [pixel_count]]))
        counts = counts if counts[-1] else counts[:-1]
        counts[3:] -= counts[1:-2]
        # An integer continues until its remainder fits in one signed digit.
        remainders = counts[:, None] >> _DIGIT_BITS * np.arange(_MAX_DIGITS)
        continues = (remainders < -16) | (remainders > 15)
        is_used = np.column_stack([np.ones(len(counts), bool), continues[:, :-1]])
        characters = (remainders & _DIGIT_MASK) + _CONTINUATION_BIT * continues + _ASCII_OFFSET
        texts.append(characters[is_used].astype(np.uint8).tobytes().decode())
    return texts


def _create_counts_error(location: str, reason: str) -> InputError:
    return InputError(
        f"{location}: invalid run-length encoding (RLE): `counts` {reason}. Encode the mask "
        "again, with `size` as [height, width]"
    )


def _decode_integers(characters: Array, offsets: Ints, locate_row: RowLocator) -> tuple[Ints, Ints]:
    """Decode concatenated strings to signed integers, and the offset of each string in them."""

    def create_error(index: Any, reason: str) -> InputError:
        return _create_counts_error(locate_row(find_group(offsets, index)), reason)

    digits = characters - np.uint8(_ASCII_OFFSET)
    if digits.max(initial=0) >= 2 * _CONTINUATION_BIT:
        index = int((digits >= 2 * _CONTINUATION_BIT).argmax())
        raise create_error(index, f"contains the character {chr(characters[index])!r}")
    continues = digits >= _CONTINUATION_BIT
    last_indices = offsets[1:][np.diff(offsets) > 0] - 1
    if (truncated := last_indices[continues.take(last_indices)]).size:
        raise create_error(truncated[0], "ends in the middle of a number")
    sign_extended = (digits << 8 - _DIGIT_BITS).view(np.int8) >> 8 - _DIGIT_BITS
    values = sign_extended.compress(~continues).astype(np.int64)
    # Few integers have a second digit. Only those are processed, most significant digit first.
    continued = np.flatnonzero(continues)
    penultimate = np.flatnonzero(~continues.take(continued + 1))
    digit_indices = continued.take(penultimate)
    value_indices = digit_indices - penultimate
    for _ in range(_MAX_DIGITS - 1):
        low_digits = digits.take(digit_indices) & _DIGIT_MASK
        values[value_indices] = values.take(value_indices) * 2**_DIGIT_BITS + low_digits
        longer = np.flatnonzero(continues.take(digit_indices - 1))
        digit_indices, value_indices = digit_indices.take(longer) - 1, value_indices.take(longer)
    if digit_indices.size:
        raise create_error(digit_indices[0], "contains a number that is too long")
    return values, offsets - np.searchsorted(continued, offsets)


def _build_masks(
    counts: Ints, offsets: Ints, sizes: Ints, locate_row: RowLocator, *, is_delta_encoded: bool
) -> Masks:
    """Validate alternating background and foreground `counts`, and convert them to runs.

    With `is_delta_encoded`, each count after the third is relative to the count two before it.
    """
    lengths = np.diff(offsets)
    if not lengths.all():
        raise _create_counts_error(locate_row(int(lengths.argmin())), "is empty")
    run_offsets = compute_offsets(lengths // 2)
    indices = (offsets[:-1] + 1 - 2 * run_offsets[:-1]).repeat(lengths // 2)
    indices += np.arange(0, 2 * run_offsets[-1], 2)
    leading = counts.take(offsets[:-1])
    foreground, background = counts.take(indices), counts.take(indices + 1, mode="clip")
    if is_delta_encoded:
        foreground = _accumulate_groups(foreground, run_offsets)
        background = _accumulate_groups(background, run_offsets)
    background[run_offsets[1:][lengths % 2 == 0] - 1] = 0  # The mask ends in foreground.
    for values, groups in (
        (leading, np.arange(len(offsets))),
        (foreground, run_offsets),
        (background, run_offsets),
    ):
        if values.min(initial=0) < 0:
            location = locate_row(find_group(groups, values.argmin()))
            raise _create_counts_error(location, "contains a negative run")
    steps = foreground + background
    pixel_counts = leading + reduce_groups(np.add, steps, run_offsets)
    if (invalid_rows := np.flatnonzero(pixel_counts != sizes.prod(axis=1))).size:
        width, height = sizes[row := int(invalid_rows[0])]
        reason = f"covers {pixel_counts[row]:,} pixels, not the {height} x {width} of its size"
        raise _create_counts_error(locate_row(row), reason)
    stops = _accumulate_groups(steps, run_offsets, leading) - background
    return Masks.from_runs(stops - foreground, stops, run_offsets, sizes)


def _accumulate_groups(values: Ints, offsets: Ints, initial: Ints | None = None) -> Ints:
    """Compute the cumulative sum within each group, overwriting `values`."""
    nonempty = np.flatnonzero(np.diff(offsets))
    starts = offsets.take(nonempty)
    if initial is not None:
        values[starts] += initial.take(nonempty)
    values[starts[1:]] -= np.add.reduceat(values, starts)[:-1]
    return np.cumsum(values, out=values)


class RunLengths(msgspec.Struct, gc=False):
    """A COCO RLE object."""

    size: tuple[float, float]
    """Height, then width."""
    counts: Any
    """A string or a list, or the bytes that pycocotools returns."""


type Segmentation = list[list[float] | float] | RunLengths | None
"""Some converters write a single ring as a flat list."""


def flatten_lists(lists: Sequence[Sequence[float]]) -> tuple[Floats, Ints]:
    """Return the concatenated values of `lists`, and the length of each list."""
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    packed = struct.pack(f"{lengths.sum()}d", *chain.from_iterable(lists))
    return np.frombuffer(packed), lengths


class Segmentations:
    """Collects `segmentation` values in batches, which limits the number of live Python floats."""

    def __init__(self, locate_row: RowLocator) -> None:
        self.encoded: list[RunLengths] = []
        self._locate_row = locate_row
        self._row_types: list[type] = []
        self._ring_batches = [flatten_lists([])]
        self._ring_counts: list[int] = []

    def extend(self, values: Sequence[Segmentation]) -> None:
        first_row = len(self._row_types)
        if not all(values):
            raise InputError(
                f"{self._locate_row(first_row + [*map(bool, values)].index(False))}: no "
                "`segmentation`. Add it, or set geometry (--geometry box) to evaluate the boxes"
            )
        self._row_types += [
            type(value.counts) if isinstance(value, RunLengths) else Polygons for value in values
        ]
        self.encoded += [value for value in values if isinstance(value, RunLengths)]
        polygons: list[Any] = [
            value if isinstance(value[0], list) else [value]
            for value in values
            if isinstance(value, list)
        ]
        try:
            self._ring_batches.append(flatten_lists(list(chain.from_iterable(polygons))))
        except TypeError, struct.error:
            is_mixed = [
                isinstance(value, list) and len({type(item) is list for item in value}) > 1
                for value in values
            ]
            raise InputError(
                f"{self._locate_row(first_row + is_mixed.index(True))}: `segmentation` mixes "
                "numbers and lists; expected a list of rings"
            ) from None
        self._ring_counts += map(len, polygons)

    def to_polygons(self) -> Polygons:
        """Return the rows as polygons, or raise `InputError` if one is RLE."""
        if self.encoded:
            row = [row_type is Polygons for row_type in self._row_types].index(False)
            raise InputError(
                f"{self._locate_row(row)}: the segmentation is a run-length mask, not a polygon; "
                "set geometry (--geometry) to mask"
            )
        return self._build_polygons(self._locate_row)

    def to_masks(self, sizes: Floats) -> Masks:
        """Return the rows as masks, rasterizing polygons at each row's image width and height."""
        row_types, codes = factorize(self._row_types)
        masks_by_type = [
            self._decode_rows(row_type, np.flatnonzero(codes == code), sizes)
            for code, row_type in enumerate(row_types)
        ]
        # Rows of one type come in long segments, since usually only the crowds differ.
        segments, positions = [], [0] * len(row_types)
        for start, stop in pairwise(find_run_offsets(codes).tolist()):
            code = codes[start]
            position = positions[code]
            positions[code] += stop - start
            segments.append(masks_by_type[code].slice_rows(position, positions[code]))
        return Masks.join(segments)

    def _build_polygons(self, locate_row: RowLocator) -> Polygons:
        values, lengths = map(np.concatenate, zip(*self._ring_batches, strict=True))
        ring_counts = np.array(self._ring_counts, np.int64)
        return Polygons.from_rings(values, lengths, locate_row, ring_counts)

    def _decode_rows(self, row_type: type, rows: Ints, image_sizes: Floats) -> Masks:
        def locate_row(index: int) -> str:
            return self._locate_row(int(rows[index]))

        if row_type is Polygons:
            polygons = self._build_polygons(locate_row)
            return Masks.from_polygons(polygons, image_sizes[rows], locate_row)
        encoded = [rle for rle in self.encoded if type(rle.counts) is row_type]
        sizes = flatten_lists([rle.size for rle in encoded])[0].reshape(-1, 2)[:, ::-1]
        counts = [
            rle.counts.decode("latin-1") if row_type is bytes else rle.counts for rle in encoded
        ]
        if issubclass(row_type, str | bytes):
            return decode_compressed_rle(counts, sizes, locate_row)
        return decode_uncompressed_rle(counts, sizes, locate_row)
