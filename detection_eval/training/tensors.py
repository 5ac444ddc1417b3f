"""Convert tensors to arrays, and remove the rows that pad an image to a fixed row count.

torch is never imported here: a caller that passes a tensor has already imported it.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Ints
from detection_eval.geometry.parsing import SHAPE_PARSERS

_PADDING_VALUE = -1
_GEOMETRY_KEYS = ("boxes", *SHAPE_PARSERS)
_ROW_KEYS = (*_GEOMETRY_KEYS, "labels", "scores", "iscrowd", "difficult", "area")


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def convert_tensors(value: Any) -> Any:
    """Return `value` with its tensors as arrays, which may share the tensors' memory."""
    if isinstance(value, list | tuple):
        return [convert_tensors(item) for item in value]
    if not _is_tensor(value):
        return value
    if value.is_floating_point() and value.element_size() < 4:
        value = value.float()  # NumPy has no bfloat16.
    return value.numpy(force=True)


def concatenate_values(values: Sequence[Any]) -> tuple[Array, list[int]]:
    """Return a concatenated copy and the lengths, with one device-to-host transfer."""
    if _is_tensor(values[0]) and len({value.dtype for value in values}) == 1:
        joined = convert_tensors(sys.modules["torch"].cat(values))
        # The copy holds no reference to the tensor or its autograd graph.
        return joined.copy(), [value.shape[0] for value in values]
    return np.concatenate(values), list(map(len, values))


def find_padding(labels: Array, boxes: Array, scores: Array | None) -> Bools:
    """Return the mask of padding rows. A label of -1 is not sufficient: it may be a class.

    `boxes` may also hold shapes, flattened to one row each.
    """
    is_padding: Bools = labels == _PADDING_VALUE
    if is_padding.any():
        # Padding coordinates are -1 or 0, and stay nonpositive when they are scaled or clipped.
        has_box = (boxes > 0).any(axis=1)
        is_padding &= ~has_box if scores is None else ~has_box | (scores == _PADDING_VALUE)
    if (boxes[:, 0] == _PADDING_VALUE).any():
        is_filled = (boxes == _PADDING_VALUE).all(axis=1)
        is_padding |= is_filled if scores is None else is_filled & (scores <= 0)
    return is_padding


def remove_padding(entry: Mapping[str, Any], *, has_scores: bool) -> Mapping[str, Any]:
    """Return one image's dict without its padding rows. A malformed dict is returned unchanged."""
    if (rows := find_unpadded_rows(entry, has_scores=has_scores)) is not None:
        with suppress(IndexError, TypeError, ValueError):
            return {
                key: _take_rows(value, rows, len(entry["labels"])) if key in _ROW_KEYS else value
                for key, value in entry.items()
            }
    return entry


def find_unpadded_rows(entry: Mapping[str, Any], *, has_scores: bool) -> Ints | None:
    """Return the rows of one image's dict that are not padding, or None if it has no padding."""
    with suppress(IndexError, KeyError, StopIteration, TypeError, ValueError):
        labels = np.asarray(convert_tensors(entry["labels"]))
        key = next(key for key in _GEOMETRY_KEYS if entry.get(key) is not None)
        if key != "boxes" and _PADDING_VALUE not in labels:
            return None  # Reading every mask would cost as much as encoding it.
        boxes = np.reshape(convert_tensors(entry[key]), (len(labels), -1))
        scores = np.asarray(convert_tensors(entry["scores"])) if has_scores else None
        is_padding = find_padding(labels, boxes, scores)
        if is_padding.shape == (len(entry[key]),) and is_padding.any():
            return np.flatnonzero(~is_padding)
    return None


def _take_rows(values: Any, rows: Array, row_count: int) -> Any:
    if values is None or len(values) != row_count:
        return values
    values = convert_tensors(values)
    return [values[row] for row in rows] if isinstance(values, list) else np.asarray(values)[rows]
