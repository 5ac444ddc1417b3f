"""The entries of `evalImgs`: references to a batch's matches, which become dicts when used."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import repeat
from operator import is_not_none
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Ints
from detection_eval.engine.bitmasks import has_range_flag

from .groups import Batch, GroupMatches, Ragged

ZERO_ID_SUBSTITUTE = 2**53 - 1
"""Stands for id 0 in `dtMatches` and `gtMatches`, where 0 means unmatched. Exact in float64."""


class Entry(dict[str, Any]):
    """One category, area range and image. It is a dict, so that NumPy takes it as a scalar."""

    __slots__ = ("batch", "code", "is_loaded")

    def __init__(self, batch: Batch, code: int) -> None:
        self.batch = batch
        self.code = code  # group * range_count + size_range
        self.is_loaded = False

    def load(self) -> None:
        if not self.is_loaded:
            dict.update(self, _build_fields(self.batch, self.code))
            self.is_loaded = True

    def is_modified(self) -> bool:
        if not self.is_loaded:
            return False
        fields = _build_fields(self.batch, self.code)
        return not all(key in self and np.array_equal(self[key], fields[key]) for key in fields)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        if self.is_loaded:
            return dict, (list(self.items()),)
        return Entry, (self.batch, self.code)


def _wrap_method(name: str) -> Callable[..., Any]:
    method = getattr(dict, name)

    def call_loaded(*arguments: Any, **keywords: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Entry):
                argument.load()
        return method(*arguments, **keywords)

    return call_loaded


for _name in (
    "__contains__", "__delitem__", "__eq__", "__getitem__", "__ior__", "__iter__", "__len__",
    "__ne__", "__or__", "__repr__", "__reversed__", "__ror__", "__setitem__", "clear", "copy",
    "get", "items", "keys", "pop", "popitem", "setdefault", "update", "values",
):  # fmt: skip
    setattr(Entry, _name, _wrap_method(_name))


def _build_fields(batch: Batch, code: int) -> dict[str, Any]:
    matches, bit_layout = batch.matches, batch.matches.bit_layout
    group, size_range = divmod(code, bit_layout.range_count)
    detections, objects = matches.detections.get_group(group), matches.objects.get_group(group)
    is_object_ignored = ~has_range_flag(objects.flags, size_range)
    order = np.argsort(is_object_ignored, kind="stable")
    threshold_count = len(matches.threshold_indices)
    detection_matches = np.zeros((threshold_count, len(detections.id)))
    object_matches = np.zeros((threshold_count, len(order)))
    is_ignored = np.empty(detection_matches.shape, bool)
    is_ignored[:] = ~has_range_flag(detections.flags, size_range)
    if len(order) and len((pairs := matches.pairs.get_group(group)).detection):
        width = bit_layout.thresholds_per_word
        words, bits = np.divmod(np.array(matches.threshold_indices)[:, None], width)
        bitmasks = np.uint64(1) << (bits + size_range * width).astype(np.uint64)
        is_matched = (pairs.true_positive | pairs.ignored) & bitmasks != 0
        thresholds, indices = np.nonzero(is_matched & (pairs.word_index == words))
        columns, object_columns = pairs.detection[indices], pairs.object[indices]
        detection_matches[thresholds, columns] = _replace_zero(objects.id[object_columns])
        # A crowd keeps its last detection.
        object_matches[thresholds, object_columns] = _replace_zero(detections.id[columns])
        is_ignored[thresholds, columns] = is_object_ignored[object_columns]
    return {
        "image_id": batch.image_ids[matches.image[group]],
        "category_id": batch.category_ids[matches.label[group]],
        "aRng": copy(batch.area_ranges[size_range]),
        "maxDet": batch.max_detections,
        "dtIds": detections.id.tolist(),
        "gtIds": objects.id[order].tolist(),
        "dtMatches": detection_matches,
        "gtMatches": object_matches.take(order, axis=1),
        "dtScores": detections.score.tolist(),
        "gtIgnore": is_object_ignored[order].astype(np.int64),
        "dtIgnore": is_ignored,
    }


def _replace_zero(ids: Ints) -> Ints:
    return np.where(ids == 0, ZERO_ID_SUBSTITUTE, ids)


def create_entries(batch: Batch) -> list[Entry | None]:
    """Create `evalImgs`, which has None for a group without objects or detections."""
    entries, range_count = np.full(batch.shape, None), len(batch.area_ranges)
    count = len(batch.matches.image) * range_count
    created = np.fromiter(map(Entry, repeat(batch), range(count)), object, count)
    entries[batch.matches.label, :, batch.matches.image] = created.reshape(-1, range_count)
    flattened: list[Entry | None] = entries.ravel().tolist()
    return flattened


class _FirstCodes(dict[Batch, int]):
    """The offset of each batch's codes, with the batches concatenated in order of first lookup."""

    code_count = 0

    def __missing__(self, batch: Batch) -> int:
        self[batch] = self.code_count
        self.code_count += len(batch.matches.image) * len(batch.area_ranges)
        return self[batch]


def collect_matches(entries: Sequence[Any], shape: tuple[int, int, int]) -> GroupMatches | None:
    """Gather the matches that `evalImgs` refers to, in its order.

    Returns None unless the entries are unmodified, were matched under equal parameters, and keep
    the area ranges of each group together.
    """
    class_count, range_count, image_count = shape
    if not all(shape) or len(entries) != class_count * range_count * image_count:
        return None
    # One category at a time, so that the entries stay in the CPU cache between passes.
    first_codes, codes, images = _FirstCodes(), [], []
    class_size = range_count * image_count
    for label in range(class_count):
        chunk = entries[label * class_size : (label + 1) * class_size]
        is_present = np.frombuffer(bytes(map(is_not_none, chunk)), bool).reshape(shape[1:])
        present = list(filter(is_not_none, chunk))
        if set(map(type, present)) - {Entry} or (is_present != is_present[0]).any():
            return None
        if any(entry.is_modified() for entry in present if entry.is_loaded):
            return None
        class_codes = [first_codes[entry.batch] + entry.code for entry in present]
        codes.append(np.array(class_codes, np.int64).reshape(range_count, -1))
        images.append(np.flatnonzero(is_present[0]))
    parts = [batch.matches for batch in first_codes]
    layouts = {(part.threshold_indices, part.bit_layout.protocol) for part in parts}
    if len(layouts) != 1 or (first := parts[0]).bit_layout.range_count != range_count:
        return None
    groups, size_ranges = np.divmod(np.hstack(codes), range_count)
    if (groups != groups[0]).any() or (np.arange(range_count) != size_ranges.T).any():
        return None
    groups = groups[0]
    return first._replace(
        label=np.arange(class_count, dtype=np.int32).repeat([*map(len, images)]),
        image=np.concatenate(images, dtype=np.int32),
        detections=Ragged.join([part.detections for part in parts]).take(groups),
        objects=Ragged.join([part.objects for part in parts]).take(groups),
        pairs=Ragged.join([part.pairs for part in parts]).take(groups),
    )
