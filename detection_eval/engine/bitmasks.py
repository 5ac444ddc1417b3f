"""Bitmasks with one bit per combination of an IoU threshold and a size range.

With a 64-bit mask on every pair, detection and object, one `&` advances all 40 of COCO's
matchings. Thresholds that do not fit in one word use further words, which are matched in sequence.
"""

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Floats
from detection_eval.protocol.definition import Protocol

ALL_BITS = np.uint64(2**64 - 1)
ALL_SIZES = 0
"""The index of the size range `all`, from which the headline metrics come."""

# As in pycocotools, a threshold of 1 tolerates the rounding in the IoU of equal boxes.
_MAX_INCLUSIVE_THRESHOLD = 1 - 1e-10


def list_range_names(protocol: Protocol) -> list[str]:
    """List the names of the size ranges, starting with `all`."""
    return ["all", *(name for name, _, _ in protocol.size_ranges if name != "all")]


def has_range_flag(flags: Array, size_range: int) -> Bools:
    """Test the bit of `size_range` in the result of `BitLayout.compute_range_flags`."""
    is_set: Bools = flags & flags.dtype.type(1 << size_range) != 0
    return is_set


class BitLayout:
    """Maps a protocol's combinations of threshold and size range to words and bits."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self.range_count = len(list_range_names(protocol))
        self.thresholds_per_word = min(64 // self.range_count, len(protocol.iou))
        self.word_count = -(-len(protocol.iou) // self.thresholds_per_word)
        self.flag_type = np.min_scalar_type(2**self.range_count - 1)
        dtype = np.float32 if protocol.single_precision else np.float64
        max_threshold = 1 if protocol.strict_iou else _MAX_INCLUSIVE_THRESHOLD
        thresholds: Array = np.minimum(protocol.iou, max_threshold).astype(dtype)
        self.min_overlaps = (
            np.nextafter(thresholds, dtype(2)) if protocol.strict_iou else thresholds
        )

    def locate_bit(self, threshold_index: int) -> tuple[int, int]:
        """Return the word index and the bit of a threshold in the size range `all`."""
        return divmod(threshold_index, self.thresholds_per_word)

    def get_min_overlaps(self, word_index: int) -> Floats:
        """Return the smallest overlap that passes each threshold of a word."""
        start = word_index * self.thresholds_per_word
        min_overlaps: Floats = self.min_overlaps[start : start + self.thresholds_per_word]
        return min_overlaps

    def compute_threshold_bitmasks(self, overlaps: Floats, word_index: int) -> Array:
        """Compute, for each overlap, the bitmask of the combinations whose threshold it passes."""
        passed_counts = np.zeros(len(overlaps), np.uint8)
        for min_overlap in self.get_min_overlaps(word_index):
            passed_counts += overlaps >= min_overlap
        width = self.thresholds_per_word
        lowest_bits = sum(1 << (size_range * width) for size_range in range(self.range_count))
        bitmasks = [(2**count - 1) * lowest_bits for count in range(width + 1)]
        return np.array(bitmasks, np.uint64).take(passed_counts)

    def expand_range_flags(self, flags: Array) -> Array:
        """Expand one bit per size range to the bitmask of all combinations in those ranges."""
        bitmasks, width = np.zeros(len(flags), np.uint64), self.thresholds_per_word
        for size_range in range(self.range_count):
            range_bits = np.uint64((2**width - 1) << (size_range * width))
            bitmasks |= has_range_flag(flags, size_range) * range_bits
        return bitmasks

    def compute_range_flags(self, areas: Floats) -> Array:
        """Compute, for each area, one bit per size range that contains it."""
        ranges = {"all": (0.0, np.inf)}
        ranges |= {name: (low, high) for name, low, high in self.protocol.size_ranges}
        is_below = np.less_equal if self.protocol.range_ends == "closed" else np.less
        flags = np.zeros(len(areas), self.flag_type)
        for size_range, (low, high) in enumerate(ranges.values()):
            flags |= ((areas >= low) & is_below(areas, high)) * self.flag_type.type(1 << size_range)
        return flags
