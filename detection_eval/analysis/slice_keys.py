"""Resolve the keys of a slice analysis to a few values each, and combine them into partitions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints
from detection_eval.data.attribute_columns import concatenate_attributes, format_attribute_value
from detection_eval.data.attributes import DERIVED_KEYS, MISSING, Attribute, resolve_attribute
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_list, format_option, format_value

from .inputs import validate_integer, validate_number
from .slice_results import AttributeValue
from .slice_scoring import Partition

type Keys = str | Sequence[str]
type Edges = Mapping[str, Sequence[float] | str]

# Up to this many distinct numbers are read as levels, such as KITTI's occlusion from 0 to 3.
_MAX_UNBINNED_VALUES = 10
_DEFAULT_BIN_COUNT = 4
# Each object slice needs its own matching. More values than this indicate an identifier.
_MAX_OBJECT_SLICES = 1000
_SIZE_ORDER = ("small", "medium", "large")


class SliceKey(NamedTuple):
    """An attribute after binning. Each code is an index in `values`."""

    name: str
    values: list[AttributeValue]
    """The values or bin labels in display order, then None for a missing value."""
    is_image_level: bool
    codes: Ints
    """The code of each image, or else of each object."""
    detection_codes: Ints | None
    """For a key that is derived from the box, the codes of all detectors' rows in sequence."""


def parse_keys(option: str, keys: Keys | None) -> list[str]:
    """Parse a list of keys, or comma-separated keys."""
    if keys is None:
        return []
    items = keys.split(",") if isinstance(keys, str) else keys
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise InputError(
            f"{format_option(option)} is {format_value(keys)}; expected attribute keys"
        )
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def resolve_keys(
    results: Sequence[Result], names: Sequence[str], bins: int | None, edges: Edges | None
) -> list[SliceKey]:
    """Resolve and bin each of `names`. `bins` and `edges` are as in `evaluate_slices`."""
    bins = None if bins is None else validate_integer("bins", bins)
    edges_by_key = _parse_edges({} if edges is None else edges, names)
    keys, has_quantile_key = [], False
    for name in names:
        is_image_level, row_count, attribute = _resolve_columns(results, name)
        key_edges = edges_by_key.get(name)
        if key_edges is not None and not attribute.is_numeric:
            raise InputError(
                f"{format_option('edges')} needs numbers, but {format_value(name)} has the values "
                f"{format_list(attribute.list_values(), 5)}"
            )
        if key_edges is None and attribute.is_numeric:
            has_quantile_key = True
            codes = attribute.codes[:row_count]
            if not is_image_level:
                codes = codes[results[0].evidence.matches.is_object_evaluated]
            key_edges = _find_quantile_edges(attribute.values.take(codes[codes != MISSING]), bins)
        values, codes = _assign_codes(attribute, key_edges)
        detection_codes = codes[row_count:] if len(codes) > row_count else None
        keys.append(SliceKey(name, values, is_image_level, codes[:row_count], detection_codes))
    if bins is not None and not has_quantile_key:
        raise InputError(f"{format_option('bins')} needs a numeric key without edges; remove it")
    return keys


def _resolve_columns(results: Sequence[Result], name: str) -> tuple[bool, int, Attribute]:
    """Return the level, the number of images or objects, and their rows followed by detections'."""
    first = resolve_attribute(name, *results[0].evidence[:2])
    if first.image is not None:
        return True, len(first.image), first.image
    if first.objects is None:
        raise InputError(
            f"only the detections have the attribute {format_value(name)}, and slices divide the "
            f"ground truth. Select detections by it with {format_option('where')}"
        )
    # A detector's stored value is a prediction or a placeholder, such as KITTI's occlusion of -1.
    # Assigning false positives by it would remove them from the slices of the true values.
    if name in DERIVED_KEYS:
        others = (resolve_attribute(name, *result.evidence[:2]) for result in results[1:])
        columns = [each.detections for each in (first, *others) if each.detections is not None]
        if len(columns) == len(results):
            return False, len(first.objects), concatenate_attributes([first.objects, *columns])
    return False, len(first.objects), first.objects


def _parse_edges(edges: Any, names: Sequence[str]) -> dict[str, Floats]:
    option = format_option("edges")
    if not isinstance(edges, Mapping):
        raise InputError(f"{option} is {format_value(edges)}; expected a list of edges by key")
    parsed: dict[str, Floats] = {}
    for name, items in edges.items():
        if name not in names:
            raise InputError(f"{option} names {format_value(name)}, which is not a key to slice by")
        values = items.split(",") if isinstance(items, str) else np.ravel(items).tolist()
        parsed[name] = np.array([validate_number("edges", value) for value in values])
        if not values or (np.diff(parsed[name]) <= 0).any():
            raise InputError(f"{option} of {format_value(name)} must be increasing numbers")
    return parsed


def _find_quantile_edges(numbers: Floats, bins: int | None) -> Floats | None:
    """Return the edges of bins with about equal counts, or None to keep the distinct values."""
    distinct = np.unique(numbers)
    if bins == 0 or len(distinct) <= (bins or _MAX_UNBINNED_VALUES):
        return None
    ratios = np.linspace(0, 1, (bins or _DEFAULT_BIN_COUNT) + 1)[1:-1]
    # An edge at the minimum would leave the first bin empty.
    edges = np.unique(np.maximum(np.quantile(numbers, ratios, method="higher"), distinct[1]))
    edges = edges[np.isfinite(edges)]
    # Use the shortest decimals that move at most 1% of the rows across each edge.
    ordered = np.sort(numbers)
    for digit_count in range(2, 17):
        rounded = np.array([float(f"{edge:.{digit_count}g}") for edge in edges])
        moved_counts = np.searchsorted(ordered, rounded) - np.searchsorted(ordered, edges)
        if (100 * np.abs(moved_counts) <= len(numbers)).all():
            return np.unique(rounded)
    return edges


def _assign_codes(attribute: Attribute, edges: Floats | None) -> tuple[list[AttributeValue], Ints]:
    values: list[Any]
    if edges is None:
        values = attribute.list_values()
        new_codes: Ints = np.arange(len(values))
        if set(values) <= set(_SIZE_ORDER):
            values, new_codes = [*_SIZE_ORDER], np.array([*map(_SIZE_ORDER.index, values)], int)
    else:
        bounds = ["-inf", *map(format_attribute_value, edges.tolist()), "inf"]
        values = [f"[{low}, {high})" for low, high in pairwise(bounds)]
        new_codes = np.digitize(attribute.values, edges)
    return [*values, None], np.append(new_codes, len(values)).take(attribute.codes)


def build_partition(result: Result, conditions: Sequence[tuple[SliceKey, int]]) -> Partition:
    """Build the partition with one slice, in which each key has the given code."""
    image_mask = np.ones(len(result.evidence.truth.images), bool)
    object_masks: list[Bools] = []
    detection_masks: list[Bools] = []
    for key, code in conditions:
        if key.is_image_level:
            image_mask &= key.codes == code
            continue
        object_masks.append(key.codes == code)
        if key.detection_codes is not None:
            is_missing: Bools = key.detection_codes == len(key.values) - 1
            detection_masks.append((key.detection_codes == code) | is_missing)
    return Partition(
        [{key.name: key.values[code] for key, code in conditions}],
        np.where(image_mask, 0, -1),
        *(
            np.logical_and.reduce(each) if each else None
            for each in (object_masks, detection_masks)
        ),
    )


def build_partitions(result: Result, keys: Sequence[SliceKey]) -> list[Partition]:
    """Build a slice for each combination of values that has an image, or else an object."""
    ground_truth, _, matches = result.evidence
    image_keys = [key for key in keys if key.is_image_level]
    object_keys = [key for key in keys if not key.is_image_level]
    image_codes, image_slices = _combine_codes(image_keys, np.arange(len(ground_truth.images)))
    objects = np.flatnonzero(matches.is_object_evaluated)
    object_codes, object_slices = _combine_codes(object_keys, objects)
    if len(object_codes) > _MAX_OBJECT_SLICES:
        raise InputError(
            f"{format_option('by')} gives {len(object_codes):,} object slices; the maximum is "
            f"{_MAX_OBJECT_SLICES:,}. Use keys with fewer values"
        )
    partitions = []
    for index, codes in enumerate(object_codes):
        partition = build_partition(result, list(zip(object_keys, codes, strict=True)))
        retained: Ints = np.arange(len(image_codes))
        if object_keys:
            retained = np.unique(image_slices[ground_truth.image[objects[object_slices == index]]])
        slice_indices = np.full(len(image_codes), -1)
        slice_indices[retained] = np.arange(len(retained))
        attributes = []
        for image_slice in retained.tolist():
            pairs = zip(image_keys, image_codes[image_slice], strict=True)
            values = {key.name: key.values[code] for key, code in pairs} | {
                **partition.attributes[0]
            }
            attributes.append({key.name: values[key.name] for key in keys})
        partitions.append(
            partition._replace(attributes=attributes, image_slices=slice_indices.take(image_slices))
        )
    return partitions


def _combine_codes(keys: Sequence[SliceKey], rows: Ints) -> tuple[list[list[int]], Ints]:
    """Return the distinct combinations of codes among `rows`, and each row's index in them."""
    indices: Ints = np.zeros(len(rows), np.int64)
    for key in keys:
        indices = np.unique(indices * len(key.values) + key.codes[rows], return_inverse=True)[1]
    first_rows: Ints = rows[np.unique(indices, return_index=True)[1]]
    return [[int(key.codes[row]) for key in keys] for row in first_rows], indices
