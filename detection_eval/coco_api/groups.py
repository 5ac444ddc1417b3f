"""Match records by group. A group is one category in one image, as in an entry of `evalImgs`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Floats, Ints
from detection_eval.engine.bitmasks import BitLayout
from detection_eval.geometry.base import concatenate_offsets, gather_groups


class DetectionRecords(NamedTuple):
    """The detections within the largest of `maxDets`, by descending score within a group."""

    id: Ints
    score: Floats
    flags: Array
    box: Floats
    area: Floats


class ObjectRecords(NamedTuple):
    id: Ints
    flags: Array
    box: Floats
    area: Floats
    crowd: Bools


class PairRecords(NamedTuple):
    """The columns of `MatchedPairs`, with indices within the group, sorted by detection."""

    detection: Ints
    object: Ints
    word_index: Ints
    true_positive: Array
    ignored: Array


class Ragged[Records: tuple[Any, ...]](NamedTuple):
    """Columns whose rows are sorted by group."""

    records: Records
    offsets: Ints

    def get_group(self, group: int) -> Records:
        rows = slice(self.offsets[group], self.offsets[group + 1])
        return type(self.records)(*(column[rows] for column in self.records))

    def take(self, groups: Ints) -> Ragged[Records]:
        rows, offsets = gather_groups(self.offsets, groups)
        columns = (column.take(rows, axis=0) for column in self.records)
        return Ragged(type(self.records)(*columns), offsets)

    @staticmethod
    def join(parts: Sequence[Ragged[Any]]) -> Ragged[Any]:
        columns = map(np.concatenate, zip(*(part.records for part in parts), strict=True))
        offsets = concatenate_offsets([part.offsets for part in parts])
        return Ragged(type(parts[0].records)(*columns), offsets)


class GroupMatches(NamedTuple):
    """All that accumulation reads. Within a category, the order of groups breaks score ties."""

    bit_layout: BitLayout
    threshold_indices: tuple[int, ...]
    """The index in the protocol, whose thresholds are sorted and distinct, of each of `iouThrs`."""
    label: Ints
    """Each group's index in `catIds`."""
    image: Ints
    """Each group's index in `imgIds`."""
    detections: Ragged[DetectionRecords]
    objects: Ragged[ObjectRecords]
    pairs: Ragged[PairRecords]


@dataclass(frozen=True, eq=False)
class Batch:
    """The outcome of one `evaluate` call. It omits masks and keypoints, to limit its size."""

    matches: GroupMatches
    image_ids: list[Any]
    category_ids: list[Any]
    area_ranges: list[Any]
    max_detections: int

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape whose flattened form is `evalImgs`."""
        return len(self.category_ids), len(self.area_ranges), len(self.image_ids)
